"""Ledgers write "no date" as the first or last day of some calendar, and Polars' calendar is longer than Python's."""

from datetime import date

import polars as pl
import pytest

import recon
from tests.ledgers import DAY_ZERO, command, ledger
from tests.reports.looking import lines, values

EPOCH = date(1970, 1, 1)
FIRST, LAST, USUAL = ((day - EPOCH).days for day in (date.min, date.max, DAY_ZERO))
EXTREMES = {
    FIRST: "0001-01-01",
    LAST: "9999-12-31",
    FIRST - 1: "0000-12-31",
    LAST + 1: "+10000-01-01",
    -(2**31): "-2147483648 days from 1970-01-01",
    2**31 - 1: "2147483647 days from 1970-01-01",
}


def rows_on(day, prefix, count):
    rows = ledger(*(f"{prefix}{n} {prefix}{n} {n + 1} 0" for n in range(count)))
    return rows.with_columns(date=pl.lit(day).cast(pl.Date))


def books_with(day, in_target):
    """Beside 100 payments that match, the source has eight rows on the day, and the target some unrelated ones."""
    usual = rows_on(USUAL, "OK", 100)
    return pl.concat([usual, rows_on(day, "S", 8)]), pl.concat([usual, rows_on(day, "T", in_target)])


@pytest.mark.parametrize("day", EXTREMES)
def test_such_a_day_is_diagnosed_like_any_other(day):
    (finding,) = recon.diagnose(recon.reconcile(*books_with(day, in_target=0)))
    assert f"no rows dated {EXTREMES[day]}, which leaves 8" in finding["message"]


@pytest.mark.parametrize("day", EXTREMES)
def test_days_near_it_are_searched_without_leaving_the_calendar(day):
    source, target = books_with(day, in_target=1)
    target = pl.concat([target, rows_on(USUAL, "U", 1), rows_on(USUAL + 1, "V", 1)])
    assert recon.diagnose(recon.reconcile(source, target)) == []


@pytest.mark.parametrize("rules", [None, "narrative"])
@pytest.mark.parametrize("day", EXTREMES)
def test_its_rows_are_explained(day, rules):
    source, target = rows_on(day, "INV", 1), rows_on(USUAL, "INV", 1)
    for other in (target, target.with_columns(id=pl.lit("t"), reference=pl.lit("X"))):
        explanation = recon.explain(recon.reconcile(source, other, rules=rules), "INV0")
        assert EXTREMES[day] in str(explanation)
        assert all(explanation.accounts[0].rules.values())
    assert f"{abs(USUAL - day):,} days" in explanation.accounts[0].candidates["differs"][0]


@pytest.mark.parametrize("day", EXTREMES)
def test_the_reports_show_it(day, page_of, book_of):
    source = rows_on(day, "A", 1).with_columns(due=pl.lit(LAST + 1).cast(pl.Date))
    result = recon.reconcile(source, source.with_columns(date=DAY_ZERO), by="due")
    (line,) = lines(page_of(result), "#list")
    assert f"{abs(USUAL - day):,} days apart · due: +10000-01-01 A0 A0 {EXTREMES[day]}" in line
    assert str(values(book_of(result)["Exceptions"], "date")[0]).removesuffix(" 00:00:00") == EXTREMES[day]
    assert "+10000-01-01" in str(recon.explain(result, "A0"))


def test_a_run_with_empty_dotnet_dates_succeeds(tmp_path):
    source, target = books_with(FIRST, in_target=1)
    source.write_parquet(tmp_path / "source.parquet")
    pl.concat([target, rows_on(USUAL, "U", 1), rows_on(USUAL + 1, "V", 1)]).write_parquet(tmp_path / "target.parquet")
    assert command("run", "source.parquet", "target.parquet", "--out", "out", cwd=tmp_path).returncode == 0


def test_a_store_as_of_the_first_day_is_diagnosed(store):
    source = rows_on(FIRST, "S", 9)
    store.add(source, source.with_columns(-pl.col("amount")), as_of=date.min)
    assert [finding["cause"] for finding in recon.diagnose(store)] == ["flipped_sign"]
