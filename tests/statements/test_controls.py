"""Every figure that a statement gives is checked: it holds for a sound file, and fails where something is lost."""

import dataclasses
import re
from datetime import timedelta

import pytest

import recon
from tests.ledgers import command, ledger
from tests.statements.writers import DAY, IBAN, WRITERS, Payment, Statement, bai2, camt, crowded_statements, mt940, ofx
from tests.tiny import make_thresholds_tiny

PAYMENTS = [Payment("100", "INV-1", "B1"), Payment("-30", "PAY-1", "B2"), Payment("5", "INV-2", "B3")]
WEEK = [Statement([Payment(10)], 1000 + 10 * day, day + 1, DAY + timedelta(day)) for day in range(3)]


def controls(path, run=None, **options):
    result = recon.reconcile(ledger("L1 X 1 1"), recon.Feed(path, **options), **run or {})
    return result.controls.filter(side="target").collect()


def failures(path, **options):
    return sorted(controls(path, **options).filter(holds=False).select("kind", "stated", "found").rows())


def without_line(text, word):
    return re.sub(f"(?m)^.*{word}.*\n", "", text)


@pytest.mark.parametrize(
    ("format", "kinds"),
    [
        ("camt", {"opening_closing": 6, "total": 12, "count": 12, "continuity": 8}),
        ("mt940", {"opening_closing": 6, "continuity": 8}),
        ("bai2", {"opening_closing": 6, "total": 25, "count": 32, "continuity": 4}),
        ("ofx", {"continuity": 4}),
    ],
)
def test_sound_statements_hold_in_memory_and_in_partitions(format, kinds, save, monkeypatch):
    path = save(WRITERS[format](crowded_statements(5)))
    found = controls(path)
    assert found["holds"].all()
    assert dict(found["kind"].cast(str).value_counts().rows()) == kinds
    make_thresholds_tiny(monkeypatch)
    assert controls(path, {"memory_limit": 1}).equals(found)


@pytest.mark.parametrize(
    ("format", "intraday", "failed"),
    [
        ("camt", False, [("count", 1, 0), ("opening_closing", 1075, 1105), ("total", 30, 0)]),
        ("camt", True, [("count", 1, 0), ("opening_closing", 1075, 1105), ("total", 30, 0)]),
        ("mt940", False, [("opening_closing", 1075, 1105)]),
        ("mt940", True, [("count", 1, 0), ("total", 30, 0)]),
        (
            "bai2",
            False,
            [
                *(("count", 1, 0), ("count", 6, 5), ("count", 8, 7), ("count", 10, 9), ("opening_closing", 1075, 1105)),
                *(("total", 30, 0), ("total", 2345, 2315), ("total", 234500, 231500), ("total", 234500, 231500)),
            ],
        ),
    ],
)
def test_a_lost_entry_fails(format, intraday, failed, save):
    text = WRITERS[format]([Statement(PAYMENTS)], intraday=intraday)
    assert failures(save(text)) == []
    assert failures(save(without_line(text, "PAY-1"))) == failed


def test_a_failure_names_its_place_and_fails_the_command(save, tmp_path):
    path = save(mt940([Statement(PAYMENTS, closing=1)]))
    assert controls(path).select("origin", "account", "currency", "line").rows() == [(str(path), IBAN, "EUR", 11)]
    ledger("L1 X 1 1").write_csv(tmp_path / "ledger.csv")
    done = command("run", "ledger.csv", path, "--out", "out", cwd=tmp_path)
    assert done.returncode == 3
    assert f"line 11, account {IBAN}" in done.stdout


@pytest.mark.parametrize("format", WRITERS)
def test_a_missing_statement_breaks_continuity(format, save):
    for day in (2, 0):
        folder = save(WRITERS[format]([WEEK[day]]), str(9 - day)).parent
    numbers = [("continuity", 3, 2)] if format in ("camt", "mt940") else []
    assert failures(folder) == [*numbers, ("continuity", 1020, 1010)]
    save(WRITERS[format]([WEEK[1]]))
    assert failures(folder) == []


@pytest.mark.parametrize("format", WRITERS)
def test_reports_copies_and_overlaps_break_nothing(format, save):
    write = WRITERS[format]
    if format != "ofx":  # It has no intraday reports.
        save(write([dataclasses.replace(WEEK[1], payments=[], closing=None, number=7)], intraday=True), "a")
    save(write(WEEK[1:]), "b")
    found = controls(save(write(WEEK[:2]), "c").parent)
    assert found["holds"].all() and found.filter(kind="continuity").height >= 2


def test_split_pending_filtered_and_flipped_entries_leave_the_figures_alone(save):
    batch, pending = Payment("30", details=[Payment("10"), Payment("20")]), Payment("7", is_booked=False)
    text = camt([Statement([batch, pending, *PAYMENTS])])
    assert failures(save(text), split_batches=True, sign=-1, filter="amount > 0") == []
    assert failures(save(text.replace("3</NbOfNtries><Sum>135", "4</NbOfNtries><Sum>142"))) == []


@pytest.mark.parametrize("write", [camt, mt940])
def test_a_missing_page(write, save):
    pages = [Statement([Payment(10)], 1000 + 10 * n, page=n + 1, is_last_page=n == 2) for n in range(3)]
    assert failures(save(write(pages))) == []
    assert failures(save(write(pages[::2]))) == [("continuity", 1020, 1010)]


def test_pages_without_balances_of_their_own(save):
    pages = [Statement([Payment(10)], 1000 + 10 * n, page=n + 1, is_last_page=n == 2) for n in range(3)]
    assert controls(save(without_line(camt(pages), "ITBD"))).filter(kind="opening_closing")["holds"].to_list() == [True]
    assert failures(save(without_line(camt(pages[::2]), "ITBD"))) == [("opening_closing", 1030, 1020)]


def test_reports_that_each_bring_only_what_is_new(save):
    save(camt([Statement(PAYMENTS[:1])], intraday=True), "a")
    assert failures(save(camt([Statement(PAYMENTS[1:], closing=1075)], intraday=True), "b").parent) == []


def test_a_corrected_day_takes_the_place_of_the_first(save):
    save(bai2([WEEK[0], dataclasses.replace(WEEK[1], payments=[Payment(9)], closing=None), WEEK[2]]), "a")
    assert failures(save(bai2([WEEK[1]], status=3, time="0900"), "b").parent) == []


def test_an_ofx_balance_of_a_later_day_is_not_checked(save):
    for day in (0, 1):
        text = ofx([dataclasses.replace(WEEK[day], closing=5)]).replace(
            f"<DTASOF>{WEEK[day].day:%Y%m%d}", "<DTASOF>20260401"
        )
        folder = save(text.replace("<BANKTRANLIST>", f"<BANKTRANLIST><DTEND>{WEEK[day].day:%Y%m%d}"), str(day)).parent
    assert controls(folder).is_empty()
