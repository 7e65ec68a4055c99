"""Whether training can teach the model to stop: its stop token must be in the labels, and its row able to learn."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tokparity.checks.trainer.examples import (
    ReplySpan,
    Sighting,
    TrainingDataFault,
    TrainingExample,
    begins_as_a_chat,
    chat_ids,
    chat_replies,
    documents,
    evidence,
    shortest,
)
from tokparity.checks.weights.rows import RowReader, Symptom, untrained_rows
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.results import Token
from tokparity.core.text import as_literal
from tokparity.facts.model import Model
from tokparity.facts.stops import terminator

_RUNS_ON = "The trained model answers and then goes on until the length limit, although its loss looked healthy."


class StopMasked(TrainingDataFault, code="stop-masked", grade=FAIL):
    """The stop token after a reply has the label -100. It is a warning if most replies do teach that token."""

    hurts = _RUNS_ON
    advice = (
        "If the stop token is also the pad token, use a collator that masks by position, such as "
        "DataCollatorForSeq2Seq or TRL's, or pad with another token. With assistant_only_loss, put the stop token "
        "inside the template's generation block."
    )

    token: Token
    is_pad: bool
    replies_only: bool

    def summary(self) -> str:
        if self.grade is FAIL:
            return f"the model would not learn to stop: {self.token} is masked in the labels"
        return f"some replies do not teach the model to stop: their {self.token} is masked in the labels"

    def cause(self) -> str:
        cause = f"a reply is trained and the stop token after it has the label -100, in {self.share}"
        return f"{cause}; that token is also the pad token" if self.is_pad and not self.replies_only else cause

    def proposed_fix(self) -> Fix:
        if self.replies_only:
            return Fix(f"put {self.token} inside {{% generation %}} in the chat template")
        if self.is_pad:
            return Fix(
                "mask padding by position and not by its id: give each example labels of its own and collate with "
                "DataCollatorForSeq2Seq, or use SFTTrainer's default collator; or set pad_token to another token"
            )
        return Fix(f"give the {self.token} after each reply its id as its label")

    def values(self) -> dict[str, object]:
        return {"token": self.token}


class StopAbsent(TrainingDataFault, code="stop-missing", grade=FAIL):
    """A reply in a trainer's data has no stop token after it. It is a warning if other replies have one."""

    hurts = _RUNS_ON
    advice = (
        "Raise max_length if it cuts replies short, or leave the longer examples out. "
        "If you write the text yourself, end each reply with the token that the chat template ends it with."
    )

    token: Token
    written: Token | None  # a special token that stands where the stop token should
    cut_at: int | None  # the length of the example, if it looks truncated

    def summary(self) -> str:
        if self.grade is FAIL:
            return f"the model would not learn to stop: no reply in the training data ends with {self.token}"
        return f"{self.count / self.total:.0%} of the examples end without a stop token"

    def cause(self) -> str:
        if self.written:
            return f"the reply ends with {self.written}, which is not a stop token of this model, in {self.share}"
        if self.cut_at:
            return f"the text is cut off after {self.cut_at:,} tokens, before a stop token, in {self.share}"
        return f"no stop token follows the text, in {self.share}"

    def proposed_fix(self) -> Fix:
        if self.cut_at:
            return Fix(f"raise max_length above {self.cut_at}, or leave the longer examples out")
        return Fix(f"end each reply with {self.token}")


class StopRowFrozen(Fault, code="stop-row-frozen", grade=FAIL, blame="consumer"):
    """The stop token's row in the output matrix was never trained, and the trainer will not train it either."""

    hurts = "The trained model cannot tell its stop token from other unused tokens, so it writes noise and goes on."
    advice = (
        "With LoRA, list the input and output matrices in modules_to_save, with ensure_weight_tying if they are tied, "
        "and merge the adapter before you serve it. Or use a chat template that ends a turn with a token that the "
        'base model already writes. If the data is no chat, pass use=["completion", "training"].'
    )

    token: Token
    symptom: Symptom
    like: Token | None
    matrix: "OutputMatrix"

    def summary(self) -> str:
        return f"the model cannot learn to stop: the row of {self.token} is untrained, and training leaves it frozen"

    def cause(self) -> str:
        symptom = f"{self.symptom.value}, that of {self.like}" if self.like else self.symptom.value
        return f"in {self.matrix.name}, the row is {symptom}, and no trainable parameter changes it"

    def proposed_fix(self) -> Fix:
        matrix = self.matrix
        if not matrix.has_adapter:
            return Fix("call model.get_output_embeddings().requires_grad_(True) before you make the trainer")
        settings = f"modules_to_save={as_literal([matrix.input_name, matrix.name])}"
        if matrix.is_tied:
            settings += ", ensure_weight_tying=True"
        return Fix(f"add {settings} to the LoraConfig, and merge the adapter before you serve it")

    def values(self) -> dict[str, object]:
        return {"token": self.token}


@dataclass(frozen=True)
class OutputMatrix:
    """The output matrix of a model in a trainer."""

    name: str
    input_name: str
    is_tied: bool
    has_adapter: bool
    is_trained_whole: bool
    trained_ids: frozenset[int]  # the rows that are trained although the rest is frozen
    read: RowReader | None  # None if the matrix is quantized, offloaded or sharded
    row_count: int


def taught_replies(model: Model, example: TrainingExample) -> list[ReplySpan]:
    """Return the replies of an example that count in the loss, and that should end with a stop token."""
    replies = chat_replies(model, example)
    if replies and not chat_ids(model).stops_every_reply:
        replies = [reply for reply in replies if reply.stop_id is not None or reply is replies[-1]]
    elif not replies and begins_as_a_chat(model, example):  # it ends before its first reply
        replies = [ReplySpan(0, 0, len(example.ids), None)]
    elif not replies:
        replies = documents(model, example)
    return [reply for reply in replies if reply.is_taught(example)]


def stop_label_faults(model: Model, examples: Sequence[TrainingExample], *, replies_only: bool) -> Iterator[Fault]:
    """Find the stop tokens that are masked or missing after replies that are trained."""
    if any(example.first_wrong_label for example in examples):
        raise UnavailableError("the labels are not the ids at their positions: see trainer.labels")
    by_stop: dict[int | None, list[Sighting]] = defaultdict(list)
    for example in examples:
        for reply in taught_replies(model, example):
            by_stop[reply.stop_id].append(Sighting(example, reply.end))
    if not by_stop:
        raise UnavailableError("no reply has labels: see trainer.labels")

    for stop_id, endings in by_stop.items():
        masked = [ending for ending in endings if ending.position not in ending.example.taught]
        if stop_id is not None and masked:
            yield StopMasked(
                **evidence(model, masked, examples),
                grade=FAIL if len(masked) > len(endings) / 2 else WARN,
                token=model.token(stop_id),
                is_pad=stop_id == model.release.role_id("pad"),
                replies_only=replies_only,
            )
    if None in by_stop:
        yield from _missing_stop(model, by_stop[None], examples, has_some_stop=len(by_stop) > 1)


def _missing_stop(
    model: Model, endings: list[Sighting], examples: Sequence[TrainingExample], *, has_some_stop: bool
) -> Iterator[Fault]:
    """Text that is no chat may be for continued pretraining, where the blocks of a long document have no stop token."""
    lengths = [len(example.ids) for example in examples]
    if "chat" in model.uses:
        has_replies = any(chat_replies(model, example) or begins_as_a_chat(model, example) for example in examples)
    else:
        has_replies = len(set(lengths)) > 1 or any(len(example.taught) < len(example.ids) - 1 for example in examples)
    if has_some_stop and not has_replies and len(set(lengths)) == 1:
        return
    example, end = shortest(endings)
    last_token = model.vocabulary.added_by_id.get(example.ids[end - 1])
    is_in_a_header = any(reply.start == end for reply in chat_replies(model, example))
    is_cut = end == max(lengths) and (lengths.count(end) > 1 or len(endings) < len(examples))
    is_other_ending = last_token and last_token.special and not is_cut and not is_in_a_header
    yield StopAbsent(
        **evidence(model, endings, examples),
        grade=FAIL if has_replies and not has_some_stop else WARN,
        token=model.token(terminator(model)),
        written=model.token(example.ids[end - 1]) if is_other_ending else None,
        cut_at=end if is_cut else None,
    )


def stops_in_data(model: Model, examples: Sequence[TrainingExample]) -> set[int]:
    """Return the stop tokens that follow the trained replies, whether or not they have labels themselves."""
    replies = (reply for example in examples for reply in taught_replies(model, example))
    return {reply.stop_id for reply in replies if reply.stop_id is not None}


def frozen_row_faults(model: Model, matrix: OutputMatrix, examples: Sequence[TrainingExample]) -> Iterator[Fault]:
    """Judge the stop tokens that the data uses. Without examples, judge the one that ends a reply in the template."""
    wanted = stops_in_data(model, examples) if examples else {terminator(model)}
    if not wanted:
        raise UnavailableError("no stop token follows a trained reply: see trainer.stop")
    frozen = wanted - matrix.trained_ids
    if matrix.is_trained_whole or not frozen:
        return
    if not matrix.read:
        raise UnavailableError(f"{matrix.name} is frozen, and is not a plain matrix whose rows could be read")
    for row in untrained_rows(matrix.read, matrix.row_count, token_ids=frozen, added_ids=model.vocabulary.added_by_id):
        yield StopRowFrozen(
            token=model.token(row.id), symptom=row.symptom, like=model.vocabulary.token(row.like), matrix=matrix
        )
