"""The row of neighbouring sockets, and the lane in which they can stand."""

import mujoco
import numpy as np
import pytest

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.lane import lane_gaps, lane_of, tool_discs
from mjx_insert.cell.scene.models import scene_qpos, scene_spec, scoring_model
from mjx_insert.cell.scene.neighbours import (
    Neighbours,
    fill_socket,
    make_neighbours,
    place_neighbours,
)
from mjx_insert.cell.scene.socket import yaw_quaternion
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.task.objective import loss_terms
from tests.support import changed, variant

DOWN = np.array([0.0, 0, -1])
ROUND = {"size_mm": None, "corner_radius_mm": None, "diameter_mm": 50}
CELLS = {
    "oval": {},
    "round": {"bottle": ROUND, "socket": {"yaw_deg": None, "spread_mm": [8, 60, 0]}},
    "diagonal": {"conveyor": {"direction": [0.5, 1, 0], "pitch_mm": [120, 300]}},
}


@pytest.fixture(scope="module")
def workcell(factory):
    return make_workcell(factory)


def home_tip(workcell):
    chain = workcell.arm.chain
    return tip_state(chain, forward_kinematics(chain, workcell.home), 0 * workcell.home).position


def places_in_lane(workcell, seat, random):
    """Return seats all over the lane and along its borders, as offsets from the served one."""
    lane = lane_of(workcell)
    across = lane.middle - seat @ workcell.belt.axes[:, 1]
    across += lane.half_width * np.linspace(-1, 1, 13)
    nearest = np.sqrt(np.maximum(lane.pitch**2 - across**2, 0))
    farther = np.r_[0, random.uniform(0, 0.01) + np.arange(0, 0.2, 0.01)]
    points = [
        (side * (start + more), aside, 0)
        for start, aside in zip(nearest, across, strict=True)
        for more in farther
        for side in (1, -1)
    ]
    return np.array(points) @ workcell.belt.axes.T


def test_a_cell_has_neighbours_with_a_cycle_or_a_pitch(cell, factory):
    spaced = changed(cell, conveyor={"pitch_mm": [90, 300]})
    for each, pitch in ((cell, None), (spaced, (0.09, 0.3)), (factory, (0.093, 0.093))):
        assert make_workcell(each).belt.pitch == pytest.approx(pitch)
        assert ("neighbour" in loss_terms(make_workcell(each), {})) == bool(pitch)
    assert variant(factory, conveyor=None).belt.pitch is None


@pytest.mark.parametrize("name", CELLS)
def test_a_row_keeps_its_pitch_and_only_those_ahead_are_filled(factory, name):
    workcell = variant(factory, **CELLS[name])
    lane = lane_of(workcell)
    low, high = workcell.belt.pitch
    gaps = []
    for index, seat in enumerate(sample_episodes(workcell, 50, 0).target_pos):
        row = make_neighbours(workcell, seat, sample_disturbances(workcell, 0, index).neighbours)
        along, across, _ = (row.offset @ workcell.belt.axes).T
        np.testing.assert_array_equal(row.filled, along > 0)
        assert min(row.filled.sum(), (~row.filled).sum()) >= 2
        assert abs(across + seat @ workcell.belt.axes[:, 1] - lane.middle).max() <= lane.half_width
        assert np.ptp(row.yaw) > 0 or not workcell.socket.yaw
        seats = np.r_[np.zeros((1, 3)), row.offset][np.argsort(np.r_[0, along])]
        gaps += np.linalg.norm(np.diff(seats, axis=0), axis=1).tolist()
    assert min(gaps) == pytest.approx(low, abs=0.005)
    assert min(gaps) >= low - 1e-9
    assert np.median(gaps) == pytest.approx((low + high) / 2, rel=0.1)


@pytest.mark.parametrize("name", CELLS)
def test_the_gap_to_the_lane_is_c_mujocos_distance_to_the_nearest_possible_neighbour(factory, name):
    workcell = variant(factory, **CELLS[name])
    model = scene_spec(workcell).compile()
    data = mujoco.MjData(model)
    random = np.random.default_rng(0)
    tool = {name: model.geom(name).id for name in tool_discs(workcell)}
    socket, bottle = (model.geom(f"neighbour_0_{part}").id for part in ("socket", "bottle"))
    body = model.body("neighbour_0")
    inside = 0
    for seat in sample_episodes(workcell, 24, 0).target_pos:
        offset = workcell.belt.axes @ random.uniform([-0.12, -0.13, 0], [0.12, 0.13, 0.15])
        # The arm stays at home, and the whole line moves in its place.
        yaw = workcell.socket.yaw and np.array(0.0)
        data.qpos = scene_qpos(workcell.home, home_tip(workcell) - offset, yaw)
        true = dict.fromkeys(tool, np.inf)
        for body.pos in places_in_lane(workcell, seat, random):
            body.quat = yaw_quaternion(random.uniform(0, np.pi))
            mujoco.mj_kinematics(model, data)
            solids = [socket, bottle] if body.pos @ workcell.belt.axes[:, 0] > 0 else [socket]
            for part, geom in tool.items():
                found = (mujoco.mj_geomDistance(model, data, geom, x, 1, None) for x in solids)
                true[part] = min(true[part], *found)
        for part, disc in tool_discs(workcell).items():
            gaps = lane_gaps(workcell, disc, offset, DOWN, seat)
            gap = min(max(each) for each in gaps)
            inside += true[part] < 0
            assert gap <= max(true[part], 0) + 2e-4
            if name == "round" and true[part] > 0:  # circles are then the true outlines
                distance = min(np.hypot(*np.maximum(each, 0)) for each in gaps)
                assert distance == pytest.approx(true[part], abs=0.002)
    assert 2 <= inside < 60


def test_contact_comes_from_a_filled_neighbour_and_from_the_released_bottle(workcell):
    model = scoring_model(workcell)
    data = mujoco.MjData(model)

    def touches(seat):
        pose = workcell.gears.at_motors(workcell.home)
        data.qpos = scene_qpos(pose, home_tip(workcell) + seat, np.array(1.0))
        mujoco.mj_forward(model, data)
        count = data.sensor("neighbour_contacts").data[0]
        assert bool(count) == data.sensor("neighbour_force").data.any()
        return bool(count)

    for filled in (False, True, False):
        place_neighbours(model, Neighbours(np.array([[0, 0.3, 0]]), np.zeros(1), np.r_[filled]))
        fill_socket(model, 1.0, filled)
        assert touches([0, -0.3, -0.1]) == filled
        assert touches([0, 0, -0.1]) == filled
        assert touches([0, -0.3, -0.02])
        assert not touches([0, -0.3, -0.125])
