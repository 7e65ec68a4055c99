"""The rules that every consumer's stop list shares."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tokparity.analysis.model import Model
from tokparity.analysis.stops import is_word, reply_contents, terminator
from tokparity.documents import read_text
from tokparity.results import Finding, Status


def fault(code: str, summary: str, cause: str, fix: str, status: Status = Status.FAIL) -> Finding:
    return Finding(code=code, status=status, blame="consumer", summary=summary, cause=cause, fix=fix)


def unreadable_form(place: str, problem: str, fix: str, status: Status = Status.FAIL) -> Finding:
    return fault(
        "consumer-form",
        "the program that reads this file chokes on how it is written",
        f"{place}: {problem}",
        fix,
        status,
    )


def encoding_faults(path: Path, *, accepts_mark: bool) -> Iterator[Finding]:
    """These programs open their files as UTF-8. YAML allows a byte-order mark there, and INI and JSON do not."""
    data, plain = path.read_bytes(), read_text(path).encode()
    if data != plain and not (accepts_mark and data[3:] == plain):
        problem = "the file has a byte-order mark, or is not UTF-8"
        yield unreadable_form(f"{path}:1", problem, "save it as UTF-8 with no byte-order mark", Status.WARN)


def stop_list_faults(model: Model, stops: dict[int, str], *, place: str, advice: str) -> Iterator[Finding]:
    """`stops` has the place of each id. `place` says what the list is now, and `advice` what it should be."""
    end, show = terminator(model), model.vocabulary.show
    for token_id, where in stops.items():
        if token_id not in model.vocabulary.tokens:
            cause = f"{where} has {token_id}, and the vocabulary has {model.vocabulary.size:,} tokens"
            yield fault("consumer-token-unknown", f"the stop id {token_id} is not a token of this model", cause, advice)
        elif token_id != end and (token_id in reply_contents(model) or is_word(model, token_id)):
            cause = f"{where} has {show(token_id)}, which replies contain"
            yield fault("consumer-cuts-short", "replies would stop in the middle", cause, advice)
    if end not in stops:
        yield fault(
            "consumer-runs-on", f"replies would not stop at {show(end)}", f"{place}, without {show(end)}", advice
        )
