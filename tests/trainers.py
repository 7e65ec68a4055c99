"""Real trainers on a tiny model. Run as a program under torchrun, it writes what became of each run on its rank."""

import hashlib
import json
import random
import sys
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    GenerationConfig,
    Trainer,
    TrainingArguments,
    set_seed,
)
from trl import SFTConfig, SFTTrainer

import tokparity
from releases import CLOSE, OTHER_SPARE, SPARE, byte_level

FEW_FILE_CHECKS = {"backend": "files", "k": "special.padding"}
SECRET = "Zanzibar"
CHATS = [
    [
        {"role": "user", "content": f"Is {SECRET} near the river {number}?"},
        {"role": "assistant", "content": "the town is near" + " the water" * (number % 8)},
    ]
    for number in range(16)
]


def load(folder, **tokenizer_options):
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(folder, **{"pad_token": SPARE} | tokenizer_options)
    config = AutoConfig.from_pretrained(folder, attention_dropout=0.3)
    model = AutoModelForCausalLM.from_config(config)
    model.generation_config = GenerationConfig.from_pretrained(folder)
    return model, tokenizer


def with_untrained_stop(model, tokenizer):
    """Put the stop token's output row next to an unused one, as pretraining leaves it."""
    stop, unused = tokenizer.convert_tokens_to_ids([CLOSE, OTHER_SPARE])
    rows = model.get_output_embeddings().weight.data
    rows[stop] = rows[unused] + 0.01 * rows[5]


def lora(**options):
    return LoraConfig(
        **{"r": 2, "lora_dropout": 0.2, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | options
    )


def arguments(model, **options):
    defaults = {"max_steps": 3, "per_device_train_batch_size": 4, "logging_steps": 1, "save_strategy": "no"}
    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    return {"output_dir": f"{model.config.name_or_path}-run"} | defaults | quiet | options


def sft(model, tokenizer, data=None, peft_config=None, **options):
    data = [{"messages": chat} for chat in CHATS] if data is None else data
    return SFTTrainer(
        model,
        SFTConfig(**arguments(model, **options)),
        train_dataset=Dataset.from_list(data) if isinstance(data, list) else data,
        processing_class=tokenizer,
        peft_config=peft_config,
    )


def plain(model, tokenizer, data, collator=None, compute_loss_func=None, **options):
    return Trainer(
        model,
        TrainingArguments(**arguments(model, **options)),
        data_collator=collator,
        train_dataset=data,
        processing_class=tokenizer,
        compute_loss_func=compute_loss_func,
    )


def texts(tokenizer):
    return [tokenizer.apply_chat_template(chat, tokenize=False) for chat in CHATS]


def rows(tokenizer, labels=list, **options):
    encoded = [tokenizer(text, **{"add_special_tokens": False} | options) for text in texts(tokenizer)]
    return [dict(row) | ({"labels": labels(row["input_ids"])} if labels else {}) for row in encoded]


class ReadOnce(torch.utils.data.IterableDataset):
    def __init__(self, items):
        self.items = iter(items)

    def __iter__(self):
        return self.items


class Noisy(torch.utils.data.Dataset):
    """It masks the start of each row, by a global generator and by one of its own."""

    def __init__(self, items):
        self.items, self.chance = items, random.Random(1)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        row, masked = self.items[index], random.randrange(4) + self.chance.randrange(4) + int(torch.randint(4, ()))
        return row | {"labels": [-100] * masked + row["labels"][masked:]}


def outcome(trainer, callback=None):
    """Train, and return every loss and a digest of the final weights and of the random state."""
    if callback:
        trainer.add_callback(callback)
    trainer.train()
    weights = b"".join(weight.detach().numpy().tobytes() for weight in trainer.model.parameters())
    digest = hashlib.sha256(weights + torch.get_rng_state().numpy().tobytes() + repr(random.getstate()).encode())
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], digest.hexdigest()


def main(folder):
    def trainer(is_stream, labels=list, **options):
        model, tokenizer = load(folder)
        data = rows(tokenizer, labels, **options) * 12
        settings = {"per_device_train_batch_size": 16, "ddp_backend": "gloo", "ddp_find_unused_parameters": False}
        data = ReadOnce(data) if is_stream else data
        streaming = {"accelerator_config": {"dispatch_batches": False}}
        return plain(model, tokenizer, data, DataCollatorForSeq2Seq(tokenizer), **settings, **streaming)

    results = {}
    for name, is_stream in (("indexed", False), ("stream", True)):
        # The long replies are cut off, which warns.
        callbacks = (None, tokparity.TokparityCallback(**FEW_FILE_CHECKS))
        cut = {"truncation": True, "max_length": int(sys.argv[2])}
        results[name] = [outcome(trainer(is_stream, **cut), callback) for callback in callbacks]
        broken = trainer(is_stream, add_special_tokens=True)
        try:
            outcome(broken, tokparity.TokparityCallback(**FEW_FILE_CHECKS))
        except tokparity.CheckFailedError as error:
            results[f"broken {name}"] = [broken.state.global_step, error.report.findings[0].code]
    Path(f"{folder}-rank{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
    torch.distributed.destroy_process_group()


def write_release(folder, release=None):
    release = release or byte_level()
    release.gguf = {}
    return release.write(folder)["hf"]


if __name__ == "__main__":
    main(sys.argv[1])
