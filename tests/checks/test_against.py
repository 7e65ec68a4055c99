"""Each case changes one thing since an earlier release. Every file follows, so the new release agrees with itself."""

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import BOS, CLOSE, EOS, OPEN, OTHER_SPARE, SPARE, TEMPLATE, byte_level, sentence_piece
from running import check, write_models

pytestmark = pytest.mark.slow


class SinceTheBase(Cases):
    def write(self, folder):
        earlier = {case.name: case.base().write(folder / "earlier" / case.name)["hf"] for case in self}
        write_models(folder, [case.write(folder) | {"against": earlier[case.name]} for case in self])


cases = SinceTheBase("-k", "against. and not exllamav2 and not tokenizers and not native", "--profile", "quick")
SLOT = "<|reserved_special_token_7|>"


def with_a_slot():
    release = byte_level()
    release.rename(SPARE, SLOT)
    return release


@cases.healthy()
def unchanged(release):
    release.generation_config["temperature"] = 0.3


@cases.healthy(sentence_piece)
def unchanged_sentencepiece(release):
    release.config["hidden_size"] = 128


@cases.fault({"tokens-appended": "note"}, "files against.tokens", "<|tool|>")
def token_appended(release):
    release.append("<|tool|>")


@cases.fault({"reserved-slots-renamed": "note"}, "files against.tokens", SLOT, base=with_a_slot)
def slot_taken(release):
    release.rename(SLOT, "<|tool|>")


@cases.healthy()
def template_reworded(release):
    release.use_template("{# the same #}" + TEMPLATE)


@cases.fault({"tokens-moved": "fail"}, "files against.tokens", "2 tokens moved", "and was")
def ids_of_two_words_swapped(release):
    vocabulary = release.tokenizer["model"]["vocab"]
    vocabulary["Ġwater"], vocabulary["Ġeast"] = vocabulary["Ġeast"], vocabulary["Ġwater"]
    release.gguf["tokenizer.ggml.tokens"][:600] = sorted(vocabulary, key=vocabulary.get)


@cases.fault({"tokens-renamed": "fail"}, "files against.tokens", SPARE, "<|tool|>")
def marker_renamed(release):
    release.rename(SPARE, "<|tool|>")


@cases.fault({"tokens-removed": "fail"}, "files against.tokens", OTHER_SPARE)
def marker_removed(release):
    del release.tokenizer_config["added_tokens_decoder"][str(release.id(OTHER_SPARE))]
    release.tokenizer["added_tokens"].pop()
    release.gguf["tokenizer.ggml.tokens"].pop()
    release.gguf["tokenizer.ggml.token_type"].pop()


@cases.fault({"text-changed": "fail"}, "files against.text", "new tokens", "Zebra")
def word_appended(release):
    release.append("Zebra", special=False)


@cases.fault({"marker-kind-changed": "warn"}, "files against.tokens", SPARE)
def marker_no_longer_special(release):
    release.flag(SPARE, special=False)


@cases.fault({"role-changed": "fail"}, "files against.special", "tokenizer_config.json: eos_token", CLOSE)
def other_eos(release):
    release.tokenizer_config["eos_token"] = EOS


@cases.fault({"stop-removed": "fail"}, "files against.special", "generation_config.json: eos_token_id", EOS)
def stop_lost(release):
    release.generation_config["eos_token_id"].pop()


@cases.fault({"stop-removed": "fail"}, "files against.special", "model.gguf", EOS, blame="conversion")
def stop_lost_in_the_gguf(release):
    release.files.clear()
    del release.gguf["tokenizer.ggml.eot_token_id"]


@cases.fault({"stop-added": "warn"}, "files against.special", OPEN)
def stop_gained(release):
    release.generation_config["eos_token_id"].append(release.id(OPEN))


def base_model():
    release = byte_level()
    del release.tokenizer_config["chat_template"], release.gguf["tokenizer.chat_template"]
    release.tokenizer_config["eos_token"] = EOS
    for settings in (release.config, release.generation_config):
        settings["eos_token_id"] = release.id(EOS)
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(EOS)
    return release


@cases.fault({"role-changed": "note"}, "files against.special", "keep it", base=base_model)
def tuned_for_chat(release):
    release.use_template(TEMPLATE)
    release.tokenizer_config["eos_token"] = CLOSE
    for settings in (release.config, release.generation_config):
        settings["eos_token_id"] = [release.id(CLOSE), release.id(EOS)]
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(CLOSE)


@cases.fault({"stop-removed": "warn"}, "files against.special", "beside the stop tokens", base=base_model)
def tuned_for_chat_without_its_old_stop(release):
    tuned_for_chat(release)
    release.generation_config["eos_token_id"] = release.id(CLOSE)


def without_bos():
    release = byte_level()
    release.tokenizer["post_processor"] = None
    release.gguf["tokenizer.ggml.add_bos_token"] = False
    release.use_template(TEMPLATE.replace("{{ bos_token }}", ""))
    return release


@cases.fault({"role-changed": "note"}, "files against.special", "neither release inserts a BOS", base=without_bos)
def other_unused_bos(release):
    release.tokenizer_config["bos_token"] = OPEN


@cases.fault({"role-changed": "fail", "chat-changed": "fail"}, "files against.special", "bos_token")
def other_bos(release):
    release.tokenizer_config["bos_token"] = OPEN


def with_a_pad():
    release = byte_level()
    release.tokenizer_config["pad_token"] = OTHER_SPARE
    return release


@cases.fault({"role-changed": "warn"}, "files against.special", "tokenizer_config.json: pad_token", base=with_a_pad)
def other_pad(release):
    release.tokenizer_config["pad_token"] = SPARE


@cases.fault({"wrapping-changed": "fail"}, "files against.special", "post_processor", BOS)
def bos_no_longer_added(release):
    release.tokenizer["post_processor"] = None


@cases.fault({"text-changed": "fail"}, "files against.text", "tokenizer.json: normalizer")
def lower_cased(release):
    release.tokenizer["normalizer"] = {"type": "Lowercase"}


@cases.fault({"text-changed": "fail"}, "files against.text", "tokenizer.json: model.merges")
def merge_lost(release):
    release.tokenizer["model"]["merges"].pop()


@cases.fault({"text-changed": "fail"}, "hf against.text", "tokenizer_config.json: tokenizer_class")
def other_class(release):
    release.tokenizer_config["tokenizer_class"] = "GPT2Tokenizer"


@cases.fault({"chat-changed": "fail"}, "files against.chat", "chat_template writes another prompt")
def other_template(release):
    release.use_template(TEMPLATE.replace("{{ message.content }}", " {{ message.content }}"))


@cases.fault({"chat-changed": "fail"}, "files against.chat", "is absent")
def template_gone(release):
    del release.tokenizer_config["chat_template"], release.gguf["tokenizer.chat_template"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("against"))


@cases.each()
def test_case(run, case):
    case.verify(run)


def test_harmless_changes_are_notes(run):
    assert [item["code"] for item in run.findings("token_appended")] == ["tokens-appended"]
    assert [item["code"] for item in run.findings("slot_taken")] == ["reserved-slots-renamed"]


def test_one_gguf_against_another_and_one_that_is_missing(tmp_path):
    release = byte_level()
    old = release.write(tmp_path / "old")["gguf"]
    release.gguf["tokenizer.ggml.pre"] = "qwen2"
    new = release.write(tmp_path / "new")["gguf"]
    run = check(tmp_path, new, "--against", old, "-k", "against.", "--backend", "gguf")
    assert (run.code, run.alarms()) == (1, {"text-changed": "fail"})
    assert "tokenizer.ggml.pre is not as in" in run.findings(None, "gguf")[0]["cause"]
    assert f"--against {old}" in run.findings()[0]["reproduce"]
    run = check(tmp_path, new, "--against", "./gone", "-k", "against.", "--backend", "gguf")
    assert (run.code, {cell["status"] for cell in run.cells()}) == (2, {"error"})


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
