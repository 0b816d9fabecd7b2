"""The guard reports `OK` within the trained ranges, and a fault outside them."""

import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError, Status, load_cell, load_controller
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.insertion.evaluation.simulation import simulate
from tests.controller.support import BELT, GUARD_CASES, HOME, REST, SEAT
from tests.support import Scripted, changed, draw, rollout_of, variant


@pytest.mark.parametrize(("state", "expected"), GUARD_CASES)
def test_each_fault_has_its_status(state, expected):
    controller = load_controller("conveyor")
    controller(*state)
    assert controller.status is expected


def test_bad_input_shows_until_a_reset():
    controller = load_controller("conveyor")
    with pytest.raises(InputError):
        controller(HOME, REST, SEAT, BELT, np.nan)
    assert controller.status is Status.BAD_INPUT
    controller.reset()
    assert controller.status is Status.OK


@pytest.mark.slow
@pytest.mark.parametrize("name", ["static", "conveyor", "line", "tight"])
def test_a_preset_passes_its_cell_with_no_false_alarm(name):
    controller = load_controller(name)
    statuses = set()

    class Watched:
        reset = controller.reset

        def __call__(self, *state):
            torque = controller(*state)
            statuses.add(controller.status)
            return torque

    assert mjx_insert.score_controller(load_cell(name), Watched(), episodes=30, seed=9).passed
    assert statuses == {Status.OK}


@pytest.mark.slow
def test_a_camera_that_freezes_is_noticed():
    controller = load_controller("line")
    cell = load_cell("line")
    worst = []
    frozen = [None]
    cell = changed(cell, conveyor={"speed_mm_s": [200, 500]})

    class Frozen:
        def reset(self):
            controller.reset()
            worst.append(Status.OK)

        def __call__(self, qpos, qvel, seat, belt, time):
            frozen[0] = seat if time < 0.25 else frozen[0]
            torque = controller(qpos, qvel, frozen[0], belt, time)
            worst[-1] = max(worst[-1], controller.status)
            return torque

    assert not mjx_insert.score_controller(cell, Frozen(), episodes=10).passed
    assert Status.OK not in worst
    assert controller.delay_steps == 1


@pytest.mark.slow
def test_whole_cycles_on_an_uneven_belt_raise_no_false_alarm(factory):
    controller = load_controller("factory")
    statuses = set()

    def command(step):
        targets = controller(*spy.told[step])
        statuses.add(controller.status)
        return targets

    spy = Scripted(command)
    assert mjx_insert.score_controller(factory, spy, episodes=20).passed
    assert statuses == {Status.OK}


@pytest.mark.parametrize(
    ("lag", "delay", "alarms"),
    [(0.025, 0.002, False), (0.035, 0.014, False), (0.05, 0.008, True), (0.07, 0.014, True)],
)
def test_an_arm_that_lags_more_than_in_training_is_noticed_early(factory, lag, delay, alarms):
    controller = load_controller("factory")
    statuses = []

    def command(step):
        targets = controller(*spy.told[step])
        statuses.append(controller.status)
        return targets

    spy = Scripted(command)
    rollout = rollout_of(variant(factory), spy, lag=lag, delay=delay)
    assert set(statuses) == ({Status.OK, Status.STATE_OUTSIDE} if alarms else {Status.OK})
    if alarms:  # braking takes 0.2 s
        touch = rollout.time[rollout.touches["socket"]].min(initial=1.0)
        assert 0.01 * statuses.index(Status.STATE_OUTSIDE) < touch - 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "quiet", "loud"), [("conveyor", 10, 100), ("line", 10, 100), ("factory", 100, 250)]
)
def test_a_belt_that_ramps_as_training_never_saw_is_noticed(name, quiet, loud):
    controller = load_controller(name)
    cell = load_cell(name)
    workcell = variant(cell, conveyor={"speed_mm_s": [200, 200], "acceleration_mm_s2": loud})
    episode, disturbances = draw(workcell)
    episode = episode._replace(target_pos=workcell.socket.position)

    def alarmed_before_the_seat(ramp):
        statuses = []

        def command(step):
            result = controller(*spy.told[step])
            statuses.append(controller.status)
            return result

        surge = episode.speed_profile._replace(acceleration=np.array([ramp / 1000]))
        given = episode._replace(speed_profile=surge)
        spy = Scripted(command)
        controller.reset()
        simulate(workcell, scoring_model(workcell), spy, given, disturbances)
        return Status.TARGET_OUTSIDE in statuses[: workcell.steps]

    ramps = -loud, -quiet, quiet, loud
    assert list(map(alarmed_before_the_seat, ramps)) == [True, False, False, True]


@pytest.mark.parametrize(
    ("degrees", "inside"),
    [(40, True), (100, True), (-80, True), (220, True), (34, False), (106, False), (160, False)],
)
def test_a_socket_that_is_turned_out_of_its_range_is_noticed(factory, degrees, inside):
    controller = load_controller("factory")
    seat = [-0.59, -0.18, 0.14]
    controller(factory.home, REST, seat, BELT, 0.0, target_yaw=np.radians(degrees))
    assert controller.status is (Status.OK if inside else Status.TARGET_OUTSIDE)


def test_the_horizon_of_a_cycle_is_its_end(factory):
    controller = load_controller("factory")
    for time, past in ((1.39, False), (1.41, True)):
        controller(factory.home, REST, [-0.59, -0.18, 0.14] + time * BELT, BELT, time, 1.2)
        assert (controller.status is Status.PAST_HORIZON) == past


def statuses_of(controller, cell, times, speeds=None):
    """Return the status at each time, with the arm held at home and the seat on a steady belt."""
    found = []
    for time, speed in zip(times, speeds or [1] * len(times), strict=True):
        controller(cell.home, REST, [-0.59, -0.18, 0.14] + time * BELT, speed * BELT, time, 1.2)
        found.append(controller.status)
    return found


@pytest.mark.parametrize(
    ("times", "last"),
    [
        ([0, 0.01, 0.02, 0.03], Status.OK),
        ([0.001, 0.012, 0.018, 0.034], Status.OK),
        ([0, 0.01, 0, 0.01], Status.OK),
        ([0, 0], Status.OUT_OF_STEP),
        ([0, 0.002], Status.OUT_OF_STEP),
        ([0, 0.008, 0.016, 0.024], Status.OUT_OF_STEP),
        ([0, 0.01, 0.03], Status.OUT_OF_STEP),
    ],
)
def test_joint_targets_at_the_wrong_rate_are_noticed(factory, times, last):
    *earlier, final = statuses_of(load_controller("factory"), factory, times)
    assert (set(earlier), final) == ({Status.OK}, last)


@pytest.mark.parametrize("first", [0, 0.001])
def test_a_jump_of_the_belt_is_noticed_on_a_measured_clock_too(factory, first):
    statuses = statuses_of(load_controller("factory"), factory, [first, 0.01], [1, 1.45])
    assert statuses == [Status.OK, Status.TARGET_OUTSIDE]


def test_a_clock_reaches_the_times_of_a_cycle_on_the_step():
    controller = load_controller("factory")
    assert (controller.duration, controller.release_time, controller.cycle_time) == (0.7, 0.8, 1.4)
