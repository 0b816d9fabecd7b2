"""The arguments that several commands share, with their help, and the exit codes."""

import enum
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg


class ExitCode(enum.IntEnum):
    """The status with which a command exits."""

    PASSED = 0
    FAILED = 1
    """The result fails its cell's tolerances, training failed, or the arm had to stop."""
    BAD_INPUT = 2
    INTERRUPTED = 130


_PRESETS = "or a preset: bottling (the whole job), factory, conveyor, line, static or tight."

CellName = Annotated[str, arg(metavar="CELL", help=f"A TOML file, {_PRESETS}")]
RunName = Annotated[str, arg(metavar="RUN", help=f"A run folder, {_PRESETS}")]
Folder = Annotated[Path, arg(metavar="DIR")]
File = Annotated[Path | None, arg(metavar="FILE")]
Count = Annotated[int | None, arg(metavar="N")]
Engine = Annotated[
    Literal["auto", "mjx", "fused"],
    arg(help="What computes the physics. auto is fused where that can run, and else mjx."),
]
TrainingEngine = Annotated[
    Literal["auto", "mjx", "fused", "cuda"],
    arg(help="What computes the physics. auto is fused where that can run. cuda is experimental."),
]
Resume = Annotated[bool, arg(help="Continue the work in --out, or begin if there is none.")]
Json = Annotated[bool, arg(help="Print one JSON document, and nothing else.")]
