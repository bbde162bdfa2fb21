"""`recon run` on two files."""

import dataclasses
import json
import os
import subprocess
import sys

import polars as pl
import pytest

from recon import Job
from recon.cli import main
from recon.jobs.job_file import Output
from tests.ledgers import ROOT, command, ledger


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in a folder with two small files. Gives the exit code and what it printed."""
    monkeypatch.chdir(tmp_path)
    ledger("s1 A 10 0", "s2 B 20 0").write_csv("ledger.csv")
    ledger("t1 A 10 0", "t2 B 19 0").write_parquet("bank.parquet")

    def run(*arguments):
        try:
            code = main(["run", *arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_exceptions_are_normal_output(run, tmp_path):
    code, out, err = run("ledger.csv", "bank.parquet", "--out", "out")
    assert (code, err) == (0, "")
    assert "2 matched (50.0%), 2 exceptions in 1 case, 0 rejected. The proof holds." in out
    assert "EUR        30.00   29.00       -1.00" in out
    assert set(contents(tmp_path / "out")) == {
        f"{n}.parquet" for n in ("matches", "exceptions", "cases", "rejected", "controls", "summary")
    }


def test_json_is_the_record_and_nothing_else(run, tmp_path):
    done = command("run", "ledger.csv", "bank.parquet", "--out", "out", "--json", cwd=tmp_path)
    record = json.loads(done.stdout)
    names = ("status", "rows_read", "rows_matched", "rows_rejected", "exceptions_new", "exceptions_open", "alerts")
    assert [record[name] for name in names] == ["done", 4, 2, 0, 2, 2, []]
    assert record["duration_s"] > 0
    assert record["amounts"][0]["difference"] == "-1.0000"


def test_rejected_rows_give_exit_code_3(run, tmp_path):
    (tmp_path / "bad.csv").write_text(
        "id,reference,amount,date,currency\n1,A,10,2026-03-01,EUR\n2,B,ten,2026-03-01,EUR\n"
    )
    code, out, _ = run("bad.csv", "bank.parquet", "--out", "out")
    assert (code, "1 row(s) could not be read" in out) == (3, True)


def test_flags_name_the_columns_of_both_sides_or_of_one(run):
    ledger("s1 A -1000 0").rename({"reference": "ref", "amount": "cents"}).write_csv("ledger.csv")
    ledger("t1 A 10 0").rename({"reference": "ref"}).write_parquet("bank.parquet")
    flags = ["--reference", "ref", "--source-amount", "cents", "--source-minor-digits", "2", "--source-sign", "-1"]
    assert json.loads(run("ledger.csv", "bank.parquet", "-o", "out", "--json", *flags)[1])["rows_matched"] == 2


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "ledger.csv",
        "ledger.csv bank.parquet",
        "ledger.csv bank.parquet -o out --scale 99",
        "ledger.csv bank.parquet -o out --amont x",
        "ledger.csv bank.parquet -o out --memory-limit lots",
        "ledger.csv bank.parquet -o out --report report.pdf",
        "ledger.csv bank.parquet -o out --as-of 2026-03-01",
        "ledger.csv bank.parquet -o out --compression rar",
        "ledger.csv bank.parquet -o out --has-header perhaps",
        "ledger.csv bank.parquet -o out --sign 2",
        "job.toml --as-of yesterday",
        "job.toml --amount x",
    ],
)
def test_wrong_usage_gives_exit_code_2(run, arguments, tmp_path):
    assert run(*arguments.split())[:2] == (2, "")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("absent.csv bank.parquet", "absent.csv does not exist"),
        ("*.tsv bank.parquet", "No file matches"),
        ("ledger.csv cut.parquet", "cut.parquet"),
        ("ledger.csv bank.parquet --amount amont", "Did you mean 'amount'"),
    ],
)
def test_a_failure_says_why_in_one_line_and_leaves_earlier_output(run, tmp_path, arguments, complaint):
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "bank.parquet").read_bytes()[:-20])
    run("ledger.csv", "bank.parquet", "--out", "out")
    before = contents(tmp_path / "out")
    code, out, err = run(*arguments.split(), "--out", "out", "--json")
    assert (code, out, complaint in err, err.count("\n")) == (1, "", True, 1)
    assert contents(tmp_path / "out") == before


def test_output_never_overwrites_an_input(run, tmp_path):
    (tmp_path / "bank.parquet").rename(path := tmp_path / "matches.parquet")
    before = path.read_bytes()
    code, _, err = run("ledger.csv", "matches.parquet", "--out", ".")
    assert (code, "overwrite the input" in err, path.read_bytes()) == (1, True, before)


@pytest.fixture
def jobs_run(monkeypatch):
    """The jobs that the command has run. Whatever output they name, their tables go to a local folder."""
    jobs, run_job = [], Job.run

    def run_locally(job, *arguments, **options):
        jobs.append(job)
        return run_job(dataclasses.replace(job, output=Output("out")), *arguments, **options)

    monkeypatch.setattr(Job, "run", run_locally)
    return jobs


def test_the_compression_flag_overrides_the_job_file(run, tmp_path, jobs_run):
    feeds = '[source]\npath = "ledger.csv"\n[target]\npath = "bank.parquet"\n'
    (tmp_path / "job.toml").write_text(f'{feeds}[output]\npath = "out"\ncompression = "gzip"')
    run("ledger.csv", "bank.parquet", "--out", "out")
    run("job.toml")
    run("job.toml", "--compression", "zstd")
    assert [job.output.compression for job in jobs_run] == ["snappy", "gzip", "zstd"]


@pytest.mark.parametrize(
    ("flags", "option", "value"),
    [
        ("--currency none", "currency", None),
        ("--amount none", "amount", "none"),
        ("--credit none", "credit", "none"),
        ("--sign -1", "sign", -1),
        ("--unmarked debit", "unmarked", "debit"),
        ("--decimal-mark ,", "decimal_mark", ","),
        ("--placeholders N/A,-", "placeholders", ["N/A", "-"]),
        ("--has-header no", "has_header", False),
        ("--minor-digits 2", "minor_digits", 2),
        ("--separator tab", "separator", "\t"),
        ("--sheet 2026", "sheet", "2026"),
        ("--target-date booked --date day", "date", "booked"),
    ],
)
def test_a_flag_is_read_as_its_options_type(run, jobs_run, flags, option, value):
    run("ledger.csv", "bank.parquet", "--out", "out", *flags.split())
    assert getattr(jobs_run[0].target, option) == value


def test_flags_work_where_python_drops_docstrings(run, tmp_path):
    environment = {**os.environ, "PYTHONOPTIMIZE": "2", "PYTHONDONTWRITEBYTECODE": "1"}
    arguments = ["run", "ledger.csv", "bank.parquet", "--out", "out", "--json", "--source-sign", "-1"]
    assert json.loads(command(*arguments, cwd=tmp_path, env=environment).stdout)["rows_matched"] == 0


def test_the_summary_shows_a_url_without_its_secrets(run, jobs_run):
    _, out, _ = run("ledger.csv", "bank.parquet", "--out", "s3://ann:hunter2@books/out?signature=abc")
    assert out.endswith("Tables are in s3://books/out\n")


def test_empty_sides_work(run):
    ledger("s A 1 0").clear().write_csv("ledger.csv")
    ledger("s A 1 0").clear().write_parquet("bank.parquet")
    code, out, _ = run("ledger.csv", "bank.parquet", "--out", "out")
    assert (code, "Read 0 rows" in out) == (3, True)
    assert pl.read_parquet("out/controls.parquet")["kind"].to_list() == ["not_empty"] * 2


def test_a_failed_control_leads_the_summary_and_the_report(run, tmp_path):
    (tmp_path / "bank.csv").write_text("reference,amount,currency,date\nA,10.00,EUR,2026-03-02\nTotal,110.00,,\n")
    code, out, _ = run("ledger.csv", "bank.csv", "--out", "out", "--report", "report.html")
    failure = "bank.csv, line 3) states a total of 110.00 EUR, but the rows add up to 10.00 EUR."
    assert (code, out.startswith("Not complete."), out.splitlines()[0].endswith(failure)) == (3, True, True)
    assert failure in (tmp_path / "report.html").read_text("utf-8")
    record = json.loads(run("ledger.csv", "bank.csv", "--out", "out", "--json")[1])
    assert (record["accounted_for"], record["complete"], record["reconciled"]) == (True, False, False)
    assert [alert["kind"] for alert in record["alerts"]] == ["control"]
    assert "Complete       unchecked" in run("ledger.csv", "bank.parquet", "--out", "out")[1]


def test_users_text_cannot_steer_the_terminal(run):
    ledger("s1 A 10 0").with_columns(currency=pl.lit("\x1b[2J")).write_parquet("bank.parquet")
    assert "\x1b" not in run("ledger.csv", "bank.parquet", "--out", "out")[1]


def test_a_shared_cause_is_named_with_its_setting_and_reports_are_written(run, tmp_path):
    ledger(*(f"s{n} R{n} {n + 1} 0" for n in range(30))).write_csv("ledger.csv")
    ledger(*(f"t{n} R{n} -{n + 1} 0" for n in range(30))).write_parquet("bank.parquet")
    code, out, _ = run("ledger.csv", "bank.parquet", "-o", "out", "--report", "r.html", "--report", "r.xlsx")
    assert (code, "sign = -1" in out) == (0, True)
    assert (tmp_path / "r.html").exists() and (tmp_path / "r.xlsx").exists()


def test_a_report_that_cannot_be_written_is_an_alert_and_the_tables_stand(run, tmp_path):
    code, out, _ = run("ledger.csv", "bank.parquet", "-o", "out", "--report", "ledger.csv/r.html", "--json")
    assert (code, json.loads(out)["alerts"][0]["kind"]) == (3, "report")
    assert (tmp_path / "out/summary.parquet").exists()


def test_the_process_ends_only_after_its_exit_handlers_and_with_all_its_output(tmp_path):
    code = "import atexit, recon.cli; atexit.register(print, 'handled'); recon.cli.run_and_exit()"
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    arguments = [sys.executable, "-c", code, "verify", tmp_path]
    done = subprocess.run(arguments, cwd=ROOT, env=buffered, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "handled\n")
