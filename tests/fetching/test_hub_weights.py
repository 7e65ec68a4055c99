"""Embedding rows of a hub model, read by ranges."""

import numpy as np
import pytest
import safetensors.numpy

from releases import CLOSE, byte_level
from running import check, tokparity

pytestmark = pytest.mark.slow

ROWS = ("--backend", "files", "-k", "special.rows or special.trained")
SHARD, OTHER_SHARD = "model-00002-of-00002.safetensors", "model-00001-of-00002.safetensors"


def model(rows=606, stated=606):
    """In two shards, with no training for the end of a turn."""
    release = byte_level()
    release.config["vocab_size"] = stated
    matrix = np.random.default_rng(0).normal(size=(rows, 4096)).astype(np.float32)
    matrix[release.id(CLOSE)] = 0
    return release.files | {
        "model.safetensors.index.json": {"weight_map": {"a.weight": OTHER_SHARD, "model.embed_tokens.weight": SHARD}},
        OTHER_SHARD: safetensors.numpy.save({"a.weight": matrix[:2]}),
        SHARD: safetensors.numpy.save({"model.embed_tokens.weight": matrix}),
    }


def statuses(run):
    return [run.cell("m", "files", name)["status"] for name in ("special.rows", "special.trained")]


def test_a_few_ranges_serve_every_later_run(tmp_path, hub):
    hub.push(files := model(rows=604))
    first = check(tmp_path, "o/m", *ROWS, **hub.variables)
    assert first.alarms() == {"no-embedding-row": "fail", "vocab-size-differs": "fail", "marker-untrained": "warn"}
    assert (len(hub.asked(SHARD)) <= 6, hub.asked(OTHER_SHARD), hub.sent < len(files[SHARD]) / 2) == (True, [], True)
    hub.requests.clear()
    for options in ([], ["--offline"]):
        assert check(tmp_path, "o/m", *ROWS, "--no-cache", *options, **hub.variables).alarms() == first.alarms()
    assert hub.asked("safetensors") == []
    hub.push(model())
    assert statuses(check(tmp_path, "o/m", *ROWS, **hub.variables)) == ["pass", "warn"]


@pytest.mark.parametrize(
    ("trouble", "rows", "words"),
    [("offline", "pass", "not in the cache"), ("refused", "pass", "HTTP 403"), ("whole", "fail", "ignores ranges")],
)
def test_rows_that_cannot_be_had_are_skipped_and_tried_again(tmp_path, hub, trouble, rows, words):
    commit = hub.push(files := model(rows=604))
    assert tokparity("stops", "o/m", "--format", "json", **hub.variables).code == 0
    assert hub.asked("safetensors") == []
    (tmp_path / "hf/hub/models--o--m/snapshots" / commit / SHARD).write_bytes(files[SHARD])  # which changes nothing
    hub.refusals, hub.honours_ranges = {SHARD: 403} if trouble == "refused" else {}, trouble != "whole"
    run = check(tmp_path, "o/m", *ROWS, *["--offline"] * (trouble == "offline"), **hub.variables)
    assert statuses(run) == [rows, "skipped"]
    assert words in run.cell("m", "files", "special.trained")["reason"]
    hub.refusals, hub.honours_ranges = {}, True
    assert statuses(check(tmp_path, "o/m", *ROWS, **hub.variables)) == ["fail", "warn"]


def test_a_missing_row_is_the_same_finding_with_or_without_the_weights(tmp_path, hub):
    found = []
    for files in (model(604, 604), {name: data for name, data in model(604, 604).items() if "safetensors" not in name}):
        hub.push(files)
        run = check(tmp_path, "o/m", *ROWS, **hub.variables)
        found.append(run.findings("m", "files", "special.rows"))
    assert statuses(run) == ["fail", "inapplicable"]
    assert found[0] == found[1]


def test_a_dry_run_counts_the_real_rows(tmp_path, hub):
    hub.push(model(rows=640))
    (tmp_path / "models.yaml").write_text("models: [{name: m, hf: o/m, backends: [sentencepiece]}]")
    options = ("--models", "models.yaml", "--method", "resize", "--out", "out", "--dry-run")
    run = tokparity("add-tokens", "m", "<|new|>", *options, cwd=tmp_path, **hub.variables)
    assert "stay at 640" in run.out + run.err
