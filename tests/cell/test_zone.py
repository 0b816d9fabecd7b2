"""The pick-up zone and its lane."""

import numpy as np
import pytest

from mjx_insert.cell.zone import make_zone
from tests.support import variant

MIDDLE = np.array([-0.59, -0.18, 0.14])


@pytest.mark.parametrize("direction", [[0, 1, 0], [0, -1, 0], [1, 2, 0], [-1, 0.1, 0]])
def test_the_lane_is_the_zone_drawn_out_along_the_belt(factory, direction):
    zone = make_zone(variant(factory, conveyor={"direction": direction}))
    for point in MIDDLE + np.random.default_rng(0).uniform(-0.8, 0.8, (50, 3)) * [0.03, 0.06, 0]:
        assert zone.admits(point)
        assert not zone.admits(point - 0.15 * zone.direction)
        assert zone.beyond(point) < 0 < zone.beyond(point + 0.2 * zone.direction)
        assert zone.off_lane(point + 2 * zone.direction) == 0
        assert zone.off_lane(point + np.cross(zone.direction, [0, 0, 0.3])) > 0.15
