"""Behaviour cloning of a sorting task, with and without the frozen model's force as an input.

The arm lifts a payload, and takes it left if it is heavy and right if it is light. The script is
told the weight. A clone has to sense it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from actuators.recordings import minimum_jerk
from actuators.servos import RIGS, STEP, ServoArms
from mjx_insert.actuator import ActuatorModel, Stream
from mjx_insert.insertion.evaluation.scoring import wilson_interval
from mjx_insert.optim.loop import BLOCK_SIZE, Plan, initial_state, make_block
from mjx_insert.storage.sources import JsonObject

RIG = RIGS["five"]
HISTORY = 8  # frames of joint angles that a clone observes
LIGHT = (1.0, 1.8)  # N
HEAVY = (2.2, 3.0)  # N
# The times of the script, in s.
GRASP_TIME = 0.3
LIFTED_TIME = 1.1
CARRY_TIME = 1.3
ARRIVAL_TIME = 2.3
END_TIME = 2.5
PICK_POSE = np.array([0, 0.55, 0.15, 0.3, 0])
RAISED_POSE = np.array([0, 0.05, -0.15, 0.3, 0])
LEFT_BIN_POSE = np.array([0.5, 0.3, 0, 0.3, 0])
TOLERANCE = 0.02  # m from where the script puts the same payload
DEMONSTRATIONS = 60
TRIALS = 100
UPDATES = 2000
SEEDS = (0, 1, 2)

Policy = Callable[[np.ndarray, float], np.ndarray]
"""A function from each arm's observation and the time in s to its joint targets."""


class Trials(NamedTuple):
    """The payloads of a batch of trials."""

    pick_pose: np.ndarray
    """Joint angles at which each payload is picked up, in rad."""
    weight: np.ndarray
    """Weight of each payload, in N."""
    seed: int
    """Seed of the servos' noise."""


class Rollouts(NamedTuple):
    """The record of a batch of trials."""

    observations: np.ndarray
    """The policy's inputs, with a row for each frame of each trial. The force comes first."""
    goals: np.ndarray
    """The policy's joint targets for each of those rows, in rad."""
    flange: np.ndarray
    """Position at which each flange ended, in m."""


def compare(model: ActuatorModel) -> JsonObject:
    """Return the successes of a clone "with" the force estimate, and of one "without" it.

    Each seed has demonstrations and trials of its own, which both clones share.
    """
    successes = {"without": 0, "with": 0}
    for seed in SEEDS:
        shown = _sample_trials(DEMONSTRATIONS, seed)
        trials = _sample_trials(TRIALS, 1000 + seed)
        demonstrations = _run(model, shown, functools.partial(_script, shown), goal_noise=0.02)
        scripted = _run(None, trials, functools.partial(_script, trials))
        for name in successes:
            senses_force = name == "with"
            policy = _clone(demonstrations, seed, senses_force)
            cloned = _run(model if senses_force else None, trials, policy)
            distances = np.linalg.norm(cloned.flange - scripted.flange, axis=1)
            successes[name] += int((distances < TOLERANCE).sum())
    total = TRIALS * len(SEEDS)
    return {
        name: {"successes": count, "trials": total, "interval": wilson_interval(count, total)}
        for name, count in successes.items()
    }


def _sample_trials(count: int, seed: int) -> Trials:
    """Return trials with light and heavy payloads in turn."""
    random = np.random.default_rng([seed, 11])
    heavy = random.uniform(*HEAVY, count)
    light = random.uniform(*LIGHT, count)
    pick_pose = PICK_POSE + random.uniform(-0.15, 0.15, (count, 5))
    return Trials(pick_pose, np.where(np.arange(count) % 2, heavy, light), seed)


def _script(trials: Trials, _observations: np.ndarray, time: float) -> np.ndarray:
    """Return the joint targets of the demonstrator, which knows each weight."""
    bins = np.tile(LEFT_BIN_POSE, (len(trials.weight), 1))
    bins[trials.weight < min(HEAVY), 0] *= -1
    lifting_phase = (time - GRASP_TIME) / (LIFTED_TIME - GRASP_TIME)
    carrying_phase = (time - CARRY_TIME) / (ARRIVAL_TIME - CARRY_TIME)
    lifted, carried = minimum_jerk(np.array([lifting_phase, carrying_phase]))
    pick = trials.pick_pose
    return pick + lifted * (RAISED_POSE - pick) + carried * (bins - RAISED_POSE)


def _run(
    model: ActuatorModel | None, trials: Trials, policy: Policy, goal_noise: float = 0.0
) -> Rollouts:
    """Run a policy on each trial. Without a model, it observes a force of zero.

    Noise of `goal_noise` rad on the goals that act makes the script show how to recover.
    """
    random = np.random.default_rng([trials.seed, 12])
    arms = ServoArms(RIG, trials.pick_pose, random)
    count, joints = trials.pick_pose.shape
    streams = [Stream(model) for _ in range(count)] if model else []
    history = np.tile(trials.pick_pose, HISTORY)
    forces = np.zeros((count, 3))
    noise = np.zeros((count, joints))
    observations = []
    goals = []
    for time in np.arange(0, END_TIME, STEP):
        observation = np.c_[forces, history, trials.pick_pose, np.full(count, time)]
        goal = policy(observation, time)
        observations.append(observation)
        goals.append(goal)
        noise += 0.05 * (goal_noise * 6 * random.standard_normal(noise.shape) - noise)
        grasped = np.clip((time - GRASP_TIME) / 0.1, 0, 1)
        frame = arms.step(goal + noise, np.outer(trials.weight, [0, 0, -grasped]))
        history = np.c_[history[:, joints:], frame["position"]]
        for arm, stream in enumerate(streams):
            forces[arm] = stream(**{name: values[arm] for name, values in frame.items()}).force
    return Rollouts(np.concatenate(observations), np.concatenate(goals), arms.flange)


def _clone(demonstrations: Rollouts, seed: int, senses_force: bool) -> Policy:
    """Train an MLP on the demonstrations, and return it as a policy."""
    observations, goals, _ = demonstrations
    center = observations.mean(0)
    gain = 1 / observations.std(0)
    if not senses_force:
        gain[:3] = 0
    rngs = nnx.Rngs(seed)
    network = nnx.Sequential(
        nnx.Linear(len(gain), 128, rngs=rngs),
        nnx.silu,
        nnx.Linear(128, 128, rngs=rngs),
        nnx.silu,
        nnx.Linear(128, 5, rngs=rngs),
    )
    graph, params = nnx.split(network)

    def act(params: PyTree, inputs: Array) -> Array:
        return goals.mean(0) + goals.std(0) * nnx.merge(graph, params)((inputs - center) * gain)

    def loss(
        params: PyTree, key: PRNGKeyArray, _progress: Array, inputs: Array, targets: Array
    ) -> tuple[Array, dict[str, Array]]:
        rows = jax.random.randint(key, (256,), 0, len(inputs))
        return abs(act(params, inputs[rows]) - targets[rows]).mean(), {}

    state = initial_state(params)
    block = make_block(loss, 1)
    plan = Plan(seed, UPDATES, 0.01, jax.device_put((observations, goals)))
    for _ in range(UPDATES // BLOCK_SIZE):
        state = block(state, plan).state
    compiled = jax.jit(act)
    return lambda inputs, _time: np.asarray(compiled(state.params, inputs), float)
