"""An update that cannot fit in memory is refused before any work."""

import jax.numpy as jnp
import pytest

import mjx_insert
from mjx_insert import InputError
from mjx_insert.cell.file.reading import cell_to_toml
from mjx_insert.optim import memory
from mjx_insert.optim.loop import Plan, initial_state, make_block
from tests.support import changed, cli


@pytest.mark.slow
@pytest.mark.parametrize("start", [mjx_insert.train, mjx_insert.fastest])
def test_a_batch_and_a_width_that_cannot_fit_are_refused_at_once(
    cell, tmp_path, monkeypatch, start
):
    monkeypatch.setattr(memory, "host_memory", lambda: 16e9)
    large = changed(cell, training={"batch": 65_536, "hidden_units": [2048] * 8})
    # XLA plans 14.3 GB for this update.
    with pytest.raises(InputError, match=r"about 1[45]\.\d GB.*8\.0 GB.*training\.batch"):
        start(large, tmp_path / "run")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_the_command_counts_every_seed_against_the_memory(cell, tmp_path):
    large = changed(cell, training={"batch": 65_536, "hidden_units": [2048]})
    (tmp_path / "cell.toml").write_text(cell_to_toml(large))
    result = cli("train", "cell.toml", "--out", "run", "--seeds", *range(1000), cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "fewer seeds" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_any_objective_is_refused_by_what_xla_plans_for_it(monkeypatch):
    def objective(weights, *_):
        return jnp.sin(jnp.sin(weights @ weights) @ weights).sum(), {}

    monkeypatch.setattr(memory, "host_memory", lambda: 1e6)
    block = make_block(objective, 1, advice="Take less.")
    with pytest.raises(InputError, match=r"GB of memory.*Take less"):
        block(initial_state(jnp.ones((500, 500))), Plan(0, 1, 1))
