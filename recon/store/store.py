"""`recon.Store`: what nightly runs have built up, to read, to add to and to decide on."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from numbers import Integral

import polars as pl

from recon.engine.columns import ColumnOption
from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.budget import Resources
from recon.feeds.feed import as_feed
from recon.matching.rule import Rule
from recon.monitoring.alerts import Alerts
from recon.monitoring.record import RunRecord
from recon.paths import to_path
from recon.references import normalize_references
from recon.results.periods import ClosedPeriod
from recon.schema import Side, TableName
from recon.store.changes import scan_changes
from recon.store.days import parse_day
from recon.store.decisions.deciding import plan_decisions
from recon.store.decisions.decision import Decision, DecisionList
from recon.store.decisions.decision_files import parse_decisions, read_decision_file
from recon.store.decisions.looks import Looks
from recon.store.periods.closing import Signature, check_matches_stand, plan_close, plan_reopening
from recon.store.periods.verifying import find_edited_inputs
from recon.store.run import IncrementalRun
from recon.store.storage.backup import back_up
from recon.store.storage.catalogue import CATALOGUE, Catalogue
from recon.store.storage.commit import Transaction, open_transaction
from recon.store.storage.past import PastState, find_commit, load_past
from recon.store.storage.run_log import RunLog
from recon.store.storage.state import StoreState
from recon.store.tables import StoreTables, read_decisions
from recon.store.verify import find_faults

Ids = str | int | Sequence[str | int]


class Store:
    """Each table is the store as it stands when you ask for it, also while a run is going."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = to_path(path).resolve()
        self._catalogue = Catalogue(self.path)
        self._pinned: StoreTables | None = None
        self._looks = Looks()

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    @staticmethod
    def is_at(path: str | os.PathLike[str]) -> bool:
        return (to_path(path) / CATALOGUE).is_file()

    def pinned(self) -> "Store":
        """Return the store as it is now, whatever runs commit later, so that its tables agree with one another."""
        store = Store(self.path)
        store._pinned = self.tables()
        return store

    def at(self, day: date | str | None = None, *, run: int | None = None) -> "Store":
        """Return the store as it stood at the end of a day or a run. It can only be read."""
        if (day is None) == (run is None):
            raise ReconError("at takes either a day or a run, as in at('2026-03-31') or at(run=12).")
        if run is not None and (isinstance(run, bool) or not isinstance(run, Integral)):
            raise ReconError(f"run must be the number of a run, not {run!r}.")
        commit = find_commit(self.tables().state, None if day is None else parse_day(day, "The day"), run)
        store = Store(self.path)
        store._pinned = StoreTables(load_past(self._catalogue, commit))
        return store

    def tables(self) -> StoreTables:
        """Return the store at one commit, as reports read it."""
        return self._pinned or StoreTables(StoreState.load(self._catalogue))

    @property
    def exceptions(self) -> pl.LazyFrame:
        """All unmatched rows. `status` says which are `open`, `pending`, `written_off` or `accepted`."""
        return self._watch("exceptions")

    @property
    def cases(self) -> pl.LazyFrame:
        """One row for each case, of any status, with its `owner` and its latest note as `comment`."""
        tables = self.tables()
        return self._looks.watch(tables.case_table(), tables.state.metadata.run)

    @property
    def matches(self) -> pl.LazyFrame:
        """One row for each leg of a match."""
        return self._watch("matches")

    @property
    def rejected(self) -> pl.LazyFrame:
        """Rows that could not be taken in, until a good version arrives."""
        return self.tables().table("rejected")

    @property
    def history(self) -> pl.LazyFrame:
        """Versions of rows that were replaced or withdrawn, with the match or case that each was in."""
        return self.tables().history()

    @property
    def changes(self) -> pl.LazyFrame:
        """The log of what each run and decision did to each row, and so to its match or case. It only grows."""
        tables = self.tables()
        return scan_changes(tables.state, tables.decisions)

    @property
    def controls(self) -> pl.LazyFrame:
        """One row for each check of what was read against what its origin states."""
        return self.tables().controls.lazy()

    @property
    def summary(self) -> pl.LazyFrame:
        """Rows and amount for each side, currency and outcome, from running totals."""
        return self.tables().summary.lazy()

    @property
    def runs(self) -> pl.LazyFrame:
        """One row for each run, oldest first, failed and killed ones too."""
        return self.tables().runs.lazy()

    @property
    def records(self) -> list[RunRecord]:
        """The same runs, as records."""
        return RunLog(self._catalogue).records() if self._pinned is None else self._pinned.records

    @property
    def decisions(self) -> pl.LazyFrame:
        """The log: who decided what, when and why."""
        return self.tables().decisions.lazy()

    @property
    def periods(self) -> list[ClosedPeriod]:
        """The periods that are closed, the earliest first."""
        return list(self.tables().periods)

    @property
    def as_of(self) -> date:
        """The last run's day, which `status` and `age_days` are for."""
        return self.tables().as_of

    def lookup(self, *references_or_ids: str | int) -> dict[str, pl.DataFrame]:
        """Find the rows with such a reference or id, and the rest of their keys, matches and cases.

        Returns their part of `matches`, `exceptions`, `rejected` and `history`, by those names.
        """
        texts = [str(value) for value in references_or_ids]
        keys = [*texts, *normalize_references(pl.Series(texts, dtype=pl.String))]
        with self._catalogue.translate_errors():
            tables = self.tables()
            found = tables.lookup(keys, texts)
        for name in ("matches", "exceptions"):
            self._looks.note(found[name], tables.state.metadata.run)
        return found

    def verify(self) -> list[str]:
        """Read every file and count every row. Returns what is wrong: nothing, for a sound store."""
        with self._catalogue.translate_errors():
            state = self.tables().state
            return [*find_faults(state), *find_edited_inputs(state)]

    def backup(self, folder: str | os.PathLike[str]) -> "Store":
        """Copy the store into a new folder, also while a run is going, and return the copy. It has passed `verify`."""
        self._check_is_present()
        back_up(self._catalogue, to_path(folder).resolve())
        return Store(folder)

    def add(
        self,
        source: object = None,
        target: object = None,
        *,
        as_of: date | str | None = None,
        rules: Sequence[Rule] | str | None = None,
        by: Sequence[ColumnOption] | ColumnOption | None = None,
        compare: Sequence[ColumnOption] | ColumnOption | None = None,
        scale: int = 4,
        watermark: str | Mapping[Side, str] | None = None,
        alerts: Alerts | None = None,
        memory_limit: str | int | None = None,
        temp_dir: str | os.PathLike[str] | None = None,
        feed_changed: bool = False,
        rematch: bool = False,
    ) -> RunRecord:
        """Make one run on a delivery, in any form that `recon.reconcile` takes. The first run makes the store.

        Args:
            source: What has come for the source, if anything. Rows that the store has already do no harm.
            as_of: The day of the run; by default, today. A store's day never goes back.
            watermark: The column that orders the versions of a row, for both sides or by side.
            feed_changed: The feeds' columns are laid out differently now, but their rows mean the same.
            rematch: Put all automatic matches through the rules again, as after a change of rules.
        """
        self._check_is_present()
        run = IncrementalRun(
            feeds=[None if side is None else as_feed(side) for side in (source, target)],
            settings=Settings.from_options(rules, by, scale, compare=compare),
            watermark=watermark,
            as_of=as_of,
            alerts=alerts or Alerts(),
            resources=Resources(memory_limit=memory_limit, temp_dir=temp_dir),
            feed_changed=feed_changed,
            rematch=rematch,
        )
        with run.prepare(self.path, self.path.name) as prepared:
            prepared.commit()
        return prepared.monitor.record

    def match(
        self,
        source: Ids = (),
        target: Ids = (),
        *,
        why: str,
        who: str | None = None,
        account: str | None = None,
        run: int | None = None,
    ) -> int:
        """Match unmatched rows by hand, by their ids, and return the `match_id`. Any difference goes to `account`."""
        sides = [
            list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids] for ids in (source, target)
        ]
        decision = Decision(
            action="match", source=sides[0], target=sides[1], why=why, who=who, account=account, run=run
        )
        return self.decide([decision])["match_id"].item()

    def undo(self, match_id: int, *, why: str, who: str | None = None, run: int | None = None) -> None:
        """Open the rows of a match again. No rule will match them with one another."""
        self.decide([Decision(action="undo", match_id=match_id, why=why, who=who, run=run)])

    def write_off(
        self, case_id: int, *, why: str, who: str | None = None, account: str | None = None, run: int | None = None
    ) -> None:
        """Close a case as money given up. A journal books it to `account`."""
        self.decide([Decision(action="write_off", case_id=case_id, why=why, who=who, account=account, run=run)])

    def accept(self, case_id: int, *, why: str, who: str | None = None, run: int | None = None) -> None:
        """Close a case as right the way it is."""
        self.decide([Decision(action="accept", case_id=case_id, why=why, who=who, run=run)])

    def reopen(self, case_id: int, *, why: str, who: str | None = None, run: int | None = None) -> None:
        """Open a case that was written off or accepted."""
        self.decide([Decision(action="reopen", case_id=case_id, why=why, who=who, run=run)])

    def note(self, case_id: int, why: str, *, who: str | None = None) -> None:
        """Put a note on a case. The latest is its `comment` in `cases`, and the log keeps them all."""
        self.decide([Decision(action="note", case_id=case_id, why=why, who=who)])

    def assign(self, case_id: int, owner: str | None, *, why: str = "", who: str | None = None) -> None:
        """Give a case an owner or, with None, leave it with nobody."""
        self.decide([Decision(action="assign", case_id=case_id, owner=owner or "", why=why, who=who)])

    def decide(
        self,
        decisions: Sequence[Decision] | pl.DataFrame | str | os.PathLike[str],
        *,
        run: int | None = None,
        who: str | None = None,
        confirm: bool | None = None,
    ) -> pl.DataFrame:
        """Make several decisions, all or none, from a report's workbook, another file or a frame.

        Returns their log entries. The options are for the decisions that do not give their own. See `Decision`.

        Args:
            run: The last run seen. By default it is the one as of which the rows were last collected through this
                object; for a file, which may be older, it is unknown.
        """
        self._check_is_present()
        looks = self._looks
        if isinstance(decisions, str | os.PathLike):
            decisions, looks = read_decision_file(to_path(decisions)), Looks()
        is_list = isinstance(decisions, Collection) and not isinstance(decisions, pl.DataFrame)
        if not (all(isinstance(it, Decision) for it in decisions) if is_list else isinstance(decisions, pl.DataFrame)):
            raise ReconError("decisions must be a list of recon.Decision, a DataFrame, or the path of a file.")
        with self._change() as transaction:
            state = transaction.state
            listed = (
                parse_decisions(state, decisions) if isinstance(decisions, pl.DataFrame) else DecisionList.of(decisions)
            )
            knows_looks = run is None and listed.names_rows_by == "id"
            runs = looks.find_runs(listed.decisions) if knows_looks else [run] * len(listed.decisions)
            listed.decisions = [
                it.with_defaults(run=last, who=who, confirm=confirm)
                for it, last in zip(listed.decisions, runs, strict=True)
            ]
            changes = plan_decisions(state, listed)
            check_matches_stand(state, changes)
            transaction.stage(changes)
            transaction.compact()
            first = transaction.commit()
        return read_decisions(transaction.state, first).head(len(listed.decisions))

    def close(
        self, through: date | str, *, who: str | None = None, approved_by: str | None = None, why: str = "Period end"
    ) -> ClosedPeriod:
        """Fix the balances and the matches up to a day. Whatever changes there later counts in the next open period.

        Args:
            through: The period's last day.
            who: The person who has prepared it; by default, the user's login name.
            approved_by: The person who has approved it, who must be someone else.
        """
        day = parse_day(through or "", "through")
        with self._change() as transaction:
            transaction.stage(plan_close(transaction.state, day, Signature(who, approved_by, why)))
            transaction.commit()
        return transaction.state.metadata.periods[-1]

    def reopen_period(
        self, through: date | str, *, why: str, who: str | None = None, approved_by: str | None = None
    ) -> None:
        """Open the last closed period again. Its close stays in the log, with its figures."""
        day = parse_day(through or "", "through")
        with self._change() as transaction:
            transaction.stage(plan_reopening(transaction.state, day, Signature(who, approved_by, why)))
            transaction.commit()

    @contextmanager
    def _change(self) -> Iterator[Transaction]:
        """Lock the store for a decision."""
        self._check_is_present()
        self._catalogue.query("SELECT 1")  # Where there is no store, say so before making a lock file.
        with (
            self._catalogue.lock(),
            open_transaction(self._catalogue) as transaction,
            self._catalogue.translate_errors(),
        ):
            transaction.repair()
            yield transaction

    def _watch(self, name: TableName) -> pl.LazyFrame:
        tables = self.tables()
        return self._looks.watch(tables.table(name), tables.state.metadata.run)

    def _check_is_present(self) -> None:
        if self._pinned is not None and isinstance(self._pinned.state, PastState):
            raise ReconError("This is the store as it once was, which can only be read. Use recon.Store(path) itself.")
