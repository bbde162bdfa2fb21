"""A feed that is read in chunks gets the formats that its whole columns show."""

import random
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import recon
from recon import tuning
from tests.ledgers import ledger
from tests.partitions.comparing import TABLES, assert_same

LEDGER = ledger("s1 R1 1.50 12", "s2 R2 1234 12").drop("currency")
AMOUNTS = ["12", "1.50", "1,50", "1.234", "1,234", "-1.50", "-1,50", "1.50 CR", "1.50 DR", "$1.50", "€1.50", "x", ""]
DATES = ["2026-03-12", "13/03/2026", "03/13/2026", "03/04/2026", "03.04.2026", "12 Mar 2026", "46093", "x"]


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(tuning, "STREAM_CHUNK_ROWS", 10)


def statement(path, *stretches):
    """Each stretch is so many rows, with one amount and one date."""
    cells = [(amount, day) for rows, amount, day in stretches for _ in range(rows)]
    lines = [f"R{number};{amount};{day};" for number, (amount, day) in enumerate(cells)]
    path.write_text("\n".join(["reference;amount;date;credit", *lines]))
    return path


def run(bank, **options):
    """The result, or the message that it is refused with."""
    try:
        (result := recon.reconcile(LEDGER, bank, **options)).tables()
    except recon.ReconError as error:
        return str(error)
    return result


def assert_same_both_ways(bank):
    streamed, whole = run(bank, memory_limit=1), run(bank)
    if isinstance(whole, str):
        assert streamed == whole
    else:
        assert_same(streamed, whole, [*TABLES, "skipped"])
        assert streamed.tables().inputs.feeds[1].describe() == whole.tables().inputs.feeds[1].describe()
    return streamed


def test_later_rows_outvote_the_first(tmp_path):
    bank = statement(tmp_path / "bank.csv", (10, "1.50", "03/13/2026"), (100, "1,50", "13/03/2026"))
    result = assert_same_both_ways(bank)
    assert result.rejected.collect()["row"].to_list() == list(range(10))


def test_later_rows_settle_what_the_first_leave_open(tmp_path):
    bank = statement(tmp_path / "bank.csv", (30, "1.234", "03/04/2026"), (1, "1,50", "03/13/2026"))
    first = assert_same_both_ways(bank).exceptions.filter(side="target", row=0).collect()
    assert (first["amount"].item(), str(first["date"].item())) == (1234, "2026-03-04")


def test_later_rows_can_make_a_file_ambiguous(tmp_path):
    bank = statement(tmp_path / "bank.csv", (20, "1.50", "2026-03-12"), (20, "1,50", "2026-03-12"))
    assert "20 amount(s) with a decimal point and 20 with a comma" in assert_same_both_ways(bank)


@pytest.mark.parametrize("seed", range(30))
def test_files_that_change_their_ways(seed, tmp_path):
    rng = random.Random(seed)
    amounts, dates = rng.sample(AMOUNTS, 3), rng.sample(DATES, 2)
    for number in range(rng.randint(1, 3)):
        stretches = [(rng.choice([0, 1, 10, 45]), rng.choice(amounts), rng.choice(dates)) for _ in range(3)]
        statement(tmp_path / f"bank{number}.csv", *stretches)
    columns = rng.choice([{}, {}, {"debit": "amount", "credit": "credit"}])
    assert_same_both_ways(recon.Feed(tmp_path / "bank*.csv", **columns))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_controls_are_the_same_in_partitions(tmp_path, thresholds, kind):
    """The first file lacks a line, and the file of the third day is missing."""
    for day in (1, 2, 4):
        numbers = [n for n in range(100 * day, 100 * day + 100) if n != 170]
        rows = pl.DataFrame({"reference": [f"R{n}" for n in numbers], "amount": 1, "balance": numbers})
        getattr(rows.with_columns(date=pl.date(2026, 3, day)), f"write_{kind}")(tmp_path / f"bank{day}.{kind}")
    streamed, whole = (run(tmp_path / f"bank*.{kind}", **options) for options in ({"memory_limit": 1}, {}))
    assert_same(streamed, whole, ["controls"])
    failed = streamed.controls.filter(holds=False).select("kind", "stated", "found").collect()
    assert failed.rows() == [("running_balance", 171, 170), ("continuity", 399, 299)]


def test_workers_judge_a_file_of_refunds_beside_the_feeds_other_files(tmp_path):
    for name, rows, debit in (("payments", 30, "10.00"), ("refunds", 6, "-10.00")):
        lines = [f"{name}{number},{debit},,2026-03-12" for number in range(rows)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["reference,debit,credit,date", *lines]))
    feed = recon.Feed(tmp_path / "*.csv", debit="debit", credit="credit")
    with ThreadPoolExecutor(1) as workers, pytest.raises(recon.ReconError, match="unlike the feed's other files"):
        recon.reconcile(LEDGER, feed, executor=workers).summary.collect()
