"""Lists the jobs, and gathers their results into comparison.json."""

from collections.abc import Callable, Iterable
from importlib.metadata import version

from harness.jobs import Job, Result

from comparison import ablations, classical, gradients, imitation, ppo
from comparison.measures import summarise
from comparison.study import Study
from mjx_insert import load_cell

COMPARISON_FORMAT = 1


def jobs(study: Study) -> list[Job]:
    """Every job, each after those that it reads."""
    cells = [(name,) for name in study.cells]
    runs = [(name, seed) for name in study.cells for seed in study.seeds]

    def unless_quick(names: Iterable[str]) -> list[tuple[object, ...]]:
        return [] if study.quick else [(name,) for name in names]

    groups: dict[Callable[..., Result], list] = {
        gradients.ours: runs,
        classical.ruckig: cells,
        ppo.ppo_trial: unless_quick(ppo.SWEEP),
        gradients.published_trial: unless_quick(gradients.SWEEP),
        gradients.published: runs,
        ppo.ppo: runs,
        classical.open_loop: cells,
        imitation.imitation: cells,
        gradients.our_cycle: unless_quick(study.cells),
        classical.ruckig_cycle: unless_quick(study.cells),
        ablations.ablation: unless_quick(ablations.ABLATIONS),
    }
    return [(job, names) for job, group in groups.items() for names in group]


def gather(study: Study) -> Result:
    """The whole comparison. Any job that has not run yet is run here."""
    finished: dict[str, list[Result]] = {"ablation": [], "ppo_trial": [], "published_trial": []}
    for job, names in jobs(study):
        if job.__name__ in finished:
            finished[job.__name__].append(job(study, *names))
    return {
        "format": COMPARISON_FORMAT,
        "quick": study.quick,
        "episodes": study.episodes,
        "versions": {name: version(name) for name in ("jax", "mujoco", "rejax", "ruckig", "cma")},
        "rows": [row for name in study.cells for row in _rows(study, name)],
        "ablations": finished["ablation"],
        "sweeps": {name: finished[f"{name}_trial"] for name in ("ppo", "published")},
    }


def _rows(study: Study, name: str) -> list[Result]:
    def each_seed(job: Callable[..., Result]) -> list[Result]:
        return [job(study, name, seed) for seed in study.seeds]

    results = {
        "ours": each_seed(gradients.ours),
        "published": each_seed(gradients.published),
        "ppo": each_seed(ppo.ppo),
        "ruckig": [classical.ruckig(study, name)],
        "open_loop": [classical.open_loop(study, name)],
        "imitation": imitation.imitation(study, name)["seeds"],
    }
    searches = (
        {} if study.quick else {"ours": gradients.our_cycle, "ruckig": classical.ruckig_cycle}
    )
    duration, rows = load_cell(name).duration, []
    for method, seeds in results.items():
        row = {"method": method, "cell": name} | summarise(seeds)
        row |= {
            "cycle_s": duration if row["passed"] else None,
            "cycle_searched": method in searches,
        }
        found = searches[method](study, name) if method in searches else {}
        if found and row["passed"] and not 0 < (found["cycle_s"] or 0) <= duration:
            found = {"at_cycle": summarise(seeds)}  # the search's own episodes were the harder
        rows.append(row | found | {"seeds": seeds})
    return rows
