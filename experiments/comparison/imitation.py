"""Our network and inputs, cloned from the integrator's pipeline."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from harness.jobs import Result, stored

from comparison.classical import make_tracker, ruckig
from comparison.measures import final_figures, learning, tuning_error
from comparison.study import TUNING_SEED, Study
from comparison.tracker import Tracker
from mjx_insert import Cell, Controller, load_cell, score_controller
from mjx_insert.memory import memory_size, remember, sense
from mjx_insert.policy import Wiring, actuate
from mjx_insert.task.controller import make_network, make_wiring
from mjx_insert.training.envelope import guarded
from mjx_insert.training.loop import Plan, initial_state, make_block

# Shoves to the teacher, as shares of the torque limits, so that it shows how to recover.
SHOVES = (0.0, 0.005, 0.02)
DEMONSTRATIONS, SWEEP_DEMONSTRATIONS = (30, 100, 300, 1000), 300
UPDATES, BATCH, LEARNING_RATE = 3000, 32, 0.02


class Recorder:
    """Passes on a teacher's torques with a shove, and notes them with our network's inputs."""

    def __init__(self, teacher: Tracker, wiring: Wiring, shove: float) -> None:
        self.teacher, self.wiring, self.size = teacher, wiring, shove * wiring.torque_limit
        self.random = np.random.default_rng(0)
        self.rows: list[np.ndarray] = []

    def reset(self) -> None:
        self.teacher.reset()
        self.memory = np.zeros(memory_size(self.wiring))

    def __call__(self, *state: Any) -> np.ndarray:
        inputs, memory = sense(self.wiring, self.memory, *map(np.asarray, state))
        torque = self.teacher(*state)
        self.memory = remember(self.wiring, memory, torque)
        self.rows.append(np.r_[inputs, torque])
        return torque + self.random.normal(0, self.size)


class Pupil:
    """Records demonstrations, and fits networks to them with our optimiser."""

    def __init__(self, study: Study, name: str) -> None:
        self.cell: Cell = load_cell(name)
        self.teacher = make_tracker(self.cell, ruckig(study, name)["settings"])
        self.wiring, self.updates = (
            make_wiring(self.cell, self.teacher.arm),
            study.budget(UPDATES, 100),
        )
        graph, _, *constants = nnx.split(self._network(0), nnx.Param, ...)
        self.merge: Any = lambda params: nnx.merge(graph, params, *constants)
        self.block = make_block(self._objective, BATCH, 100)

    def demonstrate(self, count: int, shove: float) -> np.ndarray:
        """Inputs and torques, of the shape (episodes, steps, columns)."""
        recorder = Recorder(self.teacher, self.wiring, shove)
        score_controller(self.cell, recorder, episodes=count, seed=TUNING_SEED - 1)
        return np.reshape(recorder.rows, (count, self.cell.motion.steps, -1))

    def clone(self, episodes: np.ndarray, seed: int, updates: int | None = None) -> Controller:
        """A controller that has learned from these demonstrations."""
        # Repeats fill the array to one shape, which needs one compile.
        rows = jnp.asarray(episodes[np.arange(max(DEMONSTRATIONS)) % len(episodes)])
        network = self._network(seed)
        state = initial_state(nnx.state(network, nnx.Param))
        plan = Plan(seed, updates or self.updates, LEARNING_RATE, (rows,))
        while state.update < plan.updates:
            state, *_ = self.block(state, plan)
        nnx.update(network, state.params)
        return guarded(self.cell, self.teacher.arm, self.wiring, network.layers)

    def _network(self, seed: int) -> Any:
        return make_network(self.cell, self.wiring, nnx.Rngs(seed))

    def _objective(self, params: Any, key: jax.Array, _: Any, rows: jax.Array) -> tuple:
        network, joints = self.merge(params), len(self.cell.home)
        values, torques = jnp.split(jax.random.choice(key, rows), [rows.shape[-1] - joints], 1)
        for layer in network.hidden:
            values = nnx.silu(layer(values))
        miss = (actuate(self.wiring, network.output(values)) - torques) / self.wiring.torque_limit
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
