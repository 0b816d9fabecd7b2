"""A whole cell file, and the rules that tie its tables together. See `workcell` for SI."""

import math
from collections.abc import Iterator
from typing import Annotated, Self

import numpy as np
from jaxtyping import Float
from pydantic import StrictInt, model_validator

from mjx_insert.cell.recipes import with_recipe
from mjx_insert.cell.tables import (
    BottleTable,
    CameraTable,
    ConveyorTable,
    CycleTable,
    ImperfectionsTable,
    LossTable,
    MotionTable,
    ObstacleTable,
    RobotTable,
    ServoTable,
    SocketTable,
    Table,
    TolerancesTable,
    ToolTable,
    TrainingTable,
)
from mjx_insert.cell.units import within
from mjx_insert.robot.description import MOUNTS
from mjx_insert.storage.versions import CELL_FORMAT

MAX_BATCH_STEPS = 2_000_000
MAX_CYCLE_STEPS = 3000
MAX_OBSTACLES = 8  # bounds the size of the generated code


class Cell(Table):
    """A robot cell, as `load_cell` reads it from a TOML file."""

    format: Annotated[StrictInt, within(1, CELL_FORMAT)] = CELL_FORMAT
    robot: RobotTable
    servo: ServoTable | None = None
    tool: ToolTable
    bottle: BottleTable
    socket: SocketTable
    motion: MotionTable
    cycle: CycleTable | None = None
    conveyor: ConveyorTable | None = None
    camera: CameraTable | None = None
    obstacles: tuple[ObstacleTable, ...] = ()
    imperfections: ImperfectionsTable = ImperfectionsTable()
    tolerances: TolerancesTable = TolerancesTable()
    training: TrainingTable = TrainingTable()
    loss: LossTable = LossTable()

    _recipe = model_validator(mode="before")(with_recipe)

    @model_validator(mode="after")
    def _tables_fit(self) -> Self:
        problems = [
            *self._parts_fit(),
            *self._imperfections_fit(),
            *self._drives_fit(),
            *self._line_fits(),
            *self._sockets_fit(),
            *self._inputs_suffice(),
            *self._within_limits(),
        ]
        if problems:
            raise ValueError(*problems)
        return self

    def _parts_fit(self) -> Iterator[str]:
        height, length = self.bottle.height_mm, self.tool.length_mm
        if height > length:
            yield (
                f"bottle.height_mm = {height:g} is more than tool.length_mm = {length:g}, so the "
                "bottle would be inside the wrist. Measure length_mm from the flange to the "
                "bottle's base"
            )
        if self.socket.depth_mm >= height:
            yield (
                f"socket.depth_mm = {self.socket.depth_mm:g} swallows bottle.height_mm = "
                f"{height:g}, so the gripper would strike the socket. Use a shallower socket"
            )
        if self.tool.center_of_mass_mm > length:
            yield (
                f"tool.center_of_mass_mm = {self.tool.center_of_mass_mm:g} lies beyond "
                f"tool.length_mm = {length:g}. Measure both from the flange"
            )

    def _imperfections_fit(self) -> Iterator[str]:
        if (error := self.imperfections.payload_kg) > self.bottle.mass_kg:
            yield (
                f"imperfections.payload_kg = {error:g} is more than bottle.mass_kg = "
                f"{self.bottle.mass_kg:g}, so the bottle could weigh less than nothing. Give the "
                "middle of the bottle's masses as its mass_kg"
            )
        if (delay := self.imperfections.delay_steps) >= self.motion.steps:
            yield (
                f"imperfections.delay_steps = {delay} leaves no command time to act in "
                f"motion.steps = {self.motion.steps}. Add steps"
            )
        if (longest := max(self.imperfections.delay_ms or [0])) >= 1000 * self.duration:
            yield (
                f"imperfections.delay_ms = {longest:g} leaves no command time to act in the "
                f"motion's {1000 * self.duration:g} ms. Add steps"
            )

    def _drives_fit(self) -> Iterator[str]:
        robot = self.robot
        if self.servo and robot.interface != "position":
            yield ('the table [servo] needs robot.interface = "position". Set that, or remove it')
        modelled = {
            "robot.stiffness_nm_rad": any(robot.stiffness_nm_rad or ()),
            "robot.viscous_friction_nm_s_rad": robot.viscous_friction_nm_s_rad,
            "imperfections.delay_ms": robot.interface == "torque" and self.imperfections.delay_ms,
        }
        for key in (key for key, given in modelled.items() if given and robot.actuator):
            yield (
                f"robot.actuator cannot be used with {key}: a fitted model stands for the whole "
                "drive, and takes one command in each step. Remove one of them"
            )

    def _line_fits(self) -> Iterator[str]:
        up = MOUNTS[self.robot.mount][2]
        if (belt := self.conveyor) and (
            up @ belt.direction or not 0 < math.hypot(*belt.direction) < math.inf
        ):
            example = "[1, 0, 0]: on a wall, the base's y axis points up" if up[1] else "[0, 1, 0]"
            yield (
                f"conveyor.direction = {list(belt.direction)}: the belt is level, so give a "
                f"horizontal direction such as {example}"
            )
        if self.cycle and self.robot.start_noise_deg < 0.05:
            yield (
                "a cycle must end within robot.start_noise_deg of home, and no arm returns "
                "exactly. Make it 0.05 or more, such as 1"
            )
        if self.bottle.size_mm and self.trains_with_contact:
            yield (
                "training knows the contact of round bottles only. With bottle.size_mm, set "
                "training.contact = false"
            )

    def _sockets_fit(self) -> Iterator[str]:
        pitch = self.conveyor and self.conveyor.pitch_mm
        width = 2000 * self.outer_radius
        if pitch and pitch[0] < width - 1e-6:
            yield (
                f"conveyor.pitch_mm goes down to {pitch[0]:g}, and a socket is {width:.4g} mm "
                "across with its clearance and its wall, so two would overlap. Measure from "
                "centre to centre, or leave the key out for sockets that stand nose to tail"
            )

    def _inputs_suffice(self) -> Iterator[str]:
        if self.training.inputs == "raw" and (
            self.robot.interface == "position" or self.cycle or self.yaw_range_deg
        ):
            yield (
                'training.inputs = "raw", which the published recipe sets, is too little for joint '
                'targets, a cycle or a turned socket. Set training.inputs = "errors"'
            )

    def _within_limits(self) -> Iterator[str]:
        if len(self.obstacles) > MAX_OBSTACLES:
            yield (
                f"there are {len(self.obstacles)} obstacles, and the limit is {MAX_OBSTACLES}. "
                "Put one box around several, and leave out those beyond the arm's reach"
            )
        if self.cycle_steps > MAX_CYCLE_STEPS:
            yield (
                f"the cycle has {self.cycle_steps:,} steps, above the limit of "
                f"{MAX_CYCLE_STEPS:,}. Raise motion.step_ms, or shorten the cycle"
            )
        elif (size := self.training.batch * self.cycle_steps) > MAX_BATCH_STEPS:
            yield (
                f"training.batch x motion.steps is {size:,}, above the limit of "
                f"{MAX_BATCH_STEPS:,}. Use a smaller batch"
            )

    @property
    def home(self) -> Float[np.ndarray, " joints"]:
        """The middle of the start poses, in radians."""
        return np.radians(self.robot.home_deg)

    @property
    def control_step(self) -> float:
        """The time from one command to the next, in seconds."""
        return self.motion.step_ms / 1000

    @property
    def duration(self) -> float:
        """When the bottle is seated, in seconds."""
        return self.motion.steps * self.control_step

    @property
    def cycle_steps(self) -> int:
        """The control steps of an episode, with any release and return."""
        times = (self.cycle.release_ms, self.cycle.return_ms) if self.cycle else ()
        return self.motion.steps + sum(map(self.steps_in, times))

    def steps_in(self, milliseconds: float) -> int:
        """A time, rounded up to whole control steps."""
        return math.ceil(milliseconds / self.motion.step_ms - 1e-9)

    @property
    def yaw_range_deg(self) -> tuple[float, float] | None:
        """The socket's turns. None where the bottle's turn does not matter."""
        return self.socket.yaw_deg or (self.bottle.size_mm and (0.0, 0.0))

    @property
    def trains_with_contact(self) -> bool:
        """Whether the bottle and the socket push on each other in training."""
        if self.training.contact is None:
            return self.tolerances.touch and not self.bottle.size_mm
        return self.training.contact

    @property
    def loss_weights(self) -> dict[str, float]:
        """The weight of each built-in loss term that this cell trains with, by the term's name."""
        needs = {
            "goal_yaw": self.yaw_range_deg,
            "ride": self.cycle,
            "retreat": self.cycle,
            "home": self.cycle,
            "neighbour": self.conveyor and (self.cycle or self.conveyor.pitch_mm),
            "tool_speed": self.robot.tool_speed_limit_mm_s,
            "torque": self.robot.interface == "position",
        }
        return {name: weight for name, weight in self.loss if needs.get(name, True)}

    @property
    def bore_radius(self) -> float:
        """Of the smallest circle around the socket's bore, in metres."""
        return (self.bottle.radius_mm + self.socket.clearance_mm) / 1000

    @property
    def outer_radius(self) -> float:
        """Of the smallest circle around the socket, in metres."""
        return self.bore_radius + self.socket.wall_mm / 1000

    @property
    def socket_pitch(self) -> tuple[float, float] | None:
        """The least and the largest distance between two sockets' centres on the belt, in metres.

        Sockets stand nose to tail unless `conveyor.pitch_mm` is given. It is None without a belt.
        """
        if self.conveyor is None:
            return None
        if self.conveyor.pitch_mm is None:
            return 2 * self.outer_radius, 2 * self.outer_radius
        least, largest = self.conveyor.pitch_mm
        return least / 1000, largest / 1000

    @property
    def belt_velocities(self) -> Float[np.ndarray, "2 3"]:
        """The slowest and the fastest velocity of the socket at the start, in m/s."""
        if self.conveyor is None:
            return np.zeros((2, 3))
        direction = np.array(self.conveyor.direction) / math.hypot(*self.conveyor.direction)
        return np.outer(self.conveyor.speed_mm_s, direction) / 1000
