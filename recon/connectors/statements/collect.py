"""Gathers what the parsers yield: entries as blocks of columns, and statements and notices as they are."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recon import tuning
from recon.connectors.statements.model import (
    NO_REFERENCE,
    SCALE,
    Entries,
    Entry,
    Notice,
    Parsed,
    Statement,
    Tally,
    format_amount,
)
from recon.parallel import cached
from recon.schema import Dtypes, as_money
from recon.scratch import ScratchFolder, name_new_file

_TEXTS = ("currency", "reference", "counterparty", "description", "bank_reference", "code", "creditor_reference")
_NO_REFERENCE = f"(?i)^(?:{NO_REFERENCE})$"
_SPLIT: Dtypes = {"row": pl.UInt32(), "part": pl.UInt32(), "whole": pl.Int128(), "whole_mark": pl.String()}
_WIDTH = len(Entry._fields)
_DIGEST_SIGN = "~"


class Collection:
    """All that some statement files hold. Given a scratch folder, it keeps the entries there and not in memory.

    A block has a line for each row. Beside the fields of an `Entry`, its columns are:

    | Column             | Holds                                                                        |
    | ------------------ | ---------------------------------------------------------------------------- |
    | `entry`            | The number of the entry's first row. The parts of a split batch share it.    |
    | `part`, `is_split` | The row's number within its entry, from 1, and whether there are several     |
    | `statement`        | Its statement's index in `statements`                                        |
    | `whole`            | The entry's amount                                                           |
    | `mark`, `mark_day` | The bank's reference for the entry or else a digest, and the day of that     |
    """

    def __init__(self, scratch: ScratchFolder | None) -> None:
        self.files: list[str] = []
        self.statements: list[Statement] = []
        self.skipped: list[tuple[str, int, str]] = []
        self._scratch = scratch
        self._blocks: list[pl.DataFrame | Path] = []
        # The fields of the rows that are in no block yet, end to end. Tuples would keep the garbage collector busy.
        self._waiting: list[Any] = []
        self._splits: list[
            tuple[int, int, int, str]
        ] = []  # Each waiting part's row and number, and its whole and mark.
        self._ends: list[int] = []  # For each statement, the number of rows up to its end.
        self._by_value_date: list[bool] = []  # For each file.
        self._rows = 0  # In the blocks.
        self._starts: list[int] | None = None  # In a view, the number of each statement's first row.

    def add(self, name: str, parsed: Parsed, marks_by_value_date: bool) -> None:
        """Take in one file."""
        self.files.append(name)
        self._by_value_date.append(marks_by_value_date)
        booked, not_booked, currency = Tally(), Tally(), None
        waiting, full = self._waiting, tuning.STATEMENT_BLOCK_ROWS * _WIDTH
        for item in parsed:
            if isinstance(item, Entry) and item.is_booked:
                booked.add((item.amount,))
                currency = currency or item.currency
                if item.parts:
                    self._add_parts(item)
                else:
                    waiting += item
            elif isinstance(item, Entries):
                booked.add(item["amount"])
                start = len(waiting)
                waiting += [None] * (len(item["amount"]) * _WIDTH)
                for field, values in item.items():
                    waiting[start + Entry._fields.index(field) :: _WIDTH] = values
            elif isinstance(item, Entry):
                not_booked.add((item.amount,))
                words = (item.date, format_amount(item.amount), item.currency, item.reference, item.description)
                self.skipped.append((name, item.line, f"Not booked: {' '.join(map(str, filter(None, words)))}"))
            elif isinstance(item, Notice):
                self.skipped.append((name, *item))
            else:
                item.file, item.booked, item.not_booked = len(self.files) - 1, booked, not_booked
                item.currency = item.currency or currency
                self.statements.append(item)
                self._ends.append(self._rows + len(waiting) // _WIDTH)
                booked, not_booked, currency = Tally(), Tally(), None
            if len(waiting) >= full:
                self._store_waiting()

    def select(self, files: Sequence[int]) -> "Collection":
        """Return a view of only some files. Files and entries keep their numbers. No file may be added afterwards."""
        if self._waiting:
            self._store_waiting()
        chosen, view = set(files), Collection(None)
        places = [index for index, it in enumerate(self.statements) if it.file in chosen]
        view.files, view._blocks, view._by_value_date = self.files, self._blocks, self._by_value_date
        view.statements = [self.statements[index] for index in places]
        view._starts = [self._ends[index - 1] if index else 0 for index in places]
        view._ends = [self._ends[index] for index in places]
        return view

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Yield the rows, each with what its statement says of it. No file may be added afterwards."""
        if self._waiting:
            self._store_waiting()
        ends = np.array(self._ends)
        for block in self._blocks:
            rows = block if isinstance(block, pl.DataFrame) else pl.read_ipc(block.read_bytes())
            if self._starts is not None:
                entries = rows["entry"].to_numpy()
                rows = rows.filter(
                    np.searchsorted(self._starts, entries, "right") > np.searchsorted(ends, entries, "right")
                )
                if rows.is_empty():
                    continue
            statement = pl.Series("statement", np.searchsorted(ends, rows["entry"].to_numpy(), "right"), pl.UInt32)
            theirs = self._statement_columns[statement]
            rows = rows.hstack([statement, *theirs.drop("currency")])
            is_by_value_date = pl.col("has_bank_reference") & pl.col("marks_by_value_date")
            yield rows.with_columns(
                pl.col("currency").fill_null(theirs["currency"]),
                mark_day=pl.when(is_by_value_date).then("value_date").otherwise("date"),
            )

    @cached
    def _statement_columns(self) -> pl.DataFrame:
        schema = {
            **dict.fromkeys(("account", "account_key", "currency"), pl.String()),
            **{"file": pl.UInt32(), "is_final": pl.Boolean(), "marks_by_value_date": pl.Boolean()},
        }
        lines = [
            (it.account, it.account_key, it.currency, it.file, it.is_final, self._by_value_date[it.file])
            for it in self.statements
        ]
        return pl.DataFrame(lines, schema, orient="row")

    def _add_parts(self, entry: Entry) -> None:
        mark = entry.bank_reference or _digest(entry.reference, entry.counterparty, entry.description)
        for number, part in enumerate(entry.parts, 1):
            self._splits.append((len(self._waiting) // _WIDTH, number, entry.amount, mark))
            self._waiting += part

    def _store_waiting(self) -> None:
        block = _make_block({name: self._waiting[place::_WIDTH] for place, name in enumerate(Entry._fields)})
        splits = pl.DataFrame(self._splits, _SPLIT, orient="row")
        block = block.with_row_index("row").join(splits, on="row", how="left", maintain_order="left")
        part = pl.col("part").fill_null(1)
        block = block.with_columns(
            entry=pl.col("row").cast(pl.Int64) + self._rows + 1 - part,
            part=part,
            is_split=pl.col("part").is_not_null(),
            amount=as_money(pl.col("amount"), SCALE),
            whole=as_money(pl.coalesce("whole", "amount"), SCALE),
            mark=pl.coalesce("whole_mark", "mark"),
        ).drop("row", "whole_mark")
        block = block.with_columns(has_bank_reference=~pl.col("mark").str.starts_with(_DIGEST_SIGN))
        self._rows += block.height
        self._waiting.clear()
        self._splits.clear()
        if self._scratch is None or self._rows < tuning.STATEMENT_BLOCK_ROWS:
            self._blocks.append(block)
        else:
            self._blocks.append(path := name_new_file(self._scratch.path, "arrow"))
            block.write_ipc(path, compression="lz4")


def _make_block(fields: dict[str, list[Any]]) -> pl.DataFrame:
    """Turn fields into columns, with tidy texts and each entry's `mark`."""
    block = pl.DataFrame(
        {
            "line": pl.Series(fields["line"], dtype=pl.Int64),
            "amount": pl.Series(fields["amount"], dtype=pl.Int128),
            **{name: _make_dates(fields[name]) for name in ("date", "value_date")},
            **{name: pl.Series(fields[name], dtype=pl.String) for name in _TEXTS},
        }
    )
    references, description = pl.col("reference", "bank_reference"), pl.col("description")
    block = block.with_columns(references.str.strip_chars(), description.str.replace_all("\n", " ").str.strip_chars())
    is_given = ~references.str.contains(_NO_REFERENCE)
    block = block.with_columns(pl.when(is_given).then(references), pl.when(description != "").then(description))
    unmarked = block["bank_reference"].is_null().arg_true()
    texts = (block[name].gather(unmarked).to_list() for name in ("reference", "counterparty", "description"))
    digests = pl.Series(list(map(_digest, *texts)), dtype=pl.String)
    return block.with_columns(mark=block["bank_reference"].clone().scatter(unmarked, digests))


def _make_dates(days: list[date | None]) -> pl.Series:
    """Polars is slow to take date objects, and a block has few different ones."""
    numbers = {day: day and (day - date(1970, 1, 1)).days for day in set(days)}
    return pl.Series(list(map(numbers.get, days)), dtype=pl.Int32).cast(pl.Date)


def _digest(reference: str | None, counterparty: str | None, description: str | None) -> str:
    """Stand in for the bank's reference. Text counts only where there is no reference at all, since banks reword it."""
    text = reference or f"{counterparty or ''}{description or ''}"
    return _DIGEST_SIGN + hashlib.blake2b("".join(text.upper().split()).encode(), digest_size=8).hexdigest()
