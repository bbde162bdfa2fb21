"""Looks for one cause behind many breaks. Causes in days and references are here, and the rest in `diagnose_*.py`.

Each search first asks the summary whether there are enough breaks of its type, so ordinary books cost next to nothing.
A cause is then guessed from a bounded sample, and counted in one pass.
"""

import re
import statistics
from collections import Counter
from collections.abc import Iterator

import polars as pl
from polars import col

from recon import tuning
from recon.column_text import format_dates
from recon.display import format_count, format_toml
from recon.reports.diagnose_amounts import find_amount_causes
from recon.reports.diagnose_series import find_shifted_series
from recon.reports.findings import MIN_BREAKS, Breaks, Finding, format_pair_rule, sample_rows, say_where_rule_goes
from recon.results.tables import Tables
from recon.schema import OTHER_SIDE, SIDES, Side

MAX_PREFIX_CHARACTERS = 24
MAX_REFERENCE_ROWS = 20_000  # With more missing rows on a side, a sample stands for all, and the count is an estimate.
MAX_DAYS_LISTED = 5

_MISSING_TYPE: dict[Side, str] = {"source": "missing_in_target", "target": "missing_in_source"}
_USUAL_LAGS = (1, -1, 2, -2, 3, -3)  # A row is usually dated this many days from its partner, the likeliest first.
_SPIKE_FACTOR = 3  # A day stands out when it has over this many times the missing rows of a usual day.
_LEADING_ZEROS = r"^(\D*)0+(\d)"  # Only the first number in a reference is looked at.

# Days are numbers from 1970-01-01, since a ledger's "no date" may lie at the very end of Python's calendar, or beyond.
RowsByDay = Counter[int]


def diagnose(tables: Tables) -> list[Finding]:
    """Find the causes that many breaks share, the commonest first."""
    all_open = Breaks.all_open(tables)
    findings = _find_pair_causes(all_open)
    searched_for_gaps = all_open
    if tables.as_of is not None:
        # Beside years of a store's history, one bad night is not many breaks, so the last days are judged on their own.
        recent = all_open.narrow_to_recent()
        known = {finding["cause"] for finding in findings}
        findings += [finding for finding in _find_pair_causes(recent) if finding["cause"] not in known]
        if all_open.rows_by_type.total() > tuning.DIAGNOSE_ALL_OPEN_UP_TO_ROWS:
            searched_for_gaps = recent
    findings += _find_absent_days(searched_for_gaps)
    findings += find_shifted_series(searched_for_gaps)
    return sorted(findings, key=lambda finding: -finding["count"])


def _find_pair_causes(breaks: Breaks) -> list[Finding]:
    """Find what keeps rows from matching although their partners are there."""
    return [*find_amount_causes(breaks), *_find_day_shift(breaks), *_find_reference_causes(breaks)]


# Days.


def _find_day_shift(breaks: Breaks) -> Iterator[Finding]:
    """Find a gap in days that at least half of the date mismatches share."""
    mismatches = breaks.rows_by_type["date_mismatch"] // 2
    if not breaks.are_many(mismatches):
        return
    gaps = breaks.of_type("date_mismatch", ["side", "days_apart"]).filter(col("side") == "source")
    commonest = gaps.group_by("days_apart").len().sort("len", "days_apart").tail(1).collect()
    for days, count in commonest.rows():
        if breaks.are_many(count) and 2 * count >= mismatches:
            message = (
                f"In {count:,} pairs the target is dated exactly {format_count(abs(days), 'day')} "
                f"{'after' if days > 0 else 'before'} the source. {say_where_rule_goes(breaks.tables)}"
            )
            setting = format_pair_rule(breaks.tables, "shifted", {"days": sorted([0, days])})
            yield Finding(cause="day_shift", count=count, message=message, setting=setting)


def _find_absent_days(breaks: Breaks) -> Iterator[Finding]:
    """Find days on which most of one side's rows are missing, and the other side has no row at all."""
    fewer, more = sorted(breaks.missing_rows)
    # Where half of both sides' rows are missing, the partners are there and something else is wrong.
    if more < MIN_BREAKS or 4 * fewer > breaks.valid_rows:
        return
    columns = ["side", "type", "date", "note"]
    is_missing = col("type").is_in(list(_MISSING_TYPE.values())) & col("note").ne_missing("counterpart_rejected")
    if breaks.tables.has_statuses:  # A pending row's partner is not late yet.
        columns.append("status")
        is_missing &= col("status") == "open"
    counts = breaks.select(columns).group_by("side", "date", is_missing=is_missing).len().collect()
    unmatched, missing = _split_by_side(counts), _split_by_side(counts.filter("is_missing"))

    for side, other in OTHER_SIDE.items():
        suspects = _find_suspect_days(missing[side], unmatched[other])
        if not suspects:
            continue
        matched = _count_matched_around(breaks.tables, suspects)
        ours, theirs = matched[side] + unmatched[side], matched[other] + unmatched[other]
        gaps, rows_left = set(), 0
        for day in suspects:
            gap = _find_gap(day, theirs)
            if gap is not None and 2 * missing[side][day] >= ours[day]:
                gaps.add(gap)
                rows_left += missing[side][day]
        if gaps:
            yield _describe_absent_days(side, sorted(gaps), rows_left)


def _split_by_side(counts: pl.DataFrame) -> dict[Side, RowsByDay]:
    by_side: dict[Side, RowsByDay] = {side: Counter() for side in SIDES}
    for side, day, rows in counts.select("side", col("date").to_physical(), "len").rows():
        by_side[side][day] += rows
    return by_side


def _find_suspect_days(missing: RowsByDay, their_unmatched: RowsByDay) -> list[int]:
    """Pick the days worth a closer look, from the exceptions alone. The matches are read only around these."""
    if not missing:
        return []
    usual = statistics.median(missing[day] for day in {*missing, *their_unmatched})
    return [
        day
        for day, rows in missing.items()
        if rows >= MIN_BREAKS and (not their_unmatched[day] or rows > _SPIKE_FACTOR * usual)
    ]


def _count_matched_around(tables: Tables, days: list[int]) -> dict[Side, RowsByDay]:
    reach = 7 + max(_USUAL_LAGS)  # `_find_gap` looks this far.
    first, last = max(min(days) - reach, -(2**31)), min(max(days) + reach, 2**31 - 1)
    is_near = col("date").is_between(pl.lit(first).cast(pl.Date), pl.lit(last).cast(pl.Date))
    legs = tables.table("matches", ["side", "date"]).filter(is_near)
    return _split_by_side(legs.group_by("side", "date").len().collect())


def _find_gap(day: int, theirs: RowsByDay) -> int | None:
    """Find the day that the other side lacks, given a day on which our rows have no partners.

    That is the day itself, or a near one, since a bank books a little later than the ledger. A near day counts only
    between their first and last days, and if they have rows a week before or after it. So a weekend is no gap.

        our day   they have rows on    gap
        10        1 to 9, 11 to 20     10
        10        1 to 11, 13 to 20    12
        10        1 to 10              none: their feed has only not got that far
        10        1 to 20              none
    """
    if not theirs[day]:
        return day
    first, last = min(theirs), max(theirs)
    for lag in _USUAL_LAGS:
        near = day + lag
        is_working_weekday = theirs[near - 7] or theirs[near + 7]
        if first < near < last and not theirs[near] and is_working_weekday:
            return near
    return None


def _describe_absent_days(side: Side, days: list[int], count: int) -> Finding:
    first_days = pl.Series(days[:MAX_DAYS_LISTED], dtype=pl.Int32).cast(pl.Date)
    listed = ", ".join(pl.select(format_dates(pl.lit(first_days))).to_series())
    if len(days) > MAX_DAYS_LISTED:
        listed += f" and {format_count(len(days) - MAX_DAYS_LISTED, 'more day')}"
    other = OTHER_SIDE[side]
    message = (
        f"The {other} has no rows dated {listed}, which leaves {count:,} {side} rows without a partner. "
        f"Look for a file or delivery that did not arrive, and add it to the {other}'s path."
    )
    return Finding(cause="absent_day", count=count, message=message, setting=None)


# References.


def _find_reference_causes(breaks: Breaks) -> Iterator[Finding]:
    """Find leading zeros, or a prefix on one side, without which the missing rows of the two sides would agree.

    source key   target key   cause
    A007         A7           leading_zeros
    INV42        BANKINV42    reference_prefix: BANK, on the target
    INV0042      42           reference_prefix: INV and leading zeros, on the source
    """
    if not breaks.are_many(min(breaks.missing_rows)):
        return
    tables, rows = breaks.tables, _sample_missing_rows(breaks)
    without_zeros = {side: _strip_zeros(rows[side]) for side in SIDES}

    count, opening = _scale_up(breaks, _count_pairs(without_zeros["source"], without_zeros["target"]))
    if breaks.are_many(count):
        settings = [_format_reference(tables, side, strip_zeros=True) for side in SIDES if _has_zeros(rows[side])]
        message = f"{opening} leading zeros in the reference."
        yield Finding(cause="leading_zeros", count=count, message=message, setting="; ".join(settings))

    for side, other in OTHER_SIDE.items():
        prefix = _guess_prefix(rows[side], without_zeros[other])
        if not prefix:
            continue
        cut = rows[side].filter(col("key").str.starts_with(prefix)).with_columns(col("key").str.slice(len(prefix)))
        pairs_as_cut = _count_pairs(cut, rows[other])
        pairs_without_zeros = _count_pairs(_strip_zeros(cut), without_zeros[other])
        count, opening = _scale_up(breaks, max(pairs_as_cut, pairs_without_zeros))
        if not breaks.are_many(count):
            continue
        zeros_differ = pairs_without_zeros > pairs_as_cut
        settings = [_format_reference(tables, side, prefix=prefix, strip_zeros=zeros_differ)]
        if zeros_differ and _has_zeros(rows[other]):
            settings.append(_format_reference(tables, other, strip_zeros=True))
        also = " and leading zeros" if zeros_differ else ""
        message = f"{opening} the prefix {prefix!r}{also} on the {side}'s reference."
        yield Finding(cause="reference_prefix", count=count, message=message, setting="; ".join(settings))


def _sample_missing_rows(breaks: Breaks) -> dict[Side, pl.DataFrame]:
    """Read each side's missing rows. A sample is drawn by what neither cause touches, so partners stay together."""
    rows = breaks.select(["type", "row", "key", "amount", "currency", *breaks.tables.by])
    count = max(breaks.missing_rows)
    if count > MAX_REFERENCE_ROWS:
        hashed = col("amount").to_physical().cast(pl.Int64).hash() ^ col("key").str.tail(3).hash()
        rows = rows.filter(hashed < 2**64 * MAX_REFERENCE_ROWS // count)
    sample = rows.filter(col("type").is_in(list(_MISSING_TYPE.values())), col("key").is_not_null()).collect()
    return {side: sample.filter(type=name).drop("type") for side, name in _MISSING_TYPE.items()}


def _scale_up(breaks: Breaks, pairs_in_sample: int) -> tuple[int, str]:
    """Return the pairs among all missing rows, and the opening of a message that says whether that is an estimate."""
    count, about = pairs_in_sample, ""
    if max(breaks.missing_rows) > MAX_REFERENCE_ROWS:
        estimate = pairs_in_sample * max(breaks.missing_rows) / MAX_REFERENCE_ROWS
        to_two_digits = int(float(f"{estimate:.2g}"))
        count, about = min(to_two_digits, *breaks.missing_rows), "About "
    return count, f"{about}{count:,} pairs of missing rows agree but for"


def _strip_zeros(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(col("key").str.replace(_LEADING_ZEROS, "${1}${2}"))


def _has_zeros(rows: pl.DataFrame) -> bool:
    return rows["key"].str.contains(_LEADING_ZEROS).any()


def _keep_partnered(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """Keep those of our rows whose key, amount, currency and scope one of their rows has too."""
    return ours.join(theirs, on=theirs.drop("row").columns, how="semi", nulls_equal=True)


def _count_pairs(ours: pl.DataFrame, theirs: pl.DataFrame) -> int:
    return _keep_partnered(ours, theirs).height


def _guess_prefix(ours: pl.DataFrame, theirs: pl.DataFrame) -> str:
    """Cut a sample of our keys at every length, and return the prefix whose removal finds the most partners."""
    key, length, prefix = col("key"), col("recon_length"), col("recon_prefix")
    sample = sample_rows(ours.lazy(), 5 * ours.height)  # Each row is tried many times, so a fifth of the usual will do.
    lengths = pl.LazyFrame({"recon_length": range(1, MAX_PREFIX_CHARACTERS + 1)})
    cuts = sample.join(lengths, how="cross").filter(length < key.str.len_chars())
    cuts = cuts.with_columns(key.str.slice(length), recon_prefix=key.str.head(length))
    partnered = _keep_partnered(_strip_zeros(cuts.collect()), theirs)
    counts = partnered.filter(prefix.str.contains("[^0]")).group_by(prefix).len()
    best = counts.sort("len", prefix, descending=[True, False])
    return best["recon_prefix"][0] if best.height else ""


def _format_reference(tables: Tables, side: Side, *, prefix: str = "", strip_zeros: bool) -> str:
    """Write the setting that takes a prefix, leading zeros or both off a side's references."""
    feed = tables.feed(side)
    column = (feed.reference or "").replace('"', '""')
    sql = f'CAST("{column}" AS TEXT)' if column else "<your expression>"
    if prefix:
        # The prefix is the key's. In the reference it may have any case, and separators between its characters.
        gap, flags = (r"[\s/-]*", "(?i)") if feed.normalize else ("", "")
        pattern = f"{flags}^{gap}{gap.join(map(re.escape, prefix))}{gap}".replace("'", "''")
        sql = f"regexp_replace({sql}, '{pattern}', '')"
    if strip_zeros:
        sql = rf"regexp_replace({sql}, '{_LEADING_ZEROS}', '\1\2')"
    return f"[{side}] reference = {format_toml({'sql': sql})}"
