import re

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import BOS, CLOSE, EOS, OPEN, OTHER_SPARE, SPARE, TEMPLATE, USER_DEFINED, sentence_piece
from running import NO_CUDA

pytestmark = pytest.mark.slow

cases = Cases("-k", "eos. or chat. or loading.files", **NO_CUDA)
CONTENT = "{{ message.content }}"
GGUF_EOS, GGUF_EOT = "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"


def in_replies(text):
    return "{% if message.role == 'assistant' %}" + text + "{% endif %}"


def with_tool_calls(end):
    call = "{{ message.tool_calls | map(attribute='function') | list | tojson }}" + end
    return TEMPLATE.replace(
        CONTENT + CLOSE, f"{{% if message.tool_calls %}}{call}{{% else %}}{CONTENT}{CLOSE}{{% endif %}}"
    )


@cases.healthy()
def untouched(r):
    pass


@cases.healthy(sentence_piece)
def untouched_sentencepiece(r):
    pass


@cases.fault(
    {"reply-runs-on": "fail"},
    "hf eos.generation",
    "generation_config.json: eos_token_id is 601",
    "[601, 603]",
    proved=True,
)
def wrong_eos_in_generation_config(r):
    r.generation_config["eos_token_id"] = r.id(EOS)


@cases.fault(
    {"reply-runs-on": "fail", "terminator-ignored": "warn"}, "hf eos.generation", "eos_token_id is absent", proved=True
)
def generation_config_without_eos(r):
    del r.generation_config["eos_token_id"]
    r.tokenizer_config["eos_token"] = EOS
    r.config["eos_token_id"] = [r.id(CLOSE), r.id(EOS)]


@cases.healthy()
def config_decides_without_generation_config(r):
    del r.files["generation_config.json"]
    r.config["eos_token_id"] = [r.id(CLOSE), r.id(EOS)]


@cases.fault(
    {"reply-runs-on": "fail"}, "gguf eos.generation", f"set {GGUF_EOS} to 603", proved=True, blame="conversion"
)
def wrong_eos_in_gguf(r):
    r.gguf[GGUF_EOS] = r.id(EOS)


@cases.fault({"stops-only-by-name": "warn"}, "gguf eos.declared", GGUF_EOS, "knows that name", blame="conversion")
def llama_cpp_knows_the_name(r):
    r.gguf[GGUF_EOS] = r.id(EOS)
    r.rename(CLOSE, "<|im_end|>")


@cases.fault(
    {"terminator-ignored": "warn"},
    "gguf eos.generation",
    EOS,
    f"set {GGUF_EOT} to 601",
    proved=True,
    blame="conversion",
)
def second_stop_not_in_gguf(r):
    del r.gguf[GGUF_EOT]


@cases.fault({"default-stop-runs-on": "warn"}, "exllamav2 eos.declared", "config.json", "[603, 601]")
def exllama_default_is_the_first_id(r):
    r.config["eos_token_id"] = [r.id(EOS), r.id(CLOSE)]


@cases.fault({"reply-cut-short": "fail"}, "hf eos.generation", "ordinary word", "generation_config.json", proved=True)
def word_is_a_stop(r):
    r.generation_config["eos_token_id"].append(r.id("Ġwater"))


@cases.fault({"reply-cut-short": "fail"}, "hf eos.generation", SPARE, "replies contain", proved=True)
def marker_of_a_thought_is_a_stop(r):
    thought = "{% if message.reasoning_content %}{{ message.reasoning_content }}" + SPARE + "{% endif %}"
    r.use_template(TEMPLATE.replace(CONTENT, thought + CONTENT))
    r.generation_config["eos_token_id"].append(r.id(SPARE))


@cases.fault({"reply-cut-short": "fail"}, "gguf eos.generation", "<|eom_id|>", "because of its name", blame="engine")
def llama_cpp_stops_on_a_marker_inside_the_reply(r):
    r.use_template(TEMPLATE.replace(CONTENT, CONTENT + in_replies(SPARE + "more")))
    r.rename(SPARE, "<|eom_id|>")


@cases.healthy()
def markers_inside_the_reply(r):
    r.use_template(TEMPLATE.replace(CONTENT, in_replies(SPARE) + CONTENT + in_replies(OTHER_SPARE)))


@cases.fault({"terminator-ignored": "fail"}, "hf eos.generation", SPARE, "tool calls never end")
def tool_call_ends_with_an_unlisted_token(r):
    r.use_template(with_tool_calls(SPARE))


@cases.healthy()
def tool_call_ends_with_the_second_stop(r):
    r.use_template(with_tool_calls(EOS))


@cases.fault({"setting-defeats-stopping": "fail"}, "hf eos.generation", "remove 603 from suppress_tokens", proved=True)
def turn_end_suppressed(r):
    r.generation_config["suppress_tokens"] = [r.id(SPARE), r.id(CLOSE)]


@cases.fault({"setting-defeats-stopping": "fail"}, "hf eos.generation", "min_new_tokens is 200", proved=True)
def least_length_outlasts_the_reply(r):
    r.generation_config["min_new_tokens"] = 200


@cases.fault({"setting-defeats-stopping": "fail"}, "hf eos.generation", "stop_strings", proved=True)
def stop_string_inside_the_reply(r):
    r.generation_config["stop_strings"] = ["D"]


@cases.fault(
    {"setting-defeats-stopping": "fail"},
    "gguf eos.generation",
    "tokenizer.ggml.suppress_tokens",
    proved=True,
    blame="conversion",
)
def turn_end_suppressed_in_gguf(r):
    r.gguf["tokenizer.ggml.suppress_tokens"] = [r.id(CLOSE)]


@cases.healthy()
def sampling_settings(r):
    r.generation_config.update(do_sample=True, temperature=1.5, top_p=0.9, repetition_penalty=1.3, max_length=20)
    r.generation_config["suppress_tokens"] = [r.id(SPARE)]


@cases.fault({"terminator-leaks": "fail"}, "hf eos.streaming", CLOSE, "special")
def terminator_is_not_special(r):
    r.flag(CLOSE, special=False)
    r.gguf["tokenizer.ggml.token_type"][r.id(CLOSE)] = USER_DEFINED
    r.tokenizer_config["eos_token"] = EOS


@cases.fault({"turn-end-not-a-token": "fail", "template-marker-split": "warn"}, "hf eos.declared", "<|finish|>")
def turn_ends_with_plain_text(r):
    r.use_template(TEMPLATE.replace(CLOSE, "<|finish|>"))


@cases.fault({"turn-never-ends": "fail"}, "gguf eos.declared", "chat_template", CLOSE)
def turn_does_not_end(r):
    r.use_template(TEMPLATE.replace(CLOSE, ""))


@cases.healthy()
def next_turn_marker_is_the_stop(r):
    r.use_template(TEMPLATE.replace(CLOSE, "").replace(OPEN, CLOSE))


@cases.fault({"reply-runs-on": "fail"}, "hf eos.generation", CLOSE)
def only_the_document_end_is_listed(r):
    """The template writes both after the last turn, and the model writes only the first after each."""
    r.use_template(TEMPLATE.replace("{% endif %}", "{% else %}" + EOS + "{% endif %}"))
    r.generation_config["eos_token_id"] = r.id(EOS)


@cases.healthy()
def awkward_template(r):
    refusal = "{% if message.role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
    content = "{% generation %}{{ message.content | trim }}{% endgeneration %}"
    source = TEMPLATE.replace(CONTENT, refusal + content)
    r.use_template(source.replace("{{ bos_token }}", "{{ bos_token }}{{ strftime_now('%Y-%m-%d %H:%M:%S.%f') }}"))
    r.gguf["tokenizer.chat_template"] = re.sub("{% (end)?generation %}", "", r.gguf["tokenizer.chat_template"])


@cases.healthy()
def plain_text_markers_and_a_real_eos(r):
    r.use_template(
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content }}{{ eos_token }}"
        "{% else %}[ASK] {{ m.content }} [/ASK]{% endif %}{% endfor %}"
    )


@cases.healthy()
def base_model(r):
    del r.tokenizer_config["chat_template"], r.gguf["tokenizer.chat_template"]


@cases.fault({"reply-runs-on": "fail"}, "hf eos.generation", "the EOS token")
def base_model_with_wrong_eos(r):
    r.entry["use"] = "completion"
    r.generation_config["eos_token_id"] = [r.id(BOS), r.id(EOS)]


@cases.fault({"eos-undeclared": "fail"}, "hf eos.declared", "eos_token")
def base_model_without_eos(r):
    r.gguf = None
    del r.tokenizer_config["chat_template"], r.tokenizer_config["eos_token"]
    del r.config["eos_token_id"], r.generation_config["eos_token_id"]


@cases.fault({"reply-runs-on": "fail"}, "hf eos.declared", "generation_config.json")
def encoder_decoder_with_wrong_eos(r):
    r.gguf = None
    del r.tokenizer_config["chat_template"]
    r.config["is_encoder_decoder"] = True
    r.generation_config["eos_token_id"] = r.id(EOS)


@cases.healthy()
def encoder(r):
    r.gguf = None
    r.config["architectures"] = ["LlamaForSequenceClassification"]
    del r.files["generation_config.json"]


@cases.fault({"reply-runs-on": "fail"}, "hf eos.generation", "config.json")
def unfamiliar_architecture(r):
    r.gguf = None
    del r.files["generation_config.json"]
    r.config.update(architectures=["NovelChatModel"], eos_token_id=r.id(EOS))
    r.tokenizer_config["eos_token"] = EOS


@cases.healthy()
def tokenizer_files_alone(r):
    del r.files["generation_config.json"], r.files["config.json"]


@cases.fault({"setting-defeats-stopping": "fail"}, "hf eos.generation", "stop_strings", proved=True)
def full_stop_is_a_stop_string(r):
    r.generation_config["stop_strings"] = ["."]


@cases.healthy()
def speaker_is_a_stop_string(r):
    r.generation_config["stop_strings"] = ["\nCustomer:"]


@cases.fault(
    {"reply-cut-short": "fail", "reply-runs-on": "fail"},
    "gguf eos.generation",
    "ordinary word",
    GGUF_EOS,
    blame="conversion",
)
def gguf_alone_stops_on_a_word(r):
    r.gguf[GGUF_EOS] = r.id("Ġwater")
    r.files.clear()


@cases.fault({"eos-undeclared": "fail"}, "gguf eos.declared", "ordinary word", blame="conversion")
def base_gguf_stops_on_a_word(r):
    r.gguf[GGUF_EOS] = r.id("Ġwater")
    del r.gguf["tokenizer.chat_template"]
    r.files.clear()


@cases.fault({"last-turn-open": "warn"}, "files chat.markers", CLOSE)
def last_turn_is_left_open(r):
    r.use_template(
        TEMPLATE.replace(CLOSE, "{% if message.role != 'assistant' or not loop.last %}" + CLOSE + "{% endif %}")
    )


@cases.fault({"terminator-ignored": "warn"}, "hf eos.generation", "tokenizer.ggml.eot_token_id", proved=True)
def second_stop_only_in_gguf(r):
    r.generation_config["eos_token_id"].pop()


@cases.fault({"generation-config-refused": "fail"}, "hf eos.declared", "generation_config.json", "early_stopping")
def setting_that_transformers_refuses(r):
    r.generation_config["early_stopping"] = "sometimes"


@cases.fault({"setting-defeats-stopping": "fail"}, "hf eos.generation", "suppress_tokens")
def two_settings_in_the_way(r):
    r.generation_config |= {"suppress_tokens": [r.id("Ġflows")], "min_new_tokens": 500}


@cases.fault({"template-missing": "fail"}, "hf chat.ids", "chat_template.json", "as chat_template.jinja")
def template_only_for_processors(r):
    r.files["chat_template.json"] = {"chat_template": r.tokenizer_config.pop("chat_template")}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("stopping"))


@cases.each()
def test_case(case, run):
    case.verify(run)


def test_an_edit_that_only_changes_the_failure_is_not_said_to_work(run):
    findings = run.findings("two_settings_in_the_way", "hf", "eos.generation")
    assert {item["place"]["field"]: item["proved"] for item in findings}["suppress_tokens"] is False


def test_a_missing_stop_id_and_a_wrong_one_are_blamed_on_whoever_made_their_file(run):
    def blames(model, backend):
        return {finding["code"]: finding["blame"] for finding in run.findings(model, backend, "eos.declared")}

    assert blames("gguf_alone_stops_on_a_word", "gguf") == {
        "reply-runs-on": "conversion",
        "reply-cut-short": "conversion",
    }
    assert blames("wrong_eos_in_generation_config", "hf") == {"reply-runs-on": "model"}
    assert blames("word_is_a_stop", "hf") == {"reply-cut-short": "model"}
    assert blames("llama_cpp_stops_on_a_marker_inside_the_reply", "gguf") == {"reply-cut-short": "engine"}


def test_a_wrong_eos_really_runs_on(run):
    (finding,) = run.findings("wrong_eos_in_generation_config", "hf", "eos.generation")
    expected, actual = finding["examples"][0]["expected"], finding["examples"][0]["actual"]
    assert expected[-1] == 603
    assert actual[: len(expected)] == expected
    assert len(actual) == len(expected) + 6


@pytest.mark.parametrize("model", ["untouched", "untouched_sentencepiece", "base_model"])
@pytest.mark.parametrize("backend", ["hf", "gguf"])
def test_a_healthy_model_is_really_probed(run, model, backend):
    assert {
        cell["check"]: cell["status"] for cell in run.cells(model, backend) if cell["check"].startswith("eos.")
    } == {
        "eos.declared": "pass",
        "eos.generation": "pass",
        "eos.streaming": "pass",
    }


def test_without_cuda_exllama_keeps_its_stop_set_check(run):
    generation = run.cell("untouched", "exllamav2", "eos.generation")
    assert (generation["status"], generation["reason"]) == ("skipped", "no CUDA device")
    assert run.cell("untouched", "exllamav2", "eos.declared")["status"] == "pass"


def test_only_decoders_are_probed(run):
    assert run.cell("encoder_decoder_with_wrong_eos", "hf", "eos.generation")["status"] == "inapplicable"
    assert run.cell("encoder", "hf", "eos.declared")["status"] == "inapplicable"


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
