"""A simulator's cycles, played again by `evaluate`'s own loop with the same arm, belt and noise."""

from typing import NamedTuple

import numpy as np

from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.insertion.evaluation.metrics import episode_metrics, stack_metrics
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.simulator.sensors import PROCESSING_TIME
from tests.ur.support import RecordingSimulator


class RecordedEpisode(NamedTuple):
    """An `Episode` whose belt moves as the simulator's did. It has a row for each control step."""

    qpos: np.ndarray
    target_yaw: np.ndarray
    seats: np.ndarray
    velocities: np.ndarray
    speed_profile: bool = True
    origin_pos: None = None
    pick_pos: None = None

    @property
    def target_pos(self):
        return self.seats[0]

    def target_at(self, _times):
        return self.seats

    def velocity_at(self, _times):
        return self.velocities


class ReplayingSimulator(RecordingSimulator):
    """A simulator that also keeps what its sensors reported. Its arm must stand on the floor."""

    def __init__(self, cell, seed):
        super().__init__(cell, then=self._keep_cycle, seed=seed)
        self.seed = seed
        self._measured = []
        self._image_errors = {}
        self._cycles = {}
        publish = self.rtde.publish

        def keep_outputs(tick, outputs, flush):
            (count,) = outputs["encoder0_raw"]
            self._measured.append((self.conveyor.belt.travel, count, *outputs["actual_qd"]))
            publish(tick, outputs, flush)

        self.rtde.publish = keep_outputs
        self.sensors.distort = self._keep_image

    def _keep_image(self, seats):
        for socket, seat in zip(self.conveyor.in_view(), seats, strict=True):
            error = seat - [*self.conveyor.position(socket), socket.yaw]
            self._image_errors.setdefault(socket, []).append([self.ticks, *error])
        return seats

    def _keep_cycle(self, _):
        if self.cycle and self.cycle.socket:
            start = self.ticks - len(self.cycle.ticks)
            self._cycles.setdefault(start, (self.cycle.socket, self.arm.timing))

    def starts(self):
        """Yield each cycle's episode and disturbances."""
        workcell = self.workcell
        seen = self.history
        direction = self.conveyor.direction
        measured = np.array(self._measured)
        counts = np.unwrap(measured[:, 1], period=2**32)
        counted = counts / (1000 * Installation.counts_per_mm)
        miscount = counted - measured[:, 0]
        latency = round(PROCESSING_TIME / self.tick)
        step = round(workcell.control_step / self.tick)
        # The arm holds a bottle from the start, and `run` begins by taking the next.
        for bottle, (start, (socket, timing)) in enumerate(self._cycles.items(), start=1):
            ticks = start + step * np.arange(workcell.cycle_steps + 1)
            rows = ticks - 1
            seats = socket.origin + np.outer(measured[ticks, 0], direction)
            velocities = np.outer(seen.belt_speed[rows], direction)
            difference = 1.5 * counted[ticks] - 2 * counted[ticks - step]
            difference += 0.5 * counted[ticks - 2 * step]
            measured_velocities = np.outer(difference / workcell.control_step, direction)
            images = np.array(self._image_errors[socket])
            newest = images[np.searchsorted(images[:, 0] + latency, ticks, "right") - 1]
            carried = miscount[ticks] - miscount[newest[:, 0].astype(int)]
            disturbances = sample_disturbances(workcell, self.seed, bottle)._replace(
                delay=timing.delay,
                lag=timing.lag,
                joint_speed_noise=measured[ticks, 2:] - seen.qvel[rows],
                target_offset=np.zeros(3),
                target_noise=newest[:, 1:4] + np.outer(carried, direction),
                target_yaw_noise=newest[:, 4],
                target_speed_noise=measured_velocities - velocities,
                neighbours=None,
            )
            qpos = seen.qpos[rows[0]]
            yield RecordedEpisode(qpos, np.array(socket.yaw), seats, velocities), disturbances


def replay(workcell, controller, starts):
    """Return the metrics that scoring gives for these episodes and disturbances."""
    model = scoring_model(workcell)
    rollouts = (simulate(workcell, model, controller, *start) for start in starts)
    return stack_metrics([episode_metrics(workcell, rollout) for rollout in rollouts])
