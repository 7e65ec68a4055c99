"""What `tokparity stops` prints makes the real engine stop a probe that ran on."""

import shlex
from dataclasses import replace

import pytest

import engines
from modelfiles import modelfile
from releases import CLOSE, EOS, SPARE, byte_level
from running import tokparity
from tokparity.backends.backend import load
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.release.modelfile import parse


def with_lines(column, release, printed):
    return column, replace(release, modelfiles=(parse("Modelfile", modelfile(stops=(), more=printed)),))


def with_flags(column, release, printed):
    runtime = replace(column.runtime, command=[*column.runtime.command, *shlex.split(printed, comments=True)])
    return replace(column, named_kind=replace(column.kind, runtime=runtime)), release


@pytest.mark.parametrize(("engine", "given"), [("ollama", with_lines), ("llama-server", with_flags)])
@pytest.mark.slow
def test_the_engine_then_stops(open_model, engine, given):
    engines.require(engine)
    r = byte_level()
    r.generation_config["eos_token_id"].append(r.id(SPARE))
    r.gguf["tokenizer.ggml.eos_token_id"] = r.gguf.pop("tokenizer.ggml.eot_token_id")
    model = open_model(r)
    river, town, water, filler = (r.id(f"Ġ{word}") for word in ("river", "town", "water", "near"))
    scripts = ReplyScript(river, (water, r.id(CLOSE))), ReplyScript(town, (water, r.id(SPARE)))
    prompts = [{"ids": (one.cue,), "limit": 4, "script": (*one.reply, filler, filler)} for one in scripts]

    def replies(printed):
        backend = load(*given(model.plan.columns[engine], model.release, printed), model.workspace)
        return [reply["ids"] for reply in backend.generate(Probe(scripts, filler, model.vocabulary.size), prompts)]

    assert replies("") == [prompt["script"] for prompt in prompts]
    printed = tokparity("stops", model.entry.hf, "--gguf", model.row.gguf, "--format", engine).out
    assert replies(printed) == [one.reply for one in scripts]


def test_a_stop_that_llama_server_has_no_key_for_is_named(tmp_path):
    r = byte_level()
    r.generation_config["eos_token_id"].append(r.id(SPARE))
    run = tokparity("stops", r.write(tmp_path / "m")["hf"], "--format", "llama-server")
    assert f'eom_token_id=int:{r.id(EOS)}\n# No key is left for "{SPARE}"' in run.out
