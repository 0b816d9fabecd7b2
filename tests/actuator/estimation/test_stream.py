"""A stream senses forces and payloads, and gives what training and scoring compute."""

import numpy as np
import pytest
from actuators import geared
from actuators.recordings import split_frames

from mjx_insert import InputError, actuator
from mjx_insert.actuator.dataset import stack_channel
from mjx_insert.actuator.estimation.payload import with_payload
from mjx_insert.actuator.prediction import stream_segments
from mjx_insert.actuator.preparation import prepare_logs
from mjx_insert.actuator.training.force import estimated_forces
from mjx_insert.actuator.training.replay import Predictor
from tests.actuator.support import FORMAT_1, GEARED_FRAMES, geared_log, prepare_geared


@pytest.mark.slow
def test_the_force_head_senses_force_and_streams_what_training_computed(five_joint_logs):
    model = actuator.load_model(FORMAT_1 / "five.npz")
    parts = prepare_logs(model, five_joint_logs).parts
    streamed = stream_segments(model, parts)["force"]
    batched, _ = estimated_forces(model, Predictor(model), parts)
    np.testing.assert_allclose(streamed, batched, atol=0.01)
    labels = stack_channel(parts, "force")
    assert abs(streamed - labels).mean() < 0.3 * abs(labels).mean()

    stream = actuator.Stream(model)
    frame = split_frames(five_joint_logs[0].channels)[0]
    with pytest.raises(InputError, match="5 finite numbers"):
        stream(**frame | {"effort": [np.nan] * 5})
    np.testing.assert_array_equal(stream(**frame).force, streamed[0])


def test_a_model_of_free_motion_senses_pushes_and_streams_what_it_scores(geared_model, pushed):
    parts = prepare_geared(geared_model, pushed).parts
    forces, logits = estimated_forces(geared_model, None, parts)
    assert abs(forces - pushed["force"]).mean() < 0.45 * abs(pushed["force"]).mean()
    assert (logits > 0)[~pushed["force"].any(1)].mean() < 0.02
    np.testing.assert_allclose(stream_segments(geared_model, parts)["force"], forces, atol=0.01)


@pytest.mark.slow
def test_a_payload_is_a_force_unless_the_stream_is_told_of_it(geared_model, loaded):
    payload = (6.0, *geared.PAYLOAD_CENTER)
    frames = split_frames(loaded[0])
    speeds = abs(loaded[0]["velocity"]).max(1)
    untold = actuator.Stream(geared_model)
    forces = np.array([untold(**frame).force for frame in frames])
    np.testing.assert_allclose(np.median(forces[speeds > 0.1], 0), [0, 0, -6 * 9.81], atol=12)
    # The log begins at rest, where friction holds some of the weight.
    assert (speeds[:200] < 0.03).all()
    assert np.median(forces[:200, 2]) < -20

    told = actuator.Stream(geared_model, payload)
    readings = [told(**frame) for frame in frames]
    carrying = with_payload(geared_model, payload)
    parts = prepare_logs(carrying, [geared_log(channels) for channels in loaded]).parts
    expected = stream_segments(carrying, parts)
    for name in ("torque", "contact"):
        streamed = [getattr(reading, name) for reading in readings]
        np.testing.assert_allclose(streamed, expected[name][:GEARED_FRAMES], atol=1e-3)
    assert np.mean(expected["contact"] > 0.5) < 0.02
