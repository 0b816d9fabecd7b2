"""A cell's obstacles in SI units, and in a scene."""

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.poses import Pose, from_angles, from_pose
from mjx_insert.cell.schema import Cell, Obstacle

BODY = "obstacles"


def obstacle_pose(obstacle: Obstacle) -> Pose:
    """Its centre and its axes in the base frame."""
    position, angles = np.array(obstacle.position_mm) / 1000, np.radians(obstacle.rotation_deg)
    return from_angles(position, angles).round(14)  # exact zeros keep the kernels small


def half_extents(obstacle: Obstacle) -> Float[np.ndarray, "3"]:
    """Half its size along each of its own axes, in metres."""
    across = obstacle.diameter_mm
    return np.array(obstacle.size_mm or (across, across, obstacle.height_mm or across)) / 2000


def add_obstacles(cell: Cell, spec: mujoco.MjSpec) -> None:
    """Adds one fixed body, with a geom `obstacle_N` for each. They touch the arm and its tool."""
    body = spec.worldbody.add_body(name=BODY)
    for index, obstacle in enumerate(cell.obstacles):
        (position, quaternion), half = from_pose(obstacle_pose(obstacle)), half_extents(obstacle)
        body.add_geom(
            name=f"obstacle_{index}",
            type=getattr(mujoco.mjtGeom, f"mjGEOM_{obstacle.shape.upper()}"),
            pos=position,
            quat=quaternion,
            size=half[[0, 2, 1]] if obstacle.shape == "cylinder" else half,
            rgba=[0.78, 0.3, 0.26, 1],
            contype=0,
            conaffinity=1,
        )


def obstacle_label(cell: Cell, index: int) -> str:
    """What to call an obstacle in a message."""
    obstacle = cell.obstacles[index]
    named = f'obstacle "{obstacle.name}"' if obstacle.name else obstacle.shape
    return f"{named} (obstacles[{index}])"
