"""--endpoint against services that differ from OpenAI's API, and its forced tool call.

Each is a gateway that behaves as that service's source or manual says, in front of llama-server on a probe.
"""

import json
import re
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import partial

import pytest

import engines
from agent import JSON_CALL, agent
from deployments import as_it_is, gateway, llama_server, usage_only
from native_releases import tekken_and_json
from planting import Cases
from releases import CLOSE
from running import check, write_models
from tokparity.backends import deployment
from tokparity.backends.deployment import Deployment, DeploymentError
from tokparity.checks.endpoint.ids import sample_texts

pytestmark = pytest.mark.slow

NOT_FOUND = 404, {"error": "Not Found"}, {}
CHAT = "/v1/chat/completions"


def thinker():
    return agent(call=JSON_CALL, prompt="{% if enable_thinking is false %}<think></think>{% endif %}")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    engines.require("llama-server")
    with llama_server(thinker(), tmp_path_factory.mktemp("live") / "m", f"east{CLOSE}") as url:
        yield url


@pytest.fixture
def through(server, tmp_path):
    """Runs the endpoint's checks through a route, and returns the exit code with the statuses of all but the ids."""
    folder = thinker().write(tmp_path / "m")["hf"]

    def run_through(route, base=""):
        with gateway(partial(route, server)) as (url, _):
            run = check(tmp_path, folder, "--endpoint", url + base, "-k", "endpoint")
        return run.code, [
            run.cell("m", "endpoint", f"endpoint.{name}")["status"] for name in ("prompt", "stop", "call")
        ]

    return run_through


PASSES = 0, ["pass"] * 3


@pytest.mark.parametrize(
    ("base", "given"),
    [
        ("/v3", "/v3"),  # OpenVINO Model Server
        ("/v1/openai", "/v1/openai/"),  # DeepInfra
        ("/openai/v1", "/openai"),  # Groq
        ("/v1beta/openai", "/v1beta/openai/chat/completions"),
        ("", ""),
    ],
)
def test_the_routes_may_lie_under_any_path(through, base, given):
    def route(url, path, body):
        is_known = path in (f"{base}/models", f"{base}/chat/completions")
        return as_it_is(url, "/v1" + path.removeprefix(base), body) if is_known else NOT_FOUND

    assert through(route, given) == PASSES


def test_togethers_bare_list_of_models(through):
    def route(url, path, body):
        answer = usage_only(url, path, body)
        return answer["data"] if path == "/v1/models" else answer

    assert through(route) == PASSES


def test_a_null_error_is_no_error(through):
    def route(url, path, body):
        answer = as_it_is(url, path, body)
        return answer | {"error": None} if isinstance(answer, dict) else answer

    assert through(route) == PASSES


def test_a_forced_call_does_not_show_that_tools_work(server, tmp_path):
    """vLLM forces a syntax that its parser reads, whether or not the model would write that one unforced."""
    run = check(tmp_path, thinker().write(tmp_path / "m")["hf"], "--endpoint", server, "-k", "endpoint")
    assert run.cell("m", "endpoint", "endpoint.call")["status"] == "pass"
    assert re.search(r"endpoint live .*\) +works +works +works\n", run.out), run.out
    assert run.out.count("Verdict for") == 1  # the row of the folder's GGUF has nothing to say


def test_groq_and_cerebras_refuse_keys_that_they_do_not_know(through):
    def route(url, path, body):
        if unknown := {"chat_template_kwargs", "logprobs", "add_generation_prompt"} & set(body or ()):
            return 400, {"error": {"message": f"property '{unknown.pop()}' is unsupported"}}, {}
        return usage_only(url, path, body)

    assert through(route) == PASSES


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_failure_that_passes_is_tried_again(through, status):
    failures = [3, 6]
    requests = []

    def route(url, path, body):
        requests.append(path)
        return (status, {"error": "busy"}, {}) if len(requests) in failures else as_it_is(url, path, body)

    assert through(route) == PASSES


@pytest.fixture
def busy(monkeypatch):
    """Asks a service that answers 429 this many times, and returns the pauses that were made."""
    pauses = []
    monkeypatch.setattr(deployment, "time", type("Clock", (), {"sleep": pauses.append}))
    with ExitStack() as stack:

        def ask(times, headers):
            refusal = 429, {"error": "slow down"}, headers
            url, requests = stack.enter_context(gateway(lambda *_: refusal if len(requests) <= times else {}))
            Deployment(url, "").ask(url)
            return pauses

        yield ask


def test_retry_after_is_obeyed_in_seconds(busy):
    assert busy(2, {"Retry-After": "7"}) == [7, 7]


def test_and_as_a_date(busy):
    (pause,) = busy(1, {"Retry-After": format_datetime(datetime.now(UTC) + timedelta(seconds=100), usegmt=True)})
    assert 40 < pause <= 100


@pytest.mark.parametrize(
    ("times", "wait", "words"),
    [(4, "soon", "HTTP 429: slow down"), (1, "3600", "needs 3600 s"), (3, "50", "at most 120 s in all")],
)
def test_the_tries_and_the_waiting_are_bounded(busy, times, wait, words):
    with pytest.raises(DeploymentError, match=words):
        busy(times, {"Retry-After": wait})


def test_special_tokens_are_not_sent_as_text_where_mistral_common_may_serve(open_model):
    assert not any("[INST]" in text for text in sample_texts(open_model(tekken_and_json())))
    assert any(CLOSE in text for text in sample_texts(open_model(thinker())))


def test_a_service_that_forces_only_a_named_tool(through):
    def route(url, path, body):
        if (body or {}).get("tool_choice") == "required":
            return 422, {"error": "unknown tool_choice"}, {}
        return as_it_is(url, path, body)

    assert through(route) == PASSES


def test_one_that_forces_no_call_is_not_passed(through):
    def route(url, path, body):
        return (400, {"error": "no"}, {}) if "tool_choice" in (body or ()) else as_it_is(url, path, body)

    assert through(route) == (0, ["pass", "pass", "skipped"])


CASES = Cases()
lost = partial(CASES.fault, {"endpoint-call-lost": "fail"}, "endpoint endpoint.call", base=thinker, blame="unknown")


def changing_the_message(change):
    def route(url, path, body):
        answer = as_it_is(url, path, body)
        if "tool_choice" in (body or ()) and not body.get("stream"):
            change(answer["choices"][0]["message"])
        return answer

    return route


@lost("does not come back as a call at the endpoint")
def call_comes_back_as_text(r):
    r.route = changing_the_message(lambda message: message.update(content=json.dumps(message.pop("tool_calls"))))


@lost("does not fit the tool's schema")
def number_comes_back_as_text(r):
    arguments = '{"days": "2", "town": "Ulm"}'
    r.route = changing_the_message(lambda message: message["tool_calls"][0]["function"].update(arguments=arguments))


@lost("does not fit the tool's schema at the endpoint when it streams")
def stream_loses_a_piece(r):
    def route(url, path, body):
        answer = as_it_is(url, path, body)
        return answer.replace(b'"arguments":"{', b'"arguments":"') if isinstance(answer, bytes) else answer

    r.route = route


@lost("gets an error at the endpoint when it streams", "no streams with tools")
def stream_is_refused(r):
    refusal = 400, {"error": "no streams with tools"}, {}
    r.route = lambda url, path, body: refusal if (body or {}).get("stream") else as_it_is(url, path, body)


@CASES.each()
def test_case(case, server, tmp_path):
    case.change(r := case.base())
    write_models(tmp_path, [r.write(tmp_path / case.name)])
    with gateway(partial(r.route, server)) as (url, _):
        case.verify(check(tmp_path, "--endpoint", url, "-k", "endpoint.call"))
