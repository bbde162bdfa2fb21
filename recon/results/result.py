"""The result of `recon.reconcile`."""

import os
from collections.abc import Callable, Mapping

import polars as pl

from recon.engine.settings import Table
from recon.execution.plan import Plan
from recon.results.deferred import Once, deferred
from recon.results.inputs import CallersRows
from recon.results.publish import publish
from recon.results.tables import SKIPPED_LINES, InMemory, Tables
from recon.schema import SIDES, Side

_TAGS = {"recon_match_id": pl.Int64(), "recon_case_id": pl.Int64(), "recon_outcome": pl.String()}


class Result:
    """Lazy tables over one run. The first collect reads the inputs; every table comes from that snapshot."""

    def __init__(self, plan: Plan, run: Callable[[], Tables]) -> None:
        self._plan, self._tables = plan, Once(run)
        self._inputs = [CallersRows(reader, self._tables) for reader in plan.readers]

    def tables(self) -> Tables:
        """The finished run, as reports read it. The first call does the work."""
        return self._tables()

    @property
    def matches(self) -> pl.LazyFrame:
        """One row for each leg of a match."""
        return self._table("matches")

    @property
    def exceptions(self) -> pl.LazyFrame:
        """One row for each unmatched row, with its type and evidence."""
        return self._table("exceptions")

    @property
    def rejected(self) -> pl.LazyFrame:
        """One row for each unreadable row, with the reason."""
        return self._table("rejected")

    @property
    def summary(self) -> pl.LazyFrame:
        """Rows and amount for each side, currency and outcome."""
        return self._table("summary")

    @property
    def source(self) -> pl.LazyFrame:
        """The source's own rows, plus `recon_match_id`, `recon_case_id` and `recon_outcome`."""
        return self._tagged("source")

    @property
    def target(self) -> pl.LazyFrame:
        """The target's own rows, plus `recon_match_id`, `recon_case_id` and `recon_outcome`."""
        return self._tagged("target")

    @property
    def skipped(self) -> pl.LazyFrame:
        """Lines of text files that are not rows, such as footers."""
        return deferred(SKIPPED_LINES, lambda columns: self._tables().skipped().lazy().select(columns))

    def write_parquet(self, folder: str | os.PathLike[str], storage_options: Mapping[str, str] | None = None) -> None:
        """Write the tables into `folder`: all of them if the proof holds, else none."""
        publish(self._tables, folder, self._plan.input_paths, storage_options)

    def _repr_html_(self) -> str:
        """Showing a result in a notebook runs it, as collecting a table would."""
        from recon.results.notebook import summary_html

        return summary_html(self._tables())

    def _table(self, name: Table) -> pl.LazyFrame:
        def rows_held() -> int | None:
            return tables.rows if isinstance(tables := self._tables(), InMemory) else None

        return deferred(self._plan.layout.schema(name), lambda columns: self._tables().table(name, columns), rows_held)

    def _tagged(self, side: Side) -> pl.LazyFrame:
        reader, callers = self._plan.readers[SIDES.index(side)], self._inputs[SIDES.index(side)]
        callers.secure()

        def build(columns: list[str]) -> pl.LazyFrame:
            own = [name for name in columns if name not in _TAGS]
            tables = self._tables()

            def of(name: Table, **tags: str) -> pl.LazyFrame:
                rows = tables.table(name, ["side", "row", *tags.values()]).filter(pl.col("side") == side)
                return rows.select("row", *(pl.col(column).cast(_TAGS[tag]).alias(tag) for tag, column in tags.items()))

            parts = [
                of("matches", recon_match_id="match_id", recon_outcome="rule"),
                of("exceptions", recon_case_id="case_id", recon_outcome="type"),
                of("rejected").with_columns(recon_outcome=pl.lit("rejected")),
            ]
            rows = callers.completed(tables.input(side), own).drop(*_TAGS, strict=False)
            row = "_" + max(rows.collect_schema().names() + list(_TAGS), key=len)  # A name that no column has.
            tags = pl.concat(parts, how="diagonal").rename({"row": row})
            numbered = rows.with_columns(pl.int_range(pl.len()).alias(row))
            tagged = numbered.join(tags, on=row, how="left", maintain_order="left")
            return tagged.with_columns(pl.col("recon_outcome").fill_null("filtered")).select(columns)

        given = reader.input_schema
        return deferred({name: given[name] for name in given if name not in _TAGS} | _TAGS, build)
