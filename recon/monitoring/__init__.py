"""Tells people how runs go, through run records, alerts and metrics."""
