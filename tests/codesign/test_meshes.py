"""The reading of meshes, in each format and with each defect."""

import pytest
import trimesh

from mjx_insert import InputError, codesign
from mjx_insert.codesign import meshes
from tests.codesign.support import PADDLE

MESH = PADDLE.with_suffix(".obj")


@pytest.mark.parametrize("kind", ["stl", "stl_ascii", "obj"])
def test_a_mesh_is_the_same_solid_however_it_is_saved(tmp_path, kind):
    inside_out = trimesh.load_mesh(MESH)
    inside_out.invert()
    content = inside_out.export(file_type=kind)
    if isinstance(content, str):
        content = content.replace("\n", "\r\n").encode("utf-8-sig")
    file = tmp_path / f"part.{kind[:3].upper()}"
    file.write_bytes(content)
    assert codesign.load_mesh(file).volume == pytest.approx(60 * 11 * 12e-9)


@pytest.mark.parametrize(
    ("change", "unit", "message"),
    [
        (lambda text: text.replace("f 4 1 5 8", ""), "mm", "is open: 4 edges"),
        (lambda text: text[: text.index("f 1")], "mm", "is empty"),
        (lambda text: text.replace("f 4 1 5 8", "f 8 5 1 4"), "mm", "face inward"),
        (lambda text: text, "m", "likely in the wrong units"),
        (lambda text: text.replace("v 0 8 6", "v nan 8 6"), "mm", "not a finite number"),
        (lambda text: text + "f 1 2 3\nf 3 2 1\n" * 10, "mm", "too large"),
    ],
)
def test_a_bad_mesh_is_refused_by_name(tmp_path, monkeypatch, change, unit, message):
    monkeypatch.setattr(meshes, "MAX_TRIANGLES", 20)
    (tmp_path / "part.obj").write_text(change(MESH.read_text()))
    with pytest.raises(InputError, match=rf"part\.obj: .*{message}"):
        codesign.load_mesh(tmp_path / "part.obj", unit)


def test_a_cavity_is_accepted_and_an_inverted_solid_beside_another_is_not():
    block = trimesh.creation.box([0.04] * 3)
    inverted = trimesh.creation.box([0.01] * 3)
    inverted.invert()
    meshes.check_mesh(block + inverted, "hollow")
    with pytest.raises(InputError, match="one of the mesh's solids faces inward"):
        meshes.check_mesh(block + inverted.apply_translation([0.1, 0, 0]), "pair")
