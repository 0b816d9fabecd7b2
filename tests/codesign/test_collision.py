"""The poses and the contacts of a design, against geometry and C MuJoCo."""

import jax
import mujoco
import numpy as np
import pytest

from mjx_insert import codesign
from mjx_insert.codesign.collision import make_contact_finder, world_poses
from mjx_insert.codesign.scoring import design_spec
from mjx_insert.geometry.distances import make_solid, surface_gap
from tests.codesign.support import cell_with

DESIGNS = {
    "gripper": {"flank_deg": 45.0, "floor_slope": 0.05, "floor_gap": 0.0},
    "socket": {"depth": 1.0, "flare": np.full(5, 0.5)},
}
# The direction in joint space that brings each task's bodies into contact: the jaws close, or the
# bottle goes down.
CLOSING = {"gripper": np.r_[np.zeros(6), 1, 1], "socket": -np.eye(5)[2]}


def test_the_edge_of_a_box_presses_along_the_normal_of_the_surface_that_it_meets():
    box = make_solid("box", np.full(3, 0.01))
    normal = np.array([0.8, 0, 0.6])
    along = np.outer([-0.001, 0, 0.001], [0.6, 0, -0.8])
    points = np.array([0.01, 0, 0.01]) + 2e-4 * normal + along
    gap, contact_normal = surface_gap(box, points, np.tile(-normal, (3, 1)))
    np.testing.assert_allclose(gap, 2e-4, atol=1e-9)
    np.testing.assert_allclose(contact_normal, [normal] * 3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bottle"), [("gripper", "oval"), ("gripper", "round"), ("socket", "turned")]
)
def test_contacts_in_closed_form_are_as_deep_as_those_of_c_mujoco(name, bottle):
    rig = codesign.make_rig(codesign.load_task(name, cell=cell_with(bottle)))
    morphology = jax.jit(lambda: codesign.embody(rig, DESIGNS[name]))()
    model = design_spec(rig, jax.device_get(morphology)).compile()
    find_contacts = make_contact_finder(rig, morphology, codesign.VariedTrial(qpos=0, loads=0))

    @jax.jit
    def depth(qpos):
        contacts, _ = find_contacts(world_poses(morphology.model, qpos), 0 * qpos)
        return contacts.depth.max()

    ours = []
    reference = []
    for key in jax.random.split(jax.random.key(0), 12):
        data = mujoco.MjData(model)
        data.qpos = codesign.draw_trial(rig, key).qpos
        for _ in range(400):
            if depth(data.qpos) > 1e-4:
                mujoco.mj_forward(model, data)
                ours.append(depth(data.qpos))
                reference.append(-data.contact.dist.min(initial=0))
                break
            data.qpos += 1e-4 * CLOSING[name]
    assert len(ours) > 6
    np.testing.assert_allclose(ours, reference, atol=6e-5)
