"""The file of a fitted model."""

import dataclasses
import io

import jax
import numpy as np
import pytest

from mjx_insert import actuator
from mjx_insert.actuator.model.fitted import from_bytes, to_bytes
from mjx_insert.actuator.model.table import TableTop
from tests.actuator.support import FORMAT_2


def arrays_of(model):
    return jax.tree.leaves((model.motor, model.baselines, model.sensor, model.uncertainty))


@pytest.mark.parametrize("name", ["ur10e", "ur5e_torque", "ur5e_position"])
def test_a_stored_model_is_written_again_as_it_was_read(name):
    file = FORMAT_2 / f"{name}.npz"
    model = actuator.load_model(file)
    content = to_bytes(model)
    again = from_bytes(content, file)
    assert again.compensated == (name == "ur5e_position")
    assert sum(array.size for array in arrays_of(model)) > 10_000
    for stored, read in zip(arrays_of(model), arrays_of(again), strict=True):
        np.testing.assert_array_equal(stored, read)
    with np.load(file) as original:
        assert set(np.load(io.BytesIO(content))) == set(original)


def test_a_table_is_stored_under_the_name_of_its_drive():
    file = FORMAT_2 / "ur5e_position.npz"
    model = actuator.load_model(file)
    motor = model.motor._replace(table=TableTop(np.array(-0.25), np.array(500.0)))
    baseline = model.baselines["friction"]._replace(table=TableTop(np.array(0.5), np.array(2.0)))
    content = to_bytes(dataclasses.replace(model, motor=motor, baselines={"friction": baseline}))
    stored = np.load(io.BytesIO(content))
    assert stored["motor.drive.table.height"] == -0.25
    assert stored["baselines.friction.table.stiffness"] == 2
    again = from_bytes(content, file)
    assert again.motor.table == (-0.25, 500)
    assert again.baselines["friction"].table == (0.5, 2)
