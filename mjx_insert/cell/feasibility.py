"""Whether the arm can do a cell's job at all. It takes a second, and compiles nothing.

Each check yields its problems, so that one message can name them all.
"""

import itertools
import logging
import math
from collections.abc import Iterator

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell import attainability, corridor
from mjx_insert.cell.episodes import (
    Episode,
    corner_episodes,
    goal_poses,
    nearer_home,
    sample_episodes,
    seated_poses,
)
from mjx_insert.cell.neighbours import Neighbours, place_neighbours
from mjx_insert.cell.problems import cell_error
from mjx_insert.cell.scene import scene_qpos, scene_spec
from mjx_insert.cell.touching import START_SAMPLES, first_collision, geom_label
from mjx_insert.cell.workcell import KEEP_OUT, Workcell
from mjx_insert.errors import CellError
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.arm import Arm
from mjx_insert.robot.inverse_kinematics import tip_jacobian
from mjx_insert.robot.spec import robot_notes
from mjx_insert.robot.tool import finger_reach

# Jaws overlap a bottle by at least this much, and by this fraction of a tall one.
LEAST_GRIP = 0.01  # m
LEAST_GRIP_FRACTION = 0.1
# Accelerating, braking and entering from above take time that the speed limits alone do not show.
_ROOM = 1.6

_logger = logging.getLogger(__name__)

Poses = Float[np.ndarray, "poses joints"]
Problems = Iterator[str]


def check_feasible(workcell: Workcell) -> None:
    """Raise `CellError` if no controller could succeed. Passing does not prove that one can.

    The error names every problem, and with them any that `check_attainable` would raise next.
    """
    goals = goal_poses(workcell)  # which first refuses a robot that cannot be used
    scene = _lone_scene(workcell)
    seats = corner_episodes(workcell).target_at(workcell.duration)
    home = _first(_home_out_of_range(workcell), _home_blocked(workcell, scene))
    # Without an arm that can be at the seat and follow it, its times mean nothing.
    unfit = _first(_overload(workcell, goals)) + list(_bad_gears(workcell))
    place = _first(_out_of_reach(workcell, seats, goals, "when the motion ends"))
    horizon = []
    if not np.isnan(goals).any():
        unfit += _first(_turn_out_of_range(workcell.arm, goals))
        unfit += _first(_belt_too_fast(workcell, goals))
        place += _first(_seat_blocked(workcell, scene, goals), _retreat_blocked(workcell, scene))
        place += corridor.tool_too_wide(workcell, goals)
        horizon = [] if home else list(_horizon_too_short(workcell, goals))
    problems = home + unfit + place + list(_retreat_too_short(workcell))
    for label, problem in corridor.blocking_obstacles(workcell).items():
        if not any(label in each for each in place):
            problems.append(problem)
    if not problems and not horizon:
        for note in robot_notes(workcell.robot):
            _logger.info("%s", note)
        return
    problems += horizon
    if not (home or unfit or np.isnan(goals).any()):
        for returning in attainability.strokes_of(workcell)[bool(horizon) :]:
            problems += attainability.too_little_time(workcell, returning)
    raise cell_error(problems + list(attainability.poor_sensing(workcell)))


def _first(*checks: Problems) -> list[str]:
    """Return the first problem of these checks, if any. The later ones would only repeat it."""
    return list(itertools.islice(itertools.chain(*checks), 1))


def _lone_scene(workcell: Workcell) -> mujoco.MjModel:
    """Return the scene without the neighbours, which `corridor` checks in every place at once."""
    model = scene_spec(workcell).compile()
    if workcell.belt.pitch:
        place_neighbours(model, Neighbours(np.zeros((0, 3)), np.zeros(0), np.zeros(0, bool)))
    return model


def _bad_gears(workcell: Workcell) -> Problems:
    try:
        _ = workcell.gears
    except CellError as error:
        yield str(error)


def _home_out_of_range(workcell: Workcell) -> Problems:
    arm = workcell.arm
    noise = math.degrees(workcell.start_noise)
    joints = arm.joint_names, np.degrees(workcell.home), np.degrees(arm.joint_range)
    for name, angle, (low, high) in zip(*joints, strict=True):
        if not low + noise - 1e-9 <= angle <= high - noise + 1e-9:
            yield (
                f"robot.home_deg starts {name} at {angle:g} +/- {noise:g} degrees, outside its "
                f"range of {low:g} to {high:g}. Choose another home pose."
            )


def _home_blocked(workcell: Workcell, scene: mujoco.MjModel) -> Problems:
    yield from corridor.home_in_the_row(workcell)
    fix = "robot.home_deg clear, or reduce robot.start_noise_deg"
    starts = sample_episodes(workcell, START_SAMPLES, seed=0)
    for when, episodes in ("at home", corner_episodes(workcell)), ("in some start poses", starts):
        yield from _collision(workcell, scene, episodes.qpos, episodes, 0.0, when, fix)
    if not (cycle := workcell.cycle):
        return
    frames = forward_kinematics(workcell.arm.chain, workcell.home)
    tip = tip_state(workcell.arm.chain, frames, 0 * workcell.home).position
    offsets = tip - sample_episodes(workcell, 1000, seed=0).target_at(workcell.cycle_time)
    heights = offsets[np.hypot(*offsets.T[:2]) < KEEP_OUT, 2]
    if (lowest := heights.min(initial=np.inf)) < cycle.retreat:
        yield (
            f"home is in the bottle's way: the tool rests {1000 * lowest:.0f} mm above a seat "
            f"that passes within {1000 * KEEP_OUT:g} mm, and cycle.retreat_mm is "
            f"{1000 * cycle.retreat:g}. Raise the tool in robot.home_deg, or move it aside."
        )


def _overload(workcell: Workcell, goals: Poses) -> Problems:
    arm = workcell.arm
    payload = workcell.gripper.mass + workcell.bottle.mass
    if payload > arm.payload_limit:
        yield (
            f"the arm is overloaded: tool.mass_kg and bottle.mass_kg add up to {payload:g} kg, and "
            f"the {workcell.robot.label}'s payload is {arm.payload_limit:g} kg. Lighten the load, "
            "or check that both are in kilograms."
        )
    data = mujoco.MjData(arm.model)
    for qpos in (workcell.home, *goals[~np.isnan(goals).any(-1)]):
        data.qpos = qpos
        mujoco.mj_forward(arm.model, data)
        joint = np.argmax(abs(data.qfrc_bias) / arm.torque_limit)
        if abs(data.qfrc_bias[joint]) > arm.torque_limit[joint]:
            yield (
                f"the arm is overloaded: holding the tool takes {abs(data.qfrc_bias[joint]):.0f} "
                f"N m at {arm.joint_names[joint]}, whose limit is {arm.torque_limit[joint]:g}. "
                "Reduce tool.mass_kg or tool.center_of_mass_mm."
            )


def _out_of_reach(workcell: Workcell, seats: np.ndarray, goals: Poses, when: str) -> Problems:
    for seat in seats[np.isnan(goals).any(-1)] @ workcell.mount:
        place = ", ".join(f"{1000 * value:.0f}" for value in seat)
        yield (
            f"the seat is out of reach: the {workcell.robot.label} cannot hold the bottle upright "
            f"at [{place}] mm, where the seat can be {when}. Move "
            "socket.position_mm, or reduce socket.spread_mm or the belt's travel."
        )


def _turn_out_of_range(arm: Arm, goals: Poses) -> Problems:
    low, high = np.degrees(arm.joint_range[-1])
    last = np.degrees(goals[:, -1])
    for angle in last[(last < low) | (last > high)]:
        yield (
            f"to match socket.yaw_deg, {arm.joint_names[-1]} must turn to {angle:.0f} degrees, "
            f"outside its range of {low:g} to {high:g}. Move it in robot.home_deg, to the middle."
        )


def _seat_blocked(workcell: Workcell, scene: mujoco.MjModel, goals: Poses) -> Problems:
    when = "with the bottle seated"
    fix = (
        "socket.position_mm, lengthen the tool, or set robot.home_deg to a pose that bends "
        "the elbow and the wrist as they should be over the socket"
    )
    due = workcell.duration
    yield from _collision(workcell, scene, goals, corner_episodes(workcell), due, when, fix)
    if workcell.obstacles:  # one can stand between the corners
        inner = sample_episodes(workcell, 32, seed=0)
        poses = seated_poses(workcell, inner, due)
        yield from _collision(workcell, scene, poses, inner, due, when, fix)


def _retreat_blocked(workcell: Workcell, scene: mujoco.MjModel) -> Problems:
    if not workcell.cycle:
        return
    corners = corner_episodes(workcell)
    time = workcell.release_time
    fix = "socket.position_mm, or reduce cycle.release_ms or cycle.retreat_mm"
    for lift, when in (
        (0.0, "when the gripper has let go"),
        (workcell.cycle.retreat, "when the gripper has risen clear"),
    ):
        poses = seated_poses(workcell, corners, time, lift)
        raised = corners.target_at(time) + np.array([0, 0, lift])
        yield from _out_of_reach(workcell, raised, poses, when)
        yield from _collision(workcell, scene, poses, corners, time, when, fix)


def _collision(
    workcell: Workcell,
    scene: mujoco.MjModel,
    poses: Poses,
    episodes: Episode,
    time: float,
    when: str,
    to_move: str,
) -> Problems:
    rows = scene_qpos(poses, episodes.target_at(time), episodes.target_yaw)
    if pair := first_collision(scene, rows[~np.isnan(rows).any(-1)]):
        first, second = (geom_label(workcell, name) for name in pair)
        blocked = any(name.startswith("obstacle_") for name in pair)
        move = "Move the obstacle, or move" if blocked else "Move"
        yield f"{when}, the {first} collides with the {second}. {move} {to_move}."


def _retreat_too_short(workcell: Workcell) -> Problems:
    if not workcell.cycle:
        return
    height = workcell.bottle.height
    grip = min(max(LEAST_GRIP, LEAST_GRIP_FRACTION * height), height / 2)
    fingers = finger_reach(workcell.arm.model, workcell.bottle)
    if workcell.cycle.retreat > max(grip, fingers) - 1e-6:
        return
    cause = f"jaws that hold a bottle of {1000 * height:g} mm reach at least {1000 * grip:.3g} mm"
    if fingers > grip:
        cause = f"the fingers in robot.model reach {1000 * fingers:.3g} mm"
    yield (
        f"the retreat is too short: {cause} below its top, and cycle.retreat_mm is "
        f"{1000 * workcell.cycle.retreat:g}, so they would knock it over as they leave. Measure "
        "from the bottle's top down to the jaws' tips, and add a margin of about 10 mm."
    )


def _belt_too_fast(workcell: Workcell, goals: Poses) -> Problems:
    arm = workcell.arm
    velocity = corner_episodes(workcell).velocity_at(workcell.duration)
    belt = np.linalg.norm(velocity, axis=1)
    if belt.max() >= (limit := workcell.tool_speed_limit or math.inf):
        yield (
            f"the belt is too fast: it reaches {1000 * belt.max():.0f} mm/s, and "
            f"robot.tool_speed_limit_mm_s is {1000 * limit:g}. Reduce conveyor.speed_mm_s."
        )
    motion = np.pad(velocity, ((0, 0), (0, 3)))[:, None]
    speeds = abs(motion @ np.linalg.pinv(tip_jacobian(arm.chain, goals), rcond=1e-4))[:, 0]
    # Not the worst corner: one near a straight elbow asks for any speed, and is hardly ever drawn.
    speeds = np.median(speeds[belt == belt.max()], axis=0)
    joint = np.argmax(speeds / arm.speed_limit)
    if speeds[joint] > arm.speed_limit[joint]:
        yield (
            f"the belt is too fast: to follow it, {arm.joint_names[joint]} must turn at "
            f"{math.degrees(speeds[joint]):.0f} degrees/s, and its limit is "
            f"{math.degrees(arm.speed_limit[joint]):.0f}. Reduce conveyor.speed_mm_s."
        )


def _horizon_too_short(workcell: Workcell, goals: Poses) -> Problems:
    arm = workcell.arm
    turn = abs(goals - workcell.home).max(0) + workcell.start_noise
    if not workcell.socket.yaw:
        turn[-1] = 0  # the last joint only spins the bottle
    joint = np.argmax(turn / arm.speed_limit)
    least = turn[joint] / arm.speed_limit[joint]
    if least > workcell.duration:
        ample = _ROOM * least + workcell.latency[1]
        yield (
            f"the horizon is too short: {arm.joint_names[joint]} must turn up to "
            f"{math.degrees(turn[joint]):.0f} degrees, which takes {1000 * least:.0f} ms at its "
            f"speed limit of {math.degrees(arm.speed_limit[joint]):.0f} degrees/s, and "
            f"motion.steps x motion.step_ms is {1000 * workcell.duration:g} ms. Try about "
            f"{10 * math.ceil(100 * ample)} ms, or {nearer_home(workcell)}."
        )
