"""The `init` subcommand."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import tyro

from mjx_insert.cli import display
from mjx_insert.errors import InputError


def init(file: Annotated[Path, tyro.conf.arg(metavar="FILE")] = Path("cell.toml"), /) -> bool:
    """Write a commented cell file to start from. It trains as it is.

    Args:
        file: The file to write. One that exists is left alone.
    """
    example, file = resources.files("mjx_insert.cell") / "example.toml", file.expanduser()
    if file.exists() or file.is_symlink():
        kind = "is a folder" if file.is_dir() else "exists already"
        raise InputError(f"{file} {kind}. Give init the name of a new file, such as my-cell.toml.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write(example.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Give another file.") from None
    print(f"Wrote {file}")
    display.note(f"Edit it, then look at it: mjx-insert show {display.quote(file)}")
    return True
