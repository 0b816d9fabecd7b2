"""Whether the arm can do a cell's job at all: its reach, payload, joint limits and collisions.

The check takes about a second, and compiles nothing with JAX. Each part of it yields its problems,
so that one message can name them all.
"""

import itertools
import logging
import math
from collections.abc import Iterator

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.checks.budgets import (
    budget_problems,
    sensing_problems,
    suggest_more_time,
    time_problems,
)
from mjx_insert.cell.checks.collisions import (
    describe_collision,
    link_remedies,
    scene_without_neighbours,
)
from mjx_insert.cell.checks.picking import (
    home_too_low,
    route_problems,
    slot_out_of_reach,
    tray_too_tight,
)
from mjx_insert.cell.checks.swept_volume import (
    ADVICE_MARGIN,
    START_SAMPLES,
    blocking_obstacles,
    home_in_lane,
    passing_row_collision,
    tool_too_wide,
    tray_in_the_way,
)
from mjx_insert.cell.checks.time_optimal import EASY_UTILIZATION
from mjx_insert.cell.episodes import (
    Episode,
    goal_poses,
    sample_episodes,
    seated_poses,
    slot_poses,
    zone_extremes,
)
from mjx_insert.cell.file.diagnostics import (
    alternatives,
    ceil_mm,
    point_text,
    raise_problems,
)
from mjx_insert.cell.lane import tip_at_home
from mjx_insert.cell.scene.models import first_collision, scene_qpos
from mjx_insert.cell.workcell import KEEP_OUT, Workcell
from mjx_insert.errors import CellError
from mjx_insert.robot.inverse_kinematics import solve_upright_ik, tip_jacobian
from mjx_insert.robot.spec import robot_notes
from mjx_insert.robot.tool import finger_reach

Poses = Float[np.ndarray, "poses joints"]
"""Rows of joint angles in radians. A row of NaN means that the seat is out of reach."""

MIN_GRASP_DEPTH = 0.01
"""Minimum distance by which the jaws are assumed to reach below a bottle's top, in metres."""
MIN_GRASP_FRACTION = 0.1
"""Minimum fraction of a tall bottle's height that the jaws are assumed to cover."""

_TRAY_JOINTS = 6
_SLOWEST_BELT = 0.003  # m/s
_UPRIGHT = 0.99
"""Least cosine of the tool's tilt at which it counts as hanging straight down."""

_logger = logging.getLogger(__name__)


def check_feasible(workcell: Workcell) -> None:
    """Refuse a cell in which no controller could succeed. Passing does not prove that one can.

    Raises:
        CellError: If the cell is infeasible. The message names every problem, and with them any
            that `check_budgets` would raise next.
    """
    raise_problems(_problems(workcell))
    for note in robot_notes(workcell.robot):
        _logger.info("%s", note)


def cell_problems(workcell: Workcell) -> list[str]:
    """Return every problem of `check_feasible` and `check_budgets`, each with its cause and fix."""
    return _problems(workcell) or budget_problems(workcell)


def _problems(workcell: Workcell) -> list[str]:
    """Return the problems of feasibility, and with any, the budgets that can be judged."""
    if unusable := _first(_unusable_arm(workcell)):
        return [*unusable, *sensing_problems(workcell)]
    goals = goal_poses(workcell)
    is_reachable = not np.isnan(goals).any()
    scene = scene_without_neighbours(workcell)
    seats = zone_extremes(workcell).target_at(workcell.duration)

    bad_home = _first(_home_out_of_range(workcell))
    at_home = bad_home or _first(_home_blocked(workcell, scene))
    overload = _first(_over_payload(workcell), _too_weak(workcell, goals))
    of_arm = list(_bad_gears(workcell))
    at_seat = _first(_out_of_reach(workcell, seats, goals, "when the motion ends", "motion.steps"))
    if is_reachable:
        of_arm += _first(_yaw_out_of_range(workcell, goals))
        of_arm += _first(_belt_too_fast(workcell, goals))
        at_seat += _first(_seat_blocked(workcell, scene, goals), _retreat_blocked(workcell, scene))
        at_seat += tool_too_wide(workcell, goals)
    problems = at_home + overload + of_arm + at_seat + list(_retreat_too_short(workcell))
    for label, problem in blocking_obstacles(workcell).items():
        if not any(label in named for named in at_seat):
            problems.append(problem)

    # The time budgets are meaningless unless the arm can reach the seat and follow it.
    can_move = is_reachable and not (bad_home or of_arm or _first(_too_weak(workcell, goals)))
    of_horizon = []
    if workcell.tray:
        of_tray = [*tray_too_tight(workcell), *_first(tray_in_the_way(workcell))]
        of_routes = _first(slot_out_of_reach(workcell))
        if is_reachable and not (bad_home or of_arm or of_routes):
            of_routes = _first(route_problems(workcell, scene, is_roomy=not (of_tray or at_seat)))
        problems += of_tray + of_routes
    elif at_home:  # the times will depend on where home is moved to
        can_move = False
    elif can_move:
        of_horizon = list(_horizon_too_short(workcell, goals))
        problems += of_horizon
    if not problems:
        return []
    if can_move:
        problems += time_problems(workcell, is_insertion_named=bool(of_horizon))
    return [*problems, *sensing_problems(workcell)]


def _first(*checks: Iterator[str]) -> list[str]:
    """Return the first problem that the checks yield, as a list of at most one message.

    Later problems would only repeat the same cause.
    """
    return list(itertools.islice(itertools.chain(*checks), 1))


def _unusable_arm(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if the arm cannot be built, or has the wrong number of joints for a tray."""
    try:
        joints = len(workcell.arm.joint_names)
    except CellError as error:
        yield str(error)
        return
    if workcell.tray and joints != _TRAY_JOINTS:
        yield (
            f"the table [pick] needs an arm of {_TRAY_JOINTS} joints, and robot.model has {joints}."
            " Use another arm, or remove [pick]."
        )


def _bad_gears(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if a flexible gear cannot be simulated."""
    try:
        _ = workcell.gears
    except CellError as error:
        yield str(error)


def _home_out_of_range(workcell: Workcell) -> Iterator[str]:
    """Yield a problem for each joint that can start outside its range."""
    noise = 0.0 if workcell.tray else math.degrees(workcell.start_noise)
    angles = np.degrees(workcell.home)
    ranges = np.degrees(workcell.arm.joint_range)
    for name, angle, (low, high) in zip(workcell.arm.joint_names, angles, ranges, strict=True):
        if not low + noise - 1e-9 <= angle <= high - noise + 1e-9:
            yield (
                f"{workcell.cell.robot.home_key} starts {name} at {angle:g} +/- {noise:g} degrees, "
                f"outside its range of {low:g} to {high:g}. Choose another home pose."
            )


def _home_blocked(workcell: Workcell, scene: mujoco.MjModel) -> Iterator[str]:
    """Yield a problem if the arm collides at or near home, or waits in a bottle's way."""
    home = workcell.cell.robot.home_key
    remedies = [f"move {home} clear"]
    corners = zone_extremes(workcell)
    at_home = np.broadcast_to(workcell.home, corners.qpos.shape)
    yield from home_too_low(workcell) if workcell.tray else home_in_lane(workcell)
    if geoms := _collision(scene, at_home, corners, 0.0):
        yield describe_collision(workcell, geoms, "at home", remedies)
    if workcell.tray:
        state = scene_qpos(at_home, corners.target_pos, corners.target_yaw)[:1]
        if struck := passing_row_collision(workcell, state):
            yield f"at home, {struck} {alternatives(remedies)}"
        return

    starts = sample_episodes(workcell, START_SAMPLES, seed=0)
    if geoms := _collision(scene, starts.qpos, starts, 0.0):
        remedies.append("reduce robot.start_noise_deg")
        yield describe_collision(workcell, geoms, "in some start poses", remedies)
    cycle = workcell.cycle
    if not cycle:
        return
    final_seats = sample_episodes(workcell, 1000, seed=0).target_at(workcell.cycle_time)
    x, y, height = (tip_at_home(workcell) - final_seats).T
    lowest = height[np.hypot(x, y) < KEEP_OUT].min(initial=np.inf)
    if lowest < cycle.retreat:
        yield (
            f"home is in the bottle's way: the tool rests {1000 * lowest:.0f} mm above a seat "
            f"that passes within {1000 * KEEP_OUT:g} mm, and cycle.retreat_mm is "
            f"{1000 * cycle.retreat:g}. In {home}, raise the tool by "
            f"{ceil_mm(cycle.retreat - lowest + ADVICE_MARGIN)} mm, or move it aside."
        )


def _over_payload(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if the load exceeds the rated payload."""
    limit = workcell.arm.payload_limit
    payload = workcell.gripper.mass + workcell.bottle.mass
    if payload > limit:
        yield (
            f"the arm is overloaded: tool.mass_kg and bottle.mass_kg add up to {payload:g} kg, and "
            f"the {workcell.robot.label}'s payload is {limit:g} kg. Lighten the load, "
            "or check that both are in kilograms."
        )


def _too_weak(workcell: Workcell, goals: Poses) -> Iterator[str]:
    """Yield a problem if gravity exceeds a joint's torque limit at home, a seat or a slot."""
    arm = workcell.arm
    poses = np.vstack([workcell.home, goals, *(slot_poses(workcell) if workcell.tray else [])])
    remedies = ["reduce tool.mass_kg"]
    if workcell.robot.torque_limit:
        remedies.insert(0, "check robot.torque_limit_nm")
    data = mujoco.MjData(arm.model)
    for qpos in poses[~np.isnan(poses).any(-1)]:
        data.qpos = qpos
        mujoco.mj_forward(arm.model, data)
        torque = abs(data.qfrc_bias)
        joint = np.argmax(torque / arm.torque_limit)
        if torque[joint] > arm.torque_limit[joint]:
            # The tool's centre of mass has no lever while the tool hangs straight down.
            *_, upward = data.site("tip").xmat
            shorter = ["reduce tool.center_of_mass_mm"] if upward > -_UPRIGHT else []
            yield (
                f"the arm is overloaded: holding the tool takes {torque[joint]:.0f} N m at "
                f"{arm.joint_names[joint]}, whose limit is {arm.torque_limit[joint]:g}. "
                f"{alternatives(remedies + shorter)}"
            )


def _out_of_reach(
    workcell: Workcell, seats: np.ndarray, poses: Poses, when: str, time_key: str | None
) -> Iterator[str]:
    """Yield a problem for each seat for which inverse kinematics found no pose.

    `time_key` is the key of the time for which the seat has travelled. It is None for the poses
    after the retreat, whose seats are in reach.
    """
    is_missed = np.isnan(poses).any(-1)
    if not is_missed.any():
        return
    socket = workcell.socket
    remedies = ["move socket.position_mm"]
    if time_key is None:
        remedies.append("reduce cycle.retreat_mm")
    else:
        travelled = zone_extremes(workcell).target_pos - seats
        without_spread = socket.position - travelled
        if _are_in_reach(workcell, without_spread):
            remedies.append("reduce socket.spread_mm")
        if _are_in_reach(workcell, seats + travelled):
            remedies += ["reduce conveyor.speed_mm_s", f"reduce {time_key}"]
    yield (
        f"the seat is out of reach: the {workcell.robot.label} cannot hold the bottle upright at "
        f"{point_text(seats[is_missed][0] @ workcell.mount)} mm, where the seat can be {when}. "
        f"{alternatives(remedies)}"
    )


def _are_in_reach(workcell: Workcell, seats: np.ndarray) -> bool:
    return not np.isnan(solve_upright_ik(workcell.arm, workcell.home, seats.round(9))).any()


def _yaw_out_of_range(workcell: Workcell, goals: Poses) -> Iterator[str]:
    """Yield a problem for each goal pose whose last joint is out of range to match the yaw."""
    arm = workcell.arm
    low, high = np.degrees(arm.joint_range[-1])
    angles = np.degrees(goals[:, -1])
    key = "socket.yaw_deg" if workcell.socket.yaw else "the tool's yaw in the tray"
    remedy = "Move it in robot.home_deg, to the middle"
    if workcell.cell.robot.home_mm or np.ptp(angles) > high - low:
        remedy = "Narrow socket.yaw_deg" if workcell.socket.yaw else "Change pick.yaw_deg"
    for angle in angles[(angles < low) | (angles > high)]:
        yield (
            f"to match {key}, {arm.joint_names[-1]} must turn to {angle:.0f} degrees, "
            f"outside its range of {low:g} to {high:g}. {remedy}."
        )


def _seat_blocked(workcell: Workcell, scene: mujoco.MjModel, goals: Poses) -> Iterator[str]:
    """Yield a problem if the arm collides with anything while the bottle is seated."""
    time = workcell.duration
    geoms = _collision(scene, goals, zone_extremes(workcell), time)
    # An obstacle can lie between the corners of the pick-up zone, so try random seats too.
    if not geoms and workcell.obstacles:
        episodes = sample_episodes(workcell, 32, seed=0)
        geoms = _collision(scene, seated_poses(workcell, episodes, time), episodes, time)
    if geoms:
        remedies = ["move socket.position_mm", *link_remedies(workcell, geoms)]
        yield describe_collision(workcell, geoms, "with the bottle seated", remedies)


def _retreat_blocked(workcell: Workcell, scene: mujoco.MjModel) -> Iterator[str]:
    """Yield a problem if a cycle's release or retreat is out of reach or in collision."""
    if not workcell.cycle:
        return
    corners = zone_extremes(workcell)
    time = workcell.release_time
    for lift, when, key in (
        (0.0, "when the gripper has let go", "cycle.release_ms"),
        (workcell.cycle.retreat, "when the gripper has risen clear", "cycle.retreat_mm"),
    ):
        poses = seated_poses(workcell, corners, time, lift)
        raised = corners.target_at(time) + np.array([0, 0, lift])
        yield from _out_of_reach(workcell, raised, poses, when, None if lift else key)
        if geoms := _collision(scene, poses, corners, time):
            remedies = ["move socket.position_mm", f"reduce {key}"]
            yield describe_collision(workcell, geoms, when, remedies)


def _collision(
    scene: mujoco.MjModel, poses: Poses, episodes: Episode[np.ndarray], time: float
) -> list[str]:
    """Return two geoms that collide in a pose, with its episode's socket at `time` seconds."""
    qpos = scene_qpos(poses, episodes.target_at(time), episodes.target_yaw)
    return first_collision(scene, qpos[~np.isnan(qpos).any(-1)])


def _retreat_too_short(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if a cycle's retreat does not lift the jaws above the bottle."""
    if not workcell.cycle:
        return
    height = workcell.bottle.height
    grasp = min(max(MIN_GRASP_DEPTH, MIN_GRASP_FRACTION * height), height / 2)
    fingers = finger_reach(workcell.arm.model, workcell.bottle)
    if workcell.cycle.retreat > max(grasp, fingers) - 1e-6:
        return
    cause = f"jaws that hold a bottle of {1000 * height:g} mm reach at least {1000 * grasp:.3g} mm"
    if fingers > grasp:
        cause = f"the fingers in robot.model reach {1000 * fingers:.3g} mm"
    yield (
        f"the retreat is too short: {cause} below its top, and cycle.retreat_mm is "
        f"{1000 * workcell.cycle.retreat:g}, so they would knock it over as they leave. Measure "
        "from the bottle's top down to the jaws' tips, and add a margin of about 10 mm: set "
        f"cycle.retreat_mm to {ceil_mm(max(grasp, fingers))} or more."
    )


def _belt_too_fast(workcell: Workcell, goals: Poses) -> Iterator[str]:
    """Yield a problem if following the belt exceeds the tool's or a joint's speed limit."""
    arm = workcell.arm
    velocity = zone_extremes(workcell).velocity_at(workcell.duration)
    belt_speed = np.linalg.norm(velocity, axis=1)
    tool_limit = workcell.tool_speed_limit or math.inf
    if belt_speed.max() >= tool_limit:
        yield (
            f"the belt is too fast: it reaches {1000 * belt_speed.max():.0f} mm/s, and "
            f"robot.tool_speed_limit_mm_s is {1000 * tool_limit:g}. "
            f"{_slower_belt(workcell, belt_speed.max(), tool_limit / belt_speed.max())}"
        )
    # The tip moves with the belt, and the tool's axis stays still.
    tip_motion = np.pad(velocity, ((0, 0), (0, 3)))[:, None]
    speeds = abs(tip_motion @ np.linalg.pinv(tip_jacobian(arm.chain, goals), rcond=1e-4))[:, 0]
    # Use the median over the zone's corners. The worst corner would mislead: near the elbow
    # singularity it needs unbounded joint speed, and such episodes are rare.
    speeds = np.median(speeds[belt_speed == belt_speed.max()], axis=0)
    joint = np.argmax(speeds / arm.speed_limit)
    if speeds[joint] > arm.speed_limit[joint]:
        yield (
            f"the belt is too fast: to follow it, {arm.joint_names[joint]} must turn at "
            f"{math.degrees(speeds[joint]):.0f} degrees/s, and its limit is "
            f"{math.degrees(arm.speed_limit[joint]):.0f}. "
            f"{_slower_belt(workcell, belt_speed.max(), arm.speed_limit[joint] / speeds[joint])}"
        )


def _slower_belt(workcell: Workcell, peak: float, factor: float) -> str:
    """Return advice for a belt whose `peak` speed in m/s can be followed only times `factor`."""
    gain = workcell.belt.acceleration * workcell.duration
    speed = (EASY_UTILIZATION * factor * peak - gain) / (1 + workcell.belt.ripple)
    if speed < _SLOWEST_BELT:
        return "Reduce conveyor.acceleration_mm_s2 and conveyor.speed_mm_s."
    return f"Reduce conveyor.speed_mm_s to {math.floor(1000 * speed)} or less."


def _horizon_too_short(workcell: Workcell, goals: Poses) -> Iterator[str]:
    """Yield a problem if a joint cannot reach its goal in time even at its speed limit."""
    arm = workcell.arm
    turn = abs(goals - workcell.home).max(0) + workcell.start_noise
    if not workcell.socket.yaw:
        # The last joint only spins the bottle.
        turn[-1] = 0
    joint = np.argmax(turn / arm.speed_limit)
    least_time = turn[joint] / arm.speed_limit[joint]
    if least_time > workcell.duration:
        yield (
            f"the horizon is too short: {arm.joint_names[joint]} must turn up to "
            f"{math.degrees(turn[joint]):.0f} degrees, which takes {1000 * least_time:.0f} ms at "
            f"its speed limit of {math.degrees(arm.speed_limit[joint]):.0f} degrees/s, and "
            f"motion.steps x motion.step_ms is {1000 * workcell.duration:g} ms. "
            f"{suggest_more_time(workcell, returning=False)}"
        )
