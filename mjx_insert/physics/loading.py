"""`put_model` loads a C MuJoCo model into MJX, and `set_constants` refreshes derived fields."""

import copy
from collections.abc import Iterator

import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_insert.errors import InputError, ModelError
from mjx_insert.physics.common._mjx import MJX_COLLIDERS, geom_groups, mjx
from mjx_insert.physics.common.model import (
    Difference,
    ExtendedModel,
    contact_enabled,
    describe_pairs,
    enabled,
)
from mjx_insert.physics.differences import SEPARATE_THE_PAIR, numeric_differences
from mjx_insert.physics.mjx.constants import with_derived_fields

_Enable = mujoco.mjtEnableBit
_DIAGNOSTIC_FLAGS = int(_Enable.mjENBL_ENERGY) | int(_Enable.mjENBL_FWDINV)
_ACTUATOR_FIELDS = ("actuator_armature", "actuator_damping", "actuator_dampingpoly")
_INTEGRATORS = (mjx.IntegratorType.EULER, mjx.IntegratorType.RK4, mjx.IntegratorType.IMPLICITFAST)


def put_model(model: mujoco.MjModel) -> mjx.Model:
    """Load a model for `rollout`, `step` and `forward`.

    This is `mjx.put_model(model, impl="jax")`, except that it keeps what MJX silently drops. An
    actuator's armature and damping take effect. Adhesion, `noslip_iterations` and plugins are
    recorded, so that the model is refused when it is simulated. The flags `energy` and `fwdinv`,
    which do not affect the motion, are cleared.

    Args:
        model: A compiled model, which is left unchanged.

    Returns:
        The model in MJX's JAX implementation.

    Raises:
        InputError: If the argument is not a `mujoco.MjModel`.
        ModelError: If MJX cannot simulate the model at all. The message names the feature.
    """
    if not isinstance(model, mujoco.MjModel):
        raise InputError(
            f"put_model takes a mujoco.MjModel, and was given a {type(model).__name__}. "
            "Load a file with mujoco.MjModel.from_xml_path."
        )
    model = copy.copy(model)
    model.opt.enableflags &= ~_DIAGNOSTIC_FLAGS
    elliptic = model.opt.cone == mjx.ConeType.ELLIPTIC
    if elliptic and {key.condim for key in geom_groups(model)} == {1}:
        # Without friction the two cones are the same, and MJX supports only the pyramidal one.
        model.opt.cone = mujoco.mjtCone.mjCONE_PYRAMIDAL
    _check_supported(model)
    try:
        loaded = mjx.put_model(model, impl="jax")
    except NotImplementedError as error:
        raise ModelError(
            f"MJX cannot load this model: {str(error).rstrip('.')}. Remove that feature."
        ) from None
    return _extended_if_needed(model, loaded)


def set_constants(model: mjx.Model) -> mjx.Model:
    """Return the model with its derived fields refreshed, as by `mj_setConst`, differentiably.

    Call it after changing masses, inertias, armatures, positions or sizes. The softness of every
    constraint is scaled by the inverse weights, and a muscle's strength by `actuator_acc0`.
    Quaternions and joint axes are normalised, as MuJoCo's compiler does.

    Args:
        model: A model from `put_model`, with any of its numbers replaced.

    Returns:
        The model that compiling those numbers would give.

    Raises:
        InputError: If the model is not in MJX's JAX implementation.
        ModelError: If MJX cannot simulate the model at all. The message names the feature.
    """
    check_model(model)
    return with_derived_fields(model)


def check_model(model: mjx.Model) -> None:
    """Raise `InputError` or `ModelError` unless JAX can simulate and differentiate the model."""
    if not isinstance(model, mjx.Model) or model.impl != mjx.Impl.JAX:
        raise InputError(
            "The model must be in MJX's JAX implementation, the only one with gradients. "
            "Pass mjx_insert.put_model(model)."
        )
    _check_supported(model)


def _check_supported(model: mjx.Model | mujoco.MjModel) -> None:
    """Raise `ModelError` for a feature that MJX cannot simulate, ahead of MJX's own error."""
    if causes := list(_unsupported(model)):
        raise ModelError(f"MJX cannot simulate this model. {' '.join(causes)}")


def _unsupported(model: mjx.Model | mujoco.MjModel) -> Iterator[str]:
    """Yield a message for each feature of the model that MJX lacks, with a workaround."""
    options = model.opt
    if options.integrator not in _INTEGRATORS:
        name = mujoco.mjtIntegrator(int(options.integrator)).name.removeprefix("mjINT_").lower()
        yield f"It has no integrator {name!r}. Set <option integrator='implicitfast'/>."
    if options.solver not in (mjx.SolverType.NEWTON, mjx.SolverType.CG):
        yield "It has no solver 'PGS'. Set <option solver='Newton'/>."
    # `mjx.put_model` asks for every collider, even with contact off.
    if not contact_enabled(model) and isinstance(model, mjx.Model):
        return
    for types, pair in describe_pairs(model).items():
        if types not in MJX_COLLIDERS:
            yield f"It has no contact of {pair}. Use other shapes, or {SEPARATE_THE_PAIR}."
    elliptic = options.cone == mjx.ConeType.ELLIPTIC and contact_enabled(model)
    if elliptic and any(key.condim == 1 for key in geom_groups(model)):
        yield (
            "It has no contact with condim='1' under elliptic cones. Set <option "
            "cone='pyramidal'/>, or condim='3'."
        )


def _extended_if_needed(source: mujoco.MjModel, loaded: mjx.Model) -> mjx.Model:
    """Return `loaded`, as an `ExtendedModel` if it has differences or actuator fields to keep."""
    differences = {
        "dropped": tuple(_dropped_from_motion(source)),
        "dropped_from_sensors": tuple(_dropped_from_sensors(source)),
        "when_loaded": tuple(numeric_differences(loaded)),
    }
    actuators = {name: getattr(source, name) for name in _ACTUATOR_FIELDS}
    if not any(differences.values()) and not any(map(np.any, actuators.values())):
        return loaded
    fields = {field.name: getattr(loaded, field.name) for field in loaded.fields()}
    fields |= {name: jnp.array(value) for name, value in actuators.items()}
    return ExtendedModel(**fields, **differences)


def _dropped_from_motion(model: mujoco.MjModel) -> Iterator[Difference]:
    """Yield the features that change the motion, and that `mjx.put_model` drops in silence."""
    if contact_enabled(model) and (model.geom_adhesion.any() or model.pair_adhesion.any()):
        yield Difference("MJX ignores adhesion. Apply it through `forces`.")
    has_friction = (
        model.dof_frictionloss.any()
        or model.tendon_frictionloss.any()
        or model.ncap
        or (contact_enabled(model) and any(key.condim > 1 for key in geom_groups(model)))
    )
    if model.opt.noslip_iterations and enabled(model, "constraint") and has_friction:
        yield Difference("MJX ignores noslip_iterations. Remove it, and raise impratio instead.")
    if (model.body_plugin >= 0).any() or (model.actuator_plugin >= 0).any():
        yield Difference("MJX ignores plugins. Apply their force through `forces`.")


def _dropped_from_sensors(model: mujoco.MjModel) -> Iterator[Difference]:
    """Yield the features that change `sensordata`, and that `mjx.put_model` drops in silence."""
    cameras = model.sensor_refid[model.sensor_type == mjx.SensorType.CAMPROJECTION]
    if model.cam_projection[cameras].any() or model.cam_distortion[cameras].any():
        yield Difference(
            "MJX takes the camera of a camprojection sensor for a pinhole. Remove its projection "
            "and its distortion."
        )
