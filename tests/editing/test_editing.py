import errno
import json
import shutil
import signal
from contextlib import suppress
from functools import partial

import gguf
import numpy as np
import pytest
import safetensors.numpy
import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer

from public_models import SMOLLM2
from releases import CLOSE, EOS, NORMAL, OPEN, OTHER_SPARE, SPARE, TEMPLATE, byte_level, sentence_piece, write_gguf
from running import WORKERS, check, tokparity, write_models
from tokparity.cli import editing
from tokparity.core.errors import TokparityError
from tokparity.core.results import Edit
from tokparity.editing import output
from tokparity.editing.add_tokens import TokenRequest, add_tokens
from tokparity.fetching.hub import download
from tokparity.inputs.corpus import fixed_corpus

pytestmark = pytest.mark.slow


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def load(folder, name):
    return json.loads((folder / name).read_text())


@pytest.fixture
def add(open_model, tmp_path):
    def run(release, *tokens, stops=(), method="auto", multiple_of=1, dry_run=False):
        release.gguf = None
        release.entry.setdefault("backends", ["tokenizers"])
        model = open_model(release)
        before = contents(model.release.folder.path)
        request = TokenRequest(tokens, stops, method, multiple_of, tmp_path / "out", dry_run)
        checker = partial(editing._check_files, model.plan, model.entry, WORKERS)
        said, _ = add_tokens(model.release, request, checker, lambda: None)
        assert contents(model.release.folder.path) == before
        return tmp_path / "out", "\n".join(said)

    return run


def same_ids_as(release, out):
    old, new = Tokenizer.from_str(json.dumps(release.tokenizer)), Tokenizer.from_file(str(out / "tokenizer.json"))
    assert [item.ids for item in new.encode_batch(fixed_corpus())] == [
        item.ids for item in old.encode_batch(fixed_corpus())
    ]
    return new


def test_fix_mends_a_folder_and_its_gguf(tmp_path):
    release = byte_level()
    release.generation_config["eos_token_id"] = release.id(EOS)
    release.tokenizer_config.update(tokenizer_class="GPT2Tokenizer", unk_token=SPARE)
    release.use_template(
        TEMPLATE.replace("{{ message.role }}", "<|role|>{{ message.role }}").replace(">assistant", "><|role|>assistant")
    )
    release.gguf["tokenizer.ggml.pre"] = "unheard-of"  # hides the next fault until it is mended
    release.gguf["tokenizer.ggml.token_type"][release.id(OPEN)] = NORMAL
    release.files["README.md"] = "A model card."
    folder = tmp_path / "m"
    release.write(folder)
    weights = np.random.default_rng(0).normal(size=(9, 64)).astype(np.float32)
    write_gguf(folder / "model.gguf", release.gguf, tensors={"first": weights, "second": -weights})
    before, out = contents(folder), tmp_path / "out"
    run = tokparity("fix", folder, "--gguf", folder / "model.gguf", "--out", out)
    assert run.code == 0, run.out + run.err
    for line in (
        "- eos_token_id: 601",
        "+ eos_token_id: [601, 603]",
        '+ tokenizer.ggml.pre: "smollm"',
        "left: warn [template-marker-split]",
    ):
        assert line in run.out
    assert (contents(folder), contents(out).keys()) == (before, before.keys())
    assert load(out, "tokenizer_config.json")["tokenizer_class"] == "PreTrainedTokenizerFast"
    reader = gguf.GGUFReader(out / "model.gguf")
    assert reader.fields["tokenizer.ggml.token_type"].contents()[602] == 3
    assert [tensor.data.tobytes() for tensor in reader.tensors] == [weights.tobytes(), (-weights).tobytes()]


def fix_model(model, out, dry_run):
    return editing.fix_rows(model.plan, [model.row], WORKERS, out, dry_run=dry_run)


def faulty(open_model):
    release = byte_level()
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(EOS)
    release.entry["backends"] = ["gguf"]
    return open_model(release)


def test_fix_leaves_what_is_ambiguous_and_a_dry_run_writes_nothing(open_model, tmp_path):
    assert (
        fix_model(faulty(open_model), tmp_path / "out", dry_run=True).diff[-1] == "+ tokenizer.ggml.eos_token_id: 603"
    )
    release = byte_level()
    release.records(SPARE)[1]["content"] = "<tool>"
    release.entry["backends"] = ["tokenizers"]
    repair = fix_model(open_model(release), tmp_path / "out", dry_run=False)
    assert (repair.diff, [finding.risk for finding, _ in repair.left]) == (
        [],
        ["either of the two files could be the right one"],
    )
    assert not (tmp_path / "out").exists()


def test_a_result_that_is_worse_is_not_written(open_model, tmp_path, monkeypatch):
    harmful = [Edit(file="config.json", key=("vocab_size",), value=9)]
    monkeypatch.setattr("tokparity.editing.fix._next_edits", lambda _, applied, unsafe: [] if applied else harmful)
    with pytest.raises(TokparityError, match="fails where the input does not"):
        fix_model(faulty(open_model), tmp_path / "new" / "out", dry_run=False)
    assert list((tmp_path / "new").iterdir()) == []


def test_a_full_disk_leaves_nothing(open_model, tmp_path, monkeypatch):
    def fill_up(source, target):
        target.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", fill_up)
    with pytest.raises(TokparityError, match="No space left"):
        fix_model(faulty(open_model), tmp_path / "new" / "out", dry_run=False)
    assert list((tmp_path / "new").iterdir()) == []


def test_out_may_not_hold_files_or_be_inside_the_input(open_model, tmp_path):
    model = faulty(open_model)
    for out, message in ((tmp_path, "already holds files"), (model.release.folder.path / "new", "never changed")):
        with pytest.raises(TokparityError, match=message):
            fix_model(model, out, dry_run=False)


def test_reserved_slots_are_renamed_in_every_file(add):
    release = sentence_piece()
    release.rename("<s>", "[control_1]")
    proto = sentencepiece_model_pb2.ModelProto.FromString(release.files["tokenizer.model"])
    proto.pieces[1].piece, proto.trainer_spec.bos_id = "[control_1]", -1
    release.files["tokenizer.model"] = proto.SerializeToString()
    release.rename(SPARE, "<unused0>")
    release.rename(OTHER_SPARE, "<|reserved_special_token_9|>")
    release.tokenizer_config.update(pad_token="<unused0>", additional_special_tokens=["<|reserved_special_token_9|>"])
    release.add_weights()
    release.entry["backends"] = ["tokenizers", "hf", "sentencepiece"]
    out, said = add(release, "<|tool|>", OPEN, stops=["<|done|>"])
    assert "method: reserved" in said
    assert f'"{OPEN}" is already token 702' in said
    assert same_ids_as(release, out).encode("<|tool|><unused0><|done|>", add_special_tokens=False).ids == [1, 704, 705]
    assert sentencepiece.SentencePieceProcessor(str(out / "tokenizer.model")).id_to_piece(1) == "<|tool|>"
    assert load(out, "tokenizer_config.json")["additional_special_tokens"] == ["<|done|>"]
    assert (load(out, "generation_config.json")["eos_token_id"], load(out, "config.json")["eos_token_id"]) == (
        [703, 701, 705],
        [703, 705],
    )
    assert (out / "model.safetensors").read_bytes() == release.files["model.safetensors"]


def test_a_slot_that_a_template_uses_is_not_free(add):
    release = byte_level()
    release.rename(OPEN, "<unused5>")
    with pytest.raises(TokparityError, match="0 unused reserved slots"):
        add(release, "<|tool|>", method="reserved")


@pytest.mark.parametrize(("rows", "multiple_of", "new_rows"), [(606, 1, 608), (607, 128, 640), (700, 1, 700)])
def test_resize_on_sharded_untied_weights(add, rows, multiple_of, new_rows):
    release, chance = byte_level(), np.random.default_rng(0)
    release.config["vocab_size"] = rows
    shards = {
        "model-00001-of-00002.safetensors": {"model.embed_tokens.weight": (rows, 64), "model.norm.weight": (64,)},
        "model-00002-of-00002.safetensors": {"lm_head.weight": (rows, 64), "lm_head.bias": (rows,)},
    }
    old = {
        file: {name: chance.normal(size=shape).astype(np.float16) for name, shape in shapes.items()}
        for file, shapes in shards.items()
    }
    release.files |= {file: safetensors.numpy.save(tensors) for file, tensors in old.items()}
    release.files["model.safetensors.index.json"] = {"metadata": {"total_size": 1000}}
    out, said = add(release, "<a>", "<b>", multiple_of=multiple_of)
    assert "method: resize" in said
    assert same_ids_as(release, out).encode("<b><a>", add_special_tokens=False).ids == [607, 606]
    assert load(out, "config.json")["vocab_size"] == new_rows
    assert load(out, "model.safetensors.index.json")["metadata"]["total_size"] == 1000 + (new_rows - rows) * 2 * 129
    for file, tensors in old.items():
        for name, new in safetensors.numpy.load_file(out / file).items():
            assert (new[:606] == tensors[name][:606]).all()
            if "norm" not in name:
                assert len(new) == new_rows
                assert np.allclose(new[606:608], tensors[name][:606].astype(np.float64).mean(axis=0), atol=1e-3)
                assert (new[608:rows] == tensors[name][608:]).all()


def test_growing_needs_the_weights(add):
    with pytest.raises(TokparityError, match="no safetensors file"):
        add(byte_level(), "<a>")


def test_markers_from_the_template(tmp_path):
    release = byte_level()
    release.use_template(TEMPLATE.replace(CLOSE, "<|finish|>").replace(OPEN, "<|speaker|>"))
    release.config["vocab_size"] = 640
    release.entry["backends"] = ["tokenizers"]
    release.write(tmp_path / "m")
    run = tokparity("add-tokens", tmp_path / "m", "--from-template", "--stop", "<|finish|>", "--out", tmp_path / "out")
    assert '"<|speaker|>" becomes token 606' in run.out, run.out + run.err
    assert "not copied, since they lack the new tokens: model.gguf" in run.out
    assert load(tmp_path / "out", "generation_config.json")["eos_token_id"] == [603, 601, 607]


def test_on_the_real_weights_of_smollm2(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    out = tmp_path / "grown"
    models = write_models(tmp_path, [{"name": "m", **SMOLLM2, "backends": ["sentencepiece"]}])
    run = tokparity("add-tokens", "m", "--models", models, "<|tool|>", "--multiple-of", "64", "--out", out)
    assert run.code == 0, run.err
    source = download(SMOLLM2["hf"], SMOLLM2["revision"], ["*.json"], offline=False).path
    old_ids, new_ids = (AutoTokenizer.from_pretrained(path)(fixed_corpus())["input_ids"] for path in (source, out))
    assert old_ids == new_ids
    old, new = (AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32) for path in (source, out))
    with torch.no_grad():
        old_logits, new_logits = (model(torch.tensor(old_ids[1:2])).logits for model in (old, new))
    assert new_logits.shape[-1] == 49216
    assert torch.equal(new_logits[..., :49152], old_logits)
    mean = old.get_input_embeddings().weight.double().mean(dim=0).to(torch.bfloat16).float()
    assert torch.equal(new.get_input_embeddings().weight[49152], mean)
    converted = check(tmp_path, out, "--gguf", "convert", "--backend", "gguf", "-k", "special.markers")
    assert (converted.code, converted.cell("grown", "gguf", "special.markers")["inputs"]) == (0, 18 * 4)


def test_fix_copies_linked_folders_and_refuses_a_loop(open_model, tmp_path):
    model = faulty(open_model)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "rag.jinja").write_text(TEMPLATE)
    (model.release.folder.path / "additional_chat_templates").symlink_to(elsewhere)
    fix_model(model, tmp_path / "out", dry_run=False)
    assert (tmp_path / "out/additional_chat_templates/rag.jinja").read_text() == TEMPLATE
    (elsewhere / "up").symlink_to(model.release.folder.path)
    with pytest.raises(TokparityError, match="up: this is a link"):
        fix_model(model, tmp_path / "other", dry_run=False)


def test_an_interrupt_that_python_drops_still_ends_fix(open_model, tmp_path, monkeypatch):
    def apply_to_folder(*_):
        with suppress(KeyboardInterrupt):  # as when it lands in a finalizer
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(output, "apply_to_folder", apply_to_folder)
    name = faulty(open_model).name
    run = tokparity("fix", name, "--models", tmp_path / "models.yaml", "--out", tmp_path / "out")
    assert (run.code, (tmp_path / "out").exists()) == (2, False)
