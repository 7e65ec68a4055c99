"""The files that `publish` writes, and those that it leaves."""

import re
import shlex
import shutil
from xml.etree import ElementTree

import pytest

from releases import CLOSE, byte_level
from reports import cell, finding, load, publish, report, save
from running import FAST, ROOT, check, tokparity, write_models
from tokparity.core.results import Example
from tokparity.reporting.site import publishing
from tokparity.reporting.site.public import for_the_public


def test_the_snippet_for_a_model_card_and_every_link(tmp_path):
    accepted = finding(status="known", grade="fail", accepted="a reason", summary="replies never end")
    cells = [cell("m hf a.b", accepted), cell("m hf a.c", status="skipped"), cell("n gguf a.b", finding())]
    site = publish(tmp_path, path := save(tmp_path / "1.json", *cells))
    for page in site.rglob("*.html"):
        for file, anchor in re.findall(r'(?:href|src)="(?!data:)([^"#]*)#?([^"]*)"', page.read_text()):
            assert not anchor or f'id="{anchor}"' in (page.parent / file if file else page).read_text()
            assert (page.parent / file).exists()
    card = (publish(tmp_path, path, "--url", "https://example.org/x/") / "models/m.md").read_text()
    assert card.startswith(
        "[![Tokenizer parity](https://example.org/x/badges/m.svg)](https://example.org/x/models/m.html)"
    )
    assert ("| transformers 1.0 | fail, known |" in card, "- replies never end" in card) == (True, True)
    labels = [ElementTree.parse(site / f"badges/{name}.svg").getroot().get("aria-label") for name in "mn"]
    assert labels == ["tokenizer parity: fail, known", "tokenizer parity: fail"]
    assert "starts with https://" in tokparity("publish", path, "--site", site, "--project", "javascript:a").err


def test_no_local_path_is_published_and_the_commands_run_elsewhere(tmp_path, hub):
    (home := tmp_path / "Own Folder" / "private").mkdir(parents=True)
    release = byte_level()
    release.tokenizer_config["pad_token"] = CLOSE
    commit, local = hub.push(release.files), release.write(home / "local") | {"expect": {"eos": "a"}}
    entries = [{"name": "hub", "hf": "o/m", "use": ["training"]}, local, {"name": "lost", "hf": str(home / "gone")}]
    run = check(home, "--models", write_models(home, entries), *FAST, "-k", "special.", **hub.variables)
    site = publish(tmp_path, home / "reports")
    assert (run.code, "private" in run.out) == (2, True)
    assert [path for path in site.rglob("*.*") if re.search("private|Own|pytest-", path.read_text())] == []
    commands = {(one["model"], one["check"]): one["findings"] for one in load(site / "report.json")["results"]}
    command = commands["hub", "special.padding"][0]["reproduce"]
    assert command.startswith(
        f"tokparity check o/m --revision {commit} --use training --backend files -k special.padding"
    )
    assert tokparity(*shlex.split(command)[1:], "--strict", cwd=tmp_path, **hub.variables).code == 1
    assert "--only local --models ./models.yaml" in commands["local", "special.expect"][0]["reproduce"]


@pytest.mark.parametrize(
    ("typed", "published"),
    [
        (r"diff m $'/a/b \'\n' --models /home/me/models.yaml", r"diff ./m $'/a/b \'\n' --gguf ./q.gguf"),
        ("diff clients/acme/m --json '\"/a/b\"' --gguf x/q.gguf", "diff ./m --json '\"/a/b\"' --gguf ./q.gguf"),
        ("check --only m --models '../a b/m.yaml' --corpus own/c.txt", "check ./m --gguf ./q.gguf --corpus ./c.txt"),
        ("check /new/m --against /old/m --endpoint http://10.0.0.1/v1", "check ./m --against ./earlier --endpoint URL"),
    ],
)
def test_paths_go_and_a_models_own_text_stays(typed, published):
    cause = '/own disk/a.json, ["/home/me/b.json"] and file:///home/me/c: /v1/chat/completions has "/usr/bin/env"'
    found = finding(reproduce=f"tokparity {typed}", cause=cause, examples=[Example(text="/home/me/a")])
    info = {"source": "clients/acme/m", "gguf": "/own disk/q.gguf"}
    public = for_the_public(report(cell("m hf a.b", found), info=info, revision=None))
    (item,) = public.results[0].findings
    assert item.cause == 'a.json, ["b.json"] and c: /v1/chat/completions has "/usr/bin/env"'
    assert (item.reproduce, item.examples[0].text) == (f"tokparity {published}", "/home/me/a")
    assert for_the_public(public) == public


def test_files_of_one_name_stay_apart_from_run_to_run():
    names = [next(iter(for_the_public(report(cell(f"m+/home/{at}/q.gguf hf a.b"))).models)) for at in "ab"]
    assert (len(set(names)), [name[:10] for name in names]) == (2, ["m+q.gguf ("] * 2)


def test_a_run_that_an_earlier_release_published_loses_its_paths_and_keeps_its_name(tmp_path):
    site = shutil.copytree(ROOT / "tests/stored/0.1.0/site", tmp_path / "site")
    (kept,) = site.glob("runs/*")
    kept.write_text(kept.read_text().replace("--models models.yaml", "--models /home/me/models.yaml"))
    before, again = load(kept), shutil.copy(kept, tmp_path / "again.json")
    publish(tmp_path, again, "--keep-history")
    assert (list(site.glob("runs/*")), "/home/me" in kept.read_text(), "/home/me" in str(before)) == (
        [kept],
        False,
        True,
    )
    for run in (after := load(kept), before):
        for item in (item for one in run["results"] for item in one["findings"]):
            del item["reproduce"]
    assert after["results"] == before["results"]


def test_publishing_again_keeps_runs_and_files_that_are_not_ours(tmp_path):
    site = publish(tmp_path, save(tmp_path / "1.json", cell("old hf a.b"), cell("kept hf a.b")))
    (site / "models/mine.html").write_text("mine")
    second = save(tmp_path / "2.json", cell("kept hf a.b", finding()), started="2026-02-01T00:00:00Z", complete=False)
    page = (publish(tmp_path, second, second, "--keep-history") / "index.html").read_text()
    assert all(words in page for words in ("2 runs", "as of 2026-01-01", "cut short", "New: "))
    publish(tmp_path, second)
    assert sorted(path.name for path in site.glob("models/*.html")) == ["kept.html", "mine.html"]
    assert len(list(site.glob("runs/*"))) == 2
    (tmp_path / "index.html").write_text("mine")
    assert tokparity("publish", second, "--site", tmp_path).code == 2
    assert (tmp_path / "index.html").read_text() == "mine"
    (site / "engines/gguf.html").write_text("mine")
    assert tokparity("publish", save(tmp_path / "3.json", cell("m gguf a.b")), "--site", site).code == 2


def test_what_an_interrupted_publish_wrote_is_removed_by_the_next(tmp_path, monkeypatch):
    def write(path, text, really=publishing.write_atomically):
        if path.name == "index.html":
            raise KeyboardInterrupt
        really(path, text)

    with monkeypatch.context() as patch:
        patch.setattr(publishing, "write_atomically", write)
        tokparity("publish", save(tmp_path / "1.json", cell("old gguf a.b")), "--site", tmp_path / "site")
    assert (tmp_path / "site/models/old.html").exists()
    site = publish(tmp_path, save(tmp_path / "2.json", cell("new hf a.b")))
    assert sorted(path.stem for path in site.glob("[bem]*/*")) == ["hf", "new", "new", "new"]
