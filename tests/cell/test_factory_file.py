"""The keys of a whole cycle: what each refuses, and that each survives being stored."""

import json
import re
import shutil
import tomllib

import numpy as np
import pytest

from mjx_insert import CellError, RunError, load_cell
from mjx_insert.cell.reading import cell_to_toml, parse_cell, with_training
from mjx_insert.cell.storing import read_run_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.task.losses import loss_terms
from mjx_insert.insertion.training.run_folder import lock_run
from mjx_insert.presets import PRESET_FOLDER
from tests.support import FIXTURES, changed, variant

TEXT = (PRESET_FOLDER / "factory.toml").read_text()
ACTUATOR = FIXTURES / "actuator_format_1" / "ur5e.npz"
ROTORS, GEARS = "[3.0, 1.2, 1.4, 0.18, 0.08, 0.38]", "[20000, 20000, 12000, 0, 0, 0]"
HOME = "[-35, -90, 90, -90, -90, 0]"


def refusal(tmp_path, old, new):
    assert TEXT.count(old) == 1
    (file := tmp_path / "cell.toml").write_text(TEXT.replace(old, new))
    with pytest.raises(CellError) as caught:
        load_cell(file)
    return caught


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"position"', '"velocity"', "interface.*'torque' or 'position'"),
        ('"position"', '"torque"', r'\[servo\] needs robot.interface = "position"'),
        ("[robot]", '[robot]\nmount = "roof"', "mount.*'wall' or 'ceiling'"),
        ("[robot]", '[robot]\nmount = "wall"', r"level.*\[1, 0, 0\]: on a wall"),
        ("[robot]", f'[robot]\nactuator = "{ACTUATOR}"', "actuator cannot be used with"),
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
    caught = refusal(tmp_path, old, new)
    caught.match(message)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= 1500", "= 350", r"belt is too fast: it reaches 3[5-9]\d mm/s.*limit_mm_s is 350"),
        ("release_ms = 100", "release_ms = 2000", "out of reach.*when the gripper has let go"),
        ("retreat_mm = 60", "retreat_mm = 700", "out of reach.*when the gripper has risen clear"),
        ("retreat_mm = 60", "retreat_mm = 160", "home is in the bottle's way.*148 mm above"),
        (HOME, "[-35, -90, 90, -90, -90, -355]", "to match socket.yaw_deg, wrist_3 must turn"),
        (
            "[motion]",
            '[[obstacles]]\nname = "hood"\nshape = "box"\nposition_mm = [-650, 220, 300]\n'
            "size_mm = [100, 100, 20]\n[motion]",
            'when the gripper has (let go|risen clear), the .* collides with the obstacle "hood"',
        ),
    ],
)
def test_a_cycle_that_the_arm_cannot_do_is_refused_with_its_cause(tmp_path, old, new, message):
    refusal(tmp_path, old, new).match(message)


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


@pytest.fixture(scope="module")
def every_key(factory):
    return changed(
        factory,
        robot={"mount": "pedestal", "viscous_friction_nm_s_rad": 1.5},
        tolerances={"yaw_deg": 0.3},
        training={"extra_rounds": 0},
        loss=dict.fromkeys(("goal_yaw", "ride", "retreat", "home", "tool_speed", "torque"), 0.0),
    )


def test_every_new_key_survives_its_text_and_a_run_folder(every_key, tmp_path):
    assert parse_cell(tomllib.loads(cell_to_toml(every_key))) == every_key
    assert with_training(every_key, seed=0) == every_key
    for resume in (False, True):
        with lock_run(tmp_path, make_workcell(every_key), {}, resume) as stored:
            assert stored.cell == read_run_cell(tmp_path) == every_key


def test_a_cell_is_written_with_every_weight_and_tolerance_that_it_uses(factory):
    written = tomllib.loads(cell_to_toml(factory))
    assert written["loss"] == {
        name: term.weight for name, term in loss_terms(make_workcell(factory), {}).items()
    }
    assert written["tolerances"]["yaw_deg"] == 0.5


@pytest.mark.parametrize("seed", range(5))
def test_any_weights_and_settings_survive_their_text(factory, seed):
    random = np.random.default_rng(seed)
    weights = {name: random.choice([0, default, random.random()]) for name, default in factory.loss}
    cell = changed(
        factory,
        loss={name: float(weight) for name, weight in weights.items()},
        robot={"tool_speed_limit_mm_s": [0, None, 900][seed % 3]},
        training={"recipe": ["default", "published"][seed % 2], "inputs": "errors"},
        conveyor={"pitch_mm": [None, 100.1][seed % 2]},
        cycle=None if seed == 4 else {},
    )
    assert parse_cell(tomllib.loads(cell_to_toml(cell))) == cell


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"pedestal"', '"ceiling"', "robot.mount was"),
        ("ripple = 0.03\n", "", "conveyor.ripple was 0.03"),
        ("torque = 0.0\n", "", "loss.torque was 0.0"),
        ("yaw_deg = 0.3", "yaw_deg = 0.4", "tolerances.yaw_deg was 0.3"),
    ],
)
def test_a_stored_cell_whose_new_key_is_edited_or_lost_is_refused(
    every_key, tmp_path, old, new, message
):
    with lock_run(tmp_path, make_workcell(every_key), {}, resume=False):
        file = tmp_path / "cell.toml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(RunError, match=message):
        read_run_cell(tmp_path)


def test_a_weight_that_is_set_to_its_default_still_counts_as_set(factory):
    cell = changed(factory, loss={"tool_speed": factory.loss.tool_speed})
    assert with_training(cell, seed=1).loss.given() == {"tool_speed": factory.loss.tool_speed}


@pytest.fixture
def earlier_run(tmp_path):
    """A run that release 8a7ea2c began from `earlier_cell(yaw="[-2, 2]")`."""
    return shutil.copytree(FIXTURES / "run_without_limit", tmp_path / "run")


def earlier_cell(yaw="[178, 182]", robot=""):
    """Return `factory` with no rotors and no tool speed limit, and with these keys."""
    text = re.sub(r"(?m)^(armature_kg_m2|tool_speed_limit_mm_s) .*", "", TEXT)
    text = text.replace("[40, 100]", yaw).replace("[robot]", f"[robot]\n{robot}")
    return parse_cell(tomllib.loads(text))


def test_an_earlier_run_opens_and_resumes_as_the_cell_that_it_was_trained_for(earlier_run):
    stored = read_run_cell(earlier_run)
    workcell = make_workcell(stored)
    assert workcell.tool_speed_limit is None
    assert list(workcell.arm.model.dof_armature) == [0.1] * 6
    assert stored.socket.yaw_deg == (-2, 2)
    assert "tool_speed" not in loss_terms(make_workcell(stored), {})
    assert with_training(load_cell(earlier_run / "cell.toml"), seed=0) == stored
    for cell in (earlier_cell(), stored):
        with lock_run(earlier_run, make_workcell(cell), {}, resume=True) as resumed:
            assert resumed.cell == read_run_cell(earlier_run) == stored


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"robot": "tool_speed_limit_mm_s = 1350"}, "limit_mm_s was 0.0 and is now 1350"),
        ({"robot": "armature_kg_m2 = 0.2"}, "armature_kg_m2 was 0.1 and is now 0.2"),
        ({"yaw": "[178, 183]"}, "socket.yaw_deg was"),
    ],
)
def test_an_earlier_run_does_not_resume_with_other_figures(earlier_run, keys, message):
    claim = lock_run(earlier_run, make_workcell(earlier_cell(**keys)), {}, resume=True)
    with pytest.raises(RunError, match=message), claim:
        pass


def test_a_run_that_has_lost_its_default_limit_is_refused(tmp_path):
    with lock_run(tmp_path, make_workcell(earlier_cell()), {}, resume=False):
        file = tmp_path / "cell.toml"
    file.write_text(file.read_text().replace("tool_speed_limit_mm_s = 1350.0\n", ""))
    with pytest.raises(RunError, match=r"tool_speed_limit_mm_s was 1350\.0"):
        read_run_cell(tmp_path)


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
