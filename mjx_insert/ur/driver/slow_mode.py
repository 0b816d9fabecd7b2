"""The slow mode: the path of a production cycle, replayed in the socket's frame at a safe speed.

Near a slot of the tray, the path is replayed in the cell frame instead.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import Episode, constant_samples, make_episode, middle_yaw
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import StopError
from mjx_insert.geometry.kinematics import unwrap_angle
from mjx_insert.insertion.evaluation.metrics import episode_metrics
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import nominal_disturbances
from mjx_insert.ur import clearance
from mjx_insert.ur.driver.loop import ControlLoop
from mjx_insert.ur.driver.supply.handover import BottleSupply
from mjx_insert.ur.driver.supply.tray import HOVER_TIME
from mjx_insert.ur.tool import UP, Joints, Point, tool_at, tool_speed, translate_tool
from mjx_insert.ur.tracking.interface import Seat
from mjx_insert.ur.tracking.selector import SocketSelector

MAX_SPEED = 0.25  # m/s of the tip and of the flange
MAX_BELT_SPEED = 0.05  # m/s: a faster belt is stopped for each cycle
RELATIVE_SPEED = 0.18  # m/s of the tool relative to the socket, leaving room for `MAX_BELT_SPEED`
_CHECKED_POSES = 150
_SMOOTHING = 0.1  # s, the time constant of the filters on the socket's position and the lead


class PlannedCycle(NamedTuple):
    """One simulated production cycle, at every physics step and in the cell frame."""

    time: Float[np.ndarray, " rows"]
    """The time of each row in the production cycle, in seconds."""
    qpos: Float[np.ndarray, "rows joints"]
    """The joint angles, in radians."""
    seat: Float[np.ndarray, "rows 3"]
    """The position of the socket's seat, in metres."""
    following: Float[np.ndarray, " rows"]
    """The fraction of the socket's motion that the replay follows: 0 at a slot, 1 at the socket."""
    start_height: float
    """The tip's z at the start of the cycle, in metres."""
    stretch: float
    """The factor by which the replay stretches the cycle's time."""

    def at(self, time: float) -> tuple[Joints, Point]:
        """Return the arm's pose and the seat at a time of the production cycle, in seconds."""
        index = min(time / self.time[-1], 1) * (len(self.time) - 1)
        row = min(int(index), len(self.time) - 2)
        weights = np.array([row + 1 - index, index - row])
        return weights @ self.qpos[row : row + 2], weights @ self.seat[row : row + 2]


class SlowMode:
    """The slow mode, which plans each cycle with the controller in C MuJoCo and then replays it.

    Args:
        workcell: The cell.
        controller: The controller, whose verdict is PASSED.
        hover: How far above the socket's mouth the bottle stays, in metres. None inserts it.
    """

    def __init__(self, workcell: Workcell, controller: Controller, hover: float | None) -> None:
        self._workcell = workcell
        self._controller = controller
        self._model = scoring_model(workcell)
        self._hover = hover
        self._end = workcell.cycle_time if hover is None else workcell.duration
        self._stretch = 1.0

    def plan(
        self, qpos: Joints, seat: Seat, belt_speed: float, pick_pos: Point | None
    ) -> PlannedCycle:
        """Simulate a production cycle from `qpos` to a seat in the base frame, and return its path.

        `qpos` is in radians, and `belt_speed` is the present speed in m/s. With a tray, `pick_pos`
        is the slot in which the cycle ends, in metres in the base frame.

        Raises:
            StopError: If that cycle is not complete in simulation, or its replay would collide.
        """
        workcell = self._workcell
        direction = workcell.belt.axes[:, 0]
        speeds = workcell.belt.velocities @ direction
        # Plan for the belt's speed times the time stretch. If that is in the trained range, the
        # replay follows the production path in the cell frame as well as in the socket's frame.
        speed = np.clip(belt_speed * self._stretch, *speeds)
        episode = make_episode(workcell, constant_samples(workcell))._replace(
            qpos=qpos, target_pos=workcell.mount @ seat.position, target_vel=speed * direction
        )
        if workcell.socket.yaw:
            yaw = unwrap_angle(np.array(seat.yaw), middle_yaw(workcell), workcell.socket.yaw_period)
            episode = episode._replace(target_yaw=yaw)
        if pick_pos is not None:
            assert workcell.tray
            offsets = workcell.tray.slots - tool_at(workcell, qpos).position
            origin = workcell.tray.slots[np.linalg.norm(offsets, axis=1).argmin()]
            episode = episode._replace(origin_pos=origin, pick_pos=workcell.mount @ pick_pos)
        nominal = nominal_disturbances(workcell)
        rollout = simulate(workcell, self._model, self._controller, episode, nominal)
        if not episode_metrics(workcell, rollout).complete:
            raise StopError("guard", "the cycle for this socket is not complete in simulation")
        following = _following(workcell, episode, rollout)
        # The replay leaves out this part of the socket's planned travel.
        travel = following[:, None] * (rollout.seat - rollout.seat[0])
        frame_velocity = np.gradient(travel, rollout.time, axis=0)
        fastest = tool_speed(workcell, rollout.qpos, rollout.qvel, frame_velocity).max()
        self._stretch = max(float(fastest) / RELATIVE_SPEED, 1)
        path = PlannedCycle(
            rollout.time, rollout.qpos, rollout.seat, following, rollout.tip[0, 2], self._stretch
        )
        self._check_replay(path, belt_speed * direction)
        return path

    def run_cycle(
        self,
        loop: ControlLoop,
        path: PlannedCycle,
        selector: SocketSelector,
        supply: BottleSupply,
    ) -> bool:
        """Replay a path relative to the followed socket.

        Returns:
            True if the cycle ran to its end. False if the tool must withdraw from the socket: after
            a hover, since the controller's return is proven only for an empty gripper, or because
            the supply broke the cycle off.
        """
        workcell = self._workcell
        direction = workcell.belt.axes[:, 0]
        origin = selector.pose.origin
        lead = 0.0
        began = loop.state.time
        qpos, planned_seat = path.at(0)
        assert loop.targets is not None
        # The socket has moved on since the plan was made, and the arm is not quite at its targets.
        start_shift = origin + loop.belt.travel * direction - planned_seat
        start_error = loop.targets - qpos
        targets = qpos
        while (elapsed := loop.state.time - began) < self._replay_time(path):
            time = min(elapsed / path.stretch, self._end)
            if abs(loop.belt.speed) > 1.3 * MAX_BELT_SPEED:
                raise StopError("guard", "the belt's speed rose above that of a slow run")
            if self._hover is None and not supply.follow_cycle(time):
                return False
            gain = loop.tick / _SMOOTHING
            origin = origin + gain * (selector.pose.origin - origin)
            lead += gain * (loop.latency * loop.belt.speed - lead)
            fading = (1 + math.cos(math.pi * min(2 * time / workcell.duration, 1))) / 2
            seat = origin + (loop.belt.travel + lead) * direction - fading * start_shift
            targets = self._pose(path, time, seat, targets)
            loop.servo(targets + fading * start_error)
        return self._hover is None

    def _replay_time(self, path: PlannedCycle) -> float:
        """Return how long the arm follows a path, in seconds."""
        return path.stretch * self._end + (0.0 if self._hover is None else HOVER_TIME)

    def _pose(self, path: PlannedCycle, time: float, seat: Point, guess: Joints) -> Joints:
        """Return the path's joint angles at `time`, with the tool shifted to the actual `seat`."""
        qpos, planned_seat = path.at(time)
        lift = 0.0
        if self._hover is not None:
            lowest = planned_seat[2] + self._workcell.socket.depth + self._hover
            # If home is below the hover height, the tip's lowest allowed z ramps up to that height
            # on the way to the socket.
            below = max(lowest - path.start_height, 0) * max(1 - 2 * time / self._end, 0)
            lift = max(lowest - below - tool_at(self._workcell, qpos).position[2], 0)
        shift = np.interp(time, path.time, path.following) * (seat - planned_seat)
        return translate_tool(self._workcell, qpos, shift + lift * UP, guess)

    def _check_replay(self, path: PlannedCycle, belt_velocity: Point) -> None:
        """Raise `StopError` unless the replay keeps the joint limits and is free of collisions."""
        workcell = self._workcell
        duration = self._replay_time(path)
        poses = [path.qpos[0]]
        for elapsed in np.linspace(0, duration, _CHECKED_POSES)[1:]:
            seat = path.seat[0] + elapsed * belt_velocity
            time = min(elapsed / path.stretch, self._end)
            poses.append(self._pose(path, time, seat, poses[-1]))
        speeds = abs(np.diff(poses, axis=0)) * _CHECKED_POSES / duration
        problem = clearance.find_collision(workcell, np.array(poses))
        too_fast = (speeds > workcell.arm.speed_limit / 2).any()
        if too_fast or clearance.exceeds_joint_range(workcell, np.array(poses)):
            problem = "the socket would leave the arm's reach"
        if problem:
            matching = np.linalg.norm(workcell.belt.velocities.mean(0)) / path.stretch
            raise StopError(
                "guard",
                f"in a slow cycle on this belt, {problem}. Run the belt at about "
                f"{1000 * matching:.0f} mm/s",
            )


def _following(
    workcell: Workcell, episode: Episode[np.ndarray], rollout: Rollout
) -> Float[np.ndarray, " rows"]:
    """Return `PlannedCycle.following`, which changes in the middle half of each crossing."""
    if episode.origin_pos is None or episode.pick_pos is None:
        return np.ones(len(rollout.time))
    is_holding = rollout.time[:, None] < workcell.release_time
    slot = np.where(is_holding, episode.origin_pos, episode.pick_pos)
    from_slot = np.linalg.norm((rollout.tip - slot)[:, :2], axis=1)
    from_seat = np.linalg.norm((rollout.tip - rollout.seat)[:, :2], axis=1)
    progress = (2 * from_slot / (from_slot + from_seat) - 0.5).clip(0, 1)
    return progress**2 * (3 - 2 * progress)
