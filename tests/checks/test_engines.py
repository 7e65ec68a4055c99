"""Faults of an engine, which a real one will not show on demand."""

import json
from unittest import mock

import pytest

from misbehaving import KINDS
from planting import Cases
from tokparity.backends.registry import kinds

pytestmark = pytest.mark.slow

cases = Cases("-k", "parity.golden or chat.ids or eos.streaming", TOKPARITY_TIMEOUT="3")


def given(r, text):
    r.files["golden.jsonl"] = json.dumps({"text": text, "ids": [1]})
    r.entry |= {"golden": f"{r.name}/golden.jsonl", "backends": ["fake"]}


@cases.healthy()
def behaves(r):
    r.entry["backends"] = ["gguf"]


@cases.fault({"engine-crashes": "fail"}, "fake parity.golden", "SIGABRT (assertion failed)", '"ABORT"', blame="engine")
def engine_aborts(r):
    given(r, "ABORT")


@cases.fault({"engine-raises": "fail"}, "fake parity.golden", "ValueError: bad text", blame="unknown")
def engine_raises(r):
    given(r, "RAISE")


@cases.fault({"engine-hangs": "fail"}, "fake parity.golden", "no answer in 3 s", '"HANG"', blame="engine")
def engine_hangs(r):
    given(r, "HANG")


@cases.fault({"chat-ids-differ": "fail"}, "garbling chat.ids", "different ids for a chat in garbling", blame="unknown")
def chat_path_drops_a_token(r):
    r.entry["backends"] = ["garbling"]


@cases.fault({"stream-garbled": "fail"}, "garbling-stream eos.streaming", "do not join up", blame="unknown")
def stream_drops_what_is_not_ascii(r):
    r.entry["backends"] = ["garbling-stream"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with mock.patch.dict(kinds(), KINDS):
        return cases.run(tmp_path_factory.mktemp("engines"))


@cases.each()
def test_case(case, run):
    case.verify(run)
