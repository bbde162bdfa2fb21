"""Delimited files, however they were saved."""

import gzip

import polars as pl
import pytest

from recon import ReconError
from tests.feeds.reading import amounts, by_row, days, read, skipped

HEADER = "reference,amount,date,description"
ROWS = [["007", "10.50", "2026-03-02", "Müller & Söhne für Gebühren"], ["A-2", "-3.00", "2026-03-03", "Café"]]
LINES = [",".join(row) for row in ROWS]


def assert_usual(reading):
    assert reading.valid.select("reference", "description").rows() == [(row[0], row[3]) for row in ROWS]
    assert (amounts(reading), days(reading)) == (["10.5", "-3"], ["2026-03-02", "2026-03-03"])


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", ", "])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_separators_and_line_ends(file, thresholds, separator, end):
    reading = read(file("Account 1, March", "", *(line.replace(",", separator) for line in (HEADER, *LINES)), end=end))
    assert_usual(reading)
    assert skipped(reading) == {1: "Account 1, March"}
    assert reading.describe()["conventions"]["separator"] == [separator[0]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("is_packed", [False, True])
def test_encodings(file, thresholds, encoding, is_packed):
    path = file(HEADER, *LINES, end="\r\n", encoding=encoding)
    if is_packed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert_usual(read(path))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_its_byte_order_mark_or_its_name(file, thresholds, encoding):
    assert_usual(read(file("\ufeff" + HEADER, *LINES, encoding=encoding)))
    path = file(HEADER, *LINES, encoding=encoding)
    assert_usual(read(path, encoding=encoding))
    with pytest.raises(ReconError, match="set encoding"):
        read(path)


def test_pounds_in_a_windows_code_page(file):
    path = file("Date,Paid (£)", "2026-03-02,£1200.00", "2026-03-02,-£5.00", encoding="cp1252")
    assert amounts(read(path, amount="Paid (£)", reference=None)) == ["1200", "-5"]


@pytest.mark.parametrize("name", ["Núñez", "Città", "Ærø", "Ångström", "São João", "Größe", "£5", "¥500", "l’été"])
def test_one_accented_word_in_windows_1252(file, thresholds, name):
    path = file(HEADER, f"{name} 17,1.00,2026-03-02,", "B,1.00,2026-03-02,", encoding="cp1252")
    assert by_row(read(path), "reference") == [f"{name} 17", "B"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("offset", [2**17 * 3 // 2, 2**18 - 1, 2**18, 2**19 - 1, 2**19 + 9])
def test_an_encoding_that_shows_only_far_down(file, encoding, offset):
    """The only accented letter starts at `offset`, which may be the last byte of a block."""
    row = "A,1.00,2026-03-02,"
    rows, spare = divmod(offset - len(HEADER) - 1 - len(row), 1000)
    path = file(HEADER, *[row.ljust(999, "x")] * rows, row + "x" * spare + "é", row, encoding=encoding)
    assert path.read_bytes().index("é".encode(encoding)) == offset
    assert read(path, batch_rows=9000).valid["description"][-2] == "x" * spare + "é"


@pytest.mark.parametrize("encoding, name", [("cp1250", "Łódź"), ("cp1251", "Оплата"), ("cp932", "振込手数料")])
def test_other_code_pages_are_read_by_name(file, thresholds, encoding, name):
    path = file(HEADER, *[f"{name},1.00,2026-03-02,"] * 2, encoding=encoding)
    assert by_row(read(path, encoding=encoding), "reference") == [name, name]


@pytest.mark.parametrize(
    "encoding, text",
    [
        ("cp1250", "Zapłata za usługę dla spółdzielni w Łodzi"),
        ("cp1250", "Jiří Dvořák úhrada faktury"),
        ("cp1250", "Győri Fűtőművek és Erdős Gergő számlája"),
        ("cp1254", "Doğan İnşaat ve Çağlar Yıldız için kira ödemesi"),
        ("cp874", "ชำระค่าบริการบริษัท"),
        ("cp949", "주식회사 한국상사 입금"),
        ("cp932", "①株式会社やまだ商店からのお振込み"),
        ("cp1251", "Оплата по счету за услуги компании"),
        ("cp932", "株式会社やまだ商店からのお振込み"),
        ("gb18030", "支付货款给有限公司"),
    ],
)
def test_other_code_pages_are_detected_in_ordinary_text(file, thresholds, encoding, text):
    path = file(HEADER, *[f"A{number},1.00,2026-03-02,{text}" for number in range(5)], encoding=encoding)
    assert by_row(read(path), "description") == [text] * 5


def test_encoding_overrides(file, thresholds):
    path = file(HEADER, *LINES, encoding="cp850")
    assert_usual(read(path, encoding="cp850"))
    with pytest.raises(ReconError, match="is not utf-8 text"):
        read(path, encoding="utf-8")


def test_headers_in_another_case_with_stray_spaces(file):
    assert_usual(read(file(" REFERENCE ,Amount\u00a0,DATE, Description", *LINES)))
    reading = read(
        file("Ref,Gross  Amount,Date,Status", *LINES), reference="ref", amount="gross amount ", filter="status = 'Café'"
    )
    assert amounts(reading) == ["-3"]


def test_a_repeated_header_is_not_guessed_at(file):
    path = file("reference,amount,date,amount", "A,1,2026-03-02,2")
    with pytest.raises(ReconError, match="'amount_1', 'date', 'amount_2'"):
        read(path)
    assert amounts(read(path, amount="amount_2")) == ["2"]


def test_no_header(file, thresholds):
    path = file("Statement", "02.03.2026;Shop, Berlin;-1,50", "03.03.2026;Rent;2,00")
    reading = read(path, has_header=False, date="column_0", amount="column_2", reference=None)
    assert (amounts(reading), skipped(reading)) == (["-1.5", "2"], {1: "Statement"})
    with pytest.raises(ReconError, match="has_header"):
        read(path)


def test_a_wrong_name_lists_the_real_header(file):
    with pytest.raises(ReconError, match="There are: 'Tag', 'Betrag', 'Text'"):
        read(file("Konto;123", "Tag;Betrag;Text", "02.03.2026;1,50;a, b, c, d"))


def test_quotes_and_line_numbers(file, thresholds):
    reading = read(file(HEADER, '="007",1,2026-03-02,"two\nlines, ""quoted"""', "", "B,2,2026-03-02,", "Total,3"))
    assert reading.valid.select("reference", "description").rows() == [("007", 'two\nlines, "quoted"'), ("B", None)]
    assert skipped(reading) == {6: "Total,3"}


@pytest.mark.parametrize("rows_above", [10, 20_000])
def test_a_formula_is_unwrapped_however_far_down(file, rows_above):
    path = file(HEADER, *["A,1.00,2026-03-02,plain"] * rows_above, '="007",2.00,2026-03-02,')
    assert read(path, batch_rows=9000).valid["reference"][-1] == "007"


def test_many_small_files_of_which_some_are_malformed(file, tmp_path, thresholds):
    for number in range(9):
        memo = {2: '5" x', 6: "a,b"}.get(number, '"a\nb"')
        file("date,amount,description", f"2026-03-02,{number},{memo}", "Total,1", name=f"{number}.csv")
    reading = read(tmp_path, reference=None)
    assert amounts(reading) == ["0", "1", "2", "3", "4", "5", None, "7", "8"]
    assert reading.skipped["line"].to_list() == [4, 4, 3, 4, 4, 4, 3, 4, 4]


@pytest.mark.parametrize("memo", ["Rent\nMarch", "Rent\nflat 2, March", "Paid, thanks, Jo\n2026-03-01, a, b"])
def test_a_memo_of_two_lines_is_no_stray_quote(file, thresholds, memo):
    path = file("amount,description,date", *[f'1,"{memo}",2026-03-02'] * 2)
    assert by_row(read(path, reference=None), "description") == [memo, memo]


def test_stray_quotes_lose_no_row(file, thresholds):
    reading = read(
        file(HEADER, 'A,"1,000.00"\t,2026-03-02,5" pipe', 'B,2,2026-03-02,"x\ny"', 'C,3,2026-03-02,8" pipe', "The end")
    )
    assert (amounts(reading), skipped(reading)) == (["1000", "2", "3"], {6: "The end"})


@pytest.mark.parametrize("last", ["x", 'a 5" pipe', '"x"'])
def test_a_quote_that_swallows_payments_is_an_error(file, thresholds, last):
    with pytest.raises(ReconError, match="opens a quote on line 2"):
        read(file(HEADER, 'A,1,2026-03-02,"open', "B,2,2026-03-02,x", f"C,3,2026-03-02,{last}"))


@pytest.mark.parametrize("end", ["", ","])
def test_a_line_with_too_many_cells_is_rejected(file, thresholds, end):
    lines = ["2026-03-02,A,1.00", "2026-03-02,B,1,234.50", "2026-03-02,C,3.00", "Smith, J,2026-03-02,D,4.00"]
    reading = read(file("date,reference,amount", *(line + end for line in (*lines, lines[0]))))
    assert amounts(reading) == ["1", None, "3", None, "1"]
    assert reading.rejected["value"][0] == lines[1] + end


def test_a_reference_that_a_spreadsheet_rounded_is_rejected(file):
    assert amounts(read(file("date,reference,amount", "2026-03-02,1.23457E+15,1", "2026-03-02,A+12,2"))) == [None, "2"]


def test_unquoted_decimal_commas_are_never_cut_off(file):
    assert amounts(read(file("date,reference,amount", "2026-03-02,A,12,50", "2026-03-02,B,3,10"))) == [None, None]


def test_a_header_alone_has_no_rows_but_an_empty_file_is_an_error(file, thresholds):
    assert read(file(HEADER, end="")).rows == 0
    assert skipped(read(file("March", HEADER))) == {1: "March"}
    with pytest.raises(ReconError, match="is empty"):
        read(file())


def test_expressions_see_whole_columns_without_the_footer(file, thresholds):
    path = file("reference,gross,fee,date", *["A,10,1,2026-03-02"] * 7, "Total,70,n/a,")
    reading = read(path, amount=pl.col("gross").cast(int) - pl.col("fee").cast(int), id=pl.int_range(pl.len()) + 1)
    assert (amounts(reading), by_row(reading, "id")) == (["9"] * 7, [1, 2, 3, 4, 5, 6, 7])


def test_a_quote_does_not_run_from_one_file_into_the_next(file, tmp_path):
    file("id,reference,description,amount,date", "1,A,,10.00,2026-03-02", '2,B,"Smith, J', name="monday.csv")
    rows = ["4,D,,40.00,2026-03-03", '5,E,monitor 27",50.00,2026-03-03', "6,F,,60.00,2026-03-03"]
    file("id,reference,description,amount,date", *rows, name="tuesday.csv")
    reading = read(tmp_path)
    assert (reading.valid["id"].to_list(), reading.rejected["id"].to_list()) == (["1", "4", "5", "6"], ["2"])


@pytest.mark.parametrize("between", [[], ["2,x,B,20.00,2026-03-02"]])
def test_two_stray_quotes_do_not_swallow_the_rows_between(file, thresholds, between):
    header, last = "id,description,reference,amount,date", '3,monitor 27",C,50.00,2026-03-03'
    with pytest.raises(ReconError, match="opens a quote on line 2"):
        read(file(header, '1,"Joes bar,A,10.00,2026-03-02', *between, last))
    with pytest.raises(ReconError, match="opens a quote on line 2"):
        read(file(header, '"1,a","Joes bar,A,10.00,2026-03-02', *between, '3,27",C,"1,050.00",2026-03-03'))
    memo = read(file(header, '1,"Paid 2026-03-02, 2026-03-03, 2026-03-04,', 'with thanks",A,10.00,2026-03-02'))
    assert memo.valid["reference"].to_list() == ["A"]


def test_a_filter_that_compares_text_with_a_number_is_told_to_cast(file):
    path = file(HEADER, *LINES)
    with pytest.raises(ReconError, match="cast it, as in CAST"):
        read(path, filter="amount > 1")
    assert amounts(read(path, filter="CAST(amount AS DECIMAL(18, 2)) > 1")) == ["10.5"]
