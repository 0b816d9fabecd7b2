"""The named terms of the loss. Each takes one attempt to one number.

The goal terms are norms, not squares, because the gradient of a square vanishes at small errors.
The limits are hinge losses for the same reason, summed over every 10 ms that they are broken.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.cell.episodes import constant_samples, make_episode
from mjx_insert.cell.file.settings import LossTable
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codegen.fuse.fusion import elementwise
from mjx_insert.errors import InputError
from mjx_insert.geometry.distances import pairwise_min, smooth_norm
from mjx_insert.insertion.evaluation.metrics import REST_SPEED, SEATED_HEIGHT_MM
from mjx_insert.insertion.task import published
from mjx_insert.insertion.task.attempt import Attempt, describe
from mjx_insert.insertion.task.funnel import bottle_in_socket, gripper_at_bottle, tool_in_lane
from mjx_insert.insertion.task.obstacles import obstacle_weight
from mjx_insert.insertion.task.task import InsertionTask
from mjx_insert.physics.engines import EngineChoice
from mjx_insert.physics.rollout import Trajectory

RANGE_MARGIN = math.radians(2)
# In mm/s for each N of `tolerances.force_n`: on a chamfer, on a steep lead-in, and in the bore.
TOUCH_SPEEDS = 0.15, 0.45, 1.5
BRAKING = 60.0  # mm/s more for each mm away from the chamfer
TORQUE_SHARE = 0.9
REBOUND_WEIGHT, MAX_REBOUND = 20.0, 4.0  # for each mm, and in mm
TICK = 0.01  # s: sums over time count in these, so that weights suit any control step

Scalar = Float[Array, ""]


class LossTerm(NamedTuple):
    """A cost of one episode, and its weight in the loss."""

    weight: float
    function: Callable[[Attempt], Scalar]


def goal_position(attempt: Attempt) -> Scalar:
    """The distance from the seat when the bottle is due there, in mm."""
    return _distance(attempt)[attempt.seated]


def goal_tilt(attempt: Attempt) -> Scalar:
    """The tilt at that time, in degrees while it is small."""
    return _tilt(attempt)[attempt.seated]


def goal_yaw(attempt: Attempt) -> Scalar:
    """The turn against the socket at that time, in degrees while it is small."""
    return _yaw(attempt)[attempt.seated]


def goal_velocity(attempt: Attempt) -> Scalar:
    """The speed relative to the socket then, in mm/s. Turning counts at a radius of 200 mm."""
    tip, row = attempt.tip, attempt.seated
    belt = attempt.episode.velocity_at(attempt.step[row] * attempt.workcell.control_step)
    return smooth_norm(
        1000 * jnp.r_[tip.velocity[row] - belt, 0.2 * tip.angular_velocity[row]], knee=1.0
    )


def ride(attempt: Attempt) -> Scalar:
    """The goal terms' distance, tilt and yaw, and any rebound in mm, as a mean over the release."""
    workcell, weights = attempt.workcell, attempt.workcell.loss
    riding = (attempt.step > workcell.steps) & (attempt.step <= workcell.held_steps)
    errors = weights.goal_position * _distance(attempt) + weights.goal_tilt * _tilt(attempt)
    errors += weights.goal_yaw * _yaw(attempt)
    # Farther up, the bottle may still be outside, where this would press it onto the rim.
    offset = attempt.tip.position - attempt.seat
    rebound = jnp.clip(1000 * offset[:, 2] - SEATED_HEIGHT_MM / 2, 0, MAX_REBOUND)
    # Beside the socket, it would keep a bottle that starts at the seat's level from ever rising.
    beside = smooth_norm(offset[:, :2]) > workcell.socket.outer_radius
    errors += REBOUND_WEIGHT * jnp.where(beside, MAX_REBOUND, rebound)
    return (riding * errors).sum() / max(workcell.held_steps - workcell.steps, 1)


def retreat(attempt: Attempt) -> Scalar:
    """The depth of the open gripper in the space that it must keep out of, in mm."""
    workcell = attempt.workcell
    assert workcell.cycle
    depth = gripper_at_bottle(workcell.control_step, workcell.cycle, attempt.tip, attempt.seat)
    return 1000 * _over_time(attempt, depth.mean(0) * ~_held(attempt)[1:])


def home(attempt: Attempt) -> Scalar:
    """The joints' distance from rest at home in the end, as shares of what the cycle allows."""
    workcell, states = attempt.workcell, attempt.trajectory
    # A wide tolerance must not weaken the pull from far away.
    away = (states.qpos[-1] - workcell.home) / min(workcell.start_noise, math.radians(1))
    return smooth_norm(away, knee=0.3) + 0.5 * smooth_norm(states.qvel[-1] / REST_SPEED, knee=0.3)


def start_state(attempt: Attempt) -> Scalar:
    """The first torques, as shares of their limits, squared. It makes the start gentle.

    The start's position needs no term, because every rollout begins exactly there.
    """
    return _torque_change(attempt, attempt.trajectory.ctrl[0])


def smoothness(attempt: Attempt) -> Scalar:
    """Squared changes of torque as shares of the limits, plus a little mean squared joint speed."""
    qvel, ctrl = attempt.trajectory.qvel, attempt.trajectory.ctrl
    changes = elementwise(lambda old, new: _torque_change(attempt, new - old), 1)
    speeds = elementwise(lambda row: (row**2).mean(-1), 1)(qvel).sum()
    return changes(ctrl[:-1], ctrl[1:]).sum() + 0.1 * speeds / (attempt.workcell.cycle_steps + 1)


def socket(attempt: Attempt) -> Scalar:
    """The depth of the bottle and the links in the socket and its margin, in mm."""
    bottle = bottle_in_socket(attempt.workcell, attempt.tip, attempt.seat, attempt.yaw_error)
    if attempt.workcell.cycle:
        bottle *= _held(attempt)[1:]
    return 1000 * (_over_time(attempt, bottle.mean(0)) + _over_time(attempt, attempt.depths.socket))


def neighbour(attempt: Attempt) -> Scalar:
    """The tool's depth in the space where a neighbour can stand and in its margin, in mm."""
    depth = tool_in_lane(attempt.workcell, attempt.tip, attempt.seat, _held(attempt))
    return 1000 * _over_time(attempt, depth.mean(0))


def belt(attempt: Attempt) -> Scalar:
    """The depth of the bottle and the links in the belt and its margin, in mm."""
    return 1000 * _over_time(attempt, attempt.depths.belt)


def self_collision(attempt: Attempt) -> Scalar:
    """The overlap of the arm's shapes and their margin, in mm."""
    return 1000 * _over_time(attempt, attempt.depths.itself)


def obstacle(attempt: Attempt) -> Scalar:
    """The depth of the arm, the gripper and the bottle in the obstacles and their margin, in mm."""
    weight = obstacle_weight((attempt.tip.position - attempt.seat)[attempt.seated])
    return 1000 * weight * _over_time(attempt, attempt.depths.obstacle)


def contact_force(attempt: Attempt) -> Scalar:
    """The peak force between the bottle and the socket in N, as a 4-norm over the physics steps."""
    force = attempt.contact_force
    # Where an impact falls between two steps is chance, and the mean takes that out.
    squares = (((force[:-2] + 2 * force[1:-1] + force[2:]) / 4) ** 2).sum(-1)
    return jnp.sqrt(jnp.sqrt((squares**2).sum() + 1)) - 1


def landing_speed(attempt: Attempt) -> Scalar:
    """Sinking too fast where the bottle may touch: the excess in mm/s, over each mm of the way.

    The gradient of the force alone would not slow it, since a faster impact is also shorter.
    """
    workcell, sink = attempt.workcell, -1000 * attempt.tip.velocity[:, 2]
    if not workcell.contact:
        return jnp.zeros(())
    corners = 1000 * attempt.wall[1:-2]
    width, rise = jnp.maximum(corners[1:] - corners[:-1], 1e-9).T
    # A bottle can land as far out as the camera is wrong, and always on the lowest face.
    reach = 1000 * workcell.imperfections.target_offset - (corners[:-1, 0] - corners[0, 0])
    reached = (reach > 0.001) | (np.arange(len(width)) == 0)
    landing = rise * jnp.clip(reach / width, 0, 1)
    # At one speed, an impact grows with the face's angle, from the bore to a 45 degree chamfer.
    on_chamfer, at_most, in_bore = np.array(TOUCH_SPEEDS) * (workcell.tolerances.force or 100)
    on_face = in_bore / (1 + (in_bore / on_chamfer - 1) * jnp.minimum(width / rise, 1))
    on_face = jnp.minimum(on_face, at_most)  # on a steep one, the impact is mostly friction
    height = 1000 * (attempt.tip.position - attempt.seat)[:, 2:] - corners[:-1, 1]
    allowed = on_face + BRAKING * jnp.maximum(height - landing - 0.1, 0)
    allowed += jnp.clip(BRAKING * (-height - 0.1), 0, in_bore - on_face)
    allowed = pairwise_min(jnp.where(reached, allowed, jnp.inf))
    if workcell.socket.shaped:  # a bottle that dives into a deep one cuts the corner of the mouth
        above = jnp.maximum(height[:, -1] - rise[-1], 0)
        allowed = jnp.minimum(allowed, in_bore + BRAKING * above)
    if workcell.cycle:
        sink *= _held(attempt)
    return (jnp.maximum(sink - allowed, 0) * sink).sum() * workcell.control_step


def joint_range(attempt: Attempt) -> Scalar:
    """How far joints go into the last two degrees of their range, or beyond, in degrees."""
    low, high = attempt.arm.joint_range.T

    def excess(qpos: Array) -> Scalar:
        return jnp.maximum(jnp.maximum(low - qpos, qpos - high) + RANGE_MARGIN, 0).sum(-1)

    return jnp.degrees(_over_time(attempt, elementwise(excess, 1)(attempt.trajectory.qpos)))


def joint_speed(attempt: Attempt) -> Scalar:
    """Joint speed above `training.speed_share` of its limit, in degrees/s."""
    allowed = attempt.workcell.training.speed_share * attempt.arm.speed_limit
    excess = elementwise(lambda qvel: jnp.maximum(jnp.abs(qvel) - allowed, 0).sum(-1), 1)
    return jnp.degrees(_over_time(attempt, excess(attempt.trajectory.qvel)))


def tool_speed(attempt: Attempt) -> Scalar:
    """The speed of the tip or of the flange above `training.speed_share` of its limit, in mm/s."""
    allowed = attempt.workcell.training.speed_share * (
        attempt.workcell.tool_speed_limit or math.inf
    )
    tip = attempt.tip
    swing = attempt.workcell.gripper.length * jnp.cross(tip.angular_velocity, tip.axis)
    speed = jnp.maximum(smooth_norm(tip.velocity), smooth_norm(tip.velocity - swing))
    return 1000 * _over_time(attempt, jnp.maximum(speed - allowed, 0))


def torque(attempt: Attempt) -> Scalar:
    """A servo's torque, with gravity's, above `TORQUE_SHARE` of its limit, in percent."""
    # The last rows of each, since an attempt of one row comes with the torque before it too.
    steps = max(len(attempt.holding) - 1, 1)
    load = attempt.trajectory.ctrl[-steps:] + attempt.holding[-steps:]
    return 100 * _over_time(
        attempt, jnp.maximum(abs(load) / attempt.arm.torque_limit - TORQUE_SHARE, 0)
    )


GOALS = (goal_position, goal_tilt, goal_velocity)
_CONTACTS = (socket, belt, self_collision, obstacle, contact_force, landing_speed)
BUILT_IN = (*GOALS, start_state, smoothness, *_CONTACTS, joint_range, joint_speed)
_OPTIONAL = (goal_yaw, ride, retreat, home, neighbour, tool_speed, torque)


def loss_terms(workcell: Workcell, extra: Mapping[str, LossTerm]) -> dict[str, LossTerm]:
    """The built-in terms at the cell's weights, and the user's own."""
    chosen = (
        BUILT_IN + _OPTIONAL + (published.TERMS if workcell.training.recipe == "published" else ())
    )
    weights = workcell.loss_weights
    functions = {term.__name__: term for term in chosen if term.__name__ in weights}
    terms = {name: LossTerm(weights[name], function) for name, function in functions.items()}
    return terms | dict(extra)


def weighted_costs(terms: Mapping[str, LossTerm], attempt: Attempt) -> dict[str, Scalar]:
    """What each term adds to the loss of one attempt."""
    costs = {name: term.weight * term.function(attempt) for name, term in terms.items()}
    return {name: jnp.asarray(cost, float) for name, cost in costs.items()}


def check_terms(task: InsertionTask, extra: Mapping[str, LossTerm]) -> None:
    """Tries the user's terms on shapes alone, so that a mistake shows before the long compile."""
    for name, term in extra.items():
        if not isinstance(name, str) or name in LossTable.model_fields:
            raise InputError(
                f"{name!r} cannot name a loss term of your own. Choose a new name. The weights "
                "of built-in terms go in the cell's [loss] table."
            )
        if not (isinstance(term, LossTerm) and callable(term.function)):
            raise InputError(f"Give the loss term {name!r} as LossTerm(weight, function).")
        if not math.isfinite(term.weight):
            raise InputError(f"The loss term {name!r} needs a finite weight, not {term.weight}.")
        if (shape := _result_shape(task, term)) != ():
            raise InputError(
                f"The loss term {name!r} returned shape {shape}. Reduce it to one number for the "
                "episode, with a sum or a mean."
            )


def _result_shape(task: InsertionTask, term: LossTerm) -> tuple[int, ...]:
    workcell, unfused = task.workcell, dataclasses.replace(task, choice=EngineChoice("mjx", ""))

    def cost() -> Array:
        states = jnp.zeros((workcell.cycle_steps + 1, len(workcell.home)))
        episode = make_episode(workcell, jax.tree.map(jnp.asarray, constant_samples(workcell)))
        attempt = describe(unfused, episode, Trajectory(states, states, states[1:]))
        return jnp.asarray(term.function(attempt))

    return jax.eval_shape(cost).shape


def _distance(attempt: Attempt) -> Float[Array, " rows"]:
    return smooth_norm(1000 * (attempt.tip.position - attempt.seat), knee=0.02)


def _tilt(attempt: Attempt) -> Float[Array, " rows"]:
    return smooth_norm(jnp.degrees(attempt.tip.axis - np.array([0, 0, -1])), knee=0.006)


def _yaw(attempt: Attempt) -> Float[Array, " rows"]:
    return smooth_norm(jnp.degrees(attempt.yaw_error)[:, None], knee=0.01)


def _held(attempt: Attempt) -> Bool[Array, " rows"]:
    return attempt.step <= attempt.workcell.held_steps


def _torque_change(attempt: Attempt, change: Float[Array, "*rows joints"]) -> Array:
    return ((change / attempt.arm.torque_limit) ** 2).sum(-1) * TICK / attempt.workcell.control_step


def _over_time(attempt: Attempt, values: Array) -> Scalar:
    return values.sum() * attempt.workcell.control_step / TICK
