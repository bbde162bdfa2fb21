"""Keeps results from one run to the next. A run plans a `Changeset`, and `commit` alone writes it."""
