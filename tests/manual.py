"""Follows a page of the manual as its reader would, in the current folder.

| The page has                                        | The reader                                                   |
| --------------------------------------------------- | ------------------------------------------------------------ |
| A block after "as `NAME`:"                          | Saves it in that file                                        |
| A block after "to the end of `NAME`:"               | Adds it to that file                                         |
| A table after "sheet Cases of `NAME`:"              | Finds each line by its case, and fills in the yellow columns |
| A `python` block, perhaps followed by a `text` one  | Runs it, and sees that text                                  |
| A `console` block                                   | Types each `$` line, and sees the lines under it             |
| An `sql` block, if the reader has a database        | Runs it there                                                |

A command must end with exit code 0, unless its comment says "exit code N". A command that shows nothing may print
anything. In what is shown, a line of `...` stands for any lines, `...` within a line for any text on that line, and a
time in seconds for any other.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import openpyxl

from recon.cli import main
from tests.nightly.server import programs

STEP = re.compile(
    r"^```(?P<language>\w*)\n(?P<code>(?s:.*?))^```\n(?:\n```text\n(?P<shown>(?s:.*?))^```\n)?"
    r"|sheet\sCases\sof\s`(?P<workbook>[^`]+)`:\n\n(?P<table>(?:\|.*\n)+)",
    re.MULTILINE,
)
COMMAND = re.compile(r"^\$ (?P<line>.*)\n(?P<shown>(?:(?!\$ ).*\n)*)", re.MULTILINE)
FILE = re.compile(r"\b(?P<how>as|to\sthe\send\sof)\s`(?P<name>[\w/-]+\.(?:csv|toml))`:\n\n\Z")
FILLED_IN = ("action", "partner", "account", "owner", "note", "confirm")


class Reader:
    def __init__(self, capsys, database=None):
        self.capsys, self.database, self.names = capsys, database, {"__name__": "example"}

    def follow(self, page):
        for step in STEP.finditer(page):
            if step["workbook"]:
                fill_in(step["workbook"], step["table"])
            elif file := FILE.search(page, max(step.start() - 200, 0), step.start()):
                save(Path(file["name"]), step["code"], "w" if file["how"] == "as" else "a")
            elif step["language"] == "python":
                self.compare(step["shown"], self.run_python(step["code"]))
            elif step["language"] == "sql" and self.database:
                self.run_psql(self.database, "--command", step["code"])
            elif step["language"] == "console":
                for command in COMMAND.finditer(step["code"]):
                    self.compare(command["shown"], self.run_command(command["line"]))

    def compare(self, shown, printed):
        if shown and not is_shown_by(printed, shown):
            assert printed == shown

    def run_python(self, code):
        self.capsys.readouterr()
        exec(code, self.names)
        return self.capsys.readouterr().out

    def run_command(self, line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "psql":
            return self.run_psql(*map(os.path.expandvars, arguments))
        assert program == "recon", f"Only an sh block may have other programs: {line}"
        self.capsys.readouterr()
        exit_code = main(arguments)
        printed, errors = self.capsys.readouterr()
        stated = re.search(r"#.*exit code (\d)", line, re.IGNORECASE)
        assert exit_code == (int(stated[1]) if stated else 0), f"{line}\n{printed}{errors}"
        return printed + errors if exit_code == 1 else printed

    def run_psql(self, uri, *arguments):
        assert uri == self.database, "A page may use only the server that its test has started."
        done = subprocess.run([programs() / "psql", "--no-psqlrc", uri, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


def is_shown_by(printed, shown):
    def tidy(text):
        text = re.sub(r"\b\d+\.\d+ s\b", "0.0 s", text.replace(f"{Path.cwd()}{os.sep}", ""))
        return [line.rstrip() + "\n" for line in text.rstrip().splitlines()]

    lines = [r"(?:.*\n)*" if line == "...\n" else ".*".join(map(re.escape, line.split("..."))) for line in tidy(shown)]
    return bool(re.fullmatch("".join(lines), "".join(tidy(printed))))


def save(path, text, mode):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8") as file:
        file.write(text)


def fill_in(path, table):
    """The table's other columns must be as the sheet has them."""
    names, _, *lines = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines())
    workbook = openpyxl.load_workbook(path)
    headings, *rows = workbook["Cases"].rows
    cases = [{heading.value: cell for heading, cell in zip(headings, row, strict=True)} for row in rows]
    for line in (dict(zip(names, line, strict=True)) for line in lines):
        [case] = [case for case in cases if str(case["case_id"].value) == line["case_id"]]
        for name, text in line.items():
            if name in FILLED_IN:
                case[name].value = text or None
            elif isinstance(case[name].value, int | float):
                assert case[name].value == float(text), line
            else:
                assert (case[name].value or "") == text, line
    workbook.save(path)
