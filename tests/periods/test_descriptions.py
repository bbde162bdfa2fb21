"""Finding and showing rows by their descriptions, and what an edit of one does."""

import openpyxl
import pytest

import recon
from recon.cli import main
from tests.ledgers import ledger
from tests.nightly.nights import job_file, night
from tests.periods.books import MARCH, figures

BOOKS = ledger("L1 A -9 1", "L2 B -40 29", "L3 C -7 30", description=["Screwfix", "Bell Plumbing", "City Skips"])
BANK = ledger("B1 A -9 1", "B3 C -7 32", description=["Card", "Cheque"])


@pytest.mark.parametrize("has_store", [False, True])
def test_a_matched_row_is_found_and_listed_by_its_description(store, tmp_path, has_store):
    if has_store:
        night(store, 40, BOOKS, BANK)
    what = store if has_store else recon.reconcile(BOOKS, BANK)
    (match,) = recon.explain(what, "screwfix").accounts
    assert match.rows["id", "description"].rows() == [("L1", "Screwfix"), ("B1", "Card")]
    assert "Screwfix" in recon.report(what, tmp_path / "page.html").path.read_text()
    sheet = openpyxl.load_workbook(recon.report(what, tmp_path / "book.xlsx", through=MARCH).path)["Statement"]
    assert [row[4] for row in sheet.values if row[0] == "Outstanding payment"] == ["Bell Plumbing", "City Skips"]


def test_an_output_folder_says_how_to_keep_descriptions(tmp_path):
    recon.reconcile(BOOKS, BANK).write_parquet(tmp_path / "plain")
    with pytest.raises(recon.ReconError, match="keep = "):
        recon.explain(tmp_path / "plain", "screwfix")
    feeds = (recon.Feed(it, keep={"description": "description"}) for it in (BOOKS, BANK))
    recon.reconcile(*feeds).write_parquet(tmp_path / "kept")
    assert recon.explain(tmp_path / "kept", "screwfix").accounts[0].kind == "match"


@pytest.mark.parametrize("is_posted", [False, True])
def test_a_run_names_the_decision_that_an_edit_has_ended(tmp_path, capsys, is_posted):
    job, head = job_file(tmp_path, pattern="*.csv"), "date,reference,amount,description\n2026-03-02,B,7,Other\n"

    def run(name, text):
        (tmp_path / name).write_text(text)
        main(["run", str(job), "--as-of", "2026-04-10"])
        return capsys.readouterr().out

    (tmp_path / "bank/03.csv").write_text(f"{head}2026-03-10,A,75,PATEL\n")
    run("ledger/03.csv", f"{head}2026-03-09,A,100,Patel & Sons\n")
    store = recon.Store(tmp_path / "state")
    case = store.cases.collect()["case_id"].item()
    store.write_off(case, why="Short")
    store.close(MARCH)
    if is_posted:
        posting = f"date,reference,amount,description\n2026-04-01,RECON-C{case},-25,Journal\n"
        assert "has ended" not in run("ledger/04.csv", posting)
    said = run("ledger/03.csv", f"{head}2026-03-09,A,100,Patel and Sons\n")
    assert f"Decision 1 (write_off of case {case}: A: Short) has ended" in said
    assert "has ended" not in run("ledger/03.csv", f"{head}2026-03-09,A,100,Patel & Sons\n")
    assert recon.Store(tmp_path / "state").cases.filter(status="open").collect().is_empty()


def test_items_that_were_open_at_the_start_lead_up_to_a_running_balance(tmp_path):
    head = "id,date,reference,amount,balance\n"
    (tmp_path / "books-open.csv").write_text(f"{head}L0,2026-02-24,CHQ,-300,11700\n")
    (tmp_path / "books-03.csv").write_text(f"{head}L1,2026-03-02,A,50,11750\nL2,2026-03-03,B,20,11770\n")
    (tmp_path / "bank.csv").write_text(f"{head}B1,2026-03-02,A,50,12050\nB2,2026-03-03,B,20,12070\n")
    result = recon.reconcile(recon.Feed(tmp_path / "books-*.csv", balance="balance"), tmp_path / "bank.csv")
    assert result.controls.lazy().collect()["holds"].all()
    assert figures(result) == {"target_balance": 12070, "outstanding": -300, "source_balance": 11770}
