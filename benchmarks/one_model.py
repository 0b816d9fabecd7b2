"""Measure one row of the table that `models.py` prints, and print it as JSON."""

import functools
import json
import re
import time
import warnings

import jax
import mujoco
import trials
import tyro

from mjx_insert import DifferenceWarning, GradientError, ModelError, put_model
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.engines import Engine, choose_engine

STEPS = 20
SECONDS = 0.5


def load(host_model: mujoco.MjModel) -> tuple[mjx.Model, list[str]]:
    """Load a model after the least changes, made in place, that MJX needs, and name those."""
    changes = []
    if host_model.opt.solver == mujoco.mjtSolver.mjSOL_PGS:
        host_model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        changes.append("Newton for PGS, which MJX lacks.")
    try:
        return put_model(host_model), changes
    except ModelError as error:
        host_model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        host_model.geom_contype = 0
        host_model.geom_conaffinity = 0
        first_cause, *_ = re.findall("no contact of [^.]*", str(error))
        changes.append(f"Contacts off, since MJX has {first_cause}.")
        return put_model(host_model), changes


def measure(host_model: mujoco.MjModel) -> dict[str, object]:
    """Return the errors against C MuJoCo, and the forward steps for each second of CPU time."""
    model, changes = load(host_model)
    choice = choose_engine(model, "auto")
    starts = trials.draw_starts(host_model, STEPS)
    row: dict[str, object] = {
        "nv": model.nv,
        "changes": changes,
        "engine": choice.engine,
        "reason": choice.reason,
        "active": trials.active_rows(host_model, starts, STEPS),
    }
    engine: Engine = "auto"
    try:
        jax.eval_shape(jax.vmap(trials.our_episode(model, STEPS, engine)), starts)
    except ModelError:  # The warnings of MJX's physics then name the cause.
        engine = "mjx"
        row["engine"] = "refused"
    ours = trials.our_episode(model, STEPS, engine)
    episodes = {"our": ours, "plain": trials.plain_episode(host_model, STEPS)}
    for name, episode in episodes.items():
        call = functools.partial(jax.jit(jax.vmap(episode)), jax.device_put(starts))
        row[f"{name}_errors"] = trials.value_errors(host_model, starts, STEPS, call())
        if name == "our" and (
            jumps := trials.count_at_discontinuity(host_model, starts, STEPS, call())
        ):
            row["at_a_jump"] = jumps
        seconds = trials.median_seconds(call, time.process_time, SECONDS)
        row[f"{name}_steps_per_s"] = trials.BATCH * STEPS / seconds
    # The gradient is never timed, so it need not be optimised.
    quick = {"xla_backend_optimization_level": 0}
    gradient = jax.jit(jax.vmap(trials.gradient_of(ours, model)), compiler_options=quick)
    try:
        found = gradient(jax.tree.map(lambda rows: rows[: trials.CHECKED_GRADIENTS], starts))
    except GradientError as error:
        return row | {"refused": str(error), "gradient_errors": []}
    return row | {"gradient_errors": trials.gradient_errors(host_model, starts, STEPS, found)}


def main(package: str, file: str, /) -> None:
    """Measure the model in `file`, which is a path within an installed package, without `.xml`."""
    with warnings.catch_warnings(record=True) as caught:
        row = measure(trials.installed_model(package, file))
    ours = [each for each in caught if each.category is DifferenceWarning]
    print(json.dumps(row | {"warnings": sorted({str(each.message) for each in ours})}))


if __name__ == "__main__":
    tyro.cli(main)
