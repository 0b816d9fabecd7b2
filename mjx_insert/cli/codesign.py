"""The `codesign` command."""

import contextlib
import sys
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

import mjx_insert
from mjx_insert.cli import display, environment
from mjx_insert.cli.options import Count, Folder, Json, Resume
from mjx_insert.cli.progress import training_progress
from mjx_insert.reporting.tables import Rows

if TYPE_CHECKING:
    from mjx_insert.storage.formats import DesignResult


def codesign(
    task: Annotated[str, arg(metavar="TASK")],
    /,
    out: Folder,
    cell: Annotated[str | None, arg(metavar="CELL")] = None,
    seed: Count = None,
    updates: Count = None,
    resume: Resume = False,
    json: Json = False,
) -> bool:
    """Optimise the shape of parts together with their control, and write them as STL files.

    Args:
        task: reach, flip, rotate, assemble, gripper, socket, or a Python file that defines one.
        out: The folder to write.
        cell: For gripper and socket, the cell to design for: tight, unless set.
        seed: The random seed of the initial controls and of any episodes. It is 0 unless set.
        updates: Replaces the task's own number of updates.
    """
    environment.prepare(renders=True)
    environment.keep_compilation_cache()
    from mjx_insert.codesign.report.pictures import draw_design
    from mjx_insert.storage.formats import DesignResult

    # A user's task may print.
    with contextlib.redirect_stdout(sys.stderr), training_progress() as on_progress:
        document = mjx_insert.codesign.optimize(
            task, out, cell=cell, seed=seed, updates=updates, resume=resume, on_progress=on_progress
        )
    display.note("Drawing...")
    for warning in draw_design(out):
        display.note(warning)
    result = DesignResult.model_validate(document)
    if json:
        display.print_json(document)
    else:
        print_design(result)
    display.note(f"The parts, the scene and the pictures are in {out}.")
    return result.passed is not False  # only a part that the arm was trained with has a verdict


def print_design(result: "DesignResult") -> None:
    """Print a co-design's errors, which shape was kept, and any lines to put in the cell file."""
    display.print_table(design_table(result))
    if result.kept == "plain":
        print(f"Nothing beat the plain shape in C MuJoCo, so the parts are plain: {result.plain}.")
    else:
        print("The parts have the co-designed shape.")
    if result.cell_lines is not None:
        print(f"They are in millimetres, and their least wall is {result.least_wall_mm:g} mm.")
    if result.camera_error_mm is not None:
        print(f"The mouth catches a camera error of up to {result.camera_error_mm:g} mm.")
    if result.force_n or result.control_only_force_n:
        print(
            f"In the cell itself, 95% of peak forces stay under {result.force_n:.3g} N, and under "
            f"{result.control_only_force_n:.3g} N with its own socket."
        )
    if result.cell_lines is not None:
        print(f"Put these lines in the cell, or use the cell.toml here:\n\n{result.cell_lines}")
    if result.failures is not None:
        display.print_verdict(result.failures)


def design_table(result: "DesignResult") -> Rows:
    """Return the error of each shape of a co-design, as predicted and as replayed in C MuJoCo."""

    def row(shape: str, predicted: float, replayed: float) -> list[str]:
        return [shape, f"{predicted:.3g}", f"{replayed:.3g}"]

    rows = [
        [f"Error ({result.unit})", "Predicted", "In C MuJoCo"],
        row("The starting design", result.control_only_error, result.control_only_replay_error),
    ]
    if result.plain_error != result.control_only_replay_error:
        rows.append(row(result.plain, result.plain_predicted_error, result.plain_error))
    rows.append(row("Co-design", result.designed_error, result.designed_replay_error))
    return rows
