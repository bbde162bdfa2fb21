"""The result of `recon.reconcile`: lazy tables over one run."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence

import polars as pl

from recon.engine.settings import OutputSchema
from recon.lazy import defer_query
from recon.parallel import cached
from recon.results.cases import case_columns
from recon.results.notebook import render_summary
from recon.results.one_off import RunTables
from recon.results.parquet import DEFAULT_COMPRESSION, Compression
from recon.results.sinks import ParquetSink
from recon.results.tables import SKIPPED_LINES
from recon.schema import SIDE, SIDES, TAGS, Side, TableName, control_columns


class Result:
    """Lazy tables over one run. The first collect reads the inputs; every table comes from that snapshot."""

    def __init__(
        self,
        run: Callable[[], RunTables],
        schema: OutputSchema,
        input_schemas: Sequence[pl.Schema],
        files: Sequence[str],
    ) -> None:
        """`input_schemas` are the columns that the run keeps of each side, and `files` are those that it reads."""
        self._run, self._schema, self._input_schemas, self._files = run, schema, input_schemas, files

    @cached
    def _tables(self) -> RunTables:
        return self._run()

    def tables(self) -> RunTables:
        """Return the finished run, as reports read it. The first call does the work."""
        return self._tables

    @property
    def matches(self) -> pl.LazyFrame:
        """One row for each leg of a match."""
        return self._table("matches")

    @property
    def exceptions(self) -> pl.LazyFrame:
        """One row for each unmatched row, with its type and evidence."""
        return self._table("exceptions")

    @property
    def cases(self) -> pl.LazyFrame:
        """One row for each case, with the rows and the money on each side."""
        columns = case_columns(self._schema.columns("exceptions"), list(self._schema.by))
        return defer_query(columns, lambda names: self._tables.case_table().select(names))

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
        return self._input_rows("source")

    @property
    def target(self) -> pl.LazyFrame:
        """The target's own rows, plus `recon_match_id`, `recon_case_id` and `recon_outcome`."""
        return self._input_rows("target")

    @property
    def skipped(self) -> pl.LazyFrame:
        """The lines of text files that are not rows, such as footers."""
        return defer_query(SKIPPED_LINES, lambda columns: self._tables.skipped.lazy().select(columns))

    @property
    def controls(self) -> pl.LazyFrame:
        """One row for each check of what was read against the totals, counts and balances that the feeds state."""
        columns = {"side": SIDE, **control_columns(self._schema.settings.scale)}
        return defer_query(columns, lambda names: self._tables.controls.lazy().select(names))

    def write_parquet(
        self,
        folder: str | os.PathLike[str],
        storage_options: Mapping[str, str] | None = None,
        *,
        compression: Compression = DEFAULT_COMPRESSION,
    ) -> None:
        """Write the tables into `folder`: all of them if the proof holds, and otherwise none.

        Args:
            folder: A path, or an object-store URL. Only files that recon wrote are replaced there.
            storage_options: Polars' options for such a URL.
            compression: `"snappy"`, `"zstd"`, `"gzip"`, `"lz4"` or `"uncompressed"`.
        """
        with ParquetSink(os.fspath(folder), storage_options, compression).open(self._files) as write:
            write(self._tables)

    def _repr_html_(self) -> str:
        """Showing a result in a notebook runs it, as collecting a table would."""
        return render_summary(self._tables)

    def _table(self, name: TableName) -> pl.LazyFrame:
        return defer_query(
            self._schema.columns(name),
            lambda columns: self._tables.table(name, columns),
            lambda rows: self._tables.evaluate(rows),
        )

    def _input_rows(self, side: Side) -> pl.LazyFrame:
        given = self._input_schemas[SIDES.index(side)]
        renamed = _rename_earlier_tags(given.names())
        own = {renamed.get(name, name): dtype for name, dtype in given.items()}

        def build(columns: list[str]) -> pl.LazyFrame:
            rows = self._tables.inputs.snapshots[SIDES.index(side)]
            assert rows is not None, "The run of a Result always keeps its input."
            row = "_" + max([*own, *TAGS], key=len)  # A name that no column has.
            # The run may have read text as codes, or Categoricals as text.
            kept = [pl.selectors.by_name(name).cast(dtype) for name, dtype in own.items() if name in columns]
            numbered = rows.rename(renamed).select(*kept, pl.int_range(pl.len()).alias(row))
            tagged = numbered.join(self._tags(side).rename({"row": row}), on=row, how="left", maintain_order="left")
            outcome = pl.col("recon_outcome").fill_null("filtered")
            return tagged.with_columns(outcome).select(pl.selectors.by_name(columns))

        return defer_query(own | TAGS, build)

    def _tags(self, side: Side) -> pl.LazyFrame:
        """Return what became of each `row` of a side that was not filtered out."""

        def select(name: TableName, **tags: str) -> pl.LazyFrame:
            rows = self._tables.table(name, ["side", "row", *tags.values()]).filter(side=side)
            return rows.select("row", *(pl.col(column).cast(TAGS[tag]).alias(tag) for tag, column in tags.items()))

        parts = [
            select("matches", recon_match_id="match_id", recon_outcome="rule"),
            select("exceptions", recon_case_id="case_id", recon_outcome="type"),
            select("rejected").with_columns(recon_outcome=pl.lit("rejected")),
        ]
        return pl.concat(parts, how="diagonal")


def _rename_earlier_tags(names: Sequence[str]) -> dict[str, str]:
    """Number the tags that an earlier run has left on the input: the first run's end in `_1`, the second's in `_2`."""
    number = next(n for n in itertools.count(1) if not any(f"{tag}_{n}" in names for tag in TAGS))
    return {tag: f"{tag}_{number}" for tag in TAGS if tag in names}
