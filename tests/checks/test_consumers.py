import json

import pytest
import yaml

from planting import Cases
from releases import BOS, CLOSE, EOS, SPARE, byte_level, sentence_piece
from running import tokparity, write_models
from tokparity.checks.consumers import consumer_faults
from tokparity.checks.consumers.settings import stop_formats
from tokparity.config.manifest import Consumer
from tokparity.core.errors import TokparityError

INI = "[settings]\nport = 1\n\n[chat]\nrepo = .\n"
LOADER = "train_loader:\n  name: text\n  dataset:\n    split: train\n"
FLAG = "attn_config: {attn_uses_sequence_id: true}"
EOLE = {"bos_token": BOS, "eos_token": EOS, "unk_token": "", "pad_token": SPARE, "inference": {"optional_eos": [CLOSE]}}
cases = Cases("-k", "consumers.")


def planted(code, status, kind, files, *says):
    def change(r):
        r.files |= files
        r.entry["consumers"] = [{"kind": kind, "path": f"{r.name}/{next(iter(files))}"}]

    change.__name__ = f"{kind}_{code}".replace("-", "_")
    cases.fault({f"consumer-{code}": status}, "files consumers.config", *says, blame="consumer")(change)


planted("runs-on", "fail", "eole", {"eole.json": EOLE | {"inference": {}}}, "eole.json:1: eos_token")
planted("no-pad", "warn", "eole", {"eole.json": EOLE | {"pad_token": None}}, "<blank>")
planted("model-assumed", "note", "eole", {"a.yaml": "model_path: acme/tiny"}, "acme/tiny was not")
planted("cuts-short", "fail", "exllama-ini", {"a.ini": INI + "eos_token_ids = 292"}, "a.ini:6: eos_token_ids has 292")
planted("token-unknown", "fail", "exllama-ini", {"a.ini": INI + "eos_token_ids = 9000"}, "606 tokens")
planted("form", "fail", "exllama-ini", {"a.ini": INI + "eos_token_ids = [603]"}, "not integers")
planted("key-ignored", "warn", "exllama-ini", {"a.ini": INI + f"eos_token = {CLOSE}"}, "eos_token stops no")
planted("no-id", "warn", "llm-foundry", {"a.yaml": LOADER}, "add eos_token_id: 603")
planted("id-differs", "fail", "llm-foundry", {"a.yaml": LOADER + "    eos_token_id: 0"}, "to 603")
planted("both-ids", "fail", "llm-foundry", {"a.yaml": LOADER + "    eos_token_id: 603\n    bos_token_id: 600"})
planted(
    "vocabulary-short", "fail", "eole", {"eole.json": EOLE, "vocab.json": {"src": [BOS, EOS, CLOSE, SPARE]}}, "2 added"
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("consumers"))


@cases.each()
def test_case(case, run):
    case.verify(run)


@pytest.fixture
def model(open_model):
    """Its EOS, 601, ends a document, and 603 ends a turn."""
    release = byte_level()
    release.tokenizer_config["eos_token"], release.config["eos_token_id"] = EOS, 601
    return open_model(release)


@pytest.fixture
def faults(model, tmp_path):
    def find(kind, text, *, name="config.yaml", encoding="utf-8", of=model, **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return [fault.as_finding() for fault in consumer_faults(of, Consumer(kind=kind, path=name, **options))]

    return find


def graded(findings):
    return sorted(f"{finding.status} {finding.code.removeprefix('consumer-')}" for finding in findings)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("eos_token_ids = 603", []),
        ("EOS_Token_IDs :  601 , 603 ", []),
        ("[DEFAULT]\neos_token_ids = 603", []),
        ("", ["fail runs-on"]),
        ("eos_token_ids = 603,128009", ["fail token-unknown"]),
        ("eos_token_ids = 603,292", ["fail cuts-short"]),
        *[(f"eos_token_ids = {value}", ["fail form"]) for value in ("603,", "[603]", '"603"', "603 # 7 is old")],
        ("eos_token_ids =", ["fail form", "fail runs-on"]),
        ("eos_token_ids = 603\neos_token_ids = 601", ["fail form"]),
        (f'eos_token = "{CLOSE}"', ["warn key-ignored"]),
        (f"eos_tokens = {EOS}, {CLOSE}", ["warn key-ignored"]),
        ("eos_token = <|eot_id|>", ["fail runs-on", "fail token-unknown", "warn key-ignored"]),
        ("eos_token_ids = 603\nlora1_repo = x", ["fail runs-on"]),
        ("eos_token_ids = 603\nlora1_repo = x\nlora1_stop_token = 603", []),
    ],
)
def test_exllama_ini(faults, lines, expected):
    assert graded(faults("exllama-ini", INI + lines)) == expected


@pytest.mark.parametrize(
    ("config", "tokenizer_config", "expected"),
    [
        ({}, {"eos_token": {"content": CLOSE}}, []),
        ({}, {}, ["fail cuts-short", "fail runs-on"]),
        ({"text_config": {"eos_token_id": 603}}, {}, ["fail cuts-short", "fail runs-on"]),
        ({}, {"eos_token": None}, ["fail runs-on"]),
        ({"eos_token_id": [601, 603]}, {"eos_token": CLOSE}, ["fail runs-on"]),
    ],
)
def test_the_server_has_only_the_eos_that_exllama_reads(open_model, faults, config, tokenizer_config, expected):
    release = byte_level()
    del release.config["eos_token_id"], release.tokenizer_config["eos_token"]
    release.config |= config
    release.tokenizer_config |= tokenizer_config
    release.files["special_tokens_map.json"] = {"eos_token": CLOSE}
    found = faults("exllama-ini", INI, of=open_model(release))
    assert graded(found) == expected
    assert all(("603 at the top level of config.json" in item.fix) == (not item.place.file) for item in found)


def test_the_server_is_not_judged_without_its_exl2_folder(open_model, faults):
    release = byte_level()
    release.entry["exl2"] = "./missing"
    with pytest.raises(TokparityError, match="no such folder"):
        faults("exllama-ini", INI, of=open_model(release))


def test_a_finding_has_the_line_and_the_right_value(faults):
    (finding,) = faults("exllama-ini", INI + "eos_token_ids = 601\n", name="config.ini")
    assert 'config.ini:6: eos_token_ids is "601"' in finding.cause
    assert finding.fix == "write eos_token_ids = 603,601 in [chat]"


def test_the_section_must_be_clear(faults):
    with pytest.raises(TokparityError, match='Did you mean "chat"'):
        faults("exllama-ini", INI, section="chart")
    with pytest.raises(TokparityError, match="say which section"):
        faults("exllama-ini", INI + "[other]\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LOADER + "    eos_token_id: 601", []),
        (LOADER + "    bos_token_id: 600", []),
        (LOADER, ["warn no-id"]),
        (LOADER + "model: {name: someones_own}", ["warn no-id"]),
        (LOADER + "model: {name: mpt_causal_lm}", []),
        (LOADER + "model: {name: hf_causal_lm}", []),
        (LOADER + f"model: {{name: mpt_causal_lm, {FLAG}}}", ["fail no-id"]),
        (LOADER + f"model: {{name: hf_causal_lm, config_overrides: '${{more}}'}}\nmore: {{{FLAG}}}", ["fail no-id"]),
        (LOADER + f"    eos_token_id: 601\nmodel: {{{FLAG}}}", []),
        (LOADER.replace("train_", "eval_") + f"model: {{{FLAG}}}", ["warn no-id"]),
        (LOADER.replace("text", "finetuning") + f"model: {{{FLAG}}}", []),
        (LOADER + "    eos_token_id: 0", ["fail id-differs"]),
        (LOADER + "    eos_token_id: 0\n    override_eos_token_id_mismatch_error: true", ["warn id-differs"]),
        (LOADER + "    eos_token_id: 0\n    override_bos_token_id_mismatch_error: true", ["fail id-differs"]),
        (LOADER + "    eos_token_id: 601\n    bos_token_id: 600", ["fail both-ids"]),
        (LOADER.replace("text", "finetuning") + "    eos_token_id: 601\n    bos_token_id: 600", []),
        (LOADER + "    eos_token_id: ${variables.ids[1]}\nvariables: {ids: [0, 601]}", []),
        (LOADER + "    eos_token_id: ${.own}\n    own: 7", ["fail id-differs"]),
        (LOADER + "    eos_token_id: ${oc.env:EOS}", ["fail form"]),
        (LOADER + "    eos_token_id: '601'", ["warn form"]),
        (LOADER + "    EOS_TOKEN_ID: 601", ["warn form"]),
        (LOADER + f"    eos_token_id: 603\ntokenizer: {{kwargs: {{eos_token: '{CLOSE}'}}}}", []),
        (
            "parameters:\n  eval_loaders:\n  - {name: text, dataset: {bos_token_id: '${n}'}}\n  n: 1",
            ["fail id-differs"],
        ),
    ],
)
def test_llm_foundry(faults, text, expected):
    assert graded(faults("llm-foundry", text)) == expected


def test_llm_foundry_inherits_the_flag_of_a_pretrained_model(open_model, faults):
    release = byte_level()
    release.config |= yaml.safe_load(FLAG)
    pretrained = open_model(release)
    (finding,) = faults("llm-foundry", LOADER + "model: {name: hf_causal_lm}", of=pretrained)
    assert (finding.status, finding.fix.partition(",")[0]) == ("fail", "add eos_token_id: 603")
    for section in ("name: mpt_causal_lm", f"name: hf_causal_lm, config_overrides: {{{FLAG.replace('true', 'no')}}}"):
        assert faults("llm-foundry", LOADER + f"model: {{{section}}}", of=pretrained) == []


def test_llm_foundry_with_no_loader_has_nothing_to_check(faults):
    with pytest.raises(TokparityError, match="only their token ids are checked"):
        faults("llm-foundry", "{models: [], icl_tasks: tasks.yaml}")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"inference": {}}, ["fail runs-on"]),
        ({"inference": {}, "optional_eos": [CLOSE]}, ["fail runs-on"]),
        ({"inference": {"optional_eos": [CLOSE, "<|eot_id|>"]}}, ["fail token-unknown"]),
        ({"eos_token": None}, ["fail token-unknown"]),
        ({"bos_token": SPARE}, ["fail id-differs"]),
        ({"pad_token": None}, ["warn no-pad"]),
    ],
)
def test_eole(faults, change, expected):
    assert graded(faults("eole", json.dumps(EOLE | change, indent="\t"), name="eole.json")) == expected


@pytest.fixture
def converted(model, tmp_path, monkeypatch):
    """Writes store/tiny as eole's converter would, in the working folder."""
    (folder := tmp_path / "work/store/tiny").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("MY_MODELS", str(folder.parent))
    monkeypatch.delenv("EOLE_MODEL_DIR", raising=False)

    def write(config=EOLE, tokens=None, **specials):
        specials = {key: value for key, value in (EOLE | specials).items() if key != "inference" and value is not None}
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "vocab.json").write_text(json.dumps({"src": tokens or [*model.vocabulary.ids], "specials": specials}))

    write()
    return write


@pytest.mark.parametrize(
    "text",
    [
        "model_path: ${MY_MODELS}/tiny",
        "model_path: [$MY_MODELS/tiny, other]",
        "model_path: ${EOLE_MODEL_DIR}/store/tiny",
        "model_path: store/tiny",
        "model_path: work/store/tiny",
        "training: {train_from: store/tiny, model_path: new}\nbos_token: ignored",
        "models: [{id: a, path: $MY_MODELS/tiny}]",
        "models_root: store\nmodels: [{id: a, path: missing}, {id: model0, path: tiny}]",
    ],
)
def test_eole_follows_a_yaml_to_its_model(model, faults, converted, text):
    assert faults("eole", text) == []
    converted(EOLE | {"inference": {}}, [*model.vocabulary.ids][:-1], bos_token=SPARE)
    assert graded(faults("eole", text)) == ["fail id-differs", "fail runs-on", "fail vocabulary-short"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model_path: store/tiny\noptional_eos: []", ["fail runs-on"]),
        ("models: [{id: a, path: store/tiny, config: {optional_eos: []}}]", ["fail runs-on"]),
        ("training: {train_from: store/tiny}\ninference: {optional_eos: []}", ["fail runs-on"]),
        ("training: {train_from: store/tiny, update_vocab: true}", []),
        ("training: {train_from: store/tiny, update_vocab: true}\nbos_token: <s>", ["fail id-differs"]),
        (f"training: {{train_from: store/tiny}}\noptional_eos: ['{CLOSE}']", ["fail form"]),
        (f"model_path: store/tiny\neos_token: {CLOSE}", ["fail form"]),
        (f"model_path: store/tiny\ninference: {{optional_eos: ['{CLOSE}']}}", ["fail form"]),
    ],
)
def test_eole_yaml_beside_its_model(faults, converted, text, expected):
    assert graded(faults("eole", text)) == expected


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("model_path: ${NO_SUCH_STORE}/tiny", "Set NO_SUCH_STORE"),
        ("model_path: $MY_MODELS/tinny", r"model_path: \$MY_MODELS/tinny has no config.json"),
        ("model_path: store/tinny", "has no config.json"),
        ("training: {train_from: acme/tiny}", "has no config.json"),
        ("valid_metrics: [BLEU]", "names no model"),
    ],
)
def test_eole_never_passes_a_model_that_it_did_not_find(faults, converted, text, says):
    with pytest.raises(TokparityError, match=says):
        faults("eole", text)


def test_eole_advice_names_the_keys_that_are_read(model, faults, converted):
    converted(EOLE | {"bos_token": "overruled"})
    assert graded(consumer_faults(model, Consumer(kind="eole", path="work/store/tiny"))) == []
    converted(EOLE | {"inference": {}}, pad_token=None)
    pad, stop = faults("eole", "model_path: store/tiny")
    assert (pad.place.file, pad.place.field) == ("store/tiny/vocab.json", "specials.pad_token")
    assert stop.fix.startswith(f'set optional_eos to ["{CLOSE}"] in ')
    assert stop.fix.endswith("config.yaml")
    *_, stop = faults("eole", "training: {}")
    assert stop.fix.startswith(f'set eos_token to "{EOS}" in ')
    assert f'and inference.optional_eos to ["{CLOSE}"] in ' in stop.fix


def test_eole_takes_the_stops_of_a_hub_id_from_config_json(open_model, faults):
    text = "model_path: acme/tiny\n"
    assert graded(faults("eole", text)) == ["fail runs-on", "note model-assumed"]
    assert graded(faults("eole", text + f"optional_eos: ['{CLOSE}']")) == ["note model-assumed"]
    release = byte_level()
    release.config["eos_token_id"] = [601, 603]
    listed = open_model(release)
    assert graded(faults("eole", text, of=listed)) == ["note model-assumed"]
    assert graded(faults("eole", text + "optional_eos: []", of=listed)) == ["fail runs-on", "note model-assumed"]


def test_each_block_printed_for_eole_fits_its_own_yaml(model, faults, converted):
    converted(EOLE | {"inference": {}})
    training, prediction = stop_formats()["eole"](model).split("\n\n")
    assert yaml.safe_load(training).keys() == {"bos_token", "eos_token", "unk_token", "pad_token"}
    assert faults("eole", f"model_path: store/tiny\n{prediction}") == []
    assert faults("eole", f"training: {{}}\n{training}\ninference: {yaml.safe_load(prediction)}") == []


@pytest.mark.parametrize(
    ("kind", "text", "encoding", "more"),
    [
        ("exllama-ini", INI + "eos_token_ids = 601\n", "utf-8", []),
        ("exllama-ini", INI + "eos_token_ids = 601\n", "utf-8-sig", ["warn form"]),
        ("llm-foundry", LOADER + "    eos_token_id: 0\n", "utf-8-sig", []),
        ("llm-foundry", LOADER + "    eos_token_id: 0\n", "utf-16", ["warn form"]),
    ],
)
def test_as_windows_saves_them(faults, kind, text, encoding, more):
    (clean,) = faults(kind, text)
    saved = faults(kind, text.replace("\n", "\r\n"), encoding=encoding)
    assert clean in saved
    assert graded(item for item in saved if item != clean) == more


@pytest.mark.parametrize(("kind", "before"), [("exllama-ini", INI), ("llm-foundry", LOADER + "    "), ("eole", "")])
def test_the_printed_lines_pass_their_check(model, open_model, faults, kind, before):
    for each in (model, open_model(sentence_piece())):
        assert faults(kind, before + stop_formats()[kind](each), of=each) == []


def test_the_commands(tmp_path):
    (tmp_path / "server.ini").write_text(INI + "eos_token_ids = 9000")
    entry = byte_level().write(tmp_path / "m") | {"consumers": [{"kind": "exllama-ini", "path": "server.ini"}]}
    run = tokparity("check", "--models", write_models(tmp_path, [entry]), "-k", "consumers.", "--out", tmp_path)
    assert (run.code, "server.ini:6: eos_token_ids has 9000" in run.out) == (1, True)
    assert json.loads(tokparity("stops", entry["hf"], "--format", "generation-config").out) == {
        "eos_token_id": [603, 601]
    }
    assert json.loads(tokparity("stops", entry["gguf"], "--format", "json").out)["turn_end"] == {
        "id": 603,
        "text": CLOSE,
    }
