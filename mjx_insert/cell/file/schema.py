"""The schema of a whole cell file, with the rules that tie its tables together.

`Cell` has the file's units. `cell.workcell` converts it to SI units for the rest of the package.
"""

import contextlib
import math
from collections.abc import Collection, Iterator
from typing import Annotated, NoReturn, Self

import numpy as np
from jaxtyping import Float
from pydantic import StrictInt, TypeAdapter, model_validator

from mjx_insert.cell.file.settings import (
    PUBLISHED_RECIPE,
    ImperfectionsTable,
    LossTable,
    TolerancesTable,
    TrainingTable,
)
from mjx_insert.cell.file.tables import (
    BottleTable,
    CameraTable,
    CellTable,
    ConveyorTable,
    CycleTable,
    MotionTable,
    ObstacleTable,
    PickTable,
    RobotTable,
    ServoTable,
    SocketTable,
    ToolTable,
)
from mjx_insert.cell.file.units import within
from mjx_insert.robot.description import BUILT_IN_ROBOTS, MOUNTS
from mjx_insert.storage.sources import JsonObject
from mjx_insert.storage.versions import CELL_FORMAT

MAX_BATCH_STEPS = 2_000_000
"""Largest number of control steps in all the episodes of one update."""
MAX_CYCLE_STEPS = 3000
"""Largest number of control steps in one episode."""
MAX_OBSTACLES = 8
"""Largest number of obstacles, which bounds the size of the generated code."""


class Cell(CellTable):
    """A robot cell, as `load_cell` reads it from a TOML file."""

    format: Annotated[StrictInt, within(1, CELL_FORMAT)] = CELL_FORMAT
    """Version of the file's format."""
    robot: RobotTable
    """The arm, its home pose and its limits."""
    servo: ServoTable | None = None
    """The arm's own position control, for the position interface."""
    tool: ToolTable
    """The gripper."""
    bottle: BottleTable
    """The part that is inserted."""
    pick: PickTable | None = None
    """The tray or the nest, or None if each bottle is handed to the gripper at home."""
    socket: SocketTable
    """The socket that receives the bottle, and the range of its starting position and yaw."""
    motion: MotionTable
    """The control rate and the duration of the insertion."""
    cycle: CycleTable | None = None
    """The release and the return, or None to end with the bottle seated."""
    conveyor: ConveyorTable | None = None
    """The belt, or None for a stationary socket."""
    camera: CameraTable | None = None
    """The camera, or None for an image in every control step."""
    obstacles: tuple[ObstacleTable, ...] = ()
    """The fixed solids that nothing may touch."""
    imperfections: ImperfectionsTable = ImperfectionsTable()
    """The ways in which a real line differs from its model."""
    tolerances: TolerancesTable = TolerancesTable()
    """The tolerances that a controller must meet to pass."""
    training: TrainingTable = TrainingTable()
    """The settings of the network and its training."""
    loss: LossTable = LossTable()
    """The weight of each built-in loss term."""

    @property
    def home(self) -> Float[np.ndarray, " joints"]:
        """Joint angles at the centre of the start poses, in radians."""
        return np.radians(self.robot.home_deg)

    @property
    def control_step(self) -> float:
        """Time from one command to the next, in seconds."""
        return self.motion.step_ms / 1000

    @property
    def duration(self) -> float:
        """Time from the start until the bottle is seated, in seconds."""
        return self.motion.steps * self.control_step

    @property
    def cycle_steps(self) -> int:
        """Number of control steps in an episode, with any release, return and grip."""
        if self.cycle is None:
            return self.motion.steps
        release_steps = self.steps_in(self.cycle.release_ms)
        grip_steps = self.steps_in(self.pick.grip_ms) if self.pick else 0
        return self.motion.steps + release_steps + self.steps_in(self.cycle.return_ms) + grip_steps

    def steps_in(self, milliseconds: float) -> int:
        """Return the number of control steps in a time, rounded up."""
        return math.ceil(milliseconds / self.motion.step_ms - 1e-9)

    @property
    def yaw_range_deg(self) -> tuple[float, float] | None:
        """Range of the socket's yaw in degrees, or None if the bottle's yaw does not matter."""
        if self.socket.yaw_deg:
            return self.socket.yaw_deg
        return (0.0, 0.0) if self.bottle.size_mm else None

    @property
    def trains_with_contact(self) -> bool:
        """Whether the bottle and the socket push on each other in training."""
        if self.training.contact is None:
            return self.tolerances.touch and not self.bottle.size_mm
        return self.training.contact

    @property
    def loss_weights(self) -> dict[str, float]:
        """Weight of each built-in loss term that this cell trains with, by the term's name."""
        applies = {
            "goal_yaw": self.yaw_range_deg or self.pick,
            "ride": self.cycle,
            "retreat": self.cycle,
            "home": self.cycle and not self.pick,
            "tray": self.pick,
            "grip": self.pick,
            "power": self.pick and self.robot.model in BUILT_IN_ROBOTS,
            "neighbour": self.conveyor and (self.cycle or self.conveyor.pitch_mm),
            "tool_speed": self.robot.tool_speed_limit_mm_s,
            "torque": self.robot.interface == "position",
        }
        return {name: weight for name, weight in self.loss if applies.get(name, True)}

    @property
    def bore_radius(self) -> float:
        """Radius of the smallest circle around the socket's bore, in metres."""
        return (self.bottle.radius_mm + self.socket.clearance_mm) / 1000

    @property
    def outer_radius(self) -> float:
        """Radius of the smallest circle around the socket, in metres."""
        return self.bore_radius + self.socket.wall_mm / 1000

    @property
    def socket_pitch(self) -> tuple[float, float] | None:
        """Range of the distance between two sockets' centres in metres, or None without a belt.

        Adjacent sockets touch unless `conveyor.pitch_mm` is given.
        """
        if self.conveyor is None:
            return None
        if self.conveyor.pitch_mm is None:
            return 2 * self.outer_radius, 2 * self.outer_radius
        least, largest = self.conveyor.pitch_mm
        return least / 1000, largest / 1000

    @property
    def belt_velocities(self) -> Float[np.ndarray, "2 3"]:
        """The socket's slowest and fastest velocity at the start, in m/s in the base frame."""
        if self.conveyor is None:
            return np.zeros((2, 3))
        direction = np.array(self.conveyor.direction) / math.hypot(*self.conveyor.direction)
        return np.outer(self.conveyor.speed_mm_s, direction) / 1000

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, tables: object) -> object:
        return _with_recipe(tables) if isinstance(tables, dict) else tables

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Raise one `ValueError`, with an argument for each rule between tables that is broken."""
        if problems := broken_rules(self):
            raise ValueError(*problems)
        return self


class UnjudgedError(Exception):
    """A check needs a table of `partial_cell` that is not valid."""


class _InvalidTable:
    """The stand-in for a table that failed validation. Any use of it raises `UnjudgedError`."""

    def __getattr__(self, name: str) -> NoReturn:
        raise UnjudgedError

    def __len__(self) -> NoReturn:
        raise UnjudgedError


def partial_cell(tables: JsonObject, invalid: Collection[object]) -> Cell:
    """Return a cell of a file's valid tables, for finding its further problems.

    Using a table whose name is in `invalid` raises `UnjudgedError`.
    """
    given = _with_recipe(tables)
    values = {}
    for name, field in Cell.model_fields.items():
        if name in invalid:
            values[name] = _InvalidTable()
        elif name in given:
            values[name] = TypeAdapter(field.rebuild_annotation()).validate_python(given[name])
    return Cell.model_construct(None, **values)


def broken_rules(cell: Cell) -> list[str]:
    """Return a problem for each rule between tables that a cell breaks, or a `partial_cell`."""
    rules = (
        _tool_problems,
        _socket_problems,
        _imperfection_problems,
        _drive_problems,
        _belt_problems,
        _return_problems,
        _training_problems,
        _pick_problems,
        _size_problems,
    )
    problems = []
    for rule in rules:
        with contextlib.suppress(UnjudgedError):
            for problem in rule(cell):
                problems.append(problem)
    return problems


def _with_recipe(tables: JsonObject) -> JsonObject:
    """Return the tables with `PUBLISHED_RECIPE` as defaults, if `training.recipe` names it."""
    training = tables.get("training")
    # Malformed tables are left for validation to refuse.
    if not isinstance(training, dict) or not isinstance(tables.get("loss", {}), dict):
        return tables
    if training.get("recipe") != "published":
        return tables
    return tables | {
        name: defaults | tables.get(name, {}) for name, defaults in PUBLISHED_RECIPE.items()
    }


def _tool_problems(cell: Cell) -> Iterator[str]:
    """Yield each way in which the tool and the bottle do not fit together."""
    height = cell.bottle.height_mm
    length = cell.tool.length_mm
    if height > length:
        yield (
            f"bottle.height_mm = {height:g} is more than tool.length_mm = {length:g}, so the "
            "bottle would be inside the wrist. Measure length_mm from the flange to the "
            "bottle's base"
        )
    if cell.tool.center_of_mass_mm > length:
        yield (
            f"tool.center_of_mass_mm = {cell.tool.center_of_mass_mm:g} lies beyond "
            f"tool.length_mm = {length:g}. Measure both from the flange"
        )


def _socket_problems(cell: Cell) -> Iterator[str]:
    """Yield a problem if the socket is too deep for the bottle."""
    height = cell.bottle.height_mm
    if cell.socket.depth_mm >= height:
        yield (
            f"socket.depth_mm = {cell.socket.depth_mm:g} swallows bottle.height_mm = "
            f"{height:g}, so the gripper would strike the socket. Use a shallower socket"
        )


def _imperfection_problems(cell: Cell) -> Iterator[str]:
    """Yield a problem if the payload error exceeds the bottle's mass, or a delay the motion."""
    imperfections = cell.imperfections
    if imperfections.payload_kg > cell.bottle.mass_kg:
        yield (
            f"imperfections.payload_kg = {imperfections.payload_kg:g} is more than bottle.mass_kg "
            f"= {cell.bottle.mass_kg:g}, so the bottle could weigh less than nothing. Give the "
            "middle of the bottle's masses as its mass_kg"
        )
    if imperfections.delay_steps >= cell.motion.steps:
        yield (
            f"imperfections.delay_steps = {imperfections.delay_steps} leaves no command time to "
            f"act in motion.steps = {cell.motion.steps}. Add steps"
        )
    longest_delay = max(imperfections.delay_ms or [0])
    if longest_delay >= 1000 * cell.duration:
        yield (
            f"imperfections.delay_ms = {longest_delay:g} leaves no command time to act in the "
            f"motion's {1000 * cell.duration:g} ms. Add steps"
        )


def _drive_problems(cell: Cell) -> Iterator[str]:
    """Yield a problem for each key that does not suit the interface or a fitted actuator."""
    robot = cell.robot
    if cell.servo and robot.interface != "position":
        yield 'the table [servo] needs robot.interface = "position". Set that, or remove it'
    if not robot.actuator:
        return
    conflicts = {
        "robot.stiffness_nm_rad": any(robot.stiffness_nm_rad or ()),
        "robot.viscous_friction_nm_s_rad": robot.viscous_friction_nm_s_rad,
        "imperfections.delay_ms": robot.interface == "torque" and cell.imperfections.delay_ms,
    }
    for key, is_given in conflicts.items():
        if is_given:
            yield (
                f"robot.actuator cannot be used with {key}: a fitted model stands for the whole "
                "drive, and takes one command in each step. Remove one of them"
            )


def _belt_problems(cell: Cell) -> Iterator[str]:
    """Yield a problem if the belt is not level, or if its sockets would overlap."""
    conveyor = cell.conveyor
    up = MOUNTS[cell.robot.mount][2]
    if conveyor and (up @ conveyor.direction or not 0 < math.hypot(*conveyor.direction) < math.inf):
        example = "[0, 1, 0]"
        if cell.robot.mount == "wall":
            example = "[1, 0, 0]: on a wall, the base's y axis points up"
        yield (
            f"conveyor.direction = {list(conveyor.direction)}: the belt is level, so give a "
            f"horizontal direction such as {example}"
        )
    socket_width = 2000 * cell.outer_radius
    if conveyor and conveyor.pitch_mm and min(conveyor.pitch_mm) < socket_width - 1e-6:
        yield (
            f"conveyor.pitch_mm goes down to {min(conveyor.pitch_mm):g}, and a socket is "
            f"{socket_width:.4g} mm across with its clearance and its wall, so two would overlap. "
            "Measure from centre to centre, or leave the key out for sockets that stand nose to "
            "tail"
        )


def _return_problems(cell: Cell) -> Iterator[str]:
    """Yield a problem if a cycle must end exactly at home."""
    if cell.cycle and cell.robot.start_noise_deg < 0.05 and not cell.pick:
        yield (
            "a cycle must end within robot.start_noise_deg of home, and no arm returns "
            "exactly. Make it 0.05 or more, such as 1"
        )


def _training_problems(cell: Cell) -> Iterator[str]:
    """Yield each setting of training that does not suit the job."""
    if cell.bottle.size_mm and cell.trains_with_contact:
        yield (
            "training knows the contact of round bottles only. With bottle.size_mm, set "
            "training.contact = false"
        )
    needs_errors = cell.robot.interface == "position" or cell.cycle or cell.yaw_range_deg
    if needs_errors and cell.training.inputs == "raw":
        yield (
            'training.inputs = "raw", which the published recipe sets, is too little for joint '
            'targets, a cycle or a turned socket. Set training.inputs = "errors"'
        )


def _pick_problems(cell: Cell) -> Iterator[str]:
    """Yield each way in which a tray does not suit the rest of the cell."""
    if cell.pick is None:
        return
    if cell.cycle is None:
        yield "the table [pick] needs a table [cycle], with the return_ms to the next slot. Add one"
    if cell.robot.interface != "position":
        yield 'the table [pick] needs robot.interface = "position". Set that'
    if cell.pick.depth_mm >= cell.bottle.height_mm:
        yield (
            f"pick.depth_mm = {cell.pick.depth_mm:g} swallows bottle.height_mm = "
            f"{cell.bottle.height_mm:g}, so the gripper would strike the tray. Use a shallower one"
        )


def _size_problems(cell: Cell) -> Iterator[str]:
    """Yield a problem if there are too many obstacles, or too many steps to simulate."""
    if len(cell.obstacles) > MAX_OBSTACLES:
        yield (
            f"there are {len(cell.obstacles)} obstacles, and the limit is {MAX_OBSTACLES}. "
            "Put one box around several, and leave out those beyond the arm's reach"
        )
    batch_steps = cell.training.batch * cell.cycle_steps
    if cell.cycle_steps > MAX_CYCLE_STEPS:
        yield (
            f"the cycle has {cell.cycle_steps:,} steps, above the limit of "
            f"{MAX_CYCLE_STEPS:,}. Raise motion.step_ms, or shorten the cycle"
        )
    elif batch_steps > MAX_BATCH_STEPS:
        yield (
            f"training.batch x motion.steps is {batch_steps:,}, above the limit of "
            f"{MAX_BATCH_STEPS:,}. Use a smaller batch"
        )
