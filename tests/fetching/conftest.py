import pytest

from tokparity.fetching import remote


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setitem(remote.RETRY, "base_wait_time", 0)
