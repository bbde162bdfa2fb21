"""For the person who works the exceptions: reports, explanations and diagnosis."""

from recon.reports.diagnosis import Finding, diagnose
from recon.reports.report import Report, check_report_path, write_report

__all__ = ["Finding", "Report", "check_report_path", "diagnose", "write_report"]
