"""One closed-loop rollout in JAX, with everything that a loss term may look at."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mjx_insert.cell.episodes import Episode, pick_yaw
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.socket import Wall, wall_profile
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codegen.fuse.fusion import elementwise
from mjx_insert.controller.features import Observation
from mjx_insert.controller.mlp import Layer, activate, forward
from mjx_insert.controller.policy import Policy, act, initial_memory
from mjx_insert.geometry.kinematics import (
    Tip,
    forward_kinematics,
    gravity_torque,
    tip_state,
    tool_heading,
    yaw_error,
)
from mjx_insert.insertion.plant.closed_loop import ArmStep, LoopState, control
from mjx_insert.insertion.plant.contacts import stiffness_at
from mjx_insert.insertion.plant.interfaces import arm_interface
from mjx_insert.insertion.task.dynamics import (
    InsertionTask,
    handover_step,
    link_trajectory,
    rollout_physics,
)
from mjx_insert.insertion.task.keep_out import PenetrationDepths, body_depths
from mjx_insert.insertion.task.sampling import HardCases, draw_episode
from mjx_insert.physics.rollout import Noise, Trajectory
from mjx_insert.robot.arm import Arm

# Values folded into an episode's noise key. The unfolded key gives the insertion's state noise.
_RETURN_NOISE = 1
_COMMAND_NOISE = 2


@dataclass(frozen=True, eq=False)
class Attempt:
    """One rollout as a loss term sees it, in SI units and the cell frame.

    Arrays have one row for the start, and one after each control step.
    """

    workcell: Workcell
    """The cell in SI units."""
    arm: Arm
    """The robot with its tool, and its limits."""
    episode: Episode[Array]
    """The start, and the motion of the belt."""
    trajectory: Trajectory
    """The joints' angles and speeds on the link side of the gears, and the torques.

    Its `ctrl` is each control step's torque in N m: the delayed command, or the servo's torque.
    """
    frames: Float[Array, "rows joints 4 4"]
    """The pose of each joint's frame, as a homogeneous transform in the cell frame."""
    tip: Tip[Array]
    """The pose and the velocity of the middle of the bottle's base."""
    seat: Float[Array, "rows 3"]
    """The seat's position in the cell frame, in metres."""
    depths: PenetrationDepths
    """How deep the arm is in each space that it must keep out of."""
    seated: int
    """The row at which the bottle is due in its seat. Without a cycle, it is -1, the last row."""
    step: Int[Array, " rows"] | Int[np.ndarray, " rows"]
    """The control step of each row."""
    yaw_error: Float[Array, " rows"] | Float[np.ndarray, " rows"]
    """The bottle's yaw less the socket's in radians, or zeros if the yaw does not matter."""
    holding: Float[Array, "rows joints"] | float
    """The gravity torque in N m with the position interface, or zero with the torque interface."""
    slot_yaw_error: Float[Array, " rows"] | None = None
    """The tool's yaw less that of a bottle in the tray in radians, or None without a tray."""

    @property
    def cell(self) -> Cell:
        """The cell in the units of its file."""
        return self.workcell.cell

    @property
    def wall(self) -> Wall:
        """The profile of the socket's wall."""
        return wall_profile(self.workcell.socket)

    @property
    def contact_force(self) -> Float[Array, "samples 3"]:
        """The socket's force on the bottle in N at each physics step, or zeros without contact."""
        forces = self.trajectory.kept
        return jnp.zeros((1, 3)) if forces is None else forces.reshape(-1, 3)


class _State(NamedTuple):
    """The state between two control steps."""

    qpos: Float[Array, " hinges"]
    qvel: Float[Array, " hinges"]
    loop: LoopState


class _Geometry(NamedTuple):
    """What `make_attempt` computes of the tool in one pose."""

    tip: Tip[Array]
    heading: Float[Array, "2"] | None
    gravity_torque: Float[Array, " joints"] | None


def can_idle(workcell: Workcell) -> bool:
    """Return whether a cell's episodes can be shortened by idling through their first steps.

    Idling zeroes the controls and the loop's state, so both must be zero at rest. The cell must
    also have no cycle, whose phases end at fixed steps.
    """
    return not (arm_interface(workcell).acts_within_step or workcell.cycle)


def run_attempt(
    task: InsertionTask,
    policy: Policy,
    key: PRNGKeyArray,
    idle: Int[Array, ""] | int = 0,
    progress: Float[ArrayLike, ""] = 1.0,
    given: tuple[Episode, Disturbances] | None = None,
    hard: HardCases | None = None,
) -> Attempt:
    """Run a policy through one random episode, under training's state noise.

    Args:
        task: The task.
        policy: The controller's configuration and weights.
        key: The key of the episode and of its noise.
        idle: The number of initial steps in which the clock and the arm are frozen. This shortens
            an episode without recompiling, in a cell that `can_idle`.
        progress: The fraction of training that is done, with which contact grows stiffer.
        given: A start and its disturbances, in place of those that the key draws.
        hard: The failed corner cases, from which some episodes are drawn.
    """
    workcell = task.workcell
    gears = workcell.gears
    episode, disturbances, noise_key = draw_episode(workcell, key, hard)
    episode, disturbances = jax.tree.map(jnp.asarray, given or (episode, disturbances))
    running = jnp.arange(workcell.cycle_steps) >= idle
    command_noise = _command_noise(workcell, jax.random.fold_in(noise_key, _COMMAND_NOISE))
    state_noise = gears.at_motors(np.full(len(workcell.home), workcell.state_noise))
    # The belt's motion is computed before the scan, inside which the quadrature of an uneven belt
    # would be slow.
    times = _clock(workcell, jnp.arange(workcell.cycle_steps + 1), idle)
    seats = episode.target_at(times[:, None])
    belts = jnp.broadcast_to(episode.velocity_at(times[:, None]), seats.shape)

    def compile_arm(step: ArmStep) -> ArmStep:
        # A fitted actuator's network is too large to unroll into generated code.
        return step if workcell.actuator else elementwise(step, axes=0)

    def run_phase(
        layers: Sequence[Layer], steps: range, state: _State, noise_key: PRNGKeyArray
    ) -> tuple[Trajectory, _State]:
        def step(
            qpos: Array, qvel: Array, index: Array, loop: LoopState
        ) -> tuple[Array, LoopState]:
            index = steps.start + index
            truth = Observation(
                qpos=gears.at_links(qpos),
                qvel=gears.at_links(qvel),
                target_pos=seats[index],
                target_vel=belts[index],
                time=times[index],
                target_yaw=episode.target_yaw,
                pick_pos=episode.pick_pos,
            )
            controller = functools.partial(
                act,
                Policy(policy.config, layers),
                transform=task.compiled,
                command_noise=command_noise[index],
                network=_network,
            )
            # No gravity torque is passed, since the controller already keeps its command within the
            # limit less that torque.
            controls, _, loop = control(
                workcell, disturbances, controller, loop, truth, index, transform=compile_arm
            )
            if isinstance(idle, int) and not idle:
                return controls, loop
            return jax.tree.map(lambda leaf: leaf * running[index], (controls, loop))

        hinges = rollout_physics(
            task,
            episode,
            disturbances,
            step,
            state.qpos,
            state.qvel,
            len(steps),
            start=(idle - steps.start) * workcell.control_step,
            stiffness=stiffness_at(progress),
            policy_state=state.loop,
            noise=Noise(noise_key, qvel=jnp.outer(running[steps.start : steps.stop], state_noise)),
            remat=task.remat,
        )
        states = _State(hinges.qpos, hinges.qvel, hinges.policy_state)
        end = jax.tree.map(lambda rows: rows[-1], states)
        return link_trajectory(task, hinges, states.loop.arm.acting), end

    arm_state = task.initial_arm_state(disturbances, episode.qpos)
    loop = LoopState(initial_memory(policy.config), arm_state)
    start = _State(gears.at_motors(episode.qpos), jnp.zeros(gears.dofs), loop)
    handover = handover_step(workcell)
    trajectory, released = run_phase(policy.layers, range(handover), start, noise_key)
    if workcell.cycle:
        # A return that starts from nothing sends no gradient to the insertion, which it would train
        # to pull the bottle from its seat. One that starts from a planned path does no such harm.
        back, _ = run_phase(
            policy.return_layers,
            range(handover, workcell.cycle_steps),
            released if workcell.tray else jax.lax.stop_gradient(released),
            jax.random.fold_in(noise_key, _RETURN_NOISE),
        )
        trajectory = trajectory._replace(
            qpos=jnp.r_[trajectory.qpos, back.qpos[1:]],
            qvel=jnp.r_[trajectory.qvel, back.qvel[1:]],
            ctrl=jnp.r_[trajectory.ctrl, back.ctrl],
        )
    return make_attempt(task, episode, trajectory, idle, seats)


def make_attempt(
    task: InsertionTask,
    episode: Episode,
    trajectory: Trajectory,
    idle: Int[Array, ""] | int = 0,
    seat: Float[Array, "rows 3"] | None = None,
) -> Attempt:
    """Return a trajectory as an `Attempt`, with the tip's state and the depths in every row.

    Args:
        task: The task.
        episode: The episode.
        trajectory: The links' states and torques.
        idle: The row at which the episode begins. It is negative if the trajectory starts in the
            middle of an episode.
        seat: The seat's position in each row, if the caller has it already.
    """
    workcell = task.workcell
    arm = task.arm
    has_yaw = workcell.socket.yaw or workcell.tray

    def tool_geometry(qpos: Array, qvel: Array) -> _Geometry:
        frames = forward_kinematics(arm.chain, qpos)
        return _Geometry(
            tip=tip_state(arm.chain, frames, qvel),
            heading=tool_heading(arm.heading, frames) if has_yaw else None,
            gravity_torque=gravity_torque(arm.weights, frames) if workcell.servo else None,
        )

    def depths_at(qpos: Array, qvel: Array, seat: Array, released: Array) -> PenetrationDepths:
        frames = forward_kinematics(arm.chain, qpos)
        return body_depths(workcell, frames, tip_state(arm.chain, frames, qvel), seat, released)

    def one_row(row: tuple[Array, Array, Array, Array]) -> tuple[PenetrationDepths, _Geometry]:
        qpos, qvel, seat, released = row
        depths = task.compiled(depths_at)(qpos, qvel, seat, released)
        # A pose with zero depth then gets a zero cotangent, so the kernel skips its largest
        # adjoint.
        depths = jax.tree.map(lambda depth: jnp.where(depth == 0, 0, depth), depths)
        return depths, task.compiled(tool_geometry)(qpos, qvel)

    indices = np.arange(len(trajectory.qpos))
    steps = indices - idle
    if seat is None:
        seat = episode.target_at(_clock(workcell, indices, idle)[:, None])
    rows = trajectory.qpos, trajectory.qvel, seat, jnp.asarray(steps > workcell.held_steps, float)
    if task.remat and not task.fused:  # all rows at once would keep thousands of floats for each
        depths, geometry = jax.lax.map(jax.checkpoint(one_row), rows)
    else:
        depths, geometry = jax.vmap(one_row)(rows)
    slot_yaw = pick_yaw(workcell) if workcell.tray else None
    yaw = slot_yaw if episode.target_yaw is None else episode.target_yaw
    is_whole_cycle = workcell.cycle and len(indices) > workcell.cycle_steps
    return Attempt(
        workcell=workcell,
        arm=arm,
        episode=episode,
        trajectory=trajectory,
        # Only users' loss terms read the frames, and XLA drops them if no term does.
        frames=forward_kinematics(arm.chain, trajectory.qpos),
        tip=geometry.tip,
        seat=seat,
        depths=depths,
        seated=workcell.steps if is_whole_cycle else -1,
        step=steps,
        yaw_error=np.zeros(len(indices)) if yaw is None else yaw_error(geometry.heading, yaw),
        holding=0.0 if geometry.gravity_torque is None else geometry.gravity_torque,
        slot_yaw_error=None if slot_yaw is None else yaw_error(geometry.heading, slot_yaw),
    )


def _command_noise(workcell: Workcell, key: PRNGKeyArray) -> Float[Array, "steps joints"]:
    """Return the noise in N m on the torques that a controller remembers across a delay.

    A network that relies too much on its own last commands goes unstable.
    """
    shape = workcell.cycle_steps, len(workcell.home)
    _, longest_delay = workcell.delay
    if workcell.servo or not longest_delay:
        return jnp.zeros(shape)
    size = workcell.training.command_noise * workcell.arm.torque_limit
    return size * jax.random.normal(key, shape)


def _network(policy: Policy, inputs: Array, _time: Array) -> Array:
    """Return the outputs of the policy's first network, with its activations compiled."""
    return forward(policy.layers, inputs, elementwise(activate, 1))


def _clock(workcell: Workcell, index: ArrayLike, idle: Int[ArrayLike, ""]) -> Array:
    """Return the episode's time in seconds at a row. It is zero in the idle rows."""
    return jnp.maximum(jnp.subtract(index, idle), 0) * workcell.control_step
