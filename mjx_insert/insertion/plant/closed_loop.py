"""The closed loop around any physics: from the true state to the controls of the motors.

Training and scoring call `control`. In the environment the caller computes the command, so the
environment calls `measure` before it and `ArmInterface.step` after it.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import ArrayLike, PyTree

from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.features import Observation
from mjx_insert.geometry.kinematics import Joints
from mjx_insert.insertion.plant.interfaces import ArmState, arm_interface

type ArmStep = Callable[[ArmState, Joints, Joints], tuple[Joints, ArmState]]
"""A function from (arm state, command, joint speeds) to (physics controls, next arm state)."""


class LoopState(NamedTuple):
    """The state of the closed loop, apart from that of the physics."""

    memory: PyTree
    """The controller's memory."""
    arm: ArmState
    """The state of the arm's interface."""


def measure(
    workcell: Workcell, disturbances: Disturbances, truth: Observation, step: ArrayLike
) -> Observation:
    """Return the controller's observation: the truth with sensor errors, in the base frame."""
    measured = truth
    if any(workcell.imperfections):  # an ideal cell has no errors to add
        seat_error = disturbances.target_offset + disturbances.target_noise[step]
        measured = measured._replace(
            qvel=truth.qvel + disturbances.joint_speed_noise[step],
            target_pos=truth.target_pos + seat_error,
            target_vel=truth.target_vel + disturbances.target_speed_noise[step],
        )
        if workcell.socket.yaw:
            yaw = truth.target_yaw + disturbances.target_yaw_noise[step]
            measured = measured._replace(target_yaw=yaw)
    if not workcell.hangs:
        return measured
    return measured._replace(
        target_pos=measured.target_pos @ workcell.mount,
        target_vel=measured.target_vel @ workcell.mount,
        pick_pos=None if measured.pick_pos is None else measured.pick_pos @ workcell.mount,
    )


def control(
    workcell: Workcell,
    disturbances: Disturbances,
    controller: Callable[[PyTree, Observation], tuple[Joints, PyTree]],
    state: LoopState,
    truth: Observation,
    step: ArrayLike,
    gravity: Joints | float = 0.0,
    transform: Callable[[ArmStep], ArmStep] = lambda function: function,
) -> tuple[Joints, Joints, LoopState]:
    """Take one control step, and return the physics' controls, the command and the next state.

    Args:
        workcell: The cell.
        disturbances: The episode's disturbances.
        controller: A function from a memory and an observation to a command and the next memory.
        state: The state after the last step.
        truth: The true state of the arm and the seat, in the cell frame.
        step: The index of the control step.
        gravity: The torque in N m that holds the arm up, which counts against the torque limit.
        transform: A function that wraps the arm's step. Training uses it to compile that step.
    """

    def arm_step(arm: ArmState, command: Joints, qvel: Joints) -> tuple[Joints, ArmState]:
        return arm_interface(workcell).step(disturbances, arm, command, truth.qpos, qvel, gravity)

    command, memory = controller(state.memory, measure(workcell, disturbances, truth, step))
    controls, arm = transform(arm_step)(state.arm, command, truth.qvel)
    return controls, command, LoopState(memory, arm)
