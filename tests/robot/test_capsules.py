"""The capsules that approximate a user's arm in the training loss."""

import jax
import mujoco
import numpy as np
import pytest

from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.insertion.task.keep_out import body_depths
from mjx_insert.robot.poses import posed_data
from tests.robot.support import load_arm


@pytest.mark.slow
def test_capsules_hold_their_meshes_and_cost_nothing_at_home(edited):
    cell = edited()
    arm = load_arm(cell)
    frames = forward_kinematics(arm.chain, cell.home)
    data = posed_data(arm.model, cell.home)
    model = arm.model
    ends = (np.r_[np.eye(4)[None], frames][arm.capsules.link] @ arm.capsules.ends)[:, :3]
    for name, axis, radius in zip(arm.capsules.names[:7], ends, arm.capsules.radius, strict=False):
        mesh = model.mesh(model.geom(name).dataid[0])
        geom = data.geom(name)
        corners = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]] @ geom.xmat.reshape(3, 3).T
        along = np.linspace(*axis.T, 500)
        distances = np.linalg.norm(geom.xpos + corners[:, None] - along, axis=-1).min(1)
        assert distances.max() == pytest.approx(radius, abs=1e-4)

    @jax.jit
    def overlap(qpos):
        frames = forward_kinematics(arm.chain, qpos)
        return body_depths(
            make_workcell(cell), frames, tip_state(arm.chain, frames, qpos), np.ones(3)
        ).itself

    assert overlap(cell.home) < 1e-5
    folded = np.radians([0, 25, 0, 130, 0, 125, 0])
    touching = posed_data(model, folded)
    mujoco.mj_collision(model, touching)
    assert touching.ncon
    assert overlap(folded) > 0.005
