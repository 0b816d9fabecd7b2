"""Objectives for the episode's kernel, and ways to run them through it and through JAX."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

import mjx_insert
from mjx_insert import fuse
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.codegen.episode.cpu import CPU
from mjx_insert.codegen.episode.gradient import fuse_gradient
from mjx_insert.insertion.task import network
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.sampling import hard_cases
from mjx_insert.insertion.training.train import task_objective
from mjx_insert.optim.loop import weighted_gradient


class Problem(NamedTuple):
    """An objective, and the arguments at which its gradient is taken."""

    objective: Callable
    params: PyTree
    conditions: tuple = ()


def episode_keys(count, impl=None):
    return jax.random.split(jax.random.key(4, impl=impl), count)


def kernel_gradient(problem, backend=CPU):
    """Return the kernel as a function of the parameters and of each episode's weight."""
    fused = fuse_gradient(*problem, backend)
    fused.kernel.wait()

    @jax.jit
    def run(tables, params, weights):
        inputs = fused.draw(tables, episode_keys(len(weights), backend.keys), problem.conditions)
        return fused(tables, params, inputs, weights)

    return functools.partial(run, fused.tables)


def through_kernel(problem, weights, backend=CPU):
    return kernel_gradient(problem, backend)(problem.params, weights)


def through_jax(problem, weights):
    run = jax.jit(functools.partial(weighted_gradient, problem.objective))
    return run(problem.params, episode_keys(len(weights)), weights, problem.conditions)


def assert_agree(found, expected, tolerance):
    """Assert that each leaf is within a tolerance of the expected one, relative to its norm."""
    leaves = zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True)
    for (path, own), other in leaves:
        assert np.linalg.norm(own - other) <= tolerance * np.linalg.norm(other) + 1e-5, path


def recurrent_problem(seed, units):
    """Return a toy objective with sampling, a loop, layers, routines and row sums."""
    normal = np.random.default_rng(seed).normal
    shapes = {"in": (6, units), "bias": (units,), "out": (units, 3), "unused": (2,)}
    params = {name: jnp.asarray(normal(size=shape) / 3, "f") for name, shape in shapes.items()}
    return Problem(_recurrent_objective, params, (jnp.float32(0.7),))


def _recurrent_objective(params, key, gain):
    noise = jax.random.normal(key, (7, 3)) * gain
    move = fuse(lambda x, u: (jnp.sin(x) + jnp.clip(u, -0.4, 0.5) / (2 + x**2), x * 0 + 1, u))

    def step(state, row):
        hidden = jnp.tanh(jnp.concatenate([state, row]).dot(params["in"]) + params["bias"])
        moved, ones, _ = move(state, hidden.dot(params["out"]))
        return moved * ones + jax.lax.stop_gradient(state) / 9, moved

    _, rows = jax.lax.scan(step, noise[0], noise)
    lengths = jax.vmap(fuse(lambda row: jnp.sqrt((row**2).sum())))(rows)
    tail = jnp.where(rows[1:, 0] > 0, abs(jnp.diff(lengths)), jnp.cos(rows[:-1, 1])).sum()
    loss = tail + rows.max() + (params["out"] ** 2).mean()
    return loss, {"last": lengths[-1], "one": 1.0 + 0 * gain}


def insertion_problem(preset, engine="fused", spread=0.02, progress=0.3):
    """Return a preset's own objective, near its trained controller.

    There the bottle reaches the socket and every loss term is live. At the controller itself, the
    errors are a few roundings and the gradient is noise. Contact is still soft at the default
    `progress` of training, and has its full stiffness at 1.
    """
    workcell = make_workcell(mjx_insert.load_cell(preset))
    trained = mjx_insert.load_controller(preset, generated=False)
    normal = np.random.default_rng(0).normal
    params = jax.tree.map(
        lambda leaf: leaf + jnp.asarray(spread * normal(size=leaf.shape), leaf.dtype),
        network.to_params(trained.layers, trained.return_layers),
    )
    conditions = jax.device_put((np.float32(progress), hard_cases(workcell, [3, 42])))
    return Problem(task_objective(make_task(workcell, engine), {}), params, conditions)
