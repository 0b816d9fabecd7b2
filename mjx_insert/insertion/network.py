"""A controller before training: its scales for a cell, and its first weights."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from mjx_insert.cell.episodes import corner_episodes, goal_poses, working_mass
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import Workcell
from mjx_insert.control.config import MemoryConfig, PolicyConfig
from mjx_insert.control.memory import input_size
from mjx_insert.control.observation import ERROR_COUNT
from mjx_insert.control.policy import Layer
from mjx_insert.robot.arm import mass_matrix

# The sizes of error that count as 1: position in m, tilt in rad, and their rates per second.
_COARSE_ERROR = np.repeat([0.1, 0.17, 0.8, 1.2], [3, 2, 3, 2])
_FINE_ERROR = np.repeat([0.002, 0.007, 0.2, 0.7], [3, 2, 3, 2])
_MAX_ACCELERATION = 300.0  # rad/s^2 for an output of 1: about that of a UR5e's wrist
_SEAT_WINDOW = 0.2  # s over which a noisy camera is averaged


def make_config(workcell: Workcell) -> PolicyConfig:
    """Scales the controller's inputs and outputs to a cell, so that one recipe suits any."""
    arm, corners = workcell.arm, corner_episodes(workcell)
    poses = np.vstack([workcell.home, goal_poses(workcell)])
    seats = np.vstack([corners.target_pos, corners.target_at(workcell.duration)])
    centers, scales = zip(
        _middle_and_scale(poses, spare=0.1),
        (np.zeros_like(workcell.home), arm.speed_limit / 2),
        _middle_and_scale(seats, spare=0.02),
        _middle_and_scale(workcell.belt.velocities, spare=0.05),
        ([0.5], [0.3]),  # the share of the episode that has passed
        (np.zeros(ERROR_COUNT), _COARSE_ERROR),
        strict=True,
    )
    # How each joint accelerates from rest under its own full torque.
    peak = np.linalg.inv(mass_matrix(arm, poses.mean(0))).diagonal() * arm.torque_limit
    return PolicyConfig(
        chain=arm.chain,
        duration=np.array(workcell.duration),
        center=np.concatenate(centers),
        gain=1 / np.concatenate(scales),
        fine_gain=1 / _FINE_ERROR,
        output_gain=np.minimum(1, _MAX_ACCELERATION / peak),
        torque_limit=arm.torque_limit,
        memory=_memory_config(workcell),
    )


def inputs_read(cell: Cell, config: PolicyConfig) -> int:
    """How many of the inputs the network reads. The raw observation comes first."""
    return len(config.center) - ERROR_COUNT if cell.training.inputs == "raw" else input_size(config)


def random_layers(cell: Cell, config: PolicyConfig) -> list[Layer]:
    """The first weights for the cell's seed. The last layer is zero, so the arm starts still."""
    widths = inputs_read(cell, config), *cell.training.hidden_units

    def draw() -> list[jax.Array]:
        # Updates fold their own number into the seed's key, and never reach this one.
        key = jax.random.fold_in(jax.random.key(cell.training.seed), 2**31)
        initial, shapes = jax.nn.initializers.lecun_normal(), itertools.pairwise(widths)
        return [initial(jax.random.fold_in(key, 2 * i), shape) for i, shape in enumerate(shapes)]

    # It runs once, and eagerly each of its operations would be compiled and optimised in turn.
    hidden = jax.jit(draw, compiler_options={"xla_backend_optimization_level": 0})()
    kernels = *hidden, np.zeros((widths[-1], len(config.torque_limit)))
    return [(kernel, np.zeros(kernel.shape[1])) for kernel in kernels]


def to_params(layers: Sequence[Layer]) -> PyTree:
    """The layers as the optimiser holds them. Checkpoints name the arrays by these keys."""
    arrays = ((jnp.asarray(kernel, float), jnp.asarray(bias, float)) for kernel, bias in layers)
    *hidden, output = ({"kernel": {"value": a}, "bias": {"value": b}} for a, b in arrays)
    return {"hidden": hidden, "output": output}


def to_layers(params: PyTree) -> list[Layer]:
    """The inverse of `to_params`."""
    layers = *params["hidden"], params["output"]
    return [(layer["kernel"]["value"], layer["bias"]["value"]) for layer in layers]


def deployed_layers(config: PolicyConfig, layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """The layers in float64 NumPy, with weights of zero for any inputs that they do not read."""
    (kernel, bias), *rest = ((np.asarray(a, float), np.asarray(b, float)) for a, b in layers)
    return (np.pad(kernel, ((0, input_size(config) - len(kernel)), (0, 0))), bias), *rest


def _memory_config(workcell: Workcell) -> MemoryConfig | None:
    sizes, arm = workcell.imperfections, workcell.arm
    if not (any(sizes) or arm.friction.any() or workcell.actuator or workcell.contact):
        return None
    noisy = bool(sizes.target_noise or sizes.target_speed_noise)
    averaged = noisy and workcell.cell.training.inputs != "raw"
    return MemoryConfig(
        window=np.array(max(averaged * _SEAT_WINDOW / workcell.control_step, 1.0)),
        inertia=working_mass(workcell) / workcell.control_step,
        command_gain=np.tile(4 / arm.torque_limit, sizes.delay_steps + 1),
    )


def _middle_and_scale(points: np.ndarray, spare: float) -> tuple[np.ndarray, np.ndarray]:
    # One scale for all axes, so that the noise on an axis that hardly varies is not magnified.
    low, high = points.min(0), points.max(0)
    return (low + high) / 2, np.full(len(low), (high - low).max() / 2 + spare)
