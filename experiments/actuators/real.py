"""The jobs on real logs, each of which fits on some runs and scores on others."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness.jobs import Store, stored

from actuators.studies import fit_cost
from mjx_insert import actuator
from mjx_insert.actuator.dataset import stack_channel
from mjx_insert.actuator.estimation.force_baselines import baseline_forces, force_error
from mjx_insert.actuator.preparation import prepare_logs
from mjx_insert.actuator.training.force import estimated_forces
from mjx_insert.actuator.training.replay import Predictor
from mjx_insert.storage.sources import JsonObject

PUSHED = ("push_moving", "push_still_a", "push_still_z")
FREE = ("free_4", "free_5", "free_7", "free_9")
UR5_COLUMNS = Path(__file__).with_name("ur5_kufieta.toml")
# The force sensor's training does not depend on it, and the UR5's jobs publish no pose error.
UR5_UPDATES = 20

SO101_TRAINING = (
    "backlash_detection",
    "boundary_exploration",
    "chirp_sweep",
    "prbs_excitation",
    "single_joint_elbow",
)
SO101_VALIDATION = ("hold_under_gravity", "workspace_sweep")
SO101_TEST = ("random_waypoints", "pick_place")


@dataclass(frozen=True)
class StoreWithLogs(Store):
    """A store of results that also knows where the real logs are."""

    real_logs: Path
    """The folder that holds a subfolder for each data set."""

    def files(self, data_set: str, *runs: str) -> list[Path]:
        """Return the CSV files of some runs of one data set."""
        return [self.real_logs / data_set / f"{run}.csv" for run in runs]


@stored
def ur5(store: StoreWithLogs, held_out: str) -> JsonObject:
    """Score the force on one run of the UR5, with a model of all the others."""
    others = tuple(name for name in PUSHED + FREE if name != held_out)
    return _score_ur5(store, f"ur5-{held_out}", others, held_out)


@stored
def ur5_unlabelled(store: StoreWithLogs) -> JsonObject:
    """Score the force on each push run of the UR5, with a model of the free runs alone."""
    return {name: _score_ur5(store, "ur5-unlabelled", FREE, name) for name in PUSHED}


@stored
def so101(store: StoreWithLogs, seed: int) -> JsonObject:
    """Score the SO-101's motion from its joint targets, on the two runs that are like tasks."""
    out = store.out / f"so101-{seed}"
    training = store.files("so101_sage", *SO101_TRAINING)
    validation = store.files("so101_sage", *SO101_VALIDATION)
    actuator.fit(
        training, "so101", out, validation=validation, commands=True, seed=seed, resume=True
    )
    cost = fit_cost(out)
    return {
        name: {**cost, **actuator.evaluate(out, store.files("so101_sage", name))}
        for name in SO101_TEST
    }


@stored
def ur3(store: StoreWithLogs) -> JsonObject:
    """Fit the UR3 on one excitation trajectory, and score it on another."""
    out = store.out / "ur3"
    training, test = store.files("ur3_aspectum", "id1", "id2")
    actuator.fit(training, "ur3", out, resume=True)
    return {**fit_cost(out), **actuator.evaluate(out, test)}


@stored
def servo(store: StoreWithLogs) -> JsonObject:
    """Fit and score the XL330. Each of four gains and four motions tests and validates once."""
    out = store.out / "servo"
    files = sorted((store.real_logs / "servo_bam_xl330").glob("*.json"))

    def diagonals(*shifts: int) -> list[Path]:
        return [files[4 * row + (row + shift) % 4] for row in range(4) for shift in shifts]

    actuator.fit(diagonals(2, 3), "pendulum", out, validation=diagonals(1), resume=True)
    return {**fit_cost(out), **actuator.evaluate(out, diagonals(0))}


def _score_ur5(store: StoreWithLogs, name: str, training: tuple[str, ...], test: str) -> JsonObject:
    """Fit into the folder `name`, and score on the run `test` and on its second half.

    The method was designed without looking at the second halves.
    """
    logs = store.files("ur5_kufieta", *training)
    model = actuator.fit(
        logs, "ur5", store.out / name, columns=UR5_COLUMNS, updates=UR5_UPDATES, resume=True
    )
    (file,) = store.files("ur5_kufieta", test)
    log = actuator.read_log(file, UR5_COLUMNS)
    parts = prepare_logs(model, [log]).parts
    labels = stack_channel(parts, "force")
    forces = baseline_forces(model, parts)
    forces["model"], _ = estimated_forces(model, Predictor(model), parts)
    half = len(labels) // 2
    return {
        **actuator.evaluate(model, log),
        "no_estimate_n": float(np.abs(labels).mean()),
        "second_half_n": {
            method: force_error(force[half:], labels[half:]) for method, force in forces.items()
        },
    }
