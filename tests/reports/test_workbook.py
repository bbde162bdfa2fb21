"""The Excel report, read back by two independent readers."""

import os
import subprocess
import sys
import tempfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pytest

import recon
from recon.reports import excel
from tests.ledgers import ROOT, ledger
from tests.reports.looking import column, front, values


def test_sheets_have_typed_cells_filters_and_frozen_headers(book_of, demo, thresholds):
    book = book_of(demo)
    assert book.sheetnames == ["Summary", "Exceptions", "Rejected", "Outcomes"]
    sheet = book["Exceptions"]
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", "A1:P15")
    first = (12, "split_payment", "source", "L07", "INV-1006", datetime(2026, 3, 4), "EUR", 2000, -250)
    assert list(sheet.values)[1][:9] == first
    assert values(sheet, "id")[:4] == ["L07", "B08", "B09", "L12"]
    assert ("EUR", 6398.55, 4745.6, -1652.95, 0, -1652.95) in front(book)
    assert ("exact", 6, 0.24) in front(book)
    assert ("split_payment", "EUR", 1, 2000, 1750, -250) in front(book)


def test_users_text_stays_text(book_of, tmp_path):
    odd = [
        "=1+1",
        "<b>",
        "007",
        "+1",
        "@SUM(A1)",
        " a&b ",
        "{=1}",
        "a\x01\r\nb\uffff",
        "_x0041_x0042_",
        "_x0041\x01",
        "<r><t>x</t></r>",
        "http://x",
        "😀",
    ]
    source = ledger(*(f"s R {20 - n} 0" for n in range(len(odd))), reference=odd, **{"=by": odd})
    sheet = book_of(recon.reconcile(source, source.clear(), by="=by"))["Exceptions"]
    assert {cell.data_type for cell in (*column(sheet, "reference"), *sheet[1])} == {"s"}
    assert [openpyxl.utils.escape.unescape(text) for text in values(sheet, "reference")] == odd
    assert (
        pl.read_excel(tmp_path / "report.xlsx", sheet_name="Exceptions", columns=["=by"])["=by"][:7].to_list()
        == odd[:7]
    )


def test_what_a_number_cell_would_change_is_text_and_the_summary_says_so(book_of, thresholds):
    source = ledger(
        "a A 123456789012345.67 0",
        "b B 1234567890123.45 0",
        "c C 1 0",
        id=[1234567890123456789, 123456789012345, 3],
        date=[date(1899, 1, 1), date(1900, 3, 1), date(9999, 12, 31)],
        reference=["A", "B", "😀" * 20_000],
    )
    book = book_of(recon.reconcile(source, source.clear()))
    sheet = book["Exceptions"]
    assert values(sheet, "amount") == ["123456789012345.6700", 1234567890123.45, 1]
    assert values(sheet, "id") == ["1234567890123456789", 123456789012345, 3]
    assert values(sheet, "date") == ["1899-01-01", datetime(1900, 3, 1), datetime(9999, 12, 31)]
    long = values(sheet, "reference")[2]
    assert long.endswith("[cut]") and len(long.encode("utf-16-le")) // 2 <= 32_767
    for words in ("round them to 15 digits", "calendar does not have them: 1.", "marked [cut]: 2."):
        assert words in str(front(book))


def test_rows_beyond_a_sheet_go_on_the_next(book_of, demo, monkeypatch, thresholds):
    monkeypatch.setattr(excel, "MAX_SHEET_ROWS", 6)
    book = book_of(demo)
    parts = [values(book[name], "id") for name in ("Exceptions", "Exceptions 2", "Exceptions 3")]
    assert [len(part) for part in parts] == [5, 5, 4]
    assert {id for part in parts for id in part} == set(demo.exceptions.collect()["id"])
    assert ("Exceptions: 14 rows do not fit one sheet, and go on over 3.",) in front(book)


def test_too_many_rows_are_refused(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(excel, "MAX_EXCEPTIONS", 10)
    with pytest.raises(recon.ReconError, match="more than the 10 that a workbook takes"):
        recon.report(demo, tmp_path / "report.xlsx")
    assert list(tmp_path.iterdir()) == []


def test_rejected_rows_and_empty_books(book_of):
    assert book_of(recon.reconcile(ledger(), ledger()))["Exceptions"].max_row == 1
    book = book_of(recon.reconcile(ledger("a A 1 0", amount=["=oops"]), ledger("b B 0.0001 0")))
    assert values(book["Rejected"], "value") == ["=oops"]
    assert Decimal(str(values(book["Exceptions"], "amount")[0])) == Decimal("0.0001")


def test_every_slice_of_rows_is_written_and_its_altered_cells_counted(book_of, thresholds):
    ids = [10**16 + 1 + n if n % 2 else n for n in range(8)]
    source = ledger(*(f"s R{n} {20 - n} 0" for n in range(8)), id=ids)
    book = book_of(recon.reconcile(source, source.clear()))
    assert values(book["Exceptions"], "id") == [str(id) if id > 10**16 else id for id in ids]
    assert "round them to 15 digits: 4." in str(front(book))


@pytest.mark.parametrize(("scale", "money"), [(0, "#,##0"), (1, "#,##0.0"), (2, "#,##0.00"), (4, "#,##0.00##")])
def test_formats_and_widths(book_of, scale, money):
    source = ledger("s A 1234567890 0", reference=["x" * 80])
    sheet = book_of(recon.reconcile(source, source.clear(), scale=scale))["Exceptions"]
    amount, day, reference = (column(sheet, name)[0] for name in ("amount", "date", "reference"))
    assert (amount.number_format, day.number_format) == (money, r"yyyy\-mm\-dd")
    assert [sheet.column_dimensions[cell.column_letter].width for cell in (amount, reference)] == [20, 50]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_temporary_files_are_private_and_go_when_writing_is_interrupted(demo, tmp_path, monkeypatch):
    modes = []

    def interrupt(_):
        files = [path for path in tmp_path.rglob("*") if path.is_file() and path.stem != "owner"]
        modes.extend((path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) for path in files)
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "not to be used"))
    monkeypatch.setattr(excel, "_list_headlines", interrupt)
    with pytest.raises(KeyboardInterrupt):
        recon.report(demo, tmp_path / "report.xlsx")
    assert modes == [(0o700, 0o600)] * 4
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("rows", [2, 500])  # The limit is met as the file is packed, or among the rows.
def test_a_full_disk_gets_a_message_and_leaves_the_earlier_report(tmp_path, rows):
    source = ledger(*(f"s{n} R{n} 1 0" for n in range(rows)))
    recon.reconcile(source, source.clear()).write_parquet(tmp_path / "out")
    (report := tmp_path / "report.xlsx").write_text("earlier")
    code = (
        "import resource, sys; from recon.cli import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)); sys.exit(main())"
    )
    arguments = [sys.executable, "-B", "-c", code, "report", tmp_path / "out", "-o", report]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "Cannot write to" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert (sorted(path.name for path in tmp_path.iterdir()), report.read_text()) == (["out", report.name], "earlier")
