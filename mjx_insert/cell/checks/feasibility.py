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

from mjx_insert.cell.checks.budgets import sensing_problems, time_problems
from mjx_insert.cell.checks.swept_volume import (
    START_SAMPLES,
    blocking_obstacles,
    home_in_lane,
    tool_too_wide,
)
from mjx_insert.cell.episodes import (
    Episode,
    goal_poses,
    nearer_home,
    sample_episodes,
    seated_poses,
    zone_extremes,
)
from mjx_insert.cell.file.diagnostics import cell_error
from mjx_insert.cell.lane import tip_at_home
from mjx_insert.cell.scene.models import first_collision, geom_label, scene_qpos, scene_spec
from mjx_insert.cell.scene.neighbours import Neighbours, place_neighbours
from mjx_insert.cell.workcell import KEEP_OUT, Workcell
from mjx_insert.errors import CellError
from mjx_insert.robot.arm import Arm
from mjx_insert.robot.inverse_kinematics import tip_jacobian
from mjx_insert.robot.spec import robot_notes
from mjx_insert.robot.tool import finger_reach

Poses = Float[np.ndarray, "poses joints"]
"""Rows of joint angles in radians. A row of NaN means that the seat is out of reach."""

MIN_GRASP_DEPTH = 0.01
"""Minimum distance by which the jaws are assumed to reach below a bottle's top, in metres."""
MIN_GRASP_FRACTION = 0.1
"""Minimum fraction of a tall bottle's height that the jaws are assumed to cover."""

_TIME_FACTOR = 1.6
"""Ratio of the suggested insertion time to the travel time at the joint speed limit.

The extra time allows for accelerating, braking and entering the socket from above.
"""

_logger = logging.getLogger(__name__)


def check_feasible(workcell: Workcell) -> None:
    """Refuse a cell in which no controller could succeed. Passing does not prove that one can.

    Raises:
        CellError: If the cell is infeasible. The message names every problem, and with them any
            that `check_budgets` would raise next.
    """
    # `goal_poses` comes first because it raises `CellError` for a robot that cannot be used.
    goals = goal_poses(workcell)
    is_reachable = not np.isnan(goals).any()
    scene = _scene_without_neighbours(workcell)
    seats = zone_extremes(workcell).target_at(workcell.duration)

    at_home = _first(_home_out_of_range(workcell), _home_blocked(workcell, scene))
    of_arm = _first(_overload(workcell, goals)) + list(_bad_gears(workcell))
    at_seat = _first(_out_of_reach(workcell, seats, goals, "when the motion ends"))
    of_horizon = []
    if is_reachable:
        of_arm += _first(_yaw_out_of_range(workcell.arm, goals))
        of_arm += _first(_belt_too_fast(workcell, goals))
        at_seat += _first(_seat_blocked(workcell, scene, goals), _retreat_blocked(workcell, scene))
        at_seat += tool_too_wide(workcell, goals)
        if not at_home and not workcell.tray:
            of_horizon = list(_horizon_too_short(workcell, goals))

    problems = at_home + of_arm + at_seat + list(_retreat_too_short(workcell))
    for label, problem in blocking_obstacles(workcell).items():
        if not any(label in named for named in at_seat):
            problems.append(problem)
    problems += of_horizon
    if not problems:
        for note in robot_notes(workcell.robot):
            _logger.info("%s", note)
        return

    # The time budgets are meaningless unless the arm can reach the seat and follow it.
    if is_reachable and not at_home and not of_arm:
        if not of_horizon:
            problems += time_problems(workcell, returning=False)
        if workcell.cycle:
            problems += time_problems(workcell, returning=True)
    problems += sensing_problems(workcell)
    raise cell_error(problems)


def _first(*checks: Iterator[str]) -> list[str]:
    """Return the first problem that the checks yield, as a list of at most one message.

    Later problems would only repeat the same cause.
    """
    return list(itertools.islice(itertools.chain(*checks), 1))


def _scene_without_neighbours(workcell: Workcell) -> mujoco.MjModel:
    """Return the compiled scene with the neighbouring sockets moved out of the way.

    `swept_volume` checks the neighbours instead, in every position that they can have.
    """
    model = scene_spec(workcell).compile()
    if workcell.belt.pitch:
        place_neighbours(model, Neighbours(np.zeros((0, 3)), np.zeros(0), np.zeros(0, bool)))
    return model


def _bad_gears(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if a flexible gear cannot be simulated."""
    try:
        _ = workcell.gears
    except CellError as error:
        yield str(error)


def _home_out_of_range(workcell: Workcell) -> Iterator[str]:
    """Yield a problem for each joint that can start outside its range."""
    noise = math.degrees(workcell.start_noise)
    angles = np.degrees(workcell.home)
    ranges = np.degrees(workcell.arm.joint_range)
    for name, angle, (low, high) in zip(workcell.arm.joint_names, angles, ranges, strict=True):
        if not low + noise - 1e-9 <= angle <= high - noise + 1e-9:
            yield (
                f"robot.home_deg starts {name} at {angle:g} +/- {noise:g} degrees, outside its "
                f"range of {low:g} to {high:g}. Choose another home pose."
            )


def _home_blocked(workcell: Workcell, scene: mujoco.MjModel) -> Iterator[str]:
    """Yield a problem if the arm collides in a start pose, or waits in a released bottle's way."""
    if workcell.tray:
        corners = zone_extremes(workcell)
        poses = np.broadcast_to(workcell.home, corners.qpos.shape)
        yield from _collision(workcell, scene, poses, corners, 0.0, "at home", "robot.home_deg")
        return
    yield from home_in_lane(workcell)
    to_move = "robot.home_deg clear, or reduce robot.start_noise_deg"
    for when, episodes in (
        ("at home", zone_extremes(workcell)),
        ("in some start poses", sample_episodes(workcell, START_SAMPLES, seed=0)),
    ):
        yield from _collision(workcell, scene, episodes.qpos, episodes, 0.0, when, to_move)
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
            f"{1000 * cycle.retreat:g}. Raise the tool in robot.home_deg, or move it aside."
        )


def _overload(workcell: Workcell, goals: Poses) -> Iterator[str]:
    """Yield a problem if the load exceeds the rated payload, or gravity a joint's torque limit."""
    arm = workcell.arm
    payload = workcell.gripper.mass + workcell.bottle.mass
    if payload > arm.payload_limit:
        yield (
            f"the arm is overloaded: tool.mass_kg and bottle.mass_kg add up to {payload:g} kg, and "
            f"the {workcell.robot.label}'s payload is {arm.payload_limit:g} kg. Lighten the load, "
            "or check that both are in kilograms."
        )
    data = mujoco.MjData(arm.model)
    reachable = goals[~np.isnan(goals).any(-1)]
    for qpos in np.vstack([workcell.home, reachable]):
        data.qpos = qpos
        mujoco.mj_forward(arm.model, data)
        torque = abs(data.qfrc_bias)
        joint = np.argmax(torque / arm.torque_limit)
        if torque[joint] > arm.torque_limit[joint]:
            yield (
                f"the arm is overloaded: holding the tool takes {torque[joint]:.0f} N m at "
                f"{arm.joint_names[joint]}, whose limit is {arm.torque_limit[joint]:g}. "
                "Reduce tool.mass_kg or tool.center_of_mass_mm."
            )


def _out_of_reach(workcell: Workcell, seats: np.ndarray, poses: Poses, when: str) -> Iterator[str]:
    """Yield a problem for each seat for which inverse kinematics found no pose."""
    in_base_frame = seats[np.isnan(poses).any(-1)] @ workcell.mount
    for seat in in_base_frame:
        position = ", ".join(f"{1000 * value:.0f}" for value in seat)
        yield (
            f"the seat is out of reach: the {workcell.robot.label} cannot hold the bottle upright "
            f"at [{position}] mm, where the seat can be {when}. Move "
            "socket.position_mm, or reduce socket.spread_mm or the belt's travel."
        )


def _yaw_out_of_range(arm: Arm, goals: Poses) -> Iterator[str]:
    """Yield a problem for each goal pose whose last joint is out of range to match the yaw."""
    low, high = np.degrees(arm.joint_range[-1])
    angles = np.degrees(goals[:, -1])
    for angle in angles[(angles < low) | (angles > high)]:
        yield (
            f"to match socket.yaw_deg, {arm.joint_names[-1]} must turn to {angle:.0f} degrees, "
            f"outside its range of {low:g} to {high:g}. Move it in robot.home_deg, to the middle."
        )


def _seat_blocked(workcell: Workcell, scene: mujoco.MjModel, goals: Poses) -> Iterator[str]:
    """Yield a problem if the arm collides with anything while the bottle is seated."""
    when = "with the bottle seated"
    to_move = (
        "socket.position_mm, lengthen the tool, or set robot.home_deg to a pose that bends "
        "the elbow and the wrist as they should be over the socket"
    )
    time = workcell.duration
    yield from _collision(workcell, scene, goals, zone_extremes(workcell), time, when, to_move)
    # An obstacle can lie between the corners of the pick-up zone, so try random seats too.
    if workcell.obstacles:
        episodes = sample_episodes(workcell, 32, seed=0)
        poses = seated_poses(workcell, episodes, time)
        yield from _collision(workcell, scene, poses, episodes, time, when, to_move)


def _retreat_blocked(workcell: Workcell, scene: mujoco.MjModel) -> Iterator[str]:
    """Yield a problem if a cycle's release or retreat is out of reach or in collision."""
    if not workcell.cycle:
        return
    corners = zone_extremes(workcell)
    time = workcell.release_time
    to_move = "socket.position_mm, or reduce cycle.release_ms or cycle.retreat_mm"
    for lift, when in (
        (0.0, "when the gripper has let go"),
        (workcell.cycle.retreat, "when the gripper has risen clear"),
    ):
        poses = seated_poses(workcell, corners, time, lift)
        raised = corners.target_at(time) + np.array([0, 0, lift])
        yield from _out_of_reach(workcell, raised, poses, when)
        yield from _collision(workcell, scene, poses, corners, time, when, to_move)


def _collision(
    workcell: Workcell,
    scene: mujoco.MjModel,
    poses: Poses,
    episodes: Episode[np.ndarray],
    time: float,
    when: str,
    to_move: str,
) -> Iterator[str]:
    """Yield a problem if any pose collides, with its episode's socket as it is at `time` seconds.

    The message begins with `when`, and advises the user to move `to_move`.
    """
    qpos = scene_qpos(poses, episodes.target_at(time), episodes.target_yaw)
    geoms = first_collision(scene, qpos[~np.isnan(qpos).any(-1)])
    if geoms:
        first, second = (geom_label(workcell, name) for name in geoms)
        hits_obstacle = any(name.startswith("obstacle_") for name in geoms)
        move = "Move the obstacle, or move" if hits_obstacle else "Move"
        yield f"{when}, the {first} collides with the {second}. {move} {to_move}."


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
        "from the bottle's top down to the jaws' tips, and add a margin of about 10 mm."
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
            f"robot.tool_speed_limit_mm_s is {1000 * tool_limit:g}. Reduce conveyor.speed_mm_s."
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
            f"{math.degrees(arm.speed_limit[joint]):.0f}. Reduce conveyor.speed_mm_s."
        )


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
        ample_time = _TIME_FACTOR * least_time + max(workcell.latency)
        yield (
            f"the horizon is too short: {arm.joint_names[joint]} must turn up to "
            f"{math.degrees(turn[joint]):.0f} degrees, which takes {1000 * least_time:.0f} ms at "
            f"its speed limit of {math.degrees(arm.speed_limit[joint]):.0f} degrees/s, and "
            f"motion.steps x motion.step_ms is {1000 * workcell.duration:g} ms. Try about "
            f"{10 * math.ceil(100 * ample_time)} ms, or {nearer_home(workcell)}."
        )
