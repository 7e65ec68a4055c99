import json
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import jsonschema
import pytest

from releases import CLOSE, EOS, OPEN, byte_level
from running import FAST, NO_CUDA, ROOT, check, tokparity, write_models

pytestmark = pytest.mark.slow

HOSTILE = "<script>alert(1)</script>|`\x1b[31m\u202e[red]"


def healthy(folder):
    return byte_level().write(folder / "healthy")


def faulty(folder, **entry):
    release = byte_level()
    release.gguf["tokenizer.ggml.pre"] = "qwen2"
    return release.write(folder / "faulty") | entry


def warning(folder):
    release = byte_level()
    del release.gguf["tokenizer.ggml.eot_token_id"]
    return release.write(folder / "warning")


def test_exit_codes(tmp_path):
    write_models(tmp_path, [healthy(tmp_path), faulty(tmp_path), warning(tmp_path), {"name": "gone", "hf": "./gone"}])
    for arguments, code in {
        "--only healthy": 0,
        "--only healthy --require gguf --strict": 0,
        "--only warning": 0,
        "--only warning --strict": 1,
        "--only faulty": 1,
        "--only healthy --backend sentencepiece --require sentencepiece": 2,
        "--only healthy -k nothing_has_this_name": 2,
        "--only healthy -k special.padding": 2,
    }.items():
        assert check(tmp_path, *FAST, *arguments.split()).code == code, arguments
    run = check(tmp_path, *FAST)
    assert run.code == 2
    assert run.out.count("no such folder") == 1
    assert {cell["status"] for cell in run.cells("gone")} == {"error"}
    assert run.cell("faulty", "gguf", "parity.text")["status"] == "fail"


def test_a_required_backend_may_not_skip(tmp_path):
    arguments = (healthy(tmp_path)["hf"], "--backend", "exllamav2", "-k", "eos.", "--require", "exllamav2")
    run = check(tmp_path, *arguments, **NO_CUDA)
    assert run.code == 2
    assert "exllamav2 is required, and eos.generation was skipped: no CUDA device" in run.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "models.yaml: no such file"),
        ("./healthy --backend ggfu", 'Did you mean "gguf"?'),
        ("./healthy --corpus none.txt", "none.txt: No such file"),
        ("--gguf convert", "go with a MODEL"),
        ("./healthy --models m.yaml", "not both"),
    ],
)
def test_bad_usage_is_one_line(tmp_path, arguments, message):
    healthy(tmp_path)
    run = check(tmp_path, *arguments.split())
    assert (run.code, len(run.err.splitlines())) == (2, 1)
    assert message in run.err


def test_a_missing_gguf_leaves_the_other_backends_running(tmp_path):
    run = check(tmp_path, healthy(tmp_path)["hf"], "--gguf", "none.gguf", "--backend", "tokenizers", *FAST)
    assert run.code == 2
    assert run.cell("healthy", "gguf", "parity.text")["status"] == "error"
    assert run.cell("healthy", "tokenizers", "roundtrip.text")["status"] == "pass"


def test_a_failed_load_is_reported_when_its_own_check_is_deselected(tmp_path):
    release = byte_level()
    del release.gguf["tokenizer.ggml.merges"]
    write_models(tmp_path, [release.write(tmp_path / "m")])
    run = check(tmp_path, *FAST, "-k", "parity.")
    assert (run.code, run.alarms()) == (1, {"gguf-key-missing": "fail"})


def test_known_accepts_one_cause_and_goes_stale(tmp_path):
    known = [{"backend": "gguf", "code": "gguf-pre-wrong", "reason": "reported"}]
    both = byte_level()
    both.gguf["tokenizer.ggml.pre"] = "qwen2"
    both.gguf["tokenizer.ggml.merges"].pop()
    entries = [faulty(tmp_path), both.write(tmp_path / "both"), healthy(tmp_path)]
    write_models(tmp_path, [entry | {"known": known, "backends": ["gguf"]} for entry in entries])
    run = check(tmp_path)
    assert [cell["status"] for cell in run.cells(None, "gguf", "parity.text")] == ["known", "fail", "pass"]
    assert [(stale["model"], stale["code"]) for stale in run.report["stale"]] == [("healthy", "gguf-pre-wrong")]
    assert "is stale" in run.out
    assert check(tmp_path, "--only", "faulty").code == 0


def test_known_leaves_a_second_cause_with_the_same_code(tmp_path):
    release = byte_level()
    release.generation_config["eos_token_id"] += [release.id("Ġwater"), release.id("Ġriver")]
    known = [{"code": "reply-cut-short", "reason": "meant", "cause": "Ġriver"}]
    write_models(tmp_path, [release.write(tmp_path / "m") | {"known": known}])
    run = check(tmp_path, "--backend", "exllamav2", "-k", "eos.declared")
    assert {item["status"]: "river" in item["summary"] for item in run.findings()} == {"known": True, "fail": False}


def test_a_reference_that_does_not_apply_is_an_error(tmp_path):
    write_models(tmp_path, [faulty(tmp_path, reference="sentencepiece")])
    run = check(tmp_path, *FAST)
    assert (run.code, run.cell("faulty", "gguf", "parity.text")["status"]) == (2, "error")


def test_an_exl2_folder_is_checked_as_itself(tmp_path):
    quantized = byte_level()
    quantized.config["eos_token_id"] = quantized.generation_config["eos_token_id"] = quantized.id(EOS)
    quantized.use_template("Say: " + quantized.tokenizer_config["chat_template"])
    write_models(tmp_path, [healthy(tmp_path) | {"exl2": quantized.write(tmp_path / "quantized")["hf"]}])
    run = check(tmp_path, "--backend", "exllamav2", "-k", "eos.declared or chat.copies")
    assert sorted(item["cause"].partition(":")[0] for item in run.findings()) == [
        "exl2/generation_config.json",
        "exl2/tokenizer_config.json",
    ]


def test_jobs_and_seeds_repeat_a_run(tmp_path):
    write_models(tmp_path, [healthy(tmp_path), faulty(tmp_path)])
    alone, shared = (check(tmp_path, *FAST, "--no-cache", "--seed", "9", "--jobs", jobs).report for jobs in "12")
    assert alone["run"]["seed"] == 9
    assert [cell | {"seconds": 0} for cell in alone["results"]] == [cell | {"seconds": 0} for cell in shared["results"]]


def test_the_surrounding_project_is_ignored(tmp_path):
    write_models(tmp_path, [healthy(tmp_path)])
    (tmp_path / "conftest.py").write_text("raise SystemExit(9)")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    assert check(tmp_path, *FAST, PYTEST_ADDOPTS="-k nothing", PYTEST_PLUGINS="missing").code == 0
    assert not {".pytest_cache", ".hypothesis"} & {path.name for path in tmp_path.iterdir()}


def test_plain_pytest_runs_the_suites(tmp_path):
    models = write_models(tmp_path, [faulty(tmp_path), healthy(tmp_path)])

    def run(*more):
        options = [f"--models={models}", f"--out={tmp_path}", "-o", f"cache_dir={tmp_path / 'cache'}", *FAST]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *more], cwd=ROOT, capture_output=True, text=True
        )
        return done, json.loads((tmp_path / "report.json").read_text())

    done, report = run("-n", "2", "-k", "parity.text")
    assert (done.returncode, report["complete"]) == (1, True)
    assert "1 failed, 1 passed" in done.stdout
    assert [(cell["model"], cell["check"]) for cell in run("--lf")[1]["results"]] == [("faulty", "parity.text")]
    assert run("-x")[1]["complete"] is False


def test_reports_follow_the_schema_and_keep_text_inert(tmp_path):
    release = byte_level()
    release.gguf["tokenizer.ggml.tokens"][release.id(OPEN)] = HOSTILE + "\0"
    write_models(tmp_path, [release.write(tmp_path / "m") | {"name": HOSTILE}])
    run = check(tmp_path, *FAST, "--jobs", "2")
    jsonschema.validate(run.report, json.loads((ROOT / "docs" / "report.schema.json").read_text()))
    assert list(run.report["models"]) == [HOSTILE]
    page, markdown, junit = (
        (tmp_path / "reports" / name).read_text() for name in ("index.html", "report.md", "junit.xml")
    )
    for output in (run.out, run.err, page, markdown, junit):
        assert not {"\x1b", "\0", "\u202e"} & set(output)
    assert "[red]" in run.out
    assert "<script>alert" not in page
    assert [line.count("|") for line in markdown.splitlines() if line.startswith("|")] == [7] * 4
    failures = ElementTree.fromstring(junit).findall(".//failure")
    assert len(failures) == sum(cell["status"] == "fail" for cell in run.cells()) > 0


def test_the_corpus_and_golden_ids(tmp_path):
    water = byte_level().id("Ġwater")
    (tmp_path / "own.jsonl").write_text('"a\\n\\nb  1"\n"the river"\n"the town"\n"water"\n')
    (tmp_path / "right.jsonl").write_text(json.dumps({"text": " water", "ids": [water]}))
    (tmp_path / "wrong.jsonl").write_text(json.dumps({"text": " water", "ids": [water + 1]}))
    write_models(tmp_path, [faulty(tmp_path, golden="right.jsonl"), healthy(tmp_path) | {"golden": "wrong.jsonl"}])
    run = check(tmp_path, *FAST, "--corpus", "own.jsonl", "-k", "corpus or golden")
    assert "1 of the corpus's 4 texts differ (25.0%)" in run.findings("faulty", "gguf", "parity.corpus")[0]["summary"]
    assert run.alarms("faulty") == {"gguf-pre-wrong": "fail"}
    assert run.alarms("healthy") == {"golden-differs": "fail"}


def test_a_finding_gives_the_command_that_shows_it(tmp_path):
    write_models(tmp_path, [faulty(tmp_path, backends=["tokenizers", "gguf"])])
    (finding,) = check(tmp_path, *FAST).findings("faulty", "gguf", "parity.text")
    command = finding["reproduce"].replace("tokparity", f"{shlex.quote(sys.executable)} -m tokparity", 1)
    done = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "own tokenizer (tokenizers library): llama.cpp" in done.stdout


def test_diff_inspect_and_backends(tmp_path):
    models = write_models(tmp_path, [healthy(tmp_path) | {"backends": ["gguf"]}])
    same = tokparity("diff", "healthy", "--json", '" water\\u0000"', "--models", models)
    assert (same.code, same.out.count('" water" |')) == (0, 2)
    rows = tokparity("inspect", "healthy", "--models", models).out
    assert all(
        words in rows for words in ("generation_config.json", "llama.cpp (loaded)", f'603 "{CLOSE}"', f'601 "{EOS}"')
    )
    assert "\\u5b57" in tokparity("diff", "healthy", "字", "--models", models, PYTHONIOENCODING="ascii").out
    assert re.search(r"^gguf +llama.cpp +\d", tokparity("backends").out, re.MULTILINE)
