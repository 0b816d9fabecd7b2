"""A cell as training simulates it: its MJX model, its engine, and the rollout of its physics."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import CONTACT_TIME, servo_inertia, training_model
from mjx_insert.cell.transfers import plan_path, transfers
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.insertion.plant.forces import AppliedForces, disturbed_training_model, make_forces
from mjx_insert.insertion.plant.interfaces import ArmState, arm_interface
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.engines import EngineChoice, TrainingEngine, choose_training_engine
from mjx_insert.physics.rollout import Noise, Trajectory, rollout
from mjx_insert.robot.arm import Arm

MAX_PHYSICS_STEP = 0.0125
"""The longest physics step in seconds. A longer control step is split into substeps."""
MAX_DRIVE_STEP = 0.005
"""The longest physics step in seconds with a servo, a flexible gear or a fractional delay."""
MAX_CONTACT_STEP = CONTACT_TIME / 2
"""The longest physics step in seconds in a cell with contact."""
REMAT_ABOVE = 50_000
"""The number of physics steps in one update above which the backward pass recomputes them."""


@dataclass(frozen=True, eq=False)
class InsertionTask:
    """A cell with the MJX model and the engine on which training simulates it."""

    workcell: Workcell
    model: mjx.Model
    """The nominal arm, with a hinge for each motor and for each gear that twists."""
    substeps: int
    """The number of physics steps in one control step."""
    choice: EngineChoice
    """The engine that runs the physics, and the reason for it."""

    @property
    def arm(self) -> Arm:
        """The robot with its tool."""
        return self.workcell.arm

    @property
    def timestep(self) -> float:
        """The physics step, in seconds."""
        return self.workcell.control_step / self.substeps

    @property
    def fused(self) -> bool:
        """Whether the physics, the observations and the geometry run as generated code."""
        return self.choice.engine == "fused"

    @property
    def remat(self) -> bool:
        """Whether the backward pass recomputes each control step, to save memory."""
        workcell = self.workcell
        return workcell.training.batch * workcell.cycle_steps * self.substeps > REMAT_ABOVE

    def compiled[**Arguments, Result](
        self, function: Callable[Arguments, Result]
    ) -> Callable[Arguments, Result]:
        """Return the function as generated code on the fused engine, and as it is on MJX."""
        return fuse(function) if self.fused else function

    def initial_arm_state(self, disturbances: Disturbances, qpos: Array) -> ArmState:
        """Return the state of the arm's interface at rest in a pose, for this task's physics."""
        centered = self.workcell.training.scheme == "leapfrog"
        interface = arm_interface(self.workcell)
        return interface.initial_state(disturbances, qpos, self.substeps, centered)


def make_task(workcell: Workcell, engine: TrainingEngine = "mjx") -> InsertionTask:
    """Build the model that training needs, and choose the engine."""
    substeps = math.ceil(workcell.control_step / _longest_timestep(workcell) - 1e-9)
    host_model = training_model(workcell, workcell.control_step / substeps)
    # MJX would choose a device of process 0, which no other process can read.
    model = mjx.put_model(host_model, impl="jax", device=jax.local_devices()[0])
    return InsertionTask(workcell, model, substeps, choose_training_engine(model, engine))


def handover_step(workcell: Workcell) -> int:
    """Return the control step in which a cycle's second network takes over from the first.

    With a tray, that is a little before the release, since the arm follows its targets late.
    """
    if workcell.tray is None:
        return workcell.held_steps
    _, second = transfers(workcell)
    return round(plan_path(workcell, second).phases[0, 0] / workcell.control_step)


def rollout_physics(
    task: InsertionTask,
    episode: Episode,
    disturbances: Disturbances,
    policy: Callable[..., PyTree],
    qpos: Float[ArrayLike, " hinges"],
    qvel: Float[ArrayLike, " hinges"],
    steps: int,
    *,
    start: Array | float = 0.0,
    stiffness: Float[ArrayLike, ""] = 1.0,
    policy_state: PyTree = None,
    noise: Noise | None = None,
    remat: bool = False,
) -> Trajectory:
    """Simulate the arm with an episode's disturbances, by `physics.rollout.rollout`.

    The result has the policy's state after every step. Its positions and speeds are those of the
    model's hinges: see `Gears`. The arm carries the bottle's mass in all the steps, if the first
    comes before `handover_step`, and otherwise in none.

    Args:
        task: The task.
        episode: The episode, whose socket the bottle may touch.
        disturbances: The episode's disturbances.
        policy: The function that gives the physics' controls, as `rollout` takes it.
        qpos: The hinges' angles at the first step, in radians.
        qvel: The hinges' speeds at the first step, in rad/s.
        steps: The number of control steps.
        start: The time of the episode's start, in seconds after the first of these steps.
        stiffness: The fraction of the contact force that acts.
        policy_state: The policy's first state.
        noise: The disturbance of the state after each control step.
        remat: Whether to recompute each step in the backward pass.
    """
    workcell = task.workcell
    handover = handover_step(workcell) * workcell.control_step
    held = not workcell.cycle or start > task.timestep / 2 - handover
    return rollout(
        disturbed_training_model(workcell, task.model, disturbances, held),
        policy,
        qpos,
        qvel,
        steps,
        policy_state=policy_state,
        stack_policy_state=policy_state is not None,
        noise=noise,
        substeps=task.substeps,
        scheme=workcell.training.scheme,
        remat=remat,
        forces=make_forces(workcell, task.timestep, episode, disturbances, start, stiffness),
        engine=task.choice.engine,
        adjoint="inverse",
    )


def link_trajectory(
    task: InsertionTask, hinges: Trajectory, acting: Float[Array, "steps joints"]
) -> Trajectory:
    """Return a result of `rollout_physics` as the links' states, torques and contact forces.

    `acting` is the delayed command of each control step, which is taken as the torque. With a
    servo, the servo's mean torque over the step is taken instead.
    """
    workcell = task.workcell
    gears = workcell.gears
    forces = hinges.kept or AppliedForces()
    torque = acting
    if forces.servo is not None:
        speed_change = jnp.diff(hinges.qvel @ gears.motors.T, axis=0)
        added_inertia = servo_inertia(workcell, task.timestep)
        torque = forces.servo.mean(1) - added_inertia * speed_change / workcell.control_step
    qpos = gears.at_links(hinges.qpos)
    qvel = gears.at_links(hinges.qvel)
    return Trajectory(qpos, qvel, torque, kept=forces.contact)


def _longest_timestep(workcell: Workcell) -> float:
    if workcell.contact:
        return MAX_CONTACT_STEP
    if arm_interface(workcell).acts_within_step or workcell.gears.stiffness.any():
        return MAX_DRIVE_STEP
    return MAX_PHYSICS_STEP
