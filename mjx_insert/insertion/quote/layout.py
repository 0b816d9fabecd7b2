"""`search_layout`: the arm, the layout and the times with which a cell reaches a rate.

`placement` proposes where the parts go. Each proposal then becomes the text of a cell file, which
is timed by the time-optimal bound, checked and quoted just as it will be written.
"""

import dataclasses
import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tomlkit

from mjx_insert.cell.checks.budgets import allotted_time
from mjx_insert.cell.checks.feasibility import cell_problems
from mjx_insert.cell.checks.time_optimal import EASY_UTILIZATION, minimum_time, utilization
from mjx_insert.cell.file.editing import (
    Values,
    parse_cell_text,
    relocate_cell_text,
    with_values,
    write_new_file,
)
from mjx_insert.cell.lane import tip_at_home, zone_half_size
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import CellError, InputError
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.insertion.quote.line import running_times
from mjx_insert.insertion.quote.placement import (
    UNMOVED,
    Freedom,
    Placement,
    PlacementModel,
    in_millimetres,
    moved_home,
)
from mjx_insert.insertion.quote.quotation import is_in_reach, open_workcell
from mjx_insert.insertion.quote.rate import ShiftRate, shift_rate
from mjx_insert.insertion.quote.text import rate_limits
from mjx_insert.robot.description import BUILT_IN_ROBOTS, CB3_ROBOTS, CB3_TICK, UR_ARMATURE
from mjx_insert.storage.files import check_new_file

MAX_MOVE_MM = 2000.0
"""The largest bound on any move, in millimetres."""
UTILIZATION = 0.9 * EASY_UTILIZATION
"""The fraction of the arm's limits that each motion of a layout needs. The rest is for training."""

_CLEARANCES = (0.02, 0.08)  # m, with which a placement is proposed at first, and after a refusal
_SAME_RATE = 0.02  # the fraction by which rates must differ to be worth another arm
_MOST_TILT = math.radians(1)  # of the tool at a home that counts as upright
_MOST_EXTRA_STEPS = 5  # that are added to a motion's estimated time, if it proves too short
# The keys of [robot] that describe one arm, and are therefore not carried over to another.
_KEYS_OF_ONE_ARM = (
    "calibration",
    "actuator",
    "speed_limit_deg_s",
    "torque_limit_nm",
    "viscous_friction_nm_s_rad",
)

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class CellLayout:
    """The best layout for one arm, which passes every check. Moves are in the old base frame."""

    arm: str
    """The name of a built-in arm, or "arm" for the cell's own robot file."""
    base_mm: list[float]
    """The move of the robot's base."""
    tray_mm: list[float]
    """The move of the tray over the floor."""
    zone_mm: list[float]
    """The move of the pick-up zone's middle over the floor."""
    zone_length_mm: float | None
    """The new length of the pick-up zone along the belt, or None without a belt."""
    steps: int
    """The new `motion.steps`."""
    step_ms: float
    """The new `motion.step_ms`."""
    return_ms: float
    """The new `cycle.return_ms`."""
    limit: str
    """The limit of the arm that binds in the insertion."""
    rate: ShiftRate
    """The rate over a shift."""
    text: str = dataclasses.field(repr=False)
    """The cell file, with the user's comments."""

    def describe_moves(self) -> str:
        """Return sentences on how the parts have moved."""
        moves = {"base": self.base_mm, "tray": self.tray_mm, "pick-up zone": self.zone_mm}
        sentences = [
            f"Move the {part} by [{', '.join(f'{each:g}' for each in move)}] mm."
            for part, move in moves.items()
            if any(move)
        ]
        if self.zone_length_mm is not None:
            sentences.append(f"The zone is {self.zone_length_mm:g} mm long.")
        return " ".join(sentences) or "Nothing moves."

    def summary(self) -> dict[str, object]:
        """Return the layout as a JSON document, without its text."""
        fields = {key: value for key, value in vars(self).items() if key not in ("rate", "text")}
        return fields | self.rate._asdict()


@dataclasses.dataclass(frozen=True)
class LayoutSearch:
    """What `search_layout` has found."""

    target: float
    """The bottles a minute that were asked for."""
    layouts: tuple[CellLayout, ...]
    """The best layout of each arm that has one, from the highest rate to the lowest."""
    refused: dict[str, str]
    """Why the first layout that was tried is refused, for each arm that has none."""
    best: CellLayout | None
    """The fastest layout, or that of the cell's own arm if it does as well.

    It does as well if it reaches the target, or if none does and it is within 2% of the fastest.
    """
    file: Path | None = None
    """The file to which the best layout was written, if any."""

    @property
    def reached(self) -> bool:
        """Whether the best layout reaches the target."""
        return self.best is not None and self.best.rate.bottles_per_minute >= self.target

    def summary(self) -> dict[str, object]:
        """Return the search as a JSON document."""
        return {
            "target": self.target,
            "reached": self.reached,
            "limits": rate_limits(self),
            "best": self.best.summary() if self.best else None,
            "layouts": [layout.summary() for layout in self.layouts],
            "refused": self.refused,
            "file": str(self.file) if self.file else None,
        }


def search_layout(
    cell: str | os.PathLike[str],
    rate: float,
    *,
    base_mm: float = 0.0,
    tray_mm: float = 0.0,
    zone_mm: float = 0.0,
    arms: Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> LayoutSearch:
    """Find the layout and the times with the best rate over a shift, for each of several arms.

    Args:
        cell: The path of a TOML file, or the name of a preset. It need not be feasible as it is.
        rate: The bottles a minute to reach.
        base_mm: How far the robot's base may move, level.
        tray_mm: How far the tray may move, level. Home moves with it.
        zone_mm: How far each end of the pick-up zone may move along the belt. A stationary socket
            may move that far in any level direction.
        arms: The built-in arms to compare. By default they are all compared, unless the cell has a
            robot file of its own.
        out: A new file for the best layout, which is written even if it misses the rate.

    Raises:
        InputError: For a bad cell, bound or arm, or if `out` exists, before any search.
    """
    _check_numbers(rate, {"base": base_mm, "tray": tray_mm, "zone": zone_mm})
    file = None if out is None else check_new_file(out, "the output")
    given = open_workcell(cell)
    freedom = Freedom(base_mm / 1000, tray_mm / 1000, zone_mm / 1000)
    names = _arm_names(given, arms)
    _check_cell(given, freedom, names)
    source = find_cell(cell)
    folder = (file or source).parent
    text = relocate_cell_text(source, folder)
    if (run := running_times(given)) and not given.belt.run:
        # Left to its default, the time between stops would shrink with the cycle.
        text = with_values(text, {"conveyor": {"run_s": [max(round(end, 2), 0.5) for end in run]}})
    model = PlacementModel(make_workcell(parse_cell_text(text, folder)), freedom)

    layouts = []
    refused = {}
    for name in names:
        _logger.info("Laying out the %s...", name)
        try:
            layouts.append(_best_layout(_Draft(given, name, text, folder), model))
        except CellError as error:
            refused[name] = str(error)
    layouts.sort(key=lambda layout: -layout.rate.bottles_per_minute)
    best = _choose(layouts, given.robot.label, rate)
    written = write_new_file(file, best.text) if file and best else None
    return LayoutSearch(rate, tuple(layouts), refused, best, written)


def _choose(layouts: list[CellLayout], own_arm: str, target: float) -> CellLayout | None:
    """Return the own arm's layout unless another is worth the change. The fastest comes first."""
    if not layouts:
        return None
    highest = layouts[0].rate.bottles_per_minute
    enough = target if highest >= target else (1 - _SAME_RATE) * highest
    own = (each for each in layouts if each.arm == own_arm)
    return next((each for each in own if each.rate.bottles_per_minute >= enough), layouts[0])


def _check_numbers(rate: float, bounds_mm: dict[str, float]) -> None:
    """Raise `InputError` unless the rate is positive, and each bound is in range."""
    if not 0 < rate < math.inf:
        raise InputError(f"The rate is {rate:g}. Give the bottles a minute to reach, such as 30.")
    for part, bound in bounds_mm.items():
        if not (bound == 0 or 1 <= bound <= MAX_MOVE_MM):
            raise InputError(
                f"The {part}'s bound is {bound:g}. Give how far it may move in millimetres: 0, or "
                f"from 1 to {MAX_MOVE_MM:g}."
            )


def _arm_names(given: Workcell, arms: Sequence[str] | None) -> list[str]:
    """Return the names of the arms to compare, or raise `InputError`."""
    is_built_in = given.robot.label in BUILT_IN_ROBOTS
    if arms is None:
        return list(BUILT_IN_ROBOTS) if is_built_in else [given.robot.label]
    if not is_built_in:
        raise InputError(
            "robot.model is a file of your own, whose home pose fits no other arm. Name no arms, "
            "or describe the cell with a built-in arm."
        )
    if not arms or not set(arms) <= set(BUILT_IN_ROBOTS):
        raise InputError(f"Cannot compare {list(arms)}. The arms are {', '.join(BUILT_IN_ROBOTS)}.")
    return list(dict.fromkeys(arms))


def _check_cell(given: Workcell, freedom: Freedom, arms: list[str]) -> None:
    """Raise `InputError` if a cell has no rate, or cannot be moved as asked."""
    if not given.cycle:
        raise InputError("The cell has no table [cycle], and so no rate. Add one.")
    if given.tray:
        return
    if freedom.tray:
        raise InputError("The cell has no table [pick], so there is no tray to move. Give it 0.")
    chain = given.arm.chain
    axis = tip_state(chain, forward_kinematics(chain, given.home), 0 * given.home).axis
    if -axis[2] < math.cos(_MOST_TILT) and (freedom.base or arms != [given.robot.label]):
        raise InputError(
            "The tool is tilted at home, where it takes its bottle, and only an upright home can "
            "be moved. Keep the base and the arm, or make robot.home_deg upright."
        )


def _best_layout(draft: "_Draft", model: PlacementModel) -> CellLayout:
    """Return an arm's best layout, or raise the `CellError` of the first that was refused."""
    layouts = []
    errors = []
    tried: list[list[float]] = []

    def attempt(placement: Placement) -> None:
        moves = np.concatenate(placement).tolist()
        if moves not in tried:
            tried.append(moves)
            try:
                layouts.append(draft.lay_out(placement))
            except CellError as error:
                errors.append(error)

    for placement in _proposals(draft, model):
        attempt(placement)
        if layouts:
            break
    # The coarse model can be wrong, and must never cost the user the layout that they have.
    if draft.is_own_arm or not layouts:
        attempt(UNMOVED)
    if not layouts:
        raise errors[0]
    return max(reversed(layouts), key=lambda layout: layout.rate.bottles_per_minute)


def _proposals(draft: "_Draft", model: PlacementModel) -> Iterator[Placement]:
    """Yield placements for an arm, from the boldest to the most cautious."""
    for clearance in _CLEARANCES:
        placement = model.propose(draft.arm_cell, clearance)
        yield placement
    yield in_millimetres(Placement(*(move / 2 for move in placement)))


class _Draft:
    """A cell file with one arm in it, from which that arm's layouts are written."""

    def __init__(self, given: Workcell, arm: str, text: str, folder: Path) -> None:
        self._given = given
        self._folder = folder
        self.is_own_arm = arm == given.robot.label
        """Whether the arm is the one that the user's file has."""
        document = tomlkit.parse(text)
        if not self.is_own_arm:
            _replace_arm(document, arm, given)
        self._text = document.as_string()
        # With the given joint angles, any built-in arm has an upright home that it can reach.
        tables = document.unwrap()
        tables["robot"].pop("home_mm", None)
        tables["robot"]["home_deg"] = np.degrees(given.home).tolist()
        self.arm_cell = self._workcell(tomlkit.dumps(tables))
        """The cell with this arm, whose home has the given joint angles."""

    def lay_out(self, placement: Placement) -> CellLayout:
        """Return the layout of a placement, or raise `CellError` if it is refused."""
        text = self._placed(placement)
        workcell = self._workcell(text)
        for returning in (False, True):
            text, workcell = self._timed(text, workcell, returning)
        if problems := cell_problems(workcell):
            raise CellError(problems[0])
        cell = workcell.cell
        assert cell.cycle
        half_length, _ = zone_half_size(workcell)
        layout = CellLayout(
            arm=workcell.robot.label,
            base_mm=self._in_base_frame(placement.base).tolist(),
            tray_mm=self._in_base_frame(placement.tray).tolist(),
            zone_mm=self._in_base_frame(placement.zone).tolist(),
            zone_length_mm=round(2000 * float(half_length), 1) if workcell.belt.exists else None,
            steps=cell.motion.steps,
            step_ms=cell.motion.step_ms,
            return_ms=cell.cycle.return_ms,
            limit=utilization(workcell, workcell.duration, enough=EASY_UTILIZATION).limit,
            rate=shift_rate(workcell),
            text=text,
        )
        header = (
            "# `mjx-insert layout` chose this arm, layout and times. Positions are from the new "
            f"base.\n# {layout.describe_moves()}\n"
        )
        return dataclasses.replace(layout, text=header + text)

    def _workcell(self, text: str) -> Workcell:
        return make_workcell(parse_cell_text(text, self._folder))

    def _in_base_frame(self, shift: np.ndarray) -> np.ndarray:
        """Return a level move in metres as millimetres in the base frame."""
        return (1000 * np.r_[shift, 0] @ self._given.mount).round(6) + 0.0

    def _placed(self, placement: Placement) -> str:
        """Return the cell's text with its parts moved, as seen from the moved base."""
        given = self._given
        document = tomlkit.parse(self._text)
        tables = document.unwrap()
        base = self._in_base_frame(placement.base)

        def move(table: dict[str, object], old: Sequence[float], shift: np.ndarray) -> None:
            if (change := self._in_base_frame(shift) - base).any():
                table["position_mm"] = _numbers(old + change)

        move(document["socket"], given.cell.socket.position_mm, placement.zone)
        if given.cell.pick:
            move(document["pick"], given.cell.pick.position_mm, placement.tray)
        for table, obstacle in zip(
            document.get("obstacles", []), given.cell.obstacles, strict=True
        ):
            move(table, obstacle.position_mm, np.zeros(2))
        if placement.growth.any():
            growth = placement.growth * abs(self._in_base_frame(given.belt.axes[:2, 0]))
            document["socket"]["spread_mm"] = _numbers(given.cell.socket.spread_mm + growth)

        shift = np.r_[placement.tray - placement.base, 0]
        if shift.any() or not self.is_own_arm:
            tip = tip_at_home(given) + shift
            if "home_mm" in tables["robot"]:
                document["robot"]["home_mm"] = _numbers(1000 * tip @ given.mount, 1)
            elif (home := moved_home(self.arm_cell, tip)) is not None:
                document["robot"]["home_deg"] = _numbers(np.degrees(home), 2)
            else:
                position = _numbers(1000 * tip @ given.mount, 0)
                raise CellError(f"home, with the tip at {position} mm, is out of its reach.")
        return document.as_string()

    def _timed(self, text: str, workcell: Workcell, returning: bool) -> tuple[str, Workcell]:
        """Return a cell with the least time for one motion that leaves training its margin.

        Raises:
            CellError: If no time is enough.
        """
        step_ms = workcell.cell.motion.step_ms
        least = (
            minimum_time(workcell, UTILIZATION, returning) if is_in_reach(workcell) else math.inf
        )
        fewest = math.ceil(least / workcell.control_step) if math.isfinite(least) else None
        for steps in range(fewest, fewest + _MOST_EXTRA_STEPS + 1) if fewest else ():
            (return_ms,) = _numbers(np.array([steps * step_ms]))
            values: Values = (
                {"cycle": {"return_ms": return_ms}} if returning else {"motion": {"steps": steps}}
            )
            text = with_values(text, values)
            workcell = self._workcell(text)
            seconds = allotted_time(workcell, returning)
            if (
                utilization(workcell, seconds, returning, enough=UTILIZATION).fraction
                <= UTILIZATION
            ):
                return text, workcell
        motion = "return" if returning else "insertion"
        problems = cell_problems(workcell) or [f"no time leaves the {motion} its margin."]
        raise CellError(problems[0])


def _replace_arm(document: tomlkit.TOMLDocument, arm: str, given: Workcell) -> None:
    """Put a built-in arm in a cell file, with its own rotors, limits and tick."""
    robot = document["robot"]
    robot["model"] = arm
    if "armature_kg_m2" in robot:
        robot["armature_kg_m2"] = list(UR_ARMATURE[arm])
    for key in _KEYS_OF_ONE_ARM:
        if key in robot:
            comment = robot.item(key).trivia.comment
            del robot[key]
            robot.add(tomlkit.comment(f"{key} was for the {given.robot.label}. {comment}".strip()))
    if arm in CB3_ROBOTS:
        ticks = max(round(given.control_step / CB3_TICK), 1)
        (step_ms,) = _numbers(np.array([1000 * ticks * CB3_TICK]))
        document["motion"]["step_ms"] = step_ms
        document["motion"]["steps"] = min(math.ceil(1000 * given.duration / step_ms), 1000)


def _numbers(values: np.ndarray, decimals: int = 6) -> list[float]:
    """Return rounded numbers for a cell file, where a whole one is written without a point."""
    return [int(each) if each.is_integer() else each for each in values.round(decimals).tolist()]
