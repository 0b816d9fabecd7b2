"""The designed lead-in of `tight`, against straight chamfers."""

from pathlib import Path

import numpy as np
from harness.jobs import Result, Store, stored

import mjx_insert
from designs.fingers import SEEDS, TUNING_SEED
from mjx_insert.cell.lead_in import lead_in_points, with_lead_in
from mjx_insert.cell.reading import with_training
from mjx_insert.codesign.socket import train_with_shape
from mjx_insert.codesign.socket_scores import kept_score

DEPTHS = (4, 8, 11, 15)  # mm, up to the deepest that a design may be
EPISODES, TUNING_EPISODES, TEST_SEED = 400, 100, 2


@stored
def sockets(store: Store) -> Result:
    """Each shape has a controller trained for it, with the same loss and the same updates."""
    tuning = {depth: _straight(store, depth, TUNING_SEED)["error"] for depth in DEPTHS}
    depths = {"own": None, "straight": min(tuning, key=tuning.__getitem__)}
    rows = [
        {"method": name} | _straight(store, depth, seed)
        for name, depth in depths.items()
        for seed in SEEDS
    ]
    rows += [{"method": "codesign"} | _designed(store, seed) for seed in SEEDS]
    return {"depth_mm": depths["straight"], "tuning": tuning, "episodes": EPISODES, "rows": rows}


@stored
def _straight(store: Store, depth: int | None, seed: int) -> Result:
    cell, out = mjx_insert.load_cell("tight"), store.out / f"straight-{depth}-{seed}"
    if depth:
        cell = with_lead_in(cell, np.array([[0, depth], [cell.socket.chamfer_mm, 0]], float))
    mjx_insert.train(cell, out, seed=seed, resume=True, engine="auto")
    return _score(out, seed)


@stored
def _designed(store: Store, seed: int) -> Result:
    out = store.out / f"designed-{seed}"
    cell = train_with_shape(with_training(mjx_insert.load_cell("tight"), seed=seed), out)
    return _score(out, seed) | {"depths_mm": lead_in_points(cell.socket)[:, 1].tolist()}


def _score(run: Path, seed: int) -> Result:
    episodes = (TUNING_EPISODES, seed) if seed == TUNING_SEED else (EPISODES, TEST_SEED)
    return kept_score(run, *episodes)
