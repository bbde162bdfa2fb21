"""Voids that come early, are repeated, or are taken back."""

import itertools
import os
import sqlite3
from contextlib import closing

import pytest

from recon import Feed
from recon.store.intake.filtered_lines import FilteredLines
from recon.store.storage.changeset import Changeset
from recon.store.storage.metadata import Metadata
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import export, night

KEEP = "state = 'ok'"


def write(path, text):
    """Each word is a line: an id, then `+` if it passes the filter or else `-`, and perhaps a watermark."""
    words = text.split()
    states = ["ok" if word[1] == "+" else "void" for word in words]
    export(path, *(f"{it[0]} {it[0]} 10 0" for it in words), state=states, at=[it[2:] or None for it in words])


def run_nights(store, folder, nights, **options):
    """Each night writes some files. Return the ids that the store has after each."""
    found = []
    for files in nights:
        for name, text in files.items():
            write(folder / f"{name}.csv", text)
        night(store, 40, target=Feed(folder, filter=KEEP), watermark="at", **options)
        found.append("".join(sorted(exceptions(store))))
    assert store.verify() == []
    return found


@pytest.mark.parametrize(
    ("nights", "left"),
    [
        pytest.param([{1: "a+"}, {2: "a- b+"}, {2: "b+"}, {2: "a- b+"}], ["a", "b", "ab", "b"], id="dropped, and back"),
        pytest.param([{1: "a+", 2: "a- b+"}, {2: "b+"}], ["b", "ab"], id="it came with its row"),
        pytest.param([{1: "a+ b+"}, {2: "a- b-"}, {2: "b-"}], ["ab", "", "a"], id="from a file of voids"),
        pytest.param([{1: "a+ b+"}, {2: "a-"}, {2: "b-"}], ["ab", "b", ""], id="a new delivery under its name"),
        pytest.param([{1: "a+ b+"}, {1: "a- b+"}, {1: "b+"}], ["ab", "b", "b"], id="no file has the row"),
        pytest.param(
            [{1: "a+", 2: "a- b+", 3: "a- c+"}, {3: "c+"}, {2: "b+"}], ["bc", "bc", "abc"], id="two files have it"
        ),
        pytest.param([{1: "a-", 2: "a+", 3: "a- b+"}, {3: "b+"}], ["b", "ab"], id="the row was pending before"),
        pytest.param([{2: "a+ b+"}, {1: "a-"}, {1: "a- b-"}], ["ab", "b", ""], id="added to an earlier file"),
        pytest.param([{1: "a-"}, {2: "a+"}, {1: "a- b+"}], ["", "a", "ab"], id="a pending line's file grows"),
        pytest.param([{2: "a-9 b+1"}, {1: "a+3"}, {2: "b+1"}], ["b", "b", "ab"], id="before its row, and dropped"),
        pytest.param([{1: "a+1"}, {2: "a-3"}, {3: "a-9"}, {4: "a+5"}], ["a", "", "", ""], id="the later of two"),
        pytest.param([{1: "b+ a-"}, {2: "a+"}, {1: "b+"}, {1: "b+ a-"}], ["b", "ab", "ab", "ab"], id="half-written"),
        pytest.param([{2: "a+"}, {1: "b+ a-"}, {1: "b+"}, {1: "b+ a-"}], ["a", "b", "ab", "b"], id="a void cut off"),
        pytest.param([{1: "b+"}, {2: "a+"}, {1: "b+ a-"}], ["b", "ab", "b"], id="a file's first void"),
        pytest.param([{9: "a+ b+", 10: "a- c+"}, {10: "c+"}], ["bc", "abc"], id="10 comes after 9"),
        pytest.param([{9: "a-", 10: "a+", 11: "a- b+"}, {11: "b+"}], ["b", "ab"], id="pending in 9"),
    ],
)
def test_a_void_is_in_force_while_a_file_has_it(store, tmp_path, nights, left):
    assert run_nights(store, tmp_path / "bank", nights) == left


def test_voids_are_remembered_and_lifted_in_partitions_too(store, tmp_path):
    nights = [{2: "a-9 b+1"}, {1: "a+3"}, {2: "b+1"}]
    assert run_nights(store, tmp_path / "bank", nights, memory_limit=1) == ["b", "b", "ab"]


@pytest.fixture
def deliver(store, tmp_path):
    """Writes a file, in which the lines that begin with `-` fail the filter, and returns the ids after a night."""
    seconds = itertools.count(10**9)

    def deliver(name, *lines, **options):
        states = ["void" if line[0] == "-" else "ok" for line in lines]
        path = export(tmp_path / "bank" / f"{name}.csv", *(line.lstrip("-") for line in lines), state=states)
        os.utime(path, (0, next(seconds)))
        night(store, 40, target=Feed(path.parent, filter=KEEP, **options))
        assert store.verify() == []
        return "".join(sorted(exceptions(store)))

    return deliver


def test_an_old_pending_line_that_is_edited_voids_nothing(deliver):
    deliver(1, "-a A 10 0", "b B 1 0")
    deliver(2, "a A 10 0")
    assert deliver(1, "-a A 11 0", "b B 1 0") == "ab"


def test_an_old_void_is_no_news_to_a_store_that_did_not_note_it(deliver, monkeypatch):
    to_stored = Metadata.to_stored

    def store_without_mark(metadata):
        text, frames = to_stored(metadata)
        return text.replace(b'"filtered_from"', b'"unknown"'), frames

    with monkeypatch.context() as earlier:
        earlier.setattr(Metadata, "to_stored", store_without_mark)
        earlier.setattr(FilteredLines, "note", lambda *_: (Changeset(), None))
        deliver(1, "-a A 10 0", "b B 1 0")
        deliver(2, "a A 10 0", "c C 2 0")
    assert deliver(1, "-a A 10 0", "b B 1 0", "d D 3 0") == "abcd"
    assert deliver(1, "-a A 10 0", "b B 1 0", "d D 3 0", "-c C 2 0") == "abd"


def test_a_void_in_a_file_of_which_format_1_has_kept_no_rows_is_in_doubt(deliver, store):
    deliver(1, "a A 10 0")
    deliver(2, "b B 1 0")
    with closing(sqlite3.connect(store.path / "catalogue.sqlite")) as db, db:
        db.execute("UPDATE delivered SET rows = NULL, sha256 = NULL")
    assert deliver(2, "b B 1 0", "-a A 10 0") == "b"
    assert "doubt" in [alert["kind"] for alert in store.records[-1].alerts]


@pytest.mark.parametrize(("replaces", "left"), [("file", "ab"), ("nothing", "ab"), ("dates", "ab"), ("all", "b")])
def test_a_dropped_void_is_lifted_whatever_the_feed_replaces(deliver, replaces, left):
    deliver(1, "a A 10 0", replaces=replaces)
    assert deliver(2, "-a A 10 2", "b B 1 2", replaces=replaces) == "b"
    assert deliver(2, "b B 1 2", replaces=replaces) == left


@pytest.mark.parametrize(("other", "left"), [("c C 1 0", "bc"), ("-a A 10 2", "b"), ("c C 1 5", "abc")])
def test_a_row_stays_away_while_another_snapshot_lacks_it_or_voids_it(deliver, other, left):
    deliver(1, "a A 10 0", replaces="dates")
    deliver(2, "-a A 10 2", "b B 1 2", replaces="dates")
    deliver(3, other, replaces="dates")
    assert deliver(2, "b B 1 2", replaces="dates") == left


def test_a_charge_that_leaves_its_payout_with_a_new_fee_may_come_in_another(store, tmp_path):
    def run(name, line):
        (tmp_path / f"{name}.csv").write_text(f"id,reference,amount,date\n{line}\n")
        night(store, 40, target=Feed(tmp_path / "*.csv", filter="reference IS NOT NULL"))
        return exceptions(store, "amount")

    assert run(1, "a,PO-2,196,2026-03-03") == {"a": 196}
    assert run(2, "a,,195,") == {}
    assert run(3, "a,PO-3,195,2026-03-05") == {"a": 195}
    assert run(4, "a,,7,2026-03-06") == {"a": 195}


def test_a_row_whose_void_is_dropped_returns_as_its_file_has_it_and_with_its_decision(store, tmp_path):
    def run(name, *lines, state):
        export(tmp_path / "bank" / name, *lines, state=state)
        night(store, 40, ["s1 Z 10 0"], Feed(tmp_path / "bank", filter=KEEP))

    run("1.csv", "a A 10 0", state=["ok"])
    store.match("s1", "a", why="Paid under another reference")
    run("2.csv", "a A 19 0", "b B 1 0", state=["ok", "ok"])
    run("2.csv", "a A 19 0", "b B 1 0", state=["void", "ok"])
    run("2.csv", "b B 1 0", state=["ok"])
    assert matches(store) == {"a+s1": "manual"}
    os.utime(tmp_path / "bank/1.csv", (0, 0))
    assert night(store, 40, target=Feed(tmp_path / "bank", filter=KEEP)).rows_redelivered == 1


@pytest.mark.parametrize("replaces", ["file", "dates"])
def test_a_void_in_a_frame_outranks_only_older_versions_of_its_own_row(store, replaces):
    def run(*lines, state, at):
        night(store, 40, Feed(ledger(*lines, state=state, at=at), filter=KEEP, replaces=replaces), watermark="at")
        return sorted(exceptions(store))

    assert run("a A 1 0", "b B 2 0", "c X 9 0", state=["void"] * 3, at=[5, 5, 5]) == []
    assert store.history.collect().is_empty()
    assert run("a A 1 0", "b B 2 0", "c C 3 0", state=["ok"] * 3, at=[4, 6, 4]) == ["b", "c"]
    assert run("a A 1 1", state=["ok"], at=[7]) == ["a", "b", "c"]


def test_a_void_that_rolls_off_a_file_of_voids_on_a_quiet_day_stays_in_force(deliver):
    rows = [f"{name} {name} 10 {day}" for day, name in enumerate("abcde")]
    deliver("bank", *rows)
    found = [deliver("voids", *(f"-{row}" for row in rows[first:end])) for first, end in [(0, 3), (1, 4), (2, 4)]]
    assert found == ["de", "e", "e"]
