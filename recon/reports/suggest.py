"""Suggests partners for the open rows, from the model that the narrative rules use."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from polars import col

from recon.batch.batch import Batch
from recon.batch.row_arrays import EngineInput, RowArrays
from recon.errors import ReconError
from recon.matching.narrative.books import Books
from recon.matching.narrative.compare import Name, Number
from recon.matching.narrative.habits import Expectations
from recon.matching.narrative.model import Model
from recon.results.tables import Tables
from recon.schema import CURRENCY, SIDES, WEIGHTS, as_money

MAX_TOP = 20
_MIN_PLAUSIBLE_SCORE = 0.1
_SHARE_IN_UNFOUND_GROUPS = 0.02

_NUMBER_REASONS = {
    Number.SAME: "same number",
    Number.SAME_SHORT: "same number",
    Number.SLIP: "same number but for a slip",
    Number.NEXT: "neighbouring numbers",
    Number.OTHER: "different numbers",
}
_NAME_REASONS = {
    Name.SAME: "same name",
    Name.PARTLY: "similar name",
    Name.WEAK: "a word in common",
    Name.OTHERS: "different parties",
    Name.STRANGERS: "no name in common",
}
_SCORED = {"own": pl.Int64, "other": pl.Int64, "score": pl.Float64, "rank": pl.UInt32, "reasons": pl.String}


def suggest(tables: Tables, top: int) -> pl.DataFrame:
    """List the likeliest partners of each row that could still be matched."""
    if isinstance(top, bool) or not isinstance(top, int | np.integer) or not 1 <= top <= MAX_TOP:
        raise ReconError(f"top must be a whole number from 1 to {MAX_TOP}, not {top!r}.")
    rows = tables.undecided(list_columns(tables)).sort("side", "row").collect()
    best = rank_partners(tables, rows).filter(col("rank") <= top)
    own, other = rows.select("side", "id", "case_id")[best["own"]], rows["id"].gather(best["other"])
    return own.with_columns(other.alias("candidate_id"), best["rank"].cast(pl.Int32), best["score"], best["reasons"])


def is_plausible() -> pl.Expr:
    """Mark the ranked pairs that are worth putting before a person who has not asked for suggestions."""
    return (pl.sum_horizontal(WEIGHTS) > 0) | (col("score") >= _MIN_PLAUSIBLE_SCORE)


def list_columns(tables: Tables) -> list[str]:
    """Return the columns of the exceptions that `rank_partners` needs."""
    own = ["side", "id", "row", "reference", "key", "date", "amount", "currency", "case_id"]
    return list(dict.fromkeys([*own, *tables.by, *tables.description_column]))


def rank_partners(tables: Tables, rows: pl.DataFrame) -> pl.DataFrame:
    """Score the pairs among open rows, which come in order of side. Each pair is listed from both its rows.

    `own` and `other` are indexes in `rows`. The columns after `rank`, `score` and `reasons` are the weights.
    """
    if rows["side"].n_unique() < 2:
        return pl.DataFrame(schema=_SCORED | dict.fromkeys(WEIGHTS, pl.Float64))
    pairs = _score_pairs(_fit_model(tables, rows))
    views = [
        pairs.with_columns(own=own, other=other, reasons=_list_reasons(sign, tables.scale))
        for own, other, sign in (("source", "target", 1), ("target", "source", -1))
    ]
    ranked = pl.concat(views).sort("own", "probability", "weight", descending=[False, True, True], maintain_order=True)
    rank = pl.int_range(1, pl.len() + 1).over("own")
    return ranked.select(
        "own", "other", col("probability").round(4).alias("score"), rank.alias("rank"), "reasons", *WEIGHTS
    )


def _fit_model(tables: Tables, rows: pl.DataFrame) -> Model:
    by = {name: rows.schema[name] for name in tables.by}
    rows = rows.with_columns(col("amount").to_physical().cast(pl.Int64), col("currency").cast(CURRENCY))
    sides: Sequence[pl.DataFrame] = [rows.filter(side=side) for side in SIDES]
    arrays = RowArrays(EngineInput(sides), by, tables.scale, "auto")
    books = Books.read(Batch(arrays, np.arange(rows.height), np.ones(rows.height, bool)))
    return Model.fit(books, Expectations(), tables.learnt.tally if tables.learnt else None, keep_all=True)


def _score_pairs(model: Model) -> pl.DataFrame:
    """Give each pair the probability that it is in any true proposal, and the evidence of the likeliest of those."""
    books, proposals, weights = model.books, model.contested.proposals, model.contested.weights
    pairs = proposals.pairs
    by_text = model.habits.weigh_pairs(books, pairs, np.zeros(len(pairs)), is_member=True)
    of_proposal = {
        "probability": model.contested.outcome.probability,
        "weight": weights.decisive,
        "size": proposals.size,
        "source_total": proposals.source_total,
        "target_total": proposals.target_total,
        **dict(zip(WEIGHTS, (weights.number, weights.name, weights.date, weights.amount), strict=True)),
    }
    listed = pl.DataFrame(
        {
            "source": books.position.take(pairs.source).astype(np.int64),
            "target": books.position.take(pairs.target).astype(np.int64),
            "number": pairs.number,
            "name": pairs.name,
            "text_odds": np.exp2(np.sum(by_text, axis=0)) / model.habits.count_alone(books, pairs.source),
            "lag": books.day.take(pairs.target) - books.day.take(pairs.source),
            **{name: proposals.spread(values) for name, values in of_proposal.items()},
        }
    )
    return (
        listed.sort("probability", "weight", descending=True, maintain_order=True)
        .with_columns(col("probability").sum().over("source", "target").clip(0, 1), col(WEIGHTS).round(1))
        .unique(["source", "target"], keep="first", maintain_order=True)
        .pipe(_add_unfound_groups)
    )


def _add_unfound_groups(pairs: pl.DataFrame) -> pl.DataFrame:
    """Rows that nothing explains may be in a group that was not found. Only their text and days can say with which."""
    probability = col("probability")
    unexplained = [(1 - probability.sum().over(side)).clip(0, 1) for side in SIDES]
    pairs = pairs.with_columns(unexplained=unexplained[0] * unexplained[1])
    pairs = pairs.with_columns(odds=_SHARE_IN_UNFOUND_GROUPS * col("text_odds") * col("unexplained"))
    rivals = pl.max_horizontal(col("odds").sum().over(side) for side in SIDES)
    return pairs.with_columns(probability + col("unexplained") * col("odds") / (1 + 2 * rivals))  # At most a half.


def _list_reasons(sign: int, scale: int) -> pl.Expr:
    """Say how the other row stands to the own one. `sign` is 1 where the own one is the source, and else -1."""
    source, target = col("source_total").cast(pl.Int128), col("target_total").cast(pl.Int128)
    gap, days = (target - source) * sign, col("lag") * sign
    money = as_money(gap.abs(), scale).cast(pl.String).str.replace(r"(\.\d\d\d*?)0+$", "${1}")
    amount = (
        pl.when(col("size") > 1)
        .then(
            pl.format("one of a group of {} rows that ", col("size") + 1)
            + pl.when(gap == 0).then(pl.lit("balances")).otherwise(pl.format("is {} out", money))
        )
        .when(gap == 0)
        .then(pl.lit("same amount"))
        .when(source + target == 0)
        .then(pl.lit("opposite sign"))
        .otherwise(pl.format("amount {}{}", pl.when(gap > 0).then(pl.lit("+")).otherwise(pl.lit("-")), money))
    )
    unit = pl.when(days.abs() == 1).then(pl.lit("day")).otherwise(pl.lit("days"))
    direction = pl.when(days > 0).then(pl.lit("later")).otherwise(pl.lit("earlier"))
    day = pl.when(days == 0).then(pl.lit("same day")).otherwise(pl.format("{} {} {}", days.abs(), unit, direction))
    number, name = (
        col(column).replace_strict({int(level): text for level, text in reasons.items()}, default=None)
        for column, reasons in (("number", _NUMBER_REASONS), ("name", _NAME_REASONS))
    )
    return pl.concat_str(number, name, amount, day, separator="; ", ignore_nulls=True)
