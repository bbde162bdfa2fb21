"""The tables of the catalogue, as each format has changed them.

A new store goes through all of the steps, and an older one through those that it lacks, within one SQLite transaction.
A format that has been released is never edited: a change to the names on disk takes a new one.
"""

import sqlite3

_FORMAT_1 = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL)",  # The `Metadata` and the totals.
    "CREATE TABLE segments (file TEXT PRIMARY KEY, size, checksum, shelf, first, rows, live, retired)",
    "CREATE TABLE spans (file TEXT PRIMARY KEY, size, checksum, shelf, indexed, first, end, hasher)",  # Index files.
    "CREATE TABLE dropped (file TEXT PRIMARY KEY, at)",
    "CREATE TABLE delivered (side, path, size, modified_ns, checksum, PRIMARY KEY (side, path))",
    "CREATE TABLE runs (run INTEGER PRIMARY KEY, status, record)",
    "CREATE TABLE alerts (alert INTEGER PRIMARY KEY, run, kind, message, sent_to, is_pending)",
    "CREATE TABLE decisions (decision INTEGER PRIMARY KEY, entry)",
    "CREATE TRIGGER no_rewriting BEFORE UPDATE ON decisions BEGIN SELECT RAISE(ABORT, 'append-only'); END",
    "CREATE TRIGGER no_erasing BEFORE DELETE ON decisions BEGIN SELECT RAISE(ABORT, 'append-only'); END",
)

# No Parquet file is rewritten: the columns that format 2 adds to them read as null from an older file.
_FORMAT_2 = (
    "ALTER TABLE segments ADD COLUMN bounds",  # The next run works them out where they are null.
    "ALTER TABLE delivered ADD COLUMN tag",
    "ALTER TABLE delivered ADD COLUMN rows",
    "ALTER TABLE delivered ADD COLUMN has_rolled",
    "ALTER TABLE delivered ADD COLUMN is_empty",
    "ALTER TABLE delivered ADD COLUMN sha256",
    "CREATE TABLE statement_files (copy INTEGER PRIMARY KEY, side, path, checksum, member, data)",
    "CREATE INDEX statement_files_by_path ON statement_files (side, path)",
    "CREATE TABLE statement_days (copy, side, feed, account, first_day, last_day)",
    "CREATE INDEX statement_days_by_account ON statement_days (side, feed, account, last_day)",
    "CREATE TABLE past_facts (name, until, value, PRIMARY KEY (name, until))",  # What a commit replaced in `facts`.
    # `decisions` is how many had been made by the end of the commit.
    "CREATE TABLE commits (number INTEGER PRIMARY KEY, run, is_run, day, at, decisions)",
    "CREATE TRIGGER no_rewriting_commits BEFORE UPDATE ON commits BEGIN SELECT RAISE(ABORT, 'append-only'); END",
    "CREATE TRIGGER no_erasing_commits BEFORE DELETE ON commits BEGIN SELECT RAISE(ABORT, 'append-only'); END",
    # Commit 0 is a store as format 1 left it. It is the end of its last run unless a decision has followed that.
    """INSERT INTO commits
        SELECT 0, run, NOT EXISTS (SELECT 1 FROM decisions WHERE json_extract(entry, '$.run') = last.run),
            json_extract(record, '$.as_of'), json_extract(record, '$.started_at'), (SELECT count(*) FROM decisions)
        FROM runs AS last WHERE status = 'done' ORDER BY run DESC LIMIT 1""",
)

_STEPS = (_FORMAT_1, _FORMAT_2)
FORMAT = len(_STEPS)


def migrate(db: sqlite3.Connection, found: int) -> None:
    """Bring a catalogue of the format `found` up to date, within the caller's transaction. An empty one has 0."""
    for statements in _STEPS[found:]:
        for statement in statements:
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT}")
