"""Trains seeded random cells with default settings: does training work the first time?

It prints the table of docs/results.md, and takes up where it stopped if run again.
"""

import math
import re
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
import tyro
from harness.jobs import Result, Store, run_all, stored, write_results
from harness.markdown import figure, table, text

import mjx_insert
from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.checks.time_optimal import minimum_time
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.storage import runs

KINDS = ("tall bottle", "heavy bottle", "long reach", "guard", "near the bound")
# For each arm: its size beside a UR5e's, its payload in kg, and a factor on the rotors and gears.
ARMS = {"ur5e": (1.0, 5.0, 1.0), "ur10e": (1.4, 12.5, 3.0), "ur3e": (0.6, 3.0, 0.3)}
RESULTS = Path(__file__).parent / "results" / "random_cells.json"

Tables = dict[str, Any]


def draw_cell(seed: int) -> Tables:
    """`factory`, with its arm, product, line and times drawn anew."""
    random, kind = np.random.default_rng([seed, 12]), KINDS[seed % len(KINDS)]
    cell = tomllib.loads(find_cell("factory").read_text())
    model = str(random.choice(list(ARMS), p=[0.6, 0.25, 0.15]))
    size, payload, drive = ARMS[model]

    def uniform(low: float, high: float) -> float:
        return float(f"{random.uniform(low, high):.3g}")

    robot, pan = cell["robot"], round(uniform(-45, 0))
    robot |= {"model": model, "home_deg": [pan, -90, 80, -80, -90, 0]}
    robot["start_noise_deg"] = uniform(1, 3)
    for key in ("armature_kg_m2", "stiffness_nm_rad"):
        robot[key] = [round(drive * uniform(0.7, 1.3) * each, 2) for each in robot[key]]
    lag = uniform(15, 45)
    cell["servo"] = {"lag_ms": [lag, round(1.4 * lag)], "bandwidth_hz": uniform(9, 16)}
    cell["imperfections"]["delay_ms"] = [2, uniform(6, 20)]
    if random.random() < 0.25:
        robot["interface"] = "torque"
        del cell["servo"]
    if random.random() < 0.25:
        del cell["cycle"]

    height = uniform(200, 300) * size**0.5 if kind == "tall bottle" else uniform(70, 150)
    mass = uniform(0.25, 0.6) * payload if kind == "heavy bottle" else uniform(0.03, 0.4)
    cell["tool"] |= {"mass_kg": uniform(0.5, 1.1), "length_mm": round(height + uniform(50, 90))}
    long, short = uniform(40, 90), uniform(0.5, 1)
    outlines: list[Tables] = [
        {"diameter_mm": long},
        {"size_mm": [long, round(short * long)], "corner_radius_mm": round(short * long) / 2},
        {"size_mm": [long, long], "corner_radius_mm": uniform(2, 8)},
    ]
    cell["bottle"] = outlines[random.integers(3)] | {
        "height_mm": round(height),
        "mass_kg": round(mass, 2),
    }
    yaw, socket = uniform(-90, 90), cell["socket"]
    socket |= {"yaw_deg": [yaw, round(yaw + uniform(10, 70))], "clearance_mm": uniform(1, 2.5)}
    if "diameter_mm" in cell["bottle"]:
        del socket["yaw_deg"]
    socket |= {"depth_mm": uniform(15, 45), "spread_mm": [uniform(5, 35), uniform(10, 60), 0]}
    fastest = uniform(100, 350) * min(size, 1)
    cell["conveyor"] |= {"speed_mm_s": [round(fastest / 3), round(fastest)]}
    cell["camera"] = {"rate_hz": uniform(15, 60), "dropout": uniform(0, 0.2)}

    # The seat is below and to one side of where the tool rests.
    tip = _tip_at_home(cell)
    reach = size * (uniform(720, 790) if kind == "long reach" else uniform(520, 660))
    side = -size * uniform(100, 220)
    drop = uniform(130, 200) * size**0.5
    seat = np.array([-math.sqrt(reach**2 - side**2), side, tip[2] - drop]).round()
    socket["position_mm"] = seat.tolist()
    if kind == "guard":  # a rail along the belt, on the robot's side, higher than the socket
        top, gap = uniform(0.4, 0.7) * drop, socket["spread_mm"][0] + long + uniform(15, 30)
        place = (seat + np.array([gap, 100, top - 100])).round().tolist()
        cell["obstacles"] = [{"shape": "box", "position_mm": place, "size_mm": [6, 500, 200]}]
    _set_times(cell, uniform(0.65, 1.15) if kind == "near the bound" else uniform(0.45, 0.65))
    return cell


def _tip_at_home(cell: Tables) -> np.ndarray:
    workcell = make_workcell(parse_cell(cell))
    frames = forward_kinematics(workcell.arm.chain, workcell.home)
    return 1000 * tip_state(workcell.arm.chain, frames, 0 * workcell.home).position


def _set_times(cell: Tables, share: float) -> None:
    """Gives each stroke the time in which a perfect motion takes this share of the arm's limits."""
    workcell = make_workcell(parse_cell(cell))
    try:
        check_feasible(workcell)
    except mjx_insert.CellError as error:
        if "too short" not in str(error):
            return  # it is refused whatever its times
    cell["motion"]["steps"] = round(100 * min(minimum_time(workcell, share), 2))
    if "cycle" in cell:
        cell["cycle"]["return_ms"] = round(1000 * min(minimum_time(workcell, share, True), 2), -1)


def _refusal(message: str) -> str:
    """Return the first words of a refusal, or of the first problem that it lists."""
    first = message.partition("\n  - ")[2] or message
    return f"refused: {re.split(r'[:.] ', first)[0]}"


@stored
def first_try(store: Store, seed: int) -> Result:
    """What `mjx-insert train` makes of one cell."""
    tables, run = draw_cell(seed), store.out / f"run-{seed}"
    (file := store.out / f"cell-{seed}.toml").write_text(tomlkit.dumps(tables))
    robot, sides = tables["robot"], set(tables["bottle"].get("size_mm", []))
    shape = ("round", "square", "oval")[len(sides)]
    times = [
        10 * tables["motion"]["steps"],
        *[tables.get("cycle", {}).get("return_ms")] * ("cycle" in tables),
    ]
    row = {
        "seed": seed,
        "kind": KINDS[seed % len(KINDS)],
        "cell": f"{robot['model']}, {robot['interface']}, {shape}",
        "ms": " + ".join(f"{time:g}" for time in times),
    }
    try:
        mjx_insert.train(file, run, engine="auto", resume=True)
    except mjx_insert.CellError as error:
        cause = str(error).removeprefix(f"{file}: ")
        return row | {"outcome": _refusal(cause), "why": [cause]}
    score, last = mjx_insert.evaluate(run, seed=1), runs.read_metrics(run)[-1]
    return row | {
        "updates": last["updates"],
        "error_mm": float(score.figures.error_mm.mean()),
        "complete": int(score.figures.complete.sum()),
        "outcome": "passed" if score.passed else "FAILED",
        "why": score.failures + score.advice,
    }


def main(
    out: Path = Path("runs/random"), first: int = 0, count: int = 30, workers: int = 2
) -> None:
    """Prints a Markdown table.

    Args:
        out: Where the cells and their runs go.
        first: The first seed. The defaults of training were chosen on seeds from 100.
        count: How many cells.
        workers: How many trainings run at once.
    """
    store, seeds = Store(out), range(first, first + count)
    run_all(store, [(first_try, (seed,)) for seed in seeds], workers)
    rows = [first_try(store, seed) for seed in seeds]
    if seeds == range(30):
        write_results(RESULTS, {"cells": rows})
    columns = {
        "Seed": text("seed"),
        "Kind": text("kind"),
        "Cell": text("cell"),
        "Strokes (ms)": text("ms"),
    }
    columns |= {"Updates": figure("updates"), "Error (mm)": figure("error_mm")}
    print(table(rows, columns | {"Complete": figure("complete"), "Outcome": text("outcome")}))


if __name__ == "__main__":
    tyro.cli(main)
