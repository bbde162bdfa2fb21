"""Parses BAI2 cash management files.

    01 file header
       02 group header: the day, and whether the data are new, corrected, deleted or a test
          03 account, with its balances and totals
             16 entry
          49 account trailer
       98 group trailer
    99 file trailer

An 88 record continues any other. Each trailer states the sum of all the amounts that it encloses, balances included,
and the number of records.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import iso4217

from recon.connectors.statements.model import (
    SCALE,
    Entries,
    Figure,
    Malformed,
    Notice,
    Parsed,
    Statement,
    parse_count,
    parse_day,
    quote,
    read_lines,
)

# Text may hold a slash too, so only one that comes before the whole start of a record ends the record before.
_NEXT_RECORD = re.compile(
    r"/\s*(?=16,[0-9]{3},[0-9]*,|88,|(?:49|98|99),[+-]?[0-9]+,[0-9]+(?:,[0-9]+)?\s*(?:/|$)"
    r"|03,[^,/]{1,40},(?:[A-Z]{3})?[,/]|02,[^,]{0,40},[^,]{0,40},[1-4],[0-9]{6}|01,[^,]{0,40},[^,]{0,40},[0-9]{6},)"
)
_FIELD_END = re.compile(r"[,\n]")
_SIGNED = re.compile(r"[+-]?0{0,20}[0-9]{1,20}")
_UNSIGNED_LIST = re.compile(r"(?: *+\+?0{0,20}[0-9]{1,20} *+(?:,(?!\Z)|\Z))++")
_ENTRIES_AT_A_TIME = 256
# For each record, how many of the file, the group and the account must be open when it comes.
_DEPTHS = {"01": 0, "02": 1, "03": 2, "16": 3, "49": 3, "98": 2, "99": 1}
_EXPECTED = ("a file header (01)", "a group (02) or the file trailer (99)", "an account (03) or a group trailer (98)")
_EXPECTED_IN_ACCOUNT = "an entry (16) or an account trailer (49)"
_CREDITS, _DEBITS = (*range(100, 400), *range(720, 760), *range(920, 960)), (*range(400, 700), *range(960, 1000))
_SIGNS = {str(code): sign for sign, codes in ((1, _CREDITS), (-1, _DEBITS)) for code in codes}
_SUMMARIES = {"100": ("credits", "credit_count"), "400": ("debits", "debit_count")}
_PLAIN_FUNDS = frozenset({"", "Z", "0", "1", "2"})  # The funds types that no further field follows.
_NO_MONEY = "890"
_DELETION, _CORRECTION, _TEST = "2", "3", "4"


@dataclass
class _Level:
    """A file, a group or an account that is open, with what its trailer will have to state."""

    line: int
    records_before: int
    total: int = 0
    members: int = 0  # A file's groups, or a group's accounts.


@dataclass(frozen=True)
class _Group:
    bank: str
    status: str
    day: date
    currency: str
    is_final: bool
    created: str  # The date and time of its file.


def parse(path: str, split_batches: bool) -> Parsed:
    levels: list[_Level] = []
    lines: list[int] = []  # Those of the entries that wait to be read, and their texts.
    texts: list[str] = []
    records, line = 0, 1
    for line, code, text, length in _read_records(path):
        if _DEPTHS[code] != len(levels):
            raise Malformed(line, f"record {code} stands where {_name_expected(levels)} should")
        records += length
        if code == "16":
            lines.append(line)
            texts.append(text)
            if len(lines) < _ENTRIES_AT_A_TIME:
                continue
        elif code in ("01", "02", "03"):
            levels.append(_Level(line, records - length))
        if code == "01":
            created = "".join(_split(text, 4)[2:4])
        elif code == "02":
            group = _read_group(_split(text, 7), line, created)
        elif code == "03":
            statement, unit = _read_account(_split(text, 2), line, group, levels[-1])
        elif lines:
            yield from _read_entries(lines, texts, group, unit, levels[-1])
            lines, texts = [], []
        if code == "49":
            statement.figures += _close_level(levels, _split(text, 2), line, records, unit)
            yield statement
        elif code in ("98", "99"):
            # These totals may run over several currencies, so they stay in the file's own minor units.
            yield Statement(line, figures=_close_level(levels, _split(text, 3), line, records, 10**SCALE))
    if levels:
        raise Malformed(line, f"the file ends where {_name_expected(levels)} should follow, so it is cut short")


def _name_expected(levels: list[_Level]) -> str:
    return (*_EXPECTED, _EXPECTED_IN_ACCOUNT)[len(levels)]


def _read_records(path: str) -> Iterator[tuple[int, str, str, int]]:
    """Yield each record's line, code and text, and how many records it counts as with its continuations.

    In the text, a newline stands where a continuation began.
    """
    start, code, text, length, line_before = 0, "", "", 0, "/"
    continuations: list[str] = []
    for number, line in read_lines(path):
        if not (line := line.strip(" \t\x00\x1a\ufeff")):
            continue
        records = line.removesuffix("/")
        for record in _NEXT_RECORD.split(records) if "/" in records else (records,):
            its_code, _, its_text = record.partition(",")
            if its_code in _DEPTHS:
                if continuations:
                    text, continuations = "\n".join([text, *continuations]), []
                if code:
                    yield start, code, text, length
                start, code, text, length = number, its_code, its_text, 1
            elif its_code == "88" and code:
                continuations.append(its_text)
                length += 1
            elif code == "16" and not line_before.endswith("/"):  # Its text has a line break.
                continuations.append(record)
            else:
                raise Malformed(number, f"{quote(record)} does not begin with the code of a record")
        line_before = line
    if code:
        yield start, code, "\n".join([text, *continuations]), length


def _split(text: str, at_least: int) -> list[str]:
    """Split a record that has no free text. Fields that it leaves out at its end are empty."""
    fields = [field.strip() for field in _FIELD_END.split(text)]
    return fields + [""] * (at_least - len(fields))


def _read_group(fields: list[str], line: int, created: str) -> _Group:
    _, bank, status, day, _, currency, modifier, *_ = fields
    if status not in ("", "1", _DELETION, _CORRECTION, _TEST):
        raise Malformed(line, f"the group's status is {quote(status)}, and not 1, 2, 3 or 4")
    # Modifiers 1 and 3 mark interim data, and 4 data of the same day, which the next morning's file brings again.
    return _Group(bank, status, parse_day(day, line), currency or "USD", modifier in ("", "2"), created)


def _read_account(fields: list[str], line: int, group: _Group, level: _Level) -> tuple[Statement, int]:
    """Return the account's statement, and what one of its currency's minor units is at the scale."""
    account, currency = fields[0], (fields[1] or group.currency).upper()
    if not account or not re.fullmatch("[A-Z]{3}", currency):
        raise Malformed(line, f"{quote(','.join(fields[:2]))} is not an account and its currency")
    statement, unit = Statement(line, account, group.bank, currency, group.is_final), _find_minor_unit(currency)
    statement.day, statement.created = group.day, group.created
    statement.replaces_day = group.status in (_DELETION, _CORRECTION)
    position = 2
    while position < len(fields):
        code, amount, count, *_ = *fields[position : position + 3], "", ""
        if not code:
            position += 1
            continue
        position += 3 + _measure_funds(fields[position + 3 : position + 5], line)
        units = _parse_signed(amount or "0", line)
        level.total += units
        if not amount or group.status in (_DELETION, _TEST):
            continue
        if code == "010":
            statement.opening = Figure("opening", line, units * unit, group.day)
        elif code == "015":
            statement.closing = Figure("closing", line, units * unit, group.day)
        elif code in _SUMMARIES:
            statement.figures.append(Figure(_SUMMARIES[code][0], line, abs(units) * unit))
            if count:
                statement.figures.append(Figure(_SUMMARIES[code][1], line, parse_count(count, line)))
    return statement, unit


def _read_entries(lines: list[int], texts: list[str], group: _Group, unit: int, level: _Level) -> Parsed:
    """Read some records 16 a field at a time, which is several times quicker than a record at a time."""
    rows = list(map(_split_entry, texts, lines))
    codes, amounts, value_dates, bank_references, references, descriptions = zip(*rows, strict=True)
    is_void = group.status in (_DELETION, _TEST)
    if not is_void and _SIGNS.keys() >= set(codes) and _UNSIGNED_LIST.fullmatch(",".join(amounts)):
        units = list(map(int, amounts))
        level.total += sum(units)
        signed = [each * _SIGNS[code] * unit for each, code in zip(units, codes, strict=True)]
        texts_by_field = {"reference": references, "bank_reference": bank_references, "description": descriptions}
        yield Entries(
            line=lines,
            date=[group.day] * len(rows),
            value_date=value_dates,
            amount=signed,
            code=codes,
            **texts_by_field,
        )
    elif len(rows) > 1:  # Some record is no payment, or is malformed.
        for line, text in zip(lines, texts, strict=True):
            yield from _read_entries([line], [text], group, unit, level)
    else:
        level.total += _parse_signed(amounts[0].strip() or "0", lines[0])
        yield _explain_odd_entry(lines[0], texts[0], codes[0], amounts[0], group)


def _split_entry(text: str, line: int) -> list[Any]:
    """Return the type code, the amount, the value date, the bank's reference, the customer's and the free text.

    Between the amount and the references stands the funds type, which decides how many further fields follow it.
    """
    commas = text.replace("\n", ",")  # A continuation begins a new field, unless the free text has begun.
    fields: list[Any] = commas.split(",", 5)
    if len(fields) == 6 and fields[2] in _PLAIN_FUNDS:
        fields[2] = None
    else:
        width = 5 + _measure_funds(fields[2:4], line)
        wide = commas.split(",", width - 1)
        wide += [""] * (width - len(wide))
        fields = [*wide[:2], parse_day(wide[3], line) if wide[2] == "V" and wide[3] else None, *wide[-3:]]
    if "\n" in text:
        fields[5] = text[len(text) - len(fields[5]) :]
    return fields


def _explain_odd_entry(line: int, text: str, code: str, amount: str, group: _Group) -> Notice:
    if group.status in (_DELETION, _TEST) or code == _NO_MONEY or not amount.strip():
        why = {_DELETION: "Deleted", _TEST: "Only a test"}.get(group.status, "No money")
        return Notice(line, f"{why}: 16,{' '.join(text.split())}")
    if code not in _SIGNS:
        raise Malformed(line, f"the type code {quote(code)} is neither a credit's nor a debit's")
    raise Malformed(line, f"the amount {amount} has a sign, but only its type code may give its direction")


def _measure_funds(fields: list[str], line: int) -> int:
    """Given the first two, return how many fields say when the funds are available."""
    kind = fields[0].strip() if fields else ""
    if kind in _PLAIN_FUNDS:
        return 1
    if kind in ("V", "S"):  # A date and a time, or three amounts.
        return 3 if kind == "V" else 4
    if kind == "D" and re.fullmatch("[0-9]{1,3}", fields[-1]):  # So many pairs of days and amounts.
        return 2 + 2 * int(fields[-1])
    raise Malformed(line, f"{quote(','.join(fields))} does not begin with a funds type")


def _close_level(levels: list[_Level], fields: list[str], line: int, records: int, unit: int) -> list[Figure]:
    """Return a trailer's figures, each beside what was found. Only an account's trailer counts no members."""
    level = levels.pop()
    counts = [records - level.records_before] if len(levels) == 2 else [level.members, records - level.records_before]
    if levels:
        levels[-1].total += level.total
        levels[-1].members += 1
    figures = [Figure("total", line, _parse_signed(fields[0], line) * unit, found=level.total * unit)]
    for stated, found in zip(fields[1:], counts, strict=False):
        figures.append(Figure("count", line, parse_count(stated, line), found=found))
    return figures


def _parse_signed(text: str, line: int) -> int:
    if not _SIGNED.fullmatch(text):
        raise Malformed(line, f"{quote(text)} is not an amount in minor units")
    return int(text)


@functools.cache
def _find_minor_unit(currency: str) -> int:
    """A currency that is no longer in use is taken to have had cents."""
    exponent = next((each.exponent for each in iso4217.Currency if each.code == currency), None)
    return 10 ** (SCALE - (2 if exponent is None else exponent))
