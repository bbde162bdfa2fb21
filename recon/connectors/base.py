"""The one way in: a `Connector` gives the rows of a frame, of files or of a database as `Chunk`s."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon import tuning
from recon.errors import translate_errors
from recon.paths import Location, redact_url
from recon.schema import SKIPPED, Dtypes

if TYPE_CHECKING:
    from recon.connectors.statements.earlier import StatementMemory

Convention = tuple[str, str]  # Such as ("separator", ";").
ParsedAmounts = dict[tuple[str, int], pl.DataFrame]  # What `parse_amounts` has given, by column and decimals.

# The figures that a file may state about its rows, which `recon.feeds` checks.
#
# | Figure                                 | Is compared with                                                   |
# | -------------------------------------- | ------------------------------------------------------------------ |
# | `opening`                              | The closing balance of the account's statement before              |
# | `closing`                              | The opening balance plus the rows, if the statement has an opening |
# | `total`                                | The sum of the rows, with money out as negative                    |
# | `credits`, `debits`                    | The sum of the rows of one direction, without a sign               |
# | `turnover`                             | The sum of all the rows, without their signs                       |
# | `count`, `credit_count`, `debit_count` | The number of rows: of all, or of one direction                    |
#
# A bank statement's parser may also give these two, and gives all its figures with its first chunk. An `interim` is an
# intraday report's last balance: it is compared with its `found`, and no statement has to follow from it. An `implied`
# stands in for an opening balance that is not stated: it is the closing balance less the entries.
#
# A stated figure. Those of one statement, which is of one account and currency, agree in the first seven columns.
STATED: Dtypes = {
    "file": pl.String(),  # As in `Chunk.files`.
    "statement": pl.Int64(),  # Tells the statements of a file apart, and ascends through it.
    "account": pl.String(),
    "currency": pl.String(),
    "number": pl.String(),  # The bank's number for the statement, if it gives one. Its pages share it.
    "first_row": pl.Int64(),  # The place of the statement's first row among all the rows of its file, from 0.
    "rows": pl.Int64(),  # How many rows it has, one after the other.
    "figure": pl.String(),  # One of those above. Null only says where a statement lies, ahead of its figures.
    "line": pl.Int64(),
    "date": pl.Date(),  # The day of a balance.
    "stated": pl.String(),  # A plain number, such as -1234.5.
    # What the connector finds in its place, since a total may be of records, or of one column, and not of the rows.
    # It is null only for a balance, which is then checked against the rows.
    "found": pl.String(),
}

# The reasons for rejecting a whole line.
IN_DOUBT = "line reads like a total or a balance, but the rows do not add up to it; mend it, or leave it out by filter"
UNDECIDED = "line equals the sum of other lines, and nothing shows whether it is a total or a payment"
TOO_MANY_CELLS = "line has more than the {} cells of the header; a quote may be missing"

_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class ReadOptions:
    """What reading files needs to know of a feed. The options that `Feed` has too mean the same here."""

    columns: Mapping[str, Sequence[str]]  # For each field that is turned on, the columns that it is made from.
    named_fields: frozenset[str] = frozenset()  # The fields whose column the feed names.
    computed_fields: frozenset[str] = frozenset()  # The fields that are expressions.
    has_header: bool = True
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    date_format: str | None = None
    decimal_mark: str | None = None
    timezone: str | None = None
    placeholders: Sequence[str] = ()
    storage_options: dict[str, str] | None = field(default=None, repr=False)
    temp_dir: Location | None = None
    split_batches: bool = False
    statement_memory: "StatementMemory | None" = None  # A store's, so that statements are read beside earlier ones.
    # These are for adding up rows, to compare them with the lines of totals.
    scale: int = 4
    minor_digits: int = 0
    debit_words: Sequence[str] = ()  # All that the direction column may call a debit, in lower case.
    unmarked: str | None = None
    currency_code: str | None = None

    def columns_of(self, *fields: str) -> list[str]:
        return [column for name in fields for column in self.columns.get(name, ())]

    @property
    def amount_columns(self) -> list[str]:
        return self.columns_of("amount", "credit", "debit")


class Size(NamedTuple):
    """How many rows there are, and how many bytes their values take in memory."""

    rows: int
    bytes: int

    @classmethod
    def of_frame(cls, frame: pl.DataFrame) -> "Size":
        return cls(frame.height, int(frame.estimated_size()))

    @classmethod
    def of_scan(cls, scan: pl.LazyFrame) -> "Size":
        """Count the rows of a plain scan of typed files, and take their width from samples."""
        count = scan.select(pl.len()).collect().item()
        starts = [0, count // 2, max(count - _SAMPLE_ROWS, 0)] if count >= tuning.SAMPLE_THRICE_FROM_ROWS else [0]
        sample = cls.total(cls.of_frame(scan.slice(start, _SAMPLE_ROWS).collect()) for start in starts)
        return cls(count, sample.bytes * count // max(sample.rows, 1))

    @classmethod
    def total(cls, sizes: Iterable["Size"]) -> "Size":
        return cls(*map(sum, zip((0, 0), *sizes, strict=True)))


@dataclass(frozen=True)
class Chunk:
    """Some rows as a connector found them, before their amounts and dates are read."""

    rows: pl.DataFrame
    files: Sequence[str] = ("",)  # Names for messages. Formats are inferred for each file.
    file: NDArray[np.integer] | None = None  # Each row's index in `files`, where there are several.
    # A `value` and a `reason` for each row. They are null unless its whole line is in doubt.
    malformed_lines: pl.DataFrame | None = None
    skipped: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=SKIPPED))
    conventions: frozenset[Convention] = frozenset()
    # What its files state, in the columns of STATED. A figure may come with any chunk, before its rows or after them.
    stated: pl.DataFrame | None = None
    marks: Mapping[str, str] = field(default_factory=dict)  # By file: the decimal mark that its totals show.
    line_numbers: Callable[[], pl.Series] | None = None  # Each row's line in its file. It is seldom needed.
    parsed: ParsedAmounts = field(default_factory=dict)  # From when rows were added up. It need not be done again.

    @classmethod
    def concat(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        numbers: dict[str, int] = {}
        renumbered = [[numbers.setdefault(name, len(numbers)) for name in chunk.files] for chunk in chunks]
        file = malformed_lines = None
        if len(numbers) > 1:
            parts = zip(renumbered, chunks, strict=True)
            file = np.concatenate([np.array(new, np.uint32)[chunk.file_of_rows()] for new, chunk in parts])
        if any(chunk.malformed_lines is not None for chunk in chunks):
            malformed_lines = pl.concat(
                no_malformed_lines(chunk.rows.height) if chunk.malformed_lines is None else chunk.malformed_lines
                for chunk in chunks
            )
        stated = [chunk.stated for chunk in chunks if chunk.stated is not None]
        return cls(
            pl.concat(chunk.rows for chunk in chunks),
            list(numbers),
            file,
            malformed_lines,
            pl.concat(chunk.skipped for chunk in chunks),
            frozenset().union(*(chunk.conventions for chunk in chunks)),
            pl.concat(stated) if stated else None,
            {name: mark for chunk in chunks for name, mark in chunk.marks.items()},
            lambda: pl.concat(chunk.number_lines() for chunk in chunks),
        )

    def file_of_rows(self) -> NDArray[np.integer]:
        return np.zeros(self.rows.height, np.uint32) if self.file is None else self.file

    def number_lines(self, start: int = 0, rows: int | None = None) -> pl.Series:
        """Return the line of each row, or of some. It is null where the rows are not lines of a file."""
        if self.line_numbers is None:
            return pl.Series("line", dtype=pl.Int64).clear(self.rows.height).slice(start, rows)
        return self.line_numbers().slice(start, rows).cast(pl.Int64).alias("line")

    def without_lines(self, gone: pl.Series, listed: pl.Series, texts: pl.Series) -> "Chunk":
        """Take out the rows at the indices `gone`, and list those at `listed` as skipped, with their texts."""
        if gone.is_empty():
            return self
        skipped = self.skipped
        if len(listed):
            files = pl.Series(self.files).gather(self.file_of_rows()[listed.to_numpy()])
            lines = pl.DataFrame({"file": files, "line": self.number_lines().gather(listed), "text": texts})
            skipped = pl.concat([skipped, lines])
        is_kept, kept = pl.repeat(True, self.rows.height, eager=True).scatter(gone, False), self.rows.height - len(gone)

        def keep(frame: pl.DataFrame) -> pl.DataFrame:
            return frame.head(kept) if gone[0] == kept else frame.filter(is_kept)

        return dataclasses.replace(
            self,
            rows=keep(self.rows),
            file=None if self.file is None else self.file[is_kept.to_numpy()],
            malformed_lines=None if self.malformed_lines is None else keep(self.malformed_lines),
            parsed={name: keep(frame) for name, frame in self.parsed.items()},
            skipped=skipped,
            line_numbers=lambda: self.number_lines().filter(is_kept),
        )

    def by_row(self, of_files: pl.Series, row: pl.Series, first_row: int) -> pl.Series:
        """Spread a value for each file over some rows, given their numbers and the number of the chunk's first."""
        if self.file is None:
            return of_files.new_from_index(0, len(row))
        return of_files.gather(self.file.take(row.to_numpy() - first_row))

    def with_rows(self, rows: pl.DataFrame) -> "Chunk":
        return self if rows is self.rows else dataclasses.replace(self, rows=rows)

    def slices(self, rows: int) -> Iterator["Chunk"]:
        """Cut the chunk into ones of at most so many rows. The first carries the skipped lines and stated figures."""
        for start in range(0, self.rows.height or 1, rows):
            yield dataclasses.replace(
                self,
                rows=self.rows.slice(start, rows),
                file=None if self.file is None else self.file[start : start + rows],
                malformed_lines=None if self.malformed_lines is None else self.malformed_lines.slice(start, rows),
                skipped=self.skipped.clear() if start else self.skipped,
                stated=None if start else self.stated,
                line_numbers=functools.partial(self.number_lines, start, rows),
                parsed={name: frame.slice(start, rows) for name, frame in self.parsed.items()},
            )


def no_malformed_lines(rows: int) -> pl.DataFrame:
    return pl.DataFrame(schema={"value": pl.String, "reason": pl.String}).clear(rows)


class Connector(ABC):
    """Where a feed's rows come from. A new kind needs only `schema` and `chunks`."""

    name: str = ""  # For messages, so it never holds a secret.
    has_plain_numbers = False  # Text such as 1.234 is always a database's plain number, never a thousand.
    has_headers = False  # The columns are named by a line that someone may have typed.
    is_streamed = True  # `chunks` reads ahead, which takes far more memory than a slice that is read at once.

    @abstractmethod
    def schema(self) -> pl.Schema:
        """Return the columns, without reading rows."""

    @abstractmethod
    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        """Yield the rows in order, with all columns or at least those named.

        `rows` is about how many a chunk should have. Without it, the caller will hold them all, and any size will do.
        `by_file` asks for each row's file.
        """

    def coded_chunks(
        self, columns: list[str] | None, rows: int | None, by_file: bool, coded: Dtypes
    ) -> Iterator[Chunk]:
        """Yield the rows as `chunks` does. The text columns in `coded` may come as the Categoricals that it gives.

        Parquet holds such a column as codes already. Keeping them saves a twentieth of a run.
        """
        return self.chunks(columns, rows, by_file)

    def estimate(self, columns: list[str] | None) -> Size | None:
        """Return about how large the rows are.

        None says that only reading can tell, and that it may be done only once.
        """
        return None

    def split(self, count: int, by_row: bool, by_file: bool) -> Sequence["Connector"]:
        """Return up to `count` connectors that give these rows between them, in order, cut only where allowed."""
        return [self]

    def files(self) -> list[str]:
        """Return the paths and URLs that it reads. Rows that are not in files can be reached only by this process."""
        return []

    def bytes_on_disk(self) -> int | None:
        """Return the length of its files, if all of its rows are in local files of the user's."""
        return None

    def snapshot(self) -> pl.LazyFrame | None:
        """Return the rows, if they are held already where nothing can change them."""
        return None

    def check_columns(self, columns: Iterable[str], side: str) -> None:  # noqa: B027
        """Raise unless all rows have these columns of the schema, in types that go together."""

    def watch(self) -> AbstractContextManager[None]:
        """Take the rows as they are when the block begins, and raise if they have changed when it ends."""
        return nullcontext()

    def failed_part(self) -> str:
        """Return the name of the part that a failed read stumbled on."""
        return self.name

    def hide_secrets(self, text: str) -> str:
        return text

    def translate_errors(self, side: str) -> AbstractContextManager[None]:
        """Within the block, a read that fails says what it failed on."""

        def describe(reason: str) -> str:
            part = self.failed_part()
            if "compare string with numeric" in reason:
                reason += ". That column is read as text, so cast it, as in CAST(amount AS DECIMAL(18, 2)) > 100."
            return f"Cannot read the {side}{f' ({part})' if part else ''}: {self.hide_secrets(reason)}"

        return translate_errors(describe)


class FileGroup(ABC):
    """Neighbouring files of one format and layout, which are read in one go."""

    has_headers = False  # The columns are named by a line that someone may have typed.
    may_overlap = False  # Its files may repeat each other's rows, so all such files of a feed are read as one group.

    def __init__(self, paths: list[str], schema: pl.Schema) -> None:
        self.paths, self.schema = paths, schema
        self.unread: list[tuple[str, str]] = []  # Other files of their archive, each with why it is not read.

    @property
    def name(self) -> str:
        """Its first file, for messages."""
        return redact_url(self.paths[0])

    def absorbs(self, other: "FileGroup") -> bool:
        """Take over the next group's files if they can be read with these, and say whether they could."""
        return False

    @abstractmethod
    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        """Yield the rows, as `Connector.chunks` does."""

    def scan(self, categoricals_as_text: bool = False) -> pl.LazyFrame | None:
        """Return a scan that can be counted and sliced without reading, if the format has one."""
        return None


def cast_columns(rows: pl.LazyFrame, dtypes: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """Cast columns by their exact names. Polars' own `cast` would take a name such as `^a$` for a pattern."""
    return rows.with_columns(pl.selectors.by_name(name).cast(it) for name, it in dtypes.items()) if dtypes else rows
