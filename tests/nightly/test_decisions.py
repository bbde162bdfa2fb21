import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

import recon
from recon import ReconError
from recon.cli import main
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import counts, night


@pytest.fixture
def store(store):
    night(store, 10, ["s1 A 10 0", "s2 B 20 0", "s3 C 30 0"], ["t1 A 10 0", "t2 B 19 0", "t3 X 29 0"])
    return store


def case(store, id):
    return exceptions(recon.Store(store.path), "case_id")[id]


def outcomes(store):
    return dict(store.summary.group_by("outcome").agg(pl.col("rows").sum()).collect().rows())


def test_a_match_by_hand_shows_its_difference_and_survives_later_runs(store):
    match_id = store.match("s3", "t3", why="Paid under the wrong reference", who="clerk")
    record = night(store, 11, ["s3 C 30 0"], ["t4 C 30 0"])
    assert matches(store)["s3+t3"] == "manual"
    assert store.matches.filter(match_id=match_id).collect()["difference"].to_list() == [-1, None]
    assert counts(record, "exceptions_open", "cases_open") == (3, 2)
    [entry] = store.decisions.drop("at").collect().to_dicts()
    assert entry == {
        **{"decision": 1, "action": "match", "who": "clerk", "why": "Paid under the wrong reference"},
        **{"case_id": None, "match_id": match_id, "source": ["s3"], "target": ["t3"], "run": 1},
        **{"references": "C, X", "currency": "EUR", "source_amount": 30, "target_amount": 29, "difference": -1},
        **{"account": None, "owner": None},
    }


def test_the_log_keeps_the_account_that_a_decision_names(store, capsys):
    store.match("s3", "t3", why="Discount", account="4730")
    command = ["decide", str(store.path), "write-off", str(case(store, "s2")), "--why", "Fee", "--account", "6855"]
    assert main(command) == 0
    assert capsys.readouterr().out.split()[-7:] == ["B", "EUR", "20.00", "19.00", "-1.00", "6855", "Fee"]
    assert store.decisions.collect()["account"].to_list() == ["4730", "6855"]
    with pytest.raises(ReconError, match="accept books nothing"):
        recon.Decision(action="accept", case_id=1, why="Right", account="6855")


def test_the_rest_of_a_case_is_classified_again(store):
    store.match("s2", "t3", why="Right")
    assert exceptions(store) == {"s3": "missing_in_target", "t2": "missing_in_source"}


def test_an_undone_pair_is_not_matched_again_but_may_match_others(store):
    store.undo(store.matches.collect()["match_id"][0], why="Two different payments")
    assert matches(store) == {}
    night(store, 11, ["s1 A 10 1"])
    night(store, 12, ["s9 Z 1 0"], rules=[recon.Pair(days=9, name="wide")])
    assert matches(store) == {}
    night(store, 13, target=["t4 A 10 2"])
    assert matches(store) == {"s1+t4": "date_window"}


def test_the_next_run_matches_what_an_undo_has_freed(store):
    night(store, 11, target=["t4 A 10 1"])
    store.undo(store.matches.collect()["match_id"][0], why="It was the later one")
    night(store, 12)
    assert matches(store) == {"s1+t4": "date_window"}


@pytest.mark.parametrize(("action", "status"), [("write_off", "written_off"), ("accept", "accepted")])
def test_a_decided_case_is_no_exception_until_it_is_reopened(store, action, status):
    number = case(store, "s2")
    getattr(store, action)(number, why="Bank charge")
    record = night(store, 11, ["s2 B 20 0"], rules=[recon.Pair(tolerance=1)])
    assert counts(record, "exceptions_open", "cases_open") == (2, 2)
    assert exceptions(store, "status")["t2"] == status
    assert outcomes(store)[status] == 2
    assert store.exceptions.collect()["difference"].sum() == record.amounts[0]["difference"]
    store.reopen(number, why="The bank will refund it")
    assert (exceptions(store, "status")["t2"], case(store, "t2")) == ("open", number)


def test_a_correction_reopens_a_decided_case(store):
    store.write_off(number := case(store, "s2"), why="Small")
    assert night(store, 11, target=["t2 B 2 0"]).exceptions_new == 2
    assert (exceptions(store, "status")["s2"], case(store, "s2")) == ("open", number)


@pytest.mark.parametrize("news", ["t2 B 2 0", "t5 B 7 0"])
def test_a_decision_on_rows_that_have_changed_is_refused(store, news):
    number = exceptions(store, "case_id")["s2"]
    night(store, 11, target=[news])
    for decider, seen in ((store, None), (recon.Store(store.path), 1)):
        with pytest.raises(ReconError, match="changed in run 2"):
            decider.write_off(number, why="Small", run=seen)
    store.write_off(case(store, "s3"), why="Another case, which has not changed")
    assert exceptions(store, "case_id")["s2"] == number
    store.write_off(number, why="Seen again")


@pytest.mark.parametrize("news", ["t2 B 2 0", "t5 B 7 0", "t2 Z 19 0"])
def test_one_who_names_no_run_must_confirm_a_case_that_has_changed(store, news):
    number = case(store, "s2")
    night(store, 11, ["s7 N 1 0"], [news])
    night(store, 12)
    with pytest.raises(ReconError, match=rf"Case {number} changed in run 2.*source s2, 20.00 EUR.*--run 3"):
        recon.Store(store.path).write_off(number, why="Small")
    recon.Store(store.path).write_off(number, why="Small", run=3)
    for never_changed in ("s3", "s7"):
        recon.Store(store.path).accept(case(store, never_changed), why="Known")


def test_one_who_names_no_run_must_confirm_a_match_of_a_corrected_row(store):
    night(store, 11, ["s3 C 31 0"], ["t5 B 3 0"])
    with pytest.raises(ReconError, match=r"row s3 was corrected in run 2.*source s3, 31.00 EUR.*--run 2"):
        recon.Store(store.path).match("s3", "t3", why="Typo")
    recon.Store(store.path).match("s3", "t3", why="Typo", run=2)
    recon.Store(store.path).match("s2", ["t2", "t5"], why="Its case has changed, but these rows have not")


def test_coming_of_age_is_no_change(store):
    night(store, 11, ["s4 D 1 11"])
    number = exceptions(store, "case_id")["s4"]
    night(store, 20)
    store.accept(number, why="Internal transfer")
    assert exceptions(store, "status")["s4"] == "accepted"


@pytest.mark.parametrize(
    ("decide", "complaint"),
    [
        (lambda store: store.match("s1", "t3", why="x"), "'s1' is not an open"),
        (lambda store: store.match("s3", "nobody", why="x"), "'nobody' is not an open"),
        (lambda store: store.match("s3", why="x"), "at least two rows"),
        (lambda store: store.undo(999, why="x"), "999 is not a current match"),
        (lambda store: store.reopen(case(store, "s2"), why="x"), "not a case that was written off"),
        (lambda store: store.accept(case(store, "s2"), why=" "), "needs a reason"),
    ],
)
def test_a_decision_that_cannot_be_made_says_why(store, decide, complaint):
    with pytest.raises(ReconError, match=complaint):
        decide(store)
    assert store.decisions.collect().is_empty()


def test_rows_of_different_scopes_cannot_be_matched(tmp_path):
    store = recon.Store(tmp_path)
    night(store, 9, ledger("s1 A 1 0", account=["x"]), ledger("t1 A 1 0", account=["y"]), by="account")
    with pytest.raises(ReconError, match="never meet"):
        store.match("s1", "t1", why="x")


def test_a_file_of_decisions_is_made_whole_or_not_at_all(store, tmp_path):
    path = tmp_path / "decisions.csv"
    good = f"action,case_id,source,target,why,who\nwrite off,{case(store, 's2')},,,Fee,a\nmatch,,s3,t3,Typo,b\n"
    path.write_text(good + "accept,12345,,,Unknown,c\n")
    with pytest.raises(ReconError, match="Decision 3: Case 12345"):
        store.decide(path)
    assert set(exceptions(store, "status").values()) == {"open"}
    path.write_text(good)
    assert store.decide(path)["who"].to_list() == ["a", "b"]
    assert outcomes(store) == {"exact": 2, "manual": 2, "written_off": 2}


def test_an_exported_table_with_actions_filled_in_is_a_file_of_decisions(store):
    night(store, 11, ["s4 D 1 0", "s5 D 2 0"])
    night(store, 12, ["s5 D 1.5 0", "s6 D 0.5 0"])
    is_marked = (pl.col("key") == "B") | (pl.col("id") == "s4")
    marked = store.exceptions.with_columns(action=pl.when(is_marked).then(pl.lit("accept")), why=pl.lit("Fee"))
    assert marked.filter(key="D").collect()["run"].sort().to_list() == [2, 3, 3]
    assert store.decide(marked.collect())["source"].to_list() == [["s2"], ["s4", "s5", "s6"]]


def test_a_file_must_name_its_run_if_the_rows_have_changed_however_lately_it_was_saved(store, tmp_path):
    night(store, 11, target=["t2 B 2 0"])
    number = exceptions(store, "case_id")["s2"]
    (path := tmp_path / "decisions.csv").write_text(f"action,case_id,why\nwrite_off,{number},Fee\n")
    for run in (None, 1):
        with pytest.raises(ReconError, match="changed in run 2"):
            store.decide(path, run=run)
    assert main(["decide", str(store.path), "from", str(path), "--run", "2"]) == 0


def test_the_log_cannot_be_rewritten(store):
    store.accept(case(store, "s3"), why="Known")
    with closing(sqlite3.connect(store.path / "catalogue.sqlite")) as db, pytest.raises(sqlite3.IntegrityError):
        db.execute("DELETE FROM decisions")


def test_decisions_from_the_command_line(store, capsys):
    def decide(*arguments):
        return main(["decide", str(store.path), *map(str, arguments)]), "".join(capsys.readouterr())

    assert decide("match", "--source", "s3", "--target", "t3", "--why", "\x1b[2J")[0] == 0
    assert decide("write-off", case(store, "s2"), "--why", "Fee", "--who", "a")[0] == 0
    code, said = decide("undo", 999, "--why", "x")
    assert (code, "not a current match" in said) == (1, True)
    _, log = decide("log")
    assert "write_off" in log and "\\x1b[2J" in log


def test_ids_may_come_from_numpy(tmp_path):
    store = recon.Store(tmp_path / "numbered")
    source, target = (ledger(*side).cast({"id": pl.Int64}) for side in (["1 A 10 0", "2 B 5 0"], ["7 C 10 0"]))
    night(store, 10, source, target)
    store.match(np.int64(1), np.array([7]), why="Same payment")
    store.write_off(store.exceptions.collect()["case_id"].to_numpy()[0], why="Too small to chase")
    assert (matches(store), exceptions(store, "status")) == ({"1+7": "manual"}, {2: "written_off"})


def annotations(store):
    return {it: rest for it, *rest in store.cases.select("case_id", "owner", "comment").collect().rows() if any(rest)}


def test_notes_and_owners_stay_with_a_case_and_move_no_row(store):
    number, changes = case(store, "s2"), store.changes.collect()
    store.assign(number, "treasury")
    store.note(number, "Asked the bank")
    assert main(["decide", str(store.path), "note", f"#{number}", "--why", "Asked again"]) == 0
    assert store.changes.collect().equals(changes)
    night(store, 11, target=["t2 B 18 0"])
    assert annotations(store) == {number: ["treasury", "Asked again"]}
    assert annotations(store.at(run=1)) == {}
    assert main(["decide", str(store.path), "assign", str(number), "--owner", ""]) == 0
    store.write_off(number, why="Fee")
    assert annotations(store) == {number: [None, "Asked again"]}
    with pytest.raises(ReconError, match="Case 999 is not a case"):
        store.note(999, "Lost")


def test_a_row_changes_by_the_decision_that_moved_it_and_not_by_a_note_made_with_it(store):
    number = case(store, "s2")
    store.decide([recon.Decision(action=action, case_id=number, why="Fee") for action in ("write_off", "note")])
    assert store.changes.filter(event="written_off").collect()["decision"].to_list() == [1, 1]


def test_every_faulty_line_of_a_file_is_named(store, tmp_path):
    lines = [
        f"accept,{case(store, 's2')},,,",
        ",,,,",
        "accept,777,,,x",
        "match,,s3,t3,x",
        "match,,s1,t3,x",
        "shred,1,,,x",
    ]
    (path := tmp_path / "decisions.csv").write_text("\n".join(["action,case_id,source,target,why", *lines]))
    with pytest.raises(ReconError) as refusal:
        store.decide(path)
    head, *faults = str(refusal.value).splitlines()
    assert head == "Nothing was decided, since 4 lines are wrong or stale."
    for fault, words in zip(faults, ["needs a reason", "Case 777", "'s1' is not an open", "'shred'"], strict=True):
        assert words in fault
    assert store.decisions.collect().is_empty()


def test_an_exports_bank_account_is_not_taken_for_the_journals(store, tmp_path):
    scoped = recon.Store(tmp_path / "scoped")
    night(scoped, 9, ledger("s1 A 1 0", account=["main"]), by="account")
    for each, account in ((scoped, {}), (store, {"account": pl.lit("6855")})):
        export = each.cases.head(1).with_columns(action=pl.lit("write_off"), why=pl.lit("Fee"), **account)
        assert each.decide(export.collect())["account"].to_list() == ["6855" if account else None]


def test_a_person_at_a_terminal_must_confirm_a_difference_and_a_script_is_told_of_it(store, capsys, monkeypatch):
    def match(source, target, *flags):
        code = main(["decide", str(store.path), "match", "--source", source, "--target", target, "--why", "x", *flags])
        return code, "does not balance: the target less the source is -1.00 EUR" in capsys.readouterr().err

    assert match("s2", "t2") == (0, True)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    assert match("s3", "t3") == (1, True)
    assert match("s3", "t3", "--confirm") == (0, True)


def test_a_file_with_a_column_confirm_must_confirm_each_difference(store):
    lines = pl.DataFrame({"action": "match", "source": ["s2", "s3"], "target": ["t2", "t3"], "why": "Discount"})
    with pytest.raises(ReconError, match=r"^Decision 2: The match does not balance"):
        store.decide(lines.with_columns(confirm=pl.Series(["Yes", None])))
    assert store.decide(lines.with_columns(confirm=True))["difference"].to_list() == [-1, -1]


def test_any_line_of_a_case_may_give_its_account_but_two_must_agree(tmp_path):
    store = recon.Store(tmp_path)
    night(store, 31, ["L1 A 5 1"], ["B1 A 1 1"])
    lines = store.exceptions.collect().with_columns(action=pl.lit("write_off"), why=pl.lit("Short"))
    with pytest.raises(recon.ReconError, match="another account"):
        store.decide(lines.with_columns(account=pl.Series(["Fees", "Losses"])))
    log = store.decide(lines.with_columns(account=pl.Series([None, "Losses"])))
    assert log["account", "why"].rows() == [("Losses", "Short")]
