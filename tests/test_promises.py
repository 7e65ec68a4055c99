"""What was written against a release, or stored by it, keeps working. `stored/VERSION` is never changed.

In each, that release wrote report.json, baseline.json and site/ from `project`, as `lay_out` and `CHECK` give it.
surface.json lists its public names, and planted.json is used by planting.py.
"""

import json
import re
import shutil
import subprocess
import sys
from unittest import mock

import pytest

from releases import EOS, byte_level
from running import ROOT, check, tokparity
from tokparity import cli
from tokparity.backends.registry import kinds
from tokparity.config import manifest
from tokparity.core.faults import Fault
from tokparity.reporting.baseline import baseline_json, read_baseline
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.outputs import report_json
from tokparity.reporting.reading import read_report

pytestmark = pytest.mark.slow

CHECK = ("--profile=quick", *(f"--backend={name}" for name in ("tokenizers", "second", "gguf", "plain")))


def lay_out(stored, folder):
    shutil.copytree(stored / "project", folder, dirs_exist_ok=True)
    sound, faulty = byte_level(), byte_level()
    sound.files["golden.jsonl"] = json.dumps({"text": " water", "ids": [sound.id("Ġwater")]})
    faulty.generation_config["eos_token_id"] = faulty.gguf["tokenizer.ggml.eos_token_id"] = faulty.id(EOS)
    faulty.gguf["tokenizer.ggml.pre"] = "llama-bpe"
    faulty.files["server.ini"] = "[chat]\nrepo = .\neos_token_ids = 292\n"
    sound.write(folder / "sound")
    faulty.write(folder / "faulty")


@pytest.fixture(scope="module", params=sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name)
def stored(request):
    return request.param


@pytest.fixture(scope="module")
def project(stored, tmp_path_factory):
    lay_out(stored, folder := tmp_path_factory.mktemp("promises"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        patch.syspath_prepend(folder)
        kinds.cache_clear()
        yield folder
    kinds.cache_clear()


@pytest.fixture(scope="module")
def run(project):
    """With every cause in other words, as some later release will have them."""
    as_finding = Fault.as_finding
    reworded = dict.fromkeys(("summary", "cause", "fix"), "reworded")
    with mock.patch.object(Fault, "as_finding", lambda fault: as_finding(fault).but(**reworded)):
        return check(project, *CHECK, "--no-cache")


def results(report):
    return {
        (cell["model"], cell["backend"], cell["check"]): (cell["status"], [item["code"] for item in cell["findings"]])
        for cell in report["results"]
    }


def test_every_public_name_is_still_there(stored):
    surface = json.loads((stored / "surface.json").read_text())
    for name, options in surface["options"].items():
        assert set(options) <= {word for option in cli.commands.commands[name].params for word in option.opts}
    for section, keys in surface["keys"].items():
        assert set(keys) <= getattr(manifest, section).model_fields.keys()
    assert set(surface["codes"]) <= catalogue().keys()
    assert set(surface["backends"]) <= kinds().keys()
    assert set(surface["checks"]) <= set(re.findall("`(.*?)`", (ROOT / "docs/checks.md").read_text()))


def test_its_models_yaml_and_its_backend_give_the_same_results(stored, run):
    before = results(json.loads((stored / "report.json").read_text()))
    assert before["sound", "plain", "chat.ids"] == ("pass", [])
    assert before["accepted", "gguf", "parity.text"] == ("known", ["gguf-pre-wrong"])
    assert {place: results(run.report).get(place) for place in before} == before
    assert (run.code, run.report["stale"]) == (1, [])


def test_its_backend_is_never_cached(project):
    """The adapter may run a program, a change to which no key would show."""
    runs = [tokparity("check", "--backend=plain", "-kloading.engine", "--out=twice", cwd=project) for _ in "12"]
    assert [("passed" in run.out, "from the cache" in run.out) for run in runs] == [(True, False)] * 2


def test_its_baseline_gates_a_run_whose_causes_are_reworded(stored, project, run):
    assert {finding["cause"] for finding in run.findings()} == {"reworded"}
    for report in (project / "reports", stored / "report.json"):
        gate = tokparity("gate", report, "--baseline", stored / "baseline.json", "--strict")
        assert (gate.code, "no regression, 0 mended" in gate.out) == (0, True), gate.out


def test_its_baseline_still_tells_one_value_from_another(stored, run, tmp_path):
    report = json.loads(json.dumps(run.report))
    for finding in (item for cell in report["results"] for item in cell["findings"]):
        if finding["code"] == "gguf-pre-wrong":
            finding["values"]["stored"] = "qwen2"
    (tmp_path / "report.json").write_text(json.dumps(report))
    gate = tokparity("gate", tmp_path, "--baseline", stored / "baseline.json")
    assert (gate.code, "gguf-pre-wrong" in gate.out.partition("Mended")[0]) == (1, True)


def holds(now, before):
    """Whether all that was stored is still there. Keys may have been added."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds, now, before))
    return now == before


def test_its_report_and_baseline_open_whole(stored):
    report, baseline = stored / "report.json", stored / "baseline.json"
    assert holds(json.loads(report_json(read_report(report))), json.loads(report.read_text()))
    assert json.loads(baseline_json(read_baseline(baseline))) == json.loads(baseline.read_text())


def test_its_site_keeps_its_history_and_links(stored, project, run, tmp_path):
    site = shutil.copytree(stored / "site", tmp_path / "site")
    before = json.loads((stored / "surface.json").read_text())["site"]
    published = tokparity("publish", project / "reports", "--site", site, "--keep-history")
    assert "from 2 runs" in published.out
    for path, anchors in before.items():
        assert set(anchors) <= set(re.findall(r'id="(.*?)"', (site / path).read_text())), path


def test_its_own_check_runs_under_pytest(project):
    command = [sys.executable, "-m", "pytest", "own_check.py", "-p", "tokparity.plugin", "--backend=gguf", "--out=own"]
    assert subprocess.run(command, cwd=project, capture_output=True).returncode == 1
    assert results(json.loads((project / "own/report.json").read_text())) == {
        ("sound", "gguf", "own.closer"): ("fail", ["closer-whole"]),
        ("faulty", "gguf", "own.closer"): ("fail", ["closer-whole"]),
        ("accepted", "gguf", "own.closer"): ("skipped", []),
    }
