"""Passwords and tokens are taken out of URLs and out of libraries' messages."""

import pytest

from recon.paths import hide_secrets, redact_url


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://books/a@b/ledger.csv", "s3://books/a@b/ledger.csv"),
        ("https://me:hunter2@host/bank.csv?signature=abc@def", "https://host/bank.csv"),
        ("https://me:hun?ter2@host/bank.csv", "https://host/bank.csv"),
        ("https://me:hun/ter2@host/bank.csv", "https://host/bank.csv"),
        ("https://host/bank.csv?user=me:hunter2@host", "https://host/bank.csv"),
        ("books/what?@.csv", "books/what?@.csv"),
    ],
)
def test_a_url_is_shown_without_its_user_and_query(url, shown):
    assert redact_url(url) == shown


def test_a_message_loses_every_secret_and_nothing_else():
    options = {"aws_secret_access_key": "wJalrXUtnFEMI", "aws_region": "eu-west-1"}
    message = "no user at eu-west-1 has p@ss, p%40ss, e or key=wJalrXUtnFEMI"
    hidden = hide_secrets(message, "postgresql://me:p%40ss@host/books?password=e", options)
    assert hidden == "no user at eu-west-1 has ***, ***, *** or key=***"
