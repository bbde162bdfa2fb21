"""Holds the tables of a finished run, wherever they are, and writes them out."""
