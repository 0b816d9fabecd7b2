"""The shapes of the lead-ins, for bottles and sockets of each kind."""

import numpy as np
import pytest

from mjx_insert import codesign
from mjx_insert.cell.file.lead_in import lead_in_points, with_lead_in
from mjx_insert.codesign.cell_tasks import lead_in_mm
from tests.codesign.support import BOTTLES, cage_meshes, cell_with, sample_designs
from tests.support import changed, variant

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("bottle", "sizes"),
    [
        *((bottle, {}) for bottle in BOTTLES),
        ("round", {"wall_mm": 2}),
        ("round", {"chamfer_mm": 0, "wall_mm": 3, "depth_mm": 8}),
    ],
)
def test_every_lead_in_suits_its_cell_and_is_a_solid(bottle, sizes):
    cell = changed(cell_with(bottle), socket=sizes)
    workcell = variant(cell)
    task = codesign.load_task("socket", cell=cell)
    for design in sample_designs(task, 10):
        points = lead_in_mm(workcell, design)
        np.testing.assert_allclose(lead_in_points(with_lead_in(cell, points).socket), points)
        assert points[0, 1] <= cell.socket.depth_mm / 2 + 1e-4
        (mesh,) = cage_meshes(task, design)
        assert mesh.is_volume


def test_a_chamfered_socket_has_the_volume_of_its_cones():
    task = codesign.load_task("socket")
    (mesh,) = cage_meshes(task, task.plain["Chamfer, 15 mm deep"])
    bore = 20.25
    mouth = bore + 9
    outer = 34.25
    cone = 15 * (bore**2 + bore * mouth + mouth**2) / 3
    volume_mm3 = np.pi * (41 * outer**2 - 16 * bore**2 - cone)
    assert 1e9 * mesh.volume == pytest.approx(volume_mm3, rel=1e-3)
