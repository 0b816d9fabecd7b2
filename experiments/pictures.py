"""Draw the README's animation of `bottling`, and the line tutorial's picture of its cell.

The script needs OpenGL. Run it after a change to the preset or to the pictures.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import tyro
from PIL import Image, ImageOps, ImageSequence

import mjx_insert
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.loading import load_workcell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.report.replays import animate

PRESET = "bottling"
DOCS = Path(__file__).parents[1] / "docs"
SCALE = 0.75
"""The size of the animation, relative to that in a report."""
QUALITY = 50
"""The quality of the WebP files, out of 100, which keeps them small enough for a repository."""


def write_animation(file: Path) -> None:
    """Animate the first scored episode whose belt begins to stop as the bottle nears its socket."""
    workcell = load_workcell(PRESET)
    episodes = sample_episodes(workcell, 1000, seed=0)
    assert episodes.speed_profile
    stop = episodes.speed_profile.stop
    assert stop
    is_shown = (stop.change < 0) & (stop.begin > workcell.duration / 2)
    index = int(np.argmax(is_shown & (stop.begin < workcell.duration)))
    episode = episodes.pick(index)
    controller = mjx_insert.load_controller(PRESET)
    disturbances = sample_disturbances(workcell, 0, index)
    rollout = simulate(workcell, scoring_model(workcell), controller, episode, disturbances)
    picture, problem = animate(workcell, episode, rollout)
    if picture is None:
        raise SystemExit(f"There is no animation, because {problem}")
    frames = ImageSequence.all_frames(Image.open(io.BytesIO(picture)))
    durations = [frame.info["duration"] for frame in frames]
    first, *rest = (ImageOps.scale(frame, SCALE) for frame in frames)
    first.save(file, save_all=True, append_images=rest, duration=durations, quality=QUALITY)


def write_drawing(file: Path) -> None:
    """Write the picture that `show` draws of the preset."""
    with tempfile.TemporaryDirectory() as folder:
        drawing = mjx_insert.draw_cell(PRESET, Path(folder) / "cell.png")
        if drawing.warning:
            raise SystemExit(drawing.warning)
        Image.open(drawing.file).save(file, quality=QUALITY)


def main(out: Path = DOCS) -> None:
    """Write insertion.webp and first_cell.webp.

    Args:
        out: The folder for the pictures.
    """
    out.mkdir(parents=True, exist_ok=True)
    write_animation(out / "insertion.webp")
    write_drawing(out / "first_cell.webp")


if __name__ == "__main__":
    tyro.cli(main)
