"""A chat becomes the same prompt and the same ids everywhere."""

from tokparity.backends.rendering import WITHOUT_PYTHON
from tokparity.checks.chat_template.copies import differing_copies
from tokparity.checks.chat_template.ids import chat_id_faults
from tokparity.checks.chat_template.portable import portability_faults
from tokparity.checks.chat_template.prompt import generation_prompt_faults
from tokparity.checks.chat_template.rendering import rendering_faults
from tokparity.checks.chat_template.special_tokens import hidden_tokens, split_tokens, unclosed_last_turn
from tokparity.checks.files.folder import built_in_chat_faults
from tokparity.inputs.chats import CHATS
from tokparity.plugin import Backend, Capability, Findings, Model, check


@check("chat.copies")
def test_copies_render_alike(model: Model, found: Findings) -> None:
    """Every copy of the chat template parses, and renders the same prompts."""
    found.extend(differing_copies(model))
    found.inputs = len(CHATS) * len(model.release.templates)


@check("chat.markers")
def test_special_tokens_are_in_the_vocabulary(model: Model, found: Findings) -> None:
    """The special tokens that the chat template writes are in the vocabulary, and one ends the assistant's turn."""
    found.inputs = 1
    if not model.release.template and (faults := built_in_chat_faults(model.release)) is not None:
        found.extend(faults)
        return
    found.extend(split_tokens(model))
    found.extend(unclosed_last_turn(model))
    found.extend(hidden_tokens(model))


@check("chat.prompt")
def test_generation_prompt_opens_the_turn(model: Model, found: Findings) -> None:
    """The generation prompt is added when asked, only then, and is how a finished turn begins."""
    found.inputs = 1
    found.extend(generation_prompt_faults(model))


@check("chat.portable", rerun_backend=WITHOUT_PYTHON)
def test_template_renders_without_python(model: Model, found: Findings) -> None:
    """The template uses nothing that only Python's Jinja has."""
    portability_faults(model, found)


@check("chat.rendering", needs=Capability.RENDER)
def test_chat_has_the_same_prompt(model: Model, backend: Backend, found: Findings) -> None:
    """The engine's own template engine makes the prompts that transformers makes."""
    rendering_faults(model, backend, found)


@check("chat.ids", needs=Capability.CHAT)
def test_chat_has_the_same_ids(model: Model, backend: Backend, found: Findings) -> None:
    """A chat gets the ids that the model's own tokenizer gives its prompt, with BOS as often as the model wants."""
    found.extend(chat_id_faults(model, backend))
    found.inputs = len(CHATS)
