"""A chat becomes the same prompt and the same ids everywhere."""

from functools import partial

from tokparity.backends.rendering import MINIJINJA
from tokparity.checks.chat_template import copies, ids, rendering, turn_format
from tokparity.checks.chat_template.causes import without_mask_tags
from tokparity.checks.chat_template.comparison import compare_as_served
from tokparity.checks.files.folder import built_in_chat_faults
from tokparity.facts.chat import TemplateNeedsVariable, conversation, needed_variables
from tokparity.facts.renderers import renderer_of
from tokparity.inputs.chats import ANSWER, CHATS
from tokparity.plugin import Backend, Capability, Findings, Model, check


@check("chat.copies")
def test_copies_render_alike(model: Model, found: Findings) -> None:
    """Every copy of the chat template parses, and renders the same prompts."""
    templates = model.release.templates
    found.extend(copies.main_template_faults(model))
    for copy in templates:
        original = next(template for template in templates if template.name == copy.name)
        found.extend(copies.copy_faults(model, original, copy))
    found.extend(copies.missing_copies(model))
    found.inputs = len(CHATS) * len(templates)


@check("chat.markers")
def test_special_tokens_are_in_the_vocabulary(model: Model, found: Findings) -> None:
    """The special tokens that the chat template writes are in the vocabulary, and one ends the assistant's turn."""
    found.inputs = 1
    if not model.release.template and (faults := built_in_chat_faults(model.release)) is not None:
        found.extend(faults)
        return
    found.extend(turn_format.split_tokens(model))
    found.extend(turn_format.unclosed_last_turn(model))
    found.extend(turn_format.hidden_tokens(model))


@check("chat.variables")
def test_messages_are_enough(model: Model, found: Findings) -> None:
    """The template renders a chat with no variable of its own, other than those that models.yaml gives."""
    found.inputs = 1
    template = conversation(model).template
    if needed := needed_variables(model, template):
        found.add(TemplateNeedsVariable(place=template.place, variables=needed))


@check("chat.prompt")
def test_generation_prompt_opens_the_turn(model: Model, found: Findings) -> None:
    """The generation prompt is added when asked, only then, and is how a finished turn begins."""
    found.inputs = 1
    chat = conversation(model)
    fault = turn_format.generation_prompt_fault(
        model,
        in_prompt=chat.after_question(prompt=True),
        in_training=chat.after_question(chat.reply).rpartition(ANSWER)[0],
        unprompted=chat.after_question(prompt=False),
    )
    if fault:
        found.add(fault)


@check("chat.portable", rerun_backend=MINIJINJA)
def test_template_renders_without_python(model: Model, found: Findings) -> None:
    """The template uses nothing that only Python's Jinja has."""
    conversation(model)  # raises unless there is a template that renders a plain chat
    tried: set[str] = set()
    for is_converted in (False, True):
        templates = [template for template in model.release.templates if template.place.converted == is_converted]
        found.extend(rendering.mask_tag_faults(model, templates, found))
        unmasked = [without_mask_tags(template) for template in templates]
        sources = {template.text for template in unmasked}
        if not sources <= tried:  # a conversion usually has the folder's templates
            found.extend(rendering.portability_faults(model, unmasked, found))
        tried |= sources


@check("chat.rendering", needs=Capability.RENDER)
def test_chat_has_the_same_prompt(model: Model, backend: Backend, found: Findings) -> None:
    """The engine's own template engine makes the prompts that transformers makes."""
    chats = rendering.chats_for(model, backend)
    renderer = renderer_of(backend)
    # Python renders the engine's own copy of the template, since chat.copies compares the copies.
    compare = partial(compare_as_served, model, renderer)
    comparisons = [comparison for comparison in map(compare, chats) if comparison]
    found.inputs = len(comparisons)
    for comparison in comparisons:
        found.extend(rendering.preprocessing_faults(renderer, comparison))
    differing = [comparison for comparison in comparisons if not comparison.agrees]
    found.extend(rendering.explain_differences(renderer, differing, compare))


@check("chat.ids", needs=Capability.CHAT)
def test_chat_has_the_same_ids(model: Model, backend: Backend, found: Findings) -> None:
    """A chat gets the ids that the model's own tokenizer gives its prompt, with BOS as often as the model wants."""
    if faults := list(ids.template_faults(model, backend)):
        found.extend(faults)
    else:
        prompts = ids.expected_prompts(model, backend)
        found.extend(ids.tokenization_faults(model, backend, prompts))
        prompts = ids.as_engine_renders(model, backend, prompts)
        for (chat, text), text_ids in zip(prompts, backend.encode([text for _, text in prompts]), strict=True):
            found.extend(ids.chat_path_faults(model, backend, text, text_ids, backend.encode_chat(chat, text)))
    found.inputs = len(CHATS)
