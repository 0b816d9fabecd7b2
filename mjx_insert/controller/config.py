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
    """Number of steps over which the seat's measurements are averaged, if `tracker` is None."""
    inertia: Float[np.ndarray, "joints joints"]
    """The mass matrix divided by the control step, in N m s/rad.

    It maps a change of the joint speeds over one step to the torque that causes it.
    """
    command_gain: Float[np.ndarray, " history"]
    """The factors in 1/(N m) that scale `TorqueState.commands` for the network."""


class GravityConfig(NamedTuple):
    """The data for clipping a torque command so that it fits the limit with gravity added."""

    weights: Float[np.ndarray, "joints 4"]
    """The links' weights and centres of mass, as `gravity_torque` takes them."""
    limit: Float[np.ndarray, " joints"]
    """The torque limit in N m, less what the gravity torque can change before a command acts."""


class TrackerConfig(NamedTuple):
    """The settings of the controller's seat filter, for a belt whose speed may change.

    This filter smooths the controller's inputs. It is unrelated to the robot driver's `Tracker`,
    which supplies those inputs.
    """

    mount: Float[np.ndarray, "3 3"]
    """The rotation from the base frame to the cell frame, whose z axis points up."""
    direction: Float[np.ndarray, "3"]
    """The belt's unit direction in the cell frame, or zero if there is no belt."""
    position_gain: Float[np.ndarray, "2"]
    """The steady-state gains, 0 to 1, on the measured position: along the belt, and across it."""
    speed_gain: Float[np.ndarray, "2"]
    """The gains of the belt speed's alpha-beta filter: for speed, and in 1/s for acceleration."""


class YawConfig(NamedTuple):
    """The settings of a controller that matches the bottle's yaw to the socket's."""

    heading: Float[np.ndarray, "3"]
    """The flange's x axis, in the last joint's frame."""
    middle: Float[np.ndarray, ""]
    """The nominal yaw in rad. Of the socket's symmetric yaws, the one nearest to this is used."""
    period: Float[np.ndarray, ""]
    """The period of the socket's rotational symmetry, in rad."""


class ServoConfig(NamedTuple):
    """The settings for an arm that takes joint targets, whose acceleration the network chooses."""

    step: Float[np.ndarray, ""]
    """The control step in seconds."""
    latency: Float[np.ndarray, ""]
    """The time in seconds by which the nominal arm trails the last target."""
    response: Float[np.ndarray, "2 4"]
    """The discrete-time model of the nominal servo, as a matrix for one control step.

    It maps (joint angle minus target, joint speed, target speed, target acceleration) to the next
    (joint angle minus target, joint speed).
    """
    output_map: Float[np.ndarray, "joints joints"]
    """The matrix from the network's outputs to the targets' acceleration in rad/s².

    It is chosen so that each output moves one of the tip's errors.
    """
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
    """The largest offset from home with which each joint may end a cycle, in rad."""
    release_time: Float[np.ndarray, ""]
    """The time in seconds at which the gripper has let go, and the return network takes over."""
    cycle_time: Float[np.ndarray, ""]
    """The time in seconds at which the arm rests at home, or has gripped the next bottle."""


class PathPlan(NamedTuple):
    """The planned path of one transfer, whatever the positions of its two stations."""

    phases: Float[np.ndarray, "3 3"]
    """The rise, the crossing and the descent, as rows of times in seconds.

    The columns are the time at which it begins, that at which it ends, and its ramps' duration.
    """
    height: Float[np.ndarray, ""]
    """The height at which the tip crosses, in metres in the cell frame."""
    due: Float[np.ndarray, ""]
    """The time in seconds at which the arm must be at the destination."""


class PickConfig(NamedTuple):
    """The settings of a controller that takes its bottles from a tray, in two transfers."""

    heading: Float[np.ndarray, "3"]
    """The flange's x axis, in the last joint's frame."""
    yaw: Float[np.ndarray, ""]
    """The flange's yaw in a slot, in rad."""
    bandwidth: Float[np.ndarray, ""]
    """The natural frequency in rad/s with which the joint targets return to the planned path."""
    phases: Float[np.ndarray, "2 3 3"]
    """The `PathPlan.phases` of each transfer."""
    heights: Float[np.ndarray, "2"]
    """The `PathPlan.height` of each transfer, in metres."""
    due: Float[np.ndarray, "2"]
    """The `PathPlan.due` of each transfer in seconds: when the gripper opens, and closes."""

    @property
    def plans(self) -> list[PathPlan]:
        """The plan of each transfer."""
        return [PathPlan(self.phases[n], self.heights[n], self.due[n]) for n in range(2)]


class PolicyConfig(NamedTuple):
    """The arm's kinematics, and the scaling of the network's inputs and outputs."""

    chain: Chain
    duration: Float[np.ndarray, ""]
    """The time in seconds from the start of an episode to the seated bottle."""
    center: Float[np.ndarray, " signals"]
    """The offset that is subtracted from each of `StateFeatures.signals`, in its SI unit."""
    gain: Float[np.ndarray, " signals"]
    """The factor that scales each signal, after `center` is subtracted, to about -1 to 1."""
    fine_gain: Float[np.ndarray, " errors"]
    """The factor on each of the tip's errors before the tanh of `StateFeatures.fine_errors`."""
    output_gain: Float[np.ndarray, " joints"]
    """The factor on each network output before the tanh that turns it into a torque.

    It is below 1 for a joint that full torque would accelerate too sharply.
    """
    torque_limit: Float[np.ndarray, " joints"]
    """Each joint's largest torque, in N m."""
    memory: MemoryConfig | None = None
    """The torque interface's filters, or None if unused, as in a cell with no imperfections."""
    gravity: GravityConfig | None = None
    """The torque interface's allowance for gravity. With None, the limits ignore gravity."""
    tracker: TrackerConfig | None = None
    """The settings of the seat filter. They are always set if `yaw`, `servo` or `cycle` is."""
    yaw: YawConfig | None = None
    """The settings for matching the socket's yaw, or None if the yaw does not matter."""
    servo: ServoConfig | None = None
    """The settings of the position interface, or None for the torque interface."""
    cycle: CycleConfig | None = None
    """The settings for the return home, or None if an episode ends with the bottle seated."""
    pick: PickConfig | None = None
    """The settings for a tray, or None. With them, `center` and `gain` scale `qpos` alone."""

    @property
    def joints(self) -> int:
        """Number of joints."""
        return len(self.torque_limit)

    @property
    def cycle_time(self) -> Float[np.ndarray, ""]:
        """The time in seconds from the start of an episode to its end."""
        return self.cycle.cycle_time if self.cycle else self.duration
