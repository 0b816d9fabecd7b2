"""The keys of every stored JSON file, as pydantic models of the current version.

A field's name is its key. To rename a field without changing a file, give it the stored key as
its `validation_alias` and `serialization_alias`, as `DesignSolution.best_try` does.
"""

import contextlib
import json
import math
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from mjx_insert.storage import versions
from mjx_insert.storage.files import DamagedError, reading, write_file
from mjx_insert.storage.sources import JsonObject
from mjx_insert.storage.versions import JsonFormat

_Value = TypeVar("_Value")
Omissible = Annotated[_Value | None, Field(exclude_if=lambda value: value is None)]
"""A value whose key is left out of the file where it does not apply."""
Pair = Annotated[list[_Value], Field(min_length=2, max_length=2)]
Duration = Annotated[float, Field(ge=0, allow_inf_nan=False)]

SIGNATURE_TOLERANCE = 1e-3
"""Relative tolerance of a signature's values, which leaves room for another machine's rounding."""


class Record(BaseModel):
    """A frozen JSON object with typed keys."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Document(Record):
    """The content of one versioned JSON file."""

    file: ClassVar[JsonFormat]
    format: int

    @classmethod
    def read(cls, folder: Path, name: str | None = None) -> Self:
        """Read the folder's file in any released version. `name` replaces its usual name.

        Raises:
            RunError: if the file is missing, damaged or from a later release.
        """
        path = folder / (name or cls.file.name)
        with reading(path, cls.file.remedy):
            return cls.model_validate(cls.file.load(path), extra="ignore")

    @classmethod
    def read_if_intact(cls, folder: Path, name: str | None = None) -> Self | None:
        """Read a file that can be made again, or return None if it is missing or damaged."""
        with contextlib.suppress(DamagedError):
            return cls.read(folder, name)
        return None

    def write(self, folder: Path, name: str | None = None) -> None:
        """Replace the folder's file atomically. `name` replaces its usual name."""
        write_file(folder / (name or self.file.name), self.text())

    def text(self) -> str:
        """Return the text of the file."""
        return json.dumps(self.model_dump(), indent=2) + "\n"


class Signature(Record):
    """A fingerprint of a function or of data, with which resuming detects that it has changed."""

    values: list[float | str]
    """Results at fixed inputs, or hashes of texts. They agree between machines up to rounding."""
    digest: Omissible[str] = None
    """SHA-256 of the traced program or of the data. It is compared only on the same `platform`."""
    platform: Omissible[str] = None
    """Hash of the machine and the software that made the `digest`."""

    def matches(self, other: "Signature") -> bool:
        """Return whether two signatures agree in their values and, on one platform, in digest."""
        if self.platform == other.platform and self.digest != other.digest:
            return False
        return all(map(_is_same_value, self.values, other.values))


class Manifest(Document):
    """Base of the files that record how work in a folder began, so that it can be resumed."""

    signatures: dict[str, Signature]
    """Signatures, each keyed by the name that messages give it, such as "the task's loss"."""


class RunManifest(Manifest):
    """`run.json`: how the training of a controller began."""

    file = versions.RUN
    format: int = file.version
    extra_terms: dict[str, float]
    """Weight of each loss term that was given from Python."""
    versions: dict[str, str]
    """Version of each package that training depends on."""
    extra_rounds: int
    """Largest number of rounds that may follow the first."""
    batch_ramp: int
    """Number of updates over which the batch grows to its full size."""
    cell: JsonObject | None
    """Tables that were written to `cell.toml`, or None if the run has no record of them."""
    files: dict[str, str]
    """SHA-256 of each file that the cell names."""


class Round(Record):
    """An extra round of training, with the results at its start that made it necessary."""

    failed_corners: list[int]
    """Indices of the corner cases that failed, or were marginal, before this round."""
    failures: list[str]
    loss: float
    """Mean training loss at the end of the previous round."""
    begin: int
    """Update at which the round begins."""


class RoundsRecord(Document):
    """`rounds.json`: the rounds of training after the first."""

    file = versions.ROUNDS
    format: int = file.version
    rounds: list[Round]


class MetricsRow(Record):
    """The keys that every row of `metrics.jsonl` has, beside those that its objective logs."""

    update: int
    updates: int
    seconds: float
    skipped: int
    batch: float | None = None
    loss: float | None
    """Mean loss of the row's updates, or None if it is not finite."""
    gradient_norm: float | None


class TryRecord(Record):
    """One training in the search of `fastest`, with its score. `Try` describes each field."""

    steps: int
    """Number of control steps until the bottle is seated."""
    updates: int
    episodes: int
    error_mm: float
    worst_error_mm: float
    failures: list[str]
    return_steps: int
    """Number of control steps in a cycle's return, or zero without a cycle."""


class SearchRecord(Document):
    """`search.json`: what `fastest` has tried, and the shortest try that passed."""

    file = versions.SEARCH
    format: int = file.version
    steps: int | None
    """Number of control steps of the shortest insertion that passed, or None if none did."""
    cycle_ms: float | None
    return_ms: Omissible[float] = None
    bottles_per_minute: Omissible[float] = None
    stopped_by: list[str]
    """Failed tolerances of the failed try that is nearest below the best one."""
    step_ms: Annotated[Duration, Field(gt=0)]
    bound_ms: Annotated[float, Field(allow_inf_nan=False)]
    """Lower bound on the cycle time, from the arm's speed limits."""
    release_steps: int
    grip_steps: Omissible[int] = None
    """Number of control steps in which the gripper closes in a tray, if the cell has one."""
    socket_interval_s: Duration
    """Time from one socket to the next, or zero if the arm never waits for one."""
    socket_stay_s: Duration
    """Time for which a socket is in the pick-up zone, or zero if the arm never waits for one."""
    tries: list[TryRecord]


class Statistics(Record):
    """A metric's mean, standard deviation and largest value over the episodes."""

    mean: float
    std: float
    worst: float


class Rate(Record):
    """How many episodes had an outcome, with the Wilson interval of that fraction."""

    count: int
    rate: float
    interval_95: Pair[float]


class RunResult(Document):
    """Base of stored scores and sweeps: the hashes of the controller and cell that were scored.

    A stored result is valid only for a run whose controller and cell have these hashes.
    """

    controller_sha256: Omissible[str] = None
    cell_sha256: Omissible[str] = None


class Evaluation(RunResult):
    """`evaluation.json`: a controller's score and its verdict. Unmeasured metrics are None."""

    file = versions.EVALUATION
    format: int = file.version
    episodes: int
    seed: int
    passed: bool
    failures: list[str]
    cycle_s: Omissible[float] = None
    bottles_per_minute: Omissible[float] = None
    neighbour_margin_mm: Omissible[float] = None
    tray_margin_mm: Omissible[float] = None
    power_margin_w: Omissible[float] = None
    momentum_margin_kg_m_s: Omissible[float] = None
    advice: Omissible[list[str]] = None
    error_mm: Statistics
    tilt_deg: Statistics
    slip_mm_s: Statistics
    peak_force_n: Statistics
    peak_joint_speed_deg_s: Statistics
    peak_torque_nm: Statistics
    jerk_rad_s3: Statistics
    seated: Rate
    touched: Rate
    range_exceeded: Rate
    speed_exceeded: Rate
    struck_belt: Rate
    struck_self: Rate
    struck_obstacle: Omissible[Rate] = None
    failed: Rate
    peak_tool_speed_mm_s: Omissible[Statistics] = None
    joint_speed_share: Omissible[Statistics] = None
    torque_share: Omissible[Statistics] = None
    tool_speed_exceeded: Omissible[Rate] = None
    yaw_deg: Omissible[Statistics] = None
    peak_power_w: Omissible[Statistics] = None
    peak_momentum_kg_m_s: Omissible[Statistics] = None
    struck_neighbour: Omissible[Rate] = None
    entered_lane: Omissible[Rate] = None
    ride_error_mm: Omissible[Statistics] = None
    retreat_stray_mm: Omissible[Statistics] = None
    home_error_deg: Omissible[Statistics] = None
    home_speed_deg_s: Omissible[Statistics] = None
    inserted: Omissible[Rate] = None
    cleared: Omissible[Rate] = None
    returned: Omissible[Rate] = None
    complete: Omissible[Rate] = None
    grip_error_mm: Omissible[Statistics] = None
    grip_yaw_deg: Omissible[Statistics] = None
    end_speed_deg_s: Omissible[Statistics] = None
    gripped: Omissible[Rate] = None
    struck_tray: Omissible[Rate] = None
    scraped_pocket: Omissible[Rate] = None
    belt_stops: Omissible[Rate] = None
    belt_restarts: Omissible[Rate] = None


class SweepPoint(Evaluation):
    """The score at one value of a swept quantity."""

    value: int | float
    trained: bool
    """Whether the value lies within the range that the controller was trained on."""


class SweepRecord(RunResult):
    """`sweeps/NAME.json`: a run's scores over the values of one quantity."""

    file = versions.SWEEP
    format: int = file.version
    name: str
    trained: Pair[int | float]
    """Lowest and highest value that the controller was trained on."""
    passed: bool
    fails_from: int | float | None
    """Lowest failing value above the trained range, if any."""
    fails_below: int | float | None
    """Highest failing value below the trained range, if any."""
    points: Annotated[list[SweepPoint], Field(min_length=1)]


class DesignManifest(Manifest):
    """`codesign.json`: how a co-design began."""

    file = versions.CODESIGN
    format: int = file.version
    task: str
    seed: int
    updates: int
    cell: JsonObject | None
    """Every key of the cell that the part is designed for, or None if the task has no cell."""
    result_is_final: bool
    """Whether resuming keeps the stored result, because the checkpoints cannot reproduce it."""


class DesignSolution(Document):
    """`solution.json`: the design and the controls that one method of a co-design found."""

    file = versions.SOLUTION
    format: int = file.version
    design: dict[str, JsonValue]
    ctrl: list[list[float]]
    replay_errors: list[float]
    """Error of each reported episode in C MuJoCo, in the task's unit."""
    best_try: int = Field(validation_alias="try", serialization_alias="try")


class PlainFamily(Document):
    """`family.json`: each baseline ("plain") shape's error in C MuJoCo, in the task's unit."""

    file = versions.FAMILY
    format: int = file.version
    errors: dict[str, float]


class ForceMetrics(Record):
    """A run's peak forces on the socket in N, with its verdict."""

    error: float
    """95th percentile of the episodes' peak forces in C MuJoCo, in N."""
    predicted_error: float
    """95th percentile of the episodes' peak forces in the training physics, in N."""
    mean_force_n: float
    worst_force_n: float
    seated: float
    """Fraction of the episodes in which the bottle was seated."""
    mean_error_mm: float
    passed: bool
    failures: list[str]


class ForceScore(RunResult):
    """`forces.json`: the forces of a run that was trained for a socket's co-design."""

    file = versions.FORCES
    format: int = file.version
    episodes: int
    seed: int
    figures: ForceMetrics
    peak_force_n: Annotated[list[float], Field(min_length=1)]


class DesignResult(Document):
    """`result.json`: the errors of a co-design in its `unit`, and the shape that was kept.

    `replay_error`, `plain_error` and each `*_replay_error` are from C MuJoCo. `error`,
    `plain_predicted_error`, `designed_error` and `control_only_error` are from the training
    physics. `error` and `replay_error` are of the kept shape, `plain*` of the best baseline shape,
    `designed_*` of the optimised shape, and `control_only_*` of the starting design.
    """

    file = versions.RESULT
    format: int = file.version
    task: str
    unit: str
    kept: Literal["codesign", "plain"]
    error: float
    replay_error: float
    plain: str
    plain_error: float
    plain_predicted_error: float
    designed_error: float
    designed_replay_error: float
    control_only_error: float
    control_only_replay_error: float
    duration_s: float | None
    """Length of the stored replays, or None if the folder has none."""
    design: dict[str, JsonValue]
    # These are set only by the tasks `gripper` and `socket`.
    grasp_offset_mm: Omissible[float] = None
    least_wall_mm: Omissible[float] = None
    camera_error_mm: Omissible[float] = None
    cell_lines: Omissible[str] = None
    # These are the `ForceMetrics` of the arm with a new socket, and then with the cell's own.
    episodes: Omissible[int] = None
    force_n: Omissible[float] = None
    predicted_error: Omissible[float] = None
    mean_force_n: Omissible[float] = None
    worst_force_n: Omissible[float] = None
    seated: Omissible[float] = None
    mean_error_mm: Omissible[float] = None
    passed: Omissible[bool] = None
    failures: Omissible[list[str]] = None
    control_only_force_n: Omissible[float] = None
    control_only_predicted_error: Omissible[float] = None
    control_only_mean_force_n: Omissible[float] = None
    control_only_worst_force_n: Omissible[float] = None
    control_only_seated: Omissible[float] = None
    control_only_mean_error_mm: Omissible[float] = None
    control_only_passed: Omissible[bool] = None
    control_only_failures: Omissible[list[str]] = None


class FitManifest(Manifest):
    """`fit.json`: how the fit or the adaptation of an actuator model began."""

    file = versions.FIT
    format: int = file.version
    seed: int
    updates: int
    contact_n: float | None
    force_delay_ms: float | None
    default_armature: float | None
    """Rotor inertia in kg m² that a built-in arm takes in place of UR's values, or None."""
    training: list[str]
    """Names of the logs that the model learns from."""
    validation: list[str]
    """Names of the logs on which the best weights are selected."""
    size: str | None
    """Size of a new network, or None for an adaptation."""
    adapted: bool


class ValidationRow(Record):
    """A fit's pose errors in degrees and its heads' losses, on the validation logs."""

    update: int
    baseline_pose: float
    """Pose error of the best baseline, in degrees."""
    score: float
    """Sum of the logarithms of the errors and losses. The model with the lowest sum is kept."""
    pose: float
    pose_500: Omissible[float] = None
    """Pose error over 500 steps in degrees, if the logs are long enough."""
    force: Omissible[float] = None
    gate: Omissible[float] = None
    condition: Omissible[float] = None


class ValidationRecord(Document):
    """`validation.json`: every validation of a fit's network."""

    file = versions.VALIDATION
    format: int = file.version
    rows: Annotated[list[ValidationRow], Field(min_length=1)]


class ActuatorMetadata(Record):
    """The JSON text "about" in `actuator.npz`. `ActuatorModel` describes each field."""

    robot: str
    step: float
    source: str
    channels: list[str]
    effort_unit: str
    size: str
    heads: int
    senses: list[str]
    flipped: list[int]
    tuning: dict[str, list[float]]
    compensated: bool
    set_points: bool
    contact_n: float


class ParameterType(Record):
    """The name and the type of one array of parameters, such as "params['w']" and "float32[3]"."""

    name: str
    type: str


class MinimizeManifest(Manifest):
    """`minimize.json`: how a call of `minimize` began."""

    file = versions.MINIMIZE
    format: int = file.version
    seed: int
    updates: int
    learning_rate: float | None
    batch: int
    params: Annotated[list[ParameterType], Field(min_length=1)]
    """Parameters in the order in which the checkpoints number their arrays."""


def _is_same_value(first: float | str, second: float | str) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return first == second
    return math.isclose(first, second, rel_tol=SIGNATURE_TOLERANCE, abs_tol=1e-9)
