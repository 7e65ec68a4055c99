import json

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import sentence_piece, unigram

pytestmark = pytest.mark.slow

cases = Cases("--profile", "quick")
UNREADABLE = {"file-unreadable": "fail"}


@cases.healthy()
def untouched(r):
    pass


@cases.fault(
    {"gguf-pre-unknown": "fail"}, "gguf loading.engine", '"made-up"', '"smollm"', proved=True, blame="conversion"
)
def unknown_split(r):
    r.gguf["tokenizer.ggml.pre"] = "made-up"


@cases.fault({"gguf-key-missing": "fail"}, "gguf loading.engine", "tokenizer.ggml.merges", blame="conversion")
def no_merges(r):
    del r.gguf["tokenizer.ggml.merges"]


@cases.fault({"gguf-duplicate-token": "fail"}, "gguf loading.engine", "twice, at ids 40 and 41", blame="conversion")
def token_twice(r):
    r.gguf["tokenizer.ggml.tokens"][41] = r.gguf["tokenizer.ggml.tokens"][40]
    r.entry["backends"] = ["hf", "gguf"]


@cases.fault({"gguf-array-short": "fail"}, "gguf loading.engine", "tokenizer.ggml.token_type", blame="conversion")
def too_few_types(r):
    del r.gguf["tokenizer.ggml.token_type"][-1]


@cases.fault(
    {"gguf-kind-wrong": "fail"},
    "gguf loading.engine",
    'tokenizer.ggml.model to "gpt2"',
    proved=True,
    blame="conversion",
)
def kind_on_which_llama_cpp_aborts(r):
    r.gguf["tokenizer.ggml.model"] = "llama"


@cases.fault(
    {"gguf-kind-wrong": "fail"}, "gguf loading.engine", '"llama"', base=sentence_piece, proved=True, blame="conversion"
)
def kind_that_does_not_exist(r):
    r.gguf["tokenizer.ggml.model"] = "spm"


@cases.fault(UNREADABLE, "gguf loading.engine", "model.gguf", "truncated", blame="conversion")
def gguf_cut_short(r):
    r.damage_gguf = lambda data: data[:5000]


@cases.fault(UNREADABLE, "files loading.files", "HTML page", blame="conversion")
def gguf_is_a_web_page(r):
    r.damage_gguf = lambda data: b"<!DOCTYPE html><title>404</title>"


@cases.fault(UNREADABLE, "hf loading.engine", "tokenizer_config.json", "line 3, column 1")
def trailing_comma(r):
    r.files["tokenizer_config.json"] = '{\n"eos_token": "x",\n}'


@cases.fault(UNREADABLE, "tokenizers loading.engine", "tokenizer.json", "truncated")
def json_cut_short(r):
    r.files["tokenizer.json"] = json.dumps(r.tokenizer)[:3001]


@cases.fault(UNREADABLE, "sentencepiece loading.engine", "git lfs pull", base=sentence_piece)
def pointer_for_a_model(r):
    r.files["tokenizer.model"] = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@cases.fault(UNREADABLE, "files loading.files", "generation_config.json", "empty")
def empty_file(r):
    r.files["generation_config.json"] = ""


@cases.fault(UNREADABLE, "files loading.files", "generation_config.json: eos_token_id")
def id_written_as_text(r):
    r.generation_config["eos_token_id"] = "603"


@cases.fault(UNREADABLE, "files loading.files", "config.json", "JSON object")
def list_for_an_object(r):
    r.files["config.json"] = "[]"


@cases.fault({"load-refused": "fail"}, "tokenizers loading.engine", "tokenizers says", blame="unknown")
def step_that_does_not_exist(r):
    r.gguf = None
    r.tokenizer["normalizer"] = {"type": "Prettify"}


@cases.healthy()
def code_is_not_run(r):
    r.tokenizer_config["auto_map"] = {"AutoTokenizer": [None, "own.Tokenizer"]}
    r.files["own.py"] = "raise SystemExit('the code of the repository was run')"


@cases.fault(
    {"gguf-pre-wrong": "warn", "decoding-removes-spaces": "warn"},
    "files loading.files",
    "ggml.pre is absent",
    blame="conversion",
)
def gguf_alone_without_a_split(r):
    del r.gguf["tokenizer.ggml.pre"]
    r.files.clear()


@cases.fault(
    {"gguf-scores-differ": "fail"},
    "files loading.files",
    "tokenizer.ggml.scores",
    base=sentence_piece,
    blame="conversion",
)
def gguf_alone_with_flat_scores(r):
    r.gguf["tokenizer.ggml.scores"] = [0.0] * len(r.gguf["tokenizer.ggml.scores"])
    r.files.clear()


@cases.fault({"config-incomplete": "warn"}, "files loading.files", "config.json is absent")
def weights_without_a_config(r):
    r.add_weights()
    del r.files["config.json"]


@cases.fault({"config-incomplete": "warn"}, "files loading.files", "architectures is absent")
def config_without_architectures(r):
    del r.config["architectures"]


@cases.fault({"config-incomplete": "warn"}, "files loading.files", "vocab_size is absent", base=unigram)
def config_without_a_size(r):
    r.add_weights()
    del r.config["vocab_size"]


@cases.fault({"dropout-saved": "warn"}, "files loading.settings", "model.dropout")
def dropout_too_small_to_be_seen(r):
    r.tokenizer["model"]["dropout"] = 1e-12


@cases.fault({"token-id-shared": "warn"}, "files loading.files", "model.vocab", '"twin"')
def two_tokens_with_one_id(r):
    r.gguf, r.entry["backends"] = None, ["sentencepiece"]
    r.tokenizer["model"]["vocab"]["twin"] = r.id("Ġwater")


@cases.fault({"load-empty": "fail"}, "hf loading.engine", "no usable vocabulary")
def class_without_its_files(r):
    r.gguf, r.files = None, {"tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("loading"))


@cases.each()
def test_case(case, run):
    case.verify(run)


def test_a_failed_load_gives_one_finding_and_no_pass(run):
    statuses = [cell["status"] for cell in run.cells("token_twice", "gguf")]
    assert statuses[0] == "fail"
    assert set(statuses[1:]) == {"skipped", "inapplicable"}
    assert run.cell("token_twice", "hf", "parity.text")["status"] == "pass"


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
