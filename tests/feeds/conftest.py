import pytest


@pytest.fixture
def file(tmp_path):
    """Writes lines to a file, and gives its path."""

    def write(*lines, name="bank.csv", end="\n", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes("".join(line + end for line in lines).encode(encoding))
        return path

    return write


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """Small files are parsed together from memory, and large ones are scanned; both must read alike."""
    if request.param == "large":
        from recon.connectors.text import TextFile

        head = TextFile.head
        monkeypatch.setattr(TextFile, "head", lambda self: (head(self)[0], False))
