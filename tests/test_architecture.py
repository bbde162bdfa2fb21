"""Imports run one way, and starting up stays light."""

import ast
import re
import subprocess
import sys

from recon import tuning
from tests.ledgers import ROOT
from tests.tiny import TINY

# From the bottom up. A package may import only from the layers below its own.
LAYERS = [
    {"errors", "version", "schema", "stages", "display", "tuning", "lazy", "arrow", "column_text"},
    {"options", "parallel", "paths"},
    {"references", "scratch"},
    {"parsing"},
    {"connectors"},
    {"feeds"},
    {"batch"},
    {"matching"},
    {"engine"},
    {"results"},
    {"execution"},
    {"monitoring"},
    {"store"},
    {"reports"},
    {"flows"},
    {"jobs"},
    {"api"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVEL = {package: level for level, layer in enumerate(LAYERS) for package in layer}
ENGINE = {"batch", "matching", "engine"}


def imports():
    """Each file's package, beside each module that it imports."""
    for path in (ROOT / "recon").rglob("*.py"):
        package = path.relative_to(ROOT / "recon").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((package, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((package, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_run_one_way():
    ours = {
        (package, [*module.split("."), "__init__"][1]) for package, module in imports() if module.startswith("recon")
    }
    assert not {(package, other) for package, other in ours if package != other and LEVEL[other] > LEVEL[package]}
    assert not {other for package, other in ours if package == "feeds"} & ENGINE


def files_with(pattern):
    paths = (ROOT / "recon").rglob("*.py")
    return {path.relative_to(ROOT / "recon").as_posix() for path in paths if re.search(pattern, path.read_text())}


def test_the_engine_does_no_io():
    used = {module.split(".")[0] for package, module in imports() if package in ENGINE}
    assert not used & {"os", "io", "pathlib", "shutil", "tempfile", "sqlite3", "socket"}
    readers_and_writers = files_with(r"\b(read|scan|sink|write)_(parquet|csv|ipc|ndjson|lines)\(|\bopen\(")
    assert not {path.split("/")[0] for path in readers_and_writers} & ENGINE


def test_only_a_transaction_the_run_log_and_a_backup_write_to_a_store():
    writers = files_with(r"writes=True|write_parquet\(|write_bytes\(|write_index_file\(|\.unlink\(")
    assert {path for path in writers if path.startswith("store/")} == {
        "store/storage/commit.py",
        "store/storage/files.py",
        "store/storage/index_file.py",  # These two write for `files.py` and `commit.py`.
        "store/storage/past_facts.py",
        "store/storage/run_log.py",
        "store/storage/backup.py",
    }


def test_nothing_leans_on_polars_insides():
    assert files_with(r"\._(ldf|df|s|pyexpr)\b|polars\._|\.explain\((optimized|\))") == set()
    assert files_with("register_io_source") == {"lazy.py"}


def test_the_library_leaves_its_hosts_garbage_collector_alone():
    assert files_with("import gc") == {"cli/dispatch.py"}  # The command does so only as its own process ends.


def test_importing_loads_no_extra():
    listed = subprocess.check_output(
        [sys.executable, "-c", "import recon, sys; print(*sys.modules)"], cwd=ROOT, text=True
    )
    assert not set(listed.split()) & {
        "pydantic",
        "jinja2",
        "xlsxwriter",
        "obstore",
        "pandas",
        "rich",
        "distributed",
        "apprise",
        "holidays",
        "fastexcel",
        "adbc_driver_manager",
    }


def test_every_threshold_has_a_tiny_value_and_a_use():
    assert {name for name in vars(tuning) if name.isupper()} == set(TINY)
    assert [name for name in TINY if not files_with(rf"tuning\.{name}\b")] == []
