"""Quotes and layout searches as tables and sentences, for the terminal and the report alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mjx_insert.insertion.quote.quotation import Quote
from mjx_insert.insertion.quote.rate import ShiftRate
from mjx_insert.reporting.tables import Rows

if TYPE_CHECKING:  # a report needs none of the search
    from mjx_insert.insertion.quote.layout import LayoutSearch

_LOSSES = {
    "sockets": "Waiting for a socket",
    "stops": "Waiting for a stopped belt",
    "tray_changes": "Changing the tray",
    "empty_slots": "Passing empty slots",
}
_MOSTLY_FILLED = 0.8  # the fraction of the sockets above which the belt is named as a limit
_LEAST_LOSS = 0.05  # bottles a minute, below which a loss would be shown as zero


def quote_tables(quote: Quote) -> list[Rows]:
    """Return a quote's tables: the reach, any times, and any rate with what it loses."""
    reach = [["Station", "Reach to spare (mm)"]]
    for station, spare in quote.reach_margin_mm.items():
        reach.append([station.capitalize(), "out of reach" if spare is None else f"{spare:.0f}"])
    tables = [reach]
    if quote.time_margins:
        times = [["Motion", "Time (ms)", "Least (ms)", "To spare (ms)", "Of its limits"]]
        for margin in quote.time_margins:
            spans = (margin.allotted_ms, margin.least_ms, margin.margin_ms)
            entries = [_optional(span, ".0f") for span in spans]
            entries.append(_optional(margin.utilization, ".0%"))
            times.append([margin.motion.capitalize(), *entries])
        tables.append(times)
    if rate := quote.rate:
        rates = [["Rate", "Bottles a minute"]]
        rates.append(["The arm's own", f"{rate.arm_bottles_per_minute:.1f}"])
        for cause, lost in rate.lost.items():
            if lost >= _LEAST_LOSS:
                rates.append([_LOSSES[cause], f"{-lost:.1f}"])
        rates.append(["Over a shift", f"{rate.bottles_per_minute:.1f}"])
        tables.append(rates)
    return tables


def quote_lines(quote: Quote) -> list[str]:
    """Return sentences on the limit of each motion, on the rate, and on what to change."""
    lines = [
        f"The {margin.motion} is bound by {margin.limit}."
        for margin in quote.time_margins
        if margin.limit
    ]
    if rate := quote.rate:
        lines.append(f"A cycle takes {quote.cycle_s:g} s. {_describe_rate(rate)}")
        lines += _describe_assumptions(quote.assumed) + _describe_losses(rate)[:1]
    elif quote.cycle_s is None:
        lines.append("The cell has no table [cycle], and so no rate.")
    return lines


def layout_table(search: LayoutSearch) -> Rows:
    """Return a table with the times and the rates of each arm's best layout."""
    rows = [["Arm", "Insert (ms)", "Return (ms)", "Arm's own", "Over a shift", "Filled"]]
    for layout in search.layouts:
        rate = layout.rate
        rows.append(
            [
                layout.arm,
                f"{layout.steps * layout.step_ms:g}",
                f"{layout.return_ms:g}",
                f"{rate.arm_bottles_per_minute:.1f}",
                f"{rate.bottles_per_minute:.1f}",
                f"{rate.filled:.0%}",
            ]
        )
    return rows + [[arm, *"-----"] for arm in search.refused]


def layout_lines(search: LayoutSearch) -> list[str]:
    """Return sentences on the refused arms, on the best layout, and on what limits its rate."""
    lines = [f"No layout was found for the {arm}: {why}" for arm, why in search.refused.items()]
    best = search.best
    if best is None:
        return [*lines, "NOT REACHED: no layout that was tried passes the checks."]
    rate = best.rate
    lines.append(f"The best is the {best.arm}. {best.describe_moves()}")
    lines.append(_describe_rate(rate))
    if search.reached:
        return [*lines, f"REACHED {search.target:g} bottles a minute. Only training proves it."]
    lines.append(f"NOT REACHED: {search.target:g} bottles a minute.")
    return lines + [f"- {limit}" for limit in rate_limits(search)]


def rate_limits(search: LayoutSearch) -> list[str]:
    """Return a sentence on each thing that keeps a search's best layout below its target."""
    best = search.best
    if best is None or search.reached:
        return []
    rate = best.rate
    limits = []
    if rate.sockets_per_minute is not None and rate.sockets_per_minute < search.target:
        limits.append(
            f"The belt brings only {rate.sockets_per_minute:.1f} sockets a minute, so no arm will "
            "do. Raise conveyor.speed_mm_s, or reduce conveyor.pitch_mm or the belt's stops."
        )
    elif rate.sockets_per_minute and search.target > _MOSTLY_FILLED * rate.sockets_per_minute:
        limits.append(
            f"The belt brings {rate.sockets_per_minute:.1f} sockets a minute, so the arm would "
            f"have to fill {search.target / rate.sockets_per_minute:.0%} of them."
        )
    if rate.arm_bottles_per_minute < search.target:
        limits.append(
            f"The arm's own rate is only {rate.arm_bottles_per_minute:.1f}, by {best.limit}. Bring "
            "the stations nearer, or shorten the gripper's times."
        )
    return limits + _describe_losses(rate)


def _describe_rate(rate: ShiftRate) -> str:
    scatter = f", give or take {rate.hourly_std:.1f} in an hour" if rate.hourly_std >= 0.05 else ""
    sentence = f"A shift makes {rate.bottles_per_minute:.1f} bottles a minute{scatter}"
    if rate.sockets_per_minute is None:
        return f"{sentence}, with a feeder that replaces each socket."
    return (
        f"{sentence}, and fills {rate.filled:.0%} of the belt's {rate.sockets_per_minute:.1f} "
        "sockets a minute."
    )


def _describe_assumptions(assumed: dict[str, float | list[float]]) -> list[str]:
    """Return a sentence with the values that describe the shift, or none if there are none."""
    parts = [f"{key} = {value}" for key, value in assumed.items()]
    if "pick.empty_chance" in assumed and "pick.change_s" not in assumed:
        parts.append("a nest that is full again by each release")
    return [f"That assumes {', '.join(parts)}."] if parts else []


def _describe_losses(rate: ShiftRate) -> list[str]:
    """Return a sentence on each loss and its remedy, from the largest loss down."""
    remedies = {
        "sockets": "Lengthen socket.spread_mm along the belt, or reduce conveyor.pitch_mm",
        "stops": "State your line's conveyor.stand_s and conveyor.run_s, or shorten its stops",
        "tray_changes": "State or shorten pick.change_s, or give the tray more pick.slots",
        "empty_slots": "State or reduce pick.empty_chance",
    }
    if rate.sockets_per_minute is None:
        remedies["sockets"] = "A belt would bring the next socket while the arm works"
    losses = sorted(rate.lost.items(), key=lambda loss: -loss[1])
    return [
        f"{_LOSSES[cause]} costs {lost:.1f} a minute. {remedies[cause]}."
        for cause, lost in losses
        if lost >= _LEAST_LOSS
    ]


def _optional(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)
