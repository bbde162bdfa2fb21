"""The reconciliation statement on the page and in the workbook."""

import html
import re

import openpyxl
import polars as pl
import pytest

import recon
from recon.reports import statement_section
from tests.ledgers import ledger
from tests.nightly.nights import night
from tests.periods.books import APRIL, MARCH, figures


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """March is closed with a cheque outstanding. April brings a receipt, and a late row for March."""
    store = recon.Store(tmp_path_factory.mktemp("state"))
    night(store, 30, ["L1 A 100 1", "L2 <b>CHQ -40 29"], ["B1 A 100 1"])
    store.close(MARCH, who="preparer", approved_by="controller")
    night(store, 60, ["L3 C 25 59", "L4 D -7 20"])
    return store


def read_section(store, path, through):
    notes = recon.report(store, path, through=through).notes
    section = re.search(r'<section id="reconciliation-statement">(.*?)</section>', path.read_text(), re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", section[1])).split()), notes


def test_the_page_shows_a_closed_period_as_it_was_signed(store, tmp_path):
    text, _ = read_section(store, tmp_path / "march.html", MARCH)
    assert f"prepared by preparer, approved by controller. Digest {store.periods[0].digest}" in text
    assert "Outstanding payments 1 row -40.00 Adjusted balance 60.00" in text
    assert "L2 <b>CHQ -40.00 This period" in text
    assert "1 row changed after the close" in text and "L4" not in text


def test_the_page_shows_what_is_brought_forward_and_what_came_late(store, tmp_path, monkeypatch):
    text, _ = read_section(store, tmp_path / "april.html", APRIL)
    assert "Outstanding payments 2 rows; -40.00 brought forward -47.00" in text
    assert "L4 D -7.00 This period" in text
    assert "Added to the source 2026-03-21 L4 D -7.00" in text
    monkeypatch.setattr(statement_section, "MAX_ROWS", 1)
    text, notes = read_section(store, tmp_path / "april.html", APRIL)
    assert ("-47.00" in text, "L2" in text, "L3" in text) == (True, True, False)
    assert "The statement lists the largest 1 of 3 items. Its figures count all." in notes


def test_the_sheet_has_the_figures_as_numbers_and_their_rows(store, tmp_path):
    recon.report(store, tmp_path / "april.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "april.xlsx")["Statement"]
    rows = [tuple(cell for cell in row if cell is not None) for row in sheet.values]
    assert {("Outstanding payments", -47, -40, 2), ("Adjusted book balance", 78), ("Unexplained", 0)} <= set(rows)
    assert [row[2:6] for row in rows if row[:1] == ("Outstanding payment",)] == [
        ("L4", "D", -7, "This period"),
        ("L2", "<b>CHQ", -40, "Brought forward"),
    ]


def test_a_statement_is_shown_on_request_whatever_the_dates_and_scopes(tmp_path):
    days = pl.Series("date", [-(2**31), 2**31 - 1, 20_000]).cast(pl.Date)
    books = ledger("L1 A 1 1", "L2 B 2 1", "L3 C 4 1").with_columns(days, days.alias("batch"))
    result = recon.reconcile(books, books.tail(1), by="batch")
    recon.report(result, tmp_path / "plain.html")
    assert "Deposits in transit" not in (tmp_path / "plain.html").read_text()
    assert "Deposits in transit 1 row; 1.00 brought forward" in read_section(result, tmp_path / "page.html", MARCH)[0]
    assert recon.balances(result).collect()["source_balance"].to_list() == [1, 4, 0]


def test_a_row_that_had_cleared_at_the_close_is_not_brought_forward(tmp_path):
    store = recon.Store(tmp_path / "state")
    night(store, 30, ["L1 A 100 1"], ["B1 A 100 1"])
    store.close(MARCH)
    night(store, 60, ["L1 A 110 1"])
    text, _ = read_section(store, tmp_path / "april.html", APRIL)
    assert "B1 A 100.00 This period" in text and "rought forward" not in text


def test_a_periods_workbook_takes_decisions_on_its_pending_cases(tmp_path):
    store, path = recon.Store(tmp_path / "state"), tmp_path / "march.xlsx"
    night(store, 31, ["L1 A 100 1"], ["B1 FEE -5 30", "B2 APRIL 7 31"])
    assert store.exceptions.filter(id="B1").collect()["status"].item() == "pending"
    recon.report(store, path, through=MARCH)
    book = openpyxl.load_workbook(path)
    headings, *lines = book["Cases"].rows
    assert [line[2].value for line in lines] == ["A", "FEE"]
    fee = {heading.value: cell for heading, cell in zip(headings, lines[1], strict=True)}
    fee["action"].value, fee["note"].value = "write off", "Monthly fee"
    book.save(path)
    store.decide(path)
    assert figures(store)["absorbed"] == -5
