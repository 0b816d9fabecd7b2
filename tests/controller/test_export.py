"""The exported C and ONNX controllers, against NumPy and Flax."""

import itertools
import shutil
import subprocess

import jax
import numpy as np
import onnx
import pytest

import mjx_insert
from mjx_insert import Status
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.snapshot import store_run_cell
from mjx_insert.controller.guard import Envelope
from mjx_insert.controller.loading import save_controller
from mjx_insert.geometry.kinematics import forward_kinematics, gravity_torque
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.storage import runs
from tests.controller.support import (
    FORMAT_1,
    FORMAT_2,
    GUARD_CASES,
    NAMES,
    STRICT,
    UNTOUCHED,
    CExport,
    OnnxExport,
    compile_c,
    random_network,
    replace_network,
    run_example,
)
from tests.support import FIXTURES, factory_calls, variant

RUNTIMES = ("c", "c_fast_math", "onnx")


def build_runtimes(folder, scratch):
    return {
        "c": CExport(folder, scratch.mktemp("c")),
        "c_fast_math": CExport(folder, scratch.mktemp("c"), "-O3", "-ffast-math"),
        "onnx": OnnxExport(folder),
    }


def store_untrained(run, workcell, scale=1.0):
    """Overwrite the run with another cell, random weights and a guard that checks only the seat."""
    config = make_config(workcell)
    socket = workcell.socket
    target = np.array([[*socket.position, 0, 0, 0], [*socket.spread + 0.01, 1, 0.01, 0.01]])
    state = np.tile(np.repeat([0.0, 1e3], 15), (2, 1))
    envelope = Envelope(np.zeros(1), state, target, workcell.belt.axes, yaw=np.array(1.0))
    first, second = (random_network(config, units, scale) for units in [(8,), (20, 5)])
    controller = mjx_insert.Controller(
        config, first, workcell.control_step, envelope, second if config.cycle else ()
    )
    store_run_cell(workcell, run)
    save_controller(controller, run / runs.CONTROLLER)
    return controller


def random_states(cell, count):
    random = np.random.default_rng(1)
    for _ in range(count):
        qpos = cell.home + random.normal(size=6) / 4
        qvel = random.normal(size=6)
        seat = np.array(cell.socket.position_mm) / 1000 + random.normal(size=3) / 20
        yield [qpos, qvel, seat, random.normal(size=3) / 10, random.uniform(0, 2 * cell.duration)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    header, *_ = mjx_insert.export("conveyor", tmp_path_factory.mktemp("conveyor"))
    return header.parent


@pytest.fixture(scope="module")
def runtimes(exported, tmp_path_factory):
    return build_runtimes(exported, tmp_path_factory)


@pytest.fixture(scope="module")
def factory_export(tmp_path_factory):
    return mjx_insert.export("factory", tmp_path_factory.mktemp("factory"))[0].parent


@pytest.fixture(scope="module")
def factory_runtimes(factory_export, tmp_path_factory):
    return build_runtimes(factory_export, tmp_path_factory)


@pytest.fixture(scope="module")
def cycles():
    """Return NumPy's score on `factory`, and the arguments and the command of each of its calls."""
    controller = mjx_insert.load_controller("factory")
    states = []
    commands = []

    def recorded(*state, target_yaw):
        states.append((*state, target_yaw))
        commands.append(controller(*state, target_yaw))
        return commands[-1]

    recorded.reset = controller.reset
    score = mjx_insert.score_controller(mjx_insert.load_cell("factory"), recorded, episodes=3)
    return score, states, commands


@pytest.fixture(scope="module")
def flax():
    network = mjx_insert.load_flax_controller("conveyor")
    jitted = jax.jit(lambda *state: network(*state))

    def controller(*state):
        return np.asarray(jitted(*state))

    controller.reset = lambda: None
    return controller


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNTIMES)
def test_an_export_seats_bottles_as_flax_does(name, runtimes, flax, cell):
    def compared(*state):
        torque = runtimes[name](*state)
        np.testing.assert_allclose(torque, flax(*state), atol=0.02)
        return torque

    compared.reset = runtimes[name].reset
    ours, theirs = (mjx_insert.score_controller(cell, c, episodes=8) for c in (compared, flax))
    assert ours.passed
    np.testing.assert_allclose(ours.figures.error_mm, theirs.figures.error_mm, atol=0.002)


@pytest.mark.parametrize("name", RUNTIMES)
def test_an_export_has_the_guard(name, runtimes):
    assert [runtimes[name].step(*state)[1] for state, _ in GUARD_CASES] == [
        code for _, code in GUARD_CASES
    ]


@pytest.mark.slow
def test_an_export_remembers_as_numpy_does_and_forgets_a_refused_call(tmp_path):
    mjx_insert.export("line", tmp_path)
    run_example(tmp_path, tmp_path)
    reference = mjx_insert.load_controller("line")
    cell = mjx_insert.load_cell("line")
    for runtime in (CExport(tmp_path, tmp_path), OnnxExport(tmp_path)):

        def compared(*state, runtime=runtime):
            assert runtime.step(*state[:4], np.nan)[1] == Status.BAD_INPUT
            torque, status = runtime.step(*state)
            np.testing.assert_allclose(torque, reference(*state), atol=0.1)
            assert status == Status.OK
            return torque

        compared.reset = lambda runtime=runtime: (runtime.reset(), reference.reset())
        assert mjx_insert.score_controller(cell, compared, episodes=3).passed


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNTIMES)
def test_an_export_drives_whole_cycles_as_numpy_does(name, factory_runtimes, cycles):
    (expected, _, expected_commands) = cycles
    runtime = factory_runtimes[name]
    commands = []

    def guarded(*state, target_yaw):
        refused, status = runtime.step(*state, np.nan)
        assert status == Status.BAD_INPUT
        assert (refused == UNTOUCHED).all()
        command, status = runtime.step(*state, target_yaw)
        assert status == Status.OK
        commands.append(command)
        return command

    guarded.reset = runtime.reset
    score = mjx_insert.score_controller(expected.workcell.cell, guarded, episodes=3)
    assert score.passed
    assert score.figures.complete.all()
    np.testing.assert_allclose(commands, expected_commands, atol=2e-5, rtol=0)
    np.testing.assert_allclose(score.figures.error_mm, expected.figures.error_mm, atol=0.005)


@pytest.mark.slow
def test_flax_drives_whole_cycles_as_numpy_does(cycles):
    network = mjx_insert.load_flax_controller("factory")
    (expected, _, expected_commands) = cycles
    step = jax.jit(lambda *state, **yaw: network.step(*state, **yaw))
    commands = []

    def controller(*state, target_yaw):
        command, controller.memory = step(controller.memory, *state, target_yaw=target_yaw)
        commands.append(np.asarray(command))
        return commands[-1]

    controller.reset = lambda: setattr(controller, "memory", network.initial_memory())
    mjx_insert.score_controller(expected.workcell.cell, controller, episodes=1)
    np.testing.assert_allclose(commands, expected_commands[: len(commands)], atol=2e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("braking", "turn", "late", "worst"),
    [
        (0, 0, 0, Status.OK),
        (0, np.pi, 0, Status.OK),  # the same pose, for an oval bottle
        (0.5, 0, 0, Status.TARGET_OUTSIDE),
        (0, np.pi / 2, 0, Status.TARGET_OUTSIDE),
        (0, 0, 0.01, Status.OUT_OF_STEP),  # a step late, but not yet past the horizon
        (0, 0, 0.02, Status.PAST_HORIZON),
    ],
)
def test_the_guards_agree_through_a_cycle(braking, turn, late, worst, factory_runtimes, cycles):
    reference = mjx_insert.load_controller("factory")
    codes = []
    _, calls, _ = cycles
    states = calls[: len(calls) // 3]
    *vectors, time, yaw = states[-1]
    states[-1] = (*vectors, time + late, yaw)
    for runtime in factory_runtimes.values():
        runtime.reset()
    for qpos, qvel, seat, belt, time, yaw in states:
        state = qpos, qvel, seat, belt - [0, braking * time, 0], time, yaw + turn
        reference(*state)
        codes.append(reference.status)
        assert [each.step(*state)[1] for each in factory_runtimes.values()] == [codes[-1]] * 3
    assert max(codes) == worst


@pytest.mark.parametrize("name", RUNTIMES)
def test_an_ideal_export_notices_a_change_of_speed_within_the_belts_range(name, runtimes):
    runtime = runtimes[name]
    ((qpos, qvel, seat, belt, _), _) = GUARD_CASES[0]
    faster = qpos, qvel, seat, 1.2 * belt, 0.01
    runtime.reset()
    assert runtime.step(*faster)[1] == Status.OK
    runtime.step(qpos, qvel, seat, belt, 0.0)
    assert runtime.step(*faster)[1] == Status.TARGET_OUTSIDE


# The changes to `conveyor`, and whether the export takes torques with no yaw.
KINDS = {
    "position": ({"robot": {"interface": "position"}}, False),
    "yaw": (
        {"bottle": {"diameter_mm": None, "size_mm": [62, 38]}, "socket": {"yaw_deg": [40, 100]}},
        False,
    ),
    "wall_cycle": (
        {
            "robot": {"mount": "wall", "home_deg": [0, -90, 90, 0, 0, 0]},
            "socket": {"position_mm": [-450, -650, 500], "spread_mm": [30, 0, 30]},
            "conveyor": {"direction": [0, 0, 1]},
            "cycle": {"release_ms": 50, "return_ms": 300},
        },
        True,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_controller_exports(kind, cell, run_copy, tmp_path):
    tables, is_plain = KINDS[kind]
    workcell = variant(cell, **tables)
    reference = store_untrained(run_copy, workcell, scale=0.3)
    mjx_insert.export(run_copy, tmp_path)
    run_example(tmp_path, tmp_path)
    in_c = CExport(tmp_path, tmp_path)
    in_onnx = OnnxExport(tmp_path)
    assert in_onnx.metadata["format"] == "2"
    assert hasattr(in_c.library, "controller_step") == is_plain
    assert (in_onnx.inputs == [*NAMES[:5], "memory"]) == is_plain
    assert ("target_yaw" in in_onnx.inputs) == (kind == "yaw")

    start = sample_episodes(workcell, 1, 0).pick(0)
    random = np.random.default_rng(2)
    yaw = start.target_yaw or np.nan  # an ignored yaw may be anything
    servo = reference.config.servo
    for time in np.linspace(0, reference.cycle_time, workcell.cycle_steps + 1 if servo else 9):
        seat = start.target_at(time) @ workcell.mount, start.target_vel @ workcell.mount
        state = start.qpos + random.normal(size=6) / 50, random.normal(size=6) / 9, *seat, time, yaw
        expected = reference(*state)
        for command, status in (in_c.step(*state), in_onnx.step(*state)):
            np.testing.assert_allclose(command, expected, atol=1e-5 if servo else 0.01)
            assert status == reference.status == Status.OK


@pytest.mark.slow
def test_a_saturated_torque_leaves_room_for_gravity(cell, workcell, run_copy, tmp_path):
    config = store_untrained(run_copy, workcell, scale=100.0).config
    mjx_insert.export(run_copy, tmp_path)
    states = list(random_states(cell, 20))
    frames = forward_kinematics(config.chain, np.array([state[0] for state in states]))
    holding = gravity_torque(config.gravity.weights, frames)
    for runtime in (CExport(tmp_path, tmp_path), OnnxExport(tmp_path)):
        peak = abs([runtime(*state) for state in states] + holding).max(0)
        np.testing.assert_allclose(peak, config.gravity.limit, atol=1e-3)
        assert (peak <= config.torque_limit).all()


@pytest.mark.slow
def test_joint_targets_stay_within_a_range_that_float32_rounds_outward(cell, run_copy, tmp_path):
    old = store_untrained(run_copy, variant(cell, **KINDS["position"][0]))
    joint_range = np.outer([-0.1, 0.1], np.ones(6))
    replace_network(run_copy, (8,), servo=old.config.servo._replace(joint_range=joint_range))
    mjx_insert.export(run_copy, tmp_path)
    for runtime in (CExport(tmp_path, tmp_path), OnnxExport(tmp_path)):
        targets = runtime(*next(random_states(cell, 1)), target_yaw=0.0).astype(float)
        assert -0.1 <= targets.min() < -0.09999
        assert 0.09999 < targets.max() <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_export_notices_calls_at_the_wrong_rate(factory, factory_runtimes, runtime):
    exported = factory_runtimes[runtime]
    state = ([0] * 6, [-0.59, -0.18, 0.14], [0, 0.2, 0])
    exported.reset()
    statuses = [exported.step(factory.home, *state, time, 1.2)[1] for time in (0, 0.01, 0.012)]
    assert statuses == [Status.OK, Status.OK, Status.OUT_OF_STEP]


@pytest.mark.slow
def test_a_program_for_torques_cannot_use_joint_targets(factory_export, factory_runtimes, tmp_path):
    shutil.copy(FORMAT_1 / "example.c", tmp_path)
    build = ["cc", "-std=c99", "-w", "-fsyntax-only", "-I", factory_export, tmp_path / "example.c"]
    result = subprocess.run(build, capture_output=True, text=True)
    assert result.returncode
    assert "needs_controller_command" in result.stderr
    outputs = [each.name for each in factory_runtimes["onnx"].session.get_outputs()]
    assert outputs == ["joint_targets", "status", "next_memory"]


@pytest.mark.slow
def test_an_export_of_a_cycle_states_its_interface(factory_export, factory_runtimes, tmp_path):
    controller = mjx_insert.load_controller("factory")
    metadata = factory_runtimes["onnx"].metadata
    onnx.checker.check_model(factory_export / "controller.onnx", full_check=True)
    assert (metadata["format"], metadata["interface"]) == ("2", "position")
    assert float(metadata["release_time"]) == controller.release_time > controller.duration
    assert float(metadata["cycle_time"]) == controller.cycle_time > controller.release_time
    (tmp_path / "macros.cpp").write_text(f"""
#include "controller.h"
#if CONTROLLER_FORMAT != 2 || CONTROLLER_INTERFACE != CONTROLLER_INTERFACE_POSITION
#error
#endif
static_assert(CONTROLLER_READS_YAW && CONTROLLER_CYCLE_TIME == {controller.cycle_time}, "");
static_assert(CONTROLLER_RELEASE_TIME == {controller.release_time}, "");
""")
    check = ["c++", *STRICT, "-fsyntax-only", "-I", factory_export, tmp_path / "macros.cpp"]
    subprocess.run(check, check=True)
    assert b" rad, expected" in run_example(factory_export, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("hidden_units", [(1,), (256,), (7, 33, 16)])
def test_other_networks_export(hidden_units, run_copy, cell, tmp_path):
    reference = replace_network(run_copy, hidden_units)
    mjx_insert.export(run_copy, tmp_path)
    for runtime in (CExport(tmp_path, tmp_path), OnnxExport(tmp_path)):
        for state in random_states(cell, 50):
            np.testing.assert_allclose(runtime(*state), reference(*state), atol=0.01)


@pytest.mark.slow
def test_a_saturated_torque_stays_within_a_limit_that_float32_rounds_up(run_copy, cell, tmp_path):
    replace_network(run_copy, (8,), scale=100.0, torque_limit=np.full(6, 28.1))
    mjx_insert.export(run_copy, tmp_path)
    for runtime in (CExport(tmp_path, tmp_path), OnnxExport(tmp_path)):
        peak = np.abs([runtime(*state) for state in random_states(cell, 20)]).max()
        assert 28.0999 < float(peak) <= 28.1


@pytest.mark.parametrize("name", RUNTIMES)
def test_any_unsound_number_is_refused(name, runtimes, cell):
    runtime = runtimes[name]
    (sound,) = random_states(cell, 1)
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


@pytest.mark.slow
def test_a_network_that_overflows_is_refused(run_copy, cell, tmp_path):
    replace_network(run_copy, (8, 8), scale=1e20)
    mjx_insert.export(run_copy, tmp_path)
    for runtime in (CExport(tmp_path, tmp_path), OnnxExport(tmp_path)):
        assert runtime.step(*next(random_states(cell, 1)))[1] == 1


@pytest.mark.slow
def test_the_header_serves_cpp_and_null_pointers_are_refused(exported, tmp_path):
    (tmp_path / "main.cpp").write_text("""
#include "controller.h"
static_assert(CONTROLLER_FORMAT == 2 && CONTROLLER_JOINTS == 6, "");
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
    expected = {"format": "2", "name": "conveyor", "control_step": "0.01", "duration": "0.3"}
    expected |= {"interface": "torque", "release_time": "0.3", "cycle_time": "0.3"}
    expected["grip_time"] = "0.3"
    expected |= {"verdict": "passed", "verdict_text": runtimes["onnx"].metadata["verdict_text"]}
    expected["export_id"] = runtimes["onnx"].metadata["export_id"]
    assert runtimes["onnx"].metadata == expected | {"delay_steps": "0"}
    assert expected["verdict_text"].startswith("Passed on 1,000 simulated episodes")
    outputs = [each.name for each in runtimes["onnx"].session.get_outputs()]
    assert outputs == ["torque", "status", "next_memory"]
    assert runtimes["onnx"].inputs == [*NAMES[:5], "memory"]


@pytest.mark.slow
def test_the_example_prints_a_run_s_name_as_text(run_copy, tmp_path):
    name = 'a"; *\\ ??) %s $name\n#error é7'
    mjx_insert.export(run_copy.rename(tmp_path / name), tmp_path)
    assert run_example(tmp_path, tmp_path).startswith(f"{name}: a step of 0.01 s".encode())
    assert OnnxExport(tmp_path).metadata["name"] == name


def test_format_1_still_runs(cell, tmp_path):
    assert run_example(FORMAT_1, tmp_path).startswith(b"tiny: ")
    in_c = CExport(FORMAT_1, tmp_path)
    in_onnx = OnnxExport(FORMAT_1)
    for state in random_states(cell, 5):
        np.testing.assert_allclose(in_onnx(*state), in_c(*state), atol=0.01)


@pytest.mark.slow
def test_format_2_still_gives_the_stored_targets(tmp_path):
    calls = np.load(FORMAT_2.with_name("controller_format_2") / "calls.npz")["position"]
    for runtime in (CExport(FORMAT_2, tmp_path), OnnxExport(FORMAT_2)):
        for row in calls:
            *state, (time, yaw), targets, _ = np.split(row, [6, 12, 15, 18, 20, 26])
            np.testing.assert_allclose(runtime(*state, time, yaw=yaw), targets, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_format_2_is_replaced_by_an_export_that_its_programs_build_against(tmp_path):
    folder = shutil.copytree(FORMAT_2, tmp_path / "out")
    mjx_insert.export("factory", folder)
    shutil.copy(FORMAT_2 / "example.c", folder)
    compile_c(folder / "example.c", folder / "controller.c", "-o", tmp_path / "a")
    assert b"joint 5" in subprocess.run([tmp_path / "a"], capture_output=True).stdout


@pytest.mark.slow
def test_a_released_export_runs_and_is_replaced_by_one_that_its_program_builds_against(tmp_path):
    release = FIXTURES / "release_8a7ea2c"
    folder = shutil.copytree(release / "export", tmp_path / "out")
    assert run_example(folder, tmp_path).startswith(b"tiny: ")
    in_c = CExport(folder, tmp_path)
    in_onnx = OnnxExport(folder)
    for state, yaw, *_ in list(factory_calls())[:20]:
        np.testing.assert_allclose(in_onnx(*state, yaw=yaw), in_c(*state, yaw=yaw), atol=1e-5)
    run = shutil.copytree(release / "factory", tmp_path / "factory")
    (run / "evaluation.json").unlink()  # so that the new weights need not be scored
    mjx_insert.export(run, folder)
    assert run_example(folder, tmp_path).startswith(b"factory: ")
    in_c = CExport(folder, shutil.copytree(folder, tmp_path / "new"))
    for state, yaw, command, _ in factory_calls():
        np.testing.assert_allclose(in_c(*state, yaw=yaw), command, rtol=0, atol=1e-3)


@pytest.mark.slow
def test_a_program_for_format_1_builds_against_a_new_export(exported, tmp_path):
    shutil.copy(FORMAT_1 / "example.c", tmp_path)
    compile_c(
        "-I", exported, tmp_path / "example.c", exported / "controller.c", "-o", tmp_path / "a"
    )
    # It exits with 1, since it expects the tiny network's torque.
    assert b"joint 5" in subprocess.run([tmp_path / "a"], capture_output=True).stdout
