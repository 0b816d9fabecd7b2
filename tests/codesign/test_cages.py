"""Cages and their mean value coordinates, against closed forms."""

import jax
import numpy as np
import pytest

from mjx_insert import codesign
from mjx_insert.codesign.cages import least_volume_ratio

_box_cages = jax.jit(codesign.box_cages)


def boxes(lengths, widths, heights):
    return jax.device_get(_box_cages(lengths, widths, heights))


@pytest.mark.parametrize("seed", range(3))
def test_coordinates_reproduce_any_affine_map_inside_and_on_the_cage(seed):
    random = np.random.default_rng(seed)
    cage, _ = boxes([1.0, 1.0], random.uniform(0.5, 2, 3).tolist(), [1.0, 0.7, 1.0])
    vertices = cage.vertices.astype(float)
    inside = random.dirichlet([0.3] * 14, 50) @ vertices
    on_faces = vertices[cage.triangles].mean(1)
    on_edges = vertices[cage.triangles[:, :2]].mean(1)
    points = np.vstack([inside, vertices, on_faces, on_edges])
    matrix = random.normal(size=(3, 3))
    shift = random.normal(size=3)
    moved = codesign.coordinates(cage, points) @ (vertices @ matrix + shift)
    np.testing.assert_allclose(moved, points @ matrix + shift, atol=1e-5)


def test_neighbours_stay_joined():
    before = boxes([1.0, 1.0], [1.0] * 3, [1.0] * 3)
    after = boxes([2.0, 0.5], [0.5, 3.0, 1.0], [1.0, 0.6, 2.0])
    seam = np.c_[np.ones(20), np.random.default_rng(0).uniform(-0.5, 0.5, (20, 2))]
    for old, new in zip(before, after, strict=True):
        moved = codesign.coordinates(old, seam) @ new.vertices
        np.testing.assert_allclose(moved, seam * [2, 3, 0.6], atol=1e-5)


def test_a_mirrored_cage_has_a_negative_volume_ratio():
    cube, _ = boxes([1.0, 1.0], [1.0] * 3, [1.0] * 3)
    scaled = cube.vertices * np.array([[[2, 3, 1]], [[-1, 1, 1]]])
    ratios = least_volume_ratio(cube, np.array([[0.4, 0.1, 0.2]]), scaled)
    np.testing.assert_allclose(ratios, [6, -1], rtol=1e-3)
