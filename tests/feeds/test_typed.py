"""Frames and streams whose columns have types."""

import pickle
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import recon
from recon import Feed, ReconError, reconcile
from recon.feeds.reader import Reader
from tests.feeds.reading import DAY, amounts, by_row, column, days, read
from tests.ledgers import ledger


def test_a_float_loses_only_its_noise():
    values = [0.1 + 0.2, 19.99, 1000.10 - 1000, -0.0, 123456789012.34, 0.00005, float("nan"), float("inf"), None, 1e15]
    reading = column("amount", values)
    assert amounts(reading) == ["0.3", "19.99", "0.1", "0", "123456789012.34", *[None] * 5]
    assert [reason.split(";")[0] for reason in reading.rejected["reason"]] == [
        "amount has more than 4 decimals",
        "amount is not a number",
        "amount is not a number",
        "amount is missing",
        "amount is too large for scale 4",
    ]


def test_float32_is_read_as_it_prints():
    values = pl.Series([19.99, 0.1, 123456.78, 1.00005, 0.3], dtype=pl.Float32)
    assert amounts(column("amount", values)) == ["19.99", "0.1", "123456.78", None, "0.3"]


@pytest.mark.parametrize("dtype, digits", [(pl.Float64, 15), (pl.Float32, 6)])
def test_random_cents_survive_a_float(dtype, digits):
    rng = random.Random(digits)
    cents = [rng.choice((1, -1)) * rng.randrange(10 ** rng.randint(1, digits)) for _ in range(3000)]
    reading = column("amount", pl.Series([cent / 100 for cent in cents], dtype=dtype))
    assert by_row(reading, "amount") == [cent * 100 for cent in cents]


@pytest.mark.parametrize("dtype", [pl.Int16, pl.UInt32, pl.Int64, pl.UInt64, pl.Int128, pl.Float64, pl.String])
def test_cents(dtype):
    assert amounts(column("amount", pl.Series([1999, 0, 5]).cast(dtype), minor_digits=2)) == ["19.99", "0", "0.05"]


def test_cents_finer_than_the_scale_are_rejected():
    assert amounts(column("amount", [1200, 1250], minor_digits=2, scale=0), scale=0) == ["12", None]


def test_decimals_are_never_rounded():
    values = [Decimal("1.005000"), Decimal("1.010000"), Decimal("-0.000001")]
    assert amounts(column("amount", values, scale=2), scale=2) == [None, "1.01", None]


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([922_337_203_685_477, 922_337_203_685_478, -(2**63)]),
        pl.Series([922_337_203_685_477, 2**64 - 1, 2**63], dtype=pl.UInt64),
        pl.Series([Decimal(922_337_203_685_477), Decimal(10**30), Decimal(-(10**30))], dtype=pl.Decimal(38, 2)),
        pl.Series(["922337203685477", "922337203685477.5808", "1e40"]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_overflow_is_rejected(values):
    reading = column("amount", values, sign=-1)
    assert amounts(reading) == ["-922337203685477", None, None]
    assert set(reading.rejected["reason"]) == {"amount is too large for scale 4"}


def test_credit_minus_debit():
    rows = pl.DataFrame({"in": [5, None, 7, None, 9 * 10**14], "out": [None, 3, 2, None, -9 * 10**14], "date": DAY})
    assert amounts(read(rows, credit="in", debit="out", reference=None)) == ["5", "-3", "5", None, None]
    assert amounts(read(rows.head(2), debit="out", reference=None)) == [None, "-3"]


def test_timestamps_count_on_their_day_in_the_zone():
    naive = pl.Series([datetime(2026, 3, 2, 23, 30)])
    paris = pl.Series([datetime(2026, 3, 2, 23, 30, tzinfo=UTC)]).dt.convert_time_zone("Europe/Paris")
    assert days(column("date", naive, timezone="Asia/Tokyo")) == ["2026-03-02"]
    assert days(column("date", [DAY], timezone="America/Lima")) == ["2026-03-02"]
    assert days(column("date", paris)) == ["2026-03-03"]
    assert days(column("date", paris, timezone="UTC")) == ["2026-03-02"]
    assert days(column("date", [datetime(1969, 12, 31, 12), None])) == ["1969-12-31", None]


def test_whole_numbers_as_dates():
    assert days(column("date", [20260302, 20261302, 20454])) == ["2026-03-02", None, None]


@pytest.mark.parametrize("dtype", [pl.Int32, pl.UInt64, pl.Float32, pl.Float64, pl.Decimal(10, 2), pl.String])
def test_numeric_references_are_their_digits(dtype):
    assert by_row(column("reference", pl.Series([1001, 7]).cast(dtype)), "key") == ["1001", "7"]


def test_a_float_that_may_have_lost_digits_is_no_reference():
    reading = column("reference", [12.5, 2.0**53, float("nan"), 12.0])
    assert reading.rejected["row"].to_list() == [0, 1]
    assert reading.valid["key"].to_list() == [None, "12"]


def test_keys():
    given = ["inv-1/ 2", "007", " ", None, "n/a", "NotProvided", "straße"]
    assert by_row(column("reference", given), "key") == ["INV12", "007", None, None, None, None, "STRASSE"]
    assert by_row(column("reference", given[:3], normalize=False), "key") == ["inv-1/ 2", "007", None]


@pytest.mark.parametrize("repeats", [1, 20_000])
def test_currencies(repeats):
    reading = column("currency", [" eur", "USD", "ＥＵＲ", ""] * repeats)
    assert by_row(reading, "currency") == ["EUR", "USD", "EUR", None] * repeats


def test_a_rare_currency_among_many_rows():
    given = ["EUR"] * 60_001 + ["CHF", None, "EUR"]
    assert by_row(column("currency", given), "currency") == given


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["1.50", "2026-03-02", "A"])])
def test_categories_are_text(dtype):
    rows = pl.DataFrame({"reference": ["A"], "amount": ["1.50"], "date": ["2026-03-02"]}).cast(dtype)
    assert read(rows).valid.select("key", "amount", "date").rows() == [("A", 15000, DAY)]


BOOK = ledger("1 A 10.50 0", "2 _ -3 1 USD")


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.lazy,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_pandas,
        lambda rows: rows.to_pandas(use_pyarrow_extension_array=True),
        lambda rows: rows.to_arrow().to_reader(),
        lambda rows: rows.to_arrow().to_batches()[0],
        lambda rows: duckdb.connect().from_arrow(rows.to_arrow()),
    ],
)
def test_every_kind_of_frame_reads_alike(convert):
    assert read(convert(BOOK)).valid.equals(read(BOOK).valid)


def test_pandas_with_its_own_ways_of_writing_nothing():
    rows = pd.DataFrame({"reference": [1001, None], "amount": [1.1, 2.2], "date": pd.to_datetime(["2026-03-02"] * 2)})
    assert read(rows).valid.select("key", "amount").rows() == [("1001", 11000), (None, 22000)]
    with pytest.raises(ReconError, match="one type"):
        read(rows.assign(reference=[1, "A"]))


def test_a_stream_that_breaks_is_an_error():
    def batches():
        yield BOOK.to_arrow().to_batches()[0]
        raise ValueError("lost the connection")

    with pytest.raises(ReconError, match="lost the connection"):
        read(pa.RecordBatchReader.from_batches(BOOK.to_arrow().schema, batches()))
    with pytest.raises(ReconError, match="Cannot read the target"):
        read(duckdb.connect().sql("select 'A' reference, x::int amount, current_date date from (values ('x')) t(x)"))


def test_a_query_runs_once_even_when_conventions_need_two_passes():
    calls = []

    def rows():
        calls.append(1)
        return pl.DataFrame({"reference": "A", "amount": ["1,234", "2,5"], "date": DAY})

    query = pl.defer(rows, schema={"reference": pl.String, "amount": pl.String, "date": pl.Date})
    summary = reconcile(query, BOOK.drop("currency", strict=False).clear(), memory_limit=1).summary.collect()
    assert (str(summary["amount"].sum()), calls) == ("3.7340", [1])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"amount": "Amount"}, "no column 'Amount'. Did you mean 'amount'"),
        ({"amount": "date"}, "holds Date, but amount takes numbers or text"),
        ({"amount": pl.col("gross") - 1}, "no column 'gross', which amount uses"),
        ({"timezone": "Paris"}, "Unknown timezone"),
        ({"encoding": "hex"}, "Unknown encoding"),
        ({"separator": ";;"}, "one ASCII character"),
        ({"decimal_mark": "'"}, "decimal_mark must be"),
        ({"filter": "id = = 1"}, "not a SQL expression"),
        ({"filter": "id"}, "true or false for each row"),
        ({"filter": "status = 'settled'"}, "no column 'status', which filter uses"),
        ({"direction": "id", "debit": "amount"}, "direction goes with amount"),
        ({"direction": "side"}, "no column 'side'"),
    ],
)
def test_wrong_options_fail_at_once(options, message):
    with pytest.raises(ReconError, match=message):
        recon.reconcile(Feed(BOOK, **options), BOOK)


def test_filtered_rows_keep_their_numbers_and_are_counted():
    rows = pl.DataFrame(
        {"reference": "A", "amount": [1, None, 3, 4, None], "date": date(2026, 3, 1), "status": [None, *"pssz"]}
    )
    for condition in ("status IN ('s', 'z')", pl.col("status") > "p"):
        reading = read(rows, filter=condition)
        assert (reading.valid["row"].to_list(), reading.rejected["row"].to_list()) == ([2, 3], [4])
        assert (reading.rows, reading.describe()["rows_filtered"]) == (3, 2)
    result = recon.reconcile(Feed(rows, filter="status = 's'"), rows.slice(2, 2))
    assert result.source.collect()["recon_outcome"].to_list() == ["filtered", "filtered", "exact", "exact", "filtered"]


def test_feeds_travel_to_workers():
    feed = pickle.loads(pickle.dumps(Feed(BOOK.lazy(), filter="currency = 'EUR'")))
    assert Reader(feed, "source", 4, {}).read_all().rows == 1


def test_an_expression_reads_only_its_columns_unless_it_selects_them(tmp_path):
    pl.DataFrame({"date": DAY, "net": 5, "tax": 1, "memo": "x"}).write_parquet(path := tmp_path / "bank.parquet")
    named, selected = (
        Reader(Feed(path, amount=amount, reference=None), "target", 0, {})
        for amount in (pl.col("net") + pl.col("tax"), pl.sum_horizontal(pl.selectors.integer()))
    )
    assert (named.columns_used(), selected.columns_used()) == (["date", "net", "tax"], None)
    assert named.read_all().valid["amount"].item() == selected.read_all().valid["amount"].item() == 6
    typed = Feed(path, amount=pl.col("net").cast(pl.dtype_of("tax")), reference=None)
    assert Reader(typed, "target", 0, {}).read_all().valid["amount"].item() == 5


@pytest.mark.parametrize(("before", "after"), [(100, Decimal("100.40")), (Decimal("100.00"), Decimal("100.004"))])
def test_a_file_delivered_again_with_finer_amounts_is_not_rounded(tmp_path, before, after):
    def book(amount):
        return pl.DataFrame({"reference": ["A"], "amount": [amount], "date": [date(2026, 3, 2)]})

    book(before).write_parquet(path := tmp_path / "ledger.parquet")
    result = recon.reconcile(path, book(100))
    book(after).write_parquet(path)
    with pytest.raises(ReconError, match="changed after they were checked"):
        result.matches.collect()


@pytest.mark.parametrize("give", [str, pl.scan_parquet])
@pytest.mark.parametrize("options", [{}, {"memory_limit": "300MB"}, {"by": "currency"}])
def test_currencies_that_are_read_as_codes_give_what_text_gives(give, options, thresholds, tmp_path):
    books = ledger("a A 1 0 eur", "b B 2 0 USD", "c C 3 0", "d D 4 0").with_columns(
        pl.col("currency").replace("EUR", None)
    )
    books.write_parquet(tmp_path / "books.parquet")
    bank = ledger("x A 1 0", "y B 2 0")
    coded, plain = (reconcile(source, bank, **options) for source in (give(tmp_path / "books.parquet"), books))
    assert coded.source.collect()["currency"].to_list() == ["eur", "USD", None, None]
    for table in ("matches", "exceptions", "rejected", "source"):
        assert_frame_equal(getattr(coded, table).collect(), getattr(plain, table).collect())
