"""What the searches for causes share: the breaks that they look at, and the findings that they give."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import polars as pl
from polars import col

from recon import tuning
from recon.display import format_toml
from recon.matching.presets import DEFAULT_RULES
from recon.results.tables import Tables
from recon.schema import VALID

MIN_BREAKS = 5
SAMPLE_ROWS = 1000
RECENT_DAYS = 7
# Any books have a few fees and late payments. A cause stands out when it reaches either of these fractions.
_MIN_FRACTION_OF_EXCEPTIONS = 0.4
_MIN_FRACTION_OF_VALID_ROWS = 0.02


class Finding(TypedDict):
    """A cause that many breaks share, and the setting that mends it."""

    cause: str
    count: int  # This counts pairs of rows. For an absent day, it counts the rows left without a partner.
    message: str
    setting: str | None  # It is written as in a job file, and is None where the data must change instead.


@dataclass(frozen=True)
class Breaks:
    """The unmatched rows that a search looks at, with the counts that it judges them by."""

    tables: Tables
    recent: pl.LazyFrame | None  # A store's open and pending rows of the last few days, instead of all open rows.
    rows_by_type: Counter[str]
    matched_rows: int
    valid_rows: int

    @classmethod
    def all_open(cls, tables: Tables) -> "Breaks":
        totals = tables.totals
        return cls(tables, None, Counter(totals.rows_by_type()), totals.rows("matched"), totals.rows(*VALID))

    def narrow_to_recent(self) -> "Breaks":
        rows = self.tables.newest_undecided(tuning.DIAGNOSE_ALL_OPEN_UP_TO_ROWS)
        recent = rows.filter(col("first_seen") >= pl.lit(self.tables.as_of) - pl.duration(days=RECENT_DAYS))
        by_type = recent.group_by("type").len().collect()
        return Breaks(self.tables, recent, Counter(dict(by_type.rows())), self.matched_rows, self.valid_rows)

    def select(self, columns: Sequence[str]) -> pl.LazyFrame:
        return self.tables.exceptions(columns) if self.recent is None else self.recent.select(columns)

    def of_type(self, name: str, columns: Sequence[str]) -> pl.LazyFrame:
        return self.select(["type", *columns]).filter(col("type") == name)

    @property
    def missing_rows(self) -> tuple[int, int]:
        """Count the rows of the source, and those of the target, whose partner is missing."""
        return self.rows_by_type["missing_in_target"], self.rows_by_type["missing_in_source"]

    def are_many(self, pairs: float) -> bool:
        """Say whether so many pairs of rows stand out in these books, even if chance gave some of them.

        Among 1,000 exceptions in 10,000 valid rows, 2% of the rows is the lower bar, and is 100 pairs. Chance is
        allowed 1.5 standard deviations, so it takes 117.
        """
        beyond_chance = pairs - 1.5 * math.sqrt(pairs)
        rows_needed = min(
            _MIN_FRACTION_OF_EXCEPTIONS * self.rows_by_type.total(), _MIN_FRACTION_OF_VALID_ROWS * self.valid_rows
        )
        return pairs >= MIN_BREAKS and beyond_chance >= rows_needed / 2


def sample_rows(rows: pl.LazyFrame, count: int) -> pl.LazyFrame:
    """Keep about `SAMPLE_ROWS` of `count` rows. Hashing, unlike a stride, cannot fall in step with a pattern."""
    return rows if count <= SAMPLE_ROWS else rows.filter(col("row").hash() < 2**64 * SAMPLE_ROWS // count)


def rules_in_use(tables: Tables) -> Sequence[Mapping[str, Any]]:
    """Return the run's rules as the tables of a job file, or none if its files no longer say."""
    return tables.config.rules if tables.config else []


def format_pair_rule(tables: Tables, name: str, options: Mapping[str, object]) -> str:
    """Write a further pair rule as a setting. Unless `options` give `days`, it takes the last pair rule's window."""
    rules = rules_in_use(tables)
    window: dict[str, object] = {}
    if "days" not in options:
        plain_pairs = [rule for rule in rules if rule["kind"] == "pair" and "on" not in rule]
        last = plain_pairs[-1] if plain_pairs else {"days": 3}
        window = {option: last[option] for option in ("days", "calendar") if option in last}

    names_in_use = {rule.get("name") for rule in rules}
    free_name, number = name, 1
    while free_name in names_in_use:
        number += 1
        free_name = f"{name}_{number}"

    rule = {"kind": "pair", "name": free_name, **window, **options}
    return "[[rules]] " + ", ".join(f"{option} = {format_toml(value)}" for option, value in rule.items())


def say_where_rule_goes(tables: Tables) -> str:
    """Tell the reader where to add a rule. A job's own rules replace the defaults, so it must not stand alone."""
    rules = rules_in_use(tables)
    if [rule["name"] for rule in rules] == [rule.name for rule in DEFAULT_RULES]:
        return 'Add this rule, after one of kind = "default".'
    links = [rule["name"] for rule in rules if rule.get("link")]
    if links:
        return f"Add this rule ahead of the linking rule {links[0]!r}, or of the preset that has it."
    return "Add this rule after those in use."
