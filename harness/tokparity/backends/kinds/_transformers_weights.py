"""Runs a folder's real weights in transformers, with a PEFT adapter on top if there is one."""

from __future__ import annotations

import gc
from functools import cached_property
from importlib import util
from pathlib import Path
from typing import Any

from tokparity.backends.forward_pass import stop_probabilities
from tokparity.backends.kind import install_extra
from tokparity.backends.protocol import ADAPTER_FOLDER, Ids, MissingLibraryError, WeightsRunner, lazy

transformers = lazy("transformers")


def _gpu() -> tuple[str, int]:
    """Return torch's name for the GPU, and its free memory."""
    if not util.find_spec("torch"):
        raise MissingLibraryError(f"running the weights needs torch: {install_extra('torch')}")
    import torch

    if torch.cuda.is_available():
        return "cuda", torch.cuda.mem_get_info()[0]
    if torch.backends.mps.is_available():
        return "mps", torch.mps.recommended_max_memory()
    return "cpu", 0


class TransformersWeights(WeightsRunner):
    def free_gpu_memory(self) -> int:
        return _gpu()[1]

    def missing_tensors(self) -> list[str]:
        return self._loaded[1]

    def stop_probability(self, ids: Ids, stop_ids: list[int]) -> float:
        return stop_probabilities(self._loaded[0], [ids], stop_ids)[0]

    def reply(self, prompt: Ids, stop_ids: list[int], limit: int) -> Ids:
        import torch

        model = self._loaded[0]
        ids = torch.tensor([prompt], device=model.device)
        output = model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=limit,
            do_sample=False,
            eos_token_id=stop_ids,
            pad_token_id=stop_ids[0],
        )
        return tuple(output[0, len(prompt) :].tolist())

    def close(self) -> None:
        if vars(self).pop("_loaded", None):
            import torch

            gc.collect()
            torch.cuda.empty_cache()

    @cached_property
    def _loaded(self) -> tuple[Any, list[str]]:
        import torch

        torch.set_num_threads(self.source["threads"])
        folder = Path(self.source["path"])
        device = _gpu()[0] if self.source["on_gpu"] else "cpu"
        try:
            model, missing = self._load(folder, device)
        except ImportError as error:  # as for a quantisation that needs a library of its own
            raise MissingLibraryError(f"transformers needs another library for these weights: {error}") from error
        except ValueError as error:
            if "trust_remote_code" not in str(error):
                raise
            need = "the architecture needs the model's own code"
            raise MissingLibraryError(f"{need}: if you trust it, set `trust_remote_code` in models.yaml") from error
        # The release's own settings are tried by eos.generation, and must not force or forbid a token here.
        model.generation_config = transformers.GenerationConfig()
        if (folder / ADAPTER_FOLDER).is_dir():
            model = self._with_adapter(model, folder / ADAPTER_FOLDER)
        return model.eval(), missing

    def _load(self, folder: Path, device: str) -> tuple[Any, list[str]]:
        options: dict[str, Any] = {"trust_remote_code": self.source["trust_remote_code"]}
        config = transformers.AutoConfig.from_pretrained(folder, **options)
        takes_pictures = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        loader = transformers.AutoModelForImageTextToText if takes_pictures else transformers.AutoModelForCausalLM
        if device != "cpu" and util.find_spec("accelerate"):
            options["device_map"] = device  # so that the model need not fit in the CPU's memory too
        model, info = loader.from_pretrained(
            folder, dtype="auto", use_safetensors=True, output_loading_info=True, **options
        )
        if model.device.type != device:
            model = model.to(device)
        return model, sorted(info["missing_keys"])

    def _with_adapter(self, model: Any, folder: Path) -> Any:
        """Resize the base as whoever loads the adapter must, and put the adapter on it."""
        if not util.find_spec("peft"):
            raise MissingLibraryError("running an adapter needs peft: install it, or check the merged model")
        from peft import PeftModel

        base_rows = len(model.get_input_embeddings().weight)
        rows = self.source["adapter_rows"] or max(self.source["vocabulary_size"], base_rows)
        if rows != base_rows:
            model.resize_token_embeddings(rows, mean_resizing=False)
        return PeftModel.from_pretrained(model, str(folder))
