"""The control script that the driver uploads."""

import copy
import re
import textwrap

import numpy as np
import pytest

from mjx_insert import InputError
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.ur.driver.commands import stock_script
from mjx_insert.ur.driver.script import SERVO_THREAD, control_script
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.simulator.program import ServoThread, parse_script
from tests.ur.support import blank_state, free_host


@pytest.mark.parametrize("version", [(3, 11), (3, 15), (5, 6), (5, 26), (10, 12)])
def test_our_script_is_made_for_every_version(factory, version):
    state = blank_state(payload=0.9, payload_center=np.array([0.01, 0, 0.06]))
    stock = stock_script(free_host(), version)
    text = control_script(stock, version, make_workcell(factory), Installation(), state)
    script = parse_script(text)
    assert script.decoders == {0: (0, 1) if version[0] == 3 else (8, 9)}
    assert (script.counts, script.low_unless_running) == ({22: 0}, 2)
    assert script.carry_ticks == (5 if version[0] == 3 else 20)
    assert script.payloads[2].mass == 1
    assert script.payloads[2].center == pytest.approx([0.009, 0, 0.9 * 0.06 + 0.1 * 0.14])

    def open_blocks(text):
        begun = re.findall(r"(?m)^\s*(?:def|thread|while|if)\b", text)
        return len(begun) - len(re.findall(r"(?m)^\s*end\b", text))

    assert open_blocks(text) == open_blocks(stock)
    with pytest.raises(InputError, match="pip install ur-rtde"):
        control_script("", version, make_workcell(factory), Installation(), state)


def test_the_simulator_carries_on_as_the_text_of_our_script_does():
    """The script's servo thread is run as Python, whose syntax it almost has."""

    class Variables(dict):
        def __setitem__(self, name, value):  # URScript copies a list that is assigned
            super().__setitem__(name, copy.copy(value))

    def servoj(targets, **_):
        sent.append(list(targets))
        variables["servo_serial"], variables["servo_target"] = registers[len(sent)]

    random = np.random.default_rng(0)
    ticks = np.arange(940, 1100)
    arrives = (random.random(len(ticks)) > 0.3) & ((ticks < 1040) | (ticks > 1070))
    newest = np.maximum.accumulate(np.where(arrives, ticks, ticks[0]))
    registers = [(tick % 1000 / 1000, list(0.01 * tick * np.arange(6))) for tick in newest]
    body = SERVO_THREAD.format(serials=1000, carry_ticks=20).partition("servo_thread():\n")[2]
    code = re.sub(r"(?m)^ *(end|enter_critical|exit_critical)\n", "", body)
    sent = []
    variables = Variables(servoj=servoj, servo_time=0, servo_lookahead_time=0, servo_gain=0)
    variables["servo_serial"], variables["servo_target"] = registers[0]
    with pytest.raises(IndexError):
        exec(textwrap.dedent(code), {}, variables)
    thread = ServoThread(20, np.array(registers[0][1]), registers[0][0])
    simulated = [thread.targets(np.array(targets), serial) for serial, targets in registers]
    assert np.array(sent) == pytest.approx(np.array(simulated))
    # On a steady motion, a missed tick makes no difference until 20 in a row are missed.
    assert np.array(sent)[5:, 1] == pytest.approx(0.01 * np.minimum(ticks, newest + 20)[5:])
