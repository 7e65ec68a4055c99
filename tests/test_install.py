"""The wheel with no extras, in an environment of its own."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_base_install_checks_a_model_and_says_what_it_lacks(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", tmp_path / "env/bin/python"]
    options = ["--no-compile", "--only-binary", ":all:", "--constraint", ROOT / "constraints.txt"]
    subprocess.run([*pip, "install", *options, ROOT], check=True)
    assert not list((tmp_path / "env").glob("lib/*/site-packages/torch"))
    command = [tmp_path / "env/bin/tokparity", "check", "HuggingFaceTB/SmolLM2-135M-Instruct", "--profile", "quick"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    for words in ("whitespace before a digit", "[torch] extra", "[llama-cpp] extra", "[exllamav2] extra"):
        assert words in done.stdout
