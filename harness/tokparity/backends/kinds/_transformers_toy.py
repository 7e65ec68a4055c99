"""Builds a release's own model class at toy size, and uses it as a model card tells its reader to."""

from __future__ import annotations

import inspect
import re
import tempfile
from collections.abc import Callable
from functools import cached_property
from importlib import util
from pathlib import Path
from typing import Any

from tokparity.backends.kind import install_extra
from tokparity.backends.protocol import Chat, MissingLibraryError, Trial, UnsupportedError, is_our_bug, lazy

transformers = lazy("transformers")

_WIDTH_KEY = re.compile(
    r".*(hidden_size|intermediate_size|ffn_dim|ffn_hidden).*|n_embd|n_inner|d_model|d_ff|dim"
    r"|(embed|hidden|output|projection|word_embed_proj)_dim|embedding_size"
)
_DEPTH_KEY = re.compile(r"num_(hidden_|decoder_)?layers|n_layers?|depth|(en|de)coder_layers")
_HEADS_KEY = re.compile(
    r"(num|encoder|decoder)_(attention_|(global_)?key_value_|kv_)?heads|n_heads?|mamba_(n|num)_heads|(mamba_)?n_groups"
)
_DEPTH = 2
_NARROWEST = 16
_MOST_PARAMETERS = 80_000_000
_MISCOUNT = re.compile(r"tokens:? (\d+),? features:? (\d+)")
_TOLERANCE = 1e-3  # as a share of the largest output


class NotBuiltError(Exception):
    """The toy model does not work even on ids that we made up, so nothing that it does says anything of the release."""


def trial_of(task: Callable[[], Trial]) -> Trial:
    """Run a task, and return what went wrong as data."""
    try:
        return task()
    except NotBuiltError as error:
        return {"not_tried": str(error)}
    except (UnsupportedError, MissingLibraryError):
        raise
    except Exception as error:
        if is_our_bug(error):
            raise
        return {"error": _in_words(error)}


def _in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _shrunk(settings: dict[str, Any], width: int) -> dict[str, Any]:
    """Make each network in a config narrow and shallow. Whatever decides a number of tokens stays as it is."""
    depths = [value for key, value in settings.items() if _DEPTH_KEY.fullmatch(str(key))]
    shrunk: dict[str, Any] = {}
    for key, value in settings.items():
        # Of the layers, the first and the last are kept, since those are often of different kinds.
        if isinstance(value, list) and len(value) in depths and len(value) > _DEPTH:
            shrunk[key] = [_shrunk_number(key, member, width) for member in (value[0], value[-1])]
        elif key == "per_layer_config" and value:
            shrunk[key] = {_DEPTH - 1: _shrunk(list(value.values())[-1], width)}
        elif isinstance(value, dict):
            shrunk[key] = _shrunk(value, width)
        else:
            shrunk[key] = _shrunk_number(str(key), value, width)
    for key in ("mamba_d_head", "mamba_head_dim"):  # its one head must be as wide as the whole layer
        if key in shrunk:
            shrunk[key] = width * int(shrunk.get("mamba_expand") or shrunk.get("expand") or 1)
    return shrunk


def _shrunk_number(key: str, value: Any, width: int) -> Any:
    if type(value) is not int or value <= 0:
        return value
    if _WIDTH_KEY.fullmatch(key):
        return width
    if _DEPTH_KEY.fullmatch(key):
        return min(_DEPTH, value)
    if _HEADS_KEY.fullmatch(key):
        return 1
    return 0 if key == "num_kv_shared_layers" else value


class ToyModel:
    """The class that config.json names, with a few random weights, beside the release's real tokenizer."""

    def __init__(self, folder: Path, tokenizer: Any, *, trusted: bool) -> None:
        self._folder = folder
        self._tokenizer = tokenizer
        self._trusted = trusted

    def call(self, texts: list[str], chats: list[Chat]) -> Trial:
        """Give the model all that the tokenizer returns for a text, and for a chat."""
        model = self._model
        self._run(model, self._tokenizer(texts[0], return_tensors="pt"))
        for chat in chats[:1]:
            variables: dict[str, Any] = dict(chat)
            try:
                inputs = self._tokenizer.apply_chat_template(
                    variables.pop("messages"), return_dict=True, return_tensors="pt", **variables
                )
            except Exception as error:  # the checks of chats report that
                raise NotBuiltError(f"the chat gives no ids ({_in_words(error)})") from error
            self._run(model, inputs)
        return {}

    def batch(self, texts: list[str], _: list[Chat]) -> Trial:
        """Pad a short text beside a long one. It must give what it gives alone."""
        model, tokenizer = self._model, self._tokenizer
        settings = {"padding_side": tokenizer.padding_side, "pad_token": tokenizer.pad_token}
        try:
            if self._continues_text(model):  # the cards of such models say to do this
                tokenizer.padding_side = "left"
                tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
                if tokenizer.pad_token is None:
                    raise UnsupportedError("the tokenizer has neither a pad token nor an EOS to pad with")
            padded = self._run(model, tokenizer(texts, padding=True, return_tensors="pt"))
        finally:
            for name, value in settings.items():
                setattr(tokenizer, name, value)
        alone = self._run(model, tokenizer(texts[0], return_tensors="pt"))
        if len(padded) != len(alone):  # there is an output for each token
            padded = padded[: len(alone)] if tokenizer.padding_side == "right" else padded[-len(alone) :]
        return {"differs": bool((padded - alone).abs().max() > _TOLERANCE * alone.abs().max())}

    def save_model(self, _texts: list[str], _chats: list[Chat]) -> Trial:
        """Save the model with the release's own generation settings, as a trainer does, and load it again."""
        model = self._model
        plain_settings = getattr(model, "generation_config", None)
        self._require(lambda: self._save_and_load(model), "be saved")
        if not model.can_generate() or not (self._folder / "generation_config.json").is_file():
            return {}
        settings = self._require(lambda: transformers.GenerationConfig.from_pretrained(self._folder), "be set up")
        # Trainers do this, and transformers is strict only in saving settings that were changed.
        pad_id = self._tokenizer.pad_token_id
        settings.pad_token_id = self._tokenizer.eos_token_id if pad_id is None else pad_id
        try:
            model.generation_config = settings
            self._save_and_load(model)
        finally:
            model.generation_config = plain_settings
        return {}

    def save_tokenizer(self, texts: list[str], _: list[Chat]) -> Trial:
        """Save the tokenizer and load it again, as every trainer does. Its ids must stay the same."""
        with tempfile.TemporaryDirectory() as folder:
            self._tokenizer.save_pretrained(folder)
            again = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=self._trusted)
        return {"differs": again(texts)["input_ids"] != self._tokenizer(texts)["input_ids"]}

    def process(self, medium: str, chat: Chat) -> Trial:
        """Send a real picture or sound through the real processor, and into the model."""
        model, processor = self._model, self._processor()
        variables: dict[str, Any] = dict(chat)
        *opening, question = variables.pop("messages")
        part = {"type": medium, medium: _picture() if medium == "image" else _sound(processor)}
        messages = [*opening, question | {"content": [part, *question["content"]]}]
        try:
            inputs = processor.apply_chat_template(
                messages, tokenize=True, return_dict=True, return_tensors="pt", **variables
            )
        except ImportError as error:
            raise MissingLibraryError(f"the processor needs another library: {error}") from error
        if "token_type_ids" not in inspect.signature(model.forward).parameters:
            inputs.pop("token_type_ids", None)  # that is a finding of usage.call, and must not hide another
        if not any("float" in str(getattr(value, "dtype", "")) for value in inputs.values()):
            return {"error": f"the processor returns nothing of the {medium}, only {', '.join(inputs)}"}
        try:
            self._run(model, inputs)
        except Exception as error:
            trial: Trial = {"error": _in_words(error), "may_be_ours": True}
            if match := _MISCOUNT.search(str(error)):
                placeholders, stated = map(int, match.groups())
                # Some classes count every number of the features, and not their rows.
                rows = stated // model.get_input_embeddings().weight.shape[1]
                features = min(stated, rows or stated, key=lambda count: abs(count - placeholders))
                trial["counts"] = placeholders, features
                trial["may_be_ours"] = not self._runs_with_placeholders(inputs, medium, features)
            return trial
        return {}

    def _runs_with_placeholders(self, inputs: Any, medium: str, count: int) -> bool:
        """Tell whether the model takes the processor's features once the prompt has this many placeholders."""
        import torch

        try:
            ids = torch.tensor([[5, *[getattr(self._model.config, f"{medium}_token_id")] * count, 6]])
            self._run(self._model, {**inputs, "input_ids": ids, "attention_mask": torch.ones_like(ids)})
        except Exception:  # the count is then not shown to be the cause
            return False
        return True

    def _processor(self) -> Any:
        try:
            processor = transformers.AutoProcessor.from_pretrained(self._folder, trust_remote_code=self._trusted)
        except ImportError as error:
            raise MissingLibraryError(f"the processor needs another library: {error}") from error
        except ValueError as error:
            if re.search("trust_remote_code|torchvision|Pillow", str(error), re.IGNORECASE):
                raise NotBuiltError(f"the processor cannot be loaded here ({_in_words(error)})") from error
            raise
        if not isinstance(processor, transformers.ProcessorMixin):
            raise NotBuiltError("transformers has no processor for this model")
        return processor

    @cached_property
    def _model(self) -> Any:
        if not (self._folder / "config.json").is_file():
            raise UnsupportedError("no config.json names the model's class")
        if not util.find_spec("torch"):
            raise MissingLibraryError(f"building the model needs torch: {install_extra('torch')}")
        import torch

        config = self._require(lambda: transformers.AutoConfig.from_pretrained(self._folder), "be built")
        if not config.architectures:
            raise UnsupportedError("config.json does not name the model's class")
        name = config.architectures[0]
        model_class = self._require(lambda: getattr(transformers, name), "be built")
        if model_class.main_input_name != "input_ids":
            raise UnsupportedError(f"{name} does not take text")
        text_config = config.get_text_config()
        # A row that is missing is a finding of special.rows.
        text_config.vocab_size = max(getattr(text_config, "vocab_size", 0), len(self._tokenizer))
        torch.manual_seed(0)
        try:
            return self._require(lambda: self._build(model_class, config, _NARROWEST), "be built")
        except NotBuiltError:  # some position encodings need heads of the real size
            head_size = getattr(text_config, "hidden_size", 0) // (getattr(text_config, "num_attention_heads", 1) or 1)
            return self._require(lambda: self._build(model_class, config, head_size), "be built")

    def _build(self, model_class: Any, config: Any, width: int) -> Any:
        import torch

        small = type(config).from_dict(_shrunk(config.to_dict(), width))
        with torch.device("meta"):
            size = sum(weights.numel() for weights in model_class(small).parameters())
        if size > _MOST_PARAMETERS:
            raise ValueError(f"it would still have {size:,} parameters")
        model = model_class(small).float().eval()
        if model.can_generate():
            # The release's own settings are tried by eos.generation.
            start = getattr(small, "decoder_start_token_id", None)
            model.generation_config = transformers.GenerationConfig(decoder_start_token_id=start)
        ids = torch.tensor([[5, 6, 7]])
        self._run(model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)})
        return model

    @staticmethod
    def _require(step: Callable[[], Any], what: str) -> Any:
        try:
            return step()
        except Exception as error:
            raise NotBuiltError(f"a toy model of this class cannot {what} ({_in_words(error)})") from error

    @staticmethod
    def _continues_text(model: Any) -> bool:
        return bool(model.can_generate() and not model.config.is_encoder_decoder)

    @staticmethod
    def _run(model: Any, inputs: Any) -> Any:
        """Return the model's output for the first input: the scores of the next token, if it generates."""
        import torch

        with torch.no_grad():
            if not model.can_generate():
                return model(**inputs)[0][0]
            output = model.generate(**inputs, max_new_tokens=1, output_scores=True, return_dict_in_generate=True)
            return output.scores[0][0]

    @staticmethod
    def _save_and_load(model: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            type(model).from_pretrained(folder)


def _picture() -> Any:
    try:
        from PIL import Image
    except ImportError as error:
        raise MissingLibraryError("sending a picture needs Pillow: pip install pillow") from error
    return Image.linear_gradient("L").resize((96, 64)).convert("RGB")


def _sound(processor: Any) -> Any:
    """Make one second of a tone."""
    import numpy as np

    rate = getattr(getattr(processor, "feature_extractor", None), "sampling_rate", 16_000)
    return np.sin(np.arange(rate, dtype=np.float32) * 2 * np.pi * 440 / rate)
