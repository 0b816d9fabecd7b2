"""The Gauss-Seidel contact solver, on one point, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert.physics.contact.gauss_seidel import contact_forces
from mjx_insert.physics.contact.law import ContactLaw, Contacts

LAW = ContactLaw(time_constant=0.004, friction=0.3)


@jax.jit
def floor_force(depth, velocity, applied):
    """Return the force of a floor on a free point of 2 kg, over a step of 2 ms."""
    contacts = Contacts(depth[None], jnp.eye(3)[2:], velocity[None], jnp.eye(3)[None])
    force, _ = contact_forces(LAW, contacts, np.eye(3) / 2, applied, 0.002)
    return force


def test_a_point_at_its_resting_depth_gets_its_load_back():
    depth = (1 / 0.98 - 1) * 10 / 2 * 0.004**2  # where MuJoCo's regulariser balances its spring
    force = floor_force(jnp.array(depth), jnp.zeros(3), jnp.array([0, 0, -10.0]))
    np.testing.assert_allclose(force, [0, 0, 10], rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_an_impact_ends_with_the_rebound_of_a_critically_damped_spring():
    up = jnp.eye(3)[2:]
    timestep = 2e-5

    def step(state, _):
        depth, speed = state
        contacts = Contacts(depth[None], up, speed * up, jnp.eye(3)[None])
        force, _ = contact_forces(LAW, contacts, np.eye(3), jnp.zeros(3), timestep)
        speed += timestep * force[2]
        return (depth - timestep * speed, speed), None

    (depth, speed), _ = jax.lax.scan(step, (jnp.array(1e-7), jnp.array(-0.1)), length=2000)
    assert depth < 0
    assert speed == pytest.approx(0.1 * np.exp(-2), rel=0.05)


@pytest.mark.slow
def test_the_derivative_stays_bounded_through_a_second_of_sliding():
    push = jnp.array([6.0, 0, -20])

    def step(state, _):
        depth, velocity = state
        velocity += 0.002 * (floor_force(depth, velocity, push) + push) / 2
        return (depth - 0.002 * velocity[2], velocity), None

    def final_depth(start):
        (depth, _), _ = jax.lax.scan(step, (start, jnp.array([0.1, 0, 0])), length=500)
        return depth

    assert abs(final_depth(0.0)) < 1e-4
    assert abs(jax.grad(final_depth)(0.0)) < 0.01  # the floor forgets where the point began


@pytest.mark.slow
def test_a_force_never_pulls_leaves_its_cone_helps_a_slip_or_acts_from_afar():
    random = np.random.default_rng(0)
    depth = random.uniform(-2e-3, 1e-3, 500)
    velocity = random.normal(0, 0.1, (500, 3))
    force = jax.vmap(floor_force)(depth, velocity, random.normal(0, 20, (500, 3)))
    assert (force[:, 2] > 1).sum() > 100
    assert (np.hypot(force[:, 0], force[:, 1]) <= 0.3 * force[:, 2] + 1e-4).all()
    unloaded = jax.vmap(floor_force)(depth, velocity, 0 * velocity)  # friction also holds a load
    assert ((unloaded * velocity)[:, :2].sum(1) <= 0).all()
    assert not force[depth < -1e-3].any()
