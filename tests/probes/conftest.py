import pytest

from trainprobe.probes.lr_search import allowance


@pytest.fixture(autouse=True)
def no_run_is_cheap(monkeypatch):
    """Otherwise every search would train a toy workload for its full length, several times."""
    monkeypatch.setattr(allowance, "CHEAP_SECONDS", 0)


@pytest.fixture
def cheap(no_run_is_cheap, monkeypatch):
    """Make every run count as cheap, however busy the machine is."""
    monkeypatch.setattr(allowance, "CHEAP_SECONDS", 1e9)
