"""Closing a period, and keeping watch over it afterwards."""
