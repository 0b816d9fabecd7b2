"""Runs our method and its rivals on the same cells, and remakes docs/comparison.md.

It takes up where it stopped if run again. It needs the extra `baselines`.
"""

import json
import sys
from pathlib import Path

import tyro
from harness import markdown
from harness.jobs import run_all, write_results

try:
    from comparison import document, factory, plots, tables
    from comparison.study import Study
except ModuleNotFoundError as error:
    sys.exit(f"The comparison needs {error.name}. Run: pip install '.[baselines]'")

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results" / "comparison.json"
FACTORY_RESULTS = RESULTS.with_name("factory.json")
PAGE = ROOT / "docs" / "comparison.md"


def publish(results: Path, page: Path, pictures: Path) -> None:
    """Draws the plots, and writes the page's tables, from the stored figures alone."""
    figures = json.loads(results.read_text())
    plots.draw(figures, pictures)
    made = tables.make_tables(figures) | factory.make_tables(
        json.loads(FACTORY_RESULTS.read_text())
    )
    page.write_text(markdown.fill(PAGE.read_text("utf-8"), made), "utf-8")
    print(made["scores"], made["factory"], f"The figures are in {results.parent}", sep="\n")


def main(
    out: Path = Path("runs/comparison"),
    quick: bool = False,
    workers: int = 2,
    only: tuple[str, ...] = (),
    redraw: bool = False,
    whole_cycle: bool = False,
) -> None:
    """Runs what is left to run, then writes the figures, the tables and the plots.

    Args:
        out: Where the runs and each job's result go. Delete it after a change to the code.
        quick: Every contestant on one cell, with tiny budgets. It writes only under --out.
        workers: How many jobs run at once, each on a core of its own.
        only: Run just the jobs of these kinds, such as ppo or ruckig_cycle, and write no page.
        redraw: Run nothing, and remake the tables and plots from the stored figures.
        whole_cycle: Run the comparison on `factory` instead, in this process.
    """
    if whole_cycle and (quick or only or redraw):
        sys.exit("--whole-cycle cannot be combined with --quick, --only or --redraw.")
    study, results = Study(out / "full"), RESULTS
    page = PAGE
    pictures = ROOT / "docs" / "comparison"
    if quick:
        study = Study(out / "quick", ("conveyor",), (0,), episodes=20, quick=True)
        results, pictures = study.out / results.name, study.out / pictures.name
        page = study.out / PAGE.name
    if whole_cycle:
        write_results(FACTORY_RESULTS, factory.gather(study))
    elif not redraw:
        if only or not quick:  # a quick run shares one process, and so its compiled code
            run_all(study, document.jobs(study), workers, only)
        if only:
            return
        write_results(results, document.gather(study))
    publish(results, page, pictures)


if __name__ == "__main__":
    tyro.cli(main)
