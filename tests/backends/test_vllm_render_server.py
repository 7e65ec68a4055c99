"""What the adapter gets from vLLM's internals is what vLLM's public render server gives."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

import engines
from agent import caller
from deployments import free_port
from tokparity.backends import web
from tokparity.backends.runtimes import find_program
from tokparity.checks.reply.exchanges import all_exchanges, ask
from tokparity.inputs.corpus import PROSE

pytestmark = pytest.mark.slow

PARSERS = {"tool_call_parser": "hermes", "reasoning_parser": "qwen3"}
# The server needs these beyond what `make engines` installs.
FOR_HTTP = (
    "triton==3.9.0", "uvicorn==0.58.0", "prometheus-fastapi-instrumentator==8.1.1", "setproctitle==1.3.8",
    "model-hosting-container-standards==0.1.16", "jmespath==1.1.0", "python-multipart==0.0.37", "watchfiles==1.3.0",
)  # fmt: skip


@contextmanager
def render_server(folder, scratch):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", scratch]
    subprocess.run([*install, *FOR_HTTP], check=True)
    port = free_port()
    command = [find_program("vllm"), "launch", "render", folder, "--served-model-name", "m", "--host", "127.0.0.1"]
    command += ["--port", port, "--enable-auto-tool-choice", "--tool-call-parser=hermes", "--reasoning-parser=qwen3"]
    variables = {"VLLM_TARGET_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": "", "VLLM_NO_USAGE_STATS": "1"}
    environment = os.environ | variables | {"PYTHONPATH": str(scratch), "HF_HUB_OFFLINE": "1"}
    log = scratch / "log"
    with log.open("w") as out, subprocess.Popen(map(str, command), env=environment, stdout=out, stderr=out) as server:
        try:
            while not is_ready(url := f"http://127.0.0.1:{port}"):
                assert server.poll() is None, log.read_text()[-2000:]
                time.sleep(0.2)
            yield lambda path, **body: web.post(url + path, {"model": "m", **body})
        finally:
            server.kill()


def is_ready(url):
    with suppress(OSError), web.opened(f"{url}/health"):
        return True


def test_ids_prompts_and_messages_agree(open_model, tmp_path):
    engines.require("vllm")
    model = open_model(caller())
    backend = model.backend("vllm")
    replies = ask(model, backend, all_exchanges(model), PARSERS)
    assert len(replies) == 5
    with render_server(backend.path, tmp_path / "site") as post:
        texts = list(PROSE.values())
        assert [tuple(post("/tokenize", prompt=text)["tokens"]) for text in texts] == backend.encode(texts, wrap=True)
        for reply in replies:
            request = web.chat_body(reply.exchange.chat) | {"model": "m"}
            prompt = post("/v1/chat/completions/render", **request)["token_ids"]
            assert tuple(prompt) == backend.encode_chat(reply.exchange.chat, "")
            choice = {"index": 0, "token_ids": reply.exchange.script.reply, "finish_reason": "stop"}
            generated = {"request_id": "x", "choices": [choice]}
            completion = post(
                "/v1/chat/completions/derender",
                chat_request=request,
                prompt_tokens=len(prompt),
                generate_response=generated,
            )
            public = web.assemble_answer([completion])
            assert [public[key] for key in ("content", "thought", "calls")] == [
                reply.whole[key] for key in ("content", "thought", "calls")
            ]
