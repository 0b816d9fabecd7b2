"""The cells that ship with the package."""

from pathlib import Path

PRESET_FOLDER = Path(__file__).parent
"""Folder that holds each preset's cell as `NAME.toml`, and its trained run in `NAME/`."""


def preset_names() -> list[str]:
    """Return the presets' names in order. Each can stand for a cell, or for a run to read."""
    return sorted(file.stem for file in PRESET_FOLDER.glob("*.toml"))
