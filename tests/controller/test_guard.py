"""The guard stays quiet in the cell that was trained, and speaks up outside it."""

import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError, Status, load_cell, load_controller
from mjx_insert.cell.scene import scoring_model
from mjx_insert.insertion.evaluation.simulator import simulate
from mjx_insert.insertion.evaluation.verdicts import judge, read_run
from tests.support import Scripted, changed, cli, draw, trace_of, variant

HOME, REST = np.radians([0, -90, 90, -90, -90, 0]), np.zeros(6)
SEAT, BELT = np.array([-0.6, -0.133, 0.17]), np.array([0, 0.2, 0])
CASES = [
    ((HOME, REST, SEAT, BELT, 0.0), Status.OK),
    ((HOME + np.radians([0, 0, 0, 0, 0, 20]), REST, SEAT, BELT, 0.0), Status.STATE_OUTSIDE),
    ((HOME + np.radians(4.5), REST, SEAT, BELT, 0.0), Status.STATE_OUTSIDE),
    ((HOME, REST + 0.5, SEAT, BELT, 0.0), Status.STATE_OUTSIDE),
    ((HOME, REST, SEAT + 0.29 * BELT, BELT, 0.29), Status.STATE_OUTSIDE),  # it never moved
    ((HOME, REST, SEAT + np.array([0.06, 0, 0]), BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT + np.array([0, 0, 0.005]), BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, 1000 * SEAT, BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, 2 * BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, -BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, np.array([0.05, 0.2, 0]), 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, BELT, 0.31), Status.PAST_HORIZON),
    ((HOME, REST, SEAT, BELT, -0.01), Status.PAST_HORIZON),
]


@pytest.mark.parametrize(("state", "expected"), CASES)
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


@pytest.mark.parametrize("name", ["static", "conveyor", "line", "tight"])
def test_a_preset_passes_its_cell_with_no_false_alarm(name):
    controller, statuses = load_controller(name), set()

    class Watched:
        reset = controller.reset

        def __call__(self, *state):
            torque = controller(*state)
            statuses.add(controller.status)
            return torque

    assert mjx_insert.score_controller(load_cell(name), Watched(), episodes=30, seed=9).passed
    assert statuses == {Status.OK}


def test_a_camera_that_freezes_is_noticed():
    controller, cell, worst, frozen = load_controller("line"), load_cell("line"), [], [None]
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


def test_a_run_that_failed_says_so_wherever_it_is_used(run_copy, tmp_path):
    score = judge(read_run(run_copy))
    score.model_copy(update={"failures": ["the arm struck itself"]}).write(run_copy)
    with pytest.warns(UserWarning, match="FAILED.*struck itself"):
        load_controller(run_copy)
    result = cli("export", run_copy, "--out", tmp_path / "out")
    assert result.returncode == 1
    assert "struck itself" in result.stdout


def test_whole_cycles_on_an_uneven_belt_raise_no_false_alarm(factory):
    controller, statuses = load_controller("factory"), set()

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
    controller, statuses = load_controller("factory"), []

    def command(step):
        targets = controller(*spy.told[step])
        statuses.append(controller.status)
        return targets

    trace = trace_of(variant(factory), spy := Scripted(command), lag=lag, delay=delay)
    assert set(statuses) == {Status.OK, *[Status.STATE_OUTSIDE] * alarms}
    if alarms:  # braking takes 0.2 s
        touch = trace.time[trace.touches["socket"]].min(initial=1.0)
        assert 0.01 * statuses.index(Status.STATE_OUTSIDE) < touch - 0.2


@pytest.mark.parametrize(
    ("name", "quiet", "loud"), [("conveyor", 10, 100), ("line", 10, 100), ("factory", 100, 250)]
)
def test_a_belt_that_ramps_as_training_never_saw_is_noticed(name, quiet, loud):
    controller, cell = load_controller(name), load_cell(name)
    workcell = variant(cell, conveyor={"speed_mm_s": [200, 200], "acceleration_mm_s2": loud})
    episode, disturbances = draw(workcell)
    episode = episode._replace(target_pos=workcell.socket.position)

    def alarmed_before_the_seat(ramp):
        statuses = []

        def command(step):
            result = controller(*spy.told[step])
            statuses.append(controller.status)
            return result

        surge = episode.surge._replace(acceleration=np.array([ramp / 1000]))
        given, spy = episode._replace(surge=surge), Scripted(command)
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
    controller, seat = load_controller("factory"), [-0.59, -0.18, 0.14]
    controller(factory.home, REST, seat, BELT, 0.0, target_yaw=np.radians(degrees))
    assert controller.status is (Status.OK if inside else Status.TARGET_OUTSIDE)


def test_the_horizon_of_a_cycle_is_its_end(factory):
    controller = load_controller("factory")
    for time, past in ((1.39, False), (1.41, True)):
        controller(factory.home, REST, [-0.59, -0.18, 0.14] + time * BELT, BELT, time, 1.2)
        assert (controller.status is Status.PAST_HORIZON) == past


def statuses_of(controller, cell, times, speeds=None):
    """With the arm held at home, and the seat where a steady belt would take it."""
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
