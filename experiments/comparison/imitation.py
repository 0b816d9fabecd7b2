"""Our network and inputs, cloned from the integrator's pipeline."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness.jobs import Result, stored

from comparison.classical import make_tracker, ruckig
from comparison.measures import final_figures, learning, tuning_error
from comparison.study import TUNING_SEED, Study
from comparison.tracker import Tracker
from mjx_insert import Cell, Controller, load_cell, score_controller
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

# Shoves to the teacher, as shares of the torque limits, so that it shows how to recover.
SHOVES = (0.0, 0.005, 0.02)
DEMONSTRATIONS, SWEEP_DEMONSTRATIONS = (30, 100, 300, 1000), 300
UPDATES, BATCH, LEARNING_RATE = 3000, 32, 0.02


class Recorder:
    """Passes on a teacher's torques with a shove, and notes them with our network's inputs."""

    def __init__(self, teacher: Tracker, config: PolicyConfig, shove: float) -> None:
        self.teacher, self.config, self.size = teacher, config, shove * config.torque_limit
        self.random = np.random.default_rng(0)
        self.rows: list[np.ndarray] = []

    def reset(self) -> None:
        self.teacher.reset()
        self.memory = initial_memory(self.config)

    def __call__(self, *state: Any) -> np.ndarray:
        inputs, memory, _ = sense(self.config, self.memory, Observation(*map(np.asarray, state)))
        torque = self.teacher(*state)
        self.memory = record_command(self.config, memory, torque)
        self.rows.append(np.r_[inputs, torque])
        return torque + self.random.normal(0, self.size)


class Pupil:
    """Records demonstrations, and fits networks to them with our optimiser."""

    def __init__(self, study: Study, name: str) -> None:
        self.cell: Cell = load_cell(name)
        self.teacher = make_tracker(self.cell, ruckig(study, name)["settings"])
        self.config, self.updates = make_config(self.teacher.workcell), study.budget(UPDATES, 100)
        self.block = make_block(self._objective, BATCH, 100)

    def demonstrate(self, count: int, shove: float) -> np.ndarray:
        """Inputs and torques, of the shape (episodes, steps, columns)."""
        recorder = Recorder(self.teacher, self.config, shove)
        score_controller(self.cell, recorder, episodes=count, seed=TUNING_SEED - 1)
        return np.reshape(recorder.rows, (count, self.cell.motion.steps, -1))

    def clone(self, episodes: np.ndarray, seed: int, updates: int | None = None) -> Controller:
        """A controller that has learned from these demonstrations."""
        # Repeats fill the array to one shape, which needs one compile.
        rows = jnp.asarray(episodes[np.arange(max(DEMONSTRATIONS)) % len(episodes)])
        layers = random_layers(make_workcell(with_training(self.cell, seed=seed)), self.config)
        state = initial_state(to_params(layers))
        plan = Plan(seed, updates or self.updates, LEARNING_RATE, (rows,))
        while state.update < plan.updates:
            state, *_ = self.block(state, plan)
        return guarded_controller(
            self.teacher.workcell, Policy(self.config, to_layers(state.params))
        )[0]

    def _objective(self, params: Any, key: jax.Array, _: Any, rows: jax.Array) -> tuple:
        limit = self.config.torque_limit
        inputs, torques = jnp.split(jax.random.choice(key, rows), [rows.shape[-1] - len(limit)], 1)
        miss = (to_torque(self.config, forward(to_layers(params), inputs)) - torques) / limit
        return jnp.sqrt((miss**2).sum(-1) + 1e-6).mean(), {}


@stored
def imitation(study: Study, name: str) -> Result:
    """Every seed, since they share demonstrations. A curve's point is a number of those."""
    pupil, counts, sweep = Pupil(study, name), DEMONSTRATIONS[: study.budget(4, 1)], {}
    first, began = pupil.demonstrate(1, 0.0), time.monotonic()
    pupil.clone(first, 0, updates=1)
    compiling = time.monotonic() - began  # which every learner's time includes
    for shove in () if study.quick else SHOVES:
        trial = pupil.clone(pupil.demonstrate(SWEEP_DEMONSTRATIONS, shove), 0)
        sweep[shove] = tuning_error(pupil.cell, trial)
    began = time.monotonic()
    episodes = pupil.demonstrate(counts[-1], min(sweep, key=sweep.__getitem__, default=0.0))
    each, seeds = (time.monotonic() - began) / counts[-1], []
    for seed in study.seeds:
        points = []
        for count in counts:
            began = time.monotonic()
            controller = pupil.clone(episodes[:count], seed)
            seconds = time.monotonic() - began + count * each + compiling
            error = tuning_error(pupil.cell, controller, study.episodes // 10)
            steps = count * pupil.cell.motion.steps
            points.append({"steps": steps, "seconds": seconds, "error_mm": error})
        seeds.append(final_figures(pupil.cell, controller, study.episodes) | learning(points))
    return {"seeds": seeds, "sweep": sweep}
