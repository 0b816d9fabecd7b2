"""The layout of a co-design's folder."""

from pathlib import Path
from typing import Any

from mjx_insert import runs
from mjx_insert.errors import RunError

CODESIGN_FORMAT = 1

MANIFEST, RESULT, PARTS = "codesign.json", "result.json", "parts"
METHODS = ("control_only", "codesign")  # each has a folder
SOLUTION, REPLAY = "solution.json", "replay.npy"


def read_result(folder: str | Path) -> dict[str, Any]:
    """What `optimize` returned for a folder."""
    file = Path(folder).expanduser() / RESULT
    if not file.is_file():
        raise RunError(
            f"{folder} holds no finished co-design. Run `mjx-insert codesign` to its end."
        )
    return runs.read_versioned(file, CODESIGN_FORMAT)
