"""The layout of a co-design's folder."""

from pathlib import Path
from typing import Any

from mjx_insert.errors import RunError
from mjx_insert.storage import formats

PARTS, REPLAY = "parts", "replay.npy"
METHODS = CONTROL_ONLY, CODESIGN = "control_only", "codesign"  # each has a folder


def read_result(folder: str | Path) -> dict[str, Any]:
    """What `optimize` returned for a folder."""
    if not formats.RESULT.exists(path := Path(folder).expanduser()):
        raise RunError(f"{folder} holds no finished co-design. Run `mjx-insert codesign` on it.")
    return formats.RESULT.read(path)
