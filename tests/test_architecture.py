"""Imports run one way, and starting up stays light."""

import ast
import subprocess
import sys

import pytest

from tests.ledgers import ROOT

# From the bottom up. A package may import only from the layers below its own.
LAYERS = [
    {"errors", "arrow", "version", "vocabulary", "threads", "stages", "text", "loading"},
    {"options", "markup", "keys"},
    {"batch"},
    {"matching", "classification"},
    {"engine"},
    {"feeds"},
    {"plan"},
    {"results"},
    {"partitions"},
    {"nightly", "api"},
    {"reports"},
    {"jobs"},
    {"review"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVEL = {package: level for level, layer in enumerate(LAYERS) for package in layer}
ENGINE = {"batch", "matching", "classification", "engine"}


def imports():
    """Each file's package, beside each module that it imports."""
    for path in (ROOT / "recon").rglob("*.py"):
        package = path.relative_to(ROOT / "recon").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((package, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield package, node.module


def test_imports_run_one_way():
    ours = {
        (package, [*module.split("."), "__init__"][1]) for package, module in imports() if module.startswith("recon")
    }
    assert not {(package, other) for package, other in ours if package != other and LEVEL[other] >= LEVEL[package]}
    assert not {other for package, other in ours if package == "feeds"} & ENGINE


def test_the_engine_does_no_io():
    used = {module.split(".")[0] for package, module in imports() if package in ENGINE}
    assert not used & {"os", "io", "pathlib", "shutil", "tempfile", "sqlite3", "socket"}


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import recon.cli\ntry: recon.cli.main(['--help'])\nexcept SystemExit: pass", {"polars", "numpy"}),
        ("import recon; recon.reconcile", {"recon.nightly", "recon.reports", "pandas", "distributed", "chardet"}),
        ("import recon; recon.Job", {"recon.nightly", "recon.partitions.spill", "recon.feeds.sources.delimited"}),
    ],
)
def test_start_up_loads_only_what_it_needs(code, unwanted):
    listed = subprocess.check_output(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], cwd=ROOT, text=True
    )
    assert not set(listed.splitlines()[-1].split()) & unwanted
