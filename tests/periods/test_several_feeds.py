"""A side that is several bank accounts, whose files have different layouts."""

import dataclasses

import polars as pl
import pytest

import recon
from tests.ledgers import ledger, matches
from tests.periods.books import figures

BOOKS = ledger("L1 A 100 1", "L2 B -40 2", "L3 A 100 1", "L4 C 7 3", account=["Main", "Main", "Card", "Card"])


@pytest.fixture
def bank(tmp_path):
    (tmp_path / "main.csv").write_text(
        "id,date,reference,amount,currency,balance\n1,2026-03-02,A,100,EUR,1100\n2,2026-03-03,B,-40,EUR,1060\n"
    )
    (tmp_path / "card.csv").write_text(
        "Tag;Beleg;Soll;Haben;Text\n04.03.2026;C;;7,00;Zins\n05.03.2026;F;2,50;;Entgelt\n05.03.2026;F;2,50;;Entgelt\n"
        "06.03.2026;G;viel;;Kaputt\n"
    )
    columns = {"date": "Tag", "reference": "Beleg", "debit": "Soll", "credit": "Haben", "description": "Text"}
    return [
        recon.Feed(tmp_path / "main.csv", scope={"account": "Main"}),
        recon.Feed(
            tmp_path / "card.csv", scope={"account": "Card"}, currency_code="EUR", opening_balance=20, **columns
        ),
    ]


def assert_statement(what):
    assert figures(what, account="Main") == {"target_balance": 1060, "source_balance": 60, "unexplained": 1000}
    assert figures(what, account="Card") == {
        "target_balance": 22,
        "in_transit": 100,
        "source_balance": 107,
        "unbooked": -5,
        "unexplained": 20,
    }


@pytest.mark.parametrize("memory_limit", [None, "2MB"])
def test_a_one_off_run(bank, memory_limit, thresholds):
    result = recon.reconcile(BOOKS, bank, by="account", memory_limit=memory_limit)
    assert set(matches(result)) == {"1+L1", "2+L2", "2+L4"}
    assert result.rejected.select("row", "account", "value").collect().rows() == [(5, "Card", "viel")]
    tagged = result.target.select("reference", "Beleg", "recon_outcome").collect()
    assert tagged.rows()[1:3] == [("B", None, "exact"), (None, "C", "exact")]
    assert_statement(result)


def test_a_store_takes_each_account_when_it_comes(bank, tmp_path):
    store = recon.Store(tmp_path / "state")
    store.add(BOOKS, bank[1:], by="account", as_of="2026-03-09")
    store.add(None, bank[:1], by="account", as_of="2026-03-10")
    assert_statement(store)
    (tmp_path / "card.csv").write_text((tmp_path / "card.csv").read_text() + "07.04.2026;H;1,00;;Porto\n")
    record = store.add(None, bank, by="account", as_of="2026-04-08")
    assert (record.rows_new, record.rows_withdrawn, store.verify()) == (1, 0, [])
    assert "2026-03-04 7.0000 EUR C Zins+L4" in matches(store)
    assert_statement(store)
    (tmp_path / "main.csv").write_text((tmp_path / "main.csv").read_text() + "3,2026-04-02,I,1,EUR,1061\n")
    with pytest.raises(recon.ReconError, match="'sign of Main' set to 1"):
        store.add(None, [dataclasses.replace(bank[0], sign=-1), bank[1]], by="account")


def test_what_a_list_of_feeds_refuses(bank):
    for feeds, message in [
        (lambda: [bank[0], bank[0]], "would both read"),
        (lambda: [bank[0], "card.csv"], "must be a Feed of files"),
        (lambda: [bank[0], recon.Feed(pl.LazyFrame())], "must be a Feed of files"),
        (lambda: [bank[0], dataclasses.replace(bank[1], normalize=False)], "must agree in normalize"),
        (lambda: [bank[0], dataclasses.replace(bank[1], currency_code=None)], "has no currency"),
        (lambda: [dataclasses.replace(bank[0], replaces="all")], "would withdraw the others"),
        (lambda: [dataclasses.replace(bank[0], scope={"entity": "X"})], "must be a column of by"),
        (lambda: recon.Feed(bank, sign=-1), "sign belongs on each feed"),
    ]:
        with pytest.raises(recon.ReconError, match=message):
            recon.reconcile(BOOKS, feeds(), by="account")
