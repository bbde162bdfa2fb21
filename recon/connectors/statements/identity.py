"""Gives each entry its id, and finds the entries that other reports repeat or cancel.

An id is made of nothing but the entry, so it is the same in an intraday report, in the statement and in a download that
overlaps another. Banks repeat their references, on other days and for the fee of a payment, so more goes into it:

    DE89370400440532013000:2026-03-02:-12.5EUR:1:B7731
    account                day        amount   | the bank's reference, or a digest
                                               which of the entries that agree in all the rest it is

Equal entries are numbered within their **series**: statements that follow one another, so that none repeats another.
Two equal fees on a statement's two pages are 1 and 2. The intraday report that showed the first is a series of its own,
so there that fee is 1 again.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import polars as pl
from polars import col

from recon.connectors.statements.collect import Collection
from recon.connectors.statements.model import Statement

_SAME_ENTRY = ("account_key", "mark_day", "whole", "currency", "mark")
_SAME_MONEY = ("account_key", "date", "whole", "currency")
# Of the versions of an entry, the one that comes first in this descending order is read.
_PREFERENCE = ("is_split", "is_final", "equals", "file")
_COMPARED = (*_SAME_ENTRY, "date", "entry", "statement", "file", "line", "is_split", "is_final")
_EVIDENCE = ("reference", "has_bank_reference")


def make_ids() -> pl.Expr:
    """The first part of a split batch takes the batch's id, so that in a store it replaces the whole."""
    amount = col("whole").cast(pl.String).str.strip_chars_end("0").str.strip_suffix(".")
    part = pl.when(col("part") > 1).then(pl.format("#part{}", "part")).otherwise(pl.lit(""))
    nth, currency = col("nth").fill_null(1), col("currency").fill_null("")
    return pl.format("{}:{}:{}{}:{}:{}{}", "account_key", "mark_day", amount, currency, nth, "mark", part)


class Judged:
    """A collection whose entries have been compared with one another."""

    def __init__(self, collection: Collection) -> None:
        self.collection, self._verdicts = collection, _compare_entries(collection).sort("entry")

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Yield the collection's blocks, with each entry's `nth` and `why_skipped`."""
        for block in self.collection.blocks():
            theirs = self._verdicts.filter(col("entry").is_between(block["entry"][0], block["entry"][-1]))
            yield block.join(theirs, on="entry", how="left", maintain_order="left")


def _compare_entries(collection: Collection) -> pl.DataFrame:
    """Return a line for each `entry` that is not simply the first of its kind.

    It has the entry's number among its equals, `nth`, or else `why_skipped`.
    """
    verdicts = [pl.DataFrame(schema={"entry": pl.Int64, "nth": pl.UInt32, "why_skipped": pl.String})]
    verdicts += _find_cancelled(collection)
    rivals = _find_rivals(collection)
    if rivals is not None:
        series = pl.Series(_number_series(collection.statements)).gather(rivals["statement"])
        rivals = rivals.with_columns(series=series).join(pl.concat(verdicts), on="entry", how="anti").sort("entry")
        verdicts.append(_choose_versions(rivals, collection.files))
    return pl.concat(verdicts)


def _find_rivals(collection: Collection) -> pl.DataFrame | None:
    """Return the entries that may have an equal. Hashes find them, so that the others need not be held in memory."""
    is_mixed = len({statement.is_final for statement in collection.statements if statement.booked.count}) > 1
    is_rival = pl.lit(False)
    for columns in (_SAME_ENTRY, _SAME_MONEY) if is_mixed else (_SAME_ENTRY,):
        digest = pl.struct(columns).hash()
        found = [block.select(digest.filter(col("part") == 1)).to_series().to_numpy() for block in collection.blocks()]
        hashes = np.sort(np.concatenate(found)) if found else np.zeros(0, np.uint64)
        if len(repeated := hashes[1:][hashes[1:] == hashes[:-1]]):
            is_rival |= digest.is_in(pl.Series(repeated).implode())
    if is_rival.meta.is_literal():
        return None
    return pl.concat(block.filter(is_rival, part=1).select(*_COMPARED, *_EVIDENCE) for block in collection.blocks())


def _choose_versions(entries: pl.DataFrame, files: Sequence[str]) -> pl.DataFrame:
    """Keep one version of each entry, and say of the others where that is.

    Versions are the entries with one id. But an intraday report may lack the bank's reference, have a provisional one,
    or word its text in another way. So what is left of the reports is then paired with what is left of the statements,
    by day and amount: first those with equal references, and then any that do not differ in both kinds of reference.
    """
    entries = entries.with_columns(
        nth=col("entry").cum_count().over(*_SAME_ENTRY, "series"), equals=pl.len().over(*_SAME_ENTRY, "series")
    ).sort(*_PREFERENCE, descending=True, maintain_order=True)
    versions = (*_SAME_ENTRY, "nth")
    entries = entries.with_columns(
        kept=col("entry").first().over(versions), is_lone=col("is_final").n_unique().over(versions) == 1
    )
    lone = entries.filter("is_lone", kept=col("entry"))
    alike = _pair_in_turn(lone.drop_nulls("reference"), "reference")
    others = _pair_in_turn(lone.join(alike, on="entry", how="anti"))
    is_fully_named = (col("has_bank_reference") & col("reference").is_not_null()).all().over("kept")
    paired = pl.concat([alike, others.filter(~is_fully_named)])
    entries = entries.with_columns(col("kept").replace(paired["entry"], paired["kept"]))

    names = pl.Series(files).gather(entries["file"])
    places = entries.select(kept="entry", place=pl.format("Read from {}, line {}", names, "line"))
    why_skipped = pl.when(col("kept") != col("entry")).then("place")
    return entries.join(places, on="kept").select("entry", "nth", why_skipped=why_skipped)


def _pair_in_turn(entries: pl.DataFrame, *further: str) -> pl.DataFrame:
    """Return the entries of reports and of statements that pair off, each with the one of its pair that is `kept`."""
    same = (*_SAME_MONEY, *further)
    entries = entries.with_columns(turn=col("entry").rank("ordinal").over(*same, "is_final"))
    return entries.with_columns(kept=col("entry").first().over(*same, "turn")).filter(pl.len().over("kept") == 2)


def find_copies(statements: Sequence[Statement], within_file: bool = False) -> set[Statement]:
    """Return the statements that say just what one before them says."""
    seen: set[Hashable] = set()
    copies = set()
    for it in statements:
        balances = [balance and (balance.stated, balance.date) for balance in (it.opening, it.closing)]
        key = (
            it.account_key,
            it.currency,
            it.is_final,
            it.number,
            it.page,
            *balances,
            it.booked.credits,
            it.booked.debits,
        )
        # Without a balance or a number, nothing shows that equal sums are more than chance.
        if (key, within_file and it.file) in seen and (it.number or it.opening or it.closing):
            copies.add(it)
        seen.add((key, within_file and it.file))
    return copies


def _number_series(statements: Sequence[Statement]) -> list[int]:
    """Return a label for each statement's series.

    A statement follows the one before it of its account in its file, unless either is an intraday report or it is a
    copy. Failing that, it follows the page before it in any file, or the statement with the number before its own that
    closes with its opening balance. No statement is followed by two.
    """
    parents = list(range(len(statements)))

    def find_first(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    copies, heads = find_copies(statements, within_file=True), []
    latest: dict[Hashable, int] = {}
    unfollowed = dict.fromkeys(range(len(statements)))
    for index, it in enumerate(statements):
        account = (it.file, it.account_key, it.currency) if it.is_final and it not in copies else index
        if account in latest:
            parents[index] = find_first(latest[account])
            del unfollowed[latest[account]]
        else:
            heads.append(index)
        latest[account] = index

    awaiting: dict[Hashable, set[int]] = defaultdict(set)
    for index in unfollowed:
        awaiting[_describe_next(statements[index])].add(index)
    for index in heads:
        if (start := _describe_start(statements[index])) and awaiting[start]:
            awaiting[start].remove(before := min(awaiting[start]))
            parents[find_first(index)] = find_first(before)
    return [find_first(index) for index in range(len(statements))]


def _describe_start(it: Statement) -> Hashable:
    """Return what `_describe_next` gives for the page or the statement before this one."""
    account = (it.account_key, it.currency, it.is_final)
    if (it.page or 1) > 1:
        return (*account, it.number, "page", it.page)
    if it.is_final and it.opening and it.number and it.number.isdecimal():
        return (*account, int(it.number[-18:]), "opening", it.opening.stated)
    return None


def _describe_next(it: Statement) -> Hashable:
    account = (it.account_key, it.currency, it.is_final)
    if it.page and not it.is_last_page:
        return (*account, it.number, "page", it.page + 1)
    if it.closing and it.number and it.number.isdecimal():
        return (*account, int(it.number[-18:]) + 1, "opening", it.closing.stated)
    return None


def find_replaced(statements: Sequence[Statement]) -> dict[Statement, Statement]:
    """Map each statement whose day a later one deletes or corrects to that one."""
    replacing = {(it.account_key, it.currency, it.day): it for it in _by_age(statements) if it.replaces_day}
    age = {it: rank for rank, it in enumerate(_by_age(statements))}
    replaced = {}
    for it in statements:
        later = replacing.get((it.account_key, it.currency, it.day))
        if later and age[it] < age[later] and not (it.replaces_day and it.file == later.file):
            replaced[it] = later
    return replaced


def _by_age(statements: Sequence[Statement]) -> list[Statement]:
    return sorted(statements, key=lambda statement: statement.created)


def _find_cancelled(collection: Collection) -> Iterator[pl.DataFrame]:
    """Yield the verdicts on the entries that their bank has taken back."""
    statements = collection.statements
    replaced = find_replaced(statements)
    by_reference = {
        f"{it.account_key}\n{reference}": f"Cancelled by {collection.files[it.file]}"
        for it in statements
        for reference in it.cancelled_references
    }
    if not replaced and not by_reference:
        return
    by_statement = {
        index: f"Cancelled by {collection.files[replaced[it].file]}"
        for index, it in enumerate(statements)
        if it in replaced
    }
    why_skipped = pl.coalesce(
        key.replace_strict(reasons, default=None, return_dtype=pl.String)
        for key, reasons in (
            (col("statement"), by_statement),
            (pl.format("{}\n{}", "account_key", "mark"), by_reference),
        )
        if reasons
    )
    for block in collection.blocks():
        verdicts = block.filter(part=1).select("entry", nth=pl.lit(None, pl.UInt32), why_skipped=why_skipped)
        yield verdicts.drop_nulls("why_skipped")
