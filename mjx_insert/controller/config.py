"""The parts of a controller that come from its cell and are not learned."""

from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.geometry.kinematics import Chain


class MemoryConfig(NamedTuple):
    """The settings of a torque controller's memory."""

    window: Float[Any, ""]
    """Over how many steps the measurements of the seat are averaged, if it has no tracker."""
    inertia: Float[Any, "joints joints"]
    """The torque that changes the joints' speeds by 1 rad/s in one control step."""
    command_gain: Float[Any, " remembered"]
    """Scales `TorqueMemory.commands` for the network."""


class GravityConfig(NamedTuple):
    """Keeps a torque within what the limit leaves, once the arm is held up."""

    weights: Float[Any, "joints 4"]
    """As `Arm.weights`."""
    limit: Float[Any, " joints"]
    """The torque limit, less what gravity's torque can change before a command has acted."""


class TrackerConfig(NamedTuple):
    """The filter that follows the seat, on a belt whose speed may change."""

    mount: Float[Any, "3 3"]
    """Takes vectors from the base frame to the cell frame, whose z axis points up."""
    direction: Float[Any, "3"]
    """Of the belt. Zero if there is none."""
    position_gain: Float[Any, "2"]
    """The least weight of a new measurement: along the belt, and across it."""
    speed_gain: Float[Any, "2"]
    """Of a new speed, in the estimates of speed and of acceleration."""


class YawConfig(NamedTuple):
    """For a socket that arrives turned."""

    heading: Float[Any, "3"]
    """The flange's x axis, in the last joint's frame."""
    middle: Float[Any, ""]
    """Of the socket's equal poses, the bottle takes the one nearest to this yaw."""
    period: Float[Any, ""]


class ServoConfig(NamedTuple):
    """For an arm that takes joint targets. The network chooses their acceleration."""

    step: Float[Any, ""]
    latency: Float[Any, ""]
    """By how long the nominal arm trails the last target."""
    response: Float[Any, "2 4"]
    """Its next lead over the target and its speed, from those and the target's two rates."""
    output_map: Float[Any, "joints joints"]
    """From the outputs to accelerations, so that each output moves one of the tip's errors."""
    acceleration_limit: Float[Any, " joints"]
    speed_limit: Float[Any, " joints"]
    joint_range: Float[Any, "2 joints"]


class CycleConfig(NamedTuple):
    """For a controller that also brings the arm home."""

    home: Float[Any, " joints"]
    tolerance: Float[Any, ""]
    """How near to home each joint must end."""
    release_time: Float[Any, ""]
    """When the gripper has let go, and the second network takes over."""
    cycle_time: Float[Any, ""]


class PolicyConfig(NamedTuple):
    """The arm's kinematics, and the scaling of the network's inputs and outputs."""

    chain: Chain
    duration: Float[Any, ""]
    """Seconds from the start of an episode to the seated bottle."""
    center: Float[Any, " signals"]
    gain: Float[Any, " signals"]
    """With `center`, brings each signal to about the range -1 to 1."""
    fine_gain: Float[Any, " errors"]
    """The high gain through which the network sees each error a second time."""
    output_gain: Float[Any, " joints"]
    """Below 1 for a joint so light that its full torque would accelerate it too sharply."""
    torque_limit: Float[Any, " joints"]
    memory: MemoryConfig | None = None
    """None for a servo, and for an ideal cell, in which one observation gives the whole state."""
    gravity: GravityConfig | None = None
    """None for a servo, and for a controller that bounds its command alone."""
    tracker: TrackerConfig | None = None
    """A controller with any of the next three has one."""
    yaw: YawConfig | None = None
    servo: ServoConfig | None = None
    cycle: CycleConfig | None = None

    @property
    def cycle_time(self) -> Float[Any, ""]:
        """Seconds from the start of an episode to its end."""
        return self.cycle.cycle_time if self.cycle else self.duration
