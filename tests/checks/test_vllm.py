"""vLLM's column, and the search for its parsers."""

import json
from dataclasses import replace

import pytest

import engines
from adapters import NEW, OnBases, adapter, append
from agent import JSON_CALL, agent, caller, template
from native_releases import tekken_and_json
from planting import Cases
from releases import CLOSE, EOS, SPARE
from running import WORKERS, check, tokparity, write_models
from tokparity.backends import self_test
from tokparity.backends.registry import Column, kinds

pytestmark = pytest.mark.slow

CASES = Cases("--backend", "vllm", "--profile", "quick", "-k", "vllm and (reply or eos or chat.ids or loading)")
RENDERED = Cases("--backend", "vllm", "-k", "chat.rendering")
COLUMN = Column("vllm", kinds()["vllm"])
HERMES = {"tool_call_parser": "hermes", "reasoning_parser": "qwen3"}
FLAGS = "--enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3"


@CASES.healthy(caller)
def named(release):
    release.entry |= HERMES


@CASES.healthy(caller)
def turn_end_is_not_the_tokenizers_eos(release):
    release.entry |= HERMES
    release.tokenizer_config["eos_token"] = EOS


@CASES.fault(
    {"class-overrides-pipeline": "fail"}, "vllm chat.ids", "without Digits", base=caller, proved=True, blame="engine"
)
def class_drops_a_step_in_vllm(release):
    release.entry |= HERMES
    release.tokenizer_config.update(tokenizer_class="GPT2Tokenizer", unk_token=SPARE)


@CASES.fault(
    {"parsers-found": "note"}, "vllm reply.call", f"{FLAGS}: it then parses every reply", base=caller, blame="engine"
)
def unnamed(release):
    pass


@CASES.fault(
    {"call-not-parsed": "fail"},
    "vllm reply.call",
    "pythonic",
    f"with {FLAGS}",
    base=caller,
    proved=True,
    blame="consumer",
)
def wrong_parser(release):
    release.entry |= HERMES | {"tool_call_parser": "pythonic"}


@CASES.fault(
    {"thought-not-parsed": "fail"}, "vllm reply.thought", f"with {FLAGS}", base=caller, proved=True, blame="consumer"
)
def one_parser_named(release):
    release.entry["tool_call_parser"] = "hermes"


@CASES.fault(
    {"parser-forces-syntax": "warn"}, "vllm reply.call", "glm45", f"with {FLAGS}", base=caller, blame="consumer"
)
def parser_with_a_grammar(release):
    release.entry |= HERMES | {"tool_call_parser": "glm45"}


@CASES.fault({"call-not-parsed": "fail"}, "vllm reply.call", "no choice among", "plugin", base=agent, blame="engine")
def syntax_of_its_own(release):
    release.use_template(
        caller().tokenizer_config["chat_template"].replace('"name"', '"do"').replace("tool_call>", "call>")
    )
    release.gguf.clear()


@CASES.fault({"reply-runs-on": "fail"}, "vllm reply.plain", CLOSE, base=caller)
def stop_only_in_the_models_config(release):
    release.entry |= HERMES
    release.tokenizer_config["eos_token"] = EOS
    release.generation_config["eos_token_id"] = release.id(EOS)


@CASES.fault(
    {"parsers-found": "note"},
    "vllm reply.call",
    "with --enable-auto-tool-choice --tool-call-parser hermes",
    base=caller,
    blame="engine",
)
def insists_on_tools_and_never_thinks(release):
    source = template(thought="", call=JSON_CALL.replace("call>", "tool_call>"))
    release.use_template("{% if not tools %}{{ raise_exception('Give tools') }}{% endif %}" + source)
    release.gguf.clear()


@RENDERED.fault(
    {"server-converts-chat": "fail"},
    "vllm chat.rendering",
    "line 4",
    "because it passes arguments as a mapping",
    base=agent,
    blame="engine",
)
def takes_arguments_only_as_text(release):
    release.use_template(template(arguments="{{ '' + c.function.arguments }}"))


@RENDERED.fault(
    {"server-converts-chat": "note"},
    "vllm chat.rendering",
    "when it is passed the same",
    "keys of a call",
    base=agent,
    blame="engine",
)
def writes_a_call_whole(release):
    release.use_template(template(arguments="{{ c.function | tojson }}"))


UNMERGED = OnBases("--backend", "vllm", "-k", "loading.adapter")
NEEDS_MERGING = {"adapter-needs-merging": "fail"}


def lora():
    release = adapter()
    release.files["adapter_config.json"] |= {"r": 256, "lora_alpha": 8, "target_modules": ["q_proj"]}
    return release


@UNMERGED.healthy(lora)
def plain_lora(release):
    pass


@UNMERGED.fault(NEEDS_MERGING, "vllm loading.adapter", "modules_to_save", "merge_and_unload", base=lora, blame="engine")
def saves_its_embeddings(release):
    release.files["adapter_config.json"]["modules_to_save"] = ["embed_tokens", "lm_head"]


@UNMERGED.fault(NEEDS_MERGING, "vllm loading.adapter", NEW, base=lora, blame="engine")
def has_a_token_of_its_own(release):
    append(release)


@UNMERGED.fault({"adapter-needs-merging": "warn"}, "vllm loading.adapter", "--chat-template", base=lora, blame="engine")
def has_a_template_of_its_own(release):
    release.tokenizer_config["chat_template"] += "Hello"


def test_an_adapter_that_is_not_merged(tmp_path):
    run = UNMERGED.run(tmp_path)
    for case in UNMERGED:
        case.verify(run)


def test_mistrals_format_is_chosen_for_a_hub_id_as_for_a_folder(tmp_path, hub):
    release = tekken_and_json()
    release.add_weights()
    release.gguf, release.files["consolidated.safetensors"] = None, release.files.pop("model.safetensors")
    release.write(tmp_path / "m")
    hub.push(release.files)
    arguments = ("--backend", "vllm", "-k", "vllm and (chat.rendering or chat.ids or special.markers)")
    for model in ("m", "o/m"):
        assert {cell["status"] for cell in check(tmp_path, model, *arguments, **hub.variables).cells()} == {
            "inapplicable"
        }


@pytest.mark.parametrize(
    "change",
    [
        "serving._NO_TEMPLATE['renamed'] = None",
        "del serving._ScriptedEngine.check_admission",
        "serving.check_stop = lambda: None",
    ],
)
def test_a_version_that_our_code_does_not_fit_is_an_error(tmp_path, monkeypatch, change):
    (tmp_path / "changed.py").write_text(
        "from tokparity.backends.kinds import vllm\n"
        "class Vllm(vllm.Vllm):\n"
        "    @classmethod\n"
        "    def prepare(cls):\n"
        "        super().prepare()\n"
        "        from tokparity.backends.kinds import _vllm_serving as serving\n"
        f"        {change}\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setitem(kinds(), "vllm", replace(COLUMN.kind, target="changed:Vllm"))
    write_models(tmp_path, [caller().write(tmp_path / "model") | HERMES])
    try:
        run = check(tmp_path, "--backend", "vllm", "-k", "vllm and (chat.rendering or reply.plain)")
    finally:
        WORKERS.get("changed:Vllm", COLUMN.python, "vllm").stop()
    assert (run.code, run.findings(), "No model is at fault. Use vLLM 0.35 or 0.36" in run.out) == (2, [], True), (
        run.out
    )


@pytest.fixture(scope="module", autouse=True)
def installed():
    engines.require("vllm")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return CASES.run(tmp_path_factory.mktemp("vllm"))


@CASES.each()
def test_case(run, case):
    case.verify(run)


def test_what_it_does_to_a_chat(tmp_path):
    run = RENDERED.run(tmp_path)
    for case in RENDERED:
        case.verify(run)


def test_no_idle_parser_is_advised(run):
    assert "--reasoning-parser" not in str(run.findings("insists_on_tools_and_never_thinks"))


def test_the_column_says_what_ran(run):
    statuses = {cell["check"]: cell["status"] for cell in run.cells("named", "vllm")}
    assert statuses.pop("loading.adapter") == "inapplicable"
    assert {name for name, status in statuses.items() if status != "pass"} == {"eos.generation", "eos.streaming"}
    assert {"reply.thought", "reply.call", "reply.cuts", "chat.ids", "eos.declared"} <= statuses.keys()
    assert "needs a GPU" in run.cell("named", "vllm", "eos.generation")["reason"]
    assert run.findings("named") == []
    assert "eos.generation, eos.streaming in vLLM: vLLM's loop needs a GPU" in run.out


def test_it_passes_its_self_test():
    results = self_test.outcomes(WORKERS, COLUMN)
    assert [subject for subject, error in results.items() if error] == ["generating"]


def test_the_report_has_the_flags_that_work(run):
    for name in ("named", "unnamed", "wrong_parser"):
        assert run.report["models"][name]["flags"] == {"vllm": {"parsers": FLAGS}}


def test_an_unknown_parser_is_an_error_under_a_named_interpreter(tmp_path, monkeypatch):
    monkeypatch.setattr(WORKERS, "of", lambda column: WORKERS.get(column.kind.target, column.python, column.kind.name))
    entry = caller().write(tmp_path / "model") | {"tool_call_parser": "hermez"}
    write_models(tmp_path, [entry], backends={"mine": {"kind": "vllm", "python": COLUMN.python}})
    cell = check(tmp_path, "--backend", "mine", "-k", "reply.call").cell("model", "mine", "reply.call")
    assert cell["status"] == "error"
    assert 'no tool_call_parser "hermez"' in cell["reason"] and 'Did you mean "hermes"?' in cell["reason"]


def test_the_printed_stops_end_a_reply(tmp_path):
    release = caller()
    release.tokenizer_config["eos_token"] = EOS
    release.generation_config["eos_token_id"] = release.id(EOS)
    folder = release.write(tmp_path / "model")["hf"]
    options = json.loads(tokparity("stops", folder, "--format", "vllm").out)
    worker = WORKERS.of(COLUMN)
    handle = worker.open({"path": folder, "trust_remote_code": False})
    script = (release.id("a"), release.id(SPARE), release.id(CLOSE))
    request = {
        "chat": {"messages": [{"role": "user", "content": "Hi"}]},
        "script": script,
        "stream": True,
        "parsers": {},
    }
    without, given = (worker.call(handle, "ask", request, extra) for extra in ({}, options))
    worker.close(handle)
    assert without["finish"] == "length"
    assert (given["finish"], given["content"], given["ids"]) == ("stop", "a", script)


ANOTHER_SERVER = """
from dataclasses import replace

from tokparity.backends.kinds import vllm
from tokparity.extension import StopSetting

KIND = replace(
    vllm.KIND,
    name="acme",
    title="Acme Server",
    start="acme-serve {model}",
    stop_setting=StopSetting(lambda stops: "--stop " + ",".join(map(str, stops.texts))),
    parser_flags={"tool_call_parser": "--tools", "reasoning_parser": "--thinking"},
)
"""


def test_a_server_that_is_added_in_one_file_has_its_title_stop_advice_and_parser_key(tmp_path, monkeypatch):
    (tmp_path / "acme.py").write_text(ANOTHER_SERVER)
    (info := tmp_path / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[tokparity.backends]\nacme = acme:KIND\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(WORKERS, "of", lambda column: WORKERS.get(column.kind.target, column.python, "vllm"))
    release = caller()
    release.entry["tool_call_parser"] = {"vllm": "of_no_concern", "acme": "hermes"}
    release.entry["reasoning_parser"] = {"acme": "qwen3"}
    endless = caller()
    endless.tokenizer_config["eos_token"] = EOS
    endless.generation_config["eos_token_id"] = endless.config["eos_token_id"] = endless.id(EOS)
    write_models(tmp_path, [release.write(tmp_path / "named"), endless.write(tmp_path / "endless")])
    kinds.cache_clear()
    try:
        run = check(tmp_path, "--backend", "acme", "-k", "(named and reply.) or (endless and eos.declared)")
        stops = tokparity("stops", tmp_path / "endless", "--format", "acme")
    finally:
        kinds.cache_clear()
    assert "Acme Server" in run.out.partition("Verdict")[2]
    assert (run.findings("named"), run.cell("named", "acme", "reply.call")["status"]) == ([], "pass")
    page = (tmp_path / "reports/index.html").read_text()
    assert "--tools hermes --thinking qwen3" in page
    assert stops.out == f"--stop {endless.id(CLOSE)},{endless.id(EOS)}\n"
    assert f"acme-serve endless {stops.out.strip()}" in page.replace(f"{tmp_path}/", "")
