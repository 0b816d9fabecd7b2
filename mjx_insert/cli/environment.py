"""Process-wide settings. The command line may change these, and the library never does."""

import atexit
import contextlib
import gc
import importlib
import os
import sys
import tempfile
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

from mjx_insert.cli import display
from mjx_insert.storage.files import SCRATCH, cache_folder, writing

SMALL = 128  # episodes in a batch, and units in a layer
_MESHES = "mujoco.mjx._src.mesh"


def collect_garbage_rarely() -> None:
    """Importing and tracing make millions of lasting objects, which each full collection visits."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Python would visit them all again on its way out


def prepare(draws: bool = False, speaks: bool = True) -> None:
    """Imports MuJoCo, and sets up a command that `draws` pictures or `speaks` of its progress."""
    # A broken `MUJOCO_GL` would fail the import, and only the renderer's process needs OpenGL.
    chosen, os.environ["MUJOCO_GL"] = os.environ.get("MUJOCO_GL", ""), "disable"
    importlib.import_module("mujoco")
    os.environ["MUJOCO_GL"] = chosen
    if speaks:
        display.show_library_log()
    caches = {"MPLCONFIGDIR": "matplotlib", "MESA_SHADER_CACHE_DIR": "mesa"} if draws else {}
    for variable, name in caches.items():
        with contextlib.suppress(OSError):  # both cope without a cache
            (cache_folder() / name).mkdir(parents=True, exist_ok=True)
            os.environ.setdefault(variable, str(cache_folder() / name))


def score_on_all_cores() -> None:
    """Call it after `prepare`, and before JAX is imported."""
    from mjx_insert.insertion.evaluation import scoring, workers  # noqa: F401 (workers inherit it)

    atexit.register((stack := contextlib.ExitStack()).close)
    stack.enter_context(workers.worker_processes())


def prepare_to_train(small: bool) -> None:
    """Shortens the start of a training, and a `small` fused one. Call it before JAX is imported."""
    from mjx_insert.insertion.evaluation.workers import POOL

    if workers := POOL.get():  # a core is idle while this process imports JAX
        workers.errands.submit(_import_solvers)
    # Training has no mesh, and MJX's module for them imports trimesh and most of SciPy.
    sys.modules.setdefault(_MESHES, _Deferred(_MESHES))
    # For so small an update, XLA's threads cost more than they give, and crowd the kernel's own.
    if small:
        os.environ.setdefault("PJRT_NPROC", "1")


def _import_solvers() -> None:
    importlib.import_module("scipy.optimize")


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def keep_compilation_cache() -> None:
    """Lets the next training of the same cell skip XLA's compile, whatever its seed or length."""
    import jax

    with writing(Path(f"{SCRATCH}*")):  # or a full disk would surface inside some later import
        tempfile.gettempdir()
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    jax.config.update("jax_traceback_in_locations_limit", 0)  # which only a profiler reads
    folder = cache_folder() / "jax"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        display.note(f"Not caching compiled code in {folder}: {error.strerror}.")
    else:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def share_cores_if_mjx(engine: str) -> None:
    """Shows JAX two cores as two devices. XLA runs MJX's many tiny operations mostly on one."""
    import jax

    from mjx_insert.codegen.compiler import compiler_problem

    flags = os.environ.get("XLA_FLAGS", "")
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in flags
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not chosen and cores > 1 and (engine == "mjx" or (engine == "auto" and compiler_problem())):
        jax.config.update("jax_num_cpu_devices", 2)
