"""The current version of every stored format, and the name and migration of each JSON file.

A change that an earlier reader would misread needs a new version here, a migration and a fixture.
This module does not import pydantic, which would add a quarter to the time of `load_controller`.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mjx_insert.errors import RunError
from mjx_insert.storage import migrations
from mjx_insert.storage.files import RESTORE, reading
from mjx_insert.storage.sources import JsonObject

# The keys of the three TOML formats are declared with their ranges, where the files are read.
CELL_FORMAT = 1
LEAD_IN_FORMAT = 1
MAP_FORMAT = 1
EXPORT_FORMAT = 2
# A controller with a tray has another interface, so its exports have a version of their own.
TRAY_EXPORT_FORMAT = 3
CONTROLLER_FORMAT = 3
MODEL_FORMAT = 2


@dataclass(frozen=True)
class JsonFormat:
    """A versioned JSON file in a folder. Its keys are those of a model in `formats`."""

    name: str
    """Name of the file in its folder."""
    version: int
    """Version that this release writes, under the key "format"."""
    migrate: Callable[[JsonObject, Path], JsonObject] | None = None
    """Function that converts the content of any version, given the file's folder."""
    remedy: str = RESTORE
    """Advice for a damaged file."""

    def exists(self, folder: Path) -> bool:
        """Return whether the folder has this file, damaged or not."""
        return (folder / self.name).is_file()

    def load(self, file: Path) -> JsonObject:
        """Return a file's content in the current version, without checking its keys.

        Raises:
            RunError: if the file is missing, damaged or from a later release.
        """
        with reading(file, self.remedy):
            content = json.loads(file.read_bytes())
            check_version(file, content["format"], self.version)
            if self.migrate is not None:
                content = self.migrate(content, file.parent)
            return content | {"format": self.version}


def check_version(file: Path, found: int, current: int) -> None:
    """Raise `RunError` for a file from a later release. Call it inside `reading`."""
    if found > current:
        raise RunError(
            f"{file} has format {found}, and this release reads format {current}. "
            "Upgrade mjx-insert."
        )
    if found < 1:
        raise ValueError("there is no such version")


_SCORE_AGAIN = "Score it again with `mjx-insert evaluate`."
_SWEEP_AGAIN = "Delete it, and sweep again."
_RESUME_DESIGN = "Resume the co-design that wrote it, which writes it again."

RUN = JsonFormat("run.json", 2, migrations.migrate_run)
ROUNDS = JsonFormat("rounds.json", 2, migrations.migrate_rounds)
SEARCH = JsonFormat("search.json", 2, migrations.migrate_search)
EVALUATION = JsonFormat("evaluation.json", 2, remedy=_SCORE_AGAIN)
SWEEP = JsonFormat("sweeps/{quantity}.json", 2, migrations.migrate_sweep, _SWEEP_AGAIN)
CODESIGN = JsonFormat("codesign.json", 3, migrations.migrate_design)
RESULT = JsonFormat("result.json", 2, migrations.migrate_design_result, _RESUME_DESIGN)
SOLUTION = JsonFormat("solution.json", 2, migrations.migrate_solution, _RESUME_DESIGN)
FAMILY = JsonFormat("family.json", 1, remedy=_RESUME_DESIGN)
FORCES = JsonFormat("forces.json", 1, remedy=_RESUME_DESIGN)
FIT = JsonFormat("fit.json", 3, migrations.migrate_fit)
VALIDATION = JsonFormat("validation.json", 1)
MINIMIZE = JsonFormat("minimize.json", 2, migrations.migrate_minimize)
