"""Nightly jobs on files, from Python and the command line."""

import json
import os
import shutil

import polars as pl
import pytest

import recon
from recon import ReconError
from recon.store.rematching import rematch
from tests.ledgers import command, exceptions, ledger, matches
from tests.nightly.nights import counts, day, job_file


def deliver(folder, name, *lines, **columns):
    rows, path = ledger(*lines, **columns), folder / name
    rows.write_csv(path) if path.suffix == ".csv" else rows.write_parquet(path)


def test_only_new_and_changed_files_are_read(tmp_path, store):
    job = recon.Job.load(job_file(tmp_path))
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 5")
    assert job.run(day(10)).rows_read == 1
    deliver(tmp_path, "bank/0-back-dated.parquet", "t1 A 10 4")
    os.utime(tmp_path / "bank/0-back-dated.parquet", (0, 0))
    (old := tmp_path / "ledger/1.parquet").chmod(0o640)
    record = job.run(day(11))
    assert counts(record, "rows_read", "rows_matched") == (1, 2)
    assert (record.watermarks_before["target"], record.watermarks_after["target"]["files"]) == (None, 1)

    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 5", "s2 B 1 5")
    assert counts(job.run(day(12)), "rows_redelivered", "rows_new") == (1, 1)
    old.unlink()
    assert counts(job.run(day(12)), "rows_read", "exceptions_open") == (0, 1)
    assert store.exceptions.collect()["origin"].item() == os.path.join("..", "ledger", "1.parquet")


def test_a_job_moved_with_its_files_reads_nothing_again(tmp_path):
    (here := tmp_path / "here").mkdir()
    job = job_file(here)
    deliver(here, "ledger/1.parquet", "s1 A 10 5")
    recon.Job.load(job).run()
    shutil.copytree(here, tmp_path / "there [2]")
    assert counts(recon.Job.load(tmp_path / "there [2]/job.toml").run(), "rows_read", "exceptions_open") == (0, 1)


def test_a_file_that_is_edited_back_is_believed(tmp_path, store):
    job = recon.Job.load(job_file(tmp_path, pattern="*.csv"))
    for amount in (10, 120, 10):
        deliver(tmp_path, "ledger/all.csv", f"s1 A {amount} 0")
        job.run()
        assert store.exceptions.collect()["amount"].item() == amount


def test_a_new_export_may_go_back_to_an_earlier_version_but_a_copy_of_an_old_one_may_not(tmp_path, store):
    job = recon.Job.load(job_file(tmp_path))
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 0", "s2 B 5 0")
    job.run()
    deliver(tmp_path, "ledger/2.parquet", "s1 A 12 0")
    job.run()
    shutil.copy(tmp_path / "ledger/1.parquet", tmp_path / "ledger/3.parquet")
    record = job.run()
    assert (record.rows_outdated, record.alerts[0]["kind"], exceptions(store, "amount")["s1"]) == (1, "copy", 12)
    deliver(tmp_path, "ledger/4.parquet", "s1 A 10 0")
    assert (job.run().rows_corrected, exceptions(store, "amount")["s1"]) == (1, 10)


def test_an_old_file_read_again_neither_undoes_nor_hides_a_later_one(tmp_path, store):
    job = recon.Job.load(job_file(tmp_path, pattern="*.csv"))
    deliver(tmp_path, "ledger/1.csv", "s1 A 10 0", "s2 B 5 0")
    job.run()
    (tmp_path / "ledger/2.csv").write_text(
        "id,reference,amount,date,currency\ns1,A,12,2026-03-01,EUR\ns2,B,,2026-03-01,EUR"
    )
    job.run()
    os.utime(tmp_path / "ledger/1.csv")
    assert counts(job.run(), "rows_outdated", "rows_redelivered", "rejected_open") == (1, 1, 1)
    assert exceptions(store, "amount") == {"s1": 12, "s2": 5}


def test_a_row_without_an_id_goes_when_its_file_is_mended(tmp_path, store):
    job = recon.Job.load(job_file(tmp_path, pattern="*.csv"))
    for id, rejected in (("", 1), ("s1", 0)):
        (tmp_path / "ledger/1.csv").write_text(f"id,reference,amount,date\n{id},A,10,2026-03-01\n")
        assert job.run().rejected_open == rejected


def test_a_row_arrives_once_it_passes_the_filter(tmp_path, store):
    job = recon.Job.load(job_file(tmp_path, source="filter = \"state = 'booked'\""))
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 0", state=["draft"])
    deliver(tmp_path, "bank/1.parquet", "t1 A 10 0")
    assert job.run().feeds["source"]["rows_filtered"] == 1
    deliver(tmp_path, "ledger/2.parquet", "s1 A 10 0", state=["booked"])
    job.run()
    assert matches(store) == {"s1+t1": "exact"}


def test_a_watermark_orders_the_files_of_one_delivery(tmp_path, store):
    job = recon.Job.load(job_file(tmp_path, source='watermark = "at"', pattern="*.csv"))
    deliver(tmp_path, "ledger/a.csv", "s1 A 12 0", at=["2026-03-02 10:00:00"])
    deliver(tmp_path, "ledger/b.csv", "s1 A 10 0", at=["2026-03-01 10:00:00"])
    job.run()
    assert exceptions(store, "amount") == {"s1": 12}


def test_frames_may_stand_in_for_the_files_of_a_job(tmp_path, store):
    job = recon.Job.load(job_file(tmp_path, source='reference = "ref"'))
    job.run(source=ledger("s1 A 10 0").rename({"reference": "ref"}), target=ledger("t1 A 10 0").to_arrow())
    assert matches(job.store) == {"s1+t1": "exact"}


def test_a_corrupt_file_fails_the_run_and_loses_nothing(tmp_path, store):
    job = job_file(tmp_path)
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 0")
    (tmp_path / "bank/1.parquet").write_bytes(b"PAR1 and no more")
    failed = command("run", job, "--json")
    assert (failed.returncode, failed.stdout, "1.parquet" in failed.stderr) == (1, "", True)
    deliver(tmp_path, "bank/1.parquet", "t1 A 10 0")
    done = command("run", job, "--json", "--as-of", "2026-03-05")
    assert (done.returncode, json.loads(done.stdout)["rows_matched"]) == (0, 2)
    records = json.loads(command("runs", job, "--json").stdout)
    assert [(record["status"], record["rows_read"]) for record in records] == [("failed", 0), ("done", 2)]
    assert "2026-03-05  done" in command("runs", job).stdout


def test_an_inbox_may_be_empty_but_not_absent(tmp_path):
    job = recon.Job.load(job_file(tmp_path))
    with pytest.raises(ReconError, match="Neither feed"):
        job.run()
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 0")
    (tmp_path / "bank").rmdir()
    with pytest.raises(ReconError, match="bank"):
        job.run()


def test_output_is_the_whole_store_and_a_failure_to_write_it_commits_nothing(tmp_path, store):
    job = recon.Job.load(job_file(tmp_path, '[output]\npath = "out"'))
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 0", "s2 B 1 0")
    deliver(tmp_path, "bank/1.parquet", "t1 A 10 0")
    (tmp_path / "out").write_text("a file in the way")
    with pytest.raises(ReconError, match="Cannot write"):
        job.run()
    assert store.matches.collect().is_empty()
    (tmp_path / "out").unlink()
    job.run(), job.run()
    for name in ("matches", "exceptions", "rejected", "summary"):
        assert pl.read_parquet(tmp_path / f"out/{name}.parquet").equals(getattr(store, name).collect())
    assert store.matches.collect().height == 2


@pytest.mark.parametrize(("output", "pattern"), [('path = "bank"', "*.parquet"), ('report = "bank/r.xlsx"', "*")])
def test_output_cannot_land_in_an_inbox(tmp_path, output, pattern):
    job = recon.Job.load(job_file(tmp_path, f"[output]\n{output}", pattern=pattern))
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 0")
    with pytest.raises(ReconError, match="read the output as a delivery"):
        job.run()


def test_a_cause_that_begins_tonight_is_diagnosed_while_its_rows_are_pending(tmp_path):
    job = recon.Job.load(job_file(tmp_path))
    for number, (size, sign) in enumerate([(3000, ""), (20, "-")]):
        for side, sign_of in (("ledger", ""), ("bank", sign)):
            lines = (f"{number}-{n} R{number}x{n} {sign_of}{n + 1} {number}" for n in range(size))
            deliver(tmp_path, f"{side}/{number}.parquet", *lines)
        record = job.run(day(number))
    assert [(finding["count"], "sign" in finding["setting"]) for finding in record.diagnoses] == [(20, True)]


def test_partners_that_came_on_different_nights_are_no_absent_day(tmp_path):
    """A night's rows alone lack the matches that show that the bank did deliver that day."""
    job = recon.Job.load(job_file(tmp_path))
    deliver(tmp_path, "ledger/0.parquet", *(f"s{n} R{n} {n + 1} 0" for n in range(200)))
    deliver(tmp_path, "bank/0.parquet", *(f"t{n} R{n} {n + 1} 0" for n in range(190)))
    assert [job.run(day(number)).diagnoses for number in (0, 4)] == [[], []]


def test_a_new_rate_tries_again_only_the_rows_that_it_concerns(tmp_path, store, monkeypatch):
    job = job_file(tmp_path, '[[rules]]\nkind = "pair"\nname = "fx"\nrates = "rates.csv"')
    (rates := tmp_path / "rates.csv").write_text("base,quote,rate,date\nEUR,USD,1.1,2026-03-01\n")
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 0", "s2 B 10 5")
    deliver(tmp_path, "bank/1.parquet", "t1 A 13 0 USD", "t2 B 12 5 USD")
    first, tried, outcome = recon.Job.load(job).run(day(9)), [], rematch._run_engine
    monkeypatch.setattr(rematch, "_run_engine", lambda *it: tried.extend(it[2]["source"]["id"]) or outcome(*it))
    assert recon.Job.load(job).run(day(9)).rows_matched == 0
    rates.write_text(rates.read_text() + "EUR,USD,1.2,2026-03-06\n")
    assert recon.Job.load(job).run(day(9)).fingerprint == first.fingerprint
    assert (matches(store), tried) == ({"s2+t2": "fx"}, ["s2"])
    assert "+2.00 after conversion" in str(recon.explain(store, "s1"))
    rates.write_text("base,quote,rate\nEUR,USD,1.3\n")
    assert recon.Job.load(job).run(day(9)).exceptions_open == 0


def test_a_record_names_stages_amounts_and_the_job(tmp_path):
    job = job_file(tmp_path)
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 0", "s2 B 2.5 0 USD")
    first = recon.Job.load(job).run()
    assert {"read", "match", "store"} <= set(first.stages_s)
    assert [(it["currency"], it["unmatched_source"]) for it in first.amounts] == [("EUR", 10), ("USD", 2.5)]
    assert recon.Job.load(job).run().fingerprint == first.fingerprint
    assert recon.Job.load(job_file(tmp_path, '[[rules]]\nkind = "pair"')).run().fingerprint != first.fingerprint


@pytest.mark.parametrize("memory_limit", [None, 1000])
def test_rows_of_many_files_know_their_own(tmp_path, store, memory_limit):
    names = [f"{number:02}.{'csv' if 4 < number < 9 else 'parquet'}" for number in range(30)]
    (tmp_path / "ledger").mkdir()
    for number, name in enumerate(names):
        lines = [f"{name}/{n} R{number}-{n} 1 0" for n in range(number % 4)]  # Some files have no rows.
        deliver(tmp_path / "ledger", name, *lines, currency=pl.Series(["EUR", "EUR", None][: len(lines)], dtype=str))
    store.add(tmp_path / "ledger", as_of=day(9), memory_limit=memory_limit)
    for table, count in ((store.exceptions, 36), (store.rejected, 7)):
        rows = table.select("id", "origin").collect().rows()
        assert len(rows) == count and all(origin == f"../ledger/{id[:-2]}" for id, origin in rows)


def test_an_expression_that_looks_at_other_rows_stays_within_its_file(tmp_path, store):
    deliver(tmp_path, "1.csv", "s1 A 1 0", "s2 _ 1 0")
    deliver(tmp_path, "2.csv", "s3 _ 1 0")
    store.add(recon.Feed(tmp_path / "*.csv", reference=pl.col("reference").forward_fill()), as_of=day(9))
    assert exceptions(store, "reference") == {"s1": "A", "s2": "A", "s3": None}


def test_a_night_of_only_refunds_is_not_read_as_payments(store):
    def statement(line, **options):
        return recon.Feed(ledger(line).rename({"amount": "out"}), debit="out", **options)

    store.add(target=statement("t1 A 10 0"), as_of=day(0))
    with pytest.raises(ReconError, match="If they are refunds, set debit_sign = 1"):
        store.add(target=statement("t2 B -4 1"), as_of=day(1))
    store.add(target=statement("t2 B -4 1", debit_sign=1), as_of=day(1))
    store.add(target=statement("t3 C -7 2"), as_of=day(2), feed_changed=True)
    assert exceptions(store, "amount") == {"t1": -10, "t2": 4, "t3": -7}


@pytest.mark.parametrize("state", ["", '[state]\npath = "state"'])
@pytest.mark.parametrize("error", [OverflowError("date value out of range"), pl.exceptions.PanicException("index")])
@pytest.mark.parametrize(("step", "kind"), [("steps.diagnose", "diagnosis"), ("job.write_report", "report")])
def test_a_diagnosis_or_a_report_cannot_fail_a_run(tmp_path, store, monkeypatch, state, error, step, kind):
    def fail(*_):
        raise error

    monkeypatch.setattr(f"recon.jobs.{step}", fail)
    ledger("s1 A 10 0").write_parquet(tmp_path / "rows")
    output = '[output]\npath = "out"\nreport = "report.html"'
    (tmp_path / "job.toml").write_text(f'[source]\npath = "rows"\n[target]\npath = "rows"\n{output}\n{state}')
    record = recon.Job.load(tmp_path / "job.toml").run()
    assert (record.status, [alert["kind"] for alert in record.alerts]) == ("done", [kind])
    assert pl.read_parquet(tmp_path / "out" / "matches.parquet").height == 2
    assert not state or (store.records[-1].alerts, matches(store)) == (record.alerts, {"s1+s1": "exact"})


def test_a_feed_inside_the_stores_folder_is_read_but_the_stores_own_files_are_not(store):
    (store.path / "bank").mkdir(parents=True)
    deliver(store.path, "bank/1.csv", "t1 A 10 0")
    records = [store.add(ledger("s1 A 10 0"), store.path, as_of=day(number)) for number in (0, 1)]
    assert ([record.feeds["target"]["files_read"] for record in records], matches(store)) == (
        [1, 0],
        {"s1+t1": "exact"},
    )


def test_a_feed_on_another_drive_is_known_by_its_whole_path(tmp_path, store, monkeypatch):
    def relpath(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    job = recon.Job.load(job_file(tmp_path))
    deliver(tmp_path, "ledger/1.parquet", "s1 A 10 0")
    with monkeypatch.context() as on_windows:
        on_windows.setattr(os.path, "relpath", relpath)
        assert [job.run(day(number)).rows_read for number in (0, 1)] == [1, 0]
    assert exceptions(store, "origin") == {"s1": str(tmp_path / "ledger" / "1.parquet")}
