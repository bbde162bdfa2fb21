"""An entry that several files bring is counted once, and entries that only look alike are all counted."""

import dataclasses
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest

import recon
from tests.ledgers import command, ledger
from tests.statements.reading import read_chunk, skipped, table
from tests.statements.writers import DAY, WRITERS, Payment, Statement, bai2, camt, crowded_statements, mt940, ofx
from tests.tiny import make_thresholds_tiny

FEE = Payment("-1", text="Fee")
BATCH = Payment("30", None, "B7", details=[Payment("10", "INV-1"), Payment("20", "INV-2")])


def so_far(statements, seed):
    """Intraday reports that have the first few of each day's entries."""
    pick = random.Random(seed)
    return [dataclasses.replace(it, payments=it.payments[: pick.randint(0, 5)], closing=None) for it in statements]


def bank_amounts(result):
    """The amounts of the target's rows, where none is matched."""
    return sorted(result.exceptions.filter(side="target").collect()["amount"])


def all_amounts(statements):
    return sorted(amount for it in statements for amount in it.amounts)


@pytest.mark.parametrize("format", WRITERS)
def test_intraday_reports_add_nothing_to_their_statements(format, save, thresholds):
    for seed in range(4):
        statements, write = crowded_statements(seed), WRITERS[format]
        alone = read_chunk(final := save(write(statements), "b")).rows
        for name in "ac":
            save(write(so_far(statements, f"{seed}{name}"), intraday=True), name)
        together = read_chunk(final.parent, rows=4)
        assert together.rows.sort("id").equals(alone.sort("id"))
        assert together.skipped.height == sum(read_chunk(final.parent / name).rows.height for name in "ac")


@pytest.mark.parametrize("format", WRITERS)
def test_a_store_counts_an_entry_once(format, save, store):
    statements, write = crowded_statements(1), WRITERS[format]
    folder = save(write(so_far(statements, 1), intraday=True), "intraday").parent
    store.add(ledger("L1 X 1 1"), folder, as_of=DAY + timedelta(30))
    save(write(statements), "statement")
    record = store.add(None, folder, as_of=DAY + timedelta(31))
    assert bank_amounts(store) == all_amounts(statements)
    assert record["rows_corrected"] == 0


@pytest.mark.parametrize("memory_limit", [None, 1])
def test_every_kind_of_run_counts_an_entry_once(memory_limit, save, monkeypatch):
    make_thresholds_tiny(monkeypatch)
    statements = crowded_statements(2)
    save(camt(so_far(statements, 2), intraday=True), "a.xml")
    save("id,date,amount,currency,reference\nC1,2026-03-02,3,EUR,\n", "b.csv")
    folder = save(camt(statements), "c.xml").parent
    with ThreadPoolExecutor(2) as executor:
        options = {"memory_limit": memory_limit, "executor": executor} if memory_limit else {}
        result = recon.reconcile(ledger("L1 X 1 1"), folder, **options)
        assert bank_amounts(result) == sorted([*all_amounts(statements), 3])


def test_from_a_job_file_and_from_flags(save, tmp_path):
    ledger("L1 INV-1 10 1", "L2 INV-2 20 1").write_csv(tmp_path / "ledger.csv")
    save(camt([Statement([BATCH])]), "march.xml")
    job = '[source]\npath = "ledger.csv"\n[target]\npath = "bank"\nsplit_batches = true\n[output]\npath = "job"\n'
    (tmp_path / "job.toml").write_text(job)
    flags = ("ledger.csv", "bank", "--target-split-batches", "yes", "--out", "flags")
    for folder, arguments in {"job": ("job.toml",), "flags": flags}.items():
        done = command("run", *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert read_chunk(tmp_path / folder / "matches.parquet").rows.height == 4


def test_the_statement_is_read_and_the_report_is_listed(save):
    save(mt940([Statement([Payment("5", None, "B1", "Short")])], intraday=True).replace("2603020302", "260302"), "a")
    final = save(mt940([Statement([Payment("5", None, "B1", "Longer")])]).replace("2603020302", "2603020303"), "b")
    assert table(final.parent, "date", "description") == [("2026-03-03", "Longer")]
    assert skipped(final.parent) == [f"Read from {final}, line 5: {table(final, 'id')[0]}"]


def test_a_report_without_the_banks_references_is_paired_by_day_and_amount(save):
    report = [Payment("5", text="Short"), Payment("5", text="Short"), Payment("6", None, "B8")]
    save(camt([Statement(report)], intraday=True), "a")
    final = save(camt([Statement([Payment("5", None, "B1"), Payment("6", None, "B9")])]), "b")
    assert table(final.parent, "amount", "bank_reference") == [("5", None), ("5", "B1"), ("6", "B9")]


def test_entries_that_differ_in_both_references_are_different_payments(save):
    save(camt([Statement([Payment("6", "INV-1", "P1"), Payment("6", "INV-2", "P2")])], intraday=True), "a")
    final = save(camt([Statement([Payment("6", "INV-2", "B1"), Payment("6", "INV-3", "B2")])]), "b")
    assert table(final.parent, "reference", "bank_reference") == [("INV-1", "P1"), ("INV-2", "B1"), ("INV-3", "B2")]


def test_reports_that_each_bring_only_what_is_new(save):
    save(mt940([Statement([Payment("5", text="Anna"), Payment("9", None, "B1")])], intraday=True), "a")
    second = save(mt940([Statement([Payment("5", text="Ben"), Payment("-1", None, "B1")])], intraday=True), "b")
    assert table(second.parent, "amount") == ["5", "9", "5", "-1"]


@pytest.mark.parametrize("split_batches", [False, True])
def test_a_notification_gives_the_details_of_a_batch(split_batches, save):
    save(camt([Statement([dataclasses.replace(BATCH, details=[])])]), "053")
    folder = save(camt([Statement([BATCH])], notification=True), "054").parent
    assert table(folder, "amount", split_batches=split_batches) == (["10", "20"] if split_batches else ["30"])


@pytest.mark.parametrize("write", [camt, mt940])
@pytest.mark.parametrize("second", [{"page": 2}, {"number": 2}])
def test_equal_entries_on_two_pages_or_statements_of_a_day_are_two(write, second, save):
    parts = [Statement([FEE], is_last_page="page" not in second), Statement([FEE], opening=999, **second)]
    in_one_file = table(path := save(write(parts), "both"), "id")
    assert len(set(in_one_file)) == 2
    path.unlink()
    for name, part in {"b": parts[0], "a": parts[1], "copy": parts[1]}.items():
        save(write([part]), name)
    assert sorted(table(path.parent, "id")) == sorted(in_one_file)


@pytest.mark.parametrize("format", WRITERS)
def test_downloads_that_overlap(format, save):
    statements = crowded_statements(3, days=4)[:4]
    save(WRITERS[format](statements[2:]), "a")
    folder = save(WRITERS[format]([*statements[:3], statements[2]]), "b").parent
    assert sorted(read_chunk(folder).rows["amount"]) == all_amounts(statements)


def test_accounts_that_share_a_number(save):
    save(text := ofx([Statement([Payment("5", None, "1")])]), "checking")
    assert table(save(text.replace("CHECKING", "SAVINGS"), "savings").parent, "amount") == ["5", "5"]


@pytest.mark.parametrize(("status", "amounts"), [(3, ["-1", "6"]), (2, [])])
def test_a_bai2_group_corrects_or_deletes_a_day(status, amounts, save):
    save(bai2([Statement([FEE, Payment("5")])]), "first")
    folder = save(bai2([Statement([FEE, Payment("6")])], status=status, time="0900"), "amended").parent
    assert table(folder, "amount") == amounts


@pytest.mark.parametrize(("action", "amounts"), [("REPLACE", [-1, 6]), ("DELETE", [-1])])
def test_an_ofx_entry_corrects_or_deletes_another(action, amounts, save):
    save(ofx([Statement([FEE, Payment("5", None, "F1")])]), "a")
    text = ofx([Statement([Payment("6", None, "F2")])]).replace("F2", f"F2<CORRECTFITID>F1<CORRECTACTION>{action}")
    assert read_chunk(save(text, "b").parent).rows["amount"].to_list() == list(map(Decimal, amounts))
