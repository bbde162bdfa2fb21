"""However statement files fall into nights, and whether or not they stay, a store equals one run over all of them."""

import gzip
import os
import random
import shutil
import zipfile
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

import recon
from tests.ledgers import ledger
from tests.statements.writers import DAY, Payment, Statement, bai2, camt, mt940, ofx
from tests.tiny import make_thresholds_tiny

FEE = Payment("-1", text="Fee")
BATCH = Payment("30", None, "B7", details=[Payment("10", "INV-1"), Payment("20", "INV-2")])
BOOKS = ledger("L1 INV-9 99 1")


def cancel(text, reference, action="REPLACE"):
    return text.replace("<FITID>", f"<CORRECTFITID>{reference}<CORRECTACTION>{action}<FITID>", 1)


# Files in the order of their nights, and the amounts that the account has in the end.
STORIES = {
    "a split batch, and then the whole": (
        [camt([Statement([BATCH])], notification=True), camt([Statement([replace(BATCH, details=[]), FEE])])],
        [-1, 10, 20],
    ),
    "a batch under another reference": (
        [
            camt([Statement([replace(BATCH, details=[], bank_reference="B8")])]),
            camt([Statement([BATCH])], notification=True),
        ],
        [10, 20],
    ),
    "a corrected day": (
        [bai2([Statement([FEE, Payment("5")])]), bai2([Statement([FEE, Payment("6")])], status=3, time="0900")],
        [-1, 6],
    ),
    "a deleted day": ([bai2([Statement([FEE])]), bai2([Statement([])], status=2, time="0900")], []),
    "an entry that a later day corrects": (
        [
            ofx([Statement([FEE, Payment("5", None, "F1")])]),
            cancel(ofx([Statement([Payment("6", None, "F2")], day=DAY + timedelta(9))]), "F1"),
        ],
        [-1, 6],
    ),
    "another reference of the bank's": (
        [
            camt([Statement([Payment("5", "INV-5", "P1")])], intraday=True),
            camt([Statement([Payment("5", "INV-5", "B1")])]),
        ],
        [5],
    ),
    "another text": (
        [mt940([Statement([FEE])], intraday=True), mt940([Statement([replace(FEE, text="Charge")])])],
        [-1],
    ),
    "two pages": (
        [mt940([Statement([FEE], is_last_page=False)]), mt940([Statement([FEE], opening=999, page=2)])],
        [-1, -1],
    ),
    "two statements of a day": ([camt([Statement([FEE])]), camt([Statement([FEE], opening=999, number=2)])], [-1, -1]),
}


def bank_rows(result, columns=("id", "reference", "amount", "date", "description")):
    return sorted(result.exceptions.filter(side="target").select(columns).collect().rows(), key=str)


def amounts(result):
    return sorted(amount for (amount,) in bank_rows(result, ["amount"]))


def night(store, folder, memory_limit=None, **options):
    feed = recon.Feed(folder, split_batches=True, **options)
    return store.add(BOOKS, feed, as_of=DAY + timedelta(30), memory_limit=memory_limit)


@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("habit", ["archived and out of order", "overwritten"])
def test_a_later_file_has_its_say_on_an_earlier_one(story, habit, save, store):
    files, expected = STORIES[story]
    if (story, habit) == ("a split batch, and then the whole", "overwritten"):
        expected = [-1, 30]  # The file still has its entry, so it is exported anew, and the details are gone.
    numbered = list(enumerate(files))
    for number, text in reversed(numbered) if "archived" in habit else numbered:
        path = save(text, "statement" if habit == "overwritten" else str(number))
        night(store, path.parent)
        if "archived" in habit:
            path.unlink()
    assert amounts(store) == expected


def test_what_is_cancelled_is_withdrawn_and_frees_its_partner(save, store):
    folder = save(bai2([Statement([Payment("99", "INV-9")])]), "a").parent
    assert night(store, folder).rows_new == 2 and store.matches.collect().height == 2
    save(bai2([Statement([])], status=2, time="0900"), "b")
    assert night(store, folder).rows_withdrawn == 1
    assert store.exceptions.collect()["id"].to_list() == ["L1"]
    assert store.history.collect()["is_withdrawn"].to_list() == [True]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_the_next_statement_follows_from_a_corrected_day_and_not_from_its_first_version(order, save, store):
    files = [*STORIES["a corrected day"][0], bai2([Statement([FEE], 1005, 2, DAY + timedelta(1))])]
    for number in order:
        night(store, save(files[number], str(number)).parent)
    assert store.controls.filter(kind="continuity").select("stated", "holds").collect().rows() == [(1005, True)]


def test_only_files_of_the_same_account_and_days_are_read_again(save, store, monkeypatch):
    folder = save(camt([Statement([FEE])]), "monday").parent
    save(camt([Statement([FEE], day=DAY + timedelta(1), account="NL91ABNA0417164300")]), "other account")
    save(camt([Statement([FEE], day=DAY + timedelta(1))], intraday=True), "tuesday noon")
    night(store, folder)
    save(camt([Statement([FEE], 999, 2, DAY + timedelta(1))]), "tuesday")
    names, parse = [], recon.connectors.statements.files.StatementFiles._parse
    monkeypatch.setattr(
        "recon.connectors.statements.files.StatementFiles._parse",
        lambda self, name, *rest: names.append(os.path.basename(name)) or parse(self, name, *rest),
    )
    assert night(store, folder).feeds["target"]["rows_read"] == 1
    assert set(names) == {"tuesday", "tuesday noon (read earlier)"}


def test_a_statement_that_is_exported_anew_withdraws_what_it_lost_for_good(save, store):
    folder = save(camt([Statement([FEE, Payment("5")])]), "statement").parent
    night(store, folder)
    save(camt([Statement([FEE])]), "statement")
    night(store, folder)
    save(camt([Statement([FEE])], intraday=True), "late report")
    night(store, folder)
    assert amounts(store) == [-1]


def test_a_page_that_is_exported_anew_withdraws_an_entry_that_another_page_has_renumbered(save, store):
    def write_second(*payments):
        return save(mt940([Statement([Payment("5"), *payments], opening=999, page=2)]), "b").parent

    night(store, write_second(FEE))
    night(store, save(mt940([Statement([FEE], is_last_page=False)]), "a").parent)
    night(store, write_second())
    assert amounts(store) == [-1, 5]


@pytest.mark.parametrize("options", [{"id": None}, {"replaces": "nothing"}, {"id": "bank_reference"}])
def test_a_feeds_options_apply_to_what_is_retracted(options, save, store):
    for number, (amount, reference) in enumerate([("5", "B1"), ("6", "B2")]):
        text = bai2([Statement([Payment("2", None, "B0"), Payment(amount, None, reference)])], status=1 + 2 * number)
        night(store, save(text, str(number)).parent, **options)
    assert amounts(store) == [2, 6]


def test_archives_that_hold_other_files_too_are_read_once(save, store, tmp_path):
    (folder := tmp_path / "bank").mkdir()
    files, expected = STORIES["another text"]
    running = {"description": pl.col("reference").forward_fill()}  # It looks across rows, so files are read singly.
    for number, text in enumerate(files):
        with zipfile.ZipFile(folder / f"{number}.zip", "w") as archive:
            archive.writestr("a.csv", f"id,date,amount,currency,reference\nC{number},2026-03-02,3,EUR,X\n")
            archive.writestr("b.sta.gz", gzip.compress(text.encode()))
        assert night(store, folder, **running).feeds["target"]["rows_read"] == 2
    assert amounts(store) == [*expected, 3, 3]


def make_files(pick):
    """Two days of an account, as the statements' pages, reports that say things otherwise, copies and corrections."""
    write, files, balance, number = pick.choice([camt, camt, mt940, bai2, ofx]), [], 1000, 0

    def make_payment():
        if write is camt and pick.random() < 0.2:
            return replace(BATCH, bank_reference=pick.choice([None, "B7"]))
        reference = pick.choice([None, "B1", f"B{pick.randrange(99)}"][write is ofx :])
        return Payment(
            pick.choice(["10", "-1"]), pick.choice([None, None, "INV-1", "INV-2"]), reference, pick.choice("ab")
        )

    def reword(it):
        return replace(it, **pick.choice([{}, {"text": "c"}, {"bank_reference": f"P{pick.randrange(99)}"}]))

    for day in (DAY, DAY + timedelta(1)):
        payments = [make_payment() for _ in range(pick.randint(2, 5))]
        cut, is_paged, number = pick.randrange(len(payments)), pick.random() < 0.5, number + 1
        whole = [replace(it, details=[]) for it in payments]
        first = Statement(whole[:cut], balance, number, day, is_last_page=not is_paged)
        number += not is_paged
        second = Statement(whole[cut:], first.closing, number, day, page=1 + is_paged)
        files += [write([first]), write([second])] if write in (camt, mt940) else [write([first, second])]
        balance, report = second.closing, Statement(list(map(reword, payments[: pick.randint(1, 5)])), day=day)
        files.append(write([report], intraday=True))
        if write is bai2:
            files.append(bai2([report], status=pick.choice([2, 3]), time=pick.choice(["0500", "0900"])))
        elif write is ofx:
            files.append(cancel(ofx([Statement([make_payment()], day=day)]), "B1", pick.choice(["REPLACE", "DELETE"])))
    return [*files, pick.choice(files)]


@pytest.mark.parametrize("seed", range(6))
def test_nights_equal_one_run_over_all_files(seed, save, store, tmp_path, monkeypatch):
    pick, everything = random.Random(seed), tmp_path / "everything"
    if is_tiny := seed % 4 == 3:
        make_thresholds_tiny(monkeypatch)
    waiting = list(enumerate(make_files(pick)))
    pick.shuffle(waiting)
    while waiting:
        for _ in range(min(pick.randint(1, 3), len(waiting))):
            number, text = waiting.pop()
            folder = save(text, f"{number:02}").parent
        night(store, folder, memory_limit=1 if is_tiny else None)
        shutil.copytree(folder, everything, dirs_exist_ok=True)
        assert bank_rows(store) == bank_rows(recon.reconcile(BOOKS, recon.Feed(everything, split_batches=True)))
        for path in sorted(folder.iterdir()):
            pick.choice([path.unlink, path.touch, path.exists, path.exists])()


def test_both_legs_of_a_flow_weigh_a_middle_feeds_statements(save, tmp_path):
    for name in ("ledger", "bank account"):
        BOOKS.write_csv(tmp_path / f"{name}.csv")
    (job := tmp_path / "job.toml").write_text(
        '[feeds.ledger]\npath = "ledger.csv"\n[feeds.middle]\npath = "bank"\n[feeds.last]\npath = "bank account.csv"\n'
        '[[legs]]\nname = "in"\nsource = "ledger"\ntarget = "middle"\n'
        '[[legs]]\nname = "out"\nsource = "middle"\ntarget = "last"\n[state]\npath = "state"\n'
    )
    for number, text in enumerate(STORIES["a corrected day"][0]):
        save(text, str(number))
        record = recon.Job.load(job).run(DAY + timedelta(30))
    assert [(leg.rows_new, leg.rows_withdrawn) for leg in record.legs.values()] == [(1, 1), (1, 1)]


def test_each_of_a_sides_feeds_has_its_own_earlier_statements(store, tmp_path):
    folders = [tmp_path / "north", tmp_path / "south"]
    for number, text in enumerate(STORIES["a corrected day"][0]):
        for folder in folders[: 2 - number]:
            folder.mkdir(exist_ok=True)
            (folder / str(number)).write_text(text)
        feeds = [recon.Feed(it, id=pl.col("id") + it.name) for it in folders]
        store.add(BOOKS, feeds, as_of=DAY + timedelta(30))
    assert amounts(store) == amounts(recon.reconcile(BOOKS, feeds)) == [-1, -1, 5, 6]
