"""Each case is an export or a merge that says something other than its source."""

import numpy as np
import pytest
import safetensors.numpy

from advice import harm_of_advice
from planting import Cases
from releases import BOS, CLOSE, EOS, SPARE, byte_level

cases = Cases("--backend=files", "--profile=quick", "-k", "export. or loading.files")
ONNX, UNREADABLE, DIFFERS = "files export.onnx", "onnx-id-unreadable", "onnx-id-differs"


def onnx():
    r = byte_level()
    r.gguf.clear()
    r.ids = {"bos_token_id": r.id(BOS), "eos_token_id": [r.id(CLOSE), r.id(EOS)], "pad_token_id": r.id(CLOSE)}
    r.files["genai_config.json"] = {"model": r.ids}
    return r


def onnx_fault(alarms, *says):
    return cases.fault(alarms, ONNX, *says, base=onnx, blame="conversion")


@cases.healthy(onnx)
def pads_with_a_stop(r):
    pass


@cases.healthy(onnx)
def has_only_the_tokenizers_files_beside_it(r):
    del r.files["config.json"], r.files["generation_config.json"]


@onnx_fault({UNREADABLE: "fail"}, "model.pad_token_id is [")
def pad_id_is_a_list(r):
    r.ids["pad_token_id"] = r.ids["eos_token_id"]


@onnx_fault({UNREADABLE: "fail"}, "model.image_token_id is null", "set model.image_token_id to 0")
def the_right_id_is_zero(r):
    r.config["image_token_id"] = 0
    r.ids["image_token_id"] = None


@onnx_fault({UNREADABLE: "fail"}, "model.bos_token_id is null")
def bos_id_is_null(r):
    r.ids["bos_token_id"] = None


@onnx_fault({DIFFERS: "fail"}, "model.eos_token_id", CLOSE)
def end_of_turn_is_no_stop(r):
    r.ids["eos_token_id"] = r.id(EOS)


@onnx_fault({DIFFERS: "warn"}, "model.eos_token_id", EOS)
def second_stop_is_lost(r):
    r.ids["eos_token_id"] = r.id(CLOSE)


@onnx_fault({DIFFERS: "fail"}, "model.eos_token_id is absent")
def stops_are_absent(r):
    del r.ids["eos_token_id"]
    r.ids["pad_token_id"] = r.id(EOS)


@onnx_fault({DIFFERS: "fail"}, "model.eos_token_id")
def a_word_is_a_stop(r):
    r.ids["eos_token_id"].append(r.id("a"))


@onnx_fault({DIFFERS: "fail"}, "model.image_token_id", SPARE)
def placeholder_is_another_token(r):
    r.config["image_token_index"] = r.id(SPARE)
    r.ids["image_token_id"] = r.id(BOS)


@cases.fault({"infill-token-ordinary": "warn"}, "files export.infill", "fim_pre_token_id", '"a"', blame="conversion")
def infill_key_names_a_word(r):
    r.gguf["tokenizer.ggml.fim_pre_token_id"] = r.id("a")


@cases.healthy()
def infill_key_names_a_token_of_any_name(r):
    r.gguf["tokenizer.ggml.fim_pre_token_id"] = r.id(SPARE)


def store_both(r, output_of):
    inputs = np.random.default_rng(1).normal(size=(r.config["vocab_size"], 64)).astype(np.float32)
    matrices = {"model.embed_tokens.weight": inputs, "lm_head.weight": output_of(inputs.copy())}
    r.files["model.safetensors"] = safetensors.numpy.save(matrices)
    r.config["tie_word_embeddings"] = True


@cases.healthy()
def output_is_a_rounded_copy(r):
    store_both(r, lambda inputs: inputs.astype(np.float16))


@cases.healthy()
def output_is_its_own_and_untied(r):
    store_both(r, np.negative)
    r.config["tie_word_embeddings"] = False


@cases.fault({"trained-output-tied": "warn"}, "files export.tied", "tie_word_embeddings", "lm_head.weight")
def only_the_stops_output_row_was_trained(r):
    def trained(matrix):
        matrix[r.id(CLOSE)] += 0.1
        return matrix

    store_both(r, trained)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("exports"))


@cases.each()
def test_case(run, case):
    case.verify(run)


@pytest.mark.slow
def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
