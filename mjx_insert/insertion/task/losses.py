"""The built-in loss terms, each of which takes one attempt to one number.

The goal terms are norms, not squares, because the gradient of a square vanishes at small errors.
The terms on limits are hinge losses for the same reason. Their values, and those of the keep-outs,
are integrated over the episode with time in units of 10 ms: 1 mm for 20 ms counts as 2.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.cell.lane import tip_at_home
from mjx_insert.cell.transfers import plan_path, transfers
from mjx_insert.codegen.fuse.fusion import elementwise
from mjx_insert.controller.transfer import path_pose
from mjx_insert.geometry.distances import pairwise_min, smooth_norm
from mjx_insert.geometry.kinematics import flange_velocity
from mjx_insert.insertion.evaluation.metrics import REST_SPEED, SEATED_HEIGHT_MM
from mjx_insert.insertion.task.attempt import Attempt
from mjx_insert.insertion.task.keep_out import (
    bottle_in_socket,
    bottle_in_tray,
    gripper_at_bottle,
    gripper_between_stations,
    tool_in_lane,
)
from mjx_insert.insertion.task.obstacles import obstacle_weight
from mjx_insert.robot.description import DEFAULT_POWER_LIMIT

RANGE_MARGIN = math.radians(2)
"""The margin to keep from each end of a joint's range, in radians."""
TORQUE_FRACTION = 0.9
"""The fraction of its limits on torque and power that a servo may use at no cost."""
TICK = 0.01
"""The unit of time in the loss's integrals, in s, so that weights suit any control step.

It is unrelated to the robot's tick.
"""

_DOWN = np.array([0, 0, -1])
# The speeds at which a bottle may touch, in mm/s for each N of `tolerances.force_n`.
_CHAMFER_SPEED = 0.15
_STEEP_FACE_SPEED = 0.45
_BORE_SPEED = 1.5
_DEFAULT_FORCE = 100  # N, for a cell that sets no limit
_BRAKING = 60.0  # mm/s more for each mm away from the chamfer
_REBOUND_WEIGHT = 20.0  # for each mm
_MAX_REBOUND = 4.0  # mm
_LATE_WEIGHT = 20.0  # for each mm
_GRIP_DISTANCE = 0.45  # mm from the next slot, beyond which the tip is late

Scalar = Float[Array, ""]


# The goal


def goal_position(attempt: Attempt) -> Scalar:
    """Return the distance from the seat when the bottle is due there, in mm."""
    return _distance_mm(attempt, attempt.seat)[attempt.seated]


def goal_tilt(attempt: Attempt) -> Scalar:
    """Return the bottle's tilt when it is due in the seat, in degrees while that is small."""
    return _tilt_deg(attempt)[attempt.seated]


def goal_yaw(attempt: Attempt) -> Scalar:
    """Return the bottle's yaw error when it is due in the seat, in degrees while that is small."""
    return _yaw_deg(attempt.yaw_error)[attempt.seated]


def goal_velocity(attempt: Attempt) -> Scalar:
    """Return the bottle's speed relative to the socket when it is due there, in mm/s.

    The bottle's angular velocity counts too, as the speed that it gives at a radius of 200 mm.
    """
    tip = attempt.tip
    row = attempt.seated
    belt = attempt.episode.velocity_at(attempt.step[row] * attempt.workcell.control_step)
    twist = jnp.r_[tip.velocity[row] - belt, 0.2 * tip.angular_velocity[row]]
    return smooth_norm(1000 * twist, knee=1.0)


# The rest of a cycle


def ride(attempt: Attempt) -> Scalar:
    """Return the mean pose error while the bottle rides in the socket and the gripper opens.

    The distance, tilt and yaw have the weights of their goal terms. A penalty is added for a bottle
    that rebounds above the seat.
    """
    workcell = attempt.workcell
    weights = workcell.loss
    errors = weights.goal_position * _distance_mm(
        attempt, attempt.seat
    ) + weights.goal_tilt * _tilt_deg(attempt)
    errors += weights.goal_yaw * _yaw_deg(attempt.yaw_error)
    # The penalty is capped, since a higher bottle may still be outside the socket, and would be
    # pressed onto the rim.
    offset = attempt.tip.position - attempt.seat
    rebound = jnp.clip(1000 * offset[:, 2] - SEATED_HEIGHT_MM / 2, 0, _MAX_REBOUND)
    # Beside the socket the penalty is constant. Otherwise it would keep a bottle that starts at the
    # seat's height from ever rising.
    beside = smooth_norm(offset[:, :2]) > workcell.socket.outer_radius
    errors += _REBOUND_WEIGHT * jnp.where(beside, _MAX_REBOUND, rebound)
    riding = (attempt.step > workcell.steps) & _held(attempt)
    return (errors * riding).sum() / max(workcell.held_steps - workcell.steps, 1)


def retreat(attempt: Attempt) -> Scalar:
    """Return the depth of the open gripper in the space that it must keep out of, in mm."""
    workcell = attempt.workcell
    assert workcell.cycle
    slot = attempt.episode.pick_pos
    if slot is None:
        depth = gripper_at_bottle(workcell.control_step, workcell.cycle, attempt.tip, attempt.seat)
    else:
        depth = gripper_between_stations(workcell, attempt.tip, attempt.seat, slot)
    return 1000 * _over_time(attempt, depth.mean(0) * ~_held(attempt)[1:])


def home(attempt: Attempt) -> Scalar:
    """Return the final joint error from home and half the final speed, each over its tolerance."""
    workcell = attempt.workcell
    # A wide tolerance must not weaken the pull from far away.
    tolerance = min(workcell.start_noise, math.radians(1))
    away = (attempt.trajectory.qpos[-1] - workcell.home) / tolerance
    moving = attempt.trajectory.qvel[-1] / REST_SPEED
    return smooth_norm(away, knee=0.3) + 0.5 * smooth_norm(moving, knee=0.3)


def grip(attempt: Attempt) -> Scalar:
    """Return the mean pose error while the gripper closes, and the final speed over its tolerance.

    The distance, tilt and yaw have the weights of their goal terms. A penalty is added for a tip
    that is late.
    """
    workcell = attempt.workcell
    assert workcell.tray
    assert attempt.slot_yaw_error is not None
    weights = workcell.loss
    distance = _distance_mm(attempt, attempt.episode.pick_pos)
    errors = weights.goal_position * distance + weights.goal_tilt * _tilt_deg(attempt)
    errors += weights.goal_yaw * _yaw_deg(attempt.slot_yaw_error)
    errors += _LATE_WEIGHT * jnp.maximum(distance - _GRIP_DISTANCE, 0)
    gripping = attempt.step >= workcell.returned_steps
    moving = smooth_norm(attempt.trajectory.qvel / REST_SPEED, knee=0.3)
    at_end = attempt.step == workcell.cycle_steps
    return (errors * gripping).sum() / (workcell.tray.grip_steps + 1) + (moving * at_end).sum()


def off_plan(attempt: Attempt) -> Scalar:
    """Return the tip's mean distance in mm from the planned paths of a cycle from home."""
    workcell = attempt.workcell
    times = workcell.control_step * attempt.step[:, None] - np.mean(workcell.latency)
    seat = jnp.pad(attempt.seat, ((0, 0), (0, 1)))
    home = np.append(tip_at_home(workcell), 0)
    there, back = (plan_path(workcell, each) for each in transfers(workcell))
    planned = jnp.where(
        times < back.phases[0, 0],
        path_pose(there, jnp.asarray(times), home, seat),
        path_pose(back, jnp.asarray(times), seat, home),
    )
    return _distance_mm(attempt, planned[:, :3]).mean()


# Smoothness


def start_state(attempt: Attempt) -> Scalar:
    """Return the first torques as fractions of their limits, squared, for a gentle start.

    The start's position needs no term, because every rollout begins exactly there.
    """
    return _torque_change(attempt, attempt.trajectory.ctrl[0])


def smoothness(attempt: Attempt) -> Scalar:
    """Return the squared torque changes as fractions of the limits, plus a little squared speed."""
    torques = attempt.trajectory.ctrl
    changes = elementwise(lambda old, new: _torque_change(attempt, new - old), 1)
    speeds = elementwise(lambda row: (row**2).mean(-1), 1)(attempt.trajectory.qvel).sum()
    rows = attempt.workcell.cycle_steps + 1
    return changes(torques[:-1], torques[1:]).sum() + 0.1 * speeds / rows


# Keep-outs


def socket(attempt: Attempt) -> Scalar:
    """Return the depth of the bottle and the links in the socket and its margin, in mm."""
    bottle = bottle_in_socket(attempt.workcell, attempt.tip, attempt.seat, attempt.yaw_error)
    if attempt.workcell.cycle:
        bottle *= _held(attempt)[1:]
    return 1000 * (_over_time(attempt, bottle.mean(0)) + _over_time(attempt, attempt.depths.socket))


def tray(attempt: Attempt) -> Scalar:
    """Return the depth of the held bottle and the jaws in the tray and its margin, in mm."""
    slot = attempt.episode.origin_pos
    yaw_error = attempt.slot_yaw_error
    assert slot is not None
    assert yaw_error is not None
    depth = bottle_in_tray(attempt.workcell, attempt.tip, attempt.seat, slot, yaw_error)
    return 1000 * _over_time(attempt, depth.mean(0) * _held(attempt)[1:])


def neighbour(attempt: Attempt) -> Scalar:
    """Return the tool's depth in the neighbours' lane and its margin, in mm."""
    depth = tool_in_lane(attempt.workcell, attempt.tip, attempt.seat, _held(attempt))
    return 1000 * _over_time(attempt, depth.mean(0))


def belt(attempt: Attempt) -> Scalar:
    """Return the depth of the bottle and the links in the belt and its margin, in mm."""
    return 1000 * _over_time(attempt, attempt.depths.belt)


def self_collision(attempt: Attempt) -> Scalar:
    """Return the overlap of the arm's shapes and their margin, in mm."""
    return 1000 * _over_time(attempt, attempt.depths.itself)


def obstacle(attempt: Attempt) -> Scalar:
    """Return the depth of the arm and its tool in the obstacles and their margin, in mm."""
    weight = obstacle_weight((attempt.tip.position - attempt.seat)[attempt.seated])
    return 1000 * weight * _over_time(attempt, attempt.depths.obstacle)


# Contact


def contact_force(attempt: Attempt) -> Scalar:
    """Return the peak force between bottle and socket in N, as a 4-norm over the physics steps."""
    force = attempt.contact_force
    # An impact's timing within a physics step is arbitrary, and this moving average removes its
    # effect.
    squares = (((force[:-2] + 2 * force[1:-1] + force[2:]) / 4) ** 2).sum(-1)
    return jnp.sqrt(jnp.sqrt((squares**2).sum() + 1)) - 1


def landing_speed(attempt: Attempt) -> Scalar:
    """Return the excess descent speed in mm/s, integrated over each mm that the bottle descends.

    The allowed speed is lowest where the bottle may land on the lead-in. The gradient of the
    contact force alone would not slow the bottle, since a faster impact is also shorter.
    """
    workcell = attempt.workcell
    if not workcell.contact:
        return jnp.zeros(())
    descent = -1000 * attempt.tip.velocity[:, 2]
    if workcell.cycle:
        descent *= _held(attempt)
    excess = jnp.maximum(descent - _allowed_descent(attempt), 0)
    return (excess * descent).sum() * workcell.control_step


def _allowed_descent(attempt: Attempt) -> Float[Array, " rows"]:
    """Return the speed in mm/s at which the bottle may descend, at its height in each row."""
    workcell = attempt.workcell
    lead_in = 1000 * attempt.wall[1:-2]
    face_radius, face_height = lead_in[:-1].T
    width, rise = jnp.maximum(lead_in[1:] - lead_in[:-1], 1e-9).T
    # A bottle can land as far off centre as the camera's offset, and always on the lowest face.
    reach = 1000 * workcell.imperfections.target_offset - (face_radius - face_radius[0])
    reached = (reach > 0.001) | (np.arange(len(width)) == 0)
    landing_height = rise * jnp.clip(reach / width, 0, 1)
    force = workcell.tolerances.force or _DEFAULT_FORCE
    on_chamfer = _CHAMFER_SPEED * force
    in_bore = _BORE_SPEED * force
    # At one speed, an impact grows with the face's angle, from the bore to a 45 degree chamfer.
    on_face = in_bore / (1 + (in_bore / on_chamfer - 1) * jnp.minimum(width / rise, 1))
    # On a steep face, the impact is mostly friction.
    on_face = jnp.minimum(on_face, _STEEP_FACE_SPEED * force)
    height = 1000 * (attempt.tip.position - attempt.seat)[:, 2:] - face_height
    allowed = on_face + _BRAKING * jnp.maximum(height - landing_height - 0.1, 0)
    allowed += jnp.clip(_BRAKING * (-height - 0.1), 0, in_bore - on_face)
    allowed = pairwise_min(jnp.where(reached, allowed, jnp.inf))
    if workcell.socket.shaped:  # a bottle that dives into a deep lead-in would clip the mouth
        above_mouth = jnp.maximum(height[:, -1] - rise[-1], 0)
        allowed = jnp.minimum(allowed, in_bore + _BRAKING * above_mouth)
    return allowed


# The arm's limits


def joint_range(attempt: Attempt) -> Scalar:
    """Return how far joints go into the last two degrees of their range, or beyond, in degrees."""
    low, high = attempt.arm.joint_range.T

    def excess(qpos: Array) -> Scalar:
        return jnp.maximum(jnp.maximum(low - qpos, qpos - high) + RANGE_MARGIN, 0).sum(-1)

    return jnp.degrees(_over_time(attempt, elementwise(excess, 1)(attempt.trajectory.qpos)))


def joint_speed(attempt: Attempt) -> Scalar:
    """Return the joints' speed above `training.speed_share` of their limits, in degrees/s."""
    allowed = attempt.workcell.training.speed_share * attempt.arm.speed_limit
    excess = elementwise(lambda qvel: jnp.maximum(jnp.abs(qvel) - allowed, 0).sum(-1), 1)
    return jnp.degrees(_over_time(attempt, excess(attempt.trajectory.qvel)))


def tool_speed(attempt: Attempt) -> Scalar:
    """Return the tip's or the flange's speed above `training.speed_share` of its limit, in mm/s."""
    workcell = attempt.workcell
    tip = attempt.tip
    allowed = workcell.training.speed_share * (workcell.tool_speed_limit or math.inf)
    flange = flange_velocity(tip, workcell.gripper.length)
    speed = jnp.maximum(smooth_norm(tip.velocity), smooth_norm(flange))
    return 1000 * _over_time(attempt, jnp.maximum(speed - allowed, 0))


def torque(attempt: Attempt) -> Scalar:
    """Return the servo's torque, gravity included, above `TORQUE_FRACTION` of the limit, in %."""
    excess = jnp.maximum(abs(_load(attempt)) / attempt.arm.torque_limit - TORQUE_FRACTION, 0)
    return 100 * _over_time(attempt, excess)


def power(attempt: Attempt) -> Scalar:
    """Return the motors' net power above `TORQUE_FRACTION` of UR's default limit, in W."""
    load = _load(attempt)
    watts = abs((load * attempt.trajectory.qvel[-len(load) :]).sum(-1))
    return _over_time(attempt, jnp.maximum(watts - TORQUE_FRACTION * DEFAULT_POWER_LIMIT, 0))


def _load(attempt: Attempt) -> Float[Array, "steps joints"]:
    """Return the servo's torque in each control step in N m, with gravity's."""
    gravity = jnp.asarray(attempt.holding)
    # Both are aligned at their last rows, since the environment's one-row attempt also has the
    # previous step's torque.
    steps = max(len(gravity) - 1, 1)
    return attempt.trajectory.ctrl[-steps:] + gravity[-steps:]


# The squared terms of the recipe "published"


def squared_goal_position(attempt: Attempt) -> Scalar:
    """Return the final distance from the seat in mm, squared."""
    return ((1000 * (attempt.tip.position[-1] - attempt.seat[-1])) ** 2).sum()


def squared_goal_tilt(attempt: Attempt) -> Scalar:
    """Return the squared distance of the final tool axis from vertical: about the tilt in deg²."""
    return (jnp.degrees(attempt.tip.axis[-1] - _DOWN) ** 2).sum()


def squared_joint_speed(attempt: Attempt) -> Scalar:
    """Return the sum of the squared joint speeds, in (rad/s)²."""
    return (attempt.trajectory.qvel**2).sum()


BUILT_IN_TERMS: dict[str, Callable[[Attempt], Scalar]] = {
    "goal_position": goal_position,
    "goal_tilt": goal_tilt,
    "goal_velocity": goal_velocity,
    "start_state": start_state,
    "smoothness": smoothness,
    "socket": socket,
    "belt": belt,
    "self_collision": self_collision,
    "obstacle": obstacle,
    "contact_force": contact_force,
    "landing_speed": landing_speed,
    "joint_range": joint_range,
    "joint_speed": joint_speed,
    "goal_yaw": goal_yaw,
    "ride": ride,
    "retreat": retreat,
    "home": home,
    "neighbour": neighbour,
    "tool_speed": tool_speed,
    "torque": torque,
    "tray": tray,
    "grip": grip,
    "power": power,
}
"""The function of each key of a cell's `[loss]` table."""
SQUARED_TERMS: dict[str, Callable[[Attempt], Scalar]] = {
    "goal_position": squared_goal_position,
    "goal_tilt": squared_goal_tilt,
    "smoothness": squared_joint_speed,
}
"""The squared terms that replace three `BUILT_IN_TERMS` in the recipe "published"."""


def _distance_mm(attempt: Attempt, goal: Array | None) -> Float[Array, " rows"]:
    assert goal is not None
    return smooth_norm(1000 * (attempt.tip.position - goal), knee=0.02)


def _tilt_deg(attempt: Attempt) -> Float[Array, " rows"]:
    return smooth_norm(jnp.degrees(attempt.tip.axis - _DOWN), knee=0.006)


def _yaw_deg(yaw_error: Array | np.ndarray) -> Float[Array, " rows"]:
    return smooth_norm(jnp.degrees(yaw_error)[:, None], knee=0.01)


def _held(attempt: Attempt) -> Bool[Array, " rows"] | Bool[np.ndarray, " rows"]:
    """Return whether the gripper still holds the bottle, in each row."""
    return attempt.step <= attempt.workcell.held_steps


def _torque_change(attempt: Attempt, change: Float[Array, "*rows joints"]) -> Array:
    """Return the cost of a change of torque in one control step."""
    squares = ((change / attempt.arm.torque_limit) ** 2).sum(-1)
    return squares * TICK / attempt.workcell.control_step


def _over_time(attempt: Attempt, values: Array) -> Scalar:
    """Return the time integral of a value that is given for each row, in units of `TICK`."""
    return values.sum() * attempt.workcell.control_step / TICK
