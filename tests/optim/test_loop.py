"""A compiled block of updates, and the schedules of its learning rate and its batch."""

import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert.optim.fitting import Job, fit
from mjx_insert.optim.loop import Plan, initial_state, learning_rate, make_block
from mjx_insert.storage import runs
from tests.optim.support import PLAN, START, regression


def test_another_plan_reuses_the_trace_and_the_seed_decides_the_result():
    traces = []

    def counted(*arguments):
        traces.append(arguments)
        return regression(*arguments)

    block = make_block(counted, 8, 10)
    start = initial_state(START)
    plans = [PLAN, PLAN, PLAN._replace(seed=1), Plan(0, 4, 0.01)]
    first, again, other, short = (block(start, plan).state for plan in plans)
    assert len(traces) == 1
    assert (first.update, short.update) == (10, 4)
    assert (first.params["kernel"] == again.params["kernel"]).all()
    assert (first.params["kernel"] != other.params["kernel"]).any()


@pytest.mark.slow
def test_one_process_can_train_again_and_again():
    start = initial_state(START)
    for size in (1, 2):
        block = make_block(regression, 8, size)
        assert block(start, PLAN).state.update == size


def test_the_rate_warms_up_and_decays_anew_in_each_round_and_is_never_negative():
    length = 25
    updates = jnp.arange(2 * length)
    first = learning_rate(Plan(0, length, 0.2), updates)
    second = learning_rate(Plan(0, 2 * length, 0.2, round_start=length), updates)
    np.testing.assert_allclose(second[length:], first[:length])
    assert second[length] < 0.1 < second[length + 2]
    assert second[-1] < 0.001
    # A damaged checkpoint can take a run back to before its round began.
    assert second.min() > 0


@pytest.mark.slow
def test_the_batch_grows_over_its_ramp(tmp_path):
    fit([Job(tmp_path, START, PLAN._replace(batch_ramp=40))], make_block(regression, 16))
    batches = [row["batch"] for row in runs.read_metrics(tmp_path)]
    assert batches[:2] == [4, 4]
    assert 4 < batches[2] < batches[3] < 16
    assert set(batches[4:]) == {16}
