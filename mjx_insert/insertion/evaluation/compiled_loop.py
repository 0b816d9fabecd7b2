"""The loop of `simulate` as C, traced from the plant's NumPy code, which it matches bit for bit.

It saves about a fifth of the time of scoring, and does not hold the GIL.
"""

import ctypes
import functools
from pathlib import Path
from string import Template

import mujoco
import numpy as np

from mjx_insert.cell.randomization import DISTURBANCE_PARAMETERS, Disturbances
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codegen.compiler import build_library
from mjx_insert.codegen.graph.numpy_tracer import CTracer
from mjx_insert.controller.compiled import CompiledController
from mjx_insert.controller.features import Observation
from mjx_insert.errors import EngineError
from mjx_insert.insertion.evaluation.simulation import Simulation, true_observation
from mjx_insert.insertion.plant.closed_loop import measure
from mjx_insert.insertion.plant.interfaces import ArmState, arm_interface

# Every disturbance is an input of the C, so that a new one needs no change here.
_LAWS = {each.name: each.law for each in DISTURBANCE_PARAMETERS if each.law and each.law.scale}
_PER_STEP = [name for name, law in _LAWS.items() if "steps" in law.shape]
_PER_EPISODE = [name for name in _LAWS if name not in _PER_STEP]


@functools.cache
def c_mujoco() -> ctypes.CDLL:
    """Return the library that MuJoCo's Python bindings have loaded."""
    return ctypes.CDLL(mujoco._functions.__file__)


def can_compile_loop(workcell: Workcell, controller: object) -> bool:
    """Return whether the controller is compiled and fits the cell, and no actuator is fitted."""
    if not isinstance(controller, CompiledController):
        return False
    config = controller.config
    fits = config.joints == len(workcell.home) and (config.pick is None) == (workcell.tray is None)
    return fits and workcell.actuator is None


class CompiledLoop:
    """The compiled loop for all simulations of one cell, built from an example of them."""

    def __init__(self, example: Simulation) -> None:
        source, self._constants = _source(example)
        self._run = build_library(source, "-ffp-contract=off").run

    def run(self, simulation: Simulation, controller: CompiledController) -> bool:
        """Take all steps of a new simulation. Return False if a command or the physics failed."""
        data = simulation.data
        controller.reset()
        entry = controller.entry_point()
        functions = c_mujoco().mj_step, c_mujoco().mj_getState, entry.function
        structures = simulation.holding_model, simulation.released_model, data
        arrays = [
            entry.observation,
            entry.command,
            data.qvel,
            data.ctrl,
            data.qacc_warmstart,
            data.qfrc_gravcomp,
            data.sensordata,
            self._constants,
            np.column_stack(_step_inputs(simulation)),
            simulation.mean_belt_velocity,
            _flatten(_fixed_inputs(simulation)),
            _flatten(list(_carried(simulation.initial_arm_state).values())),
            simulation.states,
            simulation.sensors,
            simulation.commands,
        ]
        arrays = [np.ascontiguousarray(each, float) for each in arrays]
        addresses = [
            *(ctypes.cast(each, ctypes.c_void_p).value for each in functions),
            entry.argument,
            *(each._address for each in structures),
            *(each.ctypes.data for each in arrays),
        ]
        episode = (ctypes.c_void_p * len(addresses))(*addresses)
        code = self._run(episode, simulation.sensors.shape[1])
        if code < 0 or data.warning.number.any():
            return False
        controller.set_status(code)
        return True


def try_compile_loop(example: Simulation) -> CompiledLoop | None:
    """Return the loop, or None where there is no compiler, or no folder for it to write in."""
    try:
        return CompiledLoop(example)
    except (EngineError, OSError, RuntimeError):
        return None


def _step_inputs(simulation: Simulation) -> list[np.ndarray]:
    """Return each control step's belt velocity, time and socket yaw, and then its sensor errors."""
    steps = simulation.workcell.cycle_steps
    times = np.arange(steps) * simulation.workcell.control_step
    yaws = np.full(steps, simulation.episode.target_yaw or 0.0)
    errors = [getattr(simulation.disturbances, name) for name in _PER_STEP]
    return [simulation.belt_velocity[:-1], times, yaws, *errors]


def _fixed_inputs(simulation: Simulation) -> list[np.ndarray | None]:
    """Return the interface's response, any next slot, and then the episode's fixed disturbances."""
    constants = [np.asarray(getattr(simulation.disturbances, name)) for name in _PER_EPISODE]
    return [simulation.initial_arm_state.response, simulation.episode.pick_pos, *constants]


def _carried(state: ArmState) -> dict[str, np.ndarray | None]:
    """Return the fields of the interface's state that one step passes to the next."""
    fields = state._asdict().items()
    return {name: array for name, array in fields if name not in ("acting", "response")}


def _flatten(arrays: list[np.ndarray | None]) -> np.ndarray:
    return np.concatenate([each.reshape(-1) for each in arrays if each is not None])


def _source(example: Simulation) -> tuple[str, np.ndarray]:
    """Return the loop's C, and the table of constants that it reads."""
    workcell = example.workcell
    tracer = CTracer()
    first_step = [each[:1] for each in _step_inputs(example)]
    belt_velocity, time, yaw, *errors = tracer.parts("inputs", *first_step)
    response, pick_pos, *constants = tracer.parts("fixed", *_fixed_inputs(example))
    traced = dict(zip(_PER_STEP + _PER_EPISODE, [*errors, *constants], strict=True))
    disturbances = Disturbances._make((example.disturbances._asdict() | traced).values())
    state = tracer.argument("state", example.states.shape[1])
    truth = true_observation(workcell, state, belt_velocity[0], time[0], yaw[0], pick_pos)
    template = Template(Path(__file__).with_name("compiled_loop.c.in").read_text())
    source = template.substitute(
        measure=_trace_measure(tracer, workcell, disturbances, truth),
        actuate=_trace_actuate(tracer, example, disturbances, response),
        joints=len(workcell.home),
        dofs=workcell.gears.dofs,
        state=len(state),
        substeps=example.substeps,
        steps=workcell.cycle_steps,
        held_steps=workcell.held_steps,
        step_inputs=sum(each.size for each in first_step),
        full_physics=int(mujoco.mjtState.mjSTATE_FULLPHYSICS),
    )
    return source, np.array(tracer.table.values)


def _trace_measure(
    tracer: CTracer, workcell: Workcell, disturbances: Disturbances, truth: Observation
) -> str:
    """Return the body of the C function `measure`."""
    *vectors, time, yaw, pick_pos = measure(workcell, disturbances, truth, 0)
    yaw = yaw[None] if workcell.socket.yaw and yaw is not None else np.zeros(1)
    slot = [] if pick_pos is None else [pick_pos]
    return tracer.body(observation=np.concatenate([*vectors, time[None], yaw, *slot]))


def _trace_actuate(
    tracer: CTracer, example: Simulation, disturbances: Disturbances, response: np.ndarray | None
) -> str:
    """Return the body of the C function `actuate`."""
    workcell = example.workcell
    initial = example.initial_arm_state
    carried = _carried(initial)
    traced = dict(zip(carried, tracer.parts("carried", *carried.values()), strict=True))
    before = type(initial)._make((initial._asdict() | traced | {"response": response}).values())
    command = tracer.argument("command", len(workcell.home))
    gravity = tracer.argument("gravcomp", workcell.gears.dofs)[example.motors]
    # Only a fitted actuator reads the joints' angles and speeds, so the command serves as a
    # placeholder for both.
    controls, after = arm_interface(workcell).step(
        disturbances, before, command, command, command, gravity
    )
    return tracer.body(
        controls=controls if controls.ndim == 2 else np.stack([controls] * example.substeps),
        commands=np.stack([gravity, command, after.acting]),
        carried=_flatten(list(_carried(after).values())),
    )
