"""A cell in SI units, converted once from the units of its file.

Positions are in the cell frame, which is the base frame turned about its x axis until z points up.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.cell.actuator import fitted_actuator
from mjx_insert.cell.lead_in import lead_in_points
from mjx_insert.cell.reading import with_all_files
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.tables import ObstacleTable, ServoTable
from mjx_insert.errors import CellError
from mjx_insert.robot.arm import Arm, make_arm, mass_matrix
from mjx_insert.robot.description import MOUNTS, Bottle, Gripper, Robot
from mjx_insert.robot.gears import Gears
from mjx_insert.robot.poses import Pose, pose_from_rpy
from mjx_insert.robot.spec import broadcast_to_joints
from mjx_insert.robot.tool import arm_spec

KEEP_OUT = 0.1  # m around the seat, in which a tool that has risen may not come down

# What the base is bolted to, in the base frame. A wall and a ceiling are slabs 4 m across.
_PEDESTAL = ObstacleTable(
    name="pedestal", shape="cylinder", position_mm=(0, 0, -1001), diameter_mm=200, height_mm=2000
)
_SLAB = ObstacleTable(shape="box", position_mm=(0, 0, -101), size_mm=(4000, 4000, 200))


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
    """This and the next are of the smallest circles around the outlines."""
    outer_radius: float
    lead_in: Float[np.ndarray, "points 2"]
    """From the bore up to the mouth: the distance outside the bore, and below the mouth."""
    chamfer: float
    """The width of the lead-in."""
    shaped: bool
    """Whether the lead-in comes from a file, and is not a plain chamfer."""
    yaw: tuple[float, float] | None = None
    """The range of its turn about the vertical. None if the bottle's turn does not matter."""
    yaw_period: float = math.pi
    """The turn that gives the same pose again."""


class Belt(NamedTuple):
    """A socket that stands still is on a belt of zero speed, with the base's axes."""

    axes: Float[np.ndarray, "3 3"]
    """As columns: along the belt, across it and up."""
    velocities: Float[np.ndarray, "2 3"]
    """The slowest and the fastest, at the start of an episode."""
    acceleration: float = 0.0
    ripple: float = 0.0
    pitch: tuple[float, float] | None = None
    """The lowest and the highest distance between two sockets' centres, in metres.

    It is None where the socket has no neighbours: with no conveyor, or in a lone insertion whose
    file gives no `pitch_mm`.
    """

    @property
    def uneven(self) -> bool:
        """Whether its speed changes within an episode."""
        return bool(self.acceleration or self.ripple)


class Servo(NamedTuple):
    """The arm's own position control."""

    lag: tuple[float, float]
    """The range of its filter's lag."""
    bandwidth: float
    """Of each joint's loop, in rad/s."""


class Cycle(NamedTuple):
    """What follows the insertion."""

    release_steps: int
    return_steps: int
    retreat: float
    jaw_clearance: float


class Camera(NamedTuple):
    """A camera that is slower than the controller."""

    rate: float
    dropout: float


class Obstacle(NamedTuple):
    """A fixed solid that nothing may touch."""

    label: str
    """What to call it in a message."""
    shape: str
    pose: Pose
    """Its centre and its axes."""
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
    armature: float = 0.0
    stiffness: float = 0.0
    delay: tuple[float, float] | None = None
    """A range in seconds, in place of `delay_steps`."""
    target_yaw_noise: float = 0.0
    grasp_offset: float = 0.0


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
    """Until the bottle is seated."""
    control_step: float
    contact: bool
    """Whether the bottle and the socket push on each other in training."""
    state_noise: float
    """What training adds to each joint's speed in one control step, as a standard deviation."""
    servo: Servo | None
    """None for an arm that takes torques."""
    cycle: Cycle | None
    camera: Camera | None
    tool_speed_limit: float | None

    @property
    def duration(self) -> float:
        """When the bottle is seated."""
        return self.steps * self.control_step

    @property
    def held_steps(self) -> int:
        """The steps until the gripper has let go."""
        return self.steps + (self.cycle.release_steps if self.cycle else 0)

    @property
    def release_time(self) -> float:
        """When the gripper has let go."""
        return self.held_steps * self.control_step

    @property
    def gripper_time(self) -> float:
        """The time that the gripper takes to open or to close, in seconds."""
        return self.release_time - self.duration

    @property
    def cycle_steps(self) -> int:
        """The steps of a whole episode."""
        return self.held_steps + (self.cycle.return_steps if self.cycle else 0)

    @property
    def cycle_time(self) -> float:
        """The length of a whole episode."""
        return self.cycle_steps * self.control_step

    @property
    def delay(self) -> tuple[float, float]:
        """The shortest and the longest time from reading the state until its command acts."""
        whole = self.imperfections.delay_steps * self.control_step
        return self.imperfections.delay or (whole, whole)

    @property
    def latency(self) -> tuple[float, float]:
        """The least and the most by which the arm trails its commands."""
        lag = np.add(self.servo.lag, self.control_step) if self.servo else np.zeros(2)
        return self.delay[0] + lag[0], self.delay[1] + lag[1]

    @property
    def mount(self) -> Float[np.ndarray, "3 3"]:
        """Takes vectors from the base frame to the cell frame."""
        return MOUNTS[self.robot.mount]

    @property
    def hangs(self) -> bool:
        """Whether the base frame differs from the cell frame."""
        return self.robot.mount in ("wall", "ceiling")

    @functools.cached_property
    def gears(self) -> Gears:
        """Raises `CellError` for a gear that cannot be simulated."""
        model, given = self.arm.model, self.cell.robot.stiffness_nm_rad
        given = (0.0,) if given is None else given
        gears = Gears(broadcast_to_joints(model, given, "robot.stiffness_nm_rad"))
        for joint in gears.flexible:
            name = self.arm.joint_names[joint]
            if model.dof_armature[joint] < 1e-3:
                raise CellError(
                    f"robot.stiffness_nm_rad gives {name} a gear, and it has no rotor to drive "
                    "that. Give it robot.armature_kg_m2, or a stiffness of 0 for a rigid joint."
                )
            if model.body_jntnum[model.jnt_bodyid[joint]] > 1:
                raise CellError(
                    f"robot.stiffness_nm_rad gives {name} a gear, and that joint shares its body "
                    "with another. Give it a body of its own, or a stiffness of 0."
                )
        return gears

    @functools.cached_property
    def servo_gains(self) -> Float[np.ndarray, "2 joints"]:
        """The stiffness and the damping of each joint's servo. Zero for an arm with none."""
        if self.actuator and (drive := self.actuator.motor.drive).servo:
            return np.array([drive.gain, drive.servo.damping])
        rate = self.servo.bandwidth if self.servo else 0.0
        return np.outer([rate**2, 2 * rate], mass_matrix(self.arm, self.home).diagonal())

    @functools.cached_property
    def arm(self) -> Arm:
        """The compiled robot with its tool. Raises `CellError` if the robot cannot be used."""
        spec = arm_spec(self.robot, self.gripper, self.bottle, self.actuator)
        return make_arm(self.robot, spec.compile(), self.home)


def make_workcell(cell: Cell) -> Workcell:
    """Converts a cell, and reads any file that it names and does not yet carry."""
    cell = with_all_files(cell)
    robot, tool, bottle, socket = cell.robot, cell.tool, cell.bottle, cell.socket
    sizes, mount = cell.imperfections, MOUNTS[robot.mount]
    armature, servo = robot.armature_kg_m2, cell.servo or ServoTable()
    square = bottle.core_mm[0] == bottle.core_mm[1]
    yaw = cell.yaw_range_deg
    # The setting is for 10 ms. A random walk grows with the square root of time.
    state_noise = math.radians(cell.training.state_noise_deg_s) * (cell.control_step / 0.01) ** 0.5
    workcell = Workcell(
        cell=cell,
        robot=Robot(
            *(robot.model, robot.calibration, robot.flange),
            armature=None if armature is None else tuple(np.atleast_1d(armature).tolist()),
            speed_limit=robot.speed_limit_deg_s and tuple(np.radians(robot.speed_limit_deg_s)),
            torque_limit=robot.torque_limit_nm,
            viscous_friction=robot.viscous_friction_nm_s_rad,
            mount=robot.mount,
        ),
        gripper=Gripper(tool.mass_kg, tool.center_of_mass_mm / 1000, tool.length_mm / 1000),
        bottle=Bottle(
            bottle.mass_kg,
            bottle.radius_mm / 1000,
            bottle.height_mm / 1000,
            _scaled(bottle.core_mm),
        ),
        socket=Socket(
            position=mount @ socket.position_mm / 1000,
            spread=abs(mount) @ socket.spread_mm / 1000,
            clearance=socket.clearance_mm / 1000,
            depth=socket.depth_mm / 1000,
            bore_radius=cell.bore_radius,
            outer_radius=cell.outer_radius,
            lead_in=lead_in_points(socket) / 1000,
            chamfer=socket.chamfer_mm / 1000,
            shaped=socket.lead_in is not None,
            yaw=yaw and _scaled(yaw, math.pi / 180),
            yaw_period=math.pi / 2 if square else math.pi,
        ),
        belt=_belt(cell),
        obstacles=_obstacles(cell),
        imperfections=Imperfections(
            *(sizes.torque_gain, sizes.joint_friction, sizes.payload_kg, sizes.delay_steps),
            joint_speed_noise=math.radians(sizes.joint_speed_noise_deg_s),
            target_noise=sizes.target_noise_mm / 1000,
            target_speed_noise=sizes.target_speed_noise_mm_s / 1000,
            target_offset=sizes.target_offset_mm / 1000,
            armature=sizes.armature,
            stiffness=sizes.stiffness,
            delay=sizes.delay_ms and _scaled(sizes.delay_ms),
            target_yaw_noise=math.radians(sizes.target_yaw_noise_deg),
            grasp_offset=sizes.grasp_offset_mm / 1000,
        ),
        actuator=fitted_actuator(robot.actuator),
        home=cell.home,
        start_noise=math.radians(robot.start_noise_deg),
        steps=cell.motion.steps,
        control_step=cell.control_step,
        contact=cell.trains_with_contact,
        state_noise=state_noise,
        servo=Servo(_scaled(servo.lag_ms), math.tau * servo.bandwidth_hz)
        if robot.interface == "position"
        else None,
        cycle=_cycle(cell),
        camera=Camera(cell.camera.rate_hz, cell.camera.dropout) if cell.camera else None,
        tool_speed_limit=(robot.tool_speed_limit_mm_s or 0) / 1000 or None,
    )
    return _with_fitted_timing(workcell)


def _with_fitted_timing(workcell: Workcell) -> Workcell:
    """A servo that was fitted to its commands replaces the cell's delay and lag with its own."""
    model = workcell.actuator
    if not (workcell.servo and model and (timing := model.motor.drive.timing)) or model.set_points:
        return workcell
    # Friction against its own speed makes a joint trail its reference, as a lag does.
    trailing = model.motor.drive.viscous / model.motor.drive.gain
    delay, lag = float(timing.delay.mean()), float((timing.lag + trailing).mean())
    sizes = workcell.imperfections._replace(delay=(delay, delay), delay_steps=0)
    return replace(workcell, imperfections=sizes, servo=workcell.servo._replace(lag=(lag, lag)))


def _scaled(pair: tuple[float, float], factor: float = 0.001) -> tuple[float, float]:
    return factor * pair[0], factor * pair[1]


def _cycle(cell: Cell) -> Cycle | None:
    if (table := cell.cycle) is None:
        return None
    steps = cell.steps_in(table.release_ms), cell.steps_in(table.return_ms)
    return Cycle(*steps, *_scaled((table.retreat_mm, table.jaw_clearance_mm)))


def _belt(cell: Cell) -> Belt:
    mount, conveyor = MOUNTS[cell.robot.mount], cell.conveyor
    heading = math.atan2(*(mount @ conveyor.direction)[1::-1]) if conveyor else 0.0
    cosine, sine = round(math.cos(heading), 15), round(math.sin(heading), 15)
    axes = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
    velocities = cell.belt_velocities @ mount.T
    if conveyor is None:
        return Belt(axes, velocities)
    pitch = cell.socket_pitch if cell.cycle or conveyor.pitch_mm else None
    return Belt(axes, velocities, conveyor.acceleration_mm_s2 / 1000, conveyor.ripple, pitch)


def _obstacles(cell: Cell) -> tuple[Obstacle, ...]:
    """The cell's own, and then what the arm is mounted on."""
    tables, mount = {}, cell.robot.mount
    for index, table in enumerate(cell.obstacles):
        named = f'obstacle "{table.name}"' if table.name else table.shape
        tables[f"{named} (obstacles[{index}])"] = table
    if mount != "floor":
        tables[f"{mount} (robot.mount)"] = _PEDESTAL if mount == "pedestal" else _SLAB
    return tuple(_obstacle(*each, MOUNTS[mount]) for each in tables.items())


def _obstacle(label: str, table: ObstacleTable, mount: Float[np.ndarray, "3 3"]) -> Obstacle:
    pose = pose_from_rpy(np.array(table.position_mm) / 1000, np.radians(table.rotation_deg))
    pose[:3], across = mount @ pose[:3], table.diameter_mm
    half = np.array(table.size_mm or (across, across, table.height_mm or across)) / 2000
    # Rounding leaves exact zeros, which keep the generated code small.
    return Obstacle(label, table.shape, pose.round(14), half)
