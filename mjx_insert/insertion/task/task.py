"""A cell as training simulates it: its MJX model, its random episodes and its physics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import ArrayLike, Float

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import CONTACT_TIME, training_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.insertion.plant.forces import disturbed_model, make_forces
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.engines import EngineChoice, TrainingEngine, choose_training_engine
from mjx_insert.physics.rollout import Trajectory, rollout
from mjx_insert.robot.arm import Arm

MAX_PHYSICS_STEP = 0.0125  # s: a longer control step is split, to stay true to the real motion
MAX_DRIVE_STEP = 0.005  # s: for a servo, a gear or a delay that is not whole steps
MAX_CONTACT_STEP = CONTACT_TIME / 2
REMAT_ABOVE = 50_000  # physics steps in one update


@dataclass(frozen=True, eq=False)
class InsertionTask:
    """A cell, ready for JAX."""

    workcell: Workcell
    model: mjx.Model
    substeps: int
    """Physics steps in one control step."""
    choice: EngineChoice

    @property
    def arm(self) -> Arm:
        """The robot with its tool."""
        return self.workcell.arm

    @property
    def fused(self) -> bool:
        """Whether the physics, the observations and the geometry run as generated code."""
        return self.choice.engine == "fused"

    @property
    def centered(self) -> bool:
        """Whether the forces of a physics step are those at its middle."""
        return self.workcell.training.scheme == "leapfrog"

    @property
    def remat(self) -> bool:
        """Whether the backward pass recomputes each control step, to save memory."""
        return (
            self.workcell.training.batch * self.workcell.cycle_steps * self.substeps > REMAT_ABOVE
        )

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function as generated code on the fused engine, and as it is on MJX."""
        return fuse(function) if self.fused else function


def make_task(workcell: Workcell, engine: TrainingEngine = "mjx") -> InsertionTask:
    """Builds the model that training needs, and chooses the engine."""
    quick = workcell.servo or workcell.imperfections.delay or workcell.gears.stiffness.any()
    longest = (
        MAX_CONTACT_STEP if workcell.contact else MAX_DRIVE_STEP if quick else MAX_PHYSICS_STEP
    )
    substeps = math.ceil(workcell.control_step / longest - 1e-9)
    host_model = training_model(workcell, workcell.control_step / substeps)
    # MJX would choose a device of process 0, which no other process can read.
    model = mjx.put_model(host_model, impl="jax", device=jax.local_devices()[0])
    choice = choose_training_engine(model, engine)
    return InsertionTask(workcell, model, substeps, choice)


def roll_out(
    task: InsertionTask,
    episode: Episode,
    disturbances: Disturbances,
    start: Float[Any, ""],
    stiffness: Float[ArrayLike, ""] = 1.0,
    **arguments: Any,
) -> Trajectory:
    """`rollout` with these `arguments`, in an episode that begins at the time `start`.

    Its states are those of the model's hinges: see `Gears`. Contact acts with the share `stiffness`
    of its force. The steps must all come before the release of the bottle, or all after it.
    """
    workcell, timestep = task.workcell, task.workcell.control_step / task.substeps
    held = not workcell.cycle or start > timestep / 2 - workcell.release_time
    return rollout(
        disturbed_model(workcell, task.model, disturbances, held),
        substeps=task.substeps,
        scheme=workcell.training.scheme,
        forces=make_forces(workcell, timestep, episode, disturbances, start, stiffness),
        engine=task.choice.engine,
        adjoint="inverse",
        **arguments,
    )
