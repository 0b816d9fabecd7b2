"""The physics gradient beside Pinocchio's and frax's, and the limit that the arithmetic sets.

It needs the extra `peers`.
"""

import ctypes
import importlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import tyro
from machine import describe_machine
from runner import table
from scipy.spatial.transform import Rotation
from speed import compare_gradients

import mjx_insert
from mjx_insert import put_model
from mjx_insert.cell.scene.models import training_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.codegen import build
from mjx_insert.codegen.fuse import routines
from mjx_insert.codegen.runtime import read_headers
from mjx_insert.physics.common import dynamics

SECONDS = 3.0
_TIMESTEP = 0.001  # s
_FRAX_FLAGS = (  # as it recommends
    "--xla_cpu_multi_thread_eigen=false "
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
)
COLUMNS = {
    "engine": ("Physics", ""),
    "steps_per_s": ("Steps/s", ",.0f"),
    "ratio": ("Times plain", ",.1f"),
}
# Twelve chains that wait for nothing but themselves keep every multiply-add unit busy.
_PEAK = """
double peak(int rounds, float factor) {
  lanes sums[12], by = BROADCAST(factor);
  for (int i = 0; i < 12; i++) sums[i] = BROADCAST(factor * i);
  lanes a = sums[0], b = sums[1], c = sums[2], d = sums[3], e = sums[4], f = sums[5];
  lanes g = sums[6], h = sums[7], i = sums[8], j = sums[9], k = sums[10], l = sums[11];
#define STEP(x) x = x * by + by;
  for (int n = 0; n < rounds; n++) {
    STEP(a) STEP(b) STEP(c) STEP(d) STEP(e) STEP(f) STEP(g) STEP(h) STEP(i) STEP(j) STEP(k) STEP(l)
  }
  return (a + b + c + d + e + f + g + h + i + j + k + l)[0] > -1 ? 24.0 * LANES * rounds : 0;
}
"""


def rate(work: Callable[[], float]) -> float:
    """Return the median rate per second of a call that returns how much work it did."""
    work()
    rates = []
    end = time.perf_counter() + SECONDS
    while (began := time.perf_counter()) < end:
        rates.append(work() / (time.perf_counter() - began))
    return float(np.median(rates))


def to_urdf(model: mujoco.MjModel) -> str:
    """Return the URDF, without rotors, of a chain whose bodies have one hinge at their origin."""

    def origin(position: np.ndarray, quaternion: np.ndarray) -> str:
        angles = Rotation.from_quat(quaternion, scalar_first=True).as_euler(
            "xyz", suppress_warnings=True
        )
        return f'<origin xyz="{" ".join(map(str, position))}" rpy="{" ".join(map(str, angles))}"/>'

    base = '<mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
    parts = [f'<link name="link0"><inertial>{base}</inertial></link>']
    for joint, index in enumerate(model.jnt_bodyid):
        body = model.body(index)
        (xx, yy, zz) = model.body_inertia[index]
        parts.append(
            f'<link name="link{joint + 1}"><inertial>{origin(body.ipos, body.iquat)}'
            f'<mass value="{body.mass[0]}"/>'
            f'<inertia ixx="{xx}" iyy="{yy}" izz="{zz}" ixy="0" ixz="0" iyz="0"/></inertial></link>'
            f'<joint name="joint{joint}" type="revolute"><parent link="link{joint}"/>'
            f'<child link="link{joint + 1}"/>{origin(body.pos, body.quat)}'
            f'<axis xyz="{" ".join(map(str, model.jnt_axis[joint]))}"/>'
            '<limit lower="-7" upper="7" effort="150" velocity="4"/></joint>'
        )
    return f'<robot name="arm">{"".join(parts)}</robot>'


def pinocchio_rate(urdf: Path, home: np.ndarray) -> float:
    """Return Pinocchio's derivatives of one step per second, with no rollout, on one core."""
    pinocchio = importlib.import_module("pinocchio")
    model = pinocchio.buildModelFromUrdf(str(urdf))
    data = model.createData()
    ones = np.ones(len(home))
    calls = 1000

    def work() -> int:
        for _ in range(calls):
            pinocchio.computeABADerivatives(model, data, home, ones, ones)
        return calls

    return rate(work)


def frax_rate(urdf: Path, home: np.ndarray, batch: int, steps: int) -> float:
    """Return frax's steps per second, for the gradient that `gradient.py` takes."""
    robot = importlib.import_module("frax.core.robot").Robot(str(urdf))

    def step(state: tuple[jax.Array, jax.Array], torque: jax.Array) -> tuple[tuple, None]:
        qpos, qvel = state
        qvel += _TIMESTEP * robot.forward_dynamics(qpos, qvel, torque, None)
        return (qpos + _TIMESTEP * qvel, qvel), None

    def cost(qpos: jax.Array, torques: jax.Array) -> jax.Array:
        last, _ = jax.lax.scan(step, (qpos, 0 * qpos), torques)
        return (jnp.stack(last) ** 2).sum()

    gradient = jax.jit(jax.vmap(jax.grad(cost, (0, 1))))
    starts = jnp.tile(home, (batch, 1))
    torques = jnp.full((batch, steps, len(home)), 0.01)

    def work() -> int:
        jax.block_until_ready(gradient(starts, torques))
        return batch * steps

    return rate(work)


def arithmetic_limit(model: mujoco.MjModel) -> float:
    """Return the steps per second if all cores did only the arithmetic of a step's gradient.

    Every operation is counted as a multiply-add.
    """
    device_model = put_model(model)
    zeros = jnp.zeros(model.nv)
    with routines.collecting():
        step = mjx_insert.fuse(lambda *state: dynamics.forward_dynamics(device_model, *state))
        (call,) = (
            x for x in jax.make_jaxpr(step)(zeros, zeros, zeros).eqns if "routine" in x.params
        )
    routine = call.params["routine"]
    body, _ = routine.source(
        np.ones(len(routine.inputs), bool), np.ones(len(routine.outputs), bool)
    )
    peak = build.library(build.start(read_headers("simd.h") + _PEAK)).peak
    peak.argtypes = (ctypes.c_int, ctypes.c_float)
    peak.restype = ctypes.c_double
    return rate(lambda: peak(1_000_000, 0.5)) * (os.cpu_count() or 1) / body.count("const lanes")


def main(batch: int = 32, steps: int = 30) -> None:
    """Print a Markdown table. It takes two minutes on two cores: run nothing beside it."""
    rows = compare_gradients(batch, steps)
    workcell = make_workcell(mjx_insert.load_cell("conveyor"))
    model = training_model(workcell, workcell.control_step)
    os.environ["XLA_FLAGS"] = _FRAX_FLAGS  # JAX has not started in this process
    with tempfile.TemporaryDirectory() as folder:
        urdf = Path(folder) / "arm.urdf"
        urdf.write_text(to_urdf(model))
        rates = {
            "frax": frax_rate(urdf, workcell.home, batch, steps),
            "Pinocchio": pinocchio_rate(urdf, workcell.home),
            "The arithmetic's limit": arithmetic_limit(model),
        }
    rows += [{"engine": name, "steps_per_s": speed} for name, speed in rates.items()]
    rows = [row | {"ratio": row["steps_per_s"] / rows[0]["steps_per_s"]} for row in rows]
    print(describe_machine(), table(sorted(rows, key=lambda row: row["ratio"]), COLUMNS), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
