"""The parts of a controller that come from its cell and are not learned.

`controller.npz` stores the fields of these classes by position: see `storage.archives`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.geometry.kinematics import Chain

if TYPE_CHECKING:
    import jax

type AnyArray = np.ndarray | jax.Array
"""An array of NumPy or of JAX. The control law is written once for both, and for the C tracer."""


class MemoryConfig(NamedTuple):
    """The settings of a torque controller's filters."""

    window: Float[np.ndarray, ""]
    """Number of steps over which the seat's measurements are averaged, if there is no tracker."""
    inertia: Float[np.ndarray, "joints joints"]
    """The torque in N m that changes the joints' speeds by 1 rad/s in one control step."""
    command_gain: Float[np.ndarray, " history"]
    """The factors in 1/(N m) that scale `TorqueState.commands` for the network."""


class GravityConfig(NamedTuple):
    """What keeps a torque within the part of the limit that gravity compensation leaves."""

    weights: Float[np.ndarray, "joints 4"]
    """The links' weights and centres of mass, as `gravity_torque` takes them."""
    limit: Float[np.ndarray, " joints"]
    """The torque limit in N m, less what the gravity torque can change before a command acts."""


class TrackerConfig(NamedTuple):
    """The settings of the filter that tracks the seat, on a belt whose speed may change."""

    mount: Float[np.ndarray, "3 3"]
    """The rotation from the base frame to the cell frame, whose z axis points up."""
    direction: Float[np.ndarray, "3"]
    """The belt's unit direction in the cell frame, or zero if there is no belt."""
    position_gain: Float[np.ndarray, "2"]
    """The least weight of a new measurement of position: along the belt, and across it."""
    speed_gain: Float[np.ndarray, "2"]
    """The gains of a new measurement of speed: on the speed, and in 1/s on the acceleration."""


class YawConfig(NamedTuple):
    """The settings for a socket that arrives turned."""

    heading: Float[np.ndarray, "3"]
    """The flange's x axis, in the last joint's frame."""
    middle: Float[np.ndarray, ""]
    """The nominal yaw in rad. The bottle takes that of the socket's equal poses nearest to it."""
    period: Float[np.ndarray, ""]
    """The angle in rad between two equal poses."""


class ServoConfig(NamedTuple):
    """The settings for an arm that takes joint targets, whose acceleration the network chooses."""

    step: Float[np.ndarray, ""]
    """The control step in seconds."""
    latency: Float[np.ndarray, ""]
    """The time in seconds by which the nominal arm trails the last target."""
    response: Float[np.ndarray, "2 4"]
    """The nominal servo over one step, as a matrix.

    It takes the arm's lead over the target, the arm's speed, and the target's speed and
    acceleration to the next lead and speed.
    """
    output_map: Float[np.ndarray, "joints joints"]
    """The matrix from outputs to rad/s², with which each output moves one of the tip's errors."""
    acceleration_limit: Float[np.ndarray, " joints"]
    """The largest acceleration of the targets, in rad/s²."""
    speed_limit: Float[np.ndarray, " joints"]
    """The largest speed of the targets, in rad/s."""
    joint_range: Float[np.ndarray, "2 joints"]
    """The lowest and the highest targets, in rad."""


class CycleConfig(NamedTuple):
    """The settings of a controller that also brings the arm home."""

    home: Float[np.ndarray, " joints"]
    """The joint angles at home, in rad."""
    tolerance: Float[np.ndarray, ""]
    """How near to home each joint must end, in rad."""
    release_time: Float[np.ndarray, ""]
    """The time in seconds at which the gripper has let go, and the second network takes over."""
    cycle_time: Float[np.ndarray, ""]
    """The time in seconds at which the arm rests at home."""


class PolicyConfig(NamedTuple):
    """The arm's kinematics, and the scaling of the network's inputs and outputs."""

    chain: Chain
    duration: Float[np.ndarray, ""]
    """The time in seconds from the start of an episode to the seated bottle."""
    center: Float[np.ndarray, " signals"]
    """The value that is subtracted from each signal, in that signal's SI unit."""
    gain: Float[np.ndarray, " signals"]
    """The factor that then brings each signal to about the range -1 to 1."""
    fine_gain: Float[np.ndarray, " errors"]
    """The high gain through which the network sees each error a second time."""
    output_gain: Float[np.ndarray, " joints"]
    """A factor on each output: below 1 where full torque would accelerate a joint too sharply."""
    torque_limit: Float[np.ndarray, " joints"]
    """Each joint's largest torque, in N m."""
    memory: MemoryConfig | None = None
    """The torque interface's filters. An ideal cell has none: one observation gives its state."""
    gravity: GravityConfig | None = None
    """The torque interface's allowance for gravity. With None, the command alone is bounded."""
    tracker: TrackerConfig | None = None
    """The seat's tracker. Every controller with a `yaw`, a `servo` or a `cycle` has one."""
    yaw: YawConfig | None = None
    servo: ServoConfig | None = None
    """The settings of the position interface, or None for the torque interface."""
    cycle: CycleConfig | None = None

    @property
    def joints(self) -> int:
        """Number of joints."""
        return len(self.torque_limit)

    @property
    def cycle_time(self) -> Float[np.ndarray, ""]:
        """The time in seconds from the start of an episode to its end."""
        return self.cycle.cycle_time if self.cycle else self.duration
