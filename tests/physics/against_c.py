"""Runs the same inputs through `mjx_insert.step` and C MuJoCo.

Inputs are a dict from the name of a field, of the data or of the model, to its value.
"""

import copy
import functools
import operator

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_insert import put_model, set_constants, step
from mjx_insert.physics.common._mjx import mjx

quick_jit = functools.partial(
    jax.jit,
    compiler_options={
        "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
        "xla_backend_optimization_level": 0,
        "xla_llvm_disable_expensive_passes": True,
    },
)


def load(xml, option=""):
    model = mujoco.MjModel.from_xml_string(xml.format(option=option))
    return model, put_model(model)


def differences(function, point, nudge=1e-7):
    nudges = nudge * np.eye(point.size).reshape(-1, *point.shape)
    return np.array([(function(point + h) - function(point - h)) / (2 * nudge) for h in nudges])


def read(model, names):
    """These fields, as they are after loading."""
    data = mujoco.MjData(model)
    return {
        name: np.array(operator.attrgetter(name)(data if hasattr(data, name) else model))
        for name in names
    }


def in_c(model, inputs, steps):
    """The last `qpos`, `qvel` and `act`, joined."""
    model, data = copy.copy(model), mujoco.MjData(model)
    for name, value in inputs.items():
        owner = data if hasattr(data, name) else model.opt if "." in name else model
        setattr(owner, name.removeprefix("opt."), value)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    mujoco.mj_step(model, data, steps)
    return np.concatenate([data.qpos, data.qvel, data.act])


def in_mjx(model, inputs, steps, constants=True):
    """The same, from an `mjx.Model`."""
    data = mjx.make_data(model, impl="jax")
    state = {name: value for name, value in inputs.items() if name in vars(data)}
    fields = {name: value for name, value in inputs.items() if name not in state}
    model = model.tree_replace(fields)
    model = set_constants(model) if fields and constants else model
    data, _ = jax.lax.scan(
        lambda now, _: (step(model, now), None), data.replace(**state), length=steps
    )
    return jnp.concatenate([data.qpos, data.qvel, data.act])
