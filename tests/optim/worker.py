"""One process of a pair: `python -m tests.optim.worker MODULE FUNCTION FLAGS...`.

It joins the other process as the command does, and then calls the function.
"""

import importlib
import sys

import tyro

from mjx_insert import MjxInsertError
from mjx_insert.cli.cluster import Flags, exit_after_failure, join, read_launch

if __name__ == "__main__":
    _, module, function, *flags = sys.argv
    join(read_launch(tyro.cli(Flags, args=flags)))
    try:
        getattr(importlib.import_module(module), function)()
    except MjxInsertError as error:
        print(error, file=sys.stderr, flush=True)
        exit_after_failure(1)
