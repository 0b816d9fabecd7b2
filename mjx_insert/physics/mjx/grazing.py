"""Finds a geom that its joints hold exactly on a plane, so that rounding decides if it touches."""

import mujoco
import numpy as np

from mjx_insert.physics.common._mjx import geom_pairs, mjx
from mjx_insert.physics.common.flags import known
from mjx_insert.physics.mjx.collisions import can_move

_ROUNDING = 1e-6  # m, and the same for a cosine


def grazing_geoms(model: mjx.Model) -> list[int]:
    """At `qpos0`. Numbers that are traced cannot be checked."""
    planes = [(a, b) for a, b, _ in geom_pairs(model) if model.geom_type[a] == mjx.GeomType.PLANE]
    moving = [pair for pair in planes if can_move(model, np.array(pair))]
    return [geom for plane, geom in moving if _grazes(model, plane, geom)]


def _grazes(model: mjx.Model, plane: int, geom: int) -> bool:
    carrier, joints = model.geom_bodyid[plane], _joints_above(model, model.geom_bodyid[geom])
    origin, rotation = in_world(model, carrier, known(model.geom_pos)[plane])
    normal = rotation @ _matrix(known(model.geom_quat)[plane])[:, 2]
    for joint in joints + _joints_above(model, carrier):
        axis = in_world(model, model.jnt_bodyid[joint])[1] @ known(model.jnt_axis)[joint]
        level = {mjx.JointType.SLIDE: 0, mjx.JointType.HINGE: 1}.get(model.jnt_type[joint], np.inf)
        if abs(abs(axis @ normal) - level) > _ROUNDING:
            return False
    center, turn = in_world(model, model.geom_bodyid[geom], known(model.geom_pos)[geom])
    height = (center - origin) @ normal - known(model.geom_margin)[[plane, geom]].sum()
    down = normal @ turn @ _matrix(known(model.geom_quat)[geom])
    return bool(abs(height - _reach(model, geom, down)) < _ROUNDING)


def _reach(model: mjx.Model, geom: int, direction: np.ndarray) -> float:
    """Return how far a geom extends from its centre along a direction of its own frame, in m."""
    size = known(model.geom_size)[geom]
    along_axis = size[1] * abs(direction[2])
    reaches = {
        mjx.GeomType.SPHERE: size[0],
        mjx.GeomType.CAPSULE: size[0] + along_axis,
        mjx.GeomType.CYLINDER: size[0] * np.linalg.norm(direction[:2]) + along_axis,
        mjx.GeomType.ELLIPSOID: np.linalg.norm(size * direction),
    }
    return reaches.get(model.geom_type[geom], size @ abs(direction))


def _joints_above(model: mjx.Model, body: int) -> list[int]:
    own = np.flatnonzero(model.jnt_bodyid == body).tolist()
    return own + _joints_above(model, model.body_parentid[body]) if body else []


def in_world(
    model: mjx.Model, body: int, point: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a point of a body, and that body's rotation, in the world's frame at `qpos0`."""
    point, rotation = np.zeros(3) if point is None else point, np.eye(3)
    while body:
        turn = _matrix(known(model.body_quat)[body])
        point, rotation = known(model.body_pos)[body] + turn @ point, turn @ rotation
        body = model.body_parentid[body]
    return point, rotation


def _matrix(quaternion: np.ndarray) -> np.ndarray:
    mujoco.mju_quat2Mat(matrix := np.zeros(9), quaternion.astype(float))
    return matrix.reshape(3, 3)
