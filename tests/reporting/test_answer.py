"""What works in each engine, whose fault the rest is, and whose faults fail a run."""

import pytest

import tokparity as api
from agreement import MARKDOWN
from releases import EOS, byte_level
from reports import cell, finding, report, save
from running import FAST, check, tokparity
from tokparity.reporting import markdown
from tokparity.reporting.answer import answer_for
from tokparity.reporting.verdict import RunVerdict

CALL = {"messages": [{"role": "assistant", "tool_calls": [{}]}], "add_generation_prompt": True}
SERVED = ("parity.text", "chat.rendering", "reply.plain", "reply.call", "reply.thought")


def table(*cells, **options):
    answer = answer_for(RunVerdict(report(*cells, **options)).models["m"])
    return {row.column: dict(zip(answer.head[1:], row.cells[1:], strict=True)) for row in answer.rows}


def broken(*cells):
    """Beside these cells, everything has passed in a server for folders, in one for GGUFs and in Ollama."""
    given = {one.place for one in cells}
    passes = [cell(("m", engine, name)) for engine in ("vllm", "llama-server", "ollama") for name in SERVED]
    rows = table(*cells, *(one for one in passes if one.place not in given))
    found = {column: [name for name, state in row.items() if state == "broken"] for column, row in rows.items()}
    return {column: names for column, names in found.items() if names}


@pytest.mark.parametrize(
    ("place", "more", "expected"),
    [
        ("files chat.content", {"chat": CALL}, {"llama-server": ["tools"], "vllm": ["tools"]}),
        ("files chat.content", {"chat": CALL, "status": "warn"}, {}),
        ("files chat.content", {"chat": CALL | {"add_generation_prompt": False}}, {}),
        ("files chat.closing", {"status": "known", "grade": "fail"}, {"llama-server": ["chat"], "vllm": ["chat"]}),
        ("files chat.copies", {"blame": "conversion"}, {"llama-server": ["chat"]}),
        ("files special.rows", {}, {"vllm": ["tokens"]}),
        ("files against.tokens", {}, {}),
        ("vllm reply.thought", {}, {"vllm": ["reasoning"]}),
        ("vllm reply.call", {"code": "reply-runs-on"}, {"vllm": ["stopping"]}),
        ("ollama loading.engine", {}, {"ollama": ["tokens", "chat", "stopping", "tools", "reasoning"]}),
    ],
)
def test_a_failure_breaks_what_it_touches_in_the_engines_that_it_reaches(place, more, expected):
    assert broken(cell(f"m {place}", finding(**{"code": "some-fault"} | more))) == expected


def test_only_what_has_run_works():
    cells = [cell("m hf eos.declared"), cell("m hf eos.generation", status="skipped"), cell("m hf chat.ids")]
    cells += [cell("m hf parity.text"), cell("m hf parity.decode", status="error")]
    assert table(*cells, info={"features": {"tools": "works", "reasoning": "not offered"}})["hf"] == {
        "result": "error",
        "tokens": "not tried",
        "chat": "works",
        "stopping": "not tried",
        "tools": "not tried",
        "whose fault": "",
    }


@pytest.mark.parametrize(
    ("info", "backend", "lines"),
    [
        ({"source": "o/m"}, "vllm", ["vllm serve o/m"]),
        (
            {"source": "o/m", "is_pinned": True},
            "vllm",
            ["hf download o/m --revision aaa111 --local-dir m", "vllm serve ./m"],
        ),
        (
            {"source": "o/m", "gguf": "convert"},
            "llama-server",
            [
                "hf download o/m --local-dir m",
                "python llama.cpp/convert_hf_to_gguf.py ./m --outfile m.gguf",
                "llama-server --model m.gguf --jinja",
            ],
        ),
        ({"gguf": "hf://o/q@abc/Q4.gguf"}, "llama-server", ["llama-server --hf-repo o/q --hf-file Q4.gguf --jinja"]),
        ({"gguf": "hf://o/q/Q4.gguf", "modelfile": ""}, "ollama", ["ollama run hf.co/o/q:Q4.gguf"]),
        ({"gguf": "{name}; rm.gguf"}, "llama-server", ["llama-server --model '{name}; rm.gguf' --jinja"]),
        ({"gguf": "a.gguf", "modelfile": ""}, "ollama", []),
        ({"source": "in memory"}, "vllm", []),
        ({"is_adapter": True}, "vllm", []),
    ],
)
def test_start_commands(info, backend, lines):
    model = RunVerdict(report(cell(("m", backend, "reply.plain")), info=info)).models["m"]
    assert model.start_commands(backend) == lines


@pytest.mark.parametrize(
    ("blame", "fail_on", "code"),
    [
        ("engine", [], 1),
        ("engine", ["model,conversion"], 0),
        ("engine", ["model", "engine"], 1),
        ("model", ["conversion"], 0),
        ("unknown", ["model"], 1),
        ("consumer", ["engine"], 1),
    ],
)
def test_the_gate_fails_on_the_chosen_parties(tmp_path, blame, fail_on, code):
    before = save(tmp_path / "1.json", cell("m hf a.b"), cell("m hf a.c"))
    fault = finding(blame=blame)
    after = save(tmp_path / "2.json", cell("m hf a.b", fault), cell("m hf a.c", status="skipped", reason=fault.summary))
    assert tokparity("gate", before, "--baseline", tmp_path / "b.json", "--update").code == 0
    run = tokparity("gate", after, "--baseline", tmp_path / "b.json", *(f"--fail-on={words}" for words in fail_on))
    assert (run.code, fault.code in run.out) == (code, True)


@pytest.mark.slow
def test_a_fault_that_is_excused_is_still_shown(tmp_path):
    release = byte_level()
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(EOS)
    release.write(tmp_path / "m")
    options = ("m", *FAST, "-k", "eos.declared")
    runs = [check(tmp_path, *options, "--fail-on", party) for party in ("conversion", "model,engine", "engines")]
    assert [run.code for run in runs] == [1, 0, 2]
    assert all("FAIL  replies never end" in run.out for run in runs[:2])
    assert 'Did you mean "engine"' in runs[2].err
    assert api.check(tmp_path / "m", backend="gguf", k="eos.declared", fail_on="model").ok


@pytest.mark.parametrize(
    "text",
    ['it loses "<tool_call>", and eos_token_id: 2', "a|b \\| `c` ``d *e* [f](g) <b> &amp; @h #1 $i$ www.j.org :k: ~l~"],
)
def test_markdown_reads_as_its_text_and_does_nothing(text):
    for source in (markdown.escape(text), markdown.table([text], [])):
        (line,) = (token for token in MARKDOWN.parse(source) if token.type == "inline")
        assert {child.type for child in line.children} == {"text", "code_inline"}
        assert ("".join(child.content for child in line.children), "&#" in source) == (text, False)
