"""States for the guard, random networks, and exports behind the interface of a controller."""

import ctypes
import dataclasses
import itertools
import subprocess

import numpy as np
import onnxruntime

import mjx_insert
from mjx_insert import Status
from mjx_insert.controller.loading import save_controller
from mjx_insert.controller.policy import input_size
from mjx_insert.storage import runs
from tests.support import ROOT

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
NAMES = ("qpos", "qvel", "target_pos", "target_vel", "time", "target_yaw")
UNTOUCHED = 0.25  # what a command's buffer holds before each call


def compile_c(*arguments):
    subprocess.run(["cc", "-std=c99", *STRICT, *arguments, "-lm"], check=True)


def run_example(folder, scratch):
    compile_c(folder / "example.c", folder / "controller.c", "-o", scratch / "example")
    return subprocess.run([scratch / "example"], capture_output=True, check=True).stdout


class Exported:
    """An export behind the interface that `score_controller` drives."""

    def __call__(self, *state, **yaw):
        command, status = self.step(*state, *yaw.values())
        assert status != Status.BAD_INPUT
        return command


class CExport(Exported):
    def __init__(self, folder, scratch, *flags):
        compile_c("-O2", *flags, "-fPIC", "-c", folder / "controller.c", "-o", scratch / "c.o")
        # Linked with -ffast-math, a library would change how this whole process rounds.
        compile_c("-shared", scratch / "c.o", "-o", scratch / "c.so")
        self.library = ctypes.CDLL(scratch / "c.so")
        self.state = np.full(99, np.nan, np.float32)
        self.reset()

    def reset(self):
        self.library.controller_reset(self.state.ctypes)

    def step(self, *state):
        arrays = [np.array(each, np.float32).ctypes for each in state[:4]]
        command = np.full(len(state[0]), UNTOUCHED, np.float32)
        call = self.library["controller_command" if state[5:] else "controller_step"]
        scalars = map(ctypes.c_float, state[4:])
        return command, call(self.state.ctypes, *arrays, *scalars, command.ctypes)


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
