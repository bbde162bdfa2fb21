"""Reads a middle feed once for both of its legs.

The first leg to ask for its rows has them read into a `Recording`, in memory if they are few and otherwise in a scratch
folder. Each leg then works out its own fields from the same lines, so a row has the same number in both.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recon import tuning
from recon.connectors.base import Chunk, Connector, ReadOptions, Size
from recon.connectors.files import Files
from recon.engine.settings import Settings
from recon.execution.budget import Budget, Resources, peak_bytes
from recon.execution.execute import open_reader
from recon.execution.sizing import are_plainly_small
from recon.feeds.feed import Feed, make_read_options
from recon.feeds.reader import connect
from recon.flows.flow import FlowLeg, naming_leg
from recon.flows.links import LINE_KEY
from recon.parallel import cached
from recon.paths import is_location, is_url, stamp_file
from recon.schema import Side
from recon.scratch import ScratchFolder, save_copy, scan_own_files
from recon.store.intake.delivery import Delivery

_AMOUNT_FIELDS = ("amount", "credit", "debit")
# Beside a chunk's rows, its file on disk has these columns.
_FILE, _LINE, _VALUE, _REASON = (f"recon: {name}" for name in ("file", "line", "value", "reason"))


@dataclass(frozen=True)
class MiddleFeed:
    """A feed as the target of one leg, and as the source of the next."""

    before: FlowLeg
    as_target: Feed
    after: FlowLeg
    as_source: Feed
    resources: Resources
    scratch: ScratchFolder
    watermark: str | None = None
    _recordings: dict[object, "Recording | None"] = dataclasses.field(default_factory=dict)

    def share(self) -> tuple[Feed, Feed]:
        """Return the feed as the target and as the source, both on one recording of all its rows."""
        with naming_leg(self.before.name):
            connector = connect(self.as_source, self.resources.temp_dir, self.after.scale)
        if connector.snapshot() is not None:  # Its rows are in memory already.
            return dataclasses.replace(self.as_target, data=connector), dataclasses.replace(
                self.as_source, data=connector
            )
        if is_location(self.as_source.data):
            connector = Files(connector.files(), self._read_options)
        recording = Recording(connector, self.list_columns(connector), self.resources, self.scratch)
        return (
            dataclasses.replace(self.as_target, data=self._replay(recording, "target")),
            dataclasses.replace(self.as_source, data=self._replay(recording, "source")),
        )

    def share_delivery(self, delivery: Delivery) -> Delivery:
        """Put the readers of a store's new files on recordings, which the other leg's store finds by the same files."""
        readers = []
        for reader in delivery.readers:
            connector = reader.connector
            # Each store reads bank statements for itself, beside its own copies of the earlier ones.
            is_own = isinstance(connector, Files) and connector.may_overlap
            recording = None if is_own else self._record_files(connector.files(), reader.input_schema)
            readers.append(reader.with_connector(self._replay(recording, delivery.side)) if recording else reader)
        return dataclasses.replace(delivery, readers=readers)

    def record_lines(self, lines: Connector, columns: list[str] | None) -> Connector:
        """Return some lines of a database, which is asked for them only the first time that they are read."""
        return _Replay(Recording(lines, columns, self.resources, self.scratch), has_balances=True)

    def _record_files(self, paths: list[str], schema: pl.Schema) -> "Recording | None":
        """Return None where a reader does not have whole files to itself, as with an archive of several layouts."""
        if not paths or any(map(is_url, paths)):
            return None
        version = tuple((path, stamp_file(path)) for path in paths)  # A file may change between the two legs.
        if version not in self._recordings:
            files = Files(paths, self._read_options)
            with files.translate_errors("feed"):
                first, *others = files.by_group()
            self._recordings[version] = None
            if not others and first.schema() == schema:
                self._recordings[version] = Recording(first, self.list_columns(first), self.resources, self.scratch)
        return self._recordings[version]

    def list_columns(self, connector: Connector) -> list[str] | None:
        """Return the columns that either leg reads, or None for all."""

        def list_used(leg: FlowLeg, feed: Feed, side: Side, settings: Settings) -> list[str] | None:
            if self.watermark is not None:
                feed = dataclasses.replace(feed, keep={**feed.kept_columns, "watermark": self.watermark})
            with naming_leg(leg.name):
                return open_reader(dataclasses.replace(feed, data=connector), side, settings).columns_used()

        earlier = list_used(self.before, self.as_target, "target", self.before.settings)
        later = list_used(self.after, self.as_source, "source", self.after.settings)
        return None if earlier is None or later is None else list(dict.fromkeys([*earlier, *later]))

    @property
    def _read_options(self) -> ReadOptions:
        """Return the options under which its files are read: the later leg's, with the earlier leg's columns too.

        So a line of totals is checked for both legs' amounts, and balances follow the later leg's, which are net.
        """
        temp_dir, scale = self.resources.temp_dir, max(self.before.scale, self.after.scale)
        earlier, later = (make_read_options(feed, temp_dir, scale) for feed in (self.as_target, self.as_source))
        columns = {
            field: list(dict.fromkeys(earlier.columns_of(field) + later.columns_of(field)))
            for field in (*earlier.columns, *later.columns)
            if field not in _AMOUNT_FIELDS
        }
        if LINE_KEY in self.as_source.keep:  # An id that is made of other cells does not help to tell rows from totals.
            columns["id"] = earlier.columns_of("id")
        columns |= {field: later.columns_of(field) for field in _AMOUNT_FIELDS}
        columns["amount"] += [name for name in earlier.amount_columns if name not in later.amount_columns]
        return dataclasses.replace(later, columns=columns, named_fields=earlier.named_fields | later.named_fields)

    def _replay(self, recording: "Recording", side: Side) -> Connector:
        amounts = [[str(getattr(it, name)) for name in _AMOUNT_FIELDS] for it in (self.as_target, self.as_source)]
        return _Replay(recording, has_balances=side == "source" or amounts[0] == amounts[1])


@dataclass(frozen=True)
class _Piece:
    """A chunk that has been read. If it has a `path`, all that it has for each row is in that file."""

    chunk: Chunk
    size: Size
    path: Path | None = None

    @classmethod
    def save(cls, chunk: Chunk, folder: Path) -> "_Piece":
        further = [] if chunk.file is None else [pl.Series(_FILE, chunk.file)]
        if chunk.line_numbers is not None:
            further.append(chunk.number_lines().alias(_LINE))
        if chunk.malformed_lines is not None:
            further += chunk.malformed_lines.rename({"value": _VALUE, "reason": _REASON}).get_columns()
        path = save_copy(chunk.rows.hstack(further).lazy(), folder)
        blank = pl.DataFrame(schema=chunk.rows.schema)
        rest = dataclasses.replace(chunk, rows=blank, file=None, malformed_lines=None, line_numbers=None, parsed={})
        return cls(rest, Size.of_frame(chunk.rows), path)

    def load(self) -> Chunk:
        if self.path is None:
            return self.chunk
        saved = scan_own_files(self.path).collect()
        has_malformed_lines = _REASON in saved
        return dataclasses.replace(
            self.chunk,
            rows=saved[self.chunk.rows.columns],
            file=saved[_FILE].to_numpy() if _FILE in saved else None,
            malformed_lines=saved.select(value=_VALUE, reason=_REASON) if has_malformed_lines else None,
            line_numbers=functools.partial(saved.get_column, _LINE) if _LINE in saved else None,
        )


class Recording:
    """A connector's chunks. They are read when they are first asked for, and never again."""

    def __init__(
        self, connector: Connector, columns: list[str] | None, resources: Resources, scratch: ScratchFolder
    ) -> None:
        self.connector, self._columns, self._resources, self._scratch = connector, columns, resources, scratch

    @cached
    def pieces(self) -> list[_Piece]:
        connector, columns = self.connector, self._columns
        with connector.watch():
            if self._fits_in_memory():
                return [_Piece(chunk, Size.of_frame(chunk.rows)) for chunk in connector.chunks(columns, None, True)]
            chunks = connector.chunks(columns, tuning.STREAM_CHUNK_ROWS, True)
            slices = (part for chunk in chunks for part in chunk.slices(tuning.STREAM_CHUNK_ROWS))
            return [_Piece.save(part, self._scratch.path) for part in slices]

    def _fits_in_memory(self) -> bool:
        """The rows stay in memory only if a leg that is twice their size would fit beside them."""
        if are_plainly_small([self.connector], self._resources):
            return True
        size = None if self._resources.has_workers else self.connector.estimate(self._columns)
        return size is not None and size.bytes + 2 * peak_bytes(size) < Budget.measure(self._resources).room


class _Replay(Connector):
    """A recording, as one leg reads it. Only a leg whose amounts the file's balances follow `has_balances`."""

    def __init__(self, recording: Recording, has_balances: bool) -> None:
        self._recording, self._has_balances = recording, has_balances
        self._origin = origin = recording.connector
        self.name, self.has_headers, self.has_plain_numbers = origin.name, origin.has_headers, origin.has_plain_numbers

    def schema(self) -> pl.Schema:
        return self._origin.schema()

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        return self.split(1, False, False)[0].chunks(columns)

    def estimate(self, columns: list[str] | None) -> Size:
        return Size.total(piece.size for piece in self._recording.pieces)

    def split(self, count: int, by_row: bool, by_file: bool) -> Sequence[Connector]:
        """The parts no longer know the recording, and so can be sent to workers."""
        pieces = self._recording.pieces
        if not self._has_balances:
            pieces = [dataclasses.replace(piece, chunk=_drop_balances(piece.chunk)) for piece in pieces]
        is_separable = by_row and all(piece.chunk.stated is None for piece in pieces)
        step = max(-(-len(pieces) // count) if is_separable else len(pieces), 1)
        return [_Pieces(self, pieces[start : start + step]) for start in range(0, len(pieces) or 1, step)]

    def files(self) -> list[str]:
        return self._origin.files()

    def bytes_on_disk(self) -> int | None:
        return self._origin.bytes_on_disk()

    def check_columns(self, columns: Iterable[str], side: str) -> None:
        self._origin.check_columns(columns, side)

    def failed_part(self) -> str:
        return self._origin.failed_part()

    def hide_secrets(self, text: str) -> str:
        return self._origin.hide_secrets(text)


class _Pieces(Connector):
    def __init__(self, whole: Connector, pieces: Sequence[_Piece]) -> None:
        self._schema, self._pieces = whole.schema(), pieces
        self.name, self.has_headers, self.has_plain_numbers = whole.name, whole.has_headers, whole.has_plain_numbers

    def schema(self) -> pl.Schema:
        return self._schema

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        return (piece.load() for piece in self._pieces)


def _drop_balances(chunk: Chunk) -> Chunk:
    """Keep the figures that the connector has checked against the file's own columns. Those hold for either leg."""
    return chunk if chunk.stated is None else dataclasses.replace(chunk, stated=chunk.stated.drop_nulls("found"))
