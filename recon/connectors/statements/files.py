"""Knows a statement file by its first lines, and reads all of a feed's statement files together."""

import dataclasses
import importlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import polars as pl
from polars import col

from recon.connectors.base import Chunk, FileGroup, ReadOptions
from recon.connectors.statements.collect import Collection
from recon.connectors.statements.earlier import Reading, Source, StatementMemory, find_spans
from recon.connectors.statements.figures import EXTENTS, list_figures
from recon.connectors.statements.identity import Judged, make_ids
from recon.connectors.statements.model import SCALE, Malformed
from recon.connectors.text import TextFile
from recon.errors import ReconError
from recon.schema import SKIPPED, Dtypes, money
from recon.scratch import ScratchFolder

COLUMNS: Dtypes = {
    "id": pl.String(),
    "account": pl.String(),
    "date": pl.Date(),
    "value_date": pl.Date(),
    "amount": money(SCALE),
    "currency": pl.String(),
    "reference": pl.String(),
    "counterparty": pl.String(),
    "description": pl.String(),
    "bank_reference": pl.String(),
    "creditor_reference": pl.String(),
    "code": pl.String(),
}

_SIGNATURE_BYTES = 2**14
_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"'](?!utf|us-ascii)([\w-]+)", re.IGNORECASE)


class StatementFormat(NamedTuple):
    name: str
    module: str  # It has the parser, and is imported only when a file needs it.
    signature: re.Pattern[bytes]  # What the start of a file looks like.
    # Whether the bank's references are tied to value dates. An MT942 may lack the booking day that the MT940 will give.
    marks_by_value_date: bool = False


_FORMATS = (
    StatementFormat("camt", "camt", re.compile(rb"\s*<.*?\bBkToCstmr(?:Stmt|AcctRpt|DbtCdtNtfctn)", re.DOTALL)),
    StatementFormat(
        "OFX", "ofx", re.compile(rb"\s*(?:OFXHEADER\s*:|(?:<[?!][^>]*>\s*|[\w-]+:.*+\s*)*+<OFX[\s>])", re.IGNORECASE)
    ),
    StatementFormat(
        "BAI2",
        "bai2",
        re.compile(rb"\s*01,[^,\n]*,[^,\n]*,[0-9]{6},[^\n/]*(?:/\s*(?:02|88|99),|/[ \r\n]*$|\n\s*(?:02|88|99),)"),
    ),
    StatementFormat(
        "MT940",
        "mt940",
        re.compile(rb'(?:[^\n"]*\n){0,20}?(?:[^\n]*\{4:)?[\x01 ]*:20:.*\n(?:.*\n){0,4}? *:(?:25P?|28C?|60[FM]):'),
        marks_by_value_date=True,
    ),
)


def find_statement_format(start: bytes) -> StatementFormat | None:
    """Return the format of a file that starts with this UTF-8 text, if it is a bank statement."""
    return next((format for format in _FORMATS if format.signature.match(start, 0, _SIGNATURE_BYTES)), None)


class StatementFiles(FileGroup):
    """Statement files of any format. They are read together, because one may repeat the entries of another."""

    may_overlap = True

    def __init__(self, path: str, files: Iterable[tuple[str, str]], options: ReadOptions) -> None:
        """`files` gives the name and the path of the file at `path`, or of its members, each time it is iterated."""
        super().__init__([path], pl.Schema(COLUMNS))
        self._sources, self._options = [files], options

    def absorbs(self, other: FileGroup) -> bool:
        if not isinstance(other, StatementFiles):
            return False
        self.paths += other.paths
        self._sources += other._sources
        return True

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        """Every file is parsed to its end before the first row is handed on."""
        with ScratchFolder(self._options.temp_dir) as scratch:
            spill, memory = None if rows is None else scratch, self._options.statement_memory
            collection, formats, sources = Collection(spill), set(), []
            if memory is not None:
                memory.begin()
            for delivered, files in zip(self.paths, self._sources, strict=True):
                for name, path in files:
                    formats.add(self._parse(name, path, collection))
                    sources += [] if memory is None else [memory.keep(delivered, name, path)]
            recalled = None if memory is None else self._add_earlier(memory, collection, sources, Collection(spill))
            judged, is_delivered = recalled or (Judged(collection), pl.lit(True))
            conventions = frozenset(("format", name) for name in formats)
            for chunk in _make_chunks(judged, is_delivered, collection, columns or list(COLUMNS)):
                yield dataclasses.replace(chunk, conventions=conventions)

    def _add_earlier(
        self, memory: StatementMemory, new: Collection, sources: list[Source], joint: Collection
    ) -> tuple[Judged, pl.Expr] | None:
        """If earlier files have a say on the new ones' days, read all of them in the order of a one-off run."""
        spans = find_spans(new)
        if not (earlier := memory.recall(list(zip(sources, spans, strict=True)))):
            return None
        sources = sorted([*earlier, *sources], key=lambda it: (it.origin, -it.age))
        for source in sources:
            self._parse(source.name, source.path, joint)
        return Reading(joint, sources, [span for its in spans for span in its]).compare(memory, list(COLUMNS))

    def _parse(self, name: str, path: str, collection: Collection) -> str:
        """Add a file to the collection, and return the name of its format."""
        file = TextFile(path, self._options, name)
        start, _ = file.read_head(whole_lines=False)
        if (format := find_statement_format(start)) is None:
            raise ReconError(f"{name} changed while it was being read. Run again once it is complete.")
        if self._options.encoding is None and file.encoding[:3] != "utf" and (match := _DECLARED_ENCODING.match(start)):
            with suppress(LookupError):
                "a".encode(declared := match[1].decode())
                file = TextFile(path, dataclasses.replace(self._options, encoding=declared), name)
        parser, before = importlib.import_module(f"{__package__}.{format.module}"), len(collection.statements)
        with file.as_utf8() as text:
            try:
                collection.add(name, parser.parse(text, self._options.split_batches), format.marks_by_value_date)
            except Malformed as error:
                raise ReconError(f"{name} cannot be read as {format.name}: {error}. Fetch it again.") from None
        if len(collection.statements) == before:
            raise ReconError(f"{name} is {format.name}, but has no account's statement. Check the export that made it.")
        return format.name


def _make_chunks(judged: Judged, is_delivered: pl.Expr, new: Collection, columns: list[str]) -> Iterator[Chunk]:
    """Yield a chunk for each block. The first carries what the `new` files state, and their lines that are not rows."""
    collection, names = judged.collection, pl.Series(judged.collection.files)
    is_new = col("file").is_in(names.is_in(new.files).arg_true().implode())
    is_read = col("why_skipped").is_null()
    skipped, extents = [pl.DataFrame(new.skipped, SKIPPED, orient="row")], [pl.DataFrame(schema=EXTENTS)]
    for block in judged.blocks():
        extents.append(block.group_by("statement").agg(rows=is_read.sum(), first_day=col("date").min()))
        if (left_out := block.filter(~is_read, is_new, part=1)).height:
            text = pl.format("{}: {}", "why_skipped", make_ids())
            skipped.append(left_out.select(file=names.gather(left_out["file"]), line="line", text=text))
    first = Chunk(
        pl.DataFrame(schema=COLUMNS).select(columns),
        new.files[:1],
        skipped=pl.concat(skipped),
        stated=list_figures(collection, pl.concat(extents)).filter(col("file").is_in(new.files)),
    )
    if len(extents) == 1:
        yield first
    for number, block in enumerate(judged.blocks()):
        block = block.filter(is_read, is_delivered).with_columns(id=make_ids())
        chunk = Chunk(block.select(columns), collection.files, block["file"].to_numpy() if len(names) > 1 else None)
        yield chunk if number else dataclasses.replace(chunk, skipped=first.skipped, stated=first.stated)
