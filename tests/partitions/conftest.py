import pytest

from recon.execution import budget


@pytest.fixture
def small_steps(monkeypatch):
    """Lets a few hundred rows make many batches and partitions."""
    monkeypatch.setattr(budget, "LEAST_BYTES", 1)


@pytest.fixture
def temp_dir(tmp_path):
    (folder := tmp_path / "temp").mkdir()
    return folder
