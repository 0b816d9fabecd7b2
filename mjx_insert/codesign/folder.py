"""The layout of a co-design's folder, and its result."""

import os
from pathlib import Path

from mjx_insert.errors import RunError
from mjx_insert.storage.formats import DesignResult
from mjx_insert.storage.sources import JsonObject

PARTS = "parts"
"""The folder of the STL files."""

REPLAY = "replay.npy"
"""The file that holds the joint positions of one episode, replayed in C MuJoCo."""

# The three methods, each of which has a folder of that name. They optimise the control of the
# starting design, the control of the best plain (baseline) shape, and shape and control together.
CONTROL_ONLY = "control_only"
PLAIN = "plain"
CODESIGN = "codesign"

DESIGN = "design"
"""The subfolder that holds the methods' folders in the task `socket`.

In that task, the top-level `control_only/` and `codesign/` are the arm's two run folders.
"""


def read_result(folder: str | os.PathLike[str]) -> JsonObject:
    """Return the result of a finished co-design, as `optimize` returned it.

    Args:
        folder: The folder that `optimize` wrote.

    Raises:
        RunError: If the folder holds no finished co-design.
    """
    path = Path(folder).expanduser()
    if not DesignResult.file.exists(path):
        raise RunError(f"{folder} holds no finished co-design. Run `mjx-insert codesign` on it.")
    return DesignResult.read(path).model_dump()


def compared_folders(out: Path) -> dict[str, Path]:
    """Return the folders of the baseline and the designed shape, keyed `PLAIN` and `CODESIGN`."""
    methods = out / DESIGN if (out / DESIGN).is_dir() else out
    baseline = PLAIN if (methods / PLAIN).is_dir() else CONTROL_ONLY
    return {PLAIN: methods / baseline, CODESIGN: methods / CODESIGN}


def try_folder(method_folder: Path, index: int) -> Path:
    """Return the folder of the metrics and checkpoints of a method's try, counted from 0."""
    return method_folder / f"try_{index + 1}" if index else method_folder
