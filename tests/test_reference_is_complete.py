"""Every name that a user can type is somewhere in the reference, written as code."""

import contextlib
import dataclasses
import inspect
import re

import pytest

import recon
from recon.cli import main
from recon.jobs.job_file import RUN_KEYS, SETTINGS_KEYS, Output
from recon.monitoring.record import RunRecord
from tests.ledgers import ROOT


@pytest.fixture(scope="module")
def documented():
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    return set(re.findall(r"--[a-z-]+|\w+", code))


def show_help(capsys, *command):
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


def test_public_names_and_their_options(documented):
    takes_options = [getattr(recon, name) for name in recon.__all__ if name not in ("Result", "FlowResult", "Job")]
    takes_options += [recon.Store.add, recon.Job.run, recon.Result.write_parquet]
    options = {name for it in takes_options if callable(it) for name in inspect.signature(it).parameters}
    by_position = {"self", "data", "what", "reference_or_id"}
    assert {*recon.__all__, *options} - by_position - documented == set()


def test_keys_of_job_files_and_run_records(documented):
    fields = [field.name for table in (Output, RunRecord) for field in dataclasses.fields(table)]
    assert {*SETTINGS_KEYS, *RUN_KEYS, *fields} - documented == set()


def test_commands_and_their_flags(documented, capsys):
    commands = re.findall(r"^    (\w+) ", show_help(capsys), re.MULTILINE)
    flags = {
        flag for name in commands for flag in re.findall(r"^  (?:-.*, )?(--[a-z-]+)", show_help(capsys, name), re.M)
    }
    of_feeds = {"--" + name.replace("_", "-") for name in inspect.signature(recon.Feed).parameters}
    assert "run" in commands and {"--out", "--as-of"} <= flags
    assert {*commands, *flags} - of_feeds - documented == set()
