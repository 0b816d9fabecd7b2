"""States for the guard, random networks, and exports behind the interface of a controller."""

import ctypes
import dataclasses
import itertools
import subprocess

import numpy as np
import onnxruntime

import mjx_insert
from mjx_insert import Status
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.controller.loading import save_controller
from mjx_insert.controller.policy import Policy, input_size
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.storage import runs
from tests.support import ROOT, Scripted, variant

HOME = np.radians([0, -90, 90, -90, -90, 0])
REST = np.zeros(6)
SEAT = np.array([-0.6, -0.133, 0.17])
BELT = np.array([0, 0.2, 0])
GUARD_CASES = [
    ((HOME, REST, SEAT, BELT, 0.0), Status.OK),
    ((HOME + np.radians([0, 0, 0, 0, 0, 20]), REST, SEAT, BELT, 0.0), Status.STATE_OUTSIDE),
    ((HOME + np.radians(4.5), REST, SEAT, BELT, 0.0), Status.STATE_OUTSIDE),
    ((HOME, REST + 0.5, SEAT, BELT, 0.0), Status.STATE_OUTSIDE),
    ((HOME, REST, SEAT + 0.29 * BELT, BELT, 0.29), Status.STATE_OUTSIDE),  # it never moved
    ((HOME, REST, SEAT + np.array([0.06, 0, 0]), BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT + np.array([0, 0, 0.005]), BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, 1000 * SEAT, BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, 2 * BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, -BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, np.array([0.05, 0.2, 0]), 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, BELT, 0.31), Status.PAST_HORIZON),
    ((HOME, REST, SEAT, BELT, -0.01), Status.PAST_HORIZON),
]


FILES = ("controller.h", "controller.c", "example.c", "controller.onnx")
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
FORMAT_1 = ROOT / "tests" / "fixtures" / "export_format_1"
FORMAT_2 = FORMAT_1.with_name("export_format_2")
FORMAT_3 = FORMAT_1.with_name("export_format_3")
NAMES = ("qpos", "qvel", "target_pos", "target_vel", "time", "target_yaw", "pick_pos")
C_FUNCTIONS = {5: "controller_step", 6: "controller_command", 7: "controller_command_with_pick"}
UNTOUCHED = 0.25  # what a command's buffer holds before each call


def compile_c(*arguments):
    subprocess.run(["cc", "-std=c99", *STRICT, *arguments, "-lm"], check=True)


def run_example(folder, scratch):
    compile_c(folder / "example.c", folder / "controller.c", "-o", scratch / "example")
    return subprocess.run([scratch / "example"], capture_output=True, check=True).stdout


class Exported:
    """An export behind the interface that `score_controller` drives."""

    def __call__(self, *state, **keywords):
        command, status = self.step(*state, *keywords.values())
        assert status != Status.BAD_INPUT
        return command


class CExport(Exported):
    def __init__(self, folder, scratch, *flags):
        compile_c("-O2", *flags, "-fPIC", "-c", folder / "controller.c", "-o", scratch / "c.o")
        # Linked with -ffast-math, a library would change how this whole process rounds.
        compile_c("-shared", scratch / "c.o", "-o", scratch / "c.so")
        self.library = ctypes.CDLL(scratch / "c.so")
        self.state = np.full(200, np.nan, np.float32)
        self.reset()

    def reset(self):
        self.library.controller_reset(self.state.ctypes)

    def step(self, *state):
        arrays = [np.array(each, np.float32).ctypes for each in state[:4]]
        command = np.full(len(state[0]), UNTOUCHED, np.float32)
        call = self.library[C_FUNCTIONS[len(state)]]
        scalars = map(ctypes.c_float, state[4:6])
        pick_pos = [np.array(each, np.float32).ctypes for each in state[6:]]
        return command, call(self.state.ctypes, *arrays, *scalars, *pick_pos, command.ctypes)


class OnnxExport(Exported):
    def __init__(self, folder):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(folder / "controller.onnx", options)
        self.inputs = [each.name for each in self.session.get_inputs()]
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.reset()

    def reset(self):
        self.memory = np.zeros(self.session.get_inputs()[-1].shape, np.float32)

    def step(self, *state):
        known = dict(zip(NAMES, state, strict=False), memory=self.memory)
        known["last_targets"] = np.full(len(state[0]), UNTOUCHED)
        feed = {name: np.array(known[name], np.float32) for name in self.inputs}
        command, status, self.memory = self.session.run(None, feed)
        return command, status


def closed_loop(workcell, controller, episode, disturbances):
    """Return the arguments, the command and the status of each call in one simulated episode."""
    commands = []
    statuses = []

    def command(step):
        commands.append(controller(*spy.told[step]))
        statuses.append(controller.status)
        return commands[-1]

    spy = Scripted(command)
    controller.reset()
    simulate(workcell, scoring_model(workcell), spy, episode, disturbances)
    return spy.told, np.array(commands), statuses


def nest_on_a_wall(bottling):
    """Return a slow cell with one slot, a round bottle and a stationary socket, and its plan."""
    workcell = variant(
        bottling,
        robot={"mount": "wall", "home_deg": [90, -90, 90, -180, -90, -70]},
        bottle={"size_mm": None, "corner_radius_mm": None, "diameter_mm": 40},
        pick={"position_mm": [-50, -740, 640], "slots": [1, 1], "yaw_deg": None},
        socket={"position_mm": [150, -760, 640], "spread_mm": [20, 0, 10], "yaw_deg": None},
        motion={"steps": 60, "step_ms": 20},
        cycle={"return_ms": 900},
        conveyor=None,
    )
    config = make_config(workcell)
    layers = random_network(config, (4,), scale=0.01)
    layers = [(kernel, 0 * bias) for kernel, bias in layers]
    return workcell, Policy(config, layers, layers)


def stored_calls(kind):
    """Yield the arguments, the command and the status of each call of a controller of format 3."""
    with np.load(FORMAT_3.with_name("controller_format_3") / "calls.npz") as stored:
        for row in stored[kind]:
            *state, (time, yaw), pick_pos, command, (status,) = np.split(
                row, [6, 12, 15, 18, 20, 23, 29]
            )
            yield (*state, time, yaw, pick_pos), command, status


def random_network(config, hidden_units, scale=1.0):
    random = np.random.default_rng(0)
    return tuple(
        (scale * random.normal(size=shape) / shape[0] ** 0.5, random.normal(size=shape[1]) / 4)
        for shape in itertools.pairwise((input_size(config), *hidden_units, 6))
    )


def replace_network(run, hidden_units, scale=1.0, **config):
    old = mjx_insert.load_controller(run)
    layers = random_network(old.config, hidden_units, scale)
    new = dataclasses.replace(old, layers=layers, config=old.config._replace(**config))
    save_controller(new, run / runs.CONTROLLER)
    return new
