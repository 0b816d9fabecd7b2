"""Versioned `.npz` archives, and the names of the arrays in a controller and an actuator model.

Each tuple lists its stored names in the order of the fields that hold those arrays. So renaming a
field changes no file, but fields must not be reordered.
"""

import io
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mjx_insert.storage import migrations, versions

# `controller.npz` also has "control_step", and "kernel_N" and "bias_N" for each layer.
CHAIN_KEYS = ("chain_fixed", "chain_cosine", "chain_sine", "chain_tool")
CONFIG_KEYS = ("duration", "center", "gain", "fine_gain", "output_gain", "torque_limit")
ENVELOPE_KEYS = (
    "envelope_starts",
    "envelope_state",
    "envelope_target",
    "envelope_belt_axes",
    "envelope_surge",
    "envelope_yaw",
)
# A controller has only those of these groups that its cell needs. A controller of a whole cycle
# also has "return_kernel_N" and "return_bias_N".
LATENCY_KEYS = ("envelope_latency",)
BELT_RANGE_KEYS = ("envelope_belt_acceleration", "envelope_belt_jump")
TRAY_RANGE_KEYS = (
    "envelope_tray_slots",
    "envelope_tray_start_distance",
    "envelope_tray_start_yaw",
    "envelope_tray_pick_distance",
)
MEMORY_KEYS = ("recall_window", "recall_inertia", "recall_command_gain")
GRAVITY_KEYS = ("gravity_weights", "gravity_limit")
TRACKER_KEYS = ("tracker_mount", "tracker_direction", "tracker_position_gain", "tracker_speed_gain")
YAW_KEYS = ("yaw_heading", "yaw_middle", "yaw_period")
SERVO_KEYS = (
    "servo_step",
    "servo_latency",
    "servo_response",
    "servo_output_map",
    "servo_acceleration_limit",
    "servo_speed_limit",
    "servo_joint_range",
)
CYCLE_KEYS = ("cycle_home", "cycle_tolerance", "cycle_release_time", "cycle_time")
PICK_KEYS = (
    "pick_heading",
    "pick_yaw",
    "pick_bandwidth",
    "pick_phases",
    "pick_heights",
    "pick_due",
)

# In `actuator.npz`, each name follows a dotted prefix such as "motor.drive.". The file also has
# "about", the JSON text of an `ActuatorMetadata`.
DRIVE_KEYS = ("gain", "bias", "coulomb", "viscous", "armature", "pull", "slack")
SCALES_KEYS = ("center", "spread", "torque", "inertia", "force")
# A model may lack its sensor, its "uncertainty" and any of these parts of a drive.
SENSOR_KEYS = ("drive", "noise", "force", "weights", "seen")
DRIVE_PARTS = {
    "friction": ("load", "breakaway", "stribeck_speed", "presliding", "warming", "temperature"),
    "timing": ("delay", "lag"),
    "servo": ("damping", "feedforward", "limit"),
    "table": ("height", "stiffness"),
}


@dataclass(frozen=True)
class ArchiveFormat:
    """A versioned archive of named arrays, which `numpy.load` reads without pickles."""

    version: int
    """Version that this release writes, as the array "format"."""
    migrate: Callable[[dict[str, np.ndarray], int], dict[str, np.ndarray]]
    """Function that converts the arrays of any version, given that version."""
    max_bytes: int
    """Largest size in bytes of the file, and of its unpacked arrays together."""

    def pack(self, arrays: Mapping[str, ArrayLike]) -> bytes:
        """Return the content of an archive of these arrays."""
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, format=self.version, **arrays)
        return content.getvalue()

    def unpack(self, content: bytes, file: Path) -> dict[str, np.ndarray]:
        """Return an archive's arrays in the current version. Call it inside `reading(file)`."""
        members = zipfile.ZipFile(io.BytesIO(content)).filelist
        if sum(member.file_size for member in members) > self.max_bytes:
            raise ValueError("it is too large")
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            version = int(stored["format"])
            versions.check_version(file, version, self.version)
            arrays = {name: stored[name] for name in stored if name != "format"}
        return self.migrate(arrays, version)


# The limit is above the largest network that a cell file can ask for.
CONTROLLER_ARCHIVE = ArchiveFormat(versions.CONTROLLER_FORMAT, migrations.migrate_controller, 2**29)
MODEL_ARCHIVE = ArchiveFormat(versions.MODEL_FORMAT, migrations.migrate_actuator_model, 2**26)
