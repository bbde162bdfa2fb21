"""What a caller gets back: lazy tables, and writing them."""

from recon.results.result import Result
from recon.results.tables import InMemory, Tables

__all__ = ["InMemory", "Result", "Tables"]
