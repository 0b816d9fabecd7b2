"""The arm's collision model for training: a few capsules, whose distances have a closed form."""

import itertools
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Bool, Float, Int

from mjx_insert.geometry.distances import segment_distance
from mjx_insert.geometry.kinematics import Chain, forward_kinematics
from mjx_insert.robot.geoms import mesh_vertices
from mjx_insert.robot.mjcf import is_excluded
from mjx_insert.robot.poses import link_of_body

BODY_MARGIN = 0.005
"""Clearance that training keeps around the arm, in metres."""

TOOL_GEOMS = ("gripper", "bottle")
"""Names of the tool's geoms, and of their capsules."""

MAX_CAPSULES_PER_LINK = 2
"""Largest number of capsules on a link. A link with more geoms gets one capsule around all."""

_GEOM = mujoco.mjtGeom
_ROUND_TYPES = (_GEOM.mjGEOM_SPHERE, _GEOM.mjGEOM_CAPSULE, _GEOM.mjGEOM_CYLINDER)
_BOX_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


class Capsules(NamedTuple):
    """Capsules that enclose the arm's collision geoms. A cylinder's has its axis and radius."""

    names: tuple[str, ...]
    """Name of the first geom in each capsule."""
    link: Int[np.ndarray, " capsules"]
    """Index of the frame that carries each capsule: 0 is the fixed base, 1 the first joint."""
    ends: Float[np.ndarray, "capsules 4 2"]
    """Both ends of each capsule's axis in its frame, in metres, as homogeneous columns."""
    radius: Float[np.ndarray, " capsules"]
    """Radius of each capsule, in metres."""
    pairs: Int[np.ndarray, "pairs 2"]
    """Indices of the pairs of capsules whose geoms can collide in MuJoCo."""
    reach: Float[np.ndarray, " pairs"]
    """Distance between the axes of each pair at which it counts as touching, in metres."""


def fit_capsules(
    model: mujoco.MjModel, data: mujoco.MjData, frames: Float[np.ndarray, "links 4 4"]
) -> Capsules:
    """Return capsules that enclose the model's colliding geoms.

    Args:
        model: The arm with its tool.
        data: The model's kinematics in any pose.
        frames: The frames of the base and of each joint in that pose.
    """
    groups = _geom_groups(model)
    first_geoms = [group[0] for group in groups]
    link = link_of_body(model)[model.geom_bodyid[first_geoms]]
    axes, radii = zip(*(_enclosing_capsule(model, data, group) for group in groups), strict=True)
    ends = np.pad(np.array(axes).mT, ((0, 0), (0, 1), (0, 0)), constant_values=1)
    radius = np.array(radii)
    colliding = [
        (a, b)
        for a, b in itertools.combinations(range(len(groups)), 2)
        if _can_collide(model, groups[a], groups[b])
    ]
    pairs = np.array(colliding, int).reshape(-1, 2)
    return Capsules(
        names=tuple(model.geom(geom).name for geom in first_geoms),
        link=link,
        ends=np.linalg.solve(frames[link], ends).round(14),
        radius=radius,
        pairs=pairs,
        reach=radius[pairs].sum(-1),
    )


def allow_overlaps(
    capsules: Capsules,
    model: mujoco.MjModel,
    chain: Chain,
    poses: Float[np.ndarray, "poses joints"],
) -> Capsules:
    """Return the capsules with `reach` reduced where they overlap although their geoms do not.

    Capsules around a compact wrist overlap in every pose, which the loss would always penalise.

    Args:
        capsules: The result of `fit_capsules`.
        model: The model that they were fitted to.
        chain: That model's kinematic chain.
        poses: Joint angles to try, in radians. The first pose is home, which must cost nothing.
    """
    frames = np.insert(forward_kinematics(chain, poses), 0, np.eye(4), axis=1)
    ends = (frames[:, capsules.link] @ capsules.ends)[..., :3, :]
    first, second = capsules.pairs.T
    distance = segment_distance(ends[:, first], ends[:, second])
    is_touching = _contacts_between_groups(model, poses)[:, first, second]
    farthest_contact = np.where(is_touching, distance, -np.inf).max(0)
    needed = np.maximum(farthest_contact, distance.min(0) - BODY_MARGIN)
    free_at_home = distance[0] - BODY_MARGIN
    return capsules._replace(reach=np.min([capsules.reach, needed, free_at_home], 0))


def _contacts_between_groups(
    model: mujoco.MjModel, poses: Float[np.ndarray, "poses joints"]
) -> Bool[np.ndarray, "poses capsules capsules"]:
    """Return, for each pose and pair of capsules, whether MuJoCo finds their geoms in contact."""
    groups = _geom_groups(model)
    group_of = {geom: index for index, group in enumerate(groups) for geom in group}
    is_touching = np.zeros((len(poses), len(groups), len(groups)), bool)
    data = mujoco.MjData(model)
    for index, qpos in enumerate(poses):
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        for a, b in data.contact.geom:
            is_touching[index, group_of[a], group_of[b]] = True
    return is_touching | is_touching.mT


def _geom_groups(model: mujoco.MjModel) -> list[list[int]]:
    """Return the indices of the geoms in each capsule, from the base to the tool."""
    colliding = np.flatnonzero(model.geom_contype).tolist()
    tool = [geom for geom in colliding if model.geom(geom).name in TOOL_GEOMS]
    link_of_geom = link_of_body(model)[model.geom_bodyid]
    groups = []
    for link in range(model.njnt + 1):
        geoms = [geom for geom in colliding if link_of_geom[geom] == link and geom not in tool]
        if len(geoms) > MAX_CAPSULES_PER_LINK:
            groups.append(geoms)
        else:
            groups += [[geom] for geom in geoms]
    return groups + [[geom] for geom in tool]


def _can_collide(model: mujoco.MjModel, first: list[int], second: list[int]) -> bool:
    """Return whether MuJoCo tests any of the first geoms against any of the second."""
    for a, b in itertools.product(model.geom_bodyid[first], model.geom_bodyid[second]):
        inner, outer = sorted(model.body_weldid[[a, b]])
        are_adjacent = inner in (outer, model.body_weldid[model.body_parentid[outer]])
        if not are_adjacent and not is_excluded(model, a, b):
            return True
    return False


def _enclosing_capsule(
    model: mujoco.MjModel, data: mujoco.MjData, geoms: list[int]
) -> tuple[Float[np.ndarray, "2 3"], float]:
    """Return the ends in the world frame and the radius of a capsule around geoms, in metres."""
    spheres = np.vstack([_bounding_spheres(model, data, geom) for geom in geoms])
    centers = spheres[:, :3]
    radii = spheres[:, 3]
    if len(geoms) == 1 and _GEOM(model.geom_type[geoms[0]]) in _ROUND_TYPES:
        return centers, radii[0]
    # The capsule lies along the longest principal axis, which comes last.
    axes = np.linalg.eigh(np.cov(centers.T)).eigenvectors
    local = centers @ axes
    middle = ((local - radii[:, None]).min(0) + (local + radii[:, None]).max(0))[:2] / 2
    off_axis = np.linalg.norm(local[:, :2] - middle, axis=1)
    radius = (off_axis + radii).max()
    # A sphere may lie this far beyond an end of the axis, and still be inside that end's cap.
    overhang = np.sqrt(np.maximum((radius - radii) ** 2 - off_axis**2, 0))
    low = (local[:, 2] + overhang).min()
    high = (local[:, 2] - overhang).max()
    return np.array([[*middle, low], [*middle, high]]) @ axes.T, radius


def _bounding_spheres(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int
) -> Float[np.ndarray, "spheres 4"]:
    """Return the centres and radii of spheres whose convex hull encloses a geom, in metres."""
    kind = _GEOM(model.geom_type[geom])
    size = model.geom_size[geom]
    radius = 0.0
    if kind in _ROUND_TYPES:
        radius = size[0]
        half_length = 0.0 if kind == _GEOM.mjGEOM_SPHERE else size[1]
        points = np.array([[0, 0, -half_length], [0, 0, half_length]])
    elif kind == _GEOM.mjGEOM_MESH:
        points = mesh_vertices(model, model.geom_dataid[geom])
    else:
        points = _BOX_CORNERS * size
    centers = data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T
    return np.column_stack([centers, np.full(len(centers), radius)])
