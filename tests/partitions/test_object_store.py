"""Inputs and outputs on a real S3 server, on loopback. Every client is told its endpoint, region and keys."""

import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon.execution import partitioned
from recon.results.parquet import RUN_KEY
from tests.ledgers import command
from tests.partitions.comparing import TABLES, assert_same, flawed_books

boto3 = pytest.importorskip("boto3")
pytest.importorskip("moto")

SECRET = "a-secret-for-tests"


@pytest.fixture(scope="module")
def options():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    arguments = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield {
            "aws_endpoint_url": f"http://127.0.0.1:{port}",
            "aws_region": "us-east-1",
            "aws_access_key_id": "a-key-for-tests",
            "aws_secret_access_key": SECRET,
            "aws_allow_http": "true",
        }
        server.terminate()


@pytest.fixture
def bucket(options):
    """Holds a ledger in two Parquet files and a bank statement as CSV."""
    keys = {name: options[name] for name in ("aws_access_key_id", "aws_secret_access_key")}
    client = boto3.client("s3", endpoint_url=options["aws_endpoint_url"], region_name=options["aws_region"], **keys)
    client.create_bucket(Bucket=(name := uuid.uuid4().hex))
    source, target = flawed_books(3)
    for number, part in enumerate(source.iter_slices(source.height // 2 + 1)):
        part.write_parquet(f"s3://{name}/ledger/{number}.parquet", storage_options=options)
    client.put_object(Bucket=name, Key="bank.csv", Body=target.write_csv().encode())
    client.close()
    return f"s3://{name}"


@pytest.fixture
def expected(tmp_path):
    source, target = flawed_books(3)
    target.write_csv(tmp_path / "bank.csv")
    return recon.reconcile(source, tmp_path / "bank.csv")


def assert_uploaded(url, expected, options):
    for name in (*TABLES, "skipped"):
        rows = pl.read_parquet(f"{url}/{name}.parquet", storage_options=options)
        assert_frame_equal(rows, getattr(expected, name).collect())
    metadata = {name: pl.read_parquet_metadata(f"{url}/{name}.parquet", storage_options=options) for name in TABLES}
    assert len({entries[RUN_KEY] for entries in metadata.values()}) == 1
    assert "recon:setup" in metadata["summary"]


@pytest.mark.parametrize("path", ["plain", "partitioned", "executor"])
def test_from_a_bucket_to_a_bucket(path, bucket, options, expected):
    feeds = [recon.Feed(f"{bucket}/{name}", storage_options=options) for name in ("ledger/*.parquet", "bank.csv")]
    with ThreadPoolExecutor(2) as executor:
        resources = {"plain": {}, "partitioned": {"memory_limit": 1}, "executor": {"executor": executor}}[path]
        result = recon.reconcile(*feeds, **resources)
        result.write_parquet(f"{bucket}/out/", storage_options=options)
    assert_same(result, expected)
    assert_uploaded(f"{bucket}/out", expected, options)


def test_a_job_file(bucket, options, expected, tmp_path):
    table = "storage_options = {" + ", ".join(f'{name} = "{value}"' for name, value in options.items()) + "}"
    places = {"source": "ledger/*.parquet", "target": "bank.csv", "output": "out"}
    lines = [f'[{name}]\npath = "{bucket}/{place}"\n{table}' for name, place in places.items()]
    (tmp_path / "job.toml").write_text("\n".join(['memory_limit = "1kB"', *lines]))
    done = command("run", tmp_path / "job.toml", "--json")
    assert done.returncode == 3  # Some rows are rejected.
    assert SECRET not in done.stdout + done.stderr
    assert_uploaded(f"{bucket}/out", expected, options)


def test_an_object_that_arrives_during_the_run_is_noticed(bucket, options, monkeypatch):
    source, target = flawed_books(3)

    def deal_and_deliver(*arguments, deal=partitioned.hash_partition):
        source.head(5).write_parquet(f"{bucket}/ledger/9.parquet", storage_options=options)
        return deal(*arguments)

    monkeypatch.setattr(partitioned, "hash_partition", deal_and_deliver)
    feed = recon.Feed(f"{bucket}/ledger/*.parquet", storage_options=options)
    with pytest.raises(recon.ReconError, match=r"ledger/\*\.parquet changed while it was being read"):
        recon.reconcile(feed, target, memory_limit=1).summary.collect()


def test_a_missing_bucket_is_explained_without_the_secret(options, expected):
    with pytest.raises(recon.ReconError, match=r"Cannot write to s3://no-such-bucket/out.*untouched") as caught:
        expected.write_parquet("s3://no-such-bucket/out", storage_options=options)
    assert SECRET not in str(caught.value)


def test_the_output_never_replaces_an_input(bucket, options):
    feed = recon.Feed(f"{bucket}/ledger/*.parquet", storage_options=options)
    with pytest.raises(recon.ReconError, match="would overwrite the input"):
        recon.reconcile(feed, feed).write_parquet(f"{bucket}/ledger", storage_options=options)
    recon.reconcile(feed, feed).write_parquet(f"{bucket}/ledger/out", storage_options=options)
