"""Voids that come early, are repeated, or are taken back."""

import os

import pytest

from recon import Feed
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
    ],
)
def test_a_void_is_in_force_while_a_file_has_it(store, tmp_path, nights, left):
    assert run_nights(store, tmp_path / "bank", nights) == left


def test_voids_are_remembered_and_lifted_in_partitions_too(store, tmp_path):
    nights = [{2: "a-9 b+1"}, {1: "a+3"}, {2: "b+1"}]
    assert run_nights(store, tmp_path / "bank", nights, memory_limit=1) == ["b", "b", "ab"]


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
