"""People's decisions: what they are, how they are read from files, and what they do to a store."""
