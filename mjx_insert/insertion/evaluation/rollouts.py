"""One scored episode at every physics step, from the states and sensors that C MuJoCo gave."""

from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.cell.scene.neighbours import Neighbours
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.plant.interfaces import arm_interface

CONTACT_KINDS = ("socket", "belt", "self", "obstacle", "neighbour", "tray", "pocket")
"""The kinds of contact for which the scoring model has a sensor. "tray" includes "pocket"."""


class TrayVisit(NamedTuple):
    """The two slots of a cycle with a tray, and the moment of its grip."""

    origin_pos: Float[np.ndarray, "3"]
    """The slot in which the held bottle starts, in metres in the cell frame."""
    pick_pos: Float[np.ndarray, "3"]
    """The slot of the next bottle, in metres in the cell frame."""
    gripping: int
    """The row at which the gripper begins to close on the next bottle."""


class Rollout(NamedTuple):
    """One episode at every physics step, the start included, in SI units and the cell frame."""

    time: Float[np.ndarray, " rows"]
    """The time since the start, in seconds."""
    qpos: Float[np.ndarray, "rows joints"]
    """The joint angles on the link side of the gears, in radians."""
    qvel: Float[np.ndarray, "rows joints"]
    """The joint speeds on the link side of the gears, in rad/s."""
    seat: Float[np.ndarray, "rows 3"]
    """The seat's position, in metres."""
    command: Float[np.ndarray, "steps joints"]
    """The command of each control step, as the controller gave it."""
    torque: Float[np.ndarray, "steps joints"]
    """Each control step's torque in N m without gravity: the command, or the servo's peak."""
    load: Float[np.ndarray, "steps joints"]
    """The motors' total torque in each control step in N m, gravity compensation included."""
    socket_force: Float[np.ndarray, " rows"]
    """The magnitude of the net force on the socket, in N."""
    touches: dict[str, Bool[np.ndarray, " rows"]]
    """Whether there is contact, for each of `CONTACT_KINDS`."""
    tip: Float[np.ndarray, "rows 3"]
    """The centre of the bottle's base in metres. After the release, the same point of the tool.

    With a tray, that later point is on the tool's axis, since a grasp offset ends with the grasp.
    """
    tip_velocity: Float[np.ndarray, "rows 3"]
    """The velocity of the tip, in m/s."""
    flange_velocity: Float[np.ndarray, "rows 3"]
    """The velocity of the flange, in m/s."""
    axes: Float[np.ndarray, "rows 3"]
    """The flange's z axis."""
    yaw_error: Float[np.ndarray, " rows"]
    """The yaw error in radians from the socket's nearest symmetric yaw, or zeros if it has none."""
    seated: int
    """The row at which the bottle is due in its seat."""
    released: int
    """The last row in which the gripper holds the bottle."""
    relative_velocity: Float[np.ndarray, "3"]
    """The bottle's velocity relative to the socket in m/s, in the row `seated`."""
    neighbours: Neighbours | None = None
    """The neighbouring sockets on the belt, or None if this episode has none."""
    tray: TrayVisit | None = None
    """The cycle's slots, or None if the cell has no tray."""
    heading: Float[np.ndarray, "rows 3"] | None = None
    """The x axis of the bottle in the gripper, from which its yaw is measured."""

    def yaw_from(self, yaw: float, period: float) -> Float[np.ndarray, " rows"]:
        """Return the tool's yaw less the nearest that is `yaw` modulo `period`, all in radians."""
        assert self.heading is not None
        return _yaw_error(self.heading, yaw, period)

    @property
    def tool_speed(self) -> Float[np.ndarray, " rows"]:
        """The larger of the tip's speed and the flange's in m/s, since a robot limits both."""
        tip = np.linalg.norm(self.tip_velocity, axis=1)
        return np.maximum(tip, np.linalg.norm(self.flange_velocity, axis=1))

    @property
    def offset(self) -> Float[np.ndarray, "3"]:
        """The vector from the seat to the bottle's base when it is due there, in metres."""
        return self.tip[self.seated] - self.seat[self.seated]

    @property
    def axis(self) -> Float[np.ndarray, "3"]:
        """The flange's z axis when the bottle is due in its seat."""
        return self.axes[self.seated]


class Recording(NamedTuple):
    """The raw arrays of an episode in a cell's `scoring_model`."""

    states: Float[np.ndarray, "rows state"]
    """MuJoCo's time, then its positions, and then its velocities."""
    sensors: Float[np.ndarray, "rows sensors"]
    """MuJoCo's sensor data in each of those states."""
    gravity_torque: Float[np.ndarray, "steps joints"]
    """The torque that holds the arm up in each control step, in N m."""
    command: Float[np.ndarray, "steps joints"]
    """The command of each control step."""
    acting: Float[np.ndarray, "steps joints"]
    """The command that reaches the arm at the end of each control step, after any delay."""


def build_rollout(
    workcell: Workcell,
    model: mujoco.MjModel,
    recording: Recording,
    seated: int,
    released: int,
    socket_yaw: np.ndarray | float | None,
    socket_velocity: Float[np.ndarray, "3"],
    tray: TrayVisit | None = None,
) -> Rollout:
    """Return a recording as a `Rollout`, with its states and sensors split into named arrays.

    Args:
        workcell: The cell.
        model: The scoring model, which names the sensors.
        recording: The raw arrays.
        seated: The row at which the bottle is due in its seat.
        released: The last row in which the gripper holds it.
        socket_yaw: The socket's yaw in radians, or None where that does not matter.
        socket_velocity: The socket's velocity in the row `seated`, in m/s.
        tray: The cycle's slots, which `episode_metrics` needs in a cell with a tray.
    """
    gears = workcell.gears
    qpos, qvel = np.hsplit(recording.states[:, 1:], 2)

    def read(name: str) -> np.ndarray:
        """Return a sensor's rows, or zeros if this cell's model has no such sensor."""
        index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SENSOR, name)
        if index < 0:
            return np.zeros((len(recording.sensors), 1))
        first = model.sensor_adr[index]
        return recording.sensors[:, first : first + model.sensor_dim[index]]

    torque, load = arm_interface(workcell).scored_torques(
        read, recording.command, recording.acting, recording.gravity_torque
    )
    tip = read("tip_position")
    if workcell.tray:
        tip = np.vstack([tip[: released + 1], read("tool_position")[released + 1 :]])
    tip_velocity = read("tip_velocity")
    heading = read("tip_heading")
    return Rollout(
        time=recording.states[:, 0],
        qpos=gears.at_links(qpos[:, : gears.dofs]),
        qvel=gears.at_links(qvel[:, : gears.dofs]),
        seat=qpos[:, gears.dofs : gears.dofs + 3],
        command=recording.command,
        torque=torque,
        load=load,
        socket_force=np.linalg.norm(read("socket_force"), axis=1),
        touches={kind: read(f"{kind}_contacts")[:, 0] > 0 for kind in CONTACT_KINDS},
        tip=tip,
        tip_velocity=tip_velocity,
        flange_velocity=read("flange_velocity"),
        axes=read("tip_axis"),
        yaw_error=_yaw_error(heading, socket_yaw, workcell.socket.yaw_period),
        seated=seated,
        released=released,
        relative_velocity=tip_velocity[seated] - socket_velocity,
        tray=tray,
        heading=heading,
    )


def _yaw_error(
    heading: Float[np.ndarray, "rows 3"], yaw: np.ndarray | float | None, period: float
) -> Float[np.ndarray, " rows"]:
    if yaw is None:
        return np.zeros(len(heading))
    half = period / 2
    return (np.arctan2(heading[:, 1], heading[:, 0]) - yaw + half) % (2 * half) - half
