"""The inertias and the shapes of a design, against trimesh and C MuJoCo."""

import jax
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from mjx_insert import codesign
from mjx_insert.codesign.morphology import mesh_inertia
from mjx_insert.codesign.scoring import design_spec


def test_the_inertia_is_that_of_the_mesh():
    mesh = trimesh.convex.convex_hull(np.random.default_rng(0).normal(1, [1, 2, 3], (30, 3)) / 100)
    mesh.density = 700
    density = np.full(len(mesh.faces), 700.0)
    mass, center, quaternion, moments = jax.jit(mesh_inertia)(mesh.triangles, density)
    axes = Rotation.from_quat(quaternion, scalar_first=True).as_matrix()
    assert mass == pytest.approx(mesh.mass, rel=1e-5)
    np.testing.assert_allclose(center, mesh.center_mass, atol=1e-6)
    tensor = axes * moments @ axes.T
    np.testing.assert_allclose(tensor, mesh.moment_inertia, atol=1e-3 * moments.max())


@pytest.mark.slow
def test_a_designed_finger_has_mujocos_inertias_and_round_bores(flip_rig):
    task = flip_rig.task
    random = np.random.default_rng(0)
    design = {name: random.uniform(low, high) for name, (low, high, _) in task.parameters.items()}
    morphology = jax.device_get(jax.jit(lambda design: codesign.embody(flip_rig, design))(design))
    ours = morphology.model
    reference = design_spec(flip_rig, morphology).compile()
    np.testing.assert_allclose(ours.body_mass, reference.body_mass, rtol=1e-3, atol=1e-9)
    np.testing.assert_allclose(ours.body_ipos, reference.body_ipos, atol=1e-5)
    np.testing.assert_allclose(
        np.sort(ours.body_inertia), np.sort(reference.body_inertia), rtol=2e-3, atol=1e-11
    )
    for part, vertices in zip(task.parts, morphology.vertices, strict=True):
        if part.name.startswith("joint") and part.name.endswith("tongue"):
            radii = np.hypot(vertices[:, 0], vertices[:, 2])
            np.testing.assert_allclose(np.sort(radii)[:32], 0.002, atol=2e-5)
