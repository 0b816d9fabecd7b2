"""From C MuJoCo's model to MJX's, while what the latter leaves out can still be seen."""

import copy
import warnings

import mujoco
import numpy as np

from mjx_insert.errors import DifferenceWarning
from mjx_insert.physics._mjx import mjx


def put_model(model: mujoco.MjModel) -> mjx.Model:
    """`mjx.put_model(model, impl="jax")`, with a `DifferenceWarning` for each feature it drops.

    It also takes a model with the flag `energy`, which changes no motion.
    """
    dropped = {
        "an actuator's armature. Put it on the joint": [model.actuator_armature],
        "an actuator's damping. Put it on the joint": [
            model.actuator_damping,
            model.actuator_dampingpoly,
        ],
        "adhesion. Apply it through `forces`": [model.geom_adhesion, model.pair_adhesion],
        "noslip_iterations. Raise impratio instead": [model.opt.noslip_iterations],
    }
    for feature, fields in dropped.items():
        if any(map(np.any, fields)):
            message = f"This model differs from C MuJoCo. MJX ignores {feature}."
            warnings.warn(message, DifferenceWarning, stacklevel=2)
    model = copy.copy(model)
    model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_ENERGY)
    return mjx.put_model(model, impl="jax")
