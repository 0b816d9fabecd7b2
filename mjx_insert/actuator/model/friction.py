"""Dry friction in a geared joint, with presliding, a Stribeck curve, load and temperature.

The friction is an elastic spring in series with a slider. Its state is the fraction of the friction
limit that the spring carries, from -1 to 1, so a joint that stops keeps its last friction.
"""

from typing import NamedTuple

from mjx_insert.geometry.kinematics import Joints, array_namespace


class Friction(NamedTuple):
    """The parameters by which each joint's dry friction departs from its Coulomb value."""

    load_coefficient: Joints
    """Added dry friction per unit of torque transmitted by the gear, dimensionless."""
    breakaway_ratio: Joints
    """Ratio of static to sliding friction. It is under 1 if friction builds up with speed."""
    stribeck_speed: Joints
    """Speed in rad/s over which the friction decays exponentially from static to sliding."""
    presliding: Joints
    """Travel in rad over which the friction builds up from zero to its limit."""
    temperature_coefficient: Joints
    """Fraction by which the dry and the viscous friction fall for each degree Celsius."""
    reference_temperature: Joints
    """Temperature in degrees Celsius at which the other parameters are valid."""


def temperature_factor(friction: Friction, temperature: Joints | None) -> Joints:
    """Return the factor on all friction at a temperature in degrees Celsius, or 1 for None."""
    if temperature is None:
        return 1.0
    cooling = friction.reference_temperature - temperature
    return array_namespace(temperature).exp(friction.temperature_coefficient * cooling)


def friction_limit(friction: Friction, coulomb: Joints, gear_load: Joints, qvel: Joints) -> Joints:
    """Return the size of the dry friction in N m, with `gear_load` N m going through the gear."""
    stribeck = array_namespace(qvel).exp(-abs(qvel) / friction.stribeck_speed)
    at_speed = coulomb + friction.load_coefficient * abs(gear_load)
    return at_speed * (1 + (friction.breakaway_ratio - 1) * stribeck)


def advance_friction_state(presliding: Joints, state: Joints, travel: Joints) -> Joints:
    """Return the friction state after a measured travel. Both distances are in rad."""
    return clip_symmetric(state + travel / presliding, 1.0)


def solve_friction_state(
    presliding: Joints, state: Joints, limit: Joints, stopping_torque: Joints, mobility: Joints
) -> Joints:
    """Return the friction state after the coming step, solved together with the step's travel.

    Args:
        presliding: `Friction.presliding`, in rad.
        state: The friction state before the step.
        limit: The result of `friction_limit`, in N m.
        stopping_torque: The friction that would stop the joint within the step, in N m.
        mobility: The joint's travel in the step, in rad, for each N m by which the friction is
            below `stopping_torque`.
    """
    compliance = mobility / presliding
    return clip_symmetric((state + compliance * stopping_torque) / (1 + compliance * limit), 1.0)


def regularised_coulomb(limit: Joints, stopping_torque: Joints) -> Joints:
    """Return stateless Coulomb friction as a fraction of `limit`, from -1 to 1.

    `stopping_torque` is the friction that would stop the joint within the step. Both arguments are
    in N m. The saturation is smooth, so a joint creeps when its friction is near the limit.
    """
    xp = array_namespace(stopping_torque)
    ratio = clip_symmetric(stopping_torque / (limit + 1e-9), 30.0)
    return ratio / xp.sqrt(xp.sqrt(xp.sqrt(1 + ratio**8)))


def clip_symmetric(values: Joints, limit: Joints) -> Joints:
    """Return the values clipped to plus or minus the limit."""
    # On small arrays, `numpy.clip` takes several times as long.
    xp = array_namespace(values)
    return xp.minimum(xp.maximum(values, -limit), limit)
