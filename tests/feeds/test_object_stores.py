"""URLs, on a local stand-in for S3."""

import gzip

import boto3
import pytest
from moto.server import ThreadedMotoServer

from recon import ReconError
from tests.feeds.reading import amounts, read, skipped
from tests.ledgers import ledger

KEYS = {"aws_access_key_id": "test", "aws_secret_access_key": "hush-hush"}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **KEYS)
    client.create_bucket(Bucket="bank")
    ledger("1 A 1.5 0").write_parquet(path := tmp_path_factory.mktemp("s3") / "book.parquet")
    files = {
        "a.csv": "\ufeffMärz\r\nReference;Amount;Date\r\nA;1,50;13.03.2026\r\n\r\nSumme;1,50\r\n".encode(),
        "b.csv": b'reference,amount,date\n"B\nb",2.50,2026-03-02\n',
        "c.csv.gz": gzip.compress(b"reference,amount,date\nC,3,2026-03-02\n"),
        "a.parquet": path.read_bytes(),
        "b.parquet": path.read_bytes(),
    }
    for name, data in files.items():
        client.put_object(Bucket="bank", Key=name, Body=data)
    yield {**KEYS, "aws_endpoint_url": endpoint, "aws_region": "us-east-1", "aws_allow_http": "true"}
    client.close()
    server.stop()


def test_text_files(options):
    reading = read(["s3://bank/*.csv", "s3://bank/c.csv.gz"], storage_options=options)
    assert (amounts(reading), skipped(reading)) == (["1.5", "2.5", "3"], {1: "März", 5: "Summe;1,50"})


def test_parquet(options):
    assert amounts(read("s3://bank/*.parquet", storage_options=options)) == ["1.5", "1.5"]


@pytest.mark.parametrize("name", ["gone.csv", "gone.parquet", "gone*.csv"])
def test_a_missing_object(options, name):
    with pytest.raises(ReconError, match="gone") as error:
        read(f"s3://bank/{name}", storage_options=options)
    assert "hush" not in str(error.value)
