"""Short episodes of any model, and what C MuJoCo, `rollout` and plain MJX make of them."""

import copy
from collections.abc import Callable
from importlib.metadata import distribution
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import mjx_insert
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.state import integrate_pos
from mjx_insert.physics.engines import Engine

BATCH = 32
CHECKED_GRADIENTS = 8
SEARCH_SECONDS, HOLD_SECONDS = 2.0, 0.4
PLAIN_ITERATIONS, PLAIN_LINE_SEARCH = 1, 4
VALUE_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 1e-2


class Start(NamedTuple):
    """Where an episode begins, and the control that it holds. In a batch, each has rows."""

    qpos: Any
    qvel: Any
    ctrl: Any


Episode = Callable[[Start], jax.Array]
"""Gives the last `qpos` and `qvel`, as one vector."""


def installed_model(package: str, file: str) -> mujoco.MjModel:
    """A model of an installed package, which is not imported."""
    path = distribution(package).locate_file(f"{package}/{file}.xml")
    return mujoco.MjModel.from_xml_path(str(path))


def draw_starts(model: mujoco.MjModel, steps: int) -> Start:
    """A batch, by one rule for every model, which never looks at an error."""
    starts = [_busiest_start(model, steps, np.random.default_rng(seed)) for seed in range(BATCH)]
    return Start(*(np.array(rows, np.float32) for rows in zip(*starts, strict=True)))


def _busiest_start(model: mujoco.MjModel, steps: int, random: np.random.Generator) -> Start:
    """Drives the model at random, and picks the stretch with the most kinds of constraint at work.

    Among those it takes one in which they change most often, as they do at an impact.
    """
    data, timestep = mujoco.MjData(model), model.opt.timestep
    low, high = np.where(model.actuator_ctrllimited, model.actuator_ctrlrange.T, [[-1], [1]])
    data.qvel = random.normal(size=model.nv)
    candidates = []
    for stretch in range(max(2, round(SEARCH_SECONDS / timestep / steps))):
        if stretch % max(1, round(HOLD_SECONDS / timestep / steps)) == 0:
            data.ctrl = random.uniform(low, high)
        start = Start(data.qpos.copy(), data.qvel.copy(), data.ctrl.copy())
        active = _step_and_count(model, data, steps)
        changes = np.count_nonzero(np.diff(active, axis=0))
        candidates.append(((active.any(axis=0).sum(), changes, stretch), start))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _step_and_count(model: mujoco.MjModel, data: mujoco.MjData, steps: int) -> np.ndarray:
    """For each step, how many rows carry a force: of contacts, of limits, and of other kinds."""
    kinds = mujoco.mjtConstraint
    edges = [0, int(kinds.mjCNSTR_LIMIT_JOINT), int(kinds.mjCNSTR_CONTACT_FRICTIONLESS), 100]
    counts = []
    for _ in range(steps):
        mujoco.mj_step(model, data)
        counts.append(np.diff(np.sort(data.efc_type[data.efc_force != 0]).searchsorted(edges)))
    return np.array(counts)[:, ::-1]


def active_rows(model: mujoco.MjModel, starts: Start, steps: int) -> list[float]:
    """The most rows at work in an episode, as a mean over the batch: contacts, limits, others."""
    counts = [_step_and_count(model, _data_at(model, start), steps) for start in _each(starts)]
    return np.max(counts, axis=1).mean(axis=0).tolist()


def our_episode(model: mjx.Model, steps: int, engine: Engine) -> Episode:
    """Through `rollout`."""

    def episode(start: Start) -> jax.Array:
        path = mjx_insert.rollout(
            model, lambda *_: start.ctrl, start.qpos, start.qvel, steps, engine=engine
        )
        return jnp.concatenate([path.qpos[-1], path.qvel[-1]])

    return episode


def plain_episode(host_model: mujoco.MjModel, steps: int) -> Episode:
    """`mjx.step` in a scan, at its fastest: one solver iteration, which its reverse mode needs."""
    quick = copy.copy(host_model)
    quick.opt.iterations, quick.opt.ls_iterations = PLAIN_ITERATIONS, PLAIN_LINE_SEARCH
    model = mjx_insert.put_model(quick)

    def episode(start: Start) -> jax.Array:
        data = mjx.make_data(model, impl="jax").replace(**start._asdict())
        data = jax.lax.scan(lambda data, _: (mjx.step(model, data), None), data, length=steps)[0]
        return jnp.concatenate([data.qpos, data.qvel])

    return episode


def gradient_of(episode: Episode, model: mjx.Model) -> Callable[[Start], jax.Array]:
    """The gradient of a random sum of the last state, by the first state and the control."""

    def cost(change: jax.Array, start: Start) -> jax.Array:
        position, velocity, ctrl = jnp.split(change, [model.nv, 2 * model.nv])
        qpos = integrate_pos(model, start.qpos, position)
        return episode(Start(qpos, start.qvel + velocity, start.ctrl + ctrl)) @ _weights(model)

    return lambda start: jax.grad(cost)(jnp.zeros(2 * model.nv + model.nu), start)


def value_errors(model: mujoco.MjModel, starts: Start, steps: int, found: Any) -> list[float]:
    """For each episode, the largest error in the last state, over 1 + its largest entry."""
    expected = np.array([_last_state(model, _data_at(model, x), steps) for x in _each(starts)])
    errors = np.abs(np.asarray(found) - expected).max(axis=1) / (1 + np.abs(expected).max(axis=1))
    return np.where(np.isnan(errors), np.inf, errors).tolist()


def at_a_jump(model: mujoco.MjModel, starts: Start, steps: int, found: Any) -> int:
    """How many episodes miss by no more than C MuJoCo itself moves when its start is rounded.

    A contact's force begins with a jump, and rounding decides in which step.
    """
    random, count = np.random.default_rng(0), 0
    errors = np.array(value_errors(model, starts, steps, found))
    for index in np.flatnonzero(errors > VALUE_TOLERANCE):
        near = Start(*(np.tile(rows[index].astype(float), (100, 1)) for rows in starts))
        exact = _last_state(model, _data_at(model, _each(near)[0]), steps)
        rounding = np.finfo(np.float32).eps * np.maximum(abs(near.qpos), 1)
        near.qpos[:] += rounding * random.uniform(-1, 1, rounding.shape)
        count += max(value_errors(model, near, steps, exact)) > 0.9 * errors[index]
    return int(count)


def gradient_errors(model: mujoco.MjModel, starts: Start, steps: int, found: Any) -> list[float]:
    """For the first episodes, the relative error against C MuJoCo's central differences.

    An episode is left out if two sizes of difference disagree, since it then has no reference.
    """
    exact, errors = copy.copy(model), []
    exact.opt.tolerance, exact.opt.iterations = 1e-14, 200  # or we would difference its residual
    for start, gradient in zip(_each(starts)[:CHECKED_GRADIENTS], np.asarray(found), strict=False):
        expected, coarse = (_differences(exact, start, steps, size) for size in (1e-8, 1e-7))
        scale = np.linalg.norm(expected)
        if np.linalg.norm(coarse - expected) < 0.1 * GRADIENT_TOLERANCE * scale:
            errors.append(np.linalg.norm(gradient - expected) / scale)
    return np.where(np.isnan(errors), np.inf, errors).tolist()


def median_seconds(call: Callable[[], Any], clock: Callable[[], float], total: float) -> float:
    """The time of a call, from as many as fit in `total` seconds, after one to warm up."""
    jax.block_until_ready(call())
    calls: list[float] = []
    while sum(calls) < total or len(calls) < 3:
        began = clock()
        jax.block_until_ready(call())
        calls.append(clock() - began)
    return float(np.median(calls))


def _differences(model: mujoco.MjModel, start: Start, steps: int, size: float) -> np.ndarray:
    data, weights = mujoco.MjData(model), _weights(model)

    def cost(change: np.ndarray) -> float:
        position, velocity, ctrl = np.split(change, [model.nv, 2 * model.nv])
        mujoco.mj_resetData(model, data)
        data.qpos, data.qvel, data.ctrl = start.qpos, start.qvel + velocity, start.ctrl + ctrl
        mujoco.mj_integratePos(model, data.qpos, position, 1)
        return _last_state(model, data, steps) @ weights

    changes = size * np.eye(2 * model.nv + model.nu)
    return np.array([cost(change) - cost(-change) for change in changes]) / (2 * size)


def _weights(model: Any) -> np.ndarray:
    return np.random.default_rng(0).normal(size=model.nq + model.nv)


def _each(starts: Start) -> list[Start]:
    return [Start(*rows) for rows in zip(*starts, strict=True)]


def _data_at(model: mujoco.MjModel, start: Start) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = start
    return data


def _last_state(model: mujoco.MjModel, data: mujoco.MjData, steps: int) -> np.ndarray:
    mujoco.mj_step(model, data, steps)
    return np.concatenate([data.qpos, data.qvel])
