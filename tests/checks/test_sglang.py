"""SGLang's column, and streams that are cut as speculative decoding cuts them."""

import json
import os
import re
import shlex
import subprocess

import pytest

import engines
from agent import caller
from planting import Cases
from releases import CLOSE, EOS, SPARE
from running import ROOT, WORKERS, tokparity
from tokparity.backends import self_test
from tokparity.backends.registry import Column, kinds

pytestmark = pytest.mark.slow

_CHECKS = "(reply and not cuts) or eos or chat.ids or loading or (named and rendering) or (cuts and several_tokens)"
CASES = Cases("--backend", "sglang", "--profile", "quick", "-k", f"sglang and ({_CHECKS})")
COLUMN = Column("sglang", kinds()["sglang"])
HERMES = {"tool_call_parser": {"sglang": "hermes"}, "reasoning_parser": {"sglang": "qwen3"}}
FLAGS = "--tool-call-parser hermes --reasoning-parser qwen3"


@CASES.healthy(caller)
def named(release):
    release.entry |= HERMES


@CASES.healthy(caller)
def stop_only_in_the_models_config(release):
    """vLLM runs on here, but SGLang takes the stops of all three files."""
    release.entry |= HERMES
    release.tokenizer_config["eos_token"] = EOS
    release.generation_config["eos_token_id"] = release.id(EOS)


@CASES.fault({"reply-runs-on": "fail"}, "sglang reply.plain", CLOSE, base=caller)
def stop_in_no_file(release):
    release.entry |= HERMES
    release.tokenizer_config["eos_token"] = EOS
    release.generation_config["eos_token_id"] = release.config["eos_token_id"] = release.id(EOS)


@CASES.fault(
    {"parsers-found": "note"},
    "sglang reply.call",
    f"{FLAGS}: it then parses every reply",
    "tool_call_parser: {sglang: hermes}",
    base=caller,
    blame="engine",
)
def a_plain_name_is_for_vllm(release):
    release.entry["tool_call_parser"] = "llama3_json"


@CASES.healthy(caller)
def class_would_drop_a_step(release):
    """transformers and vLLM lose the digit split here, and SGLang's own loader puts it back."""
    release.entry |= HERMES
    release.tokenizer_config.update(tokenizer_class="GPT2Tokenizer", unk_token=SPARE)


@CASES.fault(
    {"stream-depends-on-cuts": "warn"}, "sglang reply.cuts", '"</tool_call>"', FLAGS, base=caller, blame="engine"
)
def several_tokens_at_a_time(release):
    """This is a real fault of SGLang 1.0.1's hermes parser."""
    release.entry |= HERMES


@pytest.fixture(scope="module", autouse=True)
def installed():
    engines.require("sglang")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return CASES.run(tmp_path_factory.mktemp("sglang"))


@CASES.each()
def test_case(run, case):
    case.verify(run)


def test_a_call_and_reasoning_come_back(run):
    statuses = {cell["check"]: cell["status"] for cell in run.cells("named", "sglang")}
    passed = {name for name, status in statuses.items() if status == "pass"}
    assert passed >= {"reply.thought", "reply.call", "reply.parallel", "reply.arguments", "chat.rendering", "chat.ids"}
    assert "SGLang's loop needs a GPU" in run.cell("named", "sglang", "eos.generation")["reason"]


def test_its_own_loader_is_used(run):
    assert run.cell("class_would_drop_a_step", "sglang", "chat.ids")["status"] == "pass"


def test_the_finding_shows_the_cuts(run):
    (finding,) = run.findings("several_tokens_at_a_time", "sglang", "reply.cuts")
    assert "┊" in finding["examples"][0]["text"]


def test_it_passes_its_self_test():
    results = self_test.outcomes(WORKERS, COLUMN)
    assert [subject for subject, error in results.items() if error] == ["generating"]


def test_the_printed_stops_end_a_reply(tmp_path):
    release = caller()
    release.tokenizer_config["eos_token"] = EOS
    release.generation_config["eos_token_id"] = release.config["eos_token_id"] = release.id(EOS)
    folder = release.write(tmp_path / "model")["hf"]
    options = json.loads(tokparity("stops", folder, "--format", "sglang").out)
    worker = WORKERS.of(COLUMN)
    handle = worker.open({"path": folder, "trust_remote_code": False})
    script = (release.id("a"), release.id(SPARE), release.id(CLOSE))
    chat = {"messages": [{"role": "user", "content": "Hi"}]}
    request = {"chat": chat, "script": script, "stream": True, "parsers": {}}
    without, given = (worker.call(handle, "ask", request, extra) for extra in ({}, options))
    worker.close(handle)
    assert without["finish"] == "length"
    assert (given["finish"], given["content"], given["ids"]) == ("stop", "a", script)


def test_it_takes_the_arguments_of_the_printed_command(run):
    """Its engine needs a GPU, so only its own parser of arguments is run."""
    page = (run.folder / "reports/report.md").read_text()
    words = shlex.split(re.search(r"sglang serve .*/named --tool[^`\n]*", page)[0])
    program = (
        "import argparse, sys; from tokparity.backends.kinds.sglang import Sglang; Sglang.prepare()\n"
        "from sglang.srt.server_args import ServerArgs\n"
        "ServerArgs.add_cli_args(parser := argparse.ArgumentParser())\n"
        "arguments = parser.parse_args(sys.argv[1:])\n"
        "print(arguments.tool_call_parser, arguments.reasoning_parser)"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT / "harness")}
    done = subprocess.run([COLUMN.python, "-c", program, *words[2:]], env=environment, capture_output=True, text=True)
    assert done.stdout.endswith("hermes qwen3\n"), done.stderr[-2000:]
