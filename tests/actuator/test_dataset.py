"""The selection of frames from long logs."""

import jax
import numpy as np

from mjx_insert.actuator.dataset import MeasuredSegment, stack_channel, subsample
from tests.actuator.support import prepare_geared


def test_a_long_log_is_sampled_all_over_and_keeps_its_contacts(geared_model, pushed):
    channels = {name: np.tile(values[:50], (1000, 1)) for name, values in pushed.items()}
    channels["force"][-500:] = 20
    channels["contact"] = channels["force"][:, :1] > 0
    (part,) = prepare_geared(geared_model, pushed).parts
    dynamics = jax.tree.map(lambda rows: np.repeat(rows[:1], 50_000, 0), part.dynamics)
    segment = part.segment._replace(time=np.arange(50_000), channels=channels)
    kept = subsample([MeasuredSegment(segment, dynamics, np.zeros((50_000, 6, 5)))], 10_000)
    assert sum(piece.frames for piece in kept) <= 10_000
    assert stack_channel(kept, "contact").sum() == 500
    assert any(10_000 < piece.segment.time[0] < 40_000 for piece in kept)
