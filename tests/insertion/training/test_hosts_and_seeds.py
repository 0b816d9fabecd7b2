"""`train` in two real processes on loopback, and `train_seeds`."""

import json
import shutil

import jax
import numpy as np
import pytest

from mjx_insert import InputError, RunError, load_controller, train, train_seeds
from mjx_insert.cell.file.reading import with_training
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.training.run_folder import lock_run, lock_seed_runs
from mjx_insert.optim.distributed import replicate
from mjx_insert.optim.loop import initial_state, make_block
from tests.optim.support import (
    PLAN,
    assert_same_losses,
    losses,
    process_pair,
    wait_for,
    worker_command,
)
from tests.support import COMMAND

pytestmark = pytest.mark.slow

TRAIN = ["train", "conveyor", "--engine", "fused", "--out", "run"]


def test_two_processes_and_two_seeds_train_as_one_does_and_only_the_first_writes(cell, tmp_path):
    command = [*COMMAND, *TRAIN, "--updates", "2", "--seeds", "4", "5"]
    # First, so that the kernels are built once.
    alone = train(cell, tmp_path / "alone", seed=5, updates=2, engine="fused")
    with process_pair(tmp_path, command) as processes:
        leader, worker = map(wait_for, processes)
    assert (leader.returncode, worker.returncode) == (1, 0), leader.stderr + worker.stderr
    assert "Engine: fused, on 2 x cpu in 2 processes" in leader.stderr
    assert leader.stdout.count("FAILED") == 2
    assert "update" not in worker.stdout + worker.stderr
    assert not any((tmp_path / "1").iterdir())

    other = tmp_path / "0" / "run" / "seed-4"
    same = tmp_path / "0" / "run" / "seed-5"
    assert_same_losses(same, tmp_path / "alone", 1e-3)
    assert losses(other)[0] != pytest.approx(losses(same)[0], rel=1e-3)
    np.testing.assert_allclose(load_controller(same).layers[0][0], alone.layers[0][0], atol=1e-4)
    assert json.loads((same / "evaluation.json").read_text())["episodes"] == 1000
    resumed = train(cell, same, resume=True)
    np.testing.assert_array_equal(resumed.layers[0][0], load_controller(same).layers[0][0])


def try_what_must_be_refused():
    first = jax.process_index() == 0
    attempts = {
        "cell": lambda: train("conveyor" if first else "static", "new"),
        "seed": lambda: train("conveyor", "new", seed=0 if first else 1),
        "engine": lambda: train("conveyor", "new", engine="mjx" if first else "fused"),
        "missing": lambda: train("conveyor" if first else "nothing.toml", "new"),
        "taken": lambda: train("conveyor", "run"),
        "program": lambda: make_block(lambda p, *_: (p.sum() * (1 + first), {}), 8, 1)(
            replicate(initial_state(np.zeros((3, 2), np.float32))), PLAN
        ),
        "finished": lambda: train("conveyor", "run", resume=True).layers[-1][0].sum(),
    }
    outcomes = {}
    for name, attempt in attempts.items():
        try:
            outcomes[name] = attempt()
        except InputError as error:
            outcomes[name] = str(error)
    print(json.dumps(outcomes))


def test_every_process_hears_of_a_refusal_and_gets_the_controller(tmp_path, run_copy):
    expected = load_controller(run_copy).layers[-1][0].sum()
    (tmp_path / "0").mkdir()
    shutil.move(run_copy, tmp_path / "0" / "run")
    with process_pair(tmp_path, worker_command(try_what_must_be_refused)) as processes:
        results = list(map(wait_for, processes))
    for result in results:
        assert result.returncode == 0, result.stderr
        outcomes = json.loads(result.stdout.splitlines()[-1])
        assert "Give every process the same cell" in outcomes["cell"]
        assert "train.seeds is [1], but [0] in process 0" in outcomes["seed"]
        assert 'train.engine is "fused", but "mjx" in process 0' in outcomes["engine"]
        assert "no such cell file" in outcomes["missing"]
        assert "already holds a run" in outcomes["taken"]
        assert "program differs" in outcomes["program"]
        assert outcomes["finished"] == expected
    assert not (tmp_path / "0" / "new").exists()


def test_a_new_seed_follows_the_runs_beside_it_and_a_refusal_writes_nothing(cell, tmp_path):
    new = tmp_path / "seed-0"
    old = tmp_path / "seed-1"
    with lock_run(old, make_workcell(with_training(cell, seed=1, updates=70)), {}, resume=False):
        pass
    with pytest.raises(RunError, match="already holds a run"):
        train_seeds(cell, tmp_path, [0, 1])
    for seeds in ([], [2, 2], [0, -1]):
        with pytest.raises(InputError, match="seed"):
            train_seeds(cell, tmp_path, seeds)
    assert list(tmp_path.iterdir()) == [old]
    with lock_seed_runs({new: 0, old: 1}, make_workcell(cell), {}, resume=True) as cells:
        assert [(each.training.seed, each.training.updates) for each in cells] == [(0, 70), (1, 70)]
