"""Passwords and tokens are taken out of URLs and out of libraries' messages."""

import pytest

from recon.cli import main
from recon.paths import hide_secrets, redact_url
from tests.ledgers import ledger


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


SECRETS = [
    "postgresql://me:S3cr3t@127.0.0.1:1/books",
    "postgresql://me:S3c@r/3t@127.0.0.1:1/books",
    "host=127.0.0.1 port=1 password=S3cr3t",
]
PLACES = {
    "": ["by", "rules", "temp_dir", "memory_limit", "uri"],
    "source": ["path", "uri", "table", "amount", "filter", "watermark", "encoding", "date_format", "url"],
    "state": ["path"],
    "output": ["path", "report"],
    "alerts": ["notify", "prometheus"],
}


@pytest.mark.parametrize("secret", SECRETS)
def test_a_password_is_hidden_wherever_in_a_job_it_was_put(tmp_path, capsys, secret):
    ledger("s1 A 1 0").write_csv(tmp_path / "rows.csv")
    for number, (table, key) in enumerate((table, key) for table, keys in PLACES.items() for key in keys):
        job = {"": {}, "source": {"path": "rows.csv"}, "target": {"path": "rows.csv"}, "state": {"path": f"{number}"}}
        job.setdefault(table, {})[key] = secret
        lines = [
            line
            for name, keys in job.items()
            for line in (name and f"[{name}]", *map('%s = "%s"'.__mod__, keys.items()))
        ]
        (tmp_path / "job.toml").write_text("\n".join(lines))
        main(["run", str(tmp_path / "job.toml")])
        assert "S3c" not in "".join(capsys.readouterr()), (table, key)
        files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "job.toml"]
        assert [path for path in files if b"S3c" in path.read_bytes()] == [], (table, key)
