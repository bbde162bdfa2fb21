"""Turns frames, files and databases into chunks of columns. See `base.Connector`."""
