"""`tokparity check --endpoint`, against llama-server on a probe. A case changes what is deployed, or the release."""

import copy
import socket
from contextlib import ExitStack
from functools import partial

import pytest

import engines
from agent import JSON_CALL, agent, template
from deployments import as_it_is, gateway, like_vllm, llama_server, usage_only
from planting import Cases
from releases import CLOSE, EOS, OPEN, TEMPLATE, byte_level
from running import check, write_models

pytestmark = pytest.mark.slow

CASES = Cases()
ALONE = ("-k", "endpoint and not endpoint.call")
KEY = "sk-7f3a/Secret"
STALE = TEMPLATE.replace("{{ message.content }}", "Note: {{ message.content }}")
DIFFERS, COUNTED = {"endpoint-prompt-differs": "fail"}, {"endpoint-only-counted": "note"}


def deployed(base=byte_level):
    """`served` is the copy that runs, `says` its reply, and `route` what stands in front of it."""
    release = base()
    release.served = copy.deepcopy(release)
    release.says, release.route, release.template_file = f"east{CLOSE}", as_it_is, None
    return release


def everywhere(r, source):
    r.use_template(source)
    r.served.use_template(source)


def dated(r, way="{{ strftime_now('%A %d %B %Y, %H:%M:%S') }}"):
    everywhere(r, TEMPLATE.replace("{% for", f"{OPEN}Today is {way}{CLOSE}{{% for", 1))


fault, healthy = partial(CASES.fault, base=deployed), CASES.healthy(deployed)


@CASES.healthy(partial(deployed, agent))
def with_tools(r):
    pass


@healthy
def with_the_time(r):
    dated(r)


@healthy
def with_the_time_in_ids_alone(r):
    dated(r)
    r.route = like_vllm


@healthy
def with_a_date_that_the_server_passes(r):
    dated(r, "{{ date_string or '26 Jul 2024' }}")


@fault(COUNTED, "endpoint endpoint.prompt", "only the number of tokens", blame="engine")
def with_a_date_in_a_count(r):
    dated(r, "{{ strftime_now('%A %d %B %Y') }}")
    r.route = usage_only


@fault(DIFFERS, "endpoint endpoint.prompt", "does not render as tokenizer_config.json: chat_template", blame="unknown")
def stale_template(r):
    r.template_file = STALE


@fault(DIFFERS, "endpoint endpoint.prompt", "does not render as", blame="unknown")
def stale_beside_a_date(r):
    dated(r)
    r.route = like_vllm
    r.template_file = r.gguf["tokenizer.chat_template"].replace("Today is", "Today was")


@fault(DIFFERS | COUNTED, "endpoint endpoint.prompt", "usage.prompt_tokens", blame="unknown")
def stale_in_a_count(r):
    r.template_file, r.route = STALE, usage_only


@fault(DIFFERS, "endpoint endpoint.prompt", "renders as model.gguf: tokenizer.chat_template", blame="unknown")
def stale_in_the_gguf(r):
    r.gguf["tokenizer.chat_template"] = r.served.gguf["tokenizer.chat_template"] = STALE


@fault(
    {"endpoint-prompt-differs": "warn"},
    "endpoint endpoint.prompt",
    "with tools",
    base=partial(deployed, agent),
    blame="unknown",
)
def stale_for_tools(r):
    r.template_file = template(tools="")


@fault(DIFFERS, "endpoint endpoint.prompt", "refuses a chat", "no sums", blame="unknown")
def refuses_a_longer_chat(r):
    r.template_file = "{{ raise_exception('no sums') if 'Sum' in messages[-1].content }}" + TEMPLATE


@fault(DIFFERS, "endpoint endpoint.prompt", "adds to the messages", blame="unknown")
def gateway_adds_a_message(r):
    def route(url, path, body):
        if path == "/v1/chat/completions":
            body["messages"].insert(0, {"role": "system", "content": "Be kind."})
        return as_it_is(url, path, body)

    r.route = route


@fault({"endpoint-sets-switch": "note"}, "endpoint endpoint.prompt", "sets enable_thinking to true", blame="engine")
def thinks_by_default(r):
    everywhere(r, TEMPLATE + "{% if enable_thinking and add_generation_prompt %}<think>{% endif %}")


@fault({"endpoint-ids-differ": "fail"} | DIFFERS, "endpoint endpoint.ids", "another tokenizer", blame="unknown")
def other_merges(r):
    del r.served.gguf["tokenizer.ggml.merges"][8:]
    r.says = CLOSE
    r.route = lambda url, path, body: _replying("east", "stop", as_it_is(url, path, body))


@fault({"endpoint-ids-differ": "fail"} | COUNTED, "endpoint endpoint.ids", "another number of tokens", blame="unknown")
def other_merges_without_chat(r):
    other_merges(r)
    r.route = usage_only
    del r.tokenizer_config["chat_template"], r.gguf["tokenizer.chat_template"]


@fault({"endpoint-reply-end": "fail"}, "endpoint endpoint.stop", "does not stop in", CLOSE, blame="unknown")
def served_without_its_stop(r):
    r.served.gguf["tokenizer.ggml.eos_token_id"] = r.id(EOS)


@fault({"endpoint-reply-end": "fail"}, "endpoint endpoint.stop", "goes past the end-of-turn token", blame="unknown")
def stops_only_at_a_later_token(r):
    r.served.gguf["tokenizer.ggml.eos_token_id"] = r.id(EOS)
    r.says = f"east{CLOSE} flows{EOS}"


@fault({"endpoint-reply-end": "fail"}, "endpoint endpoint.stop", "goes past the end-of-turn token", blame="unknown")
def writes_a_next_turn_and_refuses_log_probabilities(r):
    stops_only_at_a_later_token(r)
    r.says, r.route = f"east{CLOSE}\n{OPEN}user\nAnd{EOS}", _without_log_probabilities


@healthy
def refuses_log_probabilities(r):
    r.route = _without_log_probabilities


def _without_log_probabilities(url, path, body):
    return (400, {"error": "unknown key"}, {}) if "logprobs" in (body or {}) else as_it_is(url, path, body)


def test_tokens_that_it_counts_and_does_not_show_are_no_pass(tmp_path):
    engines.require("llama-server")
    stops_only_at_a_later_token(r := deployed())
    write_models(tmp_path, [r.write(tmp_path / "m")])
    with (
        llama_server(r.served, tmp_path / "served", r.says) as url,
        gateway(partial(_without_log_probabilities, url)) as front,
    ):
        assert statuses(check(tmp_path, "--endpoint", front[0], *ALONE)) == ["pass", "pass", "skipped"]


@fault({"endpoint-reply-end": "fail"}, "endpoint endpoint.stop", "users see the end-of-turn token", blame="unknown")
def stop_shown(r):
    r.route = lambda url, path, body: _replying(f"east{CLOSE}", "stop", as_it_is(url, path, body))


@fault({"endpoint-reply-end": "fail"}, "endpoint endpoint.stop", "before it has any text", blame="unknown")
def stops_at_once(r):
    r.says = CLOSE


def _replying(content, finish, answer, **more):
    choice = {"message": {"content": content, **more}, "finish_reason": finish}
    return answer | {"choices": [choice]} if "choices" in answer else answer


@CASES.each()
def test_case(case, tmp_path):
    engines.require("llama-server")
    case.change(r := case.base())
    options = ["--chat-template-file", tmp_path / "stale.jinja"] * bool(r.template_file)
    (tmp_path / "stale.jinja").write_text(r.template_file or "")
    write_models(tmp_path, [r.write(tmp_path / case.name)])
    with llama_server(r.served, tmp_path / "served", r.says, *options) as url, gateway(partial(r.route, url)) as front:
        run = check(tmp_path, "--endpoint", front[0], *ALONE)
    case.verify(run)
    if not case.alarms:
        assert statuses(run) == ["pass"] * 3
        assert run.findings() == []


def statuses(run):
    return [run.cell(None, "endpoint", f"endpoint.{name}")["status"] for name in ("ids", "prompt", "stop")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    engines.require("llama-server")
    with llama_server(agent(call=JSON_CALL), tmp_path_factory.mktemp("live") / "m", f"east{CLOSE}") as url:
        yield url


@pytest.fixture
def ask(tmp_path):
    folder = agent(call=JSON_CALL).write(tmp_path / "River-7B")["hf"]
    return lambda url, *more, **variables: check(tmp_path, folder, "--endpoint", url, *(more or ALONE), **variables)


@pytest.fixture
def front():
    with ExitStack() as stack:
        yield lambda answer: stack.enter_context(gateway(answer))


def written(run, folder):
    files = [path.read_text(errors="replace") for path in folder.glob("reports/*")]
    return "".join([run.out, run.err, *files])


def test_a_whole_run_sends_few_and_small_requests_and_the_next_sends_them_again(server, front, ask):
    url, requests = front(partial(as_it_is, server))
    run = ask(url, "--backend", "tokenizers", "--profile", "quick")
    assert (run.code, statuses(run)) == (0, ["pass"] * 3)
    ran = {cell["check"] for cell in run.cells(None, "endpoint") if cell["status"] != "inapplicable"}
    assert ran == {"loading.engine", "endpoint.ids", "endpoint.prompt", "endpoint.stop", "endpoint.call"}
    assert "not checked: whether the endpoint parses reasoning" in run.out
    assert len(requests) == 18
    assert max(request["size"] for request in requests) < 2000
    assert sorted(request["body"].get("max_tokens", 0) for request in requests[1:])[-6:] == [0, 1, 1, 256, 512, 512]
    assert not any(cell["cached"] for cell in ask(url).cells())
    assert len(requests) == 34


def test_with_usage_alone_it_says_what_it_could_not_see(server, front, ask):
    url, requests = front(partial(usage_only, server))
    run = ask(url)
    assert (run.code, statuses(run), len(requests)) == (0, ["skipped", "pass", "pass"], 10)
    assert "has no /tokenize" in run.out
    assert "tells only the number of tokens" in run.out


def test_one_that_tells_nothing_is_an_error(server, front, ask):
    url, _ = front(lambda path, body: as_it_is(server, path, body) | {"usage": None} if "v1" in path else {})
    run = ask(url)
    assert (run.code, "neither ids nor usage.prompt_tokens" in run.out) == (2, True)


def test_a_reply_that_is_still_a_thought_is_not_judged(server, front, ask):
    url, _ = front(lambda path, body: _replying("<think>Well", "length", as_it_is(server, path, body)))
    assert statuses(ask(url)) == ["pass", "pass", "skipped"]


@pytest.mark.parametrize("ending", ["/", "/v1", "/v1/"])
def test_the_url_may_end_as_clients_write_it(server, ask, ending):
    assert ask(server + ending, "-k", "endpoint.ids").code == 0


@pytest.mark.parametrize(
    ("listed", "given", "expected"),
    [
        (["other", "acme/river-7b"], (), "acme/river-7b"),
        (["one", "two"], ("--endpoint-model", "two"), "two"),
        (["one", "two"], (), None),
        (["one"], ("--endpoint-model", "two"), None),
    ],
)
def test_which_of_its_models_is_asked(server, front, ask, listed, given, expected):
    models = {"data": [{"id": name} for name in listed]}
    url, requests = front(lambda path, body: as_it_is(server, path, body) if body else models)
    run = ask(url, *given, *ALONE)
    assert {request["body"]["model"] for request in requests[1:]} == {expected} - {None}
    assert (run.code, "Give --endpoint-model with one of: one" in run.out) == ((0, False) if expected else (2, True))


def test_the_key_is_needed_and_is_written_nowhere(ask, tmp_path):
    engines.require("llama-server")
    with llama_server(agent(call=JSON_CALL), tmp_path / "served", f"east{CLOSE}", "--api-key", KEY) as url:
        for key, code, words in ((KEY + "\n", 0, "passed"), ("", 2, "wants a key"), (KEY + "2", 2, "refuses the key")):
            run = ask(url, TOKPARITY_API_KEY=key)
            assert (run.code, words in run.out) == (code, True), run.out
            assert {cell["status"] for cell in run.cells()} - {"inapplicable"} == {"error" if code else "pass"}
            assert "Secret" not in written(run, tmp_path)


@pytest.mark.parametrize("status", [401, 404, 500, 503])
def test_an_error_that_echoes_the_key_is_shown_without_it(front, ask, tmp_path, status):
    echo = status, {"error": {"message": f"no good: Bearer {KEY}"}}, {}
    url, requests = front(lambda path, body: echo if body else {"data": [{"id": KEY}]})
    run = ask(url, TOKPARITY_API_KEY=KEY)
    assert (run.code, requests[0]["key"]) == (2, f"Bearer {KEY}")
    assert f"HTTP {status}" in run.out
    assert run.cell(None, "endpoint", "loading.engine")["status"] == "error"
    assert "Secret" not in written(run, tmp_path)


def test_a_redirect_is_not_followed(front, ask, tmp_path):
    elsewhere, requests = front(lambda path, body: {})
    url, _ = front(lambda path, body: (302, {}, {"Location": f"{elsewhere}{path}?key={KEY}"}))
    run = ask(url, TOKPARITY_API_KEY=KEY)
    assert (run.code, requests, f"redirects to {elsewhere}" in run.out) == (2, [], True)
    assert "Secret" not in written(run, tmp_path)


def test_one_that_is_down_is_an_error_whatever_else_passes(ask):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        run = ask(f"http://127.0.0.1:{closed.getsockname()[1]}", "-k", "endpoint or loading.files")
    assert (run.code, statuses(run), "does not answer" in run.out) == (2, ["error"] * 3, True)


@pytest.mark.parametrize(
    ("url", "key", "words"),
    [
        ("http://me:Secret@HERE", "", "no user, password or query"),
        ("http://HERE/v1?key=Secret", "", "no user, password or query"),
        ("http://HERE/Secret/v1", "Secret", "has the key in its path"),
        ("HERE", "", "not an http or https URL"),
        ("http://HERE:Secret", "", "not an http or https URL"),
        ("", "", "not an http or https URL"),
        ("http://HERE", "Secret\nX: y", "Set it to the key alone"),
    ],
)
def test_bad_input_is_refused_before_any_request(front, ask, tmp_path, url, key, words):
    here, requests = front(lambda path, body: {})
    run = ask(url.replace("HERE", here.removeprefix("http://")), TOKPARITY_API_KEY=key)
    assert (run.code, words in run.err, requests) == (2, True, [])
    assert "Secret" not in written(run, tmp_path)


def test_it_takes_one_model_and_has_no_cells_unless_it_is_given(server, tmp_path):
    entry = agent(call=JSON_CALL).write(tmp_path / "m")
    write_models(tmp_path, [entry, {"name": "n", "gguf": entry["gguf"]}])
    assert "--only NAME" in check(tmp_path, "--endpoint", server).err
    assert statuses(check(tmp_path, "--endpoint", server, "--only", "n", *ALONE)) == ["pass"] * 3
    assert "no check ran" in check(tmp_path, *ALONE).err
