"""Jobs: a reconciliation described once, run from Python or the command line, leaving a record."""

from recon.jobs.job import Job, State
from recon.jobs.job_file import load_to_run, results_of, store_of
from recon.jobs.outputs import Output
from recon.monitoring.record import RunRecord

__all__ = ["Job", "Output", "RunRecord", "State", "load_to_run", "results_of", "store_of"]
