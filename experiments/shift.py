"""Run `bottling` for a simulated hour through ur_rtde, and compare its rate with the quote."""

import collections
import gc
import json
import os
import signal
import subprocess
import sys
import threading
from typing import NamedTuple

import tyro
from harness.markdown import table_header, table_line

from mjx_insert import ur
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.verdicts import read_run
from mjx_insert.insertion.quote.rate import shift_rate
from mjx_insert.ur.simulator.verdict import SimulationVerdict, judge_simulation

RATE_TOLERANCE = 0.02  # the fraction by which the rate may differ from the quote
RESET_TIME = 10.0  # s after which the operator resets a stop
REPORT_INTERVAL = 60.0  # simulated s between two lines of progress
PATIENCE = 120.0  # simulated s without a cycle, after which the shift is given up


class Shift(NamedTuple):
    """What happened in one shift."""

    workcell: Workcell
    """The cell."""
    verdict: SimulationVerdict
    """The simulator's verdict, from its true state."""
    outcome: dict[str, object]
    """The driver's document, which is empty if it printed none."""
    seconds: dict[str, float]
    """The simulated time in each of the arm's activities, from its first cycle on."""
    placed: int
    """The number of bottles that were placed in that time."""

    @property
    def rate(self) -> float:
        """The bottles placed in a minute."""
        return 60 * self.placed / max(sum(self.seconds.values()), 1e-9)


class ShiftClock:
    """A simulator's `on_tick`, which books each tick to an activity, and ends the driver's run."""

    def __init__(self, driver: subprocess.Popen[str], minutes: float) -> None:
        self._driver = driver
        self._seconds = 60 * minutes
        self._elapsed = 0
        self._last_cycle = 0
        self._is_over = False
        self._changing = False
        self.ticks = collections.Counter[str]()
        """The number of ticks in each activity."""
        self.placed = 0
        """The number of bottles that were placed within those ticks."""

    def __call__(self, simulator: ur.Simulator) -> None:
        """Book one tick. The clock starts with the first cycle."""
        if self._is_over:
            return
        if simulator.cycle:
            self._last_cycle = simulator.ticks
        if self._last_cycle:
            self._elapsed += 1
            self.ticks[self._activity(simulator)] += 1
            self.placed = simulator.world.counts.placed
            if self._elapsed % round(REPORT_INTERVAL / simulator.tick) == 0:
                self._report(simulator)
        is_stuck = (simulator.ticks - self._last_cycle) * simulator.tick > PATIENCE
        if is_stuck or self._elapsed * simulator.tick >= self._seconds:
            self._is_over = True
            self._driver.send_signal(signal.SIGINT)

    def _activity(self, simulator: ur.Simulator) -> str:
        """Return what the arm is doing. A tray change lasts until the next bottle is gripped."""
        tray = simulator.world.tray
        holds = simulator.arm.holds_bottle
        if simulator.cycle or holds:
            self._changing = False
        elif tray and not tray.filled.any():
            self._changing = True
        if not simulator.program.playing:
            return "stopped"
        if simulator.cycle:
            return "in cycles"
        if holds or not tray:
            return "waiting for a socket"
        return "changing the tray" if self._changing else "passing empty slots"

    def _report(self, simulator: ur.Simulator) -> None:
        minutes = self._elapsed * simulator.tick / 60
        world = simulator.world
        incomplete = sum(not each.complete for each in simulator.cycle_metrics)
        print(
            f"Minute {minutes:.0f}: {self.placed / minutes:.2f} bottles a minute, {incomplete} "
            f"incomplete cycles, {world.safety.touches} touches, {world.counts.resets} resets.",
            file=sys.stderr,
            flush=True,
        )


def run_shift(run: str, minutes: float, seed: int, host: str) -> Shift:
    """Simulate a line while the command `run` works on it, and return what happened."""
    simulator = ur.Simulator(read_run(run).cell, host, seed=seed, reset_s=RESET_TIME)
    command = [sys.executable, "-m", "mjx_insert", "run", run, "--robot", host, "--json"]
    documents = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver:

        def wait_for_driver() -> None:
            documents.append(driver.communicate()[0])
            simulator.interrupt.set()

        clock = ShiftClock(driver, minutes)
        simulator.on_tick = clock
        threading.Thread(target=wait_for_driver, daemon=True).start()
        try:
            score = simulator.serve()
        finally:
            driver.kill()
    seconds = {name: ticks * simulator.tick for name, ticks in clock.ticks.most_common()}
    verdict = judge_simulation(simulator, score)
    outcome = json.loads(documents[0] or "{}")
    return Shift(simulator.workcell, verdict, outcome, seconds, clock.placed)


def print_shift(shift: Shift, minutes: float) -> bool:
    """Print a shift's table and its failures, and return whether it had none."""
    verdict = shift.verdict
    safety = verdict.safety
    counts = verdict.counts
    quote = shift_rate(shift.workcell)
    miss = shift.rate / quote.bottles_per_minute - 1
    total = sum(shift.seconds.values())
    rows: dict[str, object] = {"Simulated minutes": f"{total / 60:.1f}"}
    if score := verdict.evaluation:
        assert score.complete
        rows["Complete cycles"] = f"{score.complete.count:,} of {score.episodes:,}"
        error = score.error_mm
        rows["Mean and worst error (mm)"] = f"{error.mean:.3f}, {error.worst:.2f}"
    rows |= {
        "Belt stops": verdict.belt_stops,
        "Empty slots": counts.empty_grips,
        "Tray changes": counts.tray_changes,
        "Touches": safety.touches,
        "Stops that needed a person": counts.resets,
        "Doubled bottles": safety.doubled,
        "Dropped bottles": safety.dropped,
        "Bottles a minute, reached": f"{shift.rate:.2f}",
        "Bottles a minute, quoted": f"{quote.bottles_per_minute:.2f}",
        "Standard deviation of an hour, quoted": f"{quote.hourly_std:.2f}",
        "Reached less quoted": f"{miss:+.1%}",
    }
    rows |= {f"Time {name}": f"{time / total:.1%}" for name, time in shift.seconds.items()}
    print(table_header(("Figure", "Value")))
    for row in rows.items():
        print(table_line(row))
    failures = list(verdict.failures)
    if safety.touches:
        failures.append(f"there were {safety.touches} touches")
    if score and score.complete and score.complete.count < score.episodes:
        failures.append(f"{score.episodes - score.complete.count} cycles were incomplete")
    if counts.resets:
        failures.append(f"{counts.resets} stops needed a person")
    if total < 60 * minutes - 1 or shift.outcome.get("cause") != "interrupt":
        failures.append(f"the run ended early: {shift.outcome.get('message')}")
    if abs(miss) > RATE_TOLERANCE:
        failures.append(f"the rate is {miss:+.1%} from the quote")
    print("\n" + ("FAILED: " + "; ".join(failures) if failures else "PASSED"))
    return not failures


def main(
    run: str = "bottling", minutes: float = 60, seed: int = 1, host: str = "127.0.0.1"
) -> None:
    """Print a Markdown table, and exit with 1 if the shift failed.

    Args:
        run: A run folder or a preset.
        minutes: The simulated time. The rate of much less than an hour scatters by over 2%.
        seed: Chooses the sockets, the belt's stops, the empty slots and the arm's errors.
        host: The loopback address of the simulator.
    """
    gc.freeze()
    passed = print_shift(run_shift(run, minutes, seed, host), minutes)
    times = os.times()
    print(
        f"CPU time: {times.user + times.system:.0f} s for the simulator, and "
        f"{times.children_user + times.children_system:.0f} s for the driver.",
        file=sys.stderr,
    )
    sys.exit(not passed)


if __name__ == "__main__":
    tyro.cli(main)
