"""`recon report`, on folders and job files, sound and damaged."""

import shutil

import polars as pl
import pytest

import recon
from tests.ledgers import ROOT, command, ledger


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
