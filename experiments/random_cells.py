"""Train seeded random cells with default settings, to see whether training works the first time.

The script prints the table of docs/results.md, and resumes where it stopped if it is run again.
"""

import math
import re
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tomlkit
import tyro
from harness.jobs import Store, run_all, stored, write_results
from harness.markdown import figure, table, text

import mjx_insert
from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.checks.time_optimal import minimum_time
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.storage import runs

RESULTS = Path(__file__).parent / "results" / "random_cells.json"
PUBLISHED_SEEDS = range(30)
"""The seeds whose results are stored in `RESULTS`."""
KINDS = ("tall bottle", "heavy bottle", "long reach", "guard", "near the bound")
"""The difficulties, which the seeds take in turn."""


class ArmScale(NamedTuple):
    """An arm's proportions, and how often it is drawn."""

    size: float
    """The arm's size as a multiple of a UR5e's."""
    payload_kg: float
    """The arm's rated payload."""
    drive: float
    """The factor on a UR5e's rotor inertias and gear stiffnesses."""
    probability: float
    """The probability that a cell has this arm."""


ARMS = {
    "ur5e": ArmScale(size=1.0, payload_kg=5.0, drive=1.0, probability=0.6),
    "ur10e": ArmScale(size=1.4, payload_kg=12.5, drive=3.0, probability=0.25),
    "ur3e": ArmScale(size=0.6, payload_kg=3.0, drive=0.3, probability=0.15),
}


class RandomCell:
    """The preset `factory`, with its arm, product, line and times drawn anew from a seed.

    The order of the draws fixes which cell a seed gives, and so the stored results.

    Attributes:
        kind: The cell's difficulty, one of `KINDS`.
        tables: The contents of the cell's TOML file.
    """

    def __init__(self, seed: int) -> None:
        self.kind = KINDS[seed % len(KINDS)]
        self.tables = tomllib.loads(find_cell("factory").read_text())
        self._random = np.random.default_rng([seed, 12])
        arm = self._draw_arm()
        width_mm = self._draw_product(arm)
        self._draw_line(arm)
        self._place_socket(arm, width_mm)
        self._draw_times()

    def describe(self) -> str:
        """Return the arm's model, its interface and the bottle's shape."""
        robot = self.tables["robot"]
        sides = self.tables["bottle"].get("size_mm")
        if sides is None:
            shape = "round"
        elif len(set(sides)) == 1:
            shape = "square"
        else:
            shape = "oval"
        return f"{robot['model']}, {robot['interface']}, {shape}"

    def describe_times(self) -> str:
        """Return the time in ms to insert and, in a cell with a cycle, the time to return."""
        times = [10 * self.tables["motion"]["steps"]]
        if "cycle" in self.tables:
            times.append(self.tables["cycle"]["return_ms"])
        return " + ".join(f"{time:g}" for time in times)

    def _uniform(self, low: float, high: float) -> float:
        """Draw a number, rounded to the three significant digits that a user might write."""
        return float(f"{self._random.uniform(low, high):.3g}")

    def _draw_arm(self) -> ArmScale:
        """Draw the arm, its servo, its interface and whether it returns home."""
        uniform = self._uniform
        probabilities = [arm.probability for arm in ARMS.values()]
        model = str(self._random.choice(list(ARMS), p=probabilities))
        arm = ARMS[model]
        robot = self.tables["robot"]
        robot["model"] = model
        robot["home_deg"] = [round(uniform(-45, 0)), -90, 80, -80, -90, 0]
        robot["start_noise_deg"] = uniform(1, 3)
        for key in ("armature_kg_m2", "stiffness_nm_rad"):
            robot[key] = [round(arm.drive * uniform(0.7, 1.3) * each, 2) for each in robot[key]]
        lag = uniform(15, 45)
        self.tables["servo"] = {"lag_ms": [lag, round(1.4 * lag)], "bandwidth_hz": uniform(9, 16)}
        self.tables["imperfections"]["delay_ms"] = [2, uniform(6, 20)]
        if self._random.random() < 0.25:
            robot["interface"] = "torque"
            del self.tables["servo"]
        if self._random.random() < 0.25:
            del self.tables["cycle"]
        return arm

    def _draw_product(self, arm: ArmScale) -> float:
        """Draw the bottle and the tool, and return the bottle's larger width in mm."""
        uniform = self._uniform
        tall = self.kind == "tall bottle"
        heavy = self.kind == "heavy bottle"
        height = uniform(200, 300) * arm.size**0.5 if tall else uniform(70, 150)
        mass = uniform(0.25, 0.6) * arm.payload_kg if heavy else uniform(0.03, 0.4)
        self.tables["tool"]["mass_kg"] = uniform(0.5, 1.1)
        self.tables["tool"]["length_mm"] = round(height + uniform(50, 90))
        width = uniform(40, 90)
        narrow_width = round(uniform(0.5, 1) * width)
        outlines: list[dict[str, object]] = [
            {"diameter_mm": width},
            {"size_mm": [width, narrow_width], "corner_radius_mm": narrow_width / 2},
            {"size_mm": [width, width], "corner_radius_mm": uniform(2, 8)},
        ]
        outline = outlines[self._random.integers(len(outlines))]
        self.tables["bottle"] = outline | {"height_mm": round(height), "mass_kg": round(mass, 2)}
        return width

    def _draw_line(self, arm: ArmScale) -> None:
        """Draw the socket's shape and scatter, the belt's speeds and the camera."""
        uniform = self._uniform
        socket = self.tables["socket"]
        yaw = uniform(-90, 90)
        socket["yaw_deg"] = [yaw, round(yaw + uniform(10, 70))]
        if "diameter_mm" in self.tables["bottle"]:
            del socket["yaw_deg"]
        socket["clearance_mm"] = uniform(1, 2.5)
        socket["depth_mm"] = uniform(15, 45)
        socket["spread_mm"] = [uniform(5, 35), uniform(10, 60), 0]
        top_speed = uniform(100, 350) * min(arm.size, 1)
        self.tables["conveyor"]["speed_mm_s"] = [round(top_speed / 3), round(top_speed)]
        self.tables["camera"] = {"rate_hz": uniform(15, 60), "dropout": uniform(0, 0.2)}

    def _place_socket(self, arm: ArmScale, width_mm: float) -> None:
        """Put the seat below and to one side of where the tool rests, and add any guard."""
        uniform = self._uniform
        socket = self.tables["socket"]
        reach = arm.size * (uniform(720, 790) if self.kind == "long reach" else uniform(520, 660))
        side = -arm.size * uniform(100, 220)
        drop = uniform(130, 200) * arm.size**0.5
        height = self._home_height_mm() - drop
        seat = np.array([-math.sqrt(reach**2 - side**2), side, height]).round()
        socket["position_mm"] = seat.tolist()
        if self.kind == "guard":
            # The guard is a rail along the belt, on the robot's side, higher than the socket.
            top = uniform(0.4, 0.7) * drop
            gap = socket["spread_mm"][0] + width_mm + uniform(15, 30)
            position = (seat + np.array([gap, 100, top - 100])).round().tolist()
            rail = {"shape": "box", "position_mm": position, "size_mm": [6, 500, 200]}
            self.tables["obstacles"] = [rail]

    def _home_height_mm(self) -> float:
        workcell = make_workcell(parse_cell(self.tables))
        frames = forward_kinematics(workcell.arm.chain, workcell.home)
        tip = tip_state(workcell.arm.chain, frames, np.zeros_like(workcell.home))
        return 1000 * float(tip.position[2])

    def _draw_times(self) -> None:
        """Time each move so that a perfect motion uses a drawn fraction of the arm's limits."""
        near_bound = self.kind == "near the bound"
        fraction = self._uniform(0.65, 1.15) if near_bound else self._uniform(0.45, 0.65)
        workcell = make_workcell(parse_cell(self.tables))
        try:
            check_feasible(workcell)
        except mjx_insert.CellError as error:
            if "too short" not in str(error):
                # The cell is refused whatever its times.
                return
        insert_seconds = min(minimum_time(workcell, fraction), 2)
        self.tables["motion"]["steps"] = round(100 * insert_seconds)
        if "cycle" in self.tables:
            return_seconds = min(minimum_time(workcell, fraction, returning=True), 2)
            self.tables["cycle"]["return_ms"] = round(1000 * return_seconds, -1)


def _refusal(message: str) -> str:
    """Return the first words of a refusal, or of the first problem that it lists."""
    _, _, problems = message.partition("\n  - ")
    first_words, *_ = re.split(r"[:.] ", problems or message)
    return f"refused: {first_words}"


@stored
def first_try(store: Store, seed: int) -> dict[str, object]:
    """Train the cell of one seed as `mjx-insert train` would, and return its row of the table."""
    cell = RandomCell(seed)
    file = store.out / f"cell-{seed}.toml"
    file.write_text(tomlkit.dumps(cell.tables))
    run = store.out / f"run-{seed}"
    row = {"seed": seed, "kind": cell.kind, "cell": cell.describe(), "ms": cell.describe_times()}
    try:
        mjx_insert.train(file, run, engine="auto", resume=True)
    except mjx_insert.CellError as error:
        cause = str(error).removeprefix(f"{file}: ")
        return row | {"outcome": _refusal(cause), "why": [cause]}
    score = mjx_insert.evaluate(run, seed=1)
    return row | {
        "updates": runs.read_metrics(run)[-1]["updates"],
        "error_mm": float(score.figures.error_mm.mean()),
        "complete": int(score.figures.complete.sum()),
        "outcome": "passed" if score.passed else "FAILED",
        "why": score.failures + score.advice,
    }


def main(
    out: Path = Path("runs/random"), first: int = 0, count: int = 30, workers: int = 2
) -> None:
    """Print a Markdown table of how each random cell's first training went.

    Args:
        out: The folder for the cells and their runs.
        first: The first seed. The defaults of training were chosen on seeds from 100.
        count: The number of cells.
        workers: The number of trainings that run at once.
    """
    store = Store(out)
    seeds = range(first, first + count)
    run_all(store, [(first_try, (seed,)) for seed in seeds], workers)
    rows = [first_try(store, seed) for seed in seeds]
    if seeds == PUBLISHED_SEEDS:
        write_results(RESULTS, {"cells": rows})
    columns = {
        "Seed": text("seed"),
        "Kind": text("kind"),
        "Cell": text("cell"),
        "Strokes (ms)": text("ms"),
        "Updates": figure("updates"),
        "Error (mm)": figure("error_mm"),
        "Complete": figure("complete"),
        "Outcome": text("outcome"),
    }
    print(table(rows, columns))


if __name__ == "__main__":
    tyro.cli(main)
