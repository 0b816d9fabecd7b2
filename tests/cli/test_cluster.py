"""The flags by which the processes of one training find each other."""

import socket

import pytest

from mjx_insert import InputError
from mjx_insert.cli.cluster import Flags, Launch, read_launch
from tests.optim.support import free_address
from tests.support import cli

TRAIN = ["train", "conveyor", "--engine", "fused", "--out", "run"]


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
    ("nodes", "first"),
    [
        ("gpu[07-09,12],big1", "gpu07"),
        ("a,b[1-2]", "a"),
        ("node3", "node3"),
        ("r[1,3]n[2]", "r1n2"),
        ("gpu[07-09]-ib", "gpu07-ib"),
    ],
)
def test_slurm_gives_what_the_flags_leave_open(nodes, first, monkeypatch):
    step = {"STEP_NODELIST": nodes, "STEP_NUM_TASKS": "4", "PROCID": "3", "JOB_ID": "1230042"}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert read_launch(Flags(slurm=True)) == Launch(first, 20042, 4, 3, 300)
    assert read_launch(Flags("other:7000", slurm=True)) == Launch("other", 7000, 4, 3, 300)
    assert read_launch(Flags()) is None


@pytest.mark.slow
def test_a_launch_that_cannot_start_ends_with_a_message(tmp_path):
    def launch(address, index):
        flags = ["--processes", 2, "--process-id", index, "--join-timeout", 1]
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
