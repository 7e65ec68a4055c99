"""Tries an adapter on a release that is known to be healthy, before it may judge a model.

An engine's new version can change what an adapter relies on, and that would look like a fault of every model. Each
capability is tried when a check first needs it. A pass is cached by the engine's version, and a failure never is.
"""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import util
from pathlib import Path

from tokparity.backends.backend import Backend, LoadError, load
from tokparity.backends.kind import Capability
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.backends.process import BrokenAdapterError, EngineError
from tokparity.backends.protocol import Chat, Ids, Prompt, Request
from tokparity.backends.real_model import RealModel
from tokparity.backends.registry import Column
from tokparity.backends.workspace import Workers, Workspace
from tokparity.core import progress
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.memo import remembered
from tokparity.core.storage import cache_path, digest, write_atomically
from tokparity.core.text import one_line
from tokparity.inputs import sample_release as sample
from tokparity.inputs.replies import AssistantMessage
from tokparity.inputs.sample_release import BOS, TURN_END, TURN_START, WORDS, ids_of
from tokparity.release.gguf.header import read_header
from tokparity.release.gguf.tensors import GgufParts
from tokparity.release.hf import folder as hf
from tokparity.release.hf.matrices import Weights
from tokparity.release.modelfile import read_modelfiles
from tokparity.release.release import Release

_RIVER, _TOWN, _WATER, _CUE, _FILLER = WORDS
_TEXT = ("é", _RIVER, _TOWN, "!")
_CHAT = Chat(messages=[{"role": "user", "content": f"Hi{_CUE}"}], add_generation_prompt=True)
_PROMPT = (BOS, TURN_START, "user\nHi", _CUE, TURN_END, "\n", TURN_START, "assistant\n")
_REPLY = ("Ok", _WATER, "é", TURN_END)
_CALL = AssistantMessage(reasoning="Hm", calls=(("f", {"n": 2}),))
_CALL_REPLY = ("<think>", "\nHm\n", "</think>", "\n\n", "<tool_call>", '\n{"name": "f", "arguments": {"n": 2}}\n')
_PARSERS = {"tool_call_parser": "hermes", "reasoning_parser": "qwen3"}


class _WrongAnswerError(Exception):
    """The adapter gave something else than the sample's right answer."""


def require_working(workers: Workers, column: Column, needs: Capability = Capability.NONE) -> None:
    """Raise BrokenAdapterError unless the adapter loads the sample, and does what these capabilities promise."""
    if not column.runtime.takes_probes:  # a server that already runs cannot be given the sample
        return
    try:
        for capability in (Capability.NONE, *(needs & ~column.kind.always_fails)):
            if capability in _TESTS:
                _require_pass(workers, column, capability)
    except BrokenAdapterError:
        workers.of(column).incidents += 1  # so that no result is cached which this engine might have changed
        raise


@remembered
def _require_pass(workers: Workers, column: Column, capability: Capability) -> None:
    record = cache_path("self-tests", _key(column, capability))
    if record.is_file():
        return
    subject, test = _TESTS[capability]
    with Workspace(workers) as workspace, progress.muted():
        try:
            test(load(column, _sample(workspace, column), workspace), workspace)
        except InapplicableError:  # the engine does not claim to run a model like the sample
            pass
        except (LoadError, EngineError, BrokenAdapterError, _WrongAnswerError) as error:
            reason = error.__cause__ if isinstance(error, BrokenAdapterError) else error
            problem = f"it fails at {subject} on a release that is known to be healthy: {one_line(str(reason))}"
            raise BrokenAdapterError(column.misfit(problem)) from None
    with suppress(TokparityError):  # the run says once that its cache cannot be written
        write_atomically(record, "passed\n")


def _key(column: Column, capability: Capability) -> str:
    code = _code_digest(column.kind.target.partition(":")[0])
    engine = column.kind.target, repr(column.runtime), column.python, column.version, _installed_files(column)
    return digest(engine, code, capability.name)


def _installed_files(column: Column) -> list[object]:
    """Describe what may change under one version of an engine: a server's build, and the libraries beside it."""
    packages = Path(column.python).parent.parent.glob("lib/*/site-packages/*.dist-info")
    builds = [(path.name, path.stat().st_mtime_ns) for path in column.runtime.files() or () if path.exists()]
    return [*sorted(path.name for path in packages), *builds]


@functools.cache
def _code_digest(module: str) -> str:
    """Hash the adapter's own file, which may be another package's, and all the code that runs adapters."""
    spec = util.find_spec(module)
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    if spec and spec.origin:
        paths.append(Path(spec.origin))
    return digest([path.read_text(errors="replace") for path in paths])


def _sample(workspace: Workspace, column: Column) -> Release:
    folder = workspace.scratch()
    sample.write(folder, column.kind.reads)
    header = read_header(folder / sample.GGUF_FILE)
    return Release(folder=hf.Folder(folder), gguf=header, modelfiles=tuple(read_modelfiles(folder)))


def _expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise _WrongAnswerError(f"it gives {actual!r} in place of {expected!r}")


def _probe(*reply: str) -> Probe:
    (cue, filler) = ids_of(_CUE, _FILLER)
    return Probe((ReplyScript(cue, ids_of(*reply), ids_of(*_PROMPT)),), filler, sample.SIZE)


def _test_tokenizing(backend: Backend, _: Workspace) -> None:
    """Try all that the engine does with plain text, since any check may ask it for that."""
    (turn_end,) = ids_of(TURN_END)
    _expect(backend.description.get("roles", {}).get("eos", turn_end), turn_end)
    if "stops" in backend.description and turn_end not in backend.description["stops"]:
        raise _WrongAnswerError(f"its stop ids, {backend.description['stops']}, lack {turn_end}")
    if not backend.kind.tokenizes:
        return
    text = "".join(_TEXT)
    _expect(backend.encode([text, _WATER]), [ids_of(*_TEXT), ids_of(_WATER)])
    _expect(backend.decode([ids_of(*_TEXT)]), [text])
    if backend.can(Capability.MARKERS):
        _expect(backend.encode([text + TURN_END]), [ids_of(*_TEXT, TURN_END)])


def _test_wrapping(backend: Backend, _: Workspace) -> None:
    _expect(backend.encode([_WATER], wrap=True), [ids_of(BOS, _WATER)])


def _test_chat_ids(backend: Backend, _: Workspace) -> None:
    _expect(backend.encode_chat(_CHAT, "".join(_PROMPT)), ids_of(*_PROMPT))


def _test_rendering(backend: Backend, _: Workspace) -> None:
    """A server may leave BOS out of the text, and add it when it tokenizes."""
    _expect(backend.render(_CHAT).removeprefix(BOS), "".join(_PROMPT).removeprefix(BOS))


def _test_generating(backend: Backend, _: Workspace) -> None:
    if reason := backend.description.get("cannot_generate"):
        raise UnavailableError(reason)
    script = ids_of(*_REPLY)
    (reply,) = backend.generate(_probe(*_REPLY), [Prompt(ids=ids_of(_CUE), limit=len(script) + 4, script=script)])
    _expect(reply["ids"], script)
    if reply["chunks"] is not None:
        _expect("".join(reply["chunks"]).removesuffix(TURN_END), "".join(_REPLY[:-1]))


def _test_answering(backend: Backend, _: Workspace, cuts: Ids | None = None) -> None:
    _expect_message(backend, AssistantMessage(content="".join(_REPLY[:-1])), _REPLY, cuts)
    if backend.kind.is_built_in:  # another package's server need not know the sample's syntax for calls
        _expect_message(backend, _CALL, (*_CALL_REPLY, "</tool_call>", TURN_END), cuts)


def _test_steps(backend: Backend, workspace: Workspace) -> None:
    _test_answering(backend, workspace, cuts=tuple(range(2, len(ids_of(*_REPLY)))))


def _expect_message(backend: Backend, message: AssistantMessage, reply: tuple[str, ...], cuts: Ids | None) -> None:
    chat = _CHAT | Chat(tools=message.tools) if message.calls else _CHAT
    parsers = _PARSERS if message.calls and backend.kind.parser_flags else {}
    whole = Request(chat=chat, stream=False, prompt=ids_of(*_PROMPT), script=ids_of(*reply), parsers=parsers)
    streamed = whole.copy()
    streamed["stream"] = True
    if cuts:
        streamed["cuts"] = cuts
    for answer in backend.answer(_probe(*reply), [whole, streamed]):
        if "error" in answer:
            raise _WrongAnswerError(answer["error"])
        _expect((answer["content"].strip(), answer["thought"].strip()), (message.content, message.reasoning))
        _expect([(name, _parsed(arguments)) for name, arguments in answer["calls"]], list(message.calls))


def _parsed(arguments: str) -> object:
    with suppress(ValueError):
        return json.loads(arguments)
    return arguments


def _test_adapters(backend: Backend, workspace: Workspace) -> None:
    lora = {"peft_type": "LORA", "r": 8, "lora_alpha": 16, "target_modules": ["q_proj"]}
    (backend.path / hf.ADAPTER_CONFIG).write_text(json.dumps(lora))
    _expect(load(backend.column, backend.release, workspace).description.get("adapter_refusal"), "")


def _test_weights(backend: Backend, workspace: Workspace) -> None:
    """Let a probe stand for the real weights."""
    path = backend.staging.write_probe(_probe(*_REPLY), workspace.scratch())
    if backend.format.converted:
        release = replace(backend.release, gguf=read_header(path), gguf_parts=GgufParts(path))
    else:
        release = replace(backend.release, folder=hf.Folder(path), weights=Weights(path))
    real = RealModel(backend, workspace)
    with real.loaded(backend.column.staging(release).weight_files()) as missing:
        _expect(missing, [])
        _expect(real.reply(ids_of(*_PROMPT), ids_of(TURN_END), limit=20), ids_of(*_REPLY))
        _expect(round(real.stop_probability(ids_of(*_PROMPT, *_REPLY[:-1]), ids_of(TURN_END)), 2), 1.0)


def _test_building(backend: Backend, _: Workspace) -> None:
    trial = backend.use_toy_model("call", ["".join(_TEXT)], [_CHAT])
    if "not_tried" in trial:
        raise UnavailableError(one_line(trial["not_tried"]))
    _expect(trial, {})


_TESTS: dict[Capability, tuple[str, Callable[[Backend, Workspace], None]]] = {
    Capability.NONE: ("loading and tokenizing", _test_tokenizing),
    Capability.WRAP: ("adding BOS", _test_wrapping),
    Capability.CHAT: ("encoding a chat", _test_chat_ids),
    Capability.RENDER: ("rendering a chat", _test_rendering),
    Capability.GENERATE: ("generating", _test_generating),
    Capability.ANSWER: ("answering a chat", _test_answering),
    Capability.STEPS: ("streaming several tokens at a time", _test_steps),
    Capability.ADAPTERS: ("accepting a LoRA", _test_adapters),
    Capability.WEIGHTS: ("running weights", _test_weights),
    Capability.BUILD: ("building a toy model", _test_building),
}


def outcomes(workers: Workers, column: Column) -> dict[str, TokparityError | None]:
    """Try everything that an engine claims. Return what kept each test from passing, or None, by its subject."""
    results: dict[str, TokparityError | None] = {}
    for capability, (subject, _) in _TESTS.items():
        if capability in column.kind.capabilities:
            try:
                require_working(workers, column, capability)
                results[subject] = None
            except TokparityError as error:
                results[subject] = error
                if not capability:  # nothing else can work
                    break
    return results
