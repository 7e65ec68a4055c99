"""The sentences that many faults share: what a fault does to its users, and the usual ways out."""

from tokparity.core.text import kinds_of_character, quote

WORSE_ANSWERS = "Users of that engine see no error, but the model is given other ids, so its answers can be worse."
WORSE_FROM_GGUF = "Users of the GGUF see no error, but the model is given other ids, so its answers can be worse."
WORSE_IN_SOME = "Users see no error, but some engines give the model other ids than it was trained on."
WORSE_ON_SUCH_TEXT = "Only users who send such text: the model is given other ids for it, with no error."
GGUF_REFUSED = "Users of the GGUF: llama.cpp, and what is built on it, refuses the file or aborts on it."
NOBODY = "Nobody, in ordinary use."

NOTHING_TO_DO = "Nothing needs to change."
FIX_FOLDER = "`tokparity fix` makes the change in a copy."
FIX_GGUF = (
    "Run `tokparity fix` with this file as --gguf, on the very folder that the GGUF was made from. "
    "It corrects the metadata in a copy, and leaves the weights as they are."
)
SEND_IDS = "No setting changes this. For such text, encode with tokenizer.json and send the engine ids."

MAY_BE_TRAINED = "the model may have been trained this way"
EITHER_FILE = "either of the two files could be the right one"


def quote_or_nothing(text: str | None) -> str:
    """Quote the token that a file has at some id, where None means that it has none."""
    return "nothing" if text is None else quote(text)


def splits_differently(engine: str, text: str, source: str) -> str:
    """Write the summary for an engine that splits this shrunk text differently from the reference."""
    return f"prompts get different ids in {engine}: it splits {kinds_of_character(text)} differently from {source}"
