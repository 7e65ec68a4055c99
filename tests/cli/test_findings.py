"""`tokparity explain` and `tokparity accept`."""

import shutil

import pytest
import yaml

from releases import byte_level, remove_byte
from reports import cell, finding, save
from running import check, tokparity, write_models
from tokparity.config.manifest import load_manifest
from tokparity.core.results import Status
from tokparity.plugin.known import accepts
from tokparity.reporting.catalogue import catalogue

CODE = "reply-runs-on"
ITEM = "{code: reply-runs-on, backend: [hf], place: {file: a.json}, values: {id: 2}, reason: 'no: #1, café'}"
SEEN = finding(place={"file": "a.json"}, values={"id": 2})
OLD = "{code: a, reason: b}"


def accept(folder, *arguments, code=CODE):
    return tokparity("accept", code, "--reason", "no: #1, café", *arguments, cwd=folder)


def test_every_code_is_explained():
    for name, code in catalogue().items():
        assert all(words.endswith(".") and "<%" not in words for words in (code.hurts, code.advice)), name
    said = " ".join(tokparity("explain", f"[{CODE}]").out.split())
    assert all(words in said for words in (catalogue()[CODE].hurts, catalogue()[CODE].advice, "usually a failure"))
    assert len(tokparity("explain").out.splitlines()) == len(catalogue())
    assert 'Did you mean "reply-runs-on"?' in tokparity("explain", "reply-run-on").err


@pytest.mark.parametrize(
    "marked",
    [
        "# 字\nmodels:\n  - name: m\n    hf: .  # here«\n    known:\n      - ITEM»\n\n  # next\n  - {name: n, hf: .}\n",
        "models:\n- name:\tm\n  hf: .«\n  known:\n    - ITEM»",
        "models:\n- name: m\n  known:  # none yet«\n    - ITEM»\n  hf: .\n",
        "models:\n- name: m\n  known:\n  # old\n  - code: a\n    reason: |\n      - b«\n  - ITEM»\n  hf: .\n",
        f"models:\n- name: m\n  hf: .\n  known: [{OLD}«, ITEM»,]  # old\n",
        "models:\n- name: m\n  hf: .\n  known: [«ITEM»]\n",
        "models: [{name: m, hf: .«, known: [ITEM]» }]\n",
        "all: &all {eos: x}\nmodels:\n- name: m\n  hf: .\n  expect: *all«\n  known:\n    - ITEM»\n",
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_accept_only_inserts(tmp_path, marked, encoding, newline):
    """What stands between « and » is added."""
    start, added, end = marked.replace("ITEM", ITEM).replace("\n", newline).replace("»", "«").split("«")
    (path := tmp_path / "models.yaml").write_bytes((start + end).encode(encoding))
    save(tmp_path / "reports/report.json", cell("m hf a.b", SEEN))
    for _ in range(2):
        assert accept(tmp_path, "--only", "m").code == 0
        assert path.read_bytes() == (start + added + end).encode(encoding)


def test_accept_changes_no_other_entry(tmp_path):
    text = f"models:\n- &m {{name: m, hf: ., known: [{OLD}]}}\n- {{<<: *m, name: n}}\n"
    (tmp_path / "models.yaml").write_text(text)
    save(tmp_path / "reports/report.json", cell("m hf a.b", SEEN), cell("n hf a.b", SEEN))
    for name in "mn":
        run = accept(tmp_path, "--only", name)
        assert (run.code, f"by hand: - {ITEM}" in run.err, (tmp_path / "models.yaml").read_text()) == (2, True, text)


def test_accept_takes_no_more_than_the_report_shows(tmp_path):
    path = write_models(tmp_path, [{"name": name, "hf": "."} for name in "mn"])
    assert "there is no reports/report.json" in accept(tmp_path, "--only", "m").err
    save(tmp_path / "reports/report.json", cell("m hf a.b", finding()))
    assert "too old" in accept(tmp_path).err
    cells = [cell(f"m{row} gguf eos.declared", SEEN.but(status=Status.WARN)) for row in ("", "+b.gguf")]
    save(tmp_path / "reports/report.json", *cells, cell("n hf eos.declared", finding("other", "note")))
    assert "only a note" in accept(tmp_path, code="other").err
    assert "Did you mean" in accept(tmp_path, code="reply-run-on").err
    assert "has no reply-runs-on" in accept(tmp_path, "--only", "n").err
    assert accept(tmp_path).code == 0
    m, n = yaml.safe_load(path.read_text())["models"]
    assert (m["known"], "known" in n) == ([yaml.safe_load(ITEM) | {"backend": ["gguf"], "grade": "warn"}], False)


def test_what_is_accepted_passes(tmp_path):
    release = byte_level()
    release.generation_config["eos_token_id"] += [release.id("Ġwater"), release.id("Ġriver")]
    write_models(tmp_path, [release.write(tmp_path / "m")])
    arguments = ("--backend", "exllamav2", "-k", "eos.declared")
    assert check(tmp_path, *arguments).code == 1
    assert accept(tmp_path, code="reply-cut-short").out.count("now accepts") == 2
    assert check(tmp_path, *arguments).code == 0
    assert "already accepts" in accept(tmp_path, code="reply-cut-short").out


@pytest.mark.parametrize("letters", ["7Z", "\u0102"])  # the second is another control character, and only warns
def test_an_accepted_warning_hides_no_other_loss(tmp_path, letters):
    def losing(*lost):
        release = byte_level()
        for letter in lost:
            remove_byte(release, letter)
        release.gguf = None
        shutil.rmtree(tmp_path / "m", ignore_errors=True)
        return release.write(tmp_path / "m")

    write_models(tmp_path, [losing("\u0101")])
    arguments = ("--backend", "tokenizers", "-k", "roundtrip", "--strict")
    assert check(tmp_path, *arguments).alarms() == {"byte-tokens-missing": "warn"}
    assert accept(tmp_path, code="byte-tokens-missing").code == 0
    assert check(tmp_path, *arguments).code == 0
    losing("\u0101", *letters)
    assert list(check(tmp_path, *arguments).alarms()) == ["byte-tokens-missing"]


@pytest.mark.parametrize("value", ["null", "", None, 1e-05, True, "007", ["\x00\n", {"id": -1}], "a: b # c"])
def test_any_value_is_read_back_as_it_was_accepted(tmp_path, value):
    path, seen = write_models(tmp_path, [{"name": "m", "hf": "."}]), SEEN.but(values={"stored": value})
    save(tmp_path / "reports/report.json", cell("m hf a.b", seen))
    assert accept(tmp_path).code == 0
    (known,) = load_manifest(path, kinds=["hf"]).contents.models[0].known
    others = [seen.but(values={"stored": "other"}), seen.but(values={"stored": value, "more": 1}), seen.but(place=None)]
    assert [accepts(known, item) for item in (seen.but(cause="reworded"), *others)] == [True, False, False, False]
