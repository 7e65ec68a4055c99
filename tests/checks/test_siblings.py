"""Quantisations with no source, compared with each other."""

import shlex

import pytest

from advice import harm_of_advice
from planting import Cases
from releases import EOS, SPARE, TEMPLATE, byte_level, write_gguf
from running import check, tokparity, write_models
from tokparity.release.gguf.header import read_header

pytestmark = pytest.mark.slow

EOS_KEY, EOT_KEY, TEMPLATE_KEY = "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.chat_template"
BOS_KEY = "tokenizer.ggml.bos_token_id"
ARGUMENTS = ("--backend", "files", "-k", "loading.siblings")
DIFFER, HERE = {"gguf-siblings-differ": "fail"}, "files loading.siblings"
OTHER_TEMPLATE = TEMPLATE.replace("{% for", "Be brief.{% for", 1)


class AmongSiblings(Cases):
    def write(self, folder):
        entries = []
        for case in self:
            own = case.write(folder)["gguf"]
            others = [write_gguf(folder / case.name / name, case.base().gguf) for name in ("a-Q4_0.gguf", "b.gguf")]
            entries.append({"name": case.name, "gguf": [own, *map(str, others)]})
        write_models(folder, entries)


cases = AmongSiblings(*ARGUMENTS)


@cases.healthy()
def differs_only_in_its_type(r):
    r.gguf["general.file_type"] = 7


@cases.fault(DIFFER, HERE, "model.gguf is the odd one out", TEMPLATE_KEY, "a-Q4_0.gguf, b.gguf", blame="conversion")
def has_another_template(r):
    r.gguf[TEMPLATE_KEY] = OTHER_TEMPLATE


@cases.fault(DIFFER, HERE, EOS_KEY, blame="conversion")
def has_another_eos(r):
    r.gguf[EOS_KEY] = r.id(EOS)


@cases.fault({"gguf-siblings-differ": "warn"}, HERE, f"{EOS_KEY}, {EOT_KEY}", blame="conversion")
def swaps_its_stops(r):
    r.gguf[EOS_KEY], r.gguf[EOT_KEY] = r.gguf[EOT_KEY], r.gguf[EOS_KEY]


@cases.fault({"gguf-siblings-differ": "warn"}, HERE, "padding_token_id", blame="conversion")
def has_a_pad_token(r):
    r.gguf["tokenizer.ggml.padding_token_id"] = r.id(SPARE)


@cases.fault(DIFFER, HERE, BOS_KEY, blame="conversion")
def has_another_bos(r):
    r.gguf[BOS_KEY] = r.id(SPARE)


def without_bos():
    release = byte_level()
    release.gguf["tokenizer.ggml.add_bos_token"] = False
    release.gguf[TEMPLATE_KEY] = TEMPLATE.replace("{{ bos_token }}", "")
    return release


@cases.fault({"gguf-siblings-differ": "warn"}, HERE, BOS_KEY, base=without_bos, blame="conversion")
def has_another_bos_that_no_prompt_gets(r):
    r.gguf[BOS_KEY] = r.id(SPARE)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("siblings"))


@cases.each()
def test_case(case, run):
    case.verify(run)
    assert run.findings(f"{case.name}+b.gguf") == []


def quantisations(folder, **changes):
    (folder / "quants").mkdir()
    for name, keys in changes.items():
        write_gguf(folder / f"quants/{name}.gguf", byte_level().gguf | keys)


def test_fix_repairs_the_odd_one_from_a_clear_majority(tmp_path):
    quantisations(tmp_path, m_Q2_K={TEMPLATE_KEY: OTHER_TEMPLATE, "general.name": "Hf"}, m_Q4_K_M={}, m_F16={})
    run = check(tmp_path, "quants", *ARGUMENTS)
    (finding,) = run.findings()
    assert "[gguf-siblings-differ]" in tokparity(*shlex.split(finding["reproduce"])[1:], cwd=tmp_path).out
    assert tokparity("fix", "quants", "--out", "fixed", cwd=tmp_path).code == 0
    assert read_header(tmp_path / "fixed/m_Q2_K.gguf").metadata[TEMPLATE_KEY] == TEMPLATE


def test_two_that_differ_are_no_majority(tmp_path):
    quantisations(tmp_path, a={TEMPLATE_KEY: OTHER_TEMPLATE}, b={})
    findings = check(tmp_path, "quants", *ARGUMENTS).findings()
    assert [(item["values"]["case"], item["edits"]) for item in findings] == [("no-majority", [])] * 2


def test_the_one_that_was_corrected_is_not_broken_again(tmp_path):
    wrong = dict.fromkeys((EOS_KEY, EOT_KEY), byte_level().id(EOS))
    quantisations(tmp_path, a={}, b=wrong, c=wrong)
    assert [item["edits"] for item in check(tmp_path, "quants", *ARGUMENTS).findings()] == [[]]


def test_other_models_in_the_folder_are_no_siblings(tmp_path):
    other = {TEMPLATE_KEY: OTHER_TEMPLATE}
    quantisations(tmp_path, a={}, b={}, base=other | {"general.name": "Base"}, draft=other | {"llama.block_count": 2})
    statuses = [cell["status"] for cell in check(tmp_path, "quants", *ARGUMENTS).cells()]
    assert statuses == ["pass", "pass", "inapplicable", "inapplicable"]


def test_advice_does_no_harm(run):
    assert harm_of_advice(run, run.folder) == {}
