"""Whether the arm can do a cell's job at all. It takes a second, and compiles nothing."""

import logging
import math

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.arm import Arm, load_arm
from mjx_insert.cell.episodes import Episode, corner_episodes, sample_episodes
from mjx_insert.cell.obstacles import obstacle_label
from mjx_insert.cell.reach import tip_jacobian, upright_poses
from mjx_insert.cell.robot import robot_notes
from mjx_insert.cell.scene import scene_spec
from mjx_insert.cell.schema import Cell
from mjx_insert.errors import CellError

# Accelerating, braking and entering from above take time that the speed limits alone do not show.
_ROOM = 1.6

_logger = logging.getLogger(__name__)


def check_feasible(cell: Cell) -> None:
    """Raises `CellError` if no controller could succeed. Passing does not prove that one can."""
    arm = load_arm(cell)
    _check_home(cell, arm)
    _check_payload(cell, arm)
    corners = corner_episodes(cell)
    goals = _goal_poses(cell, arm, corners)
    _check_holding_torque(arm, np.vstack([cell.home, goals]))
    _check_collisions(cell, arm, corners, goals)
    _check_belt_speed(arm, corners, goals)
    _check_horizon(cell, arm, goals)
    for note in robot_notes(cell.robot):
        _logger.info("%s", note)


def _check_home(cell: Cell, arm: Arm) -> None:
    noise, ranges = cell.robot.start_noise_deg, np.degrees(arm.joint_range)
    for name, angle, (low, high) in zip(arm.joint_names, cell.robot.home_deg, ranges, strict=True):
        if not low + noise <= angle <= high - noise:
            raise CellError(
                f"robot.home_deg starts {name} at {angle:g} +/- {noise:g} degrees, outside its "
                f"range of {low:g} to {high:g}. Choose another home pose."
            )


def _check_payload(cell: Cell, arm: Arm) -> None:
    payload = cell.tool.mass_kg + cell.bottle.mass_kg
    if payload > arm.payload_limit:
        raise CellError(
            f"the arm is overloaded: tool.mass_kg and bottle.mass_kg add up to {payload:g} kg, and "
            f"the {cell.robot.label}'s payload is {arm.payload_limit:g} kg. Lighten the load, or "
            "check that both are in kilograms."
        )


def _goal_poses(cell: Cell, arm: Arm, corners: Episode) -> Float[np.ndarray, "corners joints"]:
    seats = corners.target_at(cell.duration)
    goals = upright_poses(arm, cell.home, seats)
    missed = np.isnan(goals).any(-1)
    if missed.any():
        raise CellError(
            f"the seat is out of reach: the {cell.robot.label} cannot hold the bottle upright at "
            f"{_millimetres(seats[missed][0])}, where the seat can be when the motion ends. Move "
            "socket.position_mm, or reduce socket.spread_mm or the belt's travel."
        )
    return goals


def _check_holding_torque(arm: Arm, poses: Float[np.ndarray, "poses joints"]) -> None:
    data = mujoco.MjData(arm.model)
    for qpos in poses:
        data.qpos = qpos
        mujoco.mj_forward(arm.model, data)
        joint = np.argmax(abs(data.qfrc_bias) / arm.torque_limit)
        if abs(data.qfrc_bias[joint]) > arm.torque_limit[joint]:
            raise CellError(
                f"the arm is overloaded: holding the tool takes {abs(data.qfrc_bias[joint]):.0f} "
                f"N m at {arm.joint_names[joint]}, whose limit is {arm.torque_limit[joint]:g}. "
                "Reduce tool.mass_kg or tool.center_of_mass_mm."
            )


def _check_collisions(cell: Cell, arm: Arm, corners: Episode, goals: np.ndarray) -> None:
    model = scene_spec(cell).compile()
    starts = sample_episodes(cell, 3000, seed=0)
    at_start = "Move robot.home_deg clear, or reduce robot.start_noise_deg"
    at_end = (
        "Move socket.position_mm, lengthen the tool, or set robot.home_deg to a pose that bends "
        "the elbow and the wrist as they should be over the socket"
    )
    ends = corners.target_at(cell.duration)
    if cell.obstacles:  # one can stand between the corners
        inner = starts.target_at(cell.duration)[:32]
        goals, ends = np.r_[goals, upright_poses(arm, cell.home, inner)], np.r_[ends, inner]
    reached = ~np.isnan(goals).any(-1)
    for when, poses, seats, fix in (
        ("at home", corners.qpos, corners.target_pos, at_start),
        ("in some start poses", starts.qpos, starts.target_pos, at_start),
        ("with the bottle seated", goals[reached], ends[reached], at_end),
    ):
        if pair := _first_collision(model, np.hstack([poses, seats])):
            first, second = (_label(cell, name) for name in pair)
            blocked = any(name.startswith("obstacle_") for name in pair)
            fix = fix.replace("Move", "Move the obstacle, or move", 1) if blocked else fix
            raise CellError(f"{when}, the {first} collides with the {second}. {fix}.")


def _first_collision(model: mujoco.MjModel, poses: np.ndarray) -> list[str]:
    data = mujoco.MjData(model)
    for qpos in poses:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if data.ncon:
            return [model.geom(geom).name for geom in sorted(data.contact.geom[0])]
    return []


def _label(cell: Cell, geom: str) -> str:
    if geom.startswith("obstacle_"):
        return obstacle_label(cell, int(geom.removeprefix("obstacle_")))
    return "socket" if geom.startswith("socket") else geom


def _check_belt_speed(
    arm: Arm, corners: Episode, goals: Float[np.ndarray, "corners joints"]
) -> None:
    motion = np.pad(corners.target_vel, ((0, 0), (0, 3)))[:, None]
    speeds = abs(motion @ np.linalg.pinv(tip_jacobian(arm.chain, goals), rcond=1e-4))[:, 0]
    # Not the worst corner: one near a straight elbow asks for any speed, and is hardly ever drawn.
    belt = np.linalg.norm(corners.target_vel, axis=1)
    speeds = np.median(speeds[belt == belt.max()], axis=0)
    joint = np.argmax(speeds / arm.speed_limit)
    if speeds[joint] > arm.speed_limit[joint]:
        raise CellError(
            f"the belt is too fast: to follow it, {arm.joint_names[joint]} must turn at "
            f"{math.degrees(speeds[joint]):.0f} degrees/s, and its limit is "
            f"{math.degrees(arm.speed_limit[joint]):.0f}. Reduce conveyor.speed_mm_s."
        )


def _check_horizon(cell: Cell, arm: Arm, goals: Float[np.ndarray, "corners joints"]) -> None:
    turn = abs(goals - cell.home).max(0) + math.radians(cell.robot.start_noise_deg)
    turn[-1] = 0  # the last joint only spins the bottle
    joint = np.argmax(turn / arm.speed_limit)
    least = turn[joint] / arm.speed_limit[joint]
    if least > cell.duration:
        raise CellError(
            f"the horizon is too short: {arm.joint_names[joint]} must turn up to "
            f"{math.degrees(turn[joint]):.0f} degrees, which takes {1000 * least:.0f} ms at its "
            f"speed limit of {math.degrees(arm.speed_limit[joint]):.0f} degrees/s, and "
            f"motion.steps x motion.step_ms is {1000 * cell.duration:g} ms. Try about "
            f"{10 * math.ceil(100 * _ROOM * least)} ms, or move robot.home_deg nearer."
        )


def _millimetres(point: Float[np.ndarray, "3"]) -> str:
    return f"[{', '.join(f'{1000 * value:.0f}' for value in point)}] mm"
