"""Cages, meshes and inertias, against closed forms and trimesh."""

import jax
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from mjx_insert import InputError, codesign
from mjx_insert.codesign import meshes
from mjx_insert.codesign.cages import least_volume_ratio
from mjx_insert.codesign.inertia import inertial
from tests.support import ROOT

PADDLE = ROOT / "examples" / "paddle.obj"


@pytest.fixture(scope="module")
def boxes():
    make = jax.jit(lambda *sizes: codesign.box_cages(*sizes))
    return lambda *sizes: jax.device_get(make(*np.array(sizes, object).tolist()))


@pytest.mark.parametrize("seed", range(3))
def test_coordinates_reproduce_any_affine_map_inside_and_on_the_cage(boxes, seed):
    random = np.random.default_rng(seed)
    cage = boxes([1.0, 1.0], random.uniform(0.5, 2, 3).tolist(), [1.0, 0.7, 1.0])[0]
    corners = cage.vertices.astype(float)
    on_faces = corners[cage.triangles]
    points = np.vstack(
        [
            random.dirichlet([0.3] * 14, 50) @ corners,
            corners,
            on_faces.mean(1),
            on_faces[:, :2].mean(1),
        ]
    )
    matrix, shift = random.normal(size=(3, 3)), random.normal(size=3)
    moved = codesign.coordinates(cage, points) @ (corners @ matrix + shift)
    np.testing.assert_allclose(moved, points @ matrix + shift, atol=1e-5)


def test_neighbours_stay_joined_and_an_inverted_cage_is_seen(boxes):
    before, after = (
        boxes([1.0, 1.0], [1.0] * 3, [1.0] * 3),
        boxes([2.0, 0.5], [0.5, 3.0, 1.0], [1.0, 0.6, 2.0]),
    )
    seam = np.c_[np.ones(20), np.random.default_rng(0).uniform(-0.5, 0.5, (20, 2))]
    for old, new in zip(before, after, strict=True):
        moved = codesign.coordinates(old, seam) @ new.vertices
        np.testing.assert_allclose(moved, seam * [2, 3, 0.6], atol=1e-5)
    scaled = before[0].vertices * np.array([[[2, 3, 1]], [[-1, 1, 1]]])
    ratios = least_volume_ratio(before[0], np.array([[0.4, 0.1, 0.2]]), scaled)
    np.testing.assert_allclose(ratios, [6, -1], rtol=1e-3)


def test_the_inertia_is_that_of_the_mesh():
    mesh = trimesh.convex.convex_hull(np.random.default_rng(0).normal(1, [1, 2, 3], (30, 3)) / 100)
    mesh.density = 700
    mass, center, quat, moments = jax.jit(inertial)(mesh.triangles, np.full(len(mesh.faces), 700.0))
    axes = Rotation.from_quat(quat, scalar_first=True).as_matrix()
    assert mass == pytest.approx(mesh.mass, rel=1e-5)
    np.testing.assert_allclose(center, mesh.center_mass, atol=1e-6)
    np.testing.assert_allclose(
        axes * moments @ axes.T, mesh.moment_inertia, atol=1e-3 * moments.max()
    )


@pytest.mark.parametrize("kind", ["stl", "stl_ascii", "obj"])
def test_a_mesh_is_the_same_solid_however_it_is_saved(tmp_path, kind):
    inside_out = trimesh.load_mesh(PADDLE)
    inside_out.invert()
    content = inside_out.export(file_type=kind)
    if isinstance(content, str):
        content = content.replace("\n", "\r\n").encode("utf-8-sig")
    (file := tmp_path / f"part.{kind[:3].upper()}").write_bytes(content)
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
    (tmp_path / "part.obj").write_text(change(PADDLE.read_text()))
    with pytest.raises(InputError, match=rf"part\.obj: .*{message}"):
        codesign.load_mesh(tmp_path / "part.obj", unit)
