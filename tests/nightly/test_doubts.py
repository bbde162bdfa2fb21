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


def test_exports_that_overlap_by_several_rows_in_the_middle_of_a_day_are_in_no_doubt(deliver):
    deliver({1: ["_ A 5 1", "_ B 1 1", "_ C 2 1"]}, id=None)
    assert deliver({2: ["_ B 1 1", "_ C 2 1", "_ D 4 1", "_ E 8 2"]}, id=None) == (20, "")


def test_a_file_with_the_same_references_and_days_is_exported_anew_though_every_row_has_changed(deliver):
    deliver({1: ["_ A -5 0", "_ B -7 0"]}, id=None)
    assert deliver({1: ["_ A 5 0", "_ B 7 0"]}, id=None) == (12, "")
    assert deliver({1: ["_ C 1 0", "_ D 2 0"]}, id=None) == (15, "")


def test_with_one_reference_it_is_a_doubtful_new_delivery(deliver):
    deliver({1: ["b1 A 10 0"]})
    total, doubt = deliver({1: ["b2 A 100 0"]})
    assert (total, "set the feed's replaces to 'dates'" in doubt) == (110, True)
    assert deliver({2: ["b2 A 100 0"]}, replaces="dates") == (100, "")


def lines(rows):
    """`a0` is the row `a` of day 0, for 10. `A0` is its correction to 9."""
    return [f"{it[0].lower()} {it[0].lower()} {9 if it[0].isupper() else 10} {it[1:]}" for it in rows.split()]


@pytest.mark.parametrize(
    ("exports", "total", "doubt"),
    [
        pytest.param(["a0 b0 c0", "a0 d1"], 40, "lost 2 rows", id="the end of its only day is lost"),
        pytest.param(["a0 b0 c1", "b0 c1 d2"], 40, "lost 1 row ", id="the start of its first day is lost"),
        pytest.param(["a0 b0 c0 d1", "b0 c0 d1 e2", "b0 d1 e2 f3"], 60, "lost 1 row ", id="and then its end"),
        pytest.param(["a0 b1 c1 d2", "b1 c1 d2 e3", "b1 d2 e3 f4"], 60, "lost 1 row ", id="one roll proves little"),
        pytest.param(["a0 b1 c2 d2", "b1 c2 d2 e3", "c2 d2 e3 f4", "d2 e3 f4 g5"], 70, "", id="two rolls do"),
        pytest.param(["a0 b0 c0", "A0"], 9, "withdraws 2 rows", id="only a correction"),
        pytest.param(["a0", "b1 c1 d1", "B1"], 39, "", id="only a correction, under a daily name"),
        pytest.param(["a0", "b1 c1 d1", "B1 e1", "f3"], 59, "", id="and a late row"),
        pytest.param(["a0", "b1 c1 d1", "B1 C1"], 28, "withdraws 1 row.", id="most of a daily file corrected"),
        pytest.param(["a0", "b1 c1 d1", "B1 c1"], 29, "", id="a daily file exported again"),
    ],
)
def test_a_changed_file_that_can_be_read_in_two_ways(deliver, exports, total, doubt):
    for rows in exports:
        found, text = deliver({"bank": lines(rows)})
    assert (found, bool(text)) == (total, bool(doubt))
    assert doubt in text


def test_the_advice_on_a_doubtful_roll_withdraws_the_rows(deliver):
    deliver({1: lines("a0 b0 c0")})
    assert "set replaces to 'all'" in deliver({1: lines("a0 d1")})[1]
    assert deliver({2: lines("a0 d1")}, replaces="all") == (20, "")


def test_the_advice_on_a_doubtful_export_brings_the_rows_back(deliver):
    deliver({1: lines("a0 b0 c0")})
    assert "replaces to 'nothing'" in deliver({1: lines("A0")})[1]
    assert deliver({2: lines("b0 c0")}, replaces="nothing") == (29, "")


def test_ordinary_files_raise_no_doubt(deliver):
    rows = []
    for today, count in enumerate([3, 4, 2, 5, 3, 0, 0, 1, 4, 1, 2, 6]):
        rows += [(f"{today}x{n}", today) for n in range(count)]
        files = {
            "growing": rows,
            "daily": [row for row in rows if row[1] == today],
            "days": [row for row in rows if row[1] > today - 4],
            "newest": rows[::-1][:9],
        }
        total, doubt = deliver({name: [f"{name}{id} {name}{id} 1 {on}" for id, on in it] for name, it in files.items()})
        assert (total, doubt) == (4 * len(rows), "")


@pytest.mark.parametrize(
    ("before", "after", "total"),
    [(["_ INV1 100 0"], ["_ INV2 100 0"], 200), (["_ A 5 0", "_ B 5 0"], ["_ C 5 0", "_ D 5 0"], 20)],
)
def test_without_ids_other_references_at_one_price_are_a_doubtful_new_delivery(deliver, before, after, total):
    deliver({1: before}, id=None)
    found, doubt = deliver({1: after}, id=None)
    assert (found, "taken for a new delivery" in doubt) == (total, True)


@pytest.mark.parametrize(
    ("archived", "exports", "total", "is_doubtful"),
    [
        pytest.param("a0 b0", ["A0 c0 d0", "c0 d0"], 40, False, id="a dropped correction"),
        pytest.param("a0", ["A0 c0 d0", "c0 d0"], 30, False, id="of its only row"),
        pytest.param("a0 b0", ["a0 c0 d0", "c0 d0"], 40, True, id="a dropped repeat"),
        pytest.param("a0 b0 c0", ["a0 b0 c0", "a0 c0", "a0"], 10, False, id="it was only renamed"),
        pytest.param("a0 b0", ["a0 b0", "a0 B0", "a0"], 10, False, id="and then corrected"),
    ],
)
def test_the_rows_of_an_archived_file_stay(deliver, tmp_path, archived, exports, total, is_doubtful):
    deliver({1: lines(archived)})
    (tmp_path / "bank/1.csv").unlink()
    for rows in exports:
        found, doubt = deliver({2: lines(rows)})
    assert (found, "1.csv had too" in doubt) == (total, is_doubtful)


@pytest.mark.parametrize("options", [{}, {"id": None}])
def test_a_copy_that_has_been_removed_keeps_no_row_of_its_original(deliver, tmp_path, options):
    for name in ("bank", "copy"):
        deliver({name: lines("a0 b1 c2")}, **options)
    (tmp_path / "bank/copy.csv").unlink()
    assert deliver({"bank": lines("a0 c2")}, **options) == (20, "")
