"""The one engine: books in, tables out, and no I/O. Nightly and partitioned runs wrap it."""

from recon.batch import Books
from recon.engine.layout import Layout
from recon.engine.outcome import Outcome
from recon.engine.proof import check_proof
from recon.engine.settings import Settings

__all__ = ["Books", "Layout", "Outcome", "Settings", "check_proof"]
