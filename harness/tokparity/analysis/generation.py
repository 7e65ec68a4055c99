"""Judging what an engine's real loop made of the probe's scripts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress

from tokparity.analysis.added_tokens import flag_edits, flag_finding
from tokparity.analysis.findings import ids_example
from tokparity.analysis.harmless import tolerance
from tokparity.analysis.model import LoadError, Model
from tokparity.analysis.scripts import Script, Scripts
from tokparity.analysis.stops import default_runs_on, effective_stops, runs_on, stop_list, stops_early, terminator
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import Place, gguf_place
from tokparity.backends.backend import Backend
from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Ids
from tokparity.errors import InapplicableError, UnavailableError
from tokparity.results import Example, Finding, Status
from tokparity.text import one_line, quote

_NOT_ABOUT_STOPPING = ("eos_token_id", "bos_token_id", "pad_token_id", "transformers_version", "_from_model_config")


def scripts_for(model: Model, backend: Backend) -> Scripts:
    terminator(model)
    if model.release.architecture == "encoder-decoder":
        raise InapplicableError("the probe is a decoder, so an encoder-decoder model gets eos.declared alone")
    effective_stops(backend)  # raises if the engine has no generation settings, or refuses them
    if reason := backend.description.get("cannot_generate"):
        raise UnavailableError(reason)
    return model.once(("scripts", backend.name), lambda: Scripts(model, backend))


def stopping_faults(scripts: Scripts) -> Iterator[Finding]:
    model, backend = scripts.model, scripts.backend
    seen = set()
    for script, reply in zip(scripts.stopping, scripts.run(scripts.stopping), strict=True):
        if reply["ids"] != script.reply and (fault := _fault(script, reply["ids"])) not in seen:
            seen.add(fault)
            yield _shown(_explain(scripts, script, *fault), scripts, script, reply["ids"])
    first = scripts.stopping[0]
    if "default_stops" in backend.description and not seen:
        (reply,) = scripts.run([first], default_stops=True)
        if reply["ids"] != first.reply:
            yield _shown(default_runs_on(model, backend), scripts, first, reply["ids"])


def streaming_faults(scripts: Scripts) -> Iterator[Finding]:
    model, backend, script = scripts.model, scripts.backend, scripts.streaming
    (reply,) = scripts.run([script])
    if reply["chunks"] is None:
        raise InapplicableError(f"{backend.kind.title} does not stream these replies")
    if reply["ids"] != script.reply:
        raise UnavailableError("the reply does not end where it should: see eos.generation")
    expected, streamed = model.marker_reference.decode([script.reply[:-1]])[0], "".join(reply["chunks"])
    end, title, harmless = model.vocabulary.tokens[script.reply[-1]], backend.kind.title, tolerance(model)
    example = Example(text=expected, expected=expected, actual=streamed)
    marker, leaks = model.vocabulary.markers.get(end), bool(end.strip()) and end in streamed
    if leaks and marker and marker.special and "normalized" in marker.flags:
        yield flag_finding(model.release, "normalized").but(examples=(example,))
    elif leaks:
        yield Finding(
            code="terminator-leaks",
            status=Status.FAIL,
            blame="model",
            summary=f"{title} streams {quote(end)} to the reader",
            cause=f"{model.vocabulary.file}: special is not true for {quote(end)}, so it is not skipped",
            fix=f"set special to true for {quote(end)} in tokenizer.json and tokenizer_config.json",
            examples=(example,),
            edits=flag_edits(model.release, [marker], "special", True) if marker else (),
        )
    elif not harmless.alike(expected, streamed):
        yield Finding(
            code="stream-garbled",
            status=Status.FAIL,
            blame="unknown",
            summary=f"the pieces that {title} streams do not join up to the reply",
            cause=f"unexplained: {title} turns these tokens into other text one by one than "
            f"{model.name_of(model.marker_reference)} does at once",
            fix="mend what parity.decode finds for this backend, if anything; else report it to the engine's project",
            examples=(example,),
        )


def _fault(script: Script, ids: Ids) -> tuple[str, int]:
    if ids[: len(script.reply)] == script.reply:
        return "ran past", script.reply[-1]
    if ids and script.reply[: len(ids)] == ids:
        return "stopped at", ids[-1]
    return "avoided", next(
        (wanted for wanted, got in zip(script.reply, ids, strict=False) if wanted != got), script.reply[0]
    )


def _explain(scripts: Scripts, script: Script, what: str, token_id: int) -> Finding:
    model, backend = scripts.model, scripts.backend
    is_stop, title, token = (
        token_id in effective_stops(backend),
        backend.kind.title,
        model.vocabulary.show(token_id),
    )
    if what == "ran past" and not is_stop:
        return _proved(scripts, script, runs_on(model, backend, token_id))
    if what == "stopped at" and is_stop:
        return _proved(scripts, script, stops_early(model, backend, token_id))
    summaries = {
        "ran past": f"{title} does not stop at {token}, though it is a stop id",
        "stopped at": f"{title} stops in the middle of a reply, at {token}",
        "avoided": f"{title} keeps the model from writing {token}",
    }
    finding = Finding(
        code="setting-defeats-stopping",
        status=Status.FAIL
        if what != "avoided" or token_id != script.reply[-1] or token_id == terminator(model)
        else Status.WARN,
        blame="model",
        summary=summaries[what]
        + (", so the reply does not end" if (what, token_id) == ("avoided", script.reply[-1]) else ""),
        cause=f"unexplained: removing no single generation setting makes {title} follow the reply",
        fix="compare generation_config.json with that of the model that this one was trained from",
    )
    for place, value in _settings(backend):
        kept = [item for item in value if item not in (token_id, [token_id])] if isinstance(value, list) else []
        # From a list, only this token goes if that is enough.
        for edit, fix in (
            *(
                [(place.set_to(kept), f"remove {token_id} from {place.field} in {place.file}")]
                if kept and kept != value
                else []
            ),
            (place.removed(), f"remove {place.field} from {place.file}"),
        ):
            cause = f"{place} is {one_line(json.dumps(value), limit=80)}"
            candidate = _proved(scripts, script, finding.but(cause=cause, fix=fix, edits=(edit,)))
            if candidate.proved:
                return candidate
    return finding.but(blame="unknown")


def _settings(backend: Backend) -> list[tuple[Place, object]]:
    if header := backend.header:
        return [(gguf_place(header, gguf.SUPPRESSED), header.array(gguf.SUPPRESSED))]
    file, folder = stop_list(backend).place.file, backend.folder
    settings = folder.json(file) if folder else {}
    return [(Place(file, (key,)), value) for key, value in settings.items() if key not in _NOT_ABOUT_STOPPING]


def _proved(scripts: Scripts, script: Script, finding: Finding) -> Finding:
    """Proved if the probe gets past this fault with the edits, even should it then meet another."""
    if finding.edits:
        with suppress(LoadError, EngineError):
            before = scripts.model.once(
                ("reply", scripts.backend.name, script), lambda: scripts.run([script])[0]["ids"]
            )
            after = scripts.run([script], scripts.model.with_edits(scripts.backend, finding.edits))[0]["ids"]
            return finding.but(proved=after == script.reply or _fault(script, after) != _fault(script, before))
    return finding


def _shown(finding: Finding, scripts: Scripts, script: Script, actual: Ids) -> Finding:
    reference = scripts.model.marker_reference
    text = reference.decode([script.reply])[0]
    example = ids_example(text, script.reply, actual, source="the script", reference=reference, backend=reference)
    return finding.but(examples=(example,))
