"""Time the robot loop of `run` through ur_rtde, against a simulator that does not wait for it."""

import json
import subprocess
import sys

import tyro
from machine import describe_machine
from runner import table

COMMAND = [sys.executable, "-m", "mjx_insert"]
COLUMNS = {
    "cycles": ("Cycles", "d"),
    "complete": ("Complete", "d"),
    "ticks": ("Ticks", ",d"),
    "median_us": ("Median (µs)", ",d"),
    "p90_us": ("p90 (µs)", ",d"),
    "p99_us": ("p99 (µs)", ",d"),
    "worst_us": ("Worst (µs)", ",d"),
    "late_share": ("Late ticks", ".2%"),
    "cause": ("Stopped by", ""),
}


def measure(cycles: int, late_ms: float, host: str) -> dict:
    """Run `factory` once in real time, and return the table's row for it."""
    simulate = [*COMMAND, "simulate", "factory", "--host", host, "--clock", "real", "--json"]
    run = [*COMMAND, "run", "factory", "--robot", host, "--cycles", str(cycles), "--json"]
    with subprocess.Popen(simulate, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as simulator:
        try:
            said = simulator.stderr.readline() if simulator.stderr else b""
            if b"listening" not in said:
                sys.exit(said.decode())
            ran = subprocess.run([*run, "--late-ms", str(late_ms)], stdout=subprocess.PIPE)
        finally:
            simulator.terminate()
        printed, _ = simulator.communicate()
    outcome = json.loads(ran.stdout)
    score = json.loads(printed)
    return outcome | outcome["loop"] | {"complete": score.get("complete", {"count": 0})["count"]}


def main(cycles: int = 30, repeats: int = 3, late_ms: float = 8.0) -> None:
    """Print a Markdown table, with a row for each repeat. Run nothing beside it.

    Args:
        cycles: The number of cycles in each repeat. One takes about two seconds.
        repeats: How many runs to make.
        late_ms: The lateness at which `run` stops. Raise it on a machine that stalls.
    """
    rows = [measure(cycles, late_ms, "127.0.0.1") for _ in range(repeats)]
    print(describe_machine(), table(rows, COLUMNS), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
