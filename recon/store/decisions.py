"""What people decide about a store's rows: to match them, undo a match, or write off, accept or reopen a case."""

import dataclasses
import getpass
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import polars as pl
from polars import col

from recon.display import format_value
from recon.engine.differences import place_differences
from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.options import build_options, validate_options
from recon.results.cases import summarize_cases
from recon.schema import DECIDED, MANUAL, SIDE, SIDES, UNDECIDED, Status, as_money
from recon.store.affected import BySide, RematchRequest
from recon.store.changeset import Changeset, Entries
from recon.store.index import LookupKeys
from recon.store.metadata import Metadata
from recon.store.rematch import rematch
from recon.store.schema import CASE_RUN
from recon.store.state import StoreState
from recon.store.tables import parse_ids

Action = Literal["match", "undo", "write_off", "accept", "reopen"]


class _Effect(NamedTuple):
    named_by: str  # The column by which a decision names its rows.
    before: Sequence[Status]  # The statuses that they must have.
    after: Status | None  # The status that they get; None if they go back to the rules.
    complaint: str


_EFFECTS: dict[Action, _Effect] = {
    "match": _Effect("id", UNDECIDED, "matched", "is not an open or pending row"),
    "undo": _Effect("match_id", ["matched"], None, "is not a current match"),
    "write_off": _Effect("case_id", UNDECIDED, "written_off", "is not an open or pending case"),
    "accept": _Effect("case_id", UNDECIDED, "accepted", "is not an open or pending case"),
    "reopen": _Effect("case_id", DECIDED, None, "is not a case that was written off or accepted"),
}
_BOOKED = ("match", "write_off")  # A journal has entries for these.
_NUMBER = "recon_decision"  # A decision's number among those that are made together.
_BETWEEN_IDS = "|"
_MAX_ROWS_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class Decision:
    """One decision of a person's, for `Store.decide`.

    Args:
        action: What to do. `match` takes ids, `undo` a `match_id`, and the others a `case_id`.
        why: The reason, for the log.
        who: By default, the user's login name.
        source: With `target`, the ids of the rows to match.
        account: The account that a journal books a write-off, or the difference of a match, to.
        run: The last run that the person has seen. If a later one has changed the rows, the decision is refused.
            Without it, the decision is refused if the rows have ever changed, since they may have been seen before.
    """

    action: Action
    why: str
    who: str | None = None
    case_id: int | None = None
    match_id: int | None = None
    source: Sequence[str | int] = ()
    target: Sequence[str | int] = ()
    account: str | None = None
    run: int | None = None

    def __post_init__(self) -> None:
        validate_options(self)
        if not self.why.strip():
            raise ReconError("A decision needs a reason. Say why.")
        column = _EFFECTS[self.action].named_by
        if column == "id" and len(set(map(str, self.source))) + len(set(map(str, self.target))) < 2:
            raise ReconError("match needs the ids of at least two rows, as source and target.")
        if column != "id" and getattr(self, column) is None:
            raise ReconError(f"{self.action} needs a {column}.")
        if self.account is not None and self.action not in _BOOKED:
            raise ReconError(f"{self.action} books nothing, so it takes no account.")
        if self.account is not None and not self.account.strip():
            raise ReconError("account is empty. Name one, or leave it out.")
        if any(abs(number or 0) >= 2**63 for number in (self.case_id, self.match_id, self.run)):
            raise ReconError("case_id, match_id or run is larger than any can be.")


def parse_decisions(table: pl.DataFrame) -> list[Decision]:
    """Return a decision for each line that has an `action`. Other columns are ignored, so an exported table will do."""
    if {"side", "row", "account"} <= set(table.columns):  # In an export of rows, that is the bank account.
        table = table.drop("account")
    if "action" not in table.columns:
        raise ReconError(f"Decisions need a column 'action'. There are: {', '.join(table.columns)}.")
    lines = table.select(name for name in Decision.__dataclass_fields__ if name in table.columns)
    # An exported table has a line for each row of a case or match, and the person saw them all.
    for group in ("case_id", "match_id"):
        if group in lines.columns and "run" in lines.columns:
            latest = col("run").cast(pl.Int64, strict=False).max().over(group).cast(pl.String)
            lines = lines.with_columns(run=pl.coalesce(pl.when(col(group).is_not_null()).then(latest), "run"))
    lines = lines.with_row_index("line", 1).filter(col("action").cast(pl.String).str.strip_chars() != "")
    decisions, last_action = [], dict[object, str]()
    for line in lines.iter_rows(named=True):
        where = f"Row {line.pop('line')} of the decisions"
        cells = {name: _parse_cell(name, value) for name, value in line.items() if value not in (None, "")}
        if cells["action"] not in _BOOKED:
            cells.pop("account", None)
        decision = build_options(Decision, cells, where)
        about = (decision.case_id, decision.match_id, tuple(decision.source), tuple(decision.target))
        if last_action.get(about) != decision.action:  # Several lines of a case may say the same.
            decisions.append(decision)
        last_action[about] = decision.action
    return decisions


def _parse_cell(name: str, value: Any) -> Any:
    if name in ("source", "target"):
        return value if isinstance(value, list) else [id.strip() for id in str(value).split(_BETWEEN_IDS)]
    if name == "account":
        return str(value).strip()
    if name == "action":
        return str(value).strip().lower().replace("-", "_").replace(" ", "_")
    if name in ("case_id", "match_id", "run") and isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    return value


def plan_decisions(state: StoreState, decisions: Sequence[Decision]) -> Changeset:
    """Return what the decisions, made in order, do to the store. Raises if any of them cannot be made."""
    for action, numbered in itertools.groupby(enumerate(decisions, 1), lambda pair: pair[1].action):
        alike = _AlikeDecisions(state, action, dict(numbered), is_only_decision=len(decisions) == 1)
        state = state.after(alike.plan())
    return state.planned


@dataclass(frozen=True)
class _AlikeDecisions:
    """Neighbouring decisions of one action, by their number. They are checked and planned together."""

    state: StoreState
    action: Action
    decisions: Mapping[int, Decision]
    is_only_decision: bool

    def plan(self) -> Changeset:
        state, status = self.state, _EFFECTS[self.action].after
        rows, metadata = self._find_rows(), state.metadata
        if self.action == "match":
            rows = self._narrow_ids(rows)
        self._check_seen(rows)
        self._check_scopes(rows)
        request = RematchRequest(leaving=rows, arrivals=rows if status is None else {}, mode="decision")
        if self.action == "match":
            rows, metadata = _make_matches(metadata, rows)
        elif self.action == "undo":
            metadata = _block_pairs(metadata, rows)
        changes = Changeset(added=[] if status is None else [Entries(side, status, rows[side]) for side in SIDES])
        changes = dataclasses.replace(changes, metadata=metadata, decisions=self._build_log_entries(rows))
        # The job's rules are not at hand, so the rows left are only classified. The next run tries to match them.
        return changes.then(rematch(state.after(changes), Settings([], state.schema.by, state.schema.scale), request))

    def _find_rows(self) -> BySide:
        """Return the entries that the decisions are about, each with the number of its decision."""
        column, statuses, _, complaint = _EFFECTS[self.action]
        rows, absent = {}, []
        for side in SIDES:
            if column == "id":
                pairs = [(number, str(id)) for number, it in self.decisions.items() for id in getattr(it, side)]
                named = pl.DataFrame(pairs, {_NUMBER: pl.Int64, "named": pl.String}, orient="row").unique()
                named, noun = named.with_columns(id=parse_ids(self.state, side, named["named"])), f"The {side}'s id"
            else:
                values = [getattr(it, column) for it in self.decisions.values()]
                named = pl.DataFrame({_NUMBER: list(self.decisions), "named": values, column: values})
                noun = column.removesuffix("_id").capitalize()
            self._refuse(named.filter(~col("named").is_first_distinct()), f"{noun} {{named!r}} is decided on twice.")
            found = self.state.find(side, statuses, LookupKeys(named[column]))
            rows[side] = found.join(named.select(_NUMBER, column), on=column).sort("row")
            absent.append(named.join(found, on=column, how="anti"))
            if column == "id" or side == "target":  # A case or a match may lie on one side.
                missing = absent[-1] if column == "id" else absent[0].join(absent[1], on=_NUMBER, how="semi")
                self._refuse(missing, f"{noun} {{named!r}} {complaint}; it may have changed since you looked.")
        return rows

    def _narrow_ids(self, rows: BySide) -> BySide:
        """An id may name rows in several scopes, and several equal rows in one.

        A match takes the one scope in which all its ids are found, and of equal rows the first.
        """
        by = self.state.schema.output().by
        both = _both_sides(rows, _NUMBER, "row", col("id").cast(pl.String), *(col(n).cast(it) for n, it in by.items()))
        both = both.filter(pl.struct(_NUMBER, "side", "id", *by).is_first_distinct())
        has_all = pl.len().over(_NUMBER, *by) == pl.struct("side", "id").n_unique().over(_NUMBER)
        both = both.filter(has_all | ~has_all.any().over(_NUMBER))
        is_repeated = ~pl.struct(_NUMBER, "side", "id").is_first_distinct()
        self._refuse(
            both.filter(is_repeated, has_all), "The {side}'s id {id!r} names a row in more than one `by` scope."
        )
        return {side: rows[side].join(both.filter(side=side), on=[_NUMBER, "row"], how="semi") for side in SIDES}

    def _check_seen(self, rows: BySide) -> None:
        """Refuse a decision on rows that may not be as the person saw them."""
        runs = pl.Series([decision.run for decision in self.decisions.values()], dtype=pl.Int64)
        seen = pl.DataFrame({_NUMBER: list(self.decisions), "seen": runs})
        self._refuse(
            _both_sides(rows, _NUMBER, col("id").cast(pl.String), "run")
            .join(seen, on=_NUMBER)
            .filter(col("run") > col("seen")),
            "The {side}'s row {id!r} or its case changed in run {run}, after run {seen} was seen. Look again.",
        )
        if runs.has_nulls():
            changes = self._find_last_changes(rows).join(seen.filter(col("seen").is_null()), on=_NUMBER)
            if changes.height:
                first = changes.sort(_NUMBER, "run").head(1)
                self._refuse(
                    first.with_columns(now=pl.lit(self._describe_rows(rows, first[_NUMBER].item()))),
                    "{what} in run {run}, perhaps after you looked. The rows are now: {now}. "
                    f"If that is what you mean, give the run that you have seen: --run {self.state.metadata.run}.",
                )

    def _find_last_changes(self, rows: BySide) -> pl.DataFrame:
        """For each decision whose rows have not always been as they are, say `what` changed and in which `run`.

        A correction ends a decided case, and an undone match can be made again, so `reopen` and `undo` need no check.
        """
        found = [pl.DataFrame(schema={_NUMBER: pl.Int64, "what": pl.String, "run": pl.Int64})]
        for side in SIDES:
            if self.action == "match":
                past = self.state.find(side, ["replaced"], LookupKeys(rows[side]["id"]))
                was_in_force = past.filter(col("reason").is_null(), col("run") < col("replaced_in"))
                past_rows = was_in_force.select("row", run="replaced_in")
                changed = rows[side].select(_NUMBER, "id", "row").join(past_rows, on="row")
                found.append(
                    changed.select(_NUMBER, what=pl.format(f"The {side}'s row {{}} was corrected", "id"), run="run")
                )
            elif self.action in ("write_off", "accept"):
                changed = rows[side].filter(col("run") > col(CASE_RUN))
                found.append(changed.select(_NUMBER, what=pl.format("Case {} changed", "case_id"), run="run"))
        return pl.concat(found).sort("run").unique(_NUMBER, keep="last")

    def _check_scopes(self, rows: BySide) -> None:
        by = self.state.schema.output().by
        if by:
            both = _both_sides(rows, _NUMBER, *(col(name).cast(dtype) for name, dtype in by.items()))
            is_mixed = pl.struct(*by).n_unique().over(_NUMBER) > 1
            self._refuse(
                both.filter(is_mixed).select(_NUMBER), "The rows differ in a `by` column, and such rows never meet."
            )

    def _refuse(self, faults: pl.DataFrame, message: str) -> None:
        """Raise if there is a fault, with the columns of the first filled into the message."""
        if faults.height:
            first = faults.sort(_NUMBER).row(0, named=True)
            where = "" if self.is_only_decision else f"Decision {first[_NUMBER]}: "
            raise ReconError(f"{where}{message.format_map(first)} Nothing was decided.")

    def _describe_rows(self, rows: BySide, number: int) -> str:
        amount = as_money(col("amount"), self.state.schema.scale)
        own = _both_sides(rows, _NUMBER, col("id").cast(pl.String), amount, "currency", "date").filter(
            col(_NUMBER) == number
        )
        shown = [
            f"{row['side']} {row['id']}, {format_value(row['amount'])} {row['currency'] or ''}".rstrip()
            + f" on {row['date']}"
            for row in own.head(_MAX_ROWS_SHOWN).iter_rows(named=True)
        ]
        return "; ".join(shown) + (f"; and {own.height - len(shown):,} more" if own.height > len(shown) else "")

    def _build_log_entries(self, rows: BySide) -> list[dict[str, Any]]:
        """Return the decisions' entries for the log. Their keys are stored, and must never change."""
        group = "match_id" if self.action in ("match", "undo") else "case_id"
        ids = {side: col("id").filter(col("side") == side) for side in SIDES}
        named = _both_sides(rows, _NUMBER, group, col("id").cast(pl.String)).group_by(_NUMBER)
        found = named.agg(col(group).first(), **ids).join(self._summarize(rows), on=_NUMBER)
        found = found.sort(_NUMBER).drop(_NUMBER).with_columns(pl.selectors.decimal().cast(pl.String))
        made = {"action": self.action, "at": datetime.now(UTC).isoformat(), "run": self.state.metadata.run}
        return [
            {**made, "who": decision.who or login_name(), "why": decision.why, "account": decision.account, **its_rows}
            for decision, its_rows in zip(self.decisions.values(), found.to_dicts(), strict=True)
        ]

    def _summarize(self, rows: BySide) -> pl.DataFrame:
        """Return each decision's references and money, as the table of cases would show its rows."""
        amount, currency = as_money(col("amount"), self.state.schema.scale), col("currency").cast(pl.String)
        both = _both_sides(rows, col(_NUMBER).alias("case_id"), amount, currency, "date", "reference", "key")
        cases = summarize_cases(both.lazy().with_columns(case_type=None), by=[])
        money = ("currency", "source_amount", "target_amount", "difference")
        return cases.select(col("case_id").alias(_NUMBER), "references", *money).collect()


def _make_matches(metadata: Metadata, rows: BySide) -> tuple[BySide, Metadata]:
    """Make each decision's rows the legs of a match. What does not balance stays in sight, as its difference."""
    both, sources = _both_sides(rows, _NUMBER, "currency", "amount"), rows["source"].height
    first_row = both.select(pl.int_range(pl.len()).alias("row"), _NUMBER).select(col("row").min().over(_NUMBER))
    currency = both["currency"].to_physical().fill_null(0).to_numpy()
    units = place_differences(first_row.to_series().to_numpy(), both["amount"].to_numpy(), currency, sources)
    ids, metadata = metadata.take_spare_ids(both[_NUMBER].n_unique())
    legs = pl.select(
        match_id=ids.gather(both[_NUMBER].rank("dense") - 1),
        rule=pl.lit(MANUAL),
        difference=as_money(pl.lit(units), metadata.schema.scale),
    )
    return {
        "source": rows["source"].with_columns(legs[:sources]),
        "target": rows["target"].with_columns(legs[sources:]),
    }, metadata


def _block_pairs(metadata: Metadata, rows: BySide) -> Metadata:
    """Remember the legs of undone matches, so that no rule brings them together again."""
    blocked = metadata.blocked_pairs
    group = col("match_id").rank("dense").cast(pl.Int64) + blocked.height  # No group is numbered this high yet.
    undone = _both_sides(rows, "row", "match_id").with_columns(group=group).select(blocked.columns)
    return dataclasses.replace(metadata, blocked_pairs=pl.concat([blocked, undone]))


def _both_sides(rows: BySide, *columns: str | pl.Expr) -> pl.DataFrame:
    return pl.concat([rows[side].select(*columns).with_columns(side=pl.lit(side, SIDE)) for side in SIDES])


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise ReconError("This user has no login name. Say who is deciding.") from None
