"""Cells that no training could pass are refused, with a remedy that works."""

import re

import numpy as np
import pytest

import mjx_insert
from mjx_insert import CellError
from mjx_insert.cell.attainability import check_attainable, uncertainty
from mjx_insert.cell.episodes import goal_poses, sample_episodes, seated_poses
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.strokes import need
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from tests.support import FIXTURES, changed, cli, variant


def refusal(workcell):
    with pytest.raises(CellError) as caught:
        check_attainable(workcell)
    return str(caught.value)


def number_after(words, text):
    return float(re.search(rf"{words} (\d+(\.\d+)?)", text)[1])


@pytest.mark.parametrize("name", ["static", "conveyor", "line", "tight", "factory"])
def test_no_preset_is_refused(name):
    check_attainable(make_workcell(mjx_insert.load_cell(name)))


def test_a_heavy_tool_at_long_reach_is_bound_by_the_torque_that_gravity_leaves():
    heavy = read_cell(FIXTURES / "gravity.toml")
    check_attainable(make_workcell(heavy))
    weak = variant(
        heavy, robot={"torque_limit_nm": [150, 95, 150, 28, 28, 28]}, cycle={"return_ms": 250}
    )
    assert re.search(
        r"torque of shoulder_lift, where gravity takes up to [78]\d of 95", refusal(weak)
    )


@pytest.mark.parametrize(
    ("robot", "limit"),
    [({"speed_limit_deg_s": 90}, "speed limit"), ({"torque_limit_nm": 200}, "torque")],
)
def test_a_pure_turn_of_the_base_needs_what_the_closed_form_says(cell, robot, limit):
    # The seat is where a quarter turn takes the tip, and the socket is too shallow to matter.
    socket = {"position_mm": [133.3, -491.9, 287.9], "spread_mm": [0, 0, 0], "depth_mm": 1}
    socket |= {"chamfer_mm": 0, "clearance_mm": 50}
    free = {"start_noise_deg": 0, "speed_limit_deg_s": 3000, "torque_limit_nm": 100_000}
    rotors = {"armature_kg_m2": [100] + [0.1] * 5}
    workcell = variant(cell, robot=free | rotors | robot, socket=socket, conveyor=None)
    share, words = need(workcell, 2.0)
    # At constant speed; or speeding up all the way, since without a cycle the arm need not stop.
    expected = {"speed limit": 0.5, "torque": 100 * np.pi / 2.0**2 / 200}[limit]
    assert expected <= share < 1.1 * expected
    assert f"{limit} of shoulder_pan" in words


@pytest.mark.parametrize(
    ("table", "key", "value", "stroke"),
    [("motion", "steps", 45, "insertion"), ("cycle", "return_ms", 300, "return")],
)
def test_a_stroke_that_is_too_short_is_refused_and_its_remedy_suffices(
    factory, table, key, value, stroke
):
    message = refusal(variant(factory, **{table: {key: value}}))
    assert f"the {stroke} needs about" in message
    wanted, shipped = number_after(f"{table}.{key} to about", message), getattr(factory, table)
    # The shipped controller shows that its own time is enough.
    assert value < wanted < 1.15 * getattr(shipped, key)
    check_attainable(variant(factory, **{table: {key: int(wanted)}}))


def test_a_lag_that_takes_the_whole_return_is_named(factory):
    message = refusal(variant(factory, cycle={"return_ms": 40}))
    assert "delay and lag take all of the return's 40 ms" in message


def test_the_uncertainty_is_what_a_perfect_mean_of_the_pictures_leaves(factory):
    sizes = {"target_noise_mm": 1.0, "grasp_offset_mm": 0.3, "target_offset_mm": 0.4}
    workcell, errors = variant(factory, imperfections=sizes, cycle=None), []
    for index in range(1000):
        drawn = sample_disturbances(workcell, 0, index)
        errors.append(
            np.unique(drawn.target_noise, axis=0).mean(0) + drawn.target_offset + drawn.grasp_offset
        )
    mean, worst, key, _ = uncertainty(workcell)
    assert mean == pytest.approx(np.linalg.norm(errors, axis=1).mean(), rel=0.1)
    assert worst == pytest.approx(np.hypot(*np.transpose(errors)[:2]).max(), rel=0.3)
    assert key == "imperfections.target_noise_mm"


@pytest.mark.parametrize(
    ("sizes", "words", "remedy"),
    [
        ({"grasp_offset_mm": 1.6}, "clearance to about", ("socket", "clearance_mm")),
        ({"target_offset_mm": 0.9}, "tolerance to about", ("tolerances", "error_mm")),
    ],
)
def test_sensors_that_are_too_poor_are_named_and_the_remedy_suffices(cell, sizes, words, remedy):
    loose = {"error_mm": 2} if remedy[0] == "socket" else {}
    poor = changed(cell, imperfections=sizes, tolerances=loose)
    message = refusal(make_workcell(poor))
    assert f"mostly through imperfections.{next(iter(sizes))}" in message
    check_attainable(variant(poor, **{remedy[0]: {remedy[1]: number_after(words, message)}}))
    check_attainable(variant(poor, tolerances={"touch": True}))


@pytest.mark.parametrize("start", [mjx_insert.train, mjx_insert.fastest])
def test_a_refused_cell_leaves_no_run_behind(cell, tmp_path, start):
    with pytest.raises(CellError, match="too uncertain"):
        start(changed(cell, imperfections={"grasp_offset_mm": 2}), tmp_path / "run")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "tables",
    [{"robot": {"viscous_friction_nm_s_rad": 100}}, {"imperfections": {"joint_friction": 0.5}}],
)
def test_friction_takes_its_part_of_the_torque(factory, tables):
    tight = changed(factory, robot={"torque_limit_nm": [40, 150, 150, 28, 28, 28]})
    plain, rubbing = need(variant(tight), 0.7), need(variant(tight, **tables), 0.7)
    assert rubbing.share > 1.1 * plain.share
    assert "where friction takes" in rubbing.limit
    assert "where" not in plain.limit


def test_viscous_friction_bounds_the_speed_as_the_closed_form_says(cell):
    socket = {"position_mm": [133.3, -491.9, 287.9], "spread_mm": [0, 0, 0], "depth_mm": 1}
    socket |= {"chamfer_mm": 0, "clearance_mm": 50}
    robot = {"start_noise_deg": 0, "torque_limit_nm": 100}
    robot["viscous_friction_nm_s_rad"] = [500, 0, 0, 0, 0, 0]
    share, _ = need(variant(cell, robot=robot, socket=socket, conveyor=None), 10.0)
    assert share == pytest.approx(np.pi / 4, rel=0.05)  # a quarter turn, at 0.2 rad/s at most


@pytest.mark.parametrize(("size", "period"), [([62, 38], np.pi), ([50, 50], np.pi / 2)])
@pytest.mark.parametrize("yaws", [[0, 360], [-90, 90], [-35, 145]])
def test_a_socket_at_any_angle_is_checked_at_its_true_extremes(factory, yaws, size, period):
    workcell = variant(factory, socket={"yaw_deg": yaws}, bottle={"size_mm": size})
    episodes = sample_episodes(workcell, 300, 0)
    wrist = seated_poses(workcell, episodes, workcell.duration)[:, -1]
    corners = goal_poses(workcell)[:, -1]
    assert corners.min() <= wrist.min() < wrist.max() <= corners.max()
    assert abs(corners).max() < period / 2 + np.ptp(goal_poses(workcell)[:, 0])  # the base's turn
    assert np.histogram(episodes.target_yaw % period, 6, (0, period))[0].min() > 30


def test_a_wrist_that_is_far_off_centre_is_given_an_angle_that_suffices(factory):
    home = [-35, -90, 90, -90, -90, -45]
    words = refusal(variant(factory, robot={"home_deg": home}, motion={"steps": 60}))
    home[-1] = float(re.search(r"last angle at (-?\d+)", words)[1])
    check_attainable(variant(factory, robot={"home_deg": home}, motion={"steps": 60}))


def test_a_yaw_finer_than_the_camera_can_tell_is_refused(factory):
    words = refusal(variant(factory, tolerances={"yaw_deg": 0.005}))
    assert number_after("it is", words) == pytest.approx(0.039, rel=0.1)  # as it is scored
    check_attainable(variant(factory, tolerances={"yaw_deg": number_after("to about", words)}))


def test_the_rotors_of_init_are_noted_on_another_arm(tmp_path, caplog):
    assert cli("init", tmp_path / "cell.toml").returncode == 0
    for model in ("ur5e", "ur5"):
        with caplog.at_level("INFO", "mjx_insert"):
            check_attainable(variant(read_cell(tmp_path / "cell.toml"), robot={"model": model}))
        assert ("a UR5e's figures" in caplog.text) == (model == "ur5")
