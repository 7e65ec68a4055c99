"""Templates in engines that are not Python's Jinja: chat.portable, chat.rendering, and the columns that serve them."""

import contextlib
import json
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

import agent
import engines
from planting import Cases
from releases import SPARE, TEMPLATE, byte_level, sentence_piece, with_words
from running import survivors, tokparity, write_models
from tokparity.backends.kinds import minijinja
from tokparity.checks.chat_template.comparison import compare_as_served
from tokparity.checks.chat_template.rendering import explain_differences, sample_chats
from tokparity.facts.renderers import EnginePrompt, Renderer

pytestmark = pytest.mark.slow

JS, SERVER = "huggingface-js", "llama-server"
NAMED = ("--backend", "minijinja", "--backend", JS)
CHECKS = ("-k", "chat.portable or chat.rendering or chat.ids")
portable = Cases("--backend", "files", "-k", "chat.portable")
in_js = Cases(*NAMED, *CHECKS)
in_server = Cases("--backend", SERVER, *CHECKS)
tokenized_in_js = Cases(*NAMED, "--profile", "quick", "-k", "parity.text or roundtrip")
tokenized_in_server = Cases("--backend", SERVER, "--profile", "quick", "-k", "parity.text")

CONTENT = "{{ message.content }}"
MASKED = TEMPLATE.replace(CONTENT, "{% generation %}" + CONTENT + "{% endgeneration %}")
COUNTS_TOOLS = "{% if tools is iterable and tools | length %}Tools{% endif %}"
WARNS, FAILS = {"template-not-portable": "warn"}, {"template-not-portable": "fail"}
DIFFERS = {"template-renders-otherwise": "fail"}


def printing(content):
    return TEMPLATE.replace(CONTENT, content)


def opening_with(text):
    return TEMPLATE.replace("{{ bos_token }}", "{{ bos_token }}" + text)


@in_server.healthy(base=agent.agent)
def every_form_in_a_server(r):
    pass


@in_js.healthy(base=agent.agent)
def every_form_and_the_clock(r):
    r.use_template(agent.template(prompt="{{ strftime_now('%d %B %Y, %H:%M') }}"))


@portable.healthy()
def methods_that_all_have(r):
    r.use_template(printing("{{ (message.get('content') | trim).split('§')[0] }}"))


@portable.healthy()
def raises_only_if_absent_tools_are_none(r):
    r.use_template(opening_with(COUNTS_TOOLS))


@portable.fault(WARNS, "files chat.portable", "line 2, uses the method removeprefix", "tokenizer_config.json")
def method_of_a_python_string(r):
    r.use_template(printing("{{ message.content.removeprefix(' ') }}"))


@portable.fault(WARNS, "files chat.portable", "the method copy", "a chat with tools")
def method_of_a_python_dict_for_tools(r):
    r.use_template(opening_with("{% for tool in tools or [] %}{{ tool.copy().type }}{% endfor %}"))


@portable.fault(
    WARNS,
    "files chat.portable",
    "tokenizer.chat_template, line 2, has {% generation %}",
    blame="conversion",
)
def mask_in_the_served_copy(r):
    r.use_template(MASKED)


@portable.fault({"template-not-portable": "note"}, "files chat.portable", "{% generation %}")
def mask_in_the_folder_alone(r):
    r.tokenizer_config["chat_template"] = MASKED


@portable.fault(WARNS, "files chat.portable", "the method removeprefix")
def python_method_behind_a_mask(r):
    r.gguf = {}
    r.tokenizer_config["chat_template"] = MASKED.replace(CONTENT, "{{ message.content.removeprefix(' ') }}")


@in_js.fault(
    DIFFERS, f"{JS} chat.rendering", "line 2, uses the method lstrip", 'and in Python "  Sum these', blame="engine"
)
def argument_that_is_ignored(r):
    r.use_template(printing("{{ message.content.lstrip('\\n') }}"))


@in_js.fault(FAILS, "minijinja chat.rendering", 'none is iterable gives "true"', "length of value of type none")
def none_taken_for_a_list(r):
    r.use_template(opening_with(COUNTS_TOOLS))


@in_js.fault(FAILS, f"{JS} chat.rendering", "line 2: huggingface.js says: Cannot unpack")
def error_that_names_no_line(r):
    r.use_template(printing("{% for a, b in [(1, 2)] %}{% endfor %}" + CONTENT))


@in_server.fault(
    {"server-converts-chat": "note"}, f"{SERVER} chat.rendering", "today's date as date_string", blame="engine"
)
def date_from_the_server(r):
    r.use_template(opening_with("{{ date_string | default('26 Jul 2024') }} {{ strftime_now('%Y-%m-%d %H:%M') }}"))


@in_server.fault({"chat-bos-missing": "fail"}, f"{SERVER} chat.ids", "does not write")
def no_bos_beside_a_date(r):
    r.use_template(TEMPLATE.replace("{{ bos_token }}", "{{ strftime_now('%Y') }}"))


@in_server.fault(
    FAILS, f"{SERVER} chat.rendering", "line 1, uses the method zfill", "a chat with tools", blame="conversion"
)
def method_that_the_server_lacks(r):
    r.use_template(opening_with("{% if tools %}{{ tools[0].type.zfill(9) }}{% endif %}"))


@in_server.fault(
    {"load-refused-for-template": "fail"}, f"{SERVER} chat.rendering", "line 2, is", "is escaped", blame="conversion"
)
def syntax_that_the_server_lacks(r):
    r.use_template(printing("{% if message is escaped %}{% endif %}" + CONTENT))


@in_server.fault(
    {"server-converts-chat": "fail"}, f"{SERVER} chat.rendering", "leaves pad_token undefined", blame="engine"
)
def token_that_the_server_does_not_pass(r):
    r.tokenizer_config["pad_token"], r.gguf["tokenizer.ggml.padding_token_id"] = SPARE, r.id(SPARE)
    r.use_template(opening_with("{{ pad_token }}"))


@in_js.fault(DIFFERS, f"{JS} chat.rendering", "CRLF")
def line_ends_of_windows(r):
    r.use_template(TEMPLATE.replace("\n", "\r\n"))


@tokenized_in_js.fault({"digits-only-ascii": "fail"}, f"{JS} parity.text", "is a Digits step", blame="engine")
def digits_step(r):
    pass


@tokenized_in_js.fault(
    {"decoding-drops-feff": "warn"}, f"{JS} roundtrip.text", "U+FEFF", base=sentence_piece, blame="engine"
)
def byte_tokens(r):
    pass


@tokenized_in_server.fault(
    {"token-retyped-by-name": "warn"}, f"{SERVER} parity.text", "</s>", base=partial(with_words, "</s>"), blame="engine"
)
def tag_that_the_server_knows(r):
    pass


@pytest.mark.parametrize(
    ("cases", "engine"),
    [(portable, "minijinja"), (in_js, JS), (in_server, SERVER), (tokenized_in_js, JS), (tokenized_in_server, SERVER)],
    ids=["portable", "js", "server", "js-ids", "server-ids"],
)
def test_planted(cases, engine, tmp_path):
    engines.require(engine)
    run = cases.run(tmp_path)
    for case in cases:
        case.verify(run)
        assert case.alarms or "skipped" not in {cell["status"] for cell in run.cells(case.name)}
    if cases is in_js:
        finding = next(case for case in cases if case.change is argument_that_is_ignored).finding(run)
        assert [message["role"] for message in finding["chat"]["messages"]] == ["user"]
        assert finding["examples"][0]["actual"].startswith("Sum these")
        assert finding["reproduce"].endswith(f"--backend {JS}")


def test_an_engine_that_does_not_run_the_template(open_model):
    model = open_model(byte_level())
    bare = Renderer("bare", model.release.templates, lambda _, chat: EnginePrompt(chat["messages"][-1]["content"]))
    compare = partial(compare_as_served, model, bare)
    (fault,) = explain_differences(bare, list(filter(None, map(compare, sample_chats(model)))), compare)
    assert (fault.grade, fault.values()["case"]) == ("fail", "ignored")


def test_commands_take_columns_that_do_not_tokenize(tmp_path):
    engines.require(JS)
    argument_that_is_ignored(release := byte_level())
    folder = release.write(tmp_path / "m")["hf"]
    shown = tokparity("render", folder, json.dumps([{"role": "user", "content": " Hello"}]), *NAMED)
    assert shown.code == 1
    assert "minijinja  the same prompt" in shown.out
    assert "user\\n[- -]Hello<|close|>\\n<|open|>assistant" in shown.out
    compared = tokparity("diff", folder, "Hello", *NAMED)
    assert (compared.code, "minijinja: it offers no way to tokenize" in compared.out) == (0, True)
    assert tokparity("inspect", folder, *NAMED).code == 0


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (f"{{% include {__file__!r} %}}", "template not found"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
    ],
    ids=["file", "loop"],
)
def test_minijinja_reads_no_file_and_ends(source, problem):
    with pytest.raises(minijinja.MiniJinjaError, match=problem):
        minijinja.rendered(source, {})


def test_node_ends_when_tokparity_is_killed(tmp_path):
    """Node is in a loop that only its Jinja enters, so it does not see its input close."""
    engines.require(JS)
    loop = "{% for a in range(9999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    in_js_alone = "{% if not ' a'.lstrip('b').startswith(' ') %}" + loop + "{% endif %}"
    (release := byte_level()).use_template(opening_with(in_js_alone))
    write_models(tmp_path, [release.write(tmp_path / "m")])
    command = [sys.executable, "-m", "tokparity", "check", "--backend", JS, "-k", "chat.rendering"]
    process, busy = psutil.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), []
    while not busy and process.poll() is None:
        time.sleep(0.1)
        with contextlib.suppress(psutil.NoSuchProcess):
            nodes = (one for one in process.children(recursive=True) if one.name().startswith(("node", "MainThread")))
            busy = [one for one in nodes if one.cpu_times().user > 0.5]
    process.kill()
    process.wait()
    assert busy
    assert survivors(busy) == []
