"""Splitting a run by model, and joining the parts."""

from pathlib import Path

import pytest

from releases import byte_level
from reports import cell, finding, load, report
from running import FAST, check, tokparity, write_models
from tokparity.config.manifest import Contents, Entry, Manifest
from tokparity.config.plan import Plan, parse_shard
from tokparity.core.errors import TokparityError
from tokparity.reporting.merge import gaps, merged

HERE = "m exllamav2 eos.generation"


def names_in(shard, count):
    contents = Contents(models=[Entry(name=f"m{number}", hf="x") for number in range(count)])
    return [
        row.name for row in Plan(manifest=Manifest(contents=contents, folder=Path()), shard=parse_shard(shard)).rows
    ]


def parts(*reports):
    return {Path(f"part{number}"): item for number, item in enumerate(reports)}


def test_shards_cover_each_model_once_and_stay_put():
    shards = [names_in(f"{index}/3", 90) for index in (1, 2, 3)]
    assert sorted(name for shard in shards for name in shard) == sorted(names_in(None, 90))
    assert min(map(len, shards)) >= 20
    assert names_in("2/3", 200)[: len(shards[1])] == shards[1]


def test_more_models_than_one_pytest_session_takes(tmp_path):
    entry = byte_level().write(tmp_path / "m")
    write_models(tmp_path, [entry | {"name": f"m{number}"} for number in range(205)])
    run = check(tmp_path, *FAST, "-k", "loading.settings and (m7/ or m20)")
    assert (run.code, run.report["complete"]) == (0, True)
    assert list(run.report["models"]) == ["m7", "m20", *(f"m{number}" for number in range(200, 205))]


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "a/b", "-1/2", ""])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(TokparityError, match="Give I/N"):
        parse_shard(text)


def test_real_shards_merge_into_the_whole_run(tmp_path):
    faulty = byte_level()
    faulty.gguf["tokenizer.ggml.pre"] = "qwen2"
    write_models(tmp_path, [byte_level().write(tmp_path / "healthy"), faulty.write(tmp_path / "faulty")])
    whole = check(tmp_path, *FAST, "--no-cache").outcomes()
    runs = [tokparity("check", *FAST, "--shard", f"{at}/3", "--out", f"parts/{at}", cwd=tmp_path) for at in (1, 2, 3)]
    assert sorted(run.code for run in runs) == [0, 0, 1]
    assert any("is empty" in run.out for run in runs)
    assert tokparity("merge", "parts", "--out", "all", cwd=tmp_path).code == 0
    run = runs[0]
    run.report = load(tmp_path / "all/report.json")
    assert (run.report["complete"], run.outcomes()) == (True, whole)
    short = tokparity("merge", "parts/1", "parts/3/report.json", "--out", "short", cwd=tmp_path)
    assert (short.code, "shard 2/3 is missing" in short.err) == (2, True)
    assert load(tmp_path / "short/report.json")["complete"] is False


def test_a_cell_that_ran_takes_the_place_of_a_skipped_one():
    cpu, gpu = report(cell(HERE, status="skipped"), cell("m hf chat.ids")), report(cell(HERE, finding()), seed=5)
    for order in ((cpu, gpu), (gpu, cpu, gpu)):
        assert {item.check: item.status for item in merged(parts(*order)).results} == {
            "eos.generation": "fail",
            "chat.ids": "pass",
        }


def test_a_model_keeps_the_seed_of_its_shard():
    whole = merged(parts(report(cell(HERE), seed=1), report(cell("n hf chat.ids"), seed=2)))
    assert (whole.run.seed, whole.models["m"].seed, whole.models["n"].seed) == (1, None, 2)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (report(cell(HERE)), "eos.generation is fail in part0 and pass in part1"),
        (report(cell(HERE, finding("reply-cut-short"))), "fail for another cause"),
        (report(cell("n exllamav2 chat.ids"), versions={"exllamav2": "2"}), "exllamav2 is 1.0 in part0 and 2 in"),
        (report(cell("m hf chat.ids"), revision="bbb"), "the revision of m"),
        (report(cell("n hf chat.ids"), profile="deep"), "the profile"),
    ],
)
def test_parts_that_conflict_are_refused(other, message):
    with pytest.raises(TokparityError, match=message):
        merged(parts(report(cell(HERE, finding())), other))


def test_shards_of_different_runs_do_not_make_a_whole():
    shards = [report(shard={"index": index, "count": 2, "selection": name}) for index, name in ((1, "a"), (2, "b"))]
    assert gaps(parts(*shards))[:2] == ["shard 2/2 is missing", "shard 1/2 is missing"]
    assert not merged(parts(report(cell(HERE), complete=False))).complete
