"""What a store holds, in the terms of reconciliation: rows by side and status, their totals, and the proof."""

from recon.nightly.state.shape import ACCEPTED, CURRENT, DECIDED, UNMATCHED, UNSETTLED, Shape, Status
from recon.nightly.state.snapshot import Snapshot

__all__ = ["ACCEPTED", "CURRENT", "DECIDED", "UNMATCHED", "UNSETTLED", "Shape", "Snapshot", "Status"]
