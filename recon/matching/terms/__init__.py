"""What rows must have in common: keys, a window of days, and amounts."""
