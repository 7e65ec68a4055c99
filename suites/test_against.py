"""A release keeps the ids of the one that `against:` names."""

from tokparity.cache.keys import Reads
from tokparity.checks.against import earlier, encoding, special, tokens
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.facts.chat import rendered_or_refusal, template_for
from tokparity.inputs.chats import CHATS
from tokparity.plugin import Backend, Findings, InapplicableError, Model, check
from tokparity.release.terms import ROLES


def has_earlier(_: Plan, row: Row) -> bool:
    return row.entry.against is not None


@check("against.tokens", when=has_earlier, reads=Reads.RELEASE | Reads.EARLIER_RELEASE)
def test_tokens_keep_their_ids(model: Model, found: Findings) -> None:
    """No token of the earlier release is moved, renamed or removed, other than an unused reserved one."""
    found.inputs = len(earlier(model).vocabulary.tokens)
    found.extend(fault for fault, _ in tokens.token_changes(model))
    found.extend(tokens.special_flag_changes(model))


@check("against.special", when=has_earlier, reads=Reads.RELEASE | Reads.EARLIER_RELEASE)
def test_special_tokens_are_kept(model: Model, found: Findings) -> None:
    """BOS, EOS, UNK, PAD, the stop tokens and the special tokens added to plain text are as in the earlier release."""
    found.inputs = len(ROLES)
    for role in ROLES:
        found.extend(special.role_changes(model, role))
    found.extend(special.stop_changes(model))
    found.extend(special.bos_eos_changes(model))


@check("against.chat", when=has_earlier, reads=Reads.RELEASE | Reads.EARLIER_RELEASE)
def test_chats_keep_their_ids(model: Model, found: Findings) -> None:
    """A chat has the ids that it had in the earlier release."""
    found.inputs = len(CHATS)
    old = earlier(model)
    if not old.release.template:
        raise InapplicableError("the earlier release has no chat template")
    if not model.release.template:
        found.add(encoding.ChatTemplateGone(place=old.release.template.place))
        return
    for chat in CHATS:
        old_prompt = encoding.earlier_prompt(model, chat)
        if old_prompt is None:
            continue
        new_prompt = rendered_or_refusal(model, template_for(model, chat), chat)
        if old.special_reference.encode([old_prompt]) != model.special_reference.encode([new_prompt or ""]):
            found.extend(encoding.explain_chat(model, chat, old_prompt, new_prompt))
            return


@check("against.text", when=has_earlier, reads=Reads.RELEASE | Reads.EARLIER_RELEASE)
def test_text_keeps_its_ids(model: Model, found: Findings) -> None:
    """Text has the ids that it had in the earlier release, by the model's own tokenizer and in each engine."""
    inputs = encoding.earlier_inputs(model)
    found.inputs = len(inputs)
    found.extend(encoding.text_changes(model, earlier(model).reference, model.reference, inputs))


@check("against.text", when=has_earlier, reads=Reads.RELEASE | Reads.EARLIER_RELEASE)
def test_text_keeps_its_ids_in_the_engine(model: Model, backend: Backend, found: Findings) -> None:
    """Text has the ids that it had in the earlier release, by the model's own tokenizer and in each engine."""
    old = encoding.earlier_backend(model, backend)
    inputs = encoding.earlier_inputs(model)
    found.inputs = len(inputs)
    found.extend(encoding.text_changes(model, old, backend, inputs))
