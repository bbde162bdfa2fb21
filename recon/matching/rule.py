"""What every rule has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import polars as pl

from recon.batch import Batch
from recon.batch.arrays import Ints
from recon.options import check_types
from recon.vocabulary import Side


@dataclass(frozen=True)
class Found:
    """A rule's matches, by position: each row that follows, beside the first row of its match."""

    lead: Ints
    follower: Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule(ABC):
    name: str | None = None

    def __post_init__(self) -> None:
        check_types(self)

    @abstractmethod
    def find(self, open_rows: Batch) -> Found:
        """The matches among the open rows, which come grouped by key and scope."""

    @property
    @abstractmethod
    def reach_days(self) -> tuple[int, int]:
        """How many calendar days after a source row, and after a target row, a partner may be dated."""

    @property
    def is_keyed(self) -> bool:
        """Whether the rule's result for a key depends on that key's rows alone."""
        return True

    @property
    def is_exact(self) -> bool:
        """Whether each of its matches is in one currency and balances."""
        return True

    @property
    def evidence(self) -> dict[str, pl.DataType]:
        """Further columns of `matches` that the rule fills."""
        return {}

    def columns(self, side: Side) -> dict[str, str | pl.Expr]:
        """Further columns that the rule needs read from a side, by the names it knows them by."""
        return {}
