"""Choosing the path, and keeping to the limit."""

import gzip
import subprocess
import sys
from datetime import date

import polars as pl
import pyarrow as pa
import pytest
from polars.io.plugins import register_io_source

import recon
from benchmarks.workloads import books
from recon import tuning
from recon.execution import budget
from recon.execution.budget import Resources, available_bytes
from recon.feeds.reader import open_files
from recon.results.one_off import MemoryTables, PartitionedTables
from tests.ledgers import ROOT, command, ledger
from tests.partitions.comparing import assert_same, flawed_books, partition_sizes

GB = 10**9


def payments(count, reference):
    return pl.select(amount=pl.int_range(count), date=date(2026, 3, 1)).with_columns(reference=reference)


@pytest.mark.parametrize(
    ("limit", "size"), [("4GB", 4 * GB), ("1.5 gb", 1.5 * GB), ("512MiB", 2**29), ("2G", 2 * GB), ("900", 900), (7, 7)]
)
def test_sizes(limit, size):
    assert Resources(memory_limit=limit).limit_bytes == size


@pytest.mark.parametrize("limit", ["lots", "4 gigs", "-1GB", "0", "", 0, -5, 1.5, True])
def test_a_bad_limit_fails_at_once(limit):
    with pytest.raises(recon.ReconError, match="memory_limit must be"):
        recon.reconcile(ledger(), ledger(), memory_limit=limit)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8_192_000_000),
        (
            {"memory.max": "max", "jobs/night/memory.max": f"{2 * GB}", "jobs/night/memory.current": f"{GB // 2}"},
            1.5 * GB,
        ),
        ({"jobs/memory.max": f"{GB}", "jobs/memory.current": f"{GB}", "jobs/memory.stat": "inactive_file 300"}, 300),
        ({"memory/memory.limit_in_bytes": f"{3 * GB}", "memory/memory.usage_in_bytes": f"{GB}"}, 2 * GB),
        ({"memory/docker/1/memory.limit_in_bytes": "9223372036854771712"}, 8_192_000_000),
    ],
)
def test_available_memory_heeds_containers(files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files["proc/meminfo"] = "MemTotal: 9000000 kB\nMemAvailable:    8000000 kB\n"
    files["proc/self/cgroup"] = "4:memory:/docker/1\n3:cpu:/other\n0::/jobs/night\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(tmp_path) == expected


def test_small_input_takes_the_plain_path(temp_dir):
    source, target = flawed_books(3)
    for limit in (None, "4GB"):
        result = recon.reconcile(source, target.lazy(), memory_limit=limit, temp_dir=temp_dir)
        assert isinstance(result.tables(), MemoryTables)
        assert not list(temp_dir.iterdir())


def test_large_input_partitions_by_itself(monkeypatch):
    monkeypatch.setattr(budget, "available_bytes", lambda: 50 * 10**6)
    assert isinstance(recon.reconcile(*books(200_000)).tables(), PartitionedTables)


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.jsonl", "rows.parquet"])
def test_the_rows_of_a_file_are_estimated(name, tmp_path):
    rows, path = books(40_000)[0], tmp_path / name
    text = (rows.write_ndjson() if "json" in name else rows.write_csv()).encode()
    path.write_bytes(gzip.compress(text, 1) if name.endswith("gz") else text)
    if name.endswith("parquet"):
        rows.write_parquet(path)
    assert open_files(recon.Feed(path)).estimate(None).rows == pytest.approx(rows.height, rel=0.1)


@pytest.mark.parametrize("limit", [None, "100kB"])
def test_a_query_is_evaluated_once(limit):
    source, target = flawed_books(3, rows=600)
    runs = []

    def batches(*_):
        runs.append(1)
        yield from source.iter_slices(20)

    result = recon.reconcile(register_io_source(batches, schema=source.schema), target, memory_limit=limit)
    assert_same(result, recon.reconcile(source, target))
    assert (len(runs), isinstance(result.tables(), PartitionedTables)) == (1, limit is not None)


def test_a_query_that_fails_part_way_starts_afresh():
    source, target = flawed_books(3, rows=600)
    failures = [pl.exceptions.ComputeError("the line dropped")]

    def batches(*_):
        yield from source.iter_slices(20)
        if failures:
            raise failures.pop()

    result = recon.reconcile(register_io_source(batches, schema=source.schema), target, memory_limit=1)
    with pytest.raises(recon.ReconError, match=r"Cannot read the source.*the line dropped"):
        result.summary.collect()
    assert_same(result, recon.reconcile(source, target))


def test_a_long_arrow_stream_is_not_held_in_memory(monkeypatch, temp_dir):
    monkeypatch.setattr(tuning, "DRAW_CHUNK_ROWS", 4)
    source, target = flawed_books(3, rows=600)
    table, has_copy = source.to_arrow(), []

    def batches():
        for batch in table.to_batches(max_chunksize=20):
            has_copy.append(any(temp_dir.iterdir()))
            yield batch

    stream = pa.RecordBatchReader.from_batches(table.schema, batches())
    result = recon.reconcile(stream, target, memory_limit=1, temp_dir=temp_dir)
    assert_same(result, recon.reconcile(source, target))
    assert has_copy[0] is False and all(has_copy[6:])


def test_a_stream_that_has_broken_off_is_not_taken_for_a_short_one():
    table = ledger("a INV-1 10 0").to_arrow()

    def batches():
        yield from table.to_batches()
        raise ValueError("the line dropped")

    result = recon.reconcile(pa.RecordBatchReader.from_batches(table.schema, batches()), table)
    for _ in range(2):
        with pytest.raises(recon.ReconError, match="the line dropped"):
            result.summary.collect()


def test_one_key_too_large_is_named(temp_dir):
    rows = payments(
        100_000, pl.when(pl.col("amount") % 10 > 0).then(pl.lit("cash")).otherwise(pl.col("amount").cast(str))
    )
    with pytest.raises(recon.ReconError, match=r"The key 'CASH' has 180,000 rows.*limit of 20 MB.*placeholders"):
        recon.reconcile(rows, rows, memory_limit="20MB", temp_dir=temp_dir).summary.collect()
    assert not list(temp_dir.iterdir())


def test_one_key_in_many_scopes_is_not_too_large():
    rows = payments(100_000, pl.lit("cash")).with_columns(account=pl.col("amount") % 50)
    summary = recon.reconcile(rows, rows, by="account", memory_limit="20MB").summary.collect()
    assert summary.group_by("outcome").agg(pl.col("rows").sum()).rows() == [("exact", 200_000)]


def test_busy_keys_that_meet_in_a_partition_are_parted(small_steps, tmp_path):
    rows = payments(2000, (pl.col("amount") % 20).cast(str))  # Each key takes most of the budget.
    assert partition_sizes(rows, tmp_path, "240kB") == [200] * 20
    assert_same(recon.reconcile(rows, rows, memory_limit="240kB"), recon.reconcile(rows, rows))


def test_too_many_leftovers_for_a_rule_that_crosses_keys():
    source, target = (payments(100_000, pl.format(side + "{}", "amount")) for side in "st")
    with pytest.raises(recon.ReconError, match=r"The rule 'cited' crosses keys.* 200,000 rows.*Raise the memory limit"):
        recon.reconcile(source, target, rules="narrative", memory_limit="20MB").summary.collect()


def test_too_many_partitions(small_steps):
    rows = payments(5000, pl.col("amount"))
    with pytest.raises(recon.ReconError, match=r"10,000 rows would take .* partitions .* the most is 400"):
        recon.reconcile(rows, rows, memory_limit="4kB").summary.collect()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("text", [pl.String, pl.Categorical])
def test_the_process_stays_within_the_limit(text, tmp_path):
    for name, rows in zip("ab", books(1_000_000), strict=True):
        rows.cast({pl.String: text}).write_parquet(tmp_path / f"{name}.parquet")
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from recon.cli import main; "
        "main('run a.parquet b.parquet --out out --memory-limit 400MB'.split()); "
        "print(open('/proc/self/status').read(), *sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "The proof holds" in printed
    assert "pandas" not in printed.split()  # Arrow imports it at the least excuse, and it takes 50 MB.
    assert int(printed.partition("VmHWM:")[2].split()[0]) * 1024 < 400 * 10**6


def test_a_job_file_sets_the_limit(tmp_path):
    for name, rows in zip("ab", flawed_books(3), strict=True):
        rows.write_parquet(tmp_path / f"{name}.parquet")
    job = 'memory_limit = "1kB"\n[source]\npath = "a.parquet"\n[target]\npath = "b.parquet"\n[output]\npath = "out"'
    (tmp_path / "job.toml").write_text(job)
    assert '"partition"' in command("run", tmp_path / "job.toml", "--json").stdout
    assert '"partition"' not in command("run", tmp_path / "job.toml", "--json", "--memory-limit", "4GB").stdout
