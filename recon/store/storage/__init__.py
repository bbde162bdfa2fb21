"""How a store lies on disk, and how it is read and written: its catalogue, segments, indexes and commits."""
