"""Domain randomisation: the table of all parameters that differ from one episode to the next.

Training's and scoring's episodes, the corner cases, the sweeps, the advice and the report all
derive from `PARAMETERS`. A new imperfection needs three things:

1. Its key in the cell's `[imperfections]` table, with a default of zero.
2. Its row in `PARAMETERS`, and a field of that name in `Imperfections` and in `Disturbances`.
3. Its effect, which reads that field of `Disturbances`.

A parameter is drawn in two steps. Its samples are unit random numbers: from -1 to 1, or standard
normal. Its `Law` then scales them to the size that the cell gives. Each parameter has a random
stream of its own, keyed by its name, so that adding one changes no other's samples.
"""

from __future__ import annotations

import dataclasses
import enum
import math
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.file.settings import MAX_DELAY_STEPS, ImperfectionsTable
from mjx_insert.geometry.kinematics import array_namespace

if TYPE_CHECKING:
    import jax

    from mjx_insert.cell.workcell import Workcell

OVERREACH = 1.05
"""The factor by which training widens each range, so that the range's ends are well covered."""
MISFIT_SAMPLES = ("torque_gain", "joint_friction", "armature")
"""Names of the samples that also set `Disturbances.misfit`, so that corner cases cover it."""

type Samples[A] = Mapping[str, A]
"""Unit random numbers by name, for one episode or with leading batch axes."""
type Size = float | tuple[float, float]
"""A parameter's bound or standard deviation, or the two ends of its range, in SI units."""
type Shape = tuple[int | Literal["joints", "steps"], ...]
"""The shape of a parameter's samples, where "joints" and "steps" stand for the cell's counts."""


class Imperfections(NamedTuple):
    """The bound or standard deviation of each of a cell's `[imperfections]`, in SI units.

    `ImperfectionsTable` describes each one. `Disturbances` holds the values drawn for one episode.
    """

    torque_gain: float = 0.0
    joint_friction: float = 0.0
    armature: float = 0.0
    stiffness: float = 0.0
    payload: float = 0.0
    grasp_offset: float = 0.0
    delay_steps: int = 0
    delay: tuple[float, float] | None = None
    """The range of the delay in seconds, which takes the place of `delay_steps`."""
    joint_speed_noise: float = 0.0
    target_offset: float = 0.0
    target_noise: float = 0.0
    target_yaw_noise: float = 0.0
    target_speed_noise: float = 0.0


class Disturbances[A: (np.ndarray, jax.Array)](NamedTuple):
    """How one episode's arm and sensors differ from the nominal ones, in NumPy or JAX arrays."""

    torque_gain: Float[A, " joints"]
    """The factor on each motor's torque."""
    joint_friction: Float[A, " joints"]
    """Coulomb friction, as a fraction of each torque limit."""
    armature: Float[A, " joints"]
    """The factor on each rotor's inertia."""
    stiffness: Float[A, " joints"]
    """The factor on each gear's stiffness."""
    payload: Float[A, ""]
    """The bottle's mass less the nominal one, in kg."""
    grasp_offset: Float[A, "3"]
    """The vector from the flange's axis to the bottle's, in metres and in the flange's frame."""
    delay: Float[A, ""]
    """The time from reading the state until its command acts, in seconds."""
    lag: Float[A, ""]
    """The lag of the servo's filter in seconds, which an arm without a servo ignores."""
    joint_speed_noise: Float[A, "steps joints"]
    """The error of the measured joint speeds, in rad/s."""
    target_offset: Float[A, "3"]
    """The constant error of the seat's measured position, in metres."""
    target_noise: Float[A, "steps 3"]
    """The noise on the seat's measured position in the newest image, in metres."""
    target_yaw_noise: Float[A, " steps"]
    """The error of the socket's yaw in the newest image, in radians."""
    target_speed_noise: Float[A, "steps 3"]
    """The error of the seat's measured velocity, in m/s."""
    misfit: Float[A, "3 joints"] | None = None
    """Samples of the arm's difference from a fitted actuator model, within its uncertainty."""
    neighbours: Float[np.ndarray, "sockets 5"] | None = None
    """The samples for `make_neighbours`. Training has None, since it avoids the whole lane."""


class Distribution(enum.Enum):
    """How a sample is drawn. Scoring draws all but `NORMAL` uniformly from -1 to 1."""

    START = enum.auto()
    """Training favours the ends and exceeds them by `OVERREACH`, and so do the corner cases."""
    RANGE = enum.auto()
    """Training favours the ends and exceeds them by `OVERREACH`. Corner cases are at ±1."""
    PHASE = enum.auto()
    """Training draws it like `START`. Corner cases lie anywhere within ±`OVERREACH`."""
    DIRECTION = enum.auto()
    """Training, scoring and the corner cases all draw it uniformly from -1 to 1."""
    NORMAL = enum.auto()
    """Training, scoring and the corner cases all draw it from a standard normal distribution."""


class Variate(NamedTuple):
    """The name, distribution and shape of one array of an episode's random samples."""

    name: str
    distribution: Distribution
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of samples in the array."""
        return math.prod(self.shape)

    def stream(self, *entropy: int) -> np.random.Generator:
        """Return this variate's own NumPy generator for the seed `entropy`. Training uses none."""
        return np.random.default_rng([stream_id(self.name), *entropy])

    def sample(self, generator: np.random.Generator, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Return samples as scoring draws them, standard normal or uniform from -1 to 1.

        The result has the shape `batch + self.shape`.
        """
        if self.distribution is Distribution.NORMAL:
            return generator.normal(size=batch + self.shape)
        return generator.uniform(-1, 1, batch + self.shape)


def stream_id(name: str) -> int:
    """Return the ID of a named random stream. It is below 2**24, so float32 holds it exactly."""
    return zlib.crc32(name.encode()) % 2**24


def between[A: (np.ndarray, jax.Array)](ends: tuple[float, float] | np.ndarray, sample: A) -> A:
    """Map a sample in [-1, 1] linearly onto the range `ends`, extrapolating beyond it."""
    return (sample + 1) / 2 * (ends[1] - ends[0]) + ends[0]


class Law(NamedTuple):
    """Which samples a parameter takes, and how they become its field of `Disturbances`."""

    distribution: Distribution
    shape: Shape = ()
    scale: Callable[..., np.ndarray | jax.Array] | None = None
    """The function `(size, sample[, angle sample]) -> value`, or None if other code scales them."""
    angle: Distribution | None = None
    """The distribution of a second, scalar sample, which is named `<parameter>_angle`."""
    per_picture: bool = False
    """Whether each row of noise is held until the camera's next image arrives."""


def _up_to[A: (np.ndarray, jax.Array)](size: float, sample: A) -> A:
    return size * array_namespace(sample).maximum((sample + 1) / 2, 0)


def _in_disc[A: (np.ndarray, jax.Array)](radius: float, distance: A, direction: A) -> A:
    xp = array_namespace(direction)
    angle = np.pi * direction
    reach = radius * xp.sqrt(_up_to(1, distance))  # the root spreads points evenly over the disc
    return reach * xp.stack([xp.cos(angle), xp.sin(angle), 0 * angle])


def bias(*shape: int | Literal["joints"]) -> Law:
    """Return the law of a constant error of either sign, up to the size."""
    return Law(Distribution.RANGE, shape, lambda size, sample: size * sample)


def noise(*shape: int | Literal["joints"], per_picture: bool = False) -> Law:
    """Return the law of Gaussian noise in each step, whose standard deviation is the size."""
    law = Law(Distribution.NORMAL, ("steps", *shape), lambda size, sample: size * sample)
    return law._replace(per_picture=per_picture)


def interval(least: float) -> Law:
    """Return the law of a value within a range, clipped below at `least` despite `OVERREACH`."""
    return Law(Distribution.RANGE, (), lambda ends, sample: between(ends, sample).clip(min=least))


JOINT_FACTOR = Law(Distribution.RANGE, ("joints",), lambda size, sample: 1 + size * sample)
"""The law of a factor for each joint, which differs from 1 by up to the size."""
JOINT_AMOUNT = Law(Distribution.RANGE, ("joints",), _up_to)
"""The law of an amount for each joint, from zero up to the size."""
DISC = Law(Distribution.RANGE, (), _in_disc, Distribution.DIRECTION)
"""The law of a point within a disc in the xy plane, whose radius is the size."""


class SweepRange(NamedTuple):
    """The values at which a sweep may score a parameter, in the unit of its key."""

    usual: float
    """A typical value, on which a sweep is based if the cell leaves the parameter at zero."""
    largest: float
    kind: Literal["bound", "range", "count", "rate", "duration"] = "bound"
    """A "bound" limits a draw, and a "range" is narrowed to one value. A "count" is a fixed whole
    number, and a "rate" is a fixed number that does harm by being small. A "duration" is a
    range that is narrowed to one value, and does harm by being short."""
    least: float = 0


@dataclasses.dataclass(frozen=True, eq=False)
class RandomParameter:
    """One row of `PARAMETERS`: how a parameter is drawn, swept, explained and reported."""

    name: str
    """The name of the parameter's samples, and of its `Imperfections` and `Disturbances` fields."""
    key: str
    """The dotted cell-file key that gives the parameter's size, such as "servo.lag_ms"."""
    law: Law | None
    """How the parameter is drawn, or None for a setting that can be swept but is never random."""
    to_si: Callable[[float], float] = float
    """The function that converts an imperfection from its key's unit to SI units."""
    read_size: Callable[[Workcell], Size] | None = None
    """The function that reads the size from a workcell, or None to read `Imperfections`."""
    sweep: SweepRange | None = None
    why_no_effect: Callable[[Workcell], str | None] = lambda _: None
    """The function that says why the key has no effect in a cell, or returns None if it has one.

    The text names what the cell has or lacks, such as "no servo".
    """
    ends: tuple[str, str] | None = None
    """Descriptions of a low and a high sample, for advice. "{}" stands for the joint or axis."""
    report_row: tuple[str, str] | None = None
    """The label in the report's table of imperfections, and the format of the key's value."""
    report_column: tuple[str, str] | None = None
    """The heading in the report's table of worst cases, and the format of the drawn magnitude."""

    @property
    def table(self) -> str:
        """The name of the cell file's table that holds the key."""
        return self.key.partition(".")[0]

    @property
    def short_key(self) -> str:
        """The key without the name of its table."""
        return self.key.partition(".")[2]

    def size(self, workcell: Workcell) -> Size:
        """Return the parameter's size in a cell, in SI units."""
        if self.read_size:
            return self.read_size(workcell)
        return getattr(workcell.imperfections, self.name)

    def varies(self, workcell: Workcell) -> bool:
        """Return whether the parameter differs between a cell's episodes."""
        size = self.size(workcell)
        return self.law is not None and (
            size[0] != size[1] if isinstance(size, tuple) else size != 0
        )

    def variates(self, workcell: Workcell) -> list[Variate]:
        """Return the descriptions of the sample arrays that the parameter needs in a cell."""
        if self.law is None:
            return []
        lengths = {"joints": len(workcell.home), "steps": workcell.cycle_steps}
        shape = tuple(lengths[axis] if isinstance(axis, str) else axis for axis in self.law.shape)
        variates = [Variate(self.name, self.law.distribution, shape)]
        if self.law.angle:
            variates.append(Variate(f"{self.name}_angle", self.law.angle, ()))
        return variates


def _milli(value: float) -> float:
    return value / 1000


_FITTED = "a fitted actuator, which sets that"


def _fitted_timing(workcell: Workcell) -> str | None:
    model = workcell.actuator
    return _FITTED if model and model.source == "goal" and not model.set_points else None


def _no_delay_steps(workcell: Workcell) -> str | None:
    has_range = workcell.imperfections.delay is not None
    return _fitted_timing(workcell) or ("delay_ms in its place" if has_range else None)


def _no_delay(workcell: Workcell) -> str | None:
    if workcell.actuator and workcell.actuator.source == "command":
        return "a fitted actuator, which takes delay_steps"
    return _fitted_timing(workcell)


def _no_lag(workcell: Workcell) -> str | None:
    return _fitted_timing(workcell) if workcell.servo else "no servo"


def _no_bandwidth(workcell: Workcell) -> str | None:
    if workcell.servo is None:
        return "no servo"
    return _FITTED if workcell.actuator else None


def _no_camera(workcell: Workcell) -> str | None:
    return None if workcell.camera else "no [camera]"


def _no_gears(workcell: Workcell) -> str | None:
    return None if any(workcell.gear_stiffness) else "no robot.stiffness_nm_rad"


def _no_yaw(workcell: Workcell) -> str | None:
    return None if workcell.socket.yaw else "no socket.yaw_deg"


def _no_stops(workcell: Workcell) -> str | None:
    return None if workcell.belt.stop_chance else "no conveyor.stop_chance"


def _spare_slots(workcell: Workcell) -> float:
    return len(workcell.tray.slots) - 1 if workcell.tray else 0


START_PARAMETERS = (
    RandomParameter(
        name="start_pose",
        key="robot.start_noise_deg",
        law=Law(Distribution.START, ("joints",)),
        read_size=lambda workcell: 0.0 if workcell.tray else workcell.start_noise,
        ends=("a low start angle of {}", "a high start angle of {}"),
    ),
    RandomParameter(
        name="seat",
        key="socket.spread_mm",
        law=Law(Distribution.START, (3,)),
        read_size=lambda workcell: float(workcell.socket.spread.max()),
        ends=("the seat at low {}", "the seat at high {}"),
    ),
    RandomParameter(
        name="belt_speed",
        key="conveyor.speed_mm_s",
        law=Law(Distribution.START),
        read_size=lambda workcell: workcell.belt.speeds,
        sweep=SweepRange(usual=50, largest=3000, kind="range"),
        ends=("a slow belt", "a fast belt"),
    ),
    RandomParameter(
        name="socket_yaw",
        key="socket.yaw_deg",
        law=Law(Distribution.START),
        read_size=lambda workcell: workcell.socket.yaw or 0.0,
        ends=("a low yaw", "a high yaw"),
    ),
    RandomParameter(
        name="belt_acceleration",
        key="conveyor.acceleration_mm_s2",
        law=Law(Distribution.START),
        read_size=lambda workcell: workcell.belt.acceleration,
        sweep=SweepRange(usual=50, largest=5000),
        ends=("a slowing belt", "a quickening belt"),
    ),
    RandomParameter(
        name="ripple",  # whose samples are the frequency and the phase
        key="conveyor.ripple",
        law=Law(Distribution.START, angle=Distribution.PHASE),
        read_size=lambda workcell: workcell.belt.ripple,
        sweep=SweepRange(usual=0.02, largest=0.5),
        ends=("a slow ripple", "a fast ripple"),
    ),
)
"""The parameters whose samples `make_episode` reads in every cell."""

OPTIONAL_START_PARAMETERS = (
    RandomParameter(
        name="belt_stop",  # whose samples are the kind of event, and its moment
        key="conveyor.stop_chance",
        law=Law(Distribution.PHASE, angle=Distribution.DIRECTION),
        read_size=lambda workcell: workcell.belt.stop_chance,
        sweep=SweepRange(usual=0.2, largest=1),
        why_no_effect=lambda workcell: None if workcell.belt.exists else "no [conveyor]",
    ),
    RandomParameter(
        name="belt_ramp",
        key="conveyor.ramp_ms",
        law=Law(Distribution.RANGE),
        read_size=lambda workcell: workcell.belt.ramp if workcell.belt.stop_chance else 0.0,
        sweep=SweepRange(usual=400, largest=10_000, kind="duration", least=50),
        why_no_effect=_no_stops,
        ends=("a short ramp of the belt", "a long ramp of the belt"),
    ),
    RandomParameter(
        name="slot",
        key="pick.slots",
        law=Law(Distribution.START, (2,)),
        read_size=_spare_slots,
        ends=("an early slot along {}", "a late slot along {}"),
    ),
    RandomParameter(
        name="next_slot",
        key="pick.slots",
        law=Law(Distribution.START, (2,)),
        read_size=_spare_slots,
        ends=("an early next slot along {}", "a late next slot along {}"),
    ),
    RandomParameter(
        name="grip_pose",  # whose samples are the tip's offset from its slot, and its rotation
        key="pick.position_mm",
        law=Law(Distribution.START, (6,)),
        read_size=lambda workcell: float(workcell.tray is not None),
    ),
)
"""The parameters whose samples `make_episode` reads only in a cell in which they vary."""

DISTURBANCE_PARAMETERS = (
    RandomParameter(
        name="torque_gain",
        key="imperfections.torque_gain",
        law=JOINT_FACTOR,
        sweep=SweepRange(usual=0.05, largest=0.9),
        ends=("a weak motor in {}", "a strong motor in {}"),
        report_row=("Motor strength", "off by up to {:.1%}"),
    ),
    RandomParameter(
        name="joint_friction",
        key="imperfections.joint_friction",
        law=JOINT_AMOUNT,
        sweep=SweepRange(usual=0.005, largest=0.5),
        ends=("little friction in {}", "much friction in {}"),
        report_row=("Uncompensated friction", "up to {:.1%} of each torque limit"),
    ),
    RandomParameter(
        name="armature",
        key="imperfections.armature",
        law=JOINT_FACTOR,
        sweep=SweepRange(usual=0.1, largest=0.9),
        ends=("a light rotor in {}", "a heavy rotor in {}"),
        report_row=("Rotor inertia", "off by up to {:.0%}"),
    ),
    RandomParameter(
        name="stiffness",
        key="imperfections.stiffness",
        law=JOINT_FACTOR,
        sweep=SweepRange(usual=0.1, largest=0.9),
        why_no_effect=_no_gears,
        ends=("a soft gear in {}", "a stiff gear in {}"),
        report_row=("Gear stiffness", "off by up to {:.0%}"),
    ),
    RandomParameter(
        name="payload",
        key="imperfections.payload_kg",
        law=bias(),
        sweep=SweepRange(usual=0.05, largest=5),
        ends=("a light bottle", "a heavy bottle"),
        report_row=("Bottle's mass", "off by up to {:g} kg"),
    ),
    RandomParameter(
        name="delay_steps",
        key="imperfections.delay_steps",
        law=None,
        to_si=int,
        sweep=SweepRange(usual=1, largest=MAX_DELAY_STEPS, kind="count"),
        why_no_effect=_no_delay_steps,
    ),
    RandomParameter(
        name="delay",
        key="imperfections.delay_ms",
        law=interval(least=0),
        to_si=lambda milliseconds: 0.001 * milliseconds,
        read_size=lambda workcell: workcell.delay,
        sweep=SweepRange(usual=5, largest=200, kind="range"),
        why_no_effect=_no_delay,
        ends=("a short delay", "a long delay"),
        report_column=("Delay (ms)", "{:.1f}"),
    ),
    RandomParameter(
        name="lag",
        key="servo.lag_ms",
        law=interval(least=0.001),
        to_si=_milli,
        read_size=lambda workcell: workcell.servo.lag if workcell.servo else (0.0, 0.0),
        sweep=SweepRange(usual=30, largest=300, kind="range"),
        why_no_effect=_no_lag,
        ends=("a short servo lag", "a long servo lag"),
        report_column=("Servo lag (ms)", "{:.1f}"),
    ),
    RandomParameter(
        name="bandwidth",
        key="servo.bandwidth_hz",
        law=None,
        read_size=lambda workcell: workcell.servo.bandwidth if workcell.servo else 0.0,
        sweep=SweepRange(usual=12, largest=60, kind="rate", least=2),
        why_no_effect=_no_bandwidth,
    ),
    RandomParameter(
        name="grasp_offset",
        key="imperfections.grasp_offset_mm",
        law=DISC,
        to_si=_milli,
        sweep=SweepRange(usual=0.2, largest=20),
        ends=("a small grasp offset", "a large grasp offset"),
        report_row=("Grasp", "off centre by up to {:g} mm"),
        report_column=("Grasp offset (mm)", "{:.2f}"),
    ),
    RandomParameter(
        name="joint_speed_noise",
        key="imperfections.joint_speed_noise_deg_s",
        law=noise("joints"),
        to_si=math.radians,
        sweep=SweepRange(usual=1, largest=100),
        report_row=("Measured joint speed", "noise of {:g}°/s (standard deviation)"),
    ),
    RandomParameter(
        name="target_offset",
        key="imperfections.target_offset_mm",
        law=DISC,
        to_si=_milli,
        sweep=SweepRange(usual=0.25, largest=50),
        ends=("a small camera offset", "a large camera offset"),
        report_row=("Camera's calibration", "off by up to {:g} mm"),
        report_column=("Camera error (mm)", "{:.2f}"),
    ),
    RandomParameter(
        name="target_noise",
        key="imperfections.target_noise_mm",
        law=noise(3, per_picture=True),
        to_si=_milli,
        sweep=SweepRange(usual=0.2, largest=20),
        report_row=("Measured seat position", "noise of {:g} mm (standard deviation)"),
    ),
    RandomParameter(
        name="target_yaw_noise",
        key="imperfections.target_yaw_noise_deg",
        law=noise(per_picture=True),
        to_si=math.radians,
        sweep=SweepRange(usual=0.2, largest=10),
        why_no_effect=_no_yaw,
        report_row=("Measured socket yaw", "noise of {:g}° (standard deviation)"),
    ),
    RandomParameter(
        name="target_speed_noise",
        key="imperfections.target_speed_noise_mm_s",
        law=noise(3),
        to_si=_milli,
        sweep=SweepRange(usual=5, largest=1000),
        report_row=("Measured belt speed", "noise of {:g} mm/s (standard deviation)"),
    ),
    RandomParameter(
        name="dropout",  # whose samples decide in which steps an image would be lost
        key="camera.dropout",
        law=Law(Distribution.NORMAL, ("steps",)),
        read_size=lambda workcell: workcell.camera.dropout if workcell.camera else 0.0,
        sweep=SweepRange(usual=0.1, largest=0.95),
        why_no_effect=_no_camera,
    ),
    RandomParameter(
        name="shutter",  # whose sample is the phase of the camera's clock
        key="camera.rate_hz",
        law=Law(Distribution.RANGE),
        read_size=lambda workcell: workcell.camera.rate if workcell.camera else 0.0,
        sweep=SweepRange(usual=30, largest=10_000, kind="rate", least=0.1),
        why_no_effect=_no_camera,
    ),
)
"""The parameters whose samples `make_disturbances` reads."""

PARAMETERS = START_PARAMETERS + OPTIONAL_START_PARAMETERS + DISTURBANCE_PARAMETERS
"""All the parameters that are randomised or can be swept."""


def convert_imperfections(table: ImperfectionsTable) -> Imperfections:
    """Return the sizes of a cell's `[imperfections]` in SI units."""
    sizes = {}
    for parameter in PARAMETERS:
        if parameter.table == "imperfections" and (size := getattr(table, parameter.short_key)):
            convert = parameter.to_si
            sizes[parameter.name] = (
                tuple(map(convert, size)) if isinstance(size, tuple) else convert(size)
            )
    return Imperfections._make((Imperfections()._asdict() | sizes).values())


def start_variates(workcell: Workcell) -> list[Variate]:
    """Return the descriptions of the sample arrays that `make_episode` reads."""
    optional = [each for each in OPTIONAL_START_PARAMETERS if each.varies(workcell)]
    parameters = [*START_PARAMETERS, *optional]
    return [each for parameter in parameters for each in parameter.variates(workcell)]


def disturbance_variates(workcell: Workcell) -> list[Variate]:
    """Return the descriptions of the sample arrays that affect this cell's `Disturbances`.

    Samples that would have no effect are left out, and so are never drawn.
    """
    uncertain = workcell.actuator is not None and workcell.actuator.uncertainty is not None
    return [
        variate
        for parameter in DISTURBANCE_PARAMETERS
        if parameter.varies(workcell) or (uncertain and parameter.name in MISFIT_SAMPLES)
        for variate in parameter.variates(workcell)
    ]
