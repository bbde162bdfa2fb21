"""A store's files: a SQLite catalogue over immutable Parquet, with indexes that can be rebuilt.

New files are written under new names and synced. One transaction then lists them in the catalogue;
until it commits, they are garbage that the next run removes.
"""

from recon.nightly.storage.catalogue import Catalogue
from recon.nightly.storage.index import Wanted
from recon.nightly.storage.shelf import AT, Shelf

__all__ = ["AT", "Catalogue", "Shelf", "Wanted"]
