"""The `fastest` subcommand."""

import json as json_module
from pathlib import Path
from typing import Annotated, Literal

import tyro

import mjx_insert
from mjx_insert import runs
from mjx_insert.cli import display, environment
from mjx_insert.cli.commands import CellName, score_and_keep


def fastest(
    cell: CellName,
    /,
    out: Annotated[Path, tyro.conf.arg(metavar="RUN")],
    engine: Literal["auto", "mjx", "fused"] = "auto",
    seed: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    updates: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    resume: bool = False,
    json: bool = False,
) -> bool:
    """Find the shortest motion that still meets the cell's tolerances.

    Args:
        cell: A TOML file or a preset. The search begins at its motion.steps.
        out: The folder to write. It becomes the run of the shortest try that passes.
        engine: The physics to train through. auto is fused where that can run, and else mjx.
        seed: Replaces the cell's training.seed.
        updates: Replaces the cell's training.updates, for the first try. Later ones take more.
        resume: Continue the search in --out, or begin it if there is none.
        json: Print one JSON document, and nothing else.
    """
    environment.import_mujoco_without_opengl()
    source = mjx_insert.load_cell(cell)
    environment.keep_compilation_cache()
    environment.keep_drawing_caches()
    environment.share_cores_if_mjx(engine)
    display.show_library_log()
    with display.training_progress() as on_progress:
        search = mjx_insert.fastest(
            source,
            out,
            seed=seed,
            updates=updates,
            resume=resume,
            engine=engine,
            on_progress=on_progress,
        )
    from mjx_insert.report.limit_plots import plot_search
    from mjx_insert.report.tables import search_lines

    out = out.expanduser()
    runs.write_atomically(out / runs.SEARCH_PLOT, plot_search(search))
    summary = score_and_keep(out) if search.best else None
    passed = bool(summary and summary["passed"])
    if json:
        document = search.summary() | {"passed": passed, "evaluation": summary}
        print(json_module.dumps(document, indent=2))
        return passed
    if summary:
        display.print_score(summary)
    print(*search_lines(search), sep="\n")
    display.note(f"Error against cycle time: {out / runs.SEARCH_PLOT}")
    return passed
