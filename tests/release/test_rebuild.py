"""The tokenizer that is rebuilt from a GGUF, against llama.cpp and sentencepiece, and its export."""

import ast
import functools
import json
import os
from importlib import resources
from pathlib import Path

import pytest
import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import agent
from releases import (
    BOS,
    CLOSE,
    CONTROL,
    NORMAL,
    OPEN,
    SPARE,
    UNUSED,
    USER_DEFINED,
    byte_level,
    sentence_piece,
    train_sentencepiece,
    write_gguf,
)
from running import check, tokparity, write_models
from tokparity.checks.parity import id_differences
from tokparity.core.errors import UnavailableError
from tokparity.editing.export import export_tokenizer
from tokparity.facts.roles import added_by
from tokparity.inputs import corpus
from tokparity.inputs.packing import Inputs
from tokparity.inputs.rarity import Rarity, rarity
from tokparity.inputs.strategies import drawn_texts
from tokparity.inputs.user_files import read_golden
from tokparity.release.gguf.header import read_header
from tokparity.release.gguf.rebuild import merges_from_scores
from tokparity.release.gguf.splits import SPLITS

pytestmark = pytest.mark.slow

TEXTS = [*corpus.fixed_corpus(), *drawn_texts((), (), 300, 0)]
ORDINARY = [text for text in TEXTS if rarity(text) is Rarity.ORDINARY]
TELLING = ORDINARY[:200]
# llama.cpp rewrites these splits for its regex engine, which changes them on capitals or spaces outside ASCII.
APPROXIMATED = [SPLITS[name] for name in ("tekken", "gpt-4o", "inkling2", "deepseek-coder", "deepseek-llm")]
PINNED = sorted(Path(folder).glob("*.gguf.inp")) if (folder := os.environ.get("TOKPARITY_GOLDEN")) else []
GOLDEN = [path.with_suffix("") for path in PINNED]


def gguf_only(keys):
    release = byte_level()
    release.files, release.gguf = {}, keys
    return release


@functools.cache
def unsplit_vocabulary():
    """Trained with no split at all, so that its merges cross every boundary and any other split gives other ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        ORDINARY, trainers.BpeTrainer(vocab_size=6000, initial_alphabet=alphabet, show_progress=False)
    )
    model = json.loads(tokenizer.to_str())["model"]
    size = len(model["vocab"])
    return {
        "tokenizer.ggml.model": "gpt2",
        # No merge makes " Danube", so only a tokenizer that ignores merges for whole words gives it.
        "tokenizer.ggml.tokens": [*model["vocab"], "ĠDanube", BOS],
        "tokenizer.ggml.token_type": [NORMAL] * (size + 1) + [CONTROL],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in model["merges"]],
        "tokenizer.ggml.bos_token_id": size + 1,
    }


def gemma4():
    """Its merges are stored, and here they run against the scores, so that a rebuild from the scores would show."""
    release = sentence_piece()
    release.gguf |= {
        "tokenizer.ggml.model": "gemma4",
        "tokenizer.ggml.merges": [" ".join(pair) for pair in reversed(release.tokenizer["model"]["merges"])],
        "tokenizer.ggml.add_space_prefix": False,
    }
    return gguf_only(release.gguf)


@pytest.mark.parametrize("name", SPLITS)
def test_each_split_is_llama_cpps(open_model, name):
    model = open_model(gguf_only(unsplit_vocabulary() | {"tokenizer.ggml.pre": name}))
    ours, theirs = model.backend("gguf-native"), model.backend("gguf")
    # A further name for one split gets a part of the texts, which still tells it from every other.
    texts = ORDINARY if name == next(other for other in SPLITS if SPLITS[other] is SPLITS[name]) else TELLING
    found = id_differences(model, theirs, Inputs([*texts, "the Danube"]))
    assert model.reference is ours
    allowed = {"split-approximated"} if SPLITS[name] in APPROXIMATED else set()
    assert [(item.code, item.examples[0]) for item in found if item.grade != "note" and item.code not in allowed] == []
    assert added_by(ours) == added_by(theirs)


def test_that_vocabulary_tells_the_splits_apart(open_model):
    names = {(split.patterns, split.ignore_merges): name for name, split in SPLITS.items()}.values()
    backends = [open_model(gguf_only(unsplit_vocabulary() | {"tokenizer.ggml.pre": name})).reference for name in names]
    assert len({tuple(backend.encode([*TELLING, "the Danube"])) for backend in backends}) == len(names)


def test_tied_scores_merge_the_longer_left_part_first():
    assert merges_from_scores({"▁": -1.0, "▁▁": -9.0, "▁▁▁": -9.0}) == [["▁▁", "▁"], ["▁", "▁▁"], ["▁", "▁"]]


def test_the_llama_kind_is_sentencepiece(open_model):
    model = open_model(sentence_piece())
    assert model.backend("gguf-native").encode(TEXTS) == model.backend("sentencepiece").encode(TEXTS)


@pytest.mark.parametrize("adds_bos", [True, False])
def test_the_gemma4_kind_is_llama_cpps(open_model, adds_bos):
    release = gemma4()
    release.gguf["tokenizer.ggml.add_bos_token"] = adds_bos
    model = open_model(release)
    ours, theirs = model.backend("gguf-native"), model.backend("gguf")
    texts = [*TEXTS, f"{OPEN} the{CLOSE}\n\n river"]
    assert (ids := ours.encode(texts, wrap=True)) == theirs.encode(texts, wrap=True)
    assert ours.decode(ids) == theirs.decode(ids)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("replit", {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}),
        ("t5", {}),
    ],
)
def test_the_unigram_kinds_are_sentencepiece(open_model, kind, options):
    proto = train_sentencepiece(model_type="unigram", vocab_size=550 if options else 300, **options)
    processor, release = sentencepiece.SentencePieceProcessor(model_proto=proto), byte_level()
    release.files = {"tokenizer.model": proto}
    stored = sentencepiece_model_pb2.ModelProto.FromString(proto)
    release.gguf = {
        "tokenizer.ggml.model": kind,
        "tokenizer.ggml.tokens": [piece.piece for piece in stored.pieces],
        "tokenizer.ggml.scores": [piece.score for piece in stored.pieces],
        "tokenizer.ggml.token_type": [piece.type for piece in stored.pieces],
        "tokenizer.ggml.add_space_prefix": True,
        "tokenizer.ggml.remove_extra_whitespaces": kind == "t5",
    }
    if kind == "t5":
        release.gguf["tokenizer.ggml.precompiled_charsmap"] = stored.normalizer_spec.precompiled_charsmap
    ours = open_model(release).backend("gguf-native")
    for text, ids in zip(ORDINARY, ours.encode(ORDINARY), strict=True):
        # Splits that score the same may come in either order.
        assert sorted(ids) == sorted(processor.encode(text)), text
    assert ours.decode(ours.encode(["the river flows"])) == ["the river flows"]


def test_rwkv_world_is_llama_cpps(tmp_path):
    lines = (resources.files("rwkv") / "rwkv_vocab_v20230424.txt").read_text("utf-8").splitlines()
    words = [ast.literal_eval(line[line.index(" ") + 1 : line.rindex(" ")]) for line in lines]
    escaped = [repr(word.encode() if isinstance(word, str) else word)[2:-1] for word in words]
    keys = {
        "tokenizer.ggml.model": "rwkv",
        "tokenizer.ggml.tokens": ["<s>", *escaped, "[PAD65530]"],
        "tokenizer.ggml.token_type": [CONTROL, *[NORMAL] * len(escaped), UNUSED],
        "tokenizer.ggml.eos_token_id": 0,
    }
    run = check(tmp_path, write_gguf(tmp_path / "world.gguf", keys), "-k", "parity.text or roundtrip or wrapping")
    assert run.cell("world.gguf", "gguf", "parity.text")["inputs"] > 60_000
    assert [
        run.cell("world.gguf", *place)["status"]
        for place in (("gguf", "parity.text"), ("gguf-native", "roundtrip.text"))
    ] == ["pass", "pass"], run.out


def test_control_and_user_defined_tokens(open_model):
    release = byte_level()
    release.files.clear()
    release.gguf["tokenizer.ggml.token_type"][release.id(SPARE)] = USER_DEFINED
    release.gguf["tokenizer.ggml.add_eos_token"] = True
    ours = open_model(release).backend("gguf-native")
    assert ours.encode([OPEN + SPARE], wrap=True) == [(600, 602, 604, 603)]
    assert ours.decode([(602, 604)], skip_special=True) == [SPARE]


@pytest.mark.parametrize("change", [{"tokenizer.ggml.pre": "chameleon"}, {"tokenizer.ggml.model": "plamo2"}])
def test_what_is_not_known_is_not_guessed(open_model, change):
    with pytest.raises(UnavailableError, match=next(iter(change.values()))):
        open_model(gguf_only(byte_level().gguf | change)).backend("gguf-native")


def test_without_a_rebuild_a_lone_gguf_skips_parity(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", byte_level().gguf | {"tokenizer.ggml.pre": "chameleon"})
    run = check(tmp_path, path, "--profile", "quick")
    assert [run.cell("m.gguf", "gguf", name)["status"] for name in ("parity.text", "eos.generation")] == [
        "skipped",
        "pass",
    ]


def test_an_export_passes_every_check_beside_its_gguf(tmp_path):
    entries = []
    for name, release in (("bytes", byte_level()), ("pieces", sentence_piece()), ("merged", gemma4())):
        release.gguf["tokenizer.chat_template.tool_use"] = agent.template()
        path = write_gguf(tmp_path / f"{name}.gguf", release.gguf)
        assert tokparity("export-tokenizer", path, "--out", tmp_path / name).code == 0
        expect = {"bos": BOS, "eos": CLOSE, "stops": [CLOSE, "<|end|doc|>"]}
        entries.append({"name": name, "hf": name, "gguf": path.name, "expect": expect})
    write_models(tmp_path, entries)
    run = check(tmp_path, "--backend", "hf", "--backend", "gguf", "--strict", "--profile", "quick")
    assert run.code == 0, run.out
    for name in ("parity.text", "chat.ids", "special.expect", "special.wrapping", "eos.generation"):
        assert [cell["status"] for cell in run.cells(None, "hf", name)] == ["pass"] * 3


def test_an_export_overwrites_nothing_and_leaves_nothing(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", byte_level().gguf)
    refused = tokparity("export-tokenizer", path, "--out", tmp_path)
    assert (refused.code, "already holds files" in refused.err) == (2, True)
    write_gguf(path, byte_level().gguf | {"tokenizer.ggml.pre": "made-up"})
    refused = tokparity("export-tokenizer", path, "--out", tmp_path / "out")
    assert (refused.code, '"made-up"' in refused.err) == (2, True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.name)
def test_golden_files(open_model, tmp_path, path):
    """TOKPARITY_GOLDEN names a folder of llama.cpp's vocabulary files. Those with an .inp and an .out are tried."""
    texts, ids, _ = zip(*read_golden(Path(f"{path}.inp")), strict=True)
    export_tokenizer(read_header(path), tmp_path / "exported")
    release = gguf_only(None)
    release.entry = {"hf": str(tmp_path / "exported"), "gguf": str(path)}
    model = open_model(release)
    for backend in ("gguf", "gguf-native", "hf"):
        assert model.backend(backend).encode(texts) == list(ids), backend
