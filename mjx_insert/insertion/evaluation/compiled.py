"""The closed loop of an episode as C, traced from the plant's NumPy code. It rounds alike."""

import ctypes
import functools
from pathlib import Path
from string import Template
from typing import Any

import mujoco
import numpy as np

from mjx_insert.cell.randomization import DISTURBANCE_PARAMETERS, Disturbances
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codegen.compiler import command_for, load_library
from mjx_insert.codegen.graph.numpy_tracer import CTracer
from mjx_insert.controller.compiled import CompiledController
from mjx_insert.controller.features import Observation
from mjx_insert.errors import EngineError
from mjx_insert.insertion.evaluation.simulation import Simulation, true_observation
from mjx_insert.insertion.plant.closed_loop import Actuation, actuate, measure

_LAWS = {each.name: each.law for each in DISTURBANCE_PARAMETERS if each.law and each.law.scale}
_NOISE = [name for name, law in _LAWS.items() if "steps" in law.shape]
_FIXED = [name for name in _LAWS if name not in _NOISE]


@functools.cache
def c_mujoco() -> ctypes.CDLL:
    """The library that MuJoCo's Python bindings have loaded."""
    return ctypes.CDLL(mujoco._functions.__file__)


class CompiledLoop:
    """Runs the simulations of one cell, which must have no fitted actuator."""

    def __init__(self, example: Simulation) -> None:
        source, self._constants = _source(example)
        self._run = load_library(source, *command_for(source, "-ffp-contract=off")).run

    def run(self, simulation: Simulation, controller: CompiledController) -> bool:
        """Takes all steps of a new simulation. False if a command or the physics went wrong."""
        data, rest, library = simulation.data, simulation.at_rest, c_mujoco()
        controller.reset()
        function, call, *io = controller.entry_point()
        arrays = [
            *io,
            *(data.qvel, data.ctrl, data.qacc_warmstart, data.qfrc_gravcomp, data.sensordata),
            *(self._constants, np.column_stack(_rows(simulation)), simulation.travel),
            _joined(rest.response, *_fixed(simulation)),
            _joined(rest.pending, rest.servo),
            *(simulation.states, simulation.sensors, simulation.torques),
        ]
        arrays = [np.ascontiguousarray(each, float) for each in arrays]
        functions = library.mj_step, library.mj_getState, function
        addresses = [
            *(ctypes.cast(each, ctypes.c_void_p).value for each in functions),
            call,
            *(each._address for each in (*simulation.models, data)),
            *(each.ctypes.data for each in arrays),
        ]
        episode = (ctypes.c_void_p * len(addresses))(*addresses)
        code = self._run(episode, simulation.sensors.shape[1])
        if code < 0 or data.warning.number.any():
            return False
        controller.set_status(code)
        return True


def compiled_loop(example: Simulation) -> CompiledLoop | None:
    """None where there is no compiler, or no folder for it to write in."""
    try:
        return CompiledLoop(example)
    except (EngineError, OSError, RuntimeError):
        return None


def _rows(simulation: Simulation) -> list[np.ndarray]:
    """What each control step is told beside the state, and then the errors in what it is told."""
    steps = len(simulation.torques)
    times = np.arange(steps) * simulation.workcell.control_step
    yaw = np.full(steps, simulation.episode.target_yaw or 0.0)
    return [
        simulation.belt[:-1],
        times,
        yaw,
        *(getattr(simulation.disturbances, x) for x in _NOISE),
    ]


def _fixed(simulation: Simulation) -> list[np.ndarray]:
    return [np.asarray(getattr(simulation.disturbances, name)) for name in _FIXED]


def _joined(*arrays: np.ndarray | None) -> np.ndarray:
    return np.concatenate([each.ravel() for each in arrays if each is not None])


def _source(example: Simulation) -> tuple[str, np.ndarray]:
    workcell, bodies, rows = example.workcell, CTracer(), _rows(example)
    belt, time, yaw, *noise = bodies.parts("row", *(each[:1] for each in rows))
    response, *fixed = bodies.parts("fixed", example.at_rest.response, *_fixed(example))
    traced = dict(zip(_NOISE + _FIXED, noise + fixed, strict=True))
    disturbances = example.disturbances._replace(**traced)
    state = bodies.argument("state", example.states.shape[1])
    truth = true_observation(workcell, state, belt[0], time[0], yaw[0])
    source = Template(Path(__file__).with_name("episode.c").read_text()).substitute(
        measure=_measure(bodies, workcell, disturbances, truth),
        actuate=_actuate(bodies, example, disturbances, response),
        joints=len(workcell.home),
        dofs=workcell.gears.dofs,
        state=len(state),
        hold=example.hold,
        steps=workcell.cycle_steps,
        held=workcell.held_steps,
        row=sum(each[0].size for each in rows),
        full_state=int(mujoco.mjtState.mjSTATE_FULLPHYSICS),
    )
    return source, np.array(bodies.table.values)


def _measure(
    bodies: CTracer, workcell: Workcell, disturbances: Disturbances, truth: Observation
) -> str:
    *vectors, time, yaw = measure(workcell, disturbances, truth, 0)
    yaw = yaw[None] if workcell.socket.yaw and yaw is not None else np.zeros(1)
    return bodies.body(observation=np.concatenate([*vectors, time[None], yaw]))


def _actuate(
    bodies: CTracer, example: Simulation, disturbances: Disturbances, response: object
) -> str:
    workcell, rest, joints = example.workcell, example.at_rest, len(example.workcell.home)
    pending, servo = bodies.parts("carried", rest.pending, rest.servo)
    command: Any = bodies.argument("command", joints)
    holding: Any = bodies.argument("gravcomp", workcell.gears.dofs)[example.motors]
    before = Actuation(rest.acting, pending, None, servo, response)
    # Only a fitted actuator reads the speeds, for which the command stands in.
    drive, after = actuate(workcell, disturbances, before, command, command, holding)
    carried = [each.reshape(-1) for each in (after.pending, after.servo) if each is not None]
    return bodies.body(
        drive=drive if drive.ndim == 2 else np.stack([drive] * example.hold),
        torques=np.stack([holding, command, after.acting]),
        carried=np.concatenate(carried),
    )
