"""A store's workbook of 20,000 cases: writing it beside XlsxWriter alone, and applying it beside writing it.

`pytest -s benchmarks/test_workbook.py`.
"""

import itertools
from datetime import datetime

import openpyxl
import polars as pl
import pytest
import xlsxwriter
from openpyxl.utils.datetime import to_excel

import recon
from benchmarks.test_reports import beside, seconds
from benchmarks.workloads import books, narratives

CASES = 20_000
BOOKS = {
    "references": lambda: books(CASES * 20),  # One in twenty payments leaves a case, of five kinds.
    "narratives": lambda: narratives(CASES // 2),  # Nearly every row is a case, with partners to be found by its text.
}


def read_cells(path):
    """Each sheet's cells that have a value, ready to be written: row, column, value and number format."""
    book = openpyxl.load_workbook(path, read_only=True)
    return {
        sheet.title: [
            (
                it.row - 1,
                it.column - 1,
                to_excel(it.value) if type(it.value) is datetime else it.value,
                it.number_format,
            )
            for row in sheet.iter_rows()
            for it in row
            if it.value is not None
        ]
        for sheet in book
    }


def write_cells(sheets, path, constant_memory):
    """XlsxWriter's quickest calls, on values that need no further work."""
    with xlsxwriter.Workbook(path, {"constant_memory": constant_memory}) as book:
        formats = {"General": None}
        for name, cells in sheets.items():
            sheet = book.add_worksheet(name)
            for row, column, value, style in cells:
                if type(value) is str:
                    sheet.write_string(row, column, value)
                    continue
                if style not in formats:
                    formats[style] = book.add_format({"num_format": style})
                sheet.write_number(row, column, value, formats[style])


def fill_in(path, filled):
    """Give every line an owner or an action, the kinds in turn. A case with rows on both sides may be matched."""
    book = openpyxl.load_workbook(path)
    header, *lines = book["Cases"].iter_rows()
    kinds = [
        {"action": "write off", "account": "6855", "note": "Too old to chase"},
        {"owner": "treasury", "note": "Asked the bank"},
        {"action": "accept", "note": "Known"},
        {"action": "match", "confirm": "yes", "note": "The same payment"},
    ]
    for row, kind in zip(lines, itertools.cycle(kinds)):
        line = {name.value: cell for name, cell in zip(header, row, strict=True)}
        has_both_sides = line["source_ids"].value and line["target_ids"].value
        for name, value in (kind if has_both_sides or "confirm" not in kind else kinds[0]).items():
            line[name].value = value
    book.save(filled)
    return len(lines)


@pytest.fixture(scope="module", params=BOOKS)
def store(request, tmp_path_factory):
    store = recon.Store(tmp_path_factory.mktemp(request.param))
    store.add(*BOOKS[request.param](), as_of="2026-12-31")
    assert abs(store.cases.filter(status="open").select(pl.len()).collect().item() / CASES - 1) < 0.05
    return store


def test_writing_takes_at_most_one_and_a_half_times_xlsxwriters_time(benchmark, store, tmp_path):
    sheets = read_cells(recon.report(store, path := tmp_path / "report.xlsx").path)
    plain_s = min(seconds(lambda it=it: write_cells(sheets, tmp_path / "plain.xlsx", it)) for it in (True, False))
    assert beside(benchmark, lambda: recon.report(store, path), plain_s) <= 1.5


def test_applying_takes_less_than_writing(benchmark, store, tmp_path):
    writing_s = seconds(lambda: recon.report(store, tmp_path / "report.xlsx"))
    lines = fill_in(tmp_path / "report.xlsx", filled := tmp_path / "filled.xlsx")
    copies = [store.backup(tmp_path / str(number)) for number in range(3)]
    unused = iter(copies)
    assert beside(benchmark, lambda: next(unused).decide(filled), writing_s) < 1
    assert copies[0].decisions.collect().height >= lines
