"""The C compiler and its cache of kernels."""

import subprocess
import sys

import pytest

from mjx_insert import fuse
from mjx_insert.codegen.compiler import compiler_problem
from tests.support import python

PROGRAM = "import mjx_insert; print(mjx_insert.fuse(lambda x: x * x + 1)(3.0))"


@pytest.mark.slow
def test_racing_builds_and_a_damaged_cache_give_one_good_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    racers = [
        subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE) for _ in range(3)
    ]
    assert [racer.communicate()[0] for racer in racers] == [b"10.0\n"] * 3
    [kernel] = (tmp_path / "mjx-insert" / "kernels").iterdir()
    built = kernel.stat().st_mtime_ns
    assert python(PROGRAM) == "10.0\n"
    assert kernel.stat().st_mtime_ns == built
    kernel.write_bytes(kernel.read_bytes()[:5000])
    assert python(PROGRAM) == "10.0\n"


@pytest.mark.slow
def test_another_compiler_or_cpu_gets_another_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for compiler in ("cc", "cc -DANOTHER_FEATURE"):
        monkeypatch.setenv("CC", compiler)
        assert fuse(lambda x: 7 * x)(3.0) == 21
    assert len(list((tmp_path / "mjx-insert" / "kernels").iterdir())) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert fuse(lambda x: 9 * x)(3.0) == 27


@pytest.mark.parametrize(
    ("compiler", "message"),
    [("no-such-cc", "No C compiler"), ("false", "failed"), ("cc -lno-such-library", "failed")],
)
def test_a_missing_or_broken_compiler_is_named(monkeypatch, compiler, message):
    monkeypatch.setenv("CC", compiler)
    assert message in compiler_problem()
