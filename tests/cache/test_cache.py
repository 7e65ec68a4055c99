"""The cache answers only for what it has seen. Each case changes one thing that a result depends on."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from releases import CLOSE, EOS, SPARE, byte_level
from running import FAST, check, write_models
from tokparity.cache import store
from tokparity.cache.keys import ReleaseContents
from tokparity.core.results import Overview
from tokparity.core.storage import PACKAGE, SUITES
from tokparity.inputs import corpus

pytestmark = pytest.mark.slow

ONE_CELL = (*FAST, "-k", "parity.text")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKPARITY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def entry(tmp_path):
    written = byte_level().write(tmp_path / "m")
    write_models(tmp_path, [written])
    return written


def is_cached(folder, *arguments, **variables):
    (cell,) = [cell for cell in check(folder, *arguments, **variables).cells() if cell["status"] != "inapplicable"]
    assert cell["status"] in ("pass", "warn", "fail")
    return cell["cached"]


def with_wrong_split():
    release = byte_level()
    release.gguf["tokenizer.ggml.pre"] = "qwen2"
    return release


def test_a_second_run_is_the_first_and_starts_no_engine(tmp_path):
    entry = with_wrong_split().write(tmp_path / "m")
    write_models(tmp_path, [entry])
    first = check(tmp_path, *FAST)
    second = check(tmp_path, *FAST, TOKPARITY_TIMEOUT="0.000001")  # which no engine could meet
    assert (second.code, second.outcomes(), second.report["models"]) == (1, first.outcomes(), first.report["models"])
    assert not any(cell["cached"] for cell in first.cells())
    assert all(cell["cached"] for cell in second.cells() if cell["status"] in ("pass", "fail"))
    assert "from the cache" in second.out
    write_models(tmp_path, [entry | {"known": [{"code": "gguf-pre-wrong", "reason": "meant"}]}])
    assert check(tmp_path, *FAST).code == 0


def test_no_cache_neither_reads_nor_writes(tmp_path, entry, cache):
    assert not is_cached(tmp_path, *ONE_CELL, "--no-cache")
    assert not (cache / "cells").exists()
    assert [is_cached(tmp_path, *ONE_CELL, *more) for more in ([], [], ["--no-cache"])] == [False, True, False]


def test_the_profile_the_seed_and_the_options_are_in_the_key(tmp_path, entry):
    assert not is_cached(tmp_path, *ONE_CELL)
    assert not is_cached(tmp_path, *ONE_CELL, "--seed", "1")
    assert not is_cached(tmp_path, *ONE_CELL, "--profile", "standard")
    write_models(tmp_path, [entry | {"reference": "gguf-native"}])
    assert not is_cached(tmp_path, *ONE_CELL)
    write_models(tmp_path, [entry | {"trust_remote_code": True}])
    assert [is_cached(tmp_path, *ONE_CELL) for _ in range(2)] == [False, False]
    for eos, code in ((CLOSE, 0), (EOS, 1)):
        write_models(tmp_path, [entry | {"expect": {"eos": eos}}])
        assert check(tmp_path, *FAST, "-k", "special.expect").code == code


def test_replayed_examples_are_in_the_key(tmp_path, entry):
    deep = ("--backend", "tokenizers", "--profile", "deep", "--seed", "1", "-k", "special.markers")
    assert [is_cached(tmp_path, *deep) for _ in range(2)] == [False, True]
    corpus.save_counterexamples("m", ["found last night"])
    assert not is_cached(tmp_path, *deep)


def test_our_code_and_the_engines_are_in_the_key(tmp_path, entry):
    import llama_cpp

    site = tmp_path / "site"
    shutil.copytree(PACKAGE, site / "tokparity")
    shutil.copytree(SUITES, site / "tokparity/suites", dirs_exist_ok=True)
    shutil.copytree(Path(llama_cpp.__file__).parent, site / "llama_cpp")
    one_cell = (*FAST, "-k", "loading.engine")
    assert [is_cached(tmp_path, *one_cell, PYTHONPATH=str(site)) for _ in range(2)] == [False, True]
    for name, text in {
        "tokparity/search/text_search.py": "# changed\n",
        "tokparity/suites/test_parity.py": "# changed\n",
        "llama_cpp/llama_cpp.py": "# patched, under the same version\n",
        "llama_cpp_python-9.9.dist-info/METADATA": "Name: llama-cpp-python\nVersion: 9.9\n",
    }.items():
        (site / name).parent.mkdir(exist_ok=True)
        with (site / name).open("a") as stream:
            stream.write(text)
        assert not is_cached(tmp_path, *one_cell, PYTHONPATH=str(site)), name


def test_every_file_is_in_the_release_key(tmp_path, open_model):
    release = open_model(byte_level()).release
    folder, contents = release.folder.path, ReleaseContents(release)
    digests = [contents.digest]
    for name in (*release.folder.files(), "chat_template.jinja", "unknown.codes", "additional_chat_templates/x.jinja"):
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / name).open("a") as stream:
            stream.write(" ")
        digests.append(ReleaseContents(release).digest)
    assert len(set(digests)) == len(digests)
    assert not contents.is_unchanged()


def test_a_fault_planted_in_place_is_seen_whatever_the_clock_says(tmp_path, entry):
    assert check(tmp_path, *ONE_CELL).code == 0
    path = Path(entry["gguf"])
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"smollm", b"tekken"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert check(tmp_path, *ONE_CELL).code == 1


def test_the_other_files_that_a_check_reads_are_in_its_key(tmp_path):
    release, water = byte_level(), byte_level().id("Ġwater")
    release.add_weights()
    old = byte_level().write(tmp_path / "old")["hf"]
    write_models(tmp_path, [release.write(tmp_path / "m") | {"golden": "golden.jsonl", "against": old}])
    (tmp_path / "golden.jsonl").write_text(json.dumps({"text": " water", "ids": [water]}))
    (tmp_path / "own.txt").write_text("one")
    arguments = (*FAST, "--corpus", "own.txt", "-k", "golden or corpus or against.special or special.rows")
    assert check(tmp_path, *arguments).code == 0
    (tmp_path / "golden.jsonl").write_text(json.dumps({"text": " water", "ids": [water + 1]}))
    (tmp_path / "own.txt").write_text("one\n\ntwo")
    Path(old, "generation_config.json").write_text(json.dumps({"eos_token_id": release.id(SPARE)}))
    release.add_weights(rows=500)
    (tmp_path / "m/model.safetensors").write_bytes(release.files["model.safetensors"])
    run = check(tmp_path, *arguments)
    assert {"golden-differs", "stop-removed", "no-embedding-row"} <= run.alarms().keys()
    assert run.cell("m", "gguf", "parity.corpus")["inputs"] == 2


def test_fine_tunes_share_only_what_their_configs_cannot_change(tmp_path):
    def tune(name, *, gguf_name="Tune", **config):
        release = byte_level()
        del release.tokenizer_config["tokenizer_class"]
        release.config |= config
        release.gguf["general.name"] = gguf_name
        for token in ("<|endoftext|>", "</s>", "<s>", "<unk>"):  # llama.cpp wants these of a Phi-3
            release.append(token)
        return release.write(tmp_path / name)

    tunes = [tune("base"), tune("same", gguf_name="Other", hidden_size=128), tune("phi", gguf_name="Phi-3")]
    write_models(tmp_path, [*tunes, tune("class", model_type="gpt2"), tune("refused", num_attention_heads=7)])
    run = check(tmp_path, *FAST, "--backend", "hf", "-k", "parity.text")
    assert {(cell["model"], cell["backend"]): (cell["status"], cell["cached"]) for cell in run.cells()} == {
        ("base", "hf"): ("pass", False),
        ("base", "gguf"): ("pass", False),
        ("same", "hf"): ("pass", True),
        ("same", "gguf"): ("pass", True),
        ("phi", "hf"): ("pass", True),
        ("phi", "gguf"): ("fail", False),
        ("class", "hf"): ("fail", False),
        ("class", "gguf"): ("pass", False),
        ("refused", "hf"): ("fail", False),
        ("refused", "gguf"): ("pass", True),
    }


def test_a_shared_finding_names_each_models_own_gguf(tmp_path):
    entries = [with_wrong_split().write(tmp_path / name) for name in ("one", "two")]
    entries[1]["gguf"] = str(Path(entries[1]["gguf"]).rename(tmp_path / "two.gguf"))
    write_models(tmp_path, entries)
    assert [item["cause"].partition(":")[0] for item in check(tmp_path, *ONE_CELL).findings()] == [
        "model.gguf",
        "two.gguf",
    ]


def test_a_fault_that_blocks_checks_is_reported_whichever_are_chosen(tmp_path):
    release = byte_level()
    del release.gguf["tokenizer.ggml.merges"]
    write_models(tmp_path, [release.write(tmp_path / "m")])
    assert [check(tmp_path, *arguments).code for arguments in (FAST, ONE_CELL, FAST)] == [1, 1, 1]


def test_a_hang_is_not_remembered(tmp_path):
    """The engine is the real one, under an interpreter in which it hangs for as long as a file is there."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time, tokenizers\n"
        "def wait(*arguments, really=tokenizers.Tokenizer.from_file):\n"
        f"    while os.path.exists({str(flag := tmp_path / 'hang')!r}): time.sleep(1)\n"
        "    return really(*arguments)\n"
        "tokenizers.Tokenizer.from_file = wait\n"
    )
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    columns = {"stuck": {"kind": "tokenizers", "python": str(python)}}
    write_models(tmp_path, [byte_level().write(tmp_path / "m")], backends=columns)
    arguments = ("--backend", "stuck", "-k", "loading.engine")
    assert check(tmp_path, *arguments, "--no-cache").code == 0  # so the self-test has passed before the engine hangs
    flag.touch()
    assert "no answer in 3 s" in check(tmp_path, *arguments, TOKPARITY_TIMEOUT="3").out
    flag.unlink()
    assert [(run.code, run.cell()["cached"]) for run in (check(tmp_path, *arguments) for _ in "12")] == [
        (0, False),
        (0, True),
    ]


def test_damaged_entries_are_worked_out_again(tmp_path, cache):
    write_models(tmp_path, [with_wrong_split().write(tmp_path / "m")])
    first = check(tmp_path, *FAST)
    paths = sorted(cache.glob("cells/*/*"))
    damages = [lambda data: data[:-9], lambda data: b"", lambda data: data.partition(b"\n")[0] + b"\n{} "]
    for number, path in enumerate(paths):
        path.write_bytes(damages[number % 3](path.read_bytes()))
    second = check(tmp_path, *FAST)
    assert second.outcomes() == first.outcomes()
    assert paths and not any(cell["cached"] for cell in second.cells())


def test_runs_at_once_and_a_killed_one_leave_it_sound(tmp_path):
    write_models(tmp_path, [with_wrong_split().write(tmp_path / "faulty"), byte_level().write(tmp_path / "healthy")])
    command = [sys.executable, "-m", "tokparity", "check", *FAST, "--out"]
    killed, *runs = (subprocess.Popen([*command, out], cwd=tmp_path, stderr=subprocess.PIPE) for out in "abc")
    assert b"checking" in killed.stderr.readline()
    killed.stderr.readline()
    killed.kill()
    assert [run.wait() for run in (killed, *runs)] == [-9, 1, 1]
    assert check(tmp_path, *FAST).outcomes() == check(tmp_path, *FAST, "--no-cache").outcomes()


def test_what_was_used_longest_ago_goes_first(monkeypatch, cache):
    keys = [f"{number:032x}" for number in range(400)]
    for age, key in enumerate(keys):
        store.put(key, store.Result((), age, None, Overview()))
        os.utime(cache / "cells" / key[:2] / key[2:], (age, age))
    assert store.get(keys[0]).inputs == 0
    monkeypatch.setenv(store.LIMIT_VARIABLE, "1")
    store.tidy()
    assert [key for key in keys if store.has(key)] == [keys[0], *keys[-254:]]


def test_a_cache_that_cannot_be_written_is_named_and_done_without(tmp_path, entry, cache):
    cache.write_text("a file, since permissions do not stop root")
    run = check(tmp_path, *FAST)
    assert (run.code, "Set TOKPARITY_CACHE" in run.err) == (0, True)
