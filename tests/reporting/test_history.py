"""On a site, a cell keeps its last result until it is checked again or the release's files change."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from releases import EOS, byte_level
from reports import cell, finding, load, publish, save
from running import check, tokparity
from tokparity.reporting import reading
from tokparity.reporting.site import archive

FAILED, TOKENIZED = cell("m hf eos.declared", finding()), cell("m tokenizers parity.text")


def badge(site):
    return ElementTree.parse(site / "badges/m.svg").getroot().get("aria-label").removeprefix("tokenizer parity: ")


def nights(folder, *runs):
    """Publishes each run, given as its cells and the digest of its folder, and returns the badge after each."""
    badges = []
    for day, (cells, digest) in enumerate(runs, 1):
        info = {"files": {"folder": digest}} if digest else None
        path = save(folder / f"{day}.json", *cells, started=f"2026-01-0{day}T00:00:00Z", info=info)
        badges.append(badge(publish(folder, path, "--keep-history")))
    return badges


@pytest.mark.parametrize("digest", ["a", None])
@pytest.mark.parametrize("later", [[TOKENIZED], [TOKENIZED, cell("m hf eos.declared", status="skipped")]])
def test_a_failure_stays_with_its_date_until_it_is_checked_again(tmp_path, digest, later):
    assert nights(tmp_path, ([FAILED], digest), (later, digest), (later, digest)) == ["fail"] * 3
    (kept,) = (one for one in load(tmp_path / "site/report.json")["results"] if one["backend"] == "hf")
    assert (kept["status"], kept["started"]) == ("fail", "2026-01-01T00:00:00Z")
    assert all("as of 2026-01-01" in (tmp_path / "site" / page).read_text() for page in ("index.html", "models/m.md"))
    again = save(tmp_path / "again.json", cell("m hf eos.declared"), started="2026-02-01T00:00:00Z")
    assert badge(publish(tmp_path, again, "--keep-history")) == "pass"


def test_once_the_files_change_it_is_an_open_question_and_no_plain_pass(tmp_path):
    runs = [([FAILED], "a"), ([TOKENIZED], "b"), ([TOKENIZED], "b"), ([cell("m hf eos.declared")], "b")]
    assert nights(tmp_path, *runs) == ["fail", *["pass, some checks not run"] * 2, "pass"]


def test_real_runs_tell_whether_the_files_changed(tmp_path):
    release, badges = byte_level(), []
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(EOS)
    release.gguf["tokenizer.ggml.eot_token_id"] = release.id(EOS)
    (gguf := tmp_path / "m.gguf").write_bytes(Path(release.write(tmp_path / "m")["gguf"]).read_bytes())
    (tmp_path / "m/model.gguf").unlink()
    for day, (options, written) in enumerate(
        [(["--gguf", gguf], "README.md"), ([], "README.md"), ([], "special_tokens_map.json")], 1
    ):
        (tmp_path / "m" / written).write_text("{}" + " " * day)
        run = check(tmp_path, "m", *options, "--backend", "gguf", "--profile", "quick")
        run.report["run"]["started"] = f"2026-01-0{day}T00:00:00Z"
        (tmp_path / "night.json").write_text(json.dumps(run.report))
        badges.append(badge(publish(tmp_path, tmp_path / "night.json", "--keep-history")))
    assert badges == ["fail", "fail", "pass, some checks not run"]


def test_a_night_reads_only_itself_and_gives_the_site_that_all_nights_give(tmp_path, monkeypatch):
    def night(day):
        return save(
            tmp_path / f"{day}.json", FAILED if day % 2 else cell("m hf eos.declared"), started=f"2026-01-0{day}"
        )

    def contents(site):
        return {path.relative_to(site): path.read_text() for path in site.rglob("[!.]*.*")}

    site = publish(tmp_path, *map(night, range(2, 9)))
    read = []
    monkeypatch.setattr(archive, "read_report", lambda path: read.append(path.name) or reading.read_report(path))
    publish(tmp_path, night(9), "--keep-history")
    assert set(read) == {"9.json"}
    assert contents(site) == contents(publish(tmp_path / "at once", *map(night, range(2, 10))))

    min(site.glob("runs/*")).unlink()
    publish(tmp_path, night(1), "--keep-history")
    expected = contents(publish(tmp_path / "others", *map(night, (1, *range(3, 10)))))
    assert contents(site) == expected
    (site / ".tokparity-history.json").write_text('{"tokparity": ')
    run = tokparity("publish", night(9), "--site", site, "--keep-history")
    assert (contents(site), "reading 8 runs" in run.err) == (expected, True)
