import pytest

from tokparity.fetching import client


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setitem(client.RETRY, "base_wait_time", 0)
