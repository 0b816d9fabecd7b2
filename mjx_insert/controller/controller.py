"""A trained controller in NumPy alone."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.guard import AT_REST, Envelope, Status, calls_made, check, latch
from mjx_insert.controller.memory import Memory, initial_memory
from mjx_insert.controller.observation import Observation
from mjx_insert.controller.policy import Layer, Policy, act
from mjx_insert.errors import InputError

MAX_INPUT = 1e6  # far beyond any state in SI units, and far below overflow


@dataclass(eq=False)
class Controller:
    """Computes joint torques or targets from the arm's state and the seat's. See `load_controller`.

    It may remember earlier calls, so each arm needs its own.
    """

    config: PolicyConfig
    """What the controller takes from its cell: kinematics, scales and limits."""
    layers: tuple[Layer, ...]
    """The kernel and bias of each layer."""
    control_step: float
    """The time from one command to the next, in seconds."""
    envelope: Envelope
    return_layers: tuple[Layer, ...] = ()
    """In a cycle, those of the network that brings the arm home."""
    _latched: Any = field(init=False, repr=False)
    _memory: Memory | None = field(init=False, repr=False)
    _last: Observation | Status = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.reset()

    @property
    def policy(self) -> Policy:
        """Its numbers as a pytree."""
        return Policy(self.config, self.layers, self.return_layers)

    @property
    def duration(self) -> float:
        """When the bottle is seated, in seconds since the episode began."""
        return _seconds(self.config.duration)

    @property
    def release_time(self) -> float:
        """When the gripper must have let go. Without a cycle, it is the `duration`."""
        return _seconds(self.config.cycle.release_time) if self.config.cycle else self.duration

    @property
    def cycle_time(self) -> float:
        """When the arm rests at home. Without a cycle, it is the `duration`."""
        return _seconds(self.config.cycle_time)

    @property
    def interface(self) -> Literal["torque", "position"]:
        """What its commands are: torques in N m, or joint targets in rad."""
        return "position" if self.config.servo else "torque"

    @property
    def delay_steps(self) -> int:
        """Each torque must begin to act this many steps after its state was read.

        With `delay_ms` it is the nearest to that range's middle. For joint targets it is 0.
        """
        memory = self.config.memory
        return 0 if memory is None else len(memory.command_gain) // len(memory.inertia) - 1

    @property
    def status(self) -> Status:
        """Whether the last call was within what the controller was trained on."""
        if isinstance(self._last, Status):
            return self._last
        code = check(self.config, self.envelope, self._last, self._latched, self._memory)
        return Status(int(code))

    def reset(self) -> None:
        """Begins an episode."""
        self._memory, self._last, self._latched = initial_memory(self.config), Status.OK, 0.0

    def __call__(
        self,
        qpos: ArrayLike,
        qvel: ArrayLike,
        target_pos: ArrayLike,
        target_vel: ArrayLike,
        time: ArrayLike,
        target_yaw: ArrayLike = 0.0,
    ) -> Float[np.ndarray, " joints"]:
        """The command for one control step: joint targets in rad, or torques in N m.

        A torque leaves out gravity, and leaves room for it within the limits.
        It gives a command for any finite state. Read `status` before you apply it to an arm.

        Args:
            qpos: joint angles in radians.
            qvel: joint speeds in rad/s.
            target_pos: where the seat is now, in metres, in the robot's base frame.
            target_vel: its velocity in m/s.
            time: seconds since the episode began.
            target_yaw: the socket's turn from the base's x axis, in radians, where that matters.
                It is anticlockwise as seen from above, however the arm is mounted.

        Raises:
            InputError: for a wrong shape, or a value that is not a finite number.
        """
        self._last = Status.BAD_INPUT
        given = qpos, qvel, target_pos, target_vel, time, target_yaw
        self._last = checked_observation(self.config, *given)
        command, self._memory = act(self.policy, self._memory, self._last)
        if (calls := calls_made(self.config, self._memory)) == 1 or self._last.time < AT_REST:
            self._latched = latch(self.config, self.envelope, self._last, 0.0, calls)
        return command


def checked_observation(config: PolicyConfig, *arguments: ArrayLike) -> Observation:
    """Copies of a call's arguments. Raises `InputError` for a wrong shape or value."""
    shapes = *[config.torque_limit.shape] * 2, (3,), (3,), (), *[()] * bool(config.yaw)
    return Observation(*map(_checked, Observation._fields, arguments, shapes))


def _seconds(time: Any) -> float:
    """70 steps of 0.01 s make a little more than 0.7, which a clock at 0.7 has not reached."""
    return round(float(time), 12)


def _checked(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Any:
    if isinstance(value, float) and not shape and abs(value) < MAX_INPUT:
        return np.float64(value)
    try:
        array = np.array(value)  # a copy, since the caller may reuse its buffer
        if array.dtype != np.float64:
            array = array.astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold real numbers, but it is {value!r}.") from None
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, but it has shape {array.shape}.")
    # Written so that NaN fails too.
    if not math.hypot(*array.ravel().tolist()) < MAX_INPUT:
        raise InputError(f"{name} must be finite and in SI units, but it is {array}.")
    return array
