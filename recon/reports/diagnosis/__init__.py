"""Looks for one cause behind many breaks.

Each search first asks the summary whether there are enough breaks of its type, so ordinary books
cost next to nothing. A cause is then guessed from a bounded sample, and counted in one pass.
"""

from recon.reports.diagnosis.amounts import amount_causes, unpaired_amount_causes
from recon.reports.diagnosis.breaks import Breaks, Finding
from recon.reports.diagnosis.days import absent_days, day_shift
from recon.reports.diagnosis.references import reference_causes
from recon.reports.subjects import opened

__all__ = ["Finding", "diagnose"]


def diagnose(what: object) -> list[Finding]:
    """The causes that many breaks share, the commonest first."""
    with opened(what) as subject:
        breaks = Breaks(subject)
        findings = amount_causes(breaks) or unpaired_amount_causes(breaks)
        findings += [*day_shift(breaks), *reference_causes(breaks), *absent_days(breaks)]
    return sorted(findings, key=lambda finding: -finding["count"])
