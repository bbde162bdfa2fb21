"""Turns what the user has into accepted and rejected rows. See `reader` for the columns."""

from recon.feeds.feed import Feed
from recon.feeds.reader import Reader, Reading, merged_details

__all__ = ["Feed", "Reader", "Reading", "merged_details"]
