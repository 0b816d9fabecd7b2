"""What the tests of robots share: the example cells' folder, and the maker's data."""

import mujoco
import pytest

from mjx_insert.cell.workcell import make_workcell
from tests.support import ROOT, SHARED

CELLS = ROOT / "experiments" / "cells"
LINKS = ["shoulder", "upper_arm", "forearm", "wrist_1", "wrist_2", "wrist_3"]
# The Denavit-Hartenberg table, whose frames are at the far end of each link. Ours are not.
DATASHEETS = {
    "ur3e": {
        "a": [0, -0.24355, -0.2132, 0, 0, 0],
        "d": [0.15185, 0, 0, 0.13105, 0.08535, 0.0921],
        "mass": [1.98, 3.4445, 1.437, 0.871, 0.805, 0.261],
        "centre": [
            [0, -0.02, 0],
            [0.13, 0, 0.1157],
            [0.05, 0, 0.0238],
            [0, 0, 0.01],
            [0, 0, 0.01],
            [0, 0, -0.02],
        ],
        "range": [360, 360, 180, 360, 360, 720],  # the last has none, which a cell reads as 720
        "speed": [180, 180, 180, 360, 360, 360],
        "torque": [54, 54, 28, 9, 9, 9],
        "payload": 3,
    },
    "ur10e": {
        "a": [0, -0.6127, -0.57155, 0, 0, 0],
        "d": [0.1807, 0, 0, 0.17415, 0.11985, 0.11655],
        "mass": [7.369, 13.051, 3.989, 2.1, 1.98, 0.615],
        "centre": [
            [0.021, 0, 0.027],
            [0.38, 0, 0.158],
            [0.24, 0, 0.068],
            [0, 0.007, 0.018],
            [0, 0.007, 0.018],
            [0, 0, -0.026],
        ],
        "range": [360, 360, 180, 360, 360, 360],
        "speed": [120, 120, 180, 180, 180, 180],
        "torque": [330, 330, 150, 54, 54, 54],
        "payload": 12.5,
    },
}
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the maker's figures are not beside the checkout"
)


def load_arm(cell):
    return make_workcell(cell).arm


def forward_data(model, qpos, qvel=0):
    data = mujoco.MjData(model)
    data.qpos = qpos
    data.qvel = qvel
    mujoco.mj_forward(model, data)
    return data
