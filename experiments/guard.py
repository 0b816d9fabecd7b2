"""Count the guard's false alarms in unseen episodes, and measure how near they come to one.

The script prints the guard's figures in docs/deploy.md.
"""

import collections

import numpy as np
import tyro
from harness.markdown import table, text
from jaxtyping import Float

import mjx_insert
from mjx_insert.cell.snapshot import read_run_cell
from mjx_insert.controller.features import Observation
from mjx_insert.controller.guard import monitored_state
from mjx_insert.insertion.training.envelope import replay_transfers
from mjx_insert.storage.runs import find_run

TIP_OFFSET = {"Tip's position": 3}
"""The width of each quantity that follows the joints' in `monitored_state`."""
PATH_DEVIATION = TIP_OFFSET | {"Tilt": 2, "Yaw": 1, "Velocity": 3, "Angular velocity": 3}
"""The width of each quantity that follows the joints' in `monitored_transfer`."""


class Recorder:
    """A controller that keeps the arguments, the command and the status of each of its calls."""

    def __init__(self, controller: mjx_insert.Controller) -> None:
        self.controller = controller
        self.episodes: list[list[tuple]] = []
        self.alarms: dict[int, str] = {}
        """The name of the first status other than `OK`, by the number of the episode."""

    def reset(self) -> None:
        """Begin an episode."""
        self.controller.reset()
        self.episodes.append([])

    def __call__(
        self,
        *state: np.ndarray | float,
        target_yaw: float = 0.0,
        pick_pos: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the controller's command."""
        qpos, qvel, seat, belt, time = state
        command = self.controller(qpos, qvel, seat, belt, time, target_yaw, pick_pos)
        if self.controller.status != mjx_insert.Status.OK:
            self.alarms.setdefault(len(self.episodes), self.controller.status.name)
        slot = np.zeros(3) if pick_pos is None else pick_pos
        self.episodes[-1].append((*state, target_yaw, slot, command))
        return command

    def range_use(self) -> Float[np.ndarray, "episodes monitored"]:
        """Return each episode's largest offset from each range's middle, where 1 is its end."""
        config = self.controller.config
        envelope = self.controller.envelope
        columns = zip(*(zip(*calls, strict=True) for calls in self.episodes), strict=True)
        *arguments, commands = map(np.array, columns)
        calls: Observation = Observation(*arguments)
        if config.pick:
            states = replay_transfers(config, calls, commands)
        else:
            seats = calls.target_pos @ (config.tracker.mount.T if config.tracker else np.eye(3))
            states = np.asarray(monitored_state(config, calls.qpos, calls.qvel, seats))
        spans = np.searchsorted(envelope.starts, calls.time[0], side="right")
        centres, half_widths = np.hsplit(envelope.state[spans], 2)
        return (abs(states - centres) / half_widths).max(axis=1)


def main(run: str = "bottling", /, episodes: int = 1000, seed: int = 1) -> None:
    """Print the number of alarms, and a Markdown table of how much of each range was used.

    Args:
        run: A run folder or a preset.
        episodes: The number of episodes, which run in C MuJoCo.
        seed: The seed of those episodes.
    """
    controller = mjx_insert.load_controller(run)
    recorder = Recorder(controller)
    cell = read_run_cell(find_run(run))
    mjx_insert.score_controller(cell, recorder, episodes=episodes, seed=seed)
    joints = controller.config.joints
    widths = {"Joint angles": joints, "Joint speeds": joints}
    widths |= PATH_DEVIATION if controller.config.pick else TIP_OFFSET
    parts = np.hsplit(recorder.range_use(), np.cumsum(list(widths.values()))[:-1])
    rows = [
        {"Range": name, "Median": f"{np.median(part.max(1)):.0%}", "Worst": f"{part.max():.0%}"}
        for name, part in zip(widths, parts, strict=True)
    ]
    print(f"The guard objected in {len(recorder.alarms)} of {episodes:,} episodes.")
    for status, count in collections.Counter(recorder.alarms.values()).items():
        print(f"{status}: {count}")
    print(table(rows, {title: text(title) for title in rows[0]}))


if __name__ == "__main__":
    tyro.cli(main)
