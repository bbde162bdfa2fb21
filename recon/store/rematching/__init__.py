"""Gives the rows that have changed their place, in a match or a case, with the stored rows that they affect."""
