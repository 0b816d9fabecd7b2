"""Optimises the shape of parts together with their control, after Xu et al., RSS 2021."""

from mjx_insert.codesign.cages import Cage, box_cages, coordinates, lattice_cage
from mjx_insert.codesign.folder import read_result
from mjx_insert.codesign.loading import load_task
from mjx_insert.codesign.meshes import load_mesh
from mjx_insert.codesign.morphology import embody, make_rig
from mjx_insert.codesign.optimization import optimize
from mjx_insert.codesign.simulation import draw_trial, simulate
from mjx_insert.codesign.task import (
    Motion,
    Parameter,
    Part,
    Task,
    Touches,
    Trial,
    Variation,
    VariedTrial,
)

__all__ = ["Cage", "Motion", "Parameter", "Part", "Task", "Touches", "Trial"]
__all__ += ["Variation", "VariedTrial"]
__all__ += ["box_cages", "coordinates", "lattice_cage", "load_mesh", "load_task"]
__all__ += ["draw_trial", "embody", "make_rig", "optimize", "read_result", "simulate"]
