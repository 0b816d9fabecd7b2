"""The commands that train nothing. Each returns whether the cell's tolerances are met.

All commands import late, so that help and bad input are answered at once.
"""

from importlib import resources
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

import mjx_insert
from mjx_insert.cli import display, environment
from mjx_insert.cli.options import CellName, Count, File, Folder, Json, RunName
from mjx_insert.errors import CellError, InputError
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_file


def init(file: Annotated[Path, arg(metavar="FILE")] = Path("cell.toml"), /) -> bool:
    """Write a commented cell file to start from. It trains as it is.

    Args:
        file: The file to write. One that exists is left alone.
    """
    example, file = resources.files("mjx_insert.cell") / "example.toml", file.expanduser()
    if file.exists() or file.is_symlink():
        kind = "is a folder" if file.is_dir() else "exists already"
        raise InputError(f"{file} {kind}. Give init the name of a new file, such as my-cell.toml.")
    write_file(file, example.read_bytes())
    print(f"Wrote {file}")
    display.note(f"Edit it, then look at it: mjx-insert show {display.quote(file)}")
    return True


def show(cell: CellName, /, out: File = None) -> bool:
    """Draw a cell with its pick-up zone, and say whether the arm can do the job.

    Args:
        out: The picture to write: NAME.png in the working folder, unless set.
    """
    environment.prepare(draws=True)
    drawing = mjx_insert.draw_cell(cell, out)
    if drawing.warning:
        display.note(drawing.warning)
    print(f"Wrote {drawing.file}", flush=True)
    if drawing.problem:
        raise CellError(f"{cell}: {drawing.problem}")
    return True


def evaluate(
    run: RunName,
    /,
    episodes: Count = None,
    seed: int = 0,
    json: Json = False,
    sweep: Annotated[str | None, arg(metavar="NAME")] = None,
    values: Annotated[tuple[float, ...] | None, arg(metavar="X [X ...]")] = None,
) -> bool:
    """Score a trained controller in C MuJoCo, on episodes that training never drew.

    Args:
        episodes: How many episodes to run: 1000, or 200 at each value of a sweep, unless set.
        seed: Chooses the episodes.
        sweep: Take a key of the imperfections, the belt, servo or camera past its trained range.
        values: The values to sweep, in the key's unit.
    """
    if values is not None and sweep is None:
        raise InputError("--values needs --sweep, to say what they are values of.")
    environment.prepare()
    environment.score_on_all_cores()
    from mjx_insert.insertion.evaluation import sweeps, verdicts
    from mjx_insert.storage.formats import Evaluation

    options = {"seed": seed} | ({} if episodes is None else {"episodes": episodes})
    if sweep is None:
        loaded = verdicts.read_run(run)
        intact = Evaluation.read_if_intact(loaded.folder)
        score = loaded.score(**options)
        document = score.summary()
        display.result(document, json, display.print_score)  # first, in case the disk is full
        verdicts.keep_score(loaded, score, advice=True)
        # A quick look adds no pass to a run that has none, but a damaged file is always replaced.
        if Evaluation.file.exists(loaded.folder) and not intact:
            verdicts.judge(loaded)
        return score.passed and not verdicts.stored_failure(loaded)
    record = sweeps.measure_sweep(run, sweep, values, **options)
    display.result(record.model_dump(), json, display.print_sweep)
    if file := sweeps.keep_sweep(runs.find_run(run), record):
        display.note(f"Kept in {file}, for the report.")
    return record.passed


def report(run: RunName, /, out: File = None, episodes: int = 1000) -> bool:
    """Write one self-contained HTML page: scores, plots and an animation.

    Args:
        out: The page to write: RUN/report.html, or NAME-report.html for a preset, unless set.
        episodes: How many episodes to score and plot.
    """
    environment.prepare(draws=True)
    environment.score_on_all_cores()
    from mjx_insert.insertion.evaluation.verdicts import read_run, stored_failure

    def tell(score: "mjx_insert.Score") -> None:
        stored = stored_failure(read_run(run))
        display.print_verdict(score.failures or (stored.failures if stored else []), score.advice)

    written = mjx_insert.write_report(run, out, episodes=episodes, on_score=tell)
    if written.warning:
        display.note(written.warning)
    print(f"Wrote {written.file}")
    return written.score.passed and not stored_failure(read_run(run))


def export(
    run: RunName, /, out: Folder, prefix: Annotated[str, arg(metavar="NAME")] = "controller"
) -> bool:
    """Write the whole controller as C99 and as ONNX, with its verdict and an example program.

    Args:
        out: The folder to write. An earlier export there is replaced, and nothing else.
        prefix: Names the files and the C symbols, so that several controllers link together.
    """
    environment.prepare()
    from mjx_insert.insertion.export import write_export

    files, summary = write_export(run, out, prefix, always_score=True)
    assert summary
    for file in files:
        print(f"Wrote {file}")
    if summary.failures:
        display.print_verdict(summary.failures, summary.advice or ())
    return not summary.failures
