"""Defines the rules, and the searches with which they find matches."""
