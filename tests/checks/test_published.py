"""Faults and harmless oddities of published tokenizers, planted in small ones."""

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import BOS, NORMAL, SPARE, TEMPLATE, sentence_piece, with_words, word_piece
from running import check

pytestmark = pytest.mark.slow

cases = Cases("--profile=quick", "-k", "parity. or roundtrip. or chat.ids or special.markers or loading.files")
TOKENS, TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"


def only_in(r, backend):
    r.entry["backends"] = [backend]
    r.files.pop("tokenizer.model", None)


def respell(r, old, new):
    """An ordinary token that no merge makes or uses."""
    model = r.tokenizer["model"]
    model["vocab"][new] = model["vocab"].pop(old)
    model["merges"] = [pair for pair in model["merges"] if old not in (*pair, "".join(pair))]
    r.gguf[TOKENS][model["vocab"][new]] = new
    if "tokenizer.ggml.merges" in r.gguf:
        r.gguf["tokenizer.ggml.merges"] = [" ".join(pair) for pair in model["merges"]]


def with_runs_of_spaces():
    """As Gemma has them: added tokens, which the converter stores as spaces."""
    r = sentence_piece()
    del r.tokenizer["normalizer"]["normalizers"][0], r.tokenizer["decoder"]["decoders"][-1]
    r.gguf["tokenizer.ggml.add_space_prefix"] = False
    respell(r, "▁water", "▁▁")
    r.gguf["tokenizer.ggml.scores"][r.id("▁▁")] = 1.0
    r.tokenizer["model"]["merges"].insert(0, ["▁", "▁"])
    token_id = r.id("▁▁")
    record = r.records(SPARE)[1] | {"content": "▁▁", "special": False}
    r.tokenizer["added_tokens"].insert(3, {"id": token_id, **record})
    r.tokenizer_config["added_tokens_decoder"][str(token_id)] = record
    r.gguf[TOKENS][token_id], r.gguf[TYPES][token_id] = "  ", 4
    return r


@cases.fault(
    {"marker-not-decoded": "fail"}, "exllamav2 roundtrip.text", '"▁▁"', base=with_runs_of_spaces, blame="engine"
)
def engine_prints_added_spaces_as_signs(r):
    only_in(r, "exllamav2")


@cases.fault(
    {"decoder-step-loses-text": "fail"}, "tokenizers roundtrip.text", "Strip", base=sentence_piece, proved=True
)
def decoder_strips_a_space_that_nothing_adds(r):
    only_in(r, "tokenizers")
    del r.tokenizer["normalizer"]["normalizers"][0]


@cases.fault(
    {"gguf-prefix-space": "fail"},
    "gguf parity.decode",
    "add_space_prefix",
    base=sentence_piece,
    proved=True,
    blame="conversion",
)
def gguf_strips_a_space_that_the_source_does_not_add(r):
    only_in(r, "gguf")
    del r.tokenizer["normalizer"]["normalizers"][0], r.tokenizer["decoder"]["decoders"][-1]


@cases.fault({"marker-not-added": "fail"}, "hf parity.text", '"</s>"', base=sentence_piece, proved=True)
def special_token_only_in_the_config(r):
    only_in(r, "hf")
    r.tokenizer["added_tokens"].remove(r.records("</s>")[0])


@cases.fault({"added-tokens-differ": "fail"}, "gguf parity.text", "added_tokens_decoder", base=sentence_piece)
def converter_takes_a_token_from_the_config(r):
    only_in(r, "gguf")
    r.append("xx", special=False)
    r.tokenizer["added_tokens"].pop()
    r.gguf[TYPES][-1] = NORMAL
    r.gguf["tokenizer.ggml.scores"].append(0.0)


@cases.fault(
    {"token-retyped-by-name": "warn"},
    "gguf parity.text",
    "<fim_prefix>",
    base=lambda: with_words("<fim_prefix>"),
    blame="engine",
)
def infill_marker_is_an_ordinary_token(r):
    only_in(r, "gguf")


@cases.fault({"token-cut-at-nul": "warn"}, "gguf parity.decode", "U+0000", base=sentence_piece, blame="engine")
def token_that_is_nul(r):
    only_in(r, "gguf")
    respell(r, "▁water", "\0")


@cases.fault({"chat-bos-missing": "fail"}, "gguf chat.ids", BOS)
def bos_that_no_file_names(r):
    only_in(r, "gguf")
    r.use_template(TEMPLATE.removeprefix("{{ bos_token }}"))
    del r.tokenizer_config["bos_token"], r.config["bos_token_id"], r.generation_config["bos_token_id"]


@cases.fault({"space-sign-in-text": "warn"}, "gguf special.markers", base=with_runs_of_spaces, blame="engine")
def added_spaces_written_as_signs(r):
    only_in(r, "gguf")


@cases.fault(
    {"default-role-splits-text": "fail"},
    "exllamav2 parity.text",
    "bos_token to null",
    base=lambda: with_words(' "'),
    proved=True,
    blame="engine",
)
def no_bos_and_a_word_at_the_default_id(r):
    only_in(r, "exllamav2")
    r.use_template(TEMPLATE.removeprefix("{{ bos_token }}"))
    r.tokenizer["post_processor"] = r.gguf = None
    del r.tokenizer_config["bos_token"], r.config["bos_token_id"], r.generation_config["bos_token_id"]


def with_files(r, files):
    r.files, r.gguf, r.entry["backends"] = files, None, ["hf"]


@cases.healthy(word_piece)
def only_the_class_knows_its_unk(r):
    vocabulary = "\n".join([*r.tokenizer["model"]["vocab"], "[CLS]", "[SEP]", "[PAD]", "[MASK]"])
    with_files(r, {"vocab.txt": vocabulary, "tokenizer_config.json": {"tokenizer_class": "BertTokenizer"}})


@cases.fault({"file-unreadable": "fail"}, "files loading.files", "vocab.txt", "byte-order mark", base=word_piece)
def vocabulary_saved_with_a_mark(r):
    with_files(r, {"vocab.txt": "\ufeff" + "\n".join(r.tokenizer["model"]["vocab"])})


@cases.fault({"marker-swallows-whitespace": "note"}, "hf roundtrip.text", "<mask>")
def mask_takes_the_space_before_it(r):
    model = r.tokenizer["model"]
    vocabulary = model["vocab"] | {text: at for at, text in enumerate(["<s>", "</s>", "<unk>", "<pad>", "<mask>"], 600)}
    config = {
        "tokenizer_class": "RobertaTokenizer",
        "mask_token": {"__type": "AddedToken", "content": "<mask>", "lstrip": True},
    }
    merges = "#version: 0.2\n" + "".join(" ".join(pair) + "\n" for pair in model["merges"])
    with_files(r, {"vocab.json": vocabulary, "merges.txt": merges, "tokenizer_config.json": config})


def speech_frames(r):
    vocabulary = {text: at for at, text in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *"ABC"])}
    with_files(r, {"vocab.json": vocabulary, "tokenizer_config.json": {"tokenizer_class": "Wav2Vec2CTCTokenizer"}})


def test_a_tokenizer_for_speech_frames_need_not_give_text_back(tmp_path):
    speech_frames(release := word_piece())
    run = check(tmp_path, release.write(tmp_path / "m")["hf"], "--backend=hf", "-k", "roundtrip.")
    assert "(CTC)" in run.cell("m", "hf", "roundtrip.text")["reason"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("published"))


@cases.each()
def test_case(case, run):
    case.verify(run)


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
