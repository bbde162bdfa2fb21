"""Turns the chunks of a connector into valid and rejected rows. See `reader.Reader`."""
