"""What a report is about: the tables of a run, of an output folder or of a store, behind one face."""

from recon.reports.subjects.opening import opened
from recon.reports.subjects.store import OfStore
from recon.reports.subjects.subject import Proof, Subject

__all__ = ["OfStore", "Proof", "Subject", "opened"]
