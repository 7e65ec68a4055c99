"""Adapters, each on top of a healthy base."""

import pytest

from adapters import INPUT, NEW, OUTPUT, OnBases, adapter, append, base, drop_the_tokenizer, matrix, save
from mock_hub import Hub, serving
from releases import CLOSE, EOS, SPARE
from running import check, tokparity

pytestmark = pytest.mark.slow

ROWS = ("--backend", "files", "-k", "special.rows")
cases = OnBases("--backend", "hf", "-k", "(files and (loading or special)) or (eos.declared and stop)")


@cases.healthy(adapter)
def untouched(r):
    pass


@cases.healthy(adapter)
def without_a_tokenizer(r):
    drop_the_tokenizer(r)


@cases.healthy(adapter)
def saved_by_mlx_lm(r):
    config = {"model": "base", "fine_tune_type": "lora", "num_layers": 1, "lora_parameters": {"rank": 8}}
    r.files = {"adapter_config.json": config, "adapters.safetensors": r.files["adapter_model.safetensors"]}


@cases.fault({"no-embedding-row": "fail"}, "files special.rows", NEW, "its base, base", "modules_to_save", base=adapter)
def token_without_a_row(r):
    append(r)
    r.files["config.json"] = r.config  # it has the new size, and no loader reads it


@cases.fault({"no-embedding-row": "fail"}, "files special.rows", "no output matrix", base=adapter)
def only_the_input_matrix_is_saved(r):
    append(r)
    save(r, {f"{INPUT}.weight": matrix()})


@cases.fault({"no-embedding-row": "fail"}, "files special.rows", "adapter_model.safetensors", base=adapter)
def saved_before_resizing(r):
    append(r)
    save(r, {f"{name}.weight": matrix(606) for name in (INPUT, OUTPUT)})


@cases.healthy(adapter)
def saved_as_modules(r):
    append(r)
    save(r, {f"{name}.modules_to_save.weight": matrix() for name in (INPUT, OUTPUT)})


@cases.healthy(adapter)
def saved_as_base_layers(r):
    append(r)
    save(r, {f"{INPUT}.token_adapter.base_layer.weight": matrix(640), f"{OUTPUT}.base_layer.weight": matrix(640)})


@cases.healthy(adapter)
def saved_in_a_pickle(r):
    append(r)
    r.files["adapter_model.bin"] = r.files.pop("adapter_model.safetensors")


@cases.fault({"marker-untrained": "warn"}, "files special.trained", "base/model.safetensors", CLOSE, base=adapter)
def marker_that_the_base_never_learnt(r):
    r.files["adapter_config.json"]["base_model_name_or_path"] = "untrained"


@cases.healthy(adapter)
def marker_that_the_adapter_learnt(r):
    marker_that_the_base_never_learnt(r)
    save(r, {f"{INPUT}.weight": matrix(606)})


@cases.healthy(adapter)
def marker_learnt_as_a_difference(r):
    marker_that_the_base_never_learnt(r)
    save(r, {f"{INPUT}.lora_embedding_A": matrix(2)})


@cases.fault(
    {"reply-runs-on": "fail"}, "hf eos.declared", "generation_config.json is from the base", "merged", base=adapter
)
def stop_token_in_a_file_that_is_not_read(r):
    append(r)
    save(r, {f"{name}.weight": matrix() for name in (INPUT, OUTPUT)})
    r.tokenizer_config |= {"eos_token": NEW, "chat_template": r.tokenizer_config["chat_template"].replace(CLOSE, NEW)}
    r.files["generation_config.json"] = {"eos_token_id": [r.id(NEW), r.id(EOS)]}


@cases.fault({"truncation-saved": "warn"}, "files loading.settings", "tokenizer.json is from the base", base=adapter)
def fault_of_the_base(r):
    drop_the_tokenizer(r)
    r.files["adapter_config.json"]["base_model_name_or_path"] = "truncating"


@cases.fault({"no-embedding-row": "warn"}, "files special.rows", NEW, "under lm_head", base=adapter)
def only_its_input_row_is_trainable(r):
    append(r)
    r.files["adapter_config.json"]["trainable_token_indices"] = [r.id(NEW)]
    save(r, {f"{INPUT}.token_adapter.trainable_tokens_delta": matrix(1)})


@cases.healthy(adapter)
def both_of_its_rows_are_trainable(r):
    only_its_input_row_is_trainable(r)
    r.files["adapter_config.json"]["trainable_token_indices"] = {"embed_tokens": [r.id(NEW)], "lm_head": [r.id(NEW)]}


@cases.healthy(adapter)
def its_row_is_trainable_and_tied(r):
    only_its_input_row_is_trainable(r)
    r.files["adapter_config.json"]["base_model_name_or_path"] = "tied"


@cases.fault({"no-embedding-row": "fail"}, "files special.rows", NEW, base=adapter)
def another_row_is_trainable(r):
    only_its_input_row_is_trainable(r)
    r.files["adapter_config.json"]["trainable_token_indices"] = [5]


@cases.fault({"reply-runs-on": "fail"}, "hf eos.declared", SPARE, base=adapter)
def lone_template_ends_with_another_token(r):
    r.files["chat_template.jinja"] = r.tokenizer_config["chat_template"].replace(CLOSE, SPARE)
    drop_the_tokenizer(r)


@cases.healthy(base)
def whole_model_that_kept_its_adapter(r):
    r.files["adapter_config.json"] = {"base_model_name_or_path": "./gone"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("adapters"))


@cases.each()
def test_planted(run, case):
    case.verify(run)


def test_what_cannot_be_told_is_skipped(run):
    for name, check_id, status, words in (
        ("saved_in_a_pickle", "special.rows", "skipped", "pickle"),
        ("marker_learnt_as_a_difference", "special.trained", "skipped", "lora_embedding_A"),
        ("marker_that_the_adapter_learnt", "special.trained", "pass", ""),
        ("saved_as_modules", "special.rows", "pass", ""),
    ):
        cell = run.cell(name, "files", check_id)
        assert (cell["status"], words in (cell.get("reason") or "")) == (status, True), cell


@pytest.mark.parametrize("name", ["./gone", "m", None, 7])
def test_a_base_that_cannot_be_had_is_an_error(tmp_path, name):
    release = adapter()
    release.files["adapter_config.json"]["base_model_name_or_path"] = name
    release.write(tmp_path / "m")
    run = check(tmp_path, "m", *ROWS)
    assert (run.code, "Set base_model_name_or_path in adapter_config.json" in run.out) == (2, True)


def test_an_adapter_and_its_base_on_the_hub(tmp_path):
    release = adapter()
    append(release)
    release.files["adapter_config.json"] |= {"base_model_name_or_path": "o/base", "revision": "v1"}
    with serving(Hub(tmp_path)) as hub:
        hub.push(release.files)
        assert "its base cannot be had: o/base" in check(tmp_path, "o/m", *ROWS, **hub.variables).out
        hub.push(base().files, "o/base", "v1")
        assert check(tmp_path, "o/m", *ROWS, **hub.variables).alarms() == {"no-embedding-row": "fail"}
        save(release, {f"{name}.weight": matrix() for name in (INPUT, OUTPUT)})
        hub.push(release.files)
        assert check(tmp_path, "o/m", *ROWS, **hub.variables).cell()["status"] == "pass"


@pytest.mark.parametrize("command", [["fix", "m"], ["add-tokens", "m", NEW]])
def test_an_adapter_is_not_rewritten(tmp_path, command):
    base().write(tmp_path / "base")
    adapter().write(tmp_path / "m")
    run = tokparity(*command, "--out", "out", cwd=tmp_path)
    assert (run.code, "Merge it first" in run.err, (tmp_path / "out").exists()) == (2, True, False)


def test_the_verdict_is_for_the_merged_model_and_fix_is_not_offered(tmp_path):
    base().write(tmp_path / "base")
    lone_template_ends_with_another_token(release := adapter())
    release.write(tmp_path / "m")
    run = check(tmp_path, "m", "--backend", "hf", "-k", "eos.declared or chat.copies")
    assert run.alarms() == {"reply-runs-on": "fail"}
    assert ("next: tokparity explain" in run.out, "once the adapter is merged" in run.out) == (True, True)
