"""Stop the checks of an engine that runs a Modelfile, where one fault would make all their results misleading."""

from tokparity.backends.backend import Backend, Capability
from tokparity.checks.modelfile import refusal
from tokparity.checks.modelfile.stops import early_stop_faults
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, BlockedError, Fault, Fix
from tokparity.core.results import Example
from tokparity.facts.chat import conversation, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags
from tokparity.inputs.chats import PLAIN_CHATS, QUESTION


class ChatSentBare(Fault, code="chat-sent-bare", grade=FAIL, blame="engine"):
    """The engine uses no chat template, and does not say so."""

    hurts = "Ollama's users see the model continue their text instead of answering it."
    advice = (
        "Ship a Modelfile whose TEMPLATE writes the chat template's prompt in Go's syntax, "
        "or whose RENDERER and PARSER name the model's family."
    )

    engine: str

    def summary(self) -> str:
        return f"the model gets the user's bare text in {self.engine}, with no chat template and no error"

    def cause(self) -> str:
        return f"{self.engine} does not run {self.place}, and has no template of its own for it"

    def proposed_fix(self) -> Fix:
        return Fix(
            "ship a Modelfile whose TEMPLATE writes the same prompt in Go's syntax, or whose RENDERER and PARSER name "
            "this family; `tokparity stops MODEL --format ollama` prints its stop lines"
        )

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


class ModelfileSendsChatBare(ChatSentBare):
    blamed = None  # the Modelfile is at fault here, so the blame follows from the place

    def cause(self) -> str:
        return f"{self.place} is nothing but the prompt"

    def values(self) -> dict[str, object]:
        return {"case": "modelfile", "engine": self.engine}


def require_accepted(model: Model, name: str) -> None:
    """Block a backend's checks if Ollama would refuse its Modelfile.

    The engine itself cannot tell, since it is sent only the instructions that we could read.
    """
    modelfile = model.plan.columns[name].files_of(model.release).modelfile()
    if modelfile and (fault := refusal(modelfile)):
        raise BlockedError(fault)


def require_usable(model: Model, backend: Backend, needs: Capability) -> None:
    """Block a check if the engine's Go template or stop strings are so wrong that it would blame something else."""
    go_template = backend.description.get("own_template")
    if not go_template:
        return
    if needs & (Capability.GENERATE | Capability.ANSWER) and (modelfile := backend.staging.modelfile()):
        for fault in early_stop_faults(model, modelfile):
            if fault.grade is FAIL:
                raise BlockedError(fault)
    if needs & (Capability.RENDER | Capability.ANSWER) and go_template["is_bare"]:
        raise BlockedError(_bare_chat_fault(model, backend))
    if needs & Capability.ANSWER:
        _require_same_reasoning_start(model, backend)


def _bare_chat_fault(model: Model, backend: Backend) -> Fault:
    chat = conversation(model)
    modelfile = backend.staging.modelfile()
    template = modelfile.last("TEMPLATE") if modelfile else None
    if modelfile and modelfile.inherits and not template:
        raise UnavailableError(f"{modelfile.file} takes its template from the model that FROM names, which is not here")
    example = Example(
        text=QUESTION,
        expected=chat.render(prompt=True),
        actual=backend.render(PLAIN_CHATS[0]),
        expected_from=chat.template.place.file,
    )
    if template:
        return ModelfileSendsChatBare(place=template.place, engine=backend.kind.title, examples=(example,))
    ignored = next((copy for copy in backend.templates if copy.name == "default"), chat.template)
    return ChatSentBare(place=ignored.place, engine=backend.kind.title, examples=(example,))


def _require_same_reasoning_start(model: Model, backend: Backend) -> None:
    """Skip the check unless both prompts open the reasoning, or neither does.

    The test model's replies are written to follow the chat template's prompt, and not the engine's.
    """
    conversation(model)  # raises unless there is a template that renders a plain chat
    tags = reasoning_tags(model)
    if not tags:
        return
    chat = PLAIN_CHATS[0]
    expected = rendered_or_refusal(model, template_for(model, chat), chat) or ""
    actual = backend.render(chat)
    if expected.rstrip().endswith(tags[0]) != actual.rstrip().endswith(tags[0]):
        problem = f"only one of {backend.kind.title}'s prompt and the chat template's opens the reasoning"
        raise UnavailableError(f"{problem}, so what the model would reply is not known")
