"""Each value that a refusal advises removes that refusal, in cells with seeded faults."""

import json
import re

import numpy as np
import pytest

from mjx_insert.cell.checks.budgets import sensing_problems
from mjx_insert.cell.checks.feasibility import cell_problems
from mjx_insert.cell.workcell import make_workcell
from tests.support import changed

# "raise motion.steps to about 80", or "reduce a.b to 1 and c.d to 2", which is one remedy.
SETTING = r"(\w+)\.(\w+) to (?:about )?(\[[^\]]*\]|\d+(?:\.\d+)?)"
REMEDY = re.compile(rf"{SETTING}(?: and {SETTING})*")


def remedies(problem):
    """Return the tables of each remedy that a problem gives with values."""
    found = []
    for remedy in REMEDY.finditer(problem):
        tables = {}
        for table, key, value in re.findall(SETTING, remedy[0]):
            tables.setdefault(table, {})[key] = json.loads(value)
        found.append(tables)
    return found


def assert_each_remedy_works(cell, cause, find_problems):
    def matching(cell):
        return [each for each in find_problems(make_workcell(cell)) if re.search(cause, each)]

    (problem,) = matching(cell)
    assert remedies(problem), problem
    for tables in remedies(problem):
        assert not matching(changed(cell, **tables)), (problem, tables)


SENSING_FAULTS = {
    "socket.clearance_mm is": lambda draw: {
        "imperfections": {"grasp_offset_mm": draw(1.1, 3), "target_offset_mm": draw(1.1, 3)}
    },
    "jaw_clearance_mm is": lambda draw: {"imperfections": {"target_noise_mm": draw(5.5, 9)}},
    "tolerances.error_mm is": lambda draw: {
        "imperfections": {"target_offset_mm": draw(0.8, 2), "target_yaw_noise_deg": draw(0, 10)}
    },
    "turn is too uncertain": lambda draw: {"imperfections": {"target_yaw_noise_deg": draw(4, 9)}},
    "pocket is too tight": lambda draw: {
        "pick": {"clearance_mm": draw(0.5, 1.6)},
        "imperfections": {"grasp_offset_mm": draw(0.7, 1)},
    },
    "stops too suddenly": lambda draw: {
        "conveyor": {"ramp_ms": draw(50, 220), "speed_mm_s": draw(200, 400)}
    },
}

CELL_FAULTS = {
    "pockets overlap": lambda draw: {
        "pick": {"pitch_mm": [draw(40, 60), draw(40, 50)], "yaw_deg": draw(60, 120)}
    },
    "jaws do not fit": lambda draw: {"tool": {"jaw_thickness_mm": draw(9.5, 10.5)}},
    "jaws meet the tray's plate": lambda draw: {"pick": {"depth_mm": draw(65, 75)}},
    "would run into the tray": lambda draw: {"pick": {"position_mm": [draw(-600, -530), 100, 140]}},
    "stands in the belt": lambda draw: {"pick": {"position_mm": [draw(-490, -470), -210, 120]}},
    "retreat is too short": lambda draw: {"cycle": {"retreat_mm": draw(2, 10)}},
    "too wide for the pitch": lambda draw: {
        "conveyor": {"pitch_mm": draw(86, 90)},
        "tool": {"jaw_thickness_mm": draw(35, 45)},
    },
    "belt is too fast": lambda draw: {"robot": {"tool_speed_limit_mm_s": draw(100, 190)}},
    "the insertion needs": lambda draw: {"motion": {"steps": round(draw(30, 50))}},
    "the return needs": lambda draw: {"cycle": {"return_ms": draw(250, 450)}},
}


@pytest.mark.parametrize("cause", SENSING_FAULTS)
def test_advice_on_sensing_removes_its_refusal(bottling, cause):
    for seed in range(10):
        faulty = changed(bottling, **SENSING_FAULTS[cause](np.random.default_rng(seed).uniform))
        assert_each_remedy_works(faulty, cause, sensing_problems)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "cause"), list(enumerate(CELL_FAULTS)))
def test_advice_on_room_and_time_removes_its_refusal(bottling, seed, cause):
    faulty = changed(bottling, **CELL_FAULTS[cause](np.random.default_rng(seed).uniform))
    assert_each_remedy_works(faulty, cause, cell_problems)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "cause", "named", "not_named"),
    [
        (
            {"socket": {"position_mm": [-1500, 0, 170]}},
            "out of reach",
            "position_mm",
            "spread|speed",
        ),
        ({"socket": {"spread_mm": [400, 0, 0]}}, "out of reach", "spread_mm", "speed|steps"),
        ({"conveyor": {"speed_mm_s": [0, 3000]}}, "out of reach", "speed_mm_s", "spread"),
        ({"robot": {"home_deg": [0, -90, 170, -90, -90, 0]}}, "at home", "home_deg", "noise"),
        ({"robot": {"torque_limit_nm": 20}}, "holding the tool", "torque_limit", "center_of_mass"),
    ],
)
def test_advice_names_only_the_keys_that_would_help(cell, tables, cause, named, not_named):
    problems = cell_problems(make_workcell(changed(cell, **tables)))
    (problem,) = [each for each in problems if cause in each]
    *_, advice = problem.split(". ")
    assert named in advice
    assert not re.search(not_named, advice)
