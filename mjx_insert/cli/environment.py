"""Process-wide settings. The command line may change these, and the library never does."""

import contextlib
import importlib
import os
from pathlib import Path

from mjx_insert.cli import display


def import_mujoco_without_opengl() -> None:
    """A broken `MUJOCO_GL` would fail the import, and only the renderer's process needs it."""
    chosen, os.environ["MUJOCO_GL"] = os.environ.get("MUJOCO_GL", ""), "disable"
    importlib.import_module("mujoco")
    os.environ["MUJOCO_GL"] = chosen


def cache_folder() -> Path:
    """Where every cache of this package lives."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mjx-insert"


def keep_drawing_caches() -> None:
    """Puts matplotlib's font list and Mesa's shaders with our other caches."""
    for variable, name in (("MPLCONFIGDIR", "matplotlib"), ("MESA_SHADER_CACHE_DIR", "mesa")):
        with contextlib.suppress(OSError):  # both cope without a cache
            (cache_folder() / name).mkdir(parents=True, exist_ok=True)
            os.environ.setdefault(variable, str(cache_folder() / name))


def keep_compilation_cache() -> None:
    """Lets the next training of the same cell skip XLA's compile, whatever its seed or length."""
    import jax

    folder = cache_folder() / "jax"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        display.note(f"Not caching compiled code in {folder}: {error.strerror}.")
    else:
        jax.config.update("jax_compilation_cache_dir", str(folder))
