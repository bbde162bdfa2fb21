"""What only a store has: its runs, drawn against their alert thresholds, and people's decisions."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import polars as pl

from recon.display import format_label
from recon.markup import Markup, grid, joined, tag
from recon.reports.page.cases import clipped
from recon.reports.page.sections import scrolling, section
from recon.reports.subjects.store import OfStore, as_listed

MOST_RUNS = 60
MOST_DECISIONS = 200
_RUNS_LISTED = 7  # Besides those that failed or alerted.
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 560, 170, 52, 10, 22

RunRow = dict[str, Any]


class History:
    def __init__(self, subject: OfStore) -> None:
        self._subject = subject
        self.notes: list[str] = []  # What the sections made so far leave out.

    def runs(self) -> Markup | None:
        all_runs = self._subject.store.runs.collect().filter(pl.col("status") != "running")
        if not (runs := all_runs.tail(MOST_RUNS).to_dicts()):
            return None
        if all_runs.height > MOST_RUNS:
            self.notes.append(f"The last {MOST_RUNS} of {all_runs.height:,} runs are shown.")
        listed = [run for n, run in enumerate(reversed(runs)) if n < _RUNS_LISTED or _trouble(run)]
        header = ["Run", "As of", "Status", "Rows read", "New exceptions", "Closed", "Open", "Seconds", "Alerts"]
        counts = ("rows_read", "exceptions_new", "exceptions_closed", "exceptions_open")
        lines = [
            (
                str(run["run"]),
                run["as_of"],
                run["status"],
                *(run[name] for name in counts),
                _seconds(run),
                _trouble(run),
            )
            for run in listed
        ]
        return section(
            "Run history",
            "The dashed line is where an alert fires. Red runs failed or crossed it.",
            tag("div.halves", _exceptions_chart(runs), _duration_chart(runs)),
            scrolling(grid(header, lines)),
        )

    def decisions(self) -> Markup | None:
        log = self._subject.store.decisions.collect()
        if log.is_empty():
            return None
        if log.height > MOST_DECISIONS:
            self.notes.append(f"The last {MOST_DECISIONS} of {log.height:,} decisions are listed.")
        rows = as_listed(log.tail(MOST_DECISIONS).reverse()).with_columns(pl.col("at_utc").dt.strftime("%F %R"))
        header = [format_label(name) for name in rows.columns]
        lines = rows.select(clipped(pl.all().cast(pl.String))).rows()
        return section("Decisions", "Made by people, the latest first.", scrolling(grid(header, lines)))


def _seconds(run: RunRow) -> Decimal | None:
    return None if run["duration_s"] is None else Decimal(f"{run['duration_s']:.2f}")


def _trouble(run: RunRow) -> str:
    return (" ".join(alert["message"] for alert in run["alerts"]) or run["error"] or "")[:500]


def _exceptions_chart(runs: Sequence[RunRow]) -> Markup:
    # A first load, which has no threshold, may dwarf every night after it.
    judged = [run for run in runs if run["exceptions_threshold"] is not None] or runs
    highest = max(max(run["exceptions_new"], run["exceptions_threshold"] or 0, 4) for run in judged)
    unit = 10 ** math.floor(math.log10(highest / 4))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit * 4 >= highest)
    ticks = [step * n for n in range(math.ceil(highest / step) + 1)]
    return _chart("New exceptions", runs, "exceptions_new", "exceptions_threshold", ticks, lambda n: n / ticks[-1])


def _duration_chart(runs: Sequence[RunRow]) -> Markup:
    """On a logarithmic scale: a limit of minutes would flatten runs of seconds."""
    longest = max(max(run["duration_s"] or 0, run["max_duration_s"] or 0, 1) for run in runs)
    powers = range(-2, math.ceil(math.log10(longest)) + 1)

    def height(seconds: float) -> float:
        return (math.log10(max(seconds, 0.01)) - powers[0]) / (len(powers) - 1)

    return _chart("Seconds taken", runs, "duration_s", "max_duration_s", [10.0**n for n in powers], height)


def _chart(
    title: str, runs: Sequence[RunRow], name: str, limit: str, ticks: Sequence[float], height: Callable[[float], float]
) -> Markup:
    """A bar for each run's `name`, under a line for its `limit`. `height` gives a value's share of the axis."""
    floor, slot = _HEIGHT - _BOTTOM, (_WIDTH - _LEFT) / max(len(runs), 10)

    def y(value: float) -> float:
        return round(floor - min(height(value), 1) * (floor - _TOP), 1)

    marks: list[Markup] = []
    for tick in ticks:
        marks.append(tag("line.rule", x1=_LEFT, x2=_WIDTH, y1=y(tick), y2=y(tick)))
        marks.append(tag("text", f"{tick:,.10g}", x=_LEFT - 6, y=y(tick) + 4, text_anchor="end"))
    steps = []
    for n, run in enumerate(runs):
        left, value, allowed = round(_LEFT + n * slot, 1), run[name] or 0, run[limit]
        is_bad = run["status"] != "done" or (allowed is not None and value > allowed)
        hint = f"Run {run['run']}, {run['status']}: {value:,}" + (
            "" if allowed is None else f", alert above {allowed:,.0f}"
        )
        top = min(y(value), floor - 3 * is_bad)
        size = {
            "x": round(left + slot * 0.15, 1),
            "y": top,
            "width": round(slot * 0.7, 1),
            "height": round(floor - top, 1),
        }
        marks.append(tag("rect.bad" if is_bad else "rect", tag("title", hint), **size))
        if height(value) > 1:
            marks.append(tag("text.beyond", f"↑ {value:,}", x=round(left + slot, 1), y=_TOP + 10))
        if allowed is not None:
            steps.append(f"{'L' if n and runs[n - 1][limit] is not None else 'M'}{left} {y(allowed)}h{slot:.1f}")
        if n % math.ceil(len(runs) / 6) == 0 and run["as_of"]:
            day = f"{run['as_of'].day} {run['as_of']:%b}"
            marks.append(tag("text", day, x=round(left + slot / 2, 1), y=_HEIGHT - 6, text_anchor="middle"))
    drawing = joined(*marks, tag("path.threshold", d="".join(steps)))
    return tag(
        "figure",
        tag("figcaption", title),
        tag("svg", drawing, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title),
    )
