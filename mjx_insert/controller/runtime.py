"""`Controller`: a trained controller that runs in NumPy alone, and checks its inputs."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.features import Observation
from mjx_insert.controller.guard import (
    Envelope,
    GuardMemory,
    Status,
    guard_memory_size,
    status_code,
    update_guard_memory,
)
from mjx_insert.controller.interfaces import control_interface
from mjx_insert.controller.mlp import Layer
from mjx_insert.controller.policy import Memory, Policy, act, initial_memory
from mjx_insert.errors import InputError

MAX_INPUT = 1e6
"""The norm at or above which an input is rejected: far beyond any state, far below overflow."""


@dataclass(eq=False)
class Controller:
    """A controller that computes joint torques or targets from the arm's state and the seat's.

    Get one from `load_controller`. It may remember earlier calls, so each arm needs its own.
    """

    config: PolicyConfig
    """What the controller takes from its cell: kinematics, scales and limits."""
    layers: tuple[Layer, ...]
    """The kernel and the bias of each layer of the network."""
    control_step: float
    """The time from one command to the next, in seconds."""
    envelope: Envelope
    """The ranges that the controller was trained on, which `status` reports against."""
    return_layers: tuple[Layer, ...] = ()
    """The layers of the network that takes the empty tool back, if there is a cycle."""
    _guard_memory: GuardMemory = field(init=False, repr=False)
    _memory: Memory | None = field(init=False, repr=False)
    # The guard runs only when `status` is read, so until then this is the call's observation.
    _last_call: Observation | Status = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.reset()

    @property
    def policy(self) -> Policy:
        """The controller's configuration and weights, as a pytree."""
        return Policy(self.config, self.layers, self.return_layers)

    @property
    def duration(self) -> float:
        """The time at which the bottle is seated, in seconds since the episode began."""
        return _rounded_time(self.config.duration)

    @property
    def release_time(self) -> float:
        """The time in seconds by which the gripper must have let go. With no cycle, `duration`."""
        cycle = self.config.cycle
        return _rounded_time(cycle.release_time) if cycle else self.duration

    @property
    def grip_time(self) -> float:
        """The time in seconds at which the gripper begins to close on the next bottle.

        Without a `[pick]`, it is `cycle_time`.
        """
        pick = self.config.pick
        return _rounded_time(pick.due[-1]) if pick else self.cycle_time

    @property
    def cycle_time(self) -> float:
        """The length of an episode in seconds. With a `[pick]`, it includes the grip."""
        return _rounded_time(self.config.cycle_time)

    @property
    def slots(self) -> Float[np.ndarray, "slots 3"]:
        """Each valid `pick_pos` in metres, in the base frame. Without a `[pick]`, there is none.

        Slot (i, j) of a tray with `pick.slots = [m, n]` is row `i * n + j`.
        """
        tray = self.envelope.tray
        tracker = self.config.tracker
        return tray.slots @ tracker.mount if tray and tracker else np.zeros((0, 3))

    @property
    def interface(self) -> Literal["torque", "position"]:
        """The kind of the commands: torques in N m, or joint targets in rad."""
        return control_interface(self.config).name

    @property
    def delay_steps(self) -> int:
        """Number of steps after the reading of a state at which its torque must begin to act.

        If the cell gives `imperfections.delay_ms`, this is the whole number of steps nearest to the
        middle of that range. For joint targets it is 0.
        """
        return control_interface(self.config).delay_steps

    @property
    def status(self) -> Status:
        """The guard's `Status` for the last call: whether it was within the trained ranges."""
        if isinstance(self._last_call, Status):
            return self._last_call
        code = status_code(
            self.config, self.envelope, self._last_call, self._memory, self._guard_memory
        )
        return Status(int(code))

    def reset(self) -> None:
        """Clear the memory, to begin an episode."""
        self._memory = initial_memory(self.config)
        self._last_call = Status.OK
        self._guard_memory = np.zeros(guard_memory_size(self.envelope))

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
        """Return the command for one control step.

        A command is returned even outside the trained ranges, so read `status` before you apply it.

        Args:
            qpos: The joint angles in radians.
            qvel: The joint speeds in rad/s.
            target_pos: The seat's present position in metres, in the robot's base frame.
            target_vel: The seat's velocity in m/s, in the robot's base frame.
            time: The time in seconds since the episode began.
            target_yaw: The socket's yaw from the base's x axis in radians, if the cell has a yaw.
                It is anticlockwise as seen from above, however the arm is mounted.
            pick_pos: The base of the next bottle in metres, in the robot's base frame. A cell with
                a `[pick]` needs it, and any other ignores it.

        Returns:
            Joint targets in rad, or torques in N m. A torque leaves out gravity, and leaves room
            for it within the limits.

        Raises:
            InputError: If an argument has a wrong shape, is not finite, or reaches `MAX_INPUT`.
        """
        self._last_call = Status.BAD_INPUT  # which stays if the check raises
        observation = checked_observation(
            self.config, qpos, qvel, target_pos, target_vel, time, target_yaw, pick_pos
        )
        self._last_call = observation
        command, self._memory = act(self.policy, self._memory, observation)
        self._guard_memory = update_guard_memory(
            self.config, self.envelope, observation, self._memory, self._guard_memory
        )
        return command


def checked_observation(
    config: PolicyConfig,
    qpos: ArrayLike,
    qvel: ArrayLike,
    target_pos: ArrayLike,
    target_vel: ArrayLike,
    time: ArrayLike,
    target_yaw: ArrayLike,
    pick_pos: ArrayLike | None = None,
) -> Observation:
    """Return copies of a call's arguments in float64. A yaw that the controller ignores is None.

    Raises:
        InputError: If an argument has a wrong shape, is not finite, or reaches `MAX_INPUT`.
    """
    joints = config.torque_limit.shape
    require_pick_pos(config, pick_pos)
    return Observation(
        _checked("qpos", qpos, joints),
        _checked("qvel", qvel, joints),
        _checked("target_pos", target_pos, (3,)),
        _checked("target_vel", target_vel, (3,)),
        _checked("time", time, ()),
        _checked("target_yaw", target_yaw, ()) if config.yaw else None,
        _checked("pick_pos", pick_pos, (3,)) if config.pick and pick_pos is not None else None,
    )


def require_pick_pos(config: PolicyConfig, pick_pos: object) -> None:
    """Raise `InputError` if a controller that picks from a tray is called without `pick_pos`."""
    if config.pick and pick_pos is None:
        raise InputError(
            "This controller picks from a tray. Give pick_pos, the base of the next bottle in "
            "metres, which is one of controller.slots."
        )


def _checked(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray | np.float64:
    """Return a copy of one argument in float64, since the caller may reuse its buffer."""
    if isinstance(value, float) and not shape and abs(value) < MAX_INPUT:
        return np.float64(value)
    try:
        array = np.array(value)
        if array.dtype != np.float64:
            array = array.astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold real numbers, but it is {value!r}.") from None
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, but it has shape {array.shape}.")
    # The comparison is negated so that a NaN fails it too.
    if not math.hypot(*array.ravel().tolist()) < MAX_INPUT:
        raise InputError(f"{name} must be finite and in SI units, but it is {array}.")
    return array


def _rounded_time(time: np.ndarray) -> float:
    """Round a time in seconds to 12 decimals, since 70 * 0.01 exceeds 0.7 in floating point."""
    return round(float(time), 12)
