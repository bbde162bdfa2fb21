"""A statement that cannot be read whole stops the run with its place, and gives no rows."""

import random
import re

import pytest

from recon import ReconError
from recon.connectors.statements import model, ofx
from recon.feeds.feed import Feed
from recon.feeds.reader import open_files
from tests.statements.reading import read_chunk
from tests.statements.writers import WRITERS, Payment, Statement, camt

PAYMENTS = [
    Payment("1200.00", "INV-1", "B1"),
    Payment("-12.50"),
    Payment("7.25", details=[Payment("7"), Payment("0.25")]),
]
DAY = [Statement(PAYMENTS)]
JUNK = [
    "",
    "\n",
    ",",
    "/",
    "<",
    ">",
    "&",
    "-",
    "\x00",
    "é",
    "٣",
    "²",
    "9" * 5000,
    "<![CDATA[",
    "<!--",
    ":61:",
    "88,",
    "<a>",
]


@pytest.mark.parametrize(
    ("format", "old", "new", "message"),
    [
        ("camt", "12.50</Amt>", "12.5O</Amt>", "line 11: '12.5O' is not an amount"),
        ("camt", "DBIT", "DEBIT", "line 11: CdtDbtInd is 'DEBIT'"),
        ("camt", "<BookgDt><Dt>2026-03", "<BookgDt><Dt>2026-13", "line 10: '2026-13-02' is not a date"),
        ("camt", ">BOOK<", ">BOK<", "line 10: an entry has the status 'BOK'"),
        ("camt", "</Ntry>", "", "the XML is cut short or damaged"),
        ("camt", "IBAN>DE02120300000000202051<", "IBAN><", "line 4: a statement names no account"),
        ("mt940", "D12,50", "D1.212,50", "line 7: '2603020302D1.212,50NTRFNONREF' is not an entry"),
        ("mt940", "2603020302D", "2603021302D", "line 7: '1302' is not the month and day"),
        ("mt940", ":62F:", ":64:", "the statement of line 1 has no closing balance"),
        ("mt940", ":60F:", ":65:", "the statement of line 1 has no opening balance"),
        ("bai2", "16,495,1250", "16,495,12.50", "line 6: '12.50' is not an amount in minor units"),
        ("bai2", "16,495", "16,015", "line 6: the type code '015' is neither"),
        ("bai2", "1250,Z", "1250,Q", "line 6: 'Q,' does not begin with a funds type"),
        ("bai2", "\n49,", "\n98,", "line 8: record 98 stands where an entry (16) or an account trailer (49) should"),
        ("ofx", "-12.50", "12.50 DR", "line 8: '12.50 DR' is not an amount"),
        ("ofx", "<DTPOSTED>20260302", "<DTPOSTED>02032026", "line 7: '02032026' is not a date"),
        ("ofx", "</STMTTRN>\n<STMTTRN>", "\n", "line 8: an entry has a second amount"),
        ("ofx", "<STMTRS>", "<INVSTMTRS>", "line 5: it has an investment statement"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(format, old, new, message, save, thresholds):
    text = WRITERS[format](DAY)
    assert old in text
    path = save(text.replace(old, new, 1))
    with pytest.raises(ReconError, match=f"{re.escape(str(path))} cannot be read as .*{re.escape(message)}"):
        next(open_files(Feed(path)).chunks(None, 1))


@pytest.mark.parametrize("format", WRITERS)
def test_a_file_that_is_cut_short_never_gives_some_of_its_rows(format, save):
    text = WRITERS[format](DAY)
    for length in random.Random(0).sample(range(len(text)), 120):
        try:
            rows = read_chunk(save(text[:length])).rows
        except ReconError:
            continue
        assert "amount" not in rows or rows.height == len(PAYMENTS), text[:length]


@pytest.mark.parametrize("format", WRITERS)
def test_damage_gives_an_error_or_every_row_or_a_failed_control(format, save):
    pick, text = random.Random(format), WRITERS[format](DAY)
    for _ in range(200):
        start = pick.randrange(len(text))
        junk = pick.choice([*JUNK, text[pick.randrange(len(text)) :][:12]])
        damaged = text[:start] + junk + text[start + pick.choice([0, 1, 1, 4]) :]
        try:
            chunk = read_chunk(path := save(damaged), split_batches=pick.random() < 0.5)
        except ReconError as error:
            assert str(path) in str(error)
            continue
        if "amount" in chunk.rows and chunk.rows.height < len(PAYMENTS):
            assert (chunk.stated["stated"] != chunk.stated["found"]).any(), damaged


@pytest.mark.parametrize("where", ["<Ustrd>&e;", '<Ustrd a="&e;">'])
def test_xml_entities_are_never_expanded(where, save):
    secret = save("confidential", "secret")
    laughs = (
        "".join(f'<!ENTITY e{n} "{f"&e{n + 1};" * 10}">' for n in range(12)) + '<!ENTITY e12 "x"><!ENTITY e "&e0;">'
    )
    for entities in (f'<!ENTITY e SYSTEM "{secret.as_uri()}">', '<!ENTITY e "text">', laughs):
        text = camt(DAY).replace("<Document", f"<!DOCTYPE Document [{entities}]><Document").replace("<Ustrd>", where)
        with pytest.raises(ReconError, match="cannot be read as camt: line") as caught:
            read_chunk(save(text))
        assert "confidential" not in str(caught.value)


@pytest.mark.parametrize("format", ["mt940", "bai2", "ofx"])
def test_a_record_has_a_limit(format, save, monkeypatch):
    for module in (model, ofx):
        monkeypatch.setattr(module, "MAX_RECORD_CHARACTERS", 1000)
    path = save(WRITERS[format](DAY).replace("Payment", "x" * 300_000, 1))
    with pytest.raises(ReconError, match=r"line \d+: .* longer than the limit of 1,000 characters"):
        read_chunk(path)


def test_files_that_hold_no_statement(save):
    with pytest.raises(ReconError, match="is XML, but no bank statement"):
        read_chunk(save('<?xml version="1.0"?><Document><CstmrCdtTrfInitn/></Document>'))
    with pytest.raises(ReconError, match="is OFX, but has no account's statement"):
        read_chunk(save("<OFX><SONRS><STATUS><CODE>15500</STATUS></SONRS></OFX>"))
