"""The choice of an engine for a model on this machine, with the reason for it."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from mjx_insert.codegen.compiler import compiler_problem
from mjx_insert.codegen.episode.cuda import cuda_problem
from mjx_insert.codegen.fuse import routines
from mjx_insert.errors import EngineError
from mjx_insert.physics.common import dynamics
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.fused import features

Engine = Literal["auto", "mjx", "fused"]
TrainingEngine = Literal["auto", "mjx", "fused", "cuda"]
Adjoint = Literal["autodiff", "inverse"]
StepMethod = Literal["autodiff", "inverse", "fused"]
"""The way in which a step is computed: by MJX with one of its adjoints, or by the fused engine."""


class EngineChoice(NamedTuple):
    """An engine, and the reason for it as a sentence."""

    engine: Literal["mjx", "fused"]
    reason: str
    cuda: bool = False
    """Whether the fused code is for a GPU."""

    @property
    def name(self) -> str:
        """The name by which a user asks for this engine."""
        return "cuda" if self.cuda else self.engine


def choose_engine(model: mjx.Model, requested: Engine) -> EngineChoice:
    """Return the engine that was requested, or for "auto" the fused one wherever it can run.

    Raises:
        EngineError: If the name is unknown, or "fused" cannot run. The message names the cause.
    """
    if requested == "mjx":
        return EngineChoice("mjx", "It was asked for.")
    if requested not in ("auto", "fused"):
        raise EngineError(f"Unknown engine {requested!r}. Use 'auto', 'mjx' or 'fused'.")
    if routines.is_collecting():
        # The step will be part of an episode's kernel, for which the device and the compiler are
        # already chosen.
        problem = _model_problem(model)
    else:
        problem = _device_problem() or _model_problem(model) or compiler_problem()
    if problem is None:
        return EngineChoice("fused", "The device, the scene and the C compiler allow it.")
    if requested == "fused":
        raise EngineError(f"The fused engine cannot run. {problem} Or use the engine mjx.")
    return EngineChoice("mjx", problem)


def choose_training_engine(model: mjx.Model, requested: TrainingEngine) -> EngineChoice:
    """Return the engine for training, which is "cuda" only on request. See `choose_engine`."""
    if requested != "cuda":
        return choose_engine(model, requested)
    if problem := cuda_problem() or _precision_problem() or _model_problem(model):
        raise EngineError(f"The engine cuda cannot run. {problem} Or use the engine auto.")
    reason = "It was asked for. No GPU has tested it: see docs/engines.md."
    return EngineChoice("fused", reason, cuda=True)


def choose_step_method(model: mjx.Model, engine: Engine | None, adjoint: Adjoint) -> StepMethod:
    """Return the step method that `rollout`'s arguments `engine` and `adjoint` select.

    Raises:
        EngineError: If an option is unknown or cannot run. The message names the cause.
    """
    if adjoint not in ("autodiff", "inverse"):
        raise EngineError(f"Unknown adjoint {adjoint!r}. Use 'autodiff' or 'inverse'.")
    if engine is not None and choose_engine(model, engine).engine == "fused":
        return "fused"
    if adjoint == "inverse" and (unsupported := dynamics.unsupported_features(model)):
        raise EngineError(f"adjoint='inverse' cannot do a model with {unsupported}. Leave it out.")
    return adjoint


def _device_problem() -> str | None:
    """Return why fused kernels cannot run on JAX's default device, if they cannot."""
    backend = jax.default_backend()
    if backend != "cpu":
        return f"Fused kernels are for CPUs, and JAX is using a {backend.upper()}."
    return _precision_problem()


def _precision_problem() -> str | None:
    """Return why fused kernels cannot run at JAX's precision, if they cannot."""
    if jnp.result_type(float) != jnp.float32:
        return "Fused kernels are float32, and JAX has float64 enabled."
    return None


def _model_problem(model: mjx.Model) -> str | None:
    """Return why fused kernels cannot simulate this model, if they cannot."""
    unsupported = "; ".join(features.unsupported_features(model))
    return f"Fused kernels cannot do a model with {unsupported}." if unsupported else None
