"""The report as an Excel workbook."""

from recon.reports.workbook.sheets import write_workbook

__all__ = ["write_workbook"]
