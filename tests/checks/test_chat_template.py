from unittest import mock

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import BOS, CLOSE, OPEN, TEMPLATE

pytestmark = pytest.mark.slow

cases = Cases("-k", "chat.")
IN_GGUF = "tokenizer.chat_template"
PROMPT = "{% if add_generation_prompt %}<|open|>assistant{{ '\\n' }}{% endif %}"
OTHER = TEMPLATE.replace("{{ message.role }}\n", "{{ message.role }}\nSay: ")


@cases.healthy()
def untouched(r):
    pass


@cases.healthy()
def copies_differ_in_source_only(r):
    r.files["chat_template.jinja"] = "{# tidied #}" + TEMPLATE.replace("message.role", "message['role']")
    r.files["chat_template.jinja"] = r.files["chat_template.jinja"].replace("\n", "\r\n")


@cases.healthy()
def named_template_for_tools(r):
    r.tokenizer_config["chat_template"] = [
        {"name": "tool_use", "template": OTHER},
        {"name": "default", "template": TEMPLATE},
    ]
    r.gguf[f"{IN_GGUF}.tool_use"] = OTHER


@cases.fault({"template-missing": "fail"}, "files chat.copies", f"{IN_GGUF}.tool_use is absent", blame="conversion")
def template_for_tools_not_in_gguf(r):
    r.tokenizer_config["chat_template"] = [
        {"name": "tool_use", "template": OTHER},
        {"name": "default", "template": TEMPLATE},
    ]


@cases.fault(
    {"template-copies-differ": "warn"},
    "files chat.copies",
    "tokenizer_config.json: chat_template",
    "chat_template.jinja",
)
def stale_copy_in_the_folder(r):
    r.files["chat_template.jinja"], r.tokenizer_config["chat_template"] = TEMPLATE, OTHER


@cases.fault({"template-copies-differ": "fail"}, "gguf chat.ids", IN_GGUF, blame="conversion")
def stale_copy_in_the_gguf(r):
    r.gguf[IN_GGUF] = OTHER


@cases.fault({"template-missing": "fail"}, "gguf chat.ids", f"{IN_GGUF} is absent", blame="conversion")
def no_copy_in_the_gguf(r):
    del r.gguf[IN_GGUF]


@cases.fault({"template-missing": "fail"}, "files chat.copies", "chat_template.jinja")
def chat_model_without_a_template(r):
    del r.gguf[IN_GGUF], r.tokenizer_config["chat_template"]
    r.entry["use"] = "chat"


@cases.fault({"gguf-role-wrong": "fail"}, "gguf chat.ids", "bos_token_id", blame="conversion")
def gguf_passes_another_bos_to_the_template(r):
    r.gguf["tokenizer.ggml.bos_token_id"] = r.id(OPEN)


@cases.fault({"template-broken": "fail"}, "files chat.copies", "chat_template", "line 2")
def does_not_parse(r):
    r.use_template(TEMPLATE.replace("{% endfor %}", "{% endif %}"))


@cases.fault({"template-broken": "fail"}, "files chat.copies", "no answer in")
def loops_for_ever(r):
    r.use_template("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}")


@cases.fault({"template-broken": "fail"}, "files chat.copies", "over the limit")
def writes_too_much(r):
    r.use_template("{% for a in range(99999) %}{{ 'x' * 1000 }}{% endfor %}")


@cases.fault({"template-broken": "fail"}, "files chat.copies", "unsafe")
def reaches_out_of_the_sandbox(r):
    r.use_template("{{ messages.__class__.__mro__ }}")


@cases.fault({"chat-bos-doubled": "fail"}, "hf chat.ids", BOS, "2 times")
def bos_twice(r):
    r.use_template(BOS + TEMPLATE)


@cases.fault({"chat-bos-missing": "fail"}, "gguf chat.ids", "{{ bos_token }}")
def bos_left_to_the_engine(r):
    r.use_template(TEMPLATE.replace("{{ bos_token }}", ""))


@cases.fault({"wrapping-differs": "fail"}, "gguf chat.ids", "add_eos_token", blame="conversion")
def eos_after_the_prompt(r):
    r.gguf["tokenizer.ggml.add_eos_token"] = True


@cases.fault({"marker-flag": "fail"}, "exllamav2 chat.ids", "rstrip", proved=True)
def marker_swallows_the_newline(r):
    r.flag("<|close|>", rstrip=True)


@cases.fault({"template-marker-split": "warn"}, "files chat.markers", "<|speaker|>", "add")
def marker_is_not_a_token(r):
    r.use_template(TEMPLATE.replace(OPEN, "<|speaker|>"))


@cases.fault({"template-marker-split": "warn"}, "files chat.markers", "<final_answer>", "only prose", "`known:`")
def tags_only_in_the_system_prompt(r):
    """A heading of the instructions looks just like a token that the model is told to write, and that was lost."""
    section = "<final_answer>\nWrite your answer to the question here.\n</final_answer>"
    r.use_template(TEMPLATE.replace("{{ bos_token }}", f"{{{{ bos_token }}}}{OPEN}system\n{section}{CLOSE}\n"))


@cases.fault({"generation-prompt-always": "warn"}, "files chat.prompt", "add_generation_prompt is false")
def prompt_always_added(r):
    r.use_template(TEMPLATE.replace("if add_generation_prompt", "if messages"))


@cases.fault({"generation-prompt-missing": "fail"}, "files chat.prompt", "ignores add_generation_prompt")
def prompt_never_added(r):
    r.use_template(TEMPLATE.replace(PROMPT, ""))


@cases.fault({"generation-prompt-differs": "warn"}, "files chat.prompt", "model", "assistant")
def prompt_names_another_role(r):
    r.use_template(TEMPLATE.replace("<|open|>assistant", "<|open|>model"))


@cases.fault({"generation-prompt-differs": "warn"}, "files chat.prompt", 'assistant\\n"')
def prompt_lacks_its_newline(r):
    r.use_template(TEMPLATE.replace("assistant{{ '\\n' }}", "assistant"))


@cases.healthy()
def prompt_opens_a_thought(r):
    r.use_template(TEMPLATE.replace("{% endif %}", "<think>{% endif %}"))


@cases.fault(
    {"generation-prompt-missing": "fail", "thought-tags-split": "warn"},
    "files chat.prompt",
    "ignores add_generation_prompt",
)
def thinking_template_without_a_prompt(r):
    thought = "{% if message.role == 'assistant' %}<think></think>{% endif %}{{ message.content }}"
    r.use_template(TEMPLATE.replace(PROMPT, "").replace("{{ message.content }}", thought))


@cases.fault({"template-broken": "fail"}, "files chat.copies", "UndefinedError", "user, assistant, user")
def crashes_on_a_longer_chat(r):
    r.use_template(TEMPLATE + "{% if messages | length > 2 %}{{ missing.name }}{% endif %}")


@cases.fault({"chat-bos-doubled": "fail"}, "hf chat.ids", "2 times")
def bos_twice_with_a_newline_between(r):
    r.use_template(BOS + "\n" + TEMPLATE)


@cases.fault({"chat-bos-doubled": "fail"}, "gguf chat.ids", "after whitespace")
def newline_before_the_bos(r):
    r.use_template("\n" + TEMPLATE)


@cases.fault({"template-token-undefined": "fail"}, "hf chat.ids", "tokenizer_config.json: bos_token is absent")
def bos_is_only_in_config_json(r):
    del r.tokenizer_config["bos_token"]


@cases.fault({"gguf-token-type-wrong": "fail"}, "files chat.markers", OPEN, "CONTROL", blame="conversion")
def gguf_alone_with_an_untyped_marker(r):
    r.gguf["tokenizer.ggml.token_type"][r.id(OPEN)] = 1
    r.files.clear()


@cases.fault({"chat-eos-appended": "fail"}, "gguf chat.ids", "add_eos_token to false", blame="conversion")
def tokenizer_and_gguf_both_append_eos(r):
    r.gguf["tokenizer.ggml.add_eos_token"] = True
    processor = r.tokenizer["post_processor"]
    processor["single"].append({"SpecialToken": {"id": CLOSE, "type_id": 0}})
    processor["special_tokens"][CLOSE] = {"id": CLOSE, "ids": [r.id(CLOSE)], "tokens": [CLOSE]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with mock.patch("tokparity.facts.chat._TIMEOUT", 2.0):
        return cases.run(tmp_path_factory.mktemp("chat"))


@cases.each()
def test_case(case, run):
    case.verify(run)


def test_each_chat_path_runs_on_the_control(run):
    passed = {cell["backend"] for cell in run.cells("untouched", None, "chat.ids") if cell["status"] == "pass"}
    assert passed == {"hf", "gguf", "exllamav2"}


def test_examples_name_both_files(run):
    (finding,) = run.findings("stale_copy_in_the_folder", "files", "chat.copies")
    (example,) = finding["examples"]
    assert (example["expected_from"], example["actual_from"]) == ("chat_template.jinja", "tokenizer_config.json")


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
