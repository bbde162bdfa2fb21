"""The JSON Schema of job files takes what recon takes, and points out misspelt keys and wrong types."""

import json
import re
import tomllib
from datetime import date

import jsonschema
import pytest

import recon
from recon.cli import main
from recon.jobs.job_file import _resolve, build_job_options
from recon.jobs.job_schema import build_job_schema
from recon.matching.presets import RULE_KINDS
from tests.ledgers import ROOT

SCHEMA = build_job_schema()
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
JOB = {"source": {"path": "a.csv"}, "target": {"path": "b.csv"}, "output": {"path": "out"}}
FLOW = {
    "feeds": {"a": {"path": "a.csv"}, "b": {"path": "b.csv"}},
    "legs": [{"name": "paid", "source": "a", "target": "b"}],
    "state": {"path": "state"},
}


def completed(text):
    """A page may show only a part of a job, so the rest is filled in."""
    part = tomllib.loads(text)
    job = (FLOW if {"feeds", "legs"} & set(part) else JOB) | part
    for name in ("source", "target", "output"):
        if isinstance(job.get(name), dict) and "uri" not in job[name]:
            job[name] = JOB[name] | job[name]
    return job


def test_the_command_prints_the_schema_that_the_package_holds(capsys):
    assert main(["schema"]) == 0
    printed = capsys.readouterr().out
    jsonschema.Draft7Validator.check_schema(json.loads(printed))
    assert printed == (ROOT / "recon/jobs/job.schema.json").read_text(), "Run `make schema`."


def test_every_key_has_a_description():
    def find_bare_keys(schema):
        if isinstance(schema, dict) and schema.get("additionalProperties") is False:
            yield from (key for key, it in schema["properties"].items() if len(it.get("description", "")) < 12)
        for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
            yield from find_bare_keys(inner)

    assert list(find_bare_keys(SCHEMA)) == []


def test_the_example_jobs_pass():
    jobs = [tomllib.loads(path.read_text()) for path in (ROOT / "pipelines").glob("*.toml")]
    assert any("legs" in job for job in jobs)
    for job in jobs:
        VALIDATOR.validate(job)


def test_the_jobs_in_the_docs_pass():
    pages = "\n".join(path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
    blocks = re.findall(r"^```toml.*?\n(.*?)^```", pages, re.MULTILINE | re.DOTALL)
    assert len(blocks) > 5
    for block in blocks:
        VALIDATOR.validate(completed(block))


@pytest.mark.parametrize("files", [("ledger.csv", "bank.csv"), ("shop/settlement.csv", "shop/statement.xml")])
def test_what_init_writes_passes(files, capsys):
    assert main(["init", *(str(ROOT / "data" / name) for name in files), "--out", "-"]) == 0
    VALIDATOR.validate(tomllib.loads(capsys.readouterr().out))


@pytest.mark.parametrize(
    ("right", "old", "new"),
    [
        ("scale = 2", "scale", "scael"),
        ("scale = 2", "2", '"2"'),
        ("scale = 2", "2", "19"),
        ('rules = "narrative"', "narrative", "narative"),
        ('by = [{ source = "a", target = "b" }]', "target", "traget"),
        ('source.amount = "net"', "amount", "ammount"),
        ("source.id = false", "id", "date"),
        ("source.sign = -1", "-1", "true"),
        ('source.amount = { sql = "a - b" }', "sql", "sq"),
        ('source = { uri = "${URI}", table = "t" }', ', table = "t"', ""),
        ('target = [{ path = "a", scope = { account = 1 } }]', "scope", "scopes"),
        ('output.compression = "${CODEC}"', "${CODEC}", "zip"),
        ("alerts.max_age_days = 30", "30", "-1"),
        ('state.path = "state"', "path", "folder"),
        ('rules = [{ kind = "pair" }]', "pair", "pear"),
        ('rules = [{ kind = "pair", days = [0, 2] }]', "2]", "2, 3]"),
        ('rules = [{ kind = "group", many_to_many = true }]', "group", "pair"),
        ('rules = [{ kind = "default" }]', " }", ", days = 3 }"),
        ('rules = [{ kind = "pair", fee = { percent = 2.9 } }]', "percent", "percentage"),
        ('rules = [{ kind = "pair", on = [{ target_pattern = "x" }] }]', "target_pattern", "pattern"),
        ('rules = [{ kind = "pair", where = { source = "x > 1" } }]', "source", "ledger"),
        ('rules = [{ kind = "pair", calendar = { holidays = [2026-12-25] } }]', "2026-12-25", "25"),
        ('rules = [{ kind = "pair", rates = [{ base = "A", quote = "B", rate = 2 }] }]', "quote", "to"),
        ('legs = [{ name = "x", source = "a", target = "b", scale = 2 }]', "scale", "days"),
        ('legs = [{ name = "x", source = { feed = "a", id = false }, target = "b" }]', "id =", "path ="),
        ('feeds.a.path = "a.csv"', "feeds.a", 'source.path = "b.csv"\nfeeds.a'),
    ],
)
def test_a_slip_is_pointed_out(right, old, new):
    VALIDATOR.validate(completed(right))
    assert not VALIDATOR.is_valid(completed(right.replace(old, new)))


def test_a_job_needs_both_sides_and_a_place_for_its_results():
    assert VALIDATOR.is_valid(JOB) and VALIDATOR.is_valid(FLOW)
    for job in (JOB, FLOW):
        assert not any(VALIDATOR.is_valid({key: job[key] for key in job if key != lacking}) for lacking in job)


VALUES = ["x", "1", "any", 1, -1, 0.5, True, False, ["x"], [0, 2], [date(2026, 1, 1)], {"sql": "x"}, {"source": "x"}]


@pytest.mark.parametrize("table", ["top", "source", "output", "alerts", *RULE_KINDS])
def test_the_schema_refuses_no_value_that_recon_takes(table, tmp_path):
    def job_with(key, value):
        if table in RULE_KINDS:
            return JOB | {"rules": [{"kind": table, key: value}]}
        return JOB | ({key: value} if table == "top" else {table: JOB.get(table, {}) | {key: value}})

    def is_taken(job):
        try:
            return bool(build_job_options(_resolve(job), tmp_path))
        except recon.ReconError:
            return False

    tables = {"top": SCHEMA, "source": SCHEMA["definitions"]["feed"]}
    keys = (tables.get(table) or SCHEMA["properties"].get(table) or SCHEMA["definitions"][f"{table}_rule"])[
        "properties"
    ]
    taken = [(key, value) for key in keys for value in VALUES if is_taken(job_with(key, value))]
    assert taken
    assert [given for given in taken if not VALIDATOR.is_valid(job_with(*given))] == []


@pytest.mark.parametrize(
    ("part", "place"),
    [
        ('source.sign = "minus"', ["source", "sign"]),
        ('target = [{ path = "a", sign = 2 }]', ["target", 0, "sign"]),
        ('rules = [{ kind = "subset", size = "5" }]', ["rules", 0, "size"]),
    ],
)
def test_an_error_names_the_key_and_not_only_its_table(part, place):
    assert place in [list(error.path) for error in VALIDATOR.iter_errors(completed(part))]


@pytest.mark.parametrize(
    ("rule", "word"),
    [('kind = "pair", dayz = 3', "dayz"), ('kind = "default", days = 3', "days"), ('kind = "pear"', "pear")],
)
def test_a_slip_in_a_rule_gives_one_error_that_names_it(rule, word):
    (error,) = VALIDATOR.iter_errors(completed(f"rules = [{{ {rule} }}]"))
    assert error.validator != "anyOf" and repr(word) in error.message


def test_year_start_may_be_written_as_a_date(tmp_path):
    (tmp_path / "a.csv").write_text("reference,amount,date\nA,1,0203\n")
    side = 'path = "a.csv"\ndate_format = "%d%m"\nyear_start = 2025-07-01\n'
    (path := tmp_path / "job.toml").write_text(text := f'[source]\n{side}[target]\n{side}[state]\npath = "state"\n')
    VALIDATOR.validate(tomllib.loads(text))
    recon.Job.load(path).run()
    assert recon.Store(tmp_path / "state").matches.collect()["date"].to_list() == [date(2026, 3, 2)] * 2
