"""The picture of a cell."""

import mujoco
import numpy as np
import pytest
from PIL import Image

import mjx_insert
from mjx_insert.cell.file.reading import cell_to_toml
from mjx_insert.cell.scene.models import scene_spec
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.report import drawing
from tests.insertion.report.support import bottle_mask
from tests.support import changed, variant

MOUNTED = {
    "pedestal": {},
    "ceiling": {
        "robot": {"home_deg": [0, -70, 70, -90, 90, 0]},
        "socket": {"position_mm": [-590, 180, 900]},
    },
    "wall": {
        "robot": {"home_deg": [0, -70, 90, -20, 0, 0]},
        "socket": {"position_mm": [-550, -520, 400], "spread_mm": [30, 0, 40]},
        "conveyor": {"direction": [1, 0, 0]},
    },
}


def mounted(cell, mount):
    return changed(changed(cell, **MOUNTED[mount]), robot={"mount": mount})


@pytest.mark.parametrize("mount", MOUNTED)
def test_a_mounted_robot_has_no_leg_and_its_mount_is_drawn_to_size(factory, mount):
    workcell = make_workcell(mounted(factory, mount))
    world = scene_spec(workcell).worldbody
    legs = [geom for geom in world.geoms if geom.type == mujoco.mjtGeom.mjGEOM_CYLINDER]
    assert len(legs) == 4
    assert np.ptp(dict(drawing._solids(workcell))["mount"], axis=0).max() < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("mount", ["wall", "ceiling"])
def test_a_mount_does_not_hide_the_cell(factory, mount, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "")
    file = tmp_path / "cell.toml"
    file.write_text(cell_to_toml(mounted(factory, mount)))
    result = mjx_insert.draw_cell(file, tmp_path / "cell.png")
    assert result.warning is None
    rendered_view = np.s_[:720, :780]
    assert bottle_mask(Image.open(result.file))[rendered_view].sum() > 500


def test_the_whole_travel_and_the_turned_bore_are_drawn(factory):
    turned = variant(factory, socket={"yaw_deg": [90, 90]})
    solids = dict(drawing._solids(turned))
    assert np.ptp(solids["range of yaw"], axis=0)[:2] == pytest.approx([0.041, 0.065], abs=2e-4)
    assert solids["socket's travel"][:, 1].max() > -0.12 + 0.3 * 1.4


def test_every_bottle_of_a_tray_is_drawn_in_its_slot_with_the_jaws_around_the_first(bottling):
    plate, *bottles, jaws = (1000 * s.points for s in drawing._tray_solids(variant(bottling)))
    bases = [[*points[:, :2].mean(0), points[:, 2].min()] for points in bottles]
    expected = [[-450 + 70 * i, -210 + 70 * j, 140] for i in range(3) for j in range(4)]
    np.testing.assert_allclose(bases, expected, atol=1e-6)
    np.testing.assert_allclose(np.ptp(bottles[0], axis=0), [30, 55, 110], atol=0.1)
    np.testing.assert_allclose(jaws.min(0), [-450 - 31.5, -210 - 31.5, 250 - 45], atol=0.1)
    assert plate[:, 2].max() == pytest.approx(160)


def test_the_drawn_paths_join_the_slots_to_the_socket_above_the_bottles(bottling):
    with_bottle, empty = 1000 * drawing._planned_paths(variant(bottling))
    seat = [-590, -180 + 150 * 0.85, 140]
    np.testing.assert_allclose(with_bottle[[0, -1]], [[-450, -210, 140], seat], atol=5)
    np.testing.assert_allclose(empty[-1], [-310, 0, 250 - 45], atol=1e-6)
    assert min(with_bottle[:, 2].max(), empty[:, 2].max()) > 250


@pytest.mark.slow
def test_a_tray_out_of_reach_is_drawn_with_its_refusal(bottling, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "")
    file = tmp_path / "cell.toml"
    file.write_text(cell_to_toml(changed(bottling, pick={"position_mm": [-1100, -210, 140]})))
    result = mjx_insert.draw_cell(file, tmp_path / "cell.png")
    assert result.warning is None
    assert "pick.position_mm" in result.problem
    assert bottle_mask(Image.open(result.file))[:720, :780].sum() > 3000
