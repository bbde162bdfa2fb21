"""The options of a reconciliation, and the columns of its tables. Both are known before any row is read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import polars as pl
from annotated_types import Interval

from recon.batch.interning import Interning
from recon.engine.columns import (
    ColumnOption,
    SharedColumn,
    check_kept_name,
    check_same_kind,
    check_scope_name,
    find_comparable_dtype,
    parse_shared_columns,
)
from recon.errors import ReconError
from recon.matching.formulas import Formula
from recon.matching.presets import rules_from
from recon.matching.rule import AmountRule, Rule
from recon.options import validate_options
from recon.schema import (
    ALL_TYPES,
    KEPT,
    MAX_DECIMALS,
    REJECTION,
    SIDE,
    SIDES,
    TYPE,
    WEIGHTS,
    Dtypes,
    IfPresent,
    Side,
    TableName,
    money,
)


@dataclass(frozen=True)
class Settings:
    """How rows are to be matched. `recon.reconcile` describes the options."""

    rules: Sequence[Rule]
    by: Sequence[str] = ()
    scale: Annotated[int, Interval(ge=0, le=MAX_DECIMALS)] = 4
    interning: Interning = "auto"
    has_default_rules: bool = False  # The user gave none.
    compare: Sequence[SharedColumn] = ()
    renamed_by: Sequence[SharedColumn] = ()  # Those of `by` that a side holds under another name.

    @classmethod
    def from_options(
        cls,
        rules: Sequence[Rule] | str | None = None,
        by: Sequence[ColumnOption] | ColumnOption | None = None,
        scale: int = 4,
        interning: Interning = "auto",
        compare: Sequence[ColumnOption] | ColumnOption | None = None,
    ) -> "Settings":
        """Take the options in any form that users may give them."""
        scopes = parse_shared_columns(by, "by")
        renamed = [it for it in scopes if any(str(it.column(side)) != it.label for side in SIDES)]
        compared = parse_shared_columns(compare, "compare")
        return cls(rules_from(rules), [it.label for it in scopes], scale, interning, rules is None, compared, renamed)

    def __post_init__(self) -> None:
        validate_options(self)
        for name in self.by:
            check_scope_name(name)
        for name in (it.label for it in self.renamed_by):
            if name == "currency":
                raise ReconError("by takes 'currency' alone. Name each side's column with its feed's currency option.")
            if self.by.count(name) > 1:
                raise ReconError(f"by has two columns named {name!r}. Give one of them another name.")

    @property
    def fee_rules(self) -> list[AmountRule]:
        return [rule for rule in self.rules if isinstance(rule, AmountRule) and rule.fee is not None]

    def formulas(self, side: Side) -> list[Formula]:
        """Return all that `compare` and the rules work out from the rows of a side."""
        of_rules = [formula for rule in self.rules for formula in rule.formulas(side)]
        return [*(it.formula(side) for it in self.compare), *of_rules]

    def check_formulas(self, side: Side, dtypes: Mapping[str, pl.DataType]) -> None:
        """Try them on no rows, given the dtypes of the fields that are read from a side."""
        if not self.formulas(side):
            return
        parsed = {"amount": pl.Int64(), "date": pl.Date(), "currency": pl.String(), "reference": pl.String()}
        blank = pl.DataFrame(schema={"id": pl.Int64(), **dtypes, **parsed})
        for compared in self.compare:
            if (dtype := compared.formula(side).evaluate(blank, side, self.scale).dtype).is_nested():
                raise ReconError(f"compare takes plain values, but {compared.label!r} holds {dtype}.")
        for rule in self.rules:
            rule.test_where(blank, side, self.scale)
            if side == "source" and rule.fee_formula:
                rule.fee_formula.evaluate(blank, self.scale)

    def check_conditions(self, *sides: Collection[str]) -> None:
        """Raise if a rule's `where` would limit neither side, given the names of the columns that each has."""
        for rule in self.rules:
            condition = rule.conditions.get("source")
            if condition and condition.is_optional and all(missing := list(map(condition.missing_from, sides))):
                raise ReconError(
                    f"Neither side has the columns of the where of rule {rule.name!r}: the source lacks "
                    f"{missing[0][0]!r}, and the target {missing[1][0]!r}."
                )

    @property
    def first_crossing_rule(self) -> Rule | None:
        """The first rule that crosses keys. It must see all unmatched rows together, and so must those after it."""
        return next((rule for rule in self.rules if not rule.is_keyed), None)

    @property
    def keyed_rules(self) -> Sequence[Rule]:
        """The rules before that one, which can run on one partition of the keys at a time."""
        crossing = self.first_crossing_rule
        return self.rules if crossing is None else self.rules[: self.rules.index(crossing)]

    def extra_columns(self, side: Side) -> dict[str, str | pl.Expr]:
        """Return what the scopes and rules need read from a side, beyond the feed's own fields."""
        extra: dict[str, str | pl.Expr] = {name: name for name in self.by if name != "currency"}
        extra |= {it.label: it.column(side) for it in self.renamed_by}
        for formula in self.formulas(side):
            extra |= {
                name: it for name, it in formula.columns().items() if isinstance(extra.get(name), IfPresent | None)
            }
        for rule in self.rules:
            for name, column in rule.columns(side).items():
                known = extra.setdefault(name, column)
                if (
                    isinstance(known, pl.Expr)
                    and isinstance(column, pl.Expr)
                    and not (column is known or column.meta.eq(known))
                ):
                    raise ReconError(
                        f"Rule {rule.name!r} is on an expression that prints like another rule's, but differs from it. "
                        "Tell them apart with .alias()."
                    )
        return extra


@dataclass(frozen=True)
class OutputSchema:
    """The settings, with the dtypes in which the tables hold the columns that come from the user."""

    settings: Settings
    id: pl.DataType
    by: Mapping[str, pl.DataType]
    has_description: bool = False
    kept: Mapping[str, pl.DataType] = field(default_factory=dict)  # The columns of either feed's `keep`.

    @classmethod
    def from_sides(cls, settings: Settings, *sides: Mapping[str, pl.DataType]) -> "OutputSchema":
        """Find dtypes that hold both sides, from each side's dtypes of `id`, the `by` columns and any `description`."""
        sides = tuple({name: _portable_dtype(dtype) for name, dtype in side.items()} for side in sides)
        held_kept = list(dict.fromkeys(name for side in sides for name in side if name.startswith(KEPT)))
        ids = {side["id"] for side in sides} - {pl.Null()}
        check_same_kind("id", ids)
        by = {
            name: pl.String() if name == "currency" else find_comparable_dtype(name, [side[name] for side in sides])
            for name in settings.by
        }
        has_description = any("description" in side for side in sides)
        kept = {}
        for held_as in held_kept:
            if (name := held_as.removeprefix(KEPT)) not in by:
                check_kept_name(name)
                kept[name] = find_comparable_dtype(name, [side[held_as] for side in sides if held_as in side])
        return cls(settings, ids.pop() if len(ids) == 1 else pl.String(), by, has_description, kept)

    @property
    def type(self) -> pl.Enum:
        return pl.Enum(ALL_TYPES) if self.settings.compare else TYPE

    def columns(self, table: TableName) -> Dtypes:
        """Return the columns of one of the four tables, in their order."""
        amount = money(self.settings.scale)
        if table == "summary":
            labels = {"side": SIDE, "currency": pl.String(), **self.by}
            return {**labels, "outcome": pl.String(), "rows": pl.Int64(), "amount": amount}
        columns = {"side": SIDE, "id": self.id, "row": pl.Int64(), "reference": pl.String(), "amount": amount}
        columns |= {"currency": pl.String(), "date": pl.Date(), **self.by, **self.kept}
        if table == "matches":
            return columns | {"match_id": pl.Int64(), "rule": pl.String(), "difference": amount, **self.evidence}
        if table == "rejected":
            return columns | REJECTION
        columns |= {"key": pl.String(), "type": self.type, "case_type": self.type, "case_id": pl.Int64()}
        columns |= {"counterpart_id": self.id, "days_apart": pl.Int32(), "difference": amount, "note": pl.String()}
        if self.settings.fee_rules:
            columns["overcharge"] = amount
        if self.has_description:
            columns.setdefault("description", pl.String())
        return columns

    @property
    def evidence(self) -> Dtypes:
        """The further columns of the matches that some rule fills."""
        filled = {name for rule in self.settings.rules if not rule.link for name in rule.evidence}
        known: Dtypes = {"score": pl.Float64(), **dict.fromkeys(WEIGHTS, pl.Float64())}
        known |= {"exchange_difference": money(self.settings.scale)}
        return {name: dtype for name, dtype in known.items() if name in filled}


def _portable_dtype(dtype: pl.DataType) -> pl.DataType:
    """Only Polars knows 128-bit integers; other readers of the tables would refuse them."""
    return pl.Decimal(38, 0) if dtype in (pl.Int128, pl.UInt128) else dtype
