"""Behaviour cloning of the Ruckig pipeline, with our network and our inputs."""

from time import monotonic
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from harness.jobs import stored
from jaxtyping import Float, PyTree

from comparison.classical import make_tracker, own_horizon_settings
from comparison.pipeline import Tracker
from comparison.study import TUNING_SEED, Study, final_metrics, training_effort, tuning_error
from mjx_insert import Controller, load_cell, score_controller
from mjx_insert.cell.file.reading import with_training
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.features import Observation
from mjx_insert.controller.interfaces import to_torque
from mjx_insert.controller.mlp import forward
from mjx_insert.controller.policy import Policy, initial_memory, record_command, sense
from mjx_insert.insertion.task.network import random_layers, to_layers, to_params
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.envelope import guarded_controller
from mjx_insert.optim.loop import Plan, initial_state, make_block

NOISE_LEVELS = (0.0, 0.005, 0.02)
"""The noise on the expert's torques, as fractions of the limits, so that it shows recoveries."""
DEMONSTRATIONS = (30, 100, 300, 1000)
"""The numbers of demonstrated episodes, which are the points of the learning curve."""
SWEEP_DEMONSTRATIONS = 300
"""The number of demonstrated episodes for each of the noise levels."""
UPDATES = 3000
BATCH = 32
LEARNING_RATE = 0.02

type Demonstrations = Float[np.ndarray, "episodes steps columns"]
"""The network's inputs, and then the expert's torques, at each step of some episodes."""


class ImitationResult(TypedDict):
    """The outcome of behaviour cloning on one preset."""

    seeds: list[dict[str, object]]
    """Each seed's metrics and training effort."""
    sweep: dict[str, float]
    """The placement error in mm at each noise level."""


class Recorder:
    """A controller that adds noise to an expert's torques, and records them with our inputs."""

    def __init__(self, expert: Tracker, config: PolicyConfig, noise: float) -> None:
        self.expert = expert
        self.config = config
        self.torque_noise = noise * config.torque_limit
        self.random = np.random.default_rng(0)
        self.rows: list[np.ndarray] = []

    def reset(self) -> None:
        """Begin a new episode, and keep the rows recorded so far."""
        self.expert.reset()
        self.memory = initial_memory(self.config)

    def __call__(
        self,
        qpos: np.ndarray,
        qvel: np.ndarray,
        seat: np.ndarray,
        belt: np.ndarray,
        time: float,
    ) -> np.ndarray:
        observation = Observation(qpos, qvel, seat, belt, time)
        sensed = sense(self.config, self.memory, observation)
        torque = self.expert(qpos, qvel, seat, belt, time)
        self.memory = record_command(self.config, sensed.memory, torque)
        self.rows.append(np.concatenate([sensed.inputs, torque]))
        return torque + self.random.normal(0, self.torque_noise)


class BehaviourCloning:
    """A source of demonstrations on one preset, and of networks fitted to them by our optimiser."""

    def __init__(self, study: Study, name: str) -> None:
        self.cell = load_cell(name)
        self.expert = make_tracker(self.cell, own_horizon_settings(study, name))
        self.config = make_config(self.expert.workcell)
        self.updates = study.budget(UPDATES, 100)
        self.block = make_block(self._loss, BATCH, 100)

    def demonstrate(self, count: int, noise: float) -> Demonstrations:
        """Record `count` episodes of the expert, with this fraction of its limits as noise."""
        recorder = Recorder(self.expert, self.config, noise)
        score_controller(self.cell, recorder, episodes=count, seed=TUNING_SEED - 1)
        return np.reshape(recorder.rows, (count, self.cell.motion.steps, -1))

    def fit(self, episodes: Demonstrations, seed: int, updates: int | None = None) -> Controller:
        """Return a controller that is trained on these demonstrations."""
        # Repeats fill the array to one shape, which needs one compile.
        padded = jnp.asarray(episodes[np.arange(max(DEMONSTRATIONS)) % len(episodes)])
        layers = random_layers(make_workcell(with_training(self.cell, seed=seed)), self.config)
        state = initial_state(to_params(layers))
        plan = Plan(seed, updates or self.updates, LEARNING_RATE, (padded,))
        while state.update < plan.updates:
            state, *_ = self.block(state, plan)
        policy = Policy(self.config, to_layers(state.params))
        controller, *_ = guarded_controller(self.expert.workcell, policy)
        return controller

    def _loss(
        self, params: PyTree, key: jax.Array, _progress: jax.Array, episodes: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Return the mean distance from the expert's torques on one episode, in torque limits."""
        limit = self.config.torque_limit
        input_size = episodes.shape[-1] - len(limit)
        inputs, torques = jnp.split(jax.random.choice(key, episodes), [input_size], axis=1)
        error = (to_torque(self.config, forward(to_layers(params), inputs)) - torques) / limit
        return jnp.sqrt((error**2).sum(-1) + 1e-6).mean(), {}


@stored
def imitation(study: Study, name: str) -> ImitationResult:
    """Clone the pipeline on a preset and score it, for all seeds, since they share their data."""
    cloning = BehaviourCloning(study, name)
    cell = cloning.cell

    # Every learner's time includes its compile, so time that once and add it to each point.
    one_episode = cloning.demonstrate(1, 0.0)
    began = monotonic()
    cloning.fit(one_episode, seed=0, updates=1)
    compile_seconds = monotonic() - began

    errors = {}
    if not study.quick:
        for noise in NOISE_LEVELS:
            controller = cloning.fit(cloning.demonstrate(SWEEP_DEMONSTRATIONS, noise), seed=0)
            errors[noise] = tuning_error(cell, controller)
    best_noise = min(errors, key=lambda noise: errors[noise], default=0.0)

    counts = DEMONSTRATIONS[:1] if study.quick else DEMONSTRATIONS
    began = monotonic()
    episodes = cloning.demonstrate(counts[-1], best_noise)
    seconds_per_episode = (monotonic() - began) / counts[-1]

    seeds = []
    for seed in study.seeds:
        curve = []
        for count in counts:
            began = monotonic()
            controller = cloning.fit(episodes[:count], seed)
            seconds = monotonic() - began + count * seconds_per_episode + compile_seconds
            error = tuning_error(cell, controller, study.episodes // 10)
            steps = count * cell.motion.steps
            curve.append({"steps": steps, "seconds": seconds, "error_mm": error})
        seeds.append({**final_metrics(cell, controller, study.episodes), **training_effort(curve)})
    return {"seeds": seeds, "sweep": {str(noise): error for noise, error in errors.items()}}
