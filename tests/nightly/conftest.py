import pytest

import recon


@pytest.fixture
def store(tmp_path):
    """Whatever a test does to it, the store must be sound afterwards."""
    store = recon.Store(tmp_path / "state")
    yield store
    if recon.Store.is_at(store.path):
        assert store.verify() == []
