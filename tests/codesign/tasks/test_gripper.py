"""The shapes of the pads, for bottles of each kind."""

import pytest

from mjx_insert import codesign
from tests.codesign.support import BOTTLES, cage_meshes, cell_with, sample_designs
from tests.support import changed

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("bottle", BOTTLES)
def test_every_pad_is_a_solid_with_its_least_wall(bottle):
    task = codesign.load_task("gripper", cell=cell_with(bottle))
    for design in sample_designs(task, 20):
        left, right = cage_meshes(task, design)
        assert left.is_volume
        assert right.volume == pytest.approx(left.volume)
        from_back = left.vertices[:, 1].max() - left.vertices[:, 1]
        assert from_back[from_back > 1e-7].min() == pytest.approx(0.004, rel=1e-4)


def test_a_light_bottle_gets_the_task_of_a_heavy_one():
    light = changed(cell_with("round"), bottle={"mass_kg": 0.002})
    heavy = changed(cell_with("round"), bottle={"mass_kg": 0.5})
    scene = codesign.load_task("gripper", cell=light).scene
    assert scene == codesign.load_task("gripper", cell=heavy).scene
