"""Each case keeps transformers from one ordinary use of a model, beside a release in which that works."""

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import EOS, SPARE, TEMPLATE, byte_level, word_piece
from running import check

pytestmark = pytest.mark.slow

cases = Cases("--backend=hf", "--profile=deep", "-k", "usage. or chat.processor")
RAISES, DIFFERS = "ordinary-use-raises", "ordinary-use-differs"
CALL, BATCH, SAVING, PROCESSOR = "hf usage.call", "hf usage.batch", "hf usage.saving", "hf chat.processor"
IMAGE, AUDIO = "<image>", "<|AUDIO|>"


def large():
    """Its config has the sizes of a model of 70 billion parameters."""
    r = byte_level()
    r.gguf.clear()
    r.config |= {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
    return r


def reward_model():
    r = large()
    r.config |= {"architectures": ["LlamaForSequenceClassification"], "pad_token_id": r.id(SPARE)}
    r.tokenizer_config["pad_token"] = SPARE
    del r.files["generation_config.json"]
    return r


def embedder():
    r = word_piece()
    r.gguf.clear()
    r.config |= {"architectures": ["BertModel"], "model_type": "bert"}
    return r


def taking(medium, placeholder):
    part = "{{ '" + placeholder + "' if part.type == '" + medium + "' else part.text }}"
    parts = "{% for part in message.content %}" + part + "{% endfor %}"
    content = "{% if message.content is string %}{{ message.content }}{% else %}" + parts + "{% endif %}"
    r = large()
    r.rename(SPARE, placeholder)
    r.use_template(TEMPLATE.replace("{{ message.content }}", content))
    r.gguf.clear()
    r.files["chat_template.json"] = {"chat_template": r.tokenizer_config["chat_template"]}
    r.config = r.files["config.json"] = {f"{medium}_token_index": r.id(placeholder), "text_config": r.config}
    return r


def llava():
    r = taking("image", IMAGE)
    vision = {"model_type": "clip_vision_model", "image_size": 56, "patch_size": 14}
    r.config.update(architectures=["LlavaForConditionalGeneration"], model_type="llava", vision_config=vision)
    r.files["processor_config.json"] = {
        "processor_class": "LlavaProcessor",
        "image_token": IMAGE,
        "patch_size": 14,
        "num_additional_image_tokens": 1,
        "vision_feature_select_strategy": "default",
    }
    r.files["preprocessor_config.json"] = {"image_processor_type": "CLIPImageProcessor", "size": 56, "crop_size": 56}
    return r


def listener():
    r = taking("audio", AUDIO)
    r.config.update(architectures=["Qwen2AudioForConditionalGeneration"], model_type="qwen2_audio")
    r.config["audio_config"] = {"model_type": "qwen2_audio_encoder", "num_mel_bins": 80}
    r.files["preprocessor_config.json"] = {
        "processor_class": "Qwen2AudioProcessor",
        "feature_extractor_type": "WhisperFeatureExtractor",
        "feature_size": 80,
    }
    return r


for healthy in (large, reward_model, embedder, llava, listener):

    def unchanged(r):
        pass

    unchanged.__name__ = healthy.__name__
    cases.healthy(healthy)(unchanged)


@cases.healthy(large)
def has_no_pad_token(r):
    r.tokenizer_config["pad_token"] = None


@cases.fault({RAISES: "warn"}, CALL, "model_input_names", "token_type_ids", base=large, proved=True)
def tokenizer_returns_segment_ids(r):
    r.tokenizer_config["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]


@cases.fault({DIFFERS: "warn"}, BATCH, "model_input_names", base=large, proved=True)
def tokenizer_returns_no_mask(r):
    r.tokenizer_config["model_input_names"] = ["input_ids"]


@cases.fault({RAISES: "fail"}, BATCH, "pad_token_id", "batch sizes", base=reward_model, proved=True)
def classifier_has_no_pad_id(r):
    r.config["pad_token_id"] = None


@cases.fault({DIFFERS: "fail"}, BATCH, "pad_token_id", base=reward_model, proved=True)
def classifier_scores_the_padding(r):
    r.config["pad_token_id"] = r.id(EOS)


@cases.fault({RAISES: "fail"}, BATCH, "pad_token is absent", base=embedder, proved=True)
def embedder_has_no_pad_token(r):
    del r.tokenizer_config["pad_token"]


@cases.fault({DIFFERS: "fail"}, BATCH, "padding_side", base=embedder, proved=True)
def embedder_pads_on_the_left(r):
    r.tokenizer_config["padding_side"] = "left"


@cases.fault({RAISES: "warn"}, SAVING, "do_sample", "temperature", base=large, proved=True)
def generation_settings_cannot_be_saved(r):
    r.generation_config |= {"temperature": 0.6, "do_sample": False}


@cases.fault({RAISES: "fail"}, PROCESSOR, "num_additional_image_tokens to 1", base=llava, proved=True)
def class_token_is_not_counted(r):
    del r.files["processor_config.json"]["num_additional_image_tokens"]


@cases.fault({RAISES: "fail"}, PROCESSOR, "patch_size to 14", base=llava, proved=True)
def processor_has_another_patch_size(r):
    r.files["processor_config.json"]["patch_size"] = 28


@cases.fault({RAISES: "fail"}, PROCESSOR, "patch_size to 14", base=llava, proved=True)
def processor_has_no_patch_size(r):
    del r.files["processor_config.json"]["patch_size"]


@cases.fault({RAISES: "fail"}, PROCESSOR, "feature_size to 80", base=listener, proved=True)
def sound_has_other_features(r):
    r.files["preprocessor_config.json"]["feature_size"] = 128


@cases.fault({"processor-missing": "warn"}, "files chat.processor", "vision_config", base=llava)
def only_the_tokenizer_was_saved(r):
    del r.files["processor_config.json"], r.files["preprocessor_config.json"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("usage"))


@cases.each()
def test_case(run, case):
    case.verify(run)


@pytest.mark.parametrize("name", ["large", "reward_model", "embedder", "llava", "listener"])
def test_every_use_of_a_healthy_model_is_tried(run, name):
    passed = {cell["check"] for cell in run.cells(name) if (cell["backend"], cell["status"]) == ("hf", "pass")}
    assert passed >= {"usage.call", "usage.batch", "usage.saving"}
    assert ("chat.processor" in passed) == (name in ("llava", "listener"))


def test_nobody_is_blamed_if_the_toy_model_cannot_be_built(tmp_path):
    release = large()
    release.config["architectures"] = ["UnheardOfForCausalLM"]
    run = check(tmp_path, release.write(tmp_path / "m")["hf"], "--backend=hf", "-k", "usage. or loading.")
    assert {cell["status"] for cell in run.cells("m") if cell["check"].startswith("usage.")} == {"skipped"}
    assert run.alarms() == {}


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
