"""Holds both sides as arrays, grouped by key. Matching and classification work on nothing else."""
