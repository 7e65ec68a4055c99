import json

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import BOS, CLOSE, EOS, OTHER_SPARE, SPARE, TEMPLATE, byte_level, word_piece
from tokparity.cache.keys import ReleaseContents
from tokparity.release.hf.folder import Folder

pytestmark = pytest.mark.slow

_CHECKS = "chat.processor or special.infill or special.pooling or special.roles or special.wrapping"
cases = Cases("--profile", "quick", "-k", _CHECKS)
IMAGE, SEEN, POOLED = "<picture>", "files chat.processor", "files special.pooling"
FIM = ("<|fill:pre|>", "<|fill:suf|>", "<|fill:mid|>")
POOLING_TYPE, GGUF_EOS, GGUF_EOT = "llama.pooling_type", "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"


def small():
    r = byte_level()
    r.entry["backends"] = ["tokenizers", "gguf"]
    return r


def writing(picture, otherwise="{{ part.text }}"):
    branches = "{% if part.type == 'image' %}" + picture + "{% else %}" + otherwise + "{% endif %}"
    return TEMPLATE.replace("{{ message.content }}", "{% for part in message.content %}" + branches + "{% endfor %}")


def seeing():
    r = small()
    r.gguf.clear()
    r.rename(SPARE, IMAGE)
    r.config |= {"image_token_id": r.id(IMAGE), "vision_config": {"image_size": 28}}
    r.files["processor_config.json"] = {"image_token": IMAGE}
    r.files["chat_template.json"] = {"chat_template": writing(IMAGE)}
    return r


def framed():
    """Only the processor's code names the placeholder."""
    r = seeing()
    r.rename(OTHER_SPARE, "<|vision_start|>")
    r.files["processor_config.json"] = {}
    r.files["chat_template.json"] = {"chat_template": writing("<|vision_start|>" + IMAGE)}
    return r


@cases.healthy(seeing)
def sees(r):
    pass


@cases.healthy(framed)
def placeholder_has_a_frame(r):
    r.config["video_token_id"] = r.id(EOS)  # inherited: the processor takes no video


@cases.healthy(seeing)
def processor_expands_an_opener(r):
    r.tokenizer_config["extra_special_tokens"] = {"boi_token": OTHER_SPARE}
    r.files["chat_template.json"] = {"chat_template": writing("{{ boi_token }}")}


@cases.healthy(seeing)
def processor_writes_patches(r):
    r.rename(OTHER_SPARE, "<|patch|>")
    r.config["image_token_id"] = r.id("<|patch|>")


@cases.healthy(seeing)
def processor_is_the_models_own_code(r):
    r.files["processor_config.json"]["auto_map"] = {"AutoProcessor": "processing.Own"}
    del r.files["chat_template.json"]


@cases.healthy(seeing)
def hears_and_does_not_chat(r):
    del r.files["chat_template.json"], r.tokenizer_config["chat_template"]


@cases.fault({"processor-template-missing": "fail"}, SEEN, "in chat_template.jinja", base=seeing)
def only_the_tokenizer_has_a_template(r):
    r.tokenizer_config |= r.files.pop("chat_template.json")


@cases.fault({"placeholder-miscounted": "fail"}, SEEN, "chat_template.json", "0 times for 1 image part", base=seeing)
def stale_template_hides_the_right_one(r):
    r.files |= {"chat_template.jinja": writing(IMAGE), "chat_template.json": {"chat_template": TEMPLATE}}


@cases.fault({"placeholder-miscounted": "fail"}, SEEN, "1 time for 2 image parts", base=framed)
def second_picture_is_lost(r):
    r.files["chat_template.json"] = {"chat_template": writing("{% if loop.first %}" + IMAGE + "{% endif %}")}


@cases.fault({"placeholder-miscounted": "fail"}, SEEN, "raises an error", base=seeing)
def template_takes_only_text(r):
    r.files["chat_template.json"] = {"chat_template": TEMPLATE.replace("message.content", "message.content + ''")}


@cases.fault({"placeholder-miscounted": "fail"}, SEEN, "1 video part", base=seeing)
def video_is_lost(r):
    r.files["processor_config.json"]["video_token"] = OTHER_SPARE
    r.config["video_token_id"] = r.id(OTHER_SPARE)


@cases.fault({"placeholder-split": "fail"}, SEEN, "processor_config.json: image_token", base=seeing)
def placeholder_is_no_token(r):
    r.files["processor_config.json"]["image_token"] = "<image>"
    r.files["chat_template.json"] = {"chat_template": writing("<image>")}


@cases.fault({"placeholder-id-wrong": "fail"}, SEEN, "thinker_config.image_token_index to 604", base=seeing)
def nested_id_is_another_token(r):
    r.config["thinker_config"] = {"image_token_index": r.config.pop("image_token_id") + 1}


@cases.fault({"placeholder-id-wrong": "fail"}, SEEN, "image_token_id", "was trained with", base=framed)
def id_is_the_frame(r):
    r.config["image_token_id"] = r.id("<|vision_start|>")


def add_markers(r, names):
    for name in names:
        r.append(name)


@cases.fault(
    {"infill-markers-unknown": "warn"},
    "gguf special.infill",
    "fim_mid_token_id to 608",
    base=small,
    proved=True,
    blame="conversion",
)
def infill_markers_are_unnamed(r):
    add_markers(r, FIM)


@cases.fault(
    {"infill-markers-unknown": "warn"},
    "gguf special.infill",
    "suffix_token_id to 607",
    base=small,
    proved=True,
    blame="conversion",
)
def old_key_names_another_marker(r):
    add_markers(r, ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"))
    r.gguf["tokenizer.ggml.suffix_token_id"] = r.id(SPARE)


@cases.fault(
    {"infill-markers-unknown": "note"},
    "gguf special.infill",
    "if the model was trained",
    base=small,
    blame="conversion",
)
def infill_markers_are_only_reserved(r):
    add_markers(r, ("[INST]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]"))


@cases.healthy(small)
def infill_markers_are_found_by_name(r):
    add_markers(r, ("<｜fim▁hole｜>", "<｜fim▁begin｜>", "<｜fim▁end｜>", "<pre>"))


def pool(r, path="1_Pooling", **config):
    r.entry |= {"use": "embedding", "backends": ["tokenizers", "gguf"]}
    modules = {"": "Transformer", path: "Pooling"}
    listed = [{"path": at, "type": f"sentence_transformers.models.{kind}"} for at, kind in modules.items()]
    r.files["modules.json"] = json.dumps(listed)

    def with_subfolder(folder, write=r.write):
        entry = write(folder)
        if config:
            (folder / path).mkdir()
            (folder / path / "config.json").write_text(json.dumps(config))
        return entry

    r.write = with_subfolder


def append_eos(r):
    step = r.tokenizer["post_processor"]
    step["single"].append({"SpecialToken": {"id": EOS, "type_id": 0}})
    step["special_tokens"][EOS] = {"id": EOS, "ids": [r.id(EOS)], "tokens": [EOS]}
    r.gguf["tokenizer.ggml.add_eos_token"] = True


@cases.healthy(word_piece)
def pools_cls(r):
    pool(r, pooling_mode_cls_token=True)
    r.gguf[POOLING_TYPE] = 2


@cases.healthy()
def gguf_eos_is_the_appended_token(r):
    pool(r, pooling_mode="lasttoken")
    r.gguf[POOLING_TYPE] = 3
    append_eos(r)
    r.gguf |= {GGUF_EOS: r.id(EOS), GGUF_EOT: r.id(CLOSE)}
    del r.files["generation_config.json"]


@cases.fault(
    {"wrapping-differs": "fail"},
    "gguf special.wrapping",
    "eos_token_id to 601",
    "eot_token_id to 603",
    blame="conversion",
)
def gguf_appends_the_turn_end(r):
    pool(r, pooling_mode="lasttoken")
    r.gguf[POOLING_TYPE] = 3
    append_eos(r)
    del r.gguf[GGUF_EOT]


@cases.fault(
    {"wrapping-differs": "fail"},
    "gguf special.wrapping",
    "add_eos_token to true",
    "eos_token_id to 601",
    blame="conversion",
)
def gguf_lacks_the_flag_and_the_id(r):
    gguf_appends_the_turn_end(r)
    del r.gguf["tokenizer.ggml.add_eos_token"]


@cases.fault({"pooled-token-absent": "warn"}, POOLED, "head/config.json: pooling_mode", "nothing after")
def last_token_is_a_word(r):
    pool(r, "head", pooling_mode=["lasttoken"])
    r.gguf[POOLING_TYPE] = 3


@cases.fault({"pooled-token-absent": "warn"}, POOLED, "pooling_mode_cls_token", "nothing before")
def first_token_is_a_word(r):
    r.gguf[POOLING_TYPE] = 2
    pool(r, pooling_mode_cls_token=True)
    r.tokenizer["post_processor"], r.gguf["tokenizer.ggml.add_bos_token"] = None, False
    r.use_template(TEMPLATE.replace("{{ bos_token }}", BOS))


@cases.healthy()
def template_appends_the_pooled_token(r):
    pool(r, pooling_mode="lasttoken")
    r.gguf[POOLING_TYPE] = 3
    r.files["sentence_bert_config.json"] = {"modality_config": {"message": {}}}


@cases.fault({"pooling-differs": "fail"}, POOLED, "set llama.pooling_type to 1", blame="conversion")
def gguf_pools_otherwise(r):
    pool(r, pooling_mode_mean_tokens=True)
    r.gguf[POOLING_TYPE] = 2


@cases.fault({"pooling-differs": "warn"}, POOLED, "llama.pooling_type is absent", "to 1", blame="conversion")
def gguf_does_not_say_how_it_pools(r):
    pool(r, pooling_mode_mean_tokens=True)


@cases.fault({"pooling-config-missing": "fail"}, POOLED, "1_Pooling/config.json")
def subfolder_was_not_uploaded(r):
    pool(r)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("uses"))


@cases.each()
def test_case(case, run):
    case.verify(run)


@pytest.mark.parametrize(
    ("name", "check", "status"),
    [
        ("sees", "chat.processor", "pass"),
        ("processor_expands_an_opener", "chat.processor", "pass"),
        ("hears_and_does_not_chat", "chat.processor", "inapplicable"),
        ("infill_markers_are_found_by_name", "special.infill", "pass"),
        ("pools_cls", "special.pooling", "pass"),
    ],
)
def test_the_controls_are_checked(run, name, check, status):
    assert {cell["status"] for cell in run.cells(name) if cell["check"] == check} >= {status}


def test_no_template_is_edited(run):
    found = [item for case in cases for item in run.findings(case.name) if item["code"] == "placeholder-miscounted"]
    assert found
    assert not any(item["edits"] for item in found)


def test_the_pooling_config_is_in_the_cache_key(open_model):
    pool(r := byte_level(), "head", pooling_mode="mean")
    release = open_model(r).release
    before = ReleaseContents(release).digest
    (release.folder.path / "head/config.json").write_text('{"pooling_mode": "cls"}')
    assert ReleaseContents(release).digest != before


@pytest.mark.parametrize("path", ["../other", "/other", "a/../..", 1])
def test_a_module_stays_inside_the_folder(tmp_path, path):
    (tmp_path / "modules.json").write_text(json.dumps([{"path": path, "type": "models.Pooling"}]))
    folder = Folder(tmp_path)
    assert [problem.fault.place.file for problem in folder.problems] == ["modules.json"]
    assert folder.files() == ["modules.json"]


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
