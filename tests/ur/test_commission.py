"""`commission`: its analysis on lines whose truth is known, and three runs through ur_rtde."""

import errno
import json
import os
import re
import shutil
import tomllib
from importlib import resources

import numpy as np
import pytest
import scipy.signal
from scipy.spatial.transform import Rotation

import mjx_insert
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.errors import RobotError, RunError, StopError
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.robot.arm import mass_matrix
from mjx_insert.robot.description import UR_ARMATURE
from mjx_insert.ur import Installation, clearance
from mjx_insert.ur.commissioning import identification, measured, procedure
from mjx_insert.ur.commissioning.belt_survey import UNEVEN_MARGIN, Travel, measure_belt
from mjx_insert.ur.commissioning.line_survey import measure_line
from mjx_insert.ur.commissioning.measured import Findings
from mjx_insert.ur.simulator.belt import SimulatedBelt
from mjx_insert.ur.stream import State
from mjx_insert.ur.tracking.belt import BeltMonitor
from mjx_insert.ur.tracking.feed import Exposure
from tests.support import FIXTURES, SHARED, changed, cli, variant
from tests.ur.support import Watched

TICK = 0.002
TIMES = np.arange(0, 16, TICK)
RUNNING = 0.6, 13.0  # s
FACTORY = (PRESET_FOLDER / "factory.toml").read_text()
SEAT = np.array([-0.59, -0.18, 0.14])
UR3E_LOG = SHARED / "logs" / "ur3e_rad" / "fig9.csv"


def test_commission_finds_another_arm_and_belt_and_keeps_the_comments(factory, tmp_path):
    source = tmp_path / "cell.toml"
    out = tmp_path / "measured.toml"
    shutil.copy(resources.files("mjx_insert.cell") / "example.toml", source)
    text = source.read_text().replace("speed_mm_s = [100, 300]", "speed_mm_s = [150, 150]")
    source.write_text(re.sub(r"(?m)^steps = \d+", "steps = 90", text))
    sizes = {"delay_ms": [4, 10], "target_noise_mm": 0.4, "target_speed_noise_mm_s": 4}
    sizes |= {"joint_speed_noise_deg_s": 0.6, "target_yaw_noise_deg": 0.1}
    rotors = [2.0, 1.7, 1.9, 0.25, 0.2, 0.15]
    truth = changed(
        factory,
        robot={"armature_kg_m2": rotors},
        servo={"lag_ms": [50, 70]},
        imperfections=sizes,
        camera={"dropout": 0.3},
        conveyor={"speed_mm_s": 250},
    )
    with Watched(truth) as robot:
        result = cli("commission", source, "--robot", robot.host, "--out", out, "--json")
    assert result.returncode == 0, result.stderr
    assert "Train on it" in result.stderr
    found = mjx_insert.load_cell(out)
    assert found.servo.lag_ms == pytest.approx((50, 70), abs=1.5)
    assert found.imperfections.delay_ms == pytest.approx((4, 10), abs=1)
    for key in sizes.keys() - {"delay_ms"}:
        assert getattr(found.imperfections, key) == pytest.approx(sizes[key], rel=0.12), key
    assert found.camera.dropout == pytest.approx(0.3, abs=0.05)
    assert found.robot.armature_kg_m2 == pytest.approx(rotors, rel=0.01)
    slowest, fastest = found.conveyor.speed_mm_s
    assert 240 <= slowest <= 250 <= fastest <= 260
    seen = robot.history
    home = abs(seen.qpos - robot.workcell.home).max(1)
    assert home[(home < 1e-3).argmax() :].max() < np.radians(2.1)
    assert set(seen.outputs) == {0, 1 << Installation.belt_output}
    assert not seen.outputs[-1]

    before, after = (file.read_text().splitlines() for file in (source, out))
    assert [line.partition("#")[2] for line in after] == [line.partition("#")[2] for line in before]
    written = json.loads(result.stdout)["measured"]
    merged = {
        name: keys | written[name] if name in written else keys
        for name, keys in tomllib.loads(source.read_text()).items()
    }
    assert tomllib.loads(out.read_text()) == merged


def test_commission_on_a_cb3_names_three_faults_at_once_and_prints_the_arm(tmp_path):
    source = tmp_path / "cell.toml"
    source.write_text(FACTORY.replace('"ur5e"', '"ur5"').replace("step_ms = 10", "step_ms = 16"))
    with Watched(source) as robot:
        robot.sensors.distort = turned(1.0)
        robot.sensors.exposure_delay = 0.024
        options = "--out", tmp_path / "out.toml", "--counts-per-mm", 80, "--json"
        result = cli("commission", source, "--robot", robot.host, *options)
    assert (robot.tick, result.returncode) == (0.008, 2), result.stderr
    assert number_after("Try --counts-per-mm", result.stderr) == pytest.approx(100, abs=0.2)
    assert number_after("turned by", result.stderr) == pytest.approx(1, abs=0.02)
    assert number_after("Give --exposure-ms", result.stderr) == pytest.approx(24, abs=0.5)
    found = json.loads(result.stdout)
    assert (len(found["faults"]), found["out"], names_in(tmp_path)) == (3, None, ["cell.toml"])
    assert found["lag_plus_delay_ms"] == pytest.approx((27, 49), abs=4)
    assert found["measured"]["imperfections"]["joint_speed_noise_deg_s"] == pytest.approx(0.3, 0.1)


def test_commission_rises_above_the_bottles_and_keeps_a_file_saved_meanwhile(tmp_path):
    out = tmp_path / "out.toml"

    def save(robot):
        if robot.line.belt.speed and not out.exists():
            out.write_text("mine")

    with Watched("conveyor", save) as robot:
        result = cli("commission", "conveyor", "--robot", robot.host, "--out", out)
    assert (result.returncode, out.read_text()) == (2, "mine"), result.stderr
    assert "is kept" in result.stderr
    assert "Train on it" not in result.stderr
    delay = mjx_insert.load_cell(tmp_path / "out-2.toml").imperfections.delay_ms
    assert f"imperfections.delay_ms = {list(delay)}" in result.stdout
    workcell = robot.workcell
    level = clearance.bottle_level(workcell)
    assert clearance.lane_gap(workcell, workcell.home, level) < 0
    poses = robot.history.qpos[robot.history.belt_speed > 0]
    assert clearance.lane_gap(workcell, poses, level).min() > 0.9 * clearance.MARGIN


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


def number_after(words, text):
    return float(re.search(re.escape(words) + r" (-?\d+(\.\d+)?)", text)[1])


def turned(degrees, axis="z", about=(0, 0, 0)):
    rotation = Rotation.from_euler(axis, degrees, degrees=True)
    return lambda seats: np.c_[rotation.apply(seats[:, :3] - about) + about, seats[:, 3]]


def started_and_stopped(speeds):
    """Return a belt's travel in metres, with ramps of half a second from and to rest."""
    ramps = np.interp(TIMES, [0.6, 1.1, 14, 14.5], [0, 1, 1, 0])
    return np.cumsum(ramps * speeds) * TICK


def line(
    distort=lambda seats: seats,
    count=lambda metres: metres,
    speed=0.2,
    late=0.0,
    pitch=0.1,
    rate=30,
    view=0.25,
    yaws=(40, 100),
):
    """Return the counted travel and the pictures of `factory`'s line, with 0.2 mm of noise."""
    random = np.random.default_rng(0)
    metres = started_and_stopped(speed * (1 + 0.02 * np.sin(12 * TIMES)))
    along = np.arange(view, -metres[-1] - view, -pitch) - 0.01
    origins = np.c_[
        SEAT + np.c_[random.uniform(-0.005, 0.005, len(along)), along, 0 * along],
        np.radians(random.uniform(*yaws, len(along))),
    ]
    exposures = []
    for trigger, time in enumerate(np.arange(0, 15.5, 1 / rate)):
        seats = origins + np.array([0, np.interp(time + late, TIMES, metres), 0, 0])
        seats = seats[abs(seats[:, 1] - SEAT[1]) < view]
        seats += random.normal(size=seats.shape) * [2e-4, 2e-4, 2e-4, np.radians(0.2)]
        exposures.append(Exposure(trigger, time, np.nan, distort(seats)))
    return Travel(TIMES, count(metres).round(5)), exposures


def surveyed(workcell, exposure_ms=0, **truth):
    travel, exposures = line(**truth)
    found = Findings()
    measure_line(workcell, Installation(exposure_ms=exposure_ms), travel, RUNNING, exposures, found)
    return found


@pytest.fixture(scope="module")
def workcell(factory):
    return make_workcell(factory)


def sometimes(spoil, chance):
    random = np.random.default_rng(1)
    return lambda seats: spoil(seats) if random.random() < chance else seats


@pytest.mark.parametrize(
    "truth",
    [
        {},
        {"speed": 0.02},
        {"rate": 3, "speed": 0.29},
        {"view": 0.04, "pitch": 0.3},
        {"distort": sometimes(lambda seats: seats + np.array([0.02, 0, 0, 0]), 0.03)},
        {"distort": sometimes(lambda seats: seats + np.array([0, 0.003, 0, 0]), 0.03)},
        {"distort": sometimes(lambda seats: seats + np.array([0, 0, 0, 1]), 0.03)},
        {"distort": sometimes(lambda seats: np.r_[seats, [[*SEAT, 1]]], 0.03)},
        {"distort": sometimes(lambda seats: seats * 1000, 0.01)},
        {"distort": lambda seats: np.r_[[[-0.56, -0.3, 0.14, 1]], seats]},
    ],
)
def test_a_true_camera_gets_its_noise_whatever_false_pictures_it_sends(workcell, truth):
    found = surveyed(workcell, **truth)
    assert found.faults == []
    sizes = found.values["imperfections"]
    assert sizes["target_noise_mm"] == pytest.approx(0.2, rel=0.12)
    assert sizes["target_yaw_noise_deg"] == pytest.approx(0.2, rel=0.12)
    assert found.values["camera"]["dropout"] <= 0.02
    assert "pitch_mm" not in found.values.get("conveyor", {})


def scaled(*factors):
    return lambda seats: seats * factors


@pytest.mark.parametrize(
    ("truth", "words"),
    [
        ({"distort": turned(1)}, "turned by 1.00 degrees"),
        ({"distort": turned(-0.4, about=SEAT)}, "turned by 0.40 degrees"),
        ({"distort": turned(90)}, "turned by 90.00 degrees"),
        ({"distort": turned(180)}, "turned by 180.00 degrees"),
        ({"distort": turned(1, "x", SEAT)}, "tilted by 1.00 degrees"),
        ({"distort": scaled(-1, 1, 1, -1)}, "mirrored: its x"),
        ({"distort": scaled(1, -1, 1, -1)}, "mirrored: its y"),
        ({"distort": scaled(1, 1, -1, 1)}, "mirrored: its z"),
        ({"distort": lambda seats: seats[:, [1, 0, 2, 3]]}, "mirrored: its x and y"),
        ({"distort": lambda x: x * [-1, 1, 1, -1] + [2 * SEAT[0], 0, 0, 0]}, "mirrored"),
        ({"distort": scaled(0.001, 0.001, 0.001, 1)}, "send metres"),
        ({"distort": scaled(-0.1, 0.1, 0.1, 1)}, "send centimetres"),
        ({"distort": scaled(*[1 / 25.4] * 3, 1)}, "send inches"),
        ({"distort": scaled(1000, 1000, 1000, 1)}, "send micrometres"),
        ({"distort": lambda seats: seats + np.array([0, 0, 0.03, 0])}, "camera's origin"),
        ({"distort": lambda x: np.r_[x, x + np.array([0.005, 0, 0, 0])]}, "more than once"),
        ({"distort": lambda _: np.array([[*SEAT, 1]])}, "repeats an old picture"),
        ({"distort": scaled(1, 1, 1, -1)}, "angle runs clockwise"),
        ({"distort": scaled(1, 1, 1, np.pi / 180)}, "angle is in radians. Set"),
        ({"distort": scaled(1, 1, 1, -np.pi / 180)}, "radians, and runs clockwise"),
        ({"yaws": (130, 190)}, "short side"),
        ({"distort": scaled(1, 1, 1, 0)}, "sends no angle"),
        ({"yaws": (-60, 30)}, "turned outside socket.yaw_deg"),
        ({"late": 0.007}, "ms later than --exposure-ms"),
        ({"late": -0.02}, "before its trigger"),
    ],
)
def test_a_camera_that_is_set_up_wrongly_is_named_and_the_encoder_is_not(workcell, truth, words):
    found = surveyed(workcell, **truth)
    assert len(found.faults) == 1, found.faults
    assert words in found.faults[0]
    assert "counts-per-mm" not in found.faults[0]
    assert "target_noise_mm" not in found.values.get("imperfections", {})


@pytest.mark.parametrize(
    ("truth", "words"),
    [
        ({"count": lambda metres: 1.02 * metres}, "Try --counts-per-mm 102,"),
        ({"count": lambda metres: metres / 4}, "Try --counts-per-mm 25,"),
        ({"count": lambda metres: 10 * metres}, "Try --counts-per-mm 1000,"),
        ({"count": lambda metres: -metres}, "Swap --encoder-inputs, or change the sign"),
        ({"count": lambda metres: 0 * metres}, "encoder is dead"),
        ({"count": lambda metres: metres % 2e-5}, "encoder is dead"),
        ({"count": lambda metres: metres % 0.65536}, "--encoder-bits 16"),
        ({"count": lambda x: -x, "distort": scaled(1, -1, 1, 1)}, "against conveyor.direction"),
    ],
)
def test_an_encoder_that_is_set_up_wrongly_is_named_and_the_camera_is_not(workcell, truth, words):
    found = surveyed(workcell, **truth)
    assert len(found.faults) == 1, found.faults
    assert words in found.faults[0]
    assert found.values == {}


@pytest.mark.parametrize(("given", "true"), [(0, 2), (0, 7), (0, 200), (20, 12)])
def test_the_exposure_that_is_advised_is_the_true_one(workcell, given, true):
    found = surveyed(workcell, given, late=(true - given) / 1000)
    assert number_after("Give --exposure-ms", found.faults[0]) == pytest.approx(true, abs=0.3)


def test_radians_are_seen_in_a_range_that_includes_them_and_guided_sockets_pass(factory):
    wide = variant(factory, socket={"yaw_deg": [-40, 40]})
    found = surveyed(wide, yaws=(-40, 40), distort=scaled(1, 1, 1, np.pi / 180))
    assert "radians" in found.faults[0]
    assert surveyed(wide, yaws=(-0.3, 0.3)).faults == []


def test_a_cell_with_no_belt_gets_its_camera_unless_the_sockets_move(factory):
    standing = variant(factory, conveyor=None, socket={"spread_mm": [30, 300, 0]})
    found = surveyed(standing, speed=0.0)
    assert found.faults == []
    assert found.values["imperfections"]["target_noise_mm"] == pytest.approx(0.2, rel=0.1)
    assert "[conveyor]" in surveyed(standing, count=lambda metres: 0 * metres).faults[0]


def test_a_belt_that_stands_and_a_camera_that_sees_nothing_are_noted(workcell):
    found = surveyed(workcell, speed=0.0, distort=lambda seats: seats[:0])
    assert (found.values, found.faults) == ({}, [])
    assert "No travel was counted" in found.notes[0]
    assert "No camera" in found.notes[1]


def test_sockets_that_are_nearer_than_the_cell_says_are_written_or_named(factory):
    spaced = variant(factory, conveyor={"pitch_mm": [150, 300]})
    assert surveyed(spaced, pitch=0.1205).values["conveyor"]["pitch_mm"] == [120, 300]
    overlapping = surveyed(spaced, pitch=0.08)
    assert overlapping.values["conveyor"]["pitch_mm"] == [93, 300]
    assert "socket.wall_mm" in overlapping.notes[-1]


LONG = np.arange(0, 36, TICK)


def belt_surveyed(cell, speeds, counts_per_mm=100):
    """Return the findings for a belt's speeds in mm/s, and whether the new cell then accepts it."""
    installation = Installation(counts_per_mm=counts_per_mm)
    jitter = np.random.default_rng(0).normal(0, 0.01, len(LONG))
    counts = np.rint((np.cumsum(speeds) * TICK + jitter) * counts_per_mm)
    found = Findings()
    travel = Travel(LONG, counts / counts_per_mm / 1000)
    measure_belt(make_workcell(cell), installation, travel, found)
    monitor = BeltMonitor(variant(cell, **found.values), installation)
    accepted = []
    for time, count in zip(LONG.tolist(), counts.astype(int).tolist(), strict=True):
        monitor.add(time, count)
        accepted.append(monitor.is_in_range() and monitor.is_steady())
    return found, np.array(accepted)


def even(factory, speed):
    return changed(factory, conveyor={"speed_mm_s": speed, "acceleration_mm_s2": 0, "ripple": 0})


@pytest.mark.parametrize(
    ("stated", "written"),
    [(150, [245, 255]), ([100, 200], [100, 255]), ([270, 300], [245, 300]), ([100, 300], None)],
)
def test_a_range_of_speeds_is_widened_and_a_single_speed_is_replaced(factory, stated, written):
    found, accepted = belt_surveyed(even(factory, stated), np.minimum(500 * LONG, 250))
    expected = {"speed_mm_s": pytest.approx(written, abs=1)} if written else None
    assert found.values.get("conveyor") == expected
    assert "ran at 250 to 250 mm/s" in found.notes[0]
    assert accepted[LONG > 1.1].all()


@pytest.mark.parametrize(
    "speeds",
    [
        np.clip(40 * (LONG - 2), 0, 250),
        250 * (1 - np.exp(-LONG)),
        250 * (1 - np.exp(-3 * LONG) * np.cos(4 * LONG)),
        np.interp(LONG, [0, 0.5, 15, 17, 20, 22], [0, 250, 250, 0, 0, 250]),
    ],
)
def test_a_belts_ramps_and_stops_are_left_out(factory, speeds):
    found, _ = belt_surveyed(even(factory, [240, 260]), speeds)
    assert found.faults == []
    assert "conveyor" not in found.values


@pytest.mark.parametrize(
    ("acceleration", "ripple", "hertz", "counts_per_mm"),
    [(0, 0.08, 1.0, 100), (0, 0.08, 3.0, 100), (60, 0, 1, 100), (80, 0.05, 2.0, 5)],
)
def test_an_uneven_belt_is_written_so_that_run_accepts_it(
    factory, acceleration, ripple, hertz, counts_per_mm
):
    mean = 200 + acceleration * (abs(LONG % 4 - 2) - 1)
    speeds = np.minimum(500 * LONG, mean) * (1 + ripple * np.sin(2 * np.pi * hertz * LONG))
    found, accepted = belt_surveyed(even(factory, 200), speeds, counts_per_mm)
    assert accepted[LONG > 1.5].all()
    conveyor = found.values["conveyor"]
    # A ripple of 1 Hz is near to a ramp, so a little of its 100 mm/s^2 may be written as one.
    spare = 15 if ripple and hertz == 1 else 3
    written = conveyor.get("acceleration_mm_s2", 0)
    assert written == pytest.approx(acceleration * (1 + UNEVEN_MARGIN), rel=0.15, abs=spare)
    assert conveyor.get("ripple", 0) == pytest.approx(ripple, abs=0.015)
    ends = conveyor.get("speed_mm_s", [200, 200])
    assert ends == pytest.approx([200 - acceleration, 200 + acceleration], abs=12)


@pytest.mark.parametrize("seed", range(2))
def test_a_belt_that_does_what_its_cell_says_changes_no_key_of_it(factory, workcell, seed):
    belt = SimulatedBelt(workcell, TICK, seed)
    speeds = []
    for _ in LONG:
        belt.advance(running=True)
        speeds.append(1000 * belt.speed)
    found, _ = belt_surveyed(factory, np.array(speeds))
    assert found.values.keys() == {"imperfections"}


def test_a_belt_that_only_indexes_is_a_fault(factory):
    found, _ = belt_surveyed(factory, 200.0 * (LONG % 3 < 2))
    assert "never ran" in found.faults[0]


def test_joint_speed_noise_is_that_of_motion_even_if_it_is_filtered_and_late():
    random = np.random.default_rng(0)
    moving = TIMES % 1 < 0.5
    qpos = 0.035 * np.sin(2 * np.pi * TIMES) ** 2 * moving
    late = np.interp(TIMES - 0.002, TIMES, np.gradient(qpos, TICK))
    noise = scipy.signal.lfilter([0.6], [1, -0.8], random.normal(0, 0.01, len(TIMES))) * moving
    found = identification.joint_speed_noise(qpos[:, None], (late + noise)[:, None], TICK)
    assert found == pytest.approx([0.01], rel=0.08)


@pytest.mark.skipif(not UR3E_LOG.exists(), reason="the log of a real UR3e is not beside the repo")
def test_the_rotors_of_a_real_ur3e_are_found_despite_another_payload_and_mount(factory):
    log = np.genfromtxt(UR3E_LOG, delimiter=",", names=True)
    rows = [
        np.column_stack([log[f"target_{name}_{joint}"] for joint in range(6)])
        for name in ("q", "qd", "qdd", "moment")
    ]
    fit = identification.fit_rotors(variant(factory, robot={"model": "ur3e"}).arm.model, *rows)
    known = fit.error < identification.ROTOR_ERROR * fit.inertia
    assert known.tolist() == [True] * 5 + [False]
    assert fit.inertia[:5] == pytest.approx(UR_ARMATURE["ur3e"][:5], rel=0.03)
    assert (abs(fit.inertia - UR_ARMATURE["ur3e"]) <= 2 * fit.error).all()


@pytest.fixture(scope="module")
def recording(workcell):
    """The pulses of an arm that trails by 40 ms and sends no torques, while `line` runs."""
    travel, exposures = line()
    pulses = []
    times = np.arange(0, 0.9, TICK)

    def poses(late):
        return (
            workcell.home + 0.03 * np.sin(np.pi * np.clip((times - late) / 0.4, 0, 1))[:, None] ** 2
        )

    for start in RUNNING[0], RUNNING[1] - 0.9:
        blank = State(*[np.zeros(6)] * 9, *[0] * 9)
        rows = zip(start + times, poses(0.04), np.gradient(poses(0.04), TICK, axis=0), strict=True)
        states = [blank._replace(time=t, qpos=q, set_point=q, qvel=v) for t, q, v in rows]
        pulses.append(identification.Pulse(poses(0), states))
    return procedure.Recording(TICK, pulses, list(zip(*travel, strict=True)), exposures)


def test_rotors_that_the_robot_does_not_show_are_not_written(workcell, recording, tmp_path):
    found = procedure.conclude(workcell, Installation(), recording, FACTORY, tmp_path / "a")
    assert "robot" not in found["measured"]
    assert "keeps the cell's values" in found["notes"][0]
    assert found["train_refuses"] is None


def test_only_rotors_that_were_accelerated_apart_from_the_others_are_known(workcell):
    model = workcell.arm.model
    random = np.random.default_rng(0)
    qpos = workcell.home + random.uniform(-0.03, 0.03, (300, 6))
    qacc = random.uniform(-4, 4, (300, 6)) * [1, 1, 1, 1, 0, 1]
    torque = np.array([mass_matrix(workcell.arm, q) @ a for q, a in zip(qpos, qacc, strict=True)])
    fit = identification.fit_rotors(model, qpos, 0 * qpos, qacc, torque)
    known = fit.error < identification.ROTOR_ERROR * fit.inertia
    assert known.tolist() == [True, True, True, True, False, True]
    assert fit.inertia[known] == pytest.approx(model.dof_armature[known], rel=0.01)


def test_a_cell_that_train_would_refuse_is_written_with_the_reason(workcell, recording, tmp_path):
    text = FACTORY.replace("clearance_mm = 1.5", "clearance_mm = 0.2")
    text = text.replace("target_noise_mm = 0.2", "target_noise_mm = 0.005")
    text = text.replace("grasp_offset_mm = 0.2", "grasp_offset_mm = 0.17")
    assert measured.training_refusal(text, tmp_path) is None
    found = procedure.conclude(workcell, Installation(), recording, text, tmp_path / "a.toml")
    assert "too uncertain" in found["train_refuses"]
    assert (tmp_path / "a.toml").exists()


@pytest.mark.parametrize("failure", [RunError, StopError, RobotError, ZeroDivisionError])
def test_a_failure_after_the_motion_loses_no_measurement_and_leaves_no_file(
    workcell, recording, tmp_path, monkeypatch, failure
):
    def fill_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stop = StopError("camera", "it hung up") if failure is StopError else None
    if failure is RunError:
        monkeypatch.setattr(os, "fsync", fill_disk)
    if failure is RobotError:
        monkeypatch.setattr(procedure, "measure_line", lambda *x: x[-1].faults.append("Bad."))
    if failure is ZeroDivisionError:
        monkeypatch.setattr(procedure, "measure_line", lambda *_: 1 / 0)
    results = []
    file = tmp_path / "a.toml"
    with pytest.raises(failure) as caught:
        procedure.conclude(workcell, Installation(), recording, FACTORY, file, results.append, stop)
    assert (names_in(tmp_path), results[0]["out"]) == ([], None)
    assert results[0]["lag_plus_delay_ms"] == pytest.approx([38, 38], abs=0.5)
    assert (
        f"servo.lag_ms = {results[0]['measured']['servo']['lag_ms']}" in caught.value.__notes__[0]
    )


def test_a_new_file_follows_no_link_and_replaces_nothing(tmp_path):
    (tmp_path / "a.toml").symlink_to(tmp_path / "absent")
    (tmp_path / "a-2.toml").write_text("mine")
    assert measured.write_new(tmp_path / "a.toml", "new").read_text() == "new"
    assert names_in(tmp_path) == ["a-2.toml", "a-3.toml", "a.toml"]
    assert (tmp_path / "a-2.toml").read_text() == "mine"


@pytest.mark.parametrize("seed", range(5))
def test_the_timing_of_a_pulse_is_found_from_an_independent_filter(seed):
    delay, lag = np.random.default_rng(seed).uniform([0, 0.01], [0.03, 0.08])
    time = np.arange(0, 0.9, 0.0001)

    def pulse(at):
        return np.sin(np.pi * np.clip(at / 0.4, 0, 1)) ** 2

    servo = [1], np.polymul([lag / 2, 1], [lag / 2, 1])
    seen = scipy.signal.lsim(servo, pulse(time - delay - 0.002), time)[1][::20, None]
    found = identification.fit_timing(pulse(time[::20, None]), seen, 0.002)
    assert found == pytest.approx((delay, lag), abs=1e-4)
    behind = np.interp(time[::20] - 0.003, time[::20], seen[:, 0])[:, None]
    assert identification.trailing_time(seen, behind, 0.002) == pytest.approx(0.003, abs=1e-4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_measured_cell_in_another_folder_keeps_its_files_and_comments(tmp_path, encoding):
    text = (PRESET_FOLDER / "line.toml").read_text() + "# 20 °C\n"
    text = text.replace("wall_mm = 14", 'wall_mm = 14\nlead_in = "parts\\\\lead_in.json"  # ours')
    (tmp_path / "parts").mkdir()
    (tmp_path / "new").mkdir()
    lead_in = next((FIXTURES / "lead_in_format_1").rglob("lead_in.*"))
    text = text.replace("lead_in.json", lead_in.name)
    (tmp_path / "parts" / lead_in.name).write_bytes(lead_in.read_bytes())
    (source := tmp_path / "cell.toml").write_text(text, encoding, newline="\r\n")
    out, values = tmp_path / "new" / "cell.toml", {"imperfections": {"delay_ms": [3.0, 5.5]}}
    written = measured.with_values(measured.relocated(source, out.parent), values)
    out.write_text(written)
    found = mjx_insert.load_cell(out).imperfections
    assert (found.delay_ms, found.delay_steps) == ((3.0, 5.5), 0)
    assert all(line.partition("#")[2] in written for line in text.splitlines())
