"""The `recon` command."""

from recon.cli.dispatch import main, run_and_exit

__all__ = ["main", "run_and_exit"]
