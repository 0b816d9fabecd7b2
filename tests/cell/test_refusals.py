"""Cells that cannot work are refused before training, for all causes at once and with a remedy."""

import json
import re

import mujoco
import numpy as np
import pytest

from mjx_insert import CellError, load_cell
from mjx_insert.cell.attainability import check_attainable
from mjx_insert.cell.corridor import blocking_obstacles
from mjx_insert.cell.feasibility import check_feasible
from mjx_insert.cell.reading import as_resumed, parse_cell, read_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.description import Bottle
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from mjx_insert.robot.tool import finger_reach
from tests.support import FIXTURES, ROOT, changed, cli, variant

CELLS = FIXTURES / "cells"
# Of `factory`, in mm: the circle around a socket, and the place of the belt's centre line.
OUTER = 31 + 1.5 + 14
MIDDLE = -590


def refusal(cell, **tables):
    with pytest.raises(CellError) as caught:
        check_feasible(variant(cell, **tables))
    return str(caught.value)


def number_after(words, text):
    return float(re.search(rf"{words} (\d+(\.\d+)?)", text)[1])


def box(position, size):
    return {"shape": "box", "position_mm": position, "size_mm": size}


def home_at(cell, tip_mm):
    """Return the `[robot]` keys that rest the upright tool at this point."""
    workcell = make_workcell(cell)
    pose = solve_upright_ik(workcell.arm, workcell.home, np.array([tip_mm]) / 1000)[0]
    return {"home_deg": np.degrees(pose).tolist()}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("short_retreat", r"retreat is too short.*cycle\.retreat_mm is 1,"),
        # The puck's side reaches x = -590 + 2 + 40, and the rail's face is at -560.
        ("rail_through_puck", r'"near rail" \(obstacles\[0\]\) stands 12 mm deep .* the sockets'),
    ],
)
def test_a_cell_with_one_fault_is_refused_for_that_alone(name, message):
    with pytest.raises(CellError, match=message) as caught:
        load_cell(CELLS / f"{name}.toml")
    assert "\n" not in str(caught.value)


def test_both_strokes_are_refused_at_once_and_one_edit_mends_them(tmp_path):
    result = cli("train", CELLS / "two_refusals.toml", "--out", tmp_path / "run")
    assert result.returncode == 2
    assert not (tmp_path / "run").exists()
    motion = {"steps": int(number_after("motion.steps to about", result.stderr))}
    cycle = {"return_ms": number_after("cycle.return_ms to about", result.stderr)}
    check_attainable(variant(read_cell(CELLS / "two_refusals.toml"), motion=motion, cycle=cycle))


def test_faults_of_place_time_and_sensing_come_in_one_message():
    message = refusal(
        read_cell(CELLS / "rail_through_puck.toml"),
        cycle={"retreat_mm": 5, "return_ms": 200, "jaw_clearance_mm": 30},
        motion={"steps": 10},
        imperfections={"grasp_offset_mm": 2},
    )
    causes = ["too wide", "retreat is too short", "near rail", "horizon is too short"]
    causes += ["the return needs", "socket.clearance_mm is 1", "tolerances.error_mm is"]
    lines = message.split("\n")
    assert lines[0] == "7 problems:"
    assert all(cause in line for cause, line in zip(causes, lines[1:], strict=True))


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


@pytest.mark.parametrize("seed", range(4))
def test_a_rail_is_measured_against_the_outline_at_its_worst_yaw(factory, seed):
    random = np.random.default_rng(seed)
    low = random.uniform(10, 170)
    yaws = np.linspace(low, low + random.uniform(0, 60), 200)
    heading = random.uniform(60, 120)
    along = np.array([np.cos(np.radians(heading)), np.sin(np.radians(heading)), 0])
    across = np.cross(along, [0, 0, 1])
    # The oval's arcs are centred 12 mm from its middle, and the zone is a box.
    reach = OUTER - 12 + 12 * abs(np.sin(np.radians(yaws - heading))).max()
    reach += abs(across) @ factory.socket.spread_mm
    tables = {"socket": {"yaw_deg": [low, yaws[-1]]}, "conveyor": {"direction": along.tolist()}}

    def problems(gap):
        position = factory.socket.position_mm + (reach + gap + 5) * across
        rail = box(position.tolist(), [3000, 10, 40]) | {"rotation_deg": [0, 0, heading]}
        return list(blocking_obstacles(variant(factory, obstacles=[rail], **tables)).values())

    assert problems(0) == []
    assert number_after("stands", problems(-3)[0]) == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    ("y", "bottom", "blocked"),
    [
        (-400, 165, "sockets"),  # upstream, where they are empty and 30 mm deep
        (-400, 175, None),
        (500, 255, "seated bottles"),  # downstream, past the served socket's travel
        (500, 265, None),
        (1200, 150, None),  # far beyond the cell
    ],
)
def test_a_bridge_must_clear_what_passes_under_it(factory, y, bottom, blocked):
    bridge = box([MIDDLE, y, bottom + 10], [300, 20, 20])
    problems = blocking_obstacles(variant(factory, obstacles=[bridge]))
    assert [re.search("way of the (.*?)\\.", each)[1] for each in problems.values()] == (
        [blocked] if blocked else []
    )


def test_a_socket_that_never_moves_may_stand_in_a_holder():
    static = load_cell("static")
    x, y, z = static.socket.position_mm
    holder = [box([x + 40, y, z], [20, 100, 20])]
    check_feasible(variant(static, obstacles=holder, socket={"spread_mm": [0, 0, 0]}))
    assert "way of the sockets" in refusal(
        static, obstacles=holder, socket={"spread_mm": [2, 2, 0]}
    )


@pytest.mark.parametrize(
    ("y", "z", "what", "top"), [(450, 230, "seated bottles", 259), (-450, 160, "sockets", 170)]
)
def test_a_home_in_the_row_is_refused_and_the_advice_suffices(factory, y, z, what, top):
    slow = {"speed_mm_s": 50, "acceleration_mm_s2": 0}
    steady = changed(factory, robot={"start_noise_deg": 0.05}, motion={"steps": 200}, conveyor=slow)
    message = refusal(steady, robot=home_at(steady, [MIDDLE, y, z]))
    assert f"in the way of the {what} that pass" in message
    rise = number_after("raise the tool by", message)
    assert top < z + rise < top + 5
    check_feasible(variant(steady, robot=home_at(steady, [MIDDLE, y, z + rise])))
    check_feasible(variant(steady, robot=home_at(steady, [MIDDLE + 120, y, z])))


def test_jaws_that_reach_the_next_bottle_are_refused_and_the_advice_suffices(factory):
    # Sockets stand 2 x 46.5 mm apart, and the circle around each bottle has a radius of 31 mm.
    check_feasible(variant(factory, cycle={"jaw_clearance_mm": 30.5}))
    message = refusal(factory, cycle={"jaw_clearance_mm": 32})
    assert "too wide for the pitch" in message
    pitch = number_after("conveyor.pitch_mm to", message)
    assert 2 * 31 + 32 < pitch < 2 * 31 + 36
    check_feasible(variant(factory, cycle={"jaw_clearance_mm": 32}, conveyor={"pitch_mm": pitch}))


def test_a_gripper_that_meets_a_higher_neighbour_is_refused(cell):
    vials = changed(
        cell, bottle={"diameter_mm": 16}, conveyor={"pitch_mm": 40}, socket={"wall_mm": 3}
    )
    message = refusal(vials, socket={"spread_mm": [50, 50, 2]})
    assert "the gripper meets the bottle in the next socket, 40 mm away" in message
    assert 35 + 8 < number_after("conveyor.pitch_mm to", message) < 35 + 8 + 4


def test_a_retreat_must_lift_the_fingers_of_a_robot_file_clear(factory, tmp_path):
    spec = mujoco.MjSpec.from_file(str(ROOT / "models" / "ur5e" / "ur5e.xml"))
    flange = spec.site("flange")
    hand = flange.parent.add_body(pos=flange.pos, quat=flange.quat)
    # The bottle's top is 80 mm from the flange, and this finger ends at 150 mm.
    finger = hand.add_geom(
        type=mujoco.mjtGeom.mjGEOM_BOX, pos=[0, 0.022, 0.12], size=[0.005, 0.003, 0.03]
    )
    finger.contype = 1
    (tmp_path / "arm.xml").write_text(spec.to_xml())
    fingered = changed(factory, robot={"model": str(tmp_path / "arm.xml")})
    assert "fingers in robot.model reach 70 mm" in refusal(fingered)
    check_feasible(variant(fingered, cycle={"retreat_mm": 70}))


@pytest.mark.parametrize("kind", ["sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh"])
def test_a_finger_reaches_as_far_as_mujoco_measures(kind):
    shape = 'mesh="tip"' if kind == "mesh" else 'size=".01 .02 .03"'
    model = mujoco.MjModel.from_xml_string(f"""<mujoco>
        <asset><mesh name="tip" vertex="0 0 0  .03 0 0  0 .02 0  0 0 .04"/></asset>
        <worldbody><geom type="plane" size="1 1 1" pos="0 0 -.1"/><body euler="180 0 0"><joint/>
          <geom name="bottle" type="cylinder" size=".02 .05" pos="0 0 .05"/>
          <geom type="{kind}" {shape} pos=".04 0 .02" euler="20 50 10"/>
        </body></worldbody></mujoco>""")
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    above_base = mujoco.mj_geomDistance(model, data, 0, 2, 1, None)
    assert finger_reach(model, Bottle(1, 0.02, 0.1)) == pytest.approx(0.1 - above_base, abs=1e-6)


def test_jaws_that_open_less_than_the_sensors_err_are_refused(factory):
    with pytest.raises(CellError, match=r"cycle\.jaw_clearance_mm is 0\.2") as caught:
        check_attainable(variant(factory, cycle={"jaw_clearance_mm": 0.2}))
    wider = number_after("clearance of about", str(caught.value))
    check_attainable(variant(factory, cycle={"jaw_clearance_mm": wider}))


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
