"""Clones a scripted sorting task, with and without the frozen model's force as an input.

The arm lifts a payload, and takes it left if it is heavy and right if it is light. The script is
told the weight. A clone has to feel it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from harness.jobs import Result
from jaxtyping import Array, PRNGKeyArray, PyTree

from actuators.recordings import ease
from actuators.servos import RIGS, STEP, Servos
from mjx_insert.actuator import ActuatorModel, Stream
from mjx_insert.insertion.evaluation.scoring import wilson_interval
from mjx_insert.optim.loop import BLOCK_SIZE, Plan, initial_state, make_block

RIG, HISTORY = RIGS["five"], 8
LIGHT, HEAVY = (1.0, 1.8), (2.2, 3.0)  # N
GRASP, LIFTED, LEAVES, ARRIVES, END = 0.3, 1.1, 1.3, 2.3, 2.5  # s
RAISED, BIN = np.array([0, 0.05, -0.15, 0.3, 0]), np.array([0.5, 0.3, 0, 0.3, 0])
REACHED = 0.02  # m from where the script puts the same payload
DEMONSTRATIONS, TRIALS, UPDATES, SEEDS = 60, 100, 2000, (0, 1, 2)

Policy = Callable[[np.ndarray, float], np.ndarray]


class Trials(NamedTuple):
    """Where each payload is picked up, and what it weighs."""

    pick: np.ndarray
    weight: np.ndarray
    seed: int


def compare(model: ActuatorModel) -> Result:
    """Each seed has demonstrations and trials of its own, which both clones share."""
    successes = {"without": 0, "with": 0}
    for seed in SEEDS:
        shown, trials = _draw(DEMONSTRATIONS, seed), _draw(TRIALS, 1000 + seed)
        inputs, goals, _ = _run(model, shown, functools.partial(_script, shown), shaken=0.02)
        wanted = _run(None, trials, functools.partial(_script, trials))[2]
        for name in successes:
            policy = _clone(inputs, goals, seed, feels=name == "with")
            ends = _run(model if name == "with" else None, trials, policy)[2]
            successes[name] += int((np.linalg.norm(ends - wanted, axis=1) < REACHED).sum())
    total = TRIALS * len(SEEDS)
    return {
        name: {"successes": count, "trials": total, "interval": wilson_interval(count, total)}
        for name, count in successes.items()
    }


def _draw(count: int, seed: int) -> Trials:
    random = np.random.default_rng([seed, 11])
    weight = np.where(
        np.arange(count) % 2, random.uniform(*HEAVY, count), random.uniform(*LIGHT, count)
    )
    return Trials(
        np.array([0, 0.55, 0.15, 0.3, 0]) + random.uniform(-0.15, 0.15, (count, 5)), weight, seed
    )


def _script(trials: Trials, _inputs: np.ndarray, time: float) -> np.ndarray:
    bins = np.tile(BIN, (len(trials.pick), 1))
    bins[trials.weight < HEAVY[0], 0] *= -1
    lifted, carried = ease(
        np.array([(time - GRASP) / (LIFTED - GRASP), (time - LEAVES) / (ARRIVES - LEAVES)])
    )
    return trials.pick + lifted * (RAISED - trials.pick) + carried * (bins - RAISED)


def _run(
    model: ActuatorModel | None, trials: Trials, policy: Policy, shaken: float = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The policy's inputs and its goals at each frame, and where the flanges end.

    Shaking the goals that act, by some radians, makes the script show how to recover.
    """
    servos = Servos(RIG, trials.pick, random := np.random.default_rng([trials.seed, 12]))
    streams, count = [Stream(model) for _ in trials.pick] if model else [], len(trials.pick)
    history, felt, rows, shake = (
        np.tile(trials.pick, HISTORY),
        np.zeros((count, 3)),
        [],
        0 * trials.pick,
    )
    for time in np.arange(0, END, STEP):
        inputs = np.c_[felt, history, trials.pick, np.full(count, time)]
        rows.append((inputs, goal := policy(inputs, time)))
        shake += 0.05 * (shaken * 6 * random.standard_normal(shake.shape) - shake)
        frame = servos.step(
            goal + shake, np.outer(trials.weight, [0, 0, -np.clip((time - GRASP) / 0.1, 0, 1)])
        )
        history = np.c_[history[:, 5:], frame["position"]]
        for row, stream in enumerate(streams):
            felt[row] = stream(**{name: values[row] for name, values in frame.items()}).force
    inputs, goals = map(np.concatenate, zip(*rows, strict=True))
    return inputs, goals, servos.flange


def _clone(inputs: np.ndarray, goals: np.ndarray, seed: int, feels: bool) -> Policy:
    center, gain = inputs.mean(0), 1 / inputs.std(0)
    gain[:3] *= feels
    rngs = nnx.Rngs(seed)
    layers = (
        nnx.Linear(len(gain), 128, rngs=rngs),
        nnx.Linear(128, 128, rngs=rngs),
        nnx.Linear(128, 5, rngs=rngs),
    )
    graph, params = nnx.split(nnx.Sequential(layers[0], nnx.silu, layers[1], nnx.silu, layers[2]))

    def act(params: PyTree, inputs: Array) -> Array:
        return goals.mean(0) + goals.std(0) * nnx.merge(graph, params)((inputs - center) * gain)

    def loss(params: PyTree, key: PRNGKeyArray, _: Array, inputs: Array, goals: Array) -> tuple:
        rows = jax.random.randint(key, (256,), 0, len(inputs))
        return abs(act(params, inputs[rows]) - goals[rows]).mean(), {}

    state, block = initial_state(params), make_block(loss, 1)
    plan = Plan(seed, UPDATES, 0.01, jax.device_put((inputs, goals)))
    for _ in range(UPDATES // BLOCK_SIZE):
        state = block(state, plan)[0]
    compiled = jax.jit(act)
    return lambda inputs, _: np.asarray(compiled(state.params, inputs), float)
