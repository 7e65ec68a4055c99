"""The user's own text and local paths stay out of everything that is posted or published."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest

from releases import CLOSE, OPEN, byte_level, remove_byte
from reports import cell, finding, load, publish, save
from running import check, tokparity, write_models
from tokparity.core.results import Example
from tokparity.reporting.legacy import old_anchor_digest

pytestmark = pytest.mark.slow

SECRET = "Zanzibar"
# It loses a system message, and quotes the user's text in an error.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages if m.role != 'system' %}"
    "{% if m.content.endswith('!!') %}{{ raise_exception('rude: ' + m.content) }}{% endif %}"
    f"{OPEN}{{{{ m.role }}}}\n{{{{ m.content }}}}{CLOSE}{{{{ '\\n' }}}}{{% endfor %}}"
    f"{{% if add_generation_prompt %}}{OPEN}assistant{{{{ '\\n' }}}}{{% endif %}}"
)
ARGUMENTS = ("--backend", "gguf", "--backend", "tokenizers", "--chats", "chats.jsonl", "--corpus", "own.txt")


def chat(*messages):
    return json.dumps({"messages": [{"role": role, "content": text} for role, text in messages]}) + "\n"


def holding(words, *folders):
    return [path.name for folder in folders for path in folder.rglob("*.*") if words in path.read_text()]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, release = tmp_path_factory.mktemp("private"), byte_level()
    release.use_template(TEMPLATE)
    release.gguf["tokenizer.ggml.pre"] = "qwen2"
    remove_byte(release, "Z")
    write_models(folder, [release.write(folder / "m") | {"golden": "golden.jsonl"}])
    chats = [[("user", "Hi")], [("system", f"Meet in {SECRET}"), ("user", "Hi")], [("user", f"{SECRET}!!")]]
    (folder / "chats.jsonl").write_text("".join(chat(*messages) for messages in chats))
    (folder / "own.txt").write_text(f"the river\n\nthe town\n\nwe met in {SECRET} at\n\n1 today\n")
    (folder / "golden.jsonl").write_text(json.dumps({"text": f"pinned {SECRET}", "ids": [1]}))
    save(folder / "empty.json", cell("m files loading.files"))
    tokparity("gate", "empty.json", "--baseline", "empty-baseline.json", "--update", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def run(project):
    return check(project, *ARGUMENTS, "--profile", "quick")


def test_only_the_terminal_and_the_runs_own_report_have_the_text(project, run):
    assert {item["private"]["file"] for item in run.findings() if SECRET in json.dumps(item)} == {
        "chats.jsonl",
        "own.txt",
        "golden.jsonl",
    }
    gate = tokparity("gate", "reports", "--baseline", "empty-baseline.json", "--markdown", "out/gate.md", cwd=project)
    tokparity("gate", "reports", "--baseline", "out/baseline.json", "--update", cwd=project)
    site = publish(project, project / "reports")
    assert (SECRET in run.out, SECRET in gate.out) == (True, True)
    assert holding(SECRET[1:], project / "reports", project / "out", site) == ["report.json"]
    for path in (project / "reports/report.md", project / "out/gate.md", site / "models/m.html"):
        for words in ("chats.jsonl, line 2", "the messages system, user", "golden.jsonl, line 1"):
            assert words in path.read_text(), (path.name, words)
    assert holding("own.txt, line 5", site / "models") == ["m.html"]
    assert "own.txt, line 5" in (project / "reports/report.md").read_text()
    same = tokparity("gate", "reports", "--baseline", "out/baseline.json", "--strict", cwd=project)
    assert "no regression, 0 mended, 0 new" in same.out


def test_the_command_to_rerun_names_the_file_and_shows_the_finding(project, run, tmp_path):
    commands = {(item["reproduce"], item["code"]) for item in run.findings() if "private" in item}
    assert len(commands) > 4
    for command, code in commands:
        assert f"[{code}]" in tokparity(*shlex.split(command)[1:], "--out", tmp_path, cwd=project).out, command


def test_accepting_such_a_finding_commits_none_of_it(project, run, tmp_path):
    models = shutil.copy(project / "models.yaml", project / "accepted.yaml")
    assert tokparity("accept", "own-chat-refused", "--reason", "meant", "--models", models, cwd=project).code == 0
    again = tokparity("check", "--models", models, *ARGUMENTS, "-k", "chat.renders", "--out", tmp_path, cwd=project)
    assert (again.code, SECRET in models.read_text()) == (0, False)


def test_nor_does_pytests_own_junit_file(project, tmp_path):
    options = [*ARGUMENTS, "-k", "chat.renders", f"--out={tmp_path}", f"--junitxml={tmp_path / 'pytest.xml'}"]
    command = [sys.executable, "-m", "pytest", "-p", "tokparity.plugin", *options]
    assert SECRET in subprocess.run(command, cwd=project, capture_output=True, text=True).stdout
    assert holding(SECRET, tmp_path) == ["report.json"]
    assert "chats.jsonl, line 3" in (tmp_path / "pytest.xml").read_text()


def test_a_deep_run_does_not_keep_the_corpus_for_later_runs(project, tmp_path):
    arguments = ("--backend", "tokenizers", "--corpus", "own.txt", "--profile", "deep", "-k", "roundtrip.corpus")
    assert (
        tokparity("check", *arguments, "--out", tmp_path / "out", cwd=project, TOKPARITY_CACHE=str(tmp_path)).code == 1
    )
    assert list(tmp_path.rglob("*.txt")) == []


@pytest.mark.parametrize("history", [["--keep-history"], []])
def test_publishing_again_cleans_the_runs_of_an_earlier_release_and_keeps_their_links(tmp_path, history):
    private = {"place": {}, "examples": [Example(text=SECRET)], "cause": f"it has {SECRET}"}
    of_a_chat = finding(
        "own-chat-refused",
        summary=f"train.jsonl, lines 3, 9: {SECRET}",
        values={"error": SECRET, "own": True},
        chat={"messages": [{"role": SECRET, "content": SECRET}]},
        reproduce=f"tokparity render m {SECRET}",
        **private,
    )
    of_a_text = finding("unexplained", values={"engine": "e", "inputs": [SECRET]}, **private)
    site = publish(tmp_path, new := save(tmp_path / "new.json", cell("n hf a.b"), started="2026-02-01T00:00:00Z"))
    old = save(site / "runs/old.json", cell("m files chat.renders", of_a_chat), cell("m hf parity.corpus", of_a_text))
    publish(tmp_path, new, *history)
    assert (holding(SECRET, site), "train.jsonl, lines 3, 9" in old.read_text()) == ([], True)
    if history:
        page = (site / "models/m.html").read_text()
        assert all(f'id="{item.code}-{old_anchor_digest("m", item)}"' in page for item in (of_a_chat, of_a_text))


@pytest.mark.parametrize(
    "base", ["/lustre/acme lab/acme/base", "/gpfs/acme/base", "C:\\Users\\acme\\base", "out/acme/base"]
)
def test_no_local_path_is_published_whatever_its_root(tmp_path, base):
    adapter, release = byte_level(), byte_level()
    adapter.gguf = release.gguf = None
    adapter.files["adapter_config.json"] = {"base_model_name_or_path": base}
    entry = release.write(tmp_path / "m")
    (own := tmp_path / "acme's files").mkdir()
    (own / "golden.jsonl").write_text(json.dumps({"text": "a", "ids": [1]}))
    (own / "server.ini").write_text("[m]\nrepo = .\neos_token_ids = 9999\n")
    entries = [adapter.write(tmp_path / "adapter")]
    for number, folder in enumerate([own, "/lustre/acme lab/acme"]):
        consumers = [{"kind": "exllama-ini", "path": f"{folder}/server.ini"}]
        entries.append(entry | {"name": f"m{number}", "golden": f"{folder}/golden.jsonl", "consumers": consumers})
    write_models(tmp_path, entries)
    run = check(tmp_path, "--backend", "tokenizers", "-k", "golden or consumers or loading.files")
    assert ({"golden-differs", "consumer-token-unknown"} <= run.alarms().keys(), base in " ".join(run.out.split())) == (
        True,
        True,
    )
    site = publish(tmp_path, tmp_path / "reports")
    assert [holding(words, site) for words in ("acme", "lustre", "gpfs", tmp_path.name)] == [[]] * 4
    assert "golden.jsonl" in json.dumps(load(site / "report.json"))


def test_nor_is_one_in_an_earlier_releases_report_or_an_endpoints_address(tmp_path):
    lost = cell("m files a.b", status="error", reason="m: its base cannot be had: /lustre/acme/base: no such folder")
    down = cell("m endpoint a.b", status="error", reason="--endpoint: http://acme.internal:8000/v1/models answers")
    assert holding("acme", publish(tmp_path, save(tmp_path / "1.json", lost, down))) == []
