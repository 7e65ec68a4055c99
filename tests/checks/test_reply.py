"""Replies through the real llama-server. Each case changes one thing in a release whose messages all come back."""

from unittest import mock

import pytest

import engines
from agent import JSON_CALL, agent, template
from misbehaving import KINDS
from planting import Cases
from releases import CLOSE, CONTROL, EOS, OPEN, TEMPLATE
from running import check, write_models
from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.backends.registry import kinds
from tokparity.checks.reply.exchanges import completion_for
from tokparity.core.errors import UnavailableError
from tokparity.inputs import replies

pytestmark = pytest.mark.slow

cases = Cases("--backend=all", "-k", "reply.")
TAGGED_CALL = (
    "<call><function={{ c.function.name }}>{% for k, v in c.function.arguments.items() %}"
    "<arg={{ k }}>{{ v if v is string else v | tojson }}</arg>{% endfor %}</function></call>"
)
# llama-server has a parser of its own for this syntax, which must see the marker around each string.
QUOTE = '<|"|>'
QUOTED_CALL = "{{ '<|tool_call>call:' }}{{ c.function.name }}{{ value(c.function.arguments) }}<tool_call|>"
VALUE = (
    "{% macro value(v) %}{% if v is string %}" + QUOTE + "{{ v }}" + QUOTE + "{% elif v is mapping %}{{ '{' }}"
    "{% for k, item in v.items() %}{{ k }}:{{ value(item) }}{{ '' if loop.last else ',' }}{% endfor %}{{ '}' }}"
    "{% elif v is iterable %}[{% for item in v %}{{ value(item) }}{{ '' if loop.last else ',' }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)


def use(r, **changes):
    r.use_template(template(**{"call": JSON_CALL} | changes))


def caller():
    use(release := agent())
    release.entry["backends"] = ["llama-server"]
    return release


def with_quoted_calls():
    release = caller()
    for token in (QUOTE, "<|tool_call>", "<tool_call|>"):
        release.append(token, special=False)
    source = template(call=QUOTED_CALL, thought="", header=OPEN + "{{ m.role | replace('assistant', 'model') }}\n")
    release.use_template(VALUE + source.replace(OPEN + "assistant", OPEN + "model"))
    release.rename(OPEN, "<|turn>")
    return release


def retype(r, token):
    r.gguf["tokenizer.ggml.token_type"][r.id(token)] = CONTROL


def fault(alarms, where, *says, base=caller, **options):
    return cases.fault(alarms, where if " " in where else f"llama-server {where}", *says, base=base, **options)


@cases.healthy(caller)
def json_calls(r):
    pass


@cases.healthy(caller)
def tagged_calls_after_an_opened_thought(r):
    use(r, call=TAGGED_CALL, prompt="<think>")


@cases.healthy(with_quoted_calls)
def quoted_calls(r):
    pass


@cases.healthy(caller)
def special_tags_that_the_server_keeps(r):
    for token in ("<think>", "</think>", "<call>", "</call>"):
        retype(r, token)


@fault(
    {"call-not-parsed": "fail"},
    "reply.call",
    "token_type",
    "USER_DEFINED",
    base=with_quoted_calls,
    proved=True,
    blame="conversion",
)
def hidden_quote(r):
    retype(r, QUOTE)


@fault({"call-not-parsed": "fail"}, "reply.call", "as plain text", "never writes tool_calls")
def calls_are_taught_and_not_written(r):
    lesson = 'Call with <call>{"name": <name>, "arguments": <arguments>}</call>'
    use(r, calls="[]", tools="{% if tools %}{{ tools | tojson }}" + lesson + "{% endif %}")


@fault(
    {"call-not-parsed": "fail", "thought-not-parsed": "fail"},
    "reply.call",
    "is not the template of",
    proved=True,
    blame="conversion",
)
def stale_template(r):
    r.gguf["tokenizer.chat_template"] = TEMPLATE


@fault({"call-altered": "fail"}, "reply.arguments", "the arguments of a call", "see chat.content")
def arguments_are_escaped(r):
    use(r, call=TAGGED_CALL.replace("v if", "v | replace('&', '&amp;') if"))


@fault({"thought-not-parsed": "fail"}, "reply.thought", "reasoning comes back as content", blame="engine")
def thoughts_are_only_stripped(r):
    use(r, thought="", text="{{ (m.content or '').split('</think>')[-1] }}", prompt="<think>")


@fault({"content-altered": "fail"}, "reply.plain", 'leaves "<|picture|>" in', blame="engine")
def turns_are_signed(r):
    use(r, end="<|picture|>" + CLOSE)


@fault({"request-refused": "fail"}, "reply.call", "a chat with tools", "replace with count", blame="engine")
def tools_need_what_the_server_lacks(r):
    use(r, tools="{% if tools %}{{ (tools | tojson).replace('[', '[ ', 1) }}{% endif %}")


@fault({"reply-runs-on": "fail"}, "reply.plain", "eos_token_id", blame="conversion")
def endless(r):
    r.gguf["tokenizer.ggml.eos_token_id"] = r.id(EOS)


@fault({"reply-cut-short": "fail"}, "reply.thought", "eom_token_id", blame="conversion")
def stops_after_the_thought(r):
    r.gguf["tokenizer.ggml.eom_token_id"] = r.id("</think>")


@fault(
    {"finish-reason-wrong": "warn"},
    "careless reply.call",
    "when it streams",
    '"stop" in place of "tool_calls"',
    blame="engine",
)
def stream_ends_as_a_plain_reply(r):
    r.entry["backends"] = ["careless"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    engines.require("llama-server")
    with mock.patch.dict(kinds(), careless=KINDS["careless"]):
        return cases.run(tmp_path_factory.mktemp("replies"))


@cases.each()
def test_case(case, run):
    case.verify(run)


@pytest.mark.parametrize("model", ["json_calls", "tagged_calls_after_an_opened_thought"])
def test_every_reply_of_a_healthy_model_ran(run, model):
    statuses = {cell["check"]: cell["status"] for cell in run.cells(model, "llama-server")}
    assert statuses.pop("reply.cuts") == "inapplicable"  # its own loop decides where the stream is cut
    assert list(statuses.values()) == ["pass"] * len(replies.REPLIES)


def test_a_call_that_the_grammar_overrules_did_not_run(run):
    cell = run.cell("turns_are_signed", "llama-server", "reply.call")
    assert cell["status"] == "skipped"
    assert 'did not let the test model write "<|picture|>' in cell["reason"]


@pytest.mark.parametrize("failing_step", ["edited", "answer"])
def test_an_experiment_that_cannot_run_blames_no_engine(run, tmp_path, monkeypatch, failing_step):
    """A server is started once to load the edited copy, and once more to answer from its test model."""
    error = EngineError("raised", "the server did not start", "StartError")
    load_copy = Backend.edited

    def failing_copy(backend, edits):
        if failing_step == "edited":
            raise LoadError(backend, error)
        copy = load_copy(backend, edits)
        copy.answer = mock.Mock(side_effect=error)
        return copy

    monkeypatch.setattr(Backend, "edited", failing_copy)
    hidden_quote(release := with_quoted_calls())
    write_models(tmp_path, [release.write(tmp_path / "model")])
    findings = check(tmp_path, "--backend=all", "-k", "reply.call", "--no-cache").findings("model", "llama-server")
    assert "call-not-parsed" in [finding["code"] for finding in findings]
    for finding in findings:
        assert (finding["blame"], finding["proof"]) == ("unknown", "could not try")
        assert "experiment on an edited copy of the files could not run" in finding["cause"]
    assert run.findings("hidden_quote", "llama-server", "reply.call")[0]["blame"] == "conversion"


def test_only_the_hidden_marker_is_retyped(run):
    (edit,) = run.findings("hidden_quote", "llama-server", "reply.call")[0]["edits"]
    assert (edit["key"], edit["value"]) == (["tokenizer.ggml.token_type", with_quoted_calls().id(QUOTE)], 4)


EMPTY_THOUGHT = "{% if not enable_thinking %}<|spare|0|><|spare|1|>{% endif %}"
BEFORE_A_CALL = "{% if m.reasoning and m.tool_calls %}<|spare|0|>{{ m.reasoning }}<|spare|1|>{% endif %}"


@pytest.mark.parametrize(
    ("changes", "message", "expected"),
    [
        ({}, replies.THINKING, "<think>{thought}</think>{content}"),
        (
            {"prompt": "<think>{{ '\\n' }}", "thought": "{{ '' if '</think>' }}"},
            replies.PLAIN,
            "{thought}\n</think>{content}",
        ),
        ({"prompt": "<think></think>"}, replies.PLAIN, "{content}"),
        ({"prompt": EMPTY_THOUGHT, "thought": BEFORE_A_CALL}, replies.PLAIN, "{content}"),
        (
            {"prompt": EMPTY_THOUGHT, "thought": BEFORE_A_CALL},
            replies.THINKING,
            "<|spare|0|>{thought}<|spare|1|>{content}",
        ),
    ],
)
def test_a_reply_goes_on_from_its_prompt(open_model, changes, message, expected):
    use(release := caller(), **changes)
    text = expected.format(thought=replies.THINKING.reasoning, content=message.content)
    assert completion_for(open_model(release), message).text == text + CLOSE


def test_an_argument_may_be_named_like_the_stop_token(open_model):
    release = caller()
    release.rename(CLOSE, "<|end_of_text|>")
    assert completion_for(open_model(release), replies.ARGUMENTS).text.endswith("</call><|end_of_text|>")


def test_a_call_after_the_turn_is_not_blamed_on_the_stop_token(open_model):
    use(release := caller(), call=CLOSE + JSON_CALL)
    with pytest.raises(UnavailableError, match="ends the turn before"):
        completion_for(open_model(release), replies.CALL)
