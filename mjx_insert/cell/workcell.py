"""A cell in SI units, converted once from the units of its file."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.actuator import fitted_actuator
from mjx_insert.cell.lead_in import lead_in_points
from mjx_insert.cell.reading import with_all_files
from mjx_insert.cell.schema import Cell, ConveyorTable, ObstacleTable
from mjx_insert.motors.model import ActuatorModel
from mjx_insert.robot.arm import Arm, make_arm
from mjx_insert.robot.description import Bottle, Gripper, Robot
from mjx_insert.robot.poses import Pose, from_angles
from mjx_insert.robot.tool import arm_spec


class Socket(NamedTuple):
    """An upright bore. The seat is the point where the middle of the bottle's base must end."""

    position: Float[np.ndarray, "3"]
    """The seat, in the middle of the pick-up zone."""
    spread: Float[np.ndarray, "3"]
    """Half the size of the pick-up zone."""
    clearance: float
    depth: float
    """From the mouth to the seat."""
    bore_radius: float
    outer_radius: float
    lead_in: Float[np.ndarray, "points 2"]
    """From the bore up to the mouth: the distance outside the bore, and below the mouth."""
    chamfer: float
    """The width of the lead-in."""
    shaped: bool
    """Whether the lead-in comes from a file, and is not a plain chamfer."""


class Belt(NamedTuple):
    """A socket that stands still is on a belt of zero speed, with the base's axes."""

    axes: Float[np.ndarray, "3 3"]
    """As columns: along the belt, across it and up."""
    velocities: Float[np.ndarray, "2 3"]
    """The slowest and the fastest."""


class Obstacle(NamedTuple):
    """A fixed solid that nothing may touch."""

    label: str
    """What to call it in a message."""
    shape: str
    pose: Pose
    """Its centre and its axes in the base frame."""
    half: Float[np.ndarray, "3"]
    """Half its extent along each of its own axes."""

    @property
    def size(self) -> Float[np.ndarray, "3"]:
        """As MuJoCo gives it for a geom of this shape."""
        return self.half[[0, 2, 1]] if self.shape == "cylinder" else self.half


class Imperfections(NamedTuple):
    """The size of each disturbance. docs/cells.md says how each is drawn."""

    torque_gain: float = 0.0
    joint_friction: float = 0.0
    payload: float = 0.0
    delay_steps: int = 0
    joint_speed_noise: float = 0.0
    target_noise: float = 0.0
    target_speed_noise: float = 0.0
    target_offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Workcell:
    """All that simulation, training and scoring need to know of a cell, in SI units."""

    cell: Cell
    """The file that it came from, for storing and for the settings that have no unit."""
    robot: Robot
    gripper: Gripper
    bottle: Bottle
    socket: Socket
    belt: Belt
    obstacles: tuple[Obstacle, ...]
    imperfections: Imperfections
    actuator: ActuatorModel | None
    home: Float[np.ndarray, " joints"]
    start_noise: float
    steps: int
    control_step: float
    contact: bool
    """Whether the bottle and the socket push on each other in training."""
    state_noise: float
    """What training adds to each joint's speed in one control step, as a standard deviation."""

    @property
    def duration(self) -> float:
        """The length of an episode."""
        return self.steps * self.control_step

    @functools.cached_property
    def arm(self) -> Arm:
        """The compiled robot with its tool. Raises `CellError` if the robot cannot be used."""
        spec = arm_spec(self.robot, self.gripper, self.bottle, self.actuator)
        return make_arm(self.robot, spec.compile(), self.home)


def make_workcell(cell: Cell) -> Workcell:
    """Converts a cell, and reads any file that it names and does not yet carry."""
    cell = with_all_files(cell)
    robot, tool, bottle, socket = cell.robot, cell.tool, cell.bottle, cell.socket
    sizes = cell.imperfections
    # The setting is for 10 ms. A random walk grows with the square root of time.
    state_noise = math.radians(cell.training.state_noise_deg_s) * (cell.control_step / 0.01) ** 0.5
    return Workcell(
        cell=cell,
        robot=Robot(
            *(robot.model, robot.calibration, robot.flange, robot.armature_kg_m2),
            speed_limit=robot.speed_limit_deg_s and tuple(np.radians(robot.speed_limit_deg_s)),
            torque_limit=robot.torque_limit_nm,
        ),
        gripper=Gripper(tool.mass_kg, tool.center_of_mass_mm / 1000, tool.length_mm / 1000),
        bottle=Bottle(bottle.mass_kg, bottle.diameter_mm / 2000, bottle.height_mm / 1000),
        socket=Socket(
            position=np.array(socket.position_mm) / 1000,
            spread=np.array(socket.spread_mm) / 1000,
            clearance=socket.clearance_mm / 1000,
            depth=socket.depth_mm / 1000,
            bore_radius=cell.bore_radius,
            outer_radius=cell.outer_radius,
            lead_in=lead_in_points(socket) / 1000,
            chamfer=socket.chamfer_mm / 1000,
            shaped=socket.lead_in is not None,
        ),
        belt=Belt(_belt_axes(cell.conveyor), cell.belt_velocities),
        obstacles=tuple(_obstacle(*each) for each in enumerate(cell.obstacles)),
        imperfections=Imperfections(
            *(sizes.torque_gain, sizes.joint_friction, sizes.payload_kg, sizes.delay_steps),
            joint_speed_noise=math.radians(sizes.joint_speed_noise_deg_s),
            target_noise=sizes.target_noise_mm / 1000,
            target_speed_noise=sizes.target_speed_noise_mm_s / 1000,
            target_offset=sizes.target_offset_mm / 1000,
        ),
        actuator=fitted_actuator(robot.actuator),
        home=cell.home,
        start_noise=math.radians(robot.start_noise_deg),
        steps=cell.motion.steps,
        control_step=cell.control_step,
        contact=cell.trains_with_contact,
        state_noise=state_noise,
    )


def _belt_axes(conveyor: ConveyorTable | None) -> Float[np.ndarray, "3 3"]:
    heading = math.atan2(*conveyor.direction[1::-1]) if conveyor else 0.0
    cosine, sine = round(math.cos(heading), 15), round(math.sin(heading), 15)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def _obstacle(index: int, table: ObstacleTable) -> Obstacle:
    named, across = f'obstacle "{table.name}"' if table.name else table.shape, table.diameter_mm
    # Rounding leaves exact zeros, which keep the generated code small.
    pose = from_angles(np.array(table.position_mm) / 1000, np.radians(table.rotation_deg)).round(14)
    half = np.array(table.size_mm or (across, across, table.height_mm or across)) / 2000
    return Obstacle(f"{named} (obstacles[{index}])", table.shape, pose, half)
