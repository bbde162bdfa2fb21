"""The `recon` command."""

from recon.cli.dispatch import main

__all__ = ["main"]
