"""What a store's past costs, and that a recurring reference does not make nights grow. Run with `pytest -s`."""

import statistics
import time
from datetime import date, timedelta

import polars as pl
import pytest

import recon
from benchmarks.workloads import books

PAYMENTS, NIGHTS = 100_000, 12
MOST_SHARE_OF_LOG = 0.25
MOST_SLOWDOWN_OF_PAST = 2.0
MOST_GROWTH = 1.5


def seconds(step, repeats=5):
    def once():
        start = time.perf_counter()
        step()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


@pytest.fixture(scope="module", params=[0, 1], ids=["same night", "bank a night late"])
def store(request, tmp_path_factory):
    """Where the bank is late, every row of the ledger is pending first, and so is copied to the past."""
    store, nights = recon.Store(tmp_path_factory.mktemp("store")), []
    for night in range(NIGHTS):
        sides = books(PAYMENTS, seed=night, first=night * PAYMENTS, days=1)
        nights.append([side.with_columns(pl.col("date") + timedelta(night)) for side in sides])
        bank = nights[night - request.param][1] if night >= request.param else None
        store.add(nights[night][0], bank, as_of=nights[night][0]["date"].max())
    return store


def test_the_log_adds_at_most_a_quarter_to_the_disk(store):
    state = store.tables().state
    sizes = {
        place: sum(it.file.size for it in (*table.segments, *table.index_files))
        for place, table in state.tables.items()
    }
    log = sum(size for (_, name), size in sizes.items() if name == "past")
    log += state.catalogue.query("SELECT sum(length(value)) FROM past_facts")[0][0]
    share = log / (sum(sizes.values()) - log)
    print(f"\nthe log adds {share:.1%}")
    assert share <= MOST_SHARE_OF_LOG


def test_the_past_is_read_about_as_fast_as_the_present(store):
    def read(view):
        return pl.collect_all([view.matches, view.exceptions])

    ratio = seconds(lambda: read(store.at(run=NIGHTS - 1))) / seconds(lambda: read(store))
    print(f"\nthe last night but one takes {ratio:.2f} times the present")
    assert ratio <= MOST_SLOWDOWN_OF_PAST


def test_a_reference_that_recurs_for_years_costs_each_night_the_same(tmp_path):
    store, each_day, medians = recon.Store(tmp_path), 2_000, []

    def deliver(first, days):
        number = pl.int_range(first * each_day, (first + days) * each_day, eager=True)
        day = pl.lit(date(2015, 1, 1)) + pl.duration(days=number // each_day)
        rows = pl.select(id=number, reference=pl.lit("PAYROLL"), amount=number % 50_000 + 1, date=day)
        store.add(rows, rows, as_of=rows["date"].max())

    today = 0
    for years in (1, 6):
        while today < 365 * years:
            deliver(today, 30)
            today += 30
        medians.append(
            statistics.median(seconds(lambda day=day: deliver(day, 1), 1) for day in range(today, today + 5))
        )
        today += 5
    print(f"\na night after one year {medians[0]:.2f} s, and after six {medians[1]:.2f} s")
    assert medians[1] <= MOST_GROWTH * medians[0]
