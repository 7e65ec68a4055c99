"""`tokparity.check`, called from inside this pytest."""

import asyncio
import inspect
import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokparity
from releases import EOS, byte_level
from tokparity.api.running import save_for_check
from tokparity.cli import commands

pytestmark = pytest.mark.slow

LIGHT = {"backend": "tokenizers", "profile": "quick"}  # no engine that imports torch


@pytest.fixture
def tokenizer(tmp_path):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(byte_level().write(tmp_path / "base")["hf"], pad_token="<|spare|0|>")


@pytest.fixture
def model(tokenizer):
    from transformers import AutoConfig, AutoModelForCausalLM

    return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(tokenizer.name_or_path))


def test_importing_it_imports_nothing():
    code = "import sys; old = set(sys.modules); from tokparity import check; print(*set(sys.modules) - old)"
    new = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name for name in new if name.partition(".")[0] not in sys.stdlib_module_names} == {
        "tokparity",
        "tokparity.api",
    }


def test_every_option_of_the_command_is_a_keyword():
    options = {one.opts[0].lstrip("-").replace("-", "_") for one in commands.commands["check"].params}
    options -= {"sources", "v"}  # a Report has every finding, so there is nothing for -v to add
    options -= {"baseline"}  # the gate decides an exit code, and is no part of a Report
    assert options <= inspect.signature(tokparity.check).parameters.keys()


def test_objects_in_memory_as_a_notebook_checks_them(tokenizer, model, tmp_path, monkeypatch):
    """There, an event loop is running. This one is not even on the main thread."""
    tokenizer.add_special_tokens({"additional_special_tokens": ["<b>$new$"]})
    model.generation_config.temperature = 0.5  # with which save_pretrained refuses
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(scratch)
    environment = dict(os.environ)

    async def cell():
        return tokparity.check(tokenizer, model=model, expect={"eos": tokenizer.eos_token_id}, **LIGHT)

    with ThreadPoolExecutor() as threads:
        report = threads.submit(asyncio.run, cell()).result()
    (finding,) = (one for one in report.findings if one.status != "note")
    assert (report.ok, bool(report), finding.code, finding.models) == (False, False, "no-embedding-row", ("base",))
    assert (finding.place.field, finding.checks) == ("embed_tokens.weight", ("special.rows",))
    assert {cell.status for cell in report.results if cell.check.startswith("special.expect")} >= {"pass"}
    assert (list(scratch.iterdir()), dict(os.environ)) == ([], environment)
    assert str(scratch) not in report.model_dump_json()
    assert ("<table" in (page := report._repr_html_()), "&lt;b&gt;$new$" in page, "<b>$new" in page) == (
        True,
        True,
        False,
    )
    with pytest.raises(tokparity.CheckFailedError, match=r"(?s)\[no-embedding-row\].*Verdict for base") as raised:
        report.raise_for_failures()
    assert pickle.loads(pickle.dumps(raised.value)).report.findings == report.findings


def test_a_folder_with_known_findings_an_earlier_tokenizer_and_reports(tokenizer, tmp_path):
    release = byte_level()
    release.tokenizer_config["eos_token"] = EOS
    folder, known = tmp_path / "new", [{"code": "role-changed", "reason": "meant"}]
    release.write(folder)
    tokenizer.pad_token = None
    report = tokparity.check(folder, against=tokenizer, known=known, k="against.", out=tmp_path / "out", **LIGHT)
    assert [(one.code, one.accepted) for one in report.findings if one.status == "known"] == [("role-changed", "meant")]
    assert (report.ok, report.raise_for_failures(), (tmp_path / "out/index.html").exists()) == (True, None, True)


def test_a_check_that_could_not_be_made_is_not_ok(tmp_path):
    report = tokparity.check(tmp_path / "none", **LIGHT)
    assert (report.ok, report.findings) == (False, [])
    with pytest.raises(tokparity.CheckFailedError, match="no such folder"):
        report.raise_for_failures()


def test_bad_arguments(tokenizer, model):
    for source, options, message in (
        (model, {}, "the source is a LlamaForCausalLM"),
        (tokenizer.backend_tokenizer, {}, "PreTrainedTokenizerFast"),
        (tokenizer, {"model": "base"}, "model= is a str"),
        ("./base", {"model": model}, "goes with a tokenizer in memory"),
        (tokenizer, {"use": "chats"}, 'Did you mean "chat"'),
        (tokenizer, {"profile": "fast"}, "profile: Input should be 'quick'"),
        (tokenizer, {"known": [{"code": "x"}]}, "known.0.reason: Field required"),
        (tokenizer, {"k": "no_such_check"}, "matches no model"),
    ):
        with pytest.raises(tokparity.TokparityError, match=message):
            tokparity.check(source, **options)


def test_what_is_saved_of_a_processor_and_a_model(tokenizer, model, tmp_path):
    from transformers import Wav2Vec2FeatureExtractor, Wav2Vec2Processor

    def saved(name, source, model):
        save_for_check(source, model, tmp_path / name, "it")
        return {path.name for path in (tmp_path / name).iterdir()}

    processor = Wav2Vec2Processor(Wav2Vec2FeatureExtractor(), tokenizer)
    assert {"processor_config.json", "tokenizer.json", "config.json"} <= saved("a", processor, model.config)
    assert saved("b", tokenizer, model) - saved("c", tokenizer, model.to("meta")) == {"model.safetensors"}


def test_it_draws_no_random_number_and_takes_none_for_a_default(tmp_path):
    program = (
        "import random, sys, tokparity\n"
        "random.seed(1); before = random.getstate()\n"
        "tokparity.CheckFailedError\n"
        "report = tokparity.check(sys.argv[1], backend='tokenizers', k=None, jobs=None, use=None, profile=None)\n"
        "str(report), report._repr_html_()\n"
        "sys.exit(not report.ok or random.getstate() != before)\n"
    )
    folder = byte_level().write(tmp_path / "m")["hf"]
    for source in (program, program.replace("tokparity.CheckFailedError", "")):
        assert subprocess.run([sys.executable, "-c", source, folder]).returncode == 0


@pytest.mark.parametrize("keyword", [{"k": 3}, {"jobs": 0}, {"only": 5}, {"shard": 2}, {"out": 1}, {"seed": "x"}])
def test_a_keyword_of_the_wrong_type_is_named(tmp_path, keyword):
    with pytest.raises(tokparity.TokparityError, match=f"^{next(iter(keyword))}"):
        tokparity.check(tmp_path, **keyword)


def test_a_tokenizer_without_its_model_has_no_stop_tokens_to_compare(tokenizer, model):
    for options in ({"model": model, "against": tokenizer}, {"against": tokenizer.name_or_path}):
        assert tokparity.check(tokenizer, k="against.special", **options, **LIGHT).findings == []
