"""Each row of `PARAMETERS` takes effect in all the code that derives from that table."""

import jax
import numpy as np
import pytest

from mjx_insert import load_controller
from mjx_insert.cell import randomization
from mjx_insert.cell.episodes import make_episode, sample_starts
from mjx_insert.cell.file.settings import ImperfectionsTable
from mjx_insert.cell.randomization import (
    OPTIONAL_START_PARAMETERS,
    PARAMETERS,
    Distribution,
    Disturbances,
    Imperfections,
)
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation import advice, sweeps
from mjx_insert.insertion.evaluation.corners import corner_samples
from mjx_insert.insertion.evaluation.scoring import score_workcell
from mjx_insert.insertion.plant.disturbances import (
    disturbance_samples,
    make_disturbances,
    nominal_disturbances,
)
from mjx_insert.insertion.report import assumptions
from mjx_insert.insertion.task.sampling import draw_samples
from tests.support import variant

COUNT = 400
IMPERFECTIONS = [each for each in PARAMETERS if each.table == "imperfections"]
COMMON = [each for each in PARAMETERS if each not in OPTIONAL_START_PARAMETERS]
DRAWN = [each for each in COMMON if each.law]
SWEPT = [each for each in COMMON if each.sweep and each.name != "delay_steps"]


def for_each(parameters):
    return pytest.mark.parametrize("parameter", parameters, ids=lambda each: each.name)


@pytest.fixture(scope="module")
def full(factory):
    """Return the preset `factory`, with a nonzero value for each imperfection that it lacks."""
    lacking = {
        each.short_key: each.sweep.usual / 10
        for each in IMPERFECTIONS
        if each.law and not getattr(factory.imperfections, each.short_key)
    }
    return variant(factory, imperfections=lacking)


@pytest.fixture(scope="module")
def picking(bottling):
    """Return a cell in which every optional parameter has an effect in every episode."""
    return variant(bottling, conveyor={"stop_chance": 1})


@pytest.fixture(scope="module")
def scoring_samples(full):
    drawn = [disturbance_samples(full, 0, index) for index in range(COUNT)]
    return sample_starts(full, COUNT, 0) | jax.tree.map(lambda *each: np.array(each), *drawn)


@pytest.fixture(scope="module")
def training_samples(full):
    keys = jax.random.split(jax.random.key(0), 4000)
    samples, _ = jax.jit(jax.vmap(lambda key: draw_samples(full, key)))(keys)
    return jax.device_get(samples)


def test_the_table_has_a_row_for_each_key_and_each_field():
    assert {each.short_key for each in IMPERFECTIONS} == set(ImperfectionsTable.model_fields)
    assert {each.name for each in IMPERFECTIONS} == set(Imperfections._fields)
    scaled = {each.name for each in DRAWN if each.law.scale}
    assert scaled == set(Disturbances._fields) - {"misfit", "neighbours"}
    assert all(each.sweep for each in IMPERFECTIONS)


def test_no_two_samples_share_a_stream(scoring_samples, picking):
    names = {*scoring_samples, *sample_starts(picking, 1, 0), "hard_case", "state_noise"}
    assert len(set(map(randomization.stream_id, names))) == len(names)


@for_each(DRAWN)
def test_each_sample_changes_the_episode_or_its_disturbances(full, scoring_samples, parameter):
    def numbers(samples):
        drawn = make_episode(full, samples), make_disturbances(full, samples)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(drawn)])

    first = {name: values[0] for name, values in scoring_samples.items()}
    for variate in parameter.variates(full):
        others = (first | {variate.name: each} for each in scoring_samples[variate.name][1:6])
        assert any((numbers(each) != numbers(first)).any() for each in others)


@pytest.mark.slow
@for_each(DRAWN)
def test_each_sample_has_its_distribution_in_training_scoring_and_the_corners(
    full, scoring_samples, training_samples, parameter
):
    reach = randomization.OVERREACH
    uniform = 1 / np.sqrt(3)
    cosine = reach / np.sqrt(2)
    root_mean_squares = {
        Distribution.START: (cosine, uniform, reach),
        Distribution.RANGE: (cosine, uniform, 1),
        Distribution.PHASE: (cosine, uniform, reach * uniform),
        Distribution.DIRECTION: (uniform, uniform, uniform),
        Distribution.NORMAL: (1, 1, 1),
    }
    sources = training_samples, scoring_samples, corner_samples(full)
    for name, distribution, shape in parameter.variates(full):
        for samples, expected in zip(sources, root_mean_squares[distribution], strict=True):
            values = samples[name]
            noise = 1 / np.sqrt(values.size)
            assert values.shape[1:] == shape
            assert abs(values.mean()) < 4 * noise * expected
            assert np.sqrt(np.mean(values**2)) == pytest.approx(expected, rel=2.5 * noise)


@pytest.mark.slow
def test_a_parameter_that_is_left_out_changes_no_others_samples(full):
    fewer = variant(full.cell, imperfections={"torque_gain": 0, "joint_speed_noise_deg_s": 0})
    sources = (
        lambda workcell: disturbance_samples(workcell, 3, 5),
        lambda workcell: jax.jit(lambda key: draw_samples(workcell, key)[0])(jax.random.key(1)),
        corner_samples,
    )
    for source in sources:
        expected = source(full)
        found = source(fewer)
        assert expected.keys() - found.keys() == {"torque_gain", "joint_speed_noise"}
        for name, values in found.items():
            np.testing.assert_allclose(values, expected[name], atol=1e-6)


@pytest.mark.slow
@for_each(SWEPT)
def test_each_parameter_can_be_swept_and_changes_the_score(full, parameter):
    assert parameter.short_key in sweeps.quantities_of(full)
    short = full.cell.model_copy(update={"cycle": None})
    errors = []
    for value in (parameter.sweep.usual, 2 * parameter.sweep.usual):
        workcell = make_workcell(sweeps._with_value(short, parameter.short_key, value))
        score = score_workcell(workcell, load_controller("factory"), episodes=1, threads=1)
        errors.append(score.figures.error_mm.item())
    assert errors[0] != errors[1]


@for_each([each for each in DRAWN if each.law.distribution is not Distribution.NORMAL])
def test_the_advice_names_each_end_of_each_range(full, scoring_samples, parameter):
    if parameter.name == "shutter":  # whose sample is a phase, which has no ends
        assert parameter.ends is None
        return
    samples = scoring_samples[parameter.name].reshape(COUNT, -1)[:, 0]
    part = full.arm.joint_names[0] if "joints" in parameter.law.shape else "x"
    for words, order in zip(parameter.ends, (samples, -samples), strict=True):
        assert advice._common_ends(full, 0, np.argsort(order)[:30])[0] == words.format(part)


@for_each(OPTIONAL_START_PARAMETERS)
def test_each_optional_sample_changes_the_episode_only_in_a_cell_that_has_it(
    full, picking, parameter
):
    def numbers(samples):
        return np.hstack([np.ravel(x) for x in jax.tree.leaves(make_episode(picking, samples))])

    drawn = sample_starts(picking, 6, 0)
    first = {name: values[0] for name, values in drawn.items()}
    for name, _, _ in parameter.variates(picking):
        assert any((numbers(first | {name: each}) != numbers(first)).any() for each in drawn[name])
        assert name not in sample_starts(full, 1, 0)


@for_each([each for each in OPTIONAL_START_PARAMETERS if each.ends])
def test_the_advice_names_each_end_of_each_optional_range(picking, parameter):
    samples = sample_starts(picking, COUNT, 0)[parameter.name].reshape(COUNT, -1)[:, -1]
    for words, order in zip(parameter.ends, (samples, -samples), strict=True):
        assert advice._common_ends(picking, 0, np.argsort(order)[:30])[0] == words.format("y")


@for_each([each for each in IMPERFECTIONS if each.law])
def test_the_report_states_each_imperfection(full, parameter):
    assert parameter.report_row or parameter.report_column
    if parameter.report_row:
        label, _ = parameter.report_row
        assert dict(assumptions.imperfection_table(full))[label] != "no error"


def test_the_nominal_disturbances_have_no_offset_and_no_noise(full):
    nominal = nominal_disturbances(full)
    for errors in (nominal.grasp_offset, nominal.target_offset, nominal.target_noise):
        assert not errors.any()
    assert nominal.delay == pytest.approx(np.mean(full.delay))
    np.testing.assert_array_equal(nominal.torque_gain, 1)
