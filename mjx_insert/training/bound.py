"""A cycle time that no controller can beat, from the joints' speed limits alone."""

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from mjx_insert.cell.arm import Arm
from mjx_insert.cell.episodes import Episode, corner_episodes
from mjx_insert.cell.reach import upright_poses
from mjx_insert.cell.schema import Cell
from mjx_insert.kinematics import joint_frames, tip_state


def least_time(cell: Cell, arm: Arm) -> float:
    """The seconds that the hardest start needs if every joint turns at its limit throughout.

    It leaves out accelerating, braking and entering from above, so it is never reached.
    """
    corners = corner_episodes(cell)
    goals = upright_poses(arm, cell.home, corners.target_at(cell.duration))
    noise = np.radians(cell.robot.start_noise_deg)
    starts = corners._replace(qpos=cell.home - noise * np.sign(goals - cell.home))
    moving = max(_soonest(arm, starts.pick(i), goal, cell.duration) for i, goal in enumerate(goals))
    return moving + cell.imperfections.delay_steps * cell.control_step


def _soonest(arm: Arm, episode: Episode, goal: Float[np.ndarray, " joints"], late: float) -> float:
    """The unknowns are the final pose and the time, since the seat moves and the pose may vary."""

    def miss(unknowns: np.ndarray) -> np.ndarray:
        qpos, time = unknowns[:-1], unknowns[-1]
        tip = tip_state(arm.chain, joint_frames(arm.chain, qpos), np.zeros_like(qpos))
        return np.r_[tip.position - episode.target_at(time), tip.axis[:2]]

    def slack(unknowns: np.ndarray) -> np.ndarray:
        needed = (unknowns[:-1] - episode.qpos) / arm.speed_limit
        return unknowns[-1] - np.r_[needed, -needed]

    result = minimize(
        lambda unknowns: unknowns[-1],
        np.append(goal, late),
        method="SLSQP",
        constraints=[{"type": "eq", "fun": miss}, {"type": "ineq", "fun": slack}],
    )
    return float(result.x[-1]) if result.success else 0.0  # zero is a bound too
