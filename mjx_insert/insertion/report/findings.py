"""The markup of what a score shows: the verdict, the worst cases and the margins."""

from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np

from mjx_insert.cell.randomization import PARAMETERS
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.pace import cell_rate
from mjx_insert.insertion.evaluation.scoring import Score, wilson_interval
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.report.margins import Margin
from mjx_insert.insertion.report.replays import worst_cases
from mjx_insert.insertion.report.tables import percent
from mjx_insert.reporting import markup

NEAR_LIMIT = 0.9  # the share of a limit from which its bar is amber
_FAULTS = {
    "range_exceeded": "joint range",
    "speed_exceeded": "joint speed",
    "tool_speed_exceeded": "tool speed",
    "struck_belt": "struck the belt",
    "struck_self": "struck itself",
    "struck_obstacle": "struck an obstacle",
    "struck_neighbour": "struck a neighbour",
    "entered_lane": "in the neighbours' lane",
    "touched": "touched",
}
_UNFINISHED = {"seated": "not seated", "cleared": "not clear", "returned": "not home"}


def verdict_box(summary: dict[str, Any]) -> str:
    """Pass or fail, with each missed tolerance and the advice."""
    if summary["passed"]:
        return '<div class="passed"><strong>PASSED the cell\'s tolerances.</strong></div>'
    advice = summary.get("advice")
    return (
        '<div class="failed"><strong>FAILED the cell\'s tolerances.</strong>'
        + markup.bullets(f"{each[0].upper()}{each[1:]}." for each in summary["failures"])
        + (f"<strong>Advice</strong>{markup.bullets(advice)}" if advice else "")
        + "</div>"
    )


def headline_figures(workcell: Workcell, score: Score) -> str:
    """The few figures that a reader wants first, each with a caption and a remark."""
    figures, total = score.figures, len(score.figures.complete)
    done, error, yaw = int(figures.complete.sum()), figures.error_mm, figures.yaw_deg
    low, high = map(percent, wilson_interval(done, total))
    complete = f"{'cycles' if workcell.cycle else 'insertions'} complete"
    cards = [
        (f"{done:,} of {total:,}", complete, f"95% interval: {low} to {high}"),
        (_amount(error.mean(), "mm"), "mean error", f"{_amount(error.max(), 'mm')} at worst"),
    ]
    if workcell.socket.yaw:
        cards.append(
            (_amount(yaw.mean(), "°"), "mean yaw error", f"{_amount(yaw.max(), '°')} at worst")
        )
    if workcell.cycle:
        seconds = workcell.cycle_time
        cards.append((f"{seconds:g} s", "cycle time", f"seated after {workcell.duration:g} s"))
        cards.append(
            (
                f"{cell_rate(workcell):.1f}",
                "bottles per minute",
                "with the gripper's closing, at the belt's top speed and lowest pitch",
            )
        )
    else:
        cards.append(
            (f"{workcell.duration:g} s", "to seat the bottle", "with no release or return")
        )
    return "".join("<div><b>{}</b>{}<small>{}</small></div>".format(*card) for card in cards)


def worst_table(workcell: Workcell, score: Score) -> str:
    """The worst episodes, with what was drawn in each. A cell has the columns that apply to it."""
    figures, indices = score.figures, worst_cases(score)
    rows = []
    for index in indices:
        episode = score.episodes.pick(index)
        drawn = sample_disturbances(workcell, score.seed, index)
        seat = 1000 * episode.target_pos @ workcell.mount
        row = {
            "Episode": str(index),
            "Outcome": _outcome(score, index),
            "Error (mm)": _amount(figures.error_mm[index]),
            "Seat x, y, z (mm)": "{:z.0f}, {:z.0f}, {:z.0f}".format(*seat),
        }
        if workcell.belt.exists:
            row["Belt (mm/s)"] = f"{1000 * np.linalg.norm(episode.target_vel):.0f}"
        if episode.speed_profile and workcell.belt.acceleration:
            row["Ramp (mm/s²)"] = f"{1000 * episode.speed_profile.acceleration.item():+z.0f}"
        if episode.target_yaw is not None:
            row["Socket yaw (°)"] = f"{np.degrees(episode.target_yaw):z.0f}"
        for parameter in PARAMETERS:
            if parameter.report_column and np.any(parameter.size(workcell)):
                heading, text = parameter.report_column
                magnitude = np.linalg.norm(getattr(drawn, parameter.name))
                row[heading] = text.format(magnitude / parameter.to_si(1))
        rows.append(row)
    return markup.table([list(rows[0]), *(list(row.values()) for row in rows)], "cases")


def _outcome(score: Score, index: int) -> str:
    figures = score.figures
    if figures.complete[index]:
        return "complete"
    allowed = ["touched"] if score.workcell.tolerances.touch or figures.failed[index] else []
    causes = [text for name, text in _UNFINISHED.items() if not getattr(figures, name)[index]]
    causes += [
        text
        for name, text in _FAULTS.items()
        if getattr(figures, name)[index] and name not in allowed
    ]
    return ", ".join(causes) or "incomplete"


def margin_table(margins: Iterable[Margin]) -> str:
    """Each figure beside its limit, with a bar for the share that it takes."""
    rows: list[list[str]] = [
        ["Quantity", "Taken as", "Result", "Limit", "Margin", "Share of the limit"]
    ]
    for name, statistic, value, limit, unit in margins:
        against = ["none set", "", ""]
        if limit is not None:
            spare = round(limit - value, 6)  # a saturated motor is at its limit, and not over it
            against = [_amount(limit, unit), _amount(spare, unit), _bar(value, limit, spare < 0)]
        rows.append([name, statistic, _amount(value, unit), *against])
    return markup.table(rows, "margins")


def _bar(value: float, limit: float, over: bool) -> markup.Markup:
    share = value / limit if limit else float(over)
    kind = "over" if over else "near" if share >= NEAR_LIMIT else "within"
    bar = f'<span class="bar"><i class="{kind}" style="width: {min(share, 1):.1%}"></i></span>'
    return markup.Markup(bar + ("<b>exceeded</b>" if over else escape(f"{share:.0%}")))


def _amount(value: float, unit: str = "") -> str:
    """Three significant figures, or a whole number, and never an exponent."""
    text = f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}'):z.4f}".rstrip("0")
    return text.rstrip(".") + (unit if unit[:1] in "°" else f" {unit}")
