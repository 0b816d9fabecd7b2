"""The arm as a few capsules, whose distances have the closed form that the training loss needs."""

import itertools
from typing import Any, NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float, Int

from mjx_insert.geometry.distances import segment_distance
from mjx_insert.robot.poses import link_of_body
from mjx_insert.robot.shapes import mesh_vertices

BODY_MARGIN = 0.005  # m that training keeps free around the arm
TOOL = ("gripper", "bottle")
MAX_PER_LINK = 2  # a link with more shapes gets one capsule around them all

_TYPES = mujoco.mjtGeom
_ROUND = (_TYPES.mjGEOM_SPHERE, _TYPES.mjGEOM_CAPSULE, _TYPES.mjGEOM_CYLINDER)
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


class Capsules(NamedTuple):
    """Capsules around the shapes that collide. A cylinder keeps its axis and its radius."""

    names: tuple[str, ...]
    link: Int[np.ndarray, " shapes"]
    """The joint frame that carries each: 0 is the fixed base, 1 the first joint."""
    ends: Float[np.ndarray, "shapes 4 2"]
    """Both ends of each axis in that frame, as homogeneous columns."""
    radius: Float[np.ndarray, " shapes"]
    pairs: Int[np.ndarray, "pairs 2"]
    """The shapes that can strike each other in MuJoCo."""
    reach: Float[np.ndarray, " pairs"]
    """How far apart the axes of each pair are when it touches."""


def make_capsules(
    model: mujoco.MjModel, data: mujoco.MjData, frames: Float[np.ndarray, "links 4 4"]
) -> tuple[Capsules, list[list[int]]]:
    """From the joint frames of the pose in `data`. Also returns the geoms in each capsule."""
    groups = _groups(model)
    link = link_of_body(model)[model.geom_bodyid[[group[0] for group in groups]]]
    axes, radii = zip(*(_enclose(model, data, group) for group in groups), strict=True)
    ends = np.pad(np.array(axes).mT, ((0, 0), (0, 1), (0, 0)), constant_values=1)
    every = itertools.combinations(range(len(groups)), 2)
    pairs = np.array([(a, b) for a, b in every if _collide(model, groups[a], groups[b])], int)
    pairs = pairs.reshape(-1, 2)
    capsules = Capsules(
        names=tuple(model.geom(group[0]).name for group in groups),
        link=link,
        ends=np.linalg.solve(frames[link], ends).round(14),
        radius=np.array(radii),
        pairs=pairs,
        reach=np.array(radii)[pairs].sum(-1),
    )
    return capsules, groups


def tighten(
    capsules: Capsules,
    groups: list[list[int]],
    model: mujoco.MjModel,
    poses: Float[np.ndarray, "poses joints"],
    frames: Float[np.ndarray, "poses links 4 4"],
) -> Capsules:
    """Lets capsules overlap as far as the shapes in them were seen to stay apart.

    Capsules around a compact wrist overlap in every pose, and the loss would fight that for ever.
    The first pose is home, which must cost nothing.
    """
    ends = (frames[:, capsules.link] @ capsules.ends)[..., :3, :]
    distance = segment_distance(*(ends[:, shapes] for shapes in capsules.pairs.T))
    owner = {geom: index for index, group in enumerate(groups) for geom in group}
    touching = np.zeros((len(poses), len(groups), len(groups)), bool)
    data = mujoco.MjData(model)
    for row, data.qpos in enumerate(poses):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        for a, b in data.contact.geom:
            touching[row, owner[a], owner[b]] = touching[row, owner[b], owner[a]] = True
    farthest_touch = np.where(touching[:, *capsules.pairs.T], distance, -np.inf).max(0)
    needed = np.maximum(farthest_touch, distance.min(0) - BODY_MARGIN)
    return capsules._replace(reach=np.min([capsules.reach, needed, distance[0] - BODY_MARGIN], 0))


def _groups(model: mujoco.MjModel) -> list[list[int]]:
    solid = np.flatnonzero(model.geom_contype).tolist()
    tool = [geom for geom in solid if model.geom(geom).name in TOOL]
    link, groups = link_of_body(model)[model.geom_bodyid], []
    for number in range(model.njnt + 1):
        geoms = [geom for geom in solid if link[geom] == number and geom not in tool]
        groups += [geoms] if len(geoms) > MAX_PER_LINK else [[geom] for geom in geoms]
    return groups + [[geom] for geom in tool]


def _collide(model: mujoco.MjModel, first: list[int], second: list[int]) -> bool:
    for a, b in itertools.product(model.geom_bodyid[first], model.geom_bodyid[second]):
        near, far = sorted(model.body_weldid[[a, b]])
        neighbours = near in (far, model.body_weldid[model.body_parentid[far]])
        if not neighbours and (min(a, b) << 16) + max(a, b) not in model.exclude_signature:
            return True
    return False


def _enclose(model: mujoco.MjModel, data: mujoco.MjData, geoms: list[int]) -> tuple[Any, float]:
    """The ends and the radius of a capsule around some geoms."""
    balls = np.vstack([_balls(model, data, geom) for geom in geoms])
    centers, radii = balls[:, :3], balls[:, 3]
    if len(geoms) == 1 and _TYPES(model.geom_type[geoms[0]]) in _ROUND:
        return centers, radii[0]
    axes = np.linalg.eigh(np.cov(centers.T)).eigenvectors  # the longest comes last
    local = centers @ axes
    middle = ((local - radii[:, None]).min(0) + (local + radii[:, None]).max(0))[:2] / 2
    across = np.linalg.norm(local[:, :2] - middle, axis=1)
    radius = (across + radii).max()
    under_cap = np.sqrt(np.maximum((radius - radii) ** 2 - across**2, 0))
    low, high = (local[:, 2] + under_cap).min(), (local[:, 2] - under_cap).max()
    return np.array([[*middle, low], [*middle, high]]) @ axes.T, radius


def _balls(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> Float[np.ndarray, "balls 4"]:
    """Centres and radii of balls whose convex hull holds a geom."""
    kind, size = _TYPES(model.geom_type[geom]), model.geom_size[geom]
    if kind in _ROUND:
        half = 0.0 if kind == _TYPES.mjGEOM_SPHERE else size[1]
        points, radius = np.array([[0, 0, -half], [0, 0, half]]), size[0]
    elif kind == _TYPES.mjGEOM_MESH:
        points, radius = mesh_vertices(model, model.geom_dataid[geom]), 0.0
    else:
        points, radius = _CORNERS * size, 0.0
    centers = data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T
    return np.column_stack([centers, np.full(len(centers), radius)])
