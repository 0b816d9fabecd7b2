"""Why a controller missed its cell: which episodes fail, which limit binds, and what to change."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool

from mjx_insert.cell.attainability import more_time, stroke_time, uncertainty
from mjx_insert.cell.episodes import RIPPLE_HZ, sample_draws, working_mass
from mjx_insert.cell.strokes import EASY_SHARE, need
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.figures import Figures
from mjx_insert.insertion.plant.disturbances import episode_draws

_PRESSED = 0.88  # the share of a limit from which it is taken to hold the controller back
_SWINGS = 3.5  # periods of a servo or a gear that an insertion needs, for it to settle
_SIGMAS, _LEAN = 3.0, (0.25, 0.8)  # how surely, and how far, failures must lean to a range's end

Mask = Bool[np.ndarray, " episodes"]


def failing(workcell: Workcell, figures: Figures) -> Mask:
    """The episodes that are not complete. If all are, the tenth with the largest error."""
    missed = ~figures.complete
    errors = _errors(workcell, figures)
    return missed if missed.any() else errors >= np.quantile(errors, 0.9)


def advise(workcell: Workcell, seed: int, figures: Figures) -> list[str]:
    """Sentences about a score that failed, on the episodes of this seed."""
    bad = failing(workcell, figures)
    remedies = [*_time_remedies(workcell, figures, bad), *_other_remedies(workcell, figures)]
    longer = f"Set training.updates to {max(3 * workcell.cell.training.updates, 1000)}"
    slower, cycle = _slower(workcell), workcell.cell.cycle
    if cycle and figures.seated[bad].all() and not (figures.cleared & figures.returned).all():
        slower = f"raise cycle.return_ms to about {round(1.3 * cycle.return_ms, -1):g}"
    unknown = f"No limit of the arm binds, so training has not converged. {longer}, or {slower}."
    return [_which(workcell, seed, figures, bad), *(remedies or [unknown])]


def _errors(workcell: Workcell, figures: Figures) -> np.ndarray:
    """Those of position, unless only the yaw misses its tolerance."""
    limits = workcell.cell.tolerances
    only_yaw = (
        figures.yaw_deg.mean() > limits.yaw_deg and figures.error_mm.mean() <= limits.error_mm
    )
    return figures.yaw_deg if only_yaw else figures.error_mm


def _which(workcell: Workcell, seed: int, figures: Figures, bad: Mask) -> str:
    indices = np.flatnonzero(bad)
    worst = ", ".join(map(str, indices[np.argsort(-_errors(workcell, figures)[indices])][:5]))
    kind = "have the largest errors" if figures.complete.all() else "fail"
    leanings = []
    for (low, high), draws in _ranges(workcell, seed, len(bad), indices[:500]).items():
        # Uniform numbers from -1 to 1 have a variance of a third.
        if abs(lean := draws.mean()) > np.clip(_SIGMAS / math.sqrt(3 * len(draws)), *_LEAN):
            leanings.append((abs(lean), high if lean > 0 else low))
    words = [text for _, text in sorted(leanings, reverse=True)[:3]]
    most = "Most have" if len(indices) > 1 else "It has"
    common = f"{most} {' and '.join(words)}." if words else "No end of any range stands out."
    return f"{len(indices)} of {len(bad)} episodes {kind}, such as {worst} of seed {seed}. {common}"


def _ranges(
    workcell: Workcell, seed: int, count: int, indices: np.ndarray
) -> dict[tuple[str, str], np.ndarray]:
    """For each range that the cell has, words for its two ends, and these episodes' draws."""
    cell, sizes = workcell.cell, workcell.imperfections
    starts = sample_draws(workcell, count, seed)[indices, len(workcell.home) :]
    draws = [episode_draws(workcell, seed, i) for i in indices]
    first, second = (np.array([each[part] for each in draws]).T for part in (0, 2))
    seats = zip("xyz", cell.socket.spread_mm, (starts[:, :3] @ workcell.mount).T, strict=True)
    rows: list[tuple[Any, ...]] = [
        (f"the seat at low {x}", f"the seat at high {x}", *rest) for x, *rest in seats
    ]
    rows += [
        (
            "a slow belt",
            "a fast belt",
            np.ptp(workcell.belt.velocities, axis=0).any(),
            starts[:, 3],
        ),
        ("a low yaw", "a high yaw", np.ptp(workcell.socket.yaw or 0), starts[:, 4]),
        ("a slowing belt", "a quickening belt", workcell.belt.acceleration, starts[:, 5]),
        ("a light bottle", "a heavy bottle", sizes.payload, first[-3]),
        ("a small camera offset", "a large camera offset", sizes.target_offset, first[-2]),
        ("a short delay", "a long delay", np.ptp(workcell.delay), second[-5]),
        (
            "a short servo lag",
            "a long servo lag",
            workcell.servo and np.ptp(workcell.servo.lag),
            second[-4],
        ),
        ("a small grasp offset", "a large grasp offset", sizes.grasp_offset, second[-3]),
    ]
    return {(low, high): values for low, high, present, values in rows if present}


def _time_remedies(workcell: Workcell, figures: Figures, bad: Mask) -> Iterator[str]:
    away = ~(figures.cleared & figures.returned) & figures.seated
    strokes = [False] * bool((bad & ~away).any()) + [True] * bool(away.any())
    if (figures.speed_exceeded | figures.tool_speed_exceeded).any() and workcell.cycle:
        strokes = [False, True]  # a peak does not say in which stroke it was
    needs = {each: need(workcell, stroke_time(workcell, each), each) for each in strokes}
    pressed = _pressed(workcell, figures, bad)
    for returning, (share, limit) in needs.items():
        if share > 0.8 * EASY_SHARE or (pressed and share == max(needs.values()).share):
            yield (
                f"The {'return' if returning else 'insertion'} is bound by {limit}: even a perfect "
                f"motion takes about {share:.0%} of it{pressed}. {more_time(workcell, returning)}"
            )


def _other_remedies(workcell: Workcell, figures: Figures) -> Iterator[str]:
    cell, limits = workcell.cell, workcell.cell.tolerances
    mean, worst, key, yaw = uncertainty(workcell)
    if (figures.struck_obstacle | figures.struck_belt | figures.struck_self).any():
        yield (
            "The way is blocked. Choose a robot.home_deg from which it is more direct, move any "
            f"obstacle by 20 mm or more, or {_slower(workcell)}."
        )
    if (figures.struck_neighbour | figures.entered_lane).any():
        yield (
            "The neighbours are in the way. Raise the tool in robot.home_deg, raise the lowest "
            f"conveyor.pitch_mm if the sockets stand farther apart, or {_slower(workcell)}. Then "
            "train again."
        )
    if worst > 0.5 * workcell.socket.clearance or 1000 * mean > 0.5 * limits.error_mm:
        clearance = max(2500 * worst, 1.3 * cell.socket.clearance_mm)
        error = max(1.3 * figures.error_mm.mean(), limits.error_mm)
        yield (
            f"Sensing alone leaves {1000 * mean:.2g} mm on average and {1000 * worst:.2g} mm at "
            f"worst. Halve {key}, or allow about {clearance:.2g} for socket.clearance_mm and "
            f"{error:.2g} for tolerances.error_mm."
        )
    if figures.yaw_deg.mean() > limits.yaw_deg and math.degrees(yaw) > 0.5 * limits.yaw_deg:
        yield (
            f"Sensing alone leaves {math.degrees(yaw):.2g} degrees of yaw on average. Halve "
            "imperfections.target_yaw_noise_deg, or allow about "
            f"{1.3 * figures.yaw_deg.mean():.2g} for tolerances.yaw_deg."
        )
    inserted = figures.seated & (limits.touch | ~figures.touched)
    if not inserted.all() or figures.error_mm.mean() > limits.error_mm:
        yield from _tracking_remedies(workcell)
    stray = figures.retreat_stray_mm[inserted].max(initial=0)
    if cell.cycle and stray > cell.cycle.jaw_clearance_mm:
        yield f"The gripper strays as it rises: cycle.jaw_clearance_mm must be {1.2 * stray:.2g}."
    if limits.force_n and (force := np.quantile(figures.peak_force_n, 0.95)) > limits.force_n:
        allow = f"Allow about {1.1 * force:.0f} for tolerances.force_n"
        yield f"The landing is too hard. {allow}, or {_slower(workcell)}."


def _tracking_remedies(workcell: Workcell) -> Iterator[str]:
    """What keeps an arm from following the seat closely, however much time it has."""
    belt, stiffness = workcell.belt, workcell.gears.stiffness
    hertz = _SWINGS / workcell.duration
    if workcell.servo and not workcell.actuator and workcell.servo.bandwidth < 2 * np.pi * hertz:
        yield f"The servo is too slow. Raise servo.bandwidth_hz to about {1.5 * hertz:.0f}."
    needed = (2 * np.pi * hertz) ** 2 * working_mass(workcell).diagonal()
    if soft := np.flatnonzero((stiffness > 0) & (stiffness < needed)).tolist():
        yield (
            f"The gear of {workcell.arm.joint_names[soft[0]]} is too soft. Its "
            f"robot.stiffness_nm_rad must be about {2 * needed[soft[0]]:.0f}, or "
            f"{_slower(workcell)}."
        )
    # How far the seat strays from its forecast while a command takes effect.
    ahead = workcell.latency[1] + 2 * workcell.control_step
    wave = belt.ripple * np.linalg.norm(belt.velocities[1]) * 2 * np.pi * RIPPLE_HZ[1]
    stray, key = max(
        (wave * ahead**2 / 2, "conveyor.ripple"),
        (belt.acceleration * ahead**2 / 2, "conveyor.acceleration_mm_s2"),
        (
            workcell.imperfections.target_speed_noise * ahead,
            "imperfections.target_speed_noise_mm_s",
        ),
    )
    if stray > workcell.socket.clearance / 2:
        yield (
            f"The seat can stray {1000 * stray:.2g} mm from its forecast before the arm answers. "
            f"Divide {key} by about {4 * stray / workcell.socket.clearance:.0f}."
        )


def _slower(workcell: Workcell) -> str:
    return f"raise motion.steps to about {math.ceil(1.3 * workcell.steps)}"


def _pressed(workcell: Workcell, figures: Figures, bad: Mask) -> str:
    """Words for the limit that the failing episodes come nearest to, if they press on one."""
    shares = {
        "a joint's speed limit": figures.joint_speed_share,
        "a joint's torque limit": figures.torque_share,
        "the tool's speed limit": figures.peak_tool_speed_mm_s
        / 1000
        / (workcell.tool_speed_limit or math.inf),
    }
    share, name = max((np.median(values[bad]), name) for name, values in shares.items())
    return f", and these episodes reach {share:.0%} of {name}" if share > _PRESSED else ""
