"""--weights runs the real model, in transformers and in llama.cpp."""

import json

import numpy as np
import pytest
import safetensors.numpy

import tokparity
from adapters import OUTPUT, adapter
from bigrams import NEWLINE, RUNS_ON, STOPS, give, into_folder, into_gguf, matrices, nearly_copy, with_weights
from planting import Cases
from releases import CLOSE, EOS, SPARE, byte_level, word_piece, write_gguf
from running import check
from tokparity.backends import memory

pytestmark = pytest.mark.slow
ENGINES = ("--backend", "hf", "--backend", "gguf")
RUN = ("--weights", *ENGINES, "-k", "weights.loading or weights.stop or special.trained")
NEVER = {"stop-never-written": "fail"}
REFUSED = {"weights-refused": "fail"}


class OnABase(Cases):
    def write(self, folder):
        with_weights(RUNS_ON).write(folder / "base")
        super().write(folder)


cases = OnABase(*RUN)


@cases.healthy(with_weights)
def stops(r):
    pass


@cases.fault(NEVER, "hf weights.stop", CLOSE, "modules_to_save")
def untrained_row(r):
    embeddings, head = matrices(r, RUNS_ON)
    nearly_copy(r, head)
    give(r, embeddings, head)


@cases.fault(NEVER, "gguf weights.stop", "more bits", base=with_weights, blame="unknown")
def row_that_looks_trained_in_the_gguf(r):
    into_gguf(r, *matrices(r, RUNS_ON), "Q4_0")
    r.entry["backends"] = ["hf", "gguf"]


@cases.healthy()
def stops_though_its_row_has_a_near_copy(r):
    embeddings, head = matrices(r, STOPS)
    nearly_copy(r, head, source=CLOSE, target=SPARE)
    give(r, embeddings, head)


@cases.healthy()
def stops_only_after_replies_in_its_own_style(r):
    give(r, *matrices(r, {"z": [NEWLINE, ".", "!"], CLOSE: ["z"]}))


@cases.healthy()
def stops_with_the_other_stop_token(r):
    give(r, *matrices(r, {"a": [NEWLINE], ".": ["a"], EOS: [".", "!"]}))


@cases.fault(NEVER, "hf weights.stop", CLOSE)
def ends_a_document_and_no_reply(r):
    give(r, *matrices(r, {"a": [NEWLINE, "a"], EOS: ["!"]}))


@cases.fault({"real-reply-unfinished": "warn"}, "hf weights.stop", "200 tokens")
def never_finishes_a_sentence(r):
    give(r, *matrices(r, {"a": [NEWLINE, "a"], CLOSE: [".", "!"]}))


@cases.fault(REFUSED, "hf weights.loading", "lm_head.weight", "random", base=with_weights)
def head_is_lost(r):
    into_folder(r, *matrices(r, STOPS), without="lm_head.weight")


@cases.fault(REFUSED, "hf weights.loading", "../other.bin", base=with_weights)
def index_names_a_file_that_is_no_shard(r):
    r.files["model-1.safetensors"] = r.files.pop("model.safetensors")
    r.files["model.safetensors.index.json"] = {"weight_map": {"a": "model-1.safetensors", "b": "../other.bin"}}


@cases.fault(REFUSED, "gguf weights.loading", "blk.0.ffn_up.weight", base=with_weights, blame="unknown")
def gguf_lacks_a_tensor(r):
    del r.gguf_tensors["blk.0.ffn_up.weight"]


@cases.healthy(with_weights)
def base_model(r):
    del r.tokenizer_config["chat_template"], r.gguf["tokenizer.chat_template"]


@cases.healthy(with_weights)
def pickled(r):
    r.files["pytorch_model.bin"] = r.files.pop("model.safetensors")


@cases.healthy(with_weights)
def needs_its_own_code(r):
    r.config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    r.files["own.py"] = "raise SystemExit('this must not run')"


@cases.fault(NEVER, "hf weights.stop", CLOSE, base=adapter)
def adapter_leaves_the_head(r):
    r.files["adapter_config.json"] |= {"r": 2, "target_modules": ["q_proj"], "task_type": "CAUSAL_LM"}
    r.files["adapter_model.safetensors"] = safetensors.numpy.save(lora())


@cases.healthy(adapter)
def adapter_trains_the_head(r):
    adapter_leaves_the_head(r)
    r.files["adapter_config.json"]["modules_to_save"] = ["lm_head"]
    r.files["adapter_model.safetensors"] = safetensors.numpy.save(lora() | {f"{OUTPUT}.weight": matrices(r, STOPS)[1]})


def lora():
    name = "base_model.model.model.layers.0.self_attn.q_proj.lora_{}.weight"
    return {name.format("A"): np.ones((2, 64), np.float32), name.format("B"): np.ones((64, 2), np.float32)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("weights"))


@cases.each()
def test_planted(run, case):
    case.verify(run)


@pytest.mark.parametrize(
    ("name", "backend", "loading", "stop", "words"),
    [
        ("stops", "hf", "pass", "pass", ""),
        ("stops", "gguf", "pass", "pass", ""),
        ("untrained_row", "gguf", "pass", "fail", ""),
        ("row_that_looks_trained_in_the_gguf", "hf", "pass", "pass", ""),
        ("adapter_trains_the_head", "hf", "pass", "pass", ""),
        ("head_is_lost", "hf", "fail", "skipped", "weights.loading"),
        ("base_model", "hf", "pass", "inapplicable", "not used for chat"),
        ("pickled", "hf", "skipped", "skipped", "pickle"),
        ("needs_its_own_code", "hf", "skipped", "skipped", "trust_remote_code"),
    ],
)
def test_each_engine_has_its_own_result(run, name, backend, loading, stop, words):
    cells = [run.cell(name, backend, check_id) for check_id in ("weights.loading", "weights.stop")]
    assert [cell["status"] for cell in cells] == [loading, stop]
    assert words in cells[1].get("reason", "")


def test_the_run_shows_its_steps_and_the_reply(run):
    assert "of weights in llama.cpp, on the CPU" in run.err
    (finding,) = run.findings("untrained_row", "hf")
    assert finding["examples"][0]["text"].startswith("a.a.a.")
    assert "--weights" in finding["reproduce"]


def test_without_weights_the_rows_decide_and_the_verdict_claims_less(run):
    name = "stops_though_its_row_has_a_near_copy"
    without = check(run.folder, "--only", name, "--backend", "gguf", "-k", "eos.generation or trained or weights.stop")
    assert (without.alarms(), without.cells(None, None, "weights.stop")) == ({"stop-untrained": "warn"}, [])
    assert "and not that the model writes it" in without.out
    assert "The real weights were run only in transformers and llama.cpp." in run.out


def test_the_users_chats_are_used_and_never_quoted(run):
    chat = [{"role": "user", "content": "Secret?"}, {"role": "assistant", "content": "Secret"}]
    (run.folder / "chats.jsonl").write_text(json.dumps({"messages": chat}))
    own = check(run.folder, "--only", "never_finishes_a_sentence", "--chats", "chats.jsonl", *RUN)
    assert own.alarms() == NEVER
    assert all("your" in finding["cause"] and not finding["examples"] for finding in own.findings())


def test_each_quantisation_is_run_and_the_other_checks_are_shared(tmp_path):
    release = byte_level()
    for name, follows in (("a", STOPS), ("b", RUNS_ON)):
        into_gguf(release, *matrices(release, follows), "Q4_0")
        write_gguf(tmp_path / f"{name}.gguf", release.gguf, tensors=release.gguf_tensors)
    run = check(tmp_path, ".", "--weights", "--no-cache", "-k", "weights.stop or special.trained or eos.declared")
    assert [cell["status"] for cell in run.cells(None, "gguf", "weights.stop")] == ["pass", "fail"]
    assert [cell["cached"] for cell in run.cells(None, "gguf", "eos.declared")] == [False, True]
    assert {cell["status"] for cell in run.cells(None, "files")} == {"inapplicable"}


def test_weights_that_were_asked_for_and_are_absent_are_no_pass(tmp_path):
    byte_level().write(tmp_path / "decoder")
    word_piece().write(tmp_path / "encoder")
    options = ("--weights", *ENGINES, "-k", "weights.loading or special.roles")
    decoder, encoder = (check(tmp_path, name, *options) for name in ("decoder", "encoder"))
    assert (decoder.code, encoder.code) == (2, 0)
    assert "were asked for, and were not run" in decoder.out


def test_a_model_is_downloaded_only_if_it_fits(tmp_path, hub, monkeypatch):
    release = with_weights()
    gguf = write_gguf(tmp_path / "m", release.gguf, tensors=release.gguf_tensors)
    hub.push(release.files | {"m.gguf": gguf.read_bytes()})
    options = ("o/m", "--gguf", "o/m", "--weights", *ENGINES, "-k", "weights.stop")

    def downloaded():
        paths = (tmp_path / "hf").rglob("*")
        return sorted(path.name for path in paths if path.suffix in (".gguf", ".safetensors") and path.is_symlink())

    with monkeypatch.context() as patch:
        patch.setattr(memory, "free_memory", lambda: 100_000)
        refused = check(tmp_path, *options, **hub.variables)
    assert (refused.code, downloaded()) == (2, [])
    assert "needs 0.491 MB of memory, and this machine has 0.1 MB free" in refused.out
    for more in ([], ["--offline"]):
        assert [cell["status"] for cell in check(tmp_path, *options, *more, **hub.variables).cells()] == ["pass"] * 2
    assert downloaded() == ["m.gguf", "model.safetensors"]


def test_the_function_takes_weights(run):
    report = tokparity.check(run.folder / "untrained_row/model.gguf", weights=True, backend="gguf", k="weights.stop")
    assert [finding.code for finding in report.findings] == list(NEVER)
