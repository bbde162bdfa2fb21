"""What tying out adds to a night on a large PostgreSQL table, beside the bare checksum query.

    python -m benchmarks.tie_out 45000000

Exits 1 when the target is missed.
"""

import statistics
import sys
import tempfile
import time

import recon
from tests.nightly.server import postgres_server, session

MOST_TIMES_BARE = 1.2
NEW_ROWS, NIGHTS = 100_000, 3
INSERT = """
    INSERT INTO ledger SELECT n, 'INV-2026-' || lpad(n::text, 9, '0'), (n % 99991) / 100.0,
        'EUR', DATE '2026-03-01' + (n % 28)::int
    FROM generate_series({}::bigint, {}) n"""
BARE = "SELECT count(*), sum(hash_record_extended(row(id, reference, amount, currency, date), 0))::text FROM ledger"


def seconds(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main(rows: int) -> int:
    with postgres_server("shared_buffers=1GB", "fsync=off") as address, tempfile.TemporaryDirectory() as folder:
        uri, store = f"postgresql://postgres@{address}/postgres", recon.Store(folder)

        def night(tie_out_days=0):
            feed = recon.Postgres(uri, table="ledger", tie_out_days=tie_out_days)
            return store.add(feed, as_of="2026-06-01", memory_limit="4GB")

        with session(uri) as execute:
            execute(
                "CREATE UNLOGGED TABLE ledger (id bigint, reference text, amount numeric, currency text, date date)"
            )
            execute(INSERT.format(1, rows), "VACUUM ANALYZE ledger")
            print(f"first load: {seconds(night):.0f} s", flush=True)
            times = {"bare": [], "with": [], "without": []}
            for _ in range(NIGHTS):
                for name, days in (("with", 0), ("without", 30)):
                    execute(INSERT.format(rows + 1, rows := rows + NEW_ROWS))
                    times[name].append(seconds(lambda days=days: night(days)))
                times["bare"].append(seconds(lambda: execute(BARE)))
            execute("DELETE FROM ledger WHERE id = 77")
            print(f"a night that finds one deleted row: {seconds(night):.1f} s")
    bare, tied, untied = map(statistics.median, times.values())
    print(f"a night: {untied:.1f} s without the tie-out, and {tied:.1f} s with it; the bare query: {bare:.1f} s")
    print(f"it adds {(tied - untied) / bare:.2f} times the bare query (target: at most {MOST_TIMES_BARE})")
    return 0 if tied - untied <= MOST_TIMES_BARE * bare else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 45_000_000))
