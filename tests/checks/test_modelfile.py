import json

import pytest

from agent import agent
from modelfiles import AGENT, MESSAGES, modelfile
from planting import Cases
from releases import BOS, CLOSE, EOS, OPEN, SPARE, USER_DEFINED, byte_level
from running import check

cases = Cases("--backend", "files", "-k", "chat.modelfile")
HERE = "files chat.modelfile"
FOREIGN, MISSING, REFUSED = ({f"modelfile-{name}": "fail"} for name in ("marker-foreign", "marker-missing", "refused"))
CUTS = {"modelfile-stop-cuts-short": "fail"}


@cases.healthy()
def ranges_over_messages(r):
    r.files["Modelfile"] = modelfile(stops=(CLOSE, OPEN, EOS, f"{OPEN}user", "User:"))


@cases.healthy()
def has_only_a_prompt_and_no_stop(r):
    r.files["Modelfile"] = modelfile(OPEN + "user\n{{ .Prompt }}" + CLOSE + "\n" + OPEN + "assistant\n", ())


@cases.healthy(agent)
def has_tools_infill_and_comments(r):
    infill = "{{/* not <|im_start|> */}}{{ if .Suffix }}" + SPARE + "{{ .Prompt }}{{ else }}"
    r.files["Modelfile"] = "# PARAMETER stop <|eot_id|>\n" + modelfile(infill + AGENT + "{{ end }}")


@cases.fault({"modelfile-tools-missing": "warn"}, HERE, "never reads .Tools", base=agent)
def knows_nothing_of_the_models_tools(r):
    r.files["Modelfile"] = modelfile()


@cases.healthy()
def builds_its_markers_of_roles(r):
    r.rename(SPARE, "<|user|>")
    r.rename(OPEN, "<|assistant|>")
    r.use_template(
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|close|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    r.files["Modelfile"] = modelfile('{{ range .Messages }}<|{{ .Role }}|>{{ .Content }}{{ "<|close|>" }}{{ end }}')


@cases.healthy()
def names_a_renderer(r):
    r.files["Modelfile"] = modelfile("{{ .Prompt }}", more="RENDERER qwen3-coder")


@cases.healthy()
def has_files_of_like_names(r):
    r.files |= {"Modelfile": modelfile(), "Modelfile.md": "How to write one"}


@cases.fault(FOREIGN, HERE, "Modelfile:3: TEMPLATE", '"<|eot_id|>"', "tokenizer.json", f"{OPEN}user")
def closes_as_another_family(r):
    r.files["Modelfile"] = modelfile(MESSAGES.replace(CLOSE, "<|eot_id|>"))


@cases.fault(FOREIGN, HERE, "Modelfile:3: TEMPLATE")
def the_same_from_windows(r):
    text = modelfile(MESSAGES.replace(CLOSE, "<|eot_id|>")).replace("TEMPLATE", "template").replace("FROM", "From")
    r.files["Modelfile"] = "\ufeff" + text.replace("\n", "\r\n")


@cases.fault(FOREIGN, HERE, "never does", EOS)
def closes_with_another_token(r):
    r.files["Modelfile.q4"] = modelfile(MESSAGES.replace(CLOSE, EOS))


@cases.fault(FOREIGN, HERE, "backslash")
def escapes_its_line_ends(r):
    r.files["Modelfile"] = modelfile(MESSAGES.replace("\n", "\\n"))


@cases.fault(FOREIGN | CUTS, HERE, "template:1", "[INST]")
def is_in_the_hubs_files(r):
    r.files |= {"template": "[INST] {{ .Prompt }} [/INST]", "params": json.dumps({"stop": [CLOSE, "\n"]})}


@cases.fault(FOREIGN, HERE, "Modelfile:2", "model.gguf does not have")
def lies_beside_a_gguf(r):
    r.files = {"Modelfile": modelfile("<start_of_turn>{{ .Prompt }}"), "Modelfile.other": "FROM ./other.gguf\nwhat"}
    r.entry["hf"] = None


@cases.fault(MISSING, HERE, "Modelfile:2", OPEN, CLOSE)
def is_the_bare_prompt(r):
    r.files["Modelfile"] = "FROM ./model.gguf\nTEMPLATE {{ .Prompt }}"


@cases.fault(MISSING, HERE, '"assistant"')
def calls_the_assistant_otherwise(r):
    r.files["Modelfile"] = modelfile(OPEN + "user\n{{ .Prompt }}" + CLOSE + "\n" + OPEN + "model\n")


@cases.fault(MISSING, HERE, "the user's message never reaches")
def has_no_prompt(r):
    r.files["Modelfile"] = modelfile(OPEN + "user\n{{ .prompt }}" + CLOSE + "\n" + OPEN + "assistant\n")


@cases.fault({"modelfile-turn-open": "warn"}, HERE, CLOSE)
def never_closes_a_reply(r):
    r.use_template(
        "{% for m in messages %}{{ '[INST]' + m.content + '[/INST]' if m.role != 'assistant' "
        "else m.content + eos_token }}{% endfor %}"
    )
    r.files["Modelfile"] = modelfile("[INST]{{ .Prompt }}[/INST]", ("[INST]",))


@cases.fault({"modelfile-bos-doubled": "warn"}, HERE, BOS)
def starts_with_bos(r):
    r.files["Modelfile"] = modelfile(BOS + MESSAGES)


@cases.fault(CUTS, HERE, "Modelfile:7: PARAMETER stop", "inside a reply", base=agent)
def stops_after_a_thought(r):
    r.files["Modelfile"] = modelfile(stops=(CLOSE, "</think>"), more="PARSER qwen3")


@cases.fault({"modelfile-stop-foreign": "warn"}, HERE, "Modelfile:6", "<|eot_id|>", f'make it "{CLOSE}"')
def stops_as_another_family(r):
    r.files["Modelfile"] = modelfile(stops=("<|eot_id|>",))


@cases.fault({"modelfile-stop-foreign": "warn"}, HERE, "double quotes")
def stop_is_in_single_quotes(r):
    r.files["Modelfile"] = modelfile(stops=(), more=f"PARAMETER stop '{CLOSE}'")


@cases.fault({"modelfile-stop-foreign": "note"}, HERE, "remove it")
def has_a_spare_stop(r):
    r.files["Modelfile"] = modelfile(stops=(CLOSE, "<|eot_id|>"))


@cases.fault({"modelfile-runs-on": "fail"}, HERE, "Modelfile", CLOSE, "model.gguf")
def nothing_stops_the_turn(r):
    r.gguf["tokenizer.ggml.eos_token_id"] = r.id(EOS)
    r.files["Modelfile"] = modelfile(stops=(EOS,))


@cases.fault({"modelfile-runs-on": "fail"}, HERE, "since Ollama 0.30", "eot token id")
def its_stop_string_is_a_special_token(r):
    r.gguf["tokenizer.ggml.eos_token_id"] = r.id(EOS)
    r.files["Modelfile"] = modelfile()


@cases.healthy()
def its_stop_makes_up_for_the_eos(r):
    its_stop_string_is_a_special_token(r)
    r.flag(CLOSE, special=False)
    r.gguf["tokenizer.ggml.token_type"][r.id(CLOSE)] = USER_DEFINED


@cases.healthy()
def llama_cpp_knows_the_turns_end_by_name(r):
    its_stop_string_is_a_special_token(r)
    r.rename(CLOSE, "<|im_end|>")
    r.files["Modelfile"] = r.files["Modelfile"].replace(CLOSE, "<|im_end|>")


@cases.fault(REFUSED, HERE, "PARAMETER repetition_penalty", "write repeat_penalty")
def has_a_parameter_of_transformers(r):
    r.files["Modelfile"] = modelfile(more="PARAMETER repetition_penalty 1.1")


@cases.fault(REFUSED, HERE, "PARAMETER temperature", "takes a number")
def has_a_comment_after_a_number(r):
    r.files["Modelfile"] = modelfile(more="PARAMETER temperature 0.7 # calm")


@cases.fault(REFUSED, HERE, "Modelfile:2", "this range has no {{ end }}")
def never_ends_its_range(r):
    r.files["Modelfile"] = modelfile(MESSAGES.replace("{{ end }}", ""))


@cases.fault(REFUSED, HERE, "Modelfile:3", "not an instruction")
def lacks_its_quotes(r):
    r.files["Modelfile"] = modelfile().replace('"""', "")


@cases.fault(REFUSED, HERE, "Modelfile:6", "never closed")
def has_a_comment_after_a_quote(r):
    r.files["Modelfile"] = modelfile().rstrip() + " # the end"


@cases.fault(REFUSED, HERE, "Modelfile:2", "Jinja")
def holds_jinja(r):
    r.files["Modelfile"] = modelfile(r.tokenizer_config["chat_template"])


@cases.fault(REFUSED, HERE, "PARAMETER STOP", "no such parameter")
def shouts_its_stop(r):
    r.files["Modelfile"] = modelfile().replace("stop", "STOP")


@cases.fault(REFUSED, HERE, "no FROM")
def is_empty(r):
    r.files["Modelfile"] = ""


@cases.fault(REFUSED, HERE, "params", '{"stop": ["..."]}')
def params_are_not_json(r):
    r.files["params"] = "stop: x"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("modelfile"))


@cases.each()
def test_case(case, run):
    case.verify(run)


def test_nothing_to_compare_is_no_pass_and_a_change_ends_the_cached_result(tmp_path):
    gguf, statuses = byte_level().write(tmp_path / "m")["gguf"], []
    for text in (None, "FROM model.gguf", modelfile(), modelfile(stops=("\n",))):
        if text:
            (tmp_path / "m/Modelfile").write_text(text)
        statuses.append(check(tmp_path, gguf, *cases.arguments).cell()["status"])
    assert statuses == ["inapplicable", "skipped", "pass", "fail"]
