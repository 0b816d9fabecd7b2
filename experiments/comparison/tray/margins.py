"""A rival's episodes on training's simulator, and their margins to each of the scorer's rules.

That simulator has no contacts, and runs hundreds of episodes at once. It serves tuning alone, and
no published figure comes from it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from comparison.tray import follower
from comparison.tray.follower import ArmModel, Feedback, PathTable, Program, Stations
from comparison.tray.paths import Numbers
from mjx_insert.cell.episodes import Episode, pick_yaw
from mjx_insert.cell.lane import lane_gaps, tool_discs
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.socket import FLOOR_GAP
from mjx_insert.cell.transfers import empty_tool_height
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.features import Observation
from mjx_insert.controller.policy import map_arrays
from mjx_insert.geometry import kinematics
from mjx_insert.insertion.evaluation import metrics
from mjx_insert.insertion.plant.closed_loop import LoopState, control
from mjx_insert.insertion.task.dynamics import (
    InsertionTask,
    link_trajectory,
    make_task,
    rollout_physics,
)
from mjx_insert.physics.rollout import Trajectory

_MM_PER_LIMIT = 10  # so a margin of 1% to a limit of speed or torque counts as 0.1 mm
_WINDOW = np.linspace(0, 1, 11)  # the fractions of a gripper's time at which errors are measured


class Starts(NamedTuple):
    """A batch of episodes with their disturbances, whose noise lasts longer than any cycle."""

    episodes: Episode
    disturbances: Disturbances

    def pick(self, rows: np.ndarray | int) -> "Starts":
        """Return some of the episodes, or one of them."""
        return map_arrays(lambda array: array[rows], self)


class CycleTimes[A](NamedTuple):
    """The two times of a cycle that a rival chooses, in seconds."""

    placing: A
    """The time from the start until the bottle is due in its seat."""
    fetching: A
    """The time from the release until the gripper begins to close."""


class Margins[A](NamedTuple):
    """How well an episode keeps each of the scorer's rules, in mm. A broken rule is negative."""

    placing: dict[str, A]
    fetching: dict[str, A]
    error_mm: A
    """The bottle's distance from the seat when it is due."""


def cycle_times(model: ArmModel, program: Program, episodes: Episode) -> CycleTimes[Numbers]:
    """Return each episode's times: the program's fixed ones, or else those that it needs."""
    ones = np.ones(len(episodes.qpos))
    if program.is_fixed:
        return CycleTimes(program.placing["time"] * ones, program.fetching["time"] * ones)
    stations = _placing_stations(model.workcell, episodes)
    due = model.workcell.duration * ones
    for _ in range(2):  # The journey's length depends on when it meets the seat.
        plan = follower.plan_placing(model, program, stations, due)
        due = plan.duration + follower.placing_overhead(model, program)
    plan = follower.plan_fetching(model, program, _fetching_stations(model.workcell, episodes, due))
    return CycleTimes(due, plan.duration + follower.fetching_overhead(model, program))


type Measurer = Callable[[list[Program], Starts], tuple[Margins[np.ndarray], CycleTimes]]
"""A function that runs programs on episodes. Its results have an axis for each of the two."""


def make_measurer(model: ArmModel) -> Measurer:
    """Return the function that measures programs. It compiles once for each size of batch."""
    task = make_task(model.workcell, "auto")
    run = jax.jit(jax.vmap(functools.partial(_run_episode, task, model)))

    def measure(programs: list[Program], starts: Starts) -> tuple[Margins, CycleTimes]:
        count = len(starts.episodes.qpos)
        batches = []
        for program in programs:
            times = cycle_times(model, program, starts.episodes)
            feedback = map_arrays(lambda gain: np.full(count, gain), program.feedback)
            batches.append(
                (times, _tabulate_cycle(model, program, starts, times), feedback, starts)
            )
        arguments = jax.tree.map(lambda *rows: np.concatenate(rows, dtype=np.float32), *batches)
        results = run(*arguments), arguments[0]
        return jax.tree.map(lambda rows: np.array(rows, float).reshape(-1, count), results)

    return measure


def _placing_stations(workcell: Workcell, episodes: Episode) -> Stations:
    slot = follower.start_pose(workcell, episodes.qpos)
    return _true_stations(episodes, slot, np.zeros(len(slot)))


def _fetching_stations(workcell: Workcell, episodes: Episode, due: Numbers) -> Stations:
    assert episodes.pick_pos is not None
    slot = follower.upright_pose(episodes.pick_pos, pick_yaw(workcell))
    return _true_stations(episodes, slot, due)


def _true_stations(episodes: Episode, slot: np.ndarray, time: Numbers) -> Stations:
    assert episodes.target_yaw is not None
    seat = follower.upright_pose(episodes.target_at(time[:, None]), episodes.target_yaw[:, None])
    return Stations(slot, seat, follower.upright_pose(episodes.velocity_at(time[:, None]), 0.0))


def _tabulate_cycle(
    model: ArmModel, program: Program, starts: Starts, times: CycleTimes[Numbers]
) -> PathTable:
    """Return the paths that `PathFollower` would plan if its estimates were exact."""
    workcell = model.workcell
    episodes, disturbances = starts
    _, steps, _ = disturbances.target_noise.shape
    due = times.placing
    stations = _placing_stations(workcell, episodes)
    plan = follower.plan_placing(model, program, stations, due)
    placing = follower.tabulate_placing(model, program, plan, stations, due, steps)
    stations = _fetching_stations(workcell, episodes, due)
    plan = follower.plan_fetching(model, program, stations)
    begin = due + workcell.gripper_time - (disturbances.delay + disturbances.lag - model.latency)
    fetching = follower.tabulate_fetching(
        model, program, plan, stations, begin, times.fetching, steps
    )
    is_placing = (workcell.control_step * np.arange(steps) < due[:, None])[..., None]
    return jax.tree.map(functools.partial(np.where, is_placing), placing, fetching)


def _run_episode(
    task: InsertionTask,
    model: ArmModel,
    times: CycleTimes[Array],
    table: PathTable,
    feedback: Feedback,
    starts: Starts,
) -> Margins[Array]:
    """Follow a planned cycle in closed loop, and return its margins."""
    workcell = task.workcell
    gears = workcell.gears
    episode, disturbances = starts
    steps = len(table.weight)
    clock = workcell.control_step * jnp.arange(steps + 1)
    seats = episode.target_at(clock[:, None])
    belts = episode.velocity_at(clock[:, None])

    def step(qpos: Array, qvel: Array, index: Array, loop: LoopState) -> tuple[Array, LoopState]:
        def law(state: follower.FollowerState, observation: Observation) -> tuple:
            state = task.compiled(functools.partial(follower.observe, model))(
                feedback, state, observation
            )
            return follower.follow(model, feedback, state, map_arrays(lambda x: x[index], table))

        joints = gears.at_links(qpos), gears.at_links(qvel)
        truth = Observation(*joints, seats[index], belts[index], clock[index], episode.target_yaw)
        controls, _, loop = control(workcell, disturbances, law, loop, truth, index)
        return controls, loop

    arm_state = task.initial_arm_state(disturbances, episode.qpos)
    loop = LoopState(follower.initial_state(model, episode.qpos), arm_state)
    rest = gears.at_motors(episode.qpos), jnp.zeros(gears.dofs)
    hinges = rollout_physics(task, episode, disturbances, step, *rest, steps, policy_state=loop)
    links = link_trajectory(task, hinges, hinges.policy_state.arm.acting)
    return _margins(task, starts, times, links, seats)


class _Row(NamedTuple):
    """What the rules need of one instant, in SI units. One of a gap's two sides must be open."""

    tip: Float[Array, "3"]
    """The tip's position, without the bottle's offset in the gripper."""
    gaps: dict[str, Float[Array, "2"]]
    """The distance beside each kind of solid, and the height above it."""
    headroom: dict[str, Array]
    """The unused fraction of each kind of limit."""
    errors: dict[str, Array]
    """The tool's errors at the seat and at the next slot."""


def _measure_row(
    workcell: Workcell,
    episode: Episode,
    grasp: Array,
    qpos: Array,
    qvel: Array,
    torque: Array,
    seat: Array,
) -> _Row:
    """Return one instant's measures. `grasp` is the bottle's offset in the flange's frame."""
    arm = workcell.arm
    bottle = workcell.bottle
    socket = workcell.socket
    tray = workcell.tray
    assert tray
    assert workcell.tool_speed_limit
    assert episode.target_yaw is not None
    assert episode.origin_pos is not None
    assert episode.pick_pos is not None
    frames = kinematics.forward_kinematics(arm.chain, qpos)
    tip = kinematics.tip_state(arm.chain, frames, qvel)
    heading = kinematics.tool_heading(arm.heading, frames)
    slot_yaw = pick_yaw(workcell)
    turn = abs(kinematics.yaw_error(heading, slot_yaw))
    # The flange's z axis points down, so its y axis is a quarter turn clockwise from its x axis.
    x, y = heading
    base = tip.position + grasp[0] * jnp.stack([x, y, 0]) + grasp[1] * jnp.stack([y, -x, 0])
    drop = bottle.radius * _norm(tip.axis[:2])

    def hole(offset: Array, yaw_error: Array, depth: float, clearance: float) -> Array:
        above = offset[2] - drop - depth
        at_mouth = offset[:2] + tip.axis[:2] * jnp.minimum(above, 0)
        stray = jnp.maximum(_norm(offset[:2]), _norm(at_mouth)) + max(bottle.core) * yaw_error
        beside = stray - socket.outer_radius - bottle.radius
        return jnp.stack([jnp.maximum(clearance - stray, beside), above])

    socket_turn = abs(kinematics.yaw_error(heading, episode.target_yaw))
    gaps = {
        "pocket": hole(base - episode.origin_pos, turn, tray.depth, tray.clearance),
        "bore": hole(base - seat, socket_turn, socket.depth - socket.chamfer, socket.clearance),
    }
    to_bottle = np.array(
        [[np.cos(slot_yaw), -np.sin(slot_yaw)], [np.sin(slot_yaw), np.cos(slot_yaw)]]
    )
    core = np.array(bottle.core)
    is_own = _norm(tray.slots - episode.origin_pos) < tray.clearance
    discs = tool_discs(workcell)
    outlines = {
        "bottle": (2 * core + turn * core[::-1], bottle.corner),
        "jaws": (core, discs["jaws"].radius),
    }
    for name, (half, radius) in outlines.items():
        center = base - discs[name].rise * tip.axis
        excess = jnp.maximum(
            abs(kinematics.matmul(center[:2] - tray.slots[:, :2], to_bottle)) - half, 0
        )
        sideways = jnp.where(is_own, 1.0, _norm(excess)).min() - radius - bottle.corner
        above = center[2] - drop - (tray.origin[2] + bottle.height - FLOOR_GAP)
        gaps[f"{name}_in_tray"] = jnp.stack([sideways, above])
        filled, empty = lane_gaps(workcell, discs[name], base - seat, tip.axis, seat)
        gaps[f"{name}_at_bottles"] = jnp.stack(filled)
        gaps[f"{name}_at_sockets"] = jnp.stack(empty)
    from_next = tip.position - episode.pick_pos

    flange = kinematics.flange_velocity(tip, workcell.gripper.length)
    tool_speed = jnp.maximum(_norm(tip.velocity), _norm(flange))
    load = torque + kinematics.gravity_torque(arm.weights, frames)
    headroom = {
        "tool_speed": 1 - tool_speed / workcell.tool_speed_limit,
        "joint_speed": 1 - (abs(qvel) / arm.speed_limit).max(),
        "torque": 1 - (abs(load) / arm.torque_limit).max(),
    }
    errors = {
        "seat": _norm(base - seat),
        "height": (base - seat)[2],
        "drop": drop,
        "grip": _norm(from_next),
        "grip_yaw": turn,
        "speed": abs(qvel).max(),
    }
    return _Row(tip.position, gaps, headroom, errors)


def _norm(vectors: Array) -> Array:
    return jnp.sqrt((vectors**2).sum(-1))


def _margins(
    task: InsertionTask, starts: Starts, times: CycleTimes[Array], links: Trajectory, seats: Array
) -> Margins[Array]:
    """Return an episode's margins. Each transfer answers for the rules of its own time."""
    workcell = task.workcell
    episode, disturbances = starts
    assert workcell.cycle
    assert episode.pick_pos is not None
    measure_row = task.compiled(functools.partial(_measure_row, workcell))
    measure = jax.vmap(measure_row, (None, None, 0, 0, 0, 0))
    torques = jnp.concatenate([links.ctrl, links.ctrl[-1:]])
    bare = episode._replace(speed_profile=None)
    rows = measure(bare, disturbances.grasp_offset, links.qpos, links.qvel, torques, seats)
    clock = workcell.control_step * jnp.arange(len(seats))
    due = times.placing
    release = due + workcell.gripper_time
    grip = release + times.fetching
    end = grip + workcell.cycle_time - workcell.grip_time
    is_held = clock <= release
    is_empty = ~is_held & (clock <= end)

    def at(name: str, moments: Array) -> Array:
        return jnp.interp(moments, clock, rows.errors[name])

    def least_gap(gap: Array, counts: Array) -> Array:
        """Return the least gap in mm, with both of its sides taken as linear between two rows."""
        sideways, above = gap.T
        lead = sideways - above
        swaps = (lead[:-1] * lead[1:] < 0) & counts[1:]
        at_swap = above[:-1] - jnp.diff(above) * lead[:-1] / jnp.where(swaps, jnp.diff(lead), 1)
        at_rows = jnp.where(counts, jnp.maximum(sideways, above), 1).min()
        return 1000 * jnp.minimum(at_rows, jnp.where(swaps, at_swap, 1).min())

    def limits(counts: Array) -> dict[str, Array]:
        return {
            name: _MM_PER_LIMIT * jnp.where(counts, unused, 1).min()
            for name, unused in rows.headroom.items()
        }

    riding = due + _WINDOW * workcell.gripper_time
    heights = 1000 * at("height", riding)
    seated = jnp.minimum(
        metrics.SEATED_HEIGHT_MM - heights, heights + 1000 * (FLOOR_GAP - at("drop", riding))
    )
    sinking = jnp.where(clock <= due, rows.errors["height"] - rows.errors["drop"], 1).min()
    closing = grip + _WINDOW * (end - grip)
    placing = {name: least_gap(gap, is_held) for name, gap in rows.gaps.items()}
    placing["seated"] = jnp.minimum(seated[: len(_WINDOW) // 2].min(), 1000 * (sinking + FLOOR_GAP))
    # The released bottle may stay where the gripper let go of it, or settle in its socket's middle.
    offset = (rows.tip - seats)[:, :2]
    let_go = jnp.stack([jnp.interp(release, clock, each) for each in offset.T])
    from_released = jnp.maximum(_norm(offset), _norm(offset - let_go))
    stray = jnp.minimum(from_released, _norm((rows.tip - episode.pick_pos)[:, :2]))
    flight = workcell.cycle.jaw_clearance - stray, rows.tip[:, 2] - empty_tool_height(workcell)
    fetching = {
        "flight": least_gap(jnp.column_stack(flight), is_empty),
        "jaws_at_bottles": least_gap(rows.gaps["jaws_at_bottles"], is_empty),
        "seated": seated[len(_WINDOW) // 2 :].min(),
        "grip": metrics.GRIP_ERROR_MM - 1000 * at("grip", closing).max(),
        "grip_yaw": metrics.GRIP_YAW_DEG - jnp.degrees(at("grip_yaw", closing).max()),
        "rest": 1 - at("speed", closing[-2:]).max() / metrics.REST_SPEED,
        "within_horizon": 1000 * (clock[-1] - end),  # or later rules would go unmeasured
    }
    return Margins(
        placing | limits(clock <= due),
        fetching | limits((clock > due) & (clock <= end)),
        1000 * at("seat", due),
    )
