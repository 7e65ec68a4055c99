"""Mistral's files and tiktoken's, alone and beside other formats, and byte-level tokens that are not byte letters."""

import json
from importlib import resources

import pytest
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

from advice import harm_of_advice
from native_releases import (
    OTHER_PATTERN,
    PATTERN,
    SLOTS,
    SPECIALS,
    code_with,
    encoded,
    ranks_and_code,
    ranks_and_json,
    tekken_alone,
    tekken_and_json,
    versioned,
)
from planting import Cases
from releases import NORMAL, SPARE, change_proto, sentence_piece
from running import check, write_models
from tokparity.backends import registry
from tokparity.checks.files.folder import built_in_chat_faults
from tokparity.release.hf.folder import Folder
from tokparity.release.native_formats import patterns_in
from tokparity.release.release import Release

pytestmark = pytest.mark.slow

cases = Cases("--profile", "quick")
UNREADABLE = {"file-unreadable": "fail"}
FILES = "files loading.files"


def with_transformers(r):
    r.entry["backends"].append("hf")


def swap_two_words(tokens):
    tokens[-1], tokens[-40] = tokens[-40], tokens[-1]


# Mistral's files.


@cases.healthy(tekken_alone)
def tekken_and_config(r):
    with_transformers(r)


@cases.healthy(tekken_alone)
def tekken_only(r):
    del r.files["config.json"], r.entry["backends"]


@cases.healthy(tekken_and_json)
def tekken_beside_json(r):
    with_transformers(r)


@cases.healthy(versioned)
def versioned_only(r):
    pass


@cases.fault({"reply-runs-on": "fail", "role-differs": "fail"}, "hf eos.generation", '2 "</s>"', base=tekken_alone)
def tekken_with_another_stop(r):
    with_transformers(r)
    r.config["eos_token_id"] = 4


@cases.fault(UNREADABLE, FILES, "tekken.json", "truncated", base=tekken_alone)
def tekken_truncated(r):
    r.files["tekken.json"] = json.dumps(r.tekken)[:-500]


@cases.fault(UNREADABLE, FILES, "vocab.300.token_bytes", base=tekken_alone)
def tekken_not_base64(r):
    r.tekken["vocab"][300]["token_bytes"] = "a"


@cases.fault(UNREADABLE, FILES, "default_vocab_size", base=tekken_alone)
def tekken_short_of_tokens(r):
    del r.tekken["vocab"][-5:]


@cases.fault(UNREADABLE, FILES, "tokenizer.model.v3", base=versioned)
def versioned_truncated(r):
    r.files["tokenizer.model.v3"] = r.files["tokenizer.model.v3"][:-7]


@cases.fault({"chat-marker-missing": "fail"}, "files chat.markers", '"[SYSTEM_PROMPT]"', base=versioned)
def version_too_high(r):
    r.files = {"tokenizer.model.v7": r.files["tokenizer.model.v3"]}
    r.entry["backends"] = ["sentencepiece"]


@cases.fault(
    {"split-pattern-differs": "fail"}, "mistral-common parity.text", "tekken.json: config.pattern", base=tekken_and_json
)
def tekken_with_another_split(r):
    r.tekken["config"]["pattern"] = OTHER_PATTERN


def without_tool_markers(r, *, is_chat, model_type):
    del r.tekken["special_tokens"][SPECIALS.index("[AVAILABLE_TOOLS]") :]
    r.config["model_type"] = model_type
    if not is_chat:
        r.tokenizer_config["chat_template"] = None


REFUSED = ("mistral-common loading.engine", "tekken.json", "[AVAILABLE_TOOLS]")


@cases.fault({"chat-marker-missing": "fail"}, *REFUSED, base=tekken_and_json)
def tekken_refused_for_chat(r):
    without_tool_markers(r, is_chat=True, model_type="llama")


@cases.fault({"chat-marker-missing": "fail"}, *REFUSED, base=tekken_and_json)
def tekken_refused_behind_transformers(r):
    without_tool_markers(r, is_chat=False, model_type="mistral")


@cases.fault({"chat-marker-missing": "fail"}, *REFUSED, base=tekken_and_json)
def tekken_refused_and_alone(r):
    without_tool_markers(r, is_chat=False, model_type="llama")
    r.files, r.entry["backends"] = {"tekken.json": r.tekken}, ["mistral-common"]


@cases.fault({"chat-marker-missing": "warn", "split-pattern-differs": "fail"}, *REFUSED, base=tekken_and_json)
def tekken_refused_on_request_is_still_compared(r):
    without_tool_markers(r, is_chat=False, model_type="llama")
    r.tekken["config"]["pattern"] = OTHER_PATTERN


@cases.fault({"ranks-differ": "fail"}, "mistral-common parity.decode", "disagree on 2 tokens", base=tekken_and_json)
def tekken_with_other_tokens(r):
    swap_two_words(r.tekken["vocab"])
    for at, entry in enumerate(r.tekken["vocab"]):
        entry["rank"] = at


@cases.fault({"ranks-differ": "fail"}, "mistral-common parity.text", "merge them differently", base=tekken_and_json)
def json_with_fewer_merges(r):
    del r.tokenizer["model"]["merges"][:30]


@cases.fault({"special-tokens-differ": "fail"}, "files special.lists", '"[/INST]" at id 3', base=tekken_and_json)
def tekken_with_other_special_tokens(r):
    first, second = r.tekken["special_tokens"][3:5]
    first["token_str"], second["token_str"] = second["token_str"], first["token_str"]


@cases.fault({"special-tokens-differ": "note"}, "files special.lists", '"[THINK]"', base=tekken_and_json)
def unused_slot_named_in_tekken_alone(r):
    r.tekken["special_tokens"].append({"rank": len(SPECIALS), "token_str": "[THINK]", "is_control": True})


@cases.fault(
    {"sentencepiece-pieces-differ": "fail"}, "mistral-common parity.decode", "tokenizer.model.v1", base=sentence_piece
)
def versioned_with_another_piece(r):
    right = r.files["tokenizer.model"]
    change_proto(r, lambda proto: setattr(proto.pieces[300], "piece", "▁zebra"))
    r.files |= {"tokenizer.model.v1": r.files["tokenizer.model"], "tokenizer.model": right}
    r.gguf, r.entry["backends"] = None, ["sentencepiece", "mistral-common"]
    r.tokenizer_config["chat_template"], r.entry["use"] = None, "completion"


# Rank files.


@cases.healthy(ranks_and_json)
def ranks_beside_json(r):
    pass


@cases.healthy(ranks_and_code)
def ranks_beside_a_gguf(r):
    """The GGUF adds BOS, and tiktoken has nothing to say against that."""
    r.files["small.tiktoken"], r.gguf = r.files.pop("tokenizer.model"), r.converted
    r.entry["backends"].append("gguf")


@cases.healthy(ranks_and_code)
def ranks_beside_a_bare_vocabulary(r):
    del r.files["tokenization_small.py"]
    model, r.entry["backends"] = r.tokenizer["model"], ["hf", "tiktoken"]
    r.files |= {"vocab.json": model["vocab"], "merges.txt": "\n".join(map(" ".join, model["merges"]))}
    r.files["small.tiktoken"], r.tokenizer_config["tokenizer_class"] = r.files.pop("tokenizer.model"), "GPT2Tokenizer"


@cases.fault(UNREADABLE, FILES, "line 600", base=ranks_and_code)
def ranks_cut_inside_a_number(r):
    r.files["tokenizer.model"] = r.files["tokenizer.model"][:-2]


@cases.fault(UNREADABLE, FILES, "the ranks end at 299", base=ranks_and_code)
def ranks_cut_after_a_line(r):
    r.files["tokenizer.model"] = "".join(r.files["tokenizer.model"].splitlines(keepends=True)[:300])


@cases.fault(UNREADABLE, FILES, "tiktoken.model", "Git LFS", base=ranks_and_code)
def ranks_not_pulled(r):
    del r.files["tokenizer.model"]
    r.files["tiktoken.model"] = "version https://git-lfs.github.com/spec/v1\n"


@cases.fault({"split-pattern-differs": "fail"}, "tiktoken parity.text", "tokenization_small.py", base=ranks_and_json)
def code_with_another_split(r):
    r.files["tokenization_small.py"] = code_with(OTHER_PATTERN)


@cases.fault(
    {"split-pattern-differs": "fail"}, "hf parity.text", "with one of its own", base=ranks_and_code, blame="engine"
)
def transformers_assumes_a_split(r):
    with_transformers(r)
    r.files["tokenization_small.py"] = code_with(OTHER_PATTERN)
    r.tokenizer_config["chat_template"] = r.tokenizer_config["chat_template"].replace("{{ bos_token }}", "")


@cases.fault({"ranks-differ": "fail"}, "tiktoken parity.text", "tokenizer.model has", base=ranks_and_json)
def ranks_with_other_tokens(r):
    swap_two_words(tokens := list(r.tokenizer["model"]["vocab"]))
    r.files["tokenizer.model"] = "".join(f"{encoded(token)} {rank}\n" for rank, token in enumerate(tokens))


# Tokens that are stored as plain text.


def add_plain_token(r):
    r.rename(SPARE, "✅")
    (record,) = [record for record in r.tokenizer["added_tokens"] if record["content"] == "✅"]
    r.tokenizer["added_tokens"].remove(record)
    r.tokenizer["model"]["vocab"] |= {item["content"]: item["id"] for item in (*r.tokenizer["added_tokens"], record)}
    del r.tokenizer_config["added_tokens_decoder"][str(record["id"])]
    r.gguf["tokenizer.ggml.token_type"][record["id"]] = NORMAL
    r.entry["backends"] = ["gguf"]


@cases.fault({"token-not-in-byte-letters": "warn"}, "gguf parity.decode", '604 "✅"', blame="engine")
def plain_token_beside_its_source(r):
    add_plain_token(r)


@cases.fault(
    {"token-not-in-byte-letters": "warn", "decoding-removes-spaces": "warn"},
    "gguf parity.decode",
    "1 token",
    blame="engine",
)
def plain_token_in_a_lone_gguf(r):
    add_plain_token(r)
    r.files, r.gguf["tokenizer.ggml.clean_spaces"] = {}, True


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("formats"))


@cases.each()
def test_case(case, run):
    case.verify(run)


@pytest.mark.parametrize(
    ("model", "backend", "checks"),
    [
        ("tekken_and_config", "hf", "parity.text parity.decode special.wrapping eos.generation eos.streaming"),
        ("tekken_and_config", "files", "chat.markers special.roles"),
        ("tekken_only", "mistral-common", "roundtrip.text"),
        ("tekken_beside_json", "mistral-common", "parity.text parity.decode"),
        ("tekken_beside_json", "hf", "chat.ids special.markers"),
        ("versioned_only", "sentencepiece", "parity.text parity.decode"),
        ("ranks_beside_json", "tiktoken", "parity.text parity.decode special.markers"),
        ("ranks_beside_a_bare_vocabulary", "hf", "roundtrip.text eos.generation"),
        ("ranks_beside_a_gguf", "gguf", "parity.text chat.ids special.wrapping eos.generation"),
    ],
)
def test_the_healthy_ones_were_checked(run, model, backend, checks):
    assert {run.cell(model, backend, name)["status"] for name in checks.split()} == {"pass"}


@pytest.mark.parametrize(
    ("model", "backend"),
    [
        ("tekken_and_config", "mistral-common"),
        ("versioned_only", "mistral-common"),
        ("ranks_beside_a_gguf", "tiktoken"),
    ],
)
def test_the_publishers_library_is_the_reference(run, model, backend):
    assert run.cell(model, backend, "parity.text")["reason"].endswith(" is what the other engines are compared with")


@pytest.mark.parametrize(
    ("absent", "reason"),
    [("tokenization_small.py", "no split pattern"), ("tokenizer_config.json", "no special tokens")],
)
def test_what_a_rank_file_lacks_is_not_guessed(tmp_path, absent, reason):
    release = ranks_and_code()
    del release.files[absent], release.entry["backends"]
    write_models(tmp_path, [release.write(tmp_path / "m")])
    run = check(tmp_path, "--profile", "quick")
    assert {cell["check"].partition(".")[0] for cell in run.cells() if cell["status"] == "pass"} == {"loading"}
    assert reason in run.cell("m", "tiktoken", "roundtrip.text")["reason"]
    assert (run.code, run.alarms()) == (2, {})


def test_without_mistral_common_nothing_fails_and_no_engine_passes(tmp_path, monkeypatch):
    """transformers needs it too for this file. Its worker looks the library up by its metadata."""
    (tmp_path / "mistral_common-0.dist-info").mkdir()
    (tmp_path / "mistral_common-0.dist-info/METADATA").write_text("Name: mistral_common\nVersion: 0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    version = registry._version
    monkeypatch.setattr(
        registry, "_version", lambda how, name, at: None if "mistral" in name else version(how, name, at)
    )
    release = tekken_alone()
    release.entry["backends"].append("older")
    write_models(tmp_path, [release.write(tmp_path / "m")], backends={"older": {"kind": "hf"}})
    run = check(tmp_path, "--profile", "quick", "--no-cache")
    assert {cell["status"] for cell in run.cells() if cell["backend"] != "files"} == {"skipped", "inapplicable"}
    assert "[mistral-common] extra" in run.cell("m", "older", "loading.engine")["reason"]
    assert (run.alarms(), run.cell("m", "files", "special.roles")["status"]) == ({}, "pass")


def test_unlisted_special_tokens_are_named_as_mistral_common_names_them(tmp_path):
    tekken_alone().write(tmp_path / "m")
    theirs = MistralTokenizer.from_file(tmp_path / "m/tekken.json").instruct_tokenizer.tokenizer
    assert list(Release(Folder(tmp_path / "m")).vocabulary.added_tokens) == theirs.vocab()[:SLOTS]


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v7"])
def test_mistrals_own_files_have_the_markers_that_its_chats_need(tmp_path, version):
    (path,) = (item for item in (resources.files("mistral_common") / "data").iterdir() if item.suffix == f".{version}")
    (tmp_path / f"tokenizer.model.{version}").symlink_to(path)
    release = Release(Folder(tmp_path))
    source = release.source
    messages = [{"role": role, "content": "Hi"} for role in ("system", "user", "assistant")]
    theirs = MistralTokenizer.from_file(path, ValidationMode.finetuning)
    ids = theirs.encode_chat_completion(ChatCompletionRequest(messages=messages)).tokens
    assert (built_in_chat_faults(release), ids[-1]) == ([], release.role_id("eos"))
    written = {source.special_tokens[at] for at in ids if at in source.special_tokens}
    source.special_tokens = {}
    assert built_in_chat_faults(release)[0].as_finding().values["texts"]["count"] == len(written)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (code_with(PATTERN), {PATTERN}),
        ("class T:\n p = '|'.join(['a', 'b'])\n def f(self): E(pat_str=self.p)", {"a|b"}),
        ("def f(self):\n p = 'a'\n self.p = p\n E(pat_str=self.p)", {"a"}),
        ("p = 'a'\np += '|b'\nE(pat_str=p)", {None}),
        ("p = 'a'\ndef f(p): E(pat_str=p)", {None}),
        ("E(pat_str=f'{p}')", {None}),
        ("p = p\nE(pat_str=p)", {None}),
        ("def (", {None}),
    ],
)
def test_only_a_pattern_that_is_plain_data_is_taken_from_code(code, expected):
    assert patterns_in(code.encode()) == expected


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
