"""Rows that come again: the same, corrected, in conflict or unreadable."""

from datetime import datetime

import polars as pl
import pytest

import recon
from recon import Feed, ReconError
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import counts, night

pytestmark = pytest.mark.usefixtures("thresholds")


def amounts(table):
    return sorted((id, int(amount)) for id, amount in table.select("id", "amount").collect().rows())


def as_text(*lines, **columns):
    """The amount 0 becomes one that cannot be read."""
    return ledger(*lines, **columns).with_columns(pl.col("amount").cast(pl.String).replace("0.0000", "ten"))


def test_the_same_row_again_is_counted_and_changes_nothing(store):
    night(store, 10, ["s1 A 10 0", "s2 B 5 0"], ["t1 A 10 0"])
    before = store.matches.collect(), store.exceptions.drop("age_days", "days_outstanding").collect()
    record = night(store, 200, ["s1 A 10 0", "s2 B 5 0"], ["t1 A 10 0"])
    assert counts(record, "rows_read", "rows_redelivered", "rows_new", "exceptions_new") == (3, 3, 0, 0)
    assert store.matches.collect().equals(before[0])
    assert store.exceptions.drop("age_days", "days_outstanding").collect().equals(before[1])


def test_a_line_that_stands_twice_is_two_rows_as_in_a_one_off_run(store):
    twice = ["t1 A 10 0", "t1 A 10 0"]
    assert counts(night(store, 10, ["s1 A 10 0"], twice), "rows_new", "exceptions_open") == (3, 1)
    assert [night(store, 11, target=again).rows_redelivered for again in (twice, twice[:1])] == [2, 1]
    assert counts(night(store, 12, target=[*twice, twice[0]]), "rows_new", "exceptions_open") == (1, 2)
    assert counts(night(store, 13, target=["t1 A 10 1"]), "rows_corrected", "rows_withdrawn") == (1, 2)
    assert (matches(store), exceptions(store)) == ({"s1+t1": "date_window"}, {})


def test_an_id_that_is_used_again_for_another_payment_erases_nothing(store):
    night(store, 10, ["1 A 10 0"])
    for number, line in enumerate(["1 B 20 1", "1 C 30 2"], 1):
        record = night(store, 10 + number, [line])
        assert (record.needs_attention, record.rows_corrected, record.rejected_open) == (True, 0, number)
    assert (amounts(store.exceptions), amounts(store.rejected)) == ([("1", 10)], [("1", 20), ("1", 30)])
    assert night(store, 13, ["1 B 10 1"]).rows_corrected == 1


def test_the_two_sides_may_use_the_same_ids(store):
    night(store, 10, ["1 A 10 0"], ["1 A 10 0"])
    assert matches(store) == {"1+1": "exact"}


def test_a_correction_reopens_its_match_and_keeps_the_history(store):
    night(store, 10, ["s1 A 10 0"], ["t1 A 4 0", "t2 A 6 0"])
    match_id = store.matches.collect()["match_id"][0]
    record = night(store, 11, target=["t2 A 7 0"])
    assert counts(record, "rows_corrected", "exceptions_new") == (1, 3)
    assert amounts(store.exceptions) == [("s1", 10), ("t1", 4), ("t2", 7)]
    assert store.history.select("id", "amount", "match_id", "replaced_in").collect().rows() == [("t2", 6, match_id, 2)]
    night(store, 12, ["s1 A 11 0"])
    assert matches(store) == {"s1+t1+t2": "sum"}
    assert store.matches.collect()["match_id"][0] != match_id


def test_a_corrected_reference_leaves_one_case_for_another(store):
    night(store, 10, ["s1 A 10 0"], ["t1 A 11 0", "t2 B 10 0"])
    night(store, 11, ["s1 B 10 0"])
    assert (matches(store), exceptions(store)) == ({"s1+t2": "exact"}, {"t1": "missing_in_source"})


def test_a_frame_may_take_a_correction_back_unless_it_comes_with_an_old_day(store):
    night(store, 10, ["s1 A 10 0"])
    night(store, 11, ["s1 A 12 0"])
    assert counts(night(store, 10, ["s1 A 10 0"]), "rows_outdated", "rows_corrected") == (1, 0)
    assert amounts(store.exceptions) == [("s1", 12)]
    assert counts(night(store, 12, ["s1 A 10 0"]), "rows_outdated", "rows_corrected") == (0, 1)
    assert amounts(store.exceptions) == [("s1", 10)]


@pytest.mark.parametrize(
    "stamps",
    [
        [9, 10, 11],
        ["9", "10", "11"],
        [datetime(2026, 3, 1, hour) for hour in (9, 10, 11)],
        ["2026-03-01T09:00:00+05:00", "2026-03-01T08:00:00Z", "2026-03-01T08:00:00.5Z"],
    ],
)
def test_a_watermark_orders_versions(store, stamps):
    first, second, third = stamps
    night(store, 10, ledger("s1 A 12 0", "s1 A 10 0", at=[second, first]), watermark="at")
    assert (amounts(store.exceptions), amounts(store.history)) == ([("s1", 12)], [("s1", 10)])
    assert night(store, 11, ledger("s1 A 99 0", at=[first]), watermark="at").rows_outdated == 1
    assert night(store, 12, ledger("s1 A 10 0", at=[third]), watermark="at").rows_corrected == 1
    assert amounts(store.exceptions) == [("s1", 10)]


def test_a_version_that_was_overtaken_on_its_way_changes_nothing(store):
    night(store, 10, ledger("s1 A 10 0", "s2 B 10 0", at=[1, 1]), ledger("t1 A 10 0", at=[1]), watermark="at")
    before = store.matches.collect(), store.exceptions.collect()
    assert night(store, 10, ledger("s1 A 10 0", "s2 B 10 0", at=[3, 3]), watermark="at").rows_redelivered == 2
    assert night(store, 10, ledger("s1 A 12 0", "s2 B 12 0", at=[2, 2]), watermark="at").rows_outdated == 2
    assert store.matches.collect().equals(before[0]) and store.exceptions.collect().equals(before[1])


def test_a_watermark_lets_a_frame_go_back_though_earlier_frames_had_none(store):
    for amount in (10, 12):
        night(store, 10, [f"s1 A {amount} 0"])
    assert night(store, 10, ledger("s1 A 10 0", at=[1]), watermark="at").rows_corrected == 1


def test_versions_that_nothing_orders_are_rejected_until_one_comes_alone(store):
    assert night(store, 10, ["s1 A 10 0", "s1 A 12 0"], ["t1 A 12 0"]).rows_rejected == 2
    assert exceptions(store, "note") == {"t1": "counterpart_rejected"}
    again = night(store, 11, ["s1 A 10 0", "s1 A 12 0"])
    assert counts(again, "rows_rejected", "rows_redelivered", "rejected_open") == (0, 2, 2)
    assert night(store, 12, ["s1 A 12 0"]).rejected_open == 0
    assert matches(store) == {"s1+t1": "exact"}
    night(store, 13, ["s1 A 10 0", "s1 A 12 0"])
    assert (matches(store), amounts(store.rejected)) == ({"s1+t1": "exact"}, [])


def test_a_second_row_under_a_stored_id_does_not_replace_the_first_that_comes_with_it(store):
    night(store, 10, ["s1 A 10 0"])
    night(store, 11, ["s1 A 10 0", "s1 B 12 0"])
    assert (amounts(store.exceptions), amounts(store.rejected)) == ([("s1", 10)], [("s1", 12)])


def test_an_unreadable_row_stays_visible_until_a_good_version_arrives(store):
    assert night(store, 10, as_text("s1 A 0 0")).rows_rejected == 1
    night(store, 11, as_text("s2 B 5 0"))
    assert store.rejected.select("id", "column", "value").collect().rows() == [("s1", "amount", "ten")]
    assert counts(night(store, 12, as_text("s1 A 10 0")), "rows_new", "rejected_open") == (1, 0)


def test_an_unreadable_correction_leaves_the_good_version_in_place(store):
    night(store, 10, as_text("s1 A 10 0"), ["t1 A 10 0"])
    assert night(store, 11, as_text("s1 A 0 0")).rows_rejected == 1
    assert matches(store) == {"s1+t1": "exact"}
    assert night(store, 12, as_text("s1 A 10 0")).rejected_open == 0


def test_a_mended_frame_clears_a_rejected_line_that_has_no_id(store):
    rows = as_text("_ A 0 0", "_ B 0 0", "_ RENT 5 0").drop("id").with_columns(pl.col("date").cast(pl.String))
    night(store, 10, rows.with_columns(date=pl.Series(["2026-03-01", "2026-03-01", "soon"])))
    night(store, 31, as_text("_ A 10 0", "_ B 10 1", "_ RENT 5 31").drop("id"))
    assert sorted(store.rejected.collect()["reference"]) == ["B", "RENT"]
    assert night(store, 32, as_text("_ B 10 0", "_ RENT 5 0").drop("id")).rejected_open == 0


def test_a_frame_that_gives_a_line_its_missing_id_clears_its_rejection(store):
    night(store, 10, ledger("x A 10 0", "x B 1 0").with_columns(id=pl.Series([None, "s2"])))
    assert night(store, 11, ["s1 A 10 0"]).rejected_open == 0


def test_rows_without_an_id_are_rejected_once_each(store):
    rows = ledger("x A 10 0", "x A 10 0", "x B 1 0").with_columns(id=pl.Series([None, " ", "s3"]))
    assert counts(night(store, 10, rows), "rows_rejected", "rows_new") == (2, 1)
    assert counts(night(store, 11, rows), "rows_redelivered", "rejected_open") == (3, 2)
    assert store.rejected.collect()["reason"].to_list() == ["id is missing"] * 2


def test_without_ids_a_row_is_known_by_its_content_and_its_number_among_equal_rows(store):
    fee, rent = "_ FEE -15 0", "_ RENT 100 1"
    for lines, new in (([fee, fee, rent], 3), ([fee, rent], 0), ([rent, fee, fee, fee], 1)):
        assert night(store, 10, ledger(*lines).drop("id")).rows_new == new
    assert sorted(amount for _, amount in amounts(store.exceptions)) == [-15, -15, -15, 100]
    store.match([0, 1], why="Its id is its row number")
    with pytest.raises(ReconError, match=r"'has an id' set to False.*new folder"):
        night(store, 11, ["s1 A 10 0"])


@pytest.mark.parametrize("later", [pl.Int16, pl.String, pl.Float64])
@pytest.mark.parametrize("first", [pl.Int32, pl.String, pl.Float64])
def test_an_id_is_the_same_in_another_dtype(store, first, later):
    for dtype in (first, later):
        record = night(store, 10, ledger("7 A 10 0").with_columns(pl.col("id").cast(dtype)))
    assert record.rows_redelivered == 1


def test_text_that_the_stored_integer_ids_cannot_hold_is_refused(store):
    night(store, 10, ledger("7 A 10 0").with_columns(pl.col("id").cast(int)))
    with pytest.raises(ReconError, match="has the id '007'"):
        night(store, 11, ["007 A 10 0"])


@pytest.mark.parametrize(
    ("feed", "options", "named"),
    [
        ({}, {"scale": 2}, "scale"),
        ({}, {"by": "other"}, "by"),
        ({"normalize": False}, {"feed_changed": True}, "normalize"),
        ({"reference": "other"}, {}, "reference"),
        ({"reference": pl.col("reference").str.head(3)}, {}, "reference"),
        ({"id": "other"}, {}, "id"),
        ({"sign": -1}, {}, "sign"),
        ({"currency": None}, {}, "currency"),
    ],
)
def test_a_change_of_meaning_is_refused_with_the_way_forward(store, feed, options, named):
    night(store, 10, ledger("s1 A 10 0", other=["x"]))
    with pytest.raises(ReconError, match=rf"{named}.*new folder"):
        night(store, 11, Feed(ledger("s2 A 10 0", other=["x"]), **feed), **options)
    assert list(exceptions(store)) == ["s1"]


def test_a_feed_may_change_its_layout_when_told(store):
    night(store, 10, ["s1 A 10 0"])
    in_cents = Feed(ledger("s1 A 1000 0").rename({"amount": "cents"}), amount="cents", minor_digits=2)
    assert night(store, 11, in_cents, feed_changed=True).rows_redelivered == 1
    assert night(store, 12, in_cents).rows_redelivered == 1


@pytest.mark.parametrize("stamp", ["05/01/2026 10:00", "yesterday", 1.5])
def test_a_watermark_without_an_order_stops_the_run(store, stamp):
    night(store, 10, ledger("s1 A 12 0", at=["2026-01-06 10:00"]), watermark="at")
    with pytest.raises(ReconError, match=f"the watermark '{stamp}', which is neither"):
        night(store, 11, ledger("s1 A 10 0", at=[stamp]), watermark="at")
    assert amounts(store.exceptions) == [("s1", 12)]


def test_a_watermark_may_be_blank(store):
    assert night(store, 10, ledger("s1 A 1 0", "s2 B 2 0", at=[" ", None]), watermark="at").rows_new == 2


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"watermark": {"ledger": "at"}}, "unknown key 'ledger'"),
        ({"watermark": ["at"]}, "watermark must be"),
        ({"alerts": {"webhook": "x"}}, "alerts must be"),
    ],
)
def test_a_wrong_option_is_named(store, option, message):
    with pytest.raises(ReconError, match=message):
        night(store, 10, ledger("s1 A 1 0", at=[1]), **option)


def test_decisions_come_as_a_list(store):
    night(store, 10, ["s1 A 1 0"])
    for wrong in (recon.Decision(action="accept", case_id=0, why="It is a fee."), [{"action": "accept"}]):
        with pytest.raises(ReconError, match="decisions must be a list"):
            store.decide(wrong)
