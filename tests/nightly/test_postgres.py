"""Feeds from a real PostgreSQL server, read by a user who may only SELECT."""

import json
import os
import random
import re
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import date
from decimal import Decimal
from itertools import count

import polars as pl
import pytest

import recon
from recon import Feed, ReconError
from recon.connectors import postgres_changes
from recon.connectors.postgres import Postgres
from tests.ledgers import ROOT, command, exceptions, ledger, matches
from tests.nightly.nights import counts
from tests.nightly.server import postgres_server, programs, session

pytestmark = pytest.mark.skipif(programs() is None, reason="PostgreSQL's initdb is not installed")

PASSWORD = "hunter-2-secret"
ENTRIES = """
    CREATE TABLE entries (
        id text PRIMARY KEY, reference text, amount numeric, date date DEFAULT '2026-03-01',
        updated_at timestamptz DEFAULT now(), serial bigserial, written_by xid8 DEFAULT pg_current_xact_id()
    )"""
_databases = count()


@pytest.fixture(scope="module")
def server():
    with postgres_server("fsync=off", "max_prepared_transactions=2") as address:
        with session(f"postgresql://postgres@{address}/postgres") as execute:
            execute(f"CREATE USER reader PASSWORD '{PASSWORD}'")
        yield address


@pytest.fixture
def database(server, monkeypatch):
    monkeypatch.setattr(postgres_changes, "_WAIT_FOR_OPEN_S", 0.05)
    name = f"books{next(_databases)}"
    with session(f"postgresql://postgres@{server}/postgres") as execute:
        execute(f"CREATE DATABASE {name}")
    with session(owner := f"postgresql://postgres@{server}/{name}") as execute:
        execute("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader", ENTRIES)
        execute("CREATE VIEW shown AS SELECT * FROM entries")
        execute.owner, execute.uri = owner, f"postgresql://reader:{PASSWORD}@{server}/{name}"
        yield execute


def insert(id, amount=10):
    return f"INSERT INTO entries (id, reference, amount) VALUES ('{id}', '{id}', {amount})"


WAYS = {
    "table": {"table": "entries", "watermark": "updated_at"},
    "table without a watermark": {"table": "public.entries"},
    "transaction id": {"query": "SELECT * FROM entries", "watermark": "written_by"},
    "query": {"query": "SELECT * FROM entries WHERE amount > 0; ", "watermark": "updated_at"},
    "view": {"table": "shown", "watermark": "serial"},
}


@pytest.mark.parametrize("way", WAYS)
def test_a_transaction_that_commits_late_loses_no_row(database, store, way):
    def run():
        return store.add(Postgres(database.uri, **WAYS[way]), as_of="2026-03-01")

    database(insert("old"), insert("older"))
    run()
    with session(database.owner) as slow:
        slow("BEGIN", insert("late"), "SAVEPOINT inner_one", insert("nested"))
        for id in ("a", "b"):  # Stamped later, but committed sooner; and the slow one outlasts two runs.
            database(insert(id))
            assert run().rows_new == 1
        slow("COMMIT")
    assert run().rows_new == 2
    assert set(exceptions(store)) == {"old", "older", "late", "nested", "a", "b"}
    # Once nothing is open, the database sends no more than the rows that tie.
    database(insert("c"))
    run()
    assert run().rows_read <= 1


@pytest.mark.parametrize("way", ["table", "query"])
@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_transaction_that_is_open_during_the_first_run_loses_no_row(database, store, way, is_prepared):
    with session(database.owner) as slow:
        # It has taken its time stamp, but has no transaction id until it writes.
        slow("BEGIN", *([insert("late"), "PREPARE TRANSACTION 'p'"] if is_prepared else ["SELECT now()"]))
        database(insert("a"))
        store.add(Postgres(database.uri, **WAYS[way]))
        slow(*(["COMMIT PREPARED 'p'"] if is_prepared else [insert("late"), "COMMIT"]))
    store.add(Postgres(database.uri, **WAYS[way]))
    assert set(exceptions(store)) == {"a", "late"}


@pytest.mark.parametrize("way", ["table", "query"])
def test_rows_that_tie_on_the_watermark_or_have_none_arrive(database, store, way):
    for id, stamp in (
        ("a", "'2026-03-01'"),
        ("b", "'2026-03-01'"),
        ("c", "NULL"),
        ("d", "'2999-01-01'"),
        ("e", "now()"),
    ):
        database(f"INSERT INTO entries (id, reference, amount, updated_at) VALUES ('{id}', 'x', 1, {stamp})")
        assert store.add(Postgres(database.uri, **WAYS[way])).rows_new == 1


def test_an_update_is_a_correction_even_back_to_an_earlier_version_and_without_a_new_stamp(database, store):
    database(insert("s1"))
    store.add(Postgres(database.uri, **WAYS["table"]), ledger("t1 s1 10 0").drop("currency"))
    for amount, matched in ((12, {}), (10, {"s1+t1": "exact"})):
        database(f"UPDATE entries SET amount = {amount}")
        assert counts(store.add(Postgres(database.uri, **WAYS["table"])), "rows_read", "rows_corrected") == (1, 1)
        assert matches(store) == matched


def test_rows_that_a_filter_passed_over_arrive_when_it_changes(database, store):
    database(insert("a"), insert("b", 1))
    data = Postgres(database.uri, **WAYS["table"])
    assert store.add(Feed(data, filter="id = 'a'")).rows_new == 1
    assert [counts(store.add(data), "rows_read", "rows_new") for _ in range(2)] == [(2, 1), (0, 0)]


def test_the_rows_of_a_partition_arrive_when_it_is_attached(database, store):
    database(insert("early"), "CREATE TABLE parted (LIKE entries) PARTITION BY RANGE (date)")
    assert store.add(Postgres(database.uri, table="parted")).rows_read == 0
    database("ALTER TABLE parted ATTACH PARTITION entries DEFAULT")
    assert [store.add(Postgres(database.uri, table="parted")).rows_read for _ in range(2)] == [1, 0]


def test_the_documented_index_is_used(database, store):
    [statements] = re.findall(r"```sql\n(.*?);\n```", (ROOT / "docs/reference/nightly.md").read_text(), re.DOTALL)
    database(
        "CREATE TABLE ledger_entries AS SELECT n AS id, n AS reference, n AS amount, current_date AS date "
        "FROM generate_series(1, 20000) n",
        *statements.split(";\n"),
    )
    data = Postgres(database.uri, table="ledger_entries", watermark="written_by")
    store.add(data)
    database("ANALYZE", "UPDATE ledger_entries SET amount = 0 WHERE id = 7")
    assert counts(store.add(data), "rows_read", "rows_corrected") == (1, 1)
    deadline = time.monotonic() + 30  # The reader's session reports its counts as it ends.
    while database("SELECT sum(idx_scan)::int FROM pg_stat_user_indexes WHERE relname = 'ledger_entries'") == [(0,)]:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_failed_run_leaves_the_watermark_where_it_was(database, store):
    database(insert("a"))
    store.add(Postgres(database.uri, **WAYS["table"]))
    database(insert("b"))
    with pytest.raises(ReconError):
        store.add(Postgres(database.uri, **WAYS["table"]), ledger("t1 A 1 0"))  # Only one side has a currency.
    assert store.add(Postgres(database.uri, **WAYS["table"])).rows_new == 1


def test_a_first_load_larger_than_the_memory_limit(database, store):
    database("INSERT INTO entries (id, reference, amount) SELECT n, n, n FROM generate_series(1, 3000) n")
    record = store.add(Postgres(database.uri, **WAYS["table"]), memory_limit=1000)
    assert (record.rows_new, "partition" in record.stages_s) == (3000, True)
    assert store.add(Postgres(database.uri, **WAYS["table"])).rows_read == 0


def test_numeric_has_only_one_reading(database, store):
    database(insert("a", "1.234"))
    store.add(Postgres(database.uri, table="entries"))
    assert exceptions(store, "amount") == {"a": Decimal("1.234")}


def test_numeric_is_exact_and_odd_types_are_text_in_a_one_off_run(database):
    database(
        "CREATE TYPE unit AS ENUM ('EUR')",
        'CREATE TABLE "Odd ""one" (id uuid DEFAULT gen_random_uuid(), reference char(4), amount numeric, '
        "currency unit DEFAULT 'EUR', date timestamptz DEFAULT '2026-03-01 23:30Z', tags int[], fee money DEFAULT 1.5)",
        'INSERT INTO "Odd ""one" (reference, amount) VALUES '
        "('A', 123456789012345.6789), ('B', 1.234), ('C', 0.00001), ('D', 'NaN')",
        """INSERT INTO "Odd ""one" (reference, amount, date) VALUES ('E', 1, 'infinity')""",
    )
    data, nothing = Postgres(database.uri, table='Odd "one'), ledger("t A 1 0").clear()
    result = recon.reconcile(Feed(data, timezone="Europe/Paris"), nothing)
    assert result.exceptions.select("reference", "amount", "date").collect().rows() == [
        ("A", Decimal("123456789012345.6789"), date(2026, 3, 2)),
        ("B", Decimal("1.234"), date(2026, 3, 2)),
    ]
    assert result.rejected.collect()["reference"].to_list() == ["C", "D", "E"]
    assert set(recon.reconcile(Feed(data, amount="fee"), nothing).exceptions.collect()["amount"]) == {Decimal("1.5")}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"table": "entries; DROP TABLE entries"}, "PostgreSQL table"),
        ({"table": "entries", "watermark": "updated"}, "Did you mean 'updated_at'"),
        ({"query": "SELEC 1"}, "syntax error"),
        ({"query": "SELECT *, 1 / (amount - 10) AS x FROM entries WHERE 1 / (amount - 10) > 0"}, "division by zero"),
        ({"query": "SELECT * FROM entries WHERE nextval('entries_serial_seq') > 0"}, "permission denied|read-only"),
    ],
)
def test_what_the_database_refuses_is_a_clear_error(database, store, options, complaint):
    database(insert("a"))
    with pytest.raises(ReconError, match=complaint):
        store.add(Postgres(database.uri, **options))


@pytest.mark.parametrize("password", ["wrong-secret", "bad%zzsecret", "top@secret", "top/secret"])
def test_a_password_reaches_no_message_and_no_record(server, store, password):
    with pytest.raises(ReconError) as raised:
        store.add(Postgres(f"postgresql://reader:{password}@{server}/postgres", table="entries"))
    assert "secret" not in str(raised.value)
    assert not any(b"secret" in path.read_bytes() for path in store.path.glob("*.sqlite"))


def test_the_example_job(database, tmp_path):
    for folder in ("data", "pipelines"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("state"))
    database(
        "CREATE TABLE ledger_entries (entry_id bigserial, external_ref text, amount_cents bigint, currency text, "
        "booked_at timestamptz, updated_at timestamptz DEFAULT now())",
        "INSERT INTO ledger_entries VALUES (1, 'INV-1001', 120000, 'EUR', '2026-03-01 23:30Z')",
    )
    job = tmp_path / "pipelines/postgres.toml"
    done = command("run", job, "--json", env={**os.environ, "LEDGER_URI": database.uri})
    assert json.loads(done.stdout)["matched_by_rule"] == {"exact": 2}
    assert PASSWORD.encode() not in (tmp_path / "pipelines/state/postgres/catalogue.sqlite").read_bytes()
    assert command("runs", job).returncode == 0  # Reading a store needs no secret.


def assert_tied_out(store, feed, **options):
    """Run a night. The store must then hold just what a one-off run reads."""
    record = store.add(feed, as_of="2026-04-01", **options)
    once = recon.reconcile(feed, ledger("t A 1 0").drop("currency").clear())
    named = [] if isinstance(feed, Feed) and feed.id is None else [pl.col("id").cast(pl.String)]
    for table, columns in (("exceptions", ["reference", "amount", "date", "type"]), ("rejected", ["reason"])):
        held, read = (sorted(getattr(it, table).select(*named, *columns).collect().rows()) for it in (store, once))
        assert held == read
    assert store.controls.filter(kind="tie_out").collect()["holds"].to_list() == [True]
    return record


FROZEN = "SELECT id, reference, amount, date, CASE WHEN id = 'a' THEN 2 ELSE 1 END AS stamp FROM entries"
UNSEEN = {
    "a delete": "DELETE FROM entries WHERE id = 'b'",
    "an insert": insert("d"),
    "a sign": "UPDATE entries SET amount = -amount WHERE id = 'b'",
    "two amounts swapped": "UPDATE entries SET amount = 5 - amount WHERE id <> 'a'",
    "a reference's case": "UPDATE entries SET reference = 'B' WHERE id = 'b'",
    "another payment under an id": "UPDATE entries SET reference = 'x', amount = 9, date = '2026-03-09' WHERE id = 'b'",
    "an amount made unreadable": "UPDATE entries SET amount = 'NaN' WHERE id = 'b'",
    "a truncate": "TRUNCATE entries",
}


@pytest.mark.parametrize("version", [140000, 10**9], ids=["record hash", "text hash"])
@pytest.mark.parametrize("change", UNSEEN)
def test_the_tie_out_takes_in_what_the_watermark_does_not_show(database, store, monkeypatch, change, version):
    monkeypatch.setattr(postgres_changes, "_HASHES_RECORDS_FROM_VERSION", version)
    database(insert("a", 1), insert("b", 2), insert("c", 3))
    feed = Postgres(database.uri, query=FROZEN, watermark="stamp")
    assert_tied_out(store, feed)
    database(UNSEEN[change])
    assert assert_tied_out(store, feed).feeds["source"]["tied_out"]["differed"]
    assert not assert_tied_out(store, feed).feeds["source"]["tied_out"]["differed"]


def test_columns_that_swap_their_names_and_a_view_that_is_refreshed_late(database, store):
    database(
        insert("a"), "ALTER TABLE entries ADD other numeric DEFAULT 7", "CREATE MATERIALIZED VIEW kept AS TABLE entries"
    )
    table, view = Postgres(database.uri, table="entries"), Postgres(database.uri, table="kept", watermark="written_by")
    other = recon.Store(store.path.parent / "other")
    database(insert("b"))
    for statements in (
        ["SELECT 1"],
        [
            "REFRESH MATERIALIZED VIEW kept",
            *(
                f"ALTER TABLE entries RENAME {old} TO {new}"
                for old, new in (("amount", "x"), ("other", "amount"), ("x", "other"))
            ),
        ],
    ):
        database(*statements)
        assert_tied_out(store, table)
        assert_tied_out(other, view)
    assert (exceptions(store, "amount"), len(exceptions(other))) == ({"a": 7, "b": 7}, 2)


def test_one_deleted_row_is_found_without_reading_the_table_again(database, store):
    database("INSERT INTO entries (id, reference, amount) SELECT n, n, n FROM generate_series(1, 5000) n")
    assert_tied_out(store, feed := Postgres(database.uri, table="entries"))
    database("DELETE FROM entries WHERE id = '77'")
    record = assert_tied_out(store, feed)
    assert (record.rows_withdrawn, record.rows_read < 5, record.alerts) == (1, True, [])
    database("DELETE FROM entries WHERE id LIKE '77_'")
    (alert,) = assert_tied_out(store, feed).alerts
    assert "restore them in the database" in alert["message"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("RECON_SEEDS", 4))))
def test_random_writes_under_a_filter(database, store, seed):
    """Lines may stand twice, fail the filter or be unreadable, and only some writes stamp them."""
    rng, stamps = random.Random(seed), count(1)
    database("CREATE TABLE lines (id int, reference text, amount numeric, date date, state text, stamp int)")
    way = {"query": "SELECT * FROM lines", "watermark": "stamp"} if seed % 2 else {"table": "lines"}
    feed = Feed(Postgres(database.uri, **way), filter="state = 'ok'", id=None if seed % 4 > 1 else "id")
    for _ in range(7):
        for _ in range(6):
            id, amount = rng.randrange(12), rng.choice(["1", "1", "2", "'NaN'"])
            stamp, state = rng.choice([0, next(stamps)]), rng.choice(["ok", "ok", "void"])
            line = f"{id}, 'R{id % 2}', {amount}, '2026-03-01'::date, '{state}', {stamp}"
            new = f"INSERT INTO lines SELECT {line} WHERE {id} NOT IN (SELECT id FROM lines)"
            update = f"UPDATE lines SET (id, reference, amount, date, state, stamp) = ({line}) WHERE id = {id}"
            copy = f"INSERT INTO lines SELECT * FROM lines WHERE id = {id} LIMIT 1"
            database(rng.choice([new, new, new, update, update, copy, f"DELETE FROM lines WHERE id = {id}"]))
        assert_tied_out(store, feed, memory_limit=1 if seed % 3 == 2 else None)


def test_a_table_that_keeps_every_version_gives_the_latest(database, store):
    database("CREATE TABLE versions AS SELECT id, reference, amount, date, 1 AS version FROM entries")
    feed = Postgres(database.uri, table="versions", watermark="version")
    for version in (1, 2, 3):
        database(f"INSERT INTO versions VALUES ('a', 'A', {version}, '2026-03-01', {version})")
        assert store.add(feed).feeds["source"]["tied_out"]["holds"]
        assert exceptions(store, "amount") == {"a": version}
    assert store.changes.collect()["event"].to_list() == ["added", "corrected", "corrected"]
    database("DELETE FROM versions WHERE version = 3")
    store.add(feed)
    assert exceptions(store, "amount") == {"a": 2}


@pytest.mark.parametrize("gone", [1, 2])
def test_of_two_rows_with_one_id_the_one_that_stays_is_taken_in(database, store, gone):
    database("CREATE TABLE lines (LIKE entries)")
    feed = Postgres(database.uri, table="lines")
    for amount in (1, 2):
        database(f"INSERT INTO lines VALUES ('a', 'A', {amount}, '2026-03-01', now(), 1)")
        record = store.add(feed)
    assert record.rejected_open == 1
    database(f"DELETE FROM lines WHERE amount = {gone}")
    assert_tied_out(store, feed)


def test_a_job_may_tie_out_less_often_and_says_when_it_last_did(database, store):
    database(insert("a"), insert("b"))
    feed = Postgres(database.uri, table="entries", tie_out_days=7)
    store.add(feed, as_of="2026-03-01")
    database("DELETE FROM entries WHERE id = 'b'")
    records = [store.add(feed, as_of=as_of) for as_of in ("2026-03-07", "2026-03-08")]
    assert [(it.feeds["source"]["tied_out"]["as_of"], it.rows_withdrawn) for it in records] == [
        ("2026-03-01", 0),
        ("2026-03-08", 1),
    ]


def test_rows_that_are_purged_may_stay(database, store):
    database(insert("a"), insert("b"))
    store.add(feed := Feed(Postgres(database.uri, table="entries"), replaces="nothing"))
    database("DELETE FROM entries WHERE id = 'b'")
    assert [store.add(feed).feeds["source"]["tied_out"]["differed"] for _ in range(2)] == [True, False]
    assert set(exceptions(store)) == {"a", "b"}
    database("UPDATE entries SET amount = 'NaN'")
    assert (store.add(feed).rejected_open, set(exceptions(store))) == (1, {"b"})


def test_a_feed_that_cannot_be_tied_out_is_not_complete(database, store):
    database(insert("a"))
    record = store.add(
        Postgres(database.uri, query="SELECT id, amount, date, random()::text AS reference FROM entries")
    )
    assert (record.complete, [alert["kind"] for alert in record.alerts]) == (False, ["control"])


def test_a_database_in_another_encoding(server, store):
    with session(f"postgresql://postgres@{server}/postgres") as execute:
        execute("CREATE DATABASE latin ENCODING 'WIN1252' TEMPLATE template0")
    query = "SELECT 1 AS id, 'M' || chr(220) || 'LLER' AS reference, 1 AS amount, current_date AS date"
    store.add(Postgres(f"postgresql://postgres@{server}/latin", query=query))
    assert exceptions(store, "reference") == {1: "MÜLLER"}


def test_rows_that_format_1_read_without_digests_are_tied_out_by_the_first_run(database, store):
    store.add(ledger("a a 10 0", "deleted x 1 0").drop("currency"))
    with closing(sqlite3.connect(store.path / "catalogue.sqlite", isolation_level=None)) as db:
        facts = json.loads(db.execute("SELECT value FROM facts WHERE name = 'facts'").fetchone()[0])
        facts["watermarks"]["source"] = {"transaction": 1, "of": "format 1"}
        db.execute("UPDATE facts SET value = ? WHERE name = 'facts'", [json.dumps(facts).encode()])
    database(insert("a"), insert("void", 0))
    record = assert_tied_out(store, Feed(Postgres(database.uri, table="entries"), filter="amount <> '0'"))
    assert counts(record, "rows_redelivered", "rows_withdrawn") == (1, 1)
