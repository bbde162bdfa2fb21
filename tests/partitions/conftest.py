import pytest

from recon import tuning


@pytest.fixture
def small_steps(monkeypatch):
    """Lets a few hundred rows make many batches and partitions."""
    monkeypatch.setattr(tuning, "MIN_STEP_BYTES", 1)


@pytest.fixture
def temp_dir(tmp_path):
    (folder := tmp_path / "temp").mkdir()
    return folder
