"""A **delivery** is what one side has that the store has not read: new files, a database's changes, or a frame."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from polars import col

from recon.connectors.files import Files
from recon.connectors.frames import Frame
from recon.connectors.postgres import Postgres
from recon.connectors.postgres_changes import DIGEST_COLUMN, Snapshot
from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.spill import read_in_chunks
from recon.feeds.feed import Feed, make_read_options
from recon.feeds.reader import FILTERED, FeedRows, Reader
from recon.feeds.several import check_read_once
from recon.monitoring.fingerprint import fingerprint
from recon.parallel import parallel_map
from recon.paths import Location, is_location, is_url
from recon.schema import REJECTION, Side
from recon.scratch import ScratchFolder
from recon.store.intake.fetcher import Fetcher
from recon.store.intake.identity import spell_id
from recon.store.intake.inbox import Inbox, open_inbox, read_delivered
from recon.store.intake.snapshots import Succession, order_snapshots
from recon.store.intake.statements import StatementCopies
from recon.store.storage.schema import DIGEST, FIELDS, IDENTITY, PROVENANCE, VERSION, StoreSchema
from recon.store.storage.state import StoreState

_MAX_VALUE_SHOWN = 80


@dataclass(frozen=True)
class Delivery:
    """One side's delivery, found and checked but not yet read.

    Args:
        readers: There are several where files differ in their layout.
        database: The snapshot that the readers read.
        statements: The copies of earlier statement files, beside which its own are read, for each of its feeds.
        covers: For a database, the stored entries whose lines it has if they still exist. It withdraws the others.
        succession: If it has one snapshot after another, which overtakes which. That is known once it has been read.
        known_ids: If it is taken in a partition at a time, what `count_known_ids` has made of all its lines.
        is_late: It comes with an earlier day than the store's, as when an old task is run again.
        only_fills: Its files were read before, and are read again only for a column that the store lacks.
    """

    side: Side
    feed: Feed | None = None
    readers: Sequence[Reader] = ()
    inbox: Inbox = field(default_factory=Inbox)
    database: Snapshot | None = None
    statements: Sequence[StatementCopies] = ()
    covers: pl.Expr | None = None
    cursor: Any = None  # How far the feed will have been read.
    succession: Succession | None = None
    known_ids: Sequence[pl.DataFrame] = ()
    is_late: bool = False
    only_fills: bool = False

    @property
    def replaces(self) -> str:
        return "nothing" if self.feed is None else self.feed.replaces

    @property
    def has_snapshots(self) -> bool:
        """Whether each of its files or frames has all rows of its days, or all rows there are."""
        return self.replaces in ("dates", "all")

    @property
    def may_have_several_snapshots(self) -> bool:
        return self.has_snapshots and not self.only_fills and len(self.inbox.with_news) > 1

    def with_succession(self, schema: StoreSchema, payments: Sequence[pl.DataFrame]) -> "Delivery":
        """Put its snapshots in order, given what `list_payments` has made of all its lines."""
        files, by_days = self.inbox.with_news, self.replaces == "dates"
        succession = order_snapshots(files, pl.concat(payments), schema.scope(self.side), by_days)
        return dataclasses.replace(self, succession=succession)

    def blank_rows(self, schema: StoreSchema) -> FeedRows:
        """Return the columns that `read` gives. A description that no file has is not among them."""
        given = {
            *FIELDS,
            VERSION,
            DIGEST,
            IDENTITY,
            "origin",
            *(name for reader in self.readers for name in reader.fields),
        }
        valid = pl.DataFrame([column for column in schema.blank_rows(self.side) if column.name in given])
        return FeedRows(valid, valid.hstack(pl.DataFrame(schema=REJECTION)), 0)

    def read(self, state: StoreState, rows: int | None = None) -> Iterator[FeedRows]:
        """Yield the rows in the store's dtypes, numbered on from its last: so many at a time, or a reader at a time."""
        by_reader: Iterable[Iterable[FeedRows]]
        if rows is None:
            by_reader = parallel_map(lambda reader: [reader.read_all()], self.readers)
        else:
            by_reader = (read_in_chunks(reader, rows) for reader in self.readers)
        blank, next_row = self.blank_rows(state.schema), state.metadata.next_row[self.side]
        for reader, parts in zip(self.readers, by_reader, strict=True):
            first_row = next_row
            for part in parts:
                valid = self._conform(state, reader, part.valid, first_row)
                rejected = self._conform(state, reader, part.rejected, first_row)
                numbered = dataclasses.replace(
                    part,
                    valid=pl.concat([blank.valid, valid], how="diagonal"),
                    rejected=pl.concat([blank.rejected, rejected], how="diagonal"),
                )
                next_row = row_after(numbered, next_row)
                yield numbered

    def read_retracted(self, state: StoreState) -> FeedRows | None:
        """Return the rows of earlier statement files that the delivery, once it has been read, has taken back."""
        readers = [
            copies.reader.with_connector(Frame(copies.outcome.retracted))
            for copies in self.statements
            if copies.reader is not None and copies.outcome.retracted.height
        ]
        if not readers:
            return None
        return FeedRows.concat(list(dataclasses.replace(self, readers=readers).read(state)))

    def _conform(self, state: StoreState, reader: Reader, rows: pl.DataFrame, first_row: int) -> pl.DataFrame:
        is_valid = "reason" not in rows
        rows = rows.with_columns(col("row") + first_row)
        if not state.metadata.has_ids(self.side):
            rows = rows.with_columns(id="row")
        elif "id" not in reader.fields:  # It is one of several feeds, and others may have ids.
            rows = rows.with_columns(id=spell_id(rows, state.schema.scale))
        rows = state.schema.conform(self.side, rows, reader.where, not is_valid and col("reason") == FILTERED)
        if VERSION not in rows:
            return rows
        versions = _parse_versions(rows[VERSION])
        if is_valid and self.database is None:  # A database always shows the latest version.
            _check_ordered(rows[VERSION], versions, reader.where)
        return rows.with_columns(versions)


def row_after(rows: FeedRows, at_least: int) -> int:
    """Return the first row number that these rows have not used."""
    return max([at_least, *(frame["row"][-1] + 1 for frame in (rows.valid, rows.rejected) if frame.height)])


@dataclass(frozen=True)
class DeliveryFinder:
    """Finds deliveries and checks their columns. Connections and copies last until `closing` is closed."""

    state: StoreState
    settings: Settings
    temp_dir: Location | None
    scratch: ScratchFolder
    closing: ExitStack
    fetchers: Mapping[Side, Fetcher] = field(default_factory=dict)  # For the sides that another store reads too.

    def find(self, side: Side, feed: Feed | None, watermark: str | None, place: int = 0) -> Delivery:
        """Find what is new. `watermark` orders the versions of a row, and `place` is the feed's among its side's."""
        delivery = Delivery(side, feed, cursor=self.state.metadata.cursors.get(side))
        if feed is None:
            return delivery
        if feed.has_parts:
            return self._join(delivery, [self.find(side, it, watermark, n) for n, it in enumerate(feed.parts)])
        if isinstance(feed.data, Postgres):
            return self._find_changes(delivery, feed, watermark or feed.data.watermark)
        if not is_location(feed.data):
            return dataclasses.replace(delivery, readers=[self._open_reader(delivery, feed.data, watermark)])

        inbox = open_inbox(self.state.catalogue, side, feed, self._choose_fetcher(side))
        delivery = self._note_files(dataclasses.replace(delivery, inbox=inbox))
        self.closing.enter_context(_naming_objects(inbox))
        if feed.replaces in ("file", "nothing"):  # Otherwise a delivery has the only say on its days.
            copies = StatementCopies(self.state.catalogue, side, place, inbox, self.scratch)
            delivery = dataclasses.replace(delivery, statements=[copies])
        readers = self._open_files(delivery, feed, [file.path for file in inbox.changed], watermark)
        return dataclasses.replace(delivery, readers=readers)

    def find_fills(self, side: Side, feed: Feed | None, watermark: str | None) -> Delivery:
        """Find the files that were read before, are still there, and have all the columns that the job reads now."""
        if feed is not None and feed.has_parts:
            parts = [self.find_fills(side, part, watermark) for part in feed.parts]
            return self._join(Delivery(side, feed, only_fills=True), parts)
        if feed is None or not is_location(feed.data):
            return Delivery(side, only_fills=True)
        inbox = open_inbox(self.state.catalogue, side, feed, self._choose_fetcher(side), read_before=True)
        delivery, readers = Delivery(side, feed, inbox=inbox, only_fills=True), []
        self.closing.enter_context(_naming_objects(inbox))
        for file in inbox.changed:
            with suppress(ReconError):
                readers += self._open_files(delivery, feed, [file.path], watermark)
        return dataclasses.replace(delivery, readers=readers)

    def _choose_fetcher(self, side: Side) -> Fetcher:
        return self.fetchers.get(side) or Fetcher(self.scratch, self.closing)

    def _join(self, delivery: Delivery, parts: Sequence[Delivery]) -> Delivery:
        """Make one delivery of those of a side's several feeds."""
        check_read_once(delivery.side, [path for part in parts for path in part.inbox.paths.values()])
        inbox = Inbox(
            [file for part in parts for file in part.inbox.changed],
            [file for part in parts for file in part.inbox.restamped],
            {origin: path for part in parts for origin, path in part.inbox.paths.items()},
            [path for part in parts for path in part.inbox.passed_over],
        )
        readers = [reader for part in parts for reader in part.readers]
        statements = [copies for part in parts for copies in part.statements]
        return self._note_files(dataclasses.replace(delivery, readers=readers, inbox=inbox, statements=statements))

    def _note_files(self, delivery: Delivery) -> Delivery:
        """Move the cursor on past the files of the delivery's inbox."""
        if not (changed := delivery.inbox.changed):
            return delivery
        known = read_delivered(self.state.catalogue, delivery.side, with_rows=False)
        files = len({*known, *(file.now.origin for file in changed)})
        return dataclasses.replace(delivery, cursor={"files": files, "last": changed[-1].label})

    def _find_changes(self, delivery: Delivery, feed: Feed, watermark: str | None) -> Delivery:
        if feed.replaces == "dates":
            raise ReconError(
                f"The {delivery.side} is a database, which has no deliveries of some days, so replaces cannot be "
                "'dates'. Leave it out or, if old rows are purged and should stay in the store, set it to 'nothing'."
            )
        snapshot = self._choose_fetcher(delivery.side).open_snapshot(feed.data)
        reader = self._open_reader(delivery, snapshot.all_lines(), watermark, {DIGEST: DIGEST_COLUMN})
        snapshot.begin(reader.columns_used(), delivery.cursor, fingerprint([feed], Settings([])))
        # Format 1 kept no digests, so the rows that it took from the database are known only by having no file.
        has_no_digests = "of" in (delivery.cursor or {}) and "tied_out" not in delivery.cursor
        from_database = col("origin").is_null() if has_no_digests else col(DIGEST).is_not_null()
        return dataclasses.replace(
            delivery,
            readers=[reader.with_connector(snapshot.changed_lines())],
            database=snapshot,
            covers=from_database if snapshot.reads_all_lines else None,
            cursor={"tied_out": (delivery.cursor or {}).get("tied_out"), **snapshot.position},
        )

    def _open_files(self, delivery: Delivery, feed: Feed, paths: list[str], watermark: str | None) -> list[Reader]:
        def open_reader(data: object) -> Reader:
            return self._open_reader(delivery, data, watermark)

        readers: list[Reader] = []
        copies = next(iter(delivery.statements), None)
        for are_urls, neighbours in itertools.groupby(paths, is_url):
            if are_urls:
                readers += map(open_reader, neighbours)
                continue
            # Rows must read the same however their files fall into nights, so only files that are alike share a reader.
            options = make_read_options(feed, self.temp_dir, self.settings.scale)
            files = Files(list(neighbours), dataclasses.replace(options, statement_memory=copies))
            with files.translate_errors(delivery.side):
                groups = files.by_group()
            for group in groups:
                alike = open_reader(group)
                # An archive may hold several groups, and opening its path again would give all of them.
                is_split = alike.looks_across_rows and len(group.paths) > 1 and not group.may_overlap
                readers += [open_reader(files.only([path])) for path in group.paths] if is_split else [alike]
                if copies is not None and group.may_overlap:
                    copies.reader = alike
                elif copies is not None:
                    copies.mixed.update(group.paths)
        return readers

    def _open_reader(
        self, delivery: Delivery, data: object, watermark: str | None, further: dict[str, str] | None = None
    ) -> Reader:
        assert delivery.feed is not None
        extra = self.settings.extra_columns(delivery.side) | ({VERSION: watermark} if watermark else {})

        def label_files(files: Sequence[str]) -> pl.Series:
            earlier = delivery.statements[0].labels if delivery.statements else {}
            labels = [earlier.get(name) or delivery.inbox.find_origin(name) for name in files]
            return pl.Series("origin", labels, PROVENANCE["origin"])

        feed = dataclasses.replace(delivery.feed, data=data)
        extra, settings = extra | (further or {}), self.settings
        return Reader(feed, delivery.side, settings.scale, extra, label_files, self.temp_dir, settings.by)


@contextmanager
def _naming_objects(inbox: Inbox) -> Iterator[None]:
    """An error about the copy of an object should name the object."""
    try:
        yield
    except ReconError as error:
        raise ReconError(inbox.name_objects(str(error))) from None


def _parse_versions(values: pl.Series) -> pl.Series:
    """Return integers in the order of the watermarks, and null for what has no order."""
    if values.dtype.is_temporal():
        return values.cast(pl.Datetime("us"), strict=False).to_physical()
    if values.dtype.is_integer():
        return values.cast(pl.Int64, strict=False)
    text = values.cast(pl.String).str.strip_chars().str.replace("T", " ", literal=True)
    version = text.str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)
    for pattern in ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M", "%Y-%m-%d"):
        if version.null_count() > values.null_count():
            version = version.fill_null(text.str.to_datetime(pattern, time_unit="us", strict=False).to_physical())
    return version


def _check_ordered(watermarks: pl.Series, versions: pl.Series, where: str) -> None:
    """Raise if a watermark is given but has no order, since an old version could then replace a newer one."""
    unordered = watermarks.filter(versions.is_null()).cast(pl.String).str.strip_chars().replace("", None).drop_nulls()
    if len(unordered):
        raise ReconError(
            f"{where} has the watermark {unordered[0][:_MAX_VALUE_SHOWN]!r}, which is neither a whole number nor an "
            "ISO timestamp such as 2026-03-31 17:45:00. Write the column that way, or name another."
        )
