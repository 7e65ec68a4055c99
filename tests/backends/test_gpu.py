"""ExLlamaV2's generators. All but the first test need CUDA: run them with `tox -e gpu`."""

import shutil

import pytest

from releases import CLOSE, EOS, SPARE, TEMPLATE, byte_level, sentence_piece
from running import check, write_models
from tokparity.backends.backend import load
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.backends.staging import StagedExl2
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release

pytestmark = pytest.mark.slow

needs_cuda = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no CUDA device")


def test_exllama_accepts_the_probe_and_its_stop_ids(open_model, tmp_path):
    model = open_model(byte_level())
    scripted = Probe((ReplyScript(300, (301, 603)),), 302, model.vocabulary.size)
    probe = StagedExl2(model.release).write_probe(scripted, tmp_path / "probe")
    loaded = load(model.plan.columns["exllamav2"], Release(folder=Folder(probe)), model.workspace).description
    assert (loaded["stops"], loaded["default_stops"]) == ([601, 603], [603])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    releases = {name: byte_level() for name in ("healthy", "endless", "cut", "careless")} | {"pieces": sentence_piece()}
    ids = releases["healthy"].id
    releases["endless"].config["eos_token_id"] = releases["endless"].generation_config["eos_token_id"] = ids(EOS)
    releases["careless"].config["eos_token_id"] = [ids(EOS), ids(CLOSE)]
    releases["cut"].use_template(TEMPLATE.replace("{{ message.content }}", SPARE + "{{ message.content }}"))
    releases["cut"].generation_config["eos_token_id"].append(ids(SPARE))
    folder = tmp_path_factory.mktemp("gpu")
    write_models(folder, [release.write(folder / name) for name, release in releases.items()])
    return check(folder, "--backend", "exllamav2", "-k", "eos.generation or eos.streaming")


@needs_cuda
@pytest.mark.parametrize("model", ["healthy", "pieces"])
def test_a_healthy_model_stops_and_streams(run, model):
    assert [cell["status"] for cell in run.cells(model)] == ["pass", "pass"], run.out


@needs_cuda
@pytest.mark.parametrize(
    ("model", "code", "status"), [("endless", "reply-runs-on", "fail"), ("careless", "default-stop-runs-on", "warn")]
)
def test_a_reply_really_runs_on(run, model, code, status):
    (finding,) = run.findings(model)
    assert (finding["code"], finding["status"]) == (code, status)
    assert 603 in finding["examples"][0]["actual"][:-1]


@needs_cuda
def test_a_reply_is_really_cut_short(run):
    (finding,) = run.findings("cut")
    assert (finding["code"], finding["examples"][0]["actual"], finding["proved"]) == ("reply-cut-short", [604], True)
