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


def keep_compilation_cache() -> None:
    """Lets the next training of the same cell skip XLA's compile, whatever its seed or length."""
    import jax

    with writing(Path(f"{SCRATCH}*")):  # or a full disk would surface inside some later import
        tempfile.gettempdir()
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    folder = cache_folder() / "jax"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        display.note(f"Not caching compiled code in {folder}: {error.strerror}.")
    else:
        jax.config.update("jax_compilation_cache_dir", str(folder))


def share_cores_if_mjx(engine: str) -> None:
    """Shows JAX two cores as two devices. XLA runs MJX's many tiny operations mostly on one."""
    import jax

    from mjx_insert.codegen.build import compiler_problem

    flags = os.environ.get("XLA_FLAGS", "")
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in flags
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not chosen and cores > 1 and (engine == "mjx" or (engine == "auto" and compiler_problem())):
        jax.config.update("jax_num_cpu_devices", 2)
