"""The reader of the JSON logs that Rhoban's BAM records of one servo on a pendulum."""

import json

import numpy as np

from mjx_insert.actuator.logs.log import Log, clean_channels
from mjx_insert.errors import InputError

_KEY_OF_CHANNEL = {
    "time": "timestamp",
    "position": "position",
    "velocity": "speed",
    "effort": "load",
    "goal": "goal_position",
    "voltage": "input_volts",
    "temperature": "temp",
    "stiffness": "torque_enable",
}


def read_servo_json(log_name: str, text: str) -> Log:
    """Read a servo's log, whose effort is in the servo's own raw unit.

    Args:
        log_name: Name of the log, for messages.
        text: Content of the file.

    Raises:
        InputError: If the text is not a whole log of this format.
    """
    try:
        document = json.loads(text)
        entries = document["entries"]
        channels = {
            channel: np.array([[entry.get(key)] for entry in entries], float)
            for channel, key in _KEY_OF_CHANNEL.items()
            if key in entries[0]
        }
        rig = {key: float(document[key]) for key in ("mass", "length") if key in document}
        torque_enabled = channels.get("stiffness", np.ones((len(entries), 1)))
        channels["stiffness"] = torque_enabled * float(document.get("kp", 1))
    except (ValueError, KeyError, IndexError, TypeError, AttributeError, RecursionError):
        raise InputError(
            'it is not a whole servo log. That is JSON with a list "entries", each of which has '
            "numbers for timestamp, position, speed and load."
        ) from None
    if "effort" in channels:
        # The load is a signed 16-bit register, which the file stores as unsigned.
        load = channels["effort"]
        channels["effort"] = np.where(load > 2**15 - 1, load - 2**16, load)
    pendulum = (rig["mass"], rig["length"]) if len(rig) == 2 else None
    time, channels = clean_channels(log_name, channels)
    return Log(log_name, time, channels, effort_unit="raw", pendulum=pendulum)
