"""Workbooks, JSON Lines, Arrow, Parquet, and many files at once."""

import gzip
import json
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pyarrow.parquet as pq
import pytest

from recon import Feed, ReconError
from recon.feeds.reader import Reader
from tests.feeds.reading import DAY, amounts, by_row, days, read, skipped
from tests.ledgers import ledger

BOOK = ledger("1 007 10.50 0", "2 B -3 1")
HEADER = ["Reference", "Amount", "Date"]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_comes_out_as_it_was_typed(tmp_path):
    rows = [
        ["007", 0.1 + 0.2, DAY],
        [123456789012345, 123456789.12, datetime(2026, 3, 2, 23, 59)],
        [1001.0, 1.234, "25/03/2026"],
        ["D", "(1,000.00)", DAY],
        ["E", 0.5000000001, DAY],
        ["F", "#DIV/0!", DAY],
        ["G", True, DAY],
        [1234567890123456789, 1, DAY],
    ]
    path = workbook(
        tmp_path / "bank.xlsx", Notes=[["Read me"]], March=[[], ["Statement"], HEADER, *rows, [], ["Total", 9]]
    )
    reading = read(path)
    assert amounts(reading) == ["0.3", "123456789.12", "1.234", "-1000", None, None, None, None]
    assert by_row(reading, "reference")[:3] == ["007", "123456789012345", "1001"]
    assert days(reading)[:3] == ["2026-03-02", "2026-03-02", "2026-03-25"]
    assert skipped(reading) == {2: "Statement", 13: "Total\t9"}


def test_number_cells_among_text_with_decimal_commas(tmp_path):
    rows = [["A", 12.5, DAY], ["B", "1.234,50", "03/04/2026"], ["C", "1.234", DAY], ["D", 1.234, DAY], ["E", 7.25, DAY]]
    reading = read(workbook(tmp_path / "bank.xlsx", March=[HEADER, *rows]), date_format="%d/%m/%Y")
    assert amounts(reading) == ["12.5", "1234.5", "1234", "1.234", "7.25"]
    assert days(reading)[:2] == ["2026-03-02", "2026-04-03"]


def test_a_decimal_mark_does_not_touch_numbers(tmp_path, file):
    workbook(tmp_path / "a.xlsx", March=[HEADER, ["A", 1.234, DAY], ["B", "1.234", DAY]])
    file('{"reference": "C", "amount": 2.5, "date": "2026-03-02"}', name="b.jsonl")
    pl.DataFrame({"reference": "D", "amount": 3.125, "date": DAY}).write_parquet(tmp_path / "c.parquet")
    assert amounts(read(tmp_path, decimal_mark=",")) == ["1.234", "1234", "2.5", "3.125"]
    with pytest.raises(ReconError, match="two ways"):
        read(tmp_path)


def test_no_sheet_of_payments_is_passed_over(tmp_path):
    path = workbook(tmp_path / "bank.xlsx", March=[HEADER, ["A", 1, 46083]], April=[HEADER, ["B", 2, DAY]])
    with pytest.raises(ReconError, match="several sheets: 'March', 'April'"):
        read(path)
    assert days(read(path, sheet="March")) == ["2026-03-02"]
    with pytest.raises(ReconError, match="no sheet 'May'"):
        read(path, sheet="May")


def test_json_lines(file):
    path = file(
        '{"reference": "007", "amount": 1.234, "date": "2026-03-02", "tags": {"a": [1]}}',
        "",
        '{"date": "2026-03-02", "amount": 123456789012345.6789, "reference": 12345678901234567890}',
        '{"reference": "a \\" 1", "amount": 0.30000000000000004, "date": "2026-03-02"}',
        '{"amount": NaN, "date": "2026-03-02"}',
        name="bank.jsonl",
    )
    for _ in ("plain", "packed"):
        reading = read(path)
        assert amounts(reading) == ["1.234", "123456789012345.6789", "0.3", None]
        assert by_row(reading, "reference")[:3] == ["007", "12345678901234567890", 'a " 1']
        path.write_bytes(gzip.compress(path.read_bytes()))


def test_a_json_key_that_first_appears_far_down(file):
    lines = [json.dumps({"amount": 1, "date": "2026-03-02"})] * 9000
    path = file(*lines, json.dumps({"amount": 1, "date": "2026-03-02", "ref": "A"}), name="bank.ndjson")
    assert read(path, reference="ref", batch_rows=5000).valid["key"][-1] == "A"


def test_a_currency_that_first_appears_far_down(file):
    lines = [json.dumps({"amount": 1, "date": "2026-03-02", "fee": {"id": 7}})] * 1100
    path = file(*lines, json.dumps({"amount": 1, "date": "2026-03-02", "Currency": "JPY"}), name="bank.ndjson")
    assert read(path, reference=None, batch_rows=5000).valid.select("id", "currency").rows() == [(1100, "JPY")]


@pytest.mark.parametrize("write", ["write_ipc", "write_ipc_stream", "write_parquet", "write_csv", "write_ndjson"])
def test_a_format_is_known_by_its_content(tmp_path, write):
    getattr(BOOK, write)(tmp_path / "download")
    assert read(tmp_path / "download").valid.equals(read(BOOK).valid)


def parquet(folder, *frames):
    for number, frame in enumerate(frames):
        pl.DataFrame(frame).write_parquet(folder / f"{number}.parquet")
    return folder / "*.parquet"


@pytest.mark.parametrize(
    "first, second, meant",
    [
        (pl.Series([5], dtype=pl.Int8), pl.Series([2**40]), ["5", str(2**40)]),
        (pl.Series([19.99], dtype=pl.Float32), pl.Series([0.1 + 0.2]), ["19.99", "0.3"]),
        (pl.Series([Decimal("1.5")]), pl.Series([Decimal("1.234")]), ["1.5", "1.234"]),
        (pl.Series([Decimal("1.234")]), pl.Series([0.1 + 0.2]), ["1.234", "0.3"]),
        (pl.Series([7], dtype=pl.UInt64), pl.Series([Decimal("-1.25")]), ["7", "-1.25"]),
        (pl.Series([1.234]), pl.Series(["1.234,50"]), ["1.234", "1234.5"]),
        (pl.Series([None]), pl.Series([2]), [None, "2"]),
    ],
)
def test_parquet_files_of_different_order_and_width(tmp_path, first, second, meant):
    one = {"id": pl.Series([1], dtype=pl.Int32), "reference": 7, "amount": first, "date": DAY}
    other = {"date": datetime(2026, 3, 2, 12), "amount": second, "note": "x", "reference": "007", "id": 2**40}
    reading = read(parquet(tmp_path, one, other))
    assert amounts(reading) == meant
    assert reading.input.select("id", "reference", "note").rows() == [(1, "7", None), (2**40, "007", "x")]


def test_files_in_different_zones(tmp_path):
    late = pl.Series([datetime(2026, 3, 2, 23, 30, tzinfo=UTC)])
    dates = (late, late.dt.convert_time_zone("Asia/Tokyo"), late.dt.replace_time_zone(None))
    path = parquet(tmp_path, *({"reference": "A", "amount": 1, "date": each} for each in dates))
    with pytest.raises(ReconError, match="timezone"):
        read(path)
    assert days(read(path, timezone="Europe/Paris")) == ["2026-03-03", "2026-03-03", "2026-03-02"]


def test_each_file_has_its_own_conventions(file, tmp_path):
    file("reference,amount,date", 'A,"1,234",03/04/2026', "B,1.5,04/13/2026", name="a.csv")
    file(
        "reference,amount,date", 'C,"1,234",03/04/2026', '"D\nd","1,5",13/04/2026', "Total,3", name="b.csv", end="\r\n"
    )
    file("reference,amount,date", 'E "e,1,2026-03-02', "The end", name="c.csv")
    file("March", "DATE;Amount;Reference", "02.03.2026;2,5;F", name="d.csv")
    pl.DataFrame({"reference": "G", "amount": 1.234, "date": DAY}).write_parquet(tmp_path / "e.parquet")
    reading = read(tmp_path)
    assert amounts(reading) == ["1234", "1.5", "1.234", "1.5", "1", "2.5", "1.234"]
    assert days(reading)[:4] == ["2026-03-04", "2026-04-13", "2026-04-03", "2026-04-13"]
    assert [(name[-5:], line) for name, line, _ in reading.skipped.rows()] == [("b.csv", 5), ("c.csv", 3), ("d.csv", 1)]
    assert reading.describe()["conventions"]["decimal_mark"] == [",", "."]

    file("reference,amount,date", "H,1,03/04/2026", name="ab.csv")
    with pytest.raises(ReconError, match=r"ab\.csv\): the dates"):
        read(tmp_path)


def test_each_parquet_file_has_its_own_conventions(tmp_path):
    frames = [{"reference": "A", "amount": each, "date": DAY} for each in (["1,234", "1.5"], ["1,234", "1,5"])]
    assert amounts(read(parquet(tmp_path, frames[0], pl.DataFrame(frames[0]).clear(), frames[1]))) == [
        "1234",
        "1.5",
        "1.234",
        "1.5",
    ]


def test_globs_folders_and_lists(tmp_path):
    folder = tmp_path / "bank [2026]"
    (folder / "march").mkdir(parents=True)
    for path in (folder / "a.parquet", folder / "march" / "b[1].parquet"):
        BOOK.write_parquet(path)
    (folder / "_SUCCESS").touch()
    (folder / "~$open.xlsx").touch()
    (folder / "link.parquet").symlink_to(folder / "a.parquet")
    assert read(folder).rows == read(folder / "**" / "*.parquet").rows == 4
    assert read([folder / "a.parquet", str(folder / "*.parquet")]).rows == 2
    for wrong, message in (("*.csv", "No file matches"), ("b.csv", "does not exist")):
        with pytest.raises(ReconError, match=message):
            read(folder / wrong)


def test_a_file_without_a_column_is_named(tmp_path):
    with pytest.raises(ReconError, match=r"1\.parquet\) has no column 'currency'"):
        read(parquet(tmp_path, BOOK, BOOK.drop("currency")))


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream", "write_excel", "gzip"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b""])
def test_a_damaged_file_is_named(tmp_path, write, damage):
    for name in ("a", "broken", "c"):
        path = tmp_path / f"{name}.{write.removeprefix('write_')}"
        path.write_bytes(gzip.compress(BOOK.write_csv().encode())) if write == "gzip" else getattr(BOOK, write)(path)
        if name == "broken":
            path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ReconError, match=r"broken\."):
        read(tmp_path)


def test_a_file_with_damaged_pages_is_named(tmp_path):
    pattern, broken = parquet(tmp_path, BOOK, BOOK, BOOK), tmp_path / "1.parquet"
    broken.write_bytes(b"PAR1" + bytes(90) + broken.read_bytes()[94:])
    with pytest.raises(ReconError, match=r"1\.parquet\)"):
        read(pattern)


@pytest.mark.parametrize(
    "data", [b"%PDF-1.7\n\xe2\xe3", b"<html><table>", b'[{"a": 1}]', bytes(range(256)) * 9, b"x" * 10**6]
)
def test_what_is_no_table_is_refused(tmp_path, data):
    (tmp_path / "bank.csv").write_bytes(data)
    with pytest.raises(ReconError, match=r"bank\.csv") as error:
        read(tmp_path / "bank.csv")
    assert len(str(error.value)) < 3000


def test_a_file_delivered_again_before_it_is_read(file):
    reader = Reader(Feed(file("reference,amount,date", "A,1,2026-03-02")), "target", 4, {})
    reader = pickle.loads(pickle.dumps(reader))
    file("March", "date;amount;reference", "2026-03-03;2;B")
    with reader.watch():
        assert reader.read_all().valid.select("key", "date").rows() == [("B", date(2026, 3, 3))]


def test_parquet_files_with_and_without_arrows_types(tmp_path):
    table = BOOK.to_arrow()
    pq.write_table(table, tmp_path / "1.parquet", store_schema=False)
    pq.write_table(table.set_column(4, "currency", table["currency"].dictionary_encode()), tmp_path / "2.parquet")
    assert amounts(read(tmp_path)) == ["10.5", "-3"] * 2
