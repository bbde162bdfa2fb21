"""Sets each balance, total and count that statements give beside what their entries come to.

A figure is about the entries as the file has them. Those are not always rows: a batch may be split, and an entry may be
read from another file. So every figure is handed on with its `found`.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import date

import polars as pl

from recon.connectors.base import STATED
from recon.connectors.statements.collect import Collection
from recon.connectors.statements.identity import find_copies, find_replaced
from recon.connectors.statements.model import Figure, Statement, format_amount
from recon.schema import Dtypes

# For a statement's part of a block: how many rows have come of it, and the day of its first entry.
EXTENTS: Dtypes = {"statement": pl.UInt32(), "rows": pl.UInt32(), "first_day": pl.Date()}


def list_figures(collection: Collection, extents: pl.DataFrame) -> pl.DataFrame:
    """Return the figures in the columns of STATED."""
    statements = collection.statements
    extents = extents.group_by("statement").agg(pl.col("rows").sum(), pl.col("first_day").min())
    by_statement = {index: rest for index, *rest in extents.iter_rows()}
    holders = Counter(account for account, _ in {(it.account, it.bank) for it in statements if it.bank})
    # A copy does not carry on from the statement that it repeats, and nor does a correction.
    repeated = find_copies(statements) | set(find_replaced(statements))
    pages = _group_pages([it for it in statements if it not in repeated])
    first_rows: dict[int, int] = defaultdict(int)
    moved: dict[Hashable, int] = defaultdict(int)
    lines = []
    for index, it in enumerate(statements):
        count, first_day = by_statement.get(index, (0, None))
        figures = [_find_total(figure, it, pages.get(it, [it])) for figure in it.figures]
        if it not in repeated:
            figures += _find_balances(it, pages.get(it, [it]), first_day, moved)
        about = (
            collection.files[it.file],
            index,
            it.account_key if holders[it.account] > 1 else it.account,
            it.currency,
        )
        for name, line, stated, day, found in figures:
            spell = str if name.endswith("count") else format_amount
            values = (name, line, day, spell(stated), None if found is None else spell(found))
            lines.append((*about, it.number if it.is_final else None, first_rows[it.file], count, *values))
        first_rows[it.file] += count
    return pl.DataFrame(lines, STATED, orient="row")


def _group_pages(statements: Sequence[Statement]) -> dict[Statement, list[Statement]]:
    """Map each page of a statement that has several to all of them, in order."""
    by_statement: dict[Hashable, list[Statement]] = defaultdict(list)
    for it in statements:
        if it.page and (it.page > 1 or not it.is_last_page):
            by_statement[it.account_key, it.currency, it.is_final, it.number].append(it)
    groups = [sorted(pages, key=lambda it: it.page or 0) for pages in by_statement.values()]
    return {it: pages for pages in groups if len({it.page for it in pages}) == len(pages) for it in pages}


def _find_total(figure: Figure, statement: Statement, pages: list[Statement]) -> Figure:
    """The standards leave open what a total takes in, so it holds if it fits any of these readings.

    It may be of its page or of all pages, and with or without the entries that are not booked. An entry of nothing
    may count as a credit or a debit.
    """
    if figure.found is not None:
        return figure
    if getattr(statement.booked, figure.name) == figure.stated:
        return figure._replace(found=figure.stated)
    readings = []
    for scope in ([statement], pages):
        for tallies in ([it.booked for it in scope], [tally for it in scope for tally in (it.booked, it.not_booked)]):
            readings.append(sum(getattr(tally, figure.name) for tally in tallies))
    zeros = statement.booked.zero_count if figure.name.endswith("_count") else 0
    holds = any(reading <= figure.stated <= reading + zeros for reading in readings)
    return figure._replace(found=figure.stated if holds else readings[0])


def _find_balances(
    statement: Statement, pages: list[Statement], first_day: date | None, moved: dict[Hashable, int]
) -> Iterator[Figure]:
    """Yield the opening and the closing balance. `moved` adds up the intraday reports that share an opening balance."""
    opening, closing, total = statement.opening, statement.closing, statement.booked.total
    spans = {(it.opening and it.opening.stated, it.closing and it.closing.stated) for it in pages}
    if len(pages) > 1 and (len(spans) == 1 or any(None in span for span in spans)):
        # These pages have no balances of their own, so the first stands for the whole statement.
        if statement is not pages[0]:
            return
        closing, total = pages[-1].closing, sum(it.booked.total for it in pages)
    if statement.is_final:
        if opening:
            yield opening
        elif closing:
            yield Figure("implied", closing.line, closing.stated - total, first_day or closing.date)
        if closing:
            yield closing._replace(found=opening and opening.stated + total)
    elif opening and closing:
        # A report has all the entries since its opening balance, or only those since the report before. The statement
        # will cover the same hours again, so a report's balances stay out of the chain from one statement to the next.
        moved[day := (statement.account_key, statement.currency, opening.date, opening.stated)] += total
        total = moved[day] if opening.stated + moved[day] == closing.stated else total
        yield closing._replace(name="interim", found=opening.stated + total)
