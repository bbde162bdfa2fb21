"""Cells and workbooks that are easily misread, and the small tables that go with a job."""

import zipfile

import openpyxl
import polars as pl
import pytest
import xlsxwriter
import xlwt

import recon
from recon import ReconError
from recon.jobs.rate_files import read_rates
from tests.feeds.reading import DAY, amounts, by_row, column, days, read
from tests.feeds.test_formats import HEADER, workbook

SHEET = "xl/worksheets/sheet2.xml"


def rewrite(path, change, part=SHEET):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    changed = change(parts[part])
    assert changed != parts[part]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (parts | {part: changed}).items():
            archive.writestr(name, content)
    return path


def test_a_formula_without_a_value_is_not_zero(tmp_path):
    rows = [["A", 5, 0, DAY], ["B", 0, "=400*2", DAY], ['="007"', None, "=12.5", DAY], ["=A2", 1, 0, DAY]]
    path = workbook(tmp_path / "bank.xlsx", March=[["Reference", "Debit", "Credit", "Date"], *rows])
    reading = read(path, debit="Debit", credit="Credit")
    assert amounts(reading) == ["-5", None, "12.5", None]
    assert by_row(reading, "reference")[2] == "007"
    assert all("no stored value" in reason for reason in reading.rejected["reason"])


def test_stored_values_of_formulas_count_but_a_writers_placeholder_does_not(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "bank.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([HEADER, ["A", None, "2026-03-02"], ["B", "=1-1", "2026-03-02"]]):
            sheet.write_row(number, 0, row)
        sheet.write_formula("B2", "=400*2", None, 800)
    assert amounts(read(path)) == ["800", None]
    saved = rewrite(path, lambda xml: xml.replace(b' fullCalcOnLoad="1"', b""), "xl/workbook.xml")
    assert amounts(read(saved)) == ["800", "0"]


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#REF!"])
def test_an_error_value_costs_only_its_row(tmp_path, error):
    path = workbook(tmp_path / "bank.xlsx", March=[[*HEADER, "Note"], ["A", 1, DAY, "#NUM!"], ["B", "#NUM!", DAY]])
    assert amounts(read(rewrite(path, lambda xml: xml.replace(b"#NUM!", error.encode())))) == ["1", None]


@pytest.mark.parametrize(
    "stray",
    [
        '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>',
        '<row r="200000"><c r="zz200000"><v>1</v></c></row>',
        '<row r="900000">' + "<c/>" * 50 + "<c><v>1</v></c></row>",
    ],
    ids=["last", "far", "without a place"],
)
def test_a_stray_cell_far_away_is_refused(tmp_path, stray):
    path = workbook(tmp_path / "bank.xlsx", March=[HEADER, ["A", 1, DAY]], April=[HEADER, ["B", 2, DAY]])
    rewrite(path, lambda xml: xml.replace(b"</sheetData>", f"{stray}</sheetData>".encode()))
    with pytest.raises(ReconError, match=r"sheet 'March' spans .* only 7 values"):
        read(path)
    assert amounts(read(path, sheet="April")) == ["2"]


def test_a_stray_cell_in_an_xls_is_refused(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("March")
    for row, cells in enumerate([HEADER, ["A", 1, "2026-03-02"]]):
        for position, cell in enumerate(cells):
            sheet.write(row, position, cell)
    book.save(path := tmp_path / "bank.xls")
    assert amounts(read(path)) == ["1"]
    whole = path.read_bytes()
    for length in (20, 600, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(ReconError, match="not a workbook that can be read"):
            read(path)
    sheet.write(65_535, 254, 1)
    sheet.write(65_535, 255, 2)
    book.save(path)
    with pytest.raises(ReconError, match="spans 65,536 rows and 256 columns, but has only 8 values"):
        read(path)


def test_a_far_cell_with_only_a_style_is_no_matter(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "bank.xlsx", March=[HEADER, ["A", 1, DAY]]))
    book["March"]["XFD9000"].number_format = "0.00"
    book.save(path)
    assert amounts(read(path)) == ["1"]


def test_repeats_count_towards_the_extent_of_an_ods_sheet(tmp_path):
    cell = '<table:table-cell table:number-columns-repeated="9000" office:value-type="float" office:value="1"/>'
    with zipfile.ZipFile(path := tmp_path / "bank.ods", "w") as archive:
        row = f'<table:table-row table:number-rows-repeated="9000">{cell}</table:table-row>'
        archive.writestr("content.xml", f"<table:table>{row}</table:table>")
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    with pytest.raises(ReconError, match="spans 9,000 rows and 9,000 columns"):
        read(path)


def test_a_workbook_that_claims_billions_of_strings(tmp_path):
    pl.DataFrame({"reference": "A", "amount": 1, "date": DAY}).write_excel(path := tmp_path / "bank.xlsx")
    rewrite(path, lambda xml: xml.replace(b'uniqueCount="', b'uniqueCount="9000000000'), "xl/sharedStrings.xml")
    assert amounts(read(path)) == ["1"]


def test_a_workbook_that_unpacks_too_far_is_refused(tmp_path):
    path = workbook(tmp_path / "bank.xlsx", March=[HEADER, ["A", 1, DAY]])
    with pytest.raises(ReconError, match="would unpack to"):
        read(rewrite(path, lambda xml: xml + b" " * 2**26))


@pytest.mark.parametrize(
    "code, cells, right",
    [
        ("JPY", ["-1,200", "55,000", "-330"], ["-1200", "55000", "-330"]),
        ("CLP", ["1.200", "55.000"], ["1200", "55000"]),
        (None, ["¥1,200", "¥5"], ["1200", "5"]),
        ("JOD", ["-د.ا.\u200f6.250", "د.ا.80.500", "٣٫٥٠٠ د.ا"], ["-6.25", "80.5", "3.5"]),
    ],
)
def test_a_currency_shows_the_decimal_mark(code, cells, right):
    assert amounts(column("amount", cells, currency_code=code)) == right


@pytest.mark.parametrize("code, cells", [("JPY", ["120.000"]), ("JPY", ["1,200", "1.200"]), ("EUR", ["1,200"])])
def test_a_currency_that_leaves_the_mark_open(code, cells):
    with pytest.raises(ReconError, match="two ways"):
        column("amount", cells, currency_code=code)


def test_a_value_date_after_the_date():
    assert days(column("date", ["03/13/2026", "03/17/2026 as of 03/16/2026"])) == ["2026-03-13", "2026-03-17"]


def test_an_apostrophe_that_keeps_a_reference_as_text(file):
    path = file("reference,amount,date", *(f"{text},1,2026-03-02" for text in ("'007", "'INV-1'", "'t Hoekje")))
    assert by_row(read(path), "reference") == ["007", "INV-1", "'t Hoekje"]


def test_rates_as_a_spreadsheet_saves_them(file):
    path = file("Kurse März", "Date;Base;Quote;Rate", "13.03.2026;EUR;USD;1,085", ";EUR;GBP;0,86", encoding="cp1252")
    assert read_rates(path).rows() == [("2026-03-13", "EUR", "USD", "1.085"), (None, "EUR", "GBP", "0.86")]
    with pytest.raises(ReconError, match="two ways"):
        read_rates(file("date,base,quote,rate", "03/04/2026,EUR,USD,1.085"))
    with pytest.raises(ReconError, match="Cannot read the rates"):
        read_rates(file("base,quote,rate", "EUR,USD,1.1", "EUR,CHF,1.1", "EUR,GBP,0,86"))


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_decisions_as_a_spreadsheet_saves_them(file, tmp_path, kind):
    store = recon.Store(tmp_path / "store")
    ledger = pl.DataFrame({"id": "1", "reference": "A", "amount": 5, "date": DAY})
    store.add(ledger, ledger.clear(), as_of="2026-04-01")
    rows = [["Case_ID", "Action", "Why"], [store.exceptions.collect()["case_id"].item(), "accept", "Gebühr für März"]]
    if kind == "csv":
        path = file(*(";".join(map(str, row)) for row in rows), encoding="cp1252")
    else:
        path = workbook(tmp_path / "decisions.xlsx", Notes=[["Read me", "first"]], Cases=rows)
    assert store.decide(path)["why"].to_list() == ["Gebühr für März"]


@pytest.mark.parametrize(
    "date_format, cells", [("%d%m", ["3112", "201", "2902"]), ("%b %d", ["Dec 31", "Jan 2", "Feb 29"])]
)
def test_dates_without_a_year(file, date_format, cells):
    path = file("date,amount", *(f"{cell},1.50" for cell in cells))
    reading = read(path, reference=None, date_format=date_format, year_start="2025-07-01")
    assert days(reading) == ["2025-12-31", "2026-01-02", None]
    with pytest.raises(ReconError, match="year_start"):
        read(path, reference=None, date_format=date_format)
