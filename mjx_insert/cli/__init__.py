"""The `mjx-insert` command: its arguments, its display, its exit codes and process-wide settings.

Each command is a function whose docstring is its help, and which returns whether its result passed.
Commands import the library late, so that help and bad input are answered at once.
"""

import os
import sys
from collections.abc import Callable
from typing import NoReturn

import tyro

from mjx_insert import __version__
from mjx_insert.cli import actuator, cluster, codesign, environment, insertion, quote, robot
from mjx_insert.cli.options import ExitCode
from mjx_insert.errors import InputError, MjxInsertError

_COMMANDS: dict[str, Callable[..., bool]] = {
    "init": insertion.init,
    "show": quote.show,
    "layout": quote.layout,
    "train": insertion.train,
    "evaluate": insertion.evaluate,
    "report": insertion.report,
    "commission": robot.commission,
    "run": robot.run,
    "simulate": robot.simulate,
    "export": insertion.export,
    "fastest": insertion.fastest,
    "codesign": codesign.codesign,
    "actuator fit": actuator.fit,
    "actuator evaluate": actuator.evaluate,
    "actuator adapt": actuator.adapt,
    "actuator predict": actuator.predict,
}
_RESUMABLE = {"train", "fastest", "codesign", "actuator fit", "actuator adapt"}


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit."""
    arguments = _join_actuator_command(sys.argv[1:])
    if arguments == ["--version"]:
        print(f"mjx-insert {__version__}")
        sys.exit()
    environment.collect_garbage_rarely()
    try:
        passed = tyro.extras.subcommand_cli_from_dict(
            _COMMANDS,
            args=arguments,
            prog="mjx-insert",
            description=(
                "Learn a controller that sets bottles into moving sockets through MJX, and prove "
                "it in C MuJoCo. To begin: mjx-insert show bottling"
            ),
            config=(tyro.conf.FlagCreatePairsOff,),
        )
    except (MjxInsertError, OSError) as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        bad_input = isinstance(error, InputError | OSError)
        cluster.exit_after_failure(ExitCode.BAD_INPUT if bad_input else ExitCode.FAILED)
    except KeyboardInterrupt:
        message = "Interrupted."
        if arguments and arguments[0] in _RESUMABLE:
            message += " Add --resume to the same command to continue."
        print(f"\n{message}", file=sys.stderr, flush=True)
        # A normal exit would wait for XLA's compiler. A run folder stays valid however the process
        # ends.
        os._exit(ExitCode.INTERRUPTED)
    sys.exit(ExitCode.PASSED if passed else ExitCode.FAILED)


def _join_actuator_command(arguments: list[str]) -> list[str]:
    """Return the arguments with `actuator` and its subcommand joined, as the parser needs.

    `actuator` alone becomes `--help`, which lists the commands.
    """
    match arguments:
        case ["actuator"] | ["actuator", "-h" | "--help", *_]:
            return ["--help"]
        case ["actuator", command, *rest]:
            return [f"actuator {command}", *rest]
        case _:
            return arguments
