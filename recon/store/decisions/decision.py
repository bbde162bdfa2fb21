"""What people decide about a store's rows and cases, as values. `deciding.py` works out what they do to the store."""

import getpass
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from recon.errors import ReconError
from recon.options import validate_options
from recon.schema import DECIDED, UNDECIDED, UNMATCHED, Status

Action = Literal["match", "undo", "write_off", "accept", "reopen", "note", "assign"]


class Effect(NamedTuple):
    named_by: str  # The column by which a decision names its rows.
    before: Sequence[Status]  # The statuses that they must have.
    after: Status | None  # The status that they get; None if they go back to the rules, or are only annotated.
    complaint: str


EFFECTS: dict[Action, Effect] = {
    "match": Effect("id", UNDECIDED, "matched", "is not an open or pending row"),
    "undo": Effect("match_id", ["matched"], None, "is not a current match"),
    "write_off": Effect("case_id", UNDECIDED, "written_off", "is not an open or pending case"),
    "accept": Effect("case_id", UNDECIDED, "accepted", "is not an open or pending case"),
    "reopen": Effect("case_id", DECIDED, None, "is not a case that was written off or accepted"),
    "note": Effect("case_id", UNMATCHED, None, "is not a case"),
    "assign": Effect("case_id", UNMATCHED, None, "is not a case"),
}
ANNOTATING = ("note", "assign")  # These move no row, and are kept only in the log.
TAKING_ACCOUNTS = ("match", "write_off")  # A journal has entries for these.
MATCHED_ON = "Matched on the line of case"  # With its number, this is the reason for a match that has no note.


@dataclass(frozen=True, kw_only=True)
class Decision:
    """One decision of a person's, for `Store.decide`.

    Args:
        action: What to do. `match` takes ids, `undo` a `match_id`, and the others a `case_id`.
        why: The reason, for the log. For `note`, it is the note. Only `assign` needs none.
        who: By default, the user's login name.
        source: With `target`, the ids of the rows to match.
        account: The account that a journal books a write-off, or the difference of a match, to.
        owner: Who is to work the case, for `assign`. An empty text leaves it with nobody.
        confirm: Whether a match is meant even if it does not balance. With False, such a match is refused.
        run: The last run that the person has seen. If a later one has changed the rows, the decision is refused.
            Without it, the decision is refused if the rows have ever changed, since they may have been seen before.
    """

    action: Action
    why: str = ""
    who: str | None = None
    case_id: int | None = None
    match_id: int | None = None
    source: Sequence[str | int] = ()
    target: Sequence[str | int] = ()
    account: str | None = None
    owner: str | None = None
    confirm: bool | None = None
    run: int | None = None

    def __post_init__(self) -> None:
        validate_options(self)
        check_texts(self.why, self.who, self.account, self.owner, *self.source, *self.target)
        if not self.why.strip() and self.action != "assign":
            raise ReconError("A decision needs a reason. Say why.")
        column = EFFECTS[self.action].named_by
        if column == "id" and len(set(map(str, self.source))) + len(set(map(str, self.target))) < 2:
            raise ReconError("match needs the ids of at least two rows, as source and target.")
        if column != "id" and getattr(self, column) is None:
            raise ReconError(f"{self.action} needs a {column}.")
        if self.account is not None and self.action not in TAKING_ACCOUNTS:
            raise ReconError(f"{self.action} books nothing, so it takes no account.")
        if self.account is not None and not self.account.strip():
            raise ReconError("account is empty. Name one, or leave it out.")
        if (self.owner is None) == (self.action == "assign"):
            raise ReconError("assign needs an owner." if self.owner is None else "Only assign takes an owner.")
        if any(abs(number or 0) >= 2**63 for number in (self.case_id, self.match_id, self.run)):
            raise ReconError("case_id, match_id or run is larger than any can be.")

    def with_defaults(self, **defaults: Any) -> "Decision":
        """Fill in the fields that are None."""
        missing = {name: it for name, it in defaults.items() if it is not None and getattr(self, name) is None}
        return replace(self, **missing) if missing else self


class Place(NamedTuple):
    """Where a decision was written down."""

    order: tuple[int, int]  # Its sheet and its line.
    name: str  # Such as "Row 7".


@dataclass
class DecisionList:
    """Decisions that are made all or none, and what has been found wrong with those that were asked for.

    Args:
        names_rows_by: The column whose values a match lists as its `source` and `target`.
    """

    decisions: list[Decision] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)  # One for each decision.
    faults: list[tuple[Place, str]] = field(default_factory=list)
    names_rows_by: Literal["id", "row"] = "id"

    @classmethod
    def of(cls, decisions: Sequence[Decision]) -> "DecisionList":
        names = [""] if len(decisions) == 1 else [f"Decision {number + 1}" for number in range(len(decisions))]
        return cls(list(decisions), [Place((0, number), name) for number, name in enumerate(names)])

    def add(self, place: Place, decision: Decision) -> None:
        self.decisions.append(decision)
        self.places.append(place)

    def merge(self, number: int, place: Place, repeat: Decision) -> None:
        """Fold a line that repeats an earlier decision into it. Either may give the account, but they must agree."""
        first = self.decisions[number]
        accounts = {first.account, repeat.account} - {None}
        if len(accounts) > 1 or first.owner != repeat.owner:
            other = "account" if accounts else "owner"
            self.faults.append((place, f"{self.places[number].name} gives the same rows another {other}."))
            return
        reasons = [] if first.why.startswith(MATCHED_ON) else [first.why]
        if not repeat.why.startswith(MATCHED_ON) and f"; {repeat.why}; " not in f"; {first.why}; ":
            reasons.append(repeat.why)
        self.decisions[number] = replace(
            first,
            why="; ".join(filter(None, reasons)) or first.why,
            account=next(iter(accounts), None),
            confirm=first.confirm or repeat.confirm,
        )

    def raise_faults(self) -> None:
        """Raise if anything is wrong, with a line for each place."""
        first_faults = sorted(dict(reversed(self.faults)).items())
        lines = [f"{place.name}: {fault}" if place.name else fault for place, fault in first_faults]
        if len(lines) == 1:
            raise ReconError(f"{lines[0]} Nothing was decided.")
        if lines:
            raise ReconError(
                "\n".join([f"Nothing was decided, since {len(lines):,} lines are wrong or stale.", *lines])
            )


def check_texts(*values: object) -> None:
    """Refuse text that the log could store but not give back, such as a name typed in a terminal that is not UTF-8."""
    for value in values:
        try:
            str(value).encode()
        except UnicodeEncodeError:
            raise ReconError(f"{value!r} is not valid text. Check that the terminal or script uses UTF-8.") from None


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise ReconError("This user has no login name. Say who is deciding.") from None
