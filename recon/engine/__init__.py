"""Matches and classifies rows, and builds the tables and their totals. Nothing here does I/O."""
