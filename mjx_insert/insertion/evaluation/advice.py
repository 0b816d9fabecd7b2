"""Why a controller missed its cell: which episodes fail, which limit binds, and what to change."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool

from mjx_insert.cell.checks.budgets import allotted_time, error_budget, suggest_more_time
from mjx_insert.cell.checks.time_optimal import EASY_UTILIZATION, utilization
from mjx_insert.cell.episodes import RIPPLE_HZ, sample_starts, working_mass
from mjx_insert.cell.randomization import PARAMETERS, Parameter
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics
from mjx_insert.insertion.plant.disturbances import disturbance_samples

_PRESSED = 0.88  # the share of a limit from which it is taken to hold the controller back
_SWINGS = 3.5  # periods of a servo or a gear that an insertion needs, for it to settle
_SIGMAS = 3.0  # by which the failures' mean sample must differ from zero
_LEAST_LEAN = 0.25  # of the way to a range's end, below which that mean is never named
_CLEAR_LEAN = 0.8  # of that way, from which it is named however few episodes fail

Mask = Bool[np.ndarray, " episodes"]


def failing(workcell: Workcell, figures: EpisodeMetrics) -> Mask:
    """The episodes that are not complete. If all are, the tenth with the largest error."""
    missed = ~figures.complete
    errors = _errors(workcell, figures)
    return missed if missed.any() else errors >= np.quantile(errors, 0.9)


def advise(workcell: Workcell, seed: int, figures: EpisodeMetrics) -> list[str]:
    """Sentences about a score that failed, on the episodes of this seed."""
    bad = failing(workcell, figures)
    remedies = [*_time_remedies(workcell, figures, bad), *_other_remedies(workcell, figures)]
    longer = f"Set training.updates to {max(3 * workcell.training.updates, 1000)}"
    slower, cycle = _slower(workcell), workcell.cycle
    if cycle and figures.seated[bad].all() and not (figures.cleared & figures.returned).all():
        slower = (
            f"raise cycle.return_ms to about {round(1300 * allotted_time(workcell, True), -1):g}"
        )
    unknown = f"No limit of the arm binds, so training has not converged. {longer}, or {slower}."
    return [_which(workcell, seed, figures, bad), *(remedies or [unknown])]


def _errors(workcell: Workcell, figures: EpisodeMetrics) -> np.ndarray:
    """Those of position, unless only the yaw misses its tolerance."""
    limits = workcell.tolerances
    only_yaw = (
        figures.yaw_deg.mean() > math.degrees(limits.yaw)
        and figures.error_mm.mean() <= 1000 * limits.error
    )
    return figures.yaw_deg if only_yaw else figures.error_mm


def _which(workcell: Workcell, seed: int, figures: EpisodeMetrics, bad: Mask) -> str:
    indices = np.flatnonzero(bad)
    worst = ", ".join(map(str, indices[np.argsort(-_errors(workcell, figures)[indices])][:5]))
    kind = "have the largest errors" if figures.complete.all() else "fail"
    words = _common_ends(workcell, seed, indices[:500])
    most = "Most have" if len(indices) > 1 else "It has"
    common = f"{most} {' and '.join(words)}." if words else "No end of any range stands out."
    return f"{len(indices)} of {len(bad)} episodes {kind}, such as {worst} of seed {seed}. {common}"


def _common_ends(workcell: Workcell, seed: int, indices: np.ndarray) -> list[str]:
    """Return words for up to three ends of ranges toward which these episodes lean most."""
    starts = sample_starts(workcell, indices.max() + 1, seed)
    samples = {name: values[indices] for name, values in starts.items()}
    drawn = [disturbance_samples(workcell, seed, index) for index in indices]
    samples |= {name: np.array([each[name] for each in drawn]) for name in drawn[0]}
    # Uniform numbers from -1 to 1 have a variance of a third.
    significant = max(_SIGMAS / math.sqrt(3 * len(indices)), _LEAST_LEAN)
    found = []
    for parameter in PARAMETERS:
        if not (parameter.ends and parameter.law and parameter.varies(workcell)):
            continue
        # Among so many joints, a few episodes would all be near some end by chance.
        per_joint = "joints" in parameter.law.shape
        needed = significant if per_joint else min(significant, _CLEAR_LEAN)
        low, high = parameter.ends
        for part, lean in _leans(workcell, parameter, samples[parameter.name].mean(0)).items():
            if abs(lean) > needed:
                found.append((abs(lean), (high if lean > 0 else low).format(part)))
    return [words for _, words in sorted(found, reverse=True)[:3]]


def _leans(workcell: Workcell, parameter: Parameter, mean: np.ndarray) -> dict[str, float]:
    """Return a parameter's mean sample for each joint or axis in which it varies, by name."""
    if parameter.name == "seat":  # whose axes are named as in the cell file
        axes = zip(
            "xyz", mean @ workcell.mount, workcell.socket.spread @ workcell.mount, strict=True
        )
        return {axis: lean for axis, lean, spread in axes if spread}
    if mean.ndim == 0:
        return {"": float(mean)}
    per_joint = parameter.law and "joints" in parameter.law.shape
    return dict(zip(workcell.arm.joint_names if per_joint else "xyz", mean, strict=True))


def _time_remedies(workcell: Workcell, figures: EpisodeMetrics, bad: Mask) -> Iterator[str]:
    away = ~(figures.cleared & figures.returned) & figures.seated
    strokes = [False] * bool((bad & ~away).any()) + [True] * bool(away.any())
    if (figures.speed_exceeded | figures.tool_speed_exceeded).any() and workcell.cycle:
        strokes = [False, True]  # a peak does not say in which stroke it was
    needs = {each: utilization(workcell, allotted_time(workcell, each), each) for each in strokes}
    pressed = _pressed(workcell, figures, bad)
    for returning, (share, limit) in needs.items():
        if share > 0.8 * EASY_UTILIZATION or (pressed and share == max(needs.values()).fraction):
            yield (
                f"The {'return' if returning else 'insertion'} is bound by {limit}: even a perfect "
                f"motion takes about {share:.0%} of it{pressed}. "
                f"{suggest_more_time(workcell, returning)}"
            )


def _other_remedies(workcell: Workcell, figures: EpisodeMetrics) -> Iterator[str]:
    limits = workcell.tolerances
    mean, worst, key, yaw = error_budget(workcell)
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
    if worst > 0.5 * workcell.socket.clearance or 1000 * mean > 0.5 * 1000 * limits.error:
        clearance = max(2500 * worst, 1300 * workcell.socket.clearance)
        error = max(1.3 * figures.error_mm.mean(), 1000 * limits.error)
        yield (
            f"Sensing alone leaves {1000 * mean:.2g} mm on average and {1000 * worst:.2g} mm at "
            f"worst. Halve {key}, or allow about {clearance:.2g} for socket.clearance_mm and "
            f"{error:.2g} for tolerances.error_mm."
        )
    if figures.yaw_deg.mean() > math.degrees(limits.yaw) and math.degrees(yaw) > 0.5 * math.degrees(
        limits.yaw
    ):
        yield (
            f"Sensing alone leaves {math.degrees(yaw):.2g} degrees of yaw on average. Halve "
            "imperfections.target_yaw_noise_deg, or allow about "
            f"{1.3 * figures.yaw_deg.mean():.2g} for tolerances.yaw_deg."
        )
    inserted = figures.seated & (limits.touch | ~figures.touched)
    if not inserted.all() or figures.error_mm.mean() > 1000 * limits.error:
        yield from _tracking_remedies(workcell)
    stray = figures.retreat_stray_mm[inserted].max(initial=0)
    if workcell.cycle and stray > 1000 * workcell.cycle.jaw_clearance:
        yield f"The gripper strays as it rises: cycle.jaw_clearance_mm must be {1.2 * stray:.2g}."
    if limits.force and (force := np.quantile(figures.peak_force_n, 0.95)) > limits.force:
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


def _pressed(workcell: Workcell, figures: EpisodeMetrics, bad: Mask) -> str:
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
