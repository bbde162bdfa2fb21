"""Chooses each side's columns, then tries the choice on the files."""

import contextlib
import itertools
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.feeds.reader import Reader
from recon.jobs.proposal.sample import Sample
from recon.references import make_keys
from recon.schema import SIDES

_ROWS_TRIED = 200_000
_MOST_COLUMNS_COMPARED = 20
_SHARE_WITHOUT_KEYS = 0.1


@dataclass
class Proposal:
    """For one side."""

    sample: Sample
    options: dict[str, Any] = field(default_factory=dict)  # Of its Feed.
    doubts: dict[str, str] = field(default_factory=dict)  # By option; one that is not among the options is left open.
    remarks: list[str] = field(default_factory=list)

    def choose(self, option: str, candidates: list[str], doubt: str = "") -> None:
        self.options[option] = candidates[0]
        if doubt or len(candidates) > 1:
            others = f"It could also be {' or '.join(map(repr, candidates[1:4]))}." if len(candidates) > 1 else ""
            self.doubts[option] = f"{doubt} {others}".strip()

    def unused(self) -> list[str]:
        return [name for name in self.sample.columns if name not in self.options.values()]


def propose(source: str, target: str) -> list[Proposal]:
    sides = [Proposal(Sample(path)) for path in (source, target)]
    for side in sides:
        if not side.sample.has_header:
            side.options["has_header"] = False
        _date(side)
        _amount(side)
    _currencies(sides)
    _references(sides)
    for side in sides:
        _labels(side)
    rows = [_tried(side, name) for side, name in zip(sides, SIDES, strict=True)]
    if rows[0] is not None and rows[1] is not None:
        _compare_amounts(sides, rows[0], rows[1])
    return sides


def _date(side: Proposal) -> None:
    dates = side.sample.dates()
    if dates:
        side.choose("date", list(dict.fromkeys(side.sample.named("date", dates) + dates)))
    else:
        side.doubts["date"] = "No column looks like dates."


def _amount(side: Proposal) -> None:
    sample = side.sample
    numbers = [name for name in sample.numbers() if name in side.unused() and name not in sample.dates()]
    numbers = [name for name in numbers if not sample.named("balance", [name]) or sample.named("amount", [name])]
    debits, credits = (sample.named(option, numbers) for option in ("debit", "credit"))
    debits, credits = [name for name in debits if name not in credits], [name for name in credits if name not in debits]
    filled = [name for name in numbers if len(sample.values(name)) or sample.rows.is_empty()]
    with_decimals = [name for name in filled if sample.share(name, r"[.,][0-9]{1,4}\D*$") > 0]
    apart = [
        pair
        for pair in itertools.pairwise(with_decimals)
        if (sample.is_nonzero(pair[0]) ^ sample.is_nonzero(pair[1])).sum() > 0.8 * len(sample.is_nonzero(pair[0]))
    ]
    if debits and credits:
        side.choose("debit", debits)
        side.choose("credit", credits)
        return
    if named := sample.named("amount", filled):
        side.choose("amount", named)
    elif apart:
        for option, name in zip(("debit", "credit"), apart[0], strict=True):
            side.choose(option, [name], "Each row fills one of two columns; check which is money out.")
        return
    elif filled:
        side.choose("amount", with_decimals or filled, "Chosen by its values alone.")
    else:
        side.doubts["amount"] = "No column looks like amounts."
        return
    amount = side.options["amount"]
    if amount not in with_decimals and any(word in amount.lower() for word in ("cent", "minor", "pence")):
        side.options["minor_digits"] = 2
        side.doubts["minor_digits"] = "The name says cents. Use 0 for yen, and 3 for dinars."
    if (directions := sample.directions()) and not sample.share(amount, r"[-(]|CR|DR"):
        side.choose("direction", directions)
    elif directions:
        side.doubts["direction"] = f"Some amounts have signs. If those mark only refunds, name {directions[0]!r} here."


def _currencies(sides: list[Proposal]) -> None:
    found = [side.sample.currencies() for side in sides]
    codes = {
        code.upper()
        for side, names in zip(sides, found, strict=True)
        for name in names[:1]
        for code in side.sample.values(name).unique()
    }
    for side, names in zip(sides, found, strict=True):
        if names and (all(found) or len(codes) == 1):
            side.choose("currency", names)
        elif len(codes) == 1:
            side.options["currency_code"] = min(codes)
            side.doubts["currency_code"] = "This file names no currency; the other has only this one."
        elif names:
            side.choose("currency", names)
        elif codes:
            side.doubts["currency_code"] = f"This file names no currency; the other has {', '.join(sorted(codes)[:8])}."
        else:
            side.options["currency"] = None


def _references(sides: list[Proposal]) -> None:
    """The two columns that share the most values. Running numbers share many by chance, so names count too."""
    keys: list[dict[str, pl.Series]] = []
    for side in sides:
        sample = side.sample
        names = [
            name
            for name in side.unused()
            if name not in sample.dates() and not sample.share(name, r"^\W*\d[\d,.]*[.,]\d+$")
        ]
        names = list(dict.fromkeys(sample.named("reference", names) + names))[:_MOST_COLUMNS_COMPARED]
        columns = {
            name: make_keys(sample.rows[name].cast(pl.String), True, Feed.placeholders).drop_nulls().unique()
            for name in names
        }
        keys.append({name: key for name, key in columns.items() if len(key) * 10 > sample.rows.height})
    scores = {}
    for pair in itertools.product(*keys):
        ours, theirs = keys[0][pair[0]], keys[1][pair[1]]
        shared = int(ours.is_in(theirs.implode()).sum())
        hints = sum(bool(side.sample.named("reference", [name])) for side, name in zip(sides, pair, strict=True))
        is_counter = all(side.sample.share(name, "^[0-9]{1,7}$") == 1 for side, name in zip(sides, pair, strict=True))
        if shared and (hints or sides[0].sample.share(pair[0], "[0-9]") > 0.5):
            share = shared / min(side.sample.rows.height for side in sides)
            scores[pair] = (share * (1 + hints) * (0.05 if is_counter and not hints else 1), shared)
    named = [
        side.sample.named("reference", list(columns) or side.unused())
        for side, columns in zip(sides, keys, strict=True)
    ]
    if scores:
        best = max(scores, key=scores.__getitem__)
        score, shared = scores[best]
        for side, name in zip(sides, best, strict=True):
            side.choose("reference", [name], "" if score > 0.3 else "Few of its values are in the other file too.")
        sides[1].remarks.append(f"{shared:,} references are in both files.")
    elif all(named):
        for side, names in zip(sides, named, strict=True):
            side.choose("reference", names, "Chosen by name: the files share none of its values.")
    else:
        for side in sides:
            side.options["reference"] = None
            side.doubts["reference"] = "The files share no column of references."


def _labels(side: Proposal) -> None:
    sample = side.sample
    ids = [name for name in sample.named("id", side.unused()) if sample.values(name).is_unique().all()]
    if ids := [name for name in ids if sample.is_mostly_filled(name)]:
        side.choose("id", ids[:1])
    wordy = sorted(
        side.unused(), key=lambda name: -sample.share(name, r"\p{L}{2} +\p{L}") * sample.values(name).n_unique()
    )
    wordy = [name for name in wordy if sample.share(name, r"\p{L}{2}")]
    if texts := sample.named("description", wordy) or [name for name in wordy if sample.share(name, " ") > 0.3]:
        side.choose("description", texts[:1])


def _tried(side: Proposal, name: str) -> pl.DataFrame | None:
    """The first accepted rows, if the proposal can read any."""
    if "date" not in side.options or not {"amount", "debit"} & side.options.keys():
        return None
    try:
        with contextlib.closing(
            Reader(Feed(side.sample.path, **side.options), name, 4, {}).batches(_ROWS_TRIED)
        ) as batches:
            reading = next(batches, None)
    except ReconError as error:
        open_options = ("date_format", "decimal_mark", "debit_sign", "credit_sign", "unmarked", "encoding", "sheet")
        side.doubts[next((option for option in open_options if f"{option} " in str(error)), "")] = str(error)
        return None
    if reading is None:
        return None
    used = "; ".join(
        f"{key.replace('_', ' ')} {' or '.join(map(repr, values))}"
        for key, values in reading.details["conventions"].items()
    )
    side.remarks.append(f"Read {reading.rows:,} rows as a trial" + (f", with {used}." if used else "."))
    if reading.rejected.height:
        first = reading.rejected.row(0, named=True)
        cell = "a blank cell" if first["value"] is None else repr(first["value"])
        side.doubts[""] = f"{reading.rejected.height:,} row(s) would be rejected, as for {cell}: {first['reason']}."
    return reading.accepted


def _compare_amounts(sides: list[Proposal], source: pl.DataFrame, target: pl.DataFrame) -> None:
    """Rows with one reference should have one amount. If they differ by a sign or by a hundred, say so."""
    ours, theirs = (
        rows.select("key", pl.col("amount").cast(pl.Float64)).unique("key", keep="none") for rows in (source, target)
    )
    ratios = ours.join(theirs, on="key").select(pl.col("amount") / pl.col("amount_right")).to_series()
    if (ratios < 0).sum() > 0.8 * len(ratios):
        # A ledger debits its bank account with the money that comes in, which a statement calls a credit.
        flipped = sides[0] if {"debit", "direction"} & sides[0].options.keys() else sides[1]
        flipped.options["sign"] = -1
        flipped.doubts["sign"] = "Most rows with the same reference have opposite signs in the two files."
    if any(_SHARE_WITHOUT_KEYS * rows.height < rows["key"].null_count() < rows.height for rows in (source, target)):
        sides[1].remarks.append('Many rows have no reference. To match those too, put rules = "narrative" at the top.')
    for side, ratio in zip(sides, (100, 0.01), strict=True):
        if ((ratios.abs() / ratio - 1).abs() < 1e-9).sum() > 0.5 * len(ratios) and "minor_digits" not in side.options:
            side.options["minor_digits"] = 2
            side.doubts["minor_digits"] = "Most amounts are a hundred times those of the other file."
