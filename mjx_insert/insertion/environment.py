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
from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.control.config import PolicyConfig
from mjx_insert.control.memory import initial_memory, network_inputs, remember
from mjx_insert.control.observation import Observation
from mjx_insert.errors import InputError
from mjx_insert.geometry.kinematics import Tip
from mjx_insert.insertion.attempt import Attempt, describe
from mjx_insert.insertion.losses import GOALS, loss_terms, weighted_costs
from mjx_insert.insertion.network import inputs_read, make_config
from mjx_insert.insertion.task import InsertionTask, draw_episode, make_task, roll_out
from mjx_insert.physics.engines import Engine
from mjx_insert.physics.rollout import Noise, Trajectory
from mjx_insert.plant.closed_loop import LoopState, Torque, actuate, at_rest, measure
from mjx_insert.plant.disturbances import Disturbances

_GOALS = [term.__name__ for term in GOALS]
# The other two are not sums over time, so they too are charged only at the last step.
_AT_THE_END = (*_GOALS, "obstacle", "contact_force")


class Hidden(NamedTuple):
    """What the next step needs, and a controller may not see."""

    episode: Episode
    disturbances: Disturbances
    key: PRNGKeyArray
    loop: LoopState
    tip: Tip
    obstacle: Float[Array, " 1"]
    """The depths so far, summed."""
    forces: Float[Array, "steps substeps 3"] | None


class EnvironmentState(NamedTuple):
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

    def __init__(self, config: PolicyConfig, size: int, policy: Callable[..., ArrayLike]) -> None:
        self._config, self._size, self._policy = config, size, policy
        self.reset()

    def reset(self) -> None:
        """Begins an episode."""
        self._memory = initial_memory(self._config)

    def __call__(self, *state: ArrayLike) -> Float[np.ndarray, " joints"]:
        """The torque for `qpos, qvel, target_pos, target_vel, time`, clipped to the limits."""
        observation = Observation(*(np.array(each, float) for each in state))
        limit = self._config.torque_limit
        inputs, memory = network_inputs(self._config, self._memory, observation)
        torque = np.clip(np.asarray(self._policy(inputs[: self._size])), -limit, limit)
        self._memory = remember(memory, torque)
        return torque


@dataclasses.dataclass(frozen=True, eq=False)
class Environment:
    """Training's episodes, one step at a time. Add `jit`, `vmap`, `scan` and `grad` as you need."""

    task: InsertionTask
    wiring: PolicyConfig
    """The `PolicyConfig` of its observations, under the name that release 0.1 gave it."""

    @property
    def steps(self) -> int:
        """The length of every episode."""
        return self.task.workcell.steps

    @property
    def observation_size(self) -> int:
        """The length of `EnvironmentState.observation`."""
        return inputs_read(self.task.cell, self.wiring)

    @property
    def torque_limit(self) -> Float[ArrayLike, " joints"]:
        """The largest torque of each joint, in N m."""
        return self.wiring.torque_limit

    def reset(self, key: PRNGKeyArray) -> EnvironmentState:
        """Draws a start and its disturbances, as training does."""
        workcell = self.task.workcell
        episode, disturbances, key = draw_episode(workcell, key)
        rest, index = jnp.zeros(len(workcell.home)), jnp.zeros((), int)
        now = self._describe(episode, index, episode.qpos, rest, jnp.stack([rest, rest]))
        loop = jax.tree.map(jnp.asarray, LoopState(initial_memory(self.wiring), at_rest(workcell)))
        forces = jnp.zeros((self.steps, self.task.substeps, 3)) if workcell.contact else None
        hidden = Hidden(episode, disturbances, key, loop, now.tip, now.depths.obstacle, forces)
        return self._conclude(now, now, index, hidden)

    def step(self, state: EnvironmentState, torque: Torque) -> EnvironmentState:
        """Commands a torque in N m, without gravity, which is clipped to the limits.

        It does not reset: once `done`, call `reset`.
        """
        workcell, hidden, limit = self.task.workcell, state.hidden, jnp.asarray(self.torque_limit)
        if jnp.shape(torque := jnp.asarray(torque, float)) != limit.shape:
            raise InputError(
                f"torque must have shape {limit.shape}, but it has shape {torque.shape}. "
                "step takes one episode: use jax.vmap for a batch."
            )
        index, before = state.step + 1, hidden.loop.actuation
        applied, after = actuate(workcell, hidden.disturbances, before, torque, state.qvel)
        moved = roll_out(
            *(self.task, hidden.episode, hidden.disturbances, -state.step * workcell.control_step),
            policy=lambda *_: applied,
            qpos=state.qpos,
            qvel=state.qvel,
            steps=1,
            noise=Noise(jax.random.fold_in(hidden.key, state.step), qvel=workcell.state_noise),
        )
        change = jnp.stack([jnp.where(index == 1, after.acting, before.acting), after.acting])
        now = self._describe(hidden.episode, index, moved.qpos[1], moved.qvel[1], change)
        tips = jax.tree.map(lambda *rows: jnp.concatenate(rows), hidden.tip, now.tip)
        seats = jnp.r_[now.seat - workcell.control_step * now.episode.target_vel, now.seat]
        swept = dataclasses.replace(now, tip=tips, seat=seats)
        hidden = hidden._replace(
            loop=LoopState(remember(hidden.loop.memory, jnp.clip(torque, -limit, limit)), after),
            tip=now.tip,
            obstacle=hidden.obstacle + now.depths.obstacle,
        )
        if hidden.forces is not None:
            hidden = hidden._replace(forces=hidden.forces.at[index - 1].set(moved.kept[0]))
        return self._conclude(now, swept, index, hidden)

    def controller(self, policy: Callable[[np.ndarray], ArrayLike]) -> PolicyController:
        """Wraps `policy(observation) -> torque`, for `score_controller`."""
        return PolicyController(self.wiring, self.observation_size, policy)

    def _describe(
        self, episode: Episode, index: Array, qpos: Array, qvel: Array, torques: Array
    ) -> Attempt:
        """An attempt of one row, with the torques before and in the step that led to it."""
        seat = episode.target_at(index * self.task.workcell.control_step)
        row = Trajectory(qpos[None], qvel[None], torques)
        return describe(self.task, episode._replace(target_pos=seat), row)

    def _conclude(
        self, now: Attempt, swept: Attempt, index: Array, hidden: Hidden
    ) -> EnvironmentState:
        """`swept` also has the tip's row before, for the bottle's path between the two."""
        workcell, done = self.task.workcell, index >= self.steps
        kept = now.trajectory._replace(kept=hidden.forces)
        depths = now.depths._replace(obstacle=hidden.obstacle)
        so_far = dataclasses.replace(now, trajectory=kept, depths=depths)
        terms = loss_terms(self.task.cell, {})
        costs = weighted_costs(terms, so_far) | weighted_costs({"socket": terms["socket"]}, swept)
        due = dict.fromkeys(_AT_THE_END, done) | {"start_state": index == 1}

        qpos, qvel, time = kept.qpos[0], kept.qvel[0], index * workcell.control_step
        truth = Observation(qpos, qvel, now.seat[0], now.episode.target_vel, time)
        read = functools.partial(network_inputs, jax.tree.map(jnp.asarray, self.wiring))
        with jax.default_matmul_precision("highest"):
            observation = measure(workcell, hidden.disturbances, truth, index)
            inputs, memory = self.task.compiled(read)(hidden.loop.memory, observation)
        return EnvironmentState(
            observation=inputs[: self.observation_size],
            cost=jnp.stack([due.get(name, True) * cost for name, cost in costs.items()]).sum(),
            done=done,
            goal_cost=jnp.stack([costs[name] for name in _GOALS]).sum(),
            error_mm=1000 * jnp.linalg.norm(now.tip.position[0] - now.seat[0]),
            step=index,
            qpos=qpos,
            qvel=qvel,
            hidden=hidden._replace(loop=hidden.loop._replace(memory=memory)),
        )


def make_environment(cell: Cell | str | os.PathLike[str], engine: Engine = "mjx") -> Environment:
    """The environment of a cell, a TOML file or a preset. `engine` is as in `train`."""
    workcell = make_workcell(feasible_cell(cell))
    return Environment(make_task(workcell, engine), make_config(workcell))
