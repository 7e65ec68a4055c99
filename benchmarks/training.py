"""What a training run waits for TokparityCallback before its first step."""

import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path

from large import MODEL, NAME
from measuring import Figure, cost
from samples import snapshot

_ROWS = 2000
_REPLY = "The Danube rises in the Black Forest and flows east through ten countries, for 2,850 km. "


def callback(folder: Path) -> list[Figure]:
    """Each is the median of three rounds. Each run of the trainer is a new process, with an empty cache."""
    model = snapshot(MODEL)
    loading = f"from transformers import AutoTokenizer; AutoTokenizer.from_pretrained({str(model)!r})"
    loads, waits = [], []
    for number in range(3):
        loads.append(cost(sys.executable, "-c", loading).seconds)
        cost(sys.executable, __file__, model, folder, TOKPARITY_CACHE=str(folder / f"cache{number}"))
        waits.append(float((folder / "seconds").read_text()))
    what = f"`TokparityCallback` before the first step, on {NAME}, against loading it in `AutoTokenizer`"
    return [Figure(what, statistics.median(waits), statistics.median(loads), at_most=3)]


def _time_the_callback(source: str, folder: Path) -> None:
    """Train LoRA on one small layer over the whole vocabulary, and time the callback's import and its checks."""
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, LlamaConfig, TrainerCallback
    from trl import SFTConfig, SFTTrainer

    import tokparity

    class StopBeforeTheFirstStep(TrainerCallback):
        def on_train_begin(self, *_: object, **__: object) -> None:
            raise StopIteration

    tokenizer = AutoTokenizer.from_pretrained(source)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **sizes, **ids))
    model.generation_config = GenerationConfig.from_pretrained(source)
    chats = [
        [{"role": "user", "content": f"Question {row}?"}, {"role": "assistant", "content": _REPLY * (1 + row % 30)}]
        for row in range(_ROWS)
    ]
    trainer = SFTTrainer(
        model,
        SFTConfig(str(folder / "run"), max_length=None, use_cpu=True, bf16=False, report_to=[]),
        train_dataset=Dataset.from_dict({"messages": chats}),
        processing_class=tokenizer,
        peft_config=LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    started = time.perf_counter()
    checking = tokparity.TokparityCallback()
    trainer.add_callback(checking)
    trainer.add_callback(StopBeforeTheFirstStep())
    with suppress(StopIteration, tokparity.CheckFailedError):  # a published template may fail a check
        trainer.train()
    (folder / "seconds").write_text(str(time.perf_counter() - started))
    assert {cell.status for cell in checking.report.results if cell.backend == "trainer"} == {"pass"}


if __name__ == "__main__":
    _time_the_callback(sys.argv[1], Path(sys.argv[2]))
