"""`recon report`, on folders and job files, sound and damaged."""

import shutil
from datetime import date

import openpyxl
import polars as pl
import pytest

import recon
from recon.jobs import steps
from recon.reports import overview
from recon.reports.report import write_report
from tests.ledgers import ROOT, command, ledger
from tests.reports.looking import front, values


@pytest.fixture
def folder(demo, tmp_path):
    demo.write_parquet(tmp_path / "out [1]")
    return tmp_path / "out [1]"


def test_a_job_file_stands_for_its_output(tmp_path):
    for name in ("data", "pipelines"):
        shutil.copytree(ROOT / name, tmp_path / name)
    early = command("report", "pipelines/demo.toml", cwd=tmp_path)
    assert (early.returncode, "has not been run" in early.stderr) == (1, True)
    recon.Job.load(tmp_path / "pipelines/demo.toml").run()
    assert command("report", "pipelines/demo.toml", "-o", "new/r.html", cwd=tmp_path).returncode == 0
    page = (tmp_path / "new/r.html").read_text()
    assert "ledger.csv" in page and "INV-1006" in page
    assert str(tmp_path) not in page


@pytest.mark.parametrize(
    ("table", "change", "words"),
    [
        ("matches", lambda rows: rows.slice(1), "12 rows, but 11 have an outcome"),
        ("exceptions", lambda rows: rows.with_columns(pl.col("amount") * 2), "the differences add up to"),
        ("summary", lambda rows: rows.with_columns(pl.col("amount") * 2), "but the summary says"),
    ],
)
def test_changed_tables_fail_the_proof(folder, table, change, words):
    path = folder / f"{table}.parquet"
    change(pl.read_parquet(path, glob=False)).write_parquet(path)
    done = command("report", folder, "-o", folder / "report.html")
    assert done.returncode == 3
    assert words in done.stdout and words in (folder / "report.html").read_text()


def test_bad_paths_get_a_message_and_leave_an_earlier_report(folder, tmp_path):
    (report := tmp_path / "report.html").write_text("earlier")
    (folder / "exceptions.parquet").write_text("damaged")
    for what, path, words in [
        (tmp_path / "nowhere", report, "is not a folder"),
        (tmp_path, report, "it has no matches.parquet"),
        (folder, report, "Cannot read the tables"),
        (folder, tmp_path / "report.pdf", "must end in .html or .xlsx"),
        (ledger(), report, "not a DataFrame"),
    ]:
        with pytest.raises(recon.ReconError, match=words):
            recon.report(what, path)
    assert report.read_text() == "earlier"


def test_a_notebook_shows_a_summary(demo):
    shown = demo._repr_html_()
    assert "25 rows: 11 matched (44.0%), 14 exceptions in 8 cases, 0 rejected" in shown
    assert "<td>date_window</td>" in shown
    assert (
        "<b>x" not in recon.reconcile(ledger("a A 1 0 <b>x"), ledger(), rules=[recon.Pair(name="<b>x")])._repr_html_()
    )


def test_a_job_diagnoses_and_reports_as_it_runs(tmp_path):
    source = ledger(*(f"s{n} R{n} {n + 1} 0" for n in range(9)))
    source.write_csv(tmp_path / "source.csv")
    source.with_columns(pl.col("amount") * 100).write_csv(tmp_path / "target.csv")
    feeds = "".join(f'[{side}]\npath = "{side}.csv"\nid = "id"\n' for side in ("source", "target"))
    for name, state in {"one-off": "", "nightly": '[state]\npath = "state"\n'}.items():
        (tmp_path / "job.toml").write_text(f'{feeds}{state}[output]\npath = "{name}"\nreport = "{name}.html"\n')
        done = command("run", tmp_path / "job.toml", *(["--as-of", "2026-03-01"] if state else []))
        for shown in (done.stdout, (tmp_path / f"{name}.html").read_text()):
            assert "In 9 pairs" in shown and "[target] minor_digits = 2" in shown


SCOPES = "place prefix cut size source target status age_days len cases count values rank json differs is_missing 0"


@pytest.mark.parametrize("name", [*SCOPES.split(), "a b"])
def test_a_scope_may_have_any_name(name, tmp_path):
    source = ledger(*(f"s{n} R{n} {n + 1} 0" for n in range(9)), **{name: ["north"] * 9})
    recon.reconcile(source, source.with_columns(reference="X" + pl.col("reference")), by=name).write_parquet(tmp_path)
    assert [finding["count"] for finding in recon.diagnose(tmp_path)] == [9]
    assert recon.report(tmp_path, tmp_path / "report.html").path.read_text().count('"north"') == 18
    assert recon.report(tmp_path, tmp_path / "report.xlsx").proof_failure is None
    assert values(openpyxl.load_workbook(tmp_path / "report.xlsx")["Exceptions"], name) == ["north"] * 18
    assert "north" in str(recon.explain(tmp_path, "R1"))
    assert set(recon.explain(tmp_path, "R1").accounts[0].candidates[name]) == {"north"}


@pytest.mark.parametrize("name", ["size", "source", "len", "cases", "count", "differs"])
def test_so_may_a_scope_of_a_store(name, store, book_of, tmp_path):
    source = ledger(*(f"s{n} R{n} {n + 1} 0" for n in range(9)), **{name: ["north"] * 9})
    store.add(source, source.with_columns(reference="X" + pl.col("reference")), by=name, as_of="2026-04-01")
    assert [finding["count"] for finding in recon.diagnose(store)] == [9]
    assert recon.report(store, tmp_path / "report.html").path.read_text().count('"north"') == 18
    assert values(book_of(store)["Exceptions"], name) == ["north"] * 18
    assert "north" in str(recon.explain(store, "R1"))


@pytest.mark.parametrize("ids", [[b"\xff\x00", b"a"], [1.5, None], [date(2026, 1, 1)] * 2, [True, False], [None, None]])
def test_ids_may_be_of_any_type(ids, tmp_path):
    result = recon.reconcile(ledger("a A 1 0", "b B 2 0", id=ids), ledger("a A 1 0", "b B 3 0", id=ids))
    for name in ("report.html", "report.xlsx"):
        assert recon.report(result, tmp_path / name).proof_failure is None
    if ids[0] == b"\xff\x00":
        assert "ff00" in str(recon.explain(result, "ff00"))
    assert [account.outcome for account in recon.explain(result, "B").accounts] == ["amount_mismatch"]


def test_a_report_never_replaces_a_workbook_that_was_read(tmp_path, store):
    ledger("t A 1 0").write_excel(statement := tmp_path / "bank.xlsx")
    recon.reconcile(ledger("s A 1 0"), statement).write_parquet(tmp_path / "out")
    store.add(ledger("s A 1 0"), statement)
    for what in (tmp_path / "out", store):
        with pytest.raises(recon.ReconError, match="overwrite the input"):
            recon.report(what, statement)


@pytest.mark.parametrize("error", [OverflowError, pl.exceptions.PanicException])
def test_a_diagnosis_that_fails_costs_a_report_only_its_causes(demo, tmp_path, monkeypatch, error):
    def fail(_):
        raise error("out of range")

    monkeypatch.setattr(overview, "diagnose", fail)
    note = "Likely causes are left out, since the search for them failed: out of range."
    page, book = (recon.report(demo, tmp_path / name) for name in ("report.html", "report.xlsx"))
    assert page.notes == book.notes == [note]
    assert note in page.path.read_text() and "INV-1006" in page.path.read_text()
    assert (note,) in front(openpyxl.load_workbook(book.path))


def test_findings_that_are_given_are_not_worked_out_again(tmp_path):
    source = ledger(*(f"s{n} R{n} {n + 1} 0" for n in range(9)))
    tables = recon.reconcile(source, source.with_columns(-pl.col("amount"))).tables()
    given = {"cause": "day_shift", "count": 9, "message": "Known already.", "setting": None}
    pages = [write_report(tables, tmp_path / "r.html", findings).path.read_text() for findings in (None, [], [given])]
    assert ["opposite signs" in page for page in pages] == [True, False, False]
    assert "Known already." in pages[2]


@pytest.mark.parametrize("fails", [False, True])
def test_a_job_diagnoses_once_and_its_report_says_if_that_failed(tmp_path, monkeypatch, fails):
    calls = []

    def diagnose(tables):
        calls.append(tables)
        if fails:
            raise OverflowError("out of range")
        return []

    for module in (steps, overview):
        monkeypatch.setattr(module, "diagnose", diagnose)
    ledger("s A 1 0").write_csv(tmp_path / "rows.csv")
    feeds = '[source]\npath = "rows.csv"\n[target]\npath = "rows.csv"\n'
    (tmp_path / "job.toml").write_text(f'{feeds}[output]\npath = "out"\nreport = "report.html"\n')
    recon.Job.load(tmp_path / "job.toml").run()
    assert ("Likely causes are left out" in (tmp_path / "report.html").read_text()) == fails
    assert fails or len(calls) == 1
