"""What people need of a model in an engine, which checks show it, and which faults break it."""

from enum import StrEnum

from tokparity.core.results import BackendInfo, Finding
from tokparity.inputs.chat_features import REASONING_KEYS


class Ability(StrEnum):
    TOKENS = "tokens"
    CHAT = "chat"
    STOPPING = "stopping"
    TOOLS = "tools"
    REASONING = "reasoning"


class State(StrEnum):
    """How one ability stands in one engine."""

    WORKS = "works"
    BROKEN = "broken"
    NOT_TRIED = "not tried"
    ABSENT = "n/a"  # the model has no such thing, or the engine is a library that does not do it


# An ability works only if a check has run whose id starts in one of these ways.
TRIALS = {
    Ability.TOKENS: ("parity.", "roundtrip.", "special.markers", "endpoint.ids", "trainer.format"),
    Ability.CHAT: ("chat.ids", "chat.rendering", "endpoint.prompt", "trainer.inference"),
    Ability.STOPPING: ("eos.generation", "reply.plain", "endpoint.stop", "weights.stop", "trainer.stop"),
    Ability.TOOLS: ("reply.call", "reply.parallel", "reply.arguments"),
    Ability.REASONING: ("reply.thought",),
}
# A failure breaks the first ability here that has its check.
_BROKEN_BY = {
    # A server may force a call in a syntax that the model never writes by itself, so a forced call is no trial.
    Ability.TOOLS: (*TRIALS[Ability.TOOLS], "endpoint.call"),
    Ability.REASONING: TRIALS[Ability.REASONING],
    Ability.STOPPING: (
        "eos.", "endpoint.stop", "weights.stop", "special.trained", "trainer.stop", "trainer.frozen", "trainer.learnt",
    ),
    Ability.CHAT: ("chat.", "reply.", "endpoint.prompt", "trainer.inference"),
    Ability.TOKENS: ("parity.", "roundtrip.", "special.", "endpoint.ids", "against.text", "trainer."),
}  # fmt: skip
_LOADING = ("loading.files", "loading.engine", "loading.adapter", "weights.loading")
# Checks of other things meet these faults too.
_ABOUT_STOPPING = ("reply-runs-on", "reply-cut-short", "terminator-", "turn-never-ends", "turn-end-not-a-token")
# These are made without an engine. No engine is given the same inputs, so none would show their faults.
_OF_THE_TEMPLATE = (
    "chat.copies", "chat.markers", "chat.prompt", "chat.renders", "chat.content", "chat.closing", "chat.history",
    "chat.tools", "chat.arguments", "chat.results",
)  # fmt: skip
_OF_THE_FILES = ("loading.files", "special.rows", "special.pooling")


def broken_by(finding: Finding, check: str) -> set[Ability]:
    """Return what a failure breaks. That is nothing for a check about something else, such as a user's own."""
    if check in _LOADING or finding.code.startswith("load-"):
        return set(Ability)
    if finding.code.startswith(_ABOUT_STOPPING):
        return {Ability.STOPPING}
    # The chat is the smallest that shows the fault. A private one is not published, so it cannot count.
    messages = finding.chat.get("messages", []) if finding.chat and not finding.private else None
    if finding.chat and messages is not None:
        if finding.chat.get("tools") or any(message.get("tool_calls") for message in messages):
            return {Ability.TOOLS}
        if any(message.get(key) for message in messages for key in REASONING_KEYS):
            return {Ability.REASONING}
    ability = next((ability for ability, checks in _BROKEN_BY.items() if check.startswith(checks)), None)
    return {ability} if ability else set()


def reaches(finding: Finding, check: str, engine: BackendInfo) -> bool:
    """Tell whether a fault that was found in the files, with no engine, hurts the people who deploy this engine."""
    if not (engine.is_deployed and engine.reads) or finding.private:
        return False
    is_in_its_files = (finding.blame == "conversion") == (engine.reads == "gguf")
    if check in _OF_THE_TEMPLATE:
        is_for_training = bool(finding.chat and finding.chat.get("add_generation_prompt") is False)
        # A converter copies the source's template.
        has_the_template = engine.uses_chat_template and (is_in_its_files or finding.blame == "model")
        return bool(has_the_template) and not is_for_training
    return check in _OF_THE_FILES and is_in_its_files
