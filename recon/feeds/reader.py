"""Reads one feed. Building a reader checks the columns and reads no rows.

Accepted rows have `row` (Int64), `id`, `reference`, `key` (null for none), `amount` (Int64 units of
10^-scale), `currency` (null for none), `date`, `description` if the feed has one, and the reader's
`extra` columns. Rejected rows have the same, as far as they could be read, and `column`, `value`
and `reason`.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from recon.connectors.base import Chunk, joined
from recon.connectors.files import Files, open_source
from recon.feeds.cells import Choices, ParsedCells, has_conventions
from recon.feeds.feed import OMITTED, Feed
from recon.feeds.fields import FILTER, InputColumns
from recon.feeds.inference import Conventions, EarlyConventions
from recon.feeds.validate import Labels, labels_of, sort_rows
from recon.parallel import together
from recon.paths import Location
from recon.schema import SKIPPED
from recon.scratch import ScratchFolder

_MOST_UNUSED_CELLS_KEPT = 2_000_000


@dataclass(frozen=True)
class FeedRows:
    accepted: pl.DataFrame
    rejected: pl.DataFrame
    rows: int  # Counted before they were sorted into the two, for the proof; without rows filtered out.
    input: pl.DataFrame | None = None  # The caller's rows with the reader's `columns_kept`, where asked for.
    details: dict[str, Any] = field(default_factory=dict)  # How the feed was read, for the run record.
    skipped: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema=SKIPPED)
    )  # Lines of files that are not rows.


def merged_details(details: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The details of several readings as those of one: counts are added, and each convention is listed once."""
    details = list(details)
    used = {(name, value) for each in details for name, all in each.get("conventions", {}).items() for value in all}
    return _details(sum(each.get("rows_filtered", 0) for each in details), used)


def _details(rows_filtered: int, used: Iterable[tuple[str, str]]) -> dict[str, Any]:
    conventions: dict[str, list[str]] = {}
    for name, value in sorted(used):
        conventions.setdefault(name, []).append(value)
    return {"rows_filtered": rows_filtered, "conventions": conventions}


class Reader:
    def __init__(
        self,
        feed: Feed,
        name: str,
        scale: int,
        extra: Mapping[str, str | pl.Expr],
        origins: Callable[[Sequence[str]], pl.Series] | None = None,
        temp_dir: Location | None = None,
    ) -> None:
        """`name` is the side, for messages. `extra` maps further output columns to what they hold.

        `origins` turns the names of files into labels. Rows then have one more column, with their file's label.
        """
        self.feed, self.name, self.scale, self._origins = feed, name, scale, origins
        self.source, self.temp_dir = open_source(feed, temp_dir), temp_dir
        with self.explained():
            self.input_schema = self.source.schema()
        files = self.source if isinstance(self.source, Files) else None
        columns = InputColumns(self.input_schema, self.where, files is not None and files.has_headers)
        self.fields = columns.fields(feed, extra)
        row_filter = columns.row_filter(feed)
        self._given = self.fields if row_filter is None else {**self.fields, FILTER: row_filter}
        self._aliases = columns.aliases
        self._computed = [field.computed for field in self._given.values() if field.computed is not None]
        self._has_plain_numbers = self.source.has_plain_numbers
        # If so, a value's meaning depends on its file's whole column, and a slice cannot be read as a feed of its own.
        self.has_conventions = has_conventions(feed, {name: field.dtype for name, field in self.fields.items()})
        if files is not None:
            files.check_each_has(self._columns_named(but=("description",) if feed.description is OMITTED else ()), name)
        self._by_file = self.has_conventions or origins is not None
        # What a result keeps of the caller's rows; None for all. See `results.inputs`.
        self.columns_kept = self.columns_used() if self._is_wide_scan() else None

    def _is_wide_scan(self) -> bool:
        """Whether it scans large typed files, of which the feed leaves most columns alone."""
        used = len(self.columns_used() or self.input_schema)
        unused = len(self.input_schema) - used
        with self.explained():
            return unused > 2 * used and unused * self.source.rows_on_disk() > _MOST_UNUSED_CELLS_KEPT

    @property
    def where(self) -> str:
        return f"The {self.name}" + (f" ({self.source.name})" if self.source.name else "")

    @property
    def looks_across_rows(self) -> bool:
        """Whether an expression, such as a forward fill or a running number, needs other rows than its own."""
        schema = pl.Schema({**self.input_schema, **{a: self.input_schema[name] for a, name in self._aliases.items()}})
        return not all(each.meta.is_literal() or each.meta.is_row_separable(schema=schema) for each in self._computed)

    @property
    def needs_categoricals(self) -> bool:
        """Whether an expression could tell a Categorical column from the same as text."""
        roots = (self._aliases.get(root, root) for each in self._computed for root in each.meta.root_names())
        return self.columns_used() is None or any(isinstance(self.input_schema[name], pl.Categorical) for name in roots)

    def dtype(self, name: str) -> pl.DataType:
        """The dtype of `id` or of an extra column."""
        return self.fields[name].dtype if name in self.fields else pl.Int64()

    def read(self, keep_input: bool = False) -> FeedRows:
        with self.explained():
            chunk = self._whole(self.columns_kept if keep_input else self.columns_used())
            given = self._fields_of(chunk)

            def interpret() -> tuple[ParsedCells, Conventions | None]:
                written = ParsedCells(given, self.feed, self.scale)
                return written, self._conventions(lambda: [written])

            labels, (written, conventions) = together(
                lambda: labels_of(given.rows, self.feed, self.fields),
                interpret,
                rows=given.rows.height if self.has_conventions else 0,
            )
        return self._reading(written, labels, conventions, 0, chunk.rows if keep_input else None)

    def batches(self, rows: int, in_one_pass: bool = False) -> Generator[FeedRows, None, None]:
        """The same rows as `read` gives, a slice at a time, in bounded memory.

        `in_one_pass` skips the pass for conventions, and may raise `Misread`: then all that was given is void.
        """
        with self.explained(), ExitStack() as cleanup:
            chunks = self._chunks(rows, cleanup)

            def written() -> Iterator[ParsedCells]:
                return (ParsedCells(piece, self.feed, self.scale) for chunk in chunks() for piece in chunk.slices(rows))

            early = None
            if in_one_pass and self.has_conventions:
                early = EarlyConventions(self.feed, self.fields, self.name, self._has_plain_numbers)
            conventions, first_row = early or self._conventions(written), 0
            for piece in written():
                if early:
                    early.add(piece)
                yield self._reading(piece, labels_of(piece.chunk.rows, self.feed, self.fields), conventions, first_row)
                first_row += piece.chunk.rows.height
            if early:
                early.confirm()

    def _conventions(self, written: Callable[[], Iterable[ParsedCells]]) -> Conventions | None:
        if not self.has_conventions:
            return None
        return Conventions(written, self.feed, self.fields, self.name, self._has_plain_numbers)

    def _reading(
        self,
        written: ParsedCells,
        labels: Labels,
        conventions: Conventions | None,
        first_row: int,
        input: pl.DataFrame | None = None,
    ) -> FeedRows:
        chunk = written.chunk
        choices = conventions.of(chunk) if conventions else Choices(debit_sign=self.feed.debit_sign or 1)
        accepted, rejected, filtered = sort_rows(
            written, labels, choices, first_row, self.feed, self.fields, self.scale
        )
        if self._origins is not None:
            origins = self._origins(chunk.files)
            accepted, rejected = (
                rows.with_columns(chunk.by_row(origins, rows["row"], first_row)) for rows in (accepted, rejected)
            )
        used = chunk.conventions | conventions.used if conventions else chunk.conventions
        if self.feed.date_format is not None and not self.fields["date"].dtype.is_temporal():
            used |= {("dates", self.feed.date_format)}
        return FeedRows(
            accepted, rejected, chunk.rows.height - filtered, input, _details(filtered, used), chunk.skipped
        )

    def _whole(self, columns: list[str] | None) -> Chunk:
        if isinstance(self.source, Files):
            return joined(list(self.source.chunks(columns, None, self._by_file)))
        return Chunk(self.source.collect(columns), [self.source.name])

    def _chunks(self, rows: int, cleanup: ExitStack) -> Callable[[], Iterable[Chunk]]:
        """A way to go through the fields more than once, since conventions need whole columns first."""
        source = self.source
        if isinstance(source, Files):
            if not self.looks_across_rows:
                return lambda: map(self._fields_of, source.chunks(self.columns_used(), rows, self._by_file))
            whole = self._fields_of(self._whole(self.columns_used()))  # Such an expression needs all the rows.
            return lambda: [whole]

        def batches() -> Iterator[pl.DataFrame]:
            return self._select(source.scan()).collect_batches(chunk_size=rows)

        if not self.has_conventions or source.rows is not None:
            return lambda: (Chunk(batch, [source.name]) for batch in batches())
        # A query is run once: a second run would cost as much, and might give other rows.
        folder, paths = cleanup.enter_context(ScratchFolder(self.temp_dir)).path, []
        for number, batch in enumerate(batches()):
            paths.append(folder / f"{number}.arrow")
            batch.write_ipc(paths[-1], compression="lz4")
        return lambda: (Chunk(pl.read_ipc(path.read_bytes()), [source.name]) for path in paths)

    def _fields_of(self, chunk: Chunk) -> Chunk:
        if self._computed:
            return chunk.with_rows(self._select(chunk.rows.lazy()).collect())
        if all(name == field.column for name, field in self._given.items()):
            return chunk
        return chunk.with_rows(
            pl.DataFrame([chunk.rows[field.column].alias(name) for name, field in self._given.items()])
        )

    def _select(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if self._aliases:
            rows = rows.with_columns(**{alias: pl.selectors.by_name(name) for alias, name in self._aliases.items()})
        # with_columns refuses an expression that changes the number of rows, where select would not.
        return rows.with_columns(**{name: field.expression for name, field in self._given.items()}).select(*self._given)

    def _columns_named(self, but: Iterable[str] = ()) -> list[str]:
        names = [field.column for name, field in self._given.items() if field.computed is None and name not in but]
        names += [self._aliases.get(root, root) for each in self._computed for root in each.meta.root_names()]
        return list(dict.fromkeys(names))

    def columns_used(self) -> list[str] | None:
        """None for all, where an expression picks its columns by type, place or pattern."""
        if any(each.meta.has_multiple_outputs() for each in self._computed):
            return None
        names = self._columns_named()
        try:
            if self._computed:
                self._select(pl.LazyFrame(schema={name: self.input_schema[name] for name in names})).collect_schema()
        except pl.exceptions.PolarsError:  # One needs a column that it does not read, as for its type.
            return None
        return names

    def explained(self) -> AbstractContextManager[None]:
        return self.source.explained(self.name)
