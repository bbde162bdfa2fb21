"""The reconciliation statement, of one-off runs, output folders and stores."""

import random
from collections import Counter, defaultdict
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon.results.balances import FIGURES
from tests.ledgers import exceptions, ledger
from tests.nightly.nights import day, night
from tests.periods.books import APRIL, MARCH, entries, figures

RULES = [recon.Pair(days=3, name="pair"), recon.Pair(days=3, tolerance=2, name="near", account="Rounding")]
BOOKS = ("L1 A 100 1", "L2 B 50 30", "L3 C -30 29", "L4 D 80 5", "L5 E 7 35")
BANK = ("B1 A 100 2", "B2 B 50 32", "B4 D 79 5", "B5 E 7 35", "B6 FEE -4 30")
IN_MARCH = {
    "target_balance": 1175,
    "in_transit": 50,
    "outstanding": -30,
    "source_balance": 1200,
    "unbooked": -4,
    "absorbed": -1,
}


def feeds(books_opening=1000):
    return recon.Feed(ledger(*BOOKS), opening_balance=books_opening), recon.Feed(ledger(*BANK), opening_balance=1000)


def test_a_result_its_output_and_a_store_give_one_statement(tmp_path, thresholds):
    result, store = recon.reconcile(*feeds(), rules=RULES), recon.Store(tmp_path / "store")
    result.write_parquet(tmp_path / "out")
    store.add(*feeds(), rules=RULES, as_of=APRIL)
    for what in (result, tmp_path / "out", store):
        assert figures(what) == IN_MARCH
        assert "in_transit" not in figures(what, APRIL)
        assert figures(what, None) == figures(what, APRIL)
        assert figures(what, "2026-02-28") == {"target_balance": 1000, "source_balance": 1000}
        assert entries(what) == [("Rounding", 1), ("bank", -1)]


def test_opening_balances_that_differ_are_unexplained():
    assert figures(recon.reconcile(*feeds(990), rules=RULES))["unexplained"] == 10


@pytest.mark.parametrize("accounts", [["Main", "Payroll"], [1010, 1020], [day(1), day(2)]])
def test_accounts_are_never_netted(accounts, tmp_path):
    books = ledger("L1 A 100 1", "L2 B -100 1", account=accounts)
    openings = [{"account": accounts[0], "amount": 5}, {"account": accounts[1], "currency": "EUR", "amount": -5}]
    bank = ledger("B1 A 100 1", account=accounts[1:])
    result = recon.reconcile(recon.Feed(books, opening_balance=openings), bank, by="account")
    assert figures(result, account=accounts[0]) == {"source_balance": 105, "in_transit": 100, "unexplained": -5}
    assert figures(result, account=accounts[1]) == {
        "target_balance": 100,
        "outstanding": -100,
        "source_balance": -105,
        "unbooked": 100,
        "unexplained": 5,
    }
    store = recon.Store(tmp_path)
    store.add(recon.Feed(books, opening_balance=openings), bank.clear(), by="account")
    store.add(books, bank, by="account")  # The opening balances need not be given again.
    store.close(MARCH)
    assert_frame_equal(recon.balances(store, MARCH), recon.balances(result, MARCH))


def test_a_balance_that_fits_several_accounts_is_given_to_none():
    rows = ledger("1 A 1 1", "2 B 2 1 USD")
    result = recon.reconcile(recon.Feed(rows, opening_balance=9), rows)
    assert recon.balances(result).select("currency", "unexplained").collect().rows() == [
        (None, -9),
        ("EUR", 0),
        ("USD", 0),
    ]


def test_the_banks_own_balance_counts_where_a_statement_is_missing(tmp_path):
    header = "date,reference,amount,currency,balance\n"
    (tmp_path / "1.csv").write_text(header + "2026-03-02,A,100,EUR,1100\n2026-03-03,B,10,EUR,1110\n")
    (tmp_path / "3.csv").write_text(header + "2026-03-20,C,5,EUR,1615\n2026-03-21,D,1,EUR,1616\n")
    (tmp_path / "4.csv").write_text(header + "2026-03-31,E,2,EUR,1618\n2026-04-02,F,3,EUR,1621\n")
    books = ledger("1 A 100 1", "2 B 10 2", "3 C 5 19", "4 D 1 20", "5 E 2 30")
    result = recon.reconcile(recon.Feed(books, opening_balance=1000), tmp_path / "*.csv")
    result.write_parquet(tmp_path / "out")
    for what in (result, tmp_path / "out"):
        assert figures(what) == {"target_balance": 1618, "source_balance": 1118, "unexplained": 500}
    assert figures(result, "2026-03-10") == {"target_balance": 1110, "source_balance": 1110}


def test_an_accepted_case_clears_only_if_it_balances(tmp_path):
    store = recon.Store(tmp_path)
    night(store, 40, ["L1 A 100 1", "L2 B 9 1"], ["B1 A 100 20"])
    for case_id in set(exceptions(store, "case_id").values()):
        store.accept(case_id, why="Known")
    assert figures(store) == {"target_balance": 100, "source_balance": 109, "in_transit": 9}
    assert figures(store, "2026-03-10") == {"source_balance": 109, "in_transit": 109}


def test_sides_without_rows_or_currencies():
    empty = ledger().drop("currency")
    assert recon.balances(recon.reconcile(empty, empty)).collect().columns == ["currency", *FIGURES]
    assert recon.journal(recon.reconcile(empty, empty)).collect().is_empty()
    result = recon.reconcile(recon.Feed(empty, opening_balance=3), ledger("1 A 4 1").drop("currency"))
    assert figures(result) == {"target_balance": 4, "source_balance": 3, "unbooked": 4, "unexplained": -3}
    with pytest.raises(recon.ReconError, match="through must be a date"):
        recon.balances(result, through="March")


def state_by_hand(store, through):
    """The statement in plain Python, from every row."""
    groups, lines = defaultdict(list), defaultdict(Counter)
    for row in pl.concat([store.matches, store.exceptions], how="diagonal").collect().to_dicts():
        groups[row["match_id"], row["case_id"], row["status"] in ("open", "pending")].append(row)
    for (_, _, is_undecided), rows in groups.items():
        counted, net = [row for row in rows if row["date"] <= through], Counter()
        for row in counted:
            net[row["currency"]] += row["amount"] if row["side"] == "target" else -row["amount"]
        is_done = len(counted) == len(rows) and rows[0]["status"] != "accepted"
        has_cleared = not is_undecided and (is_done or not any(net.values()))
        for row in counted:
            line, amount = lines[row["account"], row["currency"]], row["amount"]
            line[f"{row['side']}_balance"] += amount
            if has_cleared:
                line["absorbed"] += amount if row["side"] == "target" else -amount
            else:
                line["unbooked" if row["side"] == "target" else "in_transit" if amount >= 0 else "outstanding"] += (
                    amount
                )
    return {(*label, name): value for label, line in lines.items() for name, value in line.items() if value}


@pytest.mark.parametrize("seed", range(2))
def test_random_books_agree_with_plain_python(seed, tmp_path):
    chance, store = random.Random(seed), recon.Store(tmp_path)
    rules = [*recon.DEFAULT_RULES, recon.Pair(days=5, tolerance=1), recon.Reversal(days=5)]

    def rows(prefix, first_day):
        lines = [
            f"{prefix}{first_day}-{n} K{chance.randrange(14)} {chance.choice([-3, -2, 1, 2, 3, 5])} "
            f"{first_day + chance.randrange(8)} {chance.choice(['EUR', 'EUR', 'EUR', 'USD'])}"
            for n in range(50)
        ]
        return ledger(*lines, account=[chance.choice("ab") for _ in lines])

    for first_day in (0, 5):
        night(store, first_day + 8, rows("L", first_day), rows("B", first_day), rules=rules, by="account")
        cases = sorted(set(store.exceptions.filter(pl.col("status") == "open").collect()["case_id"]))
        chosen = zip(chance.sample(cases, 8), ["write_off", "accept"] * 4, strict=True)
        store.decide([recon.Decision(action=action, case_id=it, why="Seen", run=9) for it, action in chosen])
    for through in map(day, (3, 6, 9, 20)):
        lines = recon.balances(store, through).collect().to_dicts()
        found = {(it["account"], it["currency"], name): it[name] for it in lines for name in FIGURES if it[name]}
        assert found == state_by_hand(store, through)
        on_bank = recon.journal(store, through, bank_account="Bank").filter(account="Bank").collect()
        for line in lines:
            own = on_bank.filter(scope=line["account"], currency=line["currency"])
            assert Decimal(own["amount"].sum()) == line["absorbed"]
