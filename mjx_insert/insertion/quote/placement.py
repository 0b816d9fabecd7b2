"""Where to put the base, the tray and the zone: a coarse model of the rate, and its optimum.

The time-optimal bound takes too long to be asked about thousands of placements. This model
tabulates the arm's joint angles over the level plane, times each crossing as a trapezoid of speed,
and interpolates the rate. It only proposes: `layout` times and checks each proposal in full.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import differential_evolution

from mjx_insert.cell.checks.limits import draw_in
from mjx_insert.cell.checks.routes import corner_slots
from mjx_insert.cell.checks.time_optimal import EASY_UTILIZATION
from mjx_insert.cell.episodes import zone_extremes
from mjx_insert.cell.lane import tip_at_home, zone_half_size
from mjx_insert.cell.scene.models import belt_bounds
from mjx_insert.cell.tray import tray_bounds
from mjx_insert.cell.workcell import TARGET_ACCELERATION, Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tool_heading, unwrap_angle
from mjx_insert.insertion.quote.quotation import stations
from mjx_insert.insertion.quote.rate import shift_rate
from mjx_insert.robot.arm import mass_matrix
from mjx_insert.robot.inverse_kinematics import follow_upright

type Shifts = Float[np.ndarray, "*batch 2"]
"""Level displacements along the cell frame's x and y axes, in metres."""
type Box = Float[np.ndarray, "2 *batch 2"]
"""The minimum and the maximum corner of rectangles in a level plane, in metres."""

SHORTEST_ZONE = 0.04
"""The length in metres below which a pick-up zone is not shortened."""
BASE_RADIUS = 0.15
"""The radius in metres around the base's axis that is kept for the arm's shoulder."""

_NEAREST_TIP = 0.22  # m from the base's axis, within which the tool would meet the arm
_RADII = np.arange(0.1, 1.7, 0.025)  # m, of the table of joint angles
_AZIMUTHS = np.linspace(-math.pi, math.pi, 25)  # rad from home's azimuth, of that table
_START_RADIUS = 0.85  # the fraction of home's radius from which that table is filled in
_APPROACH_WAYPOINTS = 8
_CROSSING = np.linspace(0, 1, 5)[:, None]  # the fractions of a crossing at which it is sampled
_VERTICAL_TIME = 0.3  # s that a motion's rise, descent and latency add to its crossing
_PERIODS = np.array([0.8, 1.3, 1.9, 3.0])  # s, of the table of rates
_LENGTHS = 4  # the number of zone lengths in that table
_COST_OF_MOVING = 0.02  # the fraction of the rate that a metre of any move must gain
_LEAST_GAIN = 0.001  # the fraction of the rate that the smallest moves must gain together
_INFEASIBLE = 1000.0  # more than the logarithm of any time for a bottle


class Freedom(NamedTuple):
    """How far each part of a cell may move from where its file has it, in metres."""

    base: float
    tray: float
    zone: float


class Placement(NamedTuple):
    """The moves of a cell's parts over the floor, on which the belt and the obstacles stay."""

    base: Shifts
    tray: Shifts
    zone: Shifts
    """The move of the pick-up zone's middle."""
    growth: Float[np.ndarray, "*batch 1"]
    """The change of the zone's half length along the belt, in metres."""


class _HomeState(NamedTuple):
    """The tool's pose at home in cylindrical coordinates, and the mass matrix, in SI units."""

    radius: float
    azimuth: float
    height: float
    yaw: float
    inertia: Float[np.ndarray, "joints joints"]


UNMOVED = Placement(np.zeros(2), np.zeros(2), np.zeros(2), np.zeros(1))
"""The placement that a cell's file has."""


class PlacementModel:
    """The coarse model of one cell, which proposes a placement for any arm."""

    def __init__(self, workcell: Workcell, freedom: Freedom) -> None:
        self._workcell = workcell
        self._freedom = freedom
        belt = workcell.belt
        self._along = belt.axes[:2, 0]
        # The zone is a box along the base's axes, so it can grow only along one of those.
        self._can_grow = belt.velocities.any() and abs(self._along).max() > 1 - 1e-9
        half_length, _ = zone_half_size(workcell)
        self._least_growth = max(min(SHORTEST_ZONE / 2 - half_length, 0), -freedom.zone)
        self._belt = belt_bounds(workcell)[:, :2].copy()
        if belt.exists:
            self._belt[:, 0] = -math.inf, math.inf
        self._home = tip_at_home(workcell)
        tray = workcell.tray
        self._sources = tray.slots[corner_slots(tray)] if tray else self._home[None]
        corners = zone_extremes(workcell)
        ends = np.sign((corners.target_pos - workcell.socket.position)[:, :2] @ self._along)
        seats = np.unique(np.c_[corners.target_at(workcell.release_time)[:, :2], ends], axis=0)
        self._seats = seats[:, :2]
        self._seat_growth = np.outer(seats[:, 2], self._along)
        self._top = float(stations(workcell)["socket"][:, 2].max())
        self._time_per_bottle = self._tabulate_rates()

    def propose(self, arm_cell: Workcell, clearance: float) -> Placement:
        """Return the placement with the best rate by this model, in whole millimetres.

        Args:
            arm_cell: The cell with the arm to place. Its home need only bend the arm the right way.
            clearance: The gap in metres to keep between the base, the tray, the belt and the
                obstacles, and to the arm's reach. A gap that is smaller in the file may stay so.
        """
        wanted_gaps = np.minimum(self._gaps(UNMOVED), clearance)

        def cost(unknowns: Float[np.ndarray, "6 placements"]) -> Float[np.ndarray, " placements"]:
            placement = self._placement(unknowns.T)
            violation = np.maximum(wanted_gaps - self._gaps(placement) - 1e-9, 0).sum(-1)
            violation += self._overreach(arm_cell, placement, clearance)
            period = self._period(arm_cell, placement)
            time = self._time_per_bottle(np.c_[np.nan_to_num(period), placement.growth])
            moved = sum(np.linalg.norm(move, axis=-1) for move in placement)
            value = np.log(np.maximum(time, 0.01)) + _COST_OF_MOVING * moved
            return np.where((violation > 0) | np.isnan(period), _INFEASIBLE + violation, value)

        result = differential_evolution(
            cost,
            [(-1, 1)] * 6,
            x0=np.zeros(6),
            maxiter=60,
            popsize=10,
            tol=0,
            seed=0,
            polish=False,
            updating="deferred",
            vectorized=True,
        )
        # Leave a part where it is, if moving it gains next to nothing.
        best = result.x
        for unknowns in ([0, 1], [2, 3], [4], [5]):
            still = best.copy()
            still[unknowns] = 0
            if cost(still[:, None])[0] < result.fun + _LEAST_GAIN:
                best = still
        return in_millimetres(self._placement(best))

    def _placement(self, unknowns: Float[np.ndarray, "*batch 6"]) -> Placement:
        """Return the placements, within the freedom, for unknowns from -1 to 1."""
        freedom = self._freedom
        base, tray, zone = np.split(unknowns, 3, axis=-1)
        if self._workcell.robot.mount == "wall":
            base = base * [1, 0]
        growth = 0 * zone[..., :1]
        if self._can_grow:
            growth = np.maximum(freedom.zone * zone[..., 1:], self._least_growth)
        if self._workcell.belt.exists:
            middle = zone[..., :1] * (freedom.zone - abs(growth)) * self._along
        else:
            middle = freedom.zone * _in_unit_disc(zone)
        return Placement(
            freedom.base * _in_unit_disc(base), freedom.tray * _in_unit_disc(tray), middle, growth
        )

    def _tabulate_rates(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return the seconds for a bottle over a shift, by the arm's period and by the growth."""
        workcell = self._workcell
        socket = workcell.socket
        growths = np.zeros(1)
        if self._can_grow and self._freedom.zone:
            growths = np.linspace(self._least_growth, self._freedom.zone, _LENGTHS)
        columns = []
        for growth in growths:
            spread = socket.spread + growth * abs(workcell.belt.axes[:, 0])
            grown = dataclasses.replace(workcell, socket=socket._replace(spread=spread))
            columns.append([60 / shift_rate(grown, each).bottles_per_minute for each in _PERIODS])
        table = np.transpose(columns)
        return RegularGridInterpolator(
            (_PERIODS, growths), table, bounds_error=False, fill_value=None
        )

    def _tips(self, placement: Placement) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the outermost slots, the outermost seats and home, as seen from the moved base."""
        base, tray, zone, growth = (move[..., None, :] for move in placement)
        seats = self._seats + zone + growth * self._seat_growth
        return self._sources[:, :2] + tray - base, seats - base, self._home[:2] + tray - base

    def _gaps(self, placement: Placement) -> Float[np.ndarray, "*batch gaps"]:
        """Return the level gaps in metres between the parts that must not meet."""
        workcell = self._workcell
        to_belt = workcell.belt.axes[:2, :2]
        belt = _moved(self._belt, placement.zone @ to_belt)
        shoulder = BASE_RADIUS * np.array([[-1, -1], [1, 1]])
        base = _moved(shoulder, placement.base)
        tips = np.concatenate(self._tips(placement), axis=-2)
        gaps = [np.linalg.norm(tips, axis=-1).min(-1) - _NEAREST_TIP]
        movers = []
        if not workcell.hangs:
            gaps.append(_gap(_moved(shoulder, placement.base @ to_belt), belt))
            movers.append((base, 0.0))
        if workcell.tray:
            bounds = tray_bounds(workcell)
            tray = _moved(bounds[:, :2], placement.tray)
            half = np.diff(bounds[:, :2], axis=0) / 2 @ abs(to_belt)
            gaps.append(_gap(_moved(np.vstack([-half, half]), tray.mean(0) @ to_belt), belt))
            gaps += [_gap(tray, mover) for mover, _ in movers]
            movers.append((tray, bounds[0, 2]))
        for obstacle in workcell.obstacles:
            center = obstacle.pose[:3, 3]
            extent = abs(obstacle.pose[:3, :3]) @ obstacle.half
            box = _moved(np.array([-extent[:2], extent[:2]]), center[:2] + 0 * placement.base)
            for mover, bottom in movers:
                is_beside = bottom < center[2] + extent[2] and center[2] - extent[2] < self._top
                if is_beside and not obstacle.is_mount:
                    gaps.append(_gap(mover, box))
        return np.stack(gaps, axis=-1)

    def _overreach(self, arm_cell: Workcell, placement: Placement, clearance: float) -> np.ndarray:
        """Return by how many metres the tips are nearer than `clearance` to the arm's reach."""
        sources, seats, home = self._tips(placement)
        visits = [
            (sources, self._sources[0, 2]),
            (seats, self._workcell.socket.position[2]),
            (np.concatenate([sources, seats], axis=-2), self._top),
            (home, self._home[2]),
        ]
        excess = []
        for tips, height in visits:
            table = _joint_table(arm_cell, float(height))
            radii, azimuths = _polar(arm_cell, tips)
            reach = (_RADII * np.isfinite(table).all(-1)).max(1)
            excess.append((radii + clearance - np.interp(azimuths, _AZIMUTHS, reach)).max(-1))
        return np.maximum(excess, 0).sum(0)

    def _period(self, arm_cell: Workcell, placement: Placement) -> Float[np.ndarray, " placements"]:
        """Return the seconds of a cycle between the hardest two stations, or NaN if it has none."""
        arm = arm_cell.arm
        sources, seats, _ = self._tips(placement)
        # As in the bound, the hardest of many cycles is a little inside the corners.
        seats = draw_in(seats.swapaxes(0, 1)).swapaxes(0, 1)
        travel = seats[:, None, :, None] - sources[:, :, None, None]
        radii, azimuths = _polar(arm_cell, sources[:, :, None, None] + _CROSSING * travel)
        table = _joint_table(arm_cell, self._top)
        qpos = RegularGridInterpolator((_AZIMUTHS, _RADII), table, bounds_error=False)(
            (azimuths, radii)
        )
        turns = np.diff(qpos, axis=-2) * (len(_CROSSING) - 1)
        distance = np.linalg.norm(travel[..., 0, :], axis=-1)
        cruise = np.maximum(
            (abs(turns) / arm.speed_limit).max(-1).mean(-1),
            distance / (arm_cell.tool_speed_limit or math.inf),
        )
        turn = turns.mean(-2)
        torques = abs(turn @ _home_state(arm_cell).inertia) / arm.torque_limit
        ramps = np.maximum(torques, abs(turn) / TARGET_ACCELERATION).max(-1)
        cruise = np.maximum(cruise, np.sqrt(EASY_UTILIZATION * ramps)) + 1e-9
        crossing = (cruise / EASY_UTILIZATION + ramps / cruise).max((1, 2))
        return 2 * (crossing + _VERTICAL_TIME + arm_cell.gripper_time)


def in_millimetres(placement: Placement) -> Placement:
    """Return a placement with each move rounded towards zero to whole millimetres."""
    return Placement(*(np.trunc(1000 * move + 1e-6 * np.sign(move)) / 1000 for move in placement))


def moved_home(
    arm_cell: Workcell, tip: Float[np.ndarray, "3"]
) -> Float[np.ndarray, " joints"] | None:
    """Return the joint angles that take the tool from home to `tip`, upright and at its own yaw.

    The angles are in radians, and the position in metres. The result is None if it is out of reach.
    """
    radius, azimuth = _polar(arm_cell, tip[:2])
    (qpos,) = _approach(arm_cell, float(radius), azimuth[None], float(tip[2]))
    return None if np.isnan(qpos).any() else qpos


@functools.lru_cache(maxsize=2)
def _home_state(arm_cell: Workcell) -> _HomeState:
    arm = arm_cell.arm
    x, y, z = tip_at_home(arm_cell)
    cosine, sine = tool_heading(arm.heading, forward_kinematics(arm.chain, arm_cell.home))
    inertia = mass_matrix(arm, arm_cell.home)
    return _HomeState(math.hypot(x, y), math.atan2(y, x), z, math.atan2(sine, cosine), inertia)


@functools.lru_cache(maxsize=8)
def _joint_table(arm_cell: Workcell, height: float) -> Float[np.ndarray, "azimuths radii joints"]:
    """Return the joint angles in radians at a height, by `_AZIMUTHS` and `_RADII`, or NaN."""
    first = int(abs(_RADII - _START_RADIUS * _home_state(arm_cell).radius).argmin())
    starts = _approach(arm_cell, _RADII[first], _AZIMUTHS, height)
    poses = _poses(arm_cell, _RADII, _AZIMUTHS[:, None], height)
    outwards = follow_upright(arm_cell.arm, starts, poses[:, first:])
    inwards = follow_upright(arm_cell.arm, starts, poses[:, first::-1])
    table = np.concatenate([inwards[:, :0:-1], outwards], axis=1)
    # The last joint may turn throughout a motion, and so seldom holds it up.
    table[..., -1] *= 0
    return table


def _approach(
    arm_cell: Workcell, radius: float, azimuths: Float[np.ndarray, " tips"], height: float
) -> Float[np.ndarray, "tips joints"]:
    """Return the joint angles in radians after the tool has swung from home to each azimuth."""
    home = _home_state(arm_cell)
    progress = np.linspace(0, 1, _APPROACH_WAYPOINTS + 1)
    poses = _poses(
        arm_cell,
        home.radius + progress * (radius - home.radius),
        progress * azimuths[:, None],
        home.height + progress * (height - home.height),
    )
    return follow_upright(arm_cell.arm, np.tile(arm_cell.home, (len(azimuths), 1)), poses)[:, -1]


def _polar(arm_cell: Workcell, tips: Shifts) -> tuple[np.ndarray, np.ndarray]:
    """Return level positions as distances from the base in m, and azimuths from home's in rad."""
    azimuths = np.arctan2(tips[..., 1], tips[..., 0]) - _home_state(arm_cell).azimuth
    return np.linalg.norm(tips, axis=-1), unwrap_angle(azimuths, 0.0, math.tau)


def _poses(
    arm_cell: Workcell, radii: np.ndarray, azimuths: np.ndarray, heights: np.ndarray | float
) -> Float[np.ndarray, "*batch 4"]:
    """Return the tip's positions for the coordinates of `_polar`, each with the yaw of home."""
    home = _home_state(arm_cell)
    angles = azimuths + home.azimuth
    columns = (radii * np.cos(angles), radii * np.sin(angles), heights, home.yaw)
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def _in_unit_disc(points: Shifts) -> Shifts:
    return points / np.maximum(np.linalg.norm(points, axis=-1, keepdims=True), 1)


def _moved(box: Float[np.ndarray, "2 2"], shifts: Shifts) -> Box:
    return np.array([box[0] + shifts, box[1] + shifts])


def _gap(first: Box, second: Box) -> Float[np.ndarray, "*batch"]:
    """Return the distance in m between rectangles along the axis that parts them most."""
    return np.maximum(first[0] - second[1], second[0] - first[1]).max(-1)
