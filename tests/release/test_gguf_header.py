import contextlib
import io

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from releases import write_gguf
from tokparity.core.faults import BrokenFileError
from tokparity.release.gguf.header import parse_header, read_header
from tokparity.release.gguf.writing import serialize, with_metadata

METADATA = {
    "tokenizer.ggml.tokens": ["a", "é", ""],
    "tokenizer.ggml.scores": [0.5, -2.0, 0.0],
    "tokenizer.ggml.eos_token_id": 1,
    "tokenizer.ggml.add_bos_token": True,
    "tokenizer.ggml.precompiled_charsmap": b"\x00\xff",
}
TENSORS = {"token_embd.weight": np.ones((3, 32), np.float32)}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("gguf") / "m.gguf", METADATA, tensors=TENSORS)


def by_the_library(path):
    fields = gguf.GGUFReader(path).fields
    return {key: field.contents() for key, field in fields.items() if not key.startswith("GGUF.")}


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_it_reads_what_the_gguf_library_reads(tmp_path, order):
    path = write_gguf(tmp_path / "m.gguf", METADATA, tensors=TENSORS, endianess=order)
    header = read_header(path)
    assert header.metadata == by_the_library(path)
    assert header.data_start == gguf.GGUFReader(path).data_offset
    assert [(tensor.name, tensor.shape) for tensor in header.tensors] == [("token_embd.weight", (32, 3))]
    assert serialize(header) == path.read_bytes()[: header.data_start]


def test_version_2(sample):
    data = sample.read_bytes()
    assert parse_header(io.BytesIO(data[:4] + b"\2" + data[5:]), len(data), "m").metadata == by_the_library(sample)


def test_the_gguf_library_reads_a_changed_header(sample, tmp_path):
    header = read_header(sample)
    changes = {"tokenizer.ggml.tokens": ["x"], "tokenizer.ggml.pre": "qwen2", "tokenizer.ggml.scores": None}
    (path := tmp_path / "new.gguf").write_bytes(
        serialize(with_metadata(header, changes)) + sample.read_bytes()[header.data_start :]
    )
    assert by_the_library(path) == {key: value for key, value in (header.metadata | changes).items() if value}


def test_a_cut_anywhere_is_reported(sample):
    data = sample.read_bytes()
    for size in range(4, len(data)):
        with pytest.raises(BrokenFileError, match="truncated"):
            parse_header(io.BytesIO(data[:size]), size, "m.gguf")


def test_a_huge_count_is_refused_before_anything_is_read(sample):
    data = sample.read_bytes()
    with pytest.raises(BrokenFileError, match="over the limit"):
        parse_header(io.BytesIO(data[:16] + (2**32).to_bytes(8, "little") + data[24:]), 2**40, "m.gguf")


@settings(max_examples=1500, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 420), st.binary(min_size=1, max_size=8)), min_size=1, max_size=3))
def test_damage_gives_a_header_or_a_clear_error(sample, changes):
    data = bytearray(sample.read_bytes())
    for at, patch in changes:
        data[at : at + len(patch)] = patch
    with contextlib.suppress(BrokenFileError):
        assert all(isinstance(token, str) for token in parse_header(io.BytesIO(data), len(data), "m.gguf").tokens)


@pytest.mark.parametrize("last", [["same"], ["other"], [], ["same", "more"]])
def test_a_header_does_not_depend_on_the_one_that_was_read_before(tmp_path, last):
    key, common = "tokenizer.ggml.tokens", [f"token {number}" for number in range(9000)]
    first = read_header(write_gguf(tmp_path / "first.gguf", {key: [*common, "same"], "after": 1}))
    first.metadata[key].clear()
    second = read_header(write_gguf(tmp_path / "second.gguf", {key: common + last, "after": 2}))
    assert (second.metadata[key], second.metadata["after"]) == (common + last, 2)
    cut = serialize(second)[:100_000]
    with pytest.raises(BrokenFileError):
        parse_header(io.BytesIO(cut), len(cut), "cut.gguf")
