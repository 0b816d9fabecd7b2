"""The tables of a cell file. Field names are its keys, and carry its units."""

import math
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import (
    AfterValidator,
    Field,
    ModelWrapValidatorHandler,
    StrictBool,
    StrictInt,
    field_validator,
    model_validator,
)

from mjx_insert.cell.units import (
    Number,
    not_metres,
    not_percent,
    not_radians,
    not_wrapped,
    one_or_each,
    one_or_more,
    rotation_not_radians,
    span,
    within,
    yaw_not_radians,
)
from mjx_insert.robot.description import BUILT_IN_ROBOTS, UR_ARMATURE, UR_TOOL_SPEED, Robot
from mjx_insert.storage.sources import Bundle

MAX_DELAY_STEPS = 20
MAKERS_KEYS = ("armature_kg_m2", "tool_speed_limit_mm_s")  # whose defaults are a built-in arm's

Coordinate = Annotated[Number, within(-5000, 5000, "mm")]
Spread = Annotated[Number, within(0.5, 1000, "mm", zero=True)]
BeltSpeed = Annotated[Number, within(3, 3000, "mm/s", zero=True)]
ToolSpeed = Annotated[Number, within(20, 20_000, "mm/s", zero=True)]
Weight = Annotated[Number, within(0, 1e6)]
Extent = Annotated[Number, within(1, 10_000, "mm")]
Angle = Annotated[Number, within(-360, 360, "degrees")]
JointSpeed = Annotated[Number, within(15, 3000, "degrees/s")]
JointTorque = Annotated[Number, within(0.01, 100_000, "N m")]
Armature = Annotated[Number, within(0, 100, "kg m^2")]
Stiffness = Annotated[Number, within(200, 1e7, "N m/rad", zero=True)]
Viscous = Annotated[Number, within(0, 500, "N m s/rad")]
Side = Annotated[Number, within(2, 400, "mm")]
Delay = Annotated[Number, within(0.1, 200, "ms", zero=True)]
Pitch = Annotated[Number, within(5, 10_000, "mm")]
Lag = Annotated[Number, within(2, 300, "ms")]
Width = Annotated[StrictInt, within(1, 2048)]
Name = Annotated[str, Field(min_length=1, max_length=1000)]
# Validation would turn a bundle into plain text.
_keep_bundle = pydantic.WrapValidator(lambda x, check: x if isinstance(x, Bundle) else check(x))
FileName = Annotated[Name, _keep_bundle]


class Table(pydantic.BaseModel):
    """One frozen table of a cell file."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        """Return the table's type and values, with the content of each file that it carries."""
        values = (
            (value, frozenset(value.contents.items())) if isinstance(value, Bundle) else value
            for _, value in self
        )
        return type(self), *values

    def given(self) -> dict[str, Any]:
        """Return the keys that were set, with their values."""
        return {name: value for name, value in self if name in self.model_fields_set}


class RobotTable(Table):
    model: FileName
    calibration: FileName | None = None
    actuator: FileName | None = None
    flange: Name | None = None
    home_deg: Annotated[tuple[Number, ...], AfterValidator(not_radians)]
    start_noise_deg: Annotated[Number, within(0, 45, "degrees")] = 3.0
    armature_kg_m2: Annotated[tuple[Armature, ...], *one_or_each] | None = None
    speed_limit_deg_s: Annotated[tuple[JointSpeed, ...], one_or_more] | None = None
    torque_limit_nm: Annotated[tuple[JointTorque, ...], one_or_more] | None = None
    interface: Literal["torque", "position"] = "torque"
    mount: Literal["floor", "pedestal", "wall", "ceiling"] = "floor"
    stiffness_nm_rad: Annotated[tuple[Stiffness, ...], one_or_more] | None = None
    viscous_friction_nm_s_rad: Annotated[tuple[Viscous, ...], one_or_more] | None = None
    tool_speed_limit_mm_s: ToolSpeed | None = None
    """The speed that the bottle's base may reach. With 0, there is no limit."""

    @model_validator(mode="wrap")
    @classmethod
    def _with_makers_figures(cls, keys: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Give a built-in arm UR's figures where the file has none. They do not count as set."""
        if not isinstance(keys, dict) or keys.get("model") not in BUILT_IN_ROBOTS:
            return validate(keys)
        figures: dict[str, object] = {"armature_kg_m2": UR_ARMATURE[keys["model"]]}
        if keys.get("interface") == "position":
            figures["tool_speed_limit_mm_s"] = 1000 * UR_TOOL_SPEED
        missing = {key: value for key, value in figures.items() if keys.get(key) is None}
        table = validate(keys | missing)
        table.model_fields_set.difference_update(missing)
        return table

    @property
    def label(self) -> str:
        """What to call the arm in a message."""
        return Robot(self.model).label


class ServoTable(Table):
    """The arm's own position control, which follows the controller's joint targets."""

    lag_ms: Annotated[tuple[Lag, Lag], *span] = (25.0, 35.0)
    bandwidth_hz: Annotated[Number, within(2, 60, "Hz")] = 12.0


class ToolTable(Table):
    mass_kg: Annotated[Number, within(0.001, 50, "kg")]
    center_of_mass_mm: Annotated[Number, within(1, 1000, "mm", zero=True)]
    length_mm: Annotated[Number, within(10, 1000, "mm")]


class BottleTable(Table):
    diameter_mm: Side | None = None
    size_mm: tuple[Side, Side] | None = None
    corner_radius_mm: Annotated[Number, within(0.1, 200, "mm", zero=True)] | None = None
    height_mm: Annotated[Number, within(5, 1000, "mm")]
    mass_kg: Annotated[Number, within(0.0001, 20, "kg")]

    @model_validator(mode="after")
    def _one_outline(self) -> Self:
        if (self.diameter_mm is None) == (self.size_mm is None):
            raise ValueError(
                "give either diameter_mm for a round bottle, or size_mm for an oval or square one"
            )
        if self.size_mm is None and self.corner_radius_mm is not None:
            raise ValueError("a round bottle has no corners. Remove corner_radius_mm")
        if self.size_mm and (corner := self.corner_radius_mm or 0) > min(self.size_mm) / 2:
            raise ValueError(
                f"corner_radius_mm = {corner:g} is more than half the shorter side. For an oval, "
                f"write {min(self.size_mm) / 2:g}"
            )
        return self

    @property
    def core_mm(self) -> tuple[float, float]:
        """Where the centre of a corner's arc is, along the flange's x and y axes."""
        if self.size_mm is None:
            return 0.0, 0.0
        corner = self.corner_radius_mm or 0
        return self.size_mm[0] / 2 - corner, self.size_mm[1] / 2 - corner

    @property
    def radius_mm(self) -> float:
        """Of the smallest circle around the bottle."""
        if self.diameter_mm:
            return self.diameter_mm / 2
        return math.hypot(*self.core_mm) + (self.corner_radius_mm or 0)


class SocketTable(Table):
    position_mm: Annotated[tuple[Coordinate, Coordinate, Coordinate], AfterValidator(not_metres)]
    spread_mm: tuple[Spread, Spread, Spread] = (0.0, 0.0, 0.0)
    clearance_mm: Annotated[Number, within(0.02, 50, "mm")]
    depth_mm: Annotated[Number, within(1, 500, "mm")]
    chamfer_mm: Annotated[Number, within(0.05, 50, "mm", zero=True)] = 2.0
    lead_in: FileName | None = None
    wall_mm: Annotated[Number, within(0.5, 200, "mm")] = 14.0
    yaw_deg: Annotated[tuple[Angle, Angle], not_wrapped, *span, yaw_not_radians] | None = None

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


class CycleTable(Table):
    """What follows the insertion. Each time is rounded up to whole control steps."""

    release_ms: Annotated[Number, within(1, 5000, "ms", zero=True)] = 100.0
    return_ms: Annotated[Number, within(20, 10_000, "ms")]
    retreat_mm: Annotated[Number, within(1, 1000, "mm")] = 60.0
    jaw_clearance_mm: Annotated[Number, within(0.2, 100, "mm")] = 4.0


class CameraTable(Table):
    rate_hz: Annotated[Number, within(0.1, 10_000, "Hz")]
    dropout: Annotated[Number, not_percent, within(0, 0.95)] = 0.0


class ConveyorTable(Table):
    direction: tuple[Number, Number, Number]
    speed_mm_s: Annotated[tuple[BeltSpeed, BeltSpeed], *span]
    acceleration_mm_s2: Annotated[Number, within(3, 5000, "mm/s^2", zero=True)] = 0.0
    ripple: Annotated[Number, not_percent, within(0, 0.5)] = 0.0
    pitch_mm: Annotated[tuple[Pitch, Pitch], *span] | None = None
    """The range of distances between two sockets' centres. Without it, they stand nose to tail."""


class ObstacleTable(Table):
    """A fixed solid that nothing may touch. Unrotated, a cylinder stands upright."""

    name: Name | None = None
    shape: Literal["box", "cylinder", "sphere"]
    position_mm: Annotated[tuple[Coordinate, Coordinate, Coordinate], AfterValidator(not_metres)]
    rotation_deg: Annotated[tuple[Angle, Angle, Angle], rotation_not_radians] = (0.0, 0.0, 0.0)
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
    armature: Annotated[Number, not_percent, within(0, 0.9)] = 0.0
    stiffness: Annotated[Number, not_percent, within(0, 0.9)] = 0.0
    delay_ms: Annotated[tuple[Delay, Delay], *span] | None = None
    target_yaw_noise_deg: Annotated[Number, within(0, 10, "degrees")] = 0.0
    grasp_offset_mm: Annotated[Number, within(0.01, 20, "mm", zero=True)] = 0.0

    @model_validator(mode="after")
    def _one_delay(self) -> Self:
        if self.delay_ms and self.delay_steps:
            raise ValueError("give delay_ms or delay_steps, not both")
        return self


class TolerancesTable(Table):
    """What a controller must reach to pass."""

    error_mm: Annotated[Number, within(0.001, 100, "mm")] = 0.5
    seated: Annotated[Number, within(0, 1)] = 1.0
    touch: StrictBool = False
    force_n: Annotated[Number, within(0, 1e6, "N")] | None = None
    yaw_deg: Annotated[Number, within(0.001, 45, "degrees")] = 0.5


class TrainingTable(Table):
    recipe: Literal["default", "published"] = "default"
    seed: Annotated[StrictInt, within(0, 2**31 - 1)] = 0
    updates: Annotated[StrictInt, within(1, 1_000_000)] = 1000
    batch: Annotated[StrictInt, within(1, 65_536)] = 32
    learning_rate: Annotated[Number, within(1e-7, 1)] = 0.02
    hidden_units: Annotated[tuple[Width, ...], one_or_more] = (64, 64)
    inputs: Literal["errors", "raw"] = "errors"
    scheme: Literal["leapfrog", "mujoco"] = "leapfrog"
    state_noise_deg_s: Annotated[Number, within(0, 30, "degrees/s")] = 0.05
    contact: StrictBool | None = None
    command_noise: Annotated[Number, not_percent, within(0, 0.5)] = 0.025
    speed_share: Annotated[Number, not_percent, within(0.1, 1)] = 0.92
    extra_rounds: Annotated[StrictInt, within(0, 20)] | None = None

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
    goal_yaw: Weight = 2.0
    ride: Weight = 0.5
    retreat: Weight = 0.3
    home: Weight = 1.0
    tool_speed: Weight = 0.02
    torque: Weight = 0.1
    neighbour: Weight = 1.0
