"""Says what became of a reference or a row, and why."""

from recon.reports.explanation.account import Account, Explanation
from recon.reports.explanation.inquiry import explain

__all__ = ["Account", "Explanation", "explain"]
