"""The forms in which rules take their options, and the names under which stores keep them."""

import dataclasses
import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import recon
from recon import Calendar, Fee, Group, Key, Pair, Reversal, Series, Similar, Subset
from recon.matching.presets import RULE_KINDS, rules_from, rules_from_tables, rules_to_tables, rules_without_rates
from tests.ledgers import ledger, matches

EVERY_RULE = {"name": None, "days": 0, "calendar": None, "on": None, "link": False, "where": None, "account": None}
AMOUNTS = {"tolerance": None, "percent": None, "fee": None, "rates": None}
RATES = [{"base": "EUR", "quote": "USD", "rate": "2", "date": "2026-03-01"}]


def defaults(kind):
    return {field.name: field.default for field in dataclasses.fields(kind)}


def test_stored_kinds_option_names_and_defaults_never_change():
    """A store keeps only the options that differ from their defaults, so it depends on those as well."""
    assert {kind: defaults(rule) for kind, rule in RULE_KINDS.items()} == {
        "pair": EVERY_RULE | AMOUNTS | {"order": "nearest"},
        "series": EVERY_RULE | {"days": 3},
        "group": EVERY_RULE | AMOUNTS | {"days": 3, "many_to_many": False},
        "reversal": EVERY_RULE | {"days": 30, "side": "both"},
        "similar": EVERY_RULE | AMOUNTS | {"days": 7, "shared": "nothing", "min_score": 0.8},
        "similar_group": EVERY_RULE | AMOUNTS | {"days": 7, "shared": "nothing", "min_score": 0.8},
        "subset": EVERY_RULE | {"days": 7, "shared": "nothing", "min_score": 0, "size": 5},
    }
    assert [*RULE_KINDS.values()] == [Pair, Series, Group, Reversal, Similar, recon.SimilarGroup, Subset]


def test_the_stored_form_of_every_kind_of_value():
    on = [Key("a", "b", source_pattern="x", target_pattern="y"), "shop"]
    calendar = Calendar([date(2026, 3, 9)], ["Fri"])
    rule = Pair(days=(0, 2), calendar=calendar, on=on, tolerance=0.1, fee=Fee(2.9, Decimal("0.30")), rates=RATES)
    table = {
        "kind": "pair",
        "days": [0, 2],
        "calendar": {"holidays": ["2026-03-09"], "weekend": ["Fri"]},
        "on": [{"source": "a", "target": "b", "source_pattern": "x", "target_pattern": "y", "normalize": True}, "shop"],
        "tolerance": "0.1",
        "fee": {"percent": "2.9", "fixed": "0.30", "digits": 2},
        "rates": RATES,
    }
    assert rules_to_tables([rule]) == [table]
    assert rules_without_rates([rule, Reversal()]) == [table | {"rates": []}, {"kind": "reversal"}]
    assert (rule.rate_rows, Pair().rate_rows, Reversal().rate_rows) == (RATES, [], [])
    assert rule.columns("source").keys() == {"on:a|b", "on:shop|shop"}


def test_a_subclass_is_stored_as_the_kind_it_extends():
    class CardPair(Pair):
        pass

    assert rules_to_tables(rules_from([CardPair(days=2)])) == [{"kind": "pair", "name": "pair_1", "days": 2}]


@pytest.mark.parametrize(
    ("with_numpy", "plain"),
    [
        (lambda: Pair(days=np.int64(3), link=np.True_), Pair(days=3, link=True)),
        (lambda: Pair(days=(np.int32(0), np.int64(2))), Pair(days=(0, 2))),
        (lambda: Pair(tolerance=(np.int64(-2), np.float64(0.1))), Pair(tolerance=(-2, 0.1))),
        (lambda: Pair(fee=Fee(np.float64(2.9), digits=np.int8(1))), Pair(fee=Fee(2.9, digits=1))),
        (lambda: Pair(fee={"fixed": np.int64(1), "digits": np.int64(1)}), Pair(fee={"fixed": 1, "digits": 1})),
        (lambda: Pair(calendar=[np.datetime64("2026-03-09")]), Pair(calendar=[date(2026, 3, 9)])),
        (lambda: Subset(size=np.uint8(3), min_score=np.float64(0.9)), Subset(size=3, min_score=0.9)),
    ],
)
def test_numpys_numbers_are_taken_as_pythons(with_numpy, plain):
    assert json.dumps(rules_to_tables([with_numpy()])) == json.dumps(rules_to_tables([plain]))


MONDAY = datetime(2026, 3, 9)


@pytest.mark.parametrize(
    "options",
    [
        *({"days": days} for days in (np.int64(4), (0, 4), [4, 4], "any")),
        *({"days": 1, "calendar": it} for it in ([MONDAY], {MONDAY}, (MONDAY.date(), "US"), {"holidays": [MONDAY]})),
        *({"on": on} for on in ("currency", ("currency", Key()), {"source": "currency", "target": "currency"})),
        *({"tolerance": it} for it in (1, 0.5, "0.5", Decimal("0.5"), [0, 1], ("-1", Decimal(1)))),
        *({"fee": fee, "tolerance": 1} for fee in (Fee("1", Decimal("0.1"), 0), {"percent": 1})),
        *({"rates": rates} for rates in (RATES, tuple(RATES), [])),
    ],
    ids=str,
)
def test_each_form_of_an_option_runs_and_can_be_read_back(options):
    rule = Pair(**{"days": 4} | options)
    (stored,) = rules_from_tables(json.loads(json.dumps(rules_to_tables([rule]))))
    for each in (rule, stored):
        assert matches(recon.reconcile(ledger("s A 10 5"), ledger("t A 10 9"), rules=[each])) == {"s+t": "pair_1"}


def test_rates_may_be_a_lazy_frame():
    assert Pair(rates=pl.LazyFrame(RATES)).rate_rows == RATES


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Fee(digits=19), "digits must be from 0 to 18, not 19."),
        (lambda: Fee(digits=True), "digits must be a whole number, not True."),
        (lambda: Subset(size=9), "size must be from 2 to 8, not 9. For larger sets, use a Group."),
        (lambda: Similar(min_score=2), "min_score must be from 0 to 1, not 2."),
        (lambda: Calendar([5]), "holidays must be text or a list of (a date or text), not [5]."),
    ],
)
def test_an_option_out_of_range_says_what_is_allowed(make, message):
    with pytest.raises(recon.ReconError) as raised:
        make()
    assert str(raised.value) == message
