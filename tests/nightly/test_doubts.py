"""Deliveries that can be read in two ways."""

import pytest

from recon import Feed
from recon.execution.budget import Budget
from tests.ledgers import exceptions
from tests.nightly.nights import export, night


@pytest.fixture
def deliver(store, tmp_path):
    """Writes files, runs a night, and returns the sum of the store's rows with the text of its doubts."""

    def deliver(files, memory_limit=None, **options):
        for name, lines in files.items():
            export(tmp_path / "bank" / f"{name}.csv", *lines)
        deliver.record = night(store, 40, target=Feed(tmp_path / "bank", **options), memory_limit=memory_limit)
        doubts = [alert["message"] for alert in deliver.record.alerts if alert["kind"] == "doubt"]
        return sum(exceptions(store, "amount").values()), "".join(doubts)

    return deliver


def test_a_file_that_numbers_its_rows_afresh_replaces_no_payment_of_the_same_price(deliver):
    deliver({1: ["1 A 10 0", "2 B 10 0"]})
    assert deliver({2: ["1 C 10 1", "2 D 10 1", "3 E 10 1"]}) == (30, "")
    assert (deliver.record.rows_corrected, deliver.record.rejected_open) == (0, 2)


@pytest.mark.parametrize(("first", "corrected", "rejected"), [("0 A0 1 0", 7, 0), ("0 B0 1 1", 0, 8)])
def test_a_file_is_judged_as_a_whole_in_partitions_too(deliver, monkeypatch, first, corrected, rejected):
    deliver({1: [f"{n} A{n} 1 0" for n in range(8)]})
    monkeypatch.setattr(Budget, "count_partitions", lambda *_: 4)
    deliver({2: [first, *(f"{n} B{n} 1 1" for n in range(1, 8))]}, memory_limit=1)
    assert (deliver.record.rows_corrected, deliver.record.rejected_open) == (corrected, rejected)


@pytest.mark.parametrize(
    ("replaces", "amount", "outcome"),
    [("file", 20, (2, 0, True)), ("all", 20, (2, 0, False)), ("file", 5, (0, 2, False))],
)
def test_a_file_may_correct_all_its_own_references_and_days(deliver, replaces, amount, outcome):
    deliver({1: ["1 A 10 0", "2 B 20 0"]}, replaces=replaces)
    _, doubt = deliver({1: ["1 C 10 1", f"2 D {amount} 1"]}, replaces=replaces)
    assert (deliver.record.rows_corrected, deliver.record.rejected_open, bool(doubt)) == outcome


def test_one_id_with_another_reference_and_a_later_day_is_a_doubtful_correction(deliver):
    deliver({1: ["1 A 10 0"]})
    total, doubt = deliver({2: ["1 B 10 1", "7 C 1 1"]})
    assert (total, "give it an id of its own" in doubt) == (11, True)
    assert deliver({2: ["6 B 10 1", "7 C 1 1"]}) == (21, "")


@pytest.mark.parametrize("nights", [1, 2])
def test_an_equal_line_in_two_files_that_otherwise_differ_is_in_doubt(deliver, nights):
    morning, afternoon = ["_ A 5 0", "_ FEE -1 0"], ["_ B 7 0", "_ FEE -1 0"]
    if nights == 2:
        deliver({"am": morning}, id=None)
    total, doubt = deliver({"pm": afternoon} | ({"am": morning} if nights == 1 else {}), id=None)
    assert (total, "have an equal line on 2026-03-01" in doubt) == (11, True)
    assert deliver({"day": morning + afternoon}, id=None) == (10, "")


def test_exports_that_overlap_by_the_start_of_a_day_are_in_no_doubt(deliver):
    deliver({1: ["_ A 5 0", "_ B 1 1"]}, id=None)
    assert deliver({2: ["_ B 1 1", "_ C 2 1", "_ D 4 2"]}, id=None) == (12, "")


def test_a_file_with_the_same_references_and_days_is_exported_anew_though_every_row_has_changed(deliver):
    deliver({1: ["_ A -5 0", "_ B -7 0"]}, id=None)
    assert deliver({1: ["_ A 5 0", "_ B 7 0"]}, id=None) == (12, "")
    assert deliver({1: ["_ C 1 0", "_ D 2 0"]}, id=None) == (15, "")


def test_with_one_reference_it_is_a_doubtful_new_delivery(deliver):
    deliver({1: ["b1 A 10 0"]})
    total, doubt = deliver({1: ["b2 A 100 0"]})
    assert (total, "set the feed's replaces to 'dates'" in doubt) == (110, True)
    assert deliver({2: ["b2 A 100 0"]}, replaces="dates") == (100, "")
