"""What every statement format is parsed into, and the values that all of them spell in much the same way.

A parser yields a statement's entries and notices, and then the `Statement` itself. Amounts are whole units of
10^-SCALE, with money out as negative.
"""

import datetime
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple, TextIO

from recon import tuning
from recon.schema import PLACEHOLDERS

SCALE = 8
MAX_RECORD_CHARACTERS = 2**24  # Of a line, or of an OFX element.
# A pattern for the words and zeros with which banks fill a reference that is not there.
NO_REFERENCE = "|".join([*PLACEHOLDERS, "NOT PROVIDED", "NONE", "NA", "[EK]REF[+]?", "-", "0*"])

_MAX_VALUE_SHOWN = 60
_AMOUNT = re.compile(rf"([+-]?)(?=[.,]?[0-9])0{{0,20}}([0-9]{{0,20}})(?:[.,]([0-9]{{0,{SCALE}}})0{{0,20}})?")
_NO_REFERENCE = re.compile(NO_REFERENCE, re.IGNORECASE)
_DAY = re.compile(r"([0-9]{4}|[0-9]{2})-?([0-9]{2})-?([0-9]{2})")


class Malformed(Exception):
    """The file breaks its format's rules on a line. Whoever knows the file's name turns this into a `ReconError`."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")


class Entry(NamedTuple):
    """One movement on an account."""

    line: int
    date: datetime.date | None  # The booking day. Only an entry that is not booked may lack one.
    value_date: datetime.date | None
    amount: int
    currency: str | None
    reference: str | None  # The account holder's or the payer's.
    counterparty: str | None
    description: str | None
    bank_reference: str | None
    code: str | None  # The bank's code for the kind of entry.
    creditor_reference: str | None = None
    is_booked: bool = True
    parts: "tuple[Entry, ...]" = ()  # The details of a batch, where it is to be split and they add up to it.


class Entries(dict[str, Sequence[Any]]):
    """Booked entries as columns, under the names of `Entry`'s fields. Their references and texts are as written."""


class Notice(NamedTuple):
    """A record that moves no money, and is listed among the skipped lines."""

    line: int
    text: str


class Figure(NamedTuple):
    """A balance, total or count that the file states."""

    name: str  # As in `base.STATED`.
    line: int
    stated: int  # In units of the scale, unless it is a count.
    date: datetime.date | None = None
    found: int | None = None  # Given where the figure is about records, and not about entries.


@dataclass
class Tally:
    """The sums and numbers of some entries, by direction."""

    credits: int = 0
    debits: int = 0
    credit_count: int = 0
    debit_count: int = 0
    zero_count: int = 0

    def add(self, amounts: Sequence[int]) -> None:
        credits, zeros = [amount for amount in amounts if amount > 0], amounts.count(0)
        self.credits += sum(credits)
        self.debits += sum(credits) - sum(amounts)
        self.credit_count += len(credits)
        self.debit_count += len(amounts) - len(credits) - zeros
        self.zero_count += zeros

    @property
    def total(self) -> int:
        return self.credits - self.debits

    @property
    def turnover(self) -> int:
        return self.credits + self.debits

    @property
    def count(self) -> int:
        return self.credit_count + self.debit_count + self.zero_count


@dataclass(eq=False)
class Statement:
    """One account's statement, or one page of it. Without an account, it only carries the figures of a trailer."""

    line: int
    account: str | None = None
    bank: str | None = None  # Tells accounts apart, in the formats whose account numbers are unique only at one bank.
    currency: str | None = None
    is_final: bool = True  # An intraday report or a notification is not: a statement will bring its entries again.
    number: str | None = None
    page: int | None = None
    is_last_page: bool = True
    opening: Figure | None = None
    closing: Figure | None = None
    figures: list[Figure] = field(default_factory=list)  # The totals and counts.
    cancelled_references: list[str] = field(default_factory=list)  # The bank's, for entries that it takes back.
    # Where a statement is of one day, it may replace all that was created before it for that account and day.
    day: date | None = None
    created: str = ""
    replaces_day: bool = False

    # The rest is filled in as the parser's output is collected.
    file: int = 0  # Its place among the files that are read together.
    booked: Tally = field(default_factory=Tally)
    not_booked: Tally = field(default_factory=Tally)

    @property
    def account_key(self) -> str:
        return f"{self.bank}:{self.account}" if self.bank else self.account or ""


Parsed = Iterator[Entry | Entries | Notice | Statement]


def parse_amount(text: str | None, line: int) -> int:
    """Read a number whose decimal mark is a point or a comma, and which has no other mark."""
    if not (match := _AMOUNT.fullmatch(text or "")):
        raise Malformed(line, f"{quote(text)} is not an amount")
    sign, whole, decimals = match.groups("")
    return int(sign + whole + decimals.ljust(SCALE, "0"))


def format_amount(units: int) -> str:
    whole, decimals = divmod(abs(units), 10**SCALE)
    return f"{'-' * (units < 0)}{whole}.{decimals:0{SCALE}}".rstrip("0").rstrip(".")


def parse_count(text: str | None, line: int) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,18}", text or ""):
        raise Malformed(line, f"{quote(text)} is not a count")
    return int(text or "")


def parse_day(text: str | None, line: int) -> date:
    """Read 2026-03-02, 20260302 or 260302."""
    if (day := find_day(text or "")) is None:
        raise Malformed(line, f"{quote(text)} is not a date")
    return day


@functools.lru_cache(4096)
def find_day(text: str) -> date | None:
    if not (match := _DAY.fullmatch(text)):
        return None
    year, month, day = map(int, match.groups())
    if len(match[1]) == 2:
        year += 2000 if year < 80 else 1900
    if month == 2 and day in (29, 30):  # Banks that count months of 30 days value their interest on 30 February.
        day = 29 if year % 4 == 0 else 28
    try:
        return date(year, month, day) if 1900 < year < 2100 else None
    except ValueError:
        return None


def clean_reference(text: str | None) -> str | None:
    text = text.strip() if text else ""
    return None if _NO_REFERENCE.fullmatch(text) else text


def quote(text: str | None) -> str:
    return repr((text or "")[:_MAX_VALUE_SHOWN])


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yield the lines of a UTF-8 file with their numbers, and without their ends."""
    return itertools.chain.from_iterable(_read_blocks(path))


def _read_blocks(path: str) -> Iterator[Iterator[tuple[int, str]]]:
    with open_text(path) as file:
        number = 1
        while block := file.read(tuning.STATEMENT_BLOCK_CHARACTERS):
            lines = (block + file.readline(MAX_RECORD_CHARACTERS)).removesuffix("\n").split("\n")
            if len(lines[-1]) >= MAX_RECORD_CHARACTERS:
                reason = f"the line is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters"
                raise Malformed(number + len(lines) - 1, reason)
            yield enumerate(lines, number)
            number += len(lines)


def open_text(path: str) -> TextIO:
    return open(path, encoding="utf-8-sig")
