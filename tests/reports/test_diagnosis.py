"""Each cause is planted in ordinary books, found with its count, and mended by the setting it names."""

import json
import re
from datetime import date, timedelta
from decimal import Decimal

import polars as pl
import pytest
from polars import col

import recon
from benchmarks.workloads import books
from recon.reports import diagnose
from tests.ledgers import ledger
from tests.random_books import crowded_books

PAYMENTS = 3000
SOURCE, TARGET = (side.with_columns(col("amount").cast(pl.Decimal(18, 6))) for side in books(PAYMENTS))
TIDY = SOURCE.unique("reference", keep="none", maintain_order=True)
DEFAULT_RULES = """
rules = [
    { kind = "pair", name = "exact" },
    { kind = "pair", name = "date_window", days = 3 },
    { kind = "group", name = "sum", days = 3 },
"""
amount, reference = col("amount"), col("reference")
number = reference.str.tail(9)


def only(findings):
    assert len(findings) == 1, findings
    return findings[0]


def exceptions_after(finding, source, target, folder):
    """Run a job file that has the finding's setting."""
    keys = {"source": "", "target": "", "rules": ""}
    for setting in finding["setting"].split("; "):
        table, text = re.fullmatch(r"\[+(\w+)\]+ (.*)", setting).groups()
        keys[table] = f"{{ {text} }}" if table == "rules" else text
    job = f'{DEFAULT_RULES}{keys["rules"]}]\n[output]\npath = "out"\n'
    for side, rows in (("source", source), ("target", target)):
        rows.write_parquet(folder / f"{side}.parquet")
        job += f'[{side}]\npath = "{side}.parquet"\n{keys[side]}\n'
    (folder / "job.toml").write_text(job)
    return recon.Job.load(folder / "job.toml").run().exceptions_open


def less(percent, fixed="0", down="0"):
    fee = (amount.abs() * Decimal(percent) / 100 - Decimal(down)).round(2, mode="half_away_from_zero")
    return amount - fee - Decimal(fixed)


PLANTED = {
    "flipped sign": ("flipped_sign", {}, {"amount": -amount}, "opposite signs"),
    "target in cents": ("minor_units", {}, {"amount": amount * 100}, "target amount is 100 times"),
    "source in cents": ("minor_units", {"amount": amount * 100}, {}, "source amount is 100 times"),
    "later": ("day_shift", {}, {"date": col("date") + timedelta(7)}, "7 days after"),
    "earlier": ("day_shift", {}, {"date": col("date") - timedelta(31)}, "31 days before"),
    "constant fee": ("constant_fee", {}, {"amount": less("0", "0.35")}, "less than the source by 0.35,"),
    "percentage": ("percentage_fee", {}, {"amount": less("1.75")}, "by 1.75%,"),
    "percentage and fixed": ("percentage_fee", {}, {"amount": less("2.9", "0.30")}, "by 2.9% plus 0.30,"),
    "fee rounded down": ("percentage_fee", {}, {"amount": less("1.4", "0.25", down="0.005")}, "by 1.4% plus 0.25,"),
    "fixed surplus": ("constant_fee", {}, {"amount": less("0", "-5")}, "more than the source by 5.00,"),
    "percentage surplus": ("percentage_fee", {}, {"amount": less("-2")}, "more than the source by 2%,"),
    "target prefix": ("reference_prefix", {}, {"reference": "Bank (x)/" + reference}, "'BANK(X)' on the target"),
    "source prefix": ("reference_prefix", {}, {"reference": number}, "'INV2026' on the source"),
    "zeros": ("leading_zeros", {"reference": number}, {"reference": number.cast(pl.Int64)}, "leading zeros"),
    "wider zeros": ("leading_zeros", {"reference": "A" + number}, {"reference": "A000" + number}, "leading zeros"),
    "prefix and zeros": ("reference_prefix", {}, {"reference": number.cast(pl.Int64)}, "and leading zeros"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_cause_is_counted_and_its_setting_mends_it(name, tmp_path):
    cause, in_source, in_target, words = PLANTED[name]
    source, target = TIDY.with_columns(**in_source), TIDY.with_columns(**in_target)
    finding = only(recon.diagnose(recon.reconcile(source, target)))
    assert (finding["cause"], finding["count"]) == (cause, TIDY.height)
    assert words in finding["message"]
    assert json.loads(json.dumps(finding)) == finding
    assert exceptions_after(finding, source, target, tmp_path) == 0


@pytest.mark.parametrize("name", PLANTED)
def test_a_cause_is_found_among_ordinary_breaks(name):
    cause, in_source, in_target, words = PLANTED[name]
    findings = recon.diagnose(recon.reconcile(SOURCE.with_columns(**in_source), TARGET.with_columns(**in_target)))
    assert findings[0]["cause"] == cause
    assert words in findings[0]["message"]
    assert findings[0]["count"] > 0.6 * PAYMENTS
    assert {finding["cause"] for finding in findings} == {cause}


@pytest.mark.parametrize("payments", [0, 30, 150, 1000, 20_000])
def test_ordinary_books_raise_none(payments):
    for seed in range(8):
        assert recon.diagnose(recon.reconcile(*books(payments, seed))) == []


def test_many_breaks_without_a_common_cause_raise_none():
    noise = col("id").hash(1)
    target = TIDY.filter(noise % 7 > 0).with_columns(
        amount=amount - pl.when(noise % 3 == 0).then(noise % 499 + 1).otherwise(0).cast(pl.Decimal(18, 6)) / 100,
        date=col("date") + pl.duration(days=pl.when(noise % 3 == 1).then(noise % 11).otherwise(0)),
    )
    assert recon.diagnose(recon.reconcile(TIDY.filter(noise % 5 > 0), target)) == []


def test_two_causes_in_parts_of_the_books_are_both_found():
    part = pl.int_range(pl.len()) % 10
    changed = pl.when(part == 0).then(-amount).when(part < 3).then(less("0", "2")).otherwise(amount)
    fee, flipped = recon.diagnose(recon.reconcile(TIDY.head(1000), TIDY.head(1000).with_columns(amount=changed)))
    assert [(finding["cause"], finding["count"]) for finding in (fee, flipped)] == [
        ("constant_fee", 200),
        ("flipped_sign", 100),
    ]
    assert "would also change 1,400 matched rows" in flipped["message"]


def test_a_few_rows_are_enough_when_they_are_all_the_breaks():
    source = ledger(*(f"s{n} R{n} {10 + 7 * n} 0" for n in range(5)))
    assert only(recon.diagnose(recon.reconcile(source, source.with_columns(-amount))))["count"] == 5
    assert recon.diagnose(recon.reconcile(source.head(4), source.head(4).with_columns(-amount))) == []


@pytest.mark.parametrize("name", ["flipped sign", "target in cents", "source in cents"])
def test_sign_and_units_are_found_in_books_without_references(name):
    cause, in_source, in_target, words = PLANTED[name]
    sides = (SOURCE.with_columns(**in_source), TARGET.with_columns(**in_target))
    finding = only(
        recon.diagnose(recon.reconcile(*(recon.Feed(side, reference=None) for side in sides), rules="narrative"))
    )
    assert finding["cause"] == cause and words in finding["message"]
    assert 0.8 * PAYMENTS < finding["count"] < 1.02 * PAYMENTS


def test_ordinary_books_without_references_raise_none():
    sides = (recon.Feed(side, reference=None) for side in (SOURCE, TARGET))
    assert recon.diagnose(recon.reconcile(*sides, rules="narrative")) == []


def test_the_setting_starts_from_the_feed_as_it_was_set(tmp_path):
    recon.reconcile(recon.Feed(TIDY, sign=-1), TIDY).write_parquet(tmp_path)
    assert only(recon.diagnose(tmp_path))["setting"] == "[source] sign = 1"


@pytest.mark.parametrize("lacking", ["source", "target"])
def test_an_absent_day(lacking):
    day = date(2026, 1, 14)
    sides = {"source": TIDY, "target": TIDY} | {lacking: TIDY.filter(col("date") != day)}
    finding = only(recon.diagnose(recon.reconcile(**sides)))
    assert (finding["cause"], finding["count"]) == ("absent_day", TIDY.filter(date=day).height)
    assert f"The {lacking} has no rows dated 2026-01-14," in finding["message"]


@pytest.mark.parametrize("lag", [0, 2])
def test_an_absent_day_among_ordinary_breaks_and_late_payments(lag):
    target = TARGET.with_columns(col("date") + timedelta(lag)).filter(col("date") != date(2026, 1, 14))
    findings = recon.diagnose(recon.reconcile(SOURCE, target, rules=[recon.Pair(days=5), recon.Group(days=5)]))
    assert "The target has no rows dated 2026-01-14," in only(findings)["message"]


def test_a_bank_that_rests_at_weekends_has_no_absent_day():
    assert (
        recon.diagnose(
            recon.reconcile(
                SOURCE,
                TARGET.with_columns(col("date").dt.add_business_days(0, roll="forward")),
                rules=[recon.Pair(days=5), recon.Group(days=5)],
            )
        )
        == []
    )


def test_many_missing_rows_give_an_estimate_that_says_so(monkeypatch):
    monkeypatch.setattr(diagnose, "MAX_REFERENCE_ROWS", 500)
    source = TIDY.with_columns(amount=Decimal("9.99"))
    finding = only(recon.diagnose(recon.reconcile(source, source.with_columns(reference="X" + reference))))
    assert finding["message"].startswith("About ")
    assert finding["count"] == pytest.approx(TIDY.height, rel=0.15)


@pytest.mark.parametrize("seed", range(15))
def test_no_count_exceeds_the_exceptions_of_crowded_books(seed):
    result = recon.reconcile(*crowded_books(seed), by=["account", "currency"][: seed % 3], scale=2 * (seed % 4))
    exceptions = result.exceptions.collect().height
    assert all(5 <= finding["count"] <= exceptions for finding in recon.diagnose(result))


def test_two_flat_fees_are_no_percentage_and_go_ahead_of_a_link():
    target = TIDY.with_columns(col("amount") - 1 - pl.int_range(pl.len()) % 2)
    findings = recon.diagnose(recon.reconcile(TIDY, target, rules=[recon.Pair(tolerance=5, link=True, name="near")]))
    assert [finding["cause"] for finding in findings] == ["constant_fee"] * 2
    assert len({re.search(r'name = "(\w+)"', finding["setting"])[1] for finding in findings}) == 2
    assert "ahead of the linking rule 'near'" in findings[0]["message"]
