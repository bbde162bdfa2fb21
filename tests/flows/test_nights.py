"""Flows on a store."""

import json
import os
import shutil

import polars as pl
import pytest

import recon
from recon import Flow, FlowLeg, FlowStore, ReconError
from recon.cli import main
from recon.connectors.csv import CsvFiles
from recon.store.storage.catalogue import Catalogue
from recon.store.storage.joint import commit_together
from tests.flows.shops import deliver, make_flow, places, random_shop, settlement, write_job
from tests.ledgers import ledger
from tests.nightly.nights import day, kill_at_each_step
from tests.nightly.server import postgres_server, programs, session

STATE = '[state]\npath = "state"\n'
OUTPUT = '[output]\npath = "out"\n'
PAID = {"filter": "payout IS NOT NULL"}


def first_night(folder, more=STATE + OUTPUT):
    job = recon.Job.load(write_job(folder, more))
    charges = settlement("c1 A 10 0 P1", "c2 B 20 0 P1")
    deliver(folder, ledger=ledger("o1 A 10 0", "o2 B 20 0", "o3 C 5 0"), processor=charges)
    job.run(day(0))
    deliver(folder, "2", processor=settlement("c3 C 5 1 P2"), bank=ledger("b1 P1 30 2"))
    return job


def test_money_moves_on_from_night_to_night(tmp_path, monkeypatch):
    job = first_night(tmp_path)
    waiting = ("processor", "paid_out", "pending")
    before = {"o1": waiting, "o2": waiting, "o3": ("ledger", "captured", "pending")}
    assert places(job.store.trace) == before

    reads, chunks = [], CsvFiles.chunks
    monkeypatch.setattr(CsvFiles, "chunks", lambda self, *given: reads.append(self.name) or chunks(self, *given))
    record = job.run(day(9))
    assert sorted(reads) == [str(tmp_path / name / "2.csv") for name in ("bank", "processor")]
    arrived = ("bank", None, "arrived")
    after = {"o1": arrived, "o2": arrived, "o3": ("processor", "paid_out", "open")}
    assert places(job.store.trace) == places(pl.read_parquet(tmp_path / "out/trace.parquet")) == after
    assert [(it["reached"], it["amount"], it["days"]) for it in record.stages] == [
        ("processor", 5, 8),
        ("bank", 30, None),
    ]
    assert (record.run, record.legs["paid_out"].cases_open, record.rows_matched) == (2, 1, 5)
    assert places(job.store.at(run=1).trace) == before
    for results in (job.store, tmp_path / "out"):
        assert [rows["id"].to_list() for rows in recon.explain(results, "P2").held_up.values()] == [["o3"]]


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_charge_is_followed_into_a_payout_that_it_gets_later(tmp_path, has_ids):
    def run(number, *charges):
        rows = settlement("c0 Z 1 0 P0", *charges)  # The file is exported anew, and always has this line.
        (rows if has_ids else rows.drop("id")).write_csv(tmp_path / "charges.csv")
        orders, credits = ledger("o1 A 10 0", "o2 B 10 0", "o3 C 10 0"), ledger("b P1 10 1")
        store.add(make_flow(orders, tmp_path / "charges.csv", credits, source=PAID), as_of=day(number))
        return {id: status for id, (status,) in places(store.trace, "status").items()}

    store = FlowStore(tmp_path / "state")
    assert set(run(1, "c1 A 10 0 _", "c2 B 10 0 _", "c3 C 10 0 _").values()) == {"filtered"}
    later = run(9, "c3 C 10 0 P2", "c2 B 10 0 P1", "c1 A 10 0 _")
    assert later == {"o1": "filtered", "o2": "arrived", "o3": "open"}
    assert run(10, "c3 C 10 0 P1", "c2 B 10 0 P2", "c1 A 10 0 _") == later | {"o2": "open", "o3": "arrived"}


def test_ids_that_repeat_in_other_scopes_are_not_taken_for_one_another(tmp_path):
    store = FlowStore(tmp_path / "state")
    orders = ledger("o1 A 10 0", "o2 B 10 0", shop=["north", "south"])
    for number, payout in enumerate(["_", "P1"]):
        charges = settlement("c A 10 0 _", f"c B 10 0 {payout}").with_columns(orders["shop"])
        credits = ledger("b P1 10 1", shop=["south"])
        store.add(make_flow(orders, charges.lazy(), credits, source=PAID, by="shop"), as_of=day(number))
    assert places(store.trace, "status") == {"o1": ("filtered",), "o2": ("arrived",)}


@pytest.mark.parametrize("seed", range(2))
def test_nights_give_the_trace_of_one_run(seed, tmp_path):
    feeds, store = random_shop(seed), FlowStore(tmp_path / "state")
    for night in range(3):
        parts = [rows.gather_every(3, night) for rows in feeds]
        parts[1] = parts[1].drop("id") if seed else parts[1]
        parts[1].write_csv(tmp_path / f"{night}.csv")
        flow = make_flow(parts[0], tmp_path / "*.csv", parts[2], source=PAID)
        store.add(flow, as_of=day(20 + night), memory_limit=None if night else 1000)
    whole = recon.follow(make_flow(*feeds, source=PAID))
    assert places(store.trace) == places(whole.trace)
    assert store.verify() == []


def test_the_first_night_may_bring_only_orders(tmp_path):
    job = recon.Job.load(write_job(tmp_path, STATE + OUTPUT + 'report = "report.html"'))
    with pytest.raises(ReconError, match="No feed has anything to read"):
        job.run(day(0))
    deliver(tmp_path, ledger=ledger("o A 10 0"))
    assert job.run(day(0)).alerts == []
    assert places(job.store.trace) == {"o": ("ledger", "captured", "pending")}
    deliver(tmp_path, processor=settlement("c A 10 0 P").drop("id"), bank=ledger("b P 10 1"))
    assert job.run(day(1)).alerts == []
    assert places(job.store.trace) == {"o": ("bank", None, "arrived")}


def test_a_leg_that_fails_commits_none(tmp_path):
    job = first_night(tmp_path, STATE + '[alerts]\nprometheus = "recon.prom"\n')
    before = places(job.store.trace)
    (tmp_path / "bank/3.csv").write_text("id,reference,when,amount\nb,P2,2026-03-02,5\n")
    with pytest.raises(ReconError, match=r"Leg 'paid_out': The target .* has no column 'date'"):
        job.run(day(2))
    assert (places(job.store.trace), [it.status for it in job.store.records]) == (before, ["done", "failed"])
    assert [alert["kind"] for alert in job.store.records[1].alerts] == ["failed"]
    assert 'recon.prom"} 0.0' in (tmp_path / "recon.prom").read_text().partition("recon_run_success{")[2].split("\n")[0]
    (tmp_path / "bank/3.csv").unlink()
    assert job.run(day(2)).legs["captured"].rows_new == 1


def test_a_kill_at_any_step_leaves_all_legs_at_one_run(tmp_path):
    job = first_night(folder := tmp_path / "job", STATE)
    before = places(job.store.trace)
    copies = kill_at_each_step(folder, tmp_path / "copies")
    job.run("2026-04-01")
    after, endings = places(job.store.trace), []
    for copy in copies:
        again = recon.Job.load(copy / "job.toml")
        ending = tuple(leg.records[-1].status for leg in again.store.legs.values())
        is_done = again.store.as_of.month == 4
        assert places(again.store.trace) == (after if is_done else before)
        if ending not in endings or copy == copies[-1]:
            record = again.run("2026-04-01")
            assert (places(again.store.trace), len({leg.run for leg in record.legs.values()})) == (after, 1)
        endings.append(ending)
    assert endings.count(("killed", "killed")) >= 10  # In some of these, the first leg had made all of its writes.
    assert ("done", "killed") not in endings


def test_a_joint_commit_refuses_a_statement_that_would_reach_another_store(tmp_path):
    catalogues = [Catalogue(tmp_path / name) for name in "ab"]
    for catalogue in catalogues:
        catalogue.create()
    with pytest.raises(ReconError, match="Cannot commit"), commit_together(catalogues):
        catalogues[1].query("INSERT INTO facts VALUES ('a', 'b')")
        catalogues[1].query("delete from facts")
    assert catalogues[1].query("SELECT * FROM facts") == []


def test_ten_legs_commit_together_and_eleven_are_refused(tmp_path):
    def chain(count):
        legs = [FlowLeg(f"leg{n}", f"feed{n}", f"feed{n + 1}") for n in range(count)]
        return Flow({f"feed{n}": ledger("x A 10 0") for n in range(count + 1)}, legs)

    FlowStore(tmp_path).add(chain(10), as_of=day(0))
    assert places(FlowStore(tmp_path).trace) == {"x": ("feed10", None, "arrived")}
    with pytest.raises(ReconError, match="at most 10 legs"):
        chain(11)


def test_a_leg_that_is_added_later_catches_up(tmp_path):
    store, flow = FlowStore(tmp_path), make_flow(ledger("o A 10 0"), settlement("c A 10 0 P"), ledger("b P 10 0"))
    store.add(Flow({name: flow.feeds[name] for name in ("processor", "bank")}, flow.legs[1:]), as_of=day(0))
    assert store.add(flow, as_of=day(1)).run == 2
    assert places(store.trace, "reached") == {"o": ("bank",)}
    assert store.add(make_flow(None, None, None), as_of=day(2)).rows_read == 0


def test_every_command_takes_a_job_with_legs(tmp_path, capsys, monkeypatch):
    def run(*arguments, code=0):
        assert main([*arguments]) == code
        printed = capsys.readouterr()  # A slow run shows its stage on standard error, which is no part of the JSON.
        return printed.out if "--json" in arguments else "".join(printed)

    job = first_night(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert "Leg paid_out, from processor to bank" in run("plan", "job.toml", "--as-of", "2026-03-03")
    planned = json.loads(run("plan", "job.toml", "--as-of", "2026-03-03", "--json"))
    assert [(it["leg"], it["effect"]) for it in planned["summary"]] == [
        ("captured", "matches_gained"),
        ("paid_out", "matches_gained"),
    ]
    assert "reached processor, and is pending in paid_out" in run("run", "job.toml", "--as-of", "2026-03-03")
    assert [it["run"] for it in json.loads(run("runs", "job.toml", "--json"))] == [1, 2]
    assert "2026-03-03" in run("runs", "state", "--leg", "paid_out", "--last", "1")

    case = str(job.store.trace.filter(id="o3").collect()["case_id"].item())
    assert "Name one with --leg: captured, paid_out" in run("decide", "job.toml", "accept", case, "--why", "x", code=1)
    assert "Did you mean 'paid_out'" in run("decide", "job.toml", "--leg", "paidout", "log", code=1)
    run("decide", "job.toml", "write-off", case, "--why", "lost", "--leg", "paid_out")
    assert "lost" in run("decide", "job.toml", "log").partition("Leg paid_out")[2]
    assert "was written off in paid_out" in run("explain", "job.toml", "C")
    assert "is pending in captured" in run("explain", "job.toml", "C", "--at", "1")
    assert "Leg" not in run("explain", "job.toml", "P2", "--leg", "paid_out")
    assert "report-paid_out.html" in run("report", "job.toml")

    assert "with --leg: captured, paid_out" in run("balances", "job.toml", code=1)
    run("close", "job.toml", "--leg", "paid_out", "--through", "2026-03-01")
    assert [len(leg.periods) for leg in job.store.legs.values()] == [0, 1]

    run("backup", "job.toml", "copy")
    assert "Leg paid_out: The proof holds over 4 rows" in run("verify", "copy")
    assert places(FlowStore("copy").trace) == places(job.store.trace)
    job.run(day(3))
    shutil.rmtree("state/paid_out")
    os.rename("copy/paid_out", "state/paid_out")
    assert "captured is at run 3, paid_out is at run 2" in run("verify", "job.toml", code=1)


def test_a_store_with_legs_and_one_without_keep_apart(tmp_path, store):
    job = first_night(tmp_path / "flow")
    store.add(ledger("s A 1 0"), as_of=day(0))
    with pytest.raises(ReconError, match="is the store of a job without legs"):
        FlowStore(store.path).add(job.flow)
    (tmp_path / "flow/plain.toml").write_text(f'[source]\npath = "ledger"\n[target]\npath = "bank"\n{STATE}')
    with pytest.raises(ReconError, match="is the store of a job with legs"):
        recon.Job.load(tmp_path / "flow/plain.toml").run()


@pytest.mark.skipif(programs() is None, reason="PostgreSQL's initdb is not installed")
def test_the_legs_and_the_trace_go_to_a_database(tmp_path):
    with postgres_server("fsync=off") as address, session(uri := f"postgresql://postgres@{address}/postgres") as sql:
        job = first_night(tmp_path, f'{STATE}[output]\nuri = "{uri}"\nprefix = "nightly_"\n')
        job.run(day(2))
        recon.Job.load(write_job(tmp_path, f'[output]\nuri = "{uri}"\n')).run()
        for prefix in ("nightly_", ""):
            joined = f"{prefix}trace LEFT JOIN {prefix}paid_out_cases USING (case_id)"
            rows = sql(f'SELECT id, reached, "references" FROM {joined} ORDER BY id')
            assert rows == [("o1", "bank", None), ("o2", "bank", None), ("o3", "processor", "P2")]
            assert sql(f"SELECT count(*) FROM {prefix}captured_matches") == [(6,)]
