"""Parses ISO 20022 camt.052 reports, camt.053 statements and camt.054 notifications, of any version.

Elements are known by their local names, since each version has a namespace of its own. Each is thrown away as soon as
it has been read, so a file of any length takes little memory.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from datetime import date
from typing import NamedTuple

from lxml import etree

from recon.connectors.statements.model import (
    Entry,
    Figure,
    Malformed,
    Parsed,
    Statement,
    clean_reference,
    parse_amount,
    parse_count,
    parse_day,
    quote,
)

Element = etree._Element
Children = dict[str, Element]

_STATEMENTS = ("Stmt", "Rpt", "Ntfctn")
_SIGNS = {"CRDT": 1, "DBIT": -1}
_NOT_BOOKED = ("PDNG", "INFO", "FUTR")
_MAX_TEXTS_OF_BATCH = 5  # So many of its details' texts describe a batch that has none of its own.
# Under TxsSummry: each element, with the figures that its NbOfNtries and its Sum are.
_SUMMARIES = {
    "TtlNtries": ("count", "turnover"),
    "TtlCdtNtries": ("credit_count", "credits"),
    "TtlDbtNtries": ("debit_count", "debits"),
}


class _Detail(NamedTuple):
    """One TxDtls: a payment within an entry."""

    line: int
    reference: str | None
    creditor_reference: str | None
    bank_reference: str | None
    debtor: str | None
    creditor: str | None
    text: str | None
    sign: int | None
    amounts: dict[str | None, int]  # By currency. They are read only where batches are to be split.


def parse(path: str, split_batches: bool) -> Parsed:
    details: list[_Detail] = []
    for name, element in _iterate(path):
        if name == "TxDtls":
            details.append(_read_detail(element, split_batches))
        elif name == "Ntry":
            if _name_parent(element) not in _STATEMENTS:
                raise Malformed(_line(element), "an entry (Ntry) stands outside any statement")
            yield _read_entry(element, details)
            details = []
        else:
            yield _read_statement(element, is_final=name == "Stmt")
        # The parser may still be adding text after the element, so only the one before it can go.
        element.clear(keep_tail=True)  # type: ignore[call-arg]
        before, parent = element.getprevious(), element.getparent()
        if before is not None and parent is not None and before.tag == element.tag:
            parent.remove(before)


def _iterate(path: str) -> Iterator[tuple[str, Element]]:
    """Yield each detail, entry and statement when it ends."""
    with open(path, "rb") as file:
        start = file.read(2**16)
        blank = start[: start.find(b"<")]  # XML allows nothing before its declaration, but editors put blanks there.
        file.seek(0 if blank.removeprefix(b"\xef\xbb\xbf").strip() else len(blank))
        events = etree.iterparse(
            file,
            tag=[f"{{*}}{name}" for name in ("TxDtls", "Ntry", *_STATEMENTS)],
            encoding="utf-8",
            resolve_entities=False,
            no_network=True,
            remove_blank_text=True,
            remove_comments=True,
            remove_pis=True,
        )
        try:
            for number, (_, element) in enumerate(events):
                if number == 0 and element.getroottree().docinfo.doctype:
                    raise Malformed(1, "it has a DOCTYPE, which camt does not allow, and entities are never expanded")
                yield _local_name(element.tag), element
        except etree.XMLSyntaxError as error:
            reason = re.sub(r", line \d+, column \d+$", "", error.msg).strip()
            raise Malformed(error.lineno or 1, f"the XML is cut short or damaged ({reason[:200]})") from None


def _read_entry(element: Element, details: list[_Detail]) -> Entry:
    line, children = _line(element), _children(element)
    # CdtDbtInd is the direction of this booking, even where RvslInd says that it reverses another.
    amount = _read_signed(children, "Amt", line)
    is_booked = _is_booked(children.get("Sts"), line)
    value_date = _read_day(children.get("ValDt"))
    day = _read_day(children.get("BookgDt")) or value_date
    if is_booked and day is None:
        raise Malformed(line, "a booked entry has neither a booking date (BookgDt) nor a value date (ValDt)")
    entry = Entry(
        line,
        day,
        value_date,
        amount,
        children["Amt"].get("Ccy"),
        None,
        None,
        _text(children.get("AddtlNtryInf")),
        clean_reference(_text(children.get("AcctSvcrRef"))),
        _read_code(children.get("BkTxCd")),
        None,
        is_booked,
    )
    is_reversal = _text(children.get("RvslInd")) in ("true", "1")
    batch = _children(_find(children.get("NtryDtls"), "Btch") if "NtryDtls" in children else children.get("Btch"))
    batch_reference = clean_reference(_text(batch.get("PmtInfId"))) or clean_reference(_text(batch.get("MsgId")))
    if len(details) == 1:
        return _apply_detail(entry, details[0], amount, is_reversal, batch_reference)
    texts = dict.fromkeys(detail.text for detail in details[:_MAX_TEXTS_OF_BATCH] if detail.text)
    return entry._replace(
        reference=batch_reference or _find_common(detail.reference for detail in details),
        counterparty=_find_common(_name_counterparty(detail, amount, is_reversal) for detail in details),
        description=entry.description or " ".join(texts) or None,
        parts=_split(entry, details, is_reversal),
    )


def _split(entry: Entry, details: list[_Detail], is_reversal: bool) -> tuple[Entry, ...]:
    """Return a batch's details as entries, if each has an amount in its currency and they add up to it."""
    if not all(entry.currency in detail.amounts for detail in details):
        return ()
    sign = -1 if entry.amount < 0 else 1
    amounts = [detail.amounts[entry.currency] * (detail.sign or sign) for detail in details]
    if sum(amounts) != entry.amount:
        return ()
    return tuple(_apply_detail(entry, *pair, is_reversal) for pair in zip(details, amounts, strict=True))


def _apply_detail(entry: Entry, detail: _Detail, amount: int, is_reversal: bool, reference: str | None = None) -> Entry:
    return entry._replace(
        amount=amount,
        reference=detail.reference or reference,
        counterparty=_name_counterparty(detail, amount, is_reversal),
        description=detail.text or entry.description,
        bank_reference=entry.bank_reference or detail.bank_reference,
        creditor_reference=detail.creditor_reference,
    )


def _name_counterparty(detail: _Detail, amount: int, is_reversal: bool) -> str | None:
    """Money comes in from a debtor and goes out to a creditor. In a reversal, the parties keep their first roles."""
    usual, other = (detail.debtor, detail.creditor) if amount >= 0 else (detail.creditor, detail.debtor)
    return other or usual if is_reversal else usual


def _find_common(values: Iterable[str | None]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _read_detail(element: Element, with_amounts: bool) -> _Detail:
    children = _children(element)
    references, parties = _children(children.get("Refs")), _children(children.get("RltdPties"))
    texts, creditor_reference = [], None
    if (remittance := children.get("RmtInf")) is not None:
        for part in remittance.iter("{*}Ustrd", "{*}AddtlRmtInf", "{*}Ref", "{*}CdtrRef", "{*}Nb"):
            if text := _text(part):
                texts.append(text)
                if creditor_reference is None and _local_name(part.tag) in ("Ref", "CdtrRef"):
                    creditor_reference = text
    reference = clean_reference(_text(references.get("EndToEndId"))) or creditor_reference
    return _Detail(
        _line(element),
        reference or clean_reference(_text(references.get("ChqNb"))),
        creditor_reference,
        clean_reference(_text(references.get("AcctSvcrRef"))),
        _read_name(parties.get("Dbtr")),
        _read_name(parties.get("Cdtr")),
        " ".join(texts) or _text(children.get("AddtlTxInf")),
        _SIGNS.get(_text(children.get("CdtDbtInd")) or ""),
        _read_detail_amounts(children) if with_amounts else {},
    )


def _read_detail_amounts(children: Children) -> dict[str | None, int]:
    """Where a detail gives several amounts in one currency, the one nearest to what was booked counts."""
    others = _children(children.get("AmtDtls"))
    worst_first = [
        *(_find(others.get(name), "Amt") for name in ("InstdAmt", "CntrValAmt", "TxAmt")),
        children.get("Amt"),
    ]
    return {it.get("Ccy"): abs(parse_amount(_text(it), _line(it))) for it in worst_first if it is not None}


def _read_name(party: Element | None) -> str | None:
    """Later versions put a party's name one or two levels further down."""
    return None if party is None else _text(next(party.iter("{*}Nm"), None))


def _read_code(code: Element | None) -> str | None:
    """Spell a bank transaction code as PMNT-RCDT-ESCT, or else give the bank's own."""
    if code is None or not len(code):
        return None
    return "-".join([(part.text or "").strip() for part in code[0].iter("{*}Cd", "{*}SubFmlyCd")]) or None


def _is_booked(status: Element | None, line: int) -> bool:
    if status is None:
        return True
    word = _text(status[0] if len(status) else status)  # Since version 7, it stands in Cd or Prtry.
    if word != "BOOK" and word not in _NOT_BOOKED and _find(status, "Prtry") is None:
        raise Malformed(line, f"an entry has the status {quote(word)}, which is not BOOK, {', '.join(_NOT_BOOKED)}")
    return word == "BOOK"


def _read_statement(element: Element, is_final: bool) -> Statement:
    line, children = _line(element), _children(element)
    account = _find(children.get("Acct"), "Id")
    number = None if account is None else next(filter(None, map(_text, account.iter())), None)
    if number is None:
        raise Malformed(line, "a statement names no account (Acct/Id)")
    statement = Statement(line, number, currency=_text(_find(children.get("Acct"), "Ccy")), is_final=is_final)
    statement.number = _text(children.get("ElctrncSeqNb")) or _text(children.get("LglSeqNb"))
    paging = next((children[name] for name in children if name.endswith("Pgntn")), None)
    if paging is None and (message := element.getparent()) is not None:
        paging = _find(next(message.iterchildren("{*}GrpHdr"), None), "MsgPgntn")
    if paging is not None:
        statement.page = parse_count(_text(_find(paging, "PgNb")), _line(paging))
        statement.is_last_page = _text(_find(paging, "LastPgInd")) not in ("false", "0")
    _read_balances(element, statement)
    statement.figures = list(_read_summary(children.get("TxsSummry")))
    return statement


def _read_balances(element: Element, statement: Statement) -> None:
    """Only booked balances count. An interim one (ITBD) opens a later page, and closes a page or an intraday report."""
    balances: dict[str | None, list[Figure]] = {}
    for balance in element.iterchildren("{*}Bal"):
        line, children = _line(balance), _children(balance)
        code = _text(next(children["Tp"].iter("{*}Cd"), None)) if "Tp" in children else None
        if code in ("OPBD", "PRCD", "ITBD", "CLBD"):
            figure = Figure("closing", line, _read_signed(children, "Amt", line), _read_day(children.get("Dt")))
            balances.setdefault(code, []).append(figure)
            statement.currency = statement.currency or children["Amt"].get("Ccy")
    interim, openings = balances.get("ITBD", []), balances.get("OPBD") or balances.get("PRCD")
    is_later_page = (statement.page or 1) > 1
    if interim and (len(interim) > 1 or (is_later_page and "CLBD" in balances)) and (is_later_page or not openings):
        openings = [interim.pop(0)]
    closings = balances.get("CLBD") if statement.is_last_page else None
    closings = closings or interim or balances.get("CLBD")
    statement.opening = openings[0]._replace(name="opening") if openings else None
    statement.closing = closings[-1] if closings else None


def _read_summary(summary: Element | None) -> Iterator[Figure]:
    for name, element in _children(summary).items():
        if name not in _SUMMARIES:
            continue
        line, children, (count, total) = _line(element), _children(element), _SUMMARIES[name]
        if "NbOfNtries" in children:
            yield Figure(count, line, parse_count(_text(children["NbOfNtries"]), line))
        if "Sum" in children:
            yield Figure(total, line, abs(parse_amount(_text(children["Sum"]), line)))
        if "TtlNetNtry" in children:
            yield Figure("total", line, _read_signed(_children(children["TtlNetNtry"]), "Amt", line))
        elif "TtlNetNtryAmt" in children and "CdtDbtInd" in children:
            yield Figure("total", line, _read_signed(children, "TtlNetNtryAmt", line))


def _read_signed(children: Children, name: str, line: int) -> int:
    if name not in children:
        raise Malformed(line, f"an amount ({name}) is missing")
    amount, indicator = parse_amount(_text(children[name]), _line(children[name])), _text(children.get("CdtDbtInd"))
    if indicator is None or indicator not in _SIGNS:
        raise Malformed(line, f"CdtDbtInd is {quote(indicator)}, and not CRDT or DBIT")
    if amount < 0 and indicator == "CRDT":
        raise Malformed(line, "a credit has a negative amount, so its direction is in doubt")
    return abs(amount) * _SIGNS[indicator]


def _read_day(choice: Element | None) -> date | None:
    """Read a Dt or a DtTm, which counts on the day that it shows."""
    if choice is None:
        return None
    text = _text(choice[0] if len(choice) else choice)
    return parse_day(text[:10], _line(choice)) if text else None


def _children(element: Element | None) -> Children:
    """Map names to an element's children. Where a name is repeated, the last stands for it."""
    return {} if element is None else {_local_name(child.tag): child for child in element}


def _find(element: Element | None, name: str) -> Element | None:
    return None if element is None else next(element.iterchildren(f"{{*}}{name}"), None)


def _text(element: Element | None) -> str | None:
    text = None if element is None else element.text
    return text.strip() or None if text else None


def _line(element: Element) -> int:
    return element.sourceline or 1  # type: ignore[return-value]


def _name_parent(element: Element) -> str | None:
    parent = element.getparent()
    return None if parent is None else _local_name(parent.tag)


@functools.lru_cache(1024)
def _local_name(tag: object) -> str:
    return str(tag).rpartition("}")[2]
