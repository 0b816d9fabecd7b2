"""Force labels, the force sensor and payloads."""

import json

import jax
import numpy as np
import pytest
from actuators import geared, real, recordings

from mjx_insert import InputError, actuator
from mjx_insert.actuator import labels
from mjx_insert.actuator.dataset import Measured, column, spread_evenly
from mjx_insert.actuator.estimation.payload import carrying
from mjx_insert.actuator.estimation.prediction import readings
from mjx_insert.actuator.training import scoring
from tests.support import FIXTURES, SHARED, cli

# It was fitted on free motion alone, with no payload.
MODEL = FIXTURES / "actuator_format_2" / "ur10e.npz"
FRAMES = 1000


def as_log(channels):
    return recordings.as_log("log", geared.STEP, channels, effort_unit="A")


@pytest.fixture(scope="module")
def model():
    return actuator.load_model(MODEL)


@pytest.fixture(scope="module")
def pushed():
    """Three pushes of a second, and the channels of an arm that is given them."""
    time, force = geared.STEP * np.arange(FRAMES)[:, None], 0.0
    for middle, push in (2, [40, 0, 10]), (4.2, [-10, 50, 0]), (6.4, [0, -20, -45]):
        force += np.cos(np.pi * np.clip((time - middle) / 1.2, -0.5, 0.5)).round(9) ** 2 * push
    return geared.record(FRAMES, 40, force=force) | {"force": force}


@pytest.fixture(scope="module")
def loaded_logs():
    """False contacts come in bursts, as the arm breaks away, so their share takes several logs."""
    free = {"force": np.zeros((FRAMES, 3))}
    return [geared.record(FRAMES, seed, payload=6.0) | free for seed in (41, 42, 43)]


def test_a_model_of_free_motion_senses_pushes_and_streams_what_it_scores(model, pushed):
    parts = scoring.measure_logs(model, [as_log(pushed)])
    force, logit = scoring.sensed_force(model, None, parts)
    assert abs(force - pushed["force"]).mean() < 0.45 * abs(pushed["force"]).mean()
    assert (logit > 0)[~pushed["force"].any(1)].mean() < 0.02
    np.testing.assert_allclose(readings(model, parts)["force"], force, atol=0.01)


@pytest.mark.parametrize(("late", "noise"), [(0, 0.0), (7, 0.05), (15, 0.3)])
def test_the_delay_and_the_noise_of_labels_are_found(model, pushed, late, noise):
    sensed = np.random.default_rng(late).normal(np.roll(pushed["force"], late, 0), noise)
    found = scoring.label_logs(model, [as_log(pushed | {"force": sensed})], labels.Labelling())
    assert found.delays_ms["log"] == pytest.approx(8 * late, abs=8)
    contact, size = column(found.parts, "contact")[:, 0], np.linalg.norm(pushed["force"], axis=1)
    assert contact[size == 0].mean() < 0.02
    assert contact[size > 5].all()


@pytest.mark.parametrize("push", [0, 0.1])
def test_noise_is_no_contact_however_weak_the_pushes_are(pushed, push):
    sensed = np.random.default_rng(0).normal(push * pushed["force"], 0.3)
    least = labels.contact_threshold([sensed, 0 * sensed])
    assert labels.touching(sensed, least)[~pushed["force"].any(1)].mean() < 0.01
    assert least < 2


def test_a_sensor_that_is_logged_less_often_gives_the_same_labels(model, pushed):
    sparse = np.where(np.arange(FRAMES)[:, None] % 3, np.nan, pushed["force"])
    sparse[-100:] = np.nan
    found = column(scoring.measure_logs(model, [as_log(pushed | {"force": sparse})]), "force")
    np.testing.assert_allclose(found[:-103], pushed["force"][:-103], atol=0.2)
    assert np.isnan(found[-99:]).all()


def test_a_long_log_is_sampled_all_over_and_keeps_its_contacts(model, pushed):
    long = {name: np.tile(x[:50], (1000, 1)) for name, x in pushed.items()}
    long["force"][-500:] = 20
    (part,) = scoring.measure_logs(model, [as_log(pushed)])
    rigid = jax.tree.map(lambda x: np.repeat(x[:1], 50_000, 0), part.rigid)
    channels = long | {"contact": long["force"][:, :1] > 0}
    segment = part.segment._replace(time=np.arange(50_000), channels=channels)
    kept = spread_evenly([Measured(segment, rigid, np.zeros((50_000, 6, 5)))], 10_000)
    assert sum(len(each.inputs) for each in kept) <= 10_000
    assert column(kept, "contact").sum() == 500
    assert any(10_000 < each.segment.time[0] < 40_000 for each in kept)


def test_options_replace_what_would_be_found(model, pushed):
    found = scoring.label_logs(model, [as_log(pushed)], labels.Labelling(30.0, 80.0))
    np.testing.assert_allclose(column(found.parts, "force")[:-10], pushed["force"][10:], atol=1e-4)
    contacts = (np.linalg.norm(pushed["force"], axis=1) > 30).sum()
    assert column(found.parts, "contact").sum() == contacts


def test_a_payload_is_a_force_unless_the_stream_is_told_of_it(model, loaded_logs):
    loaded = loaded_logs[0]
    frames = [dict(zip(loaded, row, strict=True)) for row in zip(*loaded.values(), strict=True)]
    untold, told = actuator.Stream(model), actuator.Stream(model, (6.0, *geared.PAYLOAD_CENTER))
    forces, moving = np.array([untold(**x).force for x in frames]), abs(loaded["velocity"]).max(1)
    np.testing.assert_allclose(np.median(forces[moving > 0.1], 0), [0, 0, -6 * 9.81], atol=12)
    # The log begins at rest, where friction holds some of the weight.
    assert (moving[:200] < 0.03).all()
    assert np.median(forces[:200, 2]) < -20
    read = [told(**frame) for frame in frames]
    carried = carrying(model, (6.0, *geared.PAYLOAD_CENTER))
    expected = readings(carried, scoring.measure_logs(carried, [*map(as_log, loaded_logs)]))
    for name in ("torque", "contact"):
        streamed = [getattr(each, name) for each in read]
        np.testing.assert_allclose(streamed, expected[name][:FRAMES], atol=1e-3)
    assert np.mean(expected["contact"] > 0.5) < 0.02


def test_evaluate_takes_a_payload_and_scores_the_robots_own_estimate(tmp_path, model, loaded_logs):
    files = [tmp_path / f"{index}.csv" for index in range(len(loaded_logs))]
    for file, channels in zip(files, loaded_logs, strict=True):
        recordings.write_log(file, geared.STEP, channels)
    names = {"position": "q", "velocity": "qd", "effort": "tau", "temperature": "temp"}
    units = zip(names.items(), ("rad", "rad/s", "A", "C"), strict=True)
    lines = [f'{name} = {{columns = "{title}#", unit = "{unit}"}}' for (name, title), unit in units]
    lines += [
        f'{x} = {{columns = ["fx", "fy", "fz"], unit = "N"}}' for x in ("force", "force_estimate")
    ]
    (columns := tmp_path / "map.toml").write_text(
        "\n".join(['time = {columns = "t", unit = "s"}', *lines])
    )
    options = "--columns", columns, "--report", tmp_path / "report.html", "--json"
    told = cli(
        "actuator", "evaluate", MODEL, *files, "--payload", 6, *geared.PAYLOAD_CENTER, *options
    )
    told, untold = json.loads(told.stdout), actuator.evaluate(model, files, columns=columns)
    assert told["pose_error_deg"] < untold["pose_error_deg"] / 5
    assert told["pose_error_deg"] < told["baseline_pose_error_deg"]
    assert told["false_contacts"] < 0.02 < 0.5 < untold["false_contacts"]
    assert told["baselines_force_error_n"]["robot"] == 0


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"payload": -1}, "0 to 1,000 kg"),
        ({"payload": (1, 0, 0, 100)}, "in metres"),
        ({"payload": (1, 2)}, "x, y and z"),
        ({"payload": "heavy"}, "Give a mass"),
        ({"payload": float("nan")}, "Give a mass"),
        ({"contact_n": -1}, "0 N or more"),
        ({"force_delay_ms": float("nan")}, "1,000 ms"),
    ],
)
def test_bad_options_are_refused_before_a_log_is_read(model, option, message):
    with pytest.raises(InputError, match=message):
        actuator.evaluate(model, "absent.csv", **option)


def test_scores_are_computed_at_full_precision(model, pushed, monkeypatch):
    seen, replay = [], scoring.make_replay(model, "auto")

    def watched(*arguments):
        seen.append(jax.config.jax_default_matmul_precision)
        return replay(*arguments)

    monkeypatch.setattr(scoring, "make_replay", lambda *_: watched)
    actuator.evaluate(model, as_log(pushed))
    assert set(seen) == {"highest"}


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real logs are not beside the checkout")
def test_a_real_push_run_is_sensed_better_than_by_any_baseline(tmp_path):
    names = "push_still_z", "push_still_a", "push_moving", *real.FREE
    unseen, *logs = (SHARED / "logs" / "ur5_kufieta" / f"{name}.csv" for name in names)
    model = actuator.fit(logs, "ur5", tmp_path, columns=real.UR5_COLUMNS, updates=10)
    result = actuator.evaluate(model, unseen, columns=real.UR5_COLUMNS)
    assert result["baselines_force_error_n"].keys() == {"linear", "friction", "momentum", "robot"}
    assert result["force_error_n"] < 0.85 * result["baseline_force_error_n"]
