"""Faults that are easily excused, or blamed on the wrong file."""

from functools import partial

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import BOS, CLOSE, OPEN, SPARE, TEMPLATE, USER_DEFINED, byte_level, split_first, with_words

pytestmark = pytest.mark.slow

cases = Cases("--profile=quick", "--backend=gguf", "--backend=tokenizers", "-k", "not eos.")
PRE, TYPES = "tokenizer.ggml.pre", "tokenizer.ggml.token_type"
PAD = "<|finetune_right_pad_id|>"


def edits(finding):
    return {(edit["file"], *edit["key"]): edit.get("value") for edit in finding["edits"]}


@cases.fault({"split-step-missing": "fail"}, "gguf parity.text", "pretokenizers.0", base=partial(with_words, " 🧑"))
def split_on_a_recent_emoji(r):
    split_first(r, String="🧑")


@cases.fault({"split-step-missing": "fail"}, "gguf parity.text", "pretokenizers.0", base=partial(with_words, " 🧑"))
def split_on_a_block_of_recent_emoji(r):
    split_first(r, Regex=r"[\x{1F900}-\x{1F9FF}]")


@cases.fault({"pattern-backtracks": "fail"}, "tokenizers roundtrip.text", "pretokenizers.0.pattern", "rewrite")
def split_that_backtracks(r):
    r.gguf = None
    split_first(r, Regex=r"(\w+\s?)+$")


@cases.fault({"pre-tokenizer-lost": "fail"}, "gguf parity.text", "no token has two", "leave the GGUF")
def digit_split_lost_in_saving(r):
    del r.tokenizer["pre_tokenizer"]["pretokenizers"][0]


@cases.fault({"pre-tokenizer-lost": "fail"}, "gguf parity.text", '".\\n"', base=partial(with_words, ".\n"))
def own_split_replaced_by_that_of_the_class(r):
    r.gguf[PRE] = "qwen2"
    del r.tokenizer["pre_tokenizer"]["pretokenizers"][0]
    # This vocabulary, unlike the usual one, has no token that only GPT-2's split makes.
    model = r.tokenizer["model"]
    lost = [token for token in model["vocab"] if "Ċ" in token and not token.endswith("Ċ")]
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) not in lost]
    r.gguf["tokenizer.ggml.merges"] = [" ".join(pair) for pair in model["merges"]]


def with_a_word_that_no_merge_builds():
    r = with_words(" Việt")
    model = r.tokenizer["model"]
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) != "ĠViá»ĩt"]
    model["ignore_merges"], r.gguf["tokenizer.ggml.merges"] = True, [" ".join(pair) for pair in model["merges"]]
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    del r.tokenizer["pre_tokenizer"]["pretokenizers"][0]
    r.tokenizer["pre_tokenizer"]["pretokenizers"][0]["use_regex"] = False
    split_first(r, Regex=pattern)
    return r


@cases.fault(
    {"gguf-pre-wrong": "fail"},
    "gguf parity.text",
    "splits some words that tokenizer.json keeps whole",
    "lacks ignore_merges",
    "add_bos_token to false",
    base=with_a_word_that_no_merge_builds,
    proved=True,
    blame="conversion",
)
def split_name_without_ignore_merges(r):
    r.gguf |= {PRE: "smaug-bpe", "tokenizer.ggml.clean_spaces": False}
    del r.gguf["tokenizer.ggml.add_bos_token"]
    r.tokenizer["post_processor"] = None


@cases.fault({"decoding-removes-spaces": "warn"}, "gguf roundtrip.text", "only a recent llama.cpp", blame="conversion")
def fix_with_a_recent_key(r):
    r.gguf["tokenizer.ggml.clean_spaces"] = True


@cases.fault({"unexplained-decoding": "fail", "decoder-step-loses-text": "fail"}, "gguf parity.decode", blame="unknown")
def two_tokens_decode_otherwise(r):
    steps = [{"type": "Replace", "pattern": {"String": word}, "content": "x"} for word in ("Ġriver", "Ġwater")]
    r.tokenizer["decoder"] = {"type": "Sequence", "decoders": [*steps, r.tokenizer["decoder"]]}


@cases.fault({"marker-shown": "note"}, "gguf parity.decode", SPARE, "none is needed", blame="conversion")
def tool_marker_is_visible_on_purpose(r):
    call = "{% for call in message.tool_calls or [] %}" + SPARE + "{{ call.function | tojson }}{% endfor %}"
    r.use_template(TEMPLATE.replace("message.content", "message.content or ''").replace(CLOSE, call + CLOSE))
    r.gguf[TYPES][r.id(SPARE)] = USER_DEFINED


def with_three_pads():
    r = byte_level()
    for token in (PAD, "<|image_pad|>", "<|reserved_7|>"):
        r.append(token)
    r.tokenizer_config["pad_token"], r.gguf["tokenizer.ggml.padding_token_id"] = CLOSE, r.id(CLOSE)
    r.entry["use"] = ["chat", "training"]
    return r


@cases.fault({"role-differs": "warn", "pad-masks-turn-end": "warn"}, "files special.roles", PAD, base=with_three_pads)
def only_the_configs_have_the_dedicated_pad(r):
    r.config["pad_token_id"] = r.generation_config["pad_token_id"] = r.id(PAD)


@cases.fault({"role-differs": "warn", "pad-masks-turn-end": "warn"}, "files special.roles", PAD, base=with_three_pads)
def each_file_has_a_bad_pad(r):
    r.config["pad_token_id"], r.generation_config["pad_token_id"] = r.id("a"), r.id(CLOSE)


@cases.fault({"role-differs": "warn"}, "files special.roles", "generation_config.json: pad_token_id", '"!"')
def replies_are_padded_with_a_word(r):
    r.tokenizer_config["pad_token"], r.generation_config["pad_token_id"] = SPARE, r.id("!")


@cases.fault({"role-differs": "fail"}, "files special.roles", f'"{BOS}" the BOS token in tokenizer_config.json')
def only_the_tokenizer_config_has_the_wrong_bos(r):
    r.gguf, r.tokenizer_config["bos_token"] = None, SPARE
    del r.generation_config["bos_token_id"]


@cases.fault({"template-byte-order-mark": "fail"}, "files chat.copies", "chat_template.jinja")
def template_saved_with_a_mark(r):
    r.files["chat_template.jinja"] = "\ufeff" + TEMPLATE


@cases.fault({"template-byte-order-mark": "fail"}, "gguf chat.ids", "tokenizer.chat_template", blame="conversion")
def mark_converted_into_the_gguf(r):
    r.gguf["tokenizer.chat_template"] = "\ufeff" + TEMPLATE


@cases.fault({"template-copies-differ": "warn"}, "files chat.copies", "processor_config.json", "pictures")
def processor_has_another_template(r):
    r.files["processor_config.json"] = {"chat_template": TEMPLATE.replace(OPEN, OPEN + " ")}


@cases.fault({"needs-transformers-5": "note"}, "files loading.files", "TokenizersBackend")
def saved_by_transformers_5(r):
    r.tokenizer_config["tokenizer_class"] = "TokenizersBackend"


@cases.fault({"needs-transformers-5": "note"}, "files loading.files", "extra_special_tokens")
def extra_tokens_as_a_list(r):
    r.tokenizer_config["extra_special_tokens"] = [OPEN, CLOSE]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("blame"))


@cases.each()
def test_case(case, run):
    case.verify(run)


@pytest.mark.parametrize(
    "case",
    ["digit_split_lost_in_saving", "tool_marker_is_visible_on_purpose", "processor_has_another_template"],
)
def test_a_right_file_is_not_edited(run, case):
    assert [finding["edits"] for finding in run.findings(case) if finding["edits"]] == []


def test_the_mark_is_copied_nowhere(run):
    (edit,) = {tuple(edits(finding).items()) for finding in run.findings("template_saved_with_a_mark")} - {()}
    assert dict(edit) == {("chat_template.jinja",): TEMPLATE}


@pytest.mark.parametrize(
    ("case", "files"), [("only_the_configs_have_the_dedicated_pad", 2), ("each_file_has_a_bad_pad", 4)]
)
def test_every_finding_gives_every_file_the_same_pad(run, case, files):
    (changes,) = {tuple(edits(finding).items()) for finding in run.findings(case) if finding["status"] != "note"}
    assert (len(changes), set(dict(changes).values())) == (files, {PAD, 606})


def test_each_token_that_decodes_otherwise_is_named(run):
    (finding,) = run.findings("two_tokens_decode_otherwise", "gguf", "parity.decode")
    assert {example["actual"] for example in finding["examples"]} >= {" river", " water"}


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
