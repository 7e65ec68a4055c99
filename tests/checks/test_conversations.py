"""Each case breaks one piece of a template that takes everything."""

import json
import shlex

import pytest

from advice import harm_of_advice
from agent import PIECES, agent, template
from planting import Cases
from releases import CLOSE, OPEN, SPARE, TEMPLATE, byte_level
from running import check, tokparity, write_models

pytestmark = pytest.mark.slow

cases = Cases("--backend=gguf", "--profile=quick", "-k", "(chat. and not chat.portable) or eos.generation")
TEXT = PIECES["text"]
REFUSAL = "{{ raise_exception('Not here') }}"
MASK = ("{% generation %}", "{% endgeneration %}")


def case(alarms, check_id, *says, training=False, blame="model", **changes):
    """Registers the function's name, with these pieces of the template changed."""

    def register(more):
        def change(r):
            r.use_template(template(**changes))
            r.entry |= {"use": ["chat", "training"]} if training else {}
            more(r)

        change.__name__ = more.__name__
        where = check_id if " " in check_id else f"files {check_id}"
        return cases.fault(alarms, where, *says, base=agent, blame=blame)(change)

    return register


def broken(name, *arguments, **changes):
    def nothing_more(r):
        pass

    nothing_more.__name__ = name
    case(*arguments, **changes)(nothing_more)


def when(test, then, otherwise=""):
    return f"{{% if {test} %}}{then}{{% else %}}{otherwise}{{% endif %}}"


def for_role(role, then):
    return when(f"m.role == '{role}'", then, TEXT)


CRASH, DROP, ALTER = "template-crashes", "part-dropped", "part-altered"
ARGUMENTS = "c.function.arguments"

broken("takes_everything", {}, "")
broken("refuses_politely", {}, "", header=when("m.role in ['developer', 'tool']", REFUSAL) + PIECES["header"])
broken("masks_each_reply", {}, "", training=True, mask=MASK)
broken(
    "crash_with_tools",
    {CRASH: "fail"},
    "chat.renders",
    "line 1,",
    "'missing'",
    tools=when("tools", "{{ missing.name }}"),
)
broken("crash_on_null", {CRASH: "warn"}, "chat.renders", "null", "line 4,", text=TEXT.replace(" or []", ""))
broken("crash_on_a_mapping", {CRASH: "fail"}, "chat.renders", "mapping", arguments=f"{{{{ '' + {ARGUMENTS} }}}}")
broken(
    "crash_on_text_arguments",
    {CRASH: "note"},
    "chat.renders",
    "JSON text",
    arguments=f"{{{{ dict({ARGUMENTS}.items()) | tojson }}}}",
)
broken(
    "crash_with_no_name",
    {CRASH: "warn"},
    "chat.renders",
    "no name",
    text=for_role("tool", "{{ m.name + ': ' }}" + TEXT),
)
broken(
    "crash_under_a_switch",
    {CRASH: "fail"},
    "chat.renders",
    "enable_thinking=false",
    prompt=when("enable_thinking is false", "{{ a.b }}"),
)
broken(
    "needs_tools", {CRASH: "warn"}, "chat.renders", "no tools", tools="{% for t in tools %}{{ t | tojson }}{% endfor %}"
)
broken("calls_dropped", {DROP: "fail"}, "chat.content", "the tool call never", calls="[]")
broken("second_call_dropped", {DROP: "warn"}, "chat.content", "parallel", calls="(m.tool_calls or [])[:1]")
broken(
    "system_dropped",
    {DROP: "fail"},
    "chat.content",
    "a system prompt",
    messages="messages if m.role != 'system' or m != messages[0]",
)
broken(
    "later_system_dropped",
    {DROP: "warn"},
    "chat.content",
    "later",
    messages="messages if m.role != 'system' or m == messages[0]",
)
broken("developer_dropped", {DROP: "note"}, "chat.content", "developer", messages="messages if m.role != 'developer'")
broken(
    "takes_only_parts",
    {DROP: "note"},
    "chat.content",
    "as a string",
    text=TEXT.replace("m.content is string", "false").replace(
        "p in m.content or []", "p in m.content or [] if p is mapping"
    ),
)
broken("arguments_printed", {ALTER: "fail"}, "chat.content", "Python", arguments=f"{{{{ {ARGUMENTS} }}}}")
broken(
    "arguments_quoted_twice",
    {ALTER: "note"},
    "chat.content",
    "second layer",
    arguments=f"{{{{ {ARGUMENTS} | tojson }}}}",
)
broken(
    "result_quoted",
    {ALTER: "warn"},
    "chat.content",
    "second layer",
    text=for_role("tool", when("m.content is string", "{{ m.content | tojson }}", TEXT)),
)
broken(
    "question_escaped",
    {ALTER: "fail"},
    "chat.content",
    "HTML",
    text=for_role("user", TEXT.replace("{{ m.content }}", "{{ m.content | e }}")),
)
broken(
    "arguments_in_ascii",
    {ALTER: "warn"},
    "chat.content",
    "ASCII",
    arguments=PIECES["arguments"].replace("tojson", "tojson(ensure_ascii=true)"),
)
broken(
    "none_printed",
    {"template-prints-python": "warn"},
    "chat.content",
    '"None"',
    text=when("m.content is none", "{{ m.content }}", TEXT),
)
broken("system_twice", {"part-repeated": "fail"}, "chat.content", "system message", text=for_role("system", TEXT * 2))
broken(
    "results_swapped",
    {"part-out-of-order": "warn"},
    "chat.content",
    "result",
    messages="(messages[:-2] + messages[-2:][::-1] "
    "if messages[1:] and messages[-2].role == 'tool' == messages[-1].role "
    "else messages)",
)
broken(
    "system_left_open",
    {"turn-left-open": "fail"},
    "chat.closing",
    "the system turn",
    CLOSE,
    end=when("m.role != 'system'", CLOSE),
)
broken(
    "thought_left_open",
    {"thought-left-open": "fail"},
    "chat.closing",
    "</think>",
    thought=when("m.reasoning_content", "<think>{{ m.reasoning_content }}" + when("loop.last", "</think>")),
)
broken(
    "history_loses_the_switch",
    {"history-rewritten": "note"},
    "chat.history",
    "enable_thinking=false",
    prompt=when("enable_thinking is false", "<think></think>"),
)
broken(
    "date_in_the_prompt",
    {"prompt-depends-on-clock": "note"},
    "chat.history",
    "strftime_now",
    tools="{{ strftime_now('%Y') }}" + PIECES["tools"],
)
broken(
    "thought_cut_in_training",
    {"last-thought-dropped": "warn"},
    "chat.training",
    training=True,
    thought="",
    text=TEXT.replace("{{ m.content }}", "{{ m.content.split('</think>')[-1] }}"),
)
broken(
    "mask_with_the_result",
    {"mask-too-long": "fail"},
    "chat.training",
    "the tool's result",
    training=True,
    mask=MASK,
    text=for_role("tool", TEXT.join(MASK)),
)


@case({"mask-too-short": "fail"}, "chat.training", CLOSE, training=True)
def mask_without_the_end(r):
    r.use_template(template(mask=MASK).replace(CLOSE + MASK[1], MASK[1] + CLOSE))


@case({"history-splits-otherwise": "warn"}, "chat.history", "before a space")
def prompt_ends_with_a_space(r):
    r.use_template(template().replace("{{ '\\n' }}", ": "))
    r.tokenizer["model"]["vocab"]["ĠA"] = r.tokenizer["model"]["vocab"].pop("Ġwater")
    r.tokenizer["model"]["merges"] = [
        ["Ġ", "A"],
        *(pair for pair in r.tokenizer["model"]["merges"] if "".join(pair) != "Ġwater"),
    ]
    r.gguf = None


@case({"thought-tags-split": "warn"}, "chat.markers", "<think>")
def thought_tags_are_plain_text(r):
    r.rename("think>", "other>")
    r.use_template(template())


@case({"reply-markers-special": "note"}, "chat.markers", "<call>")
def call_markers_are_special(r):
    r.flag("<call>", special=True)


@case(
    {"terminator-ignored": "fail"},
    "gguf eos.generation",
    "tool calls never end",
    SPARE,
    end=when("m.tool_calls", SPARE, CLOSE),
    blame="conversion",
)
def end_of_a_call_is_no_stop(r):
    pass


@case({"terminator-ignored": "fail"}, "gguf eos.generation", "tool calls never end", SPARE, blame="conversion")
def handing_over_is_no_stop(r):
    """No marker closes a turn here, and the model stops at the one that opens the next."""
    header = (
        "{{ {'tool': '"
        + SPARE
        + "', 'assistant': '"
        + OPEN
        + "'}.get(m.role, '"
        + CLOSE
        + "') }}{{ m.role }}{{ '\\n' }}"
    )
    r.use_template(template(end="", header=header, tools="{% if tools %}{{ tools | tojson }}{% endif %}"))


@case({"reply-runs-on": "fail"}, "gguf eos.generation", SPARE, blame="conversion")
def turn_end_after_the_end_of_each_message(r):
    r.use_template(template(mask=("", SPARE), thought=PIECES["thought"].replace("</think>", "</think>" + CLOSE)))
    r.tokenizer_config["eos_token"], r.gguf["tokenizer.ggml.eos_token_id"] = "<|end|doc|>", 601
    r.config["eos_token_id"] = r.generation_config["eos_token_id"] = 601


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("conversations"))


@cases.each()
def test_case(case, run):
    case.verify(run)


def test_a_template_is_never_edited(run):
    assert [finding["code"] for finding in run.findings() if finding.get("chat") and finding["edits"]] == []


def test_a_template_that_takes_everything_draws_not_even_a_note(run):
    assert run.findings("takes_everything") == []
    assert all(cell["inputs"] > 30 for cell in run.cells("takes_everything", "files", "chat.content"))


@pytest.mark.parametrize(
    ("model", "feature", "support"),
    [
        ("takes_everything", "parallel calls", "works"),
        ("takes_everything", "pictures", "works"),
        ("takes_everything", "prefix-preserving", "works"),
        ("takes_everything", "assistant mask", "not offered"),
        ("takes_everything", "thinking switch", "not offered"),
        ("refuses_politely", "tools", "refused"),
        ("developer_dropped", "developer role", "silently wrong"),
        ("second_call_dropped", "parallel calls", "silently wrong"),
        ("history_loses_the_switch", "thinking switch", "works"),
        ("masks_each_reply", "assistant mask", "works"),
        ("mask_without_the_end", "assistant mask", "silently wrong"),
    ],
)
def test_the_table_of_features(run, model, feature, support):
    assert run.report["models"][model]["features"][feature] == support


def test_a_template_that_knows_nothing_of_tools_is_not_blamed(tmp_path):
    folder = byte_level().write(tmp_path / "m")["hf"]
    run = check(tmp_path, folder, "-k", "files and chat.")
    assert (run.alarms(), run.report["models"]["m"]["features"]["tools"]) == ({}, "not offered")
    assert "parallel calls" in (tmp_path / "reports/index.html").read_text()
    write_models(tmp_path, [{"name": "m", "hf": folder, "backends": ["tokenizers"]}])
    assert "not offered" in tokparity("inspect", "m", "--models", tmp_path / "models.yaml").out


def test_hypothesis_finds_and_shrinks_what_no_fixed_example_has(tmp_path):
    questions = "messages[: messages.index(m)] | selectattr('role', 'eq', 'user') | list | length"
    third_answer = f"messages if m.role != 'assistant' or m.tool_calls or {questions} != 3"
    write_models(tmp_path, [agent(messages=third_answer).write(tmp_path / "m")])
    findings = check(tmp_path, "-k", "chat.content", "--profile=deep", "--seed=1").findings()
    assert {finding["code"] for finding in findings} == {DROP}
    assert min(len(finding["chat"]["messages"]) for finding in findings) <= 7


def test_a_finding_is_shown_again_by_its_command(tmp_path):
    write_models(tmp_path, [agent(calls="[]").write(tmp_path / "m") | {"backends": ["gguf"]}])
    (finding,) = check(tmp_path, "-k", "chat.content").findings()
    shown = tokparity(*shlex.split(finding["reproduce"])[1:], cwd=tmp_path)
    assert [message["role"] for message in finding["chat"]["messages"]] == ["user", "assistant", "tool"]
    assert (shown.code, f"assistant↵\n{CLOSE}" in shown.out, ".cpp  the same" in shown.out) == (0, True, True)


def test_render_marks_what_differs(tmp_path):
    release = byte_level()
    release.gguf["tokenizer.chat_template"] = TEMPLATE.replace("{{ message.content }}", "Say {{ message.content }}")
    models = write_models(tmp_path, [release.write(tmp_path / "m") | {"backends": ["gguf"]}])
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": "water\x1b[31m"}]), "utf-8-sig")
    run = tokparity("render", "m", tmp_path / "chat.json", "--models", models)
    assert (run.code, "{+Say +}" in run.out, ".cpp  differs" in run.out, "\x1b" in run.out) == (1, True, True, False)
    for chat, message in {"[]": "CHAT: messages:", "{": "not valid JSON", '[{"role": 1}]': "messages.0.role"}.items():
        assert message in tokparity("render", "m", chat, "--models", models).err


def test_own_chats_are_named_by_line(tmp_path):
    refusing = when("m.role == 'developer'", REFUSAL) + PIECES["header"]
    release = agent(text="{{ m.content if m.content is string }}", header=refusing)
    plain = [{"role": "user", "content": "How deep is the Danube?"}, {"role": "assistant", "content": "Yes"}]
    parts = [{"role": "user", "content": [{"type": "text", "text": "How wide is the Rhine?"}]}]
    lines = [
        {"messages": plain, "id": 7},
        {"messages": parts},
        {"messages": [{"role": "developer", "content": "x"}, *plain]},
        parts,
    ]
    (tmp_path / "own.jsonl").write_text("\r\n".join(map(json.dumps, lines)), "utf-8-sig")
    arguments = (release.write(tmp_path / "m")["hf"], "-k", "files and chat.")
    assert check(tmp_path, *arguments).code == 0
    run = check(tmp_path, *arguments, "--chats", "own.jsonl")
    failures = {item["code"]: item["summary"].partition(":")[0] for item in run.findings() if item["status"] == "fail"}
    assert failures == {DROP: "own.jsonl, lines 2, 4", "own-chat-refused": "own.jsonl, line 3"}
    (tmp_path / "own.jsonl").write_text(json.dumps(lines[0]) + '\n{"conversations": []}')
    assert (
        "own.jsonl:2: messages: List should have at least 1" in check(tmp_path, *arguments, "--chats", "own.jsonl").err
    )


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
