"""What a cell file holds. Field names are its keys and carry its units. See `workcell` for SI."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from jaxtyping import Float
from pydantic import AfterValidator, Field, StrictBool, StrictInt, field_validator, model_validator

from mjx_insert.cell.recipes import with_recipe
from mjx_insert.cell.units import Number, not_metres, not_percent, not_radians, one_or_more, within
from mjx_insert.robot.description import BUILT_IN_ARMATURE, BUILT_IN_ROBOTS
from mjx_insert.storage.formats import CELL_FORMAT
from mjx_insert.storage.sources import Bundle

MAX_BATCH_STEPS = 2_000_000
MAX_DELAY_STEPS = 20
MAX_OBSTACLES = 8  # bounds the size of the generated code

Coordinate = Annotated[Number, within(-5000, 5000, "mm")]
Spread = Annotated[Number, within(0.5, 1000, "mm", zero=True)]
BeltSpeed = Annotated[Number, within(3, 3000, "mm/s", zero=True)]
Weight = Annotated[Number, within(0, 1e6)]
Extent = Annotated[Number, within(1, 10_000, "mm")]
Angle = Annotated[Number, within(-360, 360, "degrees")]
JointSpeed = Annotated[Number, within(15, 3000, "degrees/s")]
JointTorque = Annotated[Number, within(0.01, 100_000, "N m")]
Name = Annotated[str, Field(min_length=1, max_length=1000)]
# Validation would turn a bundle into plain text.
_keep_bundle = pydantic.WrapValidator(lambda x, check: x if isinstance(x, Bundle) else check(x))
FileName = Annotated[Name, _keep_bundle]


class Table(pydantic.BaseModel):
    """One frozen table of a cell file."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")


class RobotTable(Table):
    model: FileName
    calibration: FileName | None = None
    actuator: FileName | None = None
    flange: Name | None = None
    home_deg: Annotated[tuple[Number, ...], AfterValidator(not_radians)]
    start_noise_deg: Annotated[Number, within(0, 45, "degrees")] = 3.0
    armature_kg_m2: Annotated[Number, within(0, 10, "kg m^2")] | None = None
    speed_limit_deg_s: Annotated[tuple[JointSpeed, ...], one_or_more] | None = None
    torque_limit_nm: Annotated[tuple[JointTorque, ...], one_or_more] | None = None

    @model_validator(mode="before")
    @classmethod
    def _built_in_armature(cls, keys: Any) -> Any:
        """Universal Robots publishes no rotor inertia. A user's robot file states its own."""
        built_in = isinstance(keys, dict) and keys.get("model") in BUILT_IN_ROBOTS
        return {"armature_kg_m2": BUILT_IN_ARMATURE} | keys if built_in else keys

    @property
    def label(self) -> str:
        """What to call the arm in a message."""
        return self.model if self.model in BUILT_IN_ROBOTS else "arm"


class ToolTable(Table):
    mass_kg: Annotated[Number, within(0.001, 50, "kg")]
    center_of_mass_mm: Annotated[Number, within(1, 1000, "mm", zero=True)]
    length_mm: Annotated[Number, within(10, 1000, "mm")]


class BottleTable(Table):
    diameter_mm: Annotated[Number, within(2, 400, "mm")]
    height_mm: Annotated[Number, within(5, 1000, "mm")]
    mass_kg: Annotated[Number, within(0.0001, 20, "kg")]


class SocketTable(Table):
    position_mm: Annotated[tuple[Coordinate, Coordinate, Coordinate], AfterValidator(not_metres)]
    spread_mm: tuple[Spread, Spread, Spread] = (0.0, 0.0, 0.0)
    clearance_mm: Annotated[Number, within(0.02, 50, "mm")]
    depth_mm: Annotated[Number, within(1, 500, "mm")]
    chamfer_mm: Annotated[Number, within(0.05, 50, "mm", zero=True)] = 2.0
    lead_in: FileName | None = None
    wall_mm: Annotated[Number, within(0.5, 200, "mm")] = 14.0

    @model_validator(mode="after")
    def _chamfer_fits(self) -> Self:
        for name, room in (("wall_mm", self.wall_mm), ("depth_mm", self.depth_mm)):
            if self.chamfer_mm > room:
                raise ValueError(
                    f"chamfer_mm = {self.chamfer_mm:g} does not fit in {name} = {room:g}. "
                    "Make the chamfer smaller"
                )
        return self


class MotionTable(Table):
    steps: Annotated[StrictInt, within(2, 1000)]
    step_ms: Annotated[Number, within(0.5, 50, "ms")]


class ConveyorTable(Table):
    direction: tuple[Number, Number, Number]
    speed_mm_s: tuple[BeltSpeed, BeltSpeed]

    @field_validator("direction")
    @classmethod
    def _level(cls, direction: tuple[float, ...]) -> tuple[float, ...]:
        if direction[2] != 0 or not 0 < math.hypot(*direction) < math.inf:
            raise ValueError("the belt is level, so give a horizontal direction such as [0, 1, 0]")
        return direction

    @field_validator("speed_mm_s")
    @classmethod
    def _ordered(cls, speeds: tuple[float, ...]) -> tuple[float, ...]:
        if speeds[0] > speeds[1]:
            raise ValueError("put the lowest speed first")
        return speeds


class ObstacleTable(Table):
    """A fixed solid that nothing may touch. Unrotated, a cylinder stands upright."""

    name: Name | None = None
    shape: Literal["box", "cylinder", "sphere"]
    position_mm: Annotated[tuple[Coordinate, Coordinate, Coordinate], AfterValidator(not_metres)]
    rotation_deg: tuple[Angle, Angle, Angle] = (0.0, 0.0, 0.0)
    size_mm: tuple[Extent, Extent, Extent] | None = None
    diameter_mm: Extent | None = None
    height_mm: Extent | None = None

    @model_validator(mode="after")
    def _sized(self) -> Self:
        sizes = {"box": ["size_mm"], "cylinder": ["diameter_mm", "height_mm"]}
        wanted = sizes.get(self.shape, ["diameter_mm"])
        given = [key for key in ("size_mm", "diameter_mm", "height_mm") if getattr(self, key)]
        if given != wanted:
            instead = f", in place of {' and '.join(given)}" if given else ""
            raise ValueError(f"give a {self.shape} its {' and '.join(wanted)}{instead}")
        return self


class ImperfectionsTable(Table):
    """How a real line differs. Each is drawn for each episode, and hidden from the controller."""

    torque_gain: Annotated[Number, not_percent, within(0, 0.9)] = 0.0
    joint_friction: Annotated[Number, not_percent, within(0, 0.5)] = 0.0
    payload_kg: Annotated[Number, within(0, 5, "kg")] = 0.0
    delay_steps: Annotated[StrictInt, within(0, MAX_DELAY_STEPS)] = 0
    joint_speed_noise_deg_s: Annotated[Number, within(0, 30, "degrees/s")] = 0.0
    target_noise_mm: Annotated[Number, within(0.005, 20, "mm", zero=True)] = 0.0
    target_speed_noise_mm_s: Annotated[Number, within(0.05, 200, "mm/s", zero=True)] = 0.0
    target_offset_mm: Annotated[Number, within(0.01, 50, "mm", zero=True)] = 0.0


class TolerancesTable(Table):
    """What a controller must reach to pass."""

    error_mm: Annotated[Number, within(0.001, 100, "mm")] = 0.5
    seated: Annotated[Number, within(0, 1)] = 1.0
    touch: StrictBool = False
    force_n: Annotated[Number, within(0, 1e6, "N")] | None = None


class TrainingTable(Table):
    recipe: Literal["default", "published"] = "default"
    seed: Annotated[StrictInt, within(0, 2**31 - 1)] = 0
    updates: Annotated[StrictInt, within(1, 1_000_000)] = 1000
    batch: Annotated[StrictInt, within(1, 65_536)] = 32
    learning_rate: Annotated[Number, within(1e-7, 1)] = 0.02
    hidden_units: tuple[Annotated[StrictInt, within(1, 2048)], ...] = (64, 64)
    inputs: Literal["errors", "raw"] = "errors"
    scheme: Literal["leapfrog", "mujoco"] = "leapfrog"
    state_noise_deg_s: Annotated[Number, within(0, 30, "degrees/s")] = 0.05
    contact: StrictBool | None = None
    command_noise: Annotated[Number, not_percent, within(0, 0.5)] = 0.025
    speed_share: Annotated[Number, not_percent, within(0.1, 1)] = 0.92

    @field_validator("hidden_units")
    @classmethod
    def _shallow(cls, units: tuple[int, ...]) -> tuple[int, ...]:
        if not 1 <= len(units) <= 8:
            raise ValueError("give the widths of 1 to 8 layers, such as [64, 64]")
        return units


class LossTable(Table):
    """The weight of each built-in loss term."""

    goal_position: Weight = 1.0
    goal_tilt: Weight = 3.5
    goal_velocity: Weight = 0.02
    start_state: Weight = 0.1
    smoothness: Weight = 0.1
    socket: Weight = 1.0
    belt: Weight = 1.0
    self_collision: Weight = 1.0
    obstacle: Weight = 1.0
    contact_force: Weight = 0.01
    landing_speed: Weight = 0.005
    joint_range: Weight = 0.2
    joint_speed: Weight = 0.2


class Cell(Table):
    """A robot cell, as `load_cell` reads it from a TOML file."""

    format: Annotated[StrictInt, within(1, CELL_FORMAT)] = CELL_FORMAT
    robot: RobotTable
    tool: ToolTable
    bottle: BottleTable
    socket: SocketTable
    motion: MotionTable
    conveyor: ConveyorTable | None = None
    obstacles: tuple[ObstacleTable, ...] = ()
    imperfections: ImperfectionsTable = ImperfectionsTable()
    tolerances: TolerancesTable = TolerancesTable()
    training: TrainingTable = TrainingTable()
    loss: LossTable = LossTable()

    _recipe = model_validator(mode="before")(with_recipe)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        height, length = self.bottle.height_mm, self.tool.length_mm
        if height > length:
            raise ValueError(
                f"bottle.height_mm = {height:g} is more than tool.length_mm = {length:g}, so the "
                "bottle would be inside the wrist. Measure length_mm from the flange to the "
                "bottle's base"
            )
        if self.socket.depth_mm >= height:
            raise ValueError(
                f"socket.depth_mm = {self.socket.depth_mm:g} swallows bottle.height_mm = "
                f"{height:g}, so the gripper would strike the socket. Use a shallower socket"
            )
        if self.tool.center_of_mass_mm > length:
            raise ValueError(
                f"tool.center_of_mass_mm = {self.tool.center_of_mass_mm:g} lies beyond "
                f"tool.length_mm = {length:g}. Measure both from the flange"
            )
        return self

    @model_validator(mode="after")
    def _imperfections_fit(self) -> Self:
        if (error := self.imperfections.payload_kg) > self.bottle.mass_kg:
            raise ValueError(
                f"imperfections.payload_kg = {error:g} is more than bottle.mass_kg = "
                f"{self.bottle.mass_kg:g}, so the bottle could weigh less than nothing. Give the "
                "middle of the bottle's masses as its mass_kg"
            )
        if (delay := self.imperfections.delay_steps) >= self.motion.steps:
            raise ValueError(
                f"imperfections.delay_steps = {delay} leaves no command time to act in "
                f"motion.steps = {self.motion.steps}. Add steps"
            )
        return self

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if len(self.obstacles) > MAX_OBSTACLES:
            raise ValueError(
                f"there are {len(self.obstacles)} obstacles, and the limit is {MAX_OBSTACLES}. "
                "Put one box around several, and leave out those beyond the arm's reach"
            )
        if (size := self.training.batch * self.motion.steps) > MAX_BATCH_STEPS:
            raise ValueError(
                f"training.batch x motion.steps is {size:,}, above the limit of "
                f"{MAX_BATCH_STEPS:,}. Use a smaller batch"
            )
        return self

    @property
    def home(self) -> Float[np.ndarray, " joints"]:
        """The middle of the start poses, in radians."""
        return np.radians(self.robot.home_deg)

    @property
    def control_step(self) -> float:
        """How long each torque is held, in seconds."""
        return self.motion.step_ms / 1000

    @property
    def duration(self) -> float:
        """The length of an episode, in seconds."""
        return self.motion.steps * self.control_step

    @property
    def trains_with_contact(self) -> bool:
        """Whether the bottle and the socket push on each other in training."""
        return self.tolerances.touch if self.training.contact is None else self.training.contact

    @property
    def bore_radius(self) -> float:
        """The socket's inner radius, in metres."""
        return (self.bottle.diameter_mm / 2 + self.socket.clearance_mm) / 1000

    @property
    def outer_radius(self) -> float:
        """The socket's outer radius, in metres."""
        return self.bore_radius + self.socket.wall_mm / 1000

    @property
    def belt_velocities(self) -> Float[np.ndarray, "2 3"]:
        """The slowest and the fastest velocity of the socket, in m/s."""
        if self.conveyor is None:
            return np.zeros((2, 3))
        direction = np.array(self.conveyor.direction) / math.hypot(*self.conveyor.direction)
        return np.outer(self.conveyor.speed_mm_s, direction) / 1000


# The names of the tables in release 0.1.
Robot, Tool, Bottle, Socket, Motion = RobotTable, ToolTable, BottleTable, SocketTable, MotionTable
Conveyor, Obstacle, Imperfections = ConveyorTable, ObstacleTable, ImperfectionsTable
Tolerances, Training, Loss = TolerancesTable, TrainingTable, LossTable
