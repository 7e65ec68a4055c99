import json
import re
from functools import partial

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import (
    CONTROL,
    OPEN,
    SPARE,
    USER_DEFINED,
    change_proto,
    remove_byte,
    sentence_piece,
    split_first,
    unigram,
    with_a_character_map,
    with_words,
    word_piece,
)

pytestmark = pytest.mark.slow

cases = Cases("--profile", "quick", "-k", "parity. or roundtrip. or loading.")
PRE, MERGES, TOKENS = "tokenizer.ggml.pre", "tokenizer.ggml.merges", "tokenizer.ggml.tokens"
# These faults also cost whitespace, which no cause accounts for.
UNEXPLAINED = {"unexplained": "fail", "unexplained-in-rare-text": "warn"}


@cases.healthy()
def untouched(r):
    pass


@cases.healthy(sentence_piece)
def untouched_sentencepiece(r):
    pass


@cases.healthy()
def only_a_gguf(r):
    r.files.clear()


@cases.healthy()
def only_vocab_and_merges(r):
    model = r.tokenizer["model"]
    merges = "#version: 0.2\n" + "".join(" ".join(pair) + "\n" for pair in model["merges"])
    r.files, r.gguf = {"vocab.json": model["vocab"] | {"<|endoftext|>": 600}, "merges.txt": merges}, None


@cases.healthy(sentence_piece)
def only_a_sentencepiece_model(r):
    r.files, r.gguf = {"tokenizer.model": r.files["tokenizer.model"]}, None


@cases.fault(
    {"class-overrides-pipeline": "fail"},
    "hf parity.text",
    "whitespace before a digit",
    "without Digits",
    proved=True,
    blame="engine",
)
def class_drops_a_step(r):
    r.tokenizer_config.update(tokenizer_class="GPT2Tokenizer", unk_token=SPARE)


@cases.fault({"config-overrides-pipeline": "fail"}, "hf parity.text", "split_special_tokens to false", proved=True)
def config_splits_markers(r):
    r.tokenizer_config["split_special_tokens"] = True


@cases.fault(
    {"gguf-pre-wrong": "fail"}, "gguf parity.text", f'{PRE} is "qwen2"', '"smollm"', proved=True, blame="conversion"
)
def wrong_split(r):
    r.gguf[PRE] = "qwen2"


@cases.fault(
    {"gguf-pre-wrong": "fail"}, "gguf parity.text", f"{PRE} is absent", '"smollm"', proved=True, blame="conversion"
)
def no_split(r):
    del r.gguf[PRE]
    r.gguf["tokenizer.ggml.clean_spaces"] = False


@cases.fault({"gguf-merges-differ": "fail"}, "gguf parity.text", MERGES, "343 merges", proved=True, blame="conversion")
def one_merge_lost(r):
    r.gguf[MERGES].remove(next(merge for merge in r.gguf[MERGES] if merge.replace(" ", "") == "Ġwater"))


@cases.fault({"gguf-merges-differ": "fail"}, "gguf parity.text", "at number 0", proved=True, blame="conversion")
def merges_reversed(r):
    r.gguf[MERGES].reverse()


@cases.fault({"gguf-tokens-differ": "fail"}, "gguf parity.decode", TOKENS, "2 tokens", proved=True, blame="conversion")
def words_swapped(r):
    tokens, first, second = r.gguf[TOKENS], r.id("Ġwater"), r.id("Ġriver")
    tokens[first], tokens[second] = tokens[second], tokens[first]


@cases.fault(
    {"gguf-token-type-wrong": "fail"},
    "gguf parity.decode",
    "3 (CONTROL)",
    "1 (NORMAL)",
    proved=True,
    blame="conversion",
)
def word_typed_as_control(r):
    r.gguf["tokenizer.ggml.token_type"][r.id("Ġwater")] = CONTROL


@cases.fault({"marker-shown": "warn"}, "gguf parity.decode", OPEN, "CONTROL", blame="conversion")
def marker_typed_as_visible(r):
    r.gguf["tokenizer.ggml.token_type"][r.id(OPEN)] = USER_DEFINED


@cases.fault(
    {"gguf-scores-differ": "fail"},
    "gguf parity.text",
    "tokenizer.ggml.scores",
    base=sentence_piece,
    proved=True,
    blame="conversion",
)
def scores_negated(r):
    r.gguf["tokenizer.ggml.scores"] = [-score for score in r.gguf["tokenizer.ggml.scores"]]


@cases.fault(
    {"gguf-prefix-space": "fail"},
    "gguf parity.text",
    "add_space_prefix to true",
    base=sentence_piece,
    proved=True,
    blame="conversion",
)
def no_prefix_space(r):
    r.gguf["tokenizer.ggml.add_space_prefix"] = False


@cases.fault(
    {"gguf-name-changes-markers": "fail"},
    "gguf parity.text",
    "general.name",
    base=sentence_piece,
    proved=True,
    blame="engine",
)
def name_of_another_family(r):
    r.gguf["general.name"] = "Phi-3 tribute"
    r.rename(SPARE, "<|endoftext|>")


@cases.fault(
    {"prefix-space-after-marker": "fail", "prefix-space-doubled": "fail"},
    "exllamav2 parity.text",
    "prepend_scheme",
    base=sentence_piece,
    blame="engine",
)
def prefix_space_at_the_start_only(r):
    r.tokenizer["normalizer"] = None
    r.tokenizer["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


@cases.fault({"normalizer-step-missing": "warn"}, "gguf parity.text", "NFC")
def normalizer_for_rare_text_lost(r):
    r.tokenizer["normalizer"] = {"type": "NFC"}


@cases.fault({"normalizer-step-missing": "fail"}, "gguf parity.text", "normalizer.normalizers.0 is Lowercase")
def normalizer_for_ordinary_text_lost(r):
    r.tokenizer["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}


@cases.fault({"decoder-step-missing": "fail"}, "tokenizers roundtrip.text", "decoder is null", "ByteLevel", proved=True)
def no_decoder(r):
    r.tokenizer["decoder"] = None


@cases.fault(
    {"decoding-removes-spaces": "warn"}, "gguf roundtrip.text", "clean_spaces to false", proved=True, blame="conversion"
)
def llama_cpp_cleans_spaces(r):
    r.gguf["tokenizer.ggml.clean_spaces"] = True


@cases.fault({"decoding-removes-spaces": "warn"}, "files loading.settings", "clean_up_tokenization_spaces")
def transformers_4_cleans_spaces(r):
    r.tokenizer_config["clean_up_tokenization_spaces"] = True


@cases.fault({"marker-flag": "fail"}, "gguf parity.text", "lstrip", OPEN, proved=True)
def marker_swallows_whitespace(r):
    r.flag(OPEN, lstrip=True)


@cases.fault({"byte-tokens-missing": "fail"}, "tokenizers roundtrip.text", '0x5E "^"')
def printable_byte_missing(r):
    remove_byte(r, "^")


@cases.fault({"byte-tokens-missing": "warn"}, "tokenizers roundtrip.text", "0x02")
def control_byte_missing(r):
    remove_byte(r, "Ă")


@cases.fault({"truncation-saved": "fail"}, "exllamav2 parity.text", "truncation to null", proved=True)
def truncation_saved(r):
    r.tokenizer["truncation"] = {"direction": "Right", "max_length": 64, "strategy": "LongestFirst", "stride": 0}


@cases.fault({"padding-saved": "fail"}, "exllamav2 parity.text", "padding to null", proved=True)
def padding_saved(r):
    padding = {"strategy": {"Fixed": 16}, "direction": "Right", "pad_to_multiple_of": None, "pad_type_id": 0}
    r.tokenizer["padding"] = padding | {"pad_id": r.id(SPARE), "pad_token": SPARE}


@cases.fault(
    {"sentencepiece-normalizer-differs": "fail"},
    "sentencepiece parity.text",
    "tokenizer.model: normalizer_spec.add_dummy_prefix",
    base=sentence_piece,
    proved=True,
)
def sentencepiece_adds_no_prefix(r):
    change_proto(r, lambda proto: setattr(proto.normalizer_spec, "add_dummy_prefix", False))


@cases.fault(
    {"sentencepiece-pieces-differ": "fail"},
    "sentencepiece parity.text",
    "tokenizer.model: piece",
    base=sentence_piece,
    proved=True,
)
def sentencepiece_has_another_piece(r):
    r.gguf = None
    change_proto(r, lambda proto: setattr(proto.pieces[r.id("▁water")], "piece", "▁although"))


@cases.fault({"unexplained": "fail"}, "gguf parity.text", "no known cause", blame="unknown")
def split_that_llama_cpp_does_not_have(r):
    for _ in range(2):  # so that leaving one step out explains nothing
        split_first(r, String="iv")


@cases.fault(
    {"gguf-merges-differ": "fail", "gguf-pre-wrong": "fail"},
    "gguf parity.text",
    MERGES,
    proved=True,
    blame="conversion",
)
def two_faults_in_one_cell(r):
    r.gguf[PRE] = "qwen2"
    del r.gguf[MERGES][-3:]


@cases.fault({"whitespace-discarded": "fail"}, "tokenizers roundtrip.text", "WhitespaceSplit", proved=True)
def words_are_joined(r):
    r.entry["backends"] = ["tokenizers", "hf"]
    r.tokenizer["pre_tokenizer"]["pretokenizers"].insert(0, {"type": "WhitespaceSplit"})


@cases.fault({"model-option-differs": "fail"}, "sentencepiece parity.text", "model.byte_fallback", base=sentence_piece)
def byte_fallback_off(r):
    r.tokenizer["model"]["byte_fallback"] = False


@cases.fault({"prefix-space-doubled": "fail"}, "hf parity.text", "Metaspace", base=sentence_piece, blame="engine")
def class_runs_the_sentencepiece_model(r):
    r.gguf = None
    r.files = {
        "tokenizer.model": r.files["tokenizer.model"],
        "tokenizer_config.json": {"tokenizer_class": "LlamaTokenizer"},
    }


@cases.fault(
    {"gguf-prefix-space": "fail"}, "gguf parity.text", "add_space_prefix", base=sentence_piece, blame="conversion"
)
def sentencepiece_as_the_reference(r):
    r.entry["reference"] = "sentencepiece"
    r.gguf["tokenizer.ggml.add_space_prefix"] = False


@cases.fault({"marker-read-as-bytes": "fail"}, "tokenizers roundtrip.text", "ByteLevel", proved=True)
def accented_added_token(r):
    r.rename(SPARE, "<caf\\u00e9>")


@cases.fault({"decoder-step-missing": "fail"}, "tokenizers roundtrip.text", "Replace", base=sentence_piece, proved=True)
def spaces_come_back_as_signs(r):
    del r.tokenizer["decoder"]["decoders"][0]


@cases.fault(
    {"gguf-prefix-space": "fail"}, "gguf roundtrip.text", "add_space_prefix to false", proved=True, blame="conversion"
)
def byte_level_gguf_strips_a_space(r):
    r.gguf["tokenizer.ggml.add_space_prefix"] = True


def only_in(r, *backends):
    r.entry["backends"] = list(backends)


@cases.fault({"golden-differs": "fail"}, "tokenizers parity.golden", "golden.jsonl", '" water"')
def pinned_ids_are_another_models(r):
    r.files["golden.jsonl"] = json.dumps({"text": " water", "ids": [1]})
    r.entry |= {"golden": f"{r.name}/golden.jsonl", "backends": ["tokenizers"]}


@cases.fault(
    {"characters-dropped": "fail"} | UNEXPLAINED, "tokenizers roundtrip.text", "unk_token", base=sentence_piece
)
def neither_unk_nor_byte_fallback(r):
    only_in(r, "tokenizers")
    r.tokenizer["model"] |= {"byte_fallback": False, "unk_token": None}


@cases.fault({"class-removes-markers": "warn"}, "hf parity.decode", "WhisperTokenizer", "<|0.00|>", blame="engine")
def class_takes_a_marker_for_a_timestamp(r):
    only_in(r, "hf")
    r.rename(SPARE, "<|0.00|>")
    r.tokenizer["pre_tokenizer"] = r.tokenizer["pre_tokenizer"]["pretokenizers"][1]
    r.tokenizer_config.update(tokenizer_class="WhisperTokenizer", unk_token=OPEN)


@cases.fault({"marker-hidden": "warn"}, "gguf parity.decode", OPEN, "USER_DEFINED", blame="conversion")
def visible_marker_typed_as_control(r):
    only_in(r, "gguf")
    r.flag(OPEN, special=False)


@cases.fault({"marker-swallows-whitespace": "note"}, "tokenizers roundtrip.text", "rstrip", SPARE)
def flag_that_every_column_follows(r):
    only_in(r, "tokenizers")
    r.flag(SPARE, rstrip=True)


@cases.fault({"prefix-space-missing": "fail"}, "gguf parity.text", "add_prefix_space is true", blame="engine")
def byte_level_adds_a_space(r):
    only_in(r, "gguf")
    r.tokenizer["pre_tokenizer"] = r.tokenizer["pre_tokenizer"]["pretokenizers"][1] | {"add_prefix_space": True}
    r.gguf |= {PRE: "gpt-2", "tokenizer.ggml.clean_spaces": False}


@cases.fault(
    {"split-approximated": "fail"}, "gguf parity.text", "capitals", base=partial(with_words, "aÉ"), blame="engine"
)
def capital_that_llama_cpp_does_not_know(r):
    r.files.clear()
    r.gguf[PRE] = "tekken"


@cases.fault(
    {"token-retyped-by-name": "warn"}, "gguf parity.text", '"</s>"', base=partial(with_words, "</s>"), blame="engine"
)
def closing_tag_is_an_ordinary_token(r):
    pass


@cases.fault({"unicode-table-age": "note"}, "gguf parity.text", base=partial(with_words, "a\u1c89"), blame="engine")
def word_with_a_new_letter(r):
    pass


@cases.fault(
    {"unexplained-in-rare-text": "warn"},
    "gguf parity.text",
    "\\x01",
    base=partial(with_words, "\x01\x01"),
    blame="unknown",
)
def split_on_a_control_character(r):
    only_in(r, "gguf")
    for _ in range(2):
        split_first(r, String="\x01")


@cases.fault({"unexplained-decoding": "fail"}, "gguf parity.decode", "how llama.cpp decodes", blame="unknown")
def decoder_step_that_llama_cpp_lacks(r):
    only_in(r, "gguf")
    step = {"type": "Replace", "pattern": {"String": "river"}, "content": "stream"}
    r.tokenizer["decoder"] = {"type": "Sequence", "decoders": [r.tokenizer["decoder"], step]}


IN_WORDPIECE = {"long-word-limit": "warn", "rare-whitespace": "warn", "space-sign-in-text": "warn"}


def wordpiece_fault(code, *says, status="fail", blame="model", **more):
    return cases.fault({code: status} | IN_WORDPIECE | more, "gguf parity.text", *says, base=word_piece, blame=blame)


@wordpiece_fault("long-word-limit", "max_input_chars_per_word is 100", blame="engine")
def word_over_the_limit(r):
    pass


@wordpiece_fault("rare-whitespace", "U+0085", blame="engine")
def control_that_parts_words(r):
    pass


@wordpiece_fault("space-sign-in-text", "U+2581", blame="engine")
def space_sign_in_the_text(r):
    pass


@wordpiece_fault("gguf-normalizer", "capital letters", "normalizer.lowercase to false", blame="conversion")
def gguf_lowers_a_cased_vocabulary(r):
    r.gguf["tokenizer.ggml.normalizer.lowercase"] = True


def strip_accents(r, old, new):
    only_in(r, "gguf")
    r.tokenizer["normalizer"]["strip_accents"] = r.gguf["tokenizer.ggml.normalizer.strip_accents"] = True
    vocabulary = r.tokenizer["model"]["vocab"]
    vocabulary[new] = vocabulary.pop(old)
    r.gguf[TOKENS][vocabulary[new]] = f"▁{new}"


@wordpiece_fault("wordpiece-drops-marks", "spacing marks", blame="engine")
def word_with_a_vowel_sign(r):
    strip_accents(r, "river", "कि")


@wordpiece_fault("wordpiece-truncates-decomposition", "Hangul", **{"wordpiece-drops-marks": "fail"}, blame="engine")
def syllable_whose_consonant_is_a_word(r):
    strip_accents(r, "river", "\uac00")
    strip_accents(r, "water", "\u1100")


@cases.fault({"gguf-role-wrong": "fail"}, "gguf parity.text", "unknown_token_id", base=unigram, blame="conversion")
def gguf_takes_its_eos_for_unknown_characters(r):
    r.gguf["tokenizer.ggml.unknown_token_id"] = r.gguf["tokenizer.ggml.eos_token_id"]


@cases.fault({"tied-scores": "note"}, "sentencepiece parity.text", base=unigram, blame="engine")
def runs_that_split_in_two_ways(r):
    only_in(r, "sentencepiece")


@cases.fault(
    {"trailing-whitespace-kept": "fail", "unexplained": "fail"}, "sentencepiece parity.text", "Strip", base=unigram
)
def conversion_does_not_trim_the_end(r):
    only_in(r, "sentencepiece")
    r.tokenizer["normalizer"]["normalizers"][0]["pattern"] = {"Regex": r"\A +"}


@cases.fault(
    {"normalizers-disagree": "warn"},
    "sentencepiece parity.text",
    "graphemes",
    base=with_a_character_map,
    blame="engine",
)
def character_map_on_stacked_marks(r):
    only_in(r, "sentencepiece")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("parity"))


@cases.each()
def test_case(case, run):
    case.verify(run)


def test_all_five_backends_pass_the_control(run):
    cells = run.cells("untouched_sentencepiece", None, "roundtrip.text")
    assert {cell["backend"] for cell in cells if cell["status"] == "pass"} >= {
        "tokenizers",
        "hf",
        "sentencepiece",
        "gguf",
        "exllamav2",
    }
    assert all(cell["inputs"] > 2000 for cell in cells if cell["status"] != "inapplicable")


def test_a_finding_has_a_minimal_and_a_realistic_input(run):
    (finding,) = run.findings("class_drops_a_step", "hf", "parity.text")
    minimal, realistic = finding["examples"]
    assert minimal["text"] == "\n\n1"
    assert (minimal["expected_pieces"], minimal["actual_pieces"]) == (["\n\n", "1"], ["\n", "\n", "1"])
    assert len(realistic["text"].split()) > 3
    assert finding["odd_one_out"] == "hf"


def test_it_takes_two_files_to_outvote_the_reference(run):
    for case, odd in {"wrong_split": None, "marker_swallows_whitespace": "tokenizers"}.items():
        (finding,) = run.findings(case, "gguf", "parity.text")
        assert (finding.get("odd_one_out"), "odd one out" in finding["summary"]) == (odd, bool(odd))


def test_one_cause_is_printed_once(run):
    assert len([cell for cell in run.cells("printable_byte_missing") if cell["status"] == "fail"]) > 3
    assert len(re.findall(r"^FAIL.*\n(?:  .*\n)*?  where .*printable_byte_missing", run.out, re.MULTILINE)) == 1


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
