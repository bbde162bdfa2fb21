"""Turns what the user has into accepted and rejected rows. See `reader` for the columns."""

from recon.feeds.feed import Feed
from recon.feeds.reader import Reader, Reading

__all__ = ["Feed", "Reader", "Reading"]
