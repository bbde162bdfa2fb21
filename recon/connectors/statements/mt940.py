"""Parses SWIFT MT940 statements and MT942 intraday reports, with or without the blocks of their envelope."""

import functools
import re
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from recon.connectors.statements.model import (
    Entry,
    Figure,
    Malformed,
    Parsed,
    Statement,
    clean_reference,
    find_day,
    parse_amount,
    parse_count,
    parse_day,
    quote,
    read_lines,
)
from recon.connectors.statements.mt940_text import read_information

_TAG = re.compile(r"(?:.*\{4:)?\s*:(13D?|2[01]|25P?|28[CD]?|34F?|6[02][FM]?|6[145]|86|90[CD]|NS):")
_END_OF_MESSAGE = re.compile(r"-(?:XXX)?\s*$|-?\}|\$?\{[1-5]:|\$\s*$")
_HEADER_TAGS = ("13", "20", "21", "25", "28", "34")
_FRAMING = "\x00\x01\x03\x1a\ufeff"  # Transmissions put these around their messages.
_ENTRY = re.compile(
    r"(?P<value_date>[0-9]{6})(?P<date>[0-9]{4})? *(?P<mark>[RE]?[CD])[A-Z]? *(?P<amount>[0-9]+(?:[,.][0-9]*)?)"
    r"(?P<code>[A-Z][A-Z0-9 ]{0,3})(?P<references>.*)"
)
_BALANCE = re.compile(r"(?P<mark>[CD])(?P<date>[0-9]{6})(?P<currency>[A-Z]{3})? *(?P<amount>[0-9,.]+)")
_SUMMARY = re.compile(r"(?P<count>[0-9]+)(?P<currency>[A-Z]{3})(?P<amount>[0-9,.]+)")
_NUMBER = re.compile(r"([0-9]{1,18})(?:/([0-9]{1,9}))?")
# A reversal of a credit takes money out. E marks an entry that is only expected.
_SIGNS = {"C": 1, "D": -1, "RC": -1, "RD": 1, "EC": 1, "ED": -1}


class _Field(NamedTuple):
    line: int
    tag: str
    lines: list[str]


def parse(path: str, split_batches: bool) -> Parsed:
    statement: Statement | None = None
    entry: list[_Field] = []  # A :61: and the :86: fields that have followed it.
    has_entries = False
    for field in _read_fields(path):
        kind = field.tag[:2]
        if entry and kind in ("86", "NS"):
            entry.append(field)
            continue
        if entry:
            yield _read_entry(entry[0], entry[1:])
            entry = []
        is_over = statement is not None and (statement.closing is not None or (has_entries and not statement.opening))
        if statement is None or kind == "20" or (is_over and kind in ("25", "28", "60")):
            if statement is not None:
                yield _finish(statement, field.line)
            # Some banks begin a further page without naming the account again.
            account = statement.account if statement is not None and kind != "20" else None
            number = statement.number if statement is not None and kind == "60" else None
            statement, has_entries = Statement(field.line, account, number=number), False
        if kind != "61":
            _apply_field(statement, field)
        elif statement.closing is not None:
            raise Malformed(field.line, "an entry (:61:) follows the closing balance")
        else:
            entry, has_entries = [field], True
    if entry:
        yield _read_entry(entry[0], entry[1:])
    if statement is not None:
        yield _finish(statement, field.line)


def _read_fields(path: str) -> Iterator[_Field]:
    """Yield each field with its further lines. What stands between messages belongs to no field."""
    field, is_between_balances = None, False
    for number, line in read_lines(path):
        line = line.strip(_FRAMING)
        match = _TAG.match(line)
        # A line of text may begin with a time of day, as in ":20:15".
        if match and not (is_between_balances and field and field.tag == "86" and match[1][:2] in _HEADER_TAGS):
            if field:
                yield field
            field = _Field(number, match[1], [line[match.end() :]])
            if match[1][:2] in ("60", "62"):
                is_between_balances = match[1][:2] == "60"
        elif field and not is_between_balances and _END_OF_MESSAGE.match(line):
            yield field
            field = None
        elif field and line.strip():
            field.lines.append(line)
    if field:
        yield field


def _apply_field(statement: Statement, field: _Field) -> None:
    kind, text = field.tag[:2], field.lines[0].strip().removesuffix("-}").removesuffix("-")
    if kind == "25":
        statement.account = text or None
    elif kind == "28" and (match := _NUMBER.fullmatch(text)):
        # Banks that do not number their statements write zeros.
        statement.number, statement.page = match[1].lstrip("0") or None, int(match[2] or 1)
    elif kind in ("13", "34"):
        statement.is_final = False
        statement.currency = text[:3] if kind == "34" else statement.currency
    elif kind == "60":
        if statement.opening is not None:
            raise Malformed(field.line, f"the statement of line {statement.line} has no closing balance (:62F:)")
        statement.opening = _read_balance(statement, "opening", text, field.line)
    elif kind == "62":
        if statement.closing is not None:
            raise Malformed(field.line, "a statement has a second closing balance")
        statement.closing = _read_balance(statement, "closing", text, field.line)
        statement.is_last_page = field.tag != "62M"
    elif kind == "90":
        if not (match := _SUMMARY.fullmatch(text)):
            raise Malformed(field.line, f"{quote(text)} is not a number of entries, a currency and a sum")
        count, total = ("credit_count", "credits") if field.tag == "90C" else ("debit_count", "debits")
        statement.figures.append(Figure(count, field.line, parse_count(match["count"], field.line)))
        statement.figures.append(Figure(total, field.line, parse_amount(match["amount"], field.line)))
        statement.currency, statement.is_final = statement.currency or match["currency"], False


def _read_balance(statement: Statement, name: str, text: str, line: int) -> Figure:
    if not (match := _BALANCE.fullmatch(text)):
        raise Malformed(line, f"{quote(text)} is not a balance, such as C260302EUR1250,00")
    statement.currency = statement.currency or match["currency"]
    # The first statement of a new account opens on the day 000000.
    return Figure(name, line, parse_amount(match["amount"], line) * _SIGNS[match["mark"]], find_day(match["date"]))


def _finish(statement: Statement, line: int) -> Statement:
    """Check that a message is whole. `line` is where it has ended."""
    subject = f"the statement of line {statement.line}"
    if statement.account is None:
        raise Malformed(line, f"{subject} names no account (:25:)")
    if statement.opening is not None and statement.closing is None:
        raise Malformed(line, f"{subject} has no closing balance (:62F:), so it is cut short")
    if statement.opening is None and statement.is_final:
        raise Malformed(line, f"{subject} has no opening balance (:60F:), nor an MT942's :34F: or :13D:")
    if statement.opening is not None:
        statement.is_final = True
    else:
        statement.page = None  # Banks use it to number the reports of a day, each of which may repeat the last.
    return statement


def _read_entry(field: _Field, information: list[_Field]) -> Entry:
    if not (match := _ENTRY.fullmatch(field.lines[0].strip())):
        raise Malformed(field.line, f"{quote(field.lines[0])} is not an entry, such as 2603020302C12,50NTRFINV-1")
    value_date = parse_day(match["value_date"], field.line)
    day = _find_booking_day(value_date, match["date"]) if match["date"] not in (None, "0000") else value_date
    if day is None:
        raise Malformed(field.line, f"{quote(match['date'])} is not the month and day of a booking")
    reference, _, bank_reference = match["references"].partition("//")
    # A few banks write their text in :NS:, a field that is not SWIFT's.
    texts = [each for each in information if each.tag == "86"] or information
    told = read_information([line for each in texts for line in each.lines])
    return Entry(
        field.line,
        day,
        value_date,
        parse_amount(match["amount"], field.line) * _SIGNS[match["mark"]],
        None,
        told.reference or clean_reference(reference),
        told.counterparty,
        told.description or " ".join(" ".join(field.lines[1:]).split()) or None,
        clean_reference(bank_reference),
        match["code"].strip(),
        None,
        not match["mark"].startswith("E"),
    )


@functools.lru_cache(4096)
def _find_booking_day(value_date: date, month_and_day: str) -> date | None:
    """The booking day has no year. It takes the one that brings it nearest to the value date."""
    days = (find_day(f"{value_date.year + step}{month_and_day}") for step in (0, -1, 1))
    return min(filter(None, days), key=lambda day: abs(day - value_date), default=None)
