"""The layout of a co-design's folder."""

from pathlib import Path
from typing import Any

from mjx_insert.errors import RunError
from mjx_insert.storage import formats
from mjx_insert.storage.documents import Document
from mjx_insert.storage.files import writing
from mjx_insert.storage.folders import LOCK, claim

PARTS, REPLAY = "parts", "replay.npy"
CONTROL_ONLY, PLAIN, CODESIGN = "control_only", "plain", "codesign"  # each method has a folder
DESIGN = "design"  # holds those for the socket, since its run folders have two of the names
EARLIER = "format_1"


def read_result(folder: str | Path) -> dict[str, Any]:
    """What `optimize` returned for a folder."""
    if not formats.RESULT.exists(path := Path(folder).expanduser()):
        raise RunError(f"{folder} holds no finished co-design. Run `mjx-insert codesign` on it.")
    return formats.RESULT.read(path)


def compared(out: Path) -> dict[str, Path]:
    """The folders of the shape to beat and of the designed one."""
    methods = out / DESIGN if (out / DESIGN).is_dir() else out
    plain = PLAIN if (methods / PLAIN).is_dir() else CONTROL_ONLY
    return {PLAIN: methods / plain, CODESIGN: methods / CODESIGN}


def try_folder(method: Path, index: int) -> Path:
    """Where the metrics and checkpoints of a method's try are."""
    return method / f"try_{index + 1}" if index else method


def upgrade(out: Path, before: Document, settings: Document) -> Document | None:
    """For a folder of format 1 with the settings `before`, whose task has been redefined since.

    A finished one gives its result. The work in any other is moved into `EARLIER`, since its
    checkpoints do not fit the task, and the folder gets the new `settings`.
    """
    with claim(out, formats.CODESIGN, True, before, subject="the task"), writing(out):
        if formats.RESULT.exists(out):
            return formats.RESULT.read(out)
        for file in list(out.iterdir()):
            if file.name not in (LOCK, EARLIER, formats.CODESIGN.name):
                (out / EARLIER).mkdir(exist_ok=True)
                file.rename(out / EARLIER / file.name)
        formats.CODESIGN.write(out, settings)
    return None
