"""One pass of the engine: intern, match, classify, and the tables that come of it."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from recon.batch import Batch, Books, Columns
from recon.batch.arrays import Ints, run_numbers, run_starts, sort_order, totals
from recon.batch.state import FIRST_RULE, FIRST_TYPE, NOTES, OPEN
from recon.classification import classify
from recon.engine.differences import differences
from recon.engine.layout import Layout, Table
from recon.engine.proof import check_proof
from recon.matching import match
from recon.stages import stage
from recon.threads import each
from recon.vocabulary import SIDE, SIDES, TYPE, TYPES, as_money

_TYPES = pl.Series(TYPES, dtype=TYPE)
_NOTES = pl.Series(NOTES, dtype=pl.String)


class Outcome:
    """What became of every row of the books. Rows keep their order in the tables: source, then target."""

    def __init__(self, books: Books, layout: Layout) -> None:
        self.books, self.layout = books, layout
        settings = layout.settings
        self._columns = columns = Columns(books, layout.by, settings.scale, settings.interning)
        with stage("intern"):
            batch = Batch.by_key(columns)
        if settings.rules:
            with stage("match"):
                match(batch, settings.rules)
                batch = batch.groups_with(batch.state == OPEN)
        with stage("classify"):
            self._cases = classify(batch)
        names = [None] * FIRST_TYPE + list(TYPES) + [None] * (FIRST_RULE - FIRST_TYPE - len(TYPES))
        self._outcomes = pl.Series(names + [rule.name for rule in settings.rules], dtype=pl.String)
        self._evidence: dict[str, pl.Series] = {}
        self._evidence_lock = threading.Lock()

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """A table, with all its columns or those named. Columns left out are not worked out."""
        schema = self.layout.schema(name)
        columns = schema.names() if columns is None else columns
        if name == "summary":
            return self._summary.lazy().select(columns)
        rows = getattr(self, f"_{name}")(columns)
        return rows.select(self._shown(column, schema[column]) for column in columns)

    def differences(self) -> pl.DataFrame:
        """The `currency` and `difference` of the exceptions, and of the matches that may not balance."""
        tables: list[Table] = ["exceptions"]
        if not all(rule.is_exact for rule in self.layout.settings.rules):
            tables.append("matches")
        return pl.concat([self.table(name, ["currency", "difference"]) for name in tables]).collect(engine="in-memory")

    def prove(self, rows_read: Sequence[int]) -> None:
        check_proof(self._summary, self.differences(), dict(zip(SIDES, rows_read, strict=True)))

    def _shown(self, name: str, dtype: pl.DataType) -> pl.Expr:
        if name in ("amount", "difference", "exchange_difference"):
            return as_money(pl.col(name), self.layout.settings.scale)
        return pl.col(name).cast(dtype)

    def _given(self, sides: Sequence[pl.DataFrame], columns: Sequence[str]) -> pl.DataFrame:
        """The side, and those of `columns` that the books have, end to end."""
        dtypes = {"id": self.layout.id, **self.layout.by}
        frames = []
        for side, frame in zip(SIDES, sides, strict=True):
            given = [frame[name].cast(dtypes[name]) if name in dtypes else frame[name] for name in columns if name in frame]
            frames.append(pl.DataFrame([pl.repeat(side, frame.height, dtype=SIDE, eager=True).alias("side"), *given]))
        return pl.concat(frames)

    def _group_ids(self, lead: Ints) -> pl.Series:
        """Twice the row of the first member, plus 1 if it is a target: unique across partitions and nights."""
        ids = np.concatenate([frame["row"].to_numpy() for frame in self.books.accepted]).take(lead)
        ids <<= 1
        ids |= lead >= self._columns.sources
        return pl.Series(ids)

    def _matches(self, wanted: Sequence[str]) -> pl.LazyFrame:
        columns, accepted = self._columns, self._columns.accepted
        state, lead = columns.state[:accepted], columns.lead[:accepted]
        rows = self._given(self.books.accepted, wanted).with_columns(state=state)
        if "match_id" in wanted:
            rows = rows.with_columns(match_id=self._group_ids(lead))
        difference = pl.when("is_lead").then(pl.lit(0, pl.Int128))
        if "difference" in wanted:
            rows = rows.with_columns(is_lead=lead == np.arange(accepted, dtype=np.uint32))
            if not all(rule.is_exact for rule in self.layout.settings.rules):
                position = np.flatnonzero(state >= FIRST_RULE)
                difference = pl.lit(differences(columns, position, lead.take(position)))
        matched = rows.lazy().filter(pl.col("state") >= FIRST_RULE)
        rule = pl.col("state").replace_strict(range(len(self._outcomes)), self._outcomes)
        return matched.with_columns(rule=rule, **({"difference": difference} if "difference" in wanted else {}))

    def _exceptions(self, wanted: Sequence[str]) -> pl.LazyFrame:
        cases = self._cases
        makers: dict[str, Callable[[], pl.Series]] = {
            "type": lambda: pl.Series(cases.type()).cat.to(TYPE),
            "case_type": lambda: pl.Series(cases.case_type()).cat.to(TYPE),
            "case_id": lambda: self._group_ids(cases.lead),
            "counterpart_id": lambda: cases.counterpart_id(self.layout.id),
            "days_apart": cases.days_apart,
            "difference": lambda: differences(self._columns, cases.position, cases.lead),
            "note": lambda: _NOTES.gather(cases.note()),
        }
        with self._evidence_lock:
            new = [name for name in wanted if name in makers and name not in self._evidence]
            made = each(lambda name: makers[name]().alias(name), new, rows=self._columns.height)
            self._evidence |= zip(new, made, strict=True)
        rows = self._given(self.books.accepted, wanted)
        if not cases.is_exception.all():
            rows = rows.filter(pl.Series(cases.is_exception))
        return rows.hstack([self._evidence[name] for name in wanted if name in makers]).lazy()

    def _rejected(self, wanted: Sequence[str]) -> pl.LazyFrame:
        if not self.books.rejected:
            return pl.LazyFrame(schema={**self.layout.schema("rejected"), "amount": pl.Int64})
        return self._given(self.books.rejected, wanted).lazy()

    @cached_property
    def _summary(self) -> pl.DataFrame:
        columns, accepted = self._columns, self._columns.accepted
        schema = self.layout.schema("summary")
        # A cell is a scope and currency, a side and a state.
        label, labelled = self._labels()
        states = len(self._outcomes)
        cell = label.astype(np.int64) * (2 * states)
        cell += columns.state[:accepted]
        cell[columns.sources :] += states
        rows = np.bincount(cell)
        used = np.flatnonzero(rows)
        summary = labelled[used // (2 * states)].with_columns(
            side=pl.Series(SIDES, dtype=SIDE).gather(used // states % 2),
            outcome=self._outcomes.gather(used % states),
            rows=rows.take(used),
            amount=totals(cell, columns.amount[:accepted], len(rows), at=used),
        )
        parts = [summary.lazy()]
        head = schema.names()[:-3]
        if any(frame.height for frame in self.books.rejected):
            rejected = self._rejected([*head, "amount"]).group_by(head)
            parts.append(rejected.agg(pl.col("amount").cast(pl.Int128).sum(), rows=pl.len(), outcome=pl.lit("rejected")))
        shown = [self._shown(name, dtype) for name, dtype in schema.items()]
        return pl.concat([part.select(shown) for part in parts]).sort(*head, "outcome").collect(engine="in-memory")

    def _labels(self) -> tuple[Ints, pl.DataFrame]:
        """A number for each accepted row's currency and scope, and what the numbers stand for."""
        columns, accepted = self._columns, self._columns.accepted
        if not columns.scope:
            return columns.currency[:accepted], columns.currencies.to_frame("currency")
        codes = [values[:accepted] for values in (columns.currency, *columns.scope)]
        order = sort_order(*codes)
        is_start = run_starts(*(values.take(order) for values in codes))
        label = np.empty(accepted, np.uint32)
        label[order] = run_numbers(is_start)
        names = list(dict.fromkeys(["currency", *self.layout.by]))
        return label, self._given(self.books.accepted, names).select(names)[order[is_start]]
