"""The contact and friction laws against closed forms and C MuJoCo, and training through them."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mjx_insert
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import Tip
from mjx_insert.insertion.plant.contacts import MAX_DEPTH, find_contacts
from mjx_insert.physics.contact.law import ContactLaw, Contacts, contact_forces, dry_friction
from mjx_insert.physics.contact.solver import coupled_forces
from tests.support import ROOT

LAW = ContactLaw(time=0.004, friction=0.3)


@jax.jit
def on_a_floor(depth, velocity, applied):
    """The force on a free point of 2 kg."""
    contacts = Contacts(depth[None], jnp.eye(3)[2:], velocity[None], jnp.eye(3)[None])
    return contact_forces(LAW, contacts, np.eye(3) / 2, applied, 0.002)[0]


def test_a_point_at_its_resting_depth_gets_its_load_back():
    depth = (1 / 0.98 - 1) * 10 / 2 * 0.004**2  # where MuJoCo's regulariser balances its spring
    force = on_a_floor(jnp.array(depth), jnp.zeros(3), jnp.array([0, 0, -10.0]))
    np.testing.assert_allclose(force, [0, 0, 10], rtol=1e-4, atol=1e-6)


def test_a_blow_ends_with_the_rebound_of_a_critically_damped_spring():
    def step(state, _):
        depth, speed = state
        contacts = Contacts(depth[None], up, speed * up, jnp.eye(3)[None])
        speed += short * contact_forces(LAW, contacts, np.eye(3), jnp.zeros(3), short)[0][2]
        return (depth - short * speed, speed), None

    up, short = jnp.eye(3)[2:], 2e-5
    (depth, speed), _ = jax.lax.scan(step, (jnp.array(1e-7), jnp.array(-0.1)), length=2000)
    assert depth < 0
    assert speed == pytest.approx(0.1 * np.exp(-2), rel=0.05)


def test_the_derivative_stays_bounded_through_a_second_of_sliding():
    def height(start):
        def step(state, _):
            depth, velocity = state
            velocity += 0.002 * (on_a_floor(depth, velocity, push) + push) / 2
            return (depth - 0.002 * velocity[2], velocity), None

        push = jnp.array([6.0, 0, -20])
        return jax.lax.scan(step, (start, jnp.array([0.1, 0, 0])), length=500)[0][0]

    assert abs(height(0.0)) < 1e-4
    assert abs(jax.grad(height)(0.0)) < 0.01  # the floor forgets where the point began


def test_a_force_never_pulls_leaves_its_cone_helps_a_slip_or_acts_from_afar():
    random = np.random.default_rng(0)
    depth, velocity = random.uniform(-2e-3, 1e-3, 500), random.normal(0, 0.1, (500, 3))
    force = jax.vmap(on_a_floor)(depth, velocity, random.normal(0, 20, (500, 3)))
    assert (force[:, 2] > 1).sum() > 100
    assert (np.hypot(*force.T[:2]) <= 0.3 * force[:, 2] + 1e-4).all()
    unloaded = jax.vmap(on_a_floor)(depth, velocity, 0 * velocity)  # friction also holds a load
    assert ((unloaded * velocity)[:, :2].sum(1) <= 0).all()
    assert not force[depth < -1e-3].any()


def test_dry_friction_opposes_motion_at_its_limit_and_holds_a_small_load():
    force = dry_friction(jnp.full(3, 2.0), 1.0, jnp.array([1, -1, 0]), jnp.array([0, 0, 0.2]), 0.01)
    np.testing.assert_allclose(force, [-2, 2, -0.18], atol=1e-3)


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
def test_the_deepest_point_of_an_upright_bottle(offset_mm, depth_mm, normal):
    workcell, still = make_workcell(mjx_insert.load_cell("tight")), jnp.zeros(3)
    tip = Tip(jnp.array(offset_mm) / 1000, jnp.array([0.0, 0, -1]), still, still)
    contacts = find_contacts(workcell, jnp.eye(4)[None], tip, still, still)
    assert 1000 * contacts.depth.max() == pytest.approx(depth_mm, abs=0.01)
    if normal:
        np.testing.assert_allclose(contacts.normal[contacts.depth.argmax()], normal, atol=0.01)


def test_strikes_give_the_forces_and_the_rebounds_of_c_mujoco():
    rows = np.array(list(runpy.run_path(ROOT / "experiments" / "contact.py")["compare"]().values()))
    assert rows[:, 1].max() > 20 * rows[:, 1].min()
    np.testing.assert_allclose(rows[:, ::2], rows[:, 1::2], rtol=0.25)


def test_training_with_contact_learns_to_feel_for_the_bore(tmp_path):
    mjx_insert.train("tight", tmp_path, updates=400, engine="fused")
    figures = mjx_insert.evaluate(tmp_path, episodes=40).figures
    assert figures.seated.mean() > 0.9
    assert np.median(figures.peak_force_n) < 150


@pytest.mark.parametrize(("pull", "holds"), [(3.0, True), (5.0, False)])
def test_coupled_contacts_hold_a_light_block_up_to_coulombs_limit(pull, holds):
    # Two jaws of 1 kg squeeze 10 g with 4 N each, at a friction of 0.5. The block slides along y.
    jacobian = np.zeros((2, 4, 3))
    jacobian[:, 0, 0] = jacobian[:, 1, 1] = 1
    jacobian[0, 2, 0] = jacobian[1, 3, 0] = -1
    normal, inverse_mass = np.array([[1.0, 0, 0], [-1, 0, 0]]), np.diag([100.0, 100, 1, 1])
    contacts = Contacts(np.zeros(2), normal, np.zeros((2, 3)), jacobian)
    free = inverse_mass @ np.array([0, pull, 4, -4])
    force, on_points = jax.jit(coupled_forces)(
        ContactLaw(0.005, 0.5), contacts, inverse_mass, free, 1e4
    )
    force, on_points = np.asarray(force), np.asarray(on_points)
    grip = -on_points[:, 1].sum()
    assert force[1] == pytest.approx(-grip)
    if holds:
        np.testing.assert_allclose([grip, *abs(on_points[:, 0])], [pull, 4, 4], rtol=0.01)
    else:
        assert grip == pytest.approx(0.5 * abs(on_points[:, 0]).sum(), rel=1e-3)
        assert 4 <= grip < pull
