"""An `mjx.Model` with the parts of C MuJoCo's model that MJX leaves out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_insert.physics.common._mjx import mjx


class Difference(NamedTuple):
    """A reason why a model would not be simulated as it is in C MuJoCo."""

    message: str
    """The cause and the way round, as sentences."""
    fields: tuple[str, ...] = ()
    """The model's numeric fields that decide it, which cannot be read while they are traced."""
    fused: bool = False
    """Whether a difference that depends on such numbers holds for the fused engine too."""


class ExtendedModel(mjx.Model):
    """The result of `put_model` for a model that `mjx.Model` cannot describe in full."""

    actuator_armature: jax.Array
    actuator_damping: jax.Array
    actuator_dampingpoly: jax.Array
    dropped: tuple[Difference, ...]
    """Features that change the motion, and of which no field is left."""
    dropped_from_sensors: tuple[Difference, ...]
    """The same for features that change only `sensordata`."""
    when_loaded: tuple[Difference, ...]
    """The differences that the numbers showed before any of them was traced."""


def with_reflected_actuators(model: mjx.Model) -> mjx.Model:
    """Move each actuator's armature and damping to its joint or tendon, times its gear squared."""
    if not isinstance(model, ExtendedModel):
        return model
    target = model.actuator_trnid[:, :1]
    on_joint = np.isin(model.actuator_trntype, (mjx.TrnType.JOINT, mjx.TrnType.JOINTINPARENT))
    on_tendon = model.actuator_trntype == mjx.TrnType.TENDON
    driven = {
        "dof": on_joint[:, None] & (target == model.dof_jntid),
        "tendon": on_tendon[:, None] & (target == np.arange(model.ntendon)),
    }
    changes = {}
    # Numbers that are known stay known, so that the terms which they switch off cost nothing.
    with jax.ensure_compile_time_eval(), jax.default_matmul_precision("highest"):
        for quantity in ("armature", "damping", "dampingpoly"):
            own = getattr(model, f"actuator_{quantity}")
            if not isinstance(own, jax.core.Tracer) and not np.any(own):
                continue
            changes[f"actuator_{quantity}"] = np.zeros(own.shape, own.dtype)
            for kind, mask in driven.items():
                reflected = jnp.matmul((mask * model.actuator_gear[:, :1] ** 2).T, own)
                changes[f"{kind}_{quantity}"] = getattr(model, f"{kind}_{quantity}") + reflected
    return model.replace(**changes)
