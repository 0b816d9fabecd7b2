"""The Flax controller: how it starts out, and how it passes to and from the NumPy runtime."""

import functools
import itertools
import os

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.cell.arm import Arm, peak_acceleration
from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.reach import upright_poses
from mjx_insert.cell.schema import Cell
from mjx_insert.codegen.fusion import fuse
from mjx_insert.errors import InputError
from mjx_insert.memory import input_size, memory_size, remember, sense
from mjx_insert.policy import ERROR_COUNT, Recall, Wiring, actuate
from mjx_insert.runtime import Layer, load_controller

# The sizes of error that count as 1: position in m, tilt in rad, and their rates per second.
_COARSE_ERROR = np.repeat([0.1, 0.17, 0.8, 1.2], [3, 2, 3, 2])
_FINE_ERROR = np.repeat([0.002, 0.007, 0.2, 0.7], [3, 2, 3, 2])
_MAX_ACCELERATION = 300.0  # rad/s^2 for an output of 1: about that of a UR5e's wrist
_SEAT_WINDOW = 0.2  # s over which a noisy camera is averaged


class FlaxController(nnx.Module):
    """A small SiLU network between `sense` and `actuate`. It may read only the first `inputs`."""

    def __init__(
        self,
        wiring: Wiring,
        hidden_units: tuple[int, ...],
        rngs: nnx.Rngs,
        inputs: int | None = None,
    ) -> None:
        self.wiring = nnx.data(jax.tree.map(jnp.asarray, wiring))
        widths = (inputs or input_size(wiring), *hidden_units)
        self.hidden = nnx.List(nnx.Linear(*pair, rngs=rngs) for pair in itertools.pairwise(widths))
        # A zero last layer starts training from an arm that stands still.
        self.output = nnx.Linear(
            widths[-1], len(wiring.torque_limit), kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The kernel and bias of each layer, as the NumPy runtime holds them."""
        (kernel, bias), *rest = (
            (np.asarray(layer.kernel, float), np.asarray(layer.bias, float))
            for layer in (*self.hidden, self.output)
        )
        return (np.pad(kernel, ((0, input_size(self.wiring) - len(kernel)), (0, 0))), bias), *rest

    def initial_memory(self) -> Float[Array, " memory"]:
        """The memory at the start of an episode. It is empty for a controller that needs none."""
        return jnp.zeros(memory_size(self.wiring))

    def step(
        self,
        memory: Float[Array, " memory"],
        *state: ArrayLike,
        fused: bool = False,
        blur: ArrayLike = 0.0,
    ) -> tuple[Float[Array, " joints"], Float[Array, " memory"]]:
        """The torque and the next memory, for `qpos, qvel, target_pos, target_vel, time`.

        Training adds `blur` to the torque that is remembered.
        """
        with jax.default_matmul_precision("highest"):
            read = functools.partial(sense, self.wiring)
            values, memory = (fuse(read) if fused else read)(memory, *map(jnp.asarray, state))
            for layer in self.hidden:
                values = nnx.silu(layer(values[: layer.in_features]))
            torque = actuate(self.wiring, self.output(values))
            return torque, remember(self.wiring, memory, torque + blur)

    def __call__(
        self,
        qpos: Float[ArrayLike, " joints"],
        qvel: Float[ArrayLike, " joints"],
        target_pos: Float[ArrayLike, "3"],
        target_vel: Float[ArrayLike, "3"],
        time: Float[ArrayLike, ""],
    ) -> Float[Array, " joints"]:
        """The torque of a controller that has no memory, as `Controller` gives it."""
        if self.wiring.recall is not None:
            raise InputError(
                "This controller has a memory. Begin with memory = network.initial_memory(), and "
                "call torque, memory = network.step(memory, qpos, qvel, target_pos, target_vel, "
                "time)."
            )
        return self.step(self.initial_memory(), qpos, qvel, target_pos, target_vel, time)[0]


def make_wiring(cell: Cell, arm: Arm) -> Wiring:
    """Scales the controller's inputs and outputs to a cell, so that one recipe suits any."""
    corners = corner_episodes(cell)
    poses = np.vstack([cell.home, _goal_poses(cell, arm)])
    seats = np.vstack([corners.target_pos, corners.target_at(cell.duration)])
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
        recall=_make_recall(cell, arm),
    )


def make_network(cell: Cell, wiring: Wiring, rngs: nnx.Rngs) -> FlaxController:
    """An untrained network, as the cell's `[training]` asks for it."""
    return FlaxController(wiring, cell.training.hidden_units, rngs, inputs_read(cell, wiring))


def inputs_read(cell: Cell, wiring: Wiring) -> int:
    """How many of the inputs the network reads. The raw state comes first."""
    return len(wiring.center) - ERROR_COUNT if cell.training.inputs == "raw" else input_size(wiring)


def working_mass(cell: Cell, arm: Arm) -> Float[np.ndarray, "joints joints"]:
    """The arm's mean mass matrix with the bottle seated, in kg m^2."""
    data, joints = mujoco.MjData(arm.model), len(cell.home)
    masses = np.zeros((len(poses := _goal_poses(cell, arm)), joints, joints))
    for data.qpos, mass in zip(poses, masses, strict=True):
        mujoco.mj_forward(arm.model, data)
        for column, unit in zip(mass, np.eye(joints), strict=True):
            mujoco.mj_mulM(arm.model, data, column, unit)
    return masses.mean(0)


def from_layers(
    wiring: Wiring, layers: tuple[Layer, ...], inputs: int | None = None
) -> FlaxController:
    """A network with these kernels and biases, less the weights past the first `inputs`."""
    widths = tuple(len(bias) for _, bias in layers[:-1])
    network = FlaxController(wiring, widths, nnx.Rngs(0), inputs)
    for layer, (kernel, bias) in zip((*network.hidden, network.output), layers, strict=True):
        layer.kernel = nnx.Param(jnp.asarray(kernel[: layer.in_features]))
        layer.bias = nnx.Param(jnp.asarray(bias))
    return network


def load_flax_controller(run: str | os.PathLike[str]) -> FlaxController:
    """The controller of a run folder or a preset, to use under `jit`, `vmap` and `grad`."""
    stored = load_controller(run)
    return from_layers(stored.wiring, stored.layers)


@functools.lru_cache(maxsize=1)
def _goal_poses(cell: Cell, arm: Arm) -> Float[np.ndarray, "corners joints"]:
    return upright_poses(arm, cell.home, corner_episodes(cell).target_at(cell.duration))


def _make_recall(cell: Cell, arm: Arm) -> Recall | None:
    sizes = cell.imperfections
    flawed = sizes != type(sizes)() or arm.friction.any() or cell.robot.actuator
    if not flawed and not cell.trains_with_contact:
        return None
    noisy = bool(sizes.target_noise_mm or sizes.target_speed_noise_mm_s)
    averaged = noisy and cell.training.inputs != "raw"
    return Recall(
        window=np.array(max(averaged * _SEAT_WINDOW / cell.control_step, 1.0)),
        inertia=working_mass(cell, arm) / cell.control_step,
        command_gain=np.tile(4 / arm.torque_limit, sizes.delay_steps + 1),
    )


def _middle_and_reach(points: np.ndarray, spare: float) -> tuple[np.ndarray, np.ndarray]:
    # One scale for all axes: an axis that hardly varies must not have its noise blown up.
    low, high = points.min(0), points.max(0)
    return (low + high) / 2, np.full(len(low), (high - low).max() / 2 + spare)
