"""The options of a reconciliation, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import polars as pl

from recon.batch.interning import Interning
from recon.errors import ReconError
from recon.matching import Rule, rules_from
from recon.options import check_types
from recon.vocabulary import MOST_DECIMALS, Side

# Columns of the rows and tables, which a `by` column would stand beside.
_RESERVED = frozenset(
    """side id row reference key amount credit debit date description match_id rule difference score
    exchange_difference type case_type case_id counterpart_id days_apart note column value reason outcome rows
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Settings:
    rules: Sequence[Rule]
    by: Sequence[str] = ()
    scale: int = 4
    interning: Interning = "auto"
    has_default_rules: bool = False  # Because none were given.

    @classmethod
    def of(
        cls,
        rules: Sequence[Rule] | str | None = None,
        by: Sequence[str] | str | None = None,
        scale: int = 4,
        interning: Interning = "auto",
    ) -> "Settings":
        """From the options as users give them."""
        by = [by] if isinstance(by, str) else () if by is None else by
        return cls(rules_from(rules), by, scale, interning, has_default_rules=rules is None)

    def __post_init__(self) -> None:
        check_types(self)
        if not 0 <= self.scale <= MOST_DECIMALS:
            raise ReconError(f"scale must be from 0 to {MOST_DECIMALS}, not {self.scale}.")
        for name in self.by:
            if name in _RESERVED or name.startswith("recon_"):
                raise ReconError(f"by cannot use a column named {name!r}: recon's tables have one. Rename it.")
            if name in ("", "*") or (name[0], name[-1]) == ("^", "$"):
                raise ReconError(f"by cannot use a column named {name!r}: Polars reads that as a pattern. Rename it.")

    def extra_columns(self, side: Side) -> dict[str, str | pl.Expr]:
        """What scopes and rules need read from a side, beyond the feed's own fields."""
        extra: dict[str, str | pl.Expr] = {name: name for name in self.by if name != "currency"}
        for rule in self.rules:
            for name, column in rule.columns(side).items():
                known = extra.setdefault(name, column)
                are_two = known is not column and isinstance(known, pl.Expr)
                if are_two and isinstance(column, pl.Expr) and not column.meta.eq(cast(pl.Expr, known)):
                    raise ReconError(
                        f"Rule {rule.name!r} is on an expression that prints like another rule's, but differs from it. "
                        "Tell them apart with .alias()."
                    )
        return extra
