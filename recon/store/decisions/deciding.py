"""Checks people's decisions against a store, and plans what they do to it."""

import dataclasses
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl
from polars import col

from recon.column_text import format_dates
from recon.display import format_money
from recon.engine.differences import place_differences, signed_amount
from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.results.cases import summarize_cases
from recon.schema import MANUAL, SIDE, SIDES, Side, as_money
from recon.store.decisions.decision import ANNOTATING, EFFECTS, Action, Decision, DecisionList, login_name
from recon.store.rematching.affected import BySide, RematchRequest
from recon.store.rematching.rematch import rematch
from recon.store.storage.changeset import Changeset, Entries
from recon.store.storage.index import LookupKeys
from recon.store.storage.metadata import Metadata
from recon.store.storage.schema import CASE_RUN
from recon.store.storage.state import StoreState
from recon.store.tables import parse_ids

_NUMBER = "recon_decision"  # A decision's index among those that are made together.
_MAX_ROWS_SHOWN = 6


class _Refused(Exception):
    """Some decisions cannot be made. It has a message for each, by its number."""

    def __init__(self, faults: Mapping[int, str]) -> None:
        self.faults = faults


def plan_decisions(state: StoreState, listed: DecisionList) -> Changeset:
    """Return what the decisions, made in order, do to the store. Raises, naming each one, if any cannot be made."""
    for action, numbered in itertools.groupby(enumerate(listed.decisions), lambda pair: pair[1].action):
        decisions = dict(numbered)
        while decisions:  # Those that one check refuses are set aside, so that the later checks see the others.
            try:
                state = state.after(_AlikeDecisions(state, action, decisions, listed).plan())
                break
            except _Refused as refused:
                listed.faults += [(listed.places[number], fault) for number, fault in refused.faults.items()]
                decisions = {number: it for number, it in decisions.items() if number not in refused.faults}
    listed.raise_faults()
    if not listed.decisions:
        raise ReconError("There is no decision to make: no row has an action.")
    return state.planned


@dataclass(frozen=True)
class _AlikeDecisions:
    """Neighbouring decisions of one action, by their number. They are checked and planned together."""

    state: StoreState
    action: Action
    decisions: Mapping[int, Decision]
    listed: DecisionList

    def plan(self) -> Changeset:
        state, status = self.state, EFFECTS[self.action].after
        rows, metadata = self._find_rows(), state.metadata
        if self.action in ANNOTATING:
            return Changeset(decisions=self._build_log_entries(rows))
        if self.action == "match" and self.listed.names_rows_by == "id":
            rows = self._narrow_ids(rows)
        self._check_once(rows)
        self._check_seen(rows)
        self._check_scopes(rows)
        request = RematchRequest(leaving=rows, arrivals=rows if status is None else {}, mode="decision")
        if self.action == "match":
            self._check_balance(rows)
            rows, metadata = _make_matches(metadata, rows)
        elif self.action == "undo":
            metadata = _block_pairs(metadata, rows)
        changes = Changeset(added=[] if status is None else [Entries(side, status, rows[side]) for side in SIDES])
        changes = dataclasses.replace(changes, metadata=metadata, decisions=self._build_log_entries(rows))
        # The job's rules are not at hand, so the rows left are only classified. The next run tries to match them.
        return changes.then(rematch(state.after(changes), Settings([], state.schema.by, state.schema.scale), request))

    def _find_rows(self) -> BySide:
        """Return the entries that the decisions are about, each with the number of its decision."""
        column, statuses, _, complaint = EFFECTS[self.action]
        if column == "id" and self.listed.names_rows_by == "row":
            return {side: self._find_numbered_rows(side) for side in SIDES}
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
            found = self.state.find(side, statuses, LookupKeys(named[column].unique()))
            rows[side] = found.join(named.select(_NUMBER, column), on=column).sort("row")
            absent.append(named.join(found, on=column, how="anti"))
            if column == "id" or side == "target":  # A case or a match may lie on one side.
                missing = absent[-1] if column == "id" else absent[0].join(absent[1], on=_NUMBER, how="semi")
                self._refuse(missing, f"{noun} {{named!r}} {complaint}; it may have changed since you looked.")
        return rows

    def _find_numbered_rows(self, side: Side) -> pl.DataFrame:
        pairs = [(number, row) for number, it in self.decisions.items() for row in getattr(it, side)]
        named = pl.DataFrame(pairs, {_NUMBER: pl.Int64, "row": pl.Int64}, orient="row")
        found = self.state.read(side, EFFECTS["match"].before, col("row").is_in(named["row"].implode()))
        self._refuse(named.join(found, on="row", how="anti"), "A row of the match is closed by another line.")
        return found.join(named, on="row").sort("row")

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

    def _check_once(self, rows: BySide) -> None:
        both = _both_sides(rows, _NUMBER, "row", col("id").cast(pl.String))
        both = both.with_columns(first=col(_NUMBER).min().over("side", "row")).filter(col(_NUMBER) != col("first"))
        both = both.with_columns(
            first=pl.Series([self.listed.places[it].name for it in both["first"]], dtype=pl.String)
        )
        self._refuse(both, "The {side}'s row {id!r} is decided on twice. {first} has it too.")

    def _check_balance(self, rows: BySide) -> None:
        unconfirmed = [number for number, decision in self.decisions.items() if decision.confirm is False]
        both = _both_sides(rows, _NUMBER, col("currency").cast(pl.String), self._amount)
        sums = both.filter(col(_NUMBER).is_in(unconfirmed)).group_by(_NUMBER, "currency", maintain_order=True)
        differences = sums.agg(signed_amount().sum().alias("amount")).filter(col("amount") != 0)
        texts = pl.Series([format_money(*row) for row in differences["amount", "currency"].rows()], dtype=pl.String)
        self._refuse(
            differences.with_columns(text=texts).group_by(_NUMBER).agg(col("text").str.join(" and ")),
            "The match does not balance: the target less the source is {text}. If you mean it, confirm it: "
            "with yes in the column confirm, or for a single match with --confirm.",
        )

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
                now = self._describe_rows(rows, changes[_NUMBER])
                self._refuse(
                    changes.join(now, on=_NUMBER),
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
        """Raise if there are faults, with the columns of each decision's first one filled into the message."""
        if faults.height:
            firsts = faults.unique(_NUMBER, keep="first").iter_rows(named=True)
            raise _Refused({fault[_NUMBER]: message.format_map(fault) for fault in firsts})

    def _describe_rows(self, rows: BySide, numbers: pl.Series) -> pl.DataFrame:
        """List the first rows of some decisions, as a text `now` for each."""
        both = _both_sides(
            rows, _NUMBER, col("id").cast(pl.String), self._amount, "currency", format_dates(col("date")).alias("date")
        )
        both = both.filter(col(_NUMBER).is_in(numbers.implode()))
        shown = both.with_columns(more=pl.len().over(_NUMBER).cast(pl.Int64) - _MAX_ROWS_SHOWN)
        shown = shown.group_by(_NUMBER).head(_MAX_ROWS_SHOWN)
        texts = [
            f"{it['side']} {it['id']}, {format_money(it['amount'], it['currency'])} on {it['date']}"
            for it in shown.iter_rows(named=True)
        ]
        more = pl.when(col("more").first() > 0).then(pl.format("; and {} more", col("more").first()))
        now = pl.concat_str(col("text").str.join("; "), more, ignore_nulls=True)
        return shown.with_columns(text=pl.Series(texts)).group_by(_NUMBER).agg(now=now)

    @property
    def _amount(self) -> pl.Expr:
        return as_money(col("amount"), self.state.schema.scale)

    def _build_log_entries(self, rows: BySide) -> list[dict[str, Any]]:
        """Return the decisions' entries for the log. Their keys are stored, and must never change."""
        group = "match_id" if self.action in ("match", "undo") else "case_id"
        ids = {side: col("id").filter(col("side") == side) for side in SIDES}
        named = _both_sides(rows, _NUMBER, group, col("id").cast(pl.String)).group_by(_NUMBER)
        found = named.agg(col(group).first(), **ids).join(self._summarize(rows), on=_NUMBER)
        found = found.sort(_NUMBER).drop(_NUMBER).with_columns(pl.selectors.decimal().cast(pl.String))
        made = {"action": self.action, "at": datetime.now(UTC).isoformat(), "run": self.state.metadata.run}
        login = None if all(it.who for it in self.decisions.values()) else login_name()
        return [
            made | {"who": it.who or login, "why": it.why, "account": it.account, "owner": it.owner or None} | own
            for it, own in zip(self.decisions.values(), found.to_dicts(), strict=True)
        ]

    def _summarize(self, rows: BySide) -> pl.DataFrame:
        """Return each decision's references and money, as the table of cases would show its rows."""
        amount, currency = self._amount, col("currency").cast(pl.String)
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
