"""The network's dimensions."""

import jax
import pytest

from mjx_insert.actuator.estimation.observers import RESIDUAL_COUNT
from mjx_insert.actuator.model.network import SIZES, init_weights


def test_the_papers_size_has_about_the_papers_parameters():
    weights = init_weights(SIZES["paper"], joints=5, inputs=7, residuals=RESIDUAL_COUNT, seed=0)
    count = sum(array.size for array in jax.tree.leaves(weights))
    assert count == pytest.approx(1_441_838, rel=0.25)
