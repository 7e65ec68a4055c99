"""Showing an input: with both sides' ids, or with the engine that died on it."""

from tokparity.backends.backend import Backend, EngineError, Ids
from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import Example, worst
from tokparity.core.text import quote
from tokparity.inputs.rarity import rarity
from tokparity.search.prove import observe

_DEATH = {
    "cause": "{engine}: {detail}",
    "fix": "keep such input from {engine}, and report it to that project",
    "values": "engine detail",
    "advice": "Keep such input from that engine, try its latest version, and report the example to its project.",
}
DEATHS = {
    "raised": Code("engine-raises", FAIL, "unknown", "The engine raises an error on the input shown.").says(
        summary="{engine} raises an error{on}", hurts="Users who give that engine such input get an error.", **_DEATH
    ),
    "crashed": Code("engine-crashes", FAIL, "engine", "The engine's process dies on the input shown.").says(
        summary="{engine} crashes{on}", hurts="Everyone who shares that process: one such input ends it.", **_DEATH
    ),
    "hung": Code("engine-hangs", FAIL, "engine", "The engine does not answer within `TOKPARITY_TIMEOUT`.").says(
        summary="{engine} hangs{on}", hurts="Users who give that engine such input get no answer.", **_DEATH
    ),
}
BACKTRACKS = Code("pattern-backtracks", FAIL, "model", "A regular expression of the tokenizer does not finish.").says(
    summary="encoding some text fails or never ends, in every engine that runs {place.file}",
    cause="{place} is {stored|quoted}, which backtracks without bound",
    fix="rewrite that pattern so that no repetition is inside another, and check that the ids stay the same",
    values="stored",
    hurts="Everyone who serves the model: one prompt can raise an error, or keep a core busy without end.",
    advice="Rewrite the pattern in tokenizer.json so that no repetition is inside another. "
    "Then check with --against that the ids are as before.",
)


def ids_example(text: str, expected: Ids, actual: Ids, *, source: str, reference: Backend, backend: Backend) -> Example:
    return Example(
        text=text,
        expected=expected,
        actual=actual,
        expected_pieces=reference.readable_pieces(expected),
        actual_pieces=backend.readable_pieces(actual),
        expected_from=source,
    )


def crash_fault(error: EngineError) -> Fault:
    code, given = DEATHS[error.how], error.input
    if not isinstance(given, str):
        on = "" if given is None else f" on the ids {list(given[:16])}"
        return code.at(engine=error.engine, detail=error.detail, on=on)
    finding = _backtracking(error) or code.at(engine=error.engine, detail=error.detail, on=f" on {quote(given)}")
    return finding.but(status=worst([rarity(given).status, WARN]), examples=(Example(text=given),))


def _backtracking(error: EngineError) -> Fault | None:
    """Confirmed when the text is encoded once the pattern is taken out."""
    if error.backend and (error.how == "hung" or "retry-limit" in error.detail):
        for setting, removal in error.backend.format.settings.patterns():
            if observe(lambda copy: copy.encode([error.input]), (error.backend, [removal])):
                return BACKTRACKS.at(setting.place, stored=setting.stored)
    return None


def is_crash(finding: Fault) -> bool:
    return any(finding.code == code.name for code in (*DEATHS.values(), BACKTRACKS))
