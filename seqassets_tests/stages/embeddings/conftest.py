import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """Tests share their models, so one test's check would spare the next the stock model."""
    monkeypatch.setenv("SEQASSETS_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder
