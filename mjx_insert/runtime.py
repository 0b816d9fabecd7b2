"""A trained controller in NumPy alone, and the file that holds it."""

import io
import math
import os
import warnings
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from mjx_insert import runs
from mjx_insert.errors import InputError
from mjx_insert.guard import Envelope, Status, check
from mjx_insert.kinematics import Chain
from mjx_insert.memory import memory_size, remember, sense
from mjx_insert.policy import Recall, Wiring, actuate

CONTROLLER_FORMAT = 1
MAX_BYTES = 2**29  # unpacked: above the largest network that a cell file can ask for
MAX_INPUT = 1e6  # far beyond any state in SI units, and far below overflow

Layer = tuple[Float[np.ndarray, "inputs outputs"], Float[np.ndarray, " outputs"]]


@dataclass(eq=False)
class Controller:
    """Computes joint torques from the arm's state and the seat's. See `load_controller`.

    It may remember earlier calls, so each arm needs its own.
    """

    wiring: Wiring
    layers: tuple[Layer, ...]
    """The kernel and bias of each layer."""
    control_step: float
    """How long to hold each torque, in seconds."""
    envelope: Envelope
    _memory: np.ndarray = field(init=False, repr=False)
    _state: np.ndarray | Status = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.reset()

    @property
    def duration(self) -> float:
        """When the bottle is seated, in seconds since the episode began."""
        return float(self.wiring.duration)

    @property
    def delay_steps(self) -> int:
        """Each torque must begin to act exactly this many steps after its state was read."""
        recall = self.wiring.recall
        return 0 if recall is None else len(recall.command_gain) // len(recall.inertia) - 1

    @property
    def status(self) -> Status:
        """Whether the last call was within what the controller was trained on."""
        if isinstance(state := self._state, Status):
            return state
        joints = len(self.wiring.torque_limit)
        parts = state[:joints], state[joints:-7], state[-7:-4], state[-4:-1], state[-1]
        return Status(int(check(self.wiring, self.envelope, *parts)))

    def reset(self) -> None:
        """Begins an episode."""
        self._memory, self._state = np.zeros(memory_size(self.wiring)), Status.OK

    def __call__(
        self,
        qpos: ArrayLike,
        qvel: ArrayLike,
        target_pos: ArrayLike,
        target_vel: ArrayLike,
        time: ArrayLike,
    ) -> Float[np.ndarray, " joints"]:
        """The torque in N m to hold for one control step: within the limits, without gravity.

        It gives a torque for any finite state. Read `status` before you apply it to an arm.

        Args:
            qpos: joint angles in radians.
            qvel: joint speeds in rad/s.
            target_pos: where the seat is now, in metres, in the robot's base frame.
            target_vel: its velocity in m/s.
            time: seconds since the episode began.

        Raises:
            InputError: for a wrong shape, or a value that is not a finite number.
        """
        joints, self._state = self.wiring.torque_limit.shape, Status.BAD_INPUT
        state = (
            _checked("qpos", qpos, joints),
            _checked("qvel", qvel, joints),
            _checked("target_pos", target_pos, (3,)),
            _checked("target_vel", target_vel, (3,)),
            _checked("time", time, ()),
        )
        self._state = np.concatenate(state, axis=None)
        values, memory = sense(self.wiring, self._memory, *state)
        for kernel, bias in self.layers[:-1]:
            half = 0.5 * (values.dot(kernel) + bias)
            values = half + half * np.tanh(half)  # SiLU, in a form that cannot overflow
        kernel, bias = self.layers[-1]
        torque = actuate(self.wiring, values.dot(kernel) + bias)
        self._memory = remember(self.wiring, memory, torque)
        return torque


def load_controller(run: str | os.PathLike[str]) -> Controller:
    """Loads the controller of a run folder or a preset. It imports neither JAX nor MuJoCo.

    It warns if the run's stored evaluation missed the cell's tolerances.

    Raises:
        RunError: if the run is missing, unfinished, damaged or from a later release.
    """
    folder = runs.find_run(run)
    if failures := runs.read_failures(folder):
        message = f"{run} FAILED its cell's tolerances: {'; '.join(failures)}."
        warnings.warn(message, stacklevel=2)
    return read_controller(folder / runs.CONTROLLER)


def read_controller(file: Path) -> Controller:
    """Reads what `save_controller` wrote."""
    try:
        arrays = _read_arrays(file)
        version = int(arrays["format"])
        if version == CONTROLLER_FORMAT:
            return _assemble(arrays)
    except (OSError, ValueError, KeyError, IndexError, TypeError, EOFError, zipfile.BadZipFile):
        raise runs.damaged(file) from None
    raise runs.unknown_format(file, version, CONTROLLER_FORMAT)


def save_controller(controller: Controller, file: Path) -> None:
    """Writes plain named arrays, which `numpy.load` reads without pickles."""
    arrays: dict[str, Any] = controller.wiring._asdict() | {"envelope": controller.envelope}
    for group in ("chain", "recall", "envelope"):
        if (members := arrays.pop(group)) is not None:
            arrays |= {f"{group}_{name}": array for name, array in members._asdict().items()}
    for index, (kernel, bias) in enumerate(controller.layers):
        arrays |= {f"kernel_{index}": kernel, f"bias_{index}": bias}
    content = io.BytesIO()
    np.savez(content, format=CONTROLLER_FORMAT, control_step=controller.control_step, **arrays)
    runs.write_atomically(file, content.getvalue())


def _read_arrays(file: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError("too large")
    with np.load(file, allow_pickle=False) as stored:
        return {name: stored[name].astype(float) for name in stored}


def _assemble(arrays: dict[str, np.ndarray]) -> Controller:
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("not finite")

    def group(kind: Any) -> Any:
        return kind(*(arrays[f"{kind.__name__.lower()}_{name}"] for name in kind._fields))

    chain, recall = group(Chain), group(Recall) if "recall_window" in arrays else None
    depth = sum(name.startswith("kernel_") for name in arrays)
    controller = Controller(
        wiring=Wiring._make([chain, *(arrays[name] for name in Wiring._fields[1:-1]), recall]),
        layers=tuple(
            (arrays[f"kernel_{index}"], arrays[f"bias_{index}"]) for index in range(depth)
        ),
        control_step=float(arrays["control_step"]),
        envelope=group(Envelope),
    )
    # Arrays that do not fit together should fail here, and not with the arm in motion.
    joints, point = np.zeros(len(chain.fixed)), np.zeros(3)
    controller(joints, joints, point, point, 0.0)
    check(controller.wiring, controller.envelope, joints, joints, point, point, np.zeros(()))
    controller.reset()
    return controller


def _checked(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype != np.float64:
            array = array.astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold real numbers, but it is {value!r}.") from None
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, but it has shape {array.shape}.")
    # Written so that NaN fails too.
    if not math.hypot(*array.ravel().tolist()) < MAX_INPUT:
        raise InputError(f"{name} must be finite and in SI units, but it is {array}.")
    return array
