"""Turns text and numbers into amounts and dates. Nothing here knows what a feed is."""
