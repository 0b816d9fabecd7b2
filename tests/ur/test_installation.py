"""The validation of the wiring."""

import pytest

from mjx_insert import InputError
from mjx_insert.ur.installation import Installation


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("gain", 50),
        ("camera", "camera"),
        ("counts_per_mm", 0),
        ("gripper_output", 1),
        ("encoder", "a,b"),
        ("encoder", "output_int_register_12"),
        ("encoder", "input_int_register_20"),
    ],
)
def test_wiring_that_cannot_work_is_refused_by_its_name(name, value):
    with pytest.raises(InputError, match=name):
        Installation(**{name: value})
