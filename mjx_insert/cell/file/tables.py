"""The tables of a cell file that describe the equipment and its motion.

Each field is a key of the file, and its name ends in its unit. Positions and directions are in the
robot's base frame, and paths are relative to the cell file. The other tables are in `settings`.
"""

import math
from typing import Annotated, Literal, Self

import pydantic
from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    StrictInt,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticKnownError

from mjx_insert.cell.file.units import (
    Number,
    angle_not_radians,
    interval,
    not_metres,
    not_percent,
    not_percent_above_one,
    not_wrapped,
    one_or_each,
    one_or_more,
    pose_not_radians,
    rotation_not_radians,
    within,
    yaw_not_radians,
)
from mjx_insert.robot.description import BUILT_IN_ROBOTS, UR_ARMATURE, UR_TOOL_SPEED, Robot
from mjx_insert.storage.sources import Bundle, JsonObject

KEYS_WITH_UR_DEFAULTS = ("armature_kg_m2", "tool_speed_limit_mm_s")
"""The keys of `[robot]` whose defaults depend on which built-in arm it is."""


def _keep_bundle(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Validate a path, but pass a `Bundle` through, which validation would turn into plain text."""
    return value if isinstance(value, Bundle) else validate(value)


Name = Annotated[str, Field(min_length=1, max_length=1000)]
FileName = Annotated[Name, WrapValidator(_keep_bundle)]
Coordinate = Annotated[Number, within(-5000, 5000, "mm")]
Position = Annotated[tuple[Coordinate, Coordinate, Coordinate], not_metres]
Angle = Annotated[Number, within(-360, 360, "degrees")]
Armature = Annotated[Number, within(0, 100, "kg m^2")]
JointSpeed = Annotated[Number, within(15, 3000, "degrees/s")]
JointTorque = Annotated[Number, within(0.01, 100_000, "N m")]
Stiffness = Annotated[Number, within(200, 1e7, "N m/rad", zero=True)]
Damping = Annotated[Number, within(0, 500, "N m s/rad")]
Lag = Annotated[Number, within(2, 300, "ms")]
BottleSide = Annotated[Number, within(2, 400, "mm")]
Spread = Annotated[Number, within(0.5, 1000, "mm", zero=True)]
BeltSpeed = Annotated[Number, within(3, 3000, "mm/s", zero=True)]
Pitch = Annotated[Number, within(5, 10_000, "mm")]
Extent = Annotated[Number, within(1, 10_000, "mm")]
RampTime = Annotated[Number, within(50, 10_000, "ms")]
RunTime = Annotated[Number, within(0.5, 86_400, "s")]
StandTime = Annotated[Number, within(0.1, 600, "s")]
SlotPitch = Annotated[Number, within(2, 1000, "mm", zero=True)]

MAX_SLOTS = 200
"""Largest number of slots in a tray."""
SlotCount = Annotated[StrictInt, within(1, MAX_SLOTS)]

_SIZE_KEYS = {
    "box": ["size_mm"],
    "cylinder": ["diameter_mm", "height_mm"],
    "sphere": ["diameter_mm"],
}


class CellTable(pydantic.BaseModel):
    """The base of a cell file's tables, which are frozen and refuse unknown keys.

    Two tables are equal if their values are, and so is the content of the files that they name.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CellTable) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        """Return the table's type and values, with the content of each file that it carries."""
        values = (
            (value, frozenset(value.contents.items())) if isinstance(value, Bundle) else value
            for name, value in self
            if not type(self).model_fields[name].exclude
        )
        return type(self), *values

    def given(self) -> JsonObject:
        """Return the keys that were set and not left to their defaults, with their values."""
        return {name: value for name, value in self if name in self.model_fields_set}


class RobotTable(CellTable):
    """The table `[robot]`: the arm, its home pose and its limits.

    A per-joint key takes one number for each joint. All but `home_deg` also take one for all.
    """

    model: FileName
    """Name of a built-in arm, such as "ur5e", or the path of an MJCF file."""
    calibration: FileName | None = None
    """Path of a UR arm's factory calibration, as `ur_calibration` writes it."""
    actuator: FileName | None = None
    """Path of the folder with an actuator model that was fitted to this arm's commands."""
    flange: Name | None = None
    """Name of the site that holds the tool. By default it is "flange" or "attachment_site"."""
    home_mm: Position | None = Field(None, exclude=True)
    """Position of the upright bottle's base at home in mm, which a file may give for `home_deg`.

    Reading the file fills in `home_deg`. Only that is compared, dumped and stored.
    """
    home_deg: Annotated[tuple[Number, ...], pose_not_radians] = Field((), validate_default=True)
    """Angle of each joint at the centre of the start poses, in degrees."""
    start_noise_deg: Annotated[Number, within(0, 45, "degrees")] = 3.0
    """Largest angle between a joint and home at the start and at a cycle's end, in degrees."""
    armature_kg_m2: Annotated[tuple[Armature, ...], *one_or_each] | None = None
    """Rotor inertia reflected to each joint, in kg m². A built-in arm has UR's by default."""
    speed_limit_deg_s: Annotated[tuple[JointSpeed, ...], one_or_more] | None = None
    """Speed limit of each joint, in degrees/s. By default it is the model's, or else 180."""
    torque_limit_nm: Annotated[tuple[JointTorque, ...], one_or_more] | None = None
    """Torque limit of each joint in N m, gravity torque included. By default it is the model's."""
    interface: Literal["torque", "position"] = "torque"
    """Kind of command that the controller gives: torques, or joint targets for the arm's servo."""
    mount: Literal["floor", "pedestal", "wall", "ceiling"] = "floor"
    """Surface that the base is bolted to. A pedestal, a wall or a ceiling is also an obstacle."""
    stiffness_nm_rad: Annotated[tuple[Stiffness, ...], one_or_more] | None = None
    """Torsional stiffness of each joint's gear, in N m/rad. With 0, the default, it is rigid."""
    viscous_friction_nm_s_rad: Annotated[tuple[Damping, ...], one_or_more] | None = None
    """Uncompensated viscous friction of each joint, in N m s/rad. By default it is the model's."""
    tool_speed_limit_mm_s: Annotated[Number, within(20, 20_000, "mm/s", zero=True)] | None = None
    """Speed limit of the bottle's base in mm/s, or 0 for none.

    By default a built-in arm with the position interface has UR's limit, and any other has none.
    """

    @model_validator(mode="wrap")
    @classmethod
    def _fill_in_ur_defaults(cls, keys: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Give a built-in arm UR's values for the omitted `KEYS_WITH_UR_DEFAULTS`.

        Those keys are left out of `model_fields_set`, like any other default.
        """
        if not isinstance(keys, dict) or keys.get("model") not in BUILT_IN_ROBOTS:
            return validate(keys)
        defaults: dict[str, object] = {"armature_kg_m2": UR_ARMATURE[keys["model"]]}
        if keys.get("interface") == "position":
            defaults["tool_speed_limit_mm_s"] = 1000 * UR_TOOL_SPEED
        missing = {key: value for key, value in defaults.items() if keys.get(key) is None}
        table = validate(keys | missing)
        table.model_fields_set.difference_update(missing)
        return table

    @field_validator("home_deg")
    @classmethod
    def _check_one_home(cls, angles: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        # `info.data` lacks a `home_mm` that was refused.
        if not angles and not info.data.get("home_mm", True):
            raise PydanticKnownError("missing")
        if angles and info.data.get("home_mm"):
            raise ValueError("robot.home_mm gives home too. Remove one of them")
        return angles

    @property
    def home_key(self) -> str:
        """The dotted key with which the file gives home, for a message."""
        return "robot.home_mm" if self.home_mm else "robot.home_deg"

    @property
    def label(self) -> str:
        """Name of the arm in a message, such as "ur5e", or "arm" for a user's own."""
        return Robot(self.model).label


class ServoTable(CellTable):
    """The table `[servo]`: the arm's own position control, which follows the joint targets."""

    lag_ms: Annotated[tuple[Lag, Lag], *interval] = (25.0, 35.0)
    """Range of the lag of the filter on the targets, in ms. Each episode draws its own."""
    bandwidth_hz: Annotated[Number, within(2, 60, "Hz")] = 12.0
    """Bandwidth of each joint's position loop, in Hz."""


class ToolTable(CellTable):
    """The table `[tool]`: the gripper on the flange."""

    mass_kg: Annotated[Number, within(0.001, 50, "kg")]
    """Mass of the gripper without the bottle, in kg."""
    center_of_mass_mm: Annotated[Number, within(1, 1000, "mm", zero=True)]
    """Distance along the flange's axis from the flange to the gripper's centre of mass, in mm."""
    length_mm: Annotated[Number, within(10, 1000, "mm")]
    """Distance from the flange to the base of the held bottle, in mm."""
    jaw_thickness_mm: Annotated[Number, within(0.1, 100, "mm", zero=True)] = 0.0
    """Thickness of each jaw in mm, by which it stands out beyond `cycle.jaw_clearance_mm`."""


class BottleTable(CellTable):
    """The table `[bottle]`: the part that is inserted, which is round, oval or rectangular."""

    diameter_mm: BottleSide | None = None
    """Diameter of a round bottle, in mm. Give either this key or `size_mm`."""
    size_mm: tuple[BottleSide, BottleSide] | None = None
    """Sides of an oval or rectangular bottle along the flange's x and y axes, in mm."""
    corner_radius_mm: Annotated[Number, within(0.1, 200, "mm", zero=True)] | None = None
    """Corner radius of a bottle that has `size_mm`, in mm. Half the shorter side makes an oval."""
    height_mm: Annotated[Number, within(5, 1000, "mm")]
    """Height of the bottle, in mm."""
    mass_kg: Annotated[Number, within(0.0001, 20, "kg")]
    """Mass of the bottle, in kg."""

    @model_validator(mode="after")
    def _check_outline(self) -> Self:
        if (self.diameter_mm is None) == (self.size_mm is None):
            raise ValueError(
                "give either diameter_mm for a round bottle, or size_mm for an oval or square one"
            )
        corner = self.corner_radius_mm
        if self.size_mm is None and corner is not None:
            raise ValueError("a round bottle has no corners. Remove corner_radius_mm")
        if self.size_mm and corner and corner > min(self.size_mm) / 2:
            raise ValueError(
                f"corner_radius_mm = {corner:g} is more than half the shorter side. For an oval, "
                f"write {min(self.size_mm) / 2:g}"
            )
        return self

    @property
    def core_mm(self) -> tuple[float, float]:
        """Position of the centre of a corner's arc along the flange's x and y axes, in mm."""
        if self.size_mm is None:
            return 0.0, 0.0
        length, width = self.size_mm
        corner = self.corner_radius_mm or 0
        return length / 2 - corner, width / 2 - corner

    @property
    def radius_mm(self) -> float:
        """Radius of the smallest circle around the bottle, in mm."""
        if self.diameter_mm:
            return self.diameter_mm / 2
        return math.hypot(*self.core_mm) + (self.corner_radius_mm or 0)


class PickTable(CellTable):
    """The table `[pick]`: the tray or the nest from which the arm takes each bottle."""

    position_mm: Position
    """Position of the base of the bottle in the first slot, in mm."""
    slots: tuple[SlotCount, SlotCount] = (1, 1)
    """Number of slots along the base's x and y axes, or x and z on a wall. One slot is a nest."""
    pitch_mm: tuple[SlotPitch, SlotPitch] = (0.0, 0.0)
    """Distance from each slot to the next along those two axes, in mm."""
    yaw_deg: Annotated[Angle, angle_not_radians] | None = None
    """Yaw of every bottle in the tray, in degrees, measured like `socket.yaw_deg`.

    By default it is 0. For a round bottle, the default is the flange's yaw at home.
    """
    depth_mm: Annotated[Number, within(1, 500, "mm")]
    """Depth of each pocket, from the tray's top down to the bottle's base, in mm."""
    clearance_mm: Annotated[Number, within(0.02, 50, "mm")]
    """Gap between a centred bottle and its pocket on each side, in mm."""
    grip_ms: Annotated[Number, within(1, 5000, "ms")] = 100.0
    """Time for which the tool stands still while the gripper closes, in ms."""
    empty_chance: Annotated[Number, not_percent, within(0, 0.9)] = 0.02
    """Probability that a slot of a new tray is empty. Only the quote and the simulator read it."""
    change_s: Annotated[Number, within(0, 600, "s")] = 5.0
    """Time from the request for a new tray until it is in place, in s. Training ignores it."""

    @model_validator(mode="after")
    def _check_slots(self) -> Self:
        if math.prod(self.slots) > MAX_SLOTS:
            raise ValueError(
                f"slots = {list(self.slots)} makes {math.prod(self.slots):,} slots, and the limit "
                f"is {MAX_SLOTS}. Describe a part of the tray"
            )
        rows = zip(self.slots, self.pitch_mm, strict=True)
        if any(count > 1 and not pitch for count, pitch in rows):
            raise ValueError(
                f"slots = {list(self.slots)} needs pitch_mm, the distance from each slot to the "
                "next along both axes, such as [70, 70]"
            )
        return self


class SocketTable(CellTable):
    """The table `[socket]`: the upright bore that receives the bottle, and where it can start."""

    position_mm: Position
    """Position of the seat, where the centre of the bottle's base must end, in mm."""
    spread_mm: tuple[Spread, Spread, Spread] = (0.0, 0.0, 0.0)
    """Half size of the pick-up zone around `position_mm` in which the seat starts, in mm."""
    clearance_mm: Annotated[Number, within(0.02, 50, "mm")]
    """Gap between the bottle and the bore on each side, in mm."""
    depth_mm: Annotated[Number, within(1, 500, "mm")]
    """Distance from the socket's mouth down to the seat, in mm."""
    chamfer_mm: Annotated[Number, within(0.05, 50, "mm", zero=True)] = 2.0
    """Width by which the mouth reaches outside the bore, in mm. A plain chamfer slopes at 45°."""
    lead_in: FileName | None = None
    """Path of a TOML file with a profile that takes the place of the plain chamfer."""
    wall_mm: Annotated[Number, within(0.5, 200, "mm")] = 14.0
    """Thickness of the socket's wall, in mm."""
    yaw_deg: Annotated[tuple[Angle, Angle], not_wrapped, *interval, yaw_not_radians] | None = None
    """Range of the socket's yaw, in degrees.

    The yaw is the angle from the base's x axis to the seated bottle's x axis, along which the first
    side in `bottle.size_mm` is measured.
    """

    @model_validator(mode="after")
    def _check_chamfer(self) -> Self:
        for key, room in (("wall_mm", self.wall_mm), ("depth_mm", self.depth_mm)):
            if self.chamfer_mm > room:
                raise ValueError(
                    f"chamfer_mm = {self.chamfer_mm:g} does not fit in {key} = {room:g}. "
                    "Make the chamfer smaller"
                )
        return self


class MotionTable(CellTable):
    """The table `[motion]`: the control rate, and the duration of the insertion."""

    steps: Annotated[StrictInt, within(2, 1000)]
    """Number of control steps until the bottle is seated."""
    step_ms: Annotated[Number, within(0.5, 50, "ms")]
    """Time from one command to the next, in ms."""


class CycleTable(CellTable):
    """The table `[cycle]`: the release and the return. Times are rounded up to control steps."""

    release_ms: Annotated[Number, within(1, 5000, "ms", zero=True)] = 100.0
    """Time for which the arm follows the socket while the gripper opens, in ms."""
    return_ms: Annotated[Number, within(20, 10_000, "ms")]
    """Time in ms in which the arm rises clear of the bottle, and reaches home or the next slot."""
    retreat_mm: Annotated[Number, within(1, 1000, "mm")] = 60.0
    """Height by which the tool must rise before its jaws are clear of the bottle, in mm."""
    jaw_clearance_mm: Annotated[Number, within(0.2, 100, "mm")] = 4.0
    """Gap between the open jaws and the bottle, within which the rising tool must stay, in mm."""


class CameraTable(CellTable):
    """The table `[camera]`. Without it, there is an image of the socket in every control step."""

    rate_hz: Annotated[Number, within(0.1, 10_000, "Hz")]
    """Frame rate of the camera, in Hz."""
    dropout: Annotated[Number, not_percent, within(0, 0.95)] = 0.0
    """Probability that an image is lost."""


class ConveyorTable(CellTable):
    """The table `[conveyor]`: the belt that carries the sockets. Without it, they do not move."""

    direction: tuple[Number, Number, Number]
    """Direction of the belt's travel, as a horizontal vector of any length."""
    speed_mm_s: Annotated[tuple[BeltSpeed, BeltSpeed], *interval]
    """Range of the belt's speed at the start of an episode, in mm/s."""
    acceleration_mm_s2: Annotated[Number, within(3, 5000, "mm/s^2", zero=True)] = 0.0
    """Largest acceleration of either sign, in mm/s². It is constant within an episode."""
    ripple: Annotated[Number, not_percent, within(0, 0.5)] = 0.0
    """Amplitude of a sine on the belt's speed, as a fraction of the starting speed."""
    pitch_mm: Annotated[tuple[Pitch, Pitch], *interval] | None = None
    """Range of the distance between adjacent sockets' centres in mm. By default sockets touch."""
    stop_chance: Annotated[Number, not_percent_above_one, within(0, 1)] = 0.0
    """Fraction of the episodes in which the belt stops, or restarts from rest."""
    ramp_ms: Annotated[tuple[RampTime, RampTime], *interval] = (400.0, 800.0)
    """Range of the time that the belt takes to stop or to restart, in ms."""
    stand_s: Annotated[tuple[StandTime, StandTime], *interval] = (2.0, 4.0)
    """Range of the time for which a stopped belt stands, in s, in the quote and the simulator."""
    run_s: Annotated[tuple[RunTime, RunTime], *interval] | None = None
    """Range of the time for which the belt runs between two stops, in s. Training ignores it.

    By default it follows from `stop_chance`.
    """

    @model_validator(mode="after")
    def _check_stops(self) -> Self:
        if self.run_s and not self.stop_chance:
            raise ValueError(
                "run_s says that the belt stops, and without stop_chance the controller is not "
                "trained for that. Set stop_chance, such as 0.2, or remove run_s"
            )
        return self


class ObstacleTable(CellTable):
    """One of the tables `[[obstacles]]`: a fixed solid that nothing may touch."""

    name: Name | None = None
    """Name of the obstacle in messages. By default it is called by its shape."""
    shape: Literal["box", "cylinder", "sphere"]
    """Shape of the obstacle. Before any rotation, a cylinder's axis is the base's z axis."""
    position_mm: Position
    """Position of the obstacle's centre, in mm."""
    rotation_deg: Annotated[tuple[Angle, Angle, Angle], rotation_not_radians] = (0.0, 0.0, 0.0)
    """Rotations about the base's x, y and z axes in turn, in degrees."""
    size_mm: tuple[Extent, Extent, Extent] | None = None
    """Full length of a box along its own x, y and z axes, in mm."""
    diameter_mm: Extent | None = None
    """Diameter of a cylinder or a sphere, in mm."""
    height_mm: Extent | None = None
    """Whole length of a cylinder, in mm."""

    @model_validator(mode="after")
    def _check_size_keys(self) -> Self:
        wanted = _SIZE_KEYS[self.shape]
        given = [key for key in ("size_mm", "diameter_mm", "height_mm") if getattr(self, key)]
        if given != wanted:
            instead = f", in place of {' and '.join(given)}" if given else ""
            raise ValueError(f"give a {self.shape} its {' and '.join(wanted)}{instead}")
        return self
