"""Runs a one-off reconciliation, in memory or in partitions on disk. See `execute.execute`."""
