"""The guides that need torch or a server, on the real models that they name. cli/test_install.py follows the others."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import engines
from deployments import serving_gguf
from guides import follow
from public_models import SMOLLM2
from running import ROOT
from tokparity.fetching import converter

pytestmark = pytest.mark.slow


@pytest.fixture
def environment():
    return os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A folder with SmolLM2 as `my-model`, and two GGUFs of it in `quants`. One has the wrong EOS token."""
    from huggingface_hub import snapshot_download

    folder = tmp_path_factory.mktemp("converted")
    files = snapshot_download(SMOLLM2["hf"], revision=SMOLLM2["revision"], allow_patterns=["*.json", "model.*"])
    shutil.copytree(files, folder / "my-model")
    (folder / "quants").mkdir()
    script = converter._checkout(offline=False) / converter.SCRIPT
    for arguments in (
        [script, "my-model", "--outtype", "f16", "--outfile", "quants/model-F16.gguf"],
        [script, "my-model", "--outtype", "q8_0", "--outfile", "quants/model-Q8_0.gguf"],
        [
            "-m",
            "gguf.scripts.gguf_set_metadata",
            "--force",
            "quants/model-Q8_0.gguf",
            "tokenizer.ggml.eos_token_id",
            "0",
        ],
    ):
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    yield folder
    shutil.rmtree(folder)


def test_the_guide_to_fine_tuning(environment, tmp_path):
    steps = follow("fine-tunes.md", tmp_path, environment | {"HF_DATASETS_CACHE": str(tmp_path / "datasets")})
    assert [step.code for step in steps] == [0, 1, 0, 0, 0, 0]
    assert "generation %}" not in (tmp_path / "my-model/chat_template.jinja").read_text()


def test_the_guide_to_quantisations(environment, converted):
    assert [step.code for step in follow("gguf.md", converted, environment)] == [1, 0, 1]


def test_the_guide_to_serving(environment, converted, tmp_path):
    for name in ("vllm", "sglang", "llama-server"):
        engines.require(name)
    options = re.search("--port 8080 (.*)", (ROOT / "docs/servers.md").read_text())[1].split()
    with serving_gguf(converted / "quants/model-F16.gguf", tmp_path, *options) as url:
        steps = follow("servers.md", tmp_path, environment, port=url.rpartition(":")[2])
    assert [step.code for step in steps] == [0, 0, 1]
