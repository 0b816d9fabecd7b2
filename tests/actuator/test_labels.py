"""The delay, the noise and the gaps of force labels."""

import numpy as np
import pytest

from mjx_insert.actuator.dataset import stack_channel
from mjx_insert.actuator.labels import LabelOptions, contact_threshold, is_contact
from tests.actuator.support import GEARED_FRAMES, prepare_geared


@pytest.mark.parametrize(("delay_frames", "noise"), [(0, 0.0), (7, 0.05), (15, 0.3)])
def test_the_delay_and_the_noise_of_labels_are_found(geared_model, pushed, delay_frames, noise):
    late = np.roll(pushed["force"], delay_frames, 0)
    sensed = np.random.default_rng(delay_frames).normal(late, noise)
    labelled = prepare_geared(geared_model, pushed | {"force": sensed})
    assert labelled.delays_ms["log"] == pytest.approx(8 * delay_frames, abs=8)
    contact = stack_channel(labelled.parts, "contact")[:, 0]
    size = np.linalg.norm(pushed["force"], axis=1)
    assert contact[size == 0].mean() < 0.02
    assert contact[size > 5].all()


@pytest.mark.parametrize("push", [0, 0.1])
def test_noise_is_no_contact_however_weak_the_pushes_are(pushed, push):
    sensed = np.random.default_rng(0).normal(push * pushed["force"], 0.3)
    threshold = contact_threshold([sensed, 0 * sensed])
    assert is_contact(sensed, threshold)[~pushed["force"].any(1)].mean() < 0.01
    assert threshold < 2


def test_a_sensor_that_is_logged_less_often_gives_the_same_labels(geared_model, pushed):
    sparse = np.where(np.arange(GEARED_FRAMES)[:, None] % 3, np.nan, pushed["force"])
    sparse[-100:] = np.nan
    filled = stack_channel(prepare_geared(geared_model, pushed | {"force": sparse}).parts, "force")
    np.testing.assert_allclose(filled[:-103], pushed["force"][:-103], atol=0.2)
    assert np.isnan(filled[-99:]).all()


def test_options_replace_what_would_be_found(geared_model, pushed):
    options = LabelOptions(contact_n=30.0, force_delay_ms=80.0)
    parts = prepare_geared(geared_model, pushed, options).parts
    np.testing.assert_allclose(stack_channel(parts, "force")[:-10], pushed["force"][10:], atol=1e-4)
    contacts = (np.linalg.norm(pushed["force"], axis=1) > 30).sum()
    assert stack_channel(parts, "contact").sum() == contacts
