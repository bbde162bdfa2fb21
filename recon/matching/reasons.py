"""Phrases that several rules give for not matching."""

import itertools
from collections.abc import Callable

import polars as pl

from recon.matching.rule import Rule

NO_OTHER_SIDE = "no row on the other side"
_MOST_ROWS_TRIED = 12


def why_keys_differ(rule: Rule, *sides: pl.DataFrame) -> str | None:
    if not rule.is_keyed or not all("key" in side.columns for side in sides):
        return None
    keys = pl.concat([side["key"] for side in sides])
    return "no reference to match on" if keys.has_nulls() else "references differ" if keys.n_unique() > 1 else None


def otherwise(rule: Rule, reason: str) -> str:
    """When dates and amounts fit, what is left; the tables do not show a rule's own keys."""
    return f"{', '.join(map(str, rule.keys))} differs, or {reason}" if rule.keys else reason


def for_closest_pair(
    sources: pl.DataFrame, targets: pl.DataFrame, faults: Callable[[pl.DataFrame, pl.DataFrame], list[str | None]]
) -> str | None:
    """The faults of the pair that has the fewest."""
    pairs = itertools.product(_likeliest(sources, targets), _likeliest(targets, sources))
    found = sorted(([fault for fault in faults(*pair) if fault] for pair in pairs), key=len)
    return "; ".join(found[0]) if found else NO_OTHER_SIDE


def _likeliest(rows: pl.DataFrame, others: pl.DataFrame) -> list[pl.DataFrame]:
    """A few rows, one to a frame: first those whose amount the other side has."""
    is_unlike = ~pl.col("amount").is_in(others["amount"].implode())
    return list(rows.sort(is_unlike, maintain_order=True).head(_MOST_ROWS_TRIED).iter_slices(1))
