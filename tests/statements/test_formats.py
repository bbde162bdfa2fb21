"""Each format's entries become the right rows, however a bank bends the format."""

import gzip
from decimal import Decimal

import pytest
from polars.testing import assert_frame_equal

import recon
from recon.feeds.feed import Feed
from tests.feeds.reading import read
from tests.statements.reading import read_chunk, skipped, table
from tests.statements.writers import IBAN, WRITERS, Payment, Statement, bai2, camt, crowded_statements, mt940, ofx

DAY = [Statement([Payment("1200.00", "INV-1", "B1", "Invoice 1", "Müller & Co"), Payment("-12.50", text="Fee")])]
BATCH = Payment(
    "-300", None, "B7", details=[Payment("-100", "PAY-1", name="ANNA"), Payment("-200", "PAY-2", name="BEN")]
)


@pytest.mark.parametrize("format", WRITERS)
def test_booked_entries_are_rows(format, save, thresholds):
    for seed in range(4):
        statements = crowded_statements(seed)
        path = save(WRITERS[format](statements))
        rows = read_chunk(path, rows=5).rows
        written = [(it, payment) for it in statements for payment in it.payments]
        assert rows.select("account", "date", "amount", "currency", "reference", "bank_reference").rows() == [
            (it.account, it.day, p.amount, "EUR", p.reference, p.bank_reference) for it, p in written
        ]
        assert all(text.endswith(p.text) for text, (_, p) in zip(rows["description"], written, strict=True))
        assert rows["id"].is_unique().all()
        assert read(path).valid["amount"].sum() == sum(p.amount for _, p in written) * 10**4


@pytest.mark.parametrize("format", WRITERS)
def test_the_way_a_file_is_saved_changes_nothing(format, save):
    text = WRITERS[format](DAY)
    plain = read_chunk(save(text)).rows
    forms = [(text.replace("\n", end), "utf-8") for end in ("\r\n", "\r", "\n\n", " \n")]
    forms += [(text, encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")]
    for form, encoding in [*forms, (f"\n\n{text.rstrip()}", "utf-8")]:
        assert_frame_equal(read_chunk(save(form, encoding=encoding)).rows, plain)
    (packed := save("")).write_bytes(gzip.compress(text.encode()))
    assert_frame_equal(read_chunk(packed).rows, plain)


@pytest.mark.parametrize("write", [camt, ofx])
def test_a_large_file_on_one_line(write, save):
    text = write([Statement([Payment(number, text="x" * 200) for number in range(1, 1001)])])
    assert read_chunk(save(text.replace(">\n", ">"))).rows["amount"].sum() == 500_500


@pytest.mark.parametrize("write", [camt, mt940, ofx])
def test_entries_that_are_not_booked_are_listed(write, save):
    path = save(write([Statement([Payment("5"), Payment("-7.5", "INV-9", is_booked=False)])]))
    assert table(path, "amount") == ["5"]
    (text,) = skipped(path)
    assert text.startswith("Not booked: 2026-03-02 -7.5") and "INV-9" in text


@pytest.mark.parametrize("format", WRITERS)
def test_a_day_without_entries(format, save):
    assert read(save(WRITERS[format]([Statement([])]))).rows == 0


def test_a_csv_file_that_quotes_a_statement_is_still_csv(save):
    path = save('date,amount,reference,text\n2026-03-02,5,A,"sent:\n:20:X\n:25:1 <OFX> BkToCstmrStmt"\n')
    assert read(path).valid["amount"].to_list() == [50_000]


@pytest.mark.parametrize("version", [2, 4, 8])
def test_camt_fields(version, save):
    path = save(camt(DAY, version=version))
    assert table(path, "id", "value_date", "reference", "counterparty", "description", "code")[0] == (
        f"{IBAN}:2026-03-02:1200EUR:1:B1",
        *("2026-03-02", "INV-1", "Müller & Co", "Invoice 1", "PMNT-RCDT-ESCT"),
    )
    assert table(path, "reference", "counterparty")[1] == (None, "ACME LTD")


@pytest.mark.parametrize("version", [2, 8])
def test_a_batch_is_one_row_unless_it_is_split(version, save, thresholds):
    path = save(camt([Statement([Payment("1"), Payment("2"), BATCH, Payment("3")])], version=version))
    assert table(path, "amount", "reference")[2] == ("-300", None)
    parts = table(path, "amount", "reference", "counterparty", "id", split_batches=True)
    assert [part[0] for part in parts] == ["1", "2", "-100", "-200", "3"]
    assert parts[2:4] == [
        ("-100", "PAY-1", "ANNA", f"{IBAN}:2026-03-02:-300EUR:1:B7"),
        ("-200", "PAY-2", "BEN", f"{IBAN}:2026-03-02:-300EUR:1:B7#part2"),
    ]


def test_a_batch_is_split_only_if_its_details_add_up(save):
    short, netted = Payment("-301", details=BATCH.details), Payment("70", details=[Payment("100"), Payment("-30")])
    path = save(camt([Statement([short, netted])], version=8))
    assert table(path, "amount", split_batches=True) == ["-301", "100", "-30"]


def test_camt_reversals_references_timestamps_and_prefixes(save):
    text = camt([Statement([Payment("-5", name="PAYER")])]).replace("Cdtr", "Dbtr")
    text = text.replace("<Sts>", "<RvslInd>true</RvslInd><Sts>")
    text = text.replace("<BookgDt><Dt>2026-03-02</Dt>", "<BookgDt><DtTm>2026-03-01T23:30:00-05:00</DtTm>")
    text = text.replace("</Ustrd>", "</Ustrd><Ustrd>two</Ustrd><Strd><CdtrRefInf><Ref>RF18</Ref></CdtrRefInf></Strd>")
    prefixed = text.replace("<", "<c:").replace("<c:/", "</c:").replace("<c:?", "<?").replace("xmlns", "xmlns:c")
    for form in (text, prefixed):
        assert table(save(form), "amount", "date", "counterparty", "reference", "description") == [
            ("-5", "2026-03-01", "PAYER", "RF18", "Payment two RF18")
        ]


def test_camt_in_the_encoding_that_it_declares(save):
    text = camt([Statement([Payment("5", name="Šiaulių")])]).replace("UTF-8", "ISO-8859-13")
    assert table(save(text, encoding="iso8859-13"), "counterparty") == ["Šiaulių"]


def swift(*lines):
    return "\n".join([":20:S", ":25:123", ":28C:1", ":60F:C251231EUR0,", *lines, ":62F:C260102EUR0,", "-"])


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("2603020302CR300,NTRFINV-1//B1", ("300", "2026-03-02", "2026-03-02", "INV-1")),
        ("2603020302RCR204,88NRTINONREF", ("-204.88", "2026-03-02", "2026-03-02", None)),
        ("260302RD1,5N192KREF+", ("1.5", "2026-03-02", "2026-03-02", None)),
        (
            "2512310102D9,NCHGA LONGER REFERENCE THAN 16",
            ("-9", "2026-01-02", "2025-12-31", "A LONGER REFERENCE THAN 16"),
        ),
        ("2601021231DD9,00FMSC", ("-9", "2025-12-31", "2026-01-02", None)),
        ("2602300302C000000001,00S103X", ("1", "2026-03-02", "2026-02-28", "X")),
    ],
)
def test_mt940_entries(line, row, save):
    assert table(save(swift(f":61:{line}")), "amount", "date", "value_date", "reference") == [row]


@pytest.mark.parametrize(
    ("text", "row"),
    [
        (
            "166?00CREDIT?20EREF+INV-?217SVWZ+Ma\nrch?2\n2 rent?32ACME L?33TD",
            ("INV-7", "ACME LTD", "EREF+INV-7SVWZ+March rent"),
        ),
        ("/EREF/INV-7//CNTP/NL91/ABNANL2A/ACME LTD///REMI/USTD//Mar\nch/", ("INV-7", "ACME LTD", "March")),
        ("/TRTP/SEPA/NAME/ACME LTD/REMI/1/2/EREF/NOTPROVIDED", ("OWN", "ACME LTD", "1/2")),
        ("Card, at\n:20:15 in\n-town\n:86:again", ("OWN", None, "Card, at :20:15 in -town again")),
    ],
)
def test_mt940_information(text, row, save):
    path = save(swift(":61:260302C1,NTRFOWN", f":86:{text}"))
    assert table(path, "reference", "counterparty", "description") == [row]


def test_mt940_in_envelopes(save):
    message = "\x01{1:F01BANKDEFFAXXX0000000000}{2:O940BANKDEFFXXXXN}{4:" + mt940(DAY).rstrip() + "}{5:{CHK:1}}\x03"
    second = message.replace(IBAN, "OTHER").replace("\n-}", "\n:86:Of the whole statement\n-}")
    assert table(save(message + second), "account", "description") == [
        (account, text) for account in (IBAN, "OTHER") for text in ("Invoice 1", "Fee")
    ]


def test_bai2_funds_continuations_and_currencies(save):
    path = save(
        "01,BANK,US,260303,0600,1,,,2/  02,US,BANK,1,260302,,,2/\n"
        "03,111,,010,0,,,190/\n88,500,,,110,70,2,D,2,0,30,1,40,015,0,,/\n"
        "16,115,450,S,100,200,150,B1,INV-1,Lock box, 1/2/\n"
        "16,475,100,V,260304,,B2/\n88,1001,Cheque\n88,paid/ 16,890,,,,,Only news/\n"
        "16,935,5,D,1,0,5,,,A text that\nruns on/\n49,1125,10/\n"
        "03,222,JPY/\n16,975,500,,,,/\n49,500,3/\n03,333,KWD/\n16,195,1500/\n49,1500,3/\n98,3125,3,18/\n99,3125,1,20/"
    )
    assert table(path, "account", "amount", "currency", "value_date", "reference", "description") == [
        ("111", "4.5", "USD", None, "INV-1", "Lock box, 1/2"),
        ("111", "-1", "USD", "2026-03-04", "1001", "Cheque paid"),
        ("111", "0.05", "USD", None, None, "A text that runs on"),
        ("222", "-500", "JPY", None, None, None),
        ("333", "1.5", "KWD", None, None, None),
    ]
    assert skipped(path) == ["No money: 16,890,,,,,Only news"]


def test_bai2_on_one_line_and_as_a_test(save):
    one_line = bai2(DAY).replace("/\n", "\n").replace("\n", "/")
    assert table(save(one_line), "amount") == ["1200", "-12.5"]
    assert table(path := save(bai2(DAY, status=4)), "amount") == []
    assert [text[:12] for text in skipped(path)] == ["Only a test:"] * 2


def test_ofx_as_banks_write_it(save, thresholds):
    entries = (
        "<STMTTRN><DTPOSTED>20260302<TRNAMT>-200,00<CHECKNUM>0<NAME><![CDATA[A <b> & B ]]><MEMO></STMTTRN>"
        "<stmttrn><dtposted>20260303120000<trnamt>+1,234.50<checknum>319<memo>1 < 2 &amp; R&D <a@b.c><!-- <TRNAMT> -->"
        "<STMTTRN><DTPOSTED>20260304<TRNAMT>.5<FITID/><CURRENCY><CURRATE>2<CURSYM>GBP</CURRENCY></STMTTRN>"
        "<STMTTRN><DTPOSTED>20260305<TRNAMT>7<ORIGCURRENCY><CURRATE>2<CURSYM>GBP</ORIGCURRENCY>"
        "<BANKACCTTO><ACCTID>999</BANKACCTTO></STMTTRN>"
    )
    card = (
        f"<CCSTMTRS><CURDEF>USD<CCACCTFROM><ACCTID>4111</CCACCTFROM><BANKTRANLIST>{entries}</BANKTRANLIST></CCSTMTRS>"
    )
    assert table(save(f"<OFX>{card}</OFX>"), "account", "amount", "currency", "reference", "description") == [
        ("4111", "-200", "USD", None, "A <b> & B"),
        ("4111", "1234.5", "USD", "319", "1 < 2 & R&D <a@b.c>"),
        ("4111", "0.5", "GBP", None, None),
        ("4111", "7", "USD", None, None),
    ]
    assert_frame_equal(read_chunk(save(ofx(DAY, xml=True), "2")).rows, read_chunk(save(ofx(DAY), "1")).rows)


def test_options_apply_to_the_columns(save):
    bank = Feed(save(camt(DAY)), reference="bank_reference", sign=-1, filter="counterparty <> 'ACME LTD'")
    result = recon.reconcile(Feed(save(mt940([Statement([Payment("-1200", "B1")])]), "ours")), bank, by="account")
    assert result.matches.select("side", "account", "amount").collect().rows() == [
        (side, IBAN, Decimal(-1200)) for side in ("source", "target")
    ]
