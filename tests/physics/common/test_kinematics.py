"""The tree's kinematics and point Jacobian, against C MuJoCo."""

import jax
import mujoco
import numpy as np

from mjx_insert.physics.common.kinematics import ancestor_dofs, kinematics, point_jacobians
from tests.physics.support import load, quick_jit


def test_poses_velocities_and_jacobians_are_those_of_c_mujoco(float64):
    model, device_model = load("""<mujoco><default><geom size=".1" pos=".1 0 .2"/></default>
      <worldbody><body pos="0 0 1"><freejoint/><geom/>
        <body pos=".3 0 0" euler="10 20 30"><joint type="ball" pos="0 .1 0"/><geom/>
          <body pos="0 .3 0"><joint axis="1 2 3" pos=".1 0 0" ref="20"/>
            <joint type="slide" axis="3 1 2" ref=".1"/><geom/></body></body></body></worldbody>
    </mujoco>""")
    random = np.random.default_rng(0)
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, random.normal(size=model.nv), 1)
    data.qvel = random.normal(size=model.nv)
    mujoco.mj_forward(model, data)
    points = random.normal(size=(model.nbody, 3))

    @quick_jit
    def tree_and_jacobians(qpos, qvel):
        tree = kinematics(device_model, qpos, qvel)
        return tree, point_jacobians(device_model, tree, points, ancestor_dofs(device_model))

    tree, jacobians = jax.device_get(tree_and_jacobians(data.qpos, data.qvel))
    np.testing.assert_allclose(tree.bodies.position, data.xpos, atol=1e-12)
    np.testing.assert_allclose(tree.bodies.rotation.reshape(-1, 9), data.xmat, atol=1e-12)
    np.testing.assert_allclose(tree.inertial.position, data.xipos, atol=1e-12)
    expected = np.zeros((6, model.nv))
    for body in range(model.nbody):
        mujoco.mj_jac(model, data, expected[:3], expected[3:], points[body], body)
        np.testing.assert_allclose(jacobians[body], expected, atol=1e-12)
        mujoco.mj_jacBodyCom(model, data, expected[:3], expected[3:], body)
        twist = np.r_[tree.inertial.velocity[body], tree.inertial.angular_velocity[body]]
        np.testing.assert_allclose(twist, expected @ data.qvel, atol=1e-12)
