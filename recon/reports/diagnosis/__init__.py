"""Looks for one cause behind many breaks.

Each search first asks the summary whether there are enough breaks of its type, so ordinary books
cost next to nothing. A cause is then guessed from a bounded sample, and counted in one pass.
"""

from recon.reports.diagnosis.amounts import amount_causes, unpaired_amount_causes
from recon.reports.diagnosis.breaks import Breaks, Finding
from recon.reports.diagnosis.days import absent_days, day_shift
from recon.reports.diagnosis.references import reference_causes
from recon.reports.subjects import OfStore, opened

__all__ = ["Finding", "diagnose"]

_FEW_ENOUGH_TO_READ = 200_000  # Open rows of a store, every night.


def diagnose(what: object) -> list[Finding]:
    """The causes that many breaks share, the commonest first."""
    with opened(what) as subject:
        everything = Breaks(subject)
        findings = _of_pairs(everything)
        if not isinstance(subject, OfStore):
            findings += absent_days(everything)
        else:
            # Beside years of history, one bad night is not many breaks, so the last nights are judged on their own.
            recent = Breaks(subject, recent=True)
            known = {finding["cause"] for finding in findings}
            findings += [finding for finding in _of_pairs(recent) if finding["cause"] not in known]
            findings += absent_days(everything if everything.exceptions <= _FEW_ENOUGH_TO_READ else recent)
    return sorted(findings, key=lambda finding: -finding["count"])


def _of_pairs(breaks: Breaks) -> list[Finding]:
    return [*(amount_causes(breaks) or unpaired_amount_causes(breaks)), *day_shift(breaks), *reference_causes(breaks)]
