"""The guard of a cell with a tray, or with a belt that stops, accepts what was trained alone."""

import itertools

import numpy as np
import pytest

from mjx_insert import Status, load_controller
from mjx_insert.cell.episodes import slot_poses
from mjx_insert.cell.speed_profile import BeltStop
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.compiled import compiled
from mjx_insert.controller.policy import Policy
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.envelope import guarded_controller, unmeasured_controller
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from tests.controller.support import REST, closed_loop, nest_on_a_wall, random_network
from tests.support import draw, variant

ALONG = np.array([0.0, 1.0, 0.0])
TOP = 0.2  # m/s, which `bottling` may lose or gain in 0.4 s
YAW = np.radians(90)
FINE_TIMES = np.arange(17_000) * 1e-4


@pytest.fixture(scope="module")
def tray_cell(bottling):
    return make_workcell(bottling)


@pytest.fixture(scope="module")
def controller():
    return load_controller("bottling")


@pytest.fixture(scope="module", params=["tray", "torque"])
def belt_guard(request, bottling, tray_cell, controller):
    """A cell with the belt of `bottling`, with its tray or with torques, and its controller."""
    if request.param == "tray":
        return tray_cell, controller
    tables = {"robot": {"interface": "torque"}, "motion": {"steps": 170}}
    workcell = variant(bottling, **tables, servo=None, pick=None, cycle=None)
    config = make_config(workcell)
    policy = Policy(config, random_network(config, (4,)))
    return workcell, compiled(unmeasured_controller(workcell, policy))


def ramp(first, last, begin, duration):
    """Return a belt's speed in m/s at each of `FINE_TIMES`."""
    return np.interp(FINE_TIMES, [begin, begin + duration], [first, last])


def belt_alarm(belt_guard, speeds, offset=lambda time: 0.0, seed=0):
    """Return the time at which the guard first objects to the seat, or None. The arm stands."""
    workcell, controller = belt_guard
    random = np.random.default_rng(seed)
    travel = np.cumsum(speeds) * 1e-4
    controller.reset()
    for time, speed, distance in zip(FINE_TIMES[::100], speeds[::100], travel[::100], strict=True):
        seat = workcell.socket.position + distance * ALONG + offset(time)
        seat = seat + random.normal(0, 0.0002, 3)
        belt = speed * ALONG + random.normal(0, 0.002, 3)
        controller(workcell.home, REST, seat, belt, time, YAW, [-0.45, -0.21, 0.14])
        if controller.status is Status.TARGET_OUTSIDE:
            return time
    return None


def test_every_trained_motion_of_the_belt_is_accepted_from_anywhere_in_the_zone(belt_guard):
    random = np.random.default_rng(0)
    ends = [(TOP, 0), (0, TOP)]
    begins = [-1, -0.2, 0, 0.3, 0.8, 1.5, 2]  # The first and the last give a steady belt.
    for seed, ((first, last), begin) in enumerate(itertools.product(ends, begins)):
        ripple = 1 + 0.03 * np.sin(2 * np.pi * 3 * FINE_TIMES + random.uniform(0, 2 * np.pi))
        corner = random.choice([-1, 1], 3) * [0.005, 0.06, 0]
        speeds = ripple * ramp(first, last, begin, 0.4)
        assert belt_alarm(belt_guard, speeds, lambda _, x=corner: x, seed) is None, (first, begin)


@pytest.mark.parametrize(
    ("first", "last", "duration", "within"),
    [
        pytest.param(TOP, 0, 0.001, 0.01, id="jam"),
        pytest.param(0.1, 0, 0.001, 0.01, id="jam of a slow belt"),
        pytest.param(TOP, 0, 0.1, 0.04, id="brake four times as steep"),
        pytest.param(TOP, 0, 0.2, 0.11, id="brake twice as steep"),
        pytest.param(0, TOP, 0.1, 0.04, id="start four times as steep"),
        pytest.param(0, -TOP, 0.4, 0.05, id="reversal"),
        pytest.param(TOP, 2 * TOP, 0.4, 0.09, id="overspeed"),
    ],
)
@pytest.mark.parametrize("begin", [0.05, 0.6, 1.4])
def test_any_other_motion_of_the_belt_is_noticed_at_once(
    belt_guard, first, last, duration, within, begin
):
    assert (
        begin < belt_alarm(belt_guard, ramp(first, last, begin, duration)) < begin + within + 1e-6
    )


@pytest.mark.parametrize("offset", [(0.012, 0, 0), (0, 0.07, 0), (0, -0.07, 0), (0, 0, 0.006)])
@pytest.mark.parametrize("speed", [0, TOP])
def test_a_seat_that_begins_outside_the_zone_is_refused(belt_guard, offset, speed):
    assert belt_alarm(belt_guard, ramp(speed, speed, 0, 1), lambda _: np.array(offset)) == 0


@pytest.mark.parametrize("jump", [(0.006, 0, 0), (0, 0.006, 0), (0, -0.006, 0)])
def test_a_seat_that_jumps_within_the_zone_is_noticed(belt_guard, jump):
    speeds = ramp(TOP, 0, 0.3, 0.6)
    alarm = belt_alarm(belt_guard, speeds, lambda time: (time > 0.595) * np.array(jump))
    assert alarm == pytest.approx(0.6)


def test_a_frozen_camera_is_noticed_and_a_slight_drift_is_not(belt_guard):
    speeds = ramp(0.1, 0.1, 0, 1)
    frozen = belt_alarm(belt_guard, speeds, lambda time: -0.1 * max(time - 0.5, 0) * ALONG)
    assert 0.5 < frozen < 0.56
    assert belt_alarm(belt_guard, speeds, lambda time: 0.003 * time * ALONG) is None


def test_a_tray_beside_a_belt_that_never_stops_takes_no_stop(bottling):
    workcell = variant(bottling, conveyor={"stop_chance": 0})
    config = make_config(workcell)
    layers = random_network(config, (4,))
    guard = workcell, compiled(unmeasured_controller(workcell, Policy(config, layers, layers)))
    assert belt_alarm(guard, ramp(TOP, TOP, 0, 1)) is None
    assert belt_alarm(guard, ramp(0, 0, 0, 1)) == 0
    assert 0.5 < belt_alarm(guard, ramp(TOP, 0, 0.5, 0.8)) < 0.7


def pose_near(workcell, slot, offset=(0, 0, 0), yaw_deg=0.0):
    """Return the joint angles with the tip at an offset in metres from a slot, and turned."""
    near = slot_poses(workcell)[slot]
    (pose,) = solve_upright_ik(workcell.arm, near, workcell.tray.slots[[slot]] + offset)
    # The last joint turns against the first, since the tool points down.
    pose[-1] = near[-1] + pose[0] - near[0] - np.radians(yaw_deg)
    return pose


def first_status(controller, workcell, qpos, qvel=REST, pick_pos=None):
    controller.reset()
    pick_pos = controller.slots[5] if pick_pos is None else pick_pos
    controller(qpos, qvel, workcell.socket.position, 0.1 * ALONG, 0.0, YAW, pick_pos)
    return controller.status


def test_a_cycle_may_begin_as_any_complete_cycle_ends(controller, tray_cell):
    random = np.random.default_rng(0)
    for slot in range(12):
        direction = random.normal(size=3)
        offset = 0.001 * direction / np.linalg.norm(direction)
        qpos = pose_near(tray_cell, slot, offset, random.choice([-1, 1]))
        noise = 5 * 0.3 * np.eye(6)[slot % 6]  # five standard deviations, in °/s
        qvel = np.radians(3 + noise) * random.choice([-1, 1], 6)
        assert first_status(controller, tray_cell, qpos, qvel) is Status.OK


def test_a_cycle_may_begin_nowhere_else(controller, tray_cell):
    in_slot = slot_poses(tray_cell)[4]
    poses = {
        "at home": tray_cell.home,
        "between slots": pose_near(tray_cell, 4, (0, 0.035, 0)),
        "beside a slot": pose_near(tray_cell, 4, (0.002, 0, 0)),
        "above a slot": pose_near(tray_cell, 4, (0, 0, 0.002)),
        "beyond the tray": pose_near(tray_cell, 3, (0, 0.07, 0)),
        "turned": pose_near(tray_cell, 4, yaw_deg=2),
        "half a turn away": pose_near(tray_cell, 4, yaw_deg=180),
        "a whole turn away": pose_near(tray_cell, 4, yaw_deg=-360),
    }
    for name, qpos in poses.items():
        assert first_status(controller, tray_cell, qpos) is Status.STATE_OUTSIDE, name
    for qvel in np.radians(8) * np.eye(6):
        assert first_status(controller, tray_cell, in_slot, qvel) is Status.STATE_OUTSIDE


def test_the_next_bottle_must_be_in_a_slot(controller, tray_cell):
    qpos = slot_poses(tray_cell)[0]
    grid = [[-0.45 + 0.07 * i, -0.21 + 0.07 * j, 0.14] for i in range(3) for j in range(4)]
    np.testing.assert_allclose(controller.slots, grid, atol=1e-12)
    for slot in controller.slots:
        assert first_status(controller, tray_cell, qpos, pick_pos=slot) is Status.OK
        for wrong in (1000 * slot, 0 * slot, *(slot + 0.001 * np.eye(3)), slot + 0.035 * ALONG):
            assert first_status(controller, tray_cell, qpos, pick_pos=wrong) is Status.PICK_OUTSIDE
    assert load_controller("factory").slots.shape == (0, 3)


@pytest.mark.slow
def test_whole_cycles_raise_no_false_alarm_from_the_worst_starts_or_the_steepest_stops(
    controller, tray_cell
):
    begins = [-0.5, -0.2, 0.0, 0.3, 0.6, 0.9, 1.3]
    for index, (change, begin) in enumerate(itertools.product([-1, 1], begins)):
        episode, disturbances = draw(tray_cell, index)
        stop = BeltStop(*np.array([[change], [begin], [0.4]]))
        offset = change * 0.001 * np.eye(3)[index % 2]
        slot = np.linalg.norm(tray_cell.tray.slots - episode.origin_pos, axis=1).argmin()
        episode = episode._replace(
            qpos=pose_near(tray_cell, slot, offset, yaw_deg=change),
            target_vel=TOP * ALONG,
            speed_profile=episode.speed_profile._replace(stop=stop),
        )
        *_, statuses = closed_loop(tray_cell, controller, episode, disturbances)
        assert set(statuses) == {Status.OK}, (change, begin)


@pytest.fixture(scope="module")
def calls(controller, tray_cell):
    told, *_ = closed_loop(tray_cell, controller, *draw(tray_cell))
    return told


def first_alarm(controller, calls):
    """Return the time and the status of the first call to which the guard objects, or None."""
    controller.reset()
    for call in calls:
        controller(*call)
        if controller.status is not Status.OK:
            return round(call[4], 2), controller.status
    return None


@pytest.mark.parametrize("step", [2, 80, 90, 165])
def test_an_arm_that_is_pushed_off_its_path_near_a_station_is_noticed(controller, calls, step):
    assert first_alarm(controller, calls) is None
    # This moves the tip by 7 to 13 mm, whereas the slots span 30° of that joint.
    push = np.radians([1.2, 0, 0, 0, 0, 0])
    pushed = calls[:step] + [(qpos + push, *rest) for qpos, *rest in calls[step:]]
    assert first_alarm(controller, pushed) == (step / 100, Status.STATE_OUTSIDE)


def test_a_bottle_that_sticks_in_its_pocket_is_noticed_before_it_should_be_half_out(
    controller, tray_cell, calls
):
    stuck = [(calls[0][0], REST, *rest) for _, _, *rest in calls]
    time, status = first_alarm(controller, stuck)
    alarm = round(time / tray_cell.control_step)
    chain = controller.config.chain
    heights = [
        tip_state(chain, forward_kinematics(chain, calls[step][0]), REST).position[2]
        for step in (0, alarm)
    ]
    assert status is Status.STATE_OUTSIDE
    assert np.diff(heights) < tray_cell.tray.depth / 2


def test_the_next_slot_may_change_until_the_bottle_is_seated_and_not_on_the_way_to_it(
    controller, calls
):
    other = controller.slots[np.linalg.norm(controller.slots - calls[0][-1], axis=1).argmax()]
    changed = [(*call[:-1], other) for call in calls]
    assert first_alarm(controller, changed[:85] + calls[85:]) is None
    assert first_alarm(controller, calls[:140] + changed[140:]) == (1.4, Status.STATE_OUTSIDE)


@pytest.mark.slow
def test_a_nest_beside_a_wall_is_guarded_in_the_base_frame(bottling):
    workcell, policy = nest_on_a_wall(bottling)
    controller, _ = guarded_controller(workcell, policy)
    controller = compiled(controller)
    np.testing.assert_allclose(controller.slots, [[-0.05, -0.74, 0.64]], atol=1e-12)
    for index in range(4):
        calls, _, statuses = closed_loop(workcell, controller, *draw(workcell, index))
        assert set(statuses) == {Status.OK}
    in_cell_frame = [(*call[:-1], workcell.tray.origin) for call in calls]
    assert first_alarm(controller, in_cell_frame) == (0, Status.PICK_OUTSIDE)
