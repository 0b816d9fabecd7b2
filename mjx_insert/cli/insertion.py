"""The commands that take a cell from its first file to an exported controller."""

import contextlib
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import OmitArgPrefixes, arg

import mjx_insert
from mjx_insert.cli import cluster, display, environment
from mjx_insert.cli.options import (
    CellName,
    Count,
    Engine,
    File,
    Folder,
    Json,
    Resume,
    RunName,
    TrainingEngine,
)
from mjx_insert.cli.progress import training_progress
from mjx_insert.errors import InputError
from mjx_insert.insertion.report import tables
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_file

if TYPE_CHECKING:
    from mjx_insert.storage.formats import Evaluation, SweepRecord

_ONE_PROCESS = cluster.Flags()


def init(
    file: Annotated[Path, arg(metavar="FILE")] = Path("cell.toml"),
    /,
    preset: Literal["bottling", "factory"] = "bottling",
) -> bool:
    """Write a commented cell file to start from. It can be trained without changes.

    Args:
        file: The file to write. An existing file is never overwritten.
        preset: bottling takes its bottles from a tray. In factory, they are handed to the gripper.
    """
    file = file.expanduser()
    if file.exists() or file.is_symlink():
        kind = "is a folder" if file.is_dir() else "exists already"
        raise InputError(f"{file} {kind}. Give init the name of a new file, such as my-cell.toml.")
    example = resources.files("mjx_insert.cell") / "examples" / f"{preset}.toml"
    write_file(file, example.read_bytes())
    print(f"Wrote {file}")
    display.note(f"Edit it, then look at it: mjx-insert show {display.quote(file)}")
    return True


def train(
    cell: CellName,
    /,
    out: Annotated[Path, arg(metavar="RUN")],
    engine: TrainingEngine = "auto",
    seed: Count = None,
    updates: Count = None,
    resume: Resume = False,
    start_from: Annotated[str | None, arg(name="from", metavar="RUN")] = None,
    seeds: Annotated[tuple[int, ...] | None, arg(metavar="N [N ...]")] = None,
    hosts: Annotated[cluster.Flags, OmitArgPrefixes] = _ONE_PROCESS,
) -> bool:
    """Learn a controller for a cell, and score it in C MuJoCo.

    Args:
        out: The run folder to write.
        seed: Replaces the cell's training.seed, which is 0 unless set.
        updates: Replaces the cell's training.updates, which is 1000 unless set.
        start_from: Warm-start from the controller of this run or preset, as for a new bottle.
        seeds: Train these seeds at once, into RUN/seed-N for each.
    """
    if seed is not None and seeds is not None:
        raise InputError("Give --seed or --seeds, not both.")
    launch = cluster.read_launch(hosts)
    is_leader = launch is None or launch.process_id == 0
    source: mjx_insert.Cell | str
    if launch is None:
        source = _prepare_to_train_alone(cell, engine)
    else:
        _prepare_to_train_together(launch)
        source = cell  # read after the processes have joined, so that all report a bad cell

    progress = training_progress() if is_leader else contextlib.nullcontext()
    with _naming_file(cell, source), progress as on_progress:
        if seeds is None:
            mjx_insert.train(
                source,
                out,
                seed=seed,
                updates=updates,
                resume=resume,
                start_from=start_from,
                engine=engine,
                on_progress=on_progress,
            )
        else:
            mjx_insert.train_seeds(
                source,
                out,
                seeds,
                updates=updates,
                resume=resume,
                start_from=start_from,
                engine=engine,
                on_progress=on_progress,
            )
    if launch is not None:
        from mjx_insert.optim.cluster import leave_cluster

        leave_cluster()

    if not is_leader:
        return True
    if seeds is None:
        return _show_trained_run(out)
    passed = []
    for each in seeds:
        print(f"Seed {each}", flush=True)
        passed.append(_show_trained_run(runs.seed_folder(out, each)))
    return all(passed)


def evaluate(
    run: RunName,
    /,
    episodes: Count = None,
    seed: int = 0,
    json: Json = False,
    sweep: Annotated[str | None, arg(metavar="NAME")] = None,
    values: Annotated[tuple[float, ...] | None, arg(metavar="X [X ...]")] = None,
) -> bool:
    """Score a trained controller in C MuJoCo, on episodes that it was not trained on.

    Args:
        episodes: How many episodes to run: 1000, or 200 at each value of a sweep, unless set.
        seed: The random seed of the episodes.
        sweep: An imperfection, belt, servo or camera key to vary past its trained range.
        values: The values to sweep, in the key's unit.
    """
    if values is not None and sweep is None:
        raise InputError("--values needs --sweep, to say what they are values of.")
    environment.prepare()
    environment.start_workers()
    if sweep is None:
        return _evaluate_run(run, episodes, seed, json)
    return _evaluate_sweep(run, sweep, values, episodes, seed, json)


def report(run: RunName, /, out: File = None, episodes: int = 1000) -> bool:
    """Write one self-contained HTML page: scores, plots and an animation.

    Args:
        out: The page to write: RUN/report.html, or NAME-report.html for a preset, unless set.
        episodes: How many episodes to score and plot.
    """
    environment.prepare(renders=True)
    environment.start_workers()
    from mjx_insert.insertion.evaluation.verdicts import read_run, standing_verdict, stored_failure

    def print_verdict(score: mjx_insert.Score) -> None:
        display.print_verdict(standing_verdict(read_run(run), score).failures, score.advice)

    written = mjx_insert.write_report(run, out, episodes=episodes, on_score=print_verdict)
    if written.warning:
        display.note(written.warning)
    print(f"Wrote {written.file}")
    # The report's sweeps can fail a run after its score has passed.
    return written.score.passed and not stored_failure(read_run(run))


def export(
    run: RunName, /, out: Folder, prefix: Annotated[str, arg(metavar="NAME")] = "controller"
) -> bool:
    """Write the whole controller as C99 and as ONNX, with its verdict and an example program.

    Args:
        out: The folder to write. An earlier export there is replaced, but no other file.
        prefix: The prefix of the file names and C symbols, so that several exports link together.
    """
    environment.prepare()
    from mjx_insert.insertion.export import write_export

    files, verdict = write_export(run, out, prefix, always_score=True)
    assert verdict is not None
    for file in files:
        print(f"Wrote {file}")
    if verdict.failures:
        display.print_verdict(verdict.failures, verdict.advice)
    return not verdict.failures


def fastest(
    cell: CellName,
    /,
    out: Annotated[Path, arg(metavar="RUN")],
    engine: Engine = "auto",
    seed: Count = None,
    updates: Count = None,
    resume: Resume = False,
    json: Json = False,
) -> bool:
    """Search down from motion.steps for the shortest motion that meets the cell's tolerances.

    Args:
        out: The folder to write. It becomes the run of the shortest try that passes.
        seed: Replaces the cell's training.seed.
        updates: Replaces the cell's training.updates, for the first try. Later ones take more.
    """
    environment.prepare(renders=True)
    source = _read_cell(cell)
    out = out.expanduser()
    environment.start_workers(trains=True)
    environment.keep_compilation_cache()
    environment.use_two_devices_if_mjx(engine)
    with _naming_file(cell, source), training_progress() as on_progress:
        search = mjx_insert.fastest(
            source,
            out,
            seed=seed,
            updates=updates,
            resume=resume,
            engine=engine,
            on_progress=on_progress,
        )

    verdict = _score_trained_run(out) if search.best else None
    passed = verdict is not None and verdict.passed
    if json:
        evaluation = verdict.model_dump() if verdict else None
        display.print_json(search.summary() | {"passed": passed, "evaluation": evaluation})
    else:
        if verdict:
            display.print_score(verdict)
        for line in tables.search_lines(search):
            print(line)

    from mjx_insert.insertion.report.plots import plot_search

    plot = out / runs.SEARCH_PLOT
    write_file(plot, plot_search(search))
    display.note(f"Error against cycle time: {plot}")
    return passed


def _read_cell(name: str) -> "mjx_insert.Cell":
    """Read a cell file before the slow imports, so that a bad value is refused at once.

    Whether the arm can do the job is left to training, which checks that in any case.
    """
    from mjx_insert.cell.file.reading import read_cell
    from mjx_insert.cell.loading import find_cell

    return read_cell(find_cell(name))


def _naming_file(
    name: str, source: "mjx_insert.Cell | str"
) -> contextlib.AbstractContextManager[None]:
    """Return a context that names the file in a refusal, if the library gets it already read."""
    from mjx_insert.cell.loading import naming_cell

    return contextlib.nullcontext() if isinstance(source, str) else naming_cell(name)


def _prepare_to_train_alone(name: str, engine: str) -> "mjx_insert.Cell":
    """Set up this process to train a cell by itself, and return the cell."""
    environment.prepare()
    cell = _read_cell(name)
    environment.start_workers(trains=True)
    environment.limit_xla_threads(engine, max(cell.training.batch, *cell.training.hidden_units))
    environment.keep_compilation_cache()
    environment.use_two_devices_if_mjx(engine)
    return cell


def _prepare_to_train_together(launch: cluster.Launch) -> None:
    """Set up this process as one of several, and join the others. Only the first logs or scores."""
    is_leader = launch.process_id == 0
    environment.prepare(logs=is_leader)
    if is_leader:
        environment.start_workers(trains=True)
    environment.keep_compilation_cache()
    cluster.join(launch)


def _score_trained_run(folder: Path) -> "Evaluation":
    """Score a run on the default episodes, and return its updated verdict."""
    from mjx_insert.insertion.evaluation.verdicts import read_run, update_verdict

    display.note("Scoring in C MuJoCo...")
    return update_verdict(read_run(folder))


def _show_trained_run(folder: Path) -> bool:
    """Score a run, print its score, and return whether it passed."""
    verdict = _score_trained_run(folder)
    display.print_score(verdict)
    command = f"mjx-insert report {display.quote(folder)}"
    display.note(f"The run is in {folder}. To see it move: {command}")
    return verdict.passed


def _evaluate_run(run: str, episodes: int | None, seed: int, json: bool) -> bool:
    """Score a run, print its score, and return whether its updated verdict is a pass."""
    from mjx_insert.insertion.evaluation.scoring import VERDICT_EPISODES
    from mjx_insert.insertion.evaluation.verdicts import read_run, update_verdict

    def print_score(score: mjx_insert.Score) -> None:
        if json:
            display.print_json(score.summary())
        else:
            display.print_score(score.evaluation())

    if episodes is None:
        episodes = VERDICT_EPISODES
    return update_verdict(read_run(run), episodes, seed, on_score=print_score).passed


def _evaluate_sweep(
    run: str,
    name: str,
    values: tuple[float, ...] | None,
    episodes: int | None,
    seed: int,
    json: bool,
) -> bool:
    """Sweep a quantity, print and store the result, and return whether the trained range passed."""
    from mjx_insert.insertion.evaluation.sweeps import SWEEP_EPISODES, keep_sweep, measure_sweep

    if episodes is None:
        episodes = SWEEP_EPISODES
    sweep = measure_sweep(run, name, values, episodes=episodes, seed=seed)
    if json:
        display.print_json(sweep.model_dump())
    else:
        _print_sweep(sweep)
    if file := keep_sweep(runs.find_run(run), sweep):
        display.note(f"Kept in {file}, for the report.")
    return sweep.passed


def _print_sweep(sweep: "SweepRecord") -> None:
    """Print a row for each value of a sweep, and the reasons for the failures that matter.

    Those are the failures within the trained range, and the nearest one on each side of it.
    """
    display.print_line(f"{sweep.points[0].episodes:,} unseen episodes at each value")
    display.print_line()
    display.print_table(tables.sweep_table(sweep))
    display.print_line()
    edges = (sweep.fails_below, sweep.fails_from)
    for point in sweep.points:
        if not point.passed and (point.trained or point.value in edges):
            display.print_line(f"At {point.value:g}, {'; '.join(point.failures)}.")
