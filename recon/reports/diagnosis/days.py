"""Causes in time: one side dated a constant number of days later, and a day absent from one feed."""

import statistics
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta

import polars as pl
from polars import col

from recon.display import format_count
from recon.reports.diagnosis.breaks import FEWEST_BREAKS, Breaks, Finding
from recon.reports.diagnosis.rules import how_to_add, pair_rule
from recon.schema import SIDES, Side

_LAGS = (1, -1, 2, -2, 3, -3)  # How much later than its partner a row is usually dated.
_SPIKE = 3  # Times the missing rows of a usual day.
_DAYS_LISTED = 5

Daily = dict[str, Counter[date]]  # For each side, the rows of each day.


def day_shift(breaks: Breaks) -> Iterator[Finding]:
    mismatches = breaks.rows["date_mismatch"] // 2
    if not breaks.are_many(mismatches):
        return
    gaps = breaks.of_type("date_mismatch", "side", "days_apart").filter(col("side") == "source")
    commonest = gaps.group_by("days_apart").len().sort("len", "days_apart").tail(1).collect()
    for days, count in commonest.rows():
        if breaks.are_many(count) and 2 * count >= mismatches:
            message = (
                f"In {count:,} pairs the target is dated exactly {format_count(abs(days), 'day')} "
                f"{'after' if days > 0 else 'before'} the source. {how_to_add(breaks.subject)}"
            )
            setting = pair_rule(breaks.subject, "shifted", days=sorted([0, days]))
            yield Finding(cause="day_shift", count=count, message=message, setting=setting)


def absent_days(breaks: Breaks) -> Iterator[Finding]:
    """Days on which most of one side's rows are missing, and the other side has no row at all."""
    fewer, more = sorted(breaks.rows[f"missing_in_{side}"] for side in SIDES)
    # Where half of both sides' rows are missing, the partners are there and something else is wrong.
    if more < FEWEST_BREAKS or 4 * fewer > breaks.accepted:
        return
    columns = ["side", "type", "date", "note"]
    is_missing = col("type").is_in(["missing_in_target", "missing_in_source"])
    is_missing &= col("note").ne_missing("counterpart_rejected")
    if breaks.subject.has_statuses:  # A pending row's partner is not yet late.
        columns, is_missing = [*columns, "status"], is_missing & (col("status") == "open")
    tally = breaks.table(columns).group_by("side", "date", is_missing=is_missing).len().collect()
    unmatched, missing = _daily(tally), _daily(tally.filter("is_missing"))
    for side, lacking in (SIDES, SIDES[::-1]):
        # The matches are read only around days that the exceptions make suspect.
        if not (suspects := _suspects(missing[side], unmatched[lacking])):
            continue
        matched = _matched_around(breaks, suspects)
        ours, theirs = (matched[name] + unmatched[name] for name in (side, lacking))
        bereft = [day for day in suspects if 2 * missing[side][day] >= ours[day]]
        if absent := {day: gap for day in bereft if (gap := _absent_day(day, theirs))}:
            yield _absence(side, lacking, sorted(set(absent.values())), sum(missing[side][day] for day in absent))


def _daily(tally: pl.DataFrame) -> Daily:
    daily: Daily = {side: Counter() for side in SIDES}
    for side, day, rows in tally["side", "date", "len"].rows():
        daily[side][day] += rows
    return daily


def _suspects(missing: Counter[date], theirs: Counter[date]) -> list[date]:
    usual = statistics.median(missing[day] for day in {*missing, *theirs}) if missing else 0
    return [
        day for day, rows in missing.items() if rows >= FEWEST_BREAKS and (not theirs[day] or rows > _SPIKE * usual)
    ]


def _matched_around(breaks: Breaks, days: list[date]) -> Daily:
    reach = 7 + max(_LAGS)
    first, last = (day.toordinal() - date(1970, 1, 1).toordinal() for day in (min(days), max(days)))
    is_near = col("date").is_between(pl.lit(first - reach).cast(pl.Date), pl.lit(last + reach).cast(pl.Date))
    return _daily(
        breaks.subject.table("matches", ["side", "date"]).filter(is_near).group_by("side", "date").len().collect()
    )


def _absent_day(day: date, theirs: Counter[date]) -> date | None:
    """The day itself if the other side has nothing on it; else a gap near it, on a weekday that it does fill."""
    if not theirs[day]:
        return day
    if date.max.year == day.year:  # "No date", as some ledgers write it.
        return None
    first, last, week = min(theirs), max(theirs), timedelta(7)
    near = (day + timedelta(lag) for lag in _LAGS)
    return next(
        (d for d in near if first < d < last and not theirs[d] and (theirs[d - week] or theirs[d + week])), None
    )


def _absence(side: Side, lacking: Side, days: list[date], count: int) -> Finding:
    listed = ", ".join(map(str, days[:_DAYS_LISTED]))
    if len(days) > _DAYS_LISTED:
        listed += f" and {format_count(len(days) - _DAYS_LISTED, 'more day')}"
    message = (
        f"The {lacking} has no rows dated {listed}, which leaves {count:,} {side} rows without a partner. "
        f"Look for a file or delivery that did not arrive, and add it to the {lacking}'s path."
    )
    return Finding(cause="absent_day", count=count, message=message, setting=None)
