"""Fit actuators to real and simulated logs, and remake the tables of docs/actuators.md.

The script resumes where it stopped if it is run again. It needs the extra `baselines`.
"""

import functools
import json
import sys
from pathlib import Path

import tyro
from actuators import real, studies
from actuators.servos import RIGS
from harness.jobs import Job, run_all, write_results
from harness.markdown import by_seed, figure, figures, fill, percent, table, text

from mjx_insert.storage.sources import JsonObject

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results" / "actuator.json"
PAGE = ROOT / "docs" / "actuators.md"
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

FORCE_COLUMNS = {
    "Force error (N)": figure("force_error_n"),
    "False contacts": percent("false_contacts"),
}
OUTCOME_COLUMNS = {
    "Trained on": text("title"),
    "Error (mm)": figures("error_mm"),
    "Share seated": figures("seated"),
    "Share touched": figures("touched"),
    "Share failed": figures("failed"),
}
SHORT_POSE_COLUMNS = {
    "Model, 100 steps (°)": figure("pose_error_deg"),
    "Best baseline, 100": figure("baseline_pose_error_deg"),
}


def make_tables(document: JsonObject) -> dict[str, str]:
    """Return each Markdown table of the page by its name, from the content of actuator.json."""
    results = document["results"]
    insertions = [row for method in TRAININGS for row in results[f"insertion-{method}"]["rows"]]
    servos = [row for method in SERVOS for row in results[f"position_insertion-{method}"]["rows"]]
    return {
        "pushes": _pushes_table(results),
        "contacts": _contacts_table(results),
        "so101": _so101_table(results),
        "loads": _loads_table(results),
        "position": table(by_seed(servos, SERVOS), OUTCOME_COLUMNS),
        "pose": _pose_table(results),
        "force": _force_table(results),
        "condition": _condition_table(results),
        "adaptation": _adaptation_table(results),
        "cloning": _cloning_table(results),
        "insertion": table(by_seed(insertions, TRAININGS), OUTCOME_COLUMNS),
        "latency": _latency_table(results),
    }


def _pushes_table(results: JsonObject) -> str:
    """Return the force errors on each push run of the UR5, and their means."""

    def errors_of(run: str) -> dict[str, float]:
        score = results[f"ur5-{run}"]
        errors = {
            "model": score["force_error_n"],
            "late_model": score["second_half_n"]["model"],
            "unlabelled": results["ur5_unlabelled"][run]["force_error_n"],
            "zero": score["no_estimate_n"],
        }
        for name in FORCE_BASELINES:
            errors[name] = score["baselines_force_error_n"][name]
            errors[f"late_{name}"] = score["second_half_n"][name]
        return errors

    def saving(prefix: str, row: JsonObject) -> str:
        best_baseline = min(row[prefix + name] for name in FORCE_BASELINES)
        return f"{1 - row[prefix + 'model'] / best_baseline:.0%}"

    runs = [errors_of(run) for run in real.PUSHED]
    means = {key: sum(errors[key] for errors in runs) / len(runs) for key in runs[0]}
    rows = [{**errors, "title": f"`{run}`"} for run, errors in zip(real.PUSHED, runs, strict=True)]
    rows.append({**means, "title": "**Mean**"})
    return table(
        rows,
        {
            "Held-out run": text("title"),
            "**Model**": figure("model"),
            **{title: figure(name) for name, title in FORCE_BASELINES.items()},
            "Always zero": figure("zero"),
            "Under the best baseline": functools.partial(saving, ""),
            "The same, second half": functools.partial(saving, "late_"),
            "Model of free motion alone": figure("unlabelled"),
        },
    )


def _contacts_table(results: JsonObject) -> str:
    """Return the false and the missed contacts on each run of the UR5."""
    rows = []
    for run in real.FREE + real.PUSHED:
        score = results[f"ur5-{run}"]
        row = {key: value for key, value in score.items() if value is not None}
        row["title"] = f"`{run}`"
        row["momentum"] = score["baselines_false_contacts"]["momentum"]
        if delays := score["force_delay_ms"]:
            row["delay"] = max(delays.values())
            row["threshold"] = score["contact_n"]
        rows.append(row)
    return table(
        rows,
        {
            "Held-out run": text("title"),
            "False contacts": percent("false_contacts"),
            "Momentum observer's": percent("momentum"),
            "Missed contacts": percent("missed_contacts"),
            "Contact above (N)": figure("threshold"),
            "Labels late by (ms)": figure("delay"),
        },
    )


def _so101_table(results: JsonObject) -> str:
    """Return the pose errors of the SO-101 on each test run, for each seed."""
    model = "pose_error_500_deg"
    servo = "baseline_pose_error_500_deg"
    with_table = "with_table_pose_error_500_deg"

    def savings(baseline: str, row: JsonObject) -> str:
        pairs = zip(row[model], row[baseline], strict=True)
        return " / ".join(f"{1 - ours / theirs:.0%}" for ours, theirs in pairs)

    rows = []
    for run in real.SO101_TEST:
        scores = [results[f"so101-{seed}"][run] for seed in SO101_SEEDS]
        errors = {key: [score[key] for score in scores] for key in (model, servo, with_table)}
        rows.append({**errors, "title": f"`{run}`"})
    return table(
        rows,
        {
            "Test run": text("title"),
            "**Model** (°)": figures(model),
            "Servo model (°)": figures(servo),
            "Model under it": functools.partial(savings, servo),
            "Servo model with the table (°)": figures(with_table),
            "Model under that": functools.partial(savings, with_table),
        },
    )


def _loads_table(results: JsonObject) -> str:
    rows = [results["loads"][case] | {"title": title} for case, title in LOADS.items()]
    false_contacts = {"False contacts": percent("false_contacts")}
    return table(rows, {"Test logs": text("title")} | SHORT_POSE_COLUMNS | false_contacts)


def _pose_table(results: JsonObject) -> str:
    return table(
        [results[job] | {"title": title} for job, title in FITS.items()],
        {
            "Logs": text("title"),
            **SHORT_POSE_COLUMNS,
            "Model, 500 steps (°)": figure("pose_error_500_deg"),
            "Best baseline, 500": figure("baseline_pose_error_500_deg"),
            "Training (s)": figure("seconds"),
        },
    )


def _force_table(results: JsonObject) -> str:
    rows = []
    for rig in RIGS:
        score = results[f"arm-{rig}"]
        rows.append(score | {"arm": rig.title(), "title": "**Model**"})
        for baseline, error in score["baselines_force_error_n"].items():
            rows.append(
                {
                    "arm": rig.title(),
                    "title": baseline.title(),
                    "force_error_n": error,
                    "false_contacts": score["baselines_false_contacts"][baseline],
                }
            )
    return table(rows, {"Joints": text("arm"), "Method": text("title")} | FORCE_COLUMNS)


def _condition_table(results: JsonObject) -> str:
    rows = []
    for rig in RIGS:
        rows.append(results[f"arm-{rig}"] | {"arm": rig.title(), "title": "**Model**"})
        for name, title in CLASSIFIERS.items():
            rows.append(results[f"classifiers-{rig}"][name] | {"arm": rig.title(), "title": title})
    return table(
        rows,
        {
            "Joints": text("arm"),
            "Method": text("title"),
            "AUC": figure("condition_auc"),
            "Balanced accuracy": percent("condition_balanced_accuracy"),
        },
    )


def _adaptation_table(results: JsonObject) -> str:
    rows = [
        score | {"title": f"{arm}, {when}"}
        for job, arm in ADAPTATIONS.items()
        for when, score in results[job].items()
    ]
    columns = {
        "Arm": text("title"),
        "Model, 100 steps (°)": figure("pose_error_deg"),
        "Model, 500 steps (°)": figure("pose_error_500_deg"),
    }
    return table(rows, columns | FORCE_COLUMNS)


def _cloning_table(results: JsonObject) -> str:
    clones = results["cloning"]
    return table(
        [counts | {"title": f"{name.title()} the force"} for name, counts in clones.items()],
        {
            "Clone": text("title"),
            "Sorted right": lambda row: f"{row['successes']} of {row['trials']}",
            "95% interval": lambda row: " to ".join(f"{end:.1%}" for end in row["interval"]),
        },
    )


def _latency_table(results: JsonObject) -> str:
    return table(
        [results[f"latency-{name}"] | {"title": title} for name, title in STREAMS.items()],
        {
            "Model": text("title"),
            "Median (µs)": figure("median_us"),
            "99th percentile": figure("p99_us"),
        },
    )


def _parallel_jobs() -> list[Job]:
    """Return the jobs that may run side by side, in the order in which they start."""
    jobs: list[Job] = [(real.ur5, (run,)) for run in real.PUSHED + real.FREE]
    jobs += [(real.ur5_unlabelled, ())]
    jobs += [(real.so101, (seed,)) for seed in SO101_SEEDS]
    jobs += [(real.ur3, ()), (real.servo, ()), (studies.hidden_fit, ()), (studies.loads, ())]
    jobs += [(job, (rig,)) for job in (studies.arm, studies.classifiers) for rig in RIGS]
    jobs += [(studies.adaptation, ()), (studies.hidden_adaptation, ()), (studies.cloning, ())]
    jobs += [(studies.insertion, (method,)) for method in TRAININGS]
    jobs += [(studies.position_insertion, (method,)) for method in SERVOS]
    return jobs


def main(
    logs: Path = ROOT.parent / "shared" / "logs",
    out: Path = Path("runs/actuator"),
    workers: int = 2,
    only: tuple[str, ...] = (),
    redraw: bool = False,
) -> None:
    """Run the jobs that have no result yet, and then write the results and the tables.

    Args:
        logs: The folder that holds the real logs, in the folders that docs/actuators.md names.
        out: Where the simulated logs, the fits and the results go. Delete it after a change.
        workers: How many jobs run at once, each on a core of its own.
        only: Run just these jobs, such as arm-five or insertion, and write no page.
        redraw: Run nothing, and remake the tables from actuator.json.
    """
    if not redraw:
        if not only and not (logs / "ur3_aspectum").is_dir():
            sys.exit(f"{logs} lacks the real logs. Give --logs their folder, as {PAGE.name} says.")
        store = real.StoreWithLogs(out, logs)
        jobs = _parallel_jobs()
        run_all(store, jobs, workers, only)
        if only:
            return
        # The timings run in this process, with nothing beside them.
        jobs += [(studies.latency, (name,)) for name in STREAMS]
        results = {
            store.result_file(job.__name__, *arguments).stem: job(store, *arguments)
            for job, arguments in jobs
        }
        write_results(RESULTS, {"format": 1, "results": results})
    tables = make_tables(json.loads(RESULTS.read_text()))
    PAGE.write_text(fill(PAGE.read_text("utf-8"), tables), "utf-8")
    print(f"Wrote {RESULTS} and {PAGE}")


if __name__ == "__main__":
    tyro.cli(main)
