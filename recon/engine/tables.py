"""Builds the tables of one pass of the engine from its arrays. A column that nobody asks for is not worked out."""

import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, fill_by_slice, filter_rows, to_nullable
from recon.batch.row_arrays import FIRST_RULE, BothSides, RowArrays
from recon.engine.cases import Cases
from recon.engine.differences import place_differences
from recon.engine.settings import OutputSchema
from recon.engine.totals import Totals
from recon.matching.narrative.learnt import Learnt
from recon.matching.rule import Rule
from recon.parallel import cached, parallel_map
from recon.schema import CURRENCY, KEPT, SIDE, SIDES, TableName, as_money

_MONEY = ("amount", "difference", "exchange_difference", "overcharge")
_CODED_TEXT = ("currency", "rule", "note")
_IS_MATCHED = "recon_is_matched"
_Makers = dict[str, Callable[[], pl.Series]]


class EngineResult:
    """What became of every row. In the tables, rows keep their order: the source's, then the target's."""

    def __init__(self, arrays: RowArrays, cases: Cases, schema: OutputSchema) -> None:
        self.schema, self._arrays, self._cases = schema, arrays, cases
        self._made: dict[TableName, dict[str, pl.Series]] = {"matches": {}, "exceptions": {}}
        self._locks = {name: threading.Lock() for name in self._made}

    @property
    def rows(self) -> int:
        return self._arrays.valid_rows

    @property
    def learnt(self) -> Learnt | None:
        return next(iter(self._arrays.learnt), None)

    def table(self, name: TableName, columns: Sequence[str] | None = None, coded: bool = False) -> pl.LazyFrame:
        """Return a table, with all its columns or those named. With `coded`, text of few values stays as codes."""
        dtypes = self.schema.columns(name)
        columns = list(dtypes) if columns is None else columns
        dtypes.setdefault("description", pl.String())  # The matches have it only when it is asked for.
        if name == "summary":
            return self.totals.summary().lazy().select(columns)

        def convert(column: str) -> pl.Expr:
            if column in _MONEY:
                return as_money(pl.col(column), self.schema.settings.scale)
            return pl.col(column) if coded and column in _CODED_TEXT else pl.col(column).cast(dtypes[column])

        # This stays lazy, so that a sink filters and converts the rows a slice at a time.
        return self._rows(name, columns).select(map(convert, columns))

    def last_pending_day(self, rules: Sequence[Rule]) -> pl.Series:
        """Return, for each exception, the last day on which a partner may be dated under any of the rules."""
        return self._cases.last_pending_day(rules)

    @cached
    def totals(self) -> Totals:
        summary = self.schema.columns("summary")
        labels = [name for name in summary if name not in ("outcome", "rows")]
        inexact = [] if self._has_exact_rules else ["difference"]
        parts = [
            Totals.count(self._rows("matches", [*labels, "rule", *inexact]), "matched", summary),
            Totals.count(self._rows("exceptions", [*labels, "type", "difference"]), "open", summary),
        ]
        if any(frame.height for frame in self._arrays.input.rejected):
            parts.append(Totals.count(self._rows("rejected", labels), "rejected", summary))
        return Totals(pl.concat(part.frame for part in parts))

    @property
    def _has_exact_rules(self) -> bool:
        return all(rule.is_exact for rule in self.schema.settings.rules)

    def _rows(self, name: TableName, columns: Sequence[str]) -> pl.LazyFrame:
        """Return at least these columns of a row table, with money in whole units and text as codes."""
        if name == "matches":
            return self._matches(columns)
        if name == "exceptions":
            return self._exceptions(columns).lazy()
        if not self._arrays.input.rejected:
            return pl.LazyFrame(schema={**self.schema.columns("rejected"), "amount": pl.Int64})
        return select_input_columns(self.schema, self._arrays.input.rejected, columns).lazy()

    def _make_columns(self, table: TableName, makers: _Makers, columns: Sequence[str]) -> list[pl.Series]:
        """Return those of `columns` that have a maker. Each is made once, though the totals and a sink both use it."""
        made, wanted = self._made[table], [name for name in makers if name in columns]
        with self._locks[table]:
            new = [name for name in wanted if name not in made]
            made |= zip(new, parallel_map(lambda name: makers[name]().alias(name), new, rows=self.rows), strict=True)
        return [made[name] for name in wanted]

    def _matches(self, columns: Sequence[str]) -> pl.LazyFrame:
        arrays = self._arrays
        state, first_leg = arrays.state[: arrays.valid_rows], arrays.first_leg[: arrays.valid_rows]
        is_matched = state >= FIRST_RULE
        rule_names = [str(rule.name) for rule in self.schema.settings.rules]
        makers: _Makers = {
            "match_id": lambda: self._group_ids(first_leg),
            "rule": lambda: to_nullable(state - FIRST_RULE, is_matched).cat.to(pl.Enum(rule_names)),
            "difference": lambda: self._match_differences(first_leg),
            **{name: functools.partial(self._rule_evidence, name, first_leg) for name in self.schema.evidence},
            _IS_MATCHED: lambda: pl.Series(is_matched),
        }
        made = self._make_columns("matches", makers, [*columns, _IS_MATCHED])
        return select_input_columns(self.schema, arrays.input.valid, columns).hstack(made).lazy().filter(_IS_MATCHED)

    def _match_differences(self, first_leg: Ints) -> pl.Series:
        """Exact rules make matches that balance, so theirs are not added up here. Reports and `verify` do that."""
        if self._has_exact_rules:
            return to_nullable(
                np.zeros(len(first_leg), np.int8), first_leg == np.arange(len(first_leg), dtype=np.uint32)
            )
        return self._differences(slice(len(first_leg)), first_leg, self._arrays.source_rows)

    def _rule_evidence(self, name: str, first_leg: Ints) -> pl.Series:
        """Scores and weights stand on every leg. Money stands on a match's first target leg, in its currency."""
        arrays, rows = self._arrays, len(first_leg)
        values, has_value = np.zeros(rows, np.int64 if name in _MONEY else np.float64), np.zeros(rows, bool)
        for first_legs, found in arrays.evidence.get(name, ()):
            values[first_legs], has_value[first_legs] = found, True
        values, has_value = values.take(first_leg), has_value.take(first_leg)
        if name not in _MONEY:
            return to_nullable(values, has_value).round(4 if name == "score" else 1)
        position, first_target = np.arange(rows, dtype=np.uint32), np.full(rows, rows, np.uint32)
        np.minimum.at(first_target, first_leg[arrays.source_rows :], position[arrays.source_rows :])
        return to_nullable(values, has_value & (first_target.take(first_leg) == position))

    def _exceptions(self, columns: Sequence[str]) -> pl.DataFrame:
        cases = self._cases
        makers: _Makers = {
            "difference": self._case_differences,
            "counterpart_id": lambda: cases.counterpart_id(self.schema.id),
            "days_apart": cases.days_apart,
            "note": cases.note,
            "overcharge": lambda: cases.overcharge(self.schema.settings.fee_rules),
            "case_id": lambda: self._group_ids(cases.first_row),
            "case_type": lambda: cases.case_type(self.schema.type),
            "type": lambda: cases.type(self.schema.type),
        }
        rows = select_input_columns(self.schema, self._arrays.input.valid, columns)
        if not isinstance(cases.position, slice):
            rows = filter_rows(rows, cases.is_exception)
        return rows.hstack(self._make_columns("exceptions", makers, columns))

    def _case_differences(self) -> pl.Series:
        cases, source_rows = self._cases, self._arrays.source_rows
        if isinstance(cases.position, slice):
            return self._differences(cases.position, cases.first_row, source_rows)
        index = np.empty(self.rows, np.uint32)  # From a position to that row's index among the exceptions.
        index[cases.position] = np.arange(len(cases.position), dtype=np.uint32)
        source_exceptions = int(np.searchsorted(cases.position, source_rows))
        return self._differences(cases.position, index.take(cases.first_row), source_exceptions)

    def _differences(self, position: Ints | slice, first_row: Ints, source_rows: int) -> pl.Series:
        arrays = self._arrays
        currency = arrays.currency[position] if arrays.has_several_currencies else None
        return place_differences(first_row, arrays.amount[position], currency, source_rows)

    def _group_ids(self, first_row: Ints) -> pl.Series:
        return pl.Series(fill_by_slice(len(first_row), np.int64, lambda part: self._arrays.group_id(first_row[part])))


def select_input_columns(schema: OutputSchema, sides: BothSides, columns: Sequence[str]) -> pl.DataFrame:
    """Return `side`, and those of `columns` that the input has, for both sides end to end."""
    names = pl.Series("side", SIDES, SIDE)
    given = [pl.concat([names.new_from_index(number, frame.height) for number, frame in enumerate(sides)])]
    dtypes = {"id": schema.id, **schema.by, "currency": CURRENCY}
    for name in columns:
        if name in schema.kept:
            given.append(_concat_where_present(sides, KEPT + name, schema.kept[name]).alias(name))
        elif name == "description":
            given.append(_concat_where_present(sides, name, pl.String()))
        elif name in sides[0].columns:
            given.append(pl.concat([frame[name].cast(dtypes.get(name, frame[name].dtype)) for frame in sides]))
    return pl.DataFrame(given)


def _concat_where_present(sides: BothSides, name: str, dtype: pl.DataType) -> pl.Series:
    """Put a column of both sides end to end, with nulls for a side that lacks it."""
    blank = pl.Series(name, dtype=dtype)
    return pl.concat([frame[name].cast(dtype) if name in frame else blank.clear(len(frame)) for frame in sides])
