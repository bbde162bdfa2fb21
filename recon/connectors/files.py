"""Where a feed's rows come from: memory, files, or anything else that is a `Source`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from recon.connectors.base import Chunk, Connector, FileGroup
from recon.connectors.formats import parts_of
from recon.connectors.frames import in_memory
from recon.connectors.headers import find_header, folded
from recon.connectors.parquet import Columnar
from recon.connectors.scans import rows_scanned
from recon.errors import ReconError, first_line, suggest_names
from recon.feeds.feed import Feed
from recon.parsing.amounts import never_ambiguous, number_text, widened
from recon.paths import Location, find_files, is_location, is_url, redact_url


def common_dtype(one: pl.DataType, other: pl.DataType, timezone: str | None) -> pl.DataType | None:
    """None where no type holds both."""
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    both = (one, other)
    if any(dtype.is_nested() or dtype in (pl.Binary, pl.Object) for dtype in both):
        return None
    if all(dtype.is_integer() for dtype in both):
        return pl.Decimal(38, 0) if {pl.UInt64(), pl.Int128()} & {one, other} else pl.Int64()
    if all(dtype.is_integer() or dtype.is_decimal() for dtype in both):
        return pl.Decimal(38, max(getattr(dtype, "scale", 0) for dtype in both))
    if all(dtype.is_float() for dtype in both):
        return pl.Float64()
    zones = {getattr(dtype, "time_zone", None) for dtype in both}
    if len(zones) > 1 and timezone is None:
        return None  # Each would count on its day in its own zone.
    if all(dtype in (pl.Date, pl.Datetime) for dtype in both):
        return pl.Datetime("us", None if None in zones else zones.pop() if len(zones) == 1 else timezone)
    return pl.String()


def conformed(values: pl.Series, dtype: pl.DataType, is_amount: bool, feed: Feed) -> pl.Series:
    given = values.dtype
    if isinstance(given, pl.Datetime) and given.time_zone and given.time_zone != getattr(dtype, "time_zone", None):
        values = values.dt.convert_time_zone(feed.timezone or given.time_zone)
        values = values if getattr(dtype, "time_zone", None) else values.dt.replace_time_zone(None)
    if dtype == pl.String and given.is_numeric():
        return never_ambiguous(number_text(values), feed.decimal_mark) if is_amount else number_text(values)
    if dtype == pl.String and given.is_temporal() and feed.date_format is not None:
        return values.cast(pl.Datetime).dt.to_string(feed.date_format)  # As the other files' dates are written.
    return widened(values) if given.is_float() else values.cast(dtype)


_SCAN_ROWS = 500_000


class Files(Connector):
    has_plain_numbers = False

    def __init__(self, feed: Feed, temp_dir: Location | None = None, paths: list[str] | None = None) -> None:
        """`paths` are some of the feed's files, found already; by default, all."""
        self._feed, self._temp_dir = feed, temp_dir
        self.paths = paths or list(find_files(feed.data).values())
        self.name = redact_url(self.paths[0]) + (f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else "")
        self._current = self.name
        self._parts: list[FileGroup] = []
        self._stamps: list[tuple[int, int]] = []
        self._schema: dict[str, pl.DataType] = {}
        self._clashes: dict[str, str] = {}
        self._needed: list[str] = []
        self.has_headers = False  # Whether columns are named by lines that someone may have typed.

    def schema(self) -> pl.Schema:
        """The columns of all the files. Ones that differ in type get a type that holds both."""
        if not self._parts:
            self._inspect()
        if not self._schema:
            for part in self._parts:
                for name, column in self._columns_of(part).items():
                    ours, theirs = self._schema.setdefault(column, part.schema[name]), part.schema[name]
                    if (dtype := common_dtype(ours, theirs, self._feed.timezone)) is None:
                        self._clashes[column] = (
                            f"{theirs} in {redact_url(part.paths[0])}, but {ours} in the files before it"
                        )
                    self._schema[column] = ours if dtype is None else dtype
        return pl.Schema(self._schema)

    @property
    def length(self) -> int | None:
        """In bytes, when their columns were checked. None if some are in an object store."""
        return sum(size for size, _ in self._stamps) if len(self._stamps) == len(self.paths) else None

    def rows_on_disk(self) -> float:
        return rows_scanned(self.scan())

    def files(self) -> list[str]:
        return self.paths

    def only(self, paths: list[str]) -> "Files":
        return Files(self._feed, self._temp_dir, paths)

    def by_layout(self) -> list["Files"]:
        """Neighbours of one format and layout, as sources of their own. Each keeps its columns and their types."""
        self._inspect()
        stamps, sources = dict(zip(self.paths, self._stamps, strict=True)), []
        for part in self._parts:
            sources.append(alike := self.only(part.paths))
            alike._adopt([part], [stamps[path] for path in part.paths])
        return sources

    def check_each_has(self, columns: Iterable[str], side: str) -> None:
        """A column that the feed uses must be in every file, with types that go together."""
        self._needed = list(columns)
        for part in self._parts if len(self._parts) > 1 or self._clashes else ():
            having = set(self._columns_of(part).values())
            for column in self._needed:
                if column not in having:
                    where = f"The {side} ({redact_url(part.paths[0])})"
                    raise ReconError(
                        f"{where} has no column {column!r}, unlike other files. {suggest_names(column, having)}"
                    )
                if column in self._clashes:
                    advice = "Give them one type; for timestamps, setting timezone is enough."
                    raise ReconError(f"The {side}'s column {column!r} holds {self._clashes[column]}. {advice}")

    def scan(self) -> pl.LazyFrame:
        if part := self._lone_columnar():
            return part.scan()

        def batches(
            columns: list[str] | None, keep: pl.Expr | None, rows: int | None, _: object
        ) -> Iterator[pl.DataFrame]:
            for chunk in self.chunks(None, _SCAN_ROWS, by_file=False):
                batch = chunk.rows if keep is None else chunk.rows.filter(keep)
                batch = batch if rows is None else batch.head(rows)
                yield batch if columns is None else batch.select(pl.selectors.by_name(columns))
                if rows is not None and not (rows := rows - batch.height):
                    return

        return register_io_source(batches, schema=self.schema())

    def scan_as_text(self) -> pl.LazyFrame:
        return part.scan_as_text() if (part := self._lone_columnar()) else self.scan()

    def _lone_columnar(self) -> Columnar | None:
        """All the files as one part, if Polars can scan them by itself."""
        self.schema()  # Finds the parts.
        return self._parts[0] if len(self._parts) == 1 and isinstance(self._parts[0], Columnar) else None

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        """The rows, about `rows` at a time or a part at a time. `by_file` asks for each row's file."""
        schema = self.schema()
        if self._stamps != self._stamped():  # A file was delivered again since its header was read.
            self._inspect()
            if any(column not in self._columns_of(part).values() for part in self._parts for column in self._needed):
                raise ReconError(f"The columns of {self.name} changed after they were checked. Run again.")
        wanted = {name: schema[name] for name in columns or schema}
        for part in self._parts:
            names = {column: name for name, column in self._columns_of(part).items() if column in wanted}
            with self._reading(part):
                for chunk in part.chunks(None if columns is None else list(names.values()), rows, by_file):
                    yield chunk.with_rows(self._conformed(chunk.rows, names, wanted))

    def blame(self) -> str:
        return self._current

    @contextmanager
    def _reading(self, part: FileGroup) -> Iterator[None]:
        self._current = redact_url(part.paths[0])
        try:
            yield
        except pa.ArrowException as error:
            raise pl.exceptions.ComputeError(first_line(error)) from None
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            for path in part.paths if len(part.paths) > 1 else ():
                self._current = redact_url(path)
                for alone in parts_of(path, self._feed, self._temp_dir):
                    list(alone.chunks(None, None, by_file=False))
            raise
        self._current = self.name

    def _conformed(self, rows: pl.DataFrame, names: dict[str, str], schema: dict[str, pl.DataType]) -> pl.DataFrame:
        if list(rows.schema.items()) == list(schema.items()):
            return rows
        amounts = {find_header(name, schema) for name in self._feed.columns_of(*self._feed.amount_fields)}
        columns = {}
        for column, dtype in schema.items():
            values = rows[names[column]] if column in names else None
            if values is None or (column in self._clashes and values.dtype != dtype):
                values = pl.Series(dtype=dtype).clear(rows.height)
            is_same = values.dtype == dtype
            columns[column] = values if is_same else conformed(values, dtype, column in amounts, self._feed)
        return pl.DataFrame(columns)

    def _columns_of(self, part: FileGroup) -> dict[str, str]:
        """For each of a part's columns, its name in the whole: the first file's spelling."""
        if not self.has_headers:
            return {name: name for name in part.schema}
        known = {folded(column): column for column in self._schema if column not in part.schema}
        return {name: name if name in self._schema else known.pop(folded(name), name) for name in part.schema}

    def _stamped(self) -> list[tuple[int, int]]:
        stats = [os.stat(path) for path in self.paths if not is_url(path)]
        return [(stat.st_size, stat.st_mtime_ns) for stat in stats]

    def _inspect(self) -> None:
        parts, stamps = list[FileGroup](), self._stamped()
        for path in self.paths:
            self._current = redact_url(path)
            if parts and isinstance(parts[-1], Columnar) and not is_url(path) and parts[-1].absorbs_parquet(path):
                continue
            for part in parts_of(path, self._feed, self._temp_dir):
                if not (parts and parts[-1].absorbs(part)):
                    parts.append(part)
        self._adopt(parts, stamps)

    def _adopt(self, parts: list[FileGroup], stamps: list[tuple[int, int]]) -> None:
        self._parts, self._stamps, self._current = parts, stamps, self.name
        self.has_headers = any(part.has_headers for part in parts)


def open_source(feed: Feed, temp_dir: Location | None) -> Connector:
    if isinstance(feed.data, Connector):
        return feed.data
    return Files(feed, temp_dir) if is_location(feed.data) else in_memory(feed.data)
