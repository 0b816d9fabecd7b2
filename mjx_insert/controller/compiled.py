"""A controller whose calls run as C, generated from the NumPy code, with its results."""

import ctypes
import dataclasses
import itertools
import warnings
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from mjx_insert.codegen.compiler import command_for, load_library
from mjx_insert.codegen.graph.numpy_tracer import CTracer
from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.controller import MAX_INPUT, Controller, checked_observation
from mjx_insert.controller.guard import Envelope, Status
from mjx_insert.controller.inputs import input_size
from mjx_insert.controller.memory import map_arrays, memory_size, unflatten
from mjx_insert.controller.observation import Observation
from mjx_insert.controller.policy import is_returning, silu
from mjx_insert.controller.stages import after_network, before_network
from mjx_insert.errors import EngineError

_FIELDS = tuple(field.name for field in dataclasses.fields(Controller) if field.init)
_STATUSES = tuple(Status)
_PROTOTYPE = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)  # too short to let go of the GIL for


def compiled(controller: Controller, warn: bool = False) -> Controller:
    """Return the same controller as C, at the start of an episode.

    If the C cannot be built, return the controller that was given, and say why if `warn` is set.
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
    """It reads the weights where they lie. Its other numbers are read when a field is set."""

    def __post_init__(self) -> None:
        super().reset()
        self._io = np.zeros(0)
        self._build()
        self.reset()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _FIELDS and hasattr(self, "_control"):
            self._build()

    def __reduce__(self) -> tuple[Any, ...]:
        fields = [getattr(self, name) for name in _FIELDS]
        return _restored, (fields, self._flat.copy(), self._code)

    @property
    def status(self) -> Status:
        """Whether the last call was within what the controller was trained on."""
        return _STATUSES[self._code]

    def reset(self) -> None:
        """Begins an episode."""
        self._flat[:], self._code = 0, Status.OK.value

    def __call__(
        self,
        qpos: ArrayLike,
        qvel: ArrayLike,
        target_pos: ArrayLike,
        target_vel: ArrayLike,
        time: ArrayLike,
        target_yaw: ArrayLike = 0.0,
    ) -> Float[np.ndarray, " joints"]:
        """See `Controller`."""
        given: Any = qpos, qvel, target_pos, target_vel, (time, target_yaw)
        observation = self._observation
        try:
            np.concatenate(given, out=observation)
            shaped = len(given[0]) == len(given[1]) and len(given[2]) == len(given[3]) == 3
            plain = shaped and np.vdot(observation, observation) < MAX_INPUT**2
        except (TypeError, ValueError):
            plain = False
        if not plain:  # the slow check names the cause
            self._code = Status.BAD_INPUT.value
            *arrays, yaw = checked_observation(self.config, *given[:4], time, target_yaw)
            observation[:] = np.r_[*arrays, yaw or 0.0]
        self.__dict__["_code"] = self._control(self._address)  # past the slow `__setattr__`
        return self._command.copy()

    def entry_point(self) -> tuple[Any, int, np.ndarray, np.ndarray]:
        """For other C: the function, its argument, and the observation and command that it uses."""
        return self._control, self._address, self._observation, self._command

    def set_status(self, code: int) -> None:
        """Keeps what that function last returned."""
        self._code = code

    def _build(self) -> None:
        joints, (source, constants) = (
            len(self.config.torque_limit),
            _source(self.config, self.envelope),
        )
        library = load_library(source, *command_for(source))
        networks = self.layers, self.return_layers or self.layers
        arrays = [
            [[np.ascontiguousarray(x, float) for x in layer] for layer in n] for n in networks
        ]
        for network in arrays:  # C would read past the end of a layer that does not fit
            sizes = [len(network[0][0]), *(len(bias) for _, bias in network)]
            fits = [kernel.shape for kernel, _ in network] == [*itertools.pairwise(sizes)]
            if not fits or sizes[0] > input_size(self.config) or sizes[-1] != joints:
                raise EngineError("The controller's layers do not fit together.")
        tables = [
            np.array(
                [[*a.shape, a.ctypes.data, b.ctypes.data] for a, b in network] + [[0] * 4], "u8"
            )
            for network in arrays
        ]
        if len(self._io) != (size := 3 * joints + 9 + memory_size(self.config)):
            self._io = np.zeros(size)
        self._observation, self._flat, self._command = np.split(self._io, [2 * joints + 8, -joints])
        call = np.array([each.ctypes.data for each in (self._io, constants, *tables)], np.uintp)
        self._kept, self._address = (arrays, tables, constants, call), call.ctypes.data
        self._control = _PROTOTYPE(("control", library))


def _restored(fields: list[Any], memory: np.ndarray, code: int) -> Controller:
    """A copy may come to a machine that has no compiler."""
    controller = compiled(Controller(*fields), warn=True)
    if isinstance(controller, CompiledController):
        controller._flat[:], controller._code = memory, code
    else:
        controller._memory = unflatten(controller.config, memory)
        controller._latched, controller._last = memory[-1], Status(code)
    return controller


def _source(config: PolicyConfig, envelope: Envelope) -> tuple[str, np.ndarray]:
    """The C, and the constants that it reads. Controllers of one kind share the first."""
    bodies, joints, remembered = CTracer(), len(config.torque_limit), memory_size(config) + 1
    argument, body = bodies.argument, bodies.body
    # Its numbers are often equal or zero by chance, and folding those would change the source.
    envelope = map_arrays(bodies.unfolded, envelope)._replace(latency=envelope.latency)
    io, ends = argument("io", 2 * joints + 8 + remembered), np.cumsum([0, joints, joints, 3, 3])
    vectors = [io[start:end] for start, end in itertools.pairwise(ends)]
    observation = Observation._make([*vectors, io[ends[-1]], config.yaw and io[ends[-1] + 1]])
    inputs, holding, code, sensed = before_network(config, envelope, io[-remembered:], observation)
    returning = is_returning(config, observation.time)
    later = argument("sensed", remembered), argument("holding", joints), argument("outputs", joints)
    command, memory = after_network(config, *later)
    source = Template(Path(__file__).with_suffix(".c").read_text()).substitute(
        before=body(inputs=inputs, holding=holding, code=code, sensed=sensed, returning=returning),
        after=body(command=command, memory=memory),
        activation=body(result=silu(argument("(&value)", 1))),
        joints=joints,
        observation=2 * joints + 8,
        memory=remembered,
        inputs=len(inputs),
    )
    return source, np.array(bodies.table.values)
