"""The examples in the README and the docs run, and print what the page says they print."""

import re
import shlex
import shutil

import pytest

from tests.ledgers import ROOT, command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for folder in ("data", "pipelines"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("state", "out"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples(page, checkout, capsys):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page.read_text(), re.MULTILINE | re.DOTALL)
    names = {"__name__": "example"}
    for language, code, printed in blocks:
        if language == "python":
            capsys.readouterr()
            exec(code, names)
            assert not printed or capsys.readouterr().out == printed
        elif language == "console":
            for line, shown in re.findall(r"^\$ recon (.*)\n((?:(?!\$).*\n)*)", code, re.MULTILINE):
                done = command(*shlex.split(line, comments=True))
                assert done.returncode == 0, done.stderr
                if line.startswith(("balances", "journal")):  # Other commands print times and paths.
                    assert done.stdout == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], heading
