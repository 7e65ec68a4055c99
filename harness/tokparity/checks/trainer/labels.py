"""Whether a trainer's labels are its tokens, and cover what they should."""

from collections.abc import Iterator, Sequence

from tokparity.checks.trainer.examples import (
    Sighting,
    TrainingDataFault,
    TrainingExample,
    begins_as_a_chat,
    chat_replies,
    evidence,
)
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.facts.model import Model


class LabelsShifted(TrainingDataFault, code="labels-shifted", grade=FAIL):
    """A trainer's labels are not the ids at the same positions."""

    hurts = "The model shifts its labels itself, so it learns to skip a token, and writes nonsense."
    advice = "Make labels a copy of input_ids, with -100 where there should be no loss. Do not shift them."

    is_one_ahead: bool

    def summary(self) -> str:
        return "the model would learn to write the wrong tokens: the labels are not the ids at their positions"

    def cause(self) -> str:
        if self.is_one_ahead:
            return f"each label is the id of the next token, and the model shifts the labels again, in {self.share}"
        return f"some labels differ from the ids that they stand under, in {self.share}"

    def proposed_fix(self) -> Fix:
        return Fix("make labels a copy of input_ids, unshifted, with -100 where there should be no loss")


class PaddingTaught(TrainingDataFault, code="padding-taught", grade=FAIL):
    """A trainer's labels include the padding."""

    hurts = "Much of the loss goes to predicting padding, so it looks low while the model learns little else."
    advice = "Set labels to -100 wherever attention_mask is 0, or leave the padding to DataCollatorForSeq2Seq."

    def summary(self) -> str:
        return "the model would be trained to write padding"

    def cause(self) -> str:
        return f"pad tokens have labels other than -100, in {self.share}"

    def proposed_fix(self) -> Fix:
        return Fix("set labels to -100 wherever attention_mask is 0, or leave the padding to DataCollatorForSeq2Seq")


class NothingTaught(TrainingDataFault, code="nothing-taught", grade=FAIL):
    """Every label of an example is -100. It is a warning if other examples have labels."""

    hurts = "Such examples teach nothing, and a batch of them has a loss of zero or NaN."
    advice = (
        "Raise max_length if it cuts examples before their replies. Otherwise correct the code that masks the prompt, "
        "which does not find where a reply begins."
    )

    def summary(self) -> str:
        if self.count == self.total:
            return "training would teach nothing: every label is -100"
        return f"{self.count / self.total:.0%} of the examples teach nothing: all of their labels are -100"

    def cause(self) -> str:
        return f"no token counts in the loss, in {self.share}"

    def proposed_fix(self) -> Fix:
        return Fix("raise max_length if it cuts examples before their replies, or else correct what masks the prompt")


class PromptTaught(TrainingDataFault, code="prompt-taught", grade=FAIL):
    """With assistant_only_loss, a trainer's labels include text outside the replies."""

    hurts = "The model also learns to write the user's and the system's messages, which was meant to be left out."
    advice = "Put only the assistant's reply and its end-of-turn token inside the template's generation block."

    def summary(self) -> str:
        return "the model would be trained on the prompts too, although assistant_only_loss is set"

    def cause(self) -> str:
        return f"text outside the assistant's replies has labels, in {self.share}"

    def proposed_fix(self) -> Fix:
        return Fix("put only the assistant's reply and the token that ends it inside {% generation %} in the template")


def label_faults(model: Model, examples: Sequence[TrainingExample], *, replies_only: bool) -> Iterator[Fault]:
    """`replies_only` says that the user asked for a loss on the replies alone. Otherwise whole chats may be taught."""
    if padded := [Sighting(example, len(example.ids)) for example in examples if example.taught_padding]:
        yield PaddingTaught(**evidence(model, padded, examples))
    if untaught := [Sighting(example, len(example.ids)) for example in examples if not example.taught]:
        yield NothingTaught(
            **evidence(model, untaught, examples), grade=FAIL if len(untaught) == len(examples) else WARN
        )
    if wrong := [Sighting(example, example.first_wrong_label) for example in examples if example.first_wrong_label]:
        is_one_ahead = all(_is_one_ahead(sighting.example) for sighting in wrong)
        yield LabelsShifted(**evidence(model, wrong, examples), is_one_ahead=is_one_ahead)
    elif replies_only and (prompts := [found for example in examples if (found := _taught_prompt(model, example))]):
        yield PromptTaught(**evidence(model, prompts, examples))


def _is_one_ahead(example: TrainingExample) -> bool:
    pairs = enumerate(zip(example.labels, example.ids[1:], strict=False))
    return all(label == next_id for position, (label, next_id) in pairs if position in example.taught)


def _taught_prompt(model: Model, example: TrainingExample) -> Sighting | None:
    """Find taught words outside the replies. What comes before a row's first header may be the rest of a cut reply."""
    replies = chat_replies(model, example)
    if not replies:
        return None
    outside = set(example.taught)
    for reply in replies:
        outside.difference_update(range(reply.opener, reply.end + 1))
    if not begins_as_a_chat(model, example):
        outside.difference_update(range(replies[0].opener))
    words = [position for position in sorted(outside) if example.ids[position] not in model.vocabulary.added_by_id]
    if model.special_reference.decode([tuple(example.ids[position] for position in words)])[0].strip():
        return Sighting(example, words[-1])
    return None
