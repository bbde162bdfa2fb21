"""Nightly flows whose feeds, output or alerts are on a server."""

import random

import polars as pl
import pytest

import recon
from recon import Alerts, FlowStore, ReconError
from recon.connectors.csv import CsvFiles
from recon.connectors.object_store import StoredObject
from recon.connectors.postgres import Database
from recon.connectors.postgres_changes import Snapshot
from tests.flows.shops import deliver, make_flow, places, random_shop, settlement, write_job
from tests.flows.test_nights import PAID, STATE, first_night
from tests.ledgers import ledger
from tests.nightly.nights import day
from tests.nightly.server import postgres_server, programs, session
from tests.nightly.test_alerts import receiver  # noqa: F401
from tests.nightly.test_buckets import bucket, endpoint  # noqa: F401


@pytest.fixture(scope="module")
def server():
    if programs() is None:
        pytest.skip("PostgreSQL's initdb is not installed")
    with postgres_server("fsync=off") as address:
        yield f"postgresql://postgres@{address}/postgres"


@pytest.fixture
def sql(server):
    with session(server) as execute:
        execute("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
        yield execute


def count_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or method(*given))
    return calls


def check_trace(sql, job):
    trace = job.store.trace.sort("row").collect().drop("amount")
    assert sql(f"SELECT {', '.join(trace.columns)} FROM trace ORDER BY 2") == trace.rows()


def test_only_the_rows_of_the_trace_that_a_night_touches_are_sent(tmp_path, server, sql):
    def run(number):
        job.run(day(number))
        check_trace(sql, job)
        return [
            id for (id,) in sql("SELECT id FROM trace WHERE xmin = (SELECT xmin FROM paid_out_last_run) ORDER BY 1")
        ]

    job = first_night(tmp_path, f'{STATE}[output]\nuri = "{server}"\n')
    assert run(9) == ["o1", "o2", "o3"]
    deliver(tmp_path, "3", ledger=ledger("o4 D 7 9"))
    assert run(9) == ["o4"]
    job.store.legs["paid_out"].write_off(places(job.store.trace, "case_id")["o3"][0], why="lost")
    assert run(9) == ["o3"]
    (tmp_path / "job.toml").write_text((tmp_path / "job.toml").read_text().replace("feeds.bank", "feeds.account"))
    (tmp_path / "job.toml").write_text((tmp_path / "job.toml").read_text().replace('"bank"', '"account"'))
    job = recon.Job.load(tmp_path / "job.toml")
    assert run(9) == ["o1", "o2", "o3", "o4"]


def test_the_trace_in_a_database_follows_a_return_and_a_second_payment(tmp_path, server, sql):
    job = recon.Job.load(write_job(tmp_path, f'{STATE}[output]\nuri = "{server}"\n'))
    deliver(tmp_path, ledger=ledger("o1 A 10 0", "o2 B 20 0"), processor=settlement("c1 A 10 0 P1", "c2 B 20 0 P1"))
    for night, amount, reached in [(2, 30, "bank"), (12, -30, "processor"), (20, 30, "bank")]:
        deliver(tmp_path, str(night), bank=ledger(f"b{night} P1 {amount} {night}"))
        job.run(day(night))
        assert sql("SELECT DISTINCT reached FROM trace") == [(reached,)]
        check_trace(sql, job)


@pytest.mark.parametrize("has_ids", [True, False])
def test_the_trace_in_a_database_follows_corrections_and_withdrawals(tmp_path, server, sql, has_ids):
    path = write_job(tmp_path, f'{STATE}[output]\nuri = "{server}"\n')
    path.write_text(path.read_text().replace('"payout" }', '"payout", filter = "payout IS NOT NULL" }'))
    job, rng = recon.Job.load(path), random.Random(has_ids)
    whole = dict(zip(("ledger", "processor", "bank"), random_shop(1, size=36), strict=True))
    whole["processor"] = whole["processor"] if has_ids else whole["processor"].drop("id")
    deliver(tmp_path, **whole)
    job.run(day(3))
    for night, feed in enumerate(["processor", "bank", "ledger", "processor"]):
        rows = whole[feed].sample(fraction=0.85, seed=night)
        is_chosen = pl.Series([rng.random() < 0.2 for _ in range(rows.height)])
        blanked = "payout" if feed == "processor" and not night else "amount"  # It is filtered out, or rejected.
        deliver(tmp_path, **{feed: rows.with_columns(pl.when(~is_chosen).then(blanked))})
        assert "output" not in [alert["kind"] for alert in job.run(day(4 + night)).alerts]
        check_trace(sql, job)


def test_a_database_between_two_legs_is_read_once(tmp_path, server, sql, monkeypatch):
    def run(number, source=PAID):
        flow = make_flow(ledger("o1 A 10 0", "o2 B 20 0"), charges, ledger("b P1 10 1"), source=source)
        for calls in (connections, reads, checksums):
            calls.clear()
        record = store.add(flow, as_of=day(number))
        assert record.control_failure is None
        return [status for _, (status,) in sorted(places(store.trace, "status").items())]

    sql(
        'CREATE TABLE charges (id text, "order" text, amount numeric, date date, payout text)',
        "ALTER TABLE charges ADD currency text DEFAULT 'EUR'",
        f"INSERT INTO charges VALUES ('c1', 'A', 10, '{day(0)}', NULL), ('c2', 'B', 20, '{day(0)}', 'P2')",
    )
    store, charges = FlowStore(tmp_path), recon.Postgres(server, table="charges")
    connections = count_calls(monkeypatch, Database, "connect")
    reads, checksums = (count_calls(monkeypatch, Snapshot, name) for name in ("read", "checksum"))
    assert run(9) == ["filtered", "open"]
    sql("UPDATE charges SET payout = 'P1' WHERE id = 'c1'")
    assert run(10) == ["arrived", "open"]
    assert (len(connections), len(reads), len(checksums)) == (1, 1, 1)
    assert store.records[-1].legs["paid_out"].feeds["source"]["rows_read"] == 1
    sql("DELETE FROM charges WHERE id = 'c1'")
    assert run(11) == ["open", "open"]
    assert run(12, {"filter": "payout = 'P1'"}) == ["open", "filtered"]  # Only the later leg has to read all lines.
    assert store.verify() == []


def test_an_object_between_two_legs_is_fetched_and_read_once(tmp_path, bucket, monkeypatch):  # noqa: F811
    bucket("in/1.csv", body=settlement("c A 10 0 P").write_csv().encode())
    downloads, reads = count_calls(monkeypatch, StoredObject, "download"), count_calls(monkeypatch, CsvFiles, "chunks")
    store = FlowStore(tmp_path)
    store.add(make_flow(ledger("o A 10 0"), bucket.feed("in/*.csv"), ledger("b P 10 0")), as_of=day(0))
    assert (len(downloads), len(reads), places(store.trace, "status")) == (1, 1, {"o": ("arrived",)})
    origins = store.legs["paid_out"].matches.filter(side="source").collect()["origin"]
    assert origins.to_list() == [f"s3://{bucket.name}/in/1.csv"]


def test_a_failure_alerts_once_and_under_the_name_of_the_job(tmp_path, receiver, caplog):  # noqa: F811
    job = first_night(tmp_path, f'{STATE}[alerts]\nnotify = ["{receiver.url}"]\nmax_case_amount = 1\n')
    (tmp_path / "bank/3.csv").write_text("id,reference,when,amount\nb,P2,2026-03-02,5\n")
    with pytest.raises(ReconError):
        job.run(day(2))
    [failure] = receiver.received
    assert "recon: job, run 2: failed The run failed. Leg 'paid_out'" in failure
    (tmp_path / "bank/3.csv").unlink()
    job.run(day(9))
    assert len([it for it in receiver.received if "failed" in it]) == 1
    assert any("recon: job/paid_out, run 3: case_amount" in it for it in receiver.received)
    assert "Leg paid_out: Above max_case_amount" in caplog.text


def test_a_late_run_alerts_once(tmp_path, receiver):  # noqa: F811
    flow = make_flow(ledger("o A 10 0"), settlement("c A 10 0 P"), ledger("b P 10 0"))
    FlowStore(tmp_path).add(flow, as_of=day(0), alerts=Alerts(notify=receiver.url, max_duration_s=0.001))
    assert ["duration" in it for it in receiver.received] == [True]
