"""Parses the bank and card statements of OFX and QFX files.

Version 1 is SGML, in which an element that holds a value need not be closed, and version 2 is XML. Banks bend both,
so the file is read as a plain series of tags, each with the text that follows it.
"""

import html
import re
from collections.abc import Iterator
from datetime import date

from recon import tuning
from recon.connectors.statements.model import (
    MAX_RECORD_CHARACTERS,
    Entry,
    Figure,
    Malformed,
    Notice,
    Parsed,
    Statement,
    clean_reference,
    open_text,
    parse_amount,
    parse_day,
    quote,
)

_TAG = r"<(/?[A-Za-z][\w.]*+)(?:\s[^<>]*+)?/?>"
_VERBATIM = r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)"
# A tag and its text, which may hold sections of CDATA, comments, and a < that begins no tag.
_TOKEN = re.compile(rf"{_TAG}((?:[^<]++|{_VERBATIM}|(?!{_TAG})<)*+)".replace("(.*?)", ".*?"), re.DOTALL)
_ESCAPE = re.compile(rf"{_VERBATIM}|&#?\w{{1,8}};", re.DOTALL)
_GROUPED = re.compile(r"[+-]?[0-9]{1,3}(?:(,)[0-9]{3}(?:,[0-9]{3})*\.|(\.)[0-9]{3}(?:\.[0-9]{3})*,)[0-9]+")
_STATEMENTS = ("STMTRS", "CCSTMTRS")
_ENTRIES = ("STMTTRN", "STMTTRNP")  # The second is pending.
# The aggregates whose values are gathered, and the tags at which one ends even if it was never closed.
_RECORDS = frozenset({*_ENTRIES, "BANKACCTFROM", "CCACCTFROM", "LEDGERBAL"})
_ENDS = frozenset({*_RECORDS, "AVAILBAL", *(f"/{name}" for name in (*_RECORDS, *_STATEMENTS, "BANKTRANLIST", "OFX"))})
_NOT_READ = {"INVSTMTRS": "an investment", "LOANSTMTRS": "a loan"}


def parse(path: str, split_batches: bool) -> Parsed:
    statement: Statement | None = None
    last_day: date | None = None
    record: dict[str, str] | None = None
    kind, start, line, tag = "", 0, 1, ""
    for line, tag, text in _read_tags(path):
        if record is not None:
            if tag not in _ENDS:
                if tag == "TRNAMT" and tag in record:
                    raise Malformed(line, "an entry has a second amount (TRNAMT)")
                record.setdefault(tag, text)
                continue
            if statement is not None:
                yield from _read_record(kind, record, start, statement)
            record = None
        if tag in _NOT_READ:
            raise Malformed(line, f"it has {_NOT_READ[tag]} statement, and only those of banks and cards are read")
        if tag == "TRNAMT" or (tag in _ENTRIES and statement is None):
            raise Malformed(line, f"{tag} stands outside any {'entry' if tag == 'TRNAMT' else 'statement'}")
        if tag in _RECORDS:
            record, kind, start = {}, tag, line
        elif statement is None:
            statement = Statement(line) if tag in _STATEMENTS else None
        elif tag == "CURDEF":
            statement.currency = text.upper() or None
        elif tag == "DTEND":
            last_day = _parse_day(text, line)
        elif tag in (*_STATEMENTS, "/OFX"):
            raise Malformed(line, f"the statement of line {statement.line} is never closed")
        elif tag[1:] in _STATEMENTS:
            yield _finish(statement, last_day)
            statement = last_day = None
    if tag != "/OFX":
        raise Malformed(line, "the file ends without </OFX>, so it is cut short")


def _finish(statement: Statement, last_day: date | None) -> Statement:
    if statement.account is None:
        raise Malformed(statement.line, "a statement names no account (ACCTID)")
    # A download of an earlier period often has today's balance, which says nothing about its entries.
    if last_day and statement.closing and statement.closing.date and statement.closing.date > last_day:
        statement.closing = None
    return statement


def _read_tags(path: str) -> Iterator[tuple[int, str, str]]:
    """Yield each tag's line, its name in capitals, and the text after it."""
    line, rest = 1, ""
    with open_text(path) as file:
        while True:
            block = file.read(max(tuning.STATEMENT_BLOCK_CHARACTERS, len(rest)))
            text, position, last = rest + block, 0, None
            for match in _TOKEN.finditer(text):
                if block and match.end() == len(text):  # Its text may go on in the next block.
                    last = match
                    break
                line += text.count("\n", position, match.start())
                position = match.start()
                yield line, match[1].upper(), _unescape(match[2])
            if not block:
                return
            kept_from = last.start() if last else 0
            line, rest = line + text.count("\n", position, kept_from), text[kept_from:]
            if len(rest) > MAX_RECORD_CHARACTERS:
                raise Malformed(line, f"an element is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters")


def _unescape(text: str) -> str:
    if "&" in text or "<" in text:
        text = _ESCAPE.sub(lambda match: html.unescape(match[0]) if match[0][0] == "&" else match[1] or "", text)
    return text.strip()


def _read_record(kind: str, values: dict[str, str], line: int, statement: Statement) -> Iterator[Entry | Notice]:
    if kind in _ENTRIES:
        yield _read_entry(values, line, statement, is_booked=kind == "STMTTRN" and values.get("TRNTYPE") != "HOLD")
    elif kind != "LEDGERBAL":
        # Some banks give all of a customer's accounts one number, and tell them apart by their types.
        statement.account = values.get("ACCTID") or None
        statement.bank = ":".join(filter(None, (values.get("BANKID"), values.get("ACCTTYPE"))))
    elif values.get("BALAMT"):
        amount = _parse_amount(values["BALAMT"], line)
        statement.closing = Figure("closing", line, amount, _parse_day(values.get("DTASOF"), line))


def _read_entry(values: dict[str, str], line: int, statement: Statement, is_booked: bool) -> Entry | Notice:
    if corrected := values.get("CORRECTFITID"):
        statement.cancelled_references.append(corrected)
        if values.get("CORRECTACTION") == "DELETE":
            return Notice(line, f"Deletes the entry {quote(corrected)}")
    day = _parse_day(values.get("DTPOSTED") or values.get("DTTRAN"), line)
    if is_booked and day is None:
        raise Malformed(line, "an entry has no date (DTPOSTED)")
    name, memo = values.get("NAME"), values.get("MEMO")
    return Entry(
        line,
        day,
        _parse_day(values.get("DTAVAIL"), line),
        _parse_amount(values.get("TRNAMT", ""), line),
        # Under ORIGCURRENCY, the amount has been converted to the statement's currency already.
        values.get("CURSYM") or None if "CURRENCY" in values else None,
        clean_reference(values.get("CHECKNUM")) or clean_reference(values.get("REFNUM")),
        name or None,
        (f"{name} {memo}" if name and memo and name not in memo else memo or name) or None,
        clean_reference(values.get("FITID")),
        values.get("TRNTYPE") or None,
        None,
        is_booked,
    )


def _parse_amount(text: str, line: int) -> int:
    """OFX allows no mark between thousands, but beside a decimal mark, one cannot be mistaken."""
    if match := _GROUPED.fullmatch(text):
        text = text.replace(match[1] or match[2], "")
    return parse_amount(text, line)


def _parse_day(text: str | None, line: int) -> date | None:
    """A timestamp such as 20260302233000[-5:EST] counts on the day that it shows."""
    if not text or not text.strip("0"):
        return None
    if len(text) < 8:  # Six digits would pass for a day with a short year.
        raise Malformed(line, f"{quote(text)} is not a date")
    return parse_day(text[:10] if text[4] == "-" else text[:8], line)
