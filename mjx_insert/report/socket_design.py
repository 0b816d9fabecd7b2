"""The pictures of a designed socket: before and after, how it converged, and an insertion."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.lead_in import lead_in_points
from mjx_insert.cell.scene import scoring_model
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.storing import read_run_cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.codesign.folder import CODESIGN, CONTROL_ONLY
from mjx_insert.codesign.socket_scores import high_force
from mjx_insert.codesign.socket_shape import deepest_lead_in
from mjx_insert.control.loading import read_controller
from mjx_insert.evaluation.simulator import simulate
from mjx_insert.evaluation.traces import Trace
from mjx_insert.plant.disturbances import sample_disturbances
from mjx_insert.report.opengl import animate
from mjx_insert.report.plots import BLUE, RED, to_png
from mjx_insert.storage import formats, runs
from mjx_insert.storage.files import write_file

_STYLES = {CONTROL_ONLY: ("control only", "#78828f"), CODESIGN: ("co-design", BLUE)}
_BOTTLE = "#ed9929"
_CANDIDATES = 20  # episodes, of which the animation shows one


def draw_socket_design(out: Path) -> list[str]:
    """Draws what `design_socket` left in `out`, beside it. Returns what could not be drawn."""
    cells = {method: read_run_cell(runs.find_run(out / method)) for method in _STYLES}
    write_file(out / "before_after.png", _before_and_after(out, cells))
    write_file(out / "convergence.png", _convergence(out, cells))
    designed = make_workcell(cells[CODESIGN])
    animation, warning = animate(designed, *_worst_aimed(out / CODESIGN, designed))
    if animation:
        write_file(out / "animation.webp", animation)
    return [warning] if warning else []


def _before_and_after(out: Path, cells: dict[str, Cell]) -> bytes:
    figure = Figure((11, 4.6), layout="constrained")
    before, after, forces = figure.subplots(1, 3, width_ratios=[1, 1, 1.6])
    for axes, title, method in ((before, "Before", CONTROL_ONLY), (after, "After", CODESIGN)):
        label, color = _STYLES[method]
        _section(axes, cells[method], title, color)
        peaks = formats.FORCES.read(out / method)["peak_force_n"]
        forces.ecdf(peaks, color=color, lw=2, label=f"{label}: {high_force(peaks):.1f} N at 95%")
    forces.axhline(0.95, color=RED, lw=1, ls="--")
    forces.set(title="Unseen episodes in C MuJoCo", xlabel="peak force (N)", ylabel="share below")
    forces.set(xlim=(0, None), ylim=(0, 1.02))
    forces.legend(frameon=False, loc="lower right")
    return to_png(figure)


def _section(axes: Axes, cell: Cell, title: str, color: str) -> None:
    """The wall at the mouth, to scale, under a bottle that is as far off as the camera can be."""
    points, deepest = lead_in_points(cell.socket), 1.1 * deepest_lead_in(cell)
    right = min(cell.socket.wall_mm, 0.5 * deepest + cell.socket.chamfer_mm / 2)
    axes.fill(*np.r_[points, [(right, 0), (right, deepest), (0, deepest)]].T, color=color, lw=0)
    axes.plot(*points.T, ".-", color="black", lw=0.8, ms=4)
    rim = cell.imperfections.target_offset_mm - cell.socket.clearance_mm
    left, top = -0.25 * deepest, -0.15 * deepest
    axes.fill_between([left, rim], top, np.interp(rim, *points.T), color=_BOTTLE, lw=0)
    axes.text(0.9 * left, 0.9 * top, "bottle", va="top")
    axes.set(title=title, xlabel="outside the bore (mm)", ylabel="below the mouth (mm)")
    axes.set(xlim=(left, right), ylim=(deepest, top), aspect="equal")


def _convergence(out: Path, cells: dict[str, Cell]) -> bytes:
    figure = Figure((11, 3.6), layout="constrained")
    loss, force, depth = figure.subplots(1, 3, sharex=True)
    for method, (label, color) in _STYLES.items():
        rows = runs.read_metrics(out / method)
        updates = [row["update"] for row in rows]
        style = {"color": color, "label": label, "marker": "." if len(rows) < 20 else ""}
        loss.plot(updates, [row["loss"] for row in rows], **style)
        force.plot(updates, [row["terms"]["contact_force"] for row in rows], **style)
        own = lead_in_points(cells[method].socket)[0, 1]
        depth.plot(updates, [row.get("lead_in_depth_mm", own) for row in rows], **style)
    loss.set(title="Loss", xlabel="update", yscale="log")
    force.set(title="Its term for the contact force", xlabel="update", ylim=(0, None))
    depth.set(title="Depth of the lead-in (mm)", xlabel="update", ylim=(0, None))
    loss.legend(frameon=False)
    return to_png(figure)


def _worst_aimed(run: Path, workcell: Workcell) -> tuple[Trace, Any]:
    """The episode in which the camera is furthest off, so that the lead-in has most to do.

    Returns its trace, and the socket's yaw.
    """
    disturbances = [sample_disturbances(workcell, 0, index) for index in range(_CANDIDATES)]
    index = int(np.argmax([np.linalg.norm(each.target_pos.mean(0)) for each in disturbances]))
    episode = sample_episodes(workcell, _CANDIDATES, 0).pick(index)
    controller = read_controller(run / runs.CONTROLLER)
    trace = simulate(workcell, scoring_model(workcell), controller, episode, disturbances[index])
    return trace, episode.target_yaw
