"""The rows and the weights of real models from the hub."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, snapshot_download

from public_models import GRANITE, SMOLLM2, SMOLLM2_BASE, SMOLLM3, SMOLVLM, named
from running import check

pytestmark = pytest.mark.slow
ROWS = ("--backend", "files", "-k", "special.trained")
WEIGHTS = ("--weights", "--backend", "hf", "-k", "weights.stop or special.trained")


@pytest.mark.parametrize("model", [SMOLLM2, SMOLLM3, SMOLVLM, GRANITE], ids=lambda model: model["hf"])
def test_the_stop_rows_of_chat_models_look_trained(tmp_path, model):
    run = check(tmp_path, *named(model), *ROWS)
    assert ([cell["status"] for cell in run.cells()], run.findings()) == (["pass"], [])


def test_a_chat_model_stops(tmp_path):
    assert [cell["status"] for cell in check(tmp_path, *named(SMOLLM2), *WEIGHTS).cells()] == ["pass", "pass"]


def test_base_weights_under_a_chat_template_never_stop(tmp_path):
    instruct = snapshot_download(SMOLLM2["hf"], revision=SMOLLM2["revision"], allow_patterns=["*config.json", "tok*"])
    weights = hf_hub_download(SMOLLM2_BASE["hf"], "model.safetensors", revision=SMOLLM2_BASE["revision"])
    (tmp_path / "m").mkdir()
    for path in Path(instruct).glob("*.json"):
        shutil.copy(path, tmp_path / "m")
    (tmp_path / "m/model.safetensors").symlink_to(weights)
    assert check(tmp_path, "m", *ROWS).alarms() == {"stop-untrained": "warn"}
    assert check(tmp_path, "m", *WEIGHTS).alarms() == {"stop-never-written": "fail"}
