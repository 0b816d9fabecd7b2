"""A tray's slots, the episodes that begin in them, and the room among its bottles."""

import itertools

import mujoco
import numpy as np
import pytest

from mjx_insert.cell import tray
from mjx_insert.cell.episodes import pick_yaw, sample_episodes
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.poses import posed_data
from mjx_insert.robot.tool import bottle_outline
from tests.support import variant


def slot_indices(workcell, positions):
    distances = np.linalg.norm(positions[:, None] - workcell.tray.slots, axis=-1)
    np.testing.assert_allclose(distances.min(axis=1), 0, atol=1e-12)
    return distances.argmin(axis=1)


@pytest.mark.parametrize(
    ("mount", "second_axis"), [("floor", 1), ("pedestal", 1), ("ceiling", 1), ("wall", 2)]
)
def test_the_rows_run_along_the_level_axes_of_the_base(bottling, mount, second_axis):
    workcell = variant(bottling, robot={"mount": mount}, pick={"pitch_mm": [70, 80]}, conveyor=None)
    in_base = 1000 * workcell.tray.slots @ workcell.mount
    expected = [
        np.array([-450, -210, 140]) + 70 * i * np.eye(3)[0] + 80 * j * np.eye(3)[second_axis]
        for i, j in itertools.product(range(3), range(4))
    ]
    np.testing.assert_allclose(in_base, expected)


def test_any_slot_may_be_this_cycles_and_any_other_the_next(bottling):
    workcell = make_workcell(bottling)
    episodes = sample_episodes(workcell, 6000, 0)
    pairs = np.zeros((12, 12))
    origins = slot_indices(workcell, episodes.origin_pos)
    np.add.at(pairs, (origins, slot_indices(workcell, episodes.pick_pos)), 1)
    assert not pairs.diagonal().any()
    assert pairs[~np.eye(12, dtype=bool)].min() > 15
    np.testing.assert_allclose(pairs.sum(axis=1), 500, rtol=0.15)


def test_a_nest_is_filled_again(bottling):
    workcell = variant(bottling, pick={"slots": [1, 1]})
    episodes = sample_episodes(workcell, 5, 0)
    np.testing.assert_allclose(episodes.origin_pos, [[-0.45, -0.21, 0.14]] * 5)
    np.testing.assert_array_equal(episodes.pick_pos, episodes.origin_pos)


def test_an_episode_starts_within_half_a_millimetre_of_its_slot_by_mujocos_kinematics(bottling):
    workcell = make_workcell(bottling)
    episodes = sample_episodes(workcell, 300, 0)
    model = workcell.arm.model
    tip = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, "tip")
    poses = [posed_data(model, qpos) for qpos in episodes.qpos]
    positions = np.array([data.site_xpos[tip] for data in poses])
    distances = 1000 * np.linalg.norm(positions - episodes.origin_pos, axis=1)
    assert 0.49 < distances.max() < 0.51
    headings = np.array([data.site_xmat[tip][[0, 3]] for data in poses])
    yaws = np.degrees(np.arctan2(headings[:, 1], headings[:, 0]))
    assert [yaws.min(), yaws.max()] == pytest.approx([89.5, 90.5], abs=0.03)


def test_the_gripper_takes_the_symmetric_yaw_that_is_nearest_to_the_sockets(bottling):
    assert np.degrees(pick_yaw(variant(bottling, pick={"yaw_deg": -80}))) == pytest.approx(100)


def test_the_room_in_the_reference_tray_is_that_between_its_rows(bottling):
    workcell = make_workcell(bottling)
    np.testing.assert_allclose(tray.bottle_play(workcell), [0.070 - 0.030, 0.070 - 0.055])
    assert tray.bottle_gap(workcell) == pytest.approx(0.015, abs=1e-6)
    assert tray.disc_gap(workcell, 0.0315) == pytest.approx(0.070 - 0.0275 - 0.0315, abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_bottle_within_its_play_overlaps_no_other(bottling, seed):
    random = np.random.default_rng(seed)
    pick = {"yaw_deg": random.uniform(10, 170), "pitch_mm": random.uniform(57, 75, 2).tolist()}
    workcell = variant(bottling, pick=pick)
    yaw = pick_yaw(workcell)
    rotation = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])
    outline = bottle_outline(workcell.bottle) @ rotation
    angles = np.linspace(0, 2 * np.pi, 720)
    directions = np.array([np.cos(angles), np.sin(angles)])
    widths = np.ptp(outline @ directions, axis=0)
    play = tray.bottle_play(workcell)
    assert play.min() > 0
    for corner in itertools.product((-1, 1), repeat=2):
        for step in ((1, 0), (0, 1), (1, 1), (1, -1)):
            between = step * workcell.tray.pitch - corner * play
            assert (between @ directions - widths).max() > -2e-4  # a line separates the two


def test_the_yaw_in_which_a_round_bottle_is_gripped_does_not_change_with_the_belt(bottling):
    # A sweep scores one controller, and so one yaw, at each speed.
    tables = {
        "bottle": {"size_mm": None, "corner_radius_mm": None, "diameter_mm": 45},
        "socket": {"yaw_deg": None},
        "pick": {"yaw_deg": None},
    }
    slow, fast = (variant(bottling, conveyor={"speed_mm_s": each}, **tables) for each in (50, 300))
    assert pick_yaw(slow) == pick_yaw(fast)
