"""Runs a GGUF in mistral.rs, which generates from text and returns text, with no ids."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tokparity.backends.kind import EVERYTHING, Capability, Kind, install_extra
from tokparity.backends.protocol import Description, Engine, Ids, Prompt, Reply, Source, lazy

library = lazy("mistralrs")
KIND = Kind(
    name="mistralrs",
    title="mistral.rs",
    target=f"{__name__}:MistralRs",
    reads="gguf-model",
    can=EVERYTHING & ~Capability.CHAT,
    always_fails=Capability.WRAP,  # it adds no BOS, whatever the GGUF says
    distribution="mistralrs",
    supported="0.9",
    install=install_extra("mistralrs"),
    limits="runs only when named",
    family="tokenizers",
    description="The model's GGUF in mistral.rs.",
    order=130,
    is_deployed=True,
)
_GREEDY = {"temperature": 0.0, "top_k": 1}


def _runner(path: str) -> Any:
    which = library.Which.GGUF(quantized_model_id=str(Path(path).parent), quantized_filename=Path(path).name)
    return library.Runner(which=which, token_source="none", no_paged_attn=True, prefix_cache_n=0)


class MistralRs(Engine):
    """The adapter for the Python package of mistral.rs."""

    def __init__(self, source: Source) -> None:
        self.runner = _runner(source["path"])

    def describe(self) -> Description:
        return {"prompts_as_text": True}  # it tells nothing about its tokenizer

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(self.runner.tokenize_text(text, wrap, None)) for text in texts]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return [self.runner.detokenize_text(list(ids), skip_special) if ids else "" for ids in sequences]

    def pieces(self, ids: list[int]) -> list[str]:
        return self.decode([(token_id,) for token_id in ids], False)

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        runner = _runner(probe)
        return [self._reply(runner, prompt) for prompt in prompts]

    def close(self) -> None:
        self.runner.unload_model(self.runner.get_default_model_id())

    def _reply(self, runner: Any, prompt: Prompt) -> Reply:
        """Generate a reply, and infer its ids from its text and its number of tokens."""
        # A prompt ends with the cue, the word that chooses a script, and the probe needs no more than that.
        cue = self.pieces([prompt["ids"][-1]])[0]
        request = library.CompletionRequest(prompt=cue, model="default", max_tokens=prompt["limit"], **_GREEDY)
        response = runner.send_completion_request(request)
        choice = response.choices[0]
        scripted_ids = prompt["script"][: response.usage.completion_tokens]
        visible_ids = scripted_ids[:-1] if choice.finish_reason == "stop" else scripted_ids
        scripted_texts = {_without_spaces(self.decode([visible_ids], skip)[0]) for skip in (True, False)}
        if _without_spaces(choice.text) in scripted_texts:
            return {"ids": scripted_ids, "chunks": None}
        return {"ids": self.encode([choice.text], False)[0], "chunks": None}


def _without_spaces(text: str) -> str:
    return "".join(text.split())
