import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text to a file in the folder `bank`, and gives its path."""

    def write(text, name="statement", encoding="utf-8"):
        (path := tmp_path / "bank" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write
