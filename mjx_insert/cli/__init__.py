"""The `mjx-insert` command: its arguments, exit codes and process-wide settings."""

import os
import sys
from typing import NoReturn

import tyro

from mjx_insert import __version__
from mjx_insert.cli import actuator, cluster, commands, environment, robot, training
from mjx_insert.cli.options import BAD_INPUT, INTERRUPTED, MISSED
from mjx_insert.errors import InputError, MjxInsertError

_RESUMABLE = {"train", "fastest", "codesign", "fit", "adapt"}
_MAIN = (commands.init, commands.show, training.train, commands.evaluate, commands.report)
_ON_A_ROBOT = (robot.commission, robot.run, robot.simulate)
_MORE = (commands.export, training.fastest, training.codesign)
_ACTUATOR = (actuator.fit, actuator.evaluate, actuator.adapt, actuator.predict)


def _arguments() -> list[str]:
    """To the parser, `actuator fit` is one word. `actuator` alone gets the list of commands."""
    first, second, *_ = [*sys.argv[1:], "--help", "--help"]
    if first != "actuator":
        return sys.argv[1:]
    return [second] if second in ("-h", "--help") else [f"{first} {second}", *sys.argv[3:]]


def main() -> NoReturn:
    """Runs the command in `sys.argv`, and exits."""
    if sys.argv[1:] == ["--version"]:
        print(f"mjx-insert {__version__}")
        sys.exit()
    environment.collect_garbage_rarely()
    try:
        passed = tyro.extras.subcommand_cli_from_dict(
            {each.__name__: each for each in _MAIN + _ON_A_ROBOT + _MORE}
            | {f"actuator {each.__name__}": each for each in _ACTUATOR},
            args=_arguments(),
            prog="mjx-insert",
            description="Learn an insertion controller through MJX, and prove it in C MuJoCo.",
            config=(tyro.conf.FlagCreatePairsOff,),
        )
    except (MjxInsertError, OSError) as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        cluster.exit_after_failure(BAD_INPUT if isinstance(error, InputError | OSError) else MISSED)
    except KeyboardInterrupt:
        resumable = not _RESUMABLE.isdisjoint(sys.argv[1:3])
        advice = " Add --resume to the same command to continue." * resumable
        print(f"\nInterrupted.{advice}", file=sys.stderr, flush=True)
        # A normal exit would wait for XLA's compiler. Run folders survive any kind of death.
        os._exit(INTERRUPTED)
    sys.exit(0 if passed else MISSED)
