"""Jobs: a reconciliation described once, run from Python or the command line, leaving a record."""

from recon.jobs.job import Job
from recon.jobs.record import RunRecord

__all__ = ["Job", "RunRecord"]
