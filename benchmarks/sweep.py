"""`parity.unicode` on GPT-2, against encoding its inputs one at a time and against the engines alone."""

import time
from collections.abc import Callable
from pathlib import Path

from measuring import Figure, check
from samples import GPT2, ready_gguf, snapshot
from tokparity.inputs.packing import SEPARATOR, unicode_sweep


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def sweep(_: Path) -> list[Figure]:
    from transformers import AutoTokenizer

    from tokparity.backends.kinds.llama_cpp import LlamaCpp

    LlamaCpp.prepare()

    gguf, inputs = ready_gguf(GPT2), unicode_sweep()
    options = ["--profile", "deep", "-k", "parity.unicode", "--backend", "tokenizers", "--backend", "gguf"]
    cells = check(GPT2, "--gguf", gguf, *options)[1]
    packs = list(inputs.packs)
    texts = inputs.singles + [member for pack in packs for member in pack.split(SEPARATOR)]
    assert sum(cell["inputs"] for cell in cells) == len(inputs)
    ours = next(cell["seconds"] for cell in cells if cell["inputs"])
    auto, llama = AutoTokenizer.from_pretrained(snapshot(GPT2)), LlamaCpp({"path": str(gguf)})

    def singly() -> None:
        for text in texts:
            _ = tuple(auto.encode(text, add_special_tokens=False)) == llama.encode([text], False)[0]

    def packed() -> None:
        for start in range(0, len(packs), 200):
            auto.backend_tokenizer.encode_batch_fast(packs[start : start + 200], add_special_tokens=False)
            llama.encode_packed(packs[start : start + 200], False)

    one_at_a_time, busy = _seconds(singly), time.process_time()
    engines = _seconds(packed)
    return [
        Figure("One input at a time, against `parity.unicode` on gpt2", one_at_a_time, ours, at_least=10),
        Figure("That sweep, against the two engines alone on its packs", ours, engines, at_most=1.5),
        Figure("That sweep, against the engines' processor time alone", ours, time.process_time() - busy),
    ]
