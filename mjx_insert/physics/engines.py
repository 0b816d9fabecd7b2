"""Which engine can run a model here, and why."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import mujoco

from mjx_insert.codegen.compiler import compiler_problem
from mjx_insert.codegen.episode.cuda import cuda_problem
from mjx_insert.codegen.fuse import routines
from mjx_insert.errors import EngineError
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.flags import may_be_nonzero
from mjx_insert.physics.common.options import enabled, has_fluid
from mjx_insert.physics.common.state import Inputs
from mjx_insert.physics.fused.support import unsupported

Engine = Literal["auto", "mjx", "fused"]
TrainingEngine = Literal["auto", "mjx", "fused", "cuda"]
Adjoint = Literal["autodiff", "inverse"]
Path = Literal["autodiff", "inverse", "fused"]
"""How a step is computed: by MJX with one of its adjoints, or by the fused engine."""


class Choice(NamedTuple):
    """An engine, and the reason for it as a sentence."""

    engine: Literal["mjx", "fused"]
    reason: str
    cuda: bool = False
    """Whether the fused code is for a GPU."""

    @property
    def name(self) -> str:
        """As a user asks for it."""
        return "cuda" if self.cuda else self.engine


def choose_engine(model: mjx.Model, wanted: Engine) -> Choice:
    """Resolves "auto". Raises `EngineError`, with the cause, if "fused" cannot be had."""
    if wanted == "mjx":
        return Choice("mjx", "It was asked for.")
    if wanted not in ("auto", "fused"):
        raise EngineError(f"Unknown engine {wanted!r}. Use 'auto', 'mjx' or 'fused'.")
    if routines.is_collecting():  # whoever collects them has chosen the device and its compiler
        problem = _model_problem(model)
    else:
        problem = _device_problem() or _model_problem(model) or compiler_problem()
    if problem is None:
        return Choice("fused", "The device, the scene and the C compiler allow it.")
    if wanted == "fused":
        raise EngineError(f"The fused engine cannot run. {problem} Or use the engine mjx.")
    return Choice("mjx", problem)


def choose_training_engine(model: mjx.Model, wanted: TrainingEngine) -> Choice:
    """As `choose_engine`. "cuda" is never chosen unless it is asked for."""
    if wanted != "cuda":
        return choose_engine(model, wanted)
    if problem := cuda_problem() or _precision_problem() or _model_problem(model):
        raise EngineError(f"The engine cuda cannot run. {problem} Or use the engine auto.")
    return Choice("fused", "It was asked for. No GPU has tested it: see docs/engines.md.", True)


def choose_path(model: mjx.Model, engine: Engine | None, adjoint: Adjoint) -> Path:
    """Resolves `rollout`'s options. Raises `EngineError`, with the cause, if they cannot be had."""
    if adjoint not in ("autodiff", "inverse"):
        raise EngineError(f"Unknown adjoint {adjoint!r}. Use 'autodiff' or 'inverse'.")
    if engine is not None and choose_engine(model, engine).engine == "fused":
        return "fused"
    if adjoint == "inverse" and (features := beyond_a_free_arm(model)):
        raise EngineError(f"adjoint='inverse' cannot do a model with {features}. Leave it out.")
    return adjoint


def _constraint_kinds(model: mjx.Model) -> list[str]:
    """What in the model needs MJX's constraint solver, with the MJCF that causes it."""
    data = jax.eval_shape(lambda: mjx.make_data(model, impl="jax"))._impl
    counts = {
        "equalities (<equality>)": data.ne,
        "friction loss (frictionloss)": data.nf,
        "limits (limited, range)": data.nl,
        "contacts (contype, conaffinity)": data.ncon,
    }
    return [kind for kind, count in counts.items() if count] or ["constraints"] * bool(data.nefc)


def _device_problem() -> str | None:
    if (backend := jax.default_backend()) != "cpu":
        return f"Fused kernels are for CPUs, and JAX is using a {backend.upper()}."
    return _precision_problem()


def _precision_problem() -> str | None:
    if jnp.result_type(float) != jnp.float32:
        return "Fused kernels are float32, and JAX has float64 enabled."
    return None


def _model_problem(model: mjx.Model) -> str | None:
    features = "; ".join(unsupported(model))
    return f"Fused kernels cannot do a model with {features}." if features else None


def in_free_space(model: mjx.Model, inputs: Inputs) -> bool:
    """Whether the articulated-body algorithm is all that a step needs."""
    extras = [model.jnt_stiffnesspoly, model.dof_dampingpoly, inputs.xfrc_applied]
    extras += [model.dof_frictionloss] * enabled(model, "constraint", "frictionloss")
    hindered = model.nmocap or has_fluid(model) or may_be_nonzero(*extras)
    return not (hindered or beyond_a_free_arm(model))


def beyond_a_free_arm(model: mjx.Model) -> str:
    """The model's features that a tree of hinges and slides with plain motors lacks."""
    features = {
        "no joints": model.nv == 0,
        "free or ball joints": model.nq != model.nv,
        "an integrator other than Euler": model.opt.integrator != mujoco.mjtIntegrator.mjINT_EULER,
        "tendons": model.ntendon,
        "fluid forces (density, viscosity, wind)": model.opt._impl.has_fluid_params,
        "actuatorgravcomp": model.jnt_actgravcomp.any(),
        "actuators with a state (dyntype)": model.na,
        "actuators other than motors and servos on joints": (
            (model.actuator_trntype != mujoco.mjtTrn.mjTRN_JOINT)
            | (model.actuator_gaintype != mujoco.mjtGain.mjGAIN_FIXED)
            | (model.actuator_biastype > int(mujoco.mjtBias.mjBIAS_AFFINE))
        ).any(),
    }
    found = _constraint_kinds(model) + [name for name, present in features.items() if present]
    return ", ".join(found)
