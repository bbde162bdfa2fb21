"""Both sides as columns, sorted by key. Matching and classification work on this and nothing else."""

from recon.batch.batch import Batch
from recon.batch.books import Books
from recon.batch.columns import Columns

__all__ = ["Batch", "Books", "Columns"]
