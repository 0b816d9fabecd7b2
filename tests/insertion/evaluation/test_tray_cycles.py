"""Each rule of a cycle from a tray can fail in C MuJoCo, and the belt stops as the cell says."""

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.stats import kstest

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.controller.compiled import compiled
from mjx_insert.geometry.kinematics import forward_kinematics, joint_axes, point_jacobian
from mjx_insert.insertion.evaluation.clearances import keeps_clear
from mjx_insert.insertion.evaluation.compiled_loop import CompiledLoop, can_compile_loop
from mjx_insert.insertion.evaluation.metrics import episode_metrics, stack_metrics
from mjx_insert.insertion.evaluation.scoring import Score, score_workcell
from mjx_insert.insertion.evaluation.simulation import Simulation, simulate
from tests.cell.scene.test_mounts import HANGING
from tests.cell.scene.test_tray import TRAYS
from tests.insertion.support import planned_controller, speed_of, unhurried
from tests.support import draw, rollout_of, variant

pytestmark = pytest.mark.slow

FAULTS = ("struck_tray", "scraped_pocket", "struck_neighbour")
RULES = ("seated", "cleared", "gripped", "returned")


class Replay:
    """A controller that plays recorded joint targets, and keeps what it is told."""

    def __init__(self, commands):
        self.commands = commands
        self.told = []

    def reset(self):
        self.told.clear()

    def __call__(self, *state, target_yaw=0.0, pick_pos):
        self.told.append((*state, pick_pos))
        return self.commands[len(self.told) - 1]


@pytest.fixture(scope="module")
def workcell(bottling):
    return unhurried(bottling, imperfections=None, conveyor={"stop_chance": 0})


@pytest.fixture(scope="module")
def good(workcell):
    """A complete cycle. The bottle is seated at 1.3 s, and the grip lasts from 2.4 to 2.5 s."""
    return rollout_of(workcell, planned_controller(workcell))


def broken(workcell, rollout):
    metrics = episode_metrics(workcell, rollout)
    found = {name for name in FAULTS if getattr(metrics, name)}
    found |= {name for name in RULES if not getattr(metrics, name)}
    assert metrics.complete == (not found)
    return found


def detour(workcell, good, times, twist):
    """Return the cycle with its tool moved by a twist in mm and degrees.

    The twist fades in between the first two of four `times`, and out between the last two.
    """
    frames = forward_kinematics(workcell.arm.chain, good.command)
    jacobian = np.concatenate([point_jacobian(frames, good.tip[:-1:20]), joint_axes(frames)], -1)
    weight = np.interp(good.time[:-1:20], times, [0, 1, 1, 0])
    motion = np.r_[np.divide(twist[:3], 1000), 0, 0, np.radians(twist[3])]
    turns = weight[:, None] * (motion @ np.linalg.inv(jacobian))
    return rollout_of(workcell, Replay(good.command + turns))


def time_at_height(rollout, height):
    """Return the times at which the tip passes this height above the tray, in order."""
    return rollout.time[np.flatnonzero(np.diff(rollout.tip[:, 2] > 0.14 + height))]


GRIP = [2.1, 2.3, 9, 10]


@pytest.mark.parametrize(
    ("times", "inside", "outside", "faults"),
    [
        ([0, 0.02, 0.05, 0.1], [1, 0, 0, 0], [4, 0, 0, 0], {"struck_tray", "scraped_pocket"}),
        (GRIP, [0.5, 0, 0, 0], [1.5, 0, 0, 0], {"gripped", "returned"}),
        (GRIP, [0, 0, 0.5, 0], [0, 0, 1.5, 0], {"gripped", "returned"}),
        (GRIP, [0, 0, -0.5, 0], [0, 0, -1.5, 0], {"gripped", "returned", "struck_tray"}),
        (GRIP, [0, 0, 0, 0.9], [0, 0, 0, 1.1], {"gripped", "returned"}),
        ([2.4, 2.5, 9, 10], [0, 0, 0, 0.2], [0, 0, 0, 0.6], {"returned"}),
        ([2.36, 2.38, 2.39, 2.41], [0.3, 0, 0, 0], [2.5, 0, 0, 0], {"gripped", "returned"}),
        ([1.39, 1.43, 1.5, 1.7], [2, 0, 0, 0], [5.5, 0, 0, 0], {"cleared"}),
        ([2.0, 2.15, 2.25, 2.3], [2, 0, 0, 0], [5.5, 0, 0, 0], {"cleared"}),
    ],
    ids=[
        "scrapes the pocket",
        "misses the grip",
        "stops short",
        "presses on the next bottle",
        "turns wrong",
        "keeps moving",
        "leaves and comes back in the grip",
        "drags the released bottle",
        "comes down beside the next bottle",
    ],
)
def test_a_small_detour_completes_and_a_larger_one_breaks_its_rule(
    workcell, good, times, inside, outside, faults
):
    assert broken(workcell, detour(workcell, good, times, inside)) == set()
    assert broken(workcell, detour(workcell, good, times, outside)) == faults


def test_a_bottle_that_moves_aside_too_soon_clips_those_in_the_tray(workcell, good):
    low, *_ = time_at_height(good, 0.05)
    inward = 25 * np.sign(workcell.tray.slots.mean(0) - good.tray.origin_pos)
    rollout = detour(workcell, good, low + np.array([-0.05, 0, 0.1, 0.3]), [0, inward[1], 0, 0])
    assert broken(workcell, rollout) >= {"struck_tray"}
    assert "scraped_pocket" not in broken(workcell, rollout)
    assert episode_metrics(workcell, rollout).tray_gap_mm < 0
    assert episode_metrics(workcell, good).tray_gap_mm > 5


def test_the_empty_tool_must_stay_high_even_where_nothing_stands(workcell, good):
    _, _, risen, descending = time_at_height(good, 0.045)
    middle = np.searchsorted(good.time, risen + 0.35 * (descending - risen))
    for height, faults in ((0.0451, set()), (0.0449, {"cleared"})):
        tip = good.tip.copy()
        tip[middle] = [-0.3, 0.3, 0.14 + height]
        assert broken(workcell, good._replace(tip=tip)) == faults


def test_the_empty_tool_must_clear_a_bottle_that_was_released_off_centre(workcell, good):
    for aside, faults in ((0.0029, set()), (0.0031, {"cleared"})):
        tip = good.tip.copy()
        rows = [good.released, good.released + 1]
        tip[rows] = good.seat[rows] + [[-0.001, 0, 0], [aside, 0, 0]]
        assert broken(workcell, good._replace(tip=tip)) == faults


def test_the_grasp_offset_moves_the_held_bottle_and_not_the_grip(bottling, workcell, good):
    offset = unhurried(workcell.cell, imperfections={"grasp_offset_mm": 1})
    rollout = rollout_of(offset, Replay(good.command), grasp_offset=[0.0007, 0, 0])
    moved = np.linalg.norm(rollout.tip - good.tip, axis=1)
    np.testing.assert_allclose(moved[: good.released + 1], 0.0007, atol=1e-5)
    np.testing.assert_allclose(moved[good.released + 1 :], 0, atol=1e-5)


def test_the_verdict_words_each_fault_and_leaves_out_home(workcell, good):
    faulty = detour(workcell, good, GRIP, [0, 5, -2, 0])
    figures = stack_metrics([episode_metrics(workcell, each) for each in (faulty, good)])
    score = Score(
        workcell, 0, sample_episodes(workcell, 2, 0), figures._replace(error_mm=np.zeros(2))
    )
    assert score.failures == [
        "the tool or the bottle struck the tray or a bottle in it in 1 of 2 episodes",
        "the empty gripper did not keep clear of the bottles in 1 of 2 episodes",
        "the tool was not on the next bottle while the gripper closed in 1 of 2 episodes",
        "the arm did not come to rest at the next slot in 1 of 2 episodes",
        "there was contact in 1 of 2 episodes",
    ]
    summary = score.summary(advice=False)
    assert not [key for key in summary if "home" in key]
    assert (summary["cycle_s"], summary["complete"]["count"]) == (2.5, 1)
    assert summary["tray_margin_mm"] == figures.tray_gap_mm[0]


def test_an_arm_that_waits_over_the_belt_is_in_the_lane(workcell, good):
    """A slot 100 mm above the seats clears the empty sockets, and not the filled ones."""
    for along, enters in ((-0.3, False), (0.3, True)):
        tip = good.tip.copy()
        tip[-1] = good.seat[-1] + [0, along, 0.1]
        assert episode_metrics(workcell, good._replace(tip=tip)).entered_lane == enters


def hung(mount):
    home, seat, spread, direction, up = HANGING[mount]
    slot = np.add(seat, [130, 0, -190] if mount == "wall" else [160, -190, 0]) + 20 * np.array(up)
    return {
        "robot": {"mount": mount, "home_deg": home},
        "socket": {"position_mm": seat, "spread_mm": spread},
        "conveyor": {"direction": direction, "speed_mm_s": [20, 50]},
        "pick": {"position_mm": slot.tolist(), "slots": [2, 2], "pitch_mm": [70, 70]},
    }


CELLS = TRAYS | {"stationary": {"conveyor": None}, "wall": hung("wall"), "ceiling": hung("ceiling")}


@pytest.mark.parametrize("name", CELLS)
def test_the_plan_completes_in_each_kind_of_cell_and_the_ghost_changes_no_bit(bottling, name):
    workcell = unhurried(bottling, imperfections=None, **CELLS[name])
    rollout = rollout_of(workcell, planned_controller(workcell))
    assert broken(workcell, rollout) == set()
    assert keeps_clear(workcell, rollout)
    model = scoring_model(workcell, ghost=True)
    ghost = simulate(workcell, model, Replay(rollout.command), *draw(workcell))
    np.testing.assert_equal(ghost._asdict(), rollout._asdict())


def test_scoring_in_c_with_a_ghost_gives_the_bits_of_python_with_every_contact(bottling, factory):
    workcell = unhurried(bottling, **hung("wall"))
    workcell = variant(workcell.cell, pick={"clearance_mm": 0.6})
    controller = compiled(planned_controller(workcell))
    assert can_compile_loop(workcell, controller)
    assert not can_compile_loop(variant(factory), controller)
    simulation = Simulation(workcell, scoring_model(workcell), *draw(workcell))
    assert CompiledLoop(simulation).run(simulation, controller)
    rollouts = [rollout_of(workcell, controller, index) for index in range(5)]
    np.testing.assert_equal(simulation.finish()._asdict(), rollouts[0]._asdict())
    quick = score_workcell(workcell, controller, episodes=5, threads=1).figures
    plain = stack_metrics([episode_metrics(workcell, each) for each in rollouts])
    assert 0 < quick.scraped_pocket.sum() < 5
    np.testing.assert_array_equal(np.array(quick), np.array(plain))


@pytest.mark.parametrize("mount", HANGING)
def test_a_controller_is_told_of_the_next_slot_in_the_base_frame(bottling, mount):
    tables = hung(mount)
    workcell = variant(bottling, **tables)
    episode, _ = draw(workcell)
    still = Replay([episode.qpos] * workcell.cycle_steps)
    rollout_of(workcell, still)
    level = np.eye(3)[[0, 2 if mount == "wall" else 1]]
    slots = tables["pick"]["position_mm"] + np.array([[0, 0], [70, 0], [0, 70], [70, 70]]) @ level
    assert np.linalg.norm(slots - 1000 * still.told[0][-1], axis=1).min() < 1e-9


def test_the_belt_stops_and_restarts_as_often_and_when_the_cell_says(bottling):
    workcell = variant(bottling)
    episodes = sample_episodes(workcell, 4000, 0)
    times = np.arange(0, 2.6, 0.002)
    # Dividing out the ripple leaves the ramp.
    profile = episodes.speed_profile
    ripple = 1 + 0.03 * np.sin(profile.frequency * times + profile.phase)
    speeds = profile.speed(episodes.target_vel, times)
    factors = speeds / (episodes.target_vel[:, 1:2] * ripple)
    assert speeds.max() <= 0.2 * 1.03
    stops = factors[:, -1] < 1e-9
    restarts = factors[:, 0] < 1e-9
    np.testing.assert_allclose([stops.mean(), restarts.mean()], 0.1, atol=0.015)
    np.testing.assert_allclose(factors[~stops & ~restarts], 1)
    ramping = (factors[stops | restarts] > 1e-9) & (factors[stops | restarts] < 1 - 1e-9)
    assert kstest(times[ramping.argmax(1)], "uniform", (0, 1.7)).pvalue > 0.01
    assert kstest(0.002 * ramping.sum(1), "uniform", (0.4, 0.4)).pvalue > 0.01


@pytest.mark.parametrize("change", [-1, 1])
def test_the_scored_socket_follows_a_stop_or_a_restart(bottling, change):
    workcell = variant(bottling, imperfections=None)
    stops = sample_episodes(workcell, 100, 0).speed_profile.stop
    index = np.flatnonzero((stops.change == change) & (stops.begin + stops.duration < 1.5))[0]
    episode, _ = draw(workcell, index)
    still = Replay([episode.qpos] * workcell.cycle_steps)
    rollout = rollout_of(workcell, still, index)
    profile = episode.speed_profile
    hertz = profile.frequency / (2 * np.pi)
    running = speed_of(rollout.time, episode.target_vel[1], 0, 0.03, hertz, profile.phase)
    ramp = np.cumsum([*profile.stop.begin, *profile.stop.duration])
    speed = running * np.interp(rollout.time, ramp, [0, 1][::change])
    travel = np.outer(cumulative_trapezoid(speed, rollout.time, initial=0), [0, 1, 0])
    np.testing.assert_allclose(rollout.seat, episode.target_pos + travel, atol=1e-5)
    np.testing.assert_allclose([told[3][1] for told in still.told], speed[:-1:20], atol=1e-9)
