import json

import pytest

from planting import Cases
from releases import BOS, CLOSE, EOS, SPARE, byte_level, sentence_piece
from running import tokparity, write_models
from tokparity.checks.consumers import consumer_faults
from tokparity.checks.consumers.settings import FORMATS
from tokparity.errors import TokparityError
from tokparity.manifest import Consumer

INI = "[settings]\nport = 1\n\n[chat]\nrepo = .\n"
LOADER = "train_loader:\n  name: text\n  dataset:\n    split: train\n"
EOLE = {"bos_token": BOS, "eos_token": EOS, "unk_token": "", "pad_token": SPARE, "inference": {"optional_eos": [CLOSE]}}
cases = Cases("-k", "consumers.")


def planted(code, status, kind, files, *says):
    def change(r):
        r.files |= files
        r.entry["consumers"] = [{"kind": kind, "path": f"{r.name}/{next(iter(files))}"}]

    change.__name__ = f"{kind}_{code}".replace("-", "_")
    cases.fault({f"consumer-{code}": status}, "files consumers.config", *says)(change)


planted("runs-on", "fail", "eole", {"eole.json": EOLE | {"inference": {}}}, "eole.json:1: eos_token")
planted("no-pad", "warn", "eole", {"eole.json": EOLE | {"pad_token": None}}, "<blank>")
planted("cuts-short", "fail", "exllama-ini", {"a.ini": INI + "eos_token_ids = 292"}, "a.ini:6: eos_token_ids has 292")
planted("token-unknown", "fail", "exllama-ini", {"a.ini": INI + "eos_token_ids = 9000"}, "606 tokens")
planted("form", "fail", "exllama-ini", {"a.ini": INI + "eos_token_ids = [603]"}, "not integers")
planted("key-ignored", "warn", "exllama-ini", {"a.ini": INI + f"eos_token = {CLOSE}"}, "ignores eos_token")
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
        return list(consumer_faults(of, Consumer(kind=kind, path=name, **options)))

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


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"inference": {}}, ["fail runs-on"]),
        ({"inference": {"optional_eos": [CLOSE, "<|eot_id|>"]}}, ["fail token-unknown"]),
        ({"eos_token": None}, ["fail token-unknown"]),
        ({"bos_token": SPARE}, ["fail id-differs"]),
        ({"pad_token": None}, ["warn no-pad"]),
    ],
)
def test_eole(faults, change, expected):
    assert graded(faults("eole", json.dumps(EOLE | change, indent="\t"), name="eole.json")) == expected


def test_eole_vocabulary_and_prediction_yaml(model, faults, tmp_path):
    (folder := tmp_path / "converted").mkdir()
    (folder / "config.json").write_text(json.dumps(EOLE | {"bos_token": "overruled"}, indent=1))
    vocab = {"src": list(model.vocabulary.ids), "specials": {"bos_token": BOS}}
    (folder / "vocab.json").write_text(json.dumps(vocab))
    assert graded(consumer_faults(model, Consumer(kind="eole", path="converted"))) == []
    (finding,) = faults("eole", "model_path: converted\noptional_eos: []")
    assert "config.json:3: eos_token" in finding.cause
    (folder / "vocab.json").write_text(json.dumps(vocab | {"src": vocab["src"][:-1]}))
    assert graded(faults("eole", "model_path: converted")) == ["fail vocabulary-short"]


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
        assert faults(kind, before + FORMATS[kind](each), of=each) == []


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
