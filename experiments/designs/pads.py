"""The gripper's designed pads, against flat ones and V-grooves."""

import numpy as np
from harness.jobs import Result, Store, stored

from designs.descent import Freedom, descend, freedoms, make_descent
from designs.fingers import SEEDS, TUNING_SEED
from mjx_insert.codesign import load_task, make_rig
from mjx_insert.codesign.scoring import make_scorer
from mjx_insert.codesign.tasks.gripper import PAD_SIZE, RELIEF

GROOVES = (90, 105, 120, 140)  # degrees between the faces: 90 is the deepest that fits


@stored
def pads(store: Store) -> Result:
    """Each plain shape gets its own optimised control. The grooves have the pads' whole area."""
    rig = make_rig(task := load_task("gripper"))
    block, scorer, free = make_descent(rig), make_scorer(task), freedoms(rig)

    def groove(degrees: float) -> Freedom:
        relief = np.linspace(0, PAD_SIZE / 2, 3) / np.tan(np.radians(degrees) / 2)
        angles = np.arcsin(np.clip(2 * relief / RELIEF - 1, -1, 1))
        return free["control_only"]._replace(offset=np.repeat(angles, 5))

    def run(freedom: Freedom, seed: int, *trials: int) -> Result:
        scored = scorer(descend(rig, block, freedom, seed)[0], *trials)
        return {"error": scored.error, "replay_error": scored.replay_error}

    tuning = {each: run(groove(each), TUNING_SEED, TUNING_SEED) for each in GROOVES}
    best = min(tuning, key=lambda each: tuning[each]["replay_error"])
    shapes = {"flat": free["control_only"], "groove": groove(best), "codesign": free["codesign"]}
    rows = [{"method": name} | run(each, seed) for name, each in shapes.items() for seed in SEEDS]
    return {"groove_deg": best, "tuning": tuning, "rows": rows}
