"""Reads a side that is several feeds, such as bank accounts whose files have different layouts, as one."""

import dataclasses
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import polars as pl

from recon.connectors.base import Chunk, Connector, Size
from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.feeds.reader import FeedRows, Reader


class SeveralReader(Reader):
    """Gives the rows of each feed's reader in turn, numbered through and in the same columns.

    A column that the feeds hold in different dtypes becomes text. Where only some feeds have ids, the others' rows
    get their numbers.
    """

    def __init__(self, feed: Feed, parts: Sequence[Reader]) -> None:
        self.feed, self.name, self.scale, self.parts = feed, parts[0].name, parts[0].scale, parts
        self.connector, self.coded = _Connectors(parts), {}
        self.input_schema = pl.Schema(_unite([part.input_schema for part in parts]))
        dtypes = _unite([{name: part.dtype(name) for name in ("id", *part.fields)} for part in parts])
        self.fields = {
            name: dataclasses.replace(field, dtype=dtypes[name])
            for part in parts
            for name, field in part.fields.items()
        }
        files = [path for part in parts for path in part.connector.files()]
        check_read_once(self.name, files)

    @property
    def looks_across_rows(self) -> bool:
        return any(part.looks_across_rows for part in self.parts)

    def columns_used(self) -> list[str] | None:
        used = [part.columns_used() for part in self.parts]
        return None if None in used else list(dict.fromkeys(name for names in used for name in names or ()))

    def read(self, rows: int | None, kept: Sequence[str] = ()) -> Generator[FeedRows, None, None]:
        order, next_row, dtypes = None, 0, {name: self.input_schema[name] for name in kept}
        for part in self.parts:
            first_row = next_row
            for read in part.read(rows, [name for name in kept if name in part.input_schema]):
                valid, rejected = (self._conform(part, it, first_row) for it in (read.valid, read.rejected))
                order = order or (valid.columns, rejected.columns)
                count = read.rows + read.rows_filtered
                given = pl.DataFrame(_fill(read.input, count, dtypes)) if kept else None
                yield dataclasses.replace(read, valid=valid[order[0]], rejected=rejected[order[1]], input=given)
                next_row += count

    def split(self, count: int, for_workers: bool) -> list[Reader]:
        """The rows are numbered through all the feeds, so one task reads them. The caller's feeds do not travel."""
        parts = [part.with_connector(part.connector) for part in self.parts]
        return [SeveralReader(dataclasses.replace(self.feed, data=None), parts)]

    def _conform(self, part: Reader, rows: pl.DataFrame, first_row: int) -> pl.DataFrame:
        rows = rows.with_columns(pl.col("row") + first_row)
        if "id" not in part.fields:
            rows = rows.with_columns(id="row")
        dtypes = {name: self.dtype(name) for it in self.parts for name in ("id", *it.further_columns)}
        dtypes |= {"description": pl.String()} if "description" in self.fields else {}
        return rows.with_columns(_fill(rows, rows.height, dtypes))


def check_read_once(side: str, files: Sequence[str]) -> None:
    """Raise if a file belongs to two of a side's feeds, since its rows would count twice."""
    seen = set()
    for file in files:
        if file in seen:
            raise ReconError(f"Two feeds of the {side} would both read {file}. Give each feed its own files.")
        seen.add(file)


class _Connectors(Connector):
    """Answers for the connectors of several readers together. Their rows are read through those readers."""

    def __init__(self, parts: Sequence[Reader]) -> None:
        self._parts = parts
        self.name = ", ".join(filter(None, (part.connector.name for part in parts)))

    def schema(self) -> pl.Schema:
        return pl.Schema(_unite([part.input_schema for part in self._parts]))

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        raise ReconError("with an executor, each of a side's several feeds must be files.")

    def estimate(self, columns: list[str] | None) -> Size:
        sizes = []
        for part in self._parts:
            own = None if columns is None else [name for name in columns if name in part.input_schema]
            with part.translate_errors():
                size = part.connector.estimate(own)
            if size is None:
                raise ReconError(f"{part.where} cannot be one of several feeds. Collect it, or write it to a file.")
            sizes.append(size)
        return Size.total(sizes)

    def files(self) -> list[str]:
        return [path for part in self._parts for path in part.connector.files()]

    def bytes_on_disk(self) -> int | None:
        lengths = [part.connector.bytes_on_disk() for part in self._parts]
        return None if None in lengths else sum(filter(None, lengths))

    @contextmanager
    def watch(self) -> Iterator[None]:
        with ExitStack() as watching:
            for part in self._parts:
                watching.enter_context(part.watch())
            yield


def _fill(rows: pl.DataFrame | None, height: int, dtypes: Mapping[str, pl.DataType]) -> list[pl.Series]:
    """Return some columns of the rows in the given dtypes. Those that they lack are null."""
    columns = {} if rows is None else rows.to_dict()
    return [columns.get(name, pl.Series(name).clear(height)).cast(dtype) for name, dtype in dtypes.items()]


def _unite(schemas: Sequence[Mapping[str, pl.DataType]]) -> dict[str, pl.DataType]:
    united: dict[str, pl.DataType] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            united[name] = dtype if united.get(name, dtype) == dtype else pl.String()
    return united
