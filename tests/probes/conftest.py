import pytest

from trainprobe.probes.lr_search import allowance


@pytest.fixture(autouse=True)
def no_run_is_cheap(monkeypatch):
    """Or every search of a toy would train it in whole, several times."""
    monkeypatch.setattr(allowance, "CHEAP_SECONDS", 0)


@pytest.fixture
def cheap(no_run_is_cheap, monkeypatch):
    """Every run is, however busy the machine."""
    monkeypatch.setattr(allowance, "CHEAP_SECONDS", 1e9)
