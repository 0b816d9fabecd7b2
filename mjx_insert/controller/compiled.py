"""`CompiledController`: a controller whose calls run as C, which is traced from the NumPy code."""

import ctypes
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from mjx_insert.codegen.compiler import build_library
from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.control_step import (
    control_step_source,
    flat_memory_size,
    observation_size,
)
from mjx_insert.controller.guard import Status
from mjx_insert.controller.mlp import Layer
from mjx_insert.controller.policy import input_size, memory_size, unflatten_memory
from mjx_insert.controller.runtime import MAX_INPUT, Controller, checked_observation
from mjx_insert.errors import EngineError

_FIELDS = tuple(field.name for field in dataclasses.fields(Controller) if field.init)
_STATUSES = tuple(Status)
# A call is too short to be worth releasing the GIL for.
_CONTROL_FUNCTION = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


class _Layer(ctypes.Structure):
    """The `struct layer` of control_step.c.in."""

    _fields_ = (
        ("rows", ctypes.c_int32),
        ("columns", ctypes.c_int32),
        ("kernel", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
    )


class _Network(ctypes.Structure):
    """The `struct network` of control_step.c.in."""

    _fields_ = (("depth", ctypes.c_int32), ("layers", ctypes.POINTER(_Layer)))


class _Policy(ctypes.Structure):
    """The `struct policy` of control_step.c.in."""

    _fields_ = (
        ("constants", ctypes.c_void_p),
        ("networks", _Network * 2),
        ("width", ctypes.c_int32),
    )


class _Call(ctypes.Structure):
    """The `struct call` of compiled.c."""

    _fields_ = (
        ("policy", _Policy),
        ("observation", ctypes.c_void_p),
        ("memory", ctypes.c_void_p),
        ("command", ctypes.c_void_p),
    )


class EntryPoint(NamedTuple):
    """The function pointer and buffers with which other C code calls a `CompiledController`."""

    function: "ctypes._CFunctionType"
    """The C function `int control(const void *argument)`, which returns the guard's code."""
    argument: int
    """The address to pass to that function."""
    observation: Float[np.ndarray, " observation"]
    """The buffer that the function reads: the fields of an `Observation`, one after another."""
    command: Float[np.ndarray, " joints"]
    """The buffer that receives the command: joint targets in rad, or torques in N m."""


def compiled(controller: Controller, warn: bool = False) -> Controller:
    """Return a `CompiledController` with the same weights, reset to the start of an episode.

    If the C cannot be built, return `controller` itself, with a warning if `warn` is true.
    """
    try:
        return CompiledController(*(getattr(controller, name) for name in _FIELDS))
    except (EngineError, OSError, RuntimeError) as error:  # no compiler, or no folder to write in
        if warn:
            warnings.warn(
                "The controller's C could not be built, so its calls run in NumPy, which is many "
                f"times slower. {error}",
                RuntimeWarning,
                stacklevel=3,
            )
        return controller


class CompiledController(Controller):
    """A `Controller` whose calls and guard run as generated C, in float64.

    The C reads the weight arrays in place. It uses copies of `config` and `envelope`, which are
    refreshed whenever a field of the controller is assigned.
    """

    def __post_init__(self) -> None:
        super().reset()
        self._flat_memory = np.zeros(0)
        self._build()
        self.reset()

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in _FIELDS and hasattr(self, "_control"):
            self._build()

    def __reduce__(self) -> tuple[Callable[..., Controller], tuple[object, ...]]:
        plain = Controller(*(getattr(self, name) for name in _FIELDS))
        return _restore, (plain, self._flat_memory.copy(), self._status_code)

    @property
    def status(self) -> Status:
        """The guard's `Status` for the last call: whether it was within the trained ranges."""
        return _STATUSES[self._status_code]

    def reset(self) -> None:
        """Clear the memory, to begin an episode."""
        self._flat_memory[:] = 0
        self._status_code = Status.OK.value

    def __call__(
        self,
        qpos: ArrayLike,
        qvel: ArrayLike,
        target_pos: ArrayLike,
        target_vel: ArrayLike,
        time: ArrayLike,
        target_yaw: ArrayLike = 0.0,
        pick_pos: ArrayLike | None = None,
    ) -> Float[np.ndarray, " joints"]:
        """Return the command for one control step: joint targets in rad, or torques in N m.

        Read `status` before you apply the command to an arm. Torques leave out gravity.

        Args:
            qpos: The joint angles in radians.
            qvel: The joint speeds in rad/s.
            target_pos: The seat's present position in metres, in the robot's base frame.
            target_vel: The seat's velocity in m/s, in the robot's base frame.
            time: The time in seconds since the episode began.
            target_yaw: The socket's yaw from the base's x axis in radians, anticlockwise as seen
                from above. It is ignored if the bottle's yaw does not matter in the cell.
            pick_pos: The base of the next bottle in metres, in the robot's base frame. A cell with
                a `[pick]` needs it, and any other ignores it.

        Raises:
            InputError: If an argument has a wrong shape, is not finite, or reaches `MAX_INPUT`.
        """
        parts: tuple = (qpos, qvel, target_pos, target_vel, (time, target_yaw))
        if self.config.pick:
            parts += (pick_pos,)
        buffer = self._observation
        try:
            np.concatenate(parts, out=buffer)
            # The buffer's length then fixes that of `pick_pos`.
            has_joints = len(parts[0]) == len(parts[1]) == len(self._command)
            has_shapes = has_joints and len(parts[2]) == len(parts[3]) == 3
            is_sound = has_shapes and np.vdot(buffer, buffer) < MAX_INPUT**2
        except (TypeError, ValueError):
            is_sound = False
        if not is_sound:
            # The slow check names the cause. It may also pass, as with a bad yaw that is ignored.
            self._status_code = Status.BAD_INPUT.value
            *arrays, yaw, slot = checked_observation(
                self.config, qpos, qvel, target_pos, target_vel, time, target_yaw, pick_pos
            )
            buffer[:] = np.hstack([*arrays, yaw or 0.0, [] if slot is None else slot])
        # This bypasses `__setattr__`, which is slow.
        self.__dict__["_status_code"] = self._control(self._call_address)
        return self._command.copy()

    def entry_point(self) -> EntryPoint:
        """Return the function pointer and buffers with which other C code calls this controller.

        Assigning any field of the controller invalidates the result.
        """
        return EntryPoint(self._control, self._call_address, self._observation, self._command)

    def set_status(self, code: int) -> None:
        """Record the code that the function of `entry_point` last returned."""
        self._status_code = code

    def _build(self) -> None:
        """Compile or load the C for the present fields, and lay out the argument that it takes."""
        config = self.config
        source = control_step_source(config, self.envelope, for_export=False)
        entry = Path(__file__).with_suffix(".c").read_text()
        library = build_library(source.text + entry, "-ftree-vectorize")
        inserting = _contiguous_layers(config, self.layers)
        returning = _contiguous_layers(config, self.return_layers or self.layers)

        self._observation = np.zeros(observation_size(config))
        self._command = np.zeros(config.joints)
        if len(self._flat_memory) != (size := flat_memory_size(config, self.envelope)):
            self._flat_memory = np.zeros(size)
        width = max(len(bias) for _, bias in inserting + returning)
        networks = (_c_network(inserting), _c_network(returning))
        call = _Call(
            _Policy(source.constants.ctypes.data, networks, width),
            self._observation.ctypes.data,
            self._flat_memory.ctypes.data,
            self._command.ctypes.data,
        )
        self._keep_alive = (call, source.constants, inserting, returning)
        self._call_address = ctypes.addressof(call)
        self._control = _CONTROL_FUNCTION(("control", library))


def _contiguous_layers(
    config: PolicyConfig, layers: Sequence[Layer]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return a network's kernels and biases as contiguous float64, copying only if necessary.

    Raises:
        EngineError: If the shapes do not fit together, since C would read past an array's end.
    """
    kernels = [np.ascontiguousarray(kernel, float) for kernel, _ in layers]
    biases = [np.ascontiguousarray(bias, float) for _, bias in layers]
    widths = [len(kernels[0]), *map(len, biases)]
    is_chained = [kernel.shape for kernel in kernels] == list(itertools.pairwise(widths))
    if not is_chained or widths[0] > input_size(config) or widths[-1] != config.joints:
        raise EngineError("The controller's layers do not fit together.")
    return list(zip(kernels, biases, strict=True))


def _c_network(layers: list[tuple[np.ndarray, np.ndarray]]) -> _Network:
    """Return a C structure that points at a network's arrays."""
    structures = [
        _Layer(len(kernel), len(bias), kernel.ctypes.data, bias.ctypes.data)
        for kernel, bias in layers
    ]
    return _Network(len(layers), (_Layer * len(layers))(*structures))


def _restore(plain: Controller, flat_memory: np.ndarray, status_code: int) -> Controller:
    """Rebuild a copied or unpickled controller with its memory and status.

    The result runs in NumPy if the C cannot be built on this machine.
    """
    controller = compiled(plain, warn=True)
    if isinstance(controller, CompiledController):
        controller._flat_memory[:] = flat_memory
        controller._status_code = status_code
    else:
        controller._memory = unflatten_memory(controller.config, flat_memory)
        controller._guard_memory = flat_memory[memory_size(controller.config) :]
        controller._last_call = Status(status_code)
    return controller
