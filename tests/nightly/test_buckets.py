"""Inboxes in an object store, on a local stand-in for S3."""

import boto3
import pytest
from moto.server import ThreadedMotoServer

from recon import Feed, ReconError
from tests.ledgers import exceptions, ledger
from tests.nightly.nights import counts, night

KEYS = {"aws_access_key_id": "test", "aws_secret_access_key": "hush-hush"}


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(endpoint, tmp_path):
    client, name = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **KEYS), f"b{hash(tmp_path)}x"
    client.create_bucket(Bucket=name)

    def put(key, *lines, body=None):
        client.put_object(Bucket=name, Key=key, Body=ledger(*lines).write_csv().encode() if body is None else body)

    put.options = {"aws_endpoint_url": endpoint, "aws_region": "us-east-1", "aws_allow_http": "true"}
    put.feed = lambda pattern, keys=KEYS: Feed(f"s3://{name}/{pattern}", storage_options=put.options | keys)
    put.name = name
    yield put
    client.close()


@pytest.mark.parametrize("pattern", ["in/*.csv", "in/**/*.csv", "in/", "in"])
def test_only_new_objects_are_read_and_they_correct_and_withdraw_as_files_do(store, bucket, pattern):
    bucket("in/", body=b"")
    bucket("in/1.csv", "a A 5 0", "b B 1 1")
    bucket("inside.csv", "z Z 1 0")
    assert [night(store, 10, bucket.feed(pattern)).rows_read for _ in range(2)] == [2, 0]
    bucket("in/2.csv", "a A 6 0")
    assert counts(night(store, 11, bucket.feed(pattern)), "rows_read", "rows_corrected") == (1, 1)
    bucket("in/1.csv", "a A 5 0")
    assert counts(night(store, 12, bucket.feed(pattern)), "rows_outdated", "rows_withdrawn") == (1, 1)
    assert store.exceptions.select("amount", "origin").collect().rows() == [(6, f"s3://{bucket.name}/in/2.csv")]


def test_an_object_may_be_in_any_code_page_and_one_that_is_passed_over_is_named(store, bucket):
    bucket("in/1.csv", body=ledger("a Müller-Lüdenscheid 5 0").write_csv().encode("utf-16"))
    bucket("in/_2.csv", "b B 1 0")
    bucket("in/_SUCCESS", body=b"")
    record = night(store, 10, bucket.feed("in/"))
    assert exceptions(store, "reference") == {"a": "Müller-Lüdenscheid"}
    assert record.feeds["source"]["files_passed_over"] == [f"s3://{bucket.name}/in/_2.csv"]


def test_an_object_that_fits_a_glob_but_for_its_case_is_named(store, bucket):
    for name in ("1.csv", "2.CSV"):
        bucket(name, f"{name} A 1 0")
    record = night(store, 10, bucket.feed("*.csv"))
    assert (record.rows_read, record.feeds["source"]["files_passed_over"]) == (1, [f"s3://{bucket.name}/2.CSV"])


@pytest.mark.parametrize(("pattern", "complaint"), [("*.csv", r"s3://\S+/empty.csv"), ("none.csv", "does not exist")])
def test_an_empty_or_missing_object_stops_the_run_and_is_named(store, bucket, pattern, complaint):
    bucket("empty.csv", body=b"")
    with pytest.raises(ReconError, match=complaint):
        night(store, 10, bucket.feed(pattern))


def test_credentials_may_come_from_a_profile(store, bucket, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text("[books]\n" + "\n".join(f"{name} = {value}" for name, value in KEYS.items()))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", bucket.options["aws_endpoint_url"])
    bucket("1.csv", "a A 5 0")
    assert night(store, 10, bucket.feed("1.csv", {"aws_profile": "books"})).rows_new == 1
