"""Why a controller fails a cell's tolerances: which episodes, which limit, and what to change."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool

from mjx_insert.cell.checks.budgets import allotted_time, error_budget, suggest_more_time
from mjx_insert.cell.checks.time_optimal import EASY_UTILIZATION, utilization
from mjx_insert.cell.episodes import sample_episodes, sample_starts, working_mass
from mjx_insert.cell.lane import jaw_size
from mjx_insert.cell.randomization import PARAMETERS, RandomParameter
from mjx_insert.cell.speed_profile import RIPPLE_HZ
from mjx_insert.cell.tray import disc_gap
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.metrics import GRIP_ERROR_MM, GRIP_YAW_DEG, BatchMetrics
from mjx_insert.insertion.plant.disturbances import disturbance_samples

_BINDING = 0.88  # the fraction of a limit above which that limit counts as binding
_SETTLING_PERIODS = 3.5  # natural periods that a servo or a gear needs to settle in an insertion
_SIGMAS = 3.0  # standard errors by which the failing episodes' mean sample must differ from zero
_LEAST_BIAS = 0.25  # the smallest mean sample that is reported, where 1 is a range's end
_CLEAR_BIAS = 0.8  # a mean sample above this is reported however few episodes fail
_TOUCHING_MM = 0.2  # a gap to the tray's bottles below which a contact was with one of them
_MOST = 2 / 3  # the fraction of the failing episodes that must share an event of the belt
_MOST_EXAMINED = 500  # the most failing episodes whose samples are examined

Mask = Bool[np.ndarray, " episodes"]
"""A Boolean mask over episodes."""


def failing(workcell: Workcell, metrics: BatchMetrics) -> Mask:
    """Return a mask of the incomplete episodes, or if there are none, of the worst 10% by error."""
    incomplete = ~metrics.complete
    if incomplete.any():
        return incomplete
    errors = _errors(workcell, metrics)
    return errors >= np.quantile(errors, 0.9)


def advise(workcell: Workcell, seed: int, metrics: BatchMetrics) -> list[str]:
    """Return sentences on why a score failed and what to change. `seed` is that of its episodes."""
    failed = failing(workcell, metrics)
    remedies = [
        *_time_remedies(workcell, metrics, failed),
        *_collision_remedies(workcell, metrics),
        *_tray_remedies(workcell, metrics),
        *_stop_remedies(workcell, seed, failed),
        *_sensing_remedies(workcell, metrics),
        *_insertion_remedies(workcell, metrics),
    ]
    if not remedies:
        remedies.append(_training_remedy(workcell, metrics, failed))
    return [_describe_failures(workcell, seed, metrics, failed), *remedies]


# Which episodes fail


def _errors(workcell: Workcell, metrics: BatchMetrics) -> np.ndarray:
    """Return the position errors in mm, or the yaw errors in degrees if only the yaw fails."""
    only_yaw = _misses_yaw(workcell, metrics) and not _misses_position(workcell, metrics)
    return metrics.yaw_deg if only_yaw else metrics.error_mm


def _misses_position(workcell: Workcell, metrics: BatchMetrics) -> bool:
    return float(metrics.error_mm.mean()) > 1000 * workcell.tolerances.error


def _misses_yaw(workcell: Workcell, metrics: BatchMetrics) -> bool:
    return float(metrics.yaw_deg.mean()) > math.degrees(workcell.tolerances.yaw)


def _describe_failures(workcell: Workcell, seed: int, metrics: BatchMetrics, failed: Mask) -> str:
    """Return words for the worst of the failing episodes, and for what those have in common."""
    indices = np.flatnonzero(failed)
    worst = indices[np.argsort(-_errors(workcell, metrics)[indices])][:5]
    examples = f"such as {', '.join(map(str, worst))} of seed {seed}"
    verb = "have the largest errors" if metrics.complete.all() else "fail"
    ends = _common_ends(workcell, seed, indices[:_MOST_EXAMINED])
    subject = "Most have" if len(indices) > 1 else "It has"
    common = f"{subject} {' and '.join(ends)}." if ends else "No end of any range stands out."
    return f"{len(indices)} of {len(failed)} episodes {verb}, {examples}. {common}"


def _common_ends(workcell: Workcell, seed: int, indices: np.ndarray) -> list[str]:
    """Describe up to three random parameters that tend to one extreme in these episodes."""
    starts = sample_starts(workcell, indices.max() + 1, seed)
    samples = {name: values[indices] for name, values in starts.items()}
    drawn = [disturbance_samples(workcell, seed, index) for index in indices]
    samples |= {name: np.array([each[name] for each in drawn]) for name in drawn[0]}
    # Uniform numbers from -1 to 1 have a variance of a third.
    significant = max(_SIGMAS / math.sqrt(3 * len(indices)), _LEAST_BIAS)
    found = []
    if event := _common_belt_event(workcell, seed, indices):
        found.append((math.inf, event))
    has_ramp = np.mean(_belt_changes(workcell, seed, indices) != 0) > _MOST
    for parameter in PARAMETERS:
        if not (parameter.ends and parameter.varies(workcell)):
            continue
        if parameter.name == "belt_ramp" and not has_ramp:
            continue
        # Among so many joints, a few episodes would all be near some end by chance.
        needed = significant if _is_per_joint(parameter) else min(significant, _CLEAR_BIAS)
        low, high = parameter.ends
        means = _name_components(workcell, parameter, samples[parameter.name].mean(0))
        for component, mean in means.items():
            if abs(mean) > needed:
                found.append((abs(mean), (high if mean > 0 else low).format(component)))
    return [words for _, words in sorted(found, reverse=True)[:3]]


def _belt_changes(workcell: Workcell, seed: int, indices: np.ndarray) -> np.ndarray:
    """Return -1 for each of these episodes in which the belt stops, 1 for a restart, and else 0."""
    if not workcell.belt.stop_chance:
        return np.zeros(len(indices))
    profile = sample_episodes(workcell, indices.max() + 1, seed).speed_profile
    assert profile
    assert profile.stop
    return profile.stop.change[indices, 0]


def _common_belt_event(workcell: Workcell, seed: int, indices: np.ndarray) -> str | None:
    """Describe what the belt does in most of these episodes, if chance would rarely give that."""
    changes = _belt_changes(workcell, seed, indices)
    chance = workcell.belt.stop_chance
    events = (
        ("a belt that stops", changes < 0, chance / 2),
        ("a belt that restarts", changes > 0, chance / 2),
        ("a belt that stops or restarts", changes != 0, chance),
    )
    for words, happens, expected in events:
        error = math.sqrt(expected * (1 - expected) / len(indices))
        is_rare = happens.all() and expected ** len(indices) <= 1 - _CLEAR_BIAS
        if happens.mean() > _MOST and (is_rare or happens.mean() > expected + _SIGMAS * error):
            return words
    return None


def _is_per_joint(parameter: RandomParameter) -> bool:
    return parameter.law is not None and "joints" in parameter.law.shape


def _name_components(
    workcell: Workcell, parameter: RandomParameter, sample: np.ndarray
) -> dict[str, float]:
    """Return a parameter's sample for each joint or axis in which it varies, by name."""
    if parameter.name == "seat":  # whose axes are named as in the cell file, in the base frame
        spreads = workcell.socket.spread @ workcell.mount
        axes = zip("xyz", sample @ workcell.mount, spreads, strict=True)
        return {axis: value for axis, value, spread in axes if spread}
    if parameter.key == "pick.slots":  # whose rows run along the base's two level axes
        assert workcell.tray
        level = "xz" if workcell.robot.mount == "wall" else "xy"
        rows = zip(level, sample, workcell.tray.shape, strict=True)
        return {axis: value for axis, value, count in rows if count > 1}
    if sample.ndim == 0:
        return {"": float(sample)}
    names = workcell.arm.joint_names if _is_per_joint(parameter) else "xyz"
    return dict(zip(names, sample, strict=True))


# What to change


def _more_steps(workcell: Workcell) -> str:
    return f"raise motion.steps to about {math.ceil(1.3 * workcell.steps)}"


def _longer_return(workcell: Workcell) -> str:
    return_ms = 1000 * (workcell.returned_steps - workcell.held_steps) * workcell.control_step
    return f"raise cycle.return_ms to about {round(1.3 * return_ms, -1):g}"


def _more_time(workcell: Workcell, metrics: BatchMetrics, failed: Mask) -> str:
    """Return the advice to slow the return if only that fails in these episodes, else the rest."""
    all_return = (metrics.cleared & metrics.returned)[failed].all()
    if workcell.cycle and metrics.seated[failed].all() and not all_return:
        return _longer_return(workcell)
    return _more_steps(workcell)


def _training_remedy(workcell: Workcell, metrics: BatchMetrics, failed: Mask) -> str:
    """Return the advice for a failure that no limit explains."""
    slower = _more_time(workcell, metrics, failed)
    updates = max(3 * workcell.training.updates, 1000)
    return (
        "No limit of the arm binds, so training has not converged. Set training.updates to "
        f"{updates}, or {slower}."
    )


def _time_remedies(workcell: Workcell, metrics: BatchMetrics, failed: Mask) -> Iterator[str]:
    """Yield advice for the insertion or the return, if it has too little time for the arm."""
    fails_returning = metrics.seated & ~(metrics.cleared & metrics.returned)
    # The peak speed does not show whether it occurred in the insertion or in the return.
    too_fast = workcell.cycle and (metrics.speed_exceeded | metrics.tool_speed_exceeded).any()
    is_suspect = {False: (failed & ~fails_returning).any(), True: fails_returning.any()}
    needs = {
        returning: utilization(workcell, allotted_time(workcell, returning), returning)
        for returning, suspect in is_suspect.items()
        if suspect or too_fast
    }
    binding = _binding_limit(workcell, metrics, failed)
    for returning, (fraction, limit) in needs.items():
        is_hardest = fraction == max(each.fraction for each in needs.values())
        if fraction > 0.8 * EASY_UTILIZATION or (binding and is_hardest):
            motion = "return" if returning else "insertion"
            yield (
                f"The {motion} is bound by {limit}: even a perfect motion takes about "
                f"{fraction:.0%} of it{binding}. {suggest_more_time(workcell, returning)}"
            )


def _binding_limit(workcell: Workcell, metrics: BatchMetrics, failed: Mask) -> str:
    """Return a clause that names the limit which the failing episodes nearly reach, or ""."""
    tool_speed = metrics.peak_tool_speed_mm_s / 1000
    fractions = {
        "a joint's speed limit": metrics.joint_speed_share,
        "a joint's torque limit": metrics.torque_share,
        "the tool's speed limit": tool_speed / (workcell.tool_speed_limit or math.inf),
    }
    fraction, name = max((np.median(values[failed]), name) for name, values in fractions.items())
    return f", and these episodes reach {fraction:.0%} of {name}" if fraction > _BINDING else ""


def _collision_remedies(workcell: Workcell, metrics: BatchMetrics) -> Iterator[str]:
    if workcell.tray:  # whose cycles never visit home
        return
    home = workcell.cell.robot.home_key
    if (metrics.struck_obstacle | metrics.struck_belt | metrics.struck_self).any():
        yield (
            f"The way is blocked. Choose a {home} from which it is more direct, move any "
            f"obstacle by 20 mm or more, or {_more_steps(workcell)}."
        )
    if (metrics.struck_neighbour | metrics.entered_lane).any():
        yield (
            f"The neighbours are in the way. Raise the tool in {home}, raise the lowest "
            f"conveyor.pitch_mm if the sockets stand farther apart, or {_more_steps(workcell)}. "
            "Then train again."
        )


def _tray_remedies(workcell: Workcell, metrics: BatchMetrics) -> Iterator[str]:
    """Yield advice on the collisions of a cell with a tray, and on its grip."""
    tray = workcell.tray
    if tray is None:
        return
    blocked = metrics.struck_obstacle | metrics.struck_belt | metrics.struck_self
    if blocked.any():
        obstacle = " or the obstacle by 20 mm or more" if metrics.struck_obstacle.any() else ""
        yield (
            f"The way is blocked. Move the tray's pick.position_mm{obstacle}, or "
            f"{_more_time(workcell, metrics, blocked)}."
        )
    crowded = metrics.struck_neighbour | metrics.entered_lane
    if crowded.any():
        pitch = "raise the lowest conveyor.pitch_mm if the sockets stand farther apart, "
        yield (
            "The filled sockets are in the way. Move the tray's pick.position_mm away from them, "
            f"{pitch if workcell.belt.pitch else ''}or {_more_time(workcell, metrics, crowded)}."
        )
    if metrics.scraped_pocket.any():
        yield (
            "The bottle scrapes its pocket as it leaves. Raise pick.clearance_mm to about "
            f"{1500 * tray.clearance:.2g}, lower pick.depth_mm, or {_more_steps(workcell)}."
        )
    struck = metrics.struck_tray & ~metrics.scraped_pocket
    clipped = struck & (metrics.tray_gap_mm < _TOUCHING_MM)
    if clipped.any():
        yield (
            "The tool strikes the tray's other bottles. Widen pick.pitch_mm by 10 mm or more, or "
            f"{_more_time(workcell, metrics, clipped)}."
        )
    if (struck & ~clipped & metrics.gripped & metrics.cleared).any():
        yield (
            "The arm or the tool strikes the tray, or presses on the next bottle. Raise "
            f"tool.length_mm if it is the wrist, or {_longer_return(workcell)}."
        )
    yield from _grip_remedies(workcell, metrics)


def _grip_remedies(workcell: Workcell, metrics: BatchMetrics) -> Iterator[str]:
    """Yield advice if the tool is not on the next bottle and at rest, after a clean insertion."""
    missed = metrics.seated & ~metrics.gripped
    if missed.any():
        yield (
            f"The tool is up to {metrics.grip_error_mm[missed].max():.3g} mm and "
            f"{metrics.grip_yaw_deg[missed].max():.2g} degrees off the next bottle as the gripper "
            f"closes, where {GRIP_ERROR_MM:g} mm and {GRIP_YAW_DEG:g} degree are allowed. To let "
            f"it settle, {_longer_return(workcell)}."
        )
    moving = metrics.gripped & ~metrics.returned
    if moving.any():
        grip_ms = 1000 * (workcell.cycle_time - workcell.grip_time)
        yield (
            f"A joint still turns at up to {metrics.end_speed_deg_s[moving].max():.2g} degrees a "
            f"second when the gripper has closed. Raise pick.grip_ms to about {1.5 * grip_ms:.0f}, "
            f"or {_longer_return(workcell)}."
        )


def _stop_remedies(workcell: Workcell, seed: int, failed: Mask) -> Iterator[str]:
    """Yield advice if the episodes that fail are mostly those in which the belt stops or starts."""
    belt = workcell.belt
    if _common_belt_event(workcell, seed, np.flatnonzero(failed)):
        yield (
            f"The belt stops or restarts at up to {1000 * belt.stop_acceleration:.0f} mm/s^2. "
            f"Lengthen its drive's ramp so that the lowest conveyor.ramp_ms is about "
            f"{1500 * min(belt.ramp):.0f}, or lower the highest conveyor.speed_mm_s to about "
            f"{1000 * max(belt.speeds) / 1.5:.0f}."
        )


def _sensing_remedies(workcell: Workcell, metrics: BatchMetrics) -> Iterator[str]:
    """Yield advice where the sensors' errors alone take half of a clearance or a tolerance."""
    limits = workcell.tolerances
    mean, worst, key, yaw = error_budget(workcell)
    if worst > 0.5 * workcell.socket.clearance or mean > 0.5 * limits.error:
        clearance_mm = 1000 * max(2.5 * worst, 1.3 * workcell.socket.clearance)
        error_mm = max(1.3 * metrics.error_mm.mean(), 1000 * limits.error)
        yield (
            f"Sensing alone leaves {1000 * mean:.2g} mm on average and {1000 * worst:.2g} mm at "
            f"worst. Halve {key}, or allow about {clearance_mm:.2g} for socket.clearance_mm and "
            f"{error_mm:.2g} for tolerances.error_mm."
        )
    if _misses_yaw(workcell, metrics) and yaw > 0.5 * limits.yaw:
        yield (
            f"Sensing alone leaves {math.degrees(yaw):.2g} degrees of yaw on average. Halve "
            "imperfections.target_yaw_noise_deg, or allow about "
            f"{1.3 * metrics.yaw_deg.mean():.2g} for tolerances.yaw_deg."
        )


def _insertion_remedies(workcell: Workcell, metrics: BatchMetrics) -> Iterator[str]:
    """Yield advice on the tracking of the seat, the gripper's rise and the force of the landing."""
    limits = workcell.tolerances
    inserted = metrics.seated & (limits.touch | ~metrics.touched)
    if not inserted.all() or _misses_position(workcell, metrics):
        yield from _tracking_remedies(workcell)
    stray_mm = metrics.retreat_stray_mm[inserted].max(initial=0)
    if workcell.cycle and stray_mm > 1000 * workcell.cycle.jaw_clearance:
        yield _stray_remedy(workcell, 1.2 * stray_mm)
    force = np.quantile(metrics.peak_force_n, 0.95)
    if limits.force and force > limits.force:
        yield (
            f"The landing is too hard. Allow about {1.1 * force:.0f} for tolerances.force_n, or "
            f"{_more_steps(workcell)}."
        )


def _stray_remedy(workcell: Workcell, needed_mm: float) -> str:
    """Return the advice for an empty tool that needs this much clearance around a bottle."""
    assert workcell.cycle
    if workcell.tray is None:
        return f"The gripper strays as it rises: cycle.jaw_clearance_mm must be {needed_mm:.2g}."
    cause = "The empty tool moves aside while its jaws are still around a bottle."
    widening = needed_mm / 1000 - workcell.cycle.jaw_clearance
    # Wider jaws help only if they still pass between the tray's bottles.
    has_room = disc_gap(workcell, jaw_size(workcell).radius + widening) > needed_mm / 1000
    if has_room and needed_mm < 1000 * workcell.bottle.radius:
        wider = f"Open the jaws to a cycle.jaw_clearance_mm of {needed_mm:.2g}"
    else:
        wider = "Lower cycle.retreat_mm if the jaws are shorter"
    return f"{cause} {wider}, or {_longer_return(workcell)}."


def _tracking_remedies(workcell: Workcell) -> Iterator[str]:
    """Yield advice on causes of tracking error: a slow servo, a soft gear or an uneven belt."""
    hertz = _SETTLING_PERIODS / workcell.duration
    if workcell.servo and not workcell.actuator and workcell.servo.bandwidth < math.tau * hertz:
        yield f"The servo is too slow. Raise servo.bandwidth_hz to about {1.5 * hertz:.0f}."
    stiffness = workcell.gears.stiffness
    needed = (math.tau * hertz) ** 2 * working_mass(workcell).diagonal()
    too_soft = (stiffness > 0) & (stiffness < needed)
    if too_soft.any():
        joint = too_soft.argmax()
        yield (
            f"The gear of {workcell.arm.joint_names[joint]} is too soft. Its "
            f"robot.stiffness_nm_rad must be about {2 * needed[joint]:.0f}, or "
            f"{_more_steps(workcell)}."
        )
    # The seat deviates from its predicted position during the latency of a command.
    belt = workcell.belt
    horizon = max(workcell.latency) + 2 * workcell.control_step
    ripple_acceleration = belt.ripple * max(belt.speeds) * math.tau * max(RIPPLE_HZ)
    speed_noise = workcell.imperfections.target_speed_noise
    stray, key = max(
        (ripple_acceleration * horizon**2 / 2, "conveyor.ripple"),
        (belt.acceleration * horizon**2 / 2, "conveyor.acceleration_mm_s2"),
        (speed_noise * horizon, "imperfections.target_speed_noise_mm_s"),
    )
    if stray > workcell.socket.clearance / 2:
        yield (
            f"The seat can stray {1000 * stray:.2g} mm from its forecast before the arm answers. "
            f"Divide {key} by about {4 * stray / workcell.socket.clearance:.0f}."
        )
