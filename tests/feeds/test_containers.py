"""Zip archives, and web pages that pass for workbooks."""

import gzip
import io
import pickle
import random
import zipfile
from datetime import date

import pytest
import xlsxwriter

import recon
from recon import ReconError
from recon.connectors import archive
from recon.feeds.feed import Feed
from recon.feeds.reader import Reader
from tests.feeds.reading import amounts, days, read, skipped
from tests.ledgers import ledger
from tests.statements.writers import Payment, Statement, camt

CSV = "id,date,amount,currency,reference\nC1,2026-03-02,1.50,EUR,A\n"
HEADER = "<tr><th>Date</th><th>Reference</th><th>Amount</th></tr>"


@pytest.fixture
def pack(tmp_path):
    def write(members, name="bank.zip", method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(tmp_path / name, "w", method) as packed:
            for member, content in members.items():
                packed.writestr(member, content)
        return tmp_path / name

    return write


def row(*cells):
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def test_a_zip_of_every_kind_of_file(pack, thresholds):
    parquet, workbook = io.BytesIO(), io.BytesIO()
    ledger("P1 A 3 1").write_parquet(parquet)
    with xlsxwriter.Workbook(workbook) as book:
        sheet = book.add_worksheet()
        for number, line in enumerate(CSV.replace("1.50", "4").splitlines()):
            sheet.write_row(number, 0, line.split(","))
    page = "".join(row(*line.split(",")) for line in CSV.replace("1.50", "6").splitlines())
    members = {
        "2.csv.gz": gzip.compress(CSV.replace("1.50", "2").encode()),
        "1.csv": CSV,
        "3.parquet": parquet.getvalue(),
        "4.xlsx": workbook.getvalue(),
        "5/statement": camt([Statement([Payment("5")])]),
        "6.xls": f"<table>{page}</table>",
        **dict.fromkeys(["5/", "__MACOSX/._1.csv", ".DS_Store"], ""),
    }
    assert amounts(read(pack(members, "no ending"))) == ["1.5", "2", "3", "4", "5", "6"]


def test_a_member_that_is_passed_over_for_its_name_is_listed(pack):
    path = pack({"a.csv": CSV, "_march.csv": CSV, "_SUCCESS": "", "__MACOSX/._a.csv": ""})
    assert read(path).skipped.rows() == [(f"{path}/_march.csv", 1, "Not read: its name starts with _ or a dot.")]


def test_each_member_has_its_own_conventions_and_name(pack):
    path = pack(
        {
            "de.csv": "Konto 1\ndate;amount;reference\n13.03.2026;1.234,50;A\n01.02.2026;1.000;B\n",
            "../us.csv": 'date,amount,reference\n03/14/2026,"1,234.50",A\n01/02/2026,1.000,B\n',
        }
    )
    reading = read(path)
    assert amounts(reading) == ["1234.5", "1", "1234.5", "1000"]
    assert days(reading) == ["2026-03-14", "2026-01-02", "2026-03-13", "2026-02-01"]
    assert reading.skipped.rows() == [(f"{path}/de.csv", 1, "Konto 1")]


@pytest.mark.parametrize("rows", [CSV, camt([Statement([Payment("5")])])], ids=["csv", "camt"])
def test_documents_in_a_zip_are_listed_as_not_read(pack, rows):
    paths = [pack({"a.pdf": "%PDF-1.7", "b.txt": rows}), pack({"b.txt": rows, "logo": b"\x89PNG\r\n"}, "later.zip")]
    reading = read(paths)
    unread = reading.skipped.filter(reading.skipped["text"].str.starts_with("Not read"))["file"]
    assert unread.to_list() == [f"{paths[0]}/a.pdf", f"{paths[1]}/logo"]
    assert amounts(reading)[0] == ("1.5" if rows is CSV else "5")


def test_a_zip_in_partitions_in_another_process_and_in_a_store(pack, store, tmp_path):
    report, statement = (camt([Statement([Payment("5")])], intraday=it) for it in (True, False))
    paths = [pack({"a.xml": report, "b.csv": CSV}), pack({"c.xml": statement}, "later.zip")]
    result = recon.reconcile(ledger("L1 A 1.5 1"), paths, memory_limit=1, temp_dir=tmp_path / "scratch")
    assert result.exceptions.collect()["amount"].to_list() == [5]
    assert pickle.loads(pickle.dumps(Reader(Feed(paths), "target", 4, {}))).read_all().rows == 2
    for night in (1, 2):
        store.add(ledger("L1 A 1.5 1"), paths[:night], as_of=date(2026, 4, night))
    assert store.exceptions.select("amount", "origin").collect().rows() == [(5, "../bank.zip")]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, r"bank\.zip is an archive with no file in it"),
        ({"b.pdf": "%PDF-1.7"}, r"bank\.zip has only PDFs or pictures, such as b\.pdf"),
        ({"a.csv": CSV, "readme.txt": "Hello\n"}, r"bank\.zip/readme\.txt\) has no column"),
        ({"a.parquet": "PAR1"}, r"Cannot read .*bank\.zip/a\.parquet"),
        ({"a.xml": camt([Statement([])])[:-20]}, r"bank\.zip/a\.xml cannot be read as camt: line"),
        ({"a.zip": b"PK\x05\x06" + bytes(18)}, r"bank\.zip/a\.zip is an archive within an archive"),
    ],
)
def test_a_member_that_cannot_be_read_is_named(members, message, pack):
    with pytest.raises(ReconError, match=message):
        read(pack(members))


def test_the_limits_of_an_archive(pack, monkeypatch):
    monkeypatch.setattr(archive, "MIN_LIMITED_BYTES", 1000)
    with pytest.raises(ReconError, match=r"would unpack to 1,000,000 bytes, and the limit .* is 2\d\d,\d00\."):
        read(pack({"a.csv": "0" * 10**6}))
    with pytest.raises(ReconError, match="another method than Deflate"):
        read(pack({"a.csv": CSV}, method=zipfile.ZIP_BZIP2))
    monkeypatch.setattr(archive, "MAX_MEMBERS", 1)
    with pytest.raises(ReconError, match="holds 2 files, and the limit is 1"):
        read(pack({"a.csv": CSV, "b.csv": CSV}))


def test_a_damaged_archive_gives_an_error_or_every_row(pack):
    path, pick = pack({"a.csv": CSV, "b.csv": CSV.replace("C1", "C2")}), random.Random(0)
    whole = path.read_bytes()
    for _ in range(150):
        at = pick.randrange(4, len(whole))
        path.write_bytes(whole[:at] + pick.randbytes(1) + whole[at + 1 :] * (pick.random() < 0.9))
        try:
            assert Reader(Feed(path), "target", 4, {}).read_all().valid["amount"].to_list() == [15_000] * 2
        except ReconError as error:
            assert "bank.zip" in str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_web_page_saved_as_a_workbook(encoding, file, thresholds):
    path = file(
        "<html><head><style>td {}</style></head><body><table><tr><td>",
        f"<table>{row('Konto', 'Müller')}</table>",
        f"<TABLE><thead>{HEADER}</thead>",
        '<tr><td rowspan="2">02.03.2026<td>Gebühr<br><b>März</b> &amp; "Co"<td>-1.200,50&nbsp;',
        row("007", "<span>3</span>0,00"),
        '<tr><td colspan="2">Total</td><td>-1.170,50</td></tr>',
        "</TABLE></td></tr></table></body></html>",
        name="bank.xls",
        encoding=encoding,
    )
    reading = read(path)
    assert (amounts(reading), days(reading)) == (["-1200.5", "30"], ["2026-03-02"] * 2)
    assert reading.valid["reference"].to_list() == ['Gebühr März & "Co"', "007"]
    assert skipped(reading) == {1: "Konto\tMüller", 5: "Total\t\t-1.170,50"}
    assert set(reading.skipped["file"]) == {str(path)}


def test_an_amount_that_spans_rows_counts_once(file):
    page = f'<table>{HEADER}<tr><td rowspan=2>2026-03-02<td>A<td rowspan="2">5.00{row("more text")}</table>'
    assert read(file(page)).valid["amount"].to_list() == [50_000]


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ("<html><body><p>Your session has ended.</p></body></html>", "is a web page without a table"),
        (f"<table>{HEADER}<tr><td>2026-03-02<td>A<td>12", "ends inside a table"),
        (f"<table>{HEADER}<tr><td colspan=999999>x</table>", "line 1 is wider than 1,000 columns"),
        (f"<table>{HEADER}<tr><td>{'<div>' * 3000}</table>", "cannot be read past line 1"),
    ],
    ids=["no table", "cut", "wide", "deep"],
)
def test_a_web_page_that_cannot_be_read_whole(page, message, file):
    with pytest.raises(ReconError, match=f"bank.xls.*{message}"):
        read(file(page, name="bank.xls"))


def test_a_binary_workbook_with_a_stray_cell_is_refused(pack):
    def cell(row, column):
        return b"\x00\x04" + row.to_bytes(4, "little") + b"\x02\x0c" + column.to_bytes(4, "little") + bytes(8)

    path = pack({"xl/workbook.bin": b"", "xl/worksheets/sheet1.bin": cell(0, 0) + cell(999_999, 15_999)}, "bank.xlsb")
    with pytest.raises(ReconError, match="spans 1,000,000 rows and 16,000 columns, but has only 2 values"):
        read(path)
