"""Rows that leave the books: voided, or missing from a later export."""

import os

import pytest

import recon
from recon import Feed
from tests.ledgers import command, exceptions, ledger, matches
from tests.nightly.nights import counts, export, job_file, night


@pytest.fixture
def bank(tmp_path):
    (tmp_path / "bank").mkdir()
    return tmp_path / "bank"


@pytest.fixture(params=[None, 1], ids=["in memory", "in partitions"])
def run(request, store, bank):
    """Runs a night on the bank's folder, and returns the ids that the store has afterwards."""

    def run(**options):
        run.record = night(store, 40, target=Feed(bank, **options), memory_limit=request.param)
        return " ".join(sorted(map(str, exceptions(store))))

    return run


def test_a_payment_that_a_re_export_drops_frees_its_partner_and_stays_in_the_history(store, bank):
    night(store, 10, ["s1 A 10 0", "s2 B 20 0"], export(bank / "1.csv", "t1 A 10 0", "t2 B 20 0"))
    record = night(store, 11, target=export(bank / "1.csv", "t1 A 10 0"))
    assert counts(record, "rows_withdrawn", "exceptions_new", "alerts") == (1, 1, [])
    assert (exceptions(store), record.amounts[0]["target"]) == ({"s2": "missing_in_target"}, 10)
    assert store.history.select("id", "rule", "is_withdrawn").collect().rows() == [("t2", "exact", True)]
    assert night(store, 12, target=export(bank / "1.csv", "t1 A 10 0", "t2 B 20 0")).rows_new == 1
    assert matches(store) == {"s1+t1": "exact", "s2+t2": "exact"}


@pytest.mark.parametrize(
    ("exports", "left"),
    [
        pytest.param(["a0 b1", "c2 d3"], "a b c d", id="a new delivery under an old name"),
        pytest.param(["a0 b1", "c2 d3", "c2"], "a b c", id="and its re-export"),
        pytest.param(["a0 b1 c2", "b1 c2 d3", "c2 d3 e4"], "a b c d e", id="a rolling export"),
        pytest.param(["a0 b0 c1", "b0 c1 d2"], "a b c d", id="one that is cut within a day"),
        pytest.param(["a0 b1 c2", "b1 c2 d3", "c2 d3"], "a b c d", id="one that rolls on a quiet day"),
        pytest.param(["a0 b1 c2", "b1 c2 d3", "c2 e4"], "a b c e", id="one that rolls and drops a row"),
        pytest.param(["a0 b0 c0 d1 e2", "d1 f3"], "a b c d f", id="and does so the first time"),
        pytest.param(["a0 b0 c0 d1", "a0 c0 d1 e2"], "a c d e", id="a growing file drops a row of its first day"),
        pytest.param(["a0 b0 c1", "b0 x0 c1 d2"], "b c d x", id="or replaces one"),
        pytest.param(["a0 b1 z99", "b1 c2 z99"], "a b c z", id="a rolling export with a row dated ahead"),
        pytest.param(
            ["a0 b0 c0 " + " ".join(f"{id}5" for id in "defghijklmno"), " ".join(f"{id}5" for id in "defghijklmno")],
            " ".join("abcdefghijklmno"),
            id="one whose first roll comes on a quiet day",
        ),
        pytest.param(["a0 b1 c1", "a1 d2"], "a b c d", id="a new delivery with a correction"),
        pytest.param(["a0 b1 c2", "b1 c2"], "b c", id="the oldest row dropped"),
        pytest.param(["a0 b1 c2 d2", "b1 c2 e3"], "b c e", id="the oldest and another dropped"),
        pytest.param(["a0 b0", "a0 c0"], "a c", id="a row replaced on the same day"),
        pytest.param(["c2 b1 a0", "d3 c2", "d3 c2 b1 a0", "d3 c2 b1"], "b c d", id="a newest-first file that was cut"),
        pytest.param(["d3 c2 b1 a0", "e4 d3", "e4 d3 c2 a0"], "a c d e", id="and had dropped a row behind the cut"),
        pytest.param(["a0 b1 c4 d9", "b1 d9 e10"], "a b d e", id="a thin window moves on and drops a row"),
        pytest.param(["a0 b1", "", "a0"], "a", id="an export that broke off after its header"),
    ],
)
def test_what_a_changed_file_withdraws(bank, run, exports, left):
    for rows in exports:
        export(bank / "bank.csv", *(f"{id} {id} 10 {day}" for id, day in ((it[0], it[1:]) for it in rows.split())))
        ids = run()
    assert ids == left


def test_a_row_stays_while_another_file_has_it(bank, run):
    export(bank / "1.csv", "a A 1 0", "b B 2 1")
    export(bank / "2.csv", "b B 2 1", "c C 3 0")
    run()
    export(bank / "2.csv", "c C 3 0")
    assert run() == "a b c"
    export(bank / "1.csv", "a A 1 0")
    assert run() == "a c"


def test_a_row_that_moves_to_another_file_stays_and_so_do_those_of_an_archived_one(bank, run):
    export(bank / "1.csv", "a A 1 0", "b B 2 1")
    run()
    export(bank / "1.csv", "a A 1 0")
    export(bank / "2.csv", "b B 2 1")
    assert (run(), run.record.rows_withdrawn) == ("a b", 0)
    os.remove(bank / "1.csv")
    assert run() == "a b"


def test_a_line_that_was_read_half_written_goes_when_the_rest_comes(store, bank, run):
    whole = "date,reference,amount\n2026-03-01,A,1250.00\n2026-03-02,B,7.00\n"
    for length in (whole.index("50.00"), whole.index("-02,B"), len(whole)):
        (bank / "1.csv").write_text(whole[:length])
        run()
    assert (sorted(exceptions(store, "amount").values()), run.record.rejected_open) == ([7, 1250], 0)


def test_an_unreadable_line_keeps_its_row_from_being_withdrawn(bank, run):
    path = export(bank / "1.csv", "a A 1 0", "b B 2 1")
    run()
    path.write_text(path.read_text().replace("2.0000", "two"))
    assert (run(), run.record.rejected_open) == ("a b", 1)
    export(path, "a A 1 0")
    assert (run(), run.record.rejected_open) == ("a", 0)


@pytest.mark.parametrize(
    ("replaces", "left"), [("file", "a b c d e"), ("dates", "a b d e"), ("all", "b e"), ("nothing", "a b c d e")]
)
def test_what_a_new_file_replaces(bank, run, replaces, left):
    export(bank / "1.csv", "a A 1 0", "b B 1 1", "c C 1 2", "d D 1 4")
    run(replaces=replaces)
    export(bank / "2.csv", "b B 1 1", "e E 1 3")
    assert [run(replaces=replaces) for _ in range(2)] == [left] * 2
    os.utime(bank / "1.csv", (0, 0))
    assert run(replaces=replaces) == left


def test_a_snapshot_may_go_back_to_an_earlier_one(store, bank, run):
    for number, amount in enumerate((200, 1, 200)):
        export(bank / f"{number}.csv", f"a A {amount} 0")
        run(replaces="all")
    assert exceptions(store, "amount") == {"a": 200}


def test_a_row_may_be_voided_twice_by_equal_files(bank, run):
    ids = []
    for number, lines in enumerate((["ok"], ["void"], ["ok", "void"], ["void"])):
        export(bank / f"{number}.csv", *["a A 1 0", "x X 1 0"][: len(lines)], state=lines)
        ids.append(run(filter="state = 'ok'"))
    assert ids == ["a", "", "a", ""]


def test_a_frame_replaces_the_dates_of_its_own_scopes_only(store):
    night(store, 9, ledger("a A 1 1", "b B 1 1", "c C 1 1", account=["x", "x", "y"]), by="account")
    night(store, 9, Feed(ledger("a A 1 1", account=["x"]), replaces="dates"), by="account")
    assert sorted(exceptions(store)) == ["a", "c"]


def test_a_voided_row_leaves_its_money_to_its_replacement(store, bank):
    night(store, 0, Feed(ledger("s1 A 10 0", state=["ok"]), filter="state = 'ok'"), ["t1 A 10 0"])
    record = night(store, 9, Feed(ledger("s1 A 10 0", "s2 A 10 0", state=["void", "ok"]), filter="state = 'ok'"))
    assert (matches(store), exceptions(store), record.rows_withdrawn) == ({"s2+t1": "exact"}, {}, 1)


@pytest.mark.parametrize("nights", ["one", "two"])
@pytest.mark.parametrize(("states", "left"), [(["ok", "void"], ""), (["pending", "ok"], "a")])
def test_the_later_file_has_the_last_word_even_when_the_earlier_is_read_again(bank, run, nights, states, left):
    for number, state in enumerate(states):
        export(bank / f"{number}.csv", "a A 1 0", state=[state])
        if nights == "two" or number:
            ids = run(filter="state = 'ok'")
    os.utime(bank / "0.csv", (0, 0))
    assert (ids, run(filter="state = 'ok'")) == (left, left)


def test_another_accounts_line_with_the_same_id_voids_nothing(bank, run):
    export(bank / "1.csv", "1 A 10 0", "1 A -10 0", account=["ours", "clearing"])
    export(bank / "2.csv", "1 B 7 0", account=["theirs"])
    assert run(filter="account = 'ours'") == "1"
    export(bank / "3.csv", "1 C 8 0", account=["theirs"])
    assert run(filter="account = 'ours'") == "1"


def test_decisions_outlast_a_half_written_export_and_a_new_description(store, bank):
    rows = ["t0 X 1 0", "t1 Y 10 0", "t2 Z 5 0"]
    night(store, 10, ["s1 A 10 0"], export(bank / "1.csv", *rows, description=["a", "b", "c"]))
    match_id = store.match("s1", "t1", why="Paid under another reference")
    store.write_off(case := exceptions(store, "case_id")["t2"], why="A fee")
    night(store, 11, target=export(bank / "1.csv", rows[0], description=["a"]))
    assert (matches(store), sorted(exceptions(store))) == ({}, ["s1", "t0"])
    for number, words in ((12, "abc"), (13, "ABC")):
        night(store, number, target=export(bank / "1.csv", *rows, description=list(words)))
        assert store.matches.select("match_id", "rule").unique().collect().rows() == [(match_id, "manual")]
        written_off = store.exceptions.filter(status="written_off").select("case_id", "description")
        assert written_off.collect().rows() == [(case, words[2])]


def test_a_decision_does_not_return_with_a_row_that_has_changed(store, bank):
    night(store, 10, ["s1 A 10 0"], export(bank / "1.csv", "t0 X 1 0", "t1 Y 10 0"))
    store.match("s1", "t1", why="Paid under another reference")
    night(store, 11, target=export(bank / "1.csv", "t0 X 1 0"))
    night(store, 12, target=export(bank / "1.csv", "t0 X 1 0", "t1 Y 99 0"))
    assert matches(store) == {}


def test_an_unusual_share_of_withdrawals_alerts(tmp_path):
    job, rows = job_file(tmp_path, pattern="*.csv"), [f"t{n} R{n} 1 0" for n in range(100)]
    codes = []
    for kept in (100, 95, 50):
        export(tmp_path / "bank/1.csv", *rows[:kept])
        codes.append((done := command("run", job, "--as-of", "2026-03-01")).returncode)
    assert codes == [0, 0, 3]
    assert "The target has withdrawn 45 rows (45.00 EUR), and delivered 50" in done.stdout


def test_new_bytes_are_read_whatever_the_size_and_time_say(bank, run):
    for line in ("a A 1 0", "b B 2 1"):
        os.utime(export(bank / "1.csv", line), (0, 0))
        ids = run()
    assert ids == "a b"


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize(("pattern", "name"), [("", "_2.csv"), ("*.csv", "2.CSV"), ("*.csv", ".2.csv")])
def test_a_file_that_is_not_read_is_named(tmp_path, pattern, name, has_state):
    job = job_file(tmp_path, pattern=pattern)
    job.write_text(job.read_text().replace("[state]", "[state]" if has_state else "[output]"))
    for path in ("ledger/1.csv", "bank/1.csv", f"bank/{name}"):
        export(tmp_path / path, "1 A 1 0")
    (tmp_path / "bank/_SUCCESS").touch()
    assert recon.Job.load(job).run().feeds["target"]["files_passed_over"] == [str(tmp_path / "bank" / name)]


def test_a_day_without_rows_between_two_deliveries_under_one_name_withdraws_nothing(bank, run):
    for lines in (["a A 1 0", "b B 2 0"], [], ["c C 3 2"]):
        export(bank / "today.csv", *lines)
        ids = run()
    assert ids == "a b c"


def test_a_correction_that_its_file_drops_gives_way_to_the_older_file(store, bank, run):
    for name, lines in (("1", ["a A 100 0"]), ("2", ["a A 190 0", "b B 1 0"]), ("2", ["b B 1 0"])):
        export(bank / f"{name}.csv", *lines)
        run()
    assert exceptions(store, "amount") == {"a": 100, "b": 1}


@pytest.mark.parametrize(("rival", "nights"), [("a A 7 0", 1), ("a Z 7 5", 2)], ids=["conflict", "reused id"])
def test_a_line_that_was_rejected_over_its_id_is_taken_in_once_it_has_that_alone(store, bank, run, rival, nights):
    export(bank / "1.csv", "x X 1 0", "a A 5 0")
    if nights == 2:
        run()
    export(bank / "2.csv", rival)
    run()
    export(bank / "1.csv", "x X 1 0")
    assert (run(), run.record.rejected_open, exceptions(store, "amount")["a"]) == ("a x", 0, 7)


def test_an_old_snapshot_that_is_touched_beside_a_new_one_has_no_say_but_an_unchanged_part_has(bank, run):
    export(bank / "old.csv", "a A 1 0", "b B 2 0")
    export(bank / "part.csv", "p P 1 0")
    run(replaces="all")
    export(bank / "new.csv", "a A 1 0", "c C 2 0")
    for name in ("old.csv", "part.csv"):
        os.utime(bank / name, (0, 0))
    assert run(replaces="all") == "a c p"


def test_a_file_without_ids_whose_every_row_is_reworded_is_not_counted_twice(store, bank, run):
    for words in ("ab", "AB"):
        export(bank / "1.csv", "_ A 1 0", "_ B 2 0", description=list(words))
        run(id=None)
    assert sorted(exceptions(store, "description").values()) == ["A", "B"]


def test_a_rolling_export_may_mend_a_line_without_an_id(bank, run):
    path = export(bank / "1.csv", "_ A 1 0", "_ B 2 1", "_ C 3 2")
    path.write_text(path.read_text().replace("2026-03-02", "soon"))
    run(id=None)
    export(path, "_ B 2 1", "_ C 3 2", "_ D 4 3")
    assert (len(run(id=None).split()), run.record.rejected_open) == (4, 0)


@pytest.mark.parametrize(
    "nights",
    [
        pytest.param([([], ["t1 Y 100 0"]), ([], []), (["s1 A 100 0"], [])], id="each side is cut in turn"),
        pytest.param([(["s1 A 100 0"], ["t1 Y 10 0"])], id="a line is cut within its amount"),
    ],
)
def test_a_manual_match_stands_again_once_its_rows_are_as_they_were(store, tmp_path, nights):
    whole = (["s1 A 100 0"], ["t1 Y 100 0"])
    for number, sides in enumerate([whole, *nights, whole]):
        files = [export(tmp_path / f"{n}.csv", f"{n} R{n} {n} 0", *lines) for n, lines in enumerate(sides)]
        night(store, 10 + number, *files)
        if number == 0:
            store.match("s1", "t1", why="Paid under another reference")
    assert matches(store) == {"s1+t1": "manual"}


def test_a_write_off_that_stands_again_shares_its_case_with_no_open_row(store, bank, run):
    export(bank / "1.csv", "x X 1 0", "a A 4 0", "b A 6 0")
    run()
    store.write_off(case := exceptions(store, "case_id")["a"], why="A fee")
    for lines in (["a A 4 0", "c A 5000 0"], ["a A 4 0", "b A 6 0", "c A 5000 0"]):
        export(bank / "1.csv", "x X 1 0", *lines)
        run()
    assert sorted(store.exceptions.filter(case_id=case).select("id", "status").collect().rows()) == [
        ("a", "written_off"),
        ("b", "written_off"),
    ]
