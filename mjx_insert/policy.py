"""What surrounds the network: state to inputs, and outputs to torque. For NumPy and JAX alike."""

from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.kinematics import Chain, joint_frames, tip_state

ERROR_COUNT = 10  # three of position, two of tilt, and the rates of all five


class Recall(NamedTuple):
    """The settings of a controller's memory."""

    window: Float[Any, ""]
    """Over how many steps the reports of the seat are averaged."""
    inertia: Float[Any, "joints joints"]
    """The torque that changes the joints' speeds by 1 rad/s in one control step."""
    command_gain: Float[Any, " remembered"]
    """Scales the last commands, newest first. The oldest is the one that has just acted."""


class Wiring(NamedTuple):
    """The parts of a controller that come from the cell and are not learned."""

    chain: Chain
    duration: Float[Any, ""]
    """Seconds from the start of an episode to the seated bottle."""
    center: Float[Any, " signals"]
    gain: Float[Any, " signals"]
    """With `center`, brings each signal to about the range -1 to 1."""
    fine_gain: Float[Any, " errors"]
    """The steep gain through which the network also sees each error."""
    output_gain: Float[Any, " joints"]
    """Below 1 for a joint so light that a share of its torque limit would fling it."""
    torque_limit: Float[Any, " joints"]
    recall: Recall | None = None
    """None for an ideal cell, whose state says all there is to know."""


def observe(
    wiring: Wiring,
    qpos: Float[Any, " joints"],
    qvel: Float[Any, " joints"],
    target_pos: Float[Any, "3"],
    target_vel: Float[Any, "3"],
    time: Float[Any, ""],
) -> Float[Any, " inputs"]:
    """The network's inputs, from a state in SI units.

    Beside the raw state, the network gets the tip's error to the seat. It could not learn the
    kinematics to a hundredth of a millimetre, and this way it need not.
    """
    xp = qpos.__array_namespace__()
    tip = tip_state(wiring.chain, joint_frames(wiring.chain, qpos), qvel)
    phase = xp.minimum(time / wiring.duration, 1.0)
    signals = xp.concatenate(
        [
            qpos,
            qvel,
            target_pos,
            target_vel,
            phase[None],
            tip.position - target_pos,
            tip.axis[:2],
            tip.velocity - target_vel,
            tip.angular_velocity[:2],
        ]
    )
    fine = xp.tanh(signals[-ERROR_COUNT:] * wiring.fine_gain)
    return xp.concatenate([(signals - wiring.center) * wiring.gain, fine])


def actuate(wiring: Wiring, outputs: Float[Any, " joints"]) -> Float[Any, " joints"]:
    """Joint torques in N m, within the limits and without gravity."""
    return wiring.torque_limit * outputs.__array_namespace__().tanh(wiring.output_gain * outputs)
