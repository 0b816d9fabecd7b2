"""The check of the camera's and the encoder's calibration, on conveyors whose truth is known."""

import numpy as np
import pytest

from mjx_insert.ur.commissioning.calibration import measure_conveyor
from mjx_insert.ur.commissioning.findings import Findings
from mjx_insert.ur.installation import Installation
from tests.support import variant
from tests.ur.commissioning.support import RUNNING, SEAT, conveyor_data, number_after, turned


def survey_conveyor(workcell, exposure_ms=0, **truth):
    travel, exposures = conveyor_data(**truth)
    found = Findings()
    measure_conveyor(
        workcell, Installation(exposure_ms=exposure_ms), travel, RUNNING, exposures, found
    )
    return found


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
    found = survey_conveyor(workcell, **truth)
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
        ({"late": 0.007}, "ms later than exposure_ms"),
        ({"late": -0.02}, "before its trigger"),
    ],
)
def test_a_camera_that_is_set_up_wrongly_is_named_and_the_encoder_is_not(workcell, truth, words):
    found = survey_conveyor(workcell, **truth)
    assert len(found.faults) == 1, found.faults
    assert words in found.faults[0]
    assert "counts_per_mm" not in found.faults[0]
    assert "target_noise_mm" not in found.values.get("imperfections", {})


@pytest.mark.parametrize(
    ("truth", "words"),
    [
        ({"count": lambda metres: 1.02 * metres}, "counts_per_mm to 102,"),
        ({"count": lambda metres: metres / 4}, "counts_per_mm to 25,"),
        ({"count": lambda metres: 10 * metres}, "counts_per_mm to 1000,"),
        ({"count": lambda metres: -metres}, "Swap the option encoder_inputs, or change the sign"),
        ({"count": lambda metres: 0 * metres}, "encoder is dead"),
        ({"count": lambda metres: metres % 2e-5}, "encoder is dead"),
        ({"count": lambda metres: metres % 0.65536}, "encoder_bits to 16"),
        ({"count": lambda x: -x, "distort": scaled(1, -1, 1, 1)}, "against conveyor.direction"),
    ],
)
def test_an_encoder_that_is_set_up_wrongly_is_named_and_the_camera_is_not(workcell, truth, words):
    found = survey_conveyor(workcell, **truth)
    assert len(found.faults) == 1, found.faults
    assert words in found.faults[0]
    assert found.values == {}


@pytest.mark.parametrize(("given", "true"), [(0, 2), (0, 7), (0, 200), (20, 12)])
def test_the_exposure_that_is_advised_is_the_true_one(workcell, given, true):
    found = survey_conveyor(workcell, given, late=(true - given) / 1000)
    assert number_after("exposure_ms to", found.faults[0]) == pytest.approx(true, abs=0.3)


def test_radians_are_seen_in_a_range_that_includes_them_and_guided_sockets_pass(factory):
    wide = variant(factory, socket={"yaw_deg": [-40, 40]})
    found = survey_conveyor(wide, yaws=(-40, 40), distort=scaled(1, 1, 1, np.pi / 180))
    assert "radians" in found.faults[0]
    assert survey_conveyor(wide, yaws=(-0.3, 0.3)).faults == []


def test_a_cell_with_no_belt_gets_its_camera_unless_the_sockets_move(factory):
    standing = variant(factory, conveyor=None, socket={"spread_mm": [30, 300, 0]})
    found = survey_conveyor(standing, speed=0.0)
    assert found.faults == []
    assert found.values["imperfections"]["target_noise_mm"] == pytest.approx(0.2, rel=0.1)
    assert "[conveyor]" in survey_conveyor(standing, count=lambda metres: 0 * metres).faults[0]


def test_a_belt_that_stands_and_a_camera_that_sees_nothing_are_noted(workcell):
    found = survey_conveyor(workcell, speed=0.0, distort=lambda seats: seats[:0])
    assert (found.values, found.faults) == ({}, [])
    assert "No travel was counted" in found.notes[0]
    assert "No camera" in found.notes[1]


def test_sockets_that_are_nearer_than_the_cell_says_are_written_or_named(factory):
    spaced = variant(factory, conveyor={"pitch_mm": [150, 300]})
    assert survey_conveyor(spaced, pitch=0.1205).values["conveyor"]["pitch_mm"] == [120, 300]
    overlapping = survey_conveyor(spaced, pitch=0.08)
    assert overlapping.values["conveyor"]["pitch_mm"] == [93, 300]
    assert "socket.wall_mm" in overlapping.notes[-1]
