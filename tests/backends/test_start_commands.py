"""The command that a run prints for each server starts it, and the real model then ends its reply."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import engines
from agent import JSON_CALL, agent
from bigrams import with_weights
from modelfiles import modelfile
from releases import CLOSE, EOS, OPEN
from running import check
from tokparity.backends.registry import Column, kinds

pytestmark = pytest.mark.slow
CHATML = (
    "{% for message in messages %}"
    "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def printed_command(folder, backend, release, checks="chat.rendering or eos.declared"):
    engines.require(backend)
    release.write(folder / "my model")
    run = check(folder, "my model", "--backend", backend, "-k", checks)
    return re.search(r"^To start .*:\n  (.*)\n(?!  )", run.out, re.MULTILINE)[1]


@pytest.fixture
def port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def environment(folder, port):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}


@contextmanager
def serving(command, folder, port):
    with (folder / "server.log").open("w") as log:
        options = {"cwd": folder, "env": environment(folder, port), "stdout": log, "stderr": log}
        server = subprocess.Popen(["bash", "-c", command], start_new_session=True, **options)
    try:
        for _ in range(1200):
            assert server.poll() is None, (folder / "server.log").read_text()
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/v1/models", timeout=5):
                break
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def reply(port):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 20, "temperature": 0}
    address = f"http://127.0.0.1:{port}/v1/chat/completions"
    request = urllib.request.Request(address, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=120) as answer:
        (choice,) = json.load(answer)["choices"]
    return choice["message"]["content"], choice["finish_reason"]


def test_llama_server_gets_the_stop_that_its_gguf_lacks(tmp_path, port):
    release = with_weights()
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(EOS)
    command = printed_command(tmp_path, "llama-server", release)
    assert "--override-kv" in command
    with serving(f"{command} --host 127.0.0.1 --port {port}", tmp_path, port):
        assert reply(port) == ("a.", "stop")


def test_mlx(tmp_path, port):
    release = with_weights()
    release.config["tie_word_embeddings"] = False  # mlx-lm's default is not that of transformers
    command = printed_command(tmp_path, "mlx", release)
    with serving(f"{command} --host 127.0.0.1 --port {port}", tmp_path, port):
        assert reply(port) == ("a.", "stop")


@pytest.mark.parametrize("has_modelfile", [True, False])
def test_ollama(tmp_path, port, has_modelfile):
    release = with_weights()
    if has_modelfile:
        release.files["Modelfile"] = modelfile()
    else:  # Ollama has a template of its own for this one
        release.rename(OPEN, "<|im_start|>")
        release.rename(CLOSE, "<|im_end|>")
        release.use_template(CHATML)
        release.gguf["tokenizer.ggml.add_bos_token"] = False
    command = printed_command(tmp_path, "ollama", release, "chat.rendering or eos.generation")
    assert ("my model/Modelfile" in command) == has_modelfile
    with serving("ollama serve", tmp_path, port):
        options = {"cwd": tmp_path, "env": environment(tmp_path, port), "capture_output": True, "text": True}
        done = subprocess.run(["bash", "-c", command], input="Hi", timeout=120, **options)
    assert done.stdout.strip() == "a.", done.stderr


def test_vllm_takes_the_arguments(tmp_path):
    """Its engine needs a GPU, so only its own parser of arguments is run."""
    release = agent(call=JSON_CALL)
    release.gguf.clear()
    release.rename("<call>", "<tool_call>")
    release.rename("</call>", "</tool_call>")
    words = shlex.split(printed_command(tmp_path, "vllm", release, "reply.plain"))
    assert words[:3] == ["vllm", "serve", "my model"]
    program = (
        "import sys; from tokparity.backends.kinds.vllm import Vllm; Vllm.prepare()\n"
        "from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args\n"
        "from vllm.utils.argparse_utils import FlexibleArgumentParser\n"
        "arguments = make_arg_parser(FlexibleArgumentParser()).parse_args(sys.argv[1:])\n"
        "validate_parsed_serve_args(arguments)\n"
        "print(arguments.model_tag, arguments.enable_auto_tool_choice)"
    )
    harness = str(Path(sys.modules["tokparity"].__file__).parent.parent)
    command = [Column("vllm", kinds()["vllm"]).python, "-c", program, *words[2:]]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": harness}, capture_output=True, text=True)
    assert done.stdout.endswith("my model True\n"), done.stderr[-2000:]
