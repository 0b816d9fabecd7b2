"""Cells whose time or sensors cannot meet the tolerances are refused, with a fix that works."""

import re

import numpy as np
import pytest

import mjx_insert
from mjx_insert import CellError
from mjx_insert.cell.checks.budgets import check_budgets, error_budget, sensing_problems
from mjx_insert.cell.episodes import constant_samples, make_episode
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from tests.cell.support import FAULTY_CELLS, number_after
from tests.support import FIXTURES, changed, cli, variant


def budget_refusal(workcell):
    with pytest.raises(CellError) as caught:
        check_budgets(workcell)
    return str(caught.value)


@pytest.mark.parametrize("name", ["static", "conveyor", "line", "tight", "factory", "bottling"])
def test_no_preset_is_refused(name):
    check_budgets(make_workcell(mjx_insert.load_cell(name)))


@pytest.mark.slow
def test_a_heavy_tool_at_long_reach_is_bound_by_the_torque_that_gravity_leaves():
    heavy = read_cell(FIXTURES / "gravity.toml")
    check_budgets(make_workcell(heavy))
    weak = variant(
        heavy, robot={"torque_limit_nm": [150, 95, 150, 28, 28, 28]}, cycle={"return_ms": 250}
    )
    assert re.search(
        r"torque of shoulder_lift, where gravity takes up to [78]\d of 95", budget_refusal(weak)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "key", "value", "motion"),
    [("motion", "steps", 45, "insertion"), ("cycle", "return_ms", 300, "return")],
)
def test_a_motion_that_is_too_short_is_refused_and_its_remedy_suffices(
    factory, table, key, value, motion
):
    message = budget_refusal(variant(factory, **{table: {key: value}}))
    assert f"the {motion} needs about" in message
    wanted = number_after(f"{table}.{key} to about", message)
    shipped = getattr(factory, table)
    # The shipped controller shows that its own time is enough.
    assert value < wanted < 1.15 * getattr(shipped, key)
    check_budgets(variant(factory, **{table: {key: int(wanted)}}))


@pytest.mark.slow
def test_a_lag_that_takes_the_whole_return_is_named(factory):
    message = budget_refusal(variant(factory, cycle={"return_ms": 40}))
    assert "delay and lag take all of the return's 40 ms" in message


def test_the_error_budget_is_what_a_perfect_mean_of_the_pictures_leaves(factory):
    sizes = {"target_noise_mm": 1.0, "grasp_offset_mm": 0.3, "target_offset_mm": 0.4}
    workcell = variant(factory, imperfections=sizes, cycle=None)
    errors = []
    for index in range(1000):
        drawn = sample_disturbances(workcell, 0, index)
        errors.append(
            np.unique(drawn.target_noise, axis=0).mean(0) + drawn.target_offset + drawn.grasp_offset
        )
    mean, worst, key, _ = error_budget(workcell)
    assert mean == pytest.approx(np.linalg.norm(errors, axis=1).mean(), rel=0.1)
    assert worst == pytest.approx(np.hypot(*np.transpose(errors)[:2]).max(), rel=0.3)
    assert key == "imperfections.target_noise_mm"


@pytest.mark.parametrize(
    ("sizes", "words", "remedy"),
    [
        ({"grasp_offset_mm": 1.6}, "clearance_mm to about", ("socket", "clearance_mm")),
        ({"target_offset_mm": 0.9}, "error_mm to about", ("tolerances", "error_mm")),
    ],
)
def test_sensors_that_are_too_poor_are_named_and_the_remedy_suffices(cell, sizes, words, remedy):
    table, key = remedy
    loose = {"error_mm": 2} if table == "socket" else {}
    poor = changed(cell, imperfections=sizes, tolerances=loose)
    message = budget_refusal(make_workcell(poor))
    assert f"mostly through imperfections.{next(iter(sizes))}" in message
    check_budgets(variant(poor, **{table: {key: number_after(words, message)}}))
    check_budgets(variant(poor, tolerances={"touch": True}))


@pytest.mark.slow
@pytest.mark.parametrize("start", [mjx_insert.train, mjx_insert.fastest])
def test_a_refused_cell_leaves_no_run_behind(cell, tmp_path, start):
    with pytest.raises(CellError, match="too uncertain"):
        start(changed(cell, imperfections={"grasp_offset_mm": 2}), tmp_path / "run")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_wrist_that_is_far_off_centre_is_given_an_angle_that_suffices(factory):
    home = [-35, -90, 90, -90, -90, -45]
    words = budget_refusal(variant(factory, robot={"home_deg": home}, motion={"steps": 60}))
    home[-1] = float(re.search(r"last angle at (-?\d+)", words)[1])
    check_budgets(variant(factory, robot={"home_deg": home}, motion={"steps": 60}))


@pytest.mark.slow
def test_a_yaw_finer_than_the_camera_can_tell_is_refused(factory):
    words = budget_refusal(variant(factory, tolerances={"yaw_deg": 0.005}))
    assert number_after("it is", words) == pytest.approx(0.039, rel=0.1)  # as it is scored
    check_budgets(variant(factory, tolerances={"yaw_deg": number_after("to about", words)}))


@pytest.mark.slow
def test_the_rotors_of_init_are_noted_on_another_arm(tmp_path, caplog):
    assert cli("init", tmp_path / "cell.toml", "--preset", "factory").returncode == 0
    for model in ("ur5e", "ur5"):
        with caplog.at_level("INFO", "mjx_insert"):
            check_budgets(variant(read_cell(tmp_path / "cell.toml"), robot={"model": model}))
        assert ("a UR5e's figures" in caplog.text) == (model == "ur5")


@pytest.mark.slow
def test_both_motions_are_refused_at_once_and_one_edit_mends_them(tmp_path):
    result = cli("train", FAULTY_CELLS / "two_refusals.toml", "--out", tmp_path / "run")
    assert result.returncode == 2
    assert not (tmp_path / "run").exists()
    assert "two_refusals.toml: 2 problems:" in result.stderr
    motion = {"steps": int(number_after("motion.steps to about", result.stderr))}
    cycle = {"return_ms": number_after("cycle.return_ms to about", result.stderr)}
    check_budgets(
        variant(read_cell(FAULTY_CELLS / "two_refusals.toml"), motion=motion, cycle=cycle)
    )


@pytest.mark.parametrize("ramp_ms", [50, 200])
def test_a_stop_is_refused_with_the_slip_that_the_belt_has_within_the_latency(bottling, ramp_ms):
    workcell = variant(bottling, conveyor={"ramp_ms": ramp_ms, "ripple": 0})
    samples = constant_samples(workcell, 1.0) | {"belt_stop_angle": np.array(-1.0)}
    stopping = make_episode(workcell, samples)
    latency = 0.014 + 0.035 + 0.010
    steady = stopping.target_pos + latency * stopping.target_vel
    slip_mm = 1000 * np.linalg.norm(steady - stopping.target_at(latency))
    (message,) = sensing_problems(workcell)
    assert number_after("falls", message) == pytest.approx(slip_mm, rel=0.03)
    never_stops = variant(bottling, conveyor={"ramp_ms": ramp_ms, "stop_chance": 0})
    assert not list(sensing_problems(never_stops))


def test_touch_is_advised_only_where_training_can_learn_from_it(bottling):
    (oval,) = sensing_problems(variant(bottling, socket={"clearance_mm": 0.2}, conveyor=None))
    assert "socket.clearance_mm is 0.2" in oval
    assert "touch" not in oval


@pytest.mark.slow
def test_jaws_that_open_less_than_the_sensors_err_are_refused(factory):
    with pytest.raises(CellError, match=r"cycle\.jaw_clearance_mm is 0\.2") as caught:
        check_budgets(variant(factory, cycle={"jaw_clearance_mm": 0.2}))
    wider = number_after("jaw_clearance_mm to about", str(caught.value))
    check_budgets(variant(factory, cycle={"jaw_clearance_mm": wider}))
