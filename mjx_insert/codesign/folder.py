"""The layout of a co-design's folder."""

from pathlib import Path
from typing import Any

from mjx_insert.errors import RunError
from mjx_insert.storage.formats import DesignResult

PARTS, REPLAY = "parts", "replay.npy"
CONTROL_ONLY, PLAIN, CODESIGN = "control_only", "plain", "codesign"  # each method has a folder
DESIGN = "design"  # holds those for the socket, since its run folders have two of the names


def read_result(folder: str | Path) -> dict[str, Any]:
    """What `optimize` returned for a folder."""
    if not DesignResult.file.exists(path := Path(folder).expanduser()):
        raise RunError(f"{folder} holds no finished co-design. Run `mjx-insert codesign` on it.")
    return DesignResult.read(path).model_dump()


def compared(out: Path) -> dict[str, Path]:
    """The folders of the shape to beat and of the designed one."""
    methods = out / DESIGN if (out / DESIGN).is_dir() else out
    plain = PLAIN if (methods / PLAIN).is_dir() else CONTROL_ONLY
    return {PLAIN: methods / plain, CODESIGN: methods / CODESIGN}


def try_folder(method: Path, index: int) -> Path:
    """Where the metrics and checkpoints of a method's try are."""
    return method / f"try_{index + 1}" if index else method
