"""Causes of rows missing on both sides: a prefix, or leading zeros, on one side's references."""

import json
import re
from collections.abc import Iterator

import polars as pl
from polars import col

from recon.reports.diagnosis.breaks import Breaks, Finding, sampled
from recon.reports.subjects import Subject
from recon.schema import SIDES, Side

_LONGEST_PREFIX = 24
_MOST_ROWS = 20_000  # On a side. Beyond this, a sample stands for all, and the count is an estimate.
_ZEROS, _WITHOUT_ZEROS = r"^(\D*)0+(\d)", "${1}${2}"  # Those of the first number in a reference.


def reference_causes(breaks: Breaks) -> Iterator[Finding]:
    missing = [breaks.rows["missing_in_target"], breaks.rows["missing_in_source"]]
    if not breaks.are_many(min(missing)):
        return
    rows = _missing_rows(breaks, max(missing))
    weight = max(max(missing) / _MOST_ROWS, 1)
    by_side = dict(zip(SIDES, rows, strict=True))

    def found(pairs: int) -> tuple[int, str]:
        count = pairs if weight == 1 else min(int(float(f"{pairs * weight:.2g}")), *missing)
        return count, f"{'' if weight == 1 else 'About '}{count:,} pairs of missing rows agree but for"

    bare = {side: frame.with_columns(_without_zeros(col("key"))) for side, frame in by_side.items()}
    count, start = found(_pairs(*bare.values()))
    if breaks.are_many(count):
        setting = "; ".join(_setting(breaks.subject, side, "", True) for side in SIDES if _has_zeros(by_side[side]))
        message = f"{start} leading zeros in the reference."
        yield Finding(cause="leading_zeros", count=count, message=message, setting=setting)
    for side, other in (SIDES, SIDES[::-1]):
        if not (prefix := _likeliest_prefix(by_side[side], bare[other])):
            continue
        cut = by_side[side].filter(col("key").str.starts_with(prefix)).with_columns(col("key").str.slice(len(prefix)))
        as_cut = _pairs(cut, by_side[other])
        as_bare = _pairs(cut.with_columns(_without_zeros(col("key"))), bare[other])
        count, start = found(max(as_cut, as_bare))
        if breaks.are_many(count):
            zeros = as_bare > as_cut
            settings = [_setting(breaks.subject, side, prefix, zeros)]
            settings += [_setting(breaks.subject, other, "", True)] * (zeros and _has_zeros(by_side[other]))
            message = f"{start} the prefix {prefix!r}{' and leading zeros' * zeros} on the {side}'s reference."
            yield Finding(cause="reference_prefix", count=count, message=message, setting="; ".join(settings))


def _missing_rows(breaks: Breaks, most: int) -> list[pl.DataFrame]:
    """Each side's missing rows. A sample is drawn by what neither cause touches, so partners are in it together."""
    rows = breaks.table(["type", "row", "key", "amount", "currency", *breaks.subject.by])
    rows = rows.rename({name: f"by {n}" for n, name in enumerate(breaks.subject.by)})  # Clear of the names used here.
    if most > _MOST_ROWS:
        lot = col("amount").to_physical().cast(pl.Int64).hash() ^ col("key").str.tail(3).hash()
        rows = rows.filter(lot < 2**64 * _MOST_ROWS // most)
    types = ["missing_in_target", "missing_in_source"]
    drawn = rows.filter(col("type").is_in(types), col("key").is_not_null()).collect()
    return [drawn.filter(col("type") == name).drop("type") for name in types]


def _without_zeros(key: pl.Expr) -> pl.Expr:
    return key.str.replace(_ZEROS, _WITHOUT_ZEROS)


def _has_zeros(rows: pl.DataFrame) -> bool:
    return rows["key"].str.contains(_ZEROS).any()


def _partnered(ours: pl.LazyFrame, theirs: pl.DataFrame) -> pl.LazyFrame:
    return ours.join(theirs.lazy(), on=theirs.drop("row").columns, how="semi", nulls_equal=True)


def _pairs(ours: pl.DataFrame, theirs: pl.DataFrame) -> int:
    return _partnered(ours.lazy(), theirs).select(pl.len()).collect().item()


def _likeliest_prefix(ours: pl.DataFrame, theirs: pl.DataFrame) -> str:
    """Cuts a sample of keys at every length, and sees which cut finds partners most often."""
    cuts = pl.LazyFrame({"cut": range(1, _LONGEST_PREFIX + 1)})
    rows = sampled(ours.lazy(), 5 * ours.height).join(cuts, how="cross").filter(col("cut") < col("key").str.len_chars())
    rows = rows.with_columns(_without_zeros(col("key").str.slice(col("cut"))), prefix=col("key").str.head(col("cut")))
    prefixes = _partnered(rows, theirs).filter(col("prefix").str.contains("[^0]")).group_by("prefix").len()
    best = prefixes.sort("len", "prefix", descending=[True, False]).head(1).collect()
    return best["prefix"][0] if best.height else ""


def _setting(subject: Subject, side: Side, prefix: str, zeros: bool) -> str:
    feed = subject.feed(side)
    column = (feed.reference or "").replace('"', '""')
    sql = f'CAST("{column}" AS TEXT)' if column else "<your expression>"
    if prefix:
        # The prefix is the key's. In the reference it may have any case, and separators between its characters.
        gap, flags = (r"[\s/-]*", "(?i)") if feed.normalize else ("", "")
        pattern = f"{flags}^{gap}{gap.join(map(re.escape, prefix))}{gap}".replace("'", "''")
        sql = f"regexp_replace({sql}, '{pattern}', '')"
    if zeros:
        sql = rf"regexp_replace({sql}, '{_ZEROS}', '\1\2')"
    return f"[{side}] reference = {{ sql = {json.dumps(sql, ensure_ascii=False)} }}"
