"""The Flax controller: how it starts out, and how it passes to and from the NumPy runtime."""

import functools
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.cell.arm import Arm, peak_acceleration
from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.reach import upright_poses
from mjx_insert.cell.schema import Cell
from mjx_insert.codegen.fusion import fuse
from mjx_insert.policy import ERROR_COUNT, Wiring, actuate, observe
from mjx_insert.runtime import Controller, load_controller

# The sizes of error that count as 1: position in m, tilt in rad, and their rates per second.
_COARSE_ERROR = np.repeat([0.1, 0.17, 0.8, 1.2], [3, 2, 3, 2])
_FINE_ERROR = np.repeat([0.002, 0.007, 0.2, 0.7], [3, 2, 3, 2])
_MAX_ACCELERATION = 300.0  # rad/s^2 for an output of 1: about that of a UR5e's wrist


class FlaxController(nnx.Module):
    """A small SiLU network between `observe` and `actuate`. Called as `Controller` is."""

    def __init__(self, wiring: Wiring, hidden_units: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.wiring = nnx.data(jax.tree.map(jnp.asarray, wiring))
        widths = (len(wiring.center) + ERROR_COUNT, *hidden_units)
        self.hidden = nnx.List(nnx.Linear(*pair, rngs=rngs) for pair in itertools.pairwise(widths))
        # A zero last layer starts training from an arm that stands still.
        self.output = nnx.Linear(
            widths[-1], len(wiring.torque_limit), kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(
        self,
        qpos: Float[ArrayLike, " joints"],
        qvel: Float[ArrayLike, " joints"],
        target_pos: Float[ArrayLike, "3"],
        target_vel: Float[ArrayLike, "3"],
        time: Float[ArrayLike, ""],
        *,
        fused: bool = False,
    ) -> Float[Array, " joints"]:
        state = map(jnp.asarray, (qpos, qvel, target_pos, target_vel, time))
        with jax.default_matmul_precision("highest"):
            sense = functools.partial(observe, self.wiring)
            values = (fuse(sense) if fused else sense)(*state)
            for layer in self.hidden:
                values = nnx.silu(layer(values))
            return actuate(self.wiring, self.output(values))


def make_wiring(cell: Cell, arm: Arm) -> Wiring:
    """Scales the controller's inputs and outputs to a cell, so that one recipe suits any."""
    corners = corner_episodes(cell)
    final_seats = corners.target_at(cell.duration)
    poses = np.vstack([cell.home, upright_poses(arm, cell.home, final_seats)])
    seats = np.vstack([corners.target_pos, final_seats])
    centers, scales = zip(
        _middle_and_reach(poses, spare=0.1),
        (np.zeros_like(cell.home), arm.speed_limit / 2),
        _middle_and_reach(seats, spare=0.02),
        _middle_and_reach(cell.belt_velocities, spare=0.05),
        ([0.5], [0.3]),  # the share of the episode that has passed
        (np.zeros(ERROR_COUNT), _COARSE_ERROR),
        strict=True,
    )
    return Wiring(
        chain=arm.chain,
        duration=np.array(cell.duration),
        center=np.concatenate(centers),
        gain=1 / np.concatenate(scales),
        fine_gain=1 / _FINE_ERROR,
        output_gain=np.minimum(1, _MAX_ACCELERATION / peak_acceleration(arm, poses.mean(0))),
        torque_limit=arm.torque_limit,
    )


def to_runtime(network: FlaxController, wiring: Wiring, control_step: float) -> Controller:
    """The same controller in NumPy. `wiring` is passed again to keep its double precision."""
    layers = tuple(
        (np.asarray(layer.kernel, float), np.asarray(layer.bias, float))
        for layer in (*network.hidden, network.output)
    )
    return Controller(wiring, layers, control_step)


def load_flax_controller(run: str | os.PathLike[str]) -> FlaxController:
    """The controller of a run folder or a preset, to use under `jit`, `vmap` and `grad`."""
    stored = load_controller(run)
    widths = tuple(len(bias) for _, bias in stored.layers[:-1])
    network = FlaxController(stored.wiring, widths, nnx.Rngs(0))
    for layer, (kernel, bias) in zip((*network.hidden, network.output), stored.layers, strict=True):
        layer.kernel, layer.bias = nnx.Param(jnp.asarray(kernel)), nnx.Param(jnp.asarray(bias))
    return network


def _middle_and_reach(points: np.ndarray, spare: float) -> tuple[np.ndarray, np.ndarray]:
    # One scale for all axes: an axis that hardly varies must not have its noise blown up.
    low, high = points.min(0), points.max(0)
    return (low + high) / 2, np.full(len(low), (high - low).max() / 2 + spare)
