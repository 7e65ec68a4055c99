"""An export must say what its source says: ONNX Runtime GenAI's config, a GGUF's infill keys, and tied matrices."""

import re
from collections.abc import Iterator
from typing import Any

from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Place, Setting, Token, as_ids
from tokparity.core.text import as_stored
from tokparity.facts.model import Model
from tokparity.facts.turns import known_turn_end
from tokparity.release.hf import folder as hf

_GENAI_MODEL = Place(hf.GENAI_CONFIG, ("model",))
_INFILL_KEY = re.compile(r"tokenizer\.ggml\.(fim_\w+|prefix|suffix|middle)_token_id")
_LIKE_A_TAG = re.compile(r".?[<\[].+[>\]]")
_ROWS_COMPARED = 32
_ROUNDING = 0.02  # two copies of a matrix that were stored with different precision are nearer than this


class _GenaiFault(Fault):
    stored: object
    right_value: int | list[int] | None  # None if the source does not say

    def proposed_fix(self) -> Fix:
        if self.right_value is None:
            return Fix(f"set {self.place.field} to one token's id in {self.place.file}")
        return Fix.setting(self.place, self.right_value)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class GenaiIdUnreadable(_GenaiFault, code="onnx-id-unreadable", grade=FAIL, blame="conversion"):
    """genai_config.json has something other than one number for a token's id."""

    hurts = "Users of ONNX Runtime GenAI get an error when they load the model."
    advice = "Give each token id of genai_config.json as one number. Only eos_token_id may be a list."

    def summary(self) -> str:
        return "ONNX Runtime GenAI cannot load the model: a token's id is not one number"

    def cause(self) -> str:
        return f"{self.place} is {'null' if self.stored is None else as_stored(self.stored)}"


class GenaiIdDiffers(_GenaiFault, code="onnx-id-differs", grade=FAIL, blame="conversion"):
    """genai_config.json lacks a token id of the model's own files, or has another."""

    hurts = "Users of ONNX Runtime GenAI: replies run on or are cut short, or a picture does not reach the model."
    advice = "Export the model again with a recent builder, or copy the ids from the model's own config files."

    expected: Sample

    def summary(self) -> str:
        return f"ONNX Runtime GenAI does not have the model's {self.place.key[-1]}, which is {self.expected}"

    def whom_it_affects(self) -> str:
        return "only callers that read that id are affected"

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}"


class InfillKeyWrong(Fault, code="infill-token-ordinary", grade=WARN):
    """A GGUF names an ordinary word as a fill-in-the-middle token."""

    hurts = "Users of editor plugins get completions from a prompt with stray words, where they should get an error."
    advice = "Set the key to the token that the model was trained with for infill, or remove it if there is none."

    token: Token

    def summary(self) -> str:
        return f"llama.cpp takes the ordinary word {self.token} for a token of code infill"

    def cause(self) -> str:
        return f"{self.place} is {self.token.id}, and the vocabulary has no tokens for infill"

    def proposed_fix(self) -> Fix:
        return Fix(f"remove {self.place.field} from {self.place.file}", (self.place.removed(),))

    def values(self) -> dict[str, object]:
        return {"token": self.token}


class TrainedOutputTied(Fault, code="trained-output-tied", grade=WARN):
    """The weights have an output matrix of their own, and config.json still ties it to the input embeddings."""

    hurts = (
        "Users of transformers 4 and of servers that go by the config get worse replies, which may not stop: "
        "one of the two trained matrices is thrown away."
    )
    advice = "Set tie_word_embeddings to false in config.json, and convert any export again."

    output: Place

    def summary(self) -> str:
        return "some engines throw away a trained matrix: tie_word_embeddings is true, and the two matrices differ"

    def cause(self) -> str:
        return f"{self.place} is true, and {self.output} is not a copy of the input embeddings"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, False)


def genai_ids(model: Model) -> dict[str, Any]:
    """Return the token ids of genai_config.json by key. Raises InapplicableError if there is no such file."""
    section = model.release.require_folder().json(hf.GENAI_CONFIG).get("model")
    if not isinstance(section, dict):
        raise InapplicableError("the folder has no genai_config.json")
    return {key: value for key, value in section.items() if key.endswith("_token_id")}


def unreadable_genai_ids(model: Model, ids: dict[str, Any]) -> Iterator[Fault]:
    for key, stored in ids.items():
        numbers = stored if key == "eos_token_id" and isinstance(stored, list) else [stored]
        if not all(type(number) in (int, float) for number in numbers):
            in_source = _source_ids(model, key)
            right_value: int | list[int] | None = None
            if in_source:
                right_value = in_source if key == "eos_token_id" else in_source[0]
            yield GenaiIdUnreadable(place=_GENAI_MODEL.child(key), stored=stored, right_value=right_value)


def differing_genai_ids(model: Model, ids: dict[str, Any]) -> Iterator[Fault]:
    """Compare the stops, whether or not the export names any, and every other id that it names."""
    stops = _source_ids(model, "eos_token_id")
    # With no eos_token_id, the runtime stops on the pad token, whose id is 0 by default.
    loaded_stops = as_ids(ids.get("eos_token_id")) or as_ids(ids.get("pad_token_id", 0))
    has_word = any(stop not in stops and stop not in model.vocabulary.added_by_id for stop in loaded_stops)
    if stops and (has_word or not set(stops) <= set(loaded_stops)):
        yield GenaiIdDiffers(
            place=_GENAI_MODEL.child("eos_token_id"),
            grade=FAIL if has_word or stops[0] not in loaded_stops else WARN,
            stored=ids.get("eos_token_id"),
            expected=model.vocabulary.sample(stops),
            right_value=stops,
        )
    for key, stored in ids.items():
        expected = _source_ids(model, key)
        if key != "eos_token_id" and type(stored) is int and expected and stored not in expected:
            yield GenaiIdDiffers(
                place=_GENAI_MODEL.child(key),
                grade={"bos_token_id": NOTE, "pad_token_id": WARN}.get(key, FAIL),
                stored=stored,
                expected=model.vocabulary.sample(expected[:1]),
                right_value=expected[0],
            )


def _source_ids(model: Model, key: str) -> list[int]:
    """List the ids that the model's own files allow for a key, the best first."""
    release = model.release
    role = key.removesuffix("_token_id")
    ids = [declaration.id for declaration in release.declarations if declaration.role == role]
    if role == "eos":
        end = known_turn_end(model)
        _, stops = release.stop_sets.get("generation") or release.stop_sets.get("model") or (None, set[int]())
        ids = [*([end.id] if end else []), *sorted(stops)] or [release.role_id("eos")]
    elif role == "pad":
        ids += _source_ids(model, "eos_token_id")  # an exporter pads with a stop if the model has no pad token
    elif role != "bos":
        config = release.require_folder().json(hf.CONFIG)
        ids = [*as_ids(config.get(key, config.get(f"{role}_token_index")))]
    return [token_id for token_id in dict.fromkeys(ids) if token_id is not None]


def infill_keys(model: Model) -> list[Setting]:
    header = model.release.require_gguf()
    return [header.setting(key) for key in header.metadata if _INFILL_KEY.fullmatch(key)]


def ordinary_infill_tokens(model: Model, keys: list[Setting]) -> Iterator[Fault]:
    vocabulary = model.vocabulary
    for setting in keys:
        text = vocabulary.tokens.get(setting.stored)
        if text and text not in vocabulary.added_tokens and not _LIKE_A_TAG.fullmatch(text):
            yield InfillKeyWrong(place=setting.place, token=model.token(setting.stored))


def tie_setting(model: Model) -> Setting:
    """Return the setting that ties the two matrices. Raises InapplicableError unless there is one."""
    release = model.release
    folder = release.require_folder()
    config = folder.json(hf.CONFIG)
    is_nested = "tie_word_embeddings" not in config
    section = (config.get("text_config") or {}) if is_nested else config
    if section.get("tie_word_embeddings") is not True or release.adapter:
        raise InapplicableError("config.json does not tie the output matrix to the input embeddings")
    return Setting(Place(hf.CONFIG, ("text_config",) if is_nested else ()).child("tie_word_embeddings"), True)


def matrices_differ(model: Model) -> bool:
    """Compare the first rows and the stop tokens' rows of the two matrices, if the weights store both."""
    import numpy as np

    matrices = model.release.matrices
    if matrices.keys() != {"input", "output"}:
        raise InapplicableError("the weights store no output matrix of their own")
    inputs, outputs = matrices["input"], matrices["output"]
    if not (inputs.readable and outputs.readable and inputs.width == outputs.width):
        raise UnavailableError("the embeddings are quantized, so they cannot be compared")
    ids = [*range(_ROWS_COMPARED), *_source_ids(model, "eos_token_id")]
    ids = [token_id for token_id in ids if token_id < min(inputs.rows, outputs.rows)]
    input_rows, output_rows = inputs.read(ids), outputs.read(ids)
    distances = np.linalg.norm(input_rows - output_rows, axis=1)
    return bool((distances > _ROUNDING * np.linalg.norm(input_rows, axis=1)).any())
