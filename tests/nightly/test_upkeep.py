"""What a run leaves behind, and what the next one reads, grow with the night and not with the store."""

import random
import sqlite3
from contextlib import closing

import polars as pl
from polars.testing import assert_frame_equal

import recon
from recon import tuning
from recon.store.storage.past_facts import read_facts, replace_facts, to_bytes
from tests.ledgers import ledger
from tests.nightly.nights import day, night
from tests.tiny import make_thresholds_tiny


def test_a_large_load_leaves_the_next_night_nothing_to_rewrite(tmp_path, monkeypatch):
    make_thresholds_tiny(monkeypatch)
    monkeypatch.setattr(tuning, "INDEX_FILE_ROWS", 256)
    night(store := recon.Store(tmp_path), 10, [f"s{number} R{number} 10 0" for number in range(64)])
    loaded = store.tables().state.tables["source", "open"]
    assert (len(loaded.segments), len(loaded.index_files)) == (4, 3)
    assert night(store, 11, ["s7 R7 10 0"]).rows_redelivered == 1
    assert store.tables().state.tables["source", "open"] == loaded


def test_only_the_last_runs_rows_are_diagnosed_where_the_last_days_have_left_many(tmp_path, monkeypatch):
    store = recon.Store(tmp_path)
    for number in (0, 10, 20):
        store.add(ledger(*(f"s{number}-{n} R{number}-{n} 1 {number}" for n in range(6))), as_of=day(30))
    for limit, count in ((18, 18), (12, 12), (11, 6), (1, 6)):
        monkeypatch.setattr(tuning, "DIAGNOSE_ALL_OPEN_UP_TO_ROWS", limit)
        assert [finding["count"] for finding in recon.diagnose(store)] == [count]


def test_the_facts_of_every_commit_come_back_from_their_patches(monkeypatch):
    monkeypatch.setattr(tuning, "PATCH_CHAIN_COMMITS", 5)
    monkeypatch.setattr(tuning, "PATCH_FROM_BYTES", 1)
    rng, frames = random.Random(0), {}
    lines = [(rng.choice([None, "EUR"]), rng.getrandbits(60)) for _ in range(1000)] + [(None, None)] * 2
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE facts (name, value)")
        db.execute("CREATE TABLE past_facts (name, until, value)")
        for commit in range(1, 15):
            lines.pop(rng.randrange(len(lines)))
            lines.insert(rng.randrange(len(lines)), rng.choice([*lines[:2], ("USD", commit)]))
            schema = {"currency": pl.Categorical, "amount" if commit < 12 else "sum": pl.Decimal(38, 0)}
            frames[commit] = {} if commit == 7 else {"totals": pl.DataFrame(lines, schema, orient="row")}
            replace_facts(db, {name: to_bytes(it) for name, it in frames[commit].items()}, commit)
        for commit, expected in frames.items():
            facts = read_facts(db, commit)
            assert facts.keys() == expected.keys()
            for name, frame in expected.items():
                assert_frame_equal(pl.read_parquet(facts[name]), frame)
        whole = db.execute("SELECT until FROM past_facts WHERE length(value) > 4000").fetchall()
    assert whole == [(5,), (7,), (10,), (12,)]


def test_the_past_of_many_accounts_grows_by_those_that_have_moved(tmp_path):
    rng, store, summaries = random.Random(0), recon.Store(tmp_path), []
    for number, accounts in enumerate([5000, 20, 20]):
        ids = [f"{number}-{account}" for account in range(accounts)]
        amounts = [rng.randrange(10**7) for _ in ids]
        rows = pl.DataFrame({"id": ids, "reference": ids, "amount": amounts}).with_row_index("account")
        store.add(*[rows.with_columns(date=day(0))] * 2, by="account", as_of=day(number))
        summaries.append(store.summary.collect())
    for run, summary in enumerate(summaries, 1):
        assert_frame_equal(store.at(run=run).summary.collect(), summary)
    sizes = [
        store.tables().state.catalogue.query(f"SELECT sum(length(value)) FROM {it}")[0][0]
        for it in ("past_facts", "facts")
    ]
    assert sizes[0] < sizes[1] / 2
