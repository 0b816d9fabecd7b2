"""The jobs on real logs: each fits on some runs, and scores on others."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness.jobs import Result, Store, stored

from actuators.studies import fitted
from mjx_insert import actuator
from mjx_insert.actuator.dataset import column
from mjx_insert.actuator.estimation import observers
from mjx_insert.actuator.training import scoring
from mjx_insert.actuator.training.force_baselines import baseline_forces

PUSHED = ("push_moving", "push_still_a", "push_still_z")
FREE = ("free_4", "free_5", "free_7", "free_9")
UR5_COLUMNS = Path(__file__).with_name("ur5_kufieta.toml")
# The force sensor's training does not depend on it, and these jobs publish no pose error.
FEW_UPDATES = 20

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
class Logs(Store):
    """A store, and the folder of the real logs."""

    real: Path

    def files(self, folder: str, names: tuple[str, ...]) -> list[Path]:
        """Some runs of one data set."""
        return [self.real / folder / f"{name}.csv" for name in names]


@stored
def ur5(store: Logs, held_out: str) -> Result:
    """Force on one run, by a model of all the others."""
    others = tuple(name for name in PUSHED + FREE if name != held_out)
    return _force(store, f"ur5-{held_out}", others, held_out)


@stored
def ur5_unlabelled(store: Logs) -> Result:
    """Force on each push run, by a model of the free runs alone."""
    return {name: _force(store, "ur5-unlabelled", FREE, name) for name in PUSHED}


def _force(store: Logs, name: str, training: tuple[str, ...], test: str) -> Result:
    """Also the errors in the second half of the run, which the method's design never looked at."""
    logs = store.files("ur5_kufieta", training)
    fitted(store, name, logs, "ur5", columns=UR5_COLUMNS, updates=FEW_UPDATES)
    model = actuator.load_model(store.out / name)
    log = actuator.read_log(store.files("ur5_kufieta", (test,))[0], UR5_COLUMNS)
    parts, predictor = scoring.measure_logs(model, [log]), scoring.make_predictor(model)
    forces = baseline_forces(model, parts)
    forces["model"], labels = (
        scoring.sensed_force(model, predictor, parts)[0],
        column(parts, "force"),
    )
    half = len(labels) // 2
    late = {key: observers.force_error(each[half:], labels[half:]) for key, each in forces.items()}
    zero = {"no_estimate_n": float(abs(labels).mean())}
    return actuator.evaluate(model, log) | zero | {"second_half_n": late}


@stored
def so101(store: Logs, seed: int) -> Result:
    """From joint targets to motion, on each of the two runs that are like tasks."""
    training, validation = (
        store.files("so101_sage", x) for x in (SO101_TRAINING, SO101_VALIDATION)
    )
    options = {"validation": validation, "commands": True, "seed": seed}
    cost = fitted(store, f"so101-{seed}", training, "so101", **options)
    return {
        name: cost
        | actuator.evaluate(store.out / f"so101-{seed}", store.files("so101_sage", (name,)))
        for name in SO101_TEST
    }


@stored
def ur3(store: Logs) -> Result:
    """The two files are different excitation trajectories."""
    training, test = store.files("ur3_aspectum", ("id1", "id2"))
    cost = fitted(store, "ur3", [training], "ur3")
    return cost | actuator.evaluate(store.out / "ur3", test)


@stored
def servo(store: Logs) -> Result:
    """Of the four gains and four motions, each is once in the test and once in validation."""
    grid = np.reshape(sorted((store.real / "servo_bam_xl330").glob("*.json")), (4, 4))
    training, validation, test = (
        [grid[row, (row + shift) % 4] for row in range(4) for shift in shifts]
        for shifts in ((2, 3), (1,), (0,))
    )
    cost = fitted(store, "servo", training, "pendulum", validation=validation)
    return cost | actuator.evaluate(store.out / "servo", test)
