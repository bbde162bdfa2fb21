"""Reads one feed. `Reader.read` is the only reading loop: one-off, partitioned and nightly runs all go through it."""

import copy
import dataclasses
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from recon.connectors.base import Chunk, Connector, Convention
from recon.connectors.files import Files
from recon.connectors.frames import connect_to_data
from recon.errors import ReconError
from recon.feeds.cells import ParsedCells, parse_cells
from recon.feeds.controls import Controller
from recon.feeds.feed import OMITTED, Feed, make_read_options
from recon.feeds.fields import BALANCE, FILTER, InputColumns
from recon.feeds.inference import InferredFormats, infer_formats, infers_across_files, needs_inference
from recon.feeds.opening import list_given_balances
from recon.feeds.validate import read_identifiers, validate_rows
from recon.paths import Location, find_files, is_location
from recon.schema import CURRENCY, SKIPPED, Dtypes
from recon.stages import count_done

FILTERED = "the row does not pass the filter"


@dataclass(frozen=True)
class FeedRows:
    """Some or all rows of a feed, read and checked, with all else that reading them has shown.

    Valid rows have `row` (their position in the input), `id`, `reference`, `key` (null for none), `amount` (whole
    units of 10^-scale), `currency` (null for none), `date`, `description` if the feed has one, and the reader's extra
    columns. Rejected rows have the same, as far as they could be read, and `column`, `value` and `reason`.
    """

    valid: pl.DataFrame
    rejected: pl.DataFrame
    rows: int  # For the proof, these are counted before they are told apart. Rows filtered out are not among them.
    rows_filtered: int = 0
    conventions: frozenset[Convention] = frozenset()
    skipped: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=SKIPPED))  # Lines that are not rows.
    input: pl.DataFrame | None = None  # The caller's rows as they came, where those were asked for.
    controls: pl.DataFrame | None = None  # In the columns of `control_columns`. They come with a feed's last part.
    balances: pl.DataFrame | None = None  # In those of `balance_columns`, and with that part too.

    @classmethod
    def concat(cls, parts: Sequence["FeedRows"]) -> "FeedRows":
        if len(parts) == 1:
            return parts[0]
        inputs = [part.input for part in parts if part.input is not None]
        controls = [part.controls for part in parts if part.controls is not None]
        balances = [part.balances for part in parts if part.balances is not None]
        return cls(
            pl.concat((part.valid for part in parts), how="diagonal"),
            pl.concat((part.rejected for part in parts), how="diagonal"),
            sum(part.rows for part in parts),
            sum(part.rows_filtered for part in parts),
            frozenset().union(*(part.conventions for part in parts)),
            pl.concat(part.skipped for part in parts),
            pl.concat(inputs) if inputs else None,
            pl.concat(controls) if controls else None,
            pl.concat(balances, how="diagonal") if balances else None,
        )

    def without_rows(self) -> "FeedRows":
        """Keep only the columns, counts, conventions and skipped lines, once the rows have gone elsewhere."""
        # These are new frames, because `clear` would keep the rows' memory alive.
        valid, rejected = (pl.DataFrame(schema=frame.schema) for frame in (self.valid, self.rejected))
        return dataclasses.replace(self, valid=valid, rejected=rejected, input=None)

    def describe(self) -> dict[str, Any]:
        """Say how the feed was read, for the run record."""
        conventions: dict[str, list[str]] = {}
        for name, value in sorted(self.conventions):
            conventions.setdefault(name, []).append(value)
        return {"rows_filtered": self.rows_filtered, "conventions": conventions, "lines_skipped": self.skipped.height}


class Reader:
    """A feed whose fields have been found among its columns. Making one reads no rows."""

    def __init__(
        self,
        feed: Feed,
        name: str,
        scale: int,
        extra: Mapping[str, str | pl.Expr],
        origins: Callable[[Sequence[str]], pl.Series] | None = None,
        temp_dir: Location | None = None,
        by: Sequence[str] = (),
    ) -> None:
        """`name` is the side, for messages. `extra` maps further columns of the rows to what they hold.

        `origins` is for a store. It turns the names of files into labels, and rows then have one more column, with the
        label of their file. Rows that fail the filter then come too, among the rejected, with the reason `FILTERED`.
        `by` names the extra columns that are scopes, each of which may have a balance of its own.
        """
        self.feed, self.name, self.scale, self._origins = feed, name, scale, origins
        self.connector = connect(feed, temp_dir, scale)
        with self.translate_errors():
            self.input_schema = self.connector.schema()
        columns = InputColumns(self.input_schema, self.where, self.connector.has_headers)
        for scope, value in (feed.scope or {}).items():
            if scope not in by or scope == "currency":
                raise ReconError(
                    f"{self.where} has the scope {scope!r}. That must be a column of by, other than currency."
                )
            extra = {**extra, scope: pl.lit(value, pl.String if isinstance(value, str) else pl.Int64)}
        self.fields = columns.fields(feed, extra)
        self.further_columns = [name for name in (*extra, *feed.kept_columns) if name in self.fields]
        row_filter = columns.row_filter(feed)
        for_controls = columns.balance_fields(feed, is_in_order=not self.connector.has_plain_numbers)
        self._selected = self.fields | for_controls | ({} if row_filter is None else {FILTER: row_filter})
        self._scopes = [name for name in by if name != "currency"]
        self._opening_balances = list_given_balances(feed, self._scopes, scale)
        self._aliases = columns.aliases
        self._expressions = [field.computed for field in self._selected.values() if field.computed is not None]
        self.coded = self._find_coded_columns()
        self._has_plain_numbers = self.connector.has_plain_numbers
        # Whether what a value means depends on its file's whole column, as with a decimal mark or a date order.
        self._infers_formats = needs_inference(feed, {name: field.dtype for name, field in self.fields.items()})
        optional = ["description"] if feed.description is OMITTED else []
        optional += [name for name in for_controls if feed.balance is OMITTED or name != BALANCE]
        self.connector.check_columns(self._columns_named(but=optional), name)

    @property
    def where(self) -> str:
        """The feed, as the subject of a message."""
        return f"The {self.name}" + (f" ({self.connector.name})" if self.connector.name else "")

    @property
    def looks_across_rows(self) -> bool:
        """Whether an expression, such as a forward fill or a running number, needs other rows than its own."""
        schema = pl.Schema({**self.input_schema, **{a: self.input_schema[name] for a, name in self._aliases.items()}})
        return not all(it.meta.is_literal() or it.meta.is_row_separable(schema=schema) for it in self._expressions)

    def dtype(self, name: str) -> pl.DataType:
        """Return the dtype of `id` or of an extra column."""
        return self.fields[name].dtype if name in self.fields else pl.Int64()

    def columns_used(self) -> list[str] | None:
        """Return the columns that the fields need, or None for all, where an expression picks by type or pattern."""
        if any(expression.meta.has_multiple_outputs() for expression in self._expressions):
            return None
        names = self._columns_named()
        try:
            if self._expressions:
                self._select(pl.LazyFrame(schema={name: self.input_schema[name] for name in names})).collect_schema()
        except pl.exceptions.PolarsError:  # An expression needs a column that it does not read, as for its type.
            return None
        return names

    def columns_to_read(self, kept: Sequence[str]) -> list[str] | None:
        """Return the columns that the fields need and those `kept`, or None for all."""
        used = self.columns_used()
        return None if used is None else list(dict.fromkeys([*kept, *used]))

    def read_all(self, kept: Sequence[str] = ()) -> FeedRows:
        return FeedRows.concat(list(self.read(None, kept)))

    def read(self, rows: int | None, kept: Sequence[str] = ()) -> Generator[FeedRows, None, None]:
        """Yield the feed at most so many rows at a time, or else all at once. There is always one part.

        `kept` names the columns of the caller's that each part is to carry as its `input`. Where formats have to be
        inferred, a feed that is read in parts is gone through twice: a value depends on its whole column.
        """
        columns = self.columns_to_read(kept)
        with self.translate_errors():
            is_held = rows is None or self.looks_across_rows
            held = list(self._parse(columns, rows, is_whole=True)) if is_held else []

            def cells_of_all() -> Iterator[ParsedCells]:
                return (cells for _, cells in held or self._parse(self.columns_used(), rows))

            openings = [int(it.scaleb(self.scale)) * self.feed.sign for it in self._opening_balances["opening"]]
            formats = infer_formats(
                cells_of_all, self.feed, self.fields, self.name, self._has_plain_numbers, openings, self.scale
            )
            controller = Controller(self.feed, self.scale, self._scopes, self.connector.has_headers, rows is None)
            first_row, part = 0, None
            for given, cells in held or self._parse(columns, rows):
                if part is not None:
                    yield part
                part = self._validate(cells, formats, first_row, controller)
                part = dataclasses.replace(part, input=given[list(kept)]) if kept else part
                first_row += given.height
                count_done(given.height)
            assert part is not None
            controls, balances = controller.finish(self._opening_balances, formats.unsigned)
            yield dataclasses.replace(part, controls=controls, balances=balances)

    def split(self, count: int, for_workers: bool) -> list["Reader"]:
        """Return up to `count` readers that give these rows between them, in order, each numbering its own from 0."""
        is_separable = not self.looks_across_rows
        with self.translate_errors():
            by_row = is_separable and not self._infers_formats and BALANCE not in self._selected
            by_file = is_separable and for_workers and not infers_across_files(self.feed, BALANCE in self._selected)
            parts = self.connector.split(count, by_row, by_file)
        return [self.with_connector(part) for part in parts]

    def with_connector(self, connector: Connector) -> "Reader":
        """Return the same reader with its rows somewhere else. The caller's data does not travel with it."""
        moved = copy.copy(self)
        moved.connector, moved.feed = connector, dataclasses.replace(self.feed, data=None)
        return moved

    def translate_errors(self) -> AbstractContextManager[None]:
        return self.connector.translate_errors(self.name)

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Raise if the feed changes during the block. Errors of the block itself are not blamed on the feed."""
        watching = self.connector.watch()
        with self.translate_errors():
            watching.__enter__()
        yield
        with self.translate_errors():
            watching.__exit__(None, None, None)

    def _parse(
        self, columns: list[str] | None, rows: int | None, is_whole: bool = False
    ) -> Iterator[tuple[pl.DataFrame, ParsedCells]]:
        """Yield the caller's rows beside their parsed fields. With `is_whole`, expressions see all rows at once."""
        chunks: Iterable[Chunk] = self._chunks(columns, None if is_whole else rows)
        if is_whole:
            chunks = [Chunk.concat(list(chunks))]
        for chunk in chunks:
            step = rows or max(chunk.rows.height, 1)
            for number, fields in enumerate(self._compute_fields(chunk).slices(step)):
                yield chunk.rows.slice(number * step, step), parse_cells(fields, self.feed, self.scale)

    def _chunks(self, columns: list[str] | None, rows: int | None) -> Iterator[Chunk]:
        """Yield the connector's chunks, or one without rows if it has none."""
        is_empty = True
        by_file = self._infers_formats or self._origins is not None or BALANCE in self._selected
        for chunk in self.connector.coded_chunks(columns, rows, by_file, self.coded):
            is_empty = False
            yield chunk
        if is_empty:
            yield Chunk(pl.DataFrame(schema=self.input_schema), [self.connector.name])

    def _validate(
        self, cells: ParsedCells, formats: InferredFormats, first_row: int, controller: Controller
    ) -> FeedRows:
        chunk = cells.chunk
        identifiers, format = read_identifiers(chunk.rows, self.feed, self.fields), formats.for_rows(chunk, first_row)
        valid, rejected, filtered, read = validate_rows(cells, identifiers, format, first_row, self.fields, self.scale)
        controller.add(chunk, read, None if cells.balance is None else cells.balances(format))
        if self._origins is not None:
            origins, parts = self._origins(chunk.files), (valid, rejected, filtered)
            valid, rejected, filtered = (it.with_columns(chunk.by_row(origins, it["row"], first_row)) for it in parts)
            if filtered.height:
                rejected = pl.concat([rejected, filtered.with_columns(reason=pl.lit(FILTERED))], how="diagonal")
                rejected = rejected.sort("row")
        conventions = chunk.conventions | formats.conventions
        if self.feed.date_format is not None and not self.fields["date"].dtype.is_temporal():
            conventions |= {("dates", self.feed.date_format)}
        rows = chunk.rows.height - filtered.height
        return FeedRows(valid, rejected, rows, filtered.height, conventions, chunk.skipped)

    def _compute_fields(self, chunk: Chunk) -> Chunk:
        """Return the chunk with a column for each field, under the field's name."""
        if chunk.parsed:
            columns = {name: it.column for name, it in self.fields.items() if it.computed is None}
            parsed = {
                (name, decimals): frame
                for (column, decimals), frame in chunk.parsed.items()
                for name in columns
                if columns[name] == column
            }
            chunk = dataclasses.replace(chunk, parsed=parsed)
        if self._expressions:
            return chunk.with_rows(self._select(self._restore_categoricals(chunk.rows).lazy()).collect())
        return chunk.with_rows(pl.DataFrame([chunk.rows[it.column].alias(name) for name, it in self._selected.items()]))

    def _restore_categoricals(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A slice of a scan has text for Categoricals, but an expression may be able to tell the two apart."""
        seen = rows.columns if self.columns_used() is None else self._expression_roots()
        changed = [name for name in seen if rows[name].dtype != self.input_schema[name]]
        return rows.with_columns(rows[name].cast(self.input_schema[name]) for name in changed) if changed else rows

    def _select(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if self._aliases:
            rows = rows.with_columns(**{alias: pl.selectors.by_name(name) for alias, name in self._aliases.items()})
        # `with_columns` refuses an expression that changes the number of rows, where `select` would not.
        return rows.with_columns(**{name: it.expression for name, it in self._selected.items()}).select(*self._selected)

    def _find_coded_columns(self) -> Dtypes:
        """Return the column of currencies, if it is text that nothing else reads. It may be read as codes."""
        currency = self.fields.get("currency")
        if currency is None or currency.computed is not None or currency.dtype != pl.String:
            return {}
        return {} if currency.column in self._columns_named(but=["currency"]) else {currency.column: CURRENCY}

    def _columns_named(self, but: Iterable[str] = ()) -> list[str]:
        names = [field.column for name, field in self._selected.items() if field.computed is None and name not in but]
        return list(dict.fromkeys([*names, *self._expression_roots()]))

    def _expression_roots(self) -> list[str]:
        roots = (root for expression in self._expressions for root in expression.meta.root_names())
        return list(dict.fromkeys(self._aliases.get(root, root) for root in roots))


def connect(feed: Feed, temp_dir: Location | None = None, scale: int = 4) -> Connector:
    """Return the connector for a feed's data."""
    if isinstance(feed.data, Connector):
        return feed.data
    return open_files(feed, temp_dir, scale=scale) if is_location(feed.data) else connect_to_data(feed.data, temp_dir)


def open_files(feed: Feed, temp_dir: Location | None = None, paths: list[str] | None = None, scale: int = 4) -> Files:
    """Return the connector for a feed's files, or for those of them that have been found already as `paths`."""
    return Files(paths or list(find_files(feed.data).values()), make_read_options(feed, temp_dir, scale))
