"""Whether each token has a row in the model's embedding matrices, and whether the chat tokens' rows were trained."""

from collections.abc import Iterator

from tokparity.checks.weights.experiment import is_stopping_tried
from tokparity.checks.weights.rows import Symptom, UntrainedRow, blame_for_weights, untrained_rows
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix, Sample
from tokparity.core.results import Blame, Place, Token
from tokparity.core.text import counted
from tokparity.facts.chat import conversation, plain_prompts
from tokparity.facts.model import Model
from tokparity.facts.turns import known_turn_end
from tokparity.release.release import Release
from tokparity.release.terms import Rows


class NoEmbeddingRow(Fault, code="no-embedding-row", grade=FAIL):
    """A token's id is beyond the last row of the embeddings."""

    hurts = "Anyone whose prompt or training data holds such a token gets an index error or a CUDA assert."
    advice = (
        "Call resize_token_embeddings and train the new rows, or remove the tokens. With LoRA, "
        "list the input and output matrices in modules_to_save, and merge the adapter before you serve it."
    )

    tokens: Sample

    def summary(self) -> str:
        count = counted(self.tokens.count, "token")
        return f"{count} would crash the model, for lack of an embedding row: {self.tokens}"


class TooFewRows(NoEmbeddingRow):
    rows: int
    is_tensor: bool  # if not, the place is a config's vocab_size
    vocabulary_file: str
    last_id: int

    def cause(self) -> str:
        size = f"has {self.rows:,} rows" if self.is_tensor else f"is {self.rows:,}"
        return f"{self.place} {size}, and {self.vocabulary_file} has ids up to {self.last_id:,}"

    def proposed_fix(self) -> Fix:
        return Fix(f"resize the embeddings and set vocab_size to {self.last_id + 1} or more, or remove those tokens")

    def values(self) -> dict[str, object]:
        return {"tensor": self.is_tensor, "rows": self.rows, "source": self.vocabulary_file, "last": self.last_id}


class AdapterSavedNoRows(NoEmbeddingRow):
    rows: int
    base: str
    has_input_matrix: bool
    vocabulary_file: str
    last_id: int

    def cause(self) -> str:
        matrix = "output matrix" if self.has_input_matrix else "input matrix"
        return (
            f"{self.vocabulary_file} has ids up to {self.last_id:,}, "
            f"and the adapter saved no {matrix} to replace the {self.rows:,} rows of its base, {self.base}"
        )

    def proposed_fix(self) -> Fix:
        return Fix(
            "resize the embeddings before training, and list the input and output matrices (such as embed_tokens and "
            "lm_head) in modules_to_save, then merge the adapter, since vLLM refuses one that has them; "
            "or remove those tokens"
        )

    def values(self) -> dict[str, object]:
        return {"case": "adapter", "rows": self.rows, "source": self.vocabulary_file, "last": self.last_id}


class AdapterTrainedOnlyInputRows(NoEmbeddingRow, grade=WARN):
    def summary(self) -> str:
        pronoun = "it" if self.tokens.count == 1 else "them"
        return f"the model can read {self.tokens} and has not learnt to write {pronoun}"

    def cause(self) -> str:
        return f"{self.place} trains only the input rows, and the base has an output matrix of its own"

    def proposed_fix(self) -> Fix:
        return Fix("if replies should have such a token, list it under lm_head in trainable_token_indices too")

    def values(self) -> dict[str, object]:
        return {"case": "adapter-output", "tokens": self.tokens}


class ChatTokenUntrained(Fault, code="marker-untrained", grade=WARN):
    """The embedding of a token that the chat template uses is zero, or a copy of another."""

    hurts = "Users of a chat get poor replies, or replies that do not end; training can get NaN gradients."
    advice = (
        "Train the embeddings and the output head too; with LoRA, list them in modules_to_save, and merge the "
        "adapter before you serve it. Or use a template whose tokens the model was trained with."
    )

    tokens: Sample

    def summary(self) -> str:
        verb = "looks" if self.tokens.count == 1 else "look"
        return f"the model may not understand its own chat template: {self.tokens} {verb} untrained"

    def cause(self) -> str:
        return f"{self.place.file}: in {self.place.field}, the row of {self.tokens} is zero or a copy of another"

    def proposed_fix(self) -> Fix:
        return Fix(
            "train the embeddings and the output head too "
            "(with LoRA, list them in modules_to_save, and merge the adapter before you serve it)"
        )

    def values(self) -> dict[str, object]:
        return {"tokens": self.tokens}


class StopTokenUntrained(Fault, code="stop-untrained", grade=WARN):
    """The output row of the token that ends a reply looks as if it was never trained."""

    hurts = "Chat users get replies that do not end, even after a LoRA fine-tune, which leaves that row as it is."
    advice = (
        "Run the model with --weights, which settles it. To train the row with LoRA, list the input and output "
        "matrices (such as embed_tokens and lm_head) in modules_to_save. Or use a chat template that ends a turn "
        "with a token that the base model already writes."
    )

    token: Token
    symptom: Symptom
    like: Token | None

    @property
    def blame(self) -> Blame:
        return blame_for_weights(self.place)

    def summary(self) -> str:
        return f"replies may never end: the model seems not to have learnt to write {self.token}"

    def cause(self) -> str:
        like = f", that of {self.like}" if self.like else ""
        return f"{self.place.file}: in {self.place.field}, the row of {self.token} is {self.symptom.value}{like}"

    def proposed_fix(self) -> Fix:
        return Fix(
            "train that row too: with LoRA, list the input and output matrices (such as embed_tokens and lm_head) "
            "in modules_to_save",
            caveat="if the model is already trained, --weights runs it and settles whether it stops",
        )

    def values(self) -> dict[str, object]:
        return {"token": self.token}


def fewest_rows(release: Release) -> Rows:
    """Return the smallest number of embedding rows that a file or tensor of the release gives."""
    if not (by_format := release.row_counts):
        raise InapplicableError("no file says how many embedding rows there are")
    # A GGUF counts only if its source gives no number. Within a format, the tensor comes before the config.
    rows, *stated = min(by_format, key=lambda rows: (rows[0].place.converted, rows[0].count, rows[0].place.file))
    if not release.adapter:
        # A hub model's finding must have the same place whether or not its weights could be reached.
        agreeing = [other for other in stated if other.count == rows.count]
        return agreeing[0] if release.revision and agreeing else rows
    if rows.is_tensor and not rows.place.converted and not release.adapter.is_inherited(rows.place.file):
        # An adapter that saved only its input matrix could read a new token, and never write it.
        smallest = min(release.known_matrices, key=lambda matrix: matrix.rows)
        return Rows(smallest.place, smallest.rows, is_tensor=True)
    return rows


def explain_missing_rows(release: Release, rows: Rows, ids: list[int]) -> Iterator[Fault]:
    """Yield the faults for these sorted ids, which are beyond the last row. An adapter may hold rows for them."""
    vocabulary, adapter = release.vocabulary, release.adapter
    if adapter:
        # PEFT resizes the base to the tokenizer, and takes the rows in trainable_token_indices from the adapter.
        input_only = sorted(adapter.trained_ids.intersection(ids) - adapter.written_ids)
        if input_only and len(release.known_matrices) > 1:
            place = Place(adapter.saving_place.file, ("trainable_token_indices",))
            yield AdapterTrainedOnlyInputRows(place=place, tokens=vocabulary.sample(input_only))
        ids = [token_id for token_id in ids if token_id not in adapter.trained_ids]
    if not ids:
        return
    if adapter and adapter.is_inherited(rows.place.file):
        yield AdapterSavedNoRows(
            place=adapter.saving_place,
            tokens=vocabulary.sample(ids),
            rows=rows.count,
            base=adapter.base,
            has_input_matrix="input" in release.saved_matrices,  # raises if the adapter's weights cannot be read
            vocabulary_file=vocabulary.file,
            last_id=ids[-1],
        )
    else:
        yield TooFewRows(
            place=rows.place,
            tokens=vocabulary.sample(ids),
            rows=rows.count,
            is_tensor=rows.is_tensor,
            vocabulary_file=vocabulary.file,
            last_id=ids[-1],
        )


def untrained_tokens(model: Model) -> Iterator[Fault]:
    """Find the added tokens of a plain chat whose rows look untrained. Of a GGUF, only the stop token's is read."""
    conversation(model)  # raises unless there is a chat template
    release, vocabulary = model.release, model.vocabulary
    end = known_turn_end(model)
    end_id = end.id if end else None
    if not all(matrix.readable for matrix in release.matrices.values()):
        raise UnavailableError("the embeddings are quantized, so their rows cannot be read")
    chat_ids = {token.id for token in vocabulary.added_tokens_in("".join(plain_prompts(model)))}

    is_end_reported = False
    for matrix in release.matrices.values():
        rows = untrained_rows(matrix.read, matrix.rows, token_ids=chat_ids, added_ids=vocabulary.added_by_id)
        rows = [row for row in rows if row.symptom.is_exact or (row.id == end_id and matrix == release.output_matrix)]
        if any(row.id == end_id for row in rows) and is_stopping_tried(model):
            rows = [row for row in rows if row.id != end_id]
        if rows and release.adapter:
            release.adapter.require_whole_rows()
        if exact := [row.id for row in rows if row.symptom.is_exact]:
            yield ChatTokenUntrained(place=matrix.place, tokens=vocabulary.sample(exact))
        if not is_end_reported:
            yield from (_untrained_stop(model, matrix.place, row) for row in rows if not row.symptom.is_exact)
        is_end_reported |= any(row.id == end_id for row in rows)
    if end_id is not None and not is_end_reported:
        yield from _untrained_converted_stop(model, end_id)
    elif not release.matrices:
        raise InapplicableError("no safetensors file holds the embeddings")


def _untrained_converted_stop(model: Model, end_id: int) -> Iterator[Fault]:
    release = model.release
    matrix = release.converted_output_matrix
    if not matrix:
        if not release.matrices:
            raise InapplicableError("neither a safetensors file nor a GGUF holds the embeddings")
        return
    rows = untrained_rows(matrix.read, matrix.rows, token_ids=[end_id], added_ids=model.vocabulary.added_by_id)
    is_inconclusive = matrix.is_coarse and not release.matrices
    if (rows or is_inconclusive) and is_stopping_tried(model):
        raise InapplicableError("the real weights were run, which shows more than their rows: see weights.stop")
    if is_inconclusive and not rows:
        raise UnavailableError(
            "the stop token's row is not checked, as it is quantized to under 8 bits: add --weights to run the model"
        )
    yield from (_untrained_stop(model, matrix.place, row) for row in rows)


def _untrained_stop(model: Model, place: Place, row: UntrainedRow) -> Fault:
    like = model.vocabulary.token(row.like)
    return StopTokenUntrained(place=place, token=model.token(row.id), symptom=row.symptom, like=like)
