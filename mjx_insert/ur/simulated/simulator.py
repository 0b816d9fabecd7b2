"""`Simulator`: the robot's ports, its program, its arm and the line, under one clock."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self, get_args

import numpy as np

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import CellError, InputError
from mjx_insert.evaluation.figures import Figures, stacked
from mjx_insert.evaluation.scoring import Score
from mjx_insert.ur import checks, protocol
from mjx_insert.ur.simulated.arm import SimulatedArm
from mjx_insert.ur.simulated.dashboard import GREETING, dashboard
from mjx_insert.ur.simulated.faults import STALL, SURGE, Clock, Fault
from mjx_insert.ur.simulated.line import Line
from mjx_insert.ur.simulated.ports import Ports
from mjx_insert.ur.simulated.program import Program
from mjx_insert.ur.simulated.referee import Cycle, cycle_figures
from mjx_insert.ur.simulated.rtde import Rtde
from mjx_insert.ur.simulated.sensors import Sensors
from mjx_insert.ur.stream import Joints

PATIENCE = 2.0  # s for which the clock waits. After 2.5 s without data, ur_rtde reconnects
LINGER = 3.0  # s for which the last cycle's client may go on
MAX_FORCE = 150.0  # N, a UR's default limit
TORQUE_CONSTANTS = np.array([11.0] * 3 + [8.0] * 3)  # N m/A: round figures, for a plausible log
_TICK = f"input_int_register_{protocol.TICK_REGISTER}"
_CLOCK = f"output_int_register_{protocol.CLOCK_REGISTER}"


class Simulator:
    """A Universal Robot that ur_rtde can drive, with the belt and the camera of a cell.

    It listens once it is made. Call `serve`, or use it in a `with` block to serve from a thread.
    Its client must be another process, since ur_rtde holds the GIL while it connects.

    Args:
        cell: a `Cell`, a TOML file or a preset.
        clock: `waiting` answers `run` and `commission` as fast as they go, and `paced` never
            faster than real time. `real` waits for nobody. Other clients always get real time.
        polyscope: the version to report: (5, 26), or (3, 15) for a UR3 or a UR5, unless set.
        fault: what goes wrong, `fault_at` seconds into the first cycle.
        on_tick: is called with the simulator after each tick.
    """

    def __init__(
        self,
        cell: Cell | str | os.PathLike[str],
        host: str = "127.0.0.1",
        *,
        seed: int = 0,
        clock: Clock = "waiting",
        polyscope: protocol.Version | None = None,
        fault: Fault | None = None,
        fault_at: float = 0.25,
        on_tick: Callable[["Simulator"], object] = id,
    ) -> None:
        self.workcell = workcell = make_workcell(feasible_cell(cell))
        version = polyscope or ((3, 15) if workcell.robot.model in ("ur3", "ur5") else (5, 26))
        self.host, self.tick, self.ticks, self.on_tick = host, protocol.tick_of(version), 0, on_tick
        _check(workcell, seed, clock, fault, fault_at)
        self._cycle_ticks = workcell.cycle_steps * checks.ticks_in_step(workcell, self.tick)
        self._seed, self._clock, self._fault, self._fault_at = seed, clock, fault, fault_at
        self.arm = SimulatedArm(workcell, self.tick, seed, _start_pose(workcell))
        self.line, self.rtde = Line(workcell, self.tick, seed), Rtde(version)
        payload = workcell.gripper.mass + workcell.bottle.mass
        self.program = Program(self.rtde, self.arm, version, payload)
        self._sensors, self._ports = Sensors(workcell, self.line, seed), Ports(host)
        self.cycle: Cycle | None = None
        self.figures: list[Figures] = []
        self.interrupt = threading.Event()
        self.active_fault: Fault | None = None
        self.digital_inputs = 2**18 - 1  # so that a bottle is ready, whichever input says so
        self._number, self._closed, self._lets_go, self._stalled = 0, False, math.inf, -1
        self._played = False
        self._ports.listen(protocol.RTDE_PORT, self.rtde.handle)
        self._ports.listen(protocol.SCRIPT_PORT, self.program.upload)
        answer = dashboard(self.program, version, workcell.robot.label)
        self._ports.listen(protocol.DASHBOARD_PORT, answer, GREETING)
        self._ports.listen(protocol.CAMERA_PORT, self._sensors.expose)

    def __enter__(self) -> Self:
        self._thread = threading.Thread(target=self.serve, daemon=True)
        self._thread.start()
        checks.SERVED_HERE.add(self.host)
        return self

    def __exit__(self, *_: object) -> None:
        self.interrupt.set()
        self._thread.join()
        checks.SERVED_HERE.discard(self.host)

    @property
    def score(self) -> Score | None:
        """Of the cycles so far, from the true state. None before the first has ended."""
        if not self.figures:
            return None
        episodes = sample_episodes(self.workcell, len(self.figures), self._seed)
        return Score(self.workcell.cell, self._seed, episodes, stacked(self.figures))

    def serve(self, cycles: int | None = None) -> Score | None:
        """Runs until so many cycles have ended, or `interrupt` is set. Then it closes its ports."""
        due, end = time.perf_counter(), math.inf
        try:
            # A cycle that has begun is seen to its end, or a crash in it would go unscored.
            while (self.cycle or not self.interrupt.is_set()) and time.perf_counter() < end:
                self._publish()
                # A clock that has fallen behind slips. A burst would look like a late client.
                due = max(due + self.tick, time.perf_counter() + self.tick / 2)
                due = self._wait(due)
                self._advance()
                self.on_tick(self)
                if cycles and len(self.figures) >= cycles:
                    del self.figures[cycles:]
                    end = min(end, time.perf_counter() + LINGER * bool(self._ports.clients))
        finally:
            self._ports.close()
        return self.score

    def _wait(self, due: float) -> float:
        """Handles the ports until the next tick may begin, and returns that time."""
        number, deadline = protocol.tick_number(self.ticks, 1), time.perf_counter() + PATIENCE
        waited = False
        while self._is_waiting() and (now := time.perf_counter()) < deadline:
            waited = True
            if self.program.busy or self.rtde.register(protocol.TICK_REGISTER) == number:
                break
            self._ports.poll(deadline - now)
        if time.perf_counter() >= deadline:
            self.rtde.writers.pop(_TICK, None)  # a client that does not answer gets real time
        if self._clock == "waiting" and (waited or self.ticks < self._stalled):
            due = time.perf_counter()
        # The answer comes on a connection of its own, and can be read before the command.
        while self._ports.poll(due - time.perf_counter()) and time.perf_counter() < due + self.tick:
            pass
        return due

    def _is_waiting(self) -> bool:
        client = self.rtde.writers.get(_TICK)
        heard = self.active_fault != "stale" and self.ticks >= self._stalled
        return bool(
            self._clock != "real" and self.program.playing and client and client.open and heard
        )

    def _advance(self) -> None:
        if self.program.playing and not self._played:  # before a new client's first picture
            self.line.clear()
        self.program.step()
        self._played = self.program.playing
        self._follow_cycle()
        self._follow_gripper()
        if not self.program.playing:  # a line is interlocked so
            self.line.stop()
            self.active_fault, self._sensors.blind = None, False
        elif not self.line.running and abs(self.program.targets - self.workcell.home).max() < 1e-4:
            self.line.running = True
        tick = self.arm.advance(self.program.targets, self.program.torque, self.line.seat)
        if self.arm.touches and self.arm.force > MAX_FORCE:
            self.program.stop("a collision", protective=True)
        if self.cycle:
            self.cycle.ticks.append(tick)
        self.line.advance(busy=bool(self.cycle))
        self.ticks += 1
        if self.cycle and len(self.cycle.ticks) > self._cycle_ticks:
            self.figures.append(cycle_figures(self.arm, self.cycle))
            self.cycle = None

    def _follow_cycle(self) -> None:
        number = self.rtde.register(protocol.CYCLE_REGISTER)
        if number and number != self._number and not self.cycle:
            self.cycle = Cycle(self.line.due.episode.target_yaw)
        self._number = number
        if self.cycle and self._fault and len(self.cycle.ticks) * self.tick >= self._fault_at:
            self.active_fault, self._fault = self._fault, None
            self._inject(self.active_fault)

    def _follow_gripper(self) -> None:
        closed = bool(self.rtde.digital_outputs & 1)
        if closed and not self._closed and not self.cycle:
            self.arm.take_bottle()
            self._lets_go, self._closed = math.inf, True
        elif self._closed and not closed:
            opening = self.workcell.release_time - self.workcell.duration
            self._lets_go, self._closed = self.ticks + round(opening / self.tick), False
            if self.cycle and self.cycle.opened is None:
                self.cycle.opened, self.line.due.filled = len(self.cycle.ticks), True
        self.arm.holds_bottle = self.ticks < self._lets_go

    def _inject(self, fault: Fault) -> None:
        """`nan` and `scaling` act on the outputs."""
        for client, peer in self.rtde.peers.items():
            peer.muted, client.open = fault == "stale", fault != "link"
        self.line.surge, self._sensors.blind = SURGE * (fault == "belt"), fault == "camera"
        if fault == "late":
            self._stalled = self.ticks + round(STALL / self.tick)
        if fault == "pause":
            self.program.stop("a pause")
            self.program.paused = True
        if fault == "protective":
            self.program.stop("a protective stop", protective=True)

    def _publish(self) -> None:
        self._sensors.deliver(self.ticks * self.tick)
        self.rtde.publish(self.ticks, self._outputs(), flush=self.ticks >= self._stalled)

    def _outputs(self) -> dict[str, Sequence[float]]:
        arm, program, fault = self.arm, self.program, self.active_fault
        normal, load = program.safety_mode == protocol.NORMAL, arm.load
        scalars = {
            "timestamp": self.ticks * self.tick,
            "robot_mode": protocol.RUNNING,
            "safety_mode": program.safety_mode,
            "safety_status": program.safety_mode,
            "runtime_state": program.runtime_state,
            "robot_status_bits": 1 | program.playing << 1,
            "safety_status_bits": 1 if normal else 1 << 2 | 1 << 10,
            "speed_scaling": 0.5 if fault == "scaling" else 1.0,
            "target_speed_fraction": self.rtde.slider,
            "payload": program.payload,
            "actual_digital_input_bits": self.digital_inputs,
            "actual_digital_output_bits": self.rtde.digital_outputs,
            "encoder0_raw": self._sensors.count(),
            _CLOCK: protocol.REAL_TIME if self._clock == "real" else protocol.WAITING,
        }
        joints = {
            "actual_q": arm.qpos * (math.nan if fault == "nan" else 1),
            "actual_qd": self._sensors.speeds(arm.qvel),
            "target_q": arm.set_point,
            "actual_current": load / TORQUE_CONSTANTS,
            "actual_current_as_torque": load,
        }
        return (
            {name: (value,) for name, value in scalars.items()}
            | {name: value.tolist() for name, value in joints.items()}
            | {"joint_temperatures": (30.0,) * protocol.JOINTS, **program.registers}
        )


def _check(workcell: Workcell, seed: int, clock: str, fault: str | None, fault_at: float) -> None:
    checks.check_joints(workcell)
    if workcell.actuator:
        raise CellError(
            "A fitted robot.actuator has no servo to simulate. Remove it from the cell."
        )
    if seed < 0:
        raise InputError(f"seed must be 0 or more, but it is {seed}.")
    for value, choices in ((clock, get_args(Clock)), (fault or "nan", get_args(Fault))):
        if value not in choices:
            raise InputError(f"{value!r} is not one of {', '.join(choices)}.")
    if fault and not 0 <= fault_at < workcell.cycle_time:
        raise InputError(f"fault_at must be within the cycle, from 0 to {workcell.cycle_time:g} s.")


def _start_pose(workcell: Workcell) -> Joints:
    """A few degrees from home, as an arm is found."""
    turns = np.radians([5, -3, -4, 5, 3, -5])
    poses = (workcell.home + scale * turns for scale in (1, -1, 0.2))
    return next((x for x in poses if not checks.way_home_problem(workcell, x)), workcell.home)
