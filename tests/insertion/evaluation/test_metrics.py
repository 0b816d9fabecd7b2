"""The rules of the ride, the retreat and the return, and the other metrics of one episode."""

import mujoco
import numpy as np
import pytest

import mjx_insert
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.insertion.evaluation.metrics import (
    episode_metrics,
    power_and_momentum,
    stack_metrics,
)
from mjx_insert.insertion.evaluation.rollouts import CONTACT_KINDS, Rollout
from mjx_insert.insertion.evaluation.scoring import Score
from tests.support import Scripted, changed, rollout_of, variant

SEATED = 70
RELEASED = 80
ROWS = 141
RULES = {"inserted", "seated", "cleared", "returned", "complete"}


@pytest.fixture(scope="module")
def workcell(factory):
    return variant(factory)


def perfect(workcell):
    """Return a rollout that descends, rides, rises 9 mm a control step, and moves aside."""
    rows = np.arange(ROWS)
    zeros = np.zeros((ROWS, 6))
    seat = workcell.socket.position + np.outer(rows, [0, 0.002, 0])
    height = np.interp(rows, [0, SEATED, RELEASED, 90], [0.1, 0, 0, 0.09])
    aside = np.interp(rows, [90, 110], [0, 0.2])
    return Rollout(
        time=0.01 * rows,
        qpos=zeros + workcell.home,
        qvel=zeros.copy(),
        seat=seat,
        command=zeros[1:],
        torque=zeros[1:],
        load=zeros[1:],
        socket_force=np.zeros(ROWS),
        touches={name: np.zeros(ROWS, bool) for name in CONTACT_KINDS},
        tip=seat + np.c_[aside, 0 * aside, height],
        tip_velocity=np.zeros((ROWS, 3)),
        flange_velocity=np.zeros((ROWS, 3)),
        axes=np.tile([0.0, 0, -1], (ROWS, 1)),
        yaw_error=np.zeros(ROWS),
        seated=SEATED,
        released=RELEASED,
        relative_velocity=np.zeros(3),
    )


def broken(workcell, rollout):
    figures = episode_metrics(workcell, rollout)
    return {name for name in RULES if not getattr(figures, name)}


@pytest.mark.parametrize(
    ("field", "place", "limit", "rules"),
    [
        ("tip", (SEATED, 2), 0.0011, {"inserted", "seated"}),
        ("tip", (SEATED + 1, 2), -0.0011, {"seated"}),
        ("tip", (RELEASED, 0), 0.0016, {"seated"}),
        ("axes", (75, 1), np.tan(np.radians(1)), {"seated"}),
        ("tip", (RELEASED + 1, 1), 0.004, {"cleared"}),
        ("tip", (86, 0), -0.004, {"cleared"}),  # the last row below 60 mm
        ("tip", (99, 2), -0.03, {"cleared"}),  # down again, 90 mm from the seat
        ("qpos", (-1, 4), -np.radians(1), {"returned"}),
        ("qvel", (-1, 0), -np.radians(3), {"returned"}),
        ("tip_velocity", (120, 0), 1.5, set()),
        ("qvel", (120, 0), np.pi, set()),
    ],
)
def test_each_rule_holds_just_inside_its_limit_and_breaks_just_outside(
    workcell, field, place, limit, rules
):
    for fraction, expected in ((0.99, set()), (1.01, rules | {"complete"})):
        rollout = perfect(workcell)
        getattr(rollout, field)[place] += fraction * limit
        assert broken(workcell, rollout) == expected


@pytest.mark.parametrize(
    ("place", "change"),
    [((SEATED - 1, 0), 0.01), ((87, 0), 0.02), ((101, 2), -0.09)],
    ids=["before it is due", "once it has risen", "110 mm from the seat"],
)
def test_elsewhere_the_tool_is_free(workcell, place, change):
    rollout = perfect(workcell)
    rollout.tip[place] += change
    assert broken(workcell, rollout) == set()


def test_a_tool_that_never_rises_far_enough_has_not_cleared(workcell):
    rollout = perfect(workcell)
    rollout.tip[RELEASED + 1 :] = rollout.seat[RELEASED + 1 :] + np.array([0, 0, 0.059])
    assert broken(workcell, rollout) == {"cleared", "complete"}


@pytest.mark.parametrize("kind", ["socket", "belt", "self", "obstacle", "neighbour"])
def test_any_touch_spoils_a_cycle_but_one_of_the_socket_that_is_allowed(factory, workcell, kind):
    rollout = perfect(workcell)
    rollout.touches[kind][130] = True
    assert broken(workcell, rollout) == {"complete"}
    lenient = variant(factory, tolerances={"touch": True})
    assert episode_metrics(lenient, rollout).complete == (kind == "socket")


def test_error_and_yaw_are_taken_as_the_ride_begins_and_each_fault_has_its_words(factory, workcell):
    rollout = perfect(workcell)
    rollout.tip[[SEATED, 75, 82], 0] += [0.0003, 0.0009, 0.005]
    rollout.yaw_error[[SEATED, 75]] = np.radians([-1.2, 3])
    rollout.qpos[-1, 0] += np.radians(2)
    rollout.tip_velocity[10] = [1.2, 0, 1.6]
    figures = stack_metrics(
        [episode_metrics(workcell, each) for each in (rollout, perfect(workcell))]
    )
    score = Score(workcell, 0, sample_episodes(workcell, 2, 0), figures)
    assert score.failures == [
        "the tool exceeded its speed limit in 1 of 2 episodes",
        "the mean yaw error is 0.6 degrees, above 0.5",
        "the gripper did not rise clear of the bottle in 1 of 2 episodes",
        "the arm did not come to rest at home in 1 of 2 episodes",
    ]
    summary = score.summary(advice=False)
    keys = "error_mm", "ride_error_mm", "retreat_stray_mm", "home_error_deg", "peak_tool_speed_mm_s"
    np.testing.assert_allclose([summary[key]["worst"] for key in keys], [0.3, 0.9, 5, 2, 2000])
    assert (summary["cycle_s"], summary["complete"]["count"]) == (1.4, 1)
    assert summary["bottles_per_minute"] == pytest.approx(60 / 1.5)


@pytest.mark.parametrize(
    ("freeze", "rules", "touched"),
    [(68, {"seated"}, True), (80, {"cleared"}, False), (105, {"returned"}, False)],
)
def test_an_arm_that_stops_early_hits_the_socket_only_while_it_holds_the_bottle(
    factory, freeze, rules, touched
):
    workcell = variant(changed(factory, conveyor={"speed_mm_s": [280, 300]}))
    controller = mjx_insert.load_controller("factory")
    commands = []

    def command(step):
        if step < freeze:
            commands.append(controller(*spy.told[step]))
        return commands[-1]

    spy = Scripted(command)
    rollout = rollout_of(workcell, spy)
    assert len(spy.told) == 140
    assert broken(workcell, rollout) >= rules | {"complete"}
    assert ("seated" in broken(workcell, rollout)) == touched
    assert rollout.touches["socket"].any() == touched


def test_the_next_bottle_must_clear_the_one_that_was_released(workcell):
    rollout = rollout_of(workcell, mjx_insert.load_controller("factory"))
    for height, clear in ((0.125, True), (0.11, False)):
        rollout.tip[-1] = rollout.seat[-1] + [0, 0, height]
        assert episode_metrics(workcell, rollout).entered_lane != clear


def test_power_and_momentum_are_c_mujocos(workcell):
    arm = workcell.arm
    data = mujoco.MjData(arm.model)
    random = np.random.default_rng(0)
    for _ in range(5):
        data.qpos, data.qvel, torque = random.uniform(-2, 2, (3, 6))
        mujoco.mj_forward(arm.model, data)
        mujoco.mj_subtreeVel(arm.model, data)
        true = arm.model.body_subtreemass[0] * np.linalg.norm(data.subtree_linvel[0])
        power, momentum = power_and_momentum(arm, data.qpos, data.qvel, torque)
        assert momentum == pytest.approx(true)
        assert power == pytest.approx(abs(torque @ data.qvel))


def test_the_tools_speed_is_the_flanges_where_that_is_higher(workcell):
    rollout = rollout_of(workcell, mjx_insert.load_controller("factory"))
    flange = rollout.tip - workcell.gripper.length * rollout.axes
    moved = np.diff(flange, axis=0) / np.diff(rollout.time)[:, None]
    np.testing.assert_allclose(rollout.flange_velocity[1:], moved, atol=0.005)
    rollout.flange_velocity[10] = [0, 1.2, 1.6]
    figures = episode_metrics(workcell, rollout)
    assert figures.peak_tool_speed_mm_s == pytest.approx(2000)
    assert figures.tool_speed_exceeded
