"""Cells that no training could pass are refused, with a remedy that works."""

import re

import numpy as np
import pytest
from conftest import FIXTURES, changed, variant

import mjx_insert
from mjx_insert import CellError
from mjx_insert.cell.attainability import check_attainable, uncertainty
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.strokes import need
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.plant.disturbances import sample_disturbances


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
        errors.append(np.unique(drawn.target_pos, axis=0).mean(0) + drawn.grasp_offset)
    mean, worst, key = uncertainty(workcell)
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
