"""Decisions from a table, such as a spreadsheet saved as CSV."""

import getpass
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import polars as pl
from polars import col

from recon.display import format_value
from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.options import build_options, validate_options
from recon.schema import SIDE, SIDES, as_money
from recon.store.catalogue import Catalogue
from recon.store.index import LookupKeys
from recon.store.rematch import BySide, Change, Effect, settle
from recon.store.schema import CASE_RUN, DECIDED, UNSETTLED, Status
from recon.store.state import StoreState
from recon.store.tables import ids_of

Action = Literal["match", "undo", "write_off", "accept", "reopen"]

# For each action: the column that it names its rows by, and the statuses that they must have.
_NEEDS: dict[Action, tuple[str, Sequence[Status], str]] = {
    "match": ("id", UNSETTLED, "is not an open or pending row"),
    "undo": ("match_id", ["matched"], "is not a current match"),
    "write_off": ("case_id", UNSETTLED, "is not an open or pending case"),
    "accept": ("case_id", UNSETTLED, "is not an open or pending case"),
    "reopen": ("case_id", DECIDED, "is not a case that was written off or accepted"),
}
_NUMBER = "_decision"
_MOST_ROWS_SHOWN = 6
LOG = {
    "decision": pl.Int64(),
    "action": pl.String(),
    "who": pl.String(),
    "at": pl.Datetime("us", "UTC"),
    "why": pl.String(),
    "case_id": pl.Int64(),
    "match_id": pl.Int64(),
    "source": pl.List(pl.String),
    "target": pl.List(pl.String),
    "run": pl.Int64(),
}


@dataclass(frozen=True, kw_only=True)
class Decision:
    """
    Args:
        source: With `target`, the ids of the rows to match.
        who: By default, the user's login name.
        run: The last run that the person has seen. If a later one changed the rows, the decision is refused.
            Without it, so is any decision on rows that the person could have seen otherwise than they are now.
    """

    action: Action
    why: str
    who: str | None = None
    case_id: int | None = None
    match_id: int | None = None
    source: Sequence[str | int] = ()
    target: Sequence[str | int] = ()
    run: int | None = None

    def __post_init__(self) -> None:
        validate_options(self)
        if not self.why.strip():
            raise ReconError("A decision needs a reason. Say why.")
        named = {"id": self.source or self.target, "case_id": self.case_id, "match_id": self.match_id}
        column = _NEEDS[self.action][0]
        if column == "id" and len(set(map(str, self.source))) + len(set(map(str, self.target))) < 2:
            raise ReconError("match needs the ids of at least two rows, as source and target.")
        if column != "id" and not isinstance(named[column], int):
            raise ReconError(f"{self.action} needs a {column}.")
        if any(abs(number or 0) >= 2**63 for number in (self.case_id, self.match_id, self.run)):
            raise ReconError("case_id, match_id or run is larger than any can be.")


def decide(catalogue: Catalogue, decisions: Sequence[Decision]) -> int:
    """Apply all of the decisions, in order, or none. Returns the number of the first in the log."""
    catalogue.query("SELECT 1")  # Where there is no store, say so before making a lock file.
    with catalogue.locked():
        snapshot, entries = StoreState(catalogue), []
        with snapshot.explained():
            snapshot.check_files()
            for _, alike in itertools.groupby(enumerate(decisions, 1), lambda numbered: numbered[1].action):
                entries += _apply(snapshot, dict(alike), is_single=len(decisions) == 1)
            snapshot.tidy()
            with snapshot.committed() as db:
                first = db.execute("SELECT coalesce(max(decision), 0) + 1 FROM decisions").fetchone()[0]
                db.executemany("INSERT INTO decisions VALUES (NULL, ?)", [(json.dumps(entry),) for entry in entries])
        catalogue.sweep()
    return first


def log_of(catalogue: Catalogue) -> pl.DataFrame:
    rows = catalogue.query("SELECT decision, entry FROM decisions ORDER BY decision")
    entries = [{"decision": number, **json.loads(entry)} for number, entry in rows]
    return pl.DataFrame([entry | {"at": datetime.fromisoformat(entry["at"])} for entry in entries], schema=LOG)


def _apply(snapshot: StoreState, decisions: dict[int, Decision], is_single: bool) -> list[dict[str, Any]]:
    """Decisions of one action, by their number in the batch. Returns their entries for the log."""
    action = next(iter(decisions.values())).action
    rows = _rows_named(snapshot, decisions, is_single)
    change = Change(rules=[], pending="same")
    if action in ("undo", "reopen"):
        for side in SIDES:
            snapshot.retire(side, rows[side])
        change.arrivals = rows
    else:
        change.leaving, change.cases = rows, [rows[side]["case_id"] for side in SIDES]
    if action == "undo":
        first = len(snapshot.apart)  # No group is numbered this high yet.
        undone = _both(rows, "row", "match_id").with_columns(group=col("match_id").rank("dense").cast(pl.Int64) + first)
        snapshot.apart = pl.concat([snapshot.apart, undone.select(snapshot.apart.columns)])
    elif action == "match":
        rows = _as_matches(snapshot, rows)
    if shelf := _SHELVES.get(action):
        for side in SIDES:
            snapshot.add(side, shelf, rows[side])
    # The job's rules are not at hand, so the rows left are only classified. The next run tries to match them.
    cases = settle(snapshot, Settings([], snapshot.shape.by, snapshot.shape.scale), change, Effect())
    snapshot.facts.revisit = sorted({*snapshot.facts.revisit, *cases.to_list()})

    named = _both(rows, _NUMBER, col("id").cast(pl.String), *(["match_id"] if action == "match" else []))
    ids = {side: col("id").filter(col("side") == side) for side in SIDES}
    facts = named.group_by(_NUMBER).agg(col("^match_id$").first(), **ids).sort(_NUMBER).drop(_NUMBER).to_dicts()
    now, column = datetime.now(UTC).isoformat(), _NEEDS[action][0]
    return [
        {"action": action, "who": one.who or _user(), "at": now, "why": one.why, "run": snapshot.facts.run, **its}
        | ({} if column == "id" else {column: getattr(one, column)})
        for one, its in zip(decisions.values(), facts, strict=True)
    ]


_SHELVES: dict[Action, Status] = {"match": "matched", "write_off": "written_off", "accept": "accepted"}


def _rows_named(snapshot: StoreState, decisions: dict[int, Decision], is_single: bool) -> BySide:
    """The entries that the decisions are about, each with the number of its decision. Raises if one cannot be made."""
    action = next(iter(decisions.values())).action
    column, statuses, complaint = _NEEDS[action]

    def refuse(found: pl.DataFrame, what: str) -> None:
        if found.height:
            first = found.sort(_NUMBER).row(0, named=True)
            where = "" if is_single else f"Decision {first[_NUMBER]}: "
            raise ReconError(f"{where}{what.format_map(first)} Nothing was decided.")

    rows, absent = {}, []
    for side in SIDES:
        if column == "id":
            pairs = [(number, str(id)) for number, one in decisions.items() for id in getattr(one, side)]
            named = pl.DataFrame(pairs, {_NUMBER: pl.Int64, "named": pl.String}, orient="row").unique()
            named, noun = named.with_columns(id=ids_of(snapshot, side, named["named"])), f"The {side}'s id"
        else:
            values = [getattr(one, column) for one in decisions.values()]
            named = pl.DataFrame({_NUMBER: list(decisions), "named": values, column: values})
            noun = column.removesuffix("_id").capitalize()
        refuse(named.filter(~col("named").is_first_distinct()), f"{noun} {{named!r}} is decided on twice.")
        found = snapshot.find(side, statuses, LookupKeys(named[column]))
        rows[side] = found.join(named.select(_NUMBER, column), on=column).sort("row")
        absent.append(named.join(found, on=column, how="anti"))
        if column == "id" or side == "target":  # A case or a match may lie on one side.
            missing = absent[-1] if column == "id" else absent[0].join(absent[1], on=_NUMBER, how="semi")
            refuse(missing, f"{noun} {{named!r}} {complaint}; it may have changed since you looked.")

    seen = pl.DataFrame(
        {_NUMBER: list(decisions), "seen": pl.Series([one.run for one in decisions.values()], dtype=pl.Int64)}
    )
    scope = [col(name).cast(dtype) for name, dtype in snapshot.shape.layout().by.items()]
    both = _both(rows, _NUMBER, col("id").cast(pl.String), "run", *scope).join(seen, on=_NUMBER)
    refuse(
        both.filter(col("run") > col("seen")),
        "The {side}'s row {id!r} or its case changed in run {run}, after run {seen} was seen. Look again.",
    )
    if (unseen := seen.filter(col("seen").is_null())).height:
        changes = _changes(snapshot, action, rows).join(unseen, on=_NUMBER).sort(_NUMBER, "run").head(1)
        if changes.height:
            refuse(
                changes.with_columns(now=pl.lit(_in_words(snapshot, rows, changes[_NUMBER].item()))),
                "{what} in run {run}, perhaps after you looked. The rows are now: {now}. "
                f"If that is what you mean, give the run that you have seen: --run {snapshot.facts.run}.",
            )
    if scope:
        is_mixed = pl.struct(snapshot.shape.by).n_unique().over(_NUMBER) > 1
        refuse(both.filter(is_mixed), "The rows differ in a `by` column, and such rows never meet.")
    return rows


def _changes(snapshot: StoreState, action: Action, rows: BySide) -> pl.DataFrame:
    """For each decision whose rows have not always been as they are: `what` changed, and in which `run`.

    A correction ends a match or a decided case, so `undo` and `reopen` cannot meet a changed one.
    """
    found = [pl.DataFrame(schema={_NUMBER: pl.Int64, "what": pl.String, "run": pl.Int64})]
    for side in SIDES:
        if action == "match":
            past = snapshot.find(side, ["replaced"], LookupKeys(rows[side]["id"]))
            was_in_force = past.filter(col("reason").is_null(), col("run") < col("replaced_in"))
            changed = rows[side].select(_NUMBER, "id").join(was_in_force.select("id", run="replaced_in"), on="id")
            found.append(
                changed.select(_NUMBER, what=pl.format(f"The {side}'s row {{}} was corrected", "id"), run="run")
            )
        elif action in ("write_off", "accept"):
            changed = rows[side].filter(col("run") > col(CASE_RUN))
            found.append(changed.select(_NUMBER, what=pl.format("Case {} changed", "case_id"), run="run"))
    return pl.concat(found).sort("run").unique(_NUMBER, keep="last")


def _in_words(snapshot: StoreState, rows: BySide, number: int) -> str:
    amount = as_money(col("amount"), snapshot.shape.scale)
    own = _both(rows, _NUMBER, col("id").cast(pl.String), amount, "currency", "date").filter(col(_NUMBER) == number)
    shown = [
        f"{row['side']} {row['id']}, {format_value(row['amount'])} {row['currency'] or ''}".rstrip()
        + f" on {row['date']}"
        for row in own.head(_MOST_ROWS_SHOWN).iter_rows(named=True)
    ]
    return "; ".join(shown) + (f"; and {own.height - len(shown):,} more" if own.height > len(shown) else "")


def _as_matches(snapshot: StoreState, rows: BySide) -> BySide:
    """What does not balance stays in sight, as the difference of the match in each currency."""
    both = _both(rows, _NUMBER, "currency", col("amount").cast(pl.Int128))
    signed = pl.when(col("side") == "target").then("amount").otherwise(0 - col("amount"))
    total = as_money(signed.sum().over(_NUMBER, "currency"), snapshot.shape.scale)
    legs = both.select(
        match_id=snapshot.spare_ids(both[_NUMBER].n_unique()).gather(both[_NUMBER].rank("dense") - 1),
        rule=pl.lit("manual"),
        difference=pl.when(pl.struct(_NUMBER, "currency").is_first_distinct()).then(total),
    )
    sources = rows["source"].height
    return {
        "source": rows["source"].with_columns(legs[:sources]),
        "target": rows["target"].with_columns(legs[sources:]),
    }


def _both(rows: BySide, *columns: str | pl.Expr) -> pl.DataFrame:
    return pl.concat([rows[side].select(*columns).with_columns(side=pl.lit(side, SIDE)) for side in SIDES])


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise ReconError("This user has no login name. Say who is deciding.") from None


_BETWEEN_IDS = "|"


def decisions_of(table: pl.DataFrame) -> list[Decision]:
    """One for each line that has an `action`. Other columns are left alone, so an exported table will do."""
    if "action" not in table.columns:
        raise ReconError(f"Decisions need a column 'action'. There are: {', '.join(table.columns)}.")
    lines = table.select(name for name in Decision.__dataclass_fields__ if name in table.columns)
    # An exported table has a line for each row of a case or match, and the person saw them all.
    for group in {"case_id", "match_id"}.intersection(lines.columns if "run" in lines.columns else ()):
        latest = pl.col("run").cast(pl.Int64, strict=False).max().over(group).cast(pl.String)
        lines = lines.with_columns(run=pl.coalesce(pl.when(pl.col(group).is_not_null()).then(latest), "run"))
    lines = lines.with_row_index("line", 1).filter(pl.col("action").cast(pl.String).str.strip_chars() != "")

    decisions, last_action = [], dict[object, str]()
    for line in lines.iter_rows(named=True):
        where = f"Row {line.pop('line')} of the decisions"
        one = build_options(
            Decision, {n: _value(n, value) for n, value in line.items() if value not in (None, "")}, where
        )
        subject = (one.case_id, one.match_id, tuple(one.source), tuple(one.target))
        if last_action.get(subject) != one.action:  # Several lines of a case may say the same.
            decisions.append(one)
        last_action[subject] = one.action
    return decisions


def _value(name: str, value: Any) -> Any:
    if name in ("source", "target"):
        return value if isinstance(value, list) else [id.strip() for id in str(value).split(_BETWEEN_IDS)]
    if name == "action":
        return str(value).strip().lower().replace("-", "_").replace(" ", "_")
    if name in ("case_id", "match_id", "run") and isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    return value
