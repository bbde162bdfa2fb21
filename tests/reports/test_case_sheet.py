"""A store's workbook is filled in as people do it, and goes back in."""

import random
import shutil
import subprocess

import openpyxl
import polars as pl
import pytest

import recon
from recon import ReconError
from recon.cli import main
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import night


class Book:
    """A store's report, whose cases go by the id of one of their rows."""

    def __init__(self, store, name="report.xlsx"):
        self.store, self.case = store, exceptions(recon.Store(store.path), "case_id")
        self.path = recon.report(store, store.path.parent / name).path
        self.book = openpyxl.load_workbook(self.path)
        self.sheet = self.book["Cases"]

    def line(self, id):
        header = next(row for row in self.sheet.iter_rows() if "case_id" in [cell.value for cell in row])
        lines = ({name.value: cell for name, cell in zip(header, row, strict=True)} for row in self.sheet.iter_rows())
        return next(line for line in lines if line["case_id"].value == self.case[id])

    def fill(self, id, **values):
        line = self.line(id)
        for name, value in values.items():
            line[name].value = value
        return line["case_id"].row

    def apply(self):
        self.book.save(self.path)
        return recon.Store(self.store.path).decide(self.path)

    def refusal(self):
        before = self.store.decisions.collect()
        with pytest.raises(ReconError) as refusal:
            self.apply()
        assert self.store.decisions.collect().equals(before)
        return str(refusal.value)


@pytest.fixture
def store(store):
    source = ["s1 A 10 0", "s2 B 20 0", "s3 C 30 0", "s4 D 40 0", "s5 E 50 0", "s6 F 7 0"]
    night(store, 20, source, ["t1 A 10 9", "t2 B 19 0", "007 X 30 0", "t4 Y 15 0", "t5 Z 25 0", "t6 W 49 0"])
    return store


def column(store, name):
    cases = dict(store.cases.select("case_id", name).drop_nulls().collect().rows())
    return {id: cases[case] for id, case in exceptions(store, "case_id").items() if case in cases}


def fill_in_everything(book):
    book.fill("s1", action="match")
    book.fill("s2", action="write off", account=6855, note="Bank charge")
    book.fill("s3", action="Match", partner="007", note="Wrong reference")
    book.fill("s4", action="match", partner=f"t4 | #{book.case['t5']}")
    book.fill("s5", action="match", partner="t6", confirm="yes", account="0470", note="Discount")
    book.fill("s6", owner="Zoë", note="Asked the payer")


def assert_everything_is_decided(store):
    assert set(matches(store)) == {"s1+t1", "007+s3", "s4+t4+t5", "s5+t6"}
    assert exceptions(store, "status") == {"s2": "written_off", "t2": "written_off", "s6": "open"}
    assert (column(store, "owner"), column(store, "comment")) == ({"s6": "Zoë"}, {"s6": "Asked the payer"})
    booked = store.decisions.drop_nulls("account").select("references", "difference", "account", "why").collect()
    assert booked.rows() == [("B", -1, "6855", "Bank charge"), ("E, W", -1, "0470", "Discount")]


def test_the_sheet_has_a_line_for_each_open_case_and_columns_to_fill_in(store):
    book = Book(store)
    assert book.sheet.max_row - 1 == len(set(book.case.values())) == 10
    line = book.line("s2")
    shown = [line[name].value for name in ("references", "source_amount", "difference", "source_ids", "target_ids")]
    assert shown == ["B", 20, -1, "s2", "t2"]
    assert {line[name].value for name in ("action", "partner", "account", "owner", "note")} == {None}
    [choices] = (it for it in book.sheet.data_validations.dataValidation if line["action"].coordinate in it)
    assert choices.formula1 == '"match,write off,accept"'
    assert "no decision to make" in book.refusal()


def test_a_suggestion_can_be_copied_to_the_partner(store):
    book = Book(store)
    line = {name: cell.value for name, cell in book.line("s3").items()}
    best = recon.suggest(store).filter(id="s3", rank=1).collect().row(0, named=True)
    assert (line["suggestion"], line["suggested_amount"], line["suggested_case"]) == ("007", 30, book.case["007"])
    assert (line["score"], line["reasons"]) == (round(best["score"], 2), best["reasons"])
    assert book.line("s2")["suggestion"].value not in ("s2", "t2")
    book.fill("s3", action="match", partner=line["suggestion"])
    book.apply()
    assert set(matches(store)) == {"007+s3"}


def test_the_sheet_stands_without_suggestions_and_says_so(store, monkeypatch):
    monkeypatch.setattr("recon.reports.case_sheet.MAX_ROWS_FOR_SUGGESTIONS", 5)
    assert Book(store).line("s3")["suggestion"].value is None
    assert "more than 5 rows are unmatched" in recon.report(store, store.path.parent / "again.xlsx").notes[0]


def test_a_store_without_open_cases_has_an_empty_sheet(tmp_path):
    night(store := recon.Store(tmp_path / "clean"), 20, ["s1 A 10 0"], ["t1 A 10 0"])
    assert (book := Book(store)).sheet.max_row == 1
    assert "no decision to make" in book.refusal()


def test_every_kind_of_line_goes_back_in(store, capsys):
    fill_in_everything(book := Book(store))
    book.book.save(book.path)
    assert main(["decide", str(store.path), "from", str(book.path), "--who", "clerk"]) == 0
    assert "does not balance" in capsys.readouterr().err
    assert_everything_is_decided(store)
    assert set(store.decisions.collect()["who"]) == {"clerk"}


def rearrange(book):
    sheet = book.sheet
    lines = [[cell.value for cell in row] for row in sheet.iter_rows(min_row=2)]
    random.Random(1).shuffle(lines)
    for row, values in zip(sheet.iter_rows(min_row=2), lines, strict=True):
        for cell, value in zip(row, values, strict=True):
            cell.value = value
    sheet.insert_cols(1)
    sheet.insert_cols(12, 2)
    sheet["L1"], sheet["L2"], sheet["M1"], sheet["M2"] = "why", "My own", "Twice", "=2*F2"
    sheet.insert_rows(1, 2)
    sheet["B1"], sheet["F40"] = "March", "=SUM(F4:F13)"
    sheet.row_dimensions[5].hidden = sheet.column_dimensions["B"].hidden = True


def test_the_sheet_may_be_sorted_filtered_renamed_and_added_to(store):
    fill_in_everything(book := Book(store))
    rearrange(book)
    book.sheet.title = "To do"
    book.apply()
    assert_everything_is_decided(store)


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not on PATH")
def test_the_workbook_may_be_saved_by_libreoffice(store, tmp_path):
    def save(path, ending):
        profile, folder = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", tmp_path / "saved"
        command = ["soffice", profile, "--headless", "--convert-to", ending, "--outdir", folder, path]
        subprocess.run(command, check=True, capture_output=True, timeout=90)
        return folder / f"{path.stem}.{ending}"

    book = Book(store)
    book.book = openpyxl.load_workbook(save(book.path, "xlsx"))
    book.sheet = book.book["Cases"]
    assert '"match,write off,accept"' in [it.formula1 for it in book.sheet.data_validations.dataValidation]
    fill_in_everything(book)
    book.fill("s3", partner='=TEXT(7,"000")')
    rearrange(book)
    book.book.save(book.path)
    for ending in ("xlsx", "ods"):
        copy = store.backup(tmp_path / ending)
        copy.decide(save(book.path, ending))
        assert_everything_is_decided(copy)


def test_the_sheet_may_be_saved_as_csv(store, tmp_path):
    fill_in_everything(book := Book(store))
    book.book.save(book.path)
    pl.read_excel(book.path, sheet_name="Cases", infer_schema_length=0).write_csv(tmp_path / "cases.csv")
    store.decide(tmp_path / "cases.csv")
    assert_everything_is_decided(store)


def test_each_wrong_line_is_named_and_nothing_is_decided(store):
    book = Book(store)
    book.fill("s6", action="accept", note="This one is right")
    expected = {
        book.fill("s1", action="shred"): "must be match, write off or accept",
        book.fill("s2", action="write off"): "give the reason",
        book.fill("s3", action="match"): "needs a partner",
        book.fill("s4", action="match", partner="t99"): "'t99' is no open row",
        book.fill("s5", action="match", partner="t6"): "does not balance: the target less the source is -1.00 EUR",
        book.fill("t4", partner="s4"): "the action is not match",
        book.fill("t5", action="match", partner="s6", confirm="yes"): "closed by another line",
        book.fill("007", action="match", partner=book.case["s3"]): f"write #{book.case['s3']}",
        book.fill("t6", action="match", partner="#N/A"): "formula that has failed",
    }
    _, *faults = book.refusal().splitlines()
    for fault, (row, words) in zip(faults, sorted(expected.items()), strict=True):
        assert fault.startswith(f"Row {row}: ") and words in fault


def test_two_lines_may_name_each_other_but_not_share_a_partner(store):
    book = Book(store)
    first = book.fill("s4", action="match", partner="007", confirm="yes")
    second = book.fill("s3", action="match", partner="007")
    assert book.refusal().startswith(f"Row {second}: The target's row '007' is decided on twice. Row {first} has it")
    book.fill("s4", action=None, partner=None, confirm=None)
    book.fill("007", action="match", partner="s3", note="Wrong reference")
    assert book.apply().select("source", "target", "why").rows() == [(["s3"], ["007"], "Wrong reference")]


@pytest.mark.parametrize(
    "change",
    [
        lambda store: night(store, 21, ["s4 D 41 0"]),
        lambda store: night(store, 21, ["s9 D 1 0"]),
        lambda store: night(store, 21, target=["t4 Y 16 0"]),
        lambda store: night(store, 21, target=["t9 D 40 0"]),
        lambda store: store.match("s6", "t4", why="Another clerk's"),
        lambda store: store.accept(exceptions(store, "case_id")["s4"], why="Another clerk's"),
    ],
)
def test_a_line_is_stale_once_its_case_or_its_partner_has_changed(store, change):
    book = Book(store)
    row = book.fill("s4", action="match", partner="t4, t5", confirm="yes")
    book.fill("s2", action="accept", note="Unchanged")
    change(store)
    assert book.refusal().startswith(f"Row {row}: ")
    book.fill("s4", action=None, partner=None, confirm=None)
    assert book.apply()["action"].to_list() == ["accept"]


def test_a_case_that_a_decision_has_taken_a_row_from_is_stale(store):
    book = Book(store)
    book.fill("s2", action="write off", note="Only 1.00")
    book.fill("s4", action="match", partner=f"#{book.case['s2']}", confirm="yes")
    store.match("s6", "t2", why="Another clerk's")
    assert book.refusal().count(f"Case {book.case['s2']} is no longer as its line shows it") == 2


def test_a_case_that_changed_before_the_report_needs_no_confirmation(store):
    night(store, 21, target=["t2 B 18 0"])
    (book := Book(store)).fill("s2", action="write off", note="Fee")
    night(store, 22, ["s9 Q 1 0"])
    assert book.apply()["difference"].to_list() == [-2]
    assert "is not open" in book.refusal()


def test_another_stores_workbook_is_refused(store, tmp_path):
    night(other := recon.Store(tmp_path / "other"), 20, ["s1 A 99 0"])
    (book := Book(other)).fill("s1", action="write off", note="Fee")
    assert book.case["s1"] == exceptions(store, "case_id")["s1"]
    book.store = store
    assert "no longer as its line shows it" in book.refusal()


def test_only_owners_that_were_edited_count(store):
    for id in ("s1", "s2", "s3"):
        store.assign(exceptions(store, "case_id")[id], "treasury")
    mine, theirs = Book(store), Book(store, "theirs.xlsx")
    theirs.fill("s1", owner="payables")
    theirs.fill("s4", owner="payables")
    theirs.apply()
    mine.fill("s2", owner=None)
    mine.fill("s4", owner="audit")
    assert "has been given to payables since" in mine.refusal()
    mine.fill("s4", owner=None)
    mine.apply()
    assert column(store, "owner") == {"s1": "payables", "t1": "payables", "s3": "treasury", "s4": "payables"}


def test_a_match_may_take_part_of_its_own_case(store):
    night(store, 21, target=["t7 A 10 12"])
    (book := Book(store)).fill("s1", action="match", partner="t7")
    book.apply()
    assert (set(matches(store)), exceptions(store, "status")["t1"]) == ({"s1+t7"}, "open")


def test_ids_that_repeat_across_sides_accounts_and_equal_rows(tmp_path):
    store = recon.Store(tmp_path / "scoped")
    source = ledger("1 A 10 0", "1 A 10 0", "1 B 5 0", account=["x", "x", "y"])
    night(store, 20, source, ledger("1 C 20 0", "1 D 5 0", account=["x", "y"]), by="account")
    book = Book(store)
    book.case = dict(store.cases.select("references", "case_id").collect().rows())
    assert (book.line("A")["by account"].value, book.line("A")["account"].value) == ("x", None)
    for reference in "AB":
        book.fill(reference, action="match", partner=1)
    assert sorted(book.apply().select("references", "source_amount").rows()) == [("A, C", 20), ("B, D", 5)]
    assert store.exceptions.collect().is_empty() and store.verify() == []


def test_a_workbook_whose_cases_cannot_be_found_does_not_replay_its_log(store):
    store.write_off(number := exceptions(store, "case_id")["s2"], why="Fee")
    store.reopen(number, why="Refunded")
    book = Book(store)
    book.sheet.cell(1, book.sheet.max_column + 1, "Note")
    assert "two columns named 'note'" in book.refusal()
    del book.book["Cases"]
    assert "no sheet of cases" in book.refusal()


def test_cases_that_go_on_over_several_sheets(store, monkeypatch):
    monkeypatch.setattr("recon.reports.excel.MAX_SHEET_ROWS", 7)
    book = Book(store)
    book.fill("s5", action="accept", note="Known")
    book.sheet = book.book["Cases 2"]
    row = book.fill("s6", action="accept")
    assert book.refusal().startswith(f"Row {row} of Cases 2: ")
    book.fill("s6", note="Known")
    assert book.apply().height == 2


def test_a_row_that_is_like_no_other_gets_no_suggestion(tmp_path):
    store = recon.Store(tmp_path / "store")
    night(store, 60, ["s1 A 975 0"], ["t1 X -18.50 27"])
    assert Book(store).line("s1")["suggestion"].value is None


def test_the_next_report_keeps_a_workbook_that_has_a_password(store, tmp_path):
    locked = b"\xd0\xcf\x11\xe0 is how such a file starts"
    (tmp_path / "locked.xlsx").write_bytes(locked)
    recon.report(store, tmp_path / "locked.xlsx")
    assert (tmp_path / "locked-kept-1.xlsx").read_bytes() == locked


def test_the_next_report_keeps_a_workbook_that_someone_has_filled_in(store):
    book = Book(store)
    assert recon.report(store, book.path).notes == []
    for number in (1, 2):
        fill_in_everything(book)
        book.book.save(book.path)
        [note] = recon.report(store, book.path).notes
        assert f"report-kept-{number}.xlsx" in note
    assert len(list(book.path.parent.glob("*.xlsx"))) == 3
    store.decide(book.path.with_name("report-kept-1.xlsx"))
    assert_everything_is_decided(store)


def test_a_partner_of_the_cases_own_side_is_refused_with_the_way_to_name_it(store):
    book = Book(store)
    book.fill("s4", action="match", partner="s5")
    assert f"Write source:s5 for it, or #{book.case['s5']} for its whole case." in book.refusal()
