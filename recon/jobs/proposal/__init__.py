"""Proposes a job file for two files, from their columns' names and contents."""

from recon.jobs.proposal.job_text import job_text
from recon.jobs.proposal.proposal import Proposal, propose

__all__ = ["Proposal", "job_text", "propose"]
