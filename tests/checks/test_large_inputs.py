"""Large vocabularies, thousands of added tokens and long prompts: the short cuts hide no fault."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from releases import TEMPLATE, byte_level
from running import FAST, check, write_models
from tokparity.checks import parity
from tokparity.checks.special_tokens.encoding import added_token_cases
from tokparity.facts.texts import text_inputs
from tokparity.inputs.packing import SEPARATOR, Inputs
from tokparity.release.terms import AddedToken, with_added_tokens

pytestmark = pytest.mark.slow


@settings(derandomize=True, max_examples=60, database=None)
@given(st.sets(st.text("<|a.1", min_size=1, max_size=4), min_size=20), st.text("<|a.1 ", min_size=20))
def test_the_longest_added_token_is_found(tokens, text):
    vocabulary = with_added_tokens("", {}, [AddedToken(at, token) for at, token in enumerate(tokens)])
    flat = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
    assert vocabulary.added_token_pattern.findall(text) == re.findall(flat, text)


def test_a_late_one_of_a_large_family_is_still_tried(tmp_path, open_model):
    release = byte_level()
    for number in range(320):
        release.append(f"<|audio_{number}|>")
    assert "a<|audio_319|>b" not in text_inputs(open_model(release)).singles
    release.gguf["tokenizer.ggml.token_type"][-1] = 1
    write_models(tmp_path, [release.write(tmp_path / "m")])
    run = check(tmp_path, *FAST, "-k", "special.markers or parity.text")
    for name in ("special.markers", "parity.text"):
        (finding,) = run.findings("m", "gguf", name)
        assert (finding["status"], "<|audio_319|>" in finding["examples"][0]["text"]) == ("fail", True)


def test_two_of_a_pack_that_have_changed_places_are_found(open_model):
    release = byte_level()
    for number in range(320):
        release.append(f"<|audio_{number}|>")
    tokens = release.gguf["tokenizer.ggml.tokens"]
    tokens[-2:] = tokens[:-3:-1]
    model = open_model(release)
    assert "<|audio_319|>" in (text for _, text in added_token_cases(model, model.backend("gguf")))


def test_a_word_in_a_pack_that_decodes_wrongly_is_found(open_model, monkeypatch):
    monkeypatch.setattr(parity, "_WORDS_ALONE", 0)
    release = byte_level()
    water = release.id("Ġwater")
    release.gguf["tokenizer.ggml.tokens"][water] = "Ġwader"
    model = open_model(release)
    assert (water,) not in parity.id_sequences(model)
    (finding,) = parity.DecodingSearch(model, model.backend("gguf"), []).compare_keeping_special()
    assert (finding.code, finding.examples[0].text) == ("gguf-tokens-differ", f"ids [{water}]")


def test_a_word_is_packed_only_if_its_sign_stands_apart_from_the_separator():
    (inputs := Inputs()).add_words([" a", ".get", ".set", "(x", "a.", "a1"], lambda word: word[0] == ".")
    assert (list(inputs.packs), inputs.singles) == ([SEPARATOR.join([" a", ".get", ".set"])], ["(x", "a.", "a1"])


def test_a_template_that_writes_too_much_is_blamed_and_a_long_one_is_checked(tmp_path):
    entries = []
    for name, length in (("endless", 890_000), ("long", 90_000)):
        release = byte_level()
        release.use_template(TEMPLATE + f"{{% if add_generation_prompt %}}{{{{ ' a' * {length // 2} }}}}{{% endif %}}")
        entries.append(release.write(tmp_path / name))
    write_models(tmp_path, entries)
    run = check(tmp_path, *FAST, "-k", "eos.generation")
    (finding,) = run.findings()
    assert (finding["code"], finding["blame"]) == ("template-broken", "model")
    assert re.search("chat_template: .*writes 890,0.. characters", finding["cause"])
    assert run.cell("long", "gguf", "eos.generation")["status"] == "pass"
