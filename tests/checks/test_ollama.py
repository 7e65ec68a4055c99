import json
import os
import socket
import subprocess
import sys
from contextlib import closing

import pytest

import engines
from agent import agent, template
from modelfiles import AGENT, MESSAGES, modelfile
from planting import Cases
from releases import CLOSE, EOS, SPARE, TEMPLATE, byte_level, write_gguf
from running import survivors_of_a_kill
from tokparity.backends import web
from tokparity.backends.kinds.ollama import KIND, Ollama
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.backends.runtimes import find_program
from tokparity.backends.staging import create_request
from tokparity.checks.modelfile import refusal
from tokparity.core.errors import InapplicableError
from tokparity.release.modelfile import parse

pytestmark = pytest.mark.slow

# Each probe takes a server of its own, so a case gets only the checks that it is about.
_CHECKS = (
    "loading.engine or eos.declared or (chat.rendering and (healthy or no_thoughts))"
    " or (eos. and (healthy or no_eot)) or (reply. and not no_eot)"
)
cases = Cases("--backend", "ollama", "-k", _CHECKS)
EOS_KEY, EOT_KEY = "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"


def in_json():
    r = agent()
    call = '<call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</call>'
    r.use_template(template(arguments="").replace("<call>{{ c.function.name }} </call>", call))
    return r


def of_architecture(r, name):
    r.gguf["general.architecture"] = name


@cases.healthy(in_json)
def healthy(r):
    r.files["Modelfile"] = modelfile(AGENT)


@cases.fault(
    {"chat-sent-bare": "fail"},
    "ollama reply.plain",
    "ignores the Jinja template",
    "update Ollama to 0.30 or later; for older versions, ship a Modelfile",
    base=agent,
    blame="engine",
)
def has_no_modelfile(r):
    pass


@cases.fault(
    {"thought-not-parsed": "fail", "request-refused": "fail", "template-renders-otherwise": "fail"},
    "ollama reply.thought", "Modelfile:2", ".Thinking", base=in_json,
)  # fmt: skip
def modelfile_has_no_thoughts_or_tools(r):
    r.files["Modelfile"] = modelfile()


@cases.fault({"call-not-parsed": "fail"}, "ollama reply.call", "put {{ if .ToolCalls }}", "Modelfile:2", base=in_json)
def modelfile_has_no_if_around_its_calls(r):
    """With the advice followed, this is the healthy case."""
    without_if = AGENT.replace("{{ if .ToolCalls }}<call>{{ range .ToolCalls }}", "{{ range .ToolCalls }}<call>")
    r.files["Modelfile"] = modelfile(without_if.replace("{{ end }}</call>{{ end }}", "</call>{{ end }}"))


@cases.fault(
    {"reply-runs-on": "fail"}, "ollama eos.generation", "the only stop key that Ollama reads", blame="conversion"
)
def its_own_engine_reads_no_eot(r):
    of_architecture(r, "qwen3")
    r.gguf |= {EOS_KEY: r.id(EOS), EOT_KEY: r.id(CLOSE)}
    r.files["Modelfile"] = modelfile(stops=())


@cases.fault({"modelfile-stop-cuts-short": "fail"}, "ollama eos.declared", "Modelfile:7")
def modelfile_cuts_replies(r):
    r.files["Modelfile"] = modelfile(stops=(CLOSE, "\n"))


@cases.fault({"modelfile-refused": "fail"}, "ollama loading.engine", "Modelfile:7")
def modelfile_is_refused(r):
    r.files["Modelfile"] = modelfile(more="STOP here")


@cases.fault({"load-refused": "fail"}, "ollama loading.engine", "number", blame="unknown")
def template_does_not_parse(r):
    r.files["Modelfile"] = modelfile(MESSAGES + "{{ 0x }}")  # only Go's own parser sees this


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    engines.require("ollama")
    return cases.run(tmp_path_factory.mktemp("ollama"))


@cases.each()
def test_case(case, run):
    case.verify(run)


def test_a_healthy_release_passes_all_that_ollama_serves(run):
    assert [cell["status"] for cell in run.cells("healthy") if cell["check"] != "reply.cuts"] == ["pass"] * 10


def test_the_bare_prompt_is_shown_once_and_nothing_behind_it_passes(run):
    assert len(run.findings("has_no_modelfile")) == 1
    assert {cell["status"] for cell in run.cells("has_no_modelfile") if "reply." in cell["check"]} == {
        "inapplicable",
        "fail",
        "skipped",
    }


def test_other_tokens_than_the_scripts_are_not_taken_for_it(open_model):
    engines.require("ollama")
    backend = open_model(r := byte_level()).backend("ollama")
    river, town, water, near = (r.id(f"Ġ{word}") for word in ("river", "town", "water", "near"))
    probe = Probe((ReplyScript(river, (water, r.id(CLOSE))),), near, backend.description["size"])
    (reply,) = backend.generate(probe, [{"ids": (river,), "limit": 4, "script": (town, r.id(CLOSE))}])
    assert reply["ids"] == (water,)


def test_it_gets_the_renderer_of_the_real_architecture(open_model):
    engines.require("ollama")
    of_architecture(r := byte_level(), "nemotron_h")
    prompt = (
        open_model(r)
        .backend("ollama")
        .render({"messages": [{"role": "user", "content": "Hi"}], "add_generation_prompt": True})
    )
    assert "<|im_start|>user\nHi<|im_end|>" in prompt


def test_a_probe_that_cannot_stand_for_the_model_is_not_run(open_model):
    engines.require("ollama")
    of_architecture(r := byte_level(), "gemma4")
    r.gguf["tokenizer.ggml.model"] = "gemma4"
    with pytest.raises(InapplicableError, match="own engine"):
        open_model(r).backend("ollama")


def test_from_0_30_its_own_engine_is_gone_and_the_jinja_template_may_run(open_model, monkeypatch):
    """No such version can be installed, so 0.24 does the work, and answers two routes as the later source does."""
    engines.require("ollama")
    of_architecture(r := byte_level(), "gemma4")
    real_get, real_post = web.get, web.post

    def post(url, body):
        answer = real_post(url, body)
        return answer | {"template": TEMPLATE} if url.endswith("/api/show") else answer

    monkeypatch.setattr(web, "get", lambda url: {"version": "0.32.15"} if url.endswith("version") else real_get(url))
    monkeypatch.setattr(web, "post", post)
    monkeypatch.setattr(Ollama, "environment", lambda source: {})
    r.files["Modelfile"] = modelfile(stops=(SPARE,))
    model = open_model(r)
    scratch = model.workspace.scratch
    source = {"path": str(model.plan.columns["ollama"].files_of(model.release).stage(scratch)), "scratch": scratch()}
    with closing(KIND.runtime.load(Ollama, source)) as served:
        description = served.describe()
    assert "own_template" not in description
    assert r.id(SPARE) not in description["stops"]
    assert description["reads_eot"]


DOUBTFUL = [
    *(f"PARAMETER {name} 1" for name in ("repetition_penalty", "Temperature", "mirostat", "num_ctx", "use_mmap")),
    *(f"PARAMETER temperature {value}" for value in ("0.7 # calm", "0,7", ".7", "1e-1", '"0.7"')),
    *(f"PARAMETER {line}" for line in ("top_k 4.0", "top_k -1", "use_mmap yes", "num_ctx 8_192")),
    *(
        f'TEMPLATE """{template}"""'
        for template in (
            "{{ if .System }}a", "a{{ end }}", "{{ .Prompt }", "{{ .Prompt", "{{ else }}", "{{ if }}{{ end }}", "{{ }}",
            "{{ tojson .Tools }}", "{{ json .Tools }}", "{{ $last }}", "{{ if .A }}{{ $x := 1 }}{{ end }}{{ $x }}",
            "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 -}}{{ $last }}{{ end }}",
            "{{ if .A }}{{ else if .B }}{{ else }}{{ end }}", "{{ if .A }}{{ else }}{{ else }}{{ end }}",
            '{{- /* }} {{ */ -}}{{ printf "%s}}" `{{` | print }}', "{{ (index .Messages 0).Role }}", "{{ (len .A }}",
            '{{ if .Role == "user" }}{{ end }}', "{{ message.content }}", "{{ break }}", "{{ 'ab }}", "{{ endif }}",
            "{{ range .Messages }}{{ continue }}{{ end }}", "{{ if and .A (not .B) }}{{ -1.5 }}{{ end }}",
        )
    ),
]  # fmt: skip


def test_a_modelfile_is_read_as_ollama_reads_it(tmp_path):
    engines.require("ollama")
    write_gguf(tmp_path / "model.gguf", byte_level().gguf)
    good = (
        f'\ufeff# A comment\r\nfrom ./model.gguf\r\nTemplate   """{MESSAGES}\r\n""" and\t"""  \r\n'
        f"\tparameter stop {CLOSE} # no comment\n"
        'PARAMETER stop "a\\n"\nPARAMETER stop "b" c\nd"\nSYSTEM one\nSYSTEM "t\u200bwo "\nMESSAGE user Hi'
    )
    bad = ["FROM ./model.gguf\n" + text for text in ('SYSTEM "a" b', "SYSTEM\n", "PARAMETER  stop a", "MESSAGE User a")]
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    own = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}

    def is_created(text):
        (tmp_path / "Modelfile").write_bytes(text.encode())
        return not subprocess.run([program, "create", "m"], cwd=tmp_path, env=own, capture_output=True).returncode

    with subprocess.Popen([program := find_program("ollama"), "serve"], env=own, stderr=subprocess.PIPE) as server:
        try:
            assert any(b"Listening" in line for line in server.stderr)
            assert is_created(good)
            shown = web.post(f"http://{host}/api/show", {"model": "m"})
            assert [text for text in bad if is_created(text) or not parse("Modelfile", text).flaw] == []
            files = [f"FROM ./model.gguf\n{text}\n" for text in DOUBTFUL]
            assert [text for text in files if is_created(text) == bool(refusal(parse("Modelfile", text)))] == []
        finally:
            server.terminate()
    ours = create_request(parse("Modelfile", good.removeprefix("\ufeff")))
    stops = [json.loads(line.removeprefix("stop")) for line in shown["parameters"].splitlines()]
    assert ours == {key: shown[key] for key in ("template", "system", "messages")} | {"parameters": {"stop": stops}}


def test_the_version_is_not_asked_of_the_users_server(monkeypatch):
    engines.require("ollama")
    with socket.create_server(("127.0.0.1", 0)) as users:
        users.setblocking(False)
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{users.getsockname()[1]}")
        assert KIND.runtime.installed_version("", sys.executable)[0].isdigit()
        with pytest.raises(BlockingIOError):
            users.accept()


def test_no_runner_outlives_a_kill(tmp_path):
    engines.require("ollama")
    command = [sys.executable, "-m", "tokparity", "check", byte_level().write(tmp_path / "m")["gguf"], *cases.arguments]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    assert survivors_of_a_kill(command, once="--model", cwd=tmp_path, env=environment) == []
