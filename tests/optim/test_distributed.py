"""A training that changes its number of devices, or loses one of its processes."""

import time
from pathlib import Path

import numpy as np
import pytest

from mjx_insert.storage import runs
from tests.optim.support import (
    HANG_SECONDS,
    fit_kernel,
    interrupt_at,
    losses,
    process_pair,
    wait_for,
    worker_command,
)
from tests.support import python

pytestmark = pytest.mark.slow


def test_a_run_begun_on_three_devices_ends_on_one_as_if_unbroken(block, unbroken, tmp_path):
    source = f"""
import pathlib, jax
from tests.optim.support import fit_kernel, interrupt_at
try:
    fit_kernel(pathlib.Path({str(tmp_path)!r}), on_progress=interrupt_at(10))
except KeyboardInterrupt:
    print(jax.local_device_count())
"""
    assert python(source, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu") == "3\n"
    assert losses(tmp_path)[0] == pytest.approx(losses(unbroken.folder)[0], rel=1e-4)
    np.testing.assert_allclose(fit_kernel(tmp_path, block), unbroken.kernel, atol=5e-3)


def fit_until_one_is_killed():
    """Resume, and at update 40 wait for the test to have killed one of the two processes."""

    def wait(row):
        while row["update"] == 40 and not Path("run/killed").exists():
            time.sleep(0.05)

    fit_kernel(Path("run"), on_progress=wait)


@pytest.mark.parametrize("victim", [1, 0])
def test_a_killed_process_ends_the_other_and_the_run_resumes_on_other_devices(
    block, unbroken, tmp_path, victim
):
    folder = tmp_path / "0" / "run"
    folder.parent.mkdir()
    with pytest.raises(KeyboardInterrupt):
        # This leaves a checkpoint that process 1 cannot see.
        fit_kernel(folder, block, on_progress=interrupt_at(10))
    command = worker_command(fit_until_one_is_killed)
    with process_pair(tmp_path, command, devices=(2 - victim, 1 + victim)) as processes:
        deadline = time.monotonic() + HANG_SECONDS
        while len(runs.read_metrics(folder)) < 4:
            assert processes[0].poll() is None, processes[0].stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        processes[victim].kill()
        processes[victim].wait()
        (folder / "killed").touch()
        survivor = wait_for(processes[1 - victim])
    assert survivor.returncode != 0
    # JAX itself may end a worker first, on losing the coordinator.
    assert "died" in survivor.stderr
    if victim == 1:
        assert (survivor.returncode, "resume option" in survivor.stderr) == (1, True)

    # Later rows drift apart, as the optimiser amplifies rounding.
    np.testing.assert_allclose(losses(folder)[:2], losses(unbroken.folder)[:2], rtol=1e-3)
    assert any((folder / runs.CHECKPOINTS / str(update)).is_dir() for update in (20, 30, 40))
    np.testing.assert_allclose(fit_kernel(folder, block), unbroken.kernel, atol=5e-3)
