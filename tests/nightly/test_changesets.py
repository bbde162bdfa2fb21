"""A night is a value before it is a write."""

from contextlib import ExitStack

import pytest

import recon
from recon.engine.settings import Settings
from recon.schema import SIDES
from recon.scratch import ScratchFolder
from recon.store.intake.delivery import DeliveryFinder
from recon.store.plan import Night, plan_changes
from recon.store.storage.commit import open_transaction
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import night


def plan(store, source, target):
    state, settings = store.tables().state, Settings.from_options()
    finder = DeliveryFinder(state, settings, None, ScratchFolder(None), ExitStack())
    feeds = (recon.Feed(ledger(*source)), recon.Feed(ledger(*target)))
    return plan_changes(state, Night(settings, [finder.find(*it, None) for it in zip(SIDES, feeds, strict=True)]))[0]


def ids(entries):
    return {(status, id) for _, status, rows in entries for id in rows["id"]}


def test_planning_a_night_writes_nothing_and_says_all_that_it_changes(store):
    night(store, 10, ["s1 A 10 0", "s2 B 20 0"], ["t1 A 10 0"])
    before = {path: path.read_bytes() for path in store.path.rglob("*") if path.is_file()}

    changes = plan(store, ["s1 A 11 0"], ["t2 B 20 0"])

    assert {path: path.read_bytes() for path in store.path.rglob("*") if path.is_file()} == before
    assert ids(changes.removed) == {("matched", "s1"), ("matched", "t1"), ("open", "s2")}
    assert ids(changes.added) == {
        ("replaced", "s1"),
        ("open", "s1"),
        ("open", "t1"),
        ("matched", "s2"),
        ("matched", "t2"),
    }
    assert (changes.counts.opened, changes.counts.closed) == (2, 1)


@pytest.mark.parametrize("commits", [False, True])
def test_a_staged_changeset_counts_only_once_it_is_committed(store, commits):
    night(store, 10, ["s1 A 10 0"])
    files, changes = set(store.path.rglob("*")), plan(store, [], ["t1 A 10 0"])
    with open_transaction(store.tables().state.catalogue) as transaction:
        transaction.stage(changes)
        assert matches(store) == {}
        if commits:
            transaction.commit()
    assert matches(store) == ({"s1+t1": "exact"} if commits else {})
    assert (set(store.path.rglob("*")) == files) is not commits


def test_a_night_runs_each_rule_once_even_where_an_exception_has_history(store, monkeypatch):
    night(store, 10, ["s1 A 10 0"], ["t1 A 10 0"])
    seen, find = [], recon.Pair.find
    monkeypatch.setattr(recon.Pair, "find", lambda rule, rows: seen.append((rule.name, len(rows))) or find(rule, rows))
    night(store, 20, ["s2 B 5 0"], ["t2 A 10 0", "t3 B 5 0"])
    assert seen == [("exact", 5), ("date_window", 1)]
    assert exceptions(store) == {"t2": "duplicate_in_target"}


@pytest.mark.parametrize("memory_limit", [None, 1])
@pytest.mark.parametrize("name", ["inherited", "_at", "seen", "was", "date_before", "_key", "group", "named", "what"])
def test_a_scope_may_have_any_name_that_the_tables_do_not_use(store, name, memory_limit):
    def rows(*lines):
        return ledger(*lines, **{name: ["main"] * len(lines)})

    options = {"by": name, "memory_limit": memory_limit}
    night(store, 10, rows("s1 A 10 0", "s2 B 20 0", "s3 C 5 0"), rows("t1 A 10 0", "t2 B 19 0"), **options)
    night(store, 11, rows("s1 A 12 0", "s2 B 20 0"), rows("t3 D 5 0"), **options)
    store.match("s3", "t3", why="Same payment")
    store.write_off(exceptions(store, "case_id")["s2"], why="Bank charge")
    assert exceptions(store, "status") == {"s1": "open", "t1": "open", "s2": "written_off", "t2": "written_off"}


def test_a_row_that_moves_twice_in_one_night_is_written_once(store):
    night(store, 10, ledger("s1 A 10 0", edited=[1]), ledger("t1 B 5 0", edited=[1]), watermark="edited")
    # Each comes again with a later watermark, and also gets its partner.
    source, target = ledger("s1 A 10 0", "s2 B 5 0", edited=[2, 2]), ledger("t1 B 5 0", "t2 A 10 0", edited=[2, 2])
    night(store, 11, source, target, watermark="edited")
    assert (matches(store), exceptions(store)) == ({"s1+t2": "exact", "s2+t1": "exact"}, {})


def test_a_decision_sees_what_the_one_before_it_has_left(store):
    night(store, 10, ["s1 A 10 0"], ["t1 A 7 0", "t2 A 2 0", "t3 A 2 0"])
    case = exceptions(store, "case_id")["s1"]
    by_hand = recon.Decision(action="match", source=["s1"], target=["t1"], why="Short-paid")
    store.decide([by_hand, recon.Decision(action="write_off", case_id=case, why="Not ours")])
    assert (matches(store), exceptions(store, "status")) == (
        {"s1+t1": "manual"},
        dict.fromkeys(["t2", "t3"], "written_off"),
    )
