"""The smoothed distances, against C MuJoCo."""

import mujoco
import numpy as np
import pytest

from mjx_insert.geometry.distances import (
    make_solid,
    segment_distance,
    separation,
    signed_distance,
    surface_normal,
)

PROBE_RADIUS = 0.001


@pytest.mark.parametrize("kind", ["plane", "box", "cylinder", "sphere", "capsule"])
def test_a_point_outside_a_solid_has_the_distance_and_the_direction_of_c_mujoco(kind):
    model = mujoco.MjModel.from_xml_string(f"""<mujoco><worldbody>
      <geom type="{kind}" size=".1 .2 .3" pos=".1 0 -.2"/>
      <body mocap="true"><geom size="{PROBE_RADIUS}"/></body></worldbody></mujoco>""")
    data = mujoco.MjData(model)
    solid = make_solid(kind, model.geom_size[0], model.geom_pos[0])
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (100, 3))
    distances = []
    directions = []
    for point in points:
        data.mocap_pos[0] = point
        mujoco.mj_kinematics(model, data)
        ends = np.zeros(6)
        distances.append(mujoco.mj_geomDistance(model, data, 0, 1, 9, ends) + PROBE_RADIUS)
        directions.append((ends[3:] - ends[:3]) / np.linalg.norm(ends[3:] - ends[:3]))
    distances = np.array(distances)
    directions = np.array(directions)
    outside = distances > 0.01
    assert outside.sum() > 50

    np.testing.assert_allclose(signed_distance(solid, *points.T), distances, atol=1e-9)
    expected = distances[:, None] * directions
    np.testing.assert_allclose(separation(solid, points)[outside], expected[outside], atol=1e-6)
    sharp = surface_normal(solid, points, rounding=0)
    np.testing.assert_allclose(sharp[outside], directions[outside], atol=1e-6)


def test_segment_distance_matches_a_dense_search():
    first, second = np.random.default_rng(0).normal(size=(2, 50, 3, 2))
    second[:10] = first[:10] + 0.3  # parallel
    blend = np.stack([np.linspace(0, 1, 300), np.linspace(1, 0, 300)])
    gaps = (first @ blend)[..., None] - (second @ blend)[..., None, :]
    expected = np.linalg.norm(gaps, axis=1).min((1, 2))
    np.testing.assert_allclose(segment_distance(first, second), expected, atol=3e-3)


@pytest.mark.parametrize("kind", ["box", "cylinder", "sphere", "capsule"])
def test_a_signed_distance_is_c_mujocos(kind):
    size = np.array([0.1, 0.2, 0.3])
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><geom type="{kind}" size=".1 .2 .3"/>'
        '<body mocap="true"><geom size="0.001"/></body></worldbody></mujoco>'
    )
    data = mujoco.MjData(model)
    points = np.random.default_rng(0).normal(0, 0.15, (200, 3))
    expected = []
    for data.mocap_pos in points:
        mujoco.mj_kinematics(model, data)
        expected.append(mujoco.mj_geomDistance(model, data, 0, 1, 9, None) + 0.001)
    assert min(expected) < -0.02
    np.testing.assert_allclose(
        signed_distance(make_solid(kind, size), *points.T), expected, atol=1e-6
    )
