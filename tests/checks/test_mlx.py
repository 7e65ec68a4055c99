"""mlx-lm's loop, stop set and parsers. Each release whose replies are parsed starts a server, so those are few."""

import json

import pytest

import engines
from agent import template
from planting import Cases
from releases import CLOSE, EOS, TEMPLATE, byte_level
from running import descendants
from tokparity.backends.probe import Probe, ReplyScript

pytestmark = pytest.mark.slow

CASES = Cases(
    "--backend", "mlx", "--profile", "quick",
    "-k", "mlx and (eos. or chat. or loading. or parity.text and as_it_is or reply. and (as_it_is or unnamed))",
)  # fmt: skip
# mlx-lm chooses a parser by text in the template: for JSON, "<tool_call>" and "tool_call.name".
KNOWN = "{# tool_call.name #}"


def with_tools():
    release = byte_level()
    for token in ("<think>", "</think>", "<tool_call>", "</tool_call>"):
        release.append(token, special=False)
    source = template(arguments="{{ c.function.arguments | tojson }}}")
    source = source.replace(
        "<call>{{ c.function.name }} ", '<tool_call>{"name": "{{ c.function.name }}", "arguments": '
    )
    release.use_template(source.replace("</call>", "</tool_call>") + KNOWN)
    release.gguf = {}
    return release


@CASES.healthy(with_tools)
def as_it_is(r):
    pass


@CASES.fault(
    {"call-not-parsed": "fail"}, "mlx reply.call", "as plain text", 'set tool_parser_type to "json_tools"',
    base=with_tools, proved=True, blame="engine",
)  # fmt: skip
def parser_unnamed(r):
    r.tokenizer_config["chat_template"] = r.tokenizer_config["chat_template"].removesuffix(KNOWN)


@CASES.healthy()
def stop_in_the_tokenizer_alone(r):
    """transformers runs on here."""
    r.generation_config["eos_token_id"] = r.id(EOS)


@CASES.fault({"reply-runs-on": "fail"}, "mlx eos.generation", "never end in mlx-lm", CLOSE, proved=True)
def stop_in_no_file(r):
    r.generation_config["eos_token_id"], r.tokenizer_config["eos_token"] = r.id(EOS), EOS


@CASES.fault({"reply-runs-on": "fail"}, "mlx eos.generation", "never end in mlx-lm", CLOSE)
def stop_in_text_config_alone(r):
    del r.files["generation_config.json"]
    r.config["text_config"], r.tokenizer_config["eos_token"] = {"eos_token_id": r.config.pop("eos_token_id")}, EOS


@CASES.fault(
    {"server-converts-chat": "fail"}, "mlx chat.rendering", "content as one string", "loses text", blame="engine"
)
def takes_only_parts(r):
    parts = "{% for part in message.content %}{{ part.text }}{% endfor %}"
    r.use_template(TEMPLATE.replace("{{ message.content }}", parts))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    engines.require("mlx")
    return CASES.run(tmp_path_factory.mktemp("mlx"))


@CASES.each()
def test_case(case, run):
    case.verify(run)


def test_a_healthy_release_passes_every_check_that_was_chosen(run):
    statuses = {cell["check"]: cell["status"] for cell in run.cells("as_it_is", "mlx")}
    assert statuses.pop("chat.processor") == statuses.pop("reply.cuts") == "inapplicable"
    assert set(statuses.values()) == {"pass"}, json.dumps(run.cells("as_it_is", "mlx"))
    assert {"reply.thought", "reply.parallel", "reply.arguments", "eos.streaming", "parity.text"} <= statuses.keys()
    assert run.report["backends"]["mlx"]["build"].startswith("mlx ")


def test_the_probe_keeps_its_place_in_a_long_repeat(open_model):
    engines.require("mlx")
    backend = open_model(release := byte_level()).backend("mlx")
    repeat = tuple(range(300, 340))
    script = ReplyScript(release.id("Ġwater"), (*repeat, 341, *repeat, 342, release.id(CLOSE)))
    prompt = {"ids": (script.cue,), "limit": 100, "script": script.reply}
    assert backend.generate(Probe((script,), 299, backend.description["size"]), [prompt])[0]["ids"] == script.reply


def test_its_server_ends_with_the_release(run):
    assert descendants(given="mlx_lm") == []
