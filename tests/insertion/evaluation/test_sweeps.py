"""A sweep finds the value of a quantity at which a controller begins to fail."""

import dataclasses
import json

import numpy as np
import pytest

import mjx_insert
from mjx_insert import (
    InputError,
)
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation import sweeps
from mjx_insert.insertion.evaluation.sweeps import keep_sweep, kept_sweeps, measure_sweep
from mjx_insert.insertion.evaluation.verdicts import read_run
from tests.support import changed, cli, variant


@pytest.mark.slow
@pytest.mark.parametrize(("name", "own", "least"), [("bandwidth_hz", 12, 2), ("rate_hz", 30, 0.1)])
def test_a_servo_and_a_camera_are_swept_downward(name, own, least):
    document = mjx_insert.sweep("factory", name, episodes=1)
    points = document["points"]
    assert [point["value"] for point in points if point["trained"]] == [own]
    assert points[0]["value"] < own / 4
    assert points[0]["error_mm"] != points[-1]["error_mm"]
    with pytest.raises(InputError, match=f"from {least} to"):
        mjx_insert.sweep("factory", name, [0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "trained", "value", "in_si"),
    [
        ("armature", [0, 0.2], 0.9, lambda x: x.imperfections.armature),
        ("stiffness", [0, 0.25], 0.9, lambda x: x.imperfections.stiffness),
        ("delay_ms", [2, 14], 200, lambda x: 1000 * min(x.delay)),
        ("lag_ms", [25, 35], 300, lambda x: 1000 * min(x.servo.lag)),
        (
            "target_yaw_noise_deg",
            [0, 0.2],
            10,
            lambda x: np.degrees(x.imperfections.target_yaw_noise),
        ),
        ("grasp_offset_mm", [0, 0.2], 20, lambda x: 1000 * x.imperfections.grasp_offset),
        ("acceleration_mm_s2", [0, 100], 5000, lambda x: 1000 * x.belt.acceleration),
        ("ripple", [0, 0.03], 0.5, lambda x: x.belt.ripple),
        ("dropout", [0, 0.1], 0.95, lambda x: x.camera.dropout),
    ],
)
def test_each_quantity_of_a_cycle_can_be_swept_to_its_ends(factory, name, trained, value, in_si):
    assert name in sweeps.quantities_of(variant(factory))
    assert in_si(make_workcell(sweeps._with_value(factory, name, value))) == pytest.approx(value)
    document = mjx_insert.sweep("factory", name, [0, value], episodes=1)
    none, most = document["points"]
    assert document["trained"] == trained
    assert (none["trained"], most["trained"]) == (not trained[0], False)
    assert none["error_mm"] != most["error_mm"]
    json.dumps(document, allow_nan=False)


@pytest.mark.slow
def test_a_released_controller_can_be_swept_over_a_delay_in_milliseconds():
    (whole,) = mjx_insert.sweep("line", "delay_steps", [1], episodes=2)["points"]
    document = mjx_insert.sweep("line", "delay_ms", [10, 45], episodes=2)
    assert (document["trained"], document["fails_from"]) == ([10, 10], 45)
    assert document["points"][0]["error_mm"] == pytest.approx(whole["error_mm"], rel=1e-6)


@pytest.mark.parametrize(
    ("run", "name", "lack"),
    [
        ("line", "lag_ms", "no servo"),
        ("line", "dropout", r"no \[camera\]"),
        ("line", "stiffness", "no robot.stiffness_nm_rad"),
        ("line", "target_yaw_noise_deg", "no socket.yaw_deg"),
        ("factory", "ramp_ms", "no conveyor.stop_chance"),
        ("static", "stop_chance", r"no \[conveyor\]"),
        ("factory", "delay_steps", "delay_ms in its place"),
    ],
)
def test_a_sweep_of_what_a_cell_lacks_is_refused(run, name, lack):
    with pytest.raises(InputError, match=f"{name} cannot be swept, since this cell has {lack}"):
        mjx_insert.sweep(run, name)


@pytest.mark.slow
def test_a_sweep_finds_where_the_controller_stops_working_and_the_report_keeps_it(run_copy):
    result = cli(
        "evaluate",
        run_copy,
        "--sweep",
        "speed_mm_s",
        "--episodes",
        4,
        "--json",
        "--values",
        0,
        150,
        300,
        3000,
    )
    document = json.loads(result.stdout)
    assert (result.returncode, document["trained"]) == (0, [0, 300])
    assert [point["passed"] for point in document["points"] if point["trained"]] == [True] * 3
    assert document["fails_from"] == 3000
    assert json.loads((run_copy / "sweeps" / "speed_mm_s.json").read_text()) == document
    keep_sweep(run_copy, measure_sweep(run_copy, "speed_mm_s", [300], episodes=1))
    assert [each.model_dump() for each in kept_sweeps(run_copy).values()] == [document]
    (run_copy / "sweeps" / "speed_mm_s.json").write_text(json.dumps(document | {"points": []}))
    with pytest.raises(InputError, match="Delete it, and sweep again"):
        mjx_insert.write_report(run_copy)


@pytest.mark.slow
def test_a_camera_that_is_off_costs_its_offset():
    (point,) = mjx_insert.sweep("static", "target_offset_mm", [0.3], episodes=60)["points"]
    assert point["error_mm"]["mean"] == pytest.approx(0.3 * 2 / 3, rel=0.15)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("friction", None, "Choose one of: torque_gain, joint_friction"),
        ("delay_steps", [1.5], "whole numbers"),
        ("torque_gain", [10], "from 0 to 0.9"),
        ("payload_kg", [np.nan], "cannot be nan"),
        ("payload_kg", [], "from 1 to 50 values"),
    ],
)
def test_a_bad_sweep_is_refused(name, values, message):
    with pytest.raises(InputError, match=message):
        mjx_insert.sweep("conveyor", name, values)


@pytest.mark.slow
def test_a_belts_ramp_is_swept_towards_steeper_ones(bottling, tmp_path):
    stopping = changed(bottling, conveyor={"stop_chance": 1})
    run = dataclasses.replace(read_run("bottling"), folder=tmp_path, cell=stopping)
    assert {"ramp_ms", "stop_chance"} <= set(sweeps.quantities_of(run.workcell))
    values = sorted(set(sweeps._default_values("ramp_ms", 400, 800)))
    assert values == [50, 100, 200, 300, 400, 800]
    record = measure_sweep(run, "ramp_ms", [50, 800], episodes=12)
    assert (record.trained, record.passed, record.fails_below) == ([400, 800], True, 50)


@pytest.mark.slow
def test_a_sweep_shows_that_a_controller_was_not_trained_for_stops():
    never, always = mjx_insert.sweep("factory", "stop_chance", [0, 1], episodes=6)["points"]
    assert (never["trained"], always["trained"]) == (True, False)
    assert "belt_stops" not in never
    assert always["belt_stops"]["count"] + always["belt_restarts"]["count"] == 6
    assert always["ride_error_mm"]["worst"] > never["ride_error_mm"]["worst"]
