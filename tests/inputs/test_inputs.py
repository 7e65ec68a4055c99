import json
import subprocess
import sys
import unicodedata

import pytest
import regex

from releases import OPEN, byte_level, sentence_piece
from tokparity.checks.parity import id_differences
from tokparity.config.plan import choose_seed
from tokparity.core.errors import TokparityError
from tokparity.facts.texts import text_inputs
from tokparity.inputs import corpus
from tokparity.inputs.packing import SEPARATOR, Inputs, unicode_sweep
from tokparity.inputs.rarity import Rarity, rarity
from tokparity.inputs.user_files import read_corpus, read_golden
from tokparity.search.shrink import shrink


@pytest.mark.parametrize("text", [*corpus.PROSE.values(), *corpus.EMOJI, *corpus.CODE, "\n\n1", "\r\n", "한국어", "…"])
def test_ordinary_text(text):
    assert rarity(text) is Rarity.ORDINARY


@pytest.mark.parametrize("text", [*corpus.UNUSUAL[:8], "a\x04b", "e\u0301", "ﬁ", "-" * 200, "a" * 101, "\u0301", "▁"])
def test_unusual_text(text):
    assert rarity(text) is Rarity.UNUSUAL


def test_unassigned_text():
    assert rarity("a\U000e0fff") is Rarity.UNASSIGNED


def test_the_prose_has_thirty_scripts():
    letters = regex.findall(r"\p{Lo}|\p{Ll}", "".join(corpus.PROSE.values()))
    assert len({unicodedata.name(letter).split()[0] for letter in letters}) >= 30


def test_the_sweep_has_every_scalar_value_in_each_frame():
    inputs = unicode_sweep()
    assert len(inputs) == 2 * 1_112_064
    assert len(set("".join([*inputs.packs, *inputs.singles]))) == 1_112_064


def test_shrinking_keeps_only_what_matters():
    def failing(candidates):
        return [units for units in candidates if "xy" in "".join(units) and "z" in units]

    assert "".join(shrink("a" * 500 + "xy" + "b" * 77 + "z" + "c" * 30, failing)) == "xyz"


def unpacked(inputs):
    return Inputs(inputs.singles + [member for pack in inputs.packs for member in pack.split(SEPARATOR)])


def test_inputs_know_the_model(open_model):
    inputs = text_inputs(open_model(byte_level()))
    everything = unpacked(inputs).singles
    assert " water" in everything
    assert all(f"a{space}{OPEN}{space}b" in everything for space in corpus.WHITESPACE)
    assert any(OPEN in text for text in inputs.random)
    assert any(text.endswith(f"{OPEN}assistant\n") for text in everything)


def test_a_seed_gives_the_same_texts_in_any_process(tmp_path):
    """Also under CI, where Hypothesis changes its defaults, and beside modules whose literals it would mix in."""
    (tmp_path / "literals.py").write_text(f"NUMBERS = {list(range(101, 900, 7))}")

    def draw(seed, before=""):
        code = f"{before}\nfrom tokparity.inputs.strategies import *\n"
        code += f"print(ascii(drawn_texts(('<m>',), ('w',), 60, {seed})))"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    under_ci = "import os, literals; os.environ['CI'] = 'true'"
    assert draw(1) == draw(1, under_ci) != draw(2, under_ci)


def test_only_deep_takes_a_fresh_seed():
    assert [choose_seed("standard", None), choose_seed("quick", None), choose_seed("deep", 7)] == [0, 0, 7]
    assert len({choose_seed("deep", None) for _ in range(4)}) > 1


@pytest.mark.slow
def test_deep_replays_its_counterexamples(open_model, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKPARITY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tokparity.inputs.strategies.drawn_texts", lambda *_: ())
    monkeypatch.setattr("tokparity.causes.splits.SPLIT_NAMES", ())
    release = byte_level()
    release.tokenizer["normalizer"] = {"type": "Replace", "pattern": {"String": "qzqz"}, "content": "k"}
    model = open_model(release, profile="deep")
    assert id_differences(model, model.backend("gguf"), Inputs(["found by luck: qzqz"]))
    for profile, is_replayed in (("deep", True), ("standard", False)):
        later = open_model(release, profile=profile, seed=5)
        later.name = model.name
        assert ("qzqz" in text_inputs(later).singles[:2]) is is_replayed


@pytest.mark.parametrize(
    ("base", "change"),
    [
        (byte_level, lambda keys: None),
        (byte_level, lambda keys: keys.update({"tokenizer.ggml.pre": "llama-bpe"})),
        (byte_level, lambda keys: keys["tokenizer.ggml.merges"].pop()),
        (sentence_piece, lambda keys: keys.update({"tokenizer.ggml.add_space_prefix": False})),
        (sentence_piece, lambda keys: keys["tokenizer.ggml.scores"].reverse()),
    ],
)
def test_packed_and_unpacked_runs_find_the_same_causes(open_model, base, change):
    release = base()
    change(release.gguf)
    model = open_model(release)
    inputs = text_inputs(model)
    packed, singly = (id_differences(model, model.backend("gguf"), each) for each in (inputs, unpacked(inputs)))
    assert inputs.packs
    assert [(item.code, item.grade, item.fix) for item in packed] == [
        (item.code, item.grade, item.fix) for item in singly
    ]
    assert len(packed) == (release.gguf != base().gguf)


def test_a_fault_that_only_packed_words_show_is_found(open_model):
    release = byte_level()
    merges = release.gguf["tokenizer.ggml.merges"]
    merges.remove(next(merge for merge in merges if merge.replace(" ", "") == "Ġwater"))
    model, inputs = open_model(release), Inputs()
    inputs.add_words(model.reference.decode([(token_id,) for token_id in range(256, 600)]))
    assert [item.code for item in id_differences(model, model.backend("gguf"), inputs)] == ["gguf-merges-differ"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_corpus_keeps_all_of_its_text(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("One\r\ntwo é\r\n\r\n1. Three".encode(encoding))
    (tmp_path / "a.jsonl").write_bytes('{"text": "a\u2028b"}\r\n\r\n"c"\r\n'.encode(encoding))
    assert read_corpus(tmp_path / "a.txt") == {"One\r\ntwo é\r\n\r\n": 1, "1. Three": 4}
    assert list(read_corpus(tmp_path / "a.jsonl")) == ["a\u2028b", "c"]


def test_golden_files(tmp_path):
    (tmp_path / "g.inp").write_text("a\n\n__ggml_vocab_test__\n\n__ggml_vocab_test__\n")
    (tmp_path / "g.out").write_text(" 1 2\n\n")
    (tmp_path / "g.jsonl").write_text(json.dumps({"text": "a", "ids": [3]}))
    assert read_golden(tmp_path / "g.inp") == [("a\n", (1, 2), 1), ("", (), 4)]
    assert read_golden(tmp_path / "g.jsonl") == [("a", (3,), 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "a", "ids": [1]}\n{oops', "g.jsonl:2: not valid JSON"),
        ('{"text": "a", "ids": ["1"]}', 'g.jsonl:1: expected "ids"'),
        ('{"txt": "a"}', 'g.jsonl:1: expected an object with a "text"'),
        ("", "no golden strings"),
    ],
)
def test_bad_golden_files(tmp_path, content, message):
    (tmp_path / "g.jsonl").write_text(content)
    with pytest.raises(TokparityError, match=message):
        read_golden(tmp_path / "g.jsonl")
