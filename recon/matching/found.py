"""What a rule finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recon.batch import Batch
from recon.batch.arrays import Ints, Mask

NO_ROWS: Ints = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Found:
    """Matches by position: each row of a match, beside its lead, which is the match's first row.

    The lead need not be listed as a member. `evidence` has one value for each member listed.
    """

    lead: Ints
    member: Ints
    evidence: dict[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def of_pairs(cls, one: Ints, other: Ints, **evidence: NDArray[Any]) -> "Found":
        return cls(np.minimum(one, other), np.maximum(one, other), evidence)

    @classmethod
    def of_groups(cls, groups: Batch, **evidence: NDArray[Any]) -> "Found":
        return cls(np.minimum.reduceat(groups.position, groups.starts).take(groups.code), groups.position, evidence)

    @classmethod
    def joined(cls, parts: Sequence["Found"]) -> "Found":
        parts = [part for part in parts if len(part.lead)]
        if len(parts) < 2:
            return parts[0] if parts else cls(NO_ROWS, NO_ROWS)
        evidence = {name: np.concatenate([part.evidence[name] for part in parts]) for name in parts[0].evidence}
        return cls(np.concatenate([p.lead for p in parts]), np.concatenate([p.member for p in parts]), evidence)

    def where(self, is_kept: Mask) -> "Found":
        return Found(self.lead[is_kept], self.member[is_kept], {k: v[is_kept] for k, v in self.evidence.items()})
