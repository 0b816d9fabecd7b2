"""The smoothed distances, against C MuJoCo."""

import mujoco
import numpy as np
import pytest

from mjx_insert.geometry.distances import make_solid, separation, signed_distance, surface_normal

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
