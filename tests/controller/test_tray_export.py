"""A controller with a tray in C, ONNX and Flax, against NumPy."""

import json
import shutil
import subprocess

import jax
import numpy as np
import onnx
import pytest

import mjx_insert
from mjx_insert import InputError, Status
from mjx_insert.cell.snapshot import store_run_cell
from mjx_insert.cell.speed_profile import BeltStop
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.loading import save_controller
from mjx_insert.insertion.training.envelope import unmeasured_controller
from mjx_insert.storage import runs
from tests.controller.support import (
    FORMAT_1,
    FORMAT_2,
    FORMAT_3,
    NAMES,
    STRICT,
    UNTOUCHED,
    CExport,
    OnnxExport,
    closed_loop,
    compile_c,
    nest_on_a_wall,
    run_example,
    stored_calls,
)
from tests.support import FIXTURES, draw

pytestmark = pytest.mark.slow

RUNTIMES = ("c", "c_fast_math", "onnx")


class Guarded:
    """An export with the `status` of a `Controller`."""

    def __init__(self, export):
        self.export = export
        self.reset = export.reset

    def __call__(self, *state):
        command, self.status = self.export.step(*state)
        return command


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return mjx_insert.export("bottling", tmp_path_factory.mktemp("bottling"))[0].parent


@pytest.fixture(scope="module")
def runtimes(exported, tmp_path_factory):
    return {
        "c": CExport(exported, tmp_path_factory.mktemp("c")),
        "c_fast_math": CExport(exported, tmp_path_factory.mktemp("c"), "-O3", "-ffast-math"),
        "onnx": OnnxExport(exported),
    }


@pytest.fixture(scope="module")
def cycles(bottling):
    """Return a steady, a stopping and a restarting episode, with NumPy's calls and commands."""
    workcell = make_workcell(bottling)
    controller = mjx_insert.load_controller("bottling", generated=False)
    found = []
    for index, change in enumerate([0, -1, 1]):
        episode, disturbances = draw(workcell, index)
        stop = BeltStop(*np.array([[change], [0.6], [0.4]]))
        episode = episode._replace(speed_profile=episode.speed_profile._replace(stop=stop))
        calls, commands, _ = closed_loop(workcell, controller, episode, disturbances)
        found.append(((episode, disturbances), calls, commands))
    return workcell, found


@pytest.mark.parametrize("name", RUNTIMES)
def test_an_export_drives_whole_cycles_as_numpy_does(name, runtimes, cycles):
    workcell, episodes = cycles
    for start, _, expected in episodes:
        _, commands, statuses = closed_loop(workcell, Guarded(runtimes[name]), *start)
        assert set(map(int, statuses)) == {Status.OK}
        np.testing.assert_allclose(commands, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("fused", [False, True])
def test_flax_drives_whole_cycles_as_numpy_does(cycles, fused):
    workcell, (_, (start, calls, expected), _) = cycles
    network = mjx_insert.load_flax_controller("bottling")
    step = jax.jit(lambda *inputs: network.step(*inputs, fused=fused))

    def controller(*state):
        command, controller.memory = step(controller.memory, *state)
        return np.asarray(command)

    controller.reset = lambda: setattr(controller, "memory", network.initial_memory())
    controller.status = None
    _, commands, _ = closed_loop(workcell, controller, *start)
    np.testing.assert_allclose(commands, expected, atol=2e-5, rtol=0)
    with pytest.raises(InputError, match="Give pick_pos"):
        network.step(network.initial_memory(), *calls[0][:-1])


@pytest.mark.parametrize(
    ("argument", "change", "expected"),
    [
        ("qpos", [0.05, 0, 0, 0, 0, 0], Status.STATE_OUTSIDE),
        ("target_pos", [0, 0.01, 0], Status.TARGET_OUTSIDE),
        ("target_vel", [0, -0.08, 0], Status.TARGET_OUTSIDE),
        ("pick_pos", [0, 0.035, 0], Status.PICK_OUTSIDE),
    ],
)
def test_the_guards_agree_on_a_fault_in_mid_cycle(runtimes, cycles, argument, change, expected):
    _, ((_, calls, _), *_) = cycles
    faulty = list(calls[80])
    faulty[NAMES.index(argument)] = faulty[NAMES.index(argument)] + change
    reference = mjx_insert.load_controller("bottling")
    for controller in (reference, *map(Guarded, runtimes.values())):
        controller.reset()
        statuses = []
        for call in (*calls[:80], faulty):
            controller(*call)
            statuses.append(controller.status)
        assert statuses == [Status.OK] * 80 + [expected]


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_pick_pos_that_is_no_number_is_refused_and_forgotten(name, runtimes, cycles):
    _, ((_, calls, commands), *_) = cycles
    runtime = runtimes[name]
    runtime.reset()
    runtime.step(*calls[0])
    refused, status = runtime.step(*calls[1][:-1], [0, 0, np.nan])
    assert status == Status.BAD_INPUT
    assert (refused == UNTOUCHED).all()
    np.testing.assert_allclose(runtime(*calls[1]), commands[1], atol=2e-5, rtol=0)


def test_the_header_states_the_tray_and_a_null_pick_pos_is_refused(exported, tmp_path):
    (tmp_path / "main.cpp").write_text("""
#include "controller.h"
static_assert(CONTROLLER_FORMAT == 3 && CONTROLLER_PICKS && CONTROLLER_PICK_OUTSIDE == 6, "");
static_assert(CONTROLLER_GRIP_TIME == 1.6 && CONTROLLER_CYCLE_TIME == 1.7, "");
constexpr float SLOTS[CONTROLLER_SLOTS][3] = CONTROLLER_SLOT_POSITIONS;
static_assert(CONTROLLER_SLOTS == 12 && SLOTS[6][0] == -0.38f && SLOTS[6][1] == -0.07f, "");
int main() {
  controller_state state;
  controller_reset(&state);
  float x[6] = {}, out[6];
  return controller_command_with_pick(&state, x, x, x, x, 0, 0, nullptr, out) != 1 ||
         controller_command_with_pick(&state, x, x, x, x, 0, 0, x, out) != 6 ||
         controller_command_with_pick(&state, x, x, x, x, 0, 0, SLOTS[6], out) != 3;
}
""")
    compile_c("-c", exported / "controller.c", "-o", tmp_path / "controller.o")
    link = ["c++", *STRICT, "-I", exported, "main.cpp", "controller.o", "-o", "main"]
    subprocess.run(link, cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "main"], check=True)
    assert run_example(exported, tmp_path).startswith(b"bottling: a step of 0.01 s, for 1.7 s")


def test_the_model_needs_pick_pos_and_states_the_tray(exported, runtimes):
    onnx.checker.check_model(exported / "controller.onnx", full_check=True)
    metadata = runtimes["onnx"].metadata
    assert runtimes["onnx"].inputs == [*NAMES, "last_targets", "memory"]
    assert [metadata[key] for key in ("format", "grip_time", "cycle_time")] == ["3", "1.6", "1.7"]
    slots = json.loads(metadata["slots"])
    assert (len(slots), slots[6]) == (12, [-0.38, -0.07, 0.14])


@pytest.mark.parametrize("older", [FORMAT_1, FORMAT_2, FIXTURES / "release_8a7ea2c" / "export"])
def test_a_program_that_knows_no_tray_cannot_use_one(exported, runtimes, older, tmp_path):
    shutil.copy(older / "example.c", tmp_path)
    build = ["cc", "-std=c99", "-w", "-fsyntax-only", "-I", exported, tmp_path / "example.c"]
    result = subprocess.run(build, capture_output=True, text=True)
    assert result.returncode
    assert "this_export_needs_controller_command" in result.stderr
    assert not hasattr(runtimes["c"].library, "controller_command")


def test_a_nest_beside_a_wall_exports_in_the_base_frame(bottling, run_copy, tmp_path):
    workcell, policy = nest_on_a_wall(bottling)
    reference = unmeasured_controller(workcell, policy)
    any_state = np.tile(np.repeat([0.0, 1e3], 24), (len(reference.envelope.state), 1))
    reference.envelope = reference.envelope._replace(state=any_state)
    store_run_cell(workcell, run_copy)
    save_controller(reference, run_copy / runs.CONTROLLER)
    (run_copy / "evaluation.json").unlink()  # so that the new weights need not be scored
    mjx_insert.export(run_copy, tmp_path)
    run_example(tmp_path, tmp_path)
    in_onnx = OnnxExport(tmp_path)
    assert json.loads(in_onnx.metadata["slots"]) == [[-0.05, -0.74, 0.64]]
    assert "target_yaw" not in in_onnx.inputs
    _, expected, _ = closed_loop(workcell, reference, *draw(workcell))
    for runtime in (CExport(tmp_path, tmp_path), in_onnx):
        _, commands, statuses = closed_loop(workcell, Guarded(runtime), *draw(workcell))
        assert set(map(int, statuses)) == {Status.OK}
        np.testing.assert_allclose(commands, expected, atol=2e-5, rtol=0)


def test_format_3_still_gives_the_stored_targets_and_statuses(tmp_path):
    for runtime in (CExport(FORMAT_3, tmp_path), OnnxExport(FORMAT_3)):
        for state, targets, status in stored_calls("tray"):
            command, code = runtime.step(*state)
            np.testing.assert_allclose(command, targets, rtol=0, atol=1e-4)
            assert code == status


def test_a_program_for_format_3_builds_against_a_new_export(exported, tmp_path):
    shutil.copy(FORMAT_3 / "example.c", tmp_path)
    subprocess.run(
        ["cc", *STRICT, "-fsyntax-only", "-I", exported, tmp_path / "example.c"], check=True
    )
