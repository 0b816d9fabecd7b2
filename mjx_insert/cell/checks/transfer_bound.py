"""The time-optimal bound of a transfer between a tray and the seat, and which limit is active.

The linear program of `limits` frees the best motion of `transfer_shapes`. It keeps only the moments
at which that motion passes the gates, and its dynamics. The seat counts as still.
"""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.checks.limits import (
    KNOTS,
    LATENCY,
    PROGRESS,
    REACH,
    Constraints,
    LimitRows,
    LinearMotion,
    Utilization,
    joint_limits,
    least_utilization,
    linear_motion,
    tool_limits,
)
from mjx_insert.cell.checks.transfer_shapes import (
    INTERVALS,
    ShapedMotion,
    estimated_time,
    hardest_motions,
    idle_time,
    slot_and_seat,
)
from mjx_insert.cell.transfers import transfers
from mjx_insert.cell.workcell import TARGET_ACCELERATION, Workcell
from mjx_insert.geometry.kinematics import Tip, forward_kinematics, tip_state

_SLOPES = (0, 0.5, 1, 2, 10, -0.5, -1, -2, -10)
"""Slopes of the directions along which the tool's speed is bounded, to approximate its norm."""
_MAX_ROTATION = 0.03
"""The most that the tool may tilt, or a bottle turn in its pocket or bore, in radians."""
_LEAST_PLAY = 0.0005
"""The play in metres of a gate that has less, so that the program always has a solution."""
_ROUTES = 2
"""Number of the hardest routes for which the program is solved."""
_FREE_TO_SHAPED = 0.8
"""The usual ratio of a free motion's time to that of the best shape, which is a first guess."""
_TOLERANCE = 0.02
"""The relative error of the utilization at which the search for a least time ends."""


def transfer_utilization(workcell: Workcell, seconds: float, returning: bool) -> Utilization:
    """Return the least fraction of the arm's limits with which a transfer fits in `seconds`.

    The transfer is the second if `returning` is true. The time includes the arm's latency.
    """
    moving_time = seconds - idle_time(workcell, returning)
    if moving_time <= 0:
        return Utilization(math.inf, LATENCY)
    motions = hardest_motions(workcell, returning, workcell.release_time if returning else seconds)
    needs = [_solve(workcell, motion, moving_time, returning) for motion in motions[:_ROUTES]]
    return max(needs, default=Utilization(math.inf, REACH))


def transfer_time(workcell: Workcell, fraction: float, returning: bool) -> float:
    """Return the least seconds for a transfer that uses `fraction` of the arm's limits.

    The result is infinite if the arm cannot follow the route to where the seat is by then.
    """
    idle = idle_time(workcell, returning)
    moving_time = _FREE_TO_SHAPED * (estimated_time(workcell, fraction, returning) - idle)
    for _ in range(6):
        if math.isinf(moving_time):
            break
        excess = transfer_utilization(workcell, idle + moving_time, returning).fraction / fraction
        # A speed falls with the time, and an acceleration with its square.
        moving_time *= excess ** (1 / 1.4)
        if abs(excess - 1) < _TOLERANCE:
            break
    return idle + moving_time


def _solve(
    workcell: Workcell, motion: ShapedMotion, seconds: float, returning: bool
) -> Utilization:
    """Return the least utilization of a motion that passes the gates when `motion` does."""
    arm = workcell.arm
    turn = motion.qpos[-1] - motion.qpos[0]
    trajectory = linear_motion(len(turn), seconds / KNOTS)
    path, tip = _linearize(workcell, motion, PROGRESS)
    limits = [
        *joint_limits(workcell, turn, -1 if returning else 1, seconds, trajectory, path),
        *tool_limits(workcell, turn, trajectory, tip.velocity, _SLOPES),
    ]
    accelerations = trajectory.speed_change * KNOTS / seconds / TARGET_ACCELERATION
    for joint, name in enumerate(arm.joint_names):
        label = f"the acceleration limit of {name}'s targets"
        limits += [LimitRows(label, sign * accelerations[:, joint]) for sign in (1, -1)]

    rows, bounds = zip(*_passage(workcell, motion, trajectory, seconds, returning), strict=True)
    at_the_end = np.vstack([trajectory.displacement[-1], trajectory.speed[-1]])
    least = least_utilization(
        limits, (np.vstack(rows), np.concatenate(bounds)), (at_the_end, np.r_[turn, 0 * turn])
    )
    return least or Utilization(math.inf, REACH)


def _linearize(
    workcell: Workcell, motion: ShapedMotion, times: Float[np.ndarray, " times"]
) -> tuple[Float[np.ndarray, "times joints"], Tip]:
    """Return a motion's joint angles at fractions of its time, and the tip's Jacobians there."""
    chain = workcell.arm.chain
    samples = np.linspace(0, 1, INTERVALS + 1)
    qpos = np.column_stack([np.interp(times, samples, angles) for angles in motion.qpos.T])
    return qpos, tip_state(chain, forward_kinematics(chain, qpos)[:, None], np.eye(qpos.shape[1]))


def _passage(
    workcell: Workcell,
    motion: ShapedMotion,
    trajectory: LinearMotion,
    seconds: float,
    returning: bool,
) -> Iterator[Constraints]:
    """Yield the constraints that keep the tool upright, and take it through each gate."""
    transfer = transfers(workcell)[returning]
    at_slot, at_seat = slot_and_seat(transfer, returning)
    times = np.r_[motion.gate_times, 0.0, PROGRESS]
    qpos, tip = _linearize(workcell, motion, times)
    # Within each interval a joint's speed ramps, and afterwards it keeps the whole change.
    elapsed = KNOTS * times[:, None] - np.arange(KNOTS)
    weights = elapsed.clip(0, 1) ** 2 / 2 + (elapsed - 1).clip(0)
    displacement = np.tensordot(seconds / KNOTS * weights, trajectory.speed_change, 1)
    # The tip's position and its rotation from `motion`'s are `rows @ unknowns + constants`.
    jacobians = np.concatenate([tip.velocity, tip.angular_velocity], axis=-1).mT
    rows = jacobians @ displacement
    constants = (jacobians @ (motion.qpos[0] - qpos)[..., None])[..., 0]
    constants[:, :3] += tip.position[:, 0]

    def within(when: np.ndarray, axis: int, center: float, play: float) -> Iterator[Constraints]:
        for sign in (1, -1):
            yield sign * rows[when, axis], play + sign * (center - constants[when, axis])

    def above(when: np.ndarray, height: float) -> Constraints:
        return -rows[when, 2], constants[when, 2] - height

    is_knot = np.arange(len(times)) > len(motion.gate_times)
    for axis in (3, 4):
        yield from within(is_knot, axis, 0, _MAX_ROTATION)
    apex = times[np.where(is_knot, tip.position[:, 0, 2], -np.inf).argmax()]
    yield above(times == apex, transfer.clear_height)
    gate_times = iter(motion.gate_times)
    for end, station in enumerate((at_slot, at_seat)):
        from_station = abs(times - end)
        center = tip.position[from_station.argmin(), 0]
        for gate in station.gates:
            passing = abs(next(gate_times) - end)
            is_inside = from_station <= passing
            yield above((from_station >= passing) & (from_station <= abs(apex - end)), gate.top)
            for axis in (0, 1):
                yield from within(is_inside, axis, center[axis], max(gate.play[axis], _LEAST_PLAY))
            if not returning and gate is station.gates[0]:
                yield from within(is_inside, 5, 0, _MAX_ROTATION)
