"""The insertion as a pure `reset` and `step`, for learners that bring their own loop."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.imperfections import Flaws
from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.codegen.fusion import fuse
from mjx_insert.errors import InputError
from mjx_insert.kinematics import Tip
from mjx_insert.memory import memory_size, remember, sense
from mjx_insert.physics.engines import Engine
from mjx_insert.physics.rollout import Noise, Trajectory, rollout
from mjx_insert.policy import Wiring
from mjx_insert.task.attempt import (
    Attempt,
    Task,
    describe,
    draw_episode,
    kick_size,
    make_task,
    reported,
)
from mjx_insert.task.controller import inputs_read, make_wiring
from mjx_insert.task.losses import loss_terms, weighted_costs
from mjx_insert.task.plant import make_forces, with_payload

GOALS = ("goal_position", "goal_tilt", "goal_velocity")
# The other two are no sums over time, so they too must wait for the whole episode.
_AT_THE_END = (*GOALS, "obstacle", "contact_force")


class Hidden(NamedTuple):
    """What the next step needs, and a controller may not see."""

    episode: Episode
    flaws: Flaws
    key: PRNGKeyArray
    memory: Float[Array, " memory"]
    torques: Float[Array, "delay+1 joints"]
    """The one that has just acted, then those on their way."""
    tip: Tip
    obstacle: Float[Array, " 1"]
    """The depths so far, summed."""
    forces: Float[Array, "steps substeps 3"] | None


class State(NamedTuple):
    """One episode after `step` steps."""

    observation: Float[Array, " inputs"]
    """The inputs that our network gets."""
    cost: Float[Array, ""]
    """Of the last step. An episode's costs, from `reset` on, add up to its loss."""
    done: Bool[Array, ""]
    goal_cost: Float[Array, ""]
    """What the goal terms would charge if the episode ended here, for shaping a reward."""
    error_mm: Float[Array, ""]
    step: Int[Array, ""]
    qpos: Float[Array, " joints"]
    qvel: Float[Array, " joints"]
    hidden: Hidden


class PolicyController:
    """A policy of the environment's observations, behind the interface of our controllers."""

    def __init__(
        self, wiring: Wiring, size: int, policy: Callable[[np.ndarray], ArrayLike]
    ) -> None:
        self._wiring, self._size, self._policy = wiring, size, policy
        self.reset()

    def reset(self) -> None:
        """Begins an episode."""
        self._memory = np.zeros(memory_size(self._wiring))

    def __call__(self, *state: ArrayLike) -> Float[np.ndarray, " joints"]:
        """The torque for `qpos, qvel, target_pos, target_vel, time`, clipped to the limits."""
        wiring, limit = self._wiring, self._wiring.torque_limit
        inputs, memory = sense(wiring, self._memory, *(np.asarray(each, float) for each in state))
        torque = np.clip(np.asarray(self._policy(inputs[: self._size])), -limit, limit)
        self._memory = remember(wiring, memory, torque)
        return torque


@dataclasses.dataclass(frozen=True, eq=False)
class Environment:
    """Training's episodes, one step at a time. Add `jit`, `vmap`, `scan` and `grad` as you need."""

    task: Task
    wiring: Wiring

    @property
    def steps(self) -> int:
        """The length of every episode."""
        return self.task.cell.motion.steps

    @property
    def observation_size(self) -> int:
        """The length of `State.observation`."""
        return inputs_read(self.task.cell, self.wiring)

    @property
    def torque_limit(self) -> Float[ArrayLike, " joints"]:
        """The largest torque of each joint, in N m."""
        return self.wiring.torque_limit

    def reset(self, key: PRNGKeyArray) -> State:
        """Draws a start and its flaws, as training does."""
        cell, joints = self.task.cell, len(self.task.cell.home)
        episode, flaws, key = draw_episode(cell, key)
        qpos, qvel, index = episode.qpos, jnp.zeros(joints), jnp.zeros((), int)
        torques = jnp.zeros((cell.imperfections.delay_steps + 1, joints))
        now = self._describe(episode, index, qpos, qvel, torques[jnp.array([0, 0])])
        forces = jnp.zeros((self.steps, self.task.substeps, 3))
        hidden = Hidden(
            *(episode, flaws, key, jnp.zeros(memory_size(self.wiring)), torques, now.tip),
            obstacle=now.depths.obstacle,
            forces=forces if cell.trains_with_contact else None,
        )
        return self._conclude(now, now, index, hidden)

    def step(self, state: State, torque: Float[ArrayLike, " joints"]) -> State:
        """Commands a torque in N m, without gravity, which is clipped to the limits.

        It does not reset: once `done`, call `reset`.
        """
        cell, hidden, limit = self.task.cell, state.hidden, jnp.asarray(self.torque_limit)
        if jnp.shape(torque := jnp.asarray(torque, float)) != limit.shape:
            raise InputError(
                f"torque must have shape {limit.shape}, but it has shape {torque.shape}. "
                "step takes one episode: use jax.vmap for a batch."
            )
        torque, index = jnp.clip(torque, -limit, limit), state.step + 1
        torques = jnp.concatenate([hidden.torques[1:], torque[None]])
        moved = self._move(state, torques[0])
        change = jnp.stack([jnp.where(index == 1, torques[0], hidden.torques[0]), torques[0]])
        now = self._describe(hidden.episode, index, moved.qpos[1], moved.qvel[1], change)
        swept = dataclasses.replace(
            now,
            tip=jax.tree.map(lambda *rows: jnp.concatenate(rows), hidden.tip, now.tip),
            seat=jnp.concatenate([now.seat - cell.control_step * now.episode.target_vel, now.seat]),
        )
        hidden = hidden._replace(
            memory=remember(self.wiring, hidden.memory, torque),
            torques=torques,
            tip=now.tip,
            obstacle=hidden.obstacle + now.depths.obstacle,
            forces=None
            if hidden.forces is None
            else hidden.forces.at[index - 1].set(moved.kept[0]),
        )
        return self._conclude(now, swept, index, hidden)

    def controller(self, policy: Callable[[np.ndarray], ArrayLike]) -> PolicyController:
        """Wraps `policy(observation) -> torque`, for `score_controller`."""
        return PolicyController(self.wiring, self.observation_size, policy)

    def _move(self, state: State, torque: Array) -> Trajectory:
        task, cell, (episode, flaws, key, *_) = self.task, self.task.cell, state.hidden
        timestep, start = cell.control_step / task.substeps, -state.step * cell.control_step
        return rollout(
            with_payload(cell, task.arm, task.model, flaws.payload),
            lambda *_: torque,
            state.qpos,
            state.qvel,
            1,
            noise=Noise(jax.random.fold_in(key, state.step), qvel=kick_size(cell)),
            substeps=task.substeps,
            scheme=cell.training.scheme,
            forces=make_forces(cell, task.arm, task.mass, timestep, episode, flaws, start),
            engine=task.choice.engine,
            adjoint="inverse",
        )

    def _describe(
        self, episode: Episode, index: Array, qpos: Array, qvel: Array, torques: Array
    ) -> Attempt:
        """An attempt of one row, with the torques before and in the step that led to it."""
        cell, row = self.task.cell, Trajectory(qpos[None], qvel[None], torques)
        episode = episode._replace(target_pos=episode.target_at(index * cell.control_step))
        return describe(cell, self.task.arm, episode, row, self.task.fused)

    def _conclude(self, now: Attempt, swept: Attempt, index: Array, hidden: Hidden) -> State:
        """`swept` also has the tip's row before, for the bottle's path between the two."""
        cell, done = self.task.cell, index >= self.steps
        so_far = dataclasses.replace(
            now,
            trajectory=now.trajectory._replace(kept=hidden.forces),
            depths=now.depths._replace(obstacle=hidden.obstacle),
        )
        terms = loss_terms(cell, {})
        costs = weighted_costs(terms, so_far) | weighted_costs({"socket": terms["socket"]}, swept)
        due = dict.fromkeys(_AT_THE_END, done) | {"start_state": index == 1}

        qpos, qvel, time = now.trajectory.qpos[0], now.trajectory.qvel[0], index * cell.control_step
        told = reported(cell, hidden.episode, hidden.flaws, qvel, index, time)
        read = functools.partial(sense, jax.tree.map(jnp.asarray, self.wiring))
        with jax.default_matmul_precision("highest"):
            inputs, memory = (fuse(read) if self.task.fused else read)(
                hidden.memory, qpos, *told, time
            )
        return State(
            observation=inputs[: self.observation_size],
            cost=jnp.stack([due.get(name, True) * cost for name, cost in costs.items()]).sum(),
            done=done,
            goal_cost=jnp.stack([costs[name] for name in GOALS]).sum(),
            error_mm=1000 * jnp.linalg.norm(now.tip.position[0] - now.seat[0]),
            step=index,
            qpos=qpos,
            qvel=qvel,
            hidden=hidden._replace(memory=memory),
        )


def make_environment(cell: Cell | str | os.PathLike[str], engine: Engine = "mjx") -> Environment:
    """The environment of a cell, a TOML file or a preset. `engine` is as in `train`."""
    cell = feasible_cell(cell)
    if cell.robot.actuator:
        raise InputError("The environment cannot step a fitted model. Remove robot.actuator.")
    task = make_task(cell, engine)
    return Environment(task, make_wiring(cell, task.arm))
