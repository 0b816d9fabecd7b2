"""The insertion as a pure `reset` and `step`, for learners that bring their own loop."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.loading import load_workcell
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.features import Observation
from mjx_insert.controller.policy import initial_memory, record_command, sense, to_command
from mjx_insert.errors import InputError
from mjx_insert.geometry.kinematics import Tip
from mjx_insert.insertion.plant.closed_loop import Command, LoopState, actuate, at_rest, measure
from mjx_insert.insertion.task.attempt import Attempt, describe, of_links
from mjx_insert.insertion.task.losses import GOALS, loss_terms, weighted_costs
from mjx_insert.insertion.task.network import inputs_read
from mjx_insert.insertion.task.sampling import draw_episode
from mjx_insert.insertion.task.scaling import make_config
from mjx_insert.insertion.task.task import InsertionTask, make_task, roll_out
from mjx_insert.physics.engines import Engine
from mjx_insert.physics.rollout import Noise, Trajectory

_GOALS = [*(term.__name__ for term in GOALS), "goal_yaw"]
_SWEPT = ("socket", "retreat", "neighbour")  # which look at the path between two rows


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
    hinges: tuple[Array, Array]
    """The positions and speeds of the motors, and of any gears that twist."""
    holding: Float[Array, " joints"] | None
    """The torque that holds the arm up."""
    torque: Float[Array, " joints"]
    """Of the last step."""
    miss: Float[Array, "3"]
    """From the seat to the tip, until the bottle is due there."""


class EnvironmentState(NamedTuple):
    """One episode after `step` steps."""

    observation: Float[Array, " inputs"]
    """The inputs that our network gets."""
    cost: Float[Array, ""]
    """Of the last step. An episode's costs, from `reset` on, add up to its loss."""
    done: Bool[Array, ""]
    goal_cost: Float[Array, ""]
    """What the goal terms would charge if they were due now, for shaping a reward.

    Once the gripper has let go, it is the term `home`.
    """
    error_mm: Float[Array, ""]
    step: Int[Array, ""]
    qpos: Float[Array, " joints"]
    qvel: Float[Array, " joints"]
    hidden: Hidden


class PolicyController:
    """A policy of the environment's observations, behind the interface of our controllers."""

    def __init__(
        self,
        config: PolicyConfig,
        size: int,
        policy: Callable[..., ArrayLike],
        outputs: bool = False,
    ) -> None:
        self._config, self._size, self._policy, self._outputs = config, size, policy, outputs
        self.reset()

    def reset(self) -> None:
        """Begins an episode."""
        self._memory = initial_memory(self._config)

    def __call__(
        self, *state: ArrayLike, target_yaw: ArrayLike = 0.0
    ) -> Float[np.ndarray, " joints"]:
        """The command for `qpos, qvel, target_pos, target_vel, time`. A torque is clipped."""
        observation = Observation(*(np.array(each, float) for each in (*state, target_yaw)[:6]))
        sensed = sense(self._config, self._memory, observation)
        command = np.asarray(self._policy(sensed.inputs[: self._size]), float)
        if self._outputs:
            command = to_command(self._config, sensed.memory, sensed.gravity_torque, command)
        command = _limited(self._config, command)
        self._memory = record_command(self._config, sensed.memory, command)
        return command


@contextlib.contextmanager
def _full_precision() -> Iterator[None]:
    """Angles pass through a matrix product where gears twist, and a GPU's TF32 would round them."""
    with jax.default_matmul_precision("highest"):
        yield


@dataclasses.dataclass(frozen=True, eq=False)
class Environment:
    """Training's episodes, one step at a time. Add `jit`, `vmap`, `scan` and `grad` as you need."""

    task: InsertionTask
    config: PolicyConfig
    """The kinematics and the scales from which the observations are made."""

    @property
    def steps(self) -> int:
        """The length of every episode."""
        return self.task.workcell.cycle_steps

    @property
    def observation_size(self) -> int:
        """The length of `EnvironmentState.observation`."""
        return inputs_read(self.task.workcell, self.config)

    @property
    def torque_limit(self) -> Float[ArrayLike, " joints"]:
        """The largest torque of each joint, in N m."""
        return self.config.torque_limit

    @property
    def interface(self) -> str:
        """What `step` takes: "torque" or "position"."""
        return "position" if self.task.workcell.servo else "torque"

    @_full_precision()
    def reset(self, key: PRNGKeyArray) -> EnvironmentState:
        """Draws a start and its disturbances, as training does."""
        task, workcell, gears = self.task, self.task.workcell, self.task.workcell.gears
        episode, disturbances, key = draw_episode(workcell, key)
        rest, index = jnp.zeros(len(workcell.home)), jnp.zeros((), int)
        row = Trajectory(episode.qpos[None], rest[None], jnp.stack([rest, rest]))
        now = describe(task, episode, row)
        actuation = at_rest(workcell, disturbances, episode.qpos, task.substeps, task.centered)
        loop = jax.tree.map(jnp.asarray, LoopState(initial_memory(self.config), actuation))
        forces = jnp.zeros((workcell.held_steps, task.substeps, 3)) if workcell.contact else None
        hinges = gears.at_motors(episode.qpos), jnp.zeros(gears.dofs)
        hidden = Hidden(
            episode,
            disturbances,
            key,
            loop,
            now.tip,
            now.depths.obstacle,
            forces,
            hinges,
            None,
            rest,
            jnp.zeros(3),
        )
        return self._conclude(now, now, index, hidden)

    @_full_precision()
    def step(self, state: EnvironmentState, torque: Command) -> EnvironmentState:
        """Commands a torque in N m, without gravity, which is clipped to the limits.

        In a cell with the position interface, `torque` is the joint targets in rad. It does not
        reset: once `done`, call `reset`.
        """
        workcell, hidden, shape = self.task.workcell, state.hidden, jnp.shape(self.torque_limit)
        if jnp.shape(command := jnp.asarray(torque, float)) != shape:
            raise InputError(
                f"torque must have shape {shape}, but it has shape {command.shape}. "
                "step takes one episode: use jax.vmap for a batch."
            )
        index, command, gears = state.step + 1, _limited(self.config, command), workcell.gears
        before, holding = hidden.loop.actuation, 0.0 if hidden.holding is None else hidden.holding
        drive, after = actuate(
            workcell, hidden.disturbances, before, command, state.qvel, holding, state.qpos
        )
        noise = gears.at_motors(np.full(shape, workcell.state_noise))
        # A caller may have moved the links of its state. The gears keep their twist.
        qpos, qvel = (
            own + gears.at_motors(links - gears.at_links(own)) if len(gears.flexible) else links
            for own, links in zip(hidden.hinges, (state.qpos, state.qvel), strict=True)
        )
        moved = roll_out(
            *(self.task, hidden.episode, hidden.disturbances, -state.step * workcell.control_step),
            policy=lambda *_: drive,
            qpos=qpos,
            qvel=qvel,
            steps=1,
            noise=Noise(jax.random.fold_in(hidden.key, state.step), qvel=noise),
        )
        links = of_links(self.task, moved, after.acting[None])
        change = jnp.stack([jnp.where(index == 1, links.ctrl[0], hidden.torque), links.ctrl[0]])
        now = describe(
            self.task, hidden.episode, Trajectory(links.qpos[1:], links.qvel[1:], change), -index
        )
        swept = dataclasses.replace(
            now,
            tip=jax.tree.map(lambda *rows: jnp.concatenate(rows), hidden.tip, now.tip),
            seat=jnp.r_[
                hidden.episode.target_at(state.step * workcell.control_step)[None], now.seat
            ],
            step=index + np.array([-1, 0]),
            yaw_error=jnp.tile(now.yaw_error, 2),
        )
        hidden = hidden._replace(
            loop=LoopState(record_command(self.config, hidden.loop.memory, command), after),
            tip=now.tip,
            obstacle=hidden.obstacle + now.depths.obstacle,
            hinges=(moved.qpos[1], moved.qvel[1]),
            torque=links.ctrl[0],
        )
        if hidden.forces is not None:
            hidden = hidden._replace(forces=hidden.forces.at[index - 1].set(links.kept[0]))
        return self._conclude(now, swept, index, hidden)

    @_full_precision()
    def command(self, state: EnvironmentState, outputs: Float[Array, " joints"]) -> Command:
        """What our controller makes of its network's outputs, which are of about unit size.

        Joint targets come from a bounded acceleration, which is far easier to learn than they are.
        """
        return to_command(self.config, state.hidden.loop.memory, state.hidden.holding, outputs)

    def controller(
        self, policy: Callable[[np.ndarray], ArrayLike], outputs: bool = False
    ) -> PolicyController:
        """Wraps `policy(observation) -> command`, for `score_controller`.

        With `outputs`, the policy returns what `command` takes.
        """
        return PolicyController(self.config, self.observation_size, policy, outputs)

    def _conclude(
        self, now: Attempt, swept: Attempt, index: Array, hidden: Hidden
    ) -> EnvironmentState:
        """`now` has one row. `swept` also has the tip's row before, for the path between."""
        workcell, done, offset = (
            self.task.workcell,
            index >= self.steps,
            now.tip.position[0] - now.seat[0],
        )
        miss = jnp.where(index <= workcell.steps, offset, hidden.miss)
        kept = now.trajectory._replace(kept=hidden.forces)
        terms = loss_terms(workcell, {})
        costs = weighted_costs(terms, dataclasses.replace(now, trajectory=kept))
        costs |= weighted_costs({name: terms[name] for name in _SWEPT if name in terms}, swept)
        # This one is weighted by the miss, and so is charged for the whole episode at its end.
        depths = now.depths._replace(obstacle=hidden.obstacle)
        whole = dataclasses.replace(now, depths=depths, seat=now.tip.position - miss)
        costs |= weighted_costs({"obstacle": terms["obstacle"]}, whole)
        due = dict.fromkeys(_GOALS, index == workcell.steps if workcell.cycle else done)
        due |= dict.fromkeys(("obstacle", "contact_force", "home"), done) | {
            "start_state": index == 1
        }
        goal_cost = jnp.stack([costs[name] for name in _GOALS if name in costs]).sum()

        qpos, qvel, time = kept.qpos[0], kept.qvel[0], index * workcell.control_step
        belt, yaw = hidden.episode.velocity_at(time), hidden.episode.target_yaw
        truth = Observation(qpos, qvel, now.seat[0], belt, time, yaw)
        read = functools.partial(sense, jax.tree.map(jnp.asarray, self.config))
        observation = measure(workcell, hidden.disturbances, truth, index)
        inputs, memory, holding = self.task.compiled(read)(hidden.loop.memory, observation)
        return EnvironmentState(
            observation=inputs[: self.observation_size],
            cost=jnp.stack([due.get(name, True) * cost for name, cost in costs.items()]).sum(),
            done=done,
            goal_cost=jnp.where(
                index > workcell.held_steps, costs.get("home", goal_cost), goal_cost
            ),
            error_mm=1000 * jnp.linalg.norm(miss if workcell.cycle else offset),
            step=index,
            qpos=qpos,
            qvel=qvel,
            hidden=hidden._replace(
                loop=hidden.loop._replace(memory=memory), holding=holding, miss=miss
            ),
        )


def make_environment(cell: Cell | str | os.PathLike[str], engine: Engine = "mjx") -> Environment:
    """The environment of a cell, a TOML file or a preset. `engine` is as in `train`."""
    workcell = load_workcell(cell)
    return Environment(make_task(workcell, engine), make_config(workcell))


def _limited(config: PolicyConfig, command: Command) -> Command:
    return command if config.servo else command.clip(-config.torque_limit, config.torque_limit)
