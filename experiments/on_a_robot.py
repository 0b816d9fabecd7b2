"""Try `run` and `commission` on the simulator: on `factory`, and on an arm with twice its lag."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tyro
from harness.markdown import table_header, table_line

import mjx_insert
from mjx_insert import Cell, Score, ur
from mjx_insert.cli import environment

HOST = "127.0.0.1"
TITLES = "Run", "Cycles", "Complete", "Touched", "Error (mm)", "Worst (mm)", "Stopped by"


def print_row(label: str, score: Score | None, stop: object = None) -> None:
    """Print the table's row for one run."""
    assert score
    metrics = score.figures
    errors = metrics.error_mm[metrics.seated]
    cells = [
        label,
        f"{len(metrics.seated):,}",
        f"{metrics.complete.sum():,}",
        metrics.touched.sum(),
        f"{errors.mean():.3f}" if len(errors) else "-",
        f"{errors.max():.2f}" if len(errors) else "-",
        stop or "-",
    ]
    print(table_line(cells), flush=True)


def command(*arguments: object) -> dict:
    """Run a command against the simulator, and return its JSON document."""
    words = [sys.executable, "-m", "mjx_insert", *map(str, arguments), "--robot", HOST, "--json"]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=False).stdout)


def drive(run: str | Path, arm: Cell, cycles: int, seed: int) -> tuple[Score | None, str | None]:
    """Run cycles on a simulated arm, and return the simulator's score and the cause of any stop."""
    with ur.Simulator(arm, HOST, seed=seed) as simulator:
        outcome = command("run", run, "--cycles", cycles)
    return simulator.score, outcome["cause"]


def main(cycles: int = 200, trials: int = 5, seed: int = 1) -> None:
    """Print a Markdown table, and what `commission` found. This takes about ten minutes.

    Args:
        cycles: The number of cycles in each run that is meant to pass.
        trials: How often to start the unchanged controller on the slow arm.
        seed: Chooses the episodes.
    """
    environment.collect_garbage_rarely()
    cell = mjx_insert.load_cell("factory")
    assert cell.servo
    lag = tuple(2 * end for end in cell.servo.lag_ms)
    slow = cell.model_copy(update={"servo": cell.servo.model_copy(update={"lag_ms": lag})})
    print(table_header(TITLES))
    print_row("`evaluate factory`", mjx_insert.evaluate("factory", seed=seed))
    print_row("`run factory`", *drive("factory", cell, cycles, seed))
    for trial in range(trials):
        print_row("`run factory`, twice the lag", *drive("factory", slow, cycles, seed + trial))
    with tempfile.TemporaryDirectory() as name:
        measured = Path(name) / "measured.toml"
        run = Path(name) / "run"
        with ur.Simulator(slow, HOST, seed=seed + trials):
            found = command("commission", "factory", "--out", measured)["measured"]
        mjx_insert.train(measured, run, engine="auto")
        mjx_insert.evaluate(run)
        print_row("Commissioned and retrained, twice the lag", *drive(run, slow, cycles, seed))
    both = np.add(found["servo"]["lag_ms"], found["imperfections"]["delay_ms"]).round(1)
    truth = np.add(lag, cell.imperfections.delay_ms or 0)
    print(f"\nLag plus delay: {both} ms were written, and the truth is {truth}.\n{found}")


if __name__ == "__main__":
    tyro.cli(main)
