"""More than amount and date: `keep`, `compare`, `by` with two names, `where`, and fees that are expressions."""

from collections import Counter
from decimal import Decimal

import polars as pl
import pytest
from polars import col
from polars.testing import assert_frame_equal

import recon
from recon import Fee, Feed, Group, Pair, Reversal, Similar, Subset
from recon.matching.presets import rules_to_tables
from tests import reference
from tests.ledgers import command, exceptions, ledger, matches
from tests.random_books import crowded_books

MERCHANT = {"source": "merchant", "target": "Merchant Account"}
ORDERS = ledger(
    *("s1 A 10 0", "s2 B 20 0", "s3 C 30 0", "s4 D 15 0", "s5 D 25 0"),
    status=["paid", "cancelled", None, "paid", "paid"],
    merchant=["north", "north", "south", "north", "south"],
)
SETTLED = ledger(
    *("t1 A 10 0", "t2 B 20 1", "t3 C 30 0", "t4 D 40 0"),
    **{"status": ["paid"] * 4, "Merchant Account": ["north"] * 4},
)


def by_id(table, column):
    return dict(table.select("id", column).collect().rows())


def test_kept_columns_are_in_every_row_table(tmp_path):
    source = ledger("s1 A 10 0", "s2 B 20 0", "s3 C 30 0", shop=["x", "y", "z"], type=[1, 2, 3])
    source = source.with_columns(date=pl.when(col("id") != "s3").then("date"))
    target = Feed(ledger("t1 A 10 0", shop=["w"]), keep="shop")
    result = recon.reconcile(Feed(source, keep={"shop": "shop", "kind": "type"}), target)
    assert by_id(result.matches, "shop") == {"s1": "x", "t1": "w"}
    assert by_id(result.matches, "kind") == {"s1": 1, "t1": None}
    assert (by_id(result.exceptions, "kind"), by_id(result.rejected, "kind")) == ({"s2": 2}, {"s3": 3})
    result.write_parquet(tmp_path)
    assert_frame_equal(pl.read_parquet(tmp_path / "matches.parquet"), result.matches.collect())


def test_rows_that_differ_in_a_compared_field_are_a_case(tmp_path):
    result = recon.reconcile(ORDERS, SETTLED, compare=["status", MERCHANT])
    assert matches(result) == {"s1+t1": "exact"}
    assert set(exceptions(result).values()) == set(exceptions(result, "case_type").values()) == {"field_mismatch"}
    notes = exceptions(result, "note")
    assert notes["s2"] == notes["t2"] == "status: source 'cancelled', target 'paid'"
    assert notes["s3"] == "status: source empty, target 'paid'; merchant: source 'south', target 'north'"
    assert notes["t4"] == "merchant: source 'north' and 'south', target 'north'"
    assert exceptions(result, "counterpart_id")["s2"] == "t2"
    assert len(set(exceptions(result, "case_id").values())) == 3

    result.write_parquet(tmp_path / "out")
    case = recon.explain(tmp_path / "out", "B").accounts[0]
    assert case.rules["date_window"] == "they fit, but a compared field differs"
    for name in ("report.html", "report.xlsx"):
        assert recon.report(tmp_path / "out", tmp_path / name).proof_failure is None


def test_equal_rows_are_not_paired_crosswise_and_a_reversal_is_not_compared():
    source = ledger("s1 A 10 0", "s2 A 10 0", "s3 B 5 0", "s4 B -5 0", shop=["x", "y", "x", "y"])
    target = ledger("t1 A 10 0", "t2 A 10 0", shop=["y", "x"])
    result = recon.reconcile(source, target, compare="shop", rules=[Pair(), Reversal()])
    assert set(matches(result)) == {"s1+t2", "s2+t1", "s3+s4"}


def test_compare_turns_exactly_the_differing_matches_into_cases(thresholds):
    rules = [Pair(days=2, order="oldest"), Group(), Similar(days=1, min_score=0)]
    for seed in range(15):
        # Rows of one day have one account here, so that no pairs can be swapped.
        source, target = (side.with_columns(account=col("date").dt.day() % 2) for side in crowded_books(seed, rows=60))
        plain = recon.reconcile(Feed(source, keep="account"), Feed(target, keep="account"), rules=rules).matches
        expected = plain.filter(col("account").n_unique().over("match_id") > 1).select("side", "id", "match_id")
        found = recon.reconcile(source, target, rules=rules, compare="account").exceptions
        found = found.filter(type="field_mismatch").select("side", "id", match_id="case_id")
        assert_frame_equal(found.collect(), expected.collect())


def test_by_takes_a_name_for_each_side():
    result = recon.reconcile(ORDERS, SETTLED, by=MERCHANT)
    assert set(matches(result)) == {"s1+t1", "s2+t2"}
    assert exceptions(result, "merchant") == {"s3": "south", "s4": "north", "s5": "south", "t3": "north", "t4": "north"}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("status = 'paid'", {"s1+t1"}),
        (col("amount") > 10, {"s2+t2", "s3+t3"}),
        (col("merchant") == "south", {"s3+t3"}),  # Only the source has this column.
        ({"target": "date > DATE '2026-03-01'"}, {"s2+t2"}),
    ],
)
def test_where_limits_the_rows_that_a_rule_sees(where, expected, tmp_path):
    ORDERS.write_csv(tmp_path / "orders.csv")
    result = recon.reconcile(tmp_path / "orders.csv", SETTLED, rules=[Pair(days=1, where=where)])
    assert set(matches(result)) == expected
    assert recon.explain(result, "s1").accounts


@pytest.mark.parametrize(
    ("kind", "options"),
    [(Pair, {"days": 2}), (Pair, {"on": "reference"}), (Group, {}), (Reversal, {}), (Subset, {"on": recon.Key()})],
)
def test_a_rule_with_where_matches_what_it_would_among_those_rows_alone(kind, options, thresholds):
    def legs(result):
        rows = result.matches.select("match_id", "side", "id").collect().rows()
        return {frozenset(leg[1:] for leg in it) for it in reference.grouped(rows, lambda leg: leg[0]).values()}

    for seed in range(8):
        books, where = crowded_books(seed, rows=60), col("account") == "a"
        alone = recon.reconcile(*(side.filter(where) for side in books), rules=[kind(**options)])
        assert legs(recon.reconcile(*books, rules=[kind(where=where, **options)])) == legs(alone)


RATE = col("plan").replace_strict({"basic": 2.9, "large": 1.45}, default=None)
CHARGES = ledger(
    *("s1 A 100 0", "s2 B 10 0", "s3 C -100 0", "s4 D 100 0", "s5 E 100 0"),
    plan=["basic", "large", "basic", "basic", "unknown"],
)
NET = ledger("t1 A 96.80 0", "t2 B 9.55 0", "t3 C -100 0", "t4 D 96 0", "t5 E 100 0")
IS_CHARGE = col("amount") > 0


@pytest.mark.parametrize(
    "fee",
    [
        pl.when(IS_CHARGE).then(col("amount") * RATE / 100 + 0.30).otherwise(0),
        Fee(percent=RATE * IS_CHARGE, fixed=pl.when(IS_CHARGE).then(0.30).otherwise(0)),
    ],
)
def test_a_fee_follows_a_table_of_rates_and_an_overcharge_is_a_case(fee, tmp_path):
    result = recon.reconcile(CHARGES, NET, rules=[Pair(fee=fee)])
    assert set(matches(result)) == {"s1+t1", "s2+t2", "s3+t3"}  # 1.45% of 10 is 0.145, which is rounded up.
    assert exceptions(result, "overcharge") == {"s4": Decimal("0.80"), "t4": None, "s5": None, "t5": None}
    assert result.matches.select(pl.sum("difference")).collect().item() == Decimal("-3.65")
    result.write_parquet(tmp_path)
    assert "0.80" in str(recon.explain(tmp_path, "D"))


def test_an_expression_gives_the_same_fees_as_numbers_do():
    amounts = [Decimal(cents) / 100 for cents in range(-500, 3000)]
    source = ledger(*(f"s{n} K{n} {it} 0" for n, it in enumerate(amounts)))
    fees = [(abs(it) * Decimal("0.0145")).quantize(Decimal("0.01"), "ROUND_HALF_UP") for it in amounts]
    target = ledger(*(f"t{n} K{n} {it - fees[n]} 0" for n, it in enumerate(amounts)))
    size = col("amount").abs()
    for fee in (
        Fee(1.45),
        Fee(pl.lit(1.45)),
        size * 0.0145,
        size * Decimal("0.0145"),
        pl.sql_expr("abs(amount) * 0.0145"),
    ):
        assert not exceptions(recon.reconcile(source, target, rules=[Pair(fee=fee)]))


def test_a_payout_is_net_of_each_rows_fee():
    source = ledger("s1 P 100 0", "s2 P -20 0", "s3 Q 50 0", "s4 Q 50 0")
    rule = Group(fee=pl.when(IS_CHARGE).then(1).otherwise(0))
    result = recon.reconcile(source, ledger("t1 P 79 1", "t2 Q 95 1"), rules=[rule])
    assert set(matches(result)) == {"s1+s2+t1"}
    assert exceptions(result, "overcharge") == {"s3": 3, "s4": None, "t2": None}


def test_a_new_rate_makes_another_rule():
    def table(rate):
        return rules_to_tables([Pair(fee=col("plan").replace_strict({"a": 1.0, "b": 2.0, "c": rate}))])

    assert table(3.0) == table(3.0) != table(4.0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"compare": "merchant"}, "target has no column 'merchant'"),
        ({"compare": [{"source": "merchant"}]}, "compare needs the key 'target'"),
        ({"compare": [3]}, "compare must be a list of names"),
        ({"rules": [Pair(where="sttaus = 'paid'")]}, "Neither side has .* 'sttaus'"),
        ({"rules": [Pair(where={"target": "merchant = 'north'"})]}, "target has no column 'merchant'"),
        ({"rules": [Pair(where="status")]}, "true or false"),
        ({"rules": [Pair(where=col("amount") > col("amount").mean())]}, "looks at other rows"),
        ({"rules": [Pair(fee=col("date"))]}, "fee must give a number"),
        ({"rules": [Pair(fee=col("status") * 2)]}, "fee cannot be worked out for the source"),
    ],
)
def test_bad_options_are_refused_before_a_row_is_read(options, words):
    with pytest.raises(recon.ReconError, match=words):
        recon.reconcile(ORDERS, SETTLED, **options)


def test_a_kept_column_cannot_take_the_name_of_one_of_the_tables():
    with pytest.raises(recon.ReconError, match="keep cannot use a column named 'note'"):
        recon.reconcile(Feed(ORDERS.with_columns(note=1), keep=["note"]), SETTLED)


@pytest.mark.parametrize("keep_unused_columns", [True, False])
def test_a_result_that_is_fed_into_another_run_keeps_its_tags(keep_unused_columns):
    rows = ledger("p A 10 0")
    for other in ("x Z 1 0", "y A 10 0", "z A 11 0"):
        rows = recon.reconcile(ledger(other), rows, keep_unused_columns=keep_unused_columns).target
    outcomes = rows.select("recon_outcome_1", "recon_outcome_2", "recon_outcome").collect().row(0)
    assert outcomes == ("missing_in_source", "exact", "amount_mismatch")


def test_a_job_file_takes_them_all(tmp_path):
    ORDERS.write_csv(tmp_path / "orders.csv")
    SETTLED.with_columns(col("amount") - 1).write_csv(tmp_path / "settled.csv")
    (tmp_path / "job.toml").write_text("""
        by = [{ source = "merchant", target = "Merchant Account" }]
        compare = ["status"]
        source = { path = "orders.csv", keep = ["status"] }
        target = { path = "settled.csv" }
        output = { path = "out" }
        [[rules]]
        kind = "pair"
        days = 1
        where = "amount < 25"
        fee = { sql = "CASE WHEN amount > 0 THEN 1 ELSE 0 END" }
    """)
    assert "field_mismatch" in command("run", tmp_path / "job.toml").stdout
    assert pl.read_parquet(tmp_path / "out" / "matches.parquet")["id", "status"].rows() == [
        ("s1", "paid"),
        ("t1", None),
    ]


def test_rules_without_a_key_heed_them_too():
    names = ["Alder Mills 4711", "Birch Freight 5822", "Cedar Foods 6933"]
    source = ledger("s1 _ 101 0", "s2 _ 202 0", "s3 _ 303 0", description=names, cost=[1, 2, 3], shop=["x", "x", "y"])
    target = ledger("t1 _ 100 1", "t2 _ 200 1", "t3 _ 300 1", description=names, shop=["x"] * 3)
    rule = Similar(fee=col("cost"), where={"source": "cost > 1"}, min_score=0.5)
    result = recon.reconcile(source, target, rules=[rule], compare="shop")
    assert set(matches(result)) == {"s2+t2"}
    assert (exceptions(result)["s1"], exceptions(result)["s3"]) == ("missing_in_target", "field_mismatch")


@pytest.mark.parametrize(
    ("ours", "theirs", "agree"),
    [
        (7.0, "7", True),
        (70, "070.00", True),
        (Decimal("7.50"), "7.5", True),
        (0.1 + 0.2, 0.3, True),
        (-0.0, "0", True),
        (1e16, "10000000000000000", True),
        (float("nan"), None, True),
        (True, "TRUE", True),
        (True, 1, True),
        (7, "70", False),
        (7, "seven", False),
        (0, "", False),
        (2**53 + 1, float(2**53), False),
        ("7", "007", False),
    ],
)
def test_values_of_different_types_are_compared_by_what_they_say(ours, theirs, agree):
    result = recon.reconcile(ledger("s A 10 0", shop=[ours]), ledger("t A 10 0", shop=[theirs]), compare="shop")
    assert set(exceptions(result).values()) == (set() if agree else {"field_mismatch"})


@pytest.mark.parametrize("option", ["by", "compare"])
def test_timestamps_with_and_without_a_zone_are_refused(option):
    source = ledger("s A 10 0").with_columns(at=pl.datetime(2026, 1, 1, time_zone="UTC"))
    with pytest.raises(recon.ReconError, match=r"The column 'at' holds Datetime.* Give both one type"):
        recon.reconcile(source, source.with_columns(at=pl.datetime(2026, 1, 1)), **{option: "at"}).matches.collect()


def daily(letter, days, shops):
    return ledger(*(f"{letter}{number} A 10 {day}" for number, day in enumerate(days)), shop=list(shops))


def test_a_series_gives_way_to_rows_that_agree():
    result = recon.reconcile(daily("s", range(6), "abcdef"), daily("t", range(1, 7), "bcdefg"), compare="shop")
    assert matches(result) == {f"s{number + 1}+t{number}": "exact" for number in range(5)}


def test_a_series_stays_in_step_past_a_row_that_differs():
    result = recon.reconcile(daily("s", range(8), "aaaxaaaa"), daily("t", range(2, 10), "a" * 8), compare="shop")
    assert matches(result) == {f"s{number}+t{number}": "series" for number in range(8) if number != 3}
    assert exceptions(result) == {"s3": "field_mismatch", "t3": "field_mismatch"}


@pytest.mark.parametrize(
    "rules",
    [None, [Pair(days=2, order="oldest")], [Pair(days=(2, 2), on="reference", tolerance=1)]],
)
def test_equal_payments_of_one_day_are_not_paired_crosswise(rules):
    days = [0, 0, 1, 1, 2, 2, 3, 3]
    source, target = daily("s", days, "abababab"), daily("t", [day + 2 for day in days], "babababx")
    for order in (1, -1):
        result = recon.reconcile(source[::order], target[::order], compare="shop", rules=rules)
        assert set(matches(result)) == {"s0+t1", "s1+t0", "s2+t3", "s3+t2", "s4+t5", "s5+t4", "s7+t6"}
        assert exceptions(result) == {"s6": "field_mismatch", "t7": "field_mismatch"}


def test_as_many_equal_payments_agree_as_can(thresholds):
    rules = [Pair(days=2, order="oldest")]
    for seed in range(15):
        books = crowded_books(seed, rows=60)
        plain = recon.reconcile(*(Feed(side, keep="account") for side in books), rules=rules).matches.collect()
        pairs = plain.filter(side="source").join(plain.filter(side="target"), on="match_id")
        pairs = pairs.with_columns(col("reference").str.to_uppercase().str.replace_all(r"[\s/-]", ""))
        alike = ["reference", "currency", "amount", "date", "date_right"]
        ours, theirs = (Counter(pairs.select(*alike, account).rows()) for account in ("account", "account_right"))
        result = recon.reconcile(*books, rules=rules, compare="account")
        assert len(matches(result)) == (ours & theirs).total()
        assert list(exceptions(result).values()).count("field_mismatch") == 2 * (ours - theirs).total()


@pytest.mark.parametrize("columns", [col("^sta.*$"), col("status", "merchant"), pl.selectors.string(), pl.nth(0)])
def test_a_condition_on_columns_that_it_does_not_name_is_refused(columns):
    with pytest.raises(recon.ReconError, match="where must name each column on its own"):
        Pair(where=pl.all_horizontal(columns.is_not_null()))


def test_explain_finds_a_row_by_a_kept_status():
    result = recon.reconcile(Feed(ledger("s A 5 0", status=["cancelled"]), keep="status"), ledger("t B 6 0"))
    assert recon.explain(result, "cancelled").accounts[0].rows["id"].to_list() == ["s"]
