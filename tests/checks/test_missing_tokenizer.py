"""Releases without tokenizer.json: one finding where it is needed, and none where it is not."""

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import MARKERS, byte_level, unigram, with_a_character_map, word_piece
from running import check

pytestmark = pytest.mark.slow

cases = Cases("--profile", "quick")
EMPTY, REFUSED, MISSING = {"load-empty": "fail"}, {"load-refused": "fail"}, "tokenizer.json is missing"
PRE = "tokenizer.ggml.pre"


def lose(r, tokenizer_class, *others):
    r.tokenizer_config["tokenizer_class"] = tokenizer_class
    for name in ("tokenizer.json", *others):
        del r.files[name]


def with_bare_files(r):
    r.files["vocab.json"] = r.tokenizer["model"]["vocab"] | {marker: r.id(marker) for marker in MARKERS}
    r.files["merges.txt"] = "".join(f"{merge}\n" for merge in r.gguf["tokenizer.ggml.merges"])
    r.tokenizer_config |= {"unk_token": None, "add_bos_token": True}
    r.entry["backends"] = ["hf", "gguf"]
    lose(r, "GPT2Tokenizer")


@cases.fault(EMPTY, "hf loading.engine", MISSING, "export-tokenizer")
def class_makes_do_with_special_tokens(r):
    lose(r, "GPT2Tokenizer")


@cases.fault(EMPTY, "files loading.files", MISSING, base=word_piece)
def every_word_becomes_unknown(r):
    lose(r, "BertTokenizer")


@cases.fault(EMPTY, "hf loading.engine", MISSING, base=unigram)
def sentencepiece_model_is_gone_too(r):
    lose(r, "T5Tokenizer", "tokenizer.model")


@cases.fault(REFUSED, "hf loading.engine", MISSING, "transformers says", blame="unknown")
def class_needs_the_file(r):
    lose(r, "PreTrainedTokenizerFast")


@cases.fault(REFUSED, "hf loading.engine", "merges.txt without vocab.json", blame="unknown")
def only_the_merges_are_left(r):
    with_bare_files(r)
    del r.files["vocab.json"]


@cases.fault(REFUSED, "hf loading.engine", "vocab.json without merges.txt", blame="unknown")
def only_the_vocabulary_is_left(r):
    with_bare_files(r)
    del r.files["merges.txt"]


@cases.fault({"pre-tokenizer-lost": "fail"}, "gguf parity.text", MISSING, "leave the GGUF as it is")
def class_guesses_the_pre_tokenizer(r):
    with_bare_files(r)


@cases.healthy()
def class_has_the_right_pre_tokenizer(r):
    with_bare_files(r)
    r.gguf |= {PRE: "gpt-2", "tokenizer.ggml.clean_spaces": False}


@cases.fault({"gguf-pre-wrong": "fail"}, "gguf parity.text", '"gpt-2"', proved=True, blame="conversion")
def gguf_is_wrong_beside_bare_files(r):
    with_bare_files(r)
    r.gguf[PRE] = "qwen2"


@cases.healthy()
def vocabulary_is_in_the_class(r):
    listed = {str(at): {"content": text, "special": True} for at, text in enumerate(("<pad>", "</s>", "<unk>"))}
    r.gguf, r.entry["use"] = None, ["embedding"]
    r.files = {"tokenizer_config.json": {"tokenizer_class": "ByT5Tokenizer", "added_tokens_decoder": listed}}


# What tokenizers and SentencePiece disagree on whichever files a release has.
USUAL = {"tied-scores": "note", "normalizers-disagree": "warn", "rare-whitespace": "warn"}


@cases.fault(USUAL, "hf parity.text", base=with_a_character_map, blame="engine")
def sentencepiece_model_with_the_ids_of_fairseq(r):
    config = {"model_type": "xlm-roberta", "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "vocab_size": 322}
    r.gguf, r.files = None, {"sentencepiece.bpe.model": r.files["tokenizer.model"], "config.json": config}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("missing"))


@cases.each()
def test_case(case, run):
    case.verify(run)


@pytest.mark.parametrize("model", ["class_makes_do_with_special_tokens", "class_needs_the_file"])
def test_the_checks_behind_it_are_skipped(run, model):
    behind = [cell for cell in run.cells(model) if not cell["check"].startswith("loading.")]
    assert {cell["status"] for cell in behind} == {"skipped", "inapplicable"}
    assert all(MISSING in cell["reason"] for cell in behind if cell["status"] == "skipped")


def test_it_is_found_when_loading_is_not_checked(tmp_path):
    lose(release := byte_level(), "GPT2Tokenizer")
    run = check(tmp_path, release.write(tmp_path / "m")["hf"], "-k", "special.lists")
    assert (run.code, run.alarms()) == (1, EMPTY)


def test_a_broken_link_in_its_place_is_the_only_finding(tmp_path):
    lose(release := byte_level(), "GPT2Tokenizer")
    folder = release.write(tmp_path / "m")["hf"]
    (tmp_path / "m/tokenizer.json").symlink_to("gone")
    assert check(tmp_path, folder, "--profile", "quick").alarms() == {"file-unreadable": "fail"}


def test_a_gguf_is_not_told_to_normalize_unlike_its_sentencepiece_model(tmp_path):
    lose(release := with_a_character_map(), "T5Tokenizer")
    entry = release.write(tmp_path / "m")
    options = ("--backend", "gguf-native", "--profile", "quick", "-k", "parity.text")
    assert check(tmp_path, entry["hf"], "--gguf", entry["gguf"], *options).alarms() == {"normalizers-disagree": "warn"}


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
