"""Lays out the two bar charts of a store's runs. `templates/history.html` draws them as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

# These are SVG coordinates, in which y grows downwards.
_WIDTH, _HEIGHT = 560, 170
_LEFT, _TOP, _FLOOR = 52, 10, 148
_MIN_SLOTS = 10  # Fewer runs leave room on the right, instead of growing wide bars.
_MAX_DAY_LABELS = 6
_MIN_BAD_BAR_HEIGHT = 3  # A failed run may have nothing to count, and must still be seen.

Run = dict[str, Any]  # This is a row of a store's `runs`.


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float


@dataclass(frozen=True, kw_only=True)
class Bar:
    x: float
    y: float
    width: float
    height: float
    hint: str
    is_bad: bool  # The run failed, or crossed its threshold.
    overflow: Label | None  # This gives the value of a bar that is cut off at the top.
    day: Label | None


@dataclass(frozen=True)
class Chart:
    """A bar for each run, under a dashed line for the threshold at which it would have alerted."""

    title: str
    ticks: list[Label]  # Each stands where its grid line starts.
    bars: list[Bar]
    threshold_path: str
    width: int = _WIDTH
    height: int = _HEIGHT


def chart_new_exceptions(runs: Sequence[Run]) -> Chart:
    """Chart the new exceptions on an axis of up to four round steps: for at most 130, it has 0, 50, 100 and 150."""
    # A first load has no threshold and may dwarf every night after it, so it does not set the axis.
    judged = [run for run in runs if run["exceptions_threshold"] is not None] or runs
    highest = max(max(run["exceptions_new"], run["exceptions_threshold"] or 0, 4) for run in judged)
    unit = 10 ** math.floor(math.log10(highest / 4))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit * 4 >= highest)
    ticks = [step * number for number in range(math.ceil(highest / step) + 1)]
    return _lay_out("Rows opened", runs, "exceptions_new", "exceptions_threshold", ticks, lambda n: n / ticks[-1])


def chart_durations(runs: Sequence[Run]) -> Chart:
    """Chart the seconds taken on a logarithmic axis, since a limit of minutes would flatten runs of seconds."""
    longest = max(max(run["duration_s"] or 0, run["max_duration_s"] or 0, 1) for run in runs)
    powers = range(-2, math.ceil(math.log10(longest)) + 1)
    ticks = [10.0**power for power in powers]

    def fraction_of_axis(seconds: float) -> float:
        return (math.log10(max(seconds, ticks[0])) - powers[0]) / (len(powers) - 1)

    return _lay_out("Seconds taken", runs, "duration_s", "max_duration_s", ticks, fraction_of_axis)


def _lay_out(
    title: str,
    runs: Sequence[Run],
    value_column: str,
    threshold_column: str,
    ticks: Sequence[float],
    fraction_of_axis: Callable[[float], float],
) -> Chart:
    def y_of(value: float) -> float:
        return round(_FLOOR - min(fraction_of_axis(value), 1) * (_FLOOR - _TOP), 1)

    slot = (_WIDTH - _LEFT) / max(len(runs), _MIN_SLOTS)
    runs_per_label = math.ceil(len(runs) / _MAX_DAY_LABELS)
    bars, path = [], ""
    for number, run in enumerate(runs):
        left = round(_LEFT + number * slot, 1)
        value, threshold = run[value_column] or 0, run[threshold_column]
        hint = f"Run {run['run']}, {run['status']}: {value:,}"
        if threshold is not None:
            hint += f", alert above {threshold:,.0f}"
            continues_line = number > 0 and runs[number - 1][threshold_column] is not None
            path += f"{'L' if continues_line else 'M'}{left} {y_of(threshold)}h{slot:.1f}"

        overflow = day = None
        if fraction_of_axis(value) > 1:
            overflow = Label(f"↑ {value:,}", round(left + slot, 1), _TOP + 10)
        if number % runs_per_label == 0 and run["as_of"]:
            day = Label(f"{run['as_of'].day} {run['as_of']:%b}", round(left + slot / 2, 1), _HEIGHT - 6)

        is_bad = run["status"] != "done" or (threshold is not None and value > threshold)
        top = min(y_of(value), _FLOOR - _MIN_BAD_BAR_HEIGHT) if is_bad else y_of(value)
        bar = Bar(
            x=round(left + slot * 0.15, 1),
            y=top,
            width=round(slot * 0.7, 1),
            height=round(_FLOOR - top, 1),
            hint=hint,
            is_bad=is_bad,
            overflow=overflow,
            day=day,
        )
        bars.append(bar)
    return Chart(title, [Label(f"{tick:,.10g}", _LEFT, y_of(tick)) for tick in ticks], bars, path)
