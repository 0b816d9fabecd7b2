"""What a controller carries from step to step, for delay, noise and touch. For NumPy and JAX alike.

The memory is one flat array, which is all zeros at the start of an episode. Nothing in it is
learned: these are the filters that a control engineer would write, and the network weighs them.
"""

import itertools
from typing import Any

from jaxtyping import Float

from mjx_insert.policy import ERROR_COUNT, Wiring, observe

_POSE_ERRORS = 5  # the first of the errors: position and tilt
_PUSH_RATE, _DRIFT_RATE = 0.25, 0.15  # the weight of the newest step in each running mean
_SHARP_PUSH, _STEADY_PUSH = 0.15, 0.05  # the shares of a torque limit that count as 1

Vector = Float[Any, " size"]


def memory_size(wiring: Wiring) -> int:
    """How many numbers the controller remembers. It may be none."""
    return 0 if wiring.recall is None else sum(_part_sizes(wiring))


def input_size(wiring: Wiring) -> int:
    """How many inputs the network has. Those from memory come last, ending in the commands."""
    remembered = 0
    if wiring.recall is not None:
        remembered = 2 * len(wiring.torque_limit) + _POSE_ERRORS + len(wiring.recall.command_gain)
    return len(wiring.center) + ERROR_COUNT + remembered


def sense(
    wiring: Wiring,
    memory: Vector,
    qpos: Float[Any, " joints"],
    qvel: Float[Any, " joints"],
    target_pos: Float[Any, "3"],
    target_vel: Float[Any, "3"],
    time: Float[Any, ""],
) -> tuple[Float[Any, " inputs"], Vector]:
    """The network's inputs, and the next memory up to the new command, which `remember` adds."""
    if wiring.recall is None:
        return observe(wiring, qpos, qvel, target_pos, target_vel, time), memory
    xp, joints = qpos.__array_namespace__(), len(qpos)
    # A clock that went back begins a new episode, even if the caller forgot to say so.
    memory = memory * (time >= memory[0])
    ends = itertools.pairwise([0, *itertools.accumulate(_part_sizes(wiring))])
    then, seen, seat, belt, speeds, steady, drift, commands = (memory[a:b] for a, b in ends)

    # The belt keeps its speed, so every report of the seat says where it is now.
    count = xp.minimum(seen + 1, wiring.recall.window)
    belt = belt + (target_vel - belt) / count
    seat = seat + (time - then) * belt
    seat = seat + (target_pos - seat) / count
    inputs = observe(wiring, qpos, qvel, seat, belt, time)

    # The torque that the last step's motion shows, less the one commanded: friction, load or touch.
    push = wiring.recall.inertia @ (qvel - speeds) - commands[-joints:]
    push = push * xp.minimum(seen, 1) / wiring.torque_limit
    steady = steady + _PUSH_RATE * (push - steady)
    drift = drift + _DRIFT_RATE * (inputs[-ERROR_COUNT:][:_POSE_ERRORS] - drift)
    felt = xp.tanh(xp.concatenate([push / _SHARP_PUSH, steady / _STEADY_PUSH]))
    return (
        xp.concatenate([inputs, felt, drift, commands * wiring.recall.command_gain]),
        xp.concatenate([time[None], count, seat, belt, qvel, steady, drift, commands]),
    )


def remember(wiring: Wiring, memory: Vector, torque: Float[Any, " joints"]) -> Vector:
    """Completes the memory from `sense`: the new command comes in, and the oldest drops out."""
    if wiring.recall is None:
        return memory
    start = len(memory) - len(wiring.recall.command_gain)
    xp = torque.__array_namespace__()
    return xp.concatenate([memory[:start], torque, memory[start : -len(torque)]])


def _part_sizes(wiring: Wiring) -> tuple[int, ...]:
    assert wiring.recall is not None
    joints = len(wiring.torque_limit)
    return 1, 1, 3, 3, joints, joints, _POSE_ERRORS, len(wiring.recall.command_gain)
