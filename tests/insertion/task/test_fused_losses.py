"""The observations and the losses in fused kernels, against the same in plain JAX."""

import jax
import numpy as np
import pytest

from mjx_insert import Trajectory, load_flax_controller
from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.task.attempt import make_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.objective import loss_terms, weighted_costs
from mjx_insert.robot.inverse_kinematics import solve_upright_ik

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiles")]


def test_observations_and_geometry_fuse_with_their_gradients(cell, workcell, arm):
    network = load_flax_controller("conveyor")
    terms = loss_terms(make_workcell(cell), {})
    episode = corner_episodes(workcell).pick(0)
    [seated] = solve_upright_ik(arm, cell.home, episode.target_pos[None])
    random = np.random.default_rng(0)
    # From just off the seat to anywhere, so that every kind of collision has its say.
    qpos = seated + np.geomspace(0.003, 3, 256)[:, None, None] * random.uniform(-1, 1, (256, 2, 6))
    qvel = random.normal(0, 0.1, qpos.shape)

    def result(fused):
        task = make_task(workcell, "fused" if fused else "mjx")

        def loss(qpos, qvel):
            state = qpos[0], qvel[0], episode.target_pos, episode.target_vel, 0.1
            ctrl, _ = network.step(network.initial_memory(), *state, fused=fused)
            attempt = make_attempt(task, episode, Trajectory(qpos, qvel, ctrl[None]))
            costs = weighted_costs(terms, attempt)
            return sum(costs.values()) + ctrl.sum(), costs

        return jax.jit(jax.vmap(jax.grad(loss, (0, 1), has_aux=True)))(qpos, qvel)

    ours = result(True)
    theirs = result(False)
    assert all(theirs[1][name].max() > 1 for name in ("socket", "belt", "self_collision"))
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4 * abs(b).max())
