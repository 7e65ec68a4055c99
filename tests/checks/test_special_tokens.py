import pytest

from advice import harm_of_advice
from planting import Cases
from releases import (
    BOS,
    CLOSE,
    EOS,
    NORMAL,
    OPEN,
    OTHER_SPARE,
    SPARE,
    TEMPLATE,
    UNUSED,
    byte_level,
    sentence_piece,
    unigram,
)
from tokparity.checks.special_tokens.roles import declaration_conflicts

pytestmark = pytest.mark.slow

cases = Cases("--profile", "quick", "-k", "special. or loading.")


@cases.healthy()
def untouched(r):
    r.entry["expect"] = {"bos": BOS, "eos": "603", "pad": None, "stops": [CLOSE, EOS]}
    r.entry["use"] = ["chat", "training"]
    r.tokenizer_config["add_bos_token"] = True
    r.add_weights()


@cases.healthy(sentence_piece)
def untouched_sentencepiece(r):
    pass


@cases.fault({"role-differs": "fail"}, "exllamav2 special.roles", "config.json: eos_token_id", "to 603")
def config_has_another_eos(r):
    r.config["eos_token_id"] = r.id(SPARE)


@cases.healthy()
def config_has_the_other_stop(r):
    r.config["eos_token_id"] = r.id(EOS)


@cases.fault({"role-differs": "warn"}, "files special.roles", "text_config.bos_token_id")
def nested_config_has_another_bos(r):
    r.config["text_config"] = {"bos_token_id": r.id(SPARE)}


@cases.healthy()
def bos_that_is_never_inserted(r):
    r.tokenizer["post_processor"] = None
    r.gguf["tokenizer.ggml.add_bos_token"] = False
    r.use_template(r.gguf["tokenizer.chat_template"].replace("{{ bos_token }}", ""))
    r.config["bos_token_id"] = r.gguf["tokenizer.ggml.bos_token_id"] = r.id(SPARE)


@cases.fault({"role-differs": "warn"}, "files special.roles", "config.json: eos_token_id")
def config_has_another_eos_that_no_engine_reads(r):
    config_has_another_eos(r)
    r.config["architectures"] = ["UnknownToExLlamaForCausalLM"]


@cases.fault({"role-differs": "fail"}, "files special.roles", "text_config.eos_token_id")
def nested_config_has_another_eos_and_nothing_comes_before_it(r):
    r.config["text_config"] = {"eos_token_id": r.id(SPARE)}
    del r.files["generation_config.json"]


@cases.fault({"role-differs": "warn"}, "files special.roles", "config.json: pad_token_id, generation_config.json: pad")
def both_configs_have_another_pad(r):
    r.tokenizer_config["pad_token"] = SPARE
    r.config["pad_token_id"] = r.generation_config["pad_token_id"] = r.id(OTHER_SPARE)


@cases.fault({"gguf-role-wrong": "warn"}, "files special.roles", "bos_token_id", blame="conversion")
def gguf_has_a_word_as_a_bos_that_is_never_inserted(r):
    r.tokenizer["post_processor"], r.gguf["tokenizer.ggml.add_bos_token"] = None, False
    r.use_template(TEMPLATE.replace("{{ bos_token }}", ""))
    r.gguf["tokenizer.ggml.bos_token_id"] = r.id("Ġwater")


@cases.fault({"role-differs": "warn"}, "files special.roles", "special_tokens_map.json: eos_token", CLOSE)
def stale_map(r):
    r.files["special_tokens_map.json"] = {"eos_token": {"content": EOS}}


@cases.fault({"role-differs": "fail"}, "hf special.roles", "special_tokens_map.json: eos_token")
def stale_map_that_transformers_reads(r):
    del r.tokenizer_config["added_tokens_decoder"]
    r.files["special_tokens_map.json"] = {"eos_token": EOS}


@cases.fault({"role-differs": "warn"}, "files special.roles", "trainer_spec.unk_id", base=sentence_piece)
def another_unk_that_byte_fallback_never_uses(r):
    r.tokenizer_config["unk_token"] = r.tokenizer["model"]["unk_token"] = SPARE


@cases.fault({"id-out-of-range": "fail"}, "files special.roles", "config.json: pad_token_id has 9000")
def pad_id_beyond_the_vocabulary(r):
    r.config["pad_token_id"] = 9000


@cases.healthy()
def pad_id_unset(r):
    r.config["pad_token_id"] = -1


@cases.fault({"token-not-in-vocabulary": "fail"}, "files special.roles", "pad_token", "<blank>")
def pad_token_is_not_a_token(r):
    r.tokenizer_config["pad_token"] = "<blank>"


@cases.fault({"gguf-role-wrong": "fail"}, "gguf special.roles", "eos_token_id is 9000", "to 603", blame="conversion")
def gguf_eos_beyond_the_vocabulary(r):
    r.gguf["tokenizer.ggml.eos_token_id"] = 9000


@cases.fault(
    {"gguf-role-wrong": "fail"},
    "gguf special.wrapping",
    "bos_token_id is absent",
    "to 600",
    proved=True,
    blame="conversion",
)
def gguf_without_bos(r):
    del r.gguf["tokenizer.ggml.bos_token_id"]


@cases.fault(
    {"gguf-role-wrong": "fail"},
    "gguf-native special.wrapping",
    "bos_token_id is absent",
    proved=True,
    blame="conversion",
)
def gguf_without_bos_when_rebuilt(r):
    del r.gguf["tokenizer.ggml.bos_token_id"]


@cases.fault(
    {"wrapping-differs": "fail"}, "gguf special.wrapping", "add_bos_token to true", proved=True, blame="conversion"
)
def gguf_adds_no_bos(r):
    r.gguf["tokenizer.ggml.add_bos_token"] = False


@cases.fault(
    {"wrapping-differs": "fail"}, "gguf special.wrapping", "add_eos_token to false", proved=True, blame="conversion"
)
def gguf_adds_eos(r):
    r.gguf["tokenizer.ggml.add_eos_token"] = True


@cases.fault({"wrapping-flag-contradicts": "warn"}, "files special.wrapping", "add_bos_token is false")
def flag_denies_the_bos(r):
    r.tokenizer_config["add_bos_token"] = False


@cases.fault({"added-tokens-differ": "fail"}, "files special.lists", "tokenizer_config.json", "<tool>", SPARE)
def renamed_in_one_file(r):
    r.records(SPARE)[1]["content"] = "<tool>"


@cases.fault({"added-tokens-differ": "fail"}, "exllamav2 special.markers", "added_tokens.json", proved=True)
def added_tokens_file_has_another_id(r):
    del r.tokenizer_config["added_tokens_decoder"]
    r.files["added_tokens.json"] = {SPARE: r.id(OTHER_SPARE)}


@cases.fault({"added-token-flags-differ": "warn"}, "files special.lists", "added_tokens_decoder.604.lstrip")
def flag_in_one_file(r):
    r.records(SPARE)[1]["lstrip"] = True


@cases.fault(
    {"gguf-token-type-wrong": "fail"},
    "gguf special.markers",
    "token_type is 1 (NORMAL)",
    OPEN,
    proved=True,
    blame="conversion",
)
def marker_typed_normal(r):
    r.gguf["tokenizer.ggml.token_type"][r.id(OPEN)] = NORMAL


@cases.fault({"gguf-tokens-differ": "fail"}, "gguf special.markers", "[PAD602]", OPEN, proved=True, blame="conversion")
def filler_for_a_marker(r):
    r.gguf["tokenizer.ggml.tokens"][602] = "[PAD602]"
    r.gguf["tokenizer.ggml.token_type"][602] = UNUSED


@cases.fault({"marker-flag": "fail"}, "tokenizers special.markers", "single_word", OPEN, proved=True)
def marker_only_between_words(r):
    r.flag(OPEN, single_word=True)


@cases.fault({"marker-flag": "fail"}, "hf special.markers", "normalized", base=sentence_piece, proved=True)
def marker_needs_a_space(r):
    r.flag(OPEN, normalized=True)


@cases.fault({"marker-id-wrong": "fail", "no-embedding-row": "fail"}, "tokenizers special.markers", "id 610")
def gap_in_the_added_ids(r):
    r.gguf = None
    r.records(OTHER_SPARE)[0]["id"] = 610
    del r.tokenizer_config["added_tokens_decoder"]


@cases.fault({"no-embedding-row": "fail"}, "files special.rows", "config.json: vocab_size is 604", SPARE)
def config_has_too_few_rows(r):
    r.config["vocab_size"] = 604


@cases.fault(
    {"no-embedding-row": "fail", "vocab-size-differs": "fail"}, "files special.rows", "model.safetensors", "604 rows"
)
def weights_have_too_few_rows(r):
    r.add_weights(rows=604)


@cases.fault({"vocab-size-differs": "warn"}, "files special.rows", "vocab_size", "700 rows")
def weights_have_more_rows_than_the_config(r):
    r.add_weights(rows=700)


@cases.fault({"marker-untrained": "warn"}, "files special.trained", CLOSE, "model.embed_tokens.weight")
def zero_row(r):
    r.add_weights(change=lambda matrix: matrix[r.id(CLOSE)].fill(0))


@cases.fault({"marker-untrained": "warn"}, "files special.trained", OPEN)
def rows_still_at_the_mean(r):
    r.add_weights(change=lambda matrix: matrix.__setitem__([r.id(OPEN), r.id(SPARE)], matrix.mean(axis=0)))


@cases.healthy()
def unused_rows_are_untrained(r):
    r.add_weights(change=lambda matrix: matrix[r.id(SPARE) :].fill(0))


@cases.fault({"pad-masks-turn-end": "warn"}, "files special.padding", "pad_token", EOS)
def pad_is_the_turn_end_in_training(r):
    r.tokenizer_config["pad_token"] = CLOSE
    r.entry["use"] = "training"


@cases.healthy()
def pad_is_the_turn_end_at_inference(r):
    r.tokenizer_config["pad_token"] = CLOSE


@cases.fault({"expectation-unmet": "fail"}, "files special.expect", "expect.eos", EOS)
def other_eos_expected(r):
    r.entry["expect"] = {"eos": EOS}


@cases.fault({"expectation-unmet": "fail"}, "gguf special.expect", "expect.stops", SPARE)
def other_stop_expected(r):
    r.entry["expect"] = {"stops": SPARE}


@cases.fault({"post-processor-wrong": "fail"}, "files special.wrapping", "post_processor.special_tokens", "to 600")
def post_processor_has_an_old_id(r):
    r.gguf = None
    r.tokenizer["post_processor"]["special_tokens"][BOS]["ids"] = [9000]


@cases.fault({"post-processor-wrong": "fail"}, "files special.wrapping", "twice")
def post_processor_adds_bos_twice(r):
    r.gguf = None
    steps = r.tokenizer["post_processor"]["single"]
    steps.insert(0, steps[0])


@cases.fault({"marker-id-wrong": "warn"}, "files special.lists", "added_tokens.3.id to 603")
def id_that_engines_ignore(r):
    r.tokenizer["added_tokens"][3]["id"] += 1


@cases.healthy()
def post_processor_has_a_stale_label(r):
    r.tokenizer["post_processor"]["special_tokens"][BOS]["tokens"] = ["<s>"]


@cases.fault({"role-loaded-wrong": "fail"}, "exllamav2 special.roles", "config.json: bos_token_id", "to 600")
def bos_only_where_exllama_does_not_look(r):
    del r.config["bos_token_id"], r.tokenizer_config["bos_token"]
    r.files["special_tokens_map.json"] = {"bos_token": BOS}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("special"))


@cases.each()
def test_case(case, run):
    case.verify(run)


def test_another_unk_fails_without_byte_fallback(open_model):
    release = unigram()
    release.tokenizer_config["unk_token"] = SPARE
    grades = {str(fault.place): fault.grade for fault in declaration_conflicts(open_model(release))}
    assert grades["tokenizer.model: trainer_spec.unk_id"] == "fail"


def test_every_rule_runs_on_the_control(run):
    files = {cell["check"] for cell in run.cells("untouched", "files") if cell["status"] == "pass"}
    assert {
        f"special.{rule}" for rule in ("roles", "lists", "wrapping", "rows", "trained", "padding", "expect")
    } <= files


def test_the_report_has_declared_and_effective_stops(run):
    tokens = run.report["models"]["untouched_sentencepiece"]["tokens"]
    assert [stop["text"] for stop in tokens["model.gguf"]["stops"]] == [CLOSE, EOS]
    assert [stop["text"] for stop in tokens["gguf"]["stops"]] == ["</s>", EOS, CLOSE]


def test_an_id_that_two_configs_share_is_corrected_in_both(run):
    (finding,) = run.findings("both_configs_have_another_pad", "files", "special.roles")
    assert [(edit["file"], edit["value"]) for edit in finding["edits"]] == [
        ("config.json", byte_level().id(SPARE)),
        ("generation_config.json", byte_level().id(SPARE)),
    ]


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
