"""One pass of the engine: intern, match, classify, and the tables that come of it."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from recon.batch.arrays import (
    Ints,
    fill_by_slice,
    run_firsts,
    run_starts,
    sort_order,
    sum_by_group,
    to_nullable,
)
from recon.batch.batch import Batch
from recon.batch.row_arrays import FIRST_RULE, FIRST_TYPE, EngineInput, RowArrays
from recon.engine.cascade import classify
from recon.engine.matching import match
from recon.engine.settings import OutputSchema, Table
from recon.engine.totals import check_proof, in_order, tally
from recon.parallel import cached, parallel_map
from recon.schema import CURRENCY, SIDE, SIDES, TYPE, TYPES, as_money
from recon.stages import stage


def differences(columns: RowArrays, rows: Ints | slice, lead: Ints) -> pl.Series:
    """For rows in ascending position: the difference on the first row of each lead and currency, else null."""
    position = np.arange(rows.stop, dtype=np.uint32) if isinstance(rows, slice) else rows
    holder = lead
    if columns.has_several_currencies:
        foreign = np.flatnonzero(columns.currency[rows] != columns.currency[lead])
        currency = columns.currency.take(position.take(foreign))
        order = sort_order(lead.take(foreign), currency)
        foreign = foreign.take(order)
        holder = lead.copy()
        holder[foreign] = position.take(foreign.take(run_firsts(run_starts(lead.take(foreign), currency.take(order)))))
    amount = columns.amount[rows]
    signed = fill_by_slice(len(lead), np.int64, lambda part: amount[part])
    signed[: np.searchsorted(position, position.dtype.type(columns.source_rows))] *= -1
    total, holds = (
        sum_by_group(holder, signed, columns.valid_rows)[rows if isinstance(rows, slice) else pl.Series(rows)],
        holder == position,
    )
    return (
        to_nullable(total.to_numpy(), holds)
        if total.dtype == pl.Int64
        else pl.select(pl.when(pl.Series(holds)).then(total)).to_series()
    )


_SIDES, _TYPES = pl.Series("side", SIDES, SIDE), pl.Series("type", TYPES, TYPE)


class EngineResult:
    """What became of every row of the books. Rows keep their order in the tables: source, then target."""

    def __init__(self, books: EngineInput, layout: OutputSchema, matched: Sequence[pl.DataFrame] = ()) -> None:
        self.books, self.layout = books, layout
        settings = layout.settings
        self._columns = RowArrays(books, layout.by, settings.scale, settings.interning, matched)
        self.rows = self._columns.valid_rows
        with stage("intern"):
            batch = Batch.by_key(self._columns)
        if settings.rules:
            with stage("match"):
                batch = match(batch, settings.rules)
        with stage("classify"):
            self._cases = classify(batch)
        self._evidence: dict[str, pl.Series] = {}
        self._evidence_lock = threading.Lock()

    def table(self, name: Table, columns: Sequence[str] | None = None, encoded: bool = False) -> pl.LazyFrame:
        """A table, with all its columns or those named. Columns left out are not worked out.

        `encoded` leaves text of few values as codes, which is how Parquet stores it anyway.
        """
        schema = self.layout.schema(name)
        columns = list(schema) if columns is None else columns
        if name == "summary":
            return self.summary.lazy().select(columns)
        rows = {"matches": self._matches, "exceptions": self._exceptions, "rejected": self._rejected}[name](columns)
        kept = ("currency", "rule", "note") if encoded else ()
        shown = [self._shown(c, schema[c]) for c in columns if c not in kept and rows[c].dtype != schema[c]]
        # The rest is lazy, so that a sink filters and converts a slice at a time.
        query = rows.lazy().filter("recon_is_matched") if name == "matches" else rows.lazy()
        return (query.with_columns(shown) if shown else query).select(columns)

    def differences(self) -> pl.DataFrame:
        """The `currency` and `difference` of the exceptions, and of the matches that may not balance."""
        tables: list[Table] = ["exceptions"]
        if not all(rule.is_exact for rule in self.layout.settings.rules):
            tables.append("matches")
        return pl.concat([self.table(name, ["currency", "difference"]) for name in tables]).collect(engine="in-memory")

    def prove(self, rows_read: Sequence[int]) -> None:
        check_proof(self.summary, self.differences(), dict(zip(SIDES, rows_read, strict=True)))

    def _shown(self, name: str, dtype: pl.DataType) -> pl.Expr:
        if name in ("amount", "difference", "exchange_difference"):
            return as_money(pl.col(name), self.layout.settings.scale)
        return pl.col(name).cast(dtype)

    def _given(self, sides: Sequence[pl.DataFrame], columns: Sequence[str]) -> pl.DataFrame:
        """The side, and those of `columns` that the books have, end to end."""
        given = [pl.concat([_SIDES.new_from_index(number, frame.height) for number, frame in enumerate(sides)])]
        dtypes = {"id": self.layout.id, **self.layout.by, "currency": CURRENCY}
        for name in columns:
            if name == "description":  # Perhaps only one side has it.
                blank = pl.Series(name, dtype=pl.String)
                given.append(pl.concat([frame[name] if name in frame else blank.clear(len(frame)) for frame in sides]))
            elif name in sides[0].columns:
                both = [frame[name].cast(dtypes[name]) if name in dtypes else frame[name] for frame in sides]
                given.append(pl.concat(both))
        return pl.DataFrame(given)

    def _group_ids(self, lead: Ints) -> pl.Series:
        return pl.Series(fill_by_slice(len(lead), np.int64, lambda part: self._columns.group_id(lead[part])))

    def _matches(self, wanted: Sequence[str]) -> pl.DataFrame:
        columns, accepted, rules = self._columns, self._columns.valid_rows, self.layout.settings.rules
        state, lead = columns.state[:accepted], columns.first_leg[:accepted]
        is_matched = state >= FIRST_RULE
        rows = self._given(self.books.valid, wanted)
        rows.insert_column(0, pl.Series("recon_is_matched", is_matched))
        if "match_id" in wanted:
            rows.insert_column(0, self._group_ids(lead).alias("match_id"))
        if "rule" in wanted:
            names = pl.Enum([str(rule.name) for rule in rules])
            rows.insert_column(0, to_nullable(state - FIRST_RULE, is_matched).cat.to(names).alias("rule"))
        if "difference" in wanted:
            if all(rule.is_exact for rule in rules):
                is_lead = fill_by_slice(accepted, bool, lambda part: lead[part] == np.arange(part.start, part.stop))
                difference = to_nullable(np.zeros(accepted, np.int8), is_lead)
            else:
                difference = differences(columns, slice(accepted), lead)
            rows.insert_column(0, difference.alias("difference"))
        for name in {"score", "exchange_difference"}.intersection(wanted):
            rows.insert_column(0, self._rule_evidence(name).alias(name))
        return rows

    def _rule_evidence(self, name: str) -> pl.Series:
        """A score stands on every leg. Money stands on a match's first target leg, whose currency it is in."""
        columns, lead = self._columns, self._columns.first_leg[: self._columns.valid_rows]
        of_lead, has_value = np.zeros(len(lead), np.float64 if name == "score" else np.int64), np.zeros(len(lead), bool)
        for leads, values in columns.evidence.get(name, ()):
            of_lead[leads], has_value[leads] = values, True
        if name == "score":
            return to_nullable(of_lead.take(lead), has_value.take(lead)).round(4)
        first_target = np.full(len(lead), len(lead), np.uint32)
        np.minimum.at(
            first_target, lead[columns.source_rows :], np.arange(columns.source_rows, len(lead), dtype=np.uint32)
        )
        return to_nullable(
            of_lead.take(lead),
            has_value.take(lead) & (first_target.take(lead) == np.arange(0, len(lead), dtype=np.uint32)),
        )

    def _exceptions(self, wanted: Sequence[str]) -> pl.DataFrame:
        cases = self._cases
        makers: dict[str, Callable[[], pl.Series]] = {
            "difference": lambda: differences(self._columns, cases.position, cases.lead),
            "counterpart_id": lambda: cases.counterpart_id(self.layout.id),
            "days_apart": cases.days_apart,
            "note": cases.note,
            "case_id": lambda: self._group_ids(cases.lead),
            "case_type": lambda: _TYPES.gather(cases.case_type()),
            "type": lambda: _TYPES.gather(cases.type()),
        }
        with self._evidence_lock:
            new = [name for name in makers if name in wanted and name not in self._evidence]
            made = parallel_map(lambda name: makers[name]().alias(name), new, rows=self._columns.height)
            self._evidence |= zip(new, made, strict=True)
        rows = self._given(self.books.valid, wanted)
        if not isinstance(cases.position, slice):
            is_exception = pl.Series(cases.is_exception)
            rows = pl.DataFrame([column.filter(is_exception) for column in rows])
        return rows.hstack([self._evidence[name] for name in wanted if name in makers])

    def _rejected(self, wanted: Sequence[str]) -> pl.DataFrame:
        if not self.books.rejected:
            return pl.DataFrame(schema={**self.layout.schema("rejected"), "amount": pl.Int64})
        return self._given(self.books.rejected, wanted)

    @cached
    def summary(self) -> pl.DataFrame:
        schema = self.layout.schema("summary")
        head = list(schema)[:-3]
        state, rows, amount, example = tally(self._columns)
        names = {FIRST_TYPE + n: name for n, name in enumerate(TYPES)}
        names |= {FIRST_RULE + n: str(rule.name) for n, rule in enumerate(self.layout.settings.rules)}
        outcome = pl.Series([names.get(byte) for byte in range(max(names) + 1)], dtype=pl.String).gather(state)
        labels = [column.gather(example) for column in self._given(self.books.valid, head)]
        parts = [pl.DataFrame(labels).lazy().with_columns(outcome=outcome, rows=rows, amount=amount)]
        if any(frame.height for frame in self.books.rejected):
            rejected = self._rejected([*head, "amount"]).lazy().group_by(head)
            amounts = pl.col("amount").cast(pl.Int128).sum()
            parts.append(rejected.agg(amounts, rows=pl.len(), outcome=pl.lit("rejected")))
        shown = [self._shown(name, dtype) for name, dtype in schema.items()]
        return in_order(pl.concat([part.select(shown) for part in parts]).collect(engine="in-memory"))
