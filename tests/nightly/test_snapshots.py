"""Several snapshots that come in one run."""

import os

import pytest

from recon import Feed, ReconError
from tests.ledgers import exceptions
from tests.nightly.nights import export, night


def deliver(store, folder, files, replaces="all", written=None, **options):
    """Each word of a file is a row: its id, its amount and its day, a character each."""
    for number, (name, text) in enumerate(files.items()):
        path = export(folder / f"{name}.csv", *(f"{id} {id} {amount} {day}" for id, amount, day in text.split()))
        os.utime(path, (seconds := written[number] if written else 10**9 + len(os.listdir(folder)), seconds))
    record = night(store, 40, target=Feed(folder, replaces=replaces), **options)
    assert record.rejected_open == 0
    return " ".join(f"{id}{amount:.0f}" for id, amount in sorted(exceptions(store, "amount").items()))


@pytest.mark.parametrize(
    ("replaces", "files", "left"),
    [
        pytest.param("all", {9: "a10 b10 x10", 10: "a20 c11"}, "a2 c1", id="the later replaces the earlier"),
        pytest.param("all", {1: "a30 b10", 2: "a10 b10"}, "a1 b1", id="and takes back its correction"),
        pytest.param("all", {1: "a10", 2: "c10"}, "a1 c1", id="parts"),
        pytest.param("all", {"1a": "a10 x10", "1b": "b10 y10", "2a": "a10", "2b": "b10"}, "a1 b1", id="twice parts"),
        pytest.param("dates", {1: "a10 b11 x12 m10", 2: "b21 m12 c13"}, "a1 b2 c1 m1", id="the days of the later"),
        pytest.param("dates", {1: "a10 b11 x15", 2: "a10 b11", 3: "b11 c17"}, "a1 b1 c1", id="beyond the next file"),
        pytest.param("dates", {1: "a10 x15", 2: "a10 b11", 3: "b11 c17"}, "a1 b1 c1", id="through the next file"),
    ],
)
def test_snapshots_in_one_run_leave_what_they_would_one_by_one(store, tmp_path, replaces, files, left):
    deliver(store, tmp_path / "bank", {0: "a10 b11"}, replaces)
    assert deliver(store, tmp_path / "bank", files, replaces) == left
    os.utime(tmp_path / "bank" / f"{next(iter(files))}.csv", (0, 0))
    assert deliver(store, tmp_path / "bank", {}, replaces) == left


def test_a_first_load_in_partitions_keeps_only_its_last_snapshot(store, tmp_path):
    files = {1: "a10 b10", 2: "a20 c11", 3: "c11 d12"}
    assert deliver(store, tmp_path / "bank", files, memory_limit=1) == "c1 d1"


def test_a_back_dated_void_does_not_widen_its_file_s_days(store, tmp_path):
    export(tmp_path / "bank/1.csv", "a A 1 0", "b B 2 3", state=["ok", "ok"])
    export(tmp_path / "bank/2.csv", "a A 1 0", "c C 3 4", state=["void", "ok"])
    night(store, 40, target=Feed(tmp_path / "bank", replaces="dates", filter="state = 'ok'"))
    assert sorted(exceptions(store)) == ["b", "c"]


def test_a_corrected_reference_links_snapshots_unless_they_may_be_parts_that_are_numbered_afresh(store, tmp_path):
    export(tmp_path / "bank/1.csv", "1 A 10 0", "2 B 20 0")
    export(tmp_path / "bank/2.csv", "1 C 10 0", "2 D 20 0")
    with pytest.raises(ReconError, match="two parts of one snapshot, or two snapshots"):
        night(store, 40, target=Feed(tmp_path / "bank", replaces="all"))
    export(tmp_path / "bank/2.csv", "1 C 10 0", "3 D 30 1")
    night(store, 40, target=Feed(tmp_path / "bank", replaces="all"))
    assert exceptions(store, "reference") == {"1": "C", "3": "D"}


def test_the_last_days_decide_where_names_and_times_disagree(store, tmp_path):
    assert deliver(store, tmp_path / "a", {"friday": "a10 c14", "monday": "a10 b10"}, written=[99, 0]) == "a1 c1"
    assert deliver(store, tmp_path / "b", {1: "a10 d10", 2: "a10 e11"}, written=[99, 0]) == "a1 e1"


def test_snapshots_in_no_clear_order_are_refused(store, tmp_path):
    with pytest.raises(ReconError, match=r"final.csv and .*first.csv .* not clear which is the later"):
        deliver(store, tmp_path / "bank", {"final": "a10 c10", "first": "a10 b10"}, written=[99, 0])


def test_files_that_share_very_few_rows_are_refused(store, tmp_path):
    with pytest.raises(ReconError, match=r"share 1 of 10 rows.*two parts of one snapshot, or two snapshots"):
        deliver(store, tmp_path / "bank", {1: " ".join(f"{id}10" for id in "abcdefghij"), 2: "j10 k10"})
