"""The CUDA kernel of an episode: its arithmetic on CPU threads, and its compilation by nvcc."""

import ctypes
import dataclasses
import functools
import subprocess

import jax
import jax.numpy as jnp
import pytest

import mjx_insert
from mjx_insert import EngineError
from mjx_insert.codegen.episode import cuda
from mjx_insert.codegen.episode.gradient import fuse_gradient
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.training.train import task_objective
from mjx_insert.physics.engines import EngineChoice
from tests.codegen.support import (
    assert_agree,
    insertion_problem,
    recurrent_problem,
    through_jax,
    through_kernel,
)
from tests.support import FIXTURES


def compile_for_cpu_threads(folder, source):
    """Compile CUDA as C++, against a stand-in for its runtime."""
    library = folder / "kernel.so"
    flags = ["-std=c++20", "-O0", "-w", "-shared", "-fPIC", "-pthread"]
    includes = [f"-I{jax.ffi.include_dir()}", "-include", FIXTURES / "warp_on_cpu.h"]
    command = ["c++", *flags, *includes, "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    return ctypes.CDLL(library)


@pytest.fixture
def emulated_cuda(tmp_path, monkeypatch):
    # XLA refuses a second handler under one name, and the name is a hash of the source.
    source_of = cuda.cuda_source
    monkeypatch.setattr(cuda, "cuda_source", lambda code: f"// {tmp_path}\n{source_of(code)}")
    compile_source = functools.partial(compile_for_cpu_threads, tmp_path)
    return cuda.CUDA._replace(build=functools.partial(cuda.build_kernel, compile_source, "cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("tape_floats", [cuda.MAX_TAPE_FLOATS, 1], ids=["side by side", "in turns"])
def test_the_arithmetic_of_the_cuda_kernel_on_several_warps(
    emulated_cuda, monkeypatch, tape_floats
):
    monkeypatch.setattr(cuda, "MAX_TAPE_FLOATS", tape_floats)
    problem = recurrent_problem(0, 37)
    weights = jnp.linspace(0.1, 1, 70)
    found = through_kernel(problem, weights, emulated_cuda)
    assert_agree(found, through_jax(problem, weights), 1e-4)


@pytest.mark.slow
def test_the_cuda_kernel_of_an_episode_agrees_with_the_cpu_s(emulated_cuda):
    problem = insertion_problem("conveyor")
    weights = jnp.full(4, 0.25)
    found = through_kernel(problem, weights, emulated_cuda)
    assert_agree(found, through_kernel(problem, weights), 1e-3)


@pytest.mark.slow
def test_nvcc_compiles_the_kernel_of_an_episode(workcell):
    if cuda.find_nvcc() is None:
        pytest.skip("there is no nvcc")
    problem = insertion_problem("conveyor")
    task = dataclasses.replace(make_task(workcell), choice=EngineChoice("fused", "", cuda=True))
    libraries = []

    def build(bytecode, _output_count):
        libraries.append(cuda.compile_with_nvcc(cuda.cuda_source(bytecode), "9.0"))

    backend = cuda.CUDA._replace(build=build)
    fuse_gradient(task_objective(task, {}), problem.params, problem.conditions, backend)
    assert libraries[0].handler


def test_cuda_is_refused_by_name_without_a_gpu(cell, tmp_path):
    if jax.default_backend() != "cpu":
        pytest.skip("there is a GPU")
    with pytest.raises(EngineError, match="no NVIDIA GPU"):
        mjx_insert.train(cell, tmp_path / "run", engine="cuda")
    assert not (tmp_path / "run").exists()
