"""Fits actuators to real and simulated logs, and remakes the tables of docs/actuators.md.

It takes up where it stopped if run again. It needs the extra `baselines`.
"""

import json
import sys
from pathlib import Path

import tyro
from actuators import studies
from actuators.servos import RIGS
from harness.jobs import Job, Result, run_all, write_results
from harness.markdown import by_seed, figure, figures, fill, number, percent, table, text

ROOT = Path(__file__).parents[1]
RESULTS, PAGE = ROOT / "experiments" / "results" / "actuator.json", ROOT / "docs" / "actuators.md"
FITS = {
    **{f"ur3-{seed}": f"**Real** UR3, seed {seed}" for seed in studies.SEEDS},
    "servo": "**Real** servo",
    "arm-five": "Five joints, simulated",
    "arm-seven": "Seven joints, simulated",
    "hidden_fit": "Hidden UR5e, simulated",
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
    "ideal": "The ideal arm",
    "imperfect": "The imperfections of `line`",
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
    return {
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
        "insertion": table(
            insertions,
            {"Trained on": title, "Error (mm)": figures("error_mm")}
            | {f"Share {key}": figures(key) for key in ("seated", "touched", "failed")},
        ),
        "latency": table(
            (results[f"latency-{name}"] | {"title": name.title()} for name in RIGS),
            {
                "Joints": title,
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
        logs: The folder that holds the real logs, as ur3_aspectum and servo_bam_xl330.
        out: Where the simulated logs, the fits and the results go. Delete it after a change.
        workers: How many jobs run at once, each on a core of its own.
        only: Run just these jobs, such as arm-five or insertion, and write no page.
        redraw: Run nothing, and remake the tables from actuator.json.
    """
    store = studies.Logs(out, logs)
    jobs: list[Job] = [(studies.ur3, (seed,)) for seed in studies.SEEDS]
    jobs += [(studies.servo, ()), (studies.hidden_fit, ())]
    jobs += [(job, (name,)) for job in (studies.arm, studies.classifiers) for name in RIGS]
    jobs += [(studies.adaptation, ()), (studies.hidden_adaptation, ()), (studies.cloning, ())]
    jobs += [(studies.insertion, (name,)) for name in TRAININGS]
    if not redraw:
        if not only and not (logs / "ur3_aspectum").is_dir():
            sys.exit(f"{logs} lacks the real logs. Give --logs their folder, as {PAGE.name} says.")
        run_all(store, jobs, workers, only)
        if only:
            return
        jobs += [(studies.latency, (name,)) for name in RIGS]  # here, with nothing beside them
        results = {store.result_file(job.__name__, *x).stem: job(store, *x) for job, x in jobs}
        write_results(RESULTS, {"format": 1, "results": results})
    PAGE.write_text(
        fill(PAGE.read_text("utf-8"), make_tables(json.loads(RESULTS.read_text()))), "utf-8"
    )
    print(f"Wrote {RESULTS} and {PAGE}")


if __name__ == "__main__":
    tyro.cli(main)
