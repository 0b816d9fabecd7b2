"""The keys of a whole cycle: what each accepts and refuses, alone and with the others."""

import json
import re

import numpy as np
import pytest

from mjx_insert import CellError
from mjx_insert.cell.file.reading import as_resumed, parse_cell
from mjx_insert.cell.workcell import make_workcell
from tests.cell.support import box, edit_refusal
from tests.support import FIXTURES, changed, variant

ACTUATOR = FIXTURES / "actuator_format_1" / "ur5e.npz"
ROTORS = "[3.0, 1.2, 1.4, 0.18, 0.08, 0.38]"
GEARS = "[20000, 20000, 12000, 0, 0, 0]"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"position"', '"velocity"', "interface.*'torque' or 'position'"),
        ('"position"', '"torque"', r'\[servo\] needs robot.interface = "position"'),
        ("[robot]", '[robot]\nmount = "roof"', "mount.*'wall' or 'ceiling'"),
        ("[robot]", '[robot]\nmount = "wall"', r"level.*\[1, 0, 0\]: on a wall"),
        ("[robot]", "[robot]\nviscous_friction_nm_s_rad = -1", "viscous.*cannot be negative"),
        ("[robot]", "[robot]\nviscous_friction_nm_s_rad = [1, 2]", "6 joints.*viscous.*2 numbers"),
        ("= 1500", "= 1.5", "tool_speed_limit_mm_s.*in m/s, write 1500"),
        ("noise_deg = 1\n", "noise_deg = 0\n", "no arm returns exactly"),
        (ROTORS, "[3.0, 1.2]", "6 joints.*armature_kg_m2 has 2 numbers"),
        (ROTORS, "[]", "armature_kg_m2 has 0 numbers"),
        (ROTORS, "[3, 1, -1, 0, 0, 0]", r"armature_kg_m2\[2\] = -1: it cannot be negative"),
        (ROTORS, '"heavy"', "armature_kg_m2.*must be a number"),
        (ROTORS, "[3, 0, 1, 0, 0, 0]", "gives shoulder_lift a gear, and it has no rotor"),
        (GEARS, "[20, 20, 12, 0, 0, 0]", "in kN m/rad, write 20000"),
        (GEARS, "[20000, 20000, 12000]", "6 joints.*stiffness_nm_rad has 3 numbers"),
        (GEARS, "[]", "stiffness_nm_rad has 0 numbers"),
        ("[40, 100]", "[170, -170]", r"yaw_deg.*wraps, write \[170, 190\]"),
        ("[40, 100]", "[350, 10]", r"yaw_deg.*wraps, write \[-10, 10\]"),
        ("[25, 35]", "[35, 25]", "lag_ms.*lowest value first"),
        ("[25, 35]", "[0.025, 0.035]", "lag_ms.*in seconds, write 25"),
        ("[25, 35]", "[25, 30, 35]", "lag_ms.*must have 2 numbers"),
        ("[25, 35]", "[25]", "lag_ms.*must have 2 numbers"),
        ("bandwidth_hz = 12", "bandwidth_hz = 75", "bandwidth_hz.*from 2 to 60 Hz"),
        ("bandwidth_hz", "bandwith_hz", "nearest valid one is servo.bandwidth_hz"),
        ("[62, 38]", "[62]", "size_mm.*must have 2 numbers"),
        ("[62, 38]", "[0.062, 0.038]", "size_mm.*in metres, write 62"),
        ("[62, 38]", "[62, 38]\ndiameter_mm = 40", "either diameter_mm.*or size_mm"),
        ("size_mm = [62, 38]", "", "either diameter_mm.*or size_mm"),
        ("size_mm = [62, 38]", "diameter_mm = 40", "round bottle has no corners"),
        ("radius_mm = 19", "radius_mm = 20", "more than half the shorter side.*write 19"),
        ("[40, 100]", "[100, 40]", "yaw_deg.*lowest value first"),
        ("[40, 100]", "[40, 400]", "yaw_deg.*from -360 to 360"),
        ("return_ms = 600", "", "cycle.return_ms is missing"),
        ("return_ms = 600", "return_ms = 0.6", "in seconds, write 600"),
        ("release_ms = 100", "release_ms = 0.1", "in seconds, write 100"),
        ("retreat_mm = 60", "retreat_mm = 0.06", "in metres, write 60"),
        ("jaw_clearance_mm = 4", "jaw_clearance_mm = 0", "jaw_clearance_mm.*from 0.2"),
        ("mm_s2 = 100", "mm_s2 = 0.1", r"in m/s\^2, write 100"),
        ("ripple = 0.03", "ripple = 3", "For 3%, write 0.03"),
        ("rate_hz = 30", "", "camera.rate_hz is missing"),
        ("rate_hz = 30", "rate_hz = 0", "rate_hz.*from 0.1"),
        ("dropout = 0.1", "dropout = 10", "For 10%, write 0.1"),
        ("armature = 0.2", "armature = 20", "For 20%, write 0.2"),
        ("stiffness = 0.25", "stiffness = 0.95", "stiffness.*from 0 to 0.9"),
        ("[2, 14]", "[0.002, 0.014]", "delay_ms.*in seconds, write 2"),
        ("[2, 14]", "[2, 14]\ndelay_steps = 1", "delay_ms or delay_steps, not both"),
        ("yaw_noise_deg = 0.2", "yaw_noise_deg = 20", "yaw_noise_deg.*from 0 to 10"),
        ("grasp_offset_mm = 0.2", "grasp_offset_mm = 0.0002", "in metres, write 0.2"),
        ("[motion]", "[tolerances]\nyaw_deg = 0\n[motion]", "tolerances.yaw_deg.*from 0.001"),
        ("[motion]", "[training]\nextra_rounds = 1.5\n[motion]", "extra_rounds.*whole number"),
        ("[motion]", "[training]\ncontact = true\n[motion]", "contact of round bottles only"),
        (
            "[motion]",
            '[training]\nrecipe = "published"\n[motion]',
            'Set training.inputs = "errors"',
        ),
    ],
)
def test_a_mistake_is_named_once(tmp_path, old, new, message):
    caught = edit_refusal(tmp_path, old, new)
    caught.match(message)
    assert "\n" not in str(caught.value)


def test_an_actuator_that_suits_neither_the_gears_nor_the_interface_is_refused_for_both(tmp_path):
    caught = edit_refusal(tmp_path, "[robot]", f'[robot]\nactuator = "{ACTUATOR}"')
    caught.match("(?s)2 problems.*actuator cannot be used with.*cannot simulate the joint targets")


@pytest.mark.parametrize(
    ("table", "key", "value", "message"),
    [
        ("pick", "position_mm", [-0.45, -0.21, 0.14], r"metres.*\[-450, -210, 140\]"),
        ("pick", "pitch_mm", [0.07, 0.07], "in metres, write 70"),
        ("pick", "pitch_mm", [70, 0], "needs pitch_mm"),
        ("pick", "slots", [20, 20], "400 slots, and the limit is 200"),
        ("pick", "depth_mm", 0.02, "in metres, write 20"),
        ("pick", "depth_mm", 110, "gripper would strike the tray"),
        ("pick", "clearance_mm", 0.002, "in metres, write 2"),
        ("pick", "grip_ms", 0.1, "in seconds, write 100"),
        ("pick", "yaw_deg", 1.57, r"radians. In degrees, write 90\..*writing 181\.57"),
        ("conveyor", "stop_chance", 20, "For 20%, write 0.2"),
        ("conveyor", "ramp_ms", [0.4, 0.8], "in seconds, write 400"),
        ("tool", "jaw_thickness_mm", 0.005, "in metres, write 5"),
    ],
)
def test_a_mistake_in_a_tray_or_a_stop_is_named_once(bottling, table, key, value, message):
    with pytest.raises(CellError, match=message) as caught:
        changed(bottling, **{table: {key: value}})
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"motion": {"steps": 2, "step_ms": 7}}, "delay_ms = 14 leaves no command time"),
        ({"motion": {"step_ms": 1}, "cycle": {"return_ms": 3000}}, "3,170 steps, above the limit"),
        ({"loss": {"ride": -1}}, "loss.ride = -1: it cannot be negative"),
    ],
)
def test_keys_that_do_not_fit_together_are_refused(factory, tables, message):
    with pytest.raises(CellError, match=message):
        changed(factory, **tables)


def test_one_number_stands_for_a_range_or_for_every_joint_and_times_round_up(factory):
    workcell = variant(
        factory,
        robot={"stiffness_nm_rad": 9000, "armature_kg_m2": 0.5, "viscous_friction_nm_s_rad": 2},
        servo={"lag_ms": 30},
        imperfections={"delay_ms": 4},
        cycle={"release_ms": 0, "return_ms": 601},
    )
    model = workcell.arm.model
    each = zip(workcell.gears.stiffness, model.dof_armature, model.dof_damping, strict=True)
    assert list(each) == [(9000, 0.5, 2)] * 6
    assert (workcell.servo.lag, workcell.delay) == ((0.03, 0.03), (0.004, 0.004))
    assert (workcell.held_steps, workcell.cycle_steps) == (70, 131)


@pytest.mark.parametrize(
    ("yaw", "degrees"),
    [
        ([0.7, 1.75], [40, 100]),
        ([-3.14, 3.14], [-180, 180]),
        ([0, 6.3], [0, 360]),
        (1.57, [90, 90]),
    ],
)
def test_a_yaw_in_radians_is_refused_and_both_mends_are_read(factory, yaw, degrees):
    with pytest.raises(CellError, match=r"socket\.yaw_deg = .*: it looks like radians") as caught:
        changed(factory, socket={"yaw_deg": yaw})
    converted, confirmed = map(json.loads, re.findall(r"writ\w+ (\[.*?\])", str(caught.value)))
    assert converted == degrees
    assert changed(factory, socket={"yaw_deg": converted}).yaw_range_deg == tuple(degrees)
    workcell = variant(factory, socket={"yaw_deg": confirmed})
    np.testing.assert_allclose(workcell.socket.yaw, np.radians(yaw) + workcell.socket.yaw_period)


@pytest.mark.parametrize("yaw", [0, [-5, 5], [0, 7]])
def test_a_small_yaw_that_cannot_be_radians_is_read(factory, yaw):
    assert np.all(changed(factory, socket={"yaw_deg": yaw}).yaw_range_deg == np.array(yaw))


def test_keys_that_do_not_fit_and_files_that_are_missing_come_in_one_message(factory):
    with pytest.raises(CellError, match=r"(?s)3 problems.*wrist.*payload_kg.*overlap"):
        changed(
            factory,
            tool={"length_mm": 100},
            imperfections={"payload_kg": 1},
            conveyor={"pitch_mm": 50},
        )
    with pytest.raises(CellError, match=r"(?s)2 problems.*absent\.xml.*absent\.yaml"):
        changed(factory, robot={"model": "absent.xml", "calibration": "absent.yaml"})


def test_a_rotation_in_radians_is_refused_and_can_be_confirmed(factory):
    rail = box([-800, 0, 150], [10, 400, 80]) | {"rotation_deg": [0.3, 0, 1.57]}
    tables = factory.model_dump() | {"obstacles": [rail]}
    with pytest.raises(CellError, match=r"radians. In degrees, write \[17, 0, 90\]") as caught:
        parse_cell(tables)
    written = json.loads(re.search(r"writing (\[.*?\])", str(caught.value))[1])
    confirmed = changed(factory, obstacles=[rail | {"rotation_deg": written}])
    stored = parse_cell(tables, confirmed=True)
    poses = [make_workcell(each).obstacles[0].pose for each in (confirmed, stored)]
    np.testing.assert_allclose(poses[0], poses[1] * [1, -1, -1, 1], atol=1e-12)
    assert as_resumed(confirmed, stored) == stored
    assert changed(factory, obstacles=[rail | {"rotation_deg": [0, 0, 3]}]).obstacles


@pytest.mark.parametrize(
    "key",
    [
        "conveyor.speed_mm_s",
        "conveyor.pitch_mm",
        "socket.yaw_deg",
        "servo.lag_ms",
        "imperfections.delay_ms",
    ],
)
def test_every_range_takes_one_number(factory, key):
    table, name = key.split(".")
    cell = changed(factory, **{table: {name: 100}})
    assert getattr(getattr(cell, table), name) == (100, 100)
