"""A cycle time that no controller can beat, from the joints' speed limits alone."""

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from mjx_insert.cell.episodes import Episode, corner_episodes, goal_poses
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.arm import Arm


def least_time(workcell: Workcell) -> float:
    """The seconds that the hardest start needs if every joint turns at its limit throughout.

    It leaves out accelerating, braking and entering from above, so it is never reached.
    """
    arm, corners, goals = workcell.arm, corner_episodes(workcell), goal_poses(workcell)

    def stroke(farther: float, time: float) -> float:
        """A return is timed as an insertion, to a seat that stands where the gripper lets go."""
        starts = corners._replace(qpos=workcell.home - farther * np.sign(goals - workcell.home))
        if time:
            starts = Episode(starts.qpos, corners.target_at(time), 0 * corners.target_vel)
        return max(
            _soonest(arm, starts.pick(i), goal, workcell.duration) for i, goal in enumerate(goals)
        )

    seconds = stroke(workcell.start_noise, 0) + workcell.delay[1]
    if not workcell.cycle:
        return seconds
    release = workcell.cycle.release_steps * workcell.control_step
    return seconds + release + stroke(-workcell.start_noise, seconds + release)


def _soonest(arm: Arm, episode: Episode, goal: Float[np.ndarray, " joints"], late: float) -> float:
    """The unknowns are the final pose and the time, since the seat moves and the pose may vary."""

    def miss(unknowns: np.ndarray) -> np.ndarray:
        qpos, time = unknowns[:-1], unknowns[-1]
        tip = tip_state(arm.chain, forward_kinematics(arm.chain, qpos), np.zeros_like(qpos))
        return np.r_[tip.position - episode.target_at(time), tip.axis[:2]]

    def slack(unknowns: np.ndarray) -> np.ndarray:
        needed = (unknowns[:-1] - episode.qpos) / arm.speed_limit
        return unknowns[-1] - np.r_[needed, -needed]

    constraints = [{"type": "eq", "fun": miss}, {"type": "ineq", "fun": slack}]
    result = minimize(lambda x: x[-1], np.r_[goal, late], method="SLSQP", constraints=constraints)
    return float(result.x[-1]) if result.success else 0.0  # zero is a bound too
