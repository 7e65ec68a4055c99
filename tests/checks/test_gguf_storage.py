"""GGUFs that parse, and that llama.cpp refuses. They must fail with no engine too."""

import struct
import tempfile
from pathlib import Path

import gguf
import pytest

from planting import Cases
from releases import byte_level, write_gguf
from running import check, tokparity

cases = Cases("--backend=gguf", "-k", "loading.")
REFUSED = {"gguf-stored-wrongly": "fail"}


def retype(r, key, *types):
    """The bytes of the value stay, since these types have one width."""

    def damage(data):
        at = data.index(key.encode()) + len(key)
        return data[:at] + struct.pack(f"<{len(types)}I", *types) + data[at + 4 * len(types) :]

    r.damage_gguf = damage


@cases.fault(REFUSED, "files loading.files", "token_type", "ARRAY of UINT32", "ARRAY of INT32", blame="conversion")
def unsigned_token_types(r):
    retype(r, "tokenizer.ggml.token_type", 9, 4)


@cases.fault(REFUSED, "files loading.files", "eos_token_id", "as INT32", blame="conversion")
def signed_eos(r):
    retype(r, "tokenizer.ggml.eos_token_id", 5)


@cases.fault(REFUSED, "files loading.files", "add_bos_token", "STRING", "BOOL", blame="conversion")
def flag_as_text(r):
    r.gguf["tokenizer.ggml.add_bos_token"] = "false"


@cases.fault(REFUSED, "files loading.files", "general.alignment", "power of two", blame="conversion")
def odd_alignment(r):
    r.gguf["general.alignment"] = 48


@cases.fault(REFUSED, "files loading.files", "general.alignment", "as INT32", blame="conversion")
def signed_alignment(r):
    r.gguf["general.alignment"] = 32
    retype(r, "general.alignment", 5)


@cases.fault(REFUSED, "files loading.files", "own.key", "ARRAY of ARRAY", blame="conversion")
def nested_array(r):
    r.gguf["own.key"] = [[7, 8]]


def under_another_name(r, name, **options):
    with tempfile.TemporaryDirectory() as scratch:
        r.files[name] = write_gguf(Path(scratch, name), r.gguf, **options).read_bytes()
    r.gguf, r.entry["gguf"] = None, f"{r.name}/{name}"


@cases.fault({"gguf-part-missing": "fail"}, "files loading.files", "p-00002-of-00002.gguf", blame="conversion")
def second_part_missing(r):
    under_another_name(r, "p-00001-of-00002.gguf")


@cases.fault({"gguf-big-endian": "note"}, "files loading.files", blame="conversion")
def big_endian(r):
    under_another_name(r, "big.gguf", endianess=gguf.GGUFEndian.BIG)
    r.entry["backends"] = ["gguf-native"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("storage"))


@cases.each()
def test_case(case, run):
    case.verify(run)
    if case.alarms is REFUSED:  # llama.cpp itself must agree
        assert run.alarms(case.name, "gguf", "loading.engine") == REFUSED


def test_fix_names_a_part_that_is_missing(tmp_path):
    path = write_gguf(tmp_path / "p-00001-of-00002.gguf", byte_level().gguf | {"tokenizer.ggml.bos_token_id": 9000})
    run = tokparity("fix", path, "--out", tmp_path / "out")
    assert (run.code, "p-00002-of-00002.gguf: this part is missing" in run.err) == (2, True)


def test_a_part_that_goes_is_seen_through_the_cache(tmp_path):
    first, second = (write_gguf(tmp_path / f"p-0000{part}-of-00002.gguf", byte_level().gguf) for part in "12")
    assert check(tmp_path, first, "-k", "loading.files").code == 0
    second.unlink()
    assert check(tmp_path, first, "-k", "loading.files").code == 1
