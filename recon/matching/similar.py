"""The rules that match what the model finds likely: `Similar` takes its pairs, and `SimilarGroup` its groups."""

from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from recon.batch.arrays import Mask
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.amounts import Number
from recon.matching.narrative.books import Books
from recon.matching.narrative.proposals import Proposals
from recon.matching.rule import NO_OTHER_SIDE, AmountRule, Matches, explain_closest_pair
from recon.matching.scoring import ScoredRule, has_both_sides, has_in_common

_WHY_TOO_WEAK = {
    "digits": "no rare digits in common",
    "text": "too little text in common",
    "nothing": "too weak a likeness",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Similar(ScoredRule, AmountRule):
    """Matches rows of equal amount and near date that are each other's clear choice. Matches carry a `score`.

    Numbers and names in reference and description, the lag and the amount all count, as far as they do in these books.
    """

    kind: ClassVar[str] = "similar"

    min_score: Number = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keys or self.exchange_rates:
            raise ReconError(f"{type(self).__name__} takes neither on nor rates. Use Pair where rows share a key.")

    def find(self, unmatched: Batch) -> Matches:
        if not has_both_sides(unmatched):
            return Matches.concat([])
        return self._take_likely(unmatched, self._fit(unmatched, self.expected_fee, self.tolerance_bounds))

    def _fits_options(self, books: Books, proposals: Proposals) -> Mask:
        fits = self.amount_fits(proposals.source_total, proposals.target_total, books.scale)
        if self.link and self.tolerance_bounds:  # Rows that balance were for the rules that match to decide.
            fits &= ~proposals.is_balanced
            # Opposite amounts with nothing else in common are more often a sign that is wrong in the whole feed.
            has_one_sign = (proposals.source_total < 0) == (proposals.target_total < 0)
            fits &= has_one_sign | proposals.has_all(has_in_common(books, proposals.pairs, "text"))
        return fits & self._has_its_size(proposals) & super()._fits_options(books, proposals)

    def _has_its_size(self, proposals: Proposals) -> Mask:
        has_its_size: Mask = proposals.size == 1
        return has_its_size

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        def reasons_of(source: pl.DataFrame, target: pl.DataFrame) -> list[str | None]:
            return [self._why_amounts_differ(source, target), self.window.why_not(source["date"][0], target["date"][0])]

        reasons = explain_closest_pair(sources, targets, reasons_of)
        return reasons or f"{_WHY_TOO_WEAK[self.shared]}, or another row fits about as well"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SimilarGroup(Similar):
    """Matches one row with the several of the other side that most likely make it up. Matches carry a `score`.

    Unlike a `Subset`, the set need not be the only one that adds up, and may hold rows of either sign.
    """

    kind: ClassVar[str] = "similar_group"

    def _has_its_size(self, proposals: Proposals) -> Mask:
        return proposals.size > 1

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        if sources.is_empty() or targets.is_empty():
            return NO_OTHER_SIDE
        if sources.height == targets.height == 1:
            return "it needs one row against several, not 1 against 1"
        reason = self._why_amounts_differ(sources, targets)
        return reason or f"{_WHY_TOO_WEAK[self.shared]}, or other rows fit about as well"
