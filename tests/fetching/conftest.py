import pytest

from mock_hub import Hub, serving
from tokparity.fetching import client


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setitem(client.RETRY, "base_wait_time", 0)


@pytest.fixture
def hub(tmp_path):
    with serving(Hub(tmp_path)) as server:
        yield server
