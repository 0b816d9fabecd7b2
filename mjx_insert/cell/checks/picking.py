"""Whether the arm can work from a tray: the room in it, its slots, and the routes to the seat."""

import math
from collections.abc import Iterator

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.checks.collisions import describe_collision, link_remedies
from mjx_insert.cell.checks.routes import Routes, corner_slots, seat_poses, trace_routes
from mjx_insert.cell.checks.swept_volume import passing_row_collision
from mjx_insert.cell.episodes import (
    goal_poses,
    sample_episodes,
    slot_poses,
    zone_extremes,
)
from mjx_insert.cell.file.diagnostics import alternatives, ceil_mm, point_text
from mjx_insert.cell.lane import jaw_size, tip_at_home
from mjx_insert.cell.scene.models import first_collision, scene_qpos
from mjx_insert.cell.scene.tray import place_tray, slot_index
from mjx_insert.cell.transfers import OVERSHOOT_HEIGHT, PATH_MARGIN, transfers
from mjx_insert.cell.tray import bottle_gap, bottle_half_extent, disc_gap
from mjx_insert.cell.workcell import Workcell
from mjx_insert.robot.inverse_kinematics import jacobian_sign, singularity_margin, solve_upright_ik

JAW_GAP = 0.002
"""Least gap from the open jaws to the other bottles and to the plate, in metres.

The tool may be 1 mm from its slot while it grips.
"""
SINGULARITY_MARGIN = 0.015
"""Least `singularity_margin` on a route, in metres. A UR5e's elbow is then 8° from straight."""

_RANDOM_ROUTES = 24
"""Number of routes between random slots and seats, which can meet what the outermost ones miss."""
_SAME_BRANCH = 0.05
"""Difference in radians within which two solutions for one pose of the tool are the same."""


def tray_too_tight(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if pockets overlap, or if the open jaws meet other bottles or the plate."""
    tray = workcell.tray
    cycle = workcell.cycle
    assert tray
    assert cycle
    jaws = jaw_size(workcell)
    half = bottle_half_extent(workcell)
    enough = half + np.maximum(half + 2 * tray.clearance, jaws.radius + JAW_GAP)
    pitch = np.where(np.array(tray.shape) > 1, np.maximum(abs(tray.pitch), enough), abs(tray.pitch))
    remedies = [f"raise pick.pitch_mm to {[ceil_mm(each) for each in pitch]}"]
    jaw_gap = disc_gap(workcell, jaws.radius)
    if bottle_gap(workcell) < 2 * tray.clearance - 1e-9:
        if any(workcell.bottle.core):
            remedies.append("check pick.yaw_deg")
        yield (
            "the tray's pockets overlap: from centre to centre, pick.pitch_mm is too small for a "
            f"bottle with pick.clearance_mm = {1000 * tray.clearance:g} on each side. "
            f"{alternatives(remedies)}"
        )
    elif jaw_gap < JAW_GAP - 1e-9:
        excess = JAW_GAP - jaw_gap
        for key, size, least in (
            ("cycle.jaw_clearance_mm", cycle.jaw_clearance, JAW_GAP),
            ("tool.jaw_thickness_mm", cycle.jaw_thickness, JAW_GAP / 2),
        ):
            if size - excess >= least:
                remedies.append(f"reduce {key} to {math.floor(1e4 * (size - excess)) / 10:g}")
        yield (
            f"the jaws do not fit between the tray's bottles: they open to a circle of "
            f"{2000 * jaws.radius:.4g} mm, and must stay {1000 * JAW_GAP:g} mm from the next "
            f"bottle. {alternatives(remedies)}"
        )

    height = workcell.bottle.height
    excess = tray.depth + JAW_GAP - (height - jaws.reach)
    if excess > 1e-9:
        remedies = ["grip the bottle higher, with a smaller cycle.retreat_mm"]
        if jaws.reach - excess >= height / 4:
            remedies = [f"reduce cycle.retreat_mm to {-ceil_mm(excess - jaws.reach)}"]
        if tray.depth - excess >= 0.001:
            remedies.append(f"reduce pick.depth_mm to {-ceil_mm(excess - tray.depth)}")
        yield (
            f"the jaws meet the tray's plate: they reach cycle.retreat_mm = "
            f"{1000 * cycle.retreat:g} below the top of a bottle that stands "
            f"{1000 * (height - tray.depth):.4g} mm out of its pocket. {alternatives(remedies)}"
        )


def slot_out_of_reach(workcell: Workcell) -> Iterator[str]:
    """Yield a problem for each slot in which inverse kinematics finds no pose."""
    assert workcell.tray
    is_missed = np.isnan(slot_poses(workcell)).any(1)
    remedies = ["move pick.position_mm"]
    if not is_missed.all():
        remedies.append("use fewer pick.slots")
    for slot in workcell.tray.slots[is_missed]:
        yield (
            f"the tray is out of reach: the {workcell.robot.label} cannot hold the bottle upright "
            f"in the slot at {_point(workcell, slot)}. {alternatives(remedies)}"
        )


def home_too_low(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if a bottle that is held at home is not above all the others."""
    carrying, _ = transfers(workcell)
    top = max(gate.top for gate in carrying.origin.gates + carrying.destination.gates)
    height = tip_at_home(workcell)[2]
    if height < top:
        yield (
            f"home is too low: the tool there is {1000 * (top - height):.0f} mm below the height "
            f"at which a bottle clears the tray and the sockets. In {workcell.cell.robot.home_key},"
            f" raise the tool by {ceil_mm(top - height + PATH_MARGIN)} mm."
        )


def route_problems(workcell: Workcell, scene: mujoco.MjModel, is_roomy: bool) -> Iterator[str]:
    """Yield the reasons why the arm cannot go from the slots to the seats and back.

    Every slot and seat must be in reach. Collisions are looked for only if `is_roomy`, which says
    that the tray and the seat have no problem that would show again as one.
    """
    # A wrong branch spoils the routes. But no home mends a tray that is behind the base.
    if not np.isnan(solve_upright_ik(workcell.arm, workcell.home, _halfway(workcell)[None])).any():
        yield from _slot_in_another_branch(workcell)
    both = [_routes(workcell, returning) for returning in (False, True)]
    for routes in both:
        yield from _route_lost(workcell, routes)
        yield from _route_out_of_range(workcell, routes)
    yield from _seat_in_another_branch(workcell, both[0])
    if is_roomy:
        for returning, routes in zip((False, True), both, strict=True):
            yield from _route_blocked(workcell, scene, routes, returning)


def _routes(workcell: Workcell, returning: bool) -> Routes:
    """Return routes from the corner slots to each of `zone_extremes`, and from every slot."""
    tray = workcell.tray
    assert tray
    time = workcell.release_time if returning else workcell.duration
    corners = corner_slots(tray)
    extremes = seat_poses(workcell, zone_extremes(workcell), time)
    count = max(len(tray.slots), _RANDOM_ROUTES)
    random_seats = seat_poses(workcell, sample_episodes(workcell, count, seed=0), time)
    slots = np.r_[corners.repeat(len(extremes)), np.arange(count) % len(tray.slots)]
    seats = np.vstack([np.tile(extremes, (len(corners), 1)), random_seats])
    return trace_routes(workcell, transfers(workcell)[returning], slots, seats, refinement=2)


def _slot_in_another_branch(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if the joints pass a singularity on their way from home to a slot."""
    assert workcell.tray
    slots = corner_slots(workcell.tray)
    poses = slot_poses(workcell)[slots]
    signs = jacobian_sign(workcell.arm, np.linspace(workcell.home, poses, 100))
    flips = (signs != signs[0]).any(0)
    if flips.any():
        slot = workcell.tray.slots[slots[flips.argmax()]]
        yield (
            "home is in another branch of the arm's kinematics than the tray: on the way to the "
            f"slot at {_point(workcell, slot)}, the elbow, the wrist or the shoulder must flip. "
            f"{_central_home(workcell)}"
        )


def _seat_in_another_branch(workcell: Workcell, routes: Routes) -> Iterator[str]:
    """Yield a problem if the routes from the corner slots do not end at `goal_poses`."""
    assert workcell.tray
    goals = np.tile(goal_poses(workcell), (len(corner_slots(workcell.tray)), 1))
    differences = abs(routes.qpos[: len(goals), -1] - goals)[:, :-1].max(1)
    if differences.max() > _SAME_BRANCH:
        slot, *_, seat = routes.poses[differences.argmax(), :, :3]
        yield (
            f"the seat is in another branch of the arm's kinematics than the tray: from the slot "
            f"at {_point(workcell, slot)}, the arm comes to the seat at {_point(workcell, seat)} "
            f"in another pose than from home. {_central_home(workcell)}"
        )


def _halfway(workcell: Workcell) -> Float[np.ndarray, "3"]:
    """Return the middle of the crossing from the tray to the zone, in metres in the cell frame."""
    assert workcell.tray
    carrying, _ = transfers(workcell)
    middle = (workcell.tray.slots.mean(0) + workcell.socket.position) / 2
    middle[2] = carrying.clear_height + OVERSHOOT_HEIGHT
    return middle


def _central_home(workcell: Workcell) -> str:
    """Return the advice to put home halfway between the tray and the zone."""
    in_place = "" if workcell.cell.robot.home_mm else " in place of robot.home_deg"
    position = point_text(_halfway(workcell) @ workcell.mount)
    return f"Set robot.home_mm to {position}{in_place}, or move pick.position_mm."


def _route_lost(workcell: Workcell, routes: Routes) -> Iterator[str]:
    """Yield a problem if the arm cannot follow a route, or comes near a singularity on it."""
    is_lost = np.isnan(routes.qpos).any(-1)
    margins = singularity_margin(workcell.arm, np.nan_to_num(routes.qpos))
    is_bad = is_lost | (margins < SINGULARITY_MARGIN)
    if not is_bad.any():
        return
    route = is_bad.sum(1).argmax()
    waypoint = is_bad[route].argmax()
    tips = routes.poses[route, :, :3]
    radii = np.linalg.norm((tips @ workcell.mount)[:, :2], axis=1)
    label = workcell.robot.label
    cause = f"the {label} is near a singularity"
    if is_lost[route].any():
        cause = f"the {label} cannot keep the bottle upright"
    if waypoint <= routes.crossing.start:
        remedy = "Move pick.position_mm"
    elif waypoint >= routes.descent.start:
        remedy = "Move socket.position_mm"
    elif radii.min() < min(radii[0], radii[-1]) and waypoint <= radii.argmin():
        cause = f"the path passes {1000 * radii.min():.0f} mm from the base's axis, and {cause}"
        remedy = "Move pick.position_mm round to the socket's side of the base"
    else:
        remedy = "Move pick.position_mm or socket.position_mm"
    yield (
        f"the arm cannot follow its path: {_on_the_way(workcell, tips)}, {cause} at "
        f"{_point(workcell, tips[waypoint])}. {remedy}."
    )


def _route_out_of_range(workcell: Workcell, routes: Routes) -> Iterator[str]:
    """Yield a problem if a joint leaves its range on a route."""
    arm = workcell.arm
    low, high = arm.joint_range.T
    excess = np.maximum(low - routes.qpos, routes.qpos - high)
    if not excess.max() > 0:
        return
    route, waypoint, joint = np.unravel_index(excess.argmax(), excess.shape)
    angle, low_deg, high_deg = np.degrees(
        [routes.qpos[route, waypoint, joint], low[joint], high[joint]]
    )
    remedy = "Move pick.position_mm or socket.position_mm"
    if high[joint] - low[joint] > math.tau and not workcell.cell.robot.home_mm:
        remedy = "Turn it a full turn back in robot.home_deg"
    yield (
        f"a joint leaves its range: {_on_the_way(workcell, routes.poses[route, :, :3])}, "
        f"{arm.joint_names[joint]} must turn to {angle:.0f} degrees, outside {low_deg:g} to "
        f"{high_deg:g}. {remedy}."
    )


def _route_blocked(
    workcell: Workcell, scene: mujoco.MjModel, routes: Routes, returning: bool
) -> Iterator[str]:
    """Yield a problem if the arm or the tool collides in a slot, or on a route.

    This moves the tray's hollow pocket in `scene`, and for a return removes the held bottle.
    """
    assert workcell.tray
    if returning:
        scene.geom("bottle").contype = 0
        scene.geom("bottle").conaffinity = 0
    # Routes that differ only in the seat's yaw sweep the same space.
    _, distinct = np.unique(routes.poses[:, [0, -1], :3].reshape(-1, 6), axis=0, return_index=True)
    qpos = routes.qpos[distinct]
    poses = routes.poses[distinct]
    seats = np.broadcast_to(poses[:, -1:], poses.shape)
    states = scene_qpos(qpos, seats[..., :3], seats[..., 3] if workcell.socket.yaw else None)
    for leg, remedies in (
        (routes.rise, ["move pick.position_mm"]),
        (slice(routes.rise.stop, None), ["move pick.position_mm", "move socket.position_mm"]),
    ):
        # The rise is the same on every route from one slot.
        _, rows = np.unique(poses[:, leg].reshape(len(poses), -1), axis=0, return_index=True)
        for tips, route in zip(poses[rows, :, :3], states[rows], strict=True):
            slot = slot_index(workcell, tips[0])
            place_tray(workcell, scene, np.arange(len(workcell.tray.slots)) != slot, slot)
            if geoms := first_collision(scene, route[leg]):
                when = _on_the_way(workcell, tips)
                if leg is routes.rise:
                    when = f"in or above the slot at {_point(workcell, tips[0])}"
                yield describe_collision(
                    workcell, geoms, when, remedies + link_remedies(workcell, geoms)
                )
    away_from_seat = states[:, : routes.crossing.stop].reshape(-1, states.shape[-1])
    if struck := passing_row_collision(workcell, away_from_seat, is_empty=returning):
        yield f"at the tray or on the way from it, {struck} Move pick.position_mm."


def _on_the_way(workcell: Workcell, tips: Float[np.ndarray, "waypoints 3"]) -> str:
    slot = _point(workcell, tips[0])
    return f"between the slot at {slot} and the seat at {_point(workcell, tips[-1])}"


def _point(workcell: Workcell, position: Float[np.ndarray, "3"]) -> str:
    """Return a position in the cell frame as text, in the base frame and with its unit."""
    return f"{point_text(position @ workcell.mount)} mm"
