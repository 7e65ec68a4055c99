"""An engine that runs a Modelfile, or a template of its own choice, in place of the release's chat template."""

from typing import Any

from tokparity.backends.backend import Backend, Capability
from tokparity.checks.modelfile.faults import refusal
from tokparity.checks.modelfile.stops import early_stops
from tokparity.checks.reply.messages import NOT_A_CALL, REASONING_NOT_PARSED, REFUSED
from tokparity.checks.reply.writing import prompt_text
from tokparity.codes import Code
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, BlockedError, Fault
from tokparity.core.results import Example, Place
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags
from tokparity.inputs.chats import PLAIN_CHATS, QUESTION

BARE = Code("chat-sent-bare", FAIL, "engine", "The engine uses no chat template, and does not say so.").says(
    summary="the model gets the user's bare text in {engine}, with no chat template and no error",
    cause="{engine} does not run {place}, and has no template of its own for it",
    fix="ship a Modelfile whose TEMPLATE writes the same prompt in Go's syntax, or whose RENDERER and PARSER name "
    "this family; `tokparity stops MODEL --format ollama` prints its stop lines",
    values="engine",
    hurts="Ollama's users see the model continue their text instead of answering it.",
    advice="Ship a Modelfile whose TEMPLATE writes the chat template's prompt in Go's syntax, "
    "or whose RENDERER and PARSER name the model's family.",
)
BARE_BY_MODELFILE = BARE.says(case="modelfile", blame="model", cause="{place} is nothing but the prompt")
_UNREAD = {
    "case": "own-template",
    "cause": "{place or 'the template that ' ~ engine ~ ' picks for this model'} does not write {field}"
    "{' as the chat template does' if is_offered else ''}, and {engine} works out its parser from that",
    "fix": "in a Modelfile, have TEMPLATE write {field} as the chat template does, or name this family's PARSER",
    "values": "engine field",
}


def require_usable(model: Model, backend: Backend, needs: Capability) -> None:
    """What follows from one of these faults would be blamed on something else."""
    if not (own := backend.description.get("own_template")):
        return
    if needs & (Capability.GENERATE | Capability.ANSWER) and (modelfile := backend.staging.modelfile()):
        for finding in early_stops(model, modelfile):
            if finding.status is FAIL:
                raise BlockedError(finding)
    if needs & (Capability.RENDER | Capability.ANSWER) and own["is_bare"]:
        raise BlockedError(_bare(model, backend))
    if needs & Capability.ANSWER:
        _require_same_opening(model, backend)


def require_accepted(model: Model, name: str) -> None:
    """Before the engine is started, as it is sent only what could be read of the file."""
    files = model.plan.columns[name].files_of(model.release)
    if (modelfile := files.modelfile()) and (finding := refusal(modelfile)):
        raise BlockedError(finding)


def unread_by_own_template(backend: Backend, code: Code, has_calls: bool, words: dict[str, Any]) -> Fault | None:
    own = backend.description.get("own_template")
    modelfile, is_call = backend.staging.modelfile(), code is not REASONING_NOT_PARSED
    if not own or code not in (NOT_A_CALL, REASONING_NOT_PARSED, REFUSED):
        return None
    is_offered = own["has_calls"] if is_call else own["has_thoughts"]
    if (code is REFUSED and (is_offered or not has_calls)) or (is_offered and own["has_parser"]):
        return None
    template = modelfile and modelfile.last("TEMPLATE")
    words = words | {"is_offered": is_offered, "field": ".Tools and .ToolCalls" if is_call else ".Thinking"}
    finding = code.says(**_UNREAD).at(template.place if template else None, **words)
    return finding.but(blame="model") if template else finding


def _bare(model: Model, backend: Backend) -> Fault:
    chat, modelfile = conversation(model), backend.staging.modelfile()
    template = modelfile and modelfile.last("TEMPLATE")
    if modelfile and modelfile.inherits and not template:
        raise UnavailableError(f"{modelfile.file} takes its template from the model that FROM names, which is not here")
    copies: list[Place] = [one.place for one in backend.templates if one.name == "default"]
    place = template.place if template else next(iter(copies), chat.template.place)
    expected, actual = chat.render(prompt=True), backend.render(PLAIN_CHATS[0])
    example = Example(text=QUESTION, expected=expected, actual=actual, expected_from=chat.template.place.file)
    return (BARE_BY_MODELFILE if template else BARE).at(place, engine=backend.kind.title).but(examples=(example,))


def _require_same_opening(model: Model, backend: Backend) -> None:
    """The probe's replies follow the chat template's prompt."""
    conversation(model)
    if tags := reasoning_tags(model):
        prompts = prompt_text(model, PLAIN_CHATS[0]), backend.render(PLAIN_CHATS[0])
        if len({prompt.rstrip().endswith(tags[0]) for prompt in prompts}) > 1:
            problem = f"only one of {backend.kind.title}'s prompt and the chat template's opens the reasoning"
            raise UnavailableError(f"{problem}, so what the model would reply is not known")
