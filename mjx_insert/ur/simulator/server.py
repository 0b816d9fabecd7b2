"""The entry point `Simulator`, which serves a robot's ports and advances its world by one clock."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self, TypeGuard, get_args

import numpy as np

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.loading import load_workcell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import CellError, InputError, RobotError
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics, stack_metrics
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.ur import protocol
from mjx_insert.ur.clearance import bottle_level, lane_clearance
from mjx_insert.ur.homing import plan_homing
from mjx_insert.ur.installation import READY_INPUT, RESET_INPUT, Installation
from mjx_insert.ur.protocol import Payload
from mjx_insert.ur.requirements import check_joints, ticks_in_step
from mjx_insert.ur.simulator.arm import SimulatedArm, SpeedScaling
from mjx_insert.ur.simulator.conveyor import SimulatedConveyor
from mjx_insert.ur.simulator.dashboard import GREETING, dashboard_handler
from mjx_insert.ur.simulator.faults import SCALING, STALL, BeltFault, Clock, Fault, TrayFault
from mjx_insert.ur.simulator.operator import NEST_REFILL_TIME, Operator
from mjx_insert.ur.simulator.program import START_TIME, SimulatedProgram
from mjx_insert.ur.simulator.rtde import RtdeServer
from mjx_insert.ur.simulator.sensors import SimulatedSensors
from mjx_insert.ur.simulator.tcp import TcpServer
from mjx_insert.ur.simulator.world import CycleRecord, SimulatedWorld
from mjx_insert.ur.tool import Joints

# The longest time in s that the clock waits for a client. After 2.5 s without data, ur_rtde
# reconnects.
CLIENT_TIMEOUT = 2.0
LINGER = 3.0  # s for which a client is still served after the last cycle has been scored
MAX_FORCE = 150.0  # N, a UR's default limit
RESET_TIMES = 0.5, 3600.0  # s, the range of the time after which the operator resets a stop
TORQUE_CONSTANTS = np.array([11.0] * 3 + [8.0] * 3)  # N m/A: round figures, for a plausible log
_TICK = f"input_int_register_{protocol.TICK_REGISTER}"
_CLOCK = f"output_int_register_{protocol.CLOCK_REGISTER}"

# Bits of the outputs `robot_status_bits` and `safety_status_bits`.
_POWER_ON = 1
_PROGRAM_RUNNING = 1 << 1
_NORMAL_MODE = 1
_PROTECTIVE_STOPPED = 1 << 2 | 1 << 10  # the second is "stopped due to safety"


class Simulator:
    """A Universal Robot that ur_rtde can drive, with the belt, the camera and the tray of a cell.

    It listens once it is made. Call `serve`, or use it in a `with` block to serve from a thread.
    Its client must be another process, since ur_rtde holds the GIL while it connects.

    Args:
        cell: A `Cell`, a TOML file or a preset.
        host: The address to listen on.
        seed: The seed of the sockets, the belt's speeds, the noise and the arm's model errors.
        clock: With `waiting`, each tick waits for the reply of `run` or `commission`, and time runs
            as fast as they reply. `paced` also waits, but is never faster than real time. `real`
            never waits. Other clients always get real time.
        polyscope: The version to report. The default is (5, 26), or (3, 15) for a UR3 or a UR5.
        fault: The fault to inject into the first cycle.
        fault_at: The time in that cycle at which to inject it, in seconds.
        empty_chance: The probability that a slot of a new tray is empty, in place of the cell's
            `pick.empty_chance`.
        change_s: The seconds from the robot's request until a new tray is in place. The default is
            the cell's `pick.change_s`, or 0.2 for a nest.
        reset_s: The seconds after which the operator resets a stop, or None if nobody does.
        on_tick: A function that is called with the simulator after each tick.

    Raises:
        InputError: If the cell or an argument cannot be simulated, or a port cannot be opened.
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
        empty_chance: float | None = None,
        change_s: float | None = None,
        reset_s: float | None = None,
        on_tick: Callable[["Simulator"], object] = id,
    ) -> None:
        workcell = _with_pick(load_workcell(cell), empty_chance=empty_chance, change_s=change_s)
        self.workcell = workcell
        default_version = (3, 15) if workcell.robot.model in ("ur3", "ur5") else (5, 26)
        version = polyscope or default_version
        _check(workcell, seed, clock, fault, fault_at, reset_s)
        self.host = host
        self.tick = protocol.tick_period(version)
        """The period of the robot's control loop, in seconds."""
        self.ticks = 0
        """The number of ticks that have been simulated."""
        self.on_tick = on_tick
        self._seed = seed
        self._clock = clock
        self._fault = fault
        self._fault_at = fault_at
        self._encoder_pins = Installation().encoder_pins(version)
        ticks_in_step(workcell, self.tick)
        self.arm = SimulatedArm(workcell, self.tick, seed, _start_pose(workcell, self.tick))
        self.conveyor = SimulatedConveyor(workcell, self.tick, seed)
        self.world = SimulatedWorld(workcell, self.arm, self.conveyor, self.tick, seed)
        change_time = _change_time(workcell) if change_s is None else change_s
        self.operator = Operator(self.world, self.tick, change_time, reset_s)
        self.rtde = RtdeServer(version)
        self.program = SimulatedProgram(self.rtde, self.arm, version, _payload(workcell))
        self.sensors = SimulatedSensors(workcell, self.conveyor, seed)
        self._scaling = SpeedScaling(workcell, self.tick, self.arm.qpos)
        self._server = TcpServer(host)
        self.interrupt = threading.Event()
        """An event that ends `serve` once no cycle is under way."""
        self.abort = threading.Event()
        """An event that ends `serve` at once, even within a cycle."""
        self.active_fault: Fault | None = None
        """The fault that has been injected and still lasts, or None."""
        self.digital_inputs: int | None = None
        """The bits of the digital inputs. Unless set, the gripper and the operator drive them."""
        self.interlocked = True
        """Whether the belt is wired to its output. If not, it always runs."""
        self.free_running = False
        """Whether the clock ignores real time, and advances as fast as the simulation can."""
        self._stalled_until = -1
        self._server.listen(protocol.RTDE_PORT, self.rtde.handle)
        self._server.listen(protocol.SCRIPT_PORT, self.program.upload)
        answer = dashboard_handler(self.program, version, workcell.robot.label)
        self._server.listen(protocol.DASHBOARD_PORT, answer, GREETING)
        self._server.listen(protocol.CAMERA_PORT, self.sensors.trigger)

    def __enter__(self) -> Self:
        self._thread = threading.Thread(target=self.serve, daemon=True)
        self._thread.start()
        protocol.IN_PROCESS_HOSTS.add(self.host)
        return self

    def __exit__(self, *_: object) -> None:
        self.interrupt.set()
        self._thread.join()
        protocol.IN_PROCESS_HOSTS.discard(self.host)

    @property
    def cycle(self) -> CycleRecord | None:
        """The cycle that is under way."""
        return self.world.cycle

    @property
    def cycle_metrics(self) -> list[EpisodeMetrics]:
        """The metrics of each cycle that has ended."""
        return self.world.cycle_metrics

    @property
    def score(self) -> Score | None:
        """The score of the cycles so far, from the true state, or None before one has ended."""
        if not self.cycle_metrics:
            return None
        episodes = sample_episodes(self.workcell, len(self.cycle_metrics), self._seed)
        return Score(self.workcell, self._seed, episodes, stack_metrics(self.cycle_metrics))

    def serve(self, cycles: int | None = None) -> Score | None:
        """Simulate until enough cycles have ended or `interrupt` is set, and then close the ports.

        Args:
            cycles: The number of cycles to score, or None for no limit.

        Returns:
            The score of the cycles, or None if there was none.
        """
        due = time.perf_counter()
        end = math.inf
        try:
            # A cycle that has begun is simulated to its end, or a crash in it would go unscored.
            while (self.cycle or not self.interrupt.is_set()) and time.perf_counter() < end:
                if self.abort.is_set():
                    break
                self._publish()
                # A clock that has fallen behind does not catch up, since a burst of packets would
                # make the client look late.
                due = max(due + self.tick, time.perf_counter() + self.tick / 2)
                due = self._wait(due)
                self._advance()
                self.on_tick(self)
                if cycles and len(self.cycle_metrics) >= cycles:
                    del self.cycle_metrics[cycles:]
                    linger = LINGER if self._server.clients else 0.0
                    end = min(end, time.perf_counter() + linger)
        finally:
            self._server.close()
        return self.score

    def _wait(self, due: float) -> float:
        """Serve the ports until the next tick may begin, and return that time."""
        number = protocol.tick_number(self.ticks, 1)
        deadline = time.perf_counter() + CLIENT_TIMEOUT
        waited = False
        while self._is_waiting() and (now := time.perf_counter()) < deadline:
            waited = True
            if self.program.busy or self.rtde.register(protocol.TICK_REGISTER) == number:
                break
            self._server.poll(deadline - now)
        if time.perf_counter() >= deadline:
            self.rtde.writers.pop(_TICK, None)  # a client that does not answer gets real time
        if self.free_running or (
            self._clock == "waiting" and (waited or self.ticks < self._stalled_until)
        ):
            due = time.perf_counter()
        # The tick's acknowledgement comes on its own connection and can arrive before the command,
        # so keep polling.
        while (
            self._server.poll(due - time.perf_counter()) and time.perf_counter() < due + self.tick
        ):
            pass
        return due

    def _is_waiting(self) -> bool:
        """Return whether the clock waits for a client that acknowledges ticks."""
        client = self.rtde.writers.get(_TICK)
        heard = self.active_fault != "stale" and self.ticks >= self._stalled_until
        return bool(
            self._clock != "real" and self.program.playing and client and client.open and heard
        )

    def inject(self, fault: Fault) -> None:
        """Inject a fault now. It lasts until the program has ended and the belt has stopped."""
        self.active_fault = fault
        self.sensors.fault = fault
        for client, peer in self.rtde.peers.items():
            peer.muted = fault == "stale"
            client.open = fault != "link"
        if _is_belt_fault(fault):
            self.conveyor.belt.inject(fault)
        if fault == "late":
            self._stalled_until = self.ticks + round(STALL / self.tick)
        if fault == "pause":
            self.program.stop("a pause")
            self.program.paused = True
        if fault == "protective":
            self.program.stop("a protective stop", protective=True)

    def jog(self, qpos: Joints) -> None:
        """Clear any stop and put the arm in a pose, as a person would. Call it from `on_tick`."""
        self.world.jog(qpos)
        self.program.reset()
        if self.world.tray:
            self.rtde.digital_outputs &= ~(1 << Installation.gripper_output)
        self._scaling = SpeedScaling(self.workcell, self.tick, qpos)

    def _advance(self) -> None:
        """Simulate one tick: the program, any fault, the speed scaling and then the physics."""
        program = self.program
        program.step()
        self.world.follow_client(
            number=self.rtde.register(protocol.CYCLE_REGISTER),
            closed=self._is_high(Installation.gripper_output),
        )
        if self.cycle and self._fault and len(self.cycle.ticks) * self.tick >= self._fault_at:
            self.inject(self._fault)
            self._fault = None
        if self.active_fault and not (program.playing or self.conveyor.belt.speed):
            self.active_fault = None
            self.sensors.fault = None
            self.conveyor.belt.clear_fault()
        if self.active_fault == "bottle_lost":
            self.world.lose_bottle()
        if self.active_fault == "tray_out":
            self.operator.notice_moved_tray()
        if self.world.tray:
            self.operator.serve_tray(asked=self._is_high(Installation.tray_output))
        self.operator.watch_robot(program, self.rtde)
        fraction = self.rtde.slider * self._imposed_scaling if program.playing else 1.0
        targets = self._scaling.apply(program.targets, fraction, self.arm.tool_speed)
        self.arm.set_payload(program.payload.mass)
        running = self._is_high(Installation.belt_output) or not self.interlocked
        self.world.advance(targets, program.torque, running, program.playing)
        if self.arm.force > MAX_FORCE:
            program.stop("a collision", protective=True)
        self.ticks += 1

    @property
    def _imposed_scaling(self) -> float:
        return SCALING if self.active_fault == "scaling" else 1.0

    def _is_high(self, output: int) -> bool:
        return bool(self.rtde.digital_outputs >> output & 1)

    def _publish(self) -> None:
        """Send the camera's results that are ready, and this tick's RTDE packets."""
        self.sensors.deliver(self.ticks * self.tick)
        self.rtde.publish(self.ticks, self._outputs(), flush=self.ticks >= self._stalled_until)

    def _counts(self) -> dict[str, int]:
        """Return the outputs that hold a count. A decoder counts only while a script asks it to."""
        script = self.program.script
        signs = {}
        if self.program.playing:
            signs = {self._encoder_pins: 1, self._encoder_pins[::-1]: -1}
        counts = self.sensors.counts(
            {decoder: signs.get(pins, 0) for decoder, pins in script.decoders.items()}
        )
        copies = {
            f"output_int_register_{register}": counts.get(decoder, 0)
            for register, decoder in script.counts.items()
        }
        return copies | {f"encoder{decoder}_raw": count for decoder, count in counts.items()}

    def _inputs(self) -> int:
        """Return the bits of the digital inputs."""
        if self.digital_inputs is not None:
            return self.digital_inputs
        operator = self.operator
        has_bottle = self.world.has_bottle or self.active_fault == "grip_stuck"
        is_tray_away = operator.is_at_tray or self.active_fault == "tray_out"
        tray = self.world.tray
        is_empty_nest = tray is not None and len(tray.slots) == 1 and tray.is_lifted
        has_tray = tray is not None and not (is_tray_away or is_empty_nest)
        bits = has_bottle << READY_INPUT | has_tray << Installation.tray_input
        return bits | operator.presses_reset << RESET_INPUT

    def _outputs(self) -> dict[str, Sequence[float]]:
        """Return the values of the RTDE outputs in this tick."""
        arm = self.arm
        program = self.program
        normal = program.safety_mode == protocol.NORMAL
        begun = program.playing and program.age >= START_TIME
        scalars = {
            "timestamp": self.ticks * self.tick,
            "robot_mode": protocol.RUNNING,
            "safety_mode": program.safety_mode,
            "safety_status": program.safety_mode,
            "runtime_state": program.runtime_state,
            "robot_status_bits": _POWER_ON | _PROGRAM_RUNNING if program.playing else _POWER_ON,
            "safety_status_bits": _NORMAL_MODE if normal else _PROTECTIVE_STOPPED,
            "speed_scaling": self._imposed_scaling * self._scaling.factor if begun else 0.0,
            "target_speed_fraction": self.rtde.slider,
            "payload": program.payload.mass,
            "actual_digital_input_bits": self._inputs(),
            "actual_digital_output_bits": self.rtde.digital_outputs,
            _CLOCK: protocol.REAL_TIME if self._clock == "real" else protocol.WAITING,
            **self._counts(),
        }
        motor_torque = arm.motor_torque
        setpoint_speed, setpoint_acceleration, setpoint_torque = arm.setpoint_motion
        vectors = {
            "actual_q": arm.qpos * (math.nan if self.active_fault == "nan" else 1),
            "actual_qd": self.sensors.speeds(arm.qvel),
            "target_q": arm.setpoint,
            "target_qd": setpoint_speed,
            "target_qdd": setpoint_acceleration,
            "target_moment": setpoint_torque,
            "actual_current": motor_torque / TORQUE_CONSTANTS,
            "actual_current_as_torque": motor_torque,
            "payload_cog": program.payload.center,
        }
        return (
            {name: (value,) for name, value in scalars.items()}
            | {name: value.tolist() for name, value in vectors.items()}
            | {"joint_temperatures": (30.0,) * protocol.JOINTS, **program.registers}
        )


def _is_belt_fault(fault: Fault) -> TypeGuard[BeltFault]:
    return fault in get_args(BeltFault)


def _with_pick(workcell: Workcell, **settings: float | None) -> Workcell:
    """Return the cell with these keys of `[pick]` replaced. A value of None is ignored."""
    given = {name: value for name, value in settings.items() if value is not None}
    if not given:
        return workcell
    if not workcell.tray:
        raise InputError(f"{' and '.join(given)} cannot be set, since the cell has no [pick].")
    tables = workcell.cell.model_dump(exclude_unset=True)
    tables["pick"] |= given
    return make_workcell(parse_cell(tables, confirmed=True))


def _change_time(workcell: Workcell) -> float:
    """Return the seconds in which a cell's tray is changed, or its nest is refilled."""
    tray = workcell.tray
    return tray.change_time if tray and len(tray.slots) > 1 else NEST_REFILL_TIME


def _check(
    workcell: Workcell,
    seed: int,
    clock: str,
    fault: str | None,
    fault_at: float,
    reset_s: float | None,
) -> None:
    """Raise `InputError` unless the simulator can be made with these arguments."""
    check_joints(workcell)
    if workcell.actuator:
        raise CellError(
            "A fitted robot.actuator has no servo to simulate. Remove it from the cell."
        )
    if seed < 0:
        raise InputError(f"seed must be 0 or more, but it is {seed}.")
    _check_choice(clock, get_args(Clock))
    if fault:
        _check_choice(fault, get_args(Fault))
    if fault and not 0 <= fault_at < workcell.cycle_time:
        raise InputError(f"fault_at must be within the cycle, from 0 to {workcell.cycle_time:g} s.")
    if fault in get_args(TrayFault) and not workcell.tray:
        raise InputError(f"The fault {fault} needs a tray, and the cell has no [pick].")
    soonest, latest = RESET_TIMES
    if reset_s is not None and not soonest <= reset_s <= latest:
        raise InputError(f"reset_s must be from {soonest:g} to {latest:g}, but it is {reset_s}.")


def _check_choice(value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{value!r} is not one of {', '.join(choices)}.")


def _payload(workcell: Workcell) -> Payload:
    """Return the payload of the tool with its bottle, as a person would set it at the pendant."""
    gripper = workcell.gripper
    bottle = workcell.bottle
    bottle_center = gripper.length - bottle.height / 2
    moment = gripper.mass * gripper.center_of_mass + bottle.mass * bottle_center
    mass = gripper.mass + bottle.mass
    return Payload(mass, np.array([0, 0, moment / mass]))


def _start_pose(workcell: Workcell, tick: float) -> Joints:
    """Return a start pose a few degrees from home and clear of the bottles, or else home."""
    for scale in (1, -1, 0.2):
        pose = workcell.home + scale * np.radians([5, -3, -4, 5, 3, -5])
        with contextlib.suppress(RobotError):
            plan_homing(workcell, pose, tick)
            if lane_clearance(workcell, pose, bottle_level(workcell)) > 0:
                return pose
    return workcell.home
