"""From C MuJoCo's model to MJX's, while what the latter leaves out can still be seen."""

import copy
from collections.abc import Iterator

import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_insert.errors import InputError, ModelError
from mjx_insert.physics.common._mjx import geom_groups, mjx
from mjx_insert.physics.common.model import Difference, ExtendedModel
from mjx_insert.physics.differences import check_supported, numeric_differences

_Enable = mujoco.mjtEnableBit
_DIAGNOSTIC_FLAGS = int(_Enable.mjENBL_ENERGY) | int(_Enable.mjENBL_FWDINV)
_ACTUATOR_FIELDS = ("actuator_armature", "actuator_damping", "actuator_dampingpoly")


def put_model(model: mujoco.MjModel) -> mjx.Model:
    """Load a model for `rollout`, `step` and `forward`.

    It is `mjx.put_model(model, impl="jax")`, but keeps what that drops in silence. An actuator's
    armature and damping take effect. Adhesion, `noslip_iterations` and plugins are noted, so that
    the model is refused when it is simulated. The flags `energy` and `fwdinv`, which change no
    motion, are cleared.

    Raises:
        InputError: if the argument is no `mujoco.MjModel`.
        ModelError: if MJX cannot simulate the model at all, naming the feature.
    """
    if not isinstance(model, mujoco.MjModel):
        raise InputError(
            f"put_model takes a mujoco.MjModel, and was given a {type(model).__name__}. "
            "Load a file with mujoco.MjModel.from_xml_path."
        )
    model = copy.copy(model)
    model.opt.enableflags &= ~_DIAGNOSTIC_FLAGS
    if model.opt.cone == mjx.ConeType.ELLIPTIC and {x.condim for x in geom_groups(model)} == {1}:
        # Without friction the two cones are the same, and MJX takes only this one.
        model.opt.cone = mujoco.mjtCone.mjCONE_PYRAMIDAL
    check_supported(model)
    try:
        loaded = mjx.put_model(model, impl="jax")
    except NotImplementedError as error:
        raise ModelError(
            f"MJX cannot load this model: {str(error).rstrip('.')}. Remove that feature."
        ) from None
    notes = {
        "dropped": tuple(_dropped(model)),
        "dropped_from_sensors": tuple(_dropped_from_sensors(model)),
        "when_loaded": tuple(numeric_differences(loaded)),
    }
    actuators = {name: getattr(model, name) for name in _ACTUATOR_FIELDS}
    if not any(notes.values()) and not any(map(np.any, actuators.values())):
        return loaded
    fields = {field.name: getattr(loaded, field.name) for field in loaded.fields()}
    fields |= {name: jnp.array(value) for name, value in actuators.items()}
    return ExtendedModel(**fields, **notes)


def _dropped(model: mujoco.MjModel) -> Iterator[Difference]:
    constrained = not model.opt.disableflags & mjx.DisableBit.CONSTRAINT
    touching = constrained and not model.opt.disableflags & mjx.DisableBit.CONTACT
    if touching and (model.geom_adhesion.any() or model.pair_adhesion.any()):
        yield Difference("MJX ignores adhesion. Apply it through `forces`.")
    rubbing = model.dof_frictionloss.any() or model.tendon_frictionloss.any() or model.ncap
    rubbing = rubbing or (touching and any(key.condim > 1 for key in geom_groups(model)))
    if model.opt.noslip_iterations and constrained and rubbing:
        yield Difference("MJX ignores noslip_iterations. Remove it, and raise impratio instead.")
    if (model.body_plugin >= 0).any() or (model.actuator_plugin >= 0).any():
        yield Difference("MJX ignores plugins. Apply their force through `forces`.")


def _dropped_from_sensors(model: mujoco.MjModel) -> Iterator[Difference]:
    cameras = model.sensor_refid[model.sensor_type == mjx.SensorType.CAMPROJECTION]
    if model.cam_projection[cameras].any() or model.cam_distortion[cameras].any():
        yield Difference(
            "MJX takes the camera of a camprojection sensor for a pinhole. Remove its projection "
            "and its distortion."
        )
