"""The Newton contact solver, on a squeezed block, against Coulomb's law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert.physics.contact.law import ContactLaw, Contacts
from mjx_insert.physics.contact.newton import coupled_forces


@pytest.mark.parametrize(("pull", "holds"), [(3.0, True), (5.0, False)])
def test_coupled_contacts_hold_a_light_block_up_to_coulombs_limit(pull, holds):
    # Two jaws of 1 kg squeeze 10 g with 4 N each, at a friction of 0.5. The block slides along y.
    # The joints are the block's x and y, and then each jaw's x.
    jacobian = np.array(
        [
            [[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, 0, 0]],
            [[1.0, 0, 0], [0, 1, 0], [0, 0, 0], [-1, 0, 0]],
        ]
    )
    normal = np.array([[1.0, 0, 0], [-1, 0, 0]])
    inverse_mass = np.diag([100.0, 100, 1, 1])
    contacts = Contacts(np.zeros(2), normal, np.zeros((2, 3)), jacobian)
    qacc_smooth = inverse_mass @ np.array([0, pull, 4, -4])
    forces = jax.jit(coupled_forces)(
        ContactLaw(0.005, 0.5), contacts, inverse_mass, qacc_smooth, 1e4
    )
    on_joints, on_points = jax.device_get(forces)
    friction = -on_points[:, 1].sum()
    pressure = abs(on_points[:, 0])
    assert on_joints[1] == pytest.approx(-friction)
    if holds:
        np.testing.assert_allclose([friction, *pressure], [pull, 4, 4], rtol=0.01)
    else:
        assert friction == pytest.approx(0.5 * pressure.sum(), rel=1e-3)
        assert 4 <= friction < pull


@pytest.mark.slow
def test_the_solver_runs_in_float64_after_float32_in_one_process():
    def force(depth):
        up = jnp.eye(3)[2:]
        contacts = Contacts(depth[None], up, 0 * up, jnp.eye(3)[None])
        law = ContactLaw(0.005, 0.5)
        on_joints, _ = coupled_forces(law, contacts, jnp.eye(3), jnp.zeros(3), 100.0)
        return on_joints[2]

    compiled = jax.jit(force)
    single = compiled(np.float32(1e-3))
    with jax.enable_x64():
        double = compiled(np.float64(1e-3))
    assert double.dtype == np.float64
    np.testing.assert_allclose([single, double], 100 / 101 * 1e-3 / 0.005**2, rtol=1e-3)
