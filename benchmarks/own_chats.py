"""--chats, against `apply_chat_template` over the same lines, and against a tenth of those lines."""

import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from measuring import Cost, Figure, check, cost
from samples import SMOLLM2, SMOLLM3, snapshot

FEW, MANY = 2_000, 20_000
APPLY_CHAT_TEMPLATE = """
import json, sys
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
for line in open(sys.argv[2]):
    tokenizer.apply_chat_template(json.loads(line)["messages"])
"""


def chats(folder: Path) -> Iterator[Figure]:
    """Starting up favours tokparity, which imports no torch, so the time of the further lines is shown too."""
    few, many = write_chats(folder / "few.jsonl", FEW), write_chats(folder / "many.jsonl", MANY)
    for repo in (SMOLLM2, SMOLLM3):  # a short template, and a long one with a date and an assistant mask
        model, name = snapshot(repo), Path(repo).name
        ours_few, ours = _checking(model, few, FEW), _checking(model, many, MANY)
        theirs_few, theirs = (cost(sys.executable, "-c", APPLY_CHAT_TEMPLATE, model, path) for path in (few, many))
        yield Figure(
            f"Processor time of `--chats` on {MANY:,} lines for {name}, against `apply_chat_template`",
            ours.cpu_seconds,
            theirs.cpu_seconds,
            at_most=1.5,
        )
        yield Figure(
            f"The same, less what each takes for {FEW:,} lines",
            ours.cpu_seconds - ours_few.cpu_seconds,
            theirs.cpu_seconds - theirs_few.cpu_seconds,
            at_most=1.5,
        )
        yield Figure(f"Its memory, against {FEW:,} lines", ours.megabytes, ours_few.megabytes, "MB", at_most=1.3)


def _checking(model: Path, path: Path, lines: int) -> Cost:
    checks = "chat.renders or chat.content or chat.closing or chat.history or chat.training"
    taken, cells = check(model, "--chats", path, "--use", "chat,training", "--backend", "files", "-k", checks)
    assert [cell["inputs"] > lines for cell in cells] == [True] * 5
    return taken


def write_chats(path: Path, count: int) -> Path:
    """Write conversations of one to three exchanges, about 1,400 characters each, from Python's own manual."""
    words = " ".join(topics.values()).split()
    chance = random.Random(0)

    def message(role: str, most_words: int) -> dict[str, str]:
        start = chance.randrange(len(words) - most_words)
        return {"role": role, "content": " ".join(words[start : start + chance.randint(5, most_words)])}

    with path.open("w") as file:
        for _ in range(count):
            messages = [message("system", 30)] if chance.random() < 0.3 else []
            for _ in range(chance.randint(1, 3)):
                messages += [message("user", 50), message("assistant", 150)]
            print(json.dumps({"messages": messages}), file=file)
    return path
