"""Rules that weigh evidence, because their rows share no key."""

from dataclasses import dataclass
from typing import Literal

from recon.errors import ReconError
from recon.matching.amounts import Number, number
from recon.matching.rule import Rule
from recon.matching.window import Days


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Scored(Rule):
    """
    Args:
        shared: What rows must have in common: `"digits"`, `"text"` (digits or part of a name), or `"nothing"`.
        min_score: From 0 to 1. A match's `score` falls as unrelated rows become likelier to agree as well.
    """

    days: Days = 7
    shared: Literal["digits", "text", "nothing"] = "nothing"
    min_score: Number = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= number(self.min_score, "min_score") <= 1:
            raise ReconError(f"min_score must be from 0 to 1, not {self.min_score}.")

    @property
    def most_chance(self) -> float:
        """The inverse of `chance.score_of`, at `min_score`."""
        return 1 / max(float(self.min_score), 1e-30) - 1

    @property
    def is_keyed(self) -> bool:
        return False

    @property
    def evidence(self) -> tuple[str, ...]:
        return ("score",)
