"""The reset button, and the wiring and the state that a shift needs, without a robot."""

import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError
from mjx_insert.cell.episodes import slot_poses
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.ur import protocol
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.stops import ResetButton
from mjx_insert.ur.installation import Installation
from tests.ur.support import blank_state, free_host


@pytest.mark.parametrize(
    ("levels", "locked", "resets"),
    [
        ("000011110000", 0, True),
        ("000000000000", 0, False),  # a broken wire
        ("000011111111", 0, False),  # a short
        ("111111110000", 0, False),  # held down since before the stop
        ("000010000000", 0, False),  # a bounce
        ("000011110000", 6, False),  # pressed before the protective stop was unlocked
        ("011110000011110000", 5, True),
    ],
)
def test_a_reset_is_a_press_and_a_release_on_an_unlocked_robot(levels, locked, resets):
    button = ResetButton(5)
    released = [
        button.is_released(
            blank_state(
                time=0.008 * tick,
                inputs=int(level) << 5 | 1 << 4,
                robot_mode=protocol.RUNNING,
                safety_mode=protocol.PROTECTIVE_STOP if tick < locked else protocol.NORMAL,
            )
        )
        for tick, level in enumerate(levels)
    ]
    assert released == [False] * (len(levels) - 1) + [resets]


@pytest.mark.parametrize(
    "wiring",
    [{"gripper_output": 2}, {"ready_input": 4}, {"ready_input": 5}, {"tray_input": 9}],
    ids=str,
)
def test_the_pins_of_a_tray_are_taken_only_in_a_cell_that_has_one(factory, bottling, wiring):
    installation = Installation(**wiring)
    checks.check_wiring(make_workcell(factory), installation, (5, 26))
    with pytest.raises(InputError, match=f"wired both as.*{next(iter(wiring))}"):
        checks.check_wiring(make_workcell(bottling), installation.with_tray_defaults(), (5, 26))


@pytest.mark.parametrize("inverted", [False, True])
def test_a_run_begins_with_a_closed_gripper_only_in_a_pocket(bottling, inverted):
    workcell = make_workcell(bottling)
    wiring = Installation(gripper_inverted=inverted)

    def check(closed, qpos):
        state = blank_state(outputs=int(closed != inverted), setpoint=np.array(qpos))
        checks.check_empty_gripper(workcell, wiring, state)

    check(False, workcell.home)
    check(True, slot_poses(workcell)[7])
    for qpos in workcell.home, slot_poses(workcell, 0.01)[7]:
        with pytest.raises(InputError, match="may hold a bottle"):
            check(True, qpos)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "slot", "words"),
    [("bottling", 12, "0 to 11"), ("bottling", -1, "0 to 11"), ("factory", 1, r"no \[pick\]")],
)
def test_a_first_slot_that_the_cell_lacks_is_refused_before_any_connection(run, slot, words):
    with pytest.raises(InputError, match=words):
        mjx_insert.ur.run(run, free_host(), first_slot=slot)
