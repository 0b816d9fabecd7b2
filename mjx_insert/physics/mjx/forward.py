"""`mj_forward` and `mj_step`, put together from MJX's stages and from those that replace them.

These functions do not validate their arguments. The model must have passed the checks of
`physics.loading` and `physics.differences`, and have been through `with_reflected_actuators`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.derivatives import guarded
from mjx_insert.physics.common.model import enabled
from mjx_insert.physics.common.sparsity import same_branch
from mjx_insert.physics.mjx import actuation, integrators, layout, passive, sensor
from mjx_insert.physics.mjx.collision import collide
from mjx_insert.physics.mjx.constraint import make_constraint
from mjx_insert.physics.mjx.solver import solve
from mjx_insert.physics.mjx.tendon import check_wrap_sides


def mjx_step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the data after one timestep."""
    return _run(_step, model, data)


def mjx_forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the data with its accelerations, sensors and all other derived fields filled in."""
    return _run(_forward, model, data)


def with_mocap_poses(model: mjx.Model, data: mjx.Data) -> mjx.Model:
    """Return the model with the mocap poses copied into `body_pos` and `body_quat`.

    MJX alone would move a mocap body, but not its children.
    """
    bodies = np.flatnonzero(model.body_mocapid >= 0)
    if not np.isin(bodies, model.body_parentid).any():
        return model
    quaternions = data.mocap_quat / jnp.linalg.norm(data.mocap_quat, axis=1, keepdims=True)
    return model.replace(
        body_pos=jnp.asarray(model.body_pos).at[bodies].set(data.mocap_pos),
        body_quat=jnp.asarray(model.body_quat).at[bodies].set(quaternions),
    )


def mass_matrix(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the data with its mass matrix, in which no tendon's armature couples two branches."""
    data = mjx.tendon_armature(model, mjx.crb(model, data))
    if not model.ntendon or mjx.is_sparse(model):
        return data
    return data.tree_replace({"_impl.M": data._impl.M * same_branch(model)})


def _run(stages: layout.Stages, model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Run stages at full precision, and return data of the shapes and types that were given."""
    with jax.default_matmul_precision("highest"):
        after = layout.run_widened(stages, with_mocap_poses(model, data), data)

    # With float64 enabled MJX widens some integers, and a `lax.scan` would reject the result.
    def restore_type(old: Array, new: Array) -> Array:
        is_integer = jnp.issubdtype(jnp.result_type(new), jnp.integer)
        return new.astype(jnp.result_type(old)) if is_integer else new

    return jax.tree.map(restore_type, data, after)


def _step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    data = _forward(model, data)
    if model.opt.integrator == mjx.IntegratorType.RK4:
        return integrators.runge_kutta_step(model, data, _forward_without_sensors)
    return _guarded_if_needed(model, data, lambda: integrators.single_stage_step(model, data))


def _forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    solved = _forward_without_sensors(model, data)
    if not model.nsensor or not enabled(model, "sensor"):
        return solved
    return guarded(lambda: sensor.read_sensors(model, solved))


def _forward_without_sensors(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    unconstrained = _guarded_if_needed(model, data, lambda: _up_to_the_solver(model, data))
    return solve(model, check_wrap_sides(model, unconstrained))


def _up_to_the_solver(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Run the position, velocity, actuation and acceleration stages, which give `qacc_smooth`."""
    data = mjx.camlight(model, mjx.com_pos(model, mjx.kinematics(model, data)))
    data = mjx.factor_m(model, mass_matrix(model, mjx.tendon(model, data)))
    acting, reported = collide(model, data)
    data = make_constraint(model, data.tree_replace({"_impl.contact": acting}))
    data = actuation.transmission(model, data)
    data = passive.fwd_velocity(model, data)
    data = actuation.fwd_actuation(model, data)
    return mjx.fwd_acceleration(model, data).tree_replace({"_impl.contact": reported})


def _guarded_if_needed(model: mjx.Model, data: mjx.Data, stage: Callable[[], mjx.Data]) -> mjx.Data:
    """Run a stage under `guarded`, unless it cannot have a singular derivative.

    A model of only hinges and slides, with no constraints, tendons, fluid or site actuators, has no
    singular operation. It skips `guarded`, which takes time to trace.
    """
    may_be_singular = (
        data._impl.nefc
        or model.ntendon
        or model.nq != model.nv
        or model.opt._impl.has_fluid_params
        or (model.actuator_trntype == mjx.TrnType.SITE).any()
    )
    return guarded(stage) if may_be_singular else stage()
