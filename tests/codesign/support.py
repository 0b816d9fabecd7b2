"""The tasks and cells that the tests of co-design share."""

import jax
import numpy as np
import trimesh

import mjx_insert
from tests.support import ROOT, changed

PADDLE = ROOT / "examples" / "paddle.py"
BOTTLES = {
    "round": ("tight", {}),
    "oval": ("factory", {}),
    "square": ("factory", {"size_mm": [40, 40], "corner_radius_mm": 0}),
    "turned": ("factory", {"size_mm": [24, 70], "corner_radius_mm": 6, "mass_kg": 0.5}),
}


def cell_with(bottle):
    """Return a preset's cell, with the bottle that has this name in `BOTTLES`."""
    preset, keys = BOTTLES[bottle]
    return changed(mjx_insert.load_cell(preset), bottle=keys)


def sample_designs(task, count):
    """Yield a task's plain designs, and `count` with each parameter on a bound or between them."""
    random = np.random.default_rng(0)
    starting = {name: parameter.start for name, parameter in task.parameters.items()}
    for design in task.plain.values():
        yield starting | design
    for _ in range(count):
        yield {
            name: low + (high - low) * random.uniform(-0.5, 1.5, np.shape(start)).clip(0, 1)
            for name, (low, high, start) in task.parameters.items()
        }


def cage_meshes(task, design):
    """Return the cage of each part of a design, as a mesh."""
    cages = task.cages(jax.tree.map(jax.numpy.asarray, design))
    return [trimesh.Trimesh(*cages[part.cage], process=False) for part in task.parts]
