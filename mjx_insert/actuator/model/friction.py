"""Dry friction in a geared joint: it sticks, remembers its direction, and varies with the load."""

from typing import Any, NamedTuple

from jaxtyping import Float

Joints = Float[Any, "*rows joints"]


class Friction(NamedTuple):
    """How each joint's dry friction departs from its Coulomb value."""

    load: Joints
    """What each N m through the gear adds to it."""
    breakaway: Joints
    """Its size at rest, over that at speed. It is under 1 where friction builds up with speed."""
    stribeck_speed: Joints
    """Over which it goes from the one to the other, in rad/s."""
    presliding: Joints
    """The travel over which it builds up from zero, in rad."""
    warming: Joints
    """The share by which it falls for each degree Celsius. So does the viscous friction."""
    temperature: Joints
    """At which the other figures hold, in degrees Celsius."""


def warmth_factor(friction: Friction, temperature: Joints | None) -> Any:
    """What a temperature multiplies all friction by. It is 1 if none is known."""
    if temperature is None:
        return 1.0
    xp = temperature.__array_namespace__()
    return xp.exp(friction.warming * (friction.temperature - temperature))


def friction_limit(friction: Friction, coulomb: Joints, load: Joints, qvel: Joints) -> Joints:
    """The size of the dry friction, in N m, with `load` N m going through the gear."""
    slow = qvel.__array_namespace__().exp(-abs(qvel) / friction.stribeck_speed)
    return (coulomb + friction.load * abs(load)) * (1 + (friction.breakaway - 1) * slow)


def grip_after(friction: Friction, grip: Joints, travel: Joints) -> Joints:
    """The share of its limit that friction gives after a measured travel, from -1 to 1.

    It is a spring in series with a slider, so a joint that stops keeps its last friction.
    """
    return clip(grip + travel / friction.presliding, 1.0)


def grip_during(
    friction: Friction, grip: Joints, limit: Joints, holding: Joints, mobility: Joints
) -> Joints:
    """`grip_after` the coming step, solved together with the travel that it allows.

    `holding` is the torque that would stop the joint within the step, and `mobility` the travel in
    the step for each N m that friction falls short of it.
    """
    give = mobility / friction.presliding
    return clip((grip + give * holding) / (1 + give * limit), 1.0)


def creeping_grip(limit: Joints, holding: Joints) -> Joints:
    """Return the grip of Coulomb friction with no state, which creeps near its limit."""
    xp, share = holding.__array_namespace__(), clip(holding / (limit + 1e-9), 30.0)
    return share / xp.sqrt(xp.sqrt(xp.sqrt(1 + share**8)))


def clip(values: Any, limit: Any) -> Any:
    """To plus or minus the limit. On small arrays, NumPy's own takes several times as long."""
    xp = values.__array_namespace__()
    return xp.minimum(xp.maximum(values, -limit), limit)
