import shutil
from decimal import Decimal

import polars as pl
import pytest

import recon
from recon import ReconError
from tests.ledgers import ROOT, command, ledger

SIDES = '[source]\npath = "ledger.csv"\n[target]\npath = "bank.csv"\n'
JOB = f'{SIDES}[output]\npath = "out"\n'


@pytest.fixture
def load(tmp_path):
    ledger("s1 A 10 0", "s2 B 20 0").write_csv(tmp_path / "ledger.csv")
    ledger("t1 A 10 0", "t2 B 19.99 7").write_csv(tmp_path / "bank.csv")

    def load(text):
        (tmp_path / "job.toml").write_text(text)
        return recon.Job.load(tmp_path / "job.toml")

    return load


def test_paths_are_relative_to_the_file_and_names_come_from_the_environment(load, tmp_path, monkeypatch):
    monkeypatch.setenv("BANK", "bank")
    assert load(JOB.replace("bank.csv", "${BANK}.csv") + 'report = "report.html"').run().rows_matched == 2
    assert (tmp_path / "out/matches.parquet").exists() and (tmp_path / "report.html").exists()


def test_rules_replace_the_defaults_and_their_numbers_stay_exact(load):
    record = load(f'{JOB}[[rules]]\nkind = "pair"\nname = "near"\ndays = [0, 7]\ntolerance = 0.01').run()
    assert (record.matched_by_rule, record.amounts[0]["difference"]) == ({"near": 4}, Decimal("-0.01"))


@pytest.mark.parametrize("name", ["rates.csv", "rates.parquet"])
def test_rates_come_from_a_file_and_stay_exact(load, tmp_path, name):
    rates = pl.DataFrame({"Base": ["EUR", None], "Quote": ["USD", None], "Rate": ["1000000.000000000001", None]})
    rates.write_csv(tmp_path / "rates.csv"), rates.write_parquet(tmp_path / "rates.parquet")
    ledger("s1 A 100000000 0").write_csv(tmp_path / "ledger.csv")
    ledger("t1 A 100000000000000.0001 0 USD").write_csv(tmp_path / "bank.csv")
    assert load(f'{JOB}[[rules]]\nkind = "pair"\nrates = "{name}"').run().rows_matched == 2


def test_a_column_may_be_sql_or_turned_off(load):
    target = 'path = "bank.csv"\nreference = { sql = "reference || \'x\'" }\nid = false'
    assert load(JOB.replace('path = "bank.csv"', target)).run().rows_matched == 0


def test_a_folder_with_brackets_in_its_name_is_no_glob(load, tmp_path):
    load(JOB.replace("bank.csv", "ba*.csv"))
    copy = shutil.copytree(tmp_path, tmp_path.with_name(tmp_path.name + " [1]"))
    assert recon.Job.load(copy / "job.toml").run().rows_read == 4


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"scael = 2\n{JOB}", "unknown key 'scael'. Did you mean 'scale'"),
        (JOB.replace("[target]", "amout = 'x'\n[target]"), r"\[source\] has an unknown key 'amout'"),
        (f"{JOB}reprot = 'r.html'", r"\[output\] has an unknown key 'reprot'"),
        (f"{JOB}[[rules]]\nkind = 'pair'\ndais = 3", "rule 1 has an unknown key 'dais'"),
        (f"{JOB}[[rules]]\nkind = 'pear'", "Did you mean 'pair'"),
        (f"{JOB}[[rules]]\nkind = 'pair'\nrates = 'fx.csv'", r"no file of rates at .*fx\.csv"),
        (f"{JOB}[[rules]]\nkind = 'pair'\nrates = 'bank.csv'", r"bank\.csv needs one column 'base'"),
        (f"{JOB}[rules]\nkind = 'pair'", "rules"),
        (f"{JOB}[state]\npth = 's'", r"\[state\] has an unknown key 'pth'"),
        (f"{JOB}[state]", r"\[state\] needs the key 'path'"),
        (f"{JOB}[state]\npath = 3", "path must be text"),
        (f"{JOB}[state]\npath = 's3://bucket/state'", "local disk"),
        (f"{JOB}[alerts]\nmax_duration = 3", "Did you mean 'max_duration_s'"),
        (f"{JOB}[alerts]\nmax_duration_s = 'long'", "must be a number"),
        (f"{JOB}[alerts]\nmax_duration_s = nan", "above zero"),
        (f"{JOB}report = 'r.pdf'", "must end in"),
        (SIDES, r"\[output\] is missing"),
        (JOB.replace("[target]", "[sorce]"), "Did you mean 'source'"),
        (JOB.replace('path = "bank.csv"', "table = 't'"), "'uri' with 'table' or 'query'"),
        (JOB.replace('path = "bank.csv"', "uri = 'postgresql://127.0.0.1/x'"), "either table or query"),
        (JOB.replace('"bank.csv"', "3"), "path must be text"),
        (JOB.replace("bank.csv", "${NO_SUCH_NAME}"), "NO_SUCH_NAME is not set"),
        ("[source", "not a TOML job file"),
    ],
)
def test_a_mistake_is_named(load, text, complaint):
    with pytest.raises(ReconError, match=complaint) as raised:
        load(text)
    assert "job.toml" in str(raised.value)


def test_a_job_shows_no_secret(load):
    job = load(
        JOB.replace('path = "bank.csv"', "uri = 'postgresql://u:hunter2@127.0.0.1/x'\ntable = 't'")
        + "[alerts]\nnotify = ['json://127.0.0.1/hunter2']"
    )
    assert "hunter2" not in repr(job) + repr(job.target.data)


def test_a_job_without_a_state_has_no_store(load, tmp_path):
    with pytest.raises(ReconError, match=r"no \[state\]"):
        load(JOB).run("2026-03-01")
    assert "no [state]" in command("runs", tmp_path / "job.toml").stderr


def test_the_nightly_example(tmp_path):
    for folder in ("data", "pipelines"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("state"))
    job = recon.Job.load(tmp_path / "pipelines/nightly.toml")
    assert job.run().rows_matched == 11
    assert job.run().rows_read == 0
