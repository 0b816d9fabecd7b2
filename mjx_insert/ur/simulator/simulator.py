"""`Simulator`: the robot's ports, its program, its arm and the line, under one clock."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self, cast, get_args

import numpy as np

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import CellError, InputError, RobotError
from mjx_insert.insertion.evaluation.figures import Figures, stacked
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.ur import protocol
from mjx_insert.ur.clearance import bottle_level, lane_gap
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.script import Payload
from mjx_insert.ur.driver.way_home import way_home
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.simulator.arm import SimulatedArm
from mjx_insert.ur.simulator.dashboard import GREETING, dashboard
from mjx_insert.ur.simulator.faults import SCALING, STALL, BeltFault, Clock, Fault
from mjx_insert.ur.simulator.line import Line
from mjx_insert.ur.simulator.ports import Ports
from mjx_insert.ur.simulator.program import START_TIME, Program
from mjx_insert.ur.simulator.referee import Cycle
from mjx_insert.ur.simulator.rtde import Rtde
from mjx_insert.ur.simulator.scaling import SpeedScaling
from mjx_insert.ur.simulator.sensors import Sensors
from mjx_insert.ur.simulator.station import Station
from mjx_insert.ur.stream import Joints

PATIENCE = 2.0  # s for which the clock waits. After 2.5 s without data, ur_rtde reconnects
LINGER = 3.0  # s for which the last cycle's client may go on
MAX_FORCE = 150.0  # N, a UR's default limit
READY_INPUT = 3  # is high while a bottle is between the jaws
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
        _check(workcell, seed, clock, fault, fault_at)
        self.host = host
        self.tick = protocol.tick_of(version)
        self.ticks = 0
        self.on_tick = on_tick
        self._seed = seed
        self._clock = clock
        self._fault = fault
        self._fault_at = fault_at
        self._encoder_pins = Installation().encoder_pins(version)
        checks.ticks_in_step(workcell, self.tick)
        self.arm = SimulatedArm(workcell, self.tick, seed, _start_pose(workcell, self.tick))
        self.line = Line(workcell, self.tick, seed)
        self.station = Station(workcell, self.arm, self.line, self.tick)
        self.rtde = Rtde(version)
        self.program = Program(self.rtde, self.arm, version, _payload(workcell))
        self.sensors = Sensors(workcell, self.line, seed)
        self._scaling = SpeedScaling(workcell, self.tick, self.arm.qpos)
        self._ports = Ports(host)
        self.interrupt = threading.Event()
        self.abort = threading.Event()
        """Set it to end at once, even within a cycle."""
        self.active_fault: Fault | None = None
        self.digital_inputs: int | None = None
        """The bits of the digital inputs. Unless set, only `READY_INPUT` is ever high."""
        self.interlocked = True
        """Whether the belt is wired to its output. If not, it always runs."""
        self.hurried = False
        """Set it to have time go on as fast as it can be simulated."""
        self._stalled = -1
        self._ports.listen(protocol.RTDE_PORT, self.rtde.handle)
        self._ports.listen(protocol.SCRIPT_PORT, self.program.upload)
        answer = dashboard(self.program, version, workcell.robot.label)
        self._ports.listen(protocol.DASHBOARD_PORT, answer, GREETING)
        self._ports.listen(protocol.CAMERA_PORT, self.sensors.trigger)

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
    def cycle(self) -> Cycle | None:
        """The cycle that is under way."""
        return self.station.cycle

    @property
    def figures(self) -> list[Figures]:
        """The figures of each cycle that has ended."""
        return self.station.figures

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
                if self.abort.is_set():
                    break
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
        if self.hurried or (self._clock == "waiting" and (waited or self.ticks < self._stalled)):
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

    def inject(self, fault: Fault) -> None:
        """Make something go wrong now. It lasts until the program has ended and the belt stands."""
        self.active_fault = self.sensors.fault = fault
        for client, peer in self.rtde.peers.items():
            peer.muted = fault == "stale"
            client.open = fault != "link"
        if fault in get_args(BeltFault):
            self.line.belt.inject(cast(BeltFault, fault))
        if fault == "late":
            self._stalled = self.ticks + round(STALL / self.tick)
        if fault == "pause":
            self.program.stop("a pause")
            self.program.paused = True
        if fault == "protective":
            self.program.stop("a protective stop", protective=True)

    def jog(self, qpos: Joints) -> None:
        """Clear any stop and put the arm in a pose, as a person would. Call it from `on_tick`."""
        self.station.jog(qpos)
        self.program.reset()
        self._scaling = SpeedScaling(self.workcell, self.tick, qpos)

    def _advance(self) -> None:
        program = self.program
        program.step()
        self.station.follow_client(
            number=self.rtde.register(protocol.CYCLE_REGISTER),
            closed=self._is_high(Installation.gripper_output),
        )
        if self.cycle and self._fault and len(self.cycle.ticks) * self.tick >= self._fault_at:
            self.inject(self._fault)
            self._fault = None
        if self.active_fault and not (program.playing or self.line.belt.speed):
            self.active_fault = self.sensors.fault = None
            self.line.belt.mend()
        fraction = self.rtde.slider * self._imposed_scaling if program.playing else 1.0
        targets = self._scaling.apply(program.targets, fraction, self.arm.tool_speed)
        self.arm.set_payload(program.payload.mass)
        running = self._is_high(Installation.belt_output) or not self.interlocked
        self.station.advance(targets, program.torque, running, program.playing)
        if self.arm.force > MAX_FORCE:
            program.stop("a collision", protective=True)
        self.ticks += 1

    @property
    def _imposed_scaling(self) -> float:
        return SCALING if self.active_fault == "scaling" else 1.0

    def _is_high(self, output: int) -> bool:
        return bool(self.rtde.digital_outputs >> output & 1)

    def _publish(self) -> None:
        self.sensors.deliver(self.ticks * self.tick)
        self.rtde.publish(self.ticks, self._outputs(), flush=self.ticks >= self._stalled)

    def _counts(self) -> dict[str, int]:
        """Return the outputs that hold a count. A decoder counts only while a script asks it to."""
        script = self.program.script
        signs = (
            {self._encoder_pins: 1, self._encoder_pins[::-1]: -1} if self.program.playing else {}
        )
        counts = self.sensors.counts({i: signs.get(pins, 0) for i, pins in script.decoders.items()})
        copies = {f"output_int_register_{to}": counts.get(i, 0) for to, i in script.counts.items()}
        return copies | {f"encoder{decoder}_raw": count for decoder, count in counts.items()}

    def _outputs(self) -> dict[str, Sequence[float]]:
        arm = self.arm
        program = self.program
        normal = program.safety_mode == protocol.NORMAL
        begun = program.playing and program.age >= START_TIME
        inputs = self.station.has_bottle << READY_INPUT
        scalars = {
            "timestamp": self.ticks * self.tick,
            "robot_mode": protocol.RUNNING,
            "safety_mode": program.safety_mode,
            "safety_status": program.safety_mode,
            "runtime_state": program.runtime_state,
            "robot_status_bits": 1 | program.playing << 1,
            "safety_status_bits": 1 if normal else 1 << 2 | 1 << 10,
            "speed_scaling": begun * self._imposed_scaling * self._scaling.factor,
            "target_speed_fraction": self.rtde.slider,
            "payload": program.payload.mass,
            "actual_digital_input_bits": inputs
            if self.digital_inputs is None
            else self.digital_inputs,
            "actual_digital_output_bits": self.rtde.digital_outputs,
            _CLOCK: protocol.REAL_TIME if self._clock == "real" else protocol.WAITING,
            **self._counts(),
        }
        load = arm.load
        set_speed, set_acceleration, set_torque = arm.set_motion
        vectors = {
            "actual_q": arm.qpos * (math.nan if self.active_fault == "nan" else 1),
            "actual_qd": self.sensors.speeds(arm.qvel),
            "target_q": arm.set_point,
            "target_qd": set_speed,
            "target_qdd": set_acceleration,
            "target_moment": set_torque,
            "actual_current": load / TORQUE_CONSTANTS,
            "actual_current_as_torque": load,
            "payload_cog": program.payload.center,
        }
        return (
            {name: (value,) for name, value in scalars.items()}
            | {name: value.tolist() for name, value in vectors.items()}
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


def _payload(workcell: Workcell) -> Payload:
    """Return the tool with its bottle, as a person would set it at the pendant."""
    gripper = workcell.gripper
    bottle = workcell.bottle
    moment = gripper.mass * gripper.center_of_mass + bottle.mass * (
        gripper.length - bottle.height / 2
    )
    mass = gripper.mass + bottle.mass
    return Payload(mass, np.array([0, 0, moment / mass]))


def _start_pose(workcell: Workcell, tick: float) -> Joints:
    """Return a pose a few degrees from home and clear of the bottles, as an arm is found."""
    for scale in (1, -1, 0.2):
        pose = workcell.home + scale * np.radians([5, -3, -4, 5, 3, -5])
        with contextlib.suppress(RobotError):
            way_home(workcell, pose, tick)
            if lane_gap(workcell, pose, bottle_level(workcell)) > 0:
                return pose
    return workcell.home
