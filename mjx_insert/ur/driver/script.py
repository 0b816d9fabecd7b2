"""The URScript that the robot runs: ur_rtde's control script, with our additions.

The additions extrapolate over missed targets, and handle the belt's output, the encoder and the
payload. The script has been read against UR's script manual, and has never run on a real UR control
box.
"""

import re
import textwrap

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import InputError
from mjx_insert.ur import protocol
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.protocol import Payload
from mjx_insert.ur.stream import RobotState

_QUADRATURE = 1  # the only kind of decoder that sees a belt reverse
_LOW_UNLESS_RUNNING = 1

# ur_rtde repeats its last target when none comes, which halts a moving arm within a tick.
SERVO_THREAD = """
global servo_serial = 0.0
thread servo_thread():
    carried = servo_target
    last_given = servo_target
    last_serial = servo_serial
    last_step = [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    missed_ticks = 0
    while (True):
        enter_critical
        given = servo_target
        given_serial = servo_serial
        dt = servo_time
        lh_time = servo_lookahead_time
        g = servo_gain
        exit_critical
        elapsed = {serials} * (given_serial - last_serial)
        if elapsed < -0.5:
            elapsed = elapsed + {serials}
        end
        missed_ticks = missed_ticks + 1
        if elapsed > 0.5:
            missed_ticks = 0
        end
        axis = 0
        while axis < 6:
            if missed_ticks == 0:
                last_step[axis] = (given[axis] - last_given[axis]) / elapsed
                carried[axis] = given[axis]
            elif missed_ticks <= {carry_ticks}:
                carried[axis] = carried[axis] + last_step[axis]
            end
            axis = axis + 1
        end
        last_given = given
        last_serial = given_serial
        servoj(carried, t=dt, lookahead_time=lh_time, gain=g)
    end
end
"""
"""URScript that replaces ur_rtde's servo thread, and extrapolates over missed targets."""

_LINE_THREAD = """
set_runstate_{bank}_digital_output_to_value({output}, {low_unless_running})
set_{bank}_digital_out({output}, False)
{enable_encoder}
{copy_count}
thread line_thread():
    payload_now = {keep}
    while (True):
        {copy_count}
        payload_wanted = read_input_integer_register({payload_register})
        if payload_wanted != payload_now:
            if payload_wanted == {empty}:
                set_payload({empty_payload})
            elif payload_wanted == {holding}:
                set_payload({holding_payload})
            end
            payload_now = payload_wanted
        end
        sync()
    end
end
line_thrd = run line_thread()
"""


def payloads(workcell: Workcell, state: RobotState) -> tuple[Payload, Payload]:
    """Return the payloads without and with the bottle, derived from the robot's payload setting.

    The setting is taken to be whichever of the two its mass is nearer to.
    """
    setting = Payload(state.payload, state.payload_center)
    bottle = workcell.bottle
    bottle_center = np.array([0, 0, workcell.gripper.length - bottle.height / 2])

    def with_added_mass(mass: float) -> Payload:
        total = max(setting.mass + mass, 1e-3)
        return Payload(total, (setting.mass * setting.center + mass * bottle_center) / total)

    if setting.mass < workcell.gripper.mass + bottle.mass / 2:
        return setting, with_added_mass(bottle.mass)
    return with_added_mass(-bottle.mass), setting


def control_script(
    stock: str,
    version: protocol.Version,
    workcell: Workcell,
    installation: Installation,
    state: RobotState,
) -> str:
    """Return our program, made from the body of ur_rtde's `stock` script for this robot.

    Raises:
        InputError: If the installed ur_rtde has a script that these changes do not fit.
    """
    carry_ticks = round(protocol.CARRY_TIME / protocol.tick_period(version))
    servo_thread = SERVO_THREAD.format(serials=protocol.SERIALS, carry_ticks=carry_ticks)
    line_thread = _line_thread(version, workcell, installation, state)
    replacements = {
        # Our servo thread takes the place of ur_rtde's.
        r"(?s:\n    thread servo_thread\(\):.*?\n    end\n)": textwrap.indent(
            servo_thread, 4 * " "
        ),
        # servoJ passes on the tick's number, which comes as its speed.
        r"(# servoJ\n(?s:.*?)\n( +)servo_target = q\n)": r"\1\2servo_serial = velocity\n",
        # The thread for the belt and the payload starts before the loop that takes commands.
        r"(\n +executing_cmd = False)\n(?= +reset_async_progress)": r"\1"
        + textwrap.indent(line_thread, 8 * " "),
    }
    script = stock
    for pattern, replacement in replacements.items():
        script, count = re.subn(pattern, replacement, script, count=1)
        if not count:
            raise InputError(
                "The installed ur-rtde has a control script that mjx-insert does not know. "
                "Install the one that was tried: pip install ur-rtde==1.6.5"
            )
    # ur_rtde reads the friction scales into one pair of names, and uses another that stays zero.
    script = script.replace("viscous_scale = q_", "viscous_scaling = q_")
    script = script.replace("couloumb_scale =", "coulomb_scaling =")
    return f"def rtde_control():\n{script}\nend\n"


def _line_thread(
    version: protocol.Version, workcell: Workcell, installation: Installation, state: RobotState
) -> str:
    """Return the URScript that drops the belt's output, reads the encoder and sets the payload."""
    enable_encoder = "# no encoder is decoded here"
    copy_count = enable_encoder
    decoder = installation.decoder
    if workcell.belt.velocities.any() and decoder is not None:
        first, second = installation.encoder_pins(version)
        enable_encoder = f"encoder_enable_pulse_decode({decoder}, {_QUADRATURE}, {first}, {second})"
        count = f'encoder_get_tick_count({decoder}, opt="raw")'
        copy_count = f"write_output_integer_register({protocol.COUNT_REGISTER}, {count})"
    bank, output = divmod(installation.belt_output, protocol.BANK_SIZE)
    empty, holding = payloads(workcell, state)
    return _LINE_THREAD.format(
        bank=protocol.OUTPUT_BANKS[bank],
        output=output,
        low_unless_running=_LOW_UNLESS_RUNNING,
        enable_encoder=enable_encoder,
        copy_count=copy_count,
        payload_register=protocol.PAYLOAD_REGISTER,
        keep=protocol.KEEP_PAYLOAD,
        empty=protocol.EMPTY,
        holding=protocol.HOLDING,
        empty_payload=_payload_arguments(empty),
        holding_payload=_payload_arguments(holding),
    )


def _payload_arguments(payload: Payload) -> str:
    """Return the arguments of URScript's `set_payload`."""
    x, y, z = payload.center
    return f"{payload.mass:.4f}, [{x:.5f}, {y:.5f}, {z:.5f}]"
