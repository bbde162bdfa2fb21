"""Jobs: a reconciliation that is described once, is run from Python or the command line, and leaves a record."""
