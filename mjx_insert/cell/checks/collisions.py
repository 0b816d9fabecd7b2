"""The scene in which the checks look for collisions, and the message for one that they find."""

import mujoco
import numpy as np

from mjx_insert.cell.file.diagnostics import alternatives
from mjx_insert.cell.scene.models import geom_label, scene_spec
from mjx_insert.cell.scene.neighbours import Neighbours, place_neighbours
from mjx_insert.cell.workcell import Workcell

TOOL_GEOMS = frozenset({"bottle", "jaws", "gripper"})
"""Names of the scene's geoms that belong to the tool, and not to the arm."""


def scene_without_neighbours(workcell: Workcell) -> mujoco.MjModel:
    """Return the compiled scene with the neighbouring sockets moved out of the way.

    `swept_volume` checks the neighbours instead, in every position that they can have.
    """
    model = scene_spec(workcell).compile()
    if workcell.belt.pitch:
        place_neighbours(model, Neighbours(np.zeros((0, 3)), np.zeros(0), np.zeros(0, bool)))
    return model


def describe_collision(workcell: Workcell, geoms: list[str], when: str, remedies: list[str]) -> str:
    """Return the problem that two geoms collide, in a sentence that begins with `when`.

    `remedies` are imperative phrases. Moving the obstacle comes before them, if it is the file's.
    """
    labels = [geom_label(workcell, name) for name in geoms]
    if any(each.label in labels and not each.is_mount for each in workcell.obstacles):
        remedies = ["move the obstacle", *remedies]
    first, second = labels
    return f"{when}, the {first} collides with the {second}. {alternatives(remedies)}"


def link_remedies(workcell: Workcell, geoms: list[str]) -> list[str]:
    """Return the remedies that change where the arm's links are for one position of the tool.

    There are none if only the tool collides, with something that is not the arm.
    """
    fixtures = ("obstacle_", "socket", "belt", "tray_", "neighbour_")
    if all(name in TOOL_GEOMS or name.startswith(fixtures) for name in geoms):
        return []
    in_place = ", in place of robot.home_mm," if workcell.cell.robot.home_mm else ""
    return [
        "raise tool.length_mm",
        f"set robot.home_deg{in_place} to a pose that bends the elbow and the wrist another way",
    ]
