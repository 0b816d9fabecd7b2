"""The cells that ship with the package: `NAME.toml`, and its trained run in `NAME/`."""

from pathlib import Path

PRESET_FOLDER = Path(__file__).parent


def preset_names() -> list[str]:
    """The names that stand for a cell, or for a run to read."""
    return sorted(file.stem for file in PRESET_FOLDER.glob("*.toml"))
