"""Training in two real processes on loopback, and several seeds in one program."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert import InputError, RunError, load_controller, train, train_seeds
from mjx_insert.cell.reading import with_training
from mjx_insert.cli.cluster import Flags, Launch, read_launch
from mjx_insert.insertion.training.folder import claim_run, claim_seeds
from mjx_insert.optim import fitting
from mjx_insert.optim.loop import initial_state, make_block
from mjx_insert.optim.processes import replicate
from mjx_insert.storage import runs
from tests.optim.test_fitting import PLAN, losses, regression
from tests.support import COMMAND, ROOT, cli

NO_HANG = 300  # s
TRAIN = ["train", "conveyor", "--engine", "fused", "--out", "run"]

# Joins as the command does, and runs a function of this file.
PROGRAM = """
import sys, tyro
from mjx_insert import MjxInsertError
from mjx_insert.cli import cluster
cluster.join(cluster.read_launch(tyro.cli(cluster.Flags, args=sys.argv[2:])))
from tests.optim import test_scale
try:
    getattr(test_scale, sys.argv[1])()
except MjxInsertError as error:
    print(error, file=sys.stderr, flush=True)
    cluster.exit_after_failure(1)
"""


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextlib.contextmanager
def pair(folder, command, devices=(1, 1)):
    """Two processes, which work in `folder/0` and `folder/1` as if on two hosts."""
    flags = ["--coordinator", free_address(), "--processes", "2", "--process-id"]
    path = str(ROOT)
    with contextlib.ExitStack() as stack:
        started = []
        for index, count in enumerate(devices):
            (folder / str(index)).mkdir(exist_ok=True)
            variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}
            process = subprocess.Popen(
                [*command, *flags, str(index)],
                cwd=folder / str(index),
                env=os.environ | variables | {"PYTHONPATH": path},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield started


def finish(process):
    stdout, stderr = process.communicate(timeout=NO_HANG)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def program(function):
    return [sys.executable, "-c", PROGRAM, function.__name__]


def fit(folders, plans, on_progress=None):
    jobs = []
    for folder, plan in zip(folders, plans, strict=True):
        folder.mkdir(exist_ok=True)
        jobs.append(fitting.Job(folder, {"kernel": jnp.zeros((3, 2))}, plan))
    return [
        params["kernel"] for params in fitting.fit(jobs, make_block(regression, 8), on_progress)
    ]


def assert_same_losses(folder, other, tolerance):
    np.testing.assert_allclose(losses(folder), losses(other), rtol=tolerance, atol=1e-5)


def test_two_processes_and_two_seeds_train_as_one_does_and_only_the_first_writes(cell, tmp_path):
    command = [*COMMAND, *TRAIN, "--updates", "2", "--seeds", "4", "5"]
    # First, so that the kernels are built once.
    alone = train(cell, tmp_path / "alone", seed=5, updates=2, engine="fused")
    with pair(tmp_path, command) as processes:
        leader, worker = map(finish, processes)
    assert (leader.returncode, worker.returncode) == (1, 0), leader.stderr + worker.stderr
    assert "Engine: fused, on 2 x cpu in 2 processes" in leader.stderr
    assert leader.stdout.count("FAILED") == 2
    assert "update" not in worker.stdout + worker.stderr
    assert not any((tmp_path / "1").iterdir())

    other, same = (tmp_path / "0" / "run" / f"seed-{seed}" for seed in (4, 5))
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
    with pair(tmp_path, program(try_what_must_be_refused)) as processes:
        results = list(map(finish, processes))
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


def fit_until_told():
    """Resumes, and at update 40 waits for the test to have killed one of the two."""

    def wait(row):
        while row["update"] == 40 and not Path("run/killed").exists():
            time.sleep(0.05)

    fit([Path("run")], [PLAN], wait)


@pytest.mark.parametrize("victim", [1, 0])
def test_a_killed_process_ends_the_other_and_the_run_resumes_on_other_devices(tmp_path, victim):
    def stop(row):
        raise KeyboardInterrupt

    folder = tmp_path / "0" / "run"
    folder.parent.mkdir()
    with pytest.raises(KeyboardInterrupt):
        fit([folder], [PLAN], stop)  # a checkpoint at update 10, which process 1 cannot see
    with pair(tmp_path, program(fit_until_told), devices=(2 - victim, 1 + victim)) as processes:
        deadline = time.monotonic() + NO_HANG
        while len(runs.read_metrics(folder)) < 4:
            assert processes[0].poll() is None, processes[0].stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        processes[victim].kill()
        processes[victim].wait()
        (folder / "killed").touch()
        survivor = finish(processes[1 - victim])
    assert survivor.returncode != 0
    # JAX itself may end a worker first, on losing the coordinator.
    assert "died" in survivor.stderr
    if victim == 1:
        assert (survivor.returncode, "--resume" in survivor.stderr) == (1, True)

    (unbroken,) = fit([tmp_path / "unbroken"], [PLAN])
    # Later rows drift apart, as the optimiser amplifies rounding.
    np.testing.assert_allclose(losses(folder)[:2], losses(tmp_path / "unbroken")[:2], rtol=1e-3)
    assert any((folder / runs.CHECKPOINTS / str(update)).is_dir() for update in (20, 30, 40))
    np.testing.assert_allclose(fit([folder], [PLAN])[0], unbroken, atol=5e-3)


def test_seeds_resume_together_from_different_checkpoints_and_match_single_runs(tmp_path):
    def stop(row):
        raise KeyboardInterrupt

    plans = [PLAN._replace(seed=seed, updates=14) for seed in range(3)]
    together, alone = ([tmp_path / f"{kind}-{seed}" for seed in range(3)] for kind in "ta")
    expected = [fit([folder], [plan])[0] for folder, plan in zip(alone, plans, strict=True)]
    with pytest.raises(KeyboardInterrupt):
        fit(together[1:2], plans[1:2], stop)
    shutil.copytree(alone[2], together[2])  # so they start at updates 0, 10 and 14
    np.testing.assert_allclose(fit(together, plans), expected, atol=1e-3)
    for folder, single in zip(together, alone, strict=True):
        assert_same_losses(folder, single, 1e-2)
    np.testing.assert_allclose(fit(together[:1], plans[:1])[0], expected[0], atol=1e-3)


def test_a_new_seed_follows_the_runs_beside_it_and_a_refusal_writes_nothing(cell, tmp_path):
    new, old = tmp_path / "seed-0", tmp_path / "seed-1"
    with claim_run(old, with_training(cell, seed=1, updates=70), {}, resume=False):
        pass
    with pytest.raises(RunError, match="already holds a run"):
        train_seeds(cell, tmp_path, [0, 1])
    for seeds in ([], [2, 2], [0, -1]):
        with pytest.raises(InputError, match="seed"):
            train_seeds(cell, tmp_path, seeds)
    assert list(tmp_path.iterdir()) == [old]
    with claim_seeds({new: 0, old: 1}, cell, {}, resume=True) as cells:
        assert [(each.training.seed, each.training.updates) for each in cells] == [(0, 70), (1, 70)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (Flags(processes=2), "Give all of"),
        (Flags("127.0.0.1", 2, 0), "HOST:PORT"),
        (Flags("127.0.0.1:70000", 2, 0), "HOST:PORT"),
        (Flags("127.0.0.1:7000", 0, 0), "--processes must"),
        (Flags("127.0.0.1:7000", 2, 2), "0 to 1, not 2"),
        (Flags("127.0.0.1:7000", 2, 0, join_timeout=0), "--join-timeout"),
        (Flags(slurm=True), "srun"),
    ],
)
def test_bad_flags_are_named(flags, message, monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    with pytest.raises(InputError, match=message):
        read_launch(flags)


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu[07-09,12],big1", "gpu07"), ("a,b[1-2]", "a"), ("r[1,3]n[2]", "r1n2")]
)
def test_slurm_gives_what_the_flags_leave_open(nodes, first, monkeypatch):
    step = {"STEP_NODELIST": nodes, "STEP_NUM_TASKS": "4", "PROCID": "3", "JOB_ID": "1230042"}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert read_launch(Flags(slurm=True)) == Launch(first, 20042, 4, 3, 300)
    assert read_launch(Flags("other:7000", slurm=True)) == Launch("other", 7000, 4, 3, 300)
    assert read_launch(Flags()) is None


def test_a_launch_that_cannot_start_ends_with_a_message(tmp_path):
    def launch(address, index):
        flags = "--processes", 2, "--process-id", index, "--join-timeout", 1
        return cli(*TRAIN, "--coordinator", address, *flags, cwd=tmp_path)

    with socket.create_server(("127.0.0.1", 0)) as server:
        taken = launch(f"127.0.0.1:{server.getsockname()[1]}", 0)
    outcomes = [
        (taken, 2, "Cannot listen"),
        (launch(free_address(), 0), 1, "did not all reach"),
        (cli(*TRAIN, "--processes", 2, cwd=tmp_path), 2, "Give all of"),
        (cli(*TRAIN, "--seed", 1, "--seeds", 2, 3, cwd=tmp_path), 2, "not both"),
    ]
    for result, code, message in outcomes:
        assert (result.returncode, result.stdout) == (code, "")
        assert message in result.stderr.splitlines()[-1]
    assert not any(tmp_path.iterdir())
