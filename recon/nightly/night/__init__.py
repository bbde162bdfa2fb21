"""One incremental run: find what is new, take it in, settle it against the open rows, and commit."""

from recon.nightly.night.night import Night

__all__ = ["Night"]
