"""The Excel report, read back by two independent readers."""

from datetime import date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pytest

import recon
from recon.reports import excel
from tests.ledgers import ledger
from tests.reports.looking import column, front, values


def test_sheets_have_typed_cells_filters_and_frozen_headers(book_of, demo):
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


def test_what_a_number_cell_would_change_is_text_and_the_summary_says_so(book_of):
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


def test_rows_beyond_a_sheet_go_on_the_next(book_of, demo, monkeypatch):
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
