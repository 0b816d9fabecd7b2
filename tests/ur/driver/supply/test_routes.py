"""The moves outside a cycle, judged by C MuJoCo on a scene with a full tray."""

import numpy as np
import pytest

from mjx_insert import InputError
from mjx_insert.cell import shift
from mjx_insert.cell.episodes import slot_poses
from mjx_insert.cell.scene.models import first_collision, scene_qpos, scene_spec
from mjx_insert.cell.scene.neighbours import PARKED
from mjx_insert.cell.scene.tray import place_tray
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from mjx_insert.ur.commissioning.procedure import plan_pulses
from mjx_insert.ur.driver.supply.routes import TrayRoutes
from mjx_insert.ur.homing import plan_homing
from mjx_insert.ur.motions import BRAKING, leg_move
from mjx_insert.ur.tool import UP, tool_at, tool_speed
from tests.support import variant

TICK = 0.002
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def workcell(bottling):
    return make_workcell(bottling)


@pytest.fixture(scope="module")
def routes(workcell):
    return TrayRoutes(workcell)


@pytest.fixture(scope="module")
def scene(workcell):
    return scene_spec(workcell).compile()


def collision(workcell, scene, poses, slot=None):
    """Return what a held bottle or the arm meets, if all slots but `slot` are full."""
    place_tray(workcell, scene, np.arange(len(workcell.tray.slots)) != slot, slot)
    return first_collision(scene, scene_qpos(poses, np.tile(PARKED, (len(poses), 1)), np.array(1)))


def timed(workcell, route, speed=shift.LEG_SPEED):
    return np.vstack([leg_move(workcell, leg, TICK, speed) for leg in route])


def tips(workcell, poses):
    return np.array([tool_at(workcell, qpos).position for qpos in poses])


def with_home(cell, workcell, tip):
    (home,) = solve_upright_ik(workcell.arm, workcell.home, np.array([tip]))
    return variant(cell, robot={"home_deg": np.degrees(home).tolist()})


@pytest.mark.parametrize("slot", [0, 5, 11])
def test_a_held_bottle_comes_from_home_into_its_pocket_untouched(workcell, routes, scene, slot):
    path = timed(workcell, routes.between(None, slot))
    assert tips(workcell, path[-1:])[0] == pytest.approx(workcell.tray.slots[slot], abs=1e-5)
    assert not collision(workcell, scene, path[::5], slot)
    assert collision(workcell, scene, np.linspace(workcell.home, path[-1], 40), slot)


def test_the_way_to_a_low_home_beside_the_tray_crosses_above_it(bottling, workcell, scene):
    low = with_home(bottling, workcell, [-0.38, -0.36, 0.17])
    assert not collision(low, scene, timed(low, TrayRoutes(low).between(11, None))[::5], 11)


def test_the_empty_tool_leaves_one_bottle_and_meets_the_next_on_their_axes(workcell, routes):
    slots = workcell.tray.slots
    for slot in range(len(slots) - 1):
        path = tips(workcell, timed(workcell, routes.between(slot, slot + 1))[::8])
        low = path[path[:, 2] < 0.14 + 0.045 + 0.009]
        strays = np.linalg.norm(low[:, None, :2] - slots[slot : slot + 2, :2], axis=-1).min(1)
        assert strays.max() < 0.0001
        assert path[:, 2].max() < 0.14 + 0.07


def test_the_empty_tool_goes_over_a_divider_between_two_slots(bottling):
    divider = {"shape": "box", "position_mm": [-450, -110, 190], "size_mm": [60, 4, 100]}
    divided = variant(bottling, pick={"slots": [1, 2], "pitch_mm": [0, 200]}, obstacles=[divider])
    path = tips(divided, timed(divided, TrayRoutes(divided).between(0, 1))[::4])
    assert path[abs(path[:, 1] + 0.11) < 0.03, 2].min() > 0.24


@pytest.mark.parametrize("speed", [0.2, shift.LEG_SPEED])
def test_a_leg_keeps_its_speed_and_brakes_no_harder_than_a_stop(workcell, routes, speed):
    path = timed(workcell, routes.between(3, 4) + routes.between(4, None), speed)
    rates = np.diff(path, axis=0) / TICK
    assert tool_speed(workcell, path[1:], rates).max() == pytest.approx(speed, rel=0.15)
    assert tool_speed(workcell, path[1:], rates).max() <= 1.01 * speed
    assert abs(rates[10:] - rates[:-10]).max() / (10 * TICK) < 1.05 * BRAKING


def test_the_moves_take_the_times_that_a_quote_counts(workcell, routes):
    passes = [TICK * len(timed(workcell, routes.between(slot, slot + 1))) for slot in range(11)]
    quoted = [shift.empty_slot_time(workcell, slot) for slot in range(11)]
    assert np.add(passes, 0.5) == pytest.approx(quoted, rel=0.04)
    change = TICK * len(timed(workcell, routes.between(10, None) + routes.between(None, 0)))
    assert change + 1.0 == pytest.approx(shift.tray_change_time(workcell), rel=0.04)


def test_a_home_among_the_bottles_and_a_slot_under_a_roof_are_refused(bottling, workcell):
    with pytest.raises(InputError, match=r"Raise home by 3[12] mm"):
        TrayRoutes(with_home(bottling, workcell, [-0.38, -0.1, 0.22]))
    roof = {"shape": "box", "position_mm": [-310, 60, 400], "size_mm": [40, 100, 10]}
    with pytest.raises(InputError, match=r"between home and slot \d+ .* collide"):
        TrayRoutes(variant(bottling, obstacles=[roof]))


@pytest.mark.parametrize(("slot", "lift"), [(0, 0.0), (6, 0.012), (11, 0.07), (4, 0.112)])
def test_homing_rises_out_of_the_tray_slowly(workcell, scene, slot, lift):
    path = plan_homing(workcell, slot_poses(workcell, lift)[slot], TICK)
    assert path[-1] == pytest.approx(workcell.home)
    assert not collision(workcell, scene, path[::20], slot)
    assert tool_speed(workcell, path[1:], np.diff(path, axis=0) / TICK).max() < 0.21


def test_only_a_reset_lets_the_tool_rise_out_of_a_socket(workcell):
    seat = workcell.socket.position
    poses = solve_upright_ik(
        workcell.arm, workcell.home, np.array([seat, workcell.tray.slots[8] - 0.03 * UP])
    )
    with pytest.raises(InputError, match="low enough"):
        plan_homing(workcell, poses[0], TICK)
    path = tips(workcell, plan_homing(workcell, poses[0], TICK, after_reset=True)[::20])
    assert np.linalg.norm((path - seat)[path[:, 2] < 0.255, :2], axis=1).max() < 0.0001
    with pytest.raises(InputError, match="under it"):
        plan_homing(workcell, poses[1], TICK, after_reset=True)


def test_commissioning_keeps_clear_of_a_full_tray_just_below_home(bottling, workcell, scene):
    low = with_home(bottling, workcell, [-0.38, -0.14, 0.253])
    center, peaks = plan_pulses(low)
    assert not collision(low, scene, np.vstack(np.linspace(center, peaks, 5)))
    assert collision(low, scene, low.home + np.radians(2) * np.vstack([np.eye(6), -np.eye(6)]))
