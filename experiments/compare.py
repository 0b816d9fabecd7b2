"""Run our method and its baselines on the same cells, and remake the tables of docs/comparison.md.

The script resumes where it stopped if it is run again. It needs the extra `baselines`.
"""

import json
import sys
from pathlib import Path

import tyro
from harness import markdown
from harness.jobs import run_all, write_results

from mjx_insert.errors import InputError

try:
    from comparison import factory, results
    from comparison.study import Study
    from comparison.tray import bottling as tray_rows
except ModuleNotFoundError as error:
    sys.exit(f"The comparison needs {error.name}. Run: pip install '.[baselines]'")

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results" / "comparison.json"
FACTORY_RESULTS = RESULTS.with_name("factory.json")
BOTTLING_RESULTS = RESULTS.with_name("bottling.json")
PAGE = ROOT / "docs" / "comparison.md"


def publish(results_file: Path, page: Path) -> None:
    """Write `page` with its tables, and the plots in a folder beside it, from stored results."""
    comparison = json.loads(results_file.read_text())
    results.draw_plots(comparison, page.with_suffix(""))
    tables = results.make_tables(comparison)
    tables |= factory.make_tables(json.loads(FACTORY_RESULTS.read_text()))
    tables |= tray_rows.make_tables(json.loads(BOTTLING_RESULTS.read_text()))
    page.write_text(markdown.fill(PAGE.read_text("utf-8"), tables), "utf-8")
    print(tables["scores"])
    print(tables["factory"])
    print(tables["bottling"])
    print(f"The figures are in {results_file.parent}")


def main(
    out: Path = Path("runs/comparison"),
    quick: bool = False,
    workers: int = 2,
    only: tuple[str, ...] = (),
    redraw: bool = False,
    whole_cycle: bool = False,
    bottling: bool = False,
    ours: Path | None = None,
) -> None:
    """Run the jobs that have no result yet, then write the results, the tables and the plots.

    Args:
        out: The folder for the runs and each job's result. Delete it after a change to the code.
        quick: Run every method on one cell, with tiny budgets, and write only under --out.
        workers: The number of jobs that run at once, each on a core of its own.
        only: Run just the jobs of these kinds, such as ppo or ruckig_cycle, and write no page.
        redraw: Run nothing, and remake the tables and plots from the stored results.
        whole_cycle: Run the comparison on `factory` instead, in this process.
        bottling: Run the comparison on `bottling` instead, in this process. With it, --only names
            the rows to make, such as ours or ruckig-fixed, and the other stored rows are kept.
        ours: The folder of a finished `mjx-insert fastest bottling`, to use for our row.
    """
    if bottling and (quick or redraw or whole_cycle):
        sys.exit("--bottling cannot be combined with --quick, --redraw or --whole-cycle.")
    if ours and not bottling:
        sys.exit("--ours needs --bottling.")
    if whole_cycle and (quick or only or redraw):
        sys.exit("--whole-cycle cannot be combined with --quick, --only or --redraw.")
    if quick:
        study = Study(out / "quick", cells=("conveyor",), seeds=(0,), episodes=20, quick=True)
        results_file = study.out / RESULTS.name
        page = study.out / PAGE.name
    else:
        study = Study(out / "full")
        results_file = RESULTS
        page = PAGE

    if bottling:
        kept = json.loads(BOTTLING_RESULTS.read_text())
        try:
            document = tray_rows.gather(study, only or tuple(tray_rows.ENTRIES), kept, ours)
        except InputError as error:
            print(error, file=sys.stderr)
            sys.exit(2)
        write_results(BOTTLING_RESULTS, document)
    elif whole_cycle:
        write_results(FACTORY_RESULTS, factory.gather(study))
    elif not redraw:
        # The jobs of a quick study run in this process, where they share their compiled code.
        if only or not quick:
            run_all(study, results.list_jobs(study), workers, only)
        if only:
            return
        write_results(results_file, results.gather(study))
    publish(results_file, page)


if __name__ == "__main__":
    tyro.cli(main)
