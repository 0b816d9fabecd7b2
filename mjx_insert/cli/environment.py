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

from mjx_insert.cli import display
from mjx_insert.storage.files import SCRATCH, cache_folder, writing

_SMALL_UPDATE = 128  # episodes in a batch, and units in a layer
_DRAWING_CACHES = {"MPLCONFIGDIR": "matplotlib", "MESA_SHADER_CACHE_DIR": "mesa"}


def collect_garbage_rarely() -> None:
    """Make garbage collections rare: each visits millions of objects from imports and tracing."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Python would visit them all again on its way out


def prepare(renders: bool = False, logs: bool = True) -> None:
    """Import MuJoCo without OpenGL, and set up the process for a command.

    Args:
        renders: whether the command draws images. Matplotlib's and Mesa's caches then go in the
            package's cache folder.
        logs: whether to print the library's log messages.
    """
    # A broken `MUJOCO_GL` would fail the import, and only the renderer's process needs OpenGL.
    backend = os.environ.get("MUJOCO_GL", "")
    os.environ["MUJOCO_GL"] = "disable"
    importlib.import_module("mujoco")
    os.environ["MUJOCO_GL"] = backend
    if logs:
        display.show_library_log()
    if renders:
        for variable, name in _DRAWING_CACHES.items():
            folder = cache_folder() / name
            with contextlib.suppress(OSError):  # both libraries cope without a cache
                folder.mkdir(parents=True, exist_ok=True)
                os.environ.setdefault(variable, str(folder))


def start_workers(trains: bool = False) -> None:
    """Fork the processes that score on all cores. Call it after `prepare`, and before JAX runs.

    Args:
        trains: whether the command trains. A worker then checks the cell with SciPy's solvers, and
            MJX imports those into this process in any case, so they are imported once, before the
            fork.
    """
    from mjx_insert.insertion.evaluation import scoring, workers  # noqa: F401 (workers inherit it)

    if trains:
        importlib.import_module("scipy.optimize")
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    stack.enter_context(workers.worker_processes())


def limit_xla_threads(engine: str, size: int) -> None:
    """Give XLA one thread if the fused engine trains on small arrays. Call it before JAX runs.

    For so small an update, XLA's threads cost more than they give, and compete with the threads of
    the fused kernel.

    Args:
        engine: the engine that the user chose.
        size: the larger of the episodes in a batch and the units in the widest layer.
    """
    if size <= _SMALL_UPDATE and _resolve_engine(engine) == "fused":
        os.environ.setdefault("PJRT_NPROC", "1")


def keep_compilation_cache() -> None:
    """Turn on JAX's persistent compilation cache, in the package's cache folder.

    The next training of the same cell then skips XLA's compile, whatever its seed or length.
    """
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


def use_two_devices_if_mjx(engine: str) -> None:
    """Give JAX two CPU devices if MJX trains, unless the user has set the number of devices.

    On a single device, XLA runs MJX's many tiny operations mostly on one core.
    """
    import jax

    set_in_jax = jax.config.values["jax_num_cpu_devices"] > 0
    set_in_xla = "device_count" in os.environ.get("XLA_FLAGS", "")
    if set_in_jax or set_in_xla:
        return
    if _usable_cores() > 1 and _resolve_engine(engine) == "mjx":
        jax.config.update("jax_num_cpu_devices", 2)


def _resolve_engine(engine: str) -> str:
    """Return the engine that will train, as far as can be told before JAX runs."""
    from mjx_insert.codegen.compiler import compiler_problem

    if engine != "auto":
        return engine
    return "mjx" if compiler_problem() else "fused"


def _usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
