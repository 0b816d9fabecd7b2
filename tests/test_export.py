import ctypes
import dataclasses
import itertools
import shutil
import subprocess

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import ROOT, cli
from test_guard import CASES

import mjx_insert
from mjx_insert import Status
from mjx_insert.control.loading import save_controller
from mjx_insert.exports.folder import FILES
from mjx_insert.storage import runs

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
FORMAT_1 = ROOT / "tests" / "fixtures" / "export_format_1"
NAMES = ("qpos", "qvel", "target_pos", "target_vel", "time")


def compile_c(*arguments):
    subprocess.run(["cc", "-std=c99", *STRICT, *arguments, "-lm"], check=True)


def run_example(folder, scratch):
    compile_c(folder / "example.c", folder / "controller.c", "-o", scratch / "example")
    return subprocess.run([scratch / "example"], capture_output=True, check=True).stdout


class Exported:
    """Drives an export as `score_controller` drives any controller."""

    def __call__(self, *state):
        torque, status = self.step(*state)
        assert status != Status.BAD_INPUT
        return torque


class InC(Exported):
    def __init__(self, folder, scratch, *flags):
        compile_c("-O2", *flags, "-fPIC", "-c", folder / "controller.c", "-o", scratch / "c.o")
        # Linked with -ffast-math, a library would change how this whole process rounds.
        compile_c("-shared", scratch / "c.o", "-o", scratch / "c.so")
        self.library, self.state = ctypes.CDLL(scratch / "c.so"), np.full(64, np.nan, np.float32)
        self.reset()

    def reset(self):
        self.library.controller_reset(self.state.ctypes)

    def step(self, *state):
        arrays = [np.array(each, np.float32).ctypes for each in state[:4]]
        torque, time = np.ones(len(state[0]), np.float32), ctypes.c_float(state[4])
        return torque, self.library.controller_step(self.state.ctypes, *arrays, time, torque.ctypes)


class InOnnx(Exported):
    def __init__(self, folder):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(folder / "controller.onnx", options)
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.reset()

    def reset(self):
        self.memory = np.zeros(self.session.get_inputs()[-1].shape, np.float32)

    def step(self, *state):
        feed = {name: np.array(each, np.float32) for name, each in zip(NAMES, state, strict=True)}
        torque, status, self.memory = self.session.run(
            ["torque", "status", "next_memory"], feed | {"memory": self.memory}
        )
        return torque, status


def replace_network(run, hidden_units, scale=1.0, **wiring):
    old, random = mjx_insert.load_controller(run), np.random.default_rng(0)
    widths = (len(old.layers[0][0]), *hidden_units, len(old.wiring.torque_limit))
    layers = tuple(
        (scale * random.normal(size=shape) / shape[0] ** 0.5, random.normal(size=shape[1]) / 4)
        for shape in itertools.pairwise(widths)
    )
    new = dataclasses.replace(old, layers=layers, wiring=old.wiring._replace(**wiring))
    save_controller(new, run / runs.CONTROLLER)
    return new


def random_states(cell, count):
    random = np.random.default_rng(1)
    for _ in range(count):
        qpos, qvel = cell.home + random.normal(size=6) / 4, random.normal(size=6)
        seat = np.array(cell.socket.position_mm) / 1000 + random.normal(size=3) / 20
        yield [qpos, qvel, seat, random.normal(size=3) / 10, random.uniform(0, 2 * cell.duration)]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "new" / "folder"
    result = cli("export", "conveyor", "--out", folder)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [f"Wrote {folder / name}" for name in FILES]
    return folder


@pytest.fixture(scope="module")
def runtimes(exported, tmp_path_factory):
    return {
        "c": InC(exported, tmp_path_factory.mktemp("c")),
        "c_fast_math": InC(exported, tmp_path_factory.mktemp("c"), "-O3", "-ffast-math"),
        "onnx": InOnnx(exported),
    }


@pytest.fixture(scope="module")
def flax():
    network = mjx_insert.load_flax_controller("conveyor")
    jitted = jax.jit(lambda *state: network(*state))

    def controller(*state):
        return np.asarray(jitted(*state))

    controller.reset = lambda: None
    return controller


@pytest.mark.parametrize("name", ["c", "c_fast_math", "onnx"])
def test_an_export_seats_bottles_as_flax_does(name, runtimes, flax, cell):
    def compared(*state):
        torque = runtimes[name](*state)
        np.testing.assert_allclose(torque, flax(*state), atol=0.02)
        return torque

    compared.reset = runtimes[name].reset
    ours, theirs = (mjx_insert.score_controller(cell, c, episodes=8) for c in (compared, flax))
    assert ours.passed
    np.testing.assert_allclose(ours.figures.error_mm, theirs.figures.error_mm, atol=0.002)


@pytest.mark.parametrize("name", ["c", "c_fast_math", "onnx"])
def test_an_export_has_the_guard(name, runtimes):
    assert [runtimes[name].step(*state)[1] for state, _ in CASES] == [code for _, code in CASES]


def test_an_export_remembers_as_numpy_does_and_forgets_a_refused_call(tmp_path):
    mjx_insert.export("line", tmp_path)
    run_example(tmp_path, tmp_path)
    reference, cell = mjx_insert.load_controller("line"), mjx_insert.load_cell("line")
    for runtime in (InC(tmp_path, tmp_path), InOnnx(tmp_path)):

        def compared(*state, runtime=runtime):
            assert runtime.step(*state[:4], np.nan)[1] == Status.BAD_INPUT
            torque, status = runtime.step(*state)
            np.testing.assert_allclose(torque, reference(*state), atol=0.1)
            assert status == Status.OK
            return torque

        compared.reset = lambda runtime=runtime: (runtime.reset(), reference.reset())
        assert mjx_insert.score_controller(cell, compared, episodes=3).passed


@pytest.mark.parametrize("hidden_units", [(1,), (256,), (7, 33, 16)])
def test_other_networks_export(hidden_units, run_copy, cell, tmp_path):
    reference = replace_network(run_copy, hidden_units)
    mjx_insert.export(run_copy, tmp_path)
    for runtime in (InC(tmp_path, tmp_path), InOnnx(tmp_path)):
        for state in random_states(cell, 50):
            np.testing.assert_allclose(runtime(*state), reference(*state), atol=0.01)


def test_a_saturated_torque_stays_within_a_limit_that_float32_rounds_up(run_copy, cell, tmp_path):
    replace_network(run_copy, (8,), scale=100.0, torque_limit=np.full(6, 28.1))
    mjx_insert.export(run_copy, tmp_path)
    for runtime in (InC(tmp_path, tmp_path), InOnnx(tmp_path)):
        peak = np.abs([runtime(*state) for state in random_states(cell, 20)]).max()
        assert 28.0999 < float(peak) <= 28.1


@pytest.mark.parametrize("name", ["c", "c_fast_math", "onnx"])
def test_any_unsound_number_is_refused(name, runtimes, cell):
    runtime, (sound,) = runtimes[name], random_states(cell, 1)
    before = runtime(*sound)
    for slot, bad in itertools.product(range(19), [np.nan, np.inf, -np.inf, 1e6, -1e30]):
        flat = np.hstack(sound)
        flat[slot] = bad
        torque, status = runtime.step(*np.split(flat[:-1], [6, 12, 15]), flat[-1])
        assert status == 1
        np.testing.assert_array_equal(torque, np.nan if name == "onnx" else 0.0)
    np.testing.assert_array_equal(runtime(*sound), before)


def test_damaged_memory_is_refused_until_a_reset(runtimes, cell):
    (state,) = random_states(cell, 1)
    runtimes["c"].state[0] = runtimes["onnx"].memory[0] = np.nan
    for runtime in (runtimes["c"], runtimes["onnx"]):
        assert runtime.step(*state)[1] == 1
        runtime.reset()
        assert runtime.step(*state)[1] != 1


def test_a_network_that_overflows_is_refused(run_copy, cell, tmp_path):
    replace_network(run_copy, (8, 8), scale=1e20)
    mjx_insert.export(run_copy, tmp_path)
    for runtime in (InC(tmp_path, tmp_path), InOnnx(tmp_path)):
        assert runtime.step(*next(random_states(cell, 1)))[1] == 1


def test_the_header_serves_cpp_and_null_pointers_are_refused(exported, tmp_path):
    (tmp_path / "main.cpp").write_text("""
#include "controller.h"
static_assert(CONTROLLER_FORMAT == 1 && CONTROLLER_JOINTS == 6, "");
int main() {
  controller_state state;
  controller_reset(&state);
  float x[6] = {}, torque[6] = {1};
  return CONTROLLER_CONTROL_STEP != 0.01 || CONTROLLER_DURATION != 0.3 ||
         controller_step(&state, x, x, x, x, 0, torque) != CONTROLLER_TARGET_OUTSIDE ||
         controller_step(&state, x, x, x, x, 0, nullptr) != CONTROLLER_BAD_INPUT ||
         controller_step(&state, x, nullptr, x, x, 0, torque) != CONTROLLER_BAD_INPUT ||
         controller_step(nullptr, x, x, x, x, 0, torque) != CONTROLLER_BAD_INPUT || torque[0] != 0;
}
""")
    compile_c("-c", exported / "controller.c", "-o", tmp_path / "controller.o")
    link = ["c++", *STRICT, "-I", exported, "main.cpp", "controller.o", "-o", "main"]
    subprocess.run(link, cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "main"], check=True)


def test_the_model_is_valid_and_states_its_timing(exported, runtimes):
    onnx.checker.check_model(exported / "controller.onnx", full_check=True)
    expected = {"format": "1", "name": "conveyor", "control_step": "0.01", "duration": "0.3"}
    assert runtimes["onnx"].metadata == expected | {"delay_steps": "0"}


def test_the_example_prints_a_run_s_name_as_text(run_copy, tmp_path):
    name = 'a"; *\\ ??) %s $name\n#error é7'
    mjx_insert.export(run_copy.rename(tmp_path / name), tmp_path)
    assert run_example(tmp_path, tmp_path).startswith(f"{name}: a step of 0.01 s".encode())
    assert InOnnx(tmp_path).metadata["name"] == name


def test_an_earlier_export_is_replaced_and_other_files_stay(exported, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "out")
    (folder / "notes.txt").write_text("mine")
    with jax.enable_x64(True):  # the caller's precision must not reach the files
        assert mjx_insert.export("conveyor", folder) == [folder / name for name in FILES]
    assert contents(folder) == contents(exported) | {"notes.txt": b"mine"}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("edited", [False, True])
def test_a_foreign_or_edited_file_stops_the_whole_export(name, edited, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "out")
    (folder / name).write_bytes((folder / name).read_bytes() * edited + b"/* mine */")
    before = contents(folder)
    with pytest.raises(mjx_insert.InputError, match=f"holds {name}, which"):
        mjx_insert.export("conveyor", folder)
    assert contents(folder) == before


@pytest.mark.parametrize("out", ["file", "file/below", "link", "x" * 300, "nul\0", "holder"])
def test_an_impossible_destination_is_bad_input(out, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("nowhere")
    (tmp_path / "holder" / "controller.c").mkdir(parents=True)
    with pytest.raises(mjx_insert.InputError, match="another folder"):
        mjx_insert.export("conveyor", tmp_path / out)
    assert len(list(tmp_path.rglob("*"))) == 4


def test_a_bad_run_writes_nothing(run_copy, tmp_path):
    replace_network(run_copy, (4,), scale=1e50)
    with pytest.raises(mjx_insert.RunError, match="damaged"):
        mjx_insert.export(run_copy, tmp_path / "out")
    result = cli("export", tmp_path / "absent", "--out", tmp_path / "out")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert not (tmp_path / "out").exists()


def test_format_1_still_runs(cell, tmp_path):
    assert run_example(FORMAT_1, tmp_path).startswith(b"tiny: ")
    in_c, in_onnx = InC(FORMAT_1, tmp_path), InOnnx(FORMAT_1)
    for state in random_states(cell, 5):
        np.testing.assert_allclose(in_onnx(*state), in_c(*state), atol=0.01)


def test_a_program_for_format_1_builds_against_a_new_export(exported, tmp_path):
    shutil.copy(FORMAT_1 / "example.c", tmp_path)
    compile_c(
        "-I", exported, tmp_path / "example.c", exported / "controller.c", "-o", tmp_path / "a"
    )
    # It exits with 1, since it expects the tiny network's torque.
    assert b"joint 5" in subprocess.run([tmp_path / "a"], capture_output=True).stdout
