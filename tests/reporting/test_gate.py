"""The gate: each rule on small reports, and the whole on real runs."""

import pytest

from agreement import MARKDOWN
from releases import SPARE, byte_level
from reports import cell, finding, load, publish, report, save
from running import FAST, check, tokparity, write_models
from tokparity.reporting.baseline import baseline_json, baseline_of, read_baseline
from tokparity.reporting.gate import as_markdown, compare

HERE, OTHER = "m hf eos.generation", cell("m files loading.files")
FAULT = finding()


def consumer(place):
    return finding("consumer-runs-on", cause=f'{place}: stops is "</s>"', blame="consumer")


@pytest.mark.parametrize(
    ("before", "now", "headings"),
    [
        (cell(HERE), cell(HERE), ""),
        (cell(HERE, FAULT), cell(HERE, FAULT), ""),
        (cell(HERE), cell(HERE, FAULT), "Broke"),
        (cell(HERE, FAULT), cell(HERE), "Mended"),
        (cell(HERE, FAULT), cell(HERE, FAULT, finding("reply-cut-short")), "Broke"),
        (cell(HERE, FAULT), cell(HERE, finding("reply-cut-short")), "Broke Mended"),
        (cell(HERE, FAULT), cell(HERE, finding(cause="config.json: eos_token_id is 5")), "Broke Mended"),
        (cell(HERE, finding(status="warn")), cell(HERE, FAULT), "Broke"),
        (cell(HERE, finding(status="known")), cell(HERE, FAULT), "Broke"),
        (cell(HERE, FAULT), cell(HERE, finding(status="warn")), "Mended"),
        (cell(HERE, FAULT), cell(HERE, finding(status="known")), "New"),
        (cell(HERE), cell(HERE, finding(status="warn")), "New"),
        (cell(HERE), cell(HERE, finding(status="note")), ""),
        (cell(HERE), cell(HERE, status="fail"), "Broke"),
        (cell(HERE), None, "Broke"),
        (cell(HERE, FAULT), None, "Broke"),
        (cell(HERE, FAULT), cell(HERE, status="skipped"), "Broke"),
        (cell(HERE), cell(HERE, status="inapplicable"), "Broke"),
        (cell(HERE), cell(HERE, status="error"), "Broke"),
        (None, cell(HERE, status="error"), "Broke"),
        (None, cell(HERE), "New"),
        (None, cell(HERE, FAULT), "New Broke"),
        (cell(HERE, status="skipped"), None, ""),
        (cell(HERE, consumer("/a b/config.ini:3")), cell(HERE, consumer("config.ini:9")), ""),
    ],
)
def test_each_change_of_a_cell(tmp_path, before, now, headings):
    (tmp_path / "baseline.json").write_text(baseline_json(baseline_of(report(OTHER, *filter(None, [before])))))
    outcome = compare(read_baseline(tmp_path / "baseline.json"), report(OTHER, *filter(None, [now])))
    assert [change.heading for change in outcome.changes] == headings.split()


def test_strict_and_unexplained_causes():
    one, other = (cell(HERE, finding("unexplained", cause=f'unexplained: "{text}"')) for text in "ab")
    baseline = baseline_of(report(one))
    assert compare(baseline, report(other)).changes
    assert not compare(baseline, report(other, seed=7)).changes
    for text, changes in (("a", 0), ("b", 2)):
        explained = cell(HERE, finding("split-step-missing", examples=[{"text": text}]))
        assert len(compare(baseline, report(explained)).changes) == changes
    warned = report(cell(HERE, finding(status="warn")))
    assert [item.heading for item in compare(baseline_of(report(cell(HERE))), warned, strict=True).changes] == ["Broke"]


def test_a_new_check_may_show_an_old_fault():
    old = cell(HERE, FAULT)
    for fault, breaks in ((FAULT, False), (finding("reply-cut-short"), True)):
        outcome = compare(baseline_of(report(old)), report(old, cell("m files chat.renders", fault)))
        assert ("Broke" in [change.heading for change in outcome.changes]) is breaks


def test_the_markdown_has_versions_and_fits_a_comment():
    names = [f"<b>|model{number}" for number in range(1000)]
    before = report(*(cell((name, "hf", "parity.text")) for name in names))
    now = report(*(cell((name, "hf", "parity.text"), FAULT) for name in names), versions={"hf": "2.0"}, revision="bbb")
    text = as_markdown(compare(baseline_of(before), now))
    assert len(text) < 65_536
    assert "<b>" not in MARKDOWN.render(text)
    assert all(words in text for words in ("1,000 regressions", "1.0 → 2.0", "aaa111 → bbb", "set it to 2", " more"))


@pytest.mark.parametrize(
    ("options", "damage", "message"),
    [
        ({"complete": False}, str, "the report is incomplete"),
        ({"shard": {"index": 1, "count": 2}}, str, "only shard 1/2"),
        ({}, lambda text: text[:-30], "truncated"),
        ({}, lambda text: "", "truncated"),
        ({}, lambda text: "[]", "not a whole report"),
        ({}, lambda text: text.replace('"complete":true,', ""), "complete: Field required"),
        ({}, lambda text: text.replace('"schema":1', '"schema":2'), "a later tokparity"),
        ({}, lambda text: text.replace('"model":"m"', '"model":"x"'), "is not listed"),
        ({}, lambda text: text.replace('"status":"fail"', '"status":"pass"', 1), "not that of its findings"),
    ],
)
def test_a_report_that_is_not_whole_is_refused(tmp_path, options, damage, message):
    path = save(tmp_path / "report.json", cell(HERE, FAULT), **options)
    path.write_text(damage(path.read_text()))
    run = tokparity("gate", path, "--baseline", tmp_path / "baseline.json", "--update")
    assert (run.code, message in run.err, (tmp_path / "baseline.json").exists()) == (2, True, False), run.err


def test_only_update_writes_and_only_a_baseline_is_overwritten(tmp_path):
    path, baseline = save(tmp_path / "report.json", cell(HERE)), tmp_path / "baseline.json"
    assert (tokparity("gate", path, "--baseline", baseline).code, baseline.exists()) == (2, False)
    assert tokparity("gate", path, "--baseline", path, "--update").code == 2
    assert "results" in load(path)
    broken = save(tmp_path / "broken.json", cell(HERE, status="error"), OTHER)
    assert (tokparity("gate", broken, "--baseline", baseline, "--update").code, baseline.exists()) == (2, False)


def test_the_baseline_depends_on_neither_order_nor_time():
    cells = [cell("b hf parity.text", FAULT, finding("a-code")), cell("a hf chat.ids"), cell("a gguf chat.ids")]
    later = [item.model_copy(update={"seconds": 9.5, "findings": item.findings[::-1]}) for item in reversed(cells)]
    first, second = report(*cells), report(*later, started="2027-01-01T00:00:00Z", seconds=3)
    assert baseline_json(baseline_of(first)) == baseline_json(baseline_of(second))


def write_pair(folder, faulty):
    entries = []
    for name in ("one", "two"):
        release = byte_level()
        if name == faulty:
            release.gguf["tokenizer.ggml.pre"] = "qwen2"
        entries.append(release.write(folder / f"{faulty}-faulty" / name))
    write_models(folder, entries)


@pytest.mark.slow
def test_real_runs(tmp_path):
    def gate(*options):
        return tokparity("gate", "reports/report.json", "--baseline", "baseline.json", *options, cwd=tmp_path)

    both = (*FAST, "--backend", "tokenizers")
    write_pair(tmp_path, "one")
    first = check(tmp_path, *both)
    assert gate("--update").code == 0
    accepted = (tmp_path / "baseline.json").read_bytes()
    check(tmp_path, *both)
    assert gate().code == 0
    check(tmp_path, *FAST)
    dropped = gate()
    assert (dropped.code, "ran before, and is missing now" in dropped.out) == (1, True)
    write_pair(tmp_path, "two")
    second = check(tmp_path, *both)
    assert sorted(item["status"] for item in first.cells()) == sorted(item["status"] for item in second.cells())
    swapped = gate("--markdown", "gate.md")
    broke, _, mended = swapped.out.partition("Mended")
    assert (swapped.code, "two  llama.cpp" in broke, "one  llama.cpp" in mended) == (1, True, True)
    assert "tokenizer.ggml.pre" in (tmp_path / "gate.md").read_text()
    assert (tmp_path / "baseline.json").read_bytes() == accepted


def test_a_model_in_another_folder_is_gated_by_name(tmp_path):
    def gate(folder, *naming, options=()):
        check(tmp_path, byte_level().write(tmp_path / folder)["hf"], *naming, *FAST, "-k", "loading.")
        return tokparity("gate", "reports", "--baseline", "baseline.json", *options, cwd=tmp_path)

    gate("v1", options=["--update"])
    renamed = gate("v2")
    assert (renamed.code, "--name v1" in renamed.out) == (1, True)
    assert gate("v3", "--name", "v1").code == 0


def test_check_gates_its_own_run(tmp_path):
    release = byte_level()
    release.gguf["tokenizer.ggml.pre"] = "gpt-2"
    write_models(tmp_path, [release.write(tmp_path / "1") | {"name": "m"}])
    gated = (*FAST, "-k", "loading. or parity.text", "--baseline", "baseline.json")
    missing = check(tmp_path, *gated)
    assert (missing.code, missing.report) == (2, None)
    assert check(tmp_path, *gated[:-2]).code == 1
    assert tokparity(*missing.err.split("`")[1].split()[1:], cwd=tmp_path).code == 0
    same = check(tmp_path, *gated)
    assert (same.code, "gguf-pre-wrong" in same.out, "the gate passes" in same.out) == (0, True, True)
    assert check(tmp_path, *gated, "--shard", "1/2").code == 2
    unrun = check(tmp_path, *gated, "--weights", "--backend", "gguf", "-k", "loading or parity.text")
    for run in (unrun, tokparity("gate", "reports/report.json", "--baseline", "baseline.json", cwd=tmp_path)):
        assert (run.code, "were not run" in run.err, "the gate passes" in run.out) == (2, True, False)
    assert check(tmp_path, *gated, "--require", "gguf", "--gguf", "gone.gguf").code == 2
    release.rename(SPARE, "<|renamed|>")
    write_models(tmp_path, [release.write(tmp_path / "2") | {"name": "m"}])
    broken = check(tmp_path, *gated)
    assert (broken.code, "to accept this run: tokparity gate reports/report.json" in broken.out) == (1, True)
    write_models(tmp_path, [{"name": "m", "hf": "./gone"}])
    assert check(tmp_path, *gated).code == 2


def test_a_report_that_has_lost_its_fingerprints_fails(tmp_path):
    loaded, baseline = cell("m files loading.files"), tmp_path / "baseline.json"
    whole = save(tmp_path / "1.json", loaded, info={"fingerprints": {"the vocabulary": "abc"}})
    assert tokparity("gate", whole, "--baseline", baseline, "--update").code == 0
    run = tokparity("gate", save(tmp_path / "2.json", loaded), "--baseline", baseline)
    assert (run.code, "has no fingerprints" in run.out) == (1, True)


def test_an_own_check_may_raise_one_of_our_codes_with_other_values(tmp_path):
    own = finding(place={"file": "config.json"}, values={"mine": 1})
    assert (
        "the summary of"
        in (publish(tmp_path, save(tmp_path / "r.json", cell("m hf a.b", own))) / "index.html").read_text()
    )
