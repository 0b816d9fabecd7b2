"""The bottle's contacts with the socket, against geometry and C MuJoCo, and training on them."""

import runpy

import jax.numpy as jnp
import numpy as np
import pytest

import mjx_insert
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import Tip
from mjx_insert.insertion.plant.contacts import MAX_DEPTH, find_contacts
from tests.support import ROOT


@pytest.fixture(scope="module")
def tight():
    return make_workcell(mjx_insert.load_cell("tight"))


@pytest.mark.parametrize(
    ("offset_mm", "depth_mm", "normal"),
    [
        ((0.35, 0, 10), 0.1, (-1, 0, 0)),
        ((0, -1.45, 29), 0.2 / 2**0.5, (0, 2**-0.5, 2**-0.5)),
        ((6, 0, 29.9), 0.1, (0, 0, 1)),
        ((0, 0, -1.1), 0.1, (0, 0, 1)),
        ((0, 0, 10), -0.25, None),
        ((12, 0, 40), -3, None),  # above the top face, where the bore's edge cannot reach
        ((80, 0, 29), -1000 * MAX_DEPTH, None),
    ],
)
def test_the_deepest_point_of_an_upright_bottle(tight, offset_mm, depth_mm, normal):
    zero = jnp.zeros(3)
    tip = Tip(jnp.array(offset_mm) / 1000, jnp.array([0.0, 0, -1]), zero, zero)
    contacts = find_contacts(tight, jnp.eye(4)[None], tip, zero, zero)
    assert 1000 * contacts.depth.max() == pytest.approx(depth_mm, abs=0.01)
    if normal:
        np.testing.assert_allclose(contacts.normal[contacts.depth.argmax()], normal, atol=0.01)


@pytest.mark.slow
def test_impacts_give_the_forces_and_the_rebounds_of_c_mujoco():
    training, reference = runpy.run_path(ROOT / "experiments" / "contact.py")["compare"]()
    assert reference.peak_force_n.max() > 20 * reference.peak_force_n.min()
    np.testing.assert_allclose(training, reference, rtol=0.25)


@pytest.mark.slow
def test_training_with_contact_learns_to_feel_for_the_bore(tmp_path):
    mjx_insert.train("tight", tmp_path, updates=400, engine="fused")
    figures = mjx_insert.evaluate(tmp_path, episodes=40).figures
    assert figures.seated.mean() > 0.9
    assert np.median(figures.peak_force_n) < 150
