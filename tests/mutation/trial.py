"""Running the mutations past the engines and past tokparity."""

import functools
import json
import random
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import StrEnum

from tokenizers import Tokenizer

import releases
from mutation.fields import Mutation, mutations
from mutation.observers import NOT_SHIPPED
from running import check, write_models
from tokparity.backends.process import EngineError, Worker


def _with_weights(base):
    @functools.wraps(base)
    def release_with_weights():
        (release := base()).add_weights()
        return release

    return release_with_weights


BASES = tuple(map(_with_weights, (releases.byte_level, releases.sentence_piece, releases.unigram, releases.word_piece)))
# Written for this test, so that the engines are not judged on tokparity's own corpus alone.
_PROSE = (
    "The ferry leaves at 7:45, doesn't it? I'd rather walk .",
    "Où est la gare ? Größere Städte haben zwei. ¿Está lejos, señor?",
    "Паром уходит рано. Το πλοίο φεύγει. 船は朝に出ます。 🙂",
    "  two spaces,  then\ta tab\n\n12 lines and 1234567 words \n",
    "for (i = 0; i != n; ++i) {\n    total += x[i] * 2.5;\n}\n",
    "",
)
_OBSERVERS = ("Tokenizers", "SentencePiece", "Transformers", "ExLlama", "LlamaCpp")


class Effect(StrEnum):
    BEHAVIOUR = "change what an engine does"
    LABELS = "change only a label or cosmetic spacing"
    NONE = "change nothing"


@dataclass
class Trial:
    name: str
    mutation: Mutation
    changed: list  # such as "LlamaCpp ids"
    effect: Effect
    alarms: dict  # those that the base does not have
    errors: list

    @property
    def is_wrong(self):
        missed = self.effect is Effect.BEHAVIOUR and not self.alarms
        return missed or bool(self.errors) or (self.effect is Effect.NONE and "fail" in self.alarms.values())

    def __str__(self):
        return f"{self.name}, {self.mutation}: changed {self.changed}, and got {self.errors or self.alarms}"


def run_trials(folder, *, seed, sample=None, only=""):
    """The engines' workers must be able to import this package."""
    chosen = [
        (base, item)
        for base in BASES
        for item in mutations(base(), seed)
        if re.search(only, f"{base.__name__}, {item}")
    ]
    if sample:
        chosen = random.Random(seed).sample(chosen, sample)
    bases = list(dict.fromkeys(base for base, _ in chosen))
    entries = [base().write(folder / base.__name__) for base in bases]
    for number, (base, mutation) in enumerate(chosen):
        mutation.apply(release := base())
        entries.append(release.write(folder / f"{base.__name__}-{number}"))
    write_models(folder, entries)
    with ThreadPoolExecutor() as pool:
        observing = pool.submit(_observations, [*bases, *(base for base, _ in chosen)], entries)
        run = check(folder, "--seed", seed, "--jobs", 2 if len(entries) > 50 else 1)
        seen = observing.result()
    by_model = defaultdict(list)
    for cell in run.cells():
        by_model[cell["model"]].append(cell)
    runs = {name: replace(run, report={"results": cells}) for name, cells in by_model.items()}
    trials = []
    for (base, mutation), entry in zip(chosen, entries[len(bases) :], strict=True):
        before, after = seen[base.__name__], seen[entry["name"]]
        does, says = (_differing(before, after, side) for side in (0, 1))
        usual = {(item["code"], item["status"]) for item in runs[base.__name__].findings()}
        alarms = {code: status for code, status in runs[entry["name"]].alarms().items() if (code, status) not in usual}
        errors = sorted({cell["reason"] for cell in by_model[entry["name"]] if cell["status"] == "error"})
        effect = Effect.BEHAVIOUR if does else Effect.LABELS if says else Effect.NONE
        trials.append(Trial(entry["name"], mutation, does + says, effect, alarms, errors))
    return trials


def _observations(bases, entries):
    workers = {name: Worker(f"mutation.observers:{name}") for name in _OBSERVERS}
    inputs = {base: _ordinary_inputs(base()) for base in set(bases)}
    try:
        return {
            entry["name"]: {
                name: _observe(worker, entry["hf"], *inputs[base])
                for name, worker in workers.items()
                if name != "ExLlama" or "CausalLM" in base().config["architectures"][0]
            }
            for base, entry in zip(bases, entries, strict=True)
        }
    finally:
        for worker in workers.values():
            worker.stop()


def _ordinary_inputs(release):
    """Texts, and the ids at which stopping matters: words, and the ends that the healthy release declares."""
    tokenizer = Tokenizer.from_str(json.dumps(release.tokenizer))
    markers = {record["id"]: record["content"] for record in release.tokenizer["added_tokens"]}
    words = {at: tokenizer.decode([at]) for at in range(tokenizer.get_vocab_size()) if at not in markers}
    printable = [word for word in words.values() if word.replace("\n", "").isprintable() and "\ufffd" not in word]
    texts = [*_PROSE, *releases.TRAINING_TEXT[:-7], *printable, *(f"a {word}" for word in printable)]
    texts += [frame.format(marker) for marker in markers.values() for frame in ("{}", "a{}b", "a {} b", "a\n{}\nb")]
    generates = "generation_config.json" in release.files
    telling_ids = {*words, *release.generation_config["eos_token_id"]} if generates else set()
    return texts, telling_ids, tokenizer.encode("a,b").ids == tokenizer.encode("a , b").ids


def _observe(worker, path, texts, telling_ids, forgets_spacing):
    handle = worker.open(path)
    try:
        if (seen := worker.call(handle, "observe", texts)) == NOT_SHIPPED:
            return seen
    except EngineError:
        return None
    finally:
        worker.close(handle)
    does, says = seen
    if "text" in does:
        # Cosmetic: the prefix space coming back, or other spacing where the ids do not hold it.
        says["spacing"] = does["text"]
        does["text"] = ["".join(text.split()) if forgets_spacing else text.removeprefix(" ") for text in does["text"]]
    if "stops" in does:
        says["all stops"], does["stops"] = does["stops"], telling_ids.intersection(does["stops"])
    return does, says


def _differing(before, after, side):
    found = []
    for name, was in before.items():
        if NOT_SHIPPED in (was, after[name]):
            continue
        if was and after[name]:
            keys = sorted(was[side].keys() | after[name][side].keys())
            found += [f"{name} {key}" for key in keys if was[side].get(key) != after[name][side].get(key)]
        elif was and side == 0:
            found.append(f"{name} does not load")
    return found
