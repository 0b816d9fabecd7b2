"""The geometric clearances from the tray agree with C MuJoCo's collisions and distances."""

import mujoco
import numpy as np
import pytest

from mjx_insert.cell.scene.tray import place_tray
from mjx_insert.insertion.evaluation.clearances import keeps_clear, tray_gap
from mjx_insert.insertion.evaluation.rollouts import Rollout, TrayVisit
from tests.cell.scene.test_tray import TRAYS, all_but
from tests.insertion.support import ToolProbe
from tests.support import variant


def standing_still(probe, slot):
    """Return a rollout in which the tool holds its bottle in the probe's present pose."""
    slots = probe.workcell.tray.slots
    tip = probe.data.site("tip")
    heading, _, axis = tip.xmat.reshape(3, 3).T
    return Rollout._make([None] * len(Rollout._fields))._replace(
        tip=tip.xpos[None],
        axes=axis[None],
        heading=heading[None],
        seat=np.zeros((1, 3)),
        yaw_error=np.zeros(1),
        released=0,
        tray=TrayVisit(slots[slot], slots[0], 0),
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAYS)
def test_no_pose_in_which_mujoco_finds_a_touch_is_taken_for_clear(bottling, name):
    workcell = variant(bottling, **TRAYS[name])
    probe = ToolProbe(workcell)
    slot = len(workcell.tray.slots) // 2
    place_tray(workcell, probe.model, all_but(workcell, slot), slot)
    random = np.random.default_rng(0)
    outcomes = []
    # The poses lie about the pocket's floor and mouth, among the bottles, and about their tops.
    for height, spread in ((0, 0.001), (0.02, 0.002), (0.04, 0.007), (0.08, 0.1), (0.11, 0.03)):
        for _ in range(200):
            offset = random.normal([0, 0, height], [spread, spread, spread / 3])
            *tilt, turn = random.normal(0, [0.01, 0.01, 0.02]) * (1 + 100 * height)
            touches = bool(probe.struck(workcell.tray.slots[slot] + offset, tilt, turn))
            outcomes.append((keeps_clear(workcell, standing_still(probe, slot)), touches))
    assert (True, True) not in outcomes
    assert outcomes.count((False, True)) > 100
    assert outcomes.count((True, False)) > outcomes.count((False, False))


@pytest.mark.parametrize("name", ["bottling", "turned", "round"])
def test_the_gap_of_an_upright_tool_bounds_mujocos_distance(bottling, name):
    workcell = variant(bottling, **TRAYS[name])
    probe = ToolProbe(workcell)
    model = probe.model
    tool = [model.geom(each).id for each in ("bottle", "jaws", "gripper")]
    others = [model.geom(f"tray_{slot}_bottle").id for slot in range(12) if slot != 5]
    random = np.random.default_rng(0)
    for height in (0, 0.03, 0.07, 0.13):
        probe.struck(workcell.tray.slots[5] + [*random.uniform(-0.005, 0.005, 2), height])
        pairs = [(first, second) for first in tool for second in others]
        true = min(mujoco.mj_geomDistance(model, probe.data, *pair, 1, None) for pair in pairs)
        # Across a bottle's top edge, the gap is the larger side of a right triangle.
        least = true if height < 0.045 else true / np.sqrt(2)
        assert least - 1e-4 < tray_gap(workcell, standing_still(probe, 5)) < true + 1e-4
