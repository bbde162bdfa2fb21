"""The examples in the README and the docs run, and print what the page says they print."""

import re
import shutil

import polars as pl
import pytest

from tests.ledgers import ROOT
from tests.manual import COMMAND, Reader
from tests.nightly.server import postgres_server, programs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [page for page in PAGES if page.parent.name == "guides"]
POSTGRES_GUIDE = ROOT / "docs/guides/nightly-from-postgresql.md"
NEED_NO_CLONE = [ROOT / "README.md", *GUIDES]


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pl.Config():  # A page may change how tables print.
        yield


@pytest.mark.parametrize("page", [page for page in PAGES if page != POSTGRES_GUIDE], ids=name)
def test_examples(page, capsys):
    if page not in NEED_NO_CLONE:
        for folder in ("data", "pipelines"):
            shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("state", "out"))
    Reader(capsys).follow(page.read_text(encoding="utf-8"))


@pytest.mark.skipif(programs() is None, reason="PostgreSQL's initdb is not installed")
def test_the_guide_to_postgresql(capsys, monkeypatch):
    with postgres_server("fsync=off") as address:
        monkeypatch.setenv("LEDGER_URI", uri := f"postgresql://postgres@{address}/postgres")
        Reader(capsys, database=uri).follow(POSTGRES_GUIDE.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", GUIDES, ids=name)
def test_a_guide_shows_what_each_command_prints(page):
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL):
        assert [command["line"] for command in COMMAND.finditer(block) if not command["shown"]] == []


@pytest.mark.parametrize(
    "page",
    [
        "```python\nprint(1)\n```\n\n```text\n2\n```\n",
        "```console\n$ recon verify nowhere\n```\n",
        "```console\n$ recon verify nowhere  # Exit code 1.\n... is sound.\n```\n",
    ],
)
def test_a_page_that_is_wrong_fails(page, capsys):
    with pytest.raises(AssertionError):
        Reader(capsys).follow(page)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], heading
