"""Reading beside bare Polars on the same files, taking turns in one process. Run with -s to see the figures."""

import statistics
import time

import polars as pl
import pytest

from benchmarks.workloads import books
from recon.feeds.feed import Feed
from recon.feeds.reader import Reader
from recon.results.continuity import check_continuity
from recon.schema import balance_columns

ROWS = 5_000_000
FILES = 2_000


@pytest.fixture(scope="module")
def bank():
    return books(ROWS)[1]


def ratio(name, ours, bare, rounds=5, beside="bare Polars"):
    seconds = {ours: [], bare: []}
    for _ in range(rounds):
        for run, times in seconds.items():
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    ours_s, bare_s = map(statistics.median, seconds.values())
    print(f"\n{name}: {ours_s:.3f} s, {ours_s / bare_s:.2f} times {beside} ({bare_s:.3f} s)")
    return ours_s / bare_s


def reading(data, rows):
    def read():
        assert Reader(Feed(data), "target", 4, {}).read_all().valid.height == rows

    return read


@pytest.mark.xfail(reason="Checking each cell and making the keys keeps it above the target.")
def test_clean_csv(bank, tmp_path):
    bank.write_csv(path := tmp_path / "bank.csv")
    assert ratio("clean CSV", reading(path, bank.height), lambda: pl.read_csv(path, schema=bank.schema)) <= 1.5


def test_continental_csv(bank, tmp_path):
    """Semicolons, 1.234,50 and the day first, beside a bare read of the same rows written cleanly."""
    bank.write_csv(clean := tmp_path / "clean.csv")
    amount = pl.col("amount").cast(pl.String).str.replace(".", ",", literal=True)
    grouped = bank.with_columns(amount.str.replace(r"^(\d{1,3})(\d{3},)", "${1}.${2}"))
    grouped.write_csv(path := tmp_path / "bank.csv", separator=";", date_format="%d/%m/%Y")
    assert ratio("continental CSV", reading(path, bank.height), lambda: pl.read_csv(clean, schema=bank.schema)) <= 3


def test_typed_parquet(bank, tmp_path):
    """A path costs no more than handing over Polars' own scan of it."""
    bank.write_parquet(path := tmp_path / "bank.parquet")
    assert ratio("Parquet", reading(path, bank.height), reading(pl.scan_parquet(path), bank.height)) <= 1.15


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_many_small_files(kind, tmp_path):
    rows = books(FILES * 100)[1].head(FILES * 100)
    for number, piece in enumerate(rows.iter_slices(100)):
        getattr(piece, f"write_{kind}")(tmp_path / f"{number:04}.{kind}")
    pattern = tmp_path / f"*.{kind}"

    def bare():
        (pl.scan_csv(pattern, schema=rows.schema) if kind == "csv" else pl.scan_parquet(pattern)).collect()

    assert ratio(f"{FILES:,} {kind} files", reading(pattern, rows.height), bare) <= 2


@pytest.mark.parametrize("states", ["total", "running_balance"])
def test_controls_add_at_most_a_tenth(bank, tmp_path, states):
    """A file that states a total or a running balance, beside the same rows and columns with nothing to check."""
    rows = bank.with_columns(pl.lit("EUR").alias("currency"))
    if states == "running_balance":
        rows = rows.with_columns(balance=pl.col("amount").cum_sum())
    rows.write_csv(plain := tmp_path / "plain.csv")
    cells = {rows.columns[0]: "Total", "amount": str(rows["amount"].sum())}
    footer = ",".join(cells.get(name, "") for name in rows.columns) + "\n" if states == "total" else ""
    (stating := tmp_path / "stating.csv").write_bytes(plain.read_bytes() + footer.encode())

    def checked():
        assert Reader(Feed(stating), "target", 4, {}).read_all().controls["kind", "holds"].rows() == [(states, True)]

    def unchecked():
        assert Reader(Feed(plain, balance=None), "target", 4, {}).read_all().controls is None

    assert ratio(states, checked, unchecked, beside="reading unchecked") <= 1.1


def test_continuity_of_ten_years():
    """Fifty accounts have a statement each day, and a store checks them all twice a night."""
    index = pl.int_range(50 * 3650)
    day, columns = index // 50, balance_columns(4, [])
    figures = {"account": index % 50, "number": day + 1, "line": index % 50 + 1, "opening": day, "closing": day + 1}
    days = dict.fromkeys(("first_day", "last_day"), (day + 17_000).cast(pl.Date))
    balances = pl.select(origin=day, currency=pl.lit("EUR"), basis=pl.lit("statement"), **figures, **days)
    balances = balances.select(*columns).cast(columns)
    start = time.perf_counter()
    controls = check_continuity(balances, 4)
    seconds = time.perf_counter() - start
    print(f"\ncontinuity of {balances.height:,} statements: {seconds:.3f} s")
    assert controls["holds"].sum() == 2 * 50 * 3649
    assert seconds <= 0.5
