"""Train seeded random cells with default settings, to see whether training works the first time.

The script prints a table of docs/results.md, and resumes where it stopped if it is run again.
"""

import contextlib
import math
import re
import tomllib
from pathlib import Path
from typing import Literal, NamedTuple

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

Preset = Literal["factory", "bottling"]
"""The preset whose kind of cell is drawn."""

RESULTS = {
    "factory": Path(__file__).parent / "results" / "random_cells.json",
    "bottling": Path(__file__).parent / "results" / "random_bottling_cells.json",
}
PUBLISHED_SEEDS = {"factory": range(30), "bottling": range(20)}
"""The seeds whose results are stored in `RESULTS`."""
LAYOUTS = ("tray", "other level", "nest", "far side", "rail")
"""The layouts of a cell with a tray, which the seeds take in turn."""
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


class RandomBottlingCell(RandomCell):
    """The preset `bottling`, with its arm, product, tray, line and times drawn anew from a seed.

    The cell is laid out with its belt along y at negative x, and then turned about the base.

    Attributes:
        kind: The cell's layout, one of `LAYOUTS`.
    """

    def __init__(self, seed: int) -> None:
        self.kind = LAYOUTS[seed % len(LAYOUTS)]
        self.tables = tomllib.loads(find_cell("bottling").read_text())
        self._random = np.random.default_rng([seed, 27])
        arm = self._draw_servo_arm()
        radius_mm = self._draw_bottle(arm)
        self._draw_line(arm)
        self._draw_belt(radius_mm)
        self._lay_out(arm, radius_mm)
        self._time_transfers()

    def describe(self) -> str:
        """Return the arm's model, the bottle's shape, the slots and the belt."""
        model, _, shape = super().describe().split(", ")
        rows, columns = self.tables["pick"]["slots"]
        belt = "no belt"
        if conveyor := self.tables.get("conveyor"):
            belt = "stops" if conveyor["stop_chance"] else "steady"
        return f"{model}, {shape}, {rows} x {columns}, {belt}"

    def _draw_servo_arm(self) -> ArmScale:
        """Draw the arm, its gears and its servo. It has UR's rotors."""
        uniform = self._uniform
        model = str(self._random.choice(list(ARMS), p=[arm.probability for arm in ARMS.values()]))
        arm = ARMS[model]
        gears = self.tables["robot"]["stiffness_nm_rad"]
        stiffness = [round(arm.drive * uniform(0.7, 1.3) * each) for each in gears]
        self.tables["robot"] = {
            "model": model,
            "interface": "position",
            "stiffness_nm_rad": stiffness,
        }
        lag = uniform(15, 35)
        self.tables["servo"] = {"lag_ms": [lag, round(1.4 * lag)], "bandwidth_hz": uniform(9, 16)}
        self.tables["imperfections"]["delay_ms"] = [2, uniform(6, 20)]
        return arm

    def _draw_bottle(self, arm: ArmScale) -> float:
        """Draw the bottle and its gripper, and return the radius in mm of a circle around it."""
        uniform = self._uniform
        width = round(uniform(35, 70) * arm.size**0.5)
        height = round(uniform(80, 170) * arm.size**0.5)
        narrow = round(uniform(0.5, 0.8) * width)
        outline: dict[str, object] = {"diameter_mm": width}
        if self._random.random() < 0.55:
            outline = {"size_mm": [width, narrow], "corner_radius_mm": narrow / 2}
        self.tables["bottle"] = outline | {"height_mm": height, "mass_kg": uniform(0.03, 0.4)}
        self.tables["tool"] |= {
            "mass_kg": uniform(0.5, 1.4),
            "length_mm": height + round(uniform(70, 110)),
            "jaw_thickness_mm": round(uniform(0, 6)),
        }
        self.tables["cycle"] |= {
            "release_ms": round(uniform(60, 180), -1),
            "retreat_mm": round(uniform(0.3, 0.45) * height),
            "jaw_clearance_mm": round(uniform(3, 6)),
        }
        self.tables["pick"] |= {
            "depth_mm": round(uniform(0.1, 0.3) * height),
            "clearance_mm": round(uniform(1.2, 3), 1),
            "grip_ms": round(uniform(60, 180), -1),
        }
        return width / 2

    def _draw_belt(self, radius_mm: float) -> None:
        """Draw the sockets' pitch and the belt's direction and stops, or leave the belt out."""
        uniform = self._uniform
        pitch = round(2 * radius_mm + uniform(36, 90))
        ramp = round(uniform(400, 900), -1)
        self.tables["conveyor"] |= {
            "direction": [0, int(self._random.choice([-1, 1])), 0],
            "pitch_mm": [pitch, round(pitch * uniform(1, 3))],
            "stop_chance": round(uniform(0.1, 0.3), 2) if self._random.random() < 0.75 else 0,
            "ramp_ms": [ramp, 2 * ramp],
        }
        spread = self.tables["socket"]["spread_mm"]
        spread[0] = round(spread[0] / 3)
        if self._random.random() < 0.1:
            del self.tables["conveyor"]

    def _lay_out(self, arm: ArmScale, radius_mm: float) -> None:
        """Place the zone, the tray beside the belt, home above the tray, and any rail."""
        uniform = self._uniform
        random = self._random
        socket = self.tables["socket"]
        is_far = self.kind == "far side" or (self.kind == "nest" and random.random() < 0.5)
        jaws = self.tables["cycle"]["jaw_clearance_mm"] + self.tables["tool"]["jaw_thickness_mm"]
        pitch = round(2 * radius_mm + jaws + uniform(5, 25))
        most = np.array([4, 6] if arm.size >= 1 else [2, 4])
        slots = np.ones(2, int) if self.kind == "nest" else random.integers([1, 2], most)
        size = (slots - 1) * pitch

        # The belt is 100 mm wider than the zone on each side, and the tray's rim is beyond it.
        offset = socket["spread_mm"][0] + radius_mm + uniform(118, 160) + size[0] / 2
        nearest = arm.size * uniform(330, 420)
        seat_x = nearest if is_far else nearest + size[0] / 2 + offset
        velocity = np.zeros(3)
        if conveyor := self.tables.get("conveyor"):
            velocity = np.mean(conveyor["speed_mm_s"]) * np.array(conveyor["direction"])
        middle_y = arm.size * uniform(-150, 50)
        seat = np.array([-seat_x, middle_y, arm.size * uniform(40, 200)]) - 0.8 * velocity
        center = np.array([-seat_x + (-offset if is_far else offset), middle_y, seat[2]])
        center[1] += arm.size * uniform(-100, 100)
        if self.kind == "other level" or random.random() < 0.3:
            center[2] += random.choice([-1, 1]) * uniform(20, 100)
        height = self.tables["bottle"]["height_mm"]
        home = np.r_[center[:2], max(center[2], seat[2]) + height + uniform(30, 70)]

        quarters = int(random.integers(4))
        turn = np.linalg.matrix_power(np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), quarters)
        if self.kind == "rail":
            # It runs along the belt on the tray's side, and stands higher than the sockets.
            gap = socket["spread_mm"][0] + radius_mm + uniform(20, 40)
            position = seat + np.array([gap, 0, uniform(0.4, 1.2) * height - 100])
            rail = {
                "position_mm": _whole(turn @ position),
                "size_mm": _whole(abs(turn) @ [6, 1500, 200]),
            }
            self.tables["obstacles"] = [{"name": "rail", "shape": "box"} | rail]
        self.tables["robot"]["home_mm"] = _whole(turn @ home)
        self.tables["pick"] |= {
            "position_mm": _whole(turn @ center - abs(turn) @ np.r_[size, 0] / 2),
            "slots": _whole(abs(turn[:2, :2]) @ slots),
            "pitch_mm": [pitch, pitch],
        }
        socket["position_mm"] = _whole(turn @ seat)
        socket["spread_mm"] = _whole(abs(turn) @ socket["spread_mm"])
        if conveyor:
            conveyor["direction"] = _whole(turn @ conveyor["direction"])
        self.tables["pick"]["yaw_deg"] = int(random.choice([0, 90]))
        if "diameter_mm" in self.tables["bottle"]:
            del self.tables["pick"]["yaw_deg"]

    def _time_transfers(self) -> None:
        """Time each transfer so that a perfect motion uses a drawn fraction of the arm's limits."""
        fraction = self._uniform(0.5, 0.8)
        with contextlib.suppress(mjx_insert.CellError):
            seconds = minimum_time(make_workcell(parse_cell(self.tables)), fraction)
            self.tables["motion"]["steps"] = round(100 * min(seconds, 1.5))
            seconds = minimum_time(make_workcell(parse_cell(self.tables)), fraction, returning=True)
            self.tables["cycle"]["return_ms"] = round(1000 * min(seconds, 1.5), -1)


def _whole(values: np.ndarray) -> list[int]:
    return [round(value) for value in values]


def _refusal(message: str) -> str:
    """Return the first words of a refusal, or of the first problem that it lists."""
    _, _, problems = message.partition("\n  - ")
    first_words, *_ = re.split(r"[:.] ", problems or message)
    return f"refused: {first_words}"


@stored
def first_try(store: Store, seed: int, kind: Preset = "factory") -> dict[str, object]:
    """Train the cell of one seed as `mjx-insert train` would, and return its row of the table."""
    cell = RandomBottlingCell(seed) if kind == "bottling" else RandomCell(seed)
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
    out: Path = Path("runs/random"),
    kind: Preset = "factory",
    first: int = 0,
    count: int | None = None,
    workers: int = 2,
) -> None:
    """Print a Markdown table of how each random cell's first training went.

    Args:
        out: The folder for the cells and their runs. Each kind but "factory" gets a folder in it.
        kind: The preset whose kind of cell is drawn.
        first: The first seed. The defaults of training were chosen on seeds from 100.
        count: The number of cells. By default it is that of the published table.
        workers: The number of trainings that run at once.
    """
    store = Store(out if kind == "factory" else out / kind)
    seeds = range(first, first + (count or len(PUBLISHED_SEEDS[kind])))
    run_all(store, [(first_try, (seed, kind)) for seed in seeds], workers)
    rows = [first_try(store, seed, kind) for seed in seeds]
    if seeds == PUBLISHED_SEEDS[kind]:
        write_results(RESULTS[kind], {"cells": rows})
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
