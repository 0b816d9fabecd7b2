"""A cell in SI units, converted once from the units of its file.

Positions are in the cell frame, which is the base frame rotated about x so that z points up.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.cell.file.actuator import fitted_actuator
from mjx_insert.cell.file.lead_in import lead_in_points
from mjx_insert.cell.file.reading import with_all_files
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.file.settings import LossTable, TolerancesTable, TrainingTable
from mjx_insert.cell.file.tables import ObstacleTable, RobotTable, ServoTable
from mjx_insert.cell.randomization import Imperfections, convert_imperfections
from mjx_insert.errors import CellError
from mjx_insert.robot.arm import Arm, make_arm, mass_matrix
from mjx_insert.robot.description import MOUNTS, Bottle, Gripper, Robot
from mjx_insert.robot.gears import Gears
from mjx_insert.robot.poses import Pose, pose_from_rpy
from mjx_insert.robot.spec import broadcast_to_joints
from mjx_insert.robot.tool import arm_spec

KEEP_OUT = 0.1
"""The radius around the seat, in metres, within which the tool must stay up after its retreat."""

TARGET_ACCELERATION = 40.0
"""The most that a controller accelerates a joint's targets, in rad/s²."""

_STATE_NOISE_STEP = 0.01  # the step in s for which `training.state_noise_deg_s` is given
_LEAST_ROTOR = 1e-3  # the smallest rotor inertia in kg m² that can drive a flexible gear
# What the base is bolted to, in the base frame. A wall and a ceiling are slabs 4 m across.
_PEDESTAL = ObstacleTable(
    name="pedestal", shape="cylinder", position_mm=(0, 0, -1001), diameter_mm=200, height_mm=2000
)
_SLAB = ObstacleTable(shape="box", position_mm=(0, 0, -101), size_mm=(4000, 4000, 200))


class Socket(NamedTuple):
    """An upright bore, in metres. Its seat is where the middle of the bottle's base must end."""

    position: Float[np.ndarray, "3"]
    """The seat's position at the centre of the pick-up zone, in metres in the cell frame."""
    spread: Float[np.ndarray, "3"]
    """Half the size of the pick-up zone along each axis of the cell frame, in metres."""
    clearance: float
    """The gap between a centred bottle and the bore on each side, in metres."""
    depth: float
    """The distance from the mouth down to the seat, in metres."""
    bore_radius: float
    """The radius of the smallest circle around the bore, in metres."""
    outer_radius: float
    """The radius of the smallest circle around the socket, in metres."""
    lead_in: Float[np.ndarray, "points 2"]
    """The lead-in's profile from the bore up to the mouth, in metres.

    Each row is a distance outside the bore and a depth below the mouth.
    """
    chamfer: float
    """The distance by which the mouth reaches outside the bore, in metres."""
    shaped: bool
    """Whether the lead-in comes from a file, and is not a plain chamfer."""
    yaw: tuple[float, float] | None = None
    """The range of the socket's yaw in radians, or None if the bottle's yaw does not matter."""
    yaw_period: float = math.pi
    """The period of the socket's rotational symmetry in radians: π, or π/2 if square or round."""


class Belt(NamedTuple):
    """The conveyor. A stationary socket has a belt of zero speed, with the cell frame's axes."""

    axes: Float[np.ndarray, "3 3"]
    """The unit vectors along the belt, across it and up, as columns in the cell frame."""
    velocities: Float[np.ndarray, "2 3"]
    """The slowest and the fastest velocity at the start of an episode, in m/s."""
    acceleration: float = 0.0
    """The largest rate at which the speed ramps up or down, in m/s²."""
    ripple: float = 0.0
    """The amplitude of the speed's ripple, as a fraction of the starting speed."""
    pitch: tuple[float, float] | None = None
    """The lowest and the highest distance between two sockets' centres, in metres.

    It is None if no neighbouring sockets are simulated: without a conveyor, or in a cell that has
    neither `[cycle]` nor `conveyor.pitch_mm`.
    """
    exists: bool = False
    """Whether the cell has a conveyor at all."""
    stop_chance: float = 0.0
    """The fraction of the episodes in which the belt stops, or restarts from rest."""
    ramp: tuple[float, float] = (0.4, 0.8)
    """The shortest and the longest time in which the belt stops or restarts, in seconds."""
    stand: tuple[float, float] = (2.0, 4.0)
    """The shortest and the longest time for which a stopped belt stands, in seconds."""
    run: tuple[float, float] | None = None
    """The range of the time between two stops in seconds, or None if the cell does not state it."""

    @property
    def speeds(self) -> tuple[float, float]:
        """The lowest and the highest speed at the start of an episode, in m/s."""
        slowest, fastest = np.linalg.norm(self.velocities, axis=1).tolist()
        return slowest, fastest

    @property
    def uneven(self) -> bool:
        """Whether the belt's speed changes within an episode."""
        return bool(self.acceleration or self.ripple or self.stop_chance)

    @property
    def stop_acceleration(self) -> float:
        """The steepest slope of a stop or a restart in m/s², or zero if the belt never stops."""
        return max(self.speeds) / min(self.ramp) if self.stop_chance else 0.0


class Tray(NamedTuple):
    """The tray or the nest from which the arm takes its bottles. `cell.tray` has its geometry."""

    origin: Float[np.ndarray, "3"]
    """The position of the bottle's base in the first slot, in metres in the cell frame."""
    shape: tuple[int, int]
    """The number of slots along the cell frame's x and y axes."""
    pitch: Float[np.ndarray, "2"]
    """The signed distance from each slot to the next along those axes, in metres."""
    yaw: float | None
    """The yaw of every bottle in radians, or None if any will do. See `episodes.pick_yaw`."""
    depth: float
    """The distance from the tray's top down to a bottle's base, in metres."""
    clearance: float
    """The gap between a centred bottle and its pocket on each side, in metres."""
    grip_steps: int
    """The number of control steps in which the gripper closes."""
    empty_chance: float = 0.0
    """The probability that a slot of a new tray is empty."""
    change_time: float = 0.0
    """The time from the request for a new tray until it is in place, in seconds."""

    @property
    def slots(self) -> Float[np.ndarray, "slots 3"]:
        """The base of the bottle in each slot, in metres. Slot (i, j) is row `i * shape[1] + j`."""
        rows, columns = np.indices(self.shape).reshape(2, -1) * self.pitch[:, None]
        return self.origin + np.column_stack([rows, columns, 0 * rows])


class ServoSettings(NamedTuple):
    """The arm's own position control."""

    lag: tuple[float, float]
    """The range of the lag of the servo's filter, in seconds."""
    bandwidth: float
    """The bandwidth of each joint's loop, in rad/s."""


class Cycle(NamedTuple):
    """The release and the return, which follow the insertion."""

    release_steps: int
    """The number of control steps in which the gripper opens."""
    return_steps: int
    """The number of control steps in which the arm returns home, or to the next slot."""
    retreat: float
    """The height by which the open gripper must rise before it moves aside, in metres."""
    jaw_clearance: float
    """The gap between the open jaws and the bottle, in metres."""
    jaw_thickness: float = 0.0
    """The thickness of each jaw, in metres."""


class Camera(NamedTuple):
    """The camera's frame rate and dropouts. Without one, every control step has a new image."""

    rate: float
    """The frame rate, in Hz."""
    dropout: float
    """The probability that an image is lost."""


class Obstacle(NamedTuple):
    """A fixed solid that nothing may touch."""

    label: str
    """The obstacle's name in a message."""
    shape: str
    """One of "box", "cylinder" and "sphere"."""
    pose: Pose
    """The obstacle's pose in the cell frame, as a homogeneous transform in metres."""
    half: Float[np.ndarray, "3"]
    """Half the solid's extent along each of its own axes, in metres."""
    is_mount: bool = False
    """Whether the solid is what the arm is bolted to, and not one of the file's `obstacles`."""

    @property
    def size(self) -> Float[np.ndarray, "3"]:
        """The size that MuJoCo gives a geom of this shape, in metres."""
        return self.half[[0, 2, 1]] if self.shape == "cylinder" else self.half


class Tolerances(NamedTuple):
    """The tolerances that a controller must meet to pass, in SI units."""

    error: float
    """The largest mean distance from the seat, in metres."""
    yaw: float
    """The largest mean error of yaw, in radians."""
    seated: float
    """The minimum fraction of episodes that must end seated, and in a cycle retreat and return."""
    touch: bool
    """Whether the bottle may touch the socket."""
    force: float | None
    """The largest 95th percentile of the peak force on the socket in N, if there is a limit."""


@dataclasses.dataclass(frozen=True, eq=False)
class Workcell:
    """All that simulation, training and scoring need to know of a cell, in SI units."""

    cell: Cell
    """The cell in its file's units, to store it, to derive another from it or to quote a key."""
    robot: Robot
    gear_stiffness: tuple[float, ...]
    """The gears' stiffness in N m/rad: one value for all joints, or one each. Zero is rigid."""
    gripper: Gripper
    bottle: Bottle
    socket: Socket
    belt: Belt
    tray: Tray | None
    """The tray or the nest, or None if each bottle is handed to the gripper at home."""
    obstacles: tuple[Obstacle, ...]
    """The file's obstacles, and then whatever the arm is mounted on."""
    imperfections: Imperfections
    actuator: ActuatorModel | None
    """The model of the drives that was fitted to logs, if the cell has one."""
    home: Float[np.ndarray, " joints"]
    """The joint angles at the centre of the start poses, in radians."""
    start_noise: float
    """The largest offset of a joint's starting angle from `home`, in radians."""
    steps: int
    """The number of control steps until the bottle is seated."""
    control_step: float
    """The time from one command to the next, in seconds."""
    servo: ServoSettings | None
    """The arm's position control, or None for an arm that takes torques."""
    cycle: Cycle | None
    camera: Camera | None
    tool_speed_limit: float | None
    """The speed limit of the bottle's base in m/s, or None if there is no limit."""
    tolerances: Tolerances
    training: TrainingTable
    """The `[training]` table as in the file. Use `contact` and `state_noise` for those two keys."""
    contact: bool
    """Whether the bottle and the socket push on each other in training."""
    state_noise: float
    """The standard deviation of training's noise on each joint's speed per step, in rad/s."""
    loss: LossTable
    """The weight of every built-in loss term."""
    loss_weights: Mapping[str, float]
    """The weights of the built-in loss terms that this cell trains with, by name."""

    def __getstate__(self) -> dict[str, object]:
        """Return the fields alone, so that no compiled model travels to a worker process."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def duration(self) -> float:
        """The time at which the bottle is seated, in seconds."""
        return self.steps * self.control_step

    @property
    def held_steps(self) -> int:
        """The number of control steps until the gripper has let go."""
        return self.steps + (self.cycle.release_steps if self.cycle else 0)

    @property
    def release_time(self) -> float:
        """The time at which the gripper has let go, in seconds."""
        return self.held_steps * self.control_step

    @property
    def gripper_time(self) -> float:
        """The time in seconds that the gripper takes to open, and without a tray to close."""
        return self.release_time - self.duration

    @property
    def returned_steps(self) -> int:
        """The number of control steps until the arm is at home, or at the next slot."""
        return self.held_steps + (self.cycle.return_steps if self.cycle else 0)

    @property
    def grip_time(self) -> float:
        """The time at which the gripper begins to close on the next bottle, in seconds."""
        return self.returned_steps * self.control_step

    @property
    def cycle_steps(self) -> int:
        """The number of control steps in a whole episode, with the grip if there is a tray."""
        return self.returned_steps + (self.tray.grip_steps if self.tray else 0)

    @property
    def cycle_time(self) -> float:
        """The length of a whole episode, in seconds."""
        return self.cycle_steps * self.control_step

    @property
    def delay(self) -> tuple[float, float]:
        """The shortest and the longest time from reading the state until its command acts, in s."""
        whole_steps = self.imperfections.delay_steps * self.control_step
        return self.imperfections.delay or (whole_steps, whole_steps)

    @property
    def latency(self) -> tuple[float, float]:
        """The shortest and the longest total latency of the arm, in seconds.

        The latency is `delay`, plus the servo's lag and one control step if the arm has a servo.
        """
        lag = np.add(self.servo.lag, self.control_step) if self.servo else np.zeros(2)
        least, most = self.delay + lag
        return least, most

    @property
    def socket_pitch(self) -> tuple[float, float] | None:
        """The range of the distance between sockets in metres, or None without a conveyor.

        Unlike `belt.pitch`, it is also given for a cell that simulates no neighbouring sockets.
        """
        nose_to_tail = 2 * self.socket.outer_radius
        return (self.belt.pitch or (nose_to_tail, nose_to_tail)) if self.belt.exists else None

    @property
    def mount(self) -> Float[np.ndarray, "3 3"]:
        """The rotation that takes vectors from the base frame to the cell frame."""
        return MOUNTS[self.robot.mount]

    @property
    def hangs(self) -> bool:
        """Whether the arm is on a wall or a ceiling, so the base frame is not the cell frame."""
        return self.robot.mount in ("wall", "ceiling")

    @functools.cached_property
    def arm(self) -> Arm:
        """The compiled robot with its tool. Access raises `CellError` for an unusable robot."""
        spec = arm_spec(self.robot, self.gripper, self.bottle, self.actuator)
        return make_arm(self.robot, spec.compile(), self.home)

    @functools.cached_property
    def gears(self) -> Gears:
        """The arm's gears. Reading them raises `CellError` for one that cannot be simulated."""
        model = self.arm.model
        gears = Gears(broadcast_to_joints(model, self.gear_stiffness, "robot.stiffness_nm_rad"))
        for joint in gears.flexible:
            name = self.arm.joint_names[joint]
            if model.dof_armature[joint] < _LEAST_ROTOR:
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
        """Each servo's stiffness in N m/rad and damping in N m s/rad, or zeros without a servo."""
        if self.actuator and (drive := self.actuator.motor.drive).servo:
            return np.array([drive.gain, drive.servo.damping])
        bandwidth = self.servo.bandwidth if self.servo else 0.0
        inertia = mass_matrix(self.arm, self.home).diagonal()
        return np.outer([bandwidth**2, 2 * bandwidth], inertia)


def make_workcell(cell: Cell) -> Workcell:
    """Convert a cell to SI units, and read any file that it names and does not yet carry.

    Call this once where a cell enters the library, or where a changed cell is derived. To check
    that the arm can do the job too, call `load_workcell`.
    """
    cell = with_all_files(cell)
    robot = cell.robot
    tool = cell.tool
    bottle = cell.bottle
    # A random walk grows with the square root of time.
    noise_scale = (cell.control_step / _STATE_NOISE_STEP) ** 0.5
    workcell = Workcell(
        cell=cell,
        robot=_convert_robot(robot),
        gear_stiffness=(0.0,) if robot.stiffness_nm_rad is None else robot.stiffness_nm_rad,
        gripper=Gripper(tool.mass_kg, tool.center_of_mass_mm / 1000, tool.length_mm / 1000),
        bottle=Bottle(
            bottle.mass_kg,
            bottle.radius_mm / 1000,
            bottle.height_mm / 1000,
            _scale_pair(bottle.core_mm, 0.001),
        ),
        socket=_convert_socket(cell),
        belt=_convert_belt(cell),
        tray=_convert_tray(cell),
        obstacles=_convert_obstacles(cell),
        imperfections=convert_imperfections(cell.imperfections),
        actuator=fitted_actuator(robot.actuator),
        home=cell.home,
        start_noise=math.radians(robot.start_noise_deg),
        steps=cell.motion.steps,
        control_step=cell.control_step,
        servo=_convert_servo(cell),
        cycle=_convert_cycle(cell),
        camera=Camera(cell.camera.rate_hz, cell.camera.dropout) if cell.camera else None,
        tool_speed_limit=(robot.tool_speed_limit_mm_s or 0) / 1000 or None,
        tolerances=_convert_tolerances(cell.tolerances),
        training=cell.training,
        contact=cell.trains_with_contact,
        state_noise=math.radians(cell.training.state_noise_deg_s) * noise_scale,
        loss=cell.loss,
        loss_weights=cell.loss_weights,
    )
    return _with_fitted_timing(workcell)


def reuse_workcell(workcell: Workcell, cell: Cell) -> Workcell:
    """Return `workcell` if `cell` equals its cell, and otherwise a new workcell for `cell`.

    Reuse keeps the compiled arm and the cached poses. A key that was left to its default counts as
    different from one set to the same value, since a resumed run fills in only the former.
    """
    old = workcell.cell
    same = cell == old and cell.model_dump(exclude_unset=True) == old.model_dump(exclude_unset=True)
    return workcell if same else make_workcell(cell)


def _scale_pair(pair: tuple[float, float], factor: float) -> tuple[float, float]:
    first, second = pair
    return factor * first, factor * second


def _convert_robot(table: RobotTable) -> Robot:
    armature = table.armature_kg_m2
    return Robot(
        table.model,
        table.calibration,
        table.flange,
        armature=None if armature is None else tuple(np.atleast_1d(armature).tolist()),
        speed_limit=table.speed_limit_deg_s and tuple(np.radians(table.speed_limit_deg_s)),
        torque_limit=table.torque_limit_nm,
        viscous_friction=table.viscous_friction_nm_s_rad,
        mount=table.mount,
    )


def _convert_socket(cell: Cell) -> Socket:
    table = cell.socket
    mount = MOUNTS[cell.robot.mount]
    half_length, half_width = cell.bottle.core_mm
    yaw = cell.yaw_range_deg
    return Socket(
        position=mount @ table.position_mm / 1000,
        spread=abs(mount) @ table.spread_mm / 1000,
        clearance=table.clearance_mm / 1000,
        depth=table.depth_mm / 1000,
        bore_radius=cell.bore_radius,
        outer_radius=cell.outer_radius,
        lead_in=lead_in_points(table) / 1000,
        chamfer=table.chamfer_mm / 1000,
        shaped=table.lead_in is not None,
        yaw=yaw and _scale_pair(yaw, math.pi / 180),
        yaw_period=math.pi / 2 if half_length == half_width else math.pi,
    )


def _convert_belt(cell: Cell) -> Belt:
    mount = MOUNTS[cell.robot.mount]
    conveyor = cell.conveyor
    x, y, _ = mount @ conveyor.direction if conveyor else (1.0, 0.0, 0.0)
    heading = math.atan2(y, x)
    cosine = round(math.cos(heading), 15)
    sine = round(math.sin(heading), 15)
    axes = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
    velocities = cell.belt_velocities @ mount.T
    if conveyor is None:
        return Belt(axes, velocities)
    return Belt(
        axes,
        velocities,
        acceleration=conveyor.acceleration_mm_s2 / 1000,
        ripple=conveyor.ripple,
        pitch=cell.socket_pitch if cell.cycle or conveyor.pitch_mm else None,
        exists=True,
        stop_chance=conveyor.stop_chance,
        ramp=_scale_pair(conveyor.ramp_ms, 0.001),
        stand=conveyor.stand_s,
        run=conveyor.run_s,
    )


def _convert_tray(cell: Cell) -> Tray | None:
    table = cell.pick
    if table is None:
        return None
    mount = MOUNTS[cell.robot.mount]
    # The rows run along the base's x axis and its other level axis, which a mount may reverse.
    signs = mount[:2].sum(axis=1)
    yaw_deg = 0.0 if table.yaw_deg is None and cell.bottle.size_mm else table.yaw_deg
    return Tray(
        origin=mount @ table.position_mm / 1000,
        shape=table.slots,
        pitch=signs * table.pitch_mm / 1000,
        yaw=None if yaw_deg is None else math.radians(yaw_deg),
        depth=table.depth_mm / 1000,
        clearance=table.clearance_mm / 1000,
        grip_steps=cell.steps_in(table.grip_ms),
        empty_chance=table.empty_chance,
        change_time=table.change_s,
    )


def _convert_servo(cell: Cell) -> ServoSettings | None:
    if cell.robot.interface != "position":
        return None
    table = cell.servo or ServoTable()
    return ServoSettings(_scale_pair(table.lag_ms, 0.001), math.tau * table.bandwidth_hz)


def _convert_cycle(cell: Cell) -> Cycle | None:
    table = cell.cycle
    if table is None:
        return None
    return Cycle(
        release_steps=cell.steps_in(table.release_ms),
        return_steps=cell.steps_in(table.return_ms),
        retreat=0.001 * table.retreat_mm,
        jaw_clearance=0.001 * table.jaw_clearance_mm,
        jaw_thickness=0.001 * cell.tool.jaw_thickness_mm,
    )


def _convert_tolerances(table: TolerancesTable) -> Tolerances:
    return Tolerances(
        error=table.error_mm / 1000,
        yaw=math.radians(table.yaw_deg),
        seated=table.seated,
        touch=table.touch,
        force=table.force_n,
    )


def _convert_obstacles(cell: Cell) -> tuple[Obstacle, ...]:
    mount = cell.robot.mount
    obstacles = []
    for index, table in enumerate(cell.obstacles):
        name = f'obstacle "{table.name}"' if table.name else table.shape
        obstacles.append(_convert_obstacle(f"{name} (obstacles[{index}])", table, MOUNTS[mount]))
    if mount != "floor":
        table = _PEDESTAL if mount == "pedestal" else _SLAB
        solid = _convert_obstacle(f"{mount} (robot.mount)", table, MOUNTS[mount])
        obstacles.append(solid._replace(is_mount=True))
    return tuple(obstacles)


def _convert_obstacle(
    label: str, table: ObstacleTable, mount: Float[np.ndarray, "3 3"]
) -> Obstacle:
    pose = pose_from_rpy(np.array(table.position_mm) / 1000, np.radians(table.rotation_deg))
    pose[:3] = mount @ pose[:3]
    diameter = table.diameter_mm
    half = np.array(table.size_mm or (diameter, diameter, table.height_mm or diameter)) / 2000
    # Rounding leaves exact zeros, which keep the generated code small.
    return Obstacle(label, table.shape, pose.round(14), half)


def _with_fitted_timing(workcell: Workcell) -> Workcell:
    """Return the workcell with the delay and the lag of any servo that was fitted to commands."""
    model = workcell.actuator
    if workcell.servo is None or model is None or model.set_points:
        return workcell
    drive = model.motor.drive
    if drive.timing is None:
        return workcell
    # Viscous friction makes a joint trail its reference by viscous / gain seconds, like a lag.
    lag = float((drive.timing.lag + drive.viscous / drive.gain).mean())
    delay = float(drive.timing.delay.mean())
    return dataclasses.replace(
        workcell,
        imperfections=workcell.imperfections._replace(delay=(delay, delay), delay_steps=0),
        servo=workcell.servo._replace(lag=(lag, lag)),
    )
