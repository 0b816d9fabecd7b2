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
from mjx_insert.controller.runtime import checked_observation
from mjx_insert.errors import InputError
from mjx_insert.geometry.kinematics import Joints, Tip
from mjx_insert.insertion.plant.closed_loop import LoopState, measure
from mjx_insert.insertion.plant.interfaces import arm_interface
from mjx_insert.insertion.task.attempt import Attempt, make_attempt
from mjx_insert.insertion.task.dynamics import (
    InsertionTask,
    link_trajectory,
    make_task,
    rollout_physics,
)
from mjx_insert.insertion.task.network import inputs_read
from mjx_insert.insertion.task.objective import loss_terms, weighted_costs
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.task.sampling import draw_episode
from mjx_insert.physics.engines import Engine
from mjx_insert.physics.rollout import Noise, Trajectory

# Loss terms with special timing. The goal terms count when the bottle is due in its seat, and the
# final terms at the episode's end. Most other terms count at every step.
_GOAL_TERMS = ("goal_position", "goal_tilt", "goal_velocity", "goal_yaw")
_FINAL_TERMS = ("obstacle", "contact_force", "home")
_PATH_TERMS = ("socket", "retreat", "neighbour", "tray")  # these need the previous row too


class HiddenState(NamedTuple):
    """The part of the environment's state that `step` needs and a policy must not read."""

    episode: Episode[Array]
    disturbances: Disturbances[Array]
    key: PRNGKeyArray
    """The key of the state noise."""
    loop: LoopState
    tip: Tip[Array]
    """The tip's state after the last step, as one row."""
    obstacle_depth: Float[Array, " 1"]
    """The sum of the depths in obstacles so far, in metres."""
    contact_forces: Float[Array, "steps substeps 3"] | None
    """The force on the bottle in each physics step so far, in N."""
    hinge_qpos: Float[Array, " hinges"]
    """The angles of the motors, and of any gears that twist, in radians."""
    hinge_qvel: Float[Array, " hinges"]
    """The speeds of the motors, and of any gears that twist, in rad/s."""
    gravity_torque: Float[Array, " joints"] | None
    """The gravity torque in N m, which counts against the torque limit, or None if unused."""
    torque: Float[Array, " joints"]
    """The torque of the last step, in N m."""
    miss: Float[Array, "3"]
    """The vector from the seat to the tip in metres, frozen once the bottle is due in its seat."""


class EnvironmentState(NamedTuple):
    """The state of one episode of the environment."""

    observation: Float[Array, " inputs"]
    """The scaled inputs for a policy, which are those of the network that `train` learns."""
    cost: Float[Array, ""]
    """The cost of the last step. An episode's costs, from `reset` on, add up to its loss."""
    done: Bool[Array, ""]
    """Whether the episode is over."""
    goal_cost: Float[Array, ""]
    """What the goal terms would charge if they were due now, for shaping a reward.

    Once the gripper has released the bottle, it is the cost of the loss term `home`. With a tray,
    it is then what the term `grip` would charge if the tool stayed as it is.
    """
    error_mm: Float[Array, ""]
    """The tip's true distance from the seat in mm. In a cycle, it freezes after the insertion."""
    step: Int[Array, ""]
    """The number of steps so far."""
    qpos: Float[Array, " joints"]
    """The true joint angles, in radians."""
    qvel: Float[Array, " joints"]
    """The true joint speeds, in rad/s."""
    hidden: HiddenState
    """The rest of the state, which a policy must not read."""


class PolicyController:
    """A policy of the environment's observations, wrapped to be called as a `Controller` is.

    Args:
        config: The kinematics and the scales from which the observations are made.
        size: The length of an observation.
        policy: A function from an observation to a command.
        outputs: Whether the policy returns a network's outputs in place of a command.
    """

    def __init__(
        self,
        config: PolicyConfig,
        size: int,
        policy: Callable[[np.ndarray], ArrayLike],
        outputs: bool = False,
    ) -> None:
        self._config = config
        self._size = size
        self._policy = policy
        self._outputs = outputs
        self.reset()

    def reset(self) -> None:
        """Begin an episode."""
        self._memory = initial_memory(self._config)

    def __call__(
        self,
        qpos: ArrayLike,
        qvel: ArrayLike,
        target_pos: ArrayLike,
        target_vel: ArrayLike,
        time: ArrayLike,
        target_yaw: ArrayLike = 0.0,
        pick_pos: ArrayLike | None = None,
    ) -> Float[np.ndarray, " joints"]:
        """Return the command for a `Controller`'s arguments. Torques are clipped to the limits.

        Raises:
            InputError: For the arguments that a `Controller` refuses.
        """
        observation = checked_observation(
            self._config, qpos, qvel, target_pos, target_vel, time, target_yaw, pick_pos
        )
        sensed = sense(self._config, self._memory, observation)
        command = np.asarray(self._policy(np.asarray(sensed.inputs[: self._size])), float)
        if self._outputs:
            command = to_command(self._config, sensed.memory, sensed.gravity_torque, command)
        command = _clip_torque(self._config, command)
        self._memory = record_command(self._config, sensed.memory, command)
        return command


@contextlib.contextmanager
def _full_precision() -> Iterator[None]:
    """Turn off a GPU's TF32, which would round the angles in the flexible gears' matrix product."""
    with jax.default_matmul_precision("highest"):
        yield


@dataclasses.dataclass(frozen=True, eq=False)
class Environment:
    """Training's episodes, one step at a time. Add `jit`, `vmap`, `scan` and `grad` as you need."""

    task: InsertionTask
    """The cell and its physics."""
    config: PolicyConfig
    """The kinematics and the scales from which the observations are made."""

    @property
    def steps(self) -> int:
        """The number of steps in every episode."""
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
        """The kind of command that `step` takes: "torque" or "position"."""
        return arm_interface(self.task.workcell).name

    @_full_precision()
    def reset(self, key: PRNGKeyArray) -> EnvironmentState:
        """Draw a start and its disturbances as training does, and return the first state."""
        task = self.task
        workcell = task.workcell
        episode, disturbances, noise_key = draw_episode(workcell, key)
        zero = jnp.zeros(len(workcell.home))
        row = Trajectory(episode.qpos[None], zero[None], jnp.stack([zero, zero]))
        now = make_attempt(task, episode, row)
        arm_state = task.initial_arm_state(disturbances, episode.qpos)
        forces = jnp.zeros((workcell.held_steps, task.substeps, 3)) if workcell.contact else None
        hidden = HiddenState(
            episode=episode,
            disturbances=disturbances,
            key=noise_key,
            loop=jax.tree.map(jnp.asarray, LoopState(initial_memory(self.config), arm_state)),
            tip=now.tip,
            obstacle_depth=now.depths.obstacle,
            contact_forces=forces,
            hinge_qpos=workcell.gears.at_motors(episode.qpos),
            hinge_qvel=jnp.zeros(workcell.gears.dofs),
            gravity_torque=None,
            torque=zero,
            miss=jnp.zeros(3),
        )
        return self._make_state(now, now, jnp.zeros((), int), hidden)

    @_full_precision()
    def step(
        self, state: EnvironmentState, torque: Float[ArrayLike, " joints"]
    ) -> EnvironmentState:
        """Take one control step. It does not reset: once the state is `done`, call `reset`.

        Args:
            state: The state of one episode.
            torque: The torques in N m without gravity, which are clipped to the limits. In a cell
                with the position interface, it is the joint targets in radians.

        Returns:
            The next state.

        Raises:
            InputError: If the command has the wrong shape, as that of a batch does.
        """
        command = jnp.asarray(torque, float)
        if command.shape != (self.config.joints,):
            raise InputError(
                f"torque must have shape {(self.config.joints,)}, but it has shape "
                f"{command.shape}. step takes one episode: use jax.vmap for a batch."
            )
        before = state.hidden
        index = state.step + 1
        links, hidden = self._simulate(state, _clip_torque(self.config, command))
        # The loss terms on the change of torque need the previous step's torque too.
        torques = jnp.stack([jnp.where(index == 1, hidden.torque, before.torque), hidden.torque])
        row = Trajectory(links.qpos[1:], links.qvel[1:], torques)
        now = make_attempt(self.task, hidden.episode, row, -index)
        seat_before = hidden.episode.target_at(state.step * self.task.workcell.control_step)
        path = dataclasses.replace(
            now,
            tip=jax.tree.map(lambda *rows: jnp.concatenate(rows), before.tip, now.tip),
            seat=jnp.r_[seat_before[None], now.seat],
            step=index + np.array([-1, 0]),
            yaw_error=jnp.tile(now.yaw_error, 2),
            slot_yaw_error=None if now.slot_yaw_error is None else jnp.tile(now.slot_yaw_error, 2),
        )
        depth = before.obstacle_depth + now.depths.obstacle
        return self._make_state(
            now, path, index, hidden._replace(tip=now.tip, obstacle_depth=depth)
        )

    @_full_precision()
    def command(
        self, state: EnvironmentState, outputs: Float[Array, " joints"]
    ) -> Float[Array, " joints"]:
        """Convert a network's outputs, of order 1, to a command for `step`, as `Controller` does.

        With the position interface, the outputs are a bounded acceleration that is integrated into
        joint targets. That is far easier to learn than the targets themselves. With a tray, the
        outputs add to the acceleration of the planned path, so zeros follow that path.
        """
        hidden = state.hidden
        return to_command(self.config, hidden.loop.memory, hidden.gravity_torque, outputs)

    def controller(
        self, policy: Callable[[np.ndarray], ArrayLike], outputs: bool = False
    ) -> PolicyController:
        """Wrap a policy as a controller, for `score_controller`.

        Args:
            policy: A function from an observation to a command.
            outputs: Whether the policy returns a network's outputs, which `Environment.command`
                converts, in place of a command.
        """
        return PolicyController(self.config, self.observation_size, policy, outputs)

    def _simulate(self, state: EnvironmentState, command: Array) -> tuple[Trajectory, HiddenState]:
        """Return the links' motion in one control step, and the plant's state after it."""
        workcell = self.task.workcell
        hidden = state.hidden
        gravity = 0.0 if hidden.gravity_torque is None else hidden.gravity_torque
        controls, arm_state = arm_interface(workcell).step(
            hidden.disturbances, hidden.loop.arm, command, state.qpos, state.qvel, gravity
        )
        noise = workcell.gears.at_motors(np.full(command.shape, workcell.state_noise))
        hinges = rollout_physics(
            self.task,
            hidden.episode,
            hidden.disturbances,
            lambda *_: controls,
            self._with_links(hidden.hinge_qpos, state.qpos),
            self._with_links(hidden.hinge_qvel, state.qvel),
            steps=1,
            start=-state.step * workcell.control_step,
            noise=Noise(jax.random.fold_in(hidden.key, state.step), qvel=noise),
        )
        links = link_trajectory(self.task, hinges, arm_state.acting[None])
        forces = hidden.contact_forces
        return links, hidden._replace(
            loop=LoopState(record_command(self.config, hidden.loop.memory, command), arm_state),
            contact_forces=None if forces is None else forces.at[state.step].set(links.kept[0]),
            hinge_qpos=hinges.qpos[-1],
            hinge_qvel=hinges.qvel[-1],
            torque=links.ctrl[0],
        )

    def _with_links(self, hinges: Array, links: Array) -> Array:
        """Return the hinges' angles or speeds that match the links', which a caller may have set.

        The gears keep their twist.
        """
        gears = self.task.workcell.gears
        if not len(gears.flexible):
            return links
        return hinges + gears.at_motors(links - gears.at_links(hinges))

    def _make_state(
        self, now: Attempt, path: Attempt, index: Array, hidden: HiddenState
    ) -> EnvironmentState:
        """Return the environment's state after step `index`.

        `now` has one row, for the present. `path` also has the tip's previous row.
        """
        workcell = self.task.workcell
        done = index >= self.steps
        offset = now.tip.position[0] - now.seat[0]
        hidden = hidden._replace(miss=jnp.where(index <= workcell.steps, offset, hidden.miss))
        costs = self._costs(now, path, hidden)
        is_due = {"start_state": index == 1}
        is_due |= dict.fromkeys(_GOAL_TERMS, index == workcell.steps if workcell.cycle else done)
        is_due |= dict.fromkeys(_FINAL_TERMS, done)
        cost = jnp.stack([is_due.get(name, True) * each for name, each in costs.items()]).sum()
        goal_cost = jnp.stack([costs[name] for name in _GOAL_TERMS if name in costs]).sum()
        if workcell.cycle:
            goal_cost = jnp.where(index > workcell.held_steps, self._return_cost(now), goal_cost)

        time = index * workcell.control_step
        truth = Observation(
            qpos=now.trajectory.qpos[0],
            qvel=now.trajectory.qvel[0],
            target_pos=now.seat[0],
            target_vel=hidden.episode.velocity_at(time),
            time=time,
            target_yaw=hidden.episode.target_yaw,
            pick_pos=hidden.episode.pick_pos,
        )
        read = self.task.compiled(functools.partial(sense, jax.tree.map(jnp.asarray, self.config)))
        sensed = read(hidden.loop.memory, measure(workcell, hidden.disturbances, truth, index))
        loop = hidden.loop._replace(memory=sensed.memory)
        return EnvironmentState(
            observation=jnp.asarray(sensed.inputs[: self.observation_size]),
            cost=cost,
            done=done,
            goal_cost=goal_cost,
            error_mm=1000 * jnp.linalg.norm(hidden.miss if workcell.cycle else offset),
            step=index,
            qpos=truth.qpos,
            qvel=truth.qvel,
            hidden=hidden._replace(loop=loop, gravity_torque=sensed.gravity_torque),
        )

    def _costs(self, now: Attempt, path: Attempt, hidden: HiddenState) -> dict[str, Array]:
        """Return what each loss term would charge if it were due now."""
        terms = loss_terms(self.task.workcell, {})
        with_forces = now.trajectory._replace(kept=hidden.contact_forces)
        costs = weighted_costs(terms, dataclasses.replace(now, trajectory=with_forces))
        costs |= weighted_costs({name: terms[name] for name in _PATH_TERMS if name in terms}, path)
        # The obstacle term is weighted by the final distance from the seat, so it is charged for
        # the whole episode at its end.
        depths = now.depths._replace(obstacle=hidden.obstacle_depth)
        whole = dataclasses.replace(now, depths=depths, seat=now.tip.position - hidden.miss)
        return costs | weighted_costs({"obstacle": terms["obstacle"]}, whole)

    def _return_cost(self, now: Attempt) -> Array:
        """Return what a cycle's last term would charge if the arm ended the cycle as it is now."""
        workcell = self.task.workcell
        name = "grip" if workcell.tray else "home"
        # The one row is broadcast over all the steps in which the gripper closes.
        steps = np.arange(workcell.returned_steps, workcell.cycle_steps + 1)
        term = loss_terms(workcell, {})[name]
        return weighted_costs({name: term}, dataclasses.replace(now, step=steps))[name]


def make_environment(cell: Cell | str | os.PathLike[str], engine: Engine = "mjx") -> Environment:
    """Return the environment of a cell.

    Args:
        cell: A cell, a TOML file or a preset's name.
        engine: The engine of the physics, as in `train`.

    Raises:
        InputError: If the cell is bad, or the engine cannot run it.
    """
    workcell = load_workcell(cell)
    return Environment(make_task(workcell, engine), make_config(workcell))


def _clip_torque(config: PolicyConfig, command: Joints) -> Joints:
    """Return a torque within its limits, and a joint target as it is."""
    return command if config.servo else command.clip(-config.torque_limit, config.torque_limit)
