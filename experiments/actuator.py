"""Fits actuators to real and simulated logs, and remakes the tables of docs/actuators.md.

It takes up where it stopped if run again. It needs the extra `baselines`.
"""

import json
import sys
from pathlib import Path

import tyro
from actuators import real, studies
from actuators.servos import RIGS
from harness.jobs import Job, Result, run_all, write_results
from harness.markdown import Column, by_seed, figure, figures, fill, number, percent, table, text

ROOT = Path(__file__).parents[1]
RESULTS, PAGE = ROOT / "experiments" / "results" / "actuator.json", ROOT / "docs" / "actuators.md"
SO101_SEEDS = (0, 1, 2)
FITS = {"ur3": "UR3", "servo": "XL330 servo"}
FORCE_BASELINES = {
    "robot": "Robot's own",
    "friction": "Friction residual",
    "momentum": "Momentum observer",
}
LOADS = {"as_fitted": "As fitted", "payload": "With 8 kg", "warm": "At 50 °C"}
STREAMS = {
    "geared": "Six joints, force sensor",
    "five": "Five joints, all heads",
    "seven": "Seven joints, all heads",
}
ADAPTATIONS = {"hidden_adaptation": "Hidden UR5e", "adaptation": "Five joints"}
CLASSIFIERS = {
    "threshold": "Threshold",
    "svm": "SVM",
    "forest": "Random forest",
    "forest_with_physics": "Random forest, with the model's running means too",
}
TRAININGS = {
    "fitted": "**The fitted model**",
    "certain": "The fitted model, without its uncertainty",
    "ideal": "The ideal arm",
    "imperfect": "The imperfections of `line`",
}
SERVOS = {"fitted_servo": "**The fitted servo**", "default_servo": "The default servo"}


def real_tables(results: Result) -> dict[str, str]:
    """Those of the pushed UR5 and of the SO-101."""

    def push_row(name: str) -> Result:
        ours = results[f"ur5-{name}"]
        unlabelled = results["ur5_unlabelled"][name]["force_error_n"]
        late = {"late": ours["second_half_n"]["model"]} | {
            f"late_{key}": ours["second_half_n"][key] for key in FORCE_BASELINES
        }
        errors = {key: ours["baselines_force_error_n"][key] for key in FORCE_BASELINES}
        return (
            {
                "model": ours["force_error_n"],
                "unlabelled": unlabelled,
                "zero": ours["no_estimate_n"],
            }
            | errors
            | late
        )

    def saving(prefix: str, ours: str) -> Column:
        return lambda row: (
            f"{1 - row[ours] / min(row[prefix + key] for key in FORCE_BASELINES):.0%}"
        )

    pushes = [push_row(name) for name in real.PUSHED]
    pushes.append({key: sum(row[key] for row in pushes) / len(pushes) for key in pushes[0]})
    titles = [*(f"`{name}`" for name in real.PUSHED), "**Mean**"]
    runs = [results[f"ur5-{name}"] | {"title": f"`{name}`"} for name in real.FREE + real.PUSHED]
    tasks = [
        {
            key: [results[f"so101-{seed}"][name][key] for seed in SO101_SEEDS]
            for key in results["so101-0"][name]
        }
        | {"title": f"`{name}`"}
        for name in real.SO101_TEST
    ]

    def savings(key: str) -> Column:
        return lambda row: " / ".join(
            f"{1 - ours / other:.0%}"
            for ours, other in zip(row["pose_error_500_deg"], row[key], strict=True)
        )

    plain, told = "baseline_pose_error_500_deg", "with_table_pose_error_500_deg"
    return {
        "pushes": table(
            (row | {"title": title} for row, title in zip(pushes, titles, strict=True)),
            {"Held-out run": text("title"), "**Model**": figure("model")}
            | {title: figure(key) for key, title in FORCE_BASELINES.items()}
            | {"Always zero": figure("zero"), "Under the best baseline": saving("", "model")}
            | {
                "The same, second half": saving("late_", "late"),
                "Model of free motion alone": figure("unlabelled"),
            },
        ),
        "contacts": table(
            (
                {key: x for key, x in row.items() if x is not None}
                | {
                    "momentum": row["baselines_false_contacts"]["momentum"],
                    "delay": max(row["force_delay_ms"].values(), default=None),
                    "least": row["contact_n"] if row["force_delay_ms"] else None,
                }
                for row in runs
            ),
            {
                "Held-out run": text("title"),
                "False contacts": percent("false_contacts"),
                "Momentum observer's": percent("momentum"),
                "Missed contacts": percent("missed_contacts"),
                "Contact above (N)": figure("least"),
                "Labels late by (ms)": figure("delay"),
            },
        ),
        "so101": table(
            tasks,
            {
                "Test run": text("title"),
                "**Model** (°)": figures("pose_error_500_deg"),
                "Servo model (°)": figures(plain),
                "Model under it": savings(plain),
            }
            | {"Servo model with the table (°)": figures(told), "Model under that": savings(told)},
        ),
    }


def make_tables(document: Result) -> dict[str, str]:
    """Each table, by name."""
    results, title = document["results"], text("title")

    def beside(key: str) -> dict:
        steps = "500" if "500" in key else "100"
        return {
            f"Model, {steps} steps (°)": figure(key),
            f"Best baseline, {steps}": figure(f"baseline_{key}"),
        }

    pose = beside("pose_error_deg") | beside("pose_error_500_deg")
    cost = {"Training (s)": figure("seconds")}
    forces, conditions = [], []
    for name in RIGS:
        ours, where = results[f"arm-{name}"], {"arm": name.title()}
        forces.append(ours | where | {"title": "**Model**"})
        forces += [
            where
            | {
                "title": kind.title(),
                "force_error_n": error,
                "false_contacts": ours["baselines_false_contacts"][kind],
            }
            for kind, error in ours["baselines_force_error_n"].items()
        ]
        conditions.append(ours | where | {"title": "**Model**"})
        conditions += [
            results[f"classifiers-{name}"][key] | where | {"title": each}
            for key, each in CLASSIFIERS.items()
        ]
    who = {"Joints": text("arm"), "Method": title}
    force = {
        "Force error (N)": figure("force_error_n"),
        "False contacts": percent("false_contacts"),
    }
    insertions = by_seed(
        [row for key in TRAININGS for row in results[f"insertion-{key}"]["rows"]], TRAININGS
    )
    servos = by_seed([results[f"position_insertion-{key}"]["rows"][0] for key in SERVOS], SERVOS)
    outcome = {"Trained on": title, "Error (mm)": figures("error_mm")}
    outcome |= {f"Share {key}": figures(key) for key in ("seated", "touched", "failed")}
    return real_tables(results) | {
        "loads": table(
            (results["loads"][key] | {"title": each} for key, each in LOADS.items()),
            {"Test logs": title}
            | beside("pose_error_deg")
            | {"False contacts": percent("false_contacts")},
        ),
        "position": table(servos, outcome),
        "pose": table(
            (results[key] | {"title": each} for key, each in FITS.items()),
            {"Logs": title} | pose | cost,
        ),
        "force": table(forces, who | force),
        "condition": table(
            conditions,
            who
            | {
                "AUC": figure("condition_auc"),
                "Balanced accuracy": percent("condition_balanced_accuracy"),
            },
        ),
        "adaptation": table(
            (
                each | {"title": f"{name}, {when}"}
                for key, name in ADAPTATIONS.items()
                for when, each in results[key].items()
            ),
            {"Arm": title} | {key: each for key, each in pose.items() if "Model" in key} | force,
        ),
        "cloning": table(
            (
                each | {"title": f"{key.title()} the force"}
                for key, each in results["cloning"].items()
            ),
            {
                "Clone": title,
                "Sorted right": lambda row: "{successes} of {trials}".format(**row),
                "95% interval": lambda row: " to ".join(f"{100 * x:.1f}%" for x in row["interval"]),
            },
        ),
        "insertion": table(insertions, outcome),
        "latency": table(
            (results[f"latency-{name}"] | {"title": each} for name, each in STREAMS.items()),
            {
                "Model": title,
                "Median (µs)": lambda row: number(row["median_us"]),
                "99th percentile": figure("p99_us"),
            },
        ),
    }


def main(
    logs: Path = ROOT.parent / "shared" / "logs",
    out: Path = Path("runs/actuator"),
    workers: int = 2,
    only: tuple[str, ...] = (),
    redraw: bool = False,
) -> None:
    """Runs what is left to run, then writes the figures and the tables.

    Args:
        logs: The folder that holds the real logs, in the folders that docs/actuators.md names.
        out: Where the simulated logs, the fits and the results go. Delete it after a change.
        workers: How many jobs run at once, each on a core of its own.
        only: Run just these jobs, such as arm-five or insertion, and write no page.
        redraw: Run nothing, and remake the tables from actuator.json.
    """
    store = real.Logs(out, logs)
    jobs: list[Job] = [(real.ur5, (name,)) for name in real.PUSHED + real.FREE]
    jobs += [(real.ur5_unlabelled, ()), *((real.so101, (seed,)) for seed in SO101_SEEDS)]
    jobs += [(real.ur3, ()), (real.servo, ()), (studies.hidden_fit, ()), (studies.loads, ())]
    jobs += [(job, (name,)) for job in (studies.arm, studies.classifiers) for name in RIGS]
    jobs += [(studies.adaptation, ()), (studies.hidden_adaptation, ()), (studies.cloning, ())]
    jobs += [(studies.insertion, (name,)) for name in TRAININGS]
    jobs += [(studies.position_insertion, (name,)) for name in SERVOS]
    if not redraw:
        if not only and not (logs / "ur3_aspectum").is_dir():
            sys.exit(f"{logs} lacks the real logs. Give --logs their folder, as {PAGE.name} says.")
        run_all(store, jobs, workers, only)
        if only:
            return
        jobs += [(studies.latency, (name,)) for name in STREAMS]  # here, with nothing beside them
        results = {store.result_file(job.__name__, *x).stem: job(store, *x) for job, x in jobs}
        write_results(RESULTS, {"format": 1, "results": results})
    PAGE.write_text(
        fill(PAGE.read_text("utf-8"), make_tables(json.loads(RESULTS.read_text()))), "utf-8"
    )
    print(f"Wrote {RESULTS} and {PAGE}")


if __name__ == "__main__":
    tyro.cli(main)
