"""Turns what people have filled in on a workbook's sheet of cases into decisions.

The sheet may have been sorted, and may be days old. So each line stands alone, and its **stamp** says what it showed:

    r12-5d41402abc4b-7e2f9a01
    |   |            a digest of the case's owner, which tells an owner who was typed in from one who was there
    |   a digest of the case's number and rows, which any later run or decision that touches them changes
    the last run, after which a partner must not have changed
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.connectors.excel import ERROR_CELL
from recon.errors import ReconError
from recon.parsing.words import UNCALCULATED
from recon.schema import SIDES
from recon.store.decisions.decision import MATCHED_ON, TAKING_ACCOUNTS, Action, Decision, DecisionList, Place
from recon.store.storage.state import StoreState
from recon.store.tables import StoreTables

NAME = "Cases"
NAMES = re.compile(rf"{NAME}(?: [0-9]+)?")  # Cases that do not fit one sheet go on over more.
INPUTS = ("action", "partner", "account", "owner", "note", "confirm")
COLUMNS_READ = ("case_id", *INPUTS, "stamp")
CHOICES = {"action": ["match", "write off", "accept"], "confirm": ["yes"]}
BETWEEN_IDS = " | "

# Decisions are made in this order, whatever that of the lines. Matches come last, since they can reshape other cases.
_ORDER: tuple[Action, ...] = ("assign", "note", "write_off", "accept", "match")
_STAMP = re.compile(r"r([0-9]{1,18})-([0-9a-f]{12})-([0-9a-f]{8})")
_NUMBER = re.compile(r"#?\s*([0-9]{1,18})")
_ANSWERS = dict.fromkeys(("yes", "y", "x", "true", "1"), True) | dict.fromkeys(("", "no", "n", "false", "0"), False)
_AGAIN = "Write the report again."


def make_stamps(tables: StoreTables, rows: pl.DataFrame, owners: pl.DataFrame) -> pl.DataFrame:
    """Return the `stamp` of each `case_id` in `owners`, which has its `owner`. `rows` has all of those cases' rows."""
    digests, run = _digest_cases(rows), tables.state.metadata.run
    stamps = [f"r{run}-{digests[case]}-{_digest_owner(owner)}" for case, owner in owners.iter_rows()]
    return owners.select("case_id", stamp=pl.Series(stamps, dtype=pl.String))


def parse_action(text: str) -> str:
    return "_".join(text.lower().replace("-", " ").split())


def parse_confirmation(text: str) -> bool:
    if (answer := _ANSWERS.get(text.strip().lower())) is None:
        raise ReconError(f"confirm must be yes or empty, not {text!r}.")
    return answer


def parse_case_sheet(state: StoreState, table: pl.DataFrame) -> DecisionList:
    """Return the decisions that the lines ask for, and the faults of the lines that are wrong or stale."""
    lines, asked, faults = list(_list_lines(table)), list[tuple[Place, Decision]](), list[tuple[Place, str]]()
    cases = _Cases(StoreTables(state), {cells["case_id"]: cells["stamp"] for _, cells in lines})
    for place, cells in lines:
        try:
            asked += [(place, decision) for decision in _Line(cases, cells).parse()]
        except ReconError as error:
            faults.append((place, str(error)))
    listed, earlier = DecisionList(faults=faults, names_rows_by="row"), dict[object, int]()
    for place, decision in sorted(asked, key=lambda pair: _ORDER.index(pair[1].action)):
        key = (decision.action, decision.case_id, decision.source, decision.target)
        if key not in earlier:
            earlier[key] = len(listed.decisions)
            listed.add(place, decision)
        else:  # Two cases may each name the other as their partner.
            listed.merge(earlier[key], place, decision)
    return listed


def _list_lines(table: pl.DataFrame) -> Iterator[tuple[Place, dict[str, str]]]:
    """Yield each line's cells as text. An absent column is empty, except `owner`, which is then left out."""
    names = [name for name in COLUMNS_READ if name in table.columns]
    lines = table.select(col(names).cast(pl.String).str.strip_chars().fill_null(""))
    sheets = table["recon_sheet"] if "recon_sheet" in table.columns else [""] * table.height
    numbers = table["recon_line"] if "recon_line" in table.columns else range(1, table.height + 1)
    order = {sheet: index for index, sheet in enumerate(dict.fromkeys(sheets))}
    blank = {name: "" for name in COLUMNS_READ if name != "owner"}
    for sheet, number, cells in zip(sheets, numbers, lines.iter_rows(named=True), strict=True):
        name = f"Row {number} of {sheet}" if len(order) > 1 else f"Row {number}"
        yield Place((order[sheet], number), name), blank | cells


class _Row(NamedTuple):
    side: str
    row: int
    id: str | None
    case_id: int
    scope: str


class _Cases:
    """The store's open and pending cases as they are now, beside the stamp that the sheet has for each number."""

    def __init__(self, tables: StoreTables, stamps: Mapping[str, str]) -> None:
        rows = tables.undecided().collect()
        self.digests, self.stamps = _digest_cases(rows), stamps
        self.annotations = {case: rest for case, *rest in tables.annotations().iter_rows()}
        self.rows_of: dict[int, list[_Row]] = defaultdict(list)
        self.rows_with_id: dict[str | None, list[_Row]] = defaultdict(list)
        scope = _join_as_text(rows, tables.by)
        listed = rows.select("side", "row", format_as_text("id", rows.schema["id"]), "case_id", scope=scope)
        for row in map(_Row._make, listed.iter_rows()):
            self.rows_of[row.case_id].append(row)
            self.rows_with_id[row.id].append(row)


class _Line:
    """One line of the sheet. Its methods raise where it is wrong or stale."""

    def __init__(self, cases: _Cases, cells: Mapping[str, str]) -> None:
        self._cases, self._cells = cases, cells
        self._stamp = _STAMP.fullmatch(cells["stamp"])

    def parse(self) -> list[Decision]:
        cells = self._cells
        if not any(cells[name] for name in INPUTS if name != "owner") and not self._has_new_owner():
            return []
        if not (number := _NUMBER.fullmatch(cells["case_id"])):
            raise ReconError(f"case_id must be the number of a case, not {cells['case_id']!r}.")
        if cells["stamp"] and not self._stamp:
            raise ReconError(f"The stamp {cells['stamp']!r} is not one that recon wrote. {_AGAIN}")
        case, action = int(number[1]), parse_action(cells["action"])
        self._check_cells(action)
        self._check_case(case, cells["stamp"])
        owner, comment = self._cases.annotations.get(case, (None, None))
        decisions = []
        if self._has_new_owner() and cells["owner"] != (owner or ""):
            if self._stamp and self._stamp[3] != _digest_owner(owner):
                raise ReconError(f"Case {case} has been given to {owner or 'nobody'} since. {_AGAIN}")
            decisions.append(Decision(action="assign", case_id=case, owner=cells["owner"]))
        if action:
            decisions.append(self._parse_action(case, action))
        elif cells["note"] not in ("", comment):
            decisions.append(Decision(action="note", case_id=case, why=cells["note"]))
        return decisions

    def _has_new_owner(self) -> bool:
        owner = self._cells.get("owner")
        return owner is not None and (self._stamp[3] != _digest_owner(owner) if self._stamp else owner != "")

    def _check_cells(self, action: str) -> None:
        cells = self._cells
        if broken := [name for name, text in cells.items() if text in (ERROR_CELL, UNCALCULATED)]:
            raise ReconError(f"The {broken[0]} is a formula that has failed, or has never been calculated.")
        if action and action not in map(parse_action, CHOICES["action"]):
            raise ReconError(f"The action must be match, write off or accept, not {cells['action']!r}.")
        if cells["partner"] and action != "match":
            raise ReconError("There is a partner, but the action is not match.")
        if cells["account"] and action not in TAKING_ACCOUNTS:
            raise ReconError("There is an account, but the action is neither match nor write off.")
        if parse_confirmation(cells["confirm"]) and not action:
            raise ReconError("The line is confirmed, but has no action.")
        if action and action != "match" and not cells["note"]:
            raise ReconError(f"To {action.replace('_', ' ')} a case, give the reason in the column note.")

    def _check_case(self, case: int, stamp: str) -> None:
        if case not in self._cases.digests:
            raise ReconError(f"Case {case} is not open in this store; it may have been closed since. {_AGAIN}")
        if stamp and self._cases.digests[case] not in stamp:
            raise ReconError(f"Case {case} is no longer as its line shows it. {_AGAIN}")

    def _parse_action(self, case: int, action: Any) -> Decision:
        cells, run = self._cells, int(self._stamp[1]) if self._stamp else None
        account = cells["account"] or None
        if action != "match":
            return Decision(action=action, case_id=case, why=cells["note"], account=account, run=run)
        rows = self._choose_rows(case)
        if len(rows) < 2:
            raise ReconError(f"A match of case {case} needs a partner.")
        source, target = (tuple(sorted(it.row for it in rows if it.side == side)) for side in SIDES)
        why, confirm = cells["note"] or f"{MATCHED_ON} {case}", parse_confirmation(cells["confirm"])
        return Decision(
            action="match", source=source, target=target, why=why, account=account, confirm=confirm, run=run
        )

    def _choose_rows(self, case: int) -> set[_Row]:
        """Return the case's rows and its partners. Where these name some of its own, its others on that side stay out.

        the case has   partner    the match has
        s1             t7 | t8    s1, t7, t8
        s1, t1         empty      s1, t1
        s1, t1, t2     t2         s1, t2
        s1             #14        s1 and all the rows of case 14
        """
        own = self._cases.rows_of[case]
        names = [name.strip() for name in re.split(r"[|\n]", self._cells["partner"])]
        if self._cells["partner"] in self._cases.rows_with_id:
            names = [self._cells["partner"]]
        names = [
            it for name in names for it in ([name] if name in self._cases.rows_with_id else re.split("[,;]", name))
        ]
        named = {row for name in map(str.strip, names) if name for row in self._find_partner(name, own)}
        narrowed = {row.side for row in named if row.case_id == case}
        return named | {row for row in own if row.side not in narrowed}

    def _find_partner(self, name: str, own: list[_Row]) -> list[_Row]:
        """Return the row with an id, which may have its side before it, or all the rows of a case such as #14."""
        cases, sides = self._cases, {row.side for row in own}
        found, (side, _, id) = cases.rows_with_id.get(name, []), name.partition(":")
        if not found and side in SIDES:
            found = [row for row in cases.rows_with_id.get(id.strip(), []) if row.side == side]
        elif len(sides) == 1:  # Both sides may have the id, and a partner is on the other unless the line says not.
            found = [row for row in found if row.side not in sides] or [row for row in found if row in own]
        number = _NUMBER.fullmatch(name)
        is_case = number is not None and int(number[1]) in cases.digests
        if not found and number and is_case and name.startswith("#"):
            self._check_case(int(number[1]), cases.stamps.get(number[1], ""))
            return cases.rows_of[int(number[1])]
        if not found:
            hint = f" For the rows of case {name}, write #{name}." if is_case else ""
            if beside := cases.rows_with_id.get(name):
                side, case = beside[0].side, beside[0].case_id
                hint = f" The {side} itself has such a row. Write {side}:{name} for it, or #{case} for its whole case."
            raise ReconError(f"The partner {name!r} is no open row of the other side, or is no longer one.{hint}")
        found = [row for row in found if row.scope == own[0].scope] or found
        if len({row.side for row in found}) > 1:
            raise ReconError(f"Both sides have a row {name!r}. Write source:{name} or target:{name}.")
        return [min(found)]  # Rows of one side and scope that share an id are equal, and any one of them will do.


def _digest_cases(rows: pl.DataFrame) -> dict[int, str]:
    """Digest what a decision rests on. Polars' own hashes may change from one release to the next, so none is used."""
    text = _join_as_text(rows, ["case_id", "side", "row", "key", "amount", "currency", "date"])
    cases = rows.sort("side", "row").select("case_id", text=text).group_by("case_id").agg(col("text").str.join("\n"))
    return {case: _digest(text, 6) for case, text in cases.iter_rows()}


def _digest_owner(owner: str | None) -> str:
    return _digest(" ".join((owner or "").split()), 4)


def _digest(text: str, size: int) -> str:
    return hashlib.blake2b(text.encode(), digest_size=size).hexdigest()


def _join_as_text(rows: pl.DataFrame, names: list[str]) -> pl.Expr:
    texts = [format_as_text(name, rows.schema[name]).fill_null("") for name in names]
    return pl.concat_str(pl.lit(""), *texts, separator="\t")
