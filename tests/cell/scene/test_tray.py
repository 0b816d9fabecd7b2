"""The tray in the MuJoCo scene: its pocket, its plate and its bottles."""

import mujoco
import numpy as np
import pytest

from mjx_insert.cell.episodes import pick_yaw, slot_poses
from mjx_insert.cell.scene.models import geom_label, scene_spec, scene_xml
from mjx_insert.cell.scene.neighbours import fill_socket
from mjx_insert.cell.scene.tray import place_tray
from mjx_insert.cell.tray import tray_bounds
from tests.insertion.support import ToolProbe
from tests.support import variant

ROUND = {"size_mm": None, "corner_radius_mm": None, "diameter_mm": 40}
TRAYS = {
    "bottling": {},
    "turned": {"pick": {"yaw_deg": 30, "pitch_mm": [80, 75]}},
    "round": {"bottle": ROUND, "socket": {"yaw_deg": None}, "pick": {"yaw_deg": None}},
    "nest": {"pick": {"slots": [1, 1]}},
}


def all_but(workcell, slot):
    return np.arange(len(workcell.tray.slots)) != slot


@pytest.mark.parametrize("name", TRAYS)
def test_the_pocket_has_its_size_in_whichever_slot_it_is_placed(bottling, name):
    workcell = variant(bottling, **TRAYS[name])
    probe = ToolProbe(workcell)
    slots = workcell.tray.slots
    for slot in {0, len(slots) // 3, len(slots) - 1}:
        place_tray(workcell, probe.model, all_but(workcell, slot), slot)
        assert not probe.struck(slots[slot] - [0, 0, 0.00095])
        assert probe.struck(slots[slot] - [0, 0, 0.00105]) >= {"tray_pocket_floor"}
        for angle in np.linspace(0, 2 * np.pi, 37):
            aside = 0.002 * np.array([np.cos(angle), np.sin(angle), 0])
            assert not probe.struck(slots[slot] + 0.95 * aside)
            assert probe.struck(slots[slot] + 1.07 * aside + [0, 0, 0.0199])
            assert not probe.struck(slots[slot] + 1.07 * aside + [0, 0, 0.0201])


@pytest.mark.parametrize("name", TRAYS)
def test_the_held_bottle_meets_the_plate_everywhere_else_and_nowhere_beyond(bottling, name):
    workcell = variant(bottling, **TRAYS[name])
    probe = ToolProbe(workcell)
    slots = workcell.tray.slots
    low, high = tray_bounds(workcell)
    # The plate ends 12 mm beyond the outermost bottles.
    half = (slots[:, :2].min(0) - low[:2]) - 0.012
    random = np.random.default_rng(0)
    for slot in (None, 0, len(slots) // 3, len(slots) - 1):
        place_tray(workcell, probe.model, np.zeros(len(slots), bool), slot)
        for point in random.uniform(low[:2], high[:2], (40, 2)):
            if slot is None or np.hypot(*(point - slots[slot, :2])) > 0.003:
                assert probe.struck(np.r_[point, high[2] - 0.0005])
            assert not probe.struck(np.r_[point, high[2] + 0.0005])
        for axis in np.eye(2):
            for edge, sign in ((low, -1), (high, 1)):
                beside = np.where(axis, edge[:2] + sign * half, (low + high)[:2] / 2)
                assert not probe.struck(np.r_[beside + sign * 0.0005 * axis, high[2] - 0.005])
                assert probe.struck(np.r_[beside - sign * 0.0005 * axis, high[2] - 0.005])


def test_only_filled_slots_have_a_bottle_and_the_jaws_pass_around_their_own(bottling):
    workcell = variant(bottling, tool={"jaw_thickness_mm": 4})
    probe = ToolProbe(workcell, holding=False)
    filled = np.arange(12) % 3 != 1
    place_tray(workcell, probe.model, filled, 5)
    for slot, position in enumerate(workcell.tray.slots):
        expected = {f"tray_{slot}_bottle"} if filled[slot] and slot != 5 else set()
        assert probe.struck(position) == expected
    own = workcell.tray.slots[5]
    assert probe.struck(own - [0, 0, 0.0012]) == {"tray_next_bottle"}  # under the gripper's face
    # The jaws' radius is 35.5 mm, and the next row's bottle begins 42.5 mm away.
    assert not probe.struck(own + np.array([0, 0.0068, 0]))
    assert probe.struck(own + np.array([0, 0.0072, 0])) == {"tray_6_bottle"}
    assert probe.struck(workcell.tray.slots[4] - [0, 0, 0.046]) >= {"tray_plate"}
    assert geom_label(workcell, "tray_6_bottle") == "bottle in the tray"


def test_a_stationary_socket_keeps_its_released_bottle(bottling):
    workcell = variant(bottling, conveyor=None)
    probe = ToolProbe(workcell, holding=False, socket=True)
    low = workcell.socket.position - [0, 0, 0.003]
    assert not probe.struck(low)
    fill_socket(probe.model, pick_yaw(workcell))
    assert probe.struck(low) == {"released_bottle"}


def test_the_saved_scene_opens_with_a_full_tray_that_nothing_touches(bottling):
    workcell = variant(bottling)
    model = mujoco.MjModel.from_xml_string(scene_xml(workcell))
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 100)
    assert data.ncon == 0
    centers = [data.geom(f"tray_{slot}_bottle").xpos for slot in range(12)]
    expected = [[-0.45 + 0.07 * i, -0.21 + 0.07 * j, 0.194] for i in range(3) for j in range(4)]
    np.testing.assert_allclose(centers, expected, atol=1e-6)


def test_the_arm_holds_a_bottle_in_every_slot_without_contact(bottling):
    workcell = variant(bottling)
    model = scene_spec(workcell).compile()
    data = mujoco.MjData(model)
    for slot, pose in enumerate(slot_poses(workcell)):
        data.qpos[:6] = pose
        for own, touches in ((slot, False), ((slot + 1) % 12, True)):
            place_tray(workcell, model, all_but(workcell, own), own)
            mujoco.mj_forward(model, data)
            assert (data.sensor("tray_contacts").data[0] > 0) == touches
