"""One episode at every physics step, from what C MuJoCo gave."""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.cell.scene.neighbours import Neighbours
from mjx_insert.cell.workcell import Workcell


class Trace(NamedTuple):
    """One episode at every physics step, the start included, in SI units and the cell frame."""

    time: Float[np.ndarray, " rows"]
    qpos: Float[np.ndarray, "rows joints"]
    """Of the links, as is the next."""
    qvel: Float[np.ndarray, "rows joints"]
    seat: Float[np.ndarray, "rows 3"]
    torque: Float[np.ndarray, "steps joints"]
    """One row for each control step, without gravity: as commanded, or a servo's at its peak."""
    load: Float[np.ndarray, "steps joints"]
    """The motors' whole torque, with what holds the arm up."""
    socket_force: Float[np.ndarray, " rows"]
    touches: dict[str, Bool[np.ndarray, " rows"]]
    """Where there is contact, by "socket", "belt", "self", "obstacle" and "neighbour"."""
    tip: Float[np.ndarray, "rows 3"]
    """The middle of the bottle's base, or of where it was held."""
    tip_velocity: Float[np.ndarray, "rows 3"]
    axes: Float[np.ndarray, "rows 3"]
    """The flange's z axis."""
    yaw_error: Float[np.ndarray, " rows"]
    """To the nearest of the socket's equal poses. Zero where the turn does not matter."""
    seated: int
    """The row at which the bottle is due in its seat. `offset` and `axis` are of that row."""
    released: int
    """The last row in which the gripper holds it."""
    relative_velocity: Float[np.ndarray, "3"]
    """Of the bottle to the socket, at the row `seated`."""
    command: Float[Any, "steps joints"] = None
    """As the controller gave it."""
    neighbours: Neighbours | None = None
    """The row around the socket, if the cell has one and it was drawn for this episode."""
    flange_velocity: Float[np.ndarray, "rows 3"] = np.zeros((1, 3))

    @property
    def tool_speed(self) -> Float[np.ndarray, " rows"]:
        """The larger of the tip's speed and the flange's in m/s, since a robot limits both."""
        tip = np.linalg.norm(self.tip_velocity, axis=1)
        return np.maximum(tip, np.linalg.norm(self.flange_velocity, axis=1))

    @property
    def offset(self) -> Float[np.ndarray, "3"]:
        """From the seat to the bottle's base."""
        return self.tip[self.seated] - self.seat[self.seated]

    @property
    def axis(self) -> Float[np.ndarray, "3"]:
        """The flange's z axis."""
        return self.axes[self.seated]


class Recording(NamedTuple):
    """An episode in a cell's `scoring_model`."""

    states: Float[np.ndarray, "rows state"]
    """The time, then positions, then velocities."""
    sensors: Float[np.ndarray, "rows sensors"]
    holding: Float[np.ndarray, "steps joints"]
    """The torque that holds the arm up."""
    command: Float[np.ndarray, "steps joints"]
    acting: Float[np.ndarray, "steps joints"]
    """The command that acts at the end of each step."""


def build_trace(
    workcell: Workcell,
    model: mujoco.MjModel,
    recording: Recording,
    seated: int,
    released: int,
    yaw: Any,
    belt: Float[np.ndarray, "3"],
) -> Trace:
    """`seated` and `released` are rows. `belt` is the socket's velocity at the first of them."""
    (states, sensors, holding, command, acting), gears = recording, workcell.gears
    qpos, qvel = np.hsplit(states[:, 1:], 2)

    def read(name: str) -> np.ndarray:
        if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SENSOR, name) < 0:
            return np.zeros((len(sensors), 1))
        return sensors[:, model.sensor(name).adr[0] :][:, : model.sensor(name).dim[0]]

    torque, load = command, acting + holding
    if workcell.servo:
        loads = np.hstack([read(f"load_{name}") for name in workcell.arm.joint_names])
        loads = loads[:-1].reshape(len(holding), -1, loads.shape[1])
        load = np.take_along_axis(loads, abs(loads).argmax(1)[:, None], 1)[:, 0]
        torque = load - holding
    kinds = "socket", "belt", "self", "obstacle", "neighbour"
    return Trace(
        time=states[:, 0],
        qpos=gears.at_links(qpos[:, : gears.dofs]),
        qvel=gears.at_links(qvel[:, : gears.dofs]),
        seat=qpos[:, gears.dofs : gears.dofs + 3],
        torque=torque,
        load=load,
        socket_force=np.linalg.norm(read("socket_force"), axis=1),
        touches={name: read(f"{name}_contacts")[:, 0] > 0 for name in kinds},
        tip=read("tip_position"),
        tip_velocity=read("tip_velocity"),
        axes=read("tip_axis"),
        yaw_error=_yaw_error(workcell, read("tip_heading"), yaw),
        seated=seated,
        released=released,
        relative_velocity=read("tip_velocity")[seated] - belt,
        command=command,
        flange_velocity=read("flange_velocity"),
    )


def _yaw_error(workcell: Workcell, heading: Float[np.ndarray, "rows 3"], yaw: Any) -> np.ndarray:
    if yaw is None:
        return np.zeros(len(heading))
    half = workcell.socket.yaw_period / 2
    return (np.arctan2(heading[:, 1], heading[:, 0]) - yaw + half) % (2 * half) - half
