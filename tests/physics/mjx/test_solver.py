"""Values and derivatives through the MJX engine's constraint solver, against C MuJoCo.

Compiling is nearly all the cost, so few models carry many features. experiments/gradients.py covers
more shapes, cones and solvers.
"""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import (
    GradientError,
    rollout,
    step,
)
from mjx_insert.physics.common._mjx import mjx
from tests.physics.support import (
    SLIDER,
    assert_same_hessian,
    central_differences,
    final_state_in_c,
    final_state_in_mjx,
    load,
    no_control,
    quick_jit,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("quick_compiles"),
    pytest.mark.filterwarnings("ignore::mjx_insert.DifferenceWarning"),
]

# An upright puck, a ball joint at the rest of its spring and servo, and two coupled hinges.
TOYS = """<mujoco><option cone="elliptic" tolerance="0"/><size memory="100K"/><worldbody>
  <geom type="plane" size="1 1 1" friction="0.1"/>
  <body pos="0 0 0.0497"><freejoint/>
    <geom type="cylinder" size="0.08 0.05" condim="4" friction="0.5 0.02"/></body>
  <body pos="1 0 1"><joint name="ball" type="ball" stiffness="2" range="0 1"/>
    <geom size="0.05" pos="0 0 -0.1" contype="0" conaffinity="0"/></body>
  <body pos="2 0 1"><joint name="a" axis="0 1 0" range="-1 1" solimplimit=".9 .95 .001 .5 2.5"/>
    <geom size="0.05" pos="0.1 0 0" contype="0" conaffinity="0"/></body>
  <body pos="3 0 1"><joint name="b" axis="0 1 0" frictionloss="0.2" damping="0.01"/>
    <geom size="0.05" pos="0.1 0 0" contype="0" conaffinity="0"/></body>
</worldbody><equality><joint joint1="a" joint2="b" polycoef="0 1 2"/></equality>
<actuator><position joint="ball" gear="0 1 0" kp="3"/></actuator></mujoco>"""
FIELDS = [
    "body_mass",
    "geom_friction",
    "geom_size",
    "geom_solref",
    "jnt_solimp",
    "dof_frictionloss",
]
STATE = ["qpos", "qvel", "ctrl", "qfrc_applied"]
STEPS = 15


def toys_in_c(model, inputs):
    changed = copy.copy(model)
    data = mujoco.MjData(model)
    for name, value in inputs.items():
        setattr(changed if name in FIELDS else data, name, value)
    if (changed.body_mass != model.body_mass).any():
        # C caches the inertia of a lone body. The constraints' weights stay fixed, as in MJX.
        mujoco.mj_setConst(changed, mujoco.MjData(model))
        changed.body_invweight0 = model.body_invweight0
        changed.dof_invweight0 = model.dof_invweight0
    mujoco.mj_step(changed, data, STEPS)
    return np.concatenate([data.qpos, data.qvel])


@pytest.fixture(scope="module")
def toys():
    with jax.enable_x64():
        model, device_model = load(TOYS)
        weights = np.random.default_rng(0).normal(size=model.nq + model.nv)

        def total(inputs):
            given = device_model.replace(**{name: inputs[name] for name in FIELDS})
            qpos, qvel, ctrl, force = (inputs[name] for name in STATE)
            path = rollout(
                given, lambda *_: ctrl, qpos, qvel, STEPS, forces=lambda *_: (force, None)
            )
            last = jnp.concatenate([path.qpos[-1], path.qvel[-1]])
            return weights @ last, last

        return model, weights, quick_jit(jax.grad(total, has_aux=True))


@pytest.mark.parametrize(
    ("tilt", "qvel"),
    [
        pytest.param(0, [0] * 11, id="at rest"),
        pytest.param(0.05, [0.8, 0.3, -0.3, 1, -2, 3, 1, 2, -1, 2, 2], id="sliding into limits"),
        pytest.param(0, [0, 0, 2, 0, 0, 0, 0, 0, 0, -3, -3], id="leaving with no spin"),
    ],
)
def test_values_and_gradients_match_c_mujoco(toys, tilt, qvel):
    model, weights, gradient_of = toys
    data = mujoco.MjData(model)
    data.qvel = qvel
    data.qpos[4] = tilt
    inputs = {name: getattr(model if name in FIELDS else data, name) for name in FIELDS + STATE}
    with jax.enable_x64():
        gradient, last = jax.tree.map(np.asarray, gradient_of(inputs))
    np.testing.assert_allclose(last, toys_in_c(model, inputs), atol=1e-7)

    for name, point in inputs.items():
        expected = central_differences(
            lambda x, n=name: weights @ toys_in_c(model, inputs | {n: x}), point
        )
        # A central difference at zero would make the friction negative. See test_layout.py.
        kept = np.ravel(point != 0) if name == "dof_frictionloss" else ...
        np.testing.assert_allclose(
            gradient[name].ravel()[kept], expected[kept], rtol=1e-4, atol=1e-5, err_msg=name
        )


def test_recorded_forces_differentiate_forwards_in_float32():
    model, device_model = load(SLIDER)

    def through_mjx(start):
        return rollout(
            device_model,
            no_control,
            start[:1],
            start[1:],
            6,
            record=lambda data: data.qfrc_constraint[0] + data._impl.efc_force[1] + data.qacc[0],
            forces=lambda qpos, qvel, ctrl, time: (-30 * qvel, None),
        ).recorded

    def through_c(start):
        data = mujoco.MjData(model)
        rows = []
        data.qpos, data.qvel = start[:, None]
        for _ in range(7):
            data.qfrc_applied = -30 * data.qvel
            mujoco.mj_step(model, data)
            rows.append(data.qfrc_constraint[0] + data.efc_force[1:].sum() + data.qacc[0])
        return np.array(rows)

    start = np.array([0.003, -1.0])
    expected = central_differences(through_c, start).T
    assert abs(expected[-1, 0]) > 100  # The joint has hit its limit.
    np.testing.assert_allclose(quick_jit(jax.jacfwd(through_mjx))(start), expected, rtol=1e-3)


def test_a_solve_that_is_cut_short_has_the_gradient_of_its_own_result():
    xml = """<mujoco><option iterations="1" ls_iterations="4"/><worldbody><body>
      <joint type="slide" range="0 1"/><joint type="slide" axis="1 0 1" frictionloss="3"/>
      <geom size="0.1" mass="2"/></body></worldbody></mujoco>"""
    with jax.enable_x64():
        model, device_model = load(xml)
        blank = mjx.make_data(device_model).replace(qpos=jnp.array([-0.01, 0]))

        def acceleration(qvel, guess):
            qacc = step(
                device_model, blank.replace(qvel=qvel, qacc_warmstart=guess), engine="mjx"
            ).qacc
            return qacc[0], qacc

        both = quick_jit(jax.grad(acceleration, has_aux=True))
        data = mujoco.MjData(model)
        data.qpos = blank.qpos
        data.qvel = [-0.3, 0.2]
        model.opt.iterations = 100
        mujoco.mj_forward(model, data)
        for guess, converges in [(np.zeros(2), False), (data.qacc, True)]:
            gradient, qacc = both(data.qvel, guess)
            assert np.allclose(qacc, data.qacc) == converges
            expected = central_differences(
                lambda qvel, g=guess: both(qvel, g)[1][0], data.qvel, 1e-5
            )
            np.testing.assert_allclose(gradient, expected, rtol=1e-5)


def test_cg_with_few_iterations_is_refused_by_name_only_when_differentiated():
    model = load(SLIDER, 'solver="CG" iterations="6"')[1]
    data = mjx.make_data(model)
    speed = jax.jit(lambda qpos: step(model, data.replace(qpos=qpos), engine="mjx").qvel[0])
    assert speed.eval_shape(data.qpos).shape == ()
    with pytest.raises(GradientError, match=r"CG with iterations='6'.*Newton"):
        jax.eval_shape(jax.grad(speed), data.qpos)


def test_second_derivatives_pass_through_the_solver_and_a_quaternion_at_rest(float64):
    model, device_model = load("""<mujoco><option timestep="0.01" tolerance="0" gravity="0 0 0"/>
      <default><geom size=".1" pos=".1 0 .1" contype="0"/></default><worldbody>
      <body><joint name="ball" type="ball" stiffness="3"/><geom/></body>
      <body><joint name="a"/><joint name="b" type="slide" axis="1 0 0"/><geom/></body>
      </worldbody><equality><joint joint1="a" joint2="b" polycoef="0 1 2" solimp=".9 .95 .1"/>
      </equality></mujoco>""")
    weights, *directions = np.random.default_rng(0).normal(size=(3, model.nq + model.nv))

    def inputs(x):
        return {"qvel": x @ np.array(directions)[:, : model.nv]}

    assert_same_hessian(
        lambda x: weights @ final_state_in_mjx(device_model, inputs(x), 3),
        lambda x: weights @ final_state_in_c(model, inputs(x), 3),
        [0.0, 0.0],
        [1.0, -2.0],
    )
