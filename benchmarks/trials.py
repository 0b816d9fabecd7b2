"""Short episodes of any model, and what C MuJoCo, `rollout` and plain MJX make of them."""

import copy
from collections.abc import Callable
from importlib.metadata import distribution
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import ArrayLike

import mjx_insert
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.state import integrate_pos
from mjx_insert.physics.engines import Engine

BATCH = 32
CHECKED_GRADIENTS = 8
SEARCH_SECONDS = 2.0
HOLD_SECONDS = 0.4
PLAIN_ITERATIONS = 1
PLAIN_LINE_SEARCH = 4
VALUE_TOLERANCE = 1e-3
GRADIENT_TOLERANCE = 1e-2


class Start[A: (np.ndarray, jax.Array)](NamedTuple):
    """The state in which an episode begins, and the control that it holds, or rows of them."""

    qpos: A
    qvel: A
    ctrl: A


Episode = Callable[[Start], jax.Array]
"""A function from a start to the last `qpos` and `qvel`, as one vector."""


def installed_model(package: str, file: str) -> mujoco.MjModel:
    """Return a model of an installed package, which is not imported."""
    path = distribution(package).locate_file(f"{package}/{file}.xml")
    return mujoco.MjModel.from_xml_path(str(path))


def draw_starts(model: mujoco.MjModel, steps: int) -> Start:
    """Return a batch of starts, by one rule for every model, which never looks at an error."""
    starts = [_busiest_start(model, steps, np.random.default_rng(seed)) for seed in range(BATCH)]
    return Start(*(np.array(rows, np.float32) for rows in zip(*starts, strict=True)))


def _busiest_start(model: mujoco.MjModel, steps: int, random: np.random.Generator) -> Start:
    """Drive the model at random, and pick the stretch with the most kinds of constraint at work.

    Among those, take one in which they change most often, as they do at an impact.
    """
    data = mujoco.MjData(model)
    timestep = model.opt.timestep
    low, high = np.where(model.actuator_ctrllimited, model.actuator_ctrlrange.T, [[-1], [1]])
    data.qvel = random.normal(size=model.nv)
    candidates = {}
    for stretch in range(max(2, round(SEARCH_SECONDS / timestep / steps))):
        if stretch % max(1, round(HOLD_SECONDS / timestep / steps)) == 0:
            data.ctrl = random.uniform(low, high)
        start = Start(data.qpos.copy(), data.qvel.copy(), data.ctrl.copy())
        active = _step_and_count(model, data, steps)
        changes = np.count_nonzero(np.diff(active, axis=0))
        kinds = active.any(axis=0).sum()
        candidates[kinds, changes, stretch] = start
    return candidates[max(candidates)]


def _step_and_count(model: mujoco.MjModel, data: mujoco.MjData, steps: int) -> np.ndarray:
    """Take steps, and count each one's rows with a force: of contacts, of limits, and others."""
    kinds = mujoco.mjtConstraint
    edges = [0, int(kinds.mjCNSTR_LIMIT_JOINT), int(kinds.mjCNSTR_CONTACT_FRICTIONLESS), 100]
    counts = []
    for _ in range(steps):
        mujoco.mj_step(model, data)
        counts.append(np.diff(np.sort(data.efc_type[data.efc_force != 0]).searchsorted(edges)))
    return np.array(counts)[:, ::-1]


def active_rows(model: mujoco.MjModel, starts: Start, steps: int) -> list[float]:
    """Return the batch's mean of the most rows at work: of contacts, of limits, and others."""
    counts = [_step_and_count(model, _data_at(model, start), steps) for start in _unbatched(starts)]
    return np.max(counts, axis=1).mean(axis=0).tolist()


def our_episode(model: mjx.Model, steps: int, engine: Engine) -> Episode:
    """Return an episode that runs through `rollout`."""

    def episode(start: Start) -> jax.Array:
        path = mjx_insert.rollout(
            model, lambda *_: start.ctrl, start.qpos, start.qvel, steps, engine=engine
        )
        return jnp.concatenate([path.qpos[-1], path.qvel[-1]])

    return episode


def plain_episode(host_model: mujoco.MjModel, steps: int) -> Episode:
    """Return an episode of `mjx.step` at its fastest, with the one iteration that `grad` needs."""
    quick = copy.copy(host_model)
    quick.opt.iterations = PLAIN_ITERATIONS
    quick.opt.ls_iterations = PLAIN_LINE_SEARCH
    model = mjx_insert.put_model(quick)

    def episode(start: Start) -> jax.Array:
        data = mjx.make_data(model, impl="jax").replace(**start._asdict())
        data, _ = jax.lax.scan(lambda data, _: (mjx.step(model, data), None), data, length=steps)
        return jnp.concatenate([data.qpos, data.qvel])

    return episode


def gradient_of(episode: Episode, model: mjx.Model) -> Callable[[Start], jax.Array]:
    """Return the gradient of a random sum of the last state, by the start and the control."""

    def cost(change: jax.Array, start: Start) -> jax.Array:
        position, velocity, ctrl = jnp.split(change, [model.nv, 2 * model.nv])
        qpos = integrate_pos(model, start.qpos, position)
        return episode(Start(qpos, start.qvel + velocity, start.ctrl + ctrl)) @ _weights(model)

    return lambda start: jax.grad(cost)(jnp.zeros(2 * model.nv + model.nu), start)


def value_errors(model: mujoco.MjModel, starts: Start, steps: int, found: ArrayLike) -> list[float]:
    """Return each episode's largest error in the last state, over 1 + its largest entry."""
    expected = np.array([_last_state(model, _data_at(model, x), steps) for x in _unbatched(starts)])
    errors = np.abs(np.asarray(found) - expected).max(axis=1) / (1 + np.abs(expected).max(axis=1))
    return np.where(np.isnan(errors), np.inf, errors).tolist()


def count_at_discontinuity(
    model: mujoco.MjModel, starts: Start, steps: int, found: ArrayLike
) -> int:
    """Count the episodes that miss by no more than C MuJoCo moves when its start is rounded.

    A contact's force begins with a jump, and rounding decides in which step.
    """
    random = np.random.default_rng(0)
    count = 0
    errors = np.array(value_errors(model, starts, steps, found))
    for index in np.flatnonzero(errors > VALUE_TOLERANCE):
        near = Start(*(np.tile(rows[index].astype(float), (100, 1)) for rows in starts))
        exact = _last_state(model, _data_at(model, _unbatched(near)[0]), steps)
        rounding = np.finfo(np.float32).eps * np.maximum(abs(near.qpos), 1)
        near.qpos[:] += rounding * random.uniform(-1, 1, rounding.shape)
        count += max(value_errors(model, near, steps, exact)) > 0.9 * errors[index]
    return int(count)


def gradient_errors(
    model: mujoco.MjModel, starts: Start, steps: int, found: ArrayLike
) -> list[float]:
    """Return the first episodes' relative errors against C MuJoCo's central differences.

    An episode is left out if two sizes of difference disagree, since it then has no reference.
    """
    exact = copy.copy(model)
    errors = []
    # With a looser solver, the differences would be those of its residual.
    exact.opt.tolerance = 1e-14
    exact.opt.iterations = 200
    for start, gradient in zip(
        _unbatched(starts)[:CHECKED_GRADIENTS], np.asarray(found), strict=False
    ):
        expected, coarse = (
            _central_differences(exact, start, steps, size) for size in (1e-8, 1e-7)
        )
        scale = np.linalg.norm(expected)
        if np.linalg.norm(coarse - expected) < 0.1 * GRADIENT_TOLERANCE * scale:
            errors.append(np.linalg.norm(gradient - expected) / scale)
    return np.where(np.isnan(errors), np.inf, errors).tolist()


def median_seconds(call: Callable[[], object], clock: Callable[[], float], total: float) -> float:
    """Return a call's median time, from as many as fit in `total` seconds after a warm-up."""
    jax.block_until_ready(call())
    calls: list[float] = []
    while sum(calls) < total or len(calls) < 3:
        began = clock()
        jax.block_until_ready(call())
        calls.append(clock() - began)
    return float(np.median(calls))


def _central_differences(
    model: mujoco.MjModel, start: Start, steps: int, size: float
) -> np.ndarray:
    data = mujoco.MjData(model)
    weights = _weights(model)

    def cost(change: np.ndarray) -> float:
        position, velocity, ctrl = np.split(change, [model.nv, 2 * model.nv])
        mujoco.mj_resetData(model, data)
        data.qpos = start.qpos
        data.qvel = start.qvel + velocity
        data.ctrl = start.ctrl + ctrl
        mujoco.mj_integratePos(model, data.qpos, position, 1)
        return _last_state(model, data, steps) @ weights

    changes = size * np.eye(2 * model.nv + model.nu)
    return np.array([cost(change) - cost(-change) for change in changes]) / (2 * size)


def _weights(model: mujoco.MjModel | mjx.Model) -> np.ndarray:
    return np.random.default_rng(0).normal(size=model.nq + model.nv)


def _unbatched(starts: Start) -> list[Start]:
    return [Start(*rows) for rows in zip(*starts, strict=True)]


def _data_at(model: mujoco.MjModel, start: Start) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = start
    return data


def _last_state(model: mujoco.MjModel, data: mujoco.MjData, steps: int) -> np.ndarray:
    mujoco.mj_step(model, data, steps)
    return np.concatenate([data.qpos, data.qvel])
