"""Serves the person who works the exceptions, with reports, explanations and diagnosis.

`report` writes a page (`html`) or a workbook (`excel`) from the figures in `overview`. `explain` says why one row
ended where it did, and `diagnose` looks for a cause that many breaks share. All of them only read a run's tables.
"""
