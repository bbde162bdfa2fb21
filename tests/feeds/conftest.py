import pytest


@pytest.fixture
def file(tmp_path):
    """Writes lines to a file, and gives its path."""

    def write(*lines, name="bank.csv", end="\n", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes("".join(line + end for line in lines).encode(encoding))
        return path

    return write
