"""A Modelfile's TEMPLATE writes the markers that the chat template does, and no others."""

import re
from collections.abc import Iterator

from tokparity.checks.modelfile.chat_format import BARRED, added_token_pattern, chat_format, parts
from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN, Fault, Sample
from tokparity.core.results import Place
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos
from tokparity.facts.turns import known_turn_end
from tokparity.release import go_template
from tokparity.release.go_template import TextPiece
from tokparity.release.modelfile import Instruction

# Instructions to the model may speak of such tags, whatever its vocabulary has.
_SPOKEN_OF = re.compile("think|thought|reason|tool|function", re.IGNORECASE)
_BACKSLASH_N = re.compile(r"(?:[>\]]|user|assistant|system|model|^)\\n")
_REWRITE = (
    "<% if prompt %>write the prompt there as the chat template does: {prompt|quoted}"
    "<% else %>write the special tokens that the model was trained with<% endif %>"
)
_WORSE_REPLIES = "Ollama's users get worse replies, from a prompt that the model was not trained on."
_MATCH_THE_TEMPLATE = "Have the Modelfile's TEMPLATE write the prompt that `tokparity render` prints."

FOREIGN = Code("modelfile-marker-foreign", FAIL, "model").says(
    meaning="A Modelfile's TEMPLATE writes tokens of another chat format.",
    summary="Ollama prompts the model with {texts|quoted}, from another chat format than its own",
    cause="{place} writes {texts|quoted}, which {source} does not have",
    fix=_REWRITE,
    values="texts",
    hurts=_WORSE_REPLIES,
    advice=_MATCH_THE_TEMPLATE,
)
UNUSED = FOREIGN.says(case="unused", cause="{place} writes {texts|quoted}, which the chat template never does")
BACKSLASH = FOREIGN.says(
    case="backslash",
    summary="Ollama prompts the model with a backslash and an n in place of a line end",
    cause="{place} has \\n, and a backslash escapes nothing there",
    fix='write a real line end, in a value between """',
    values="",
)
MISSING = Code("modelfile-marker-missing", FAIL, "model", "A Modelfile's TEMPLATE lacks part of every prompt.").says(
    summary="the model gets incomplete prompts in Ollama: they lack {texts|quoted}",
    cause="{place} never writes {texts|quoted}, which every prompt of the chat template has",
    fix=_REWRITE,
    values="texts",
    hurts=_WORSE_REPLIES,
    advice=_MATCH_THE_TEMPLATE,
)
NO_MESSAGE = MISSING.says(
    case="message",
    summary="the user's message never reaches the model in Ollama",
    cause="{place} has neither .Prompt nor .Messages",
    fix="write {'{{ .Prompt }}'} where the user's text goes",
    values="",
)
TURN_OPEN = Code("modelfile-turn-open", WARN, "model", values="text").says(
    meaning="A Modelfile's TEMPLATE does not end earlier replies.",
    summary="turns run together in Ollama's prompts: earlier replies lack {text|quoted}",
    cause="{place} never writes {text|quoted}, with which the chat template ends a reply",
    fix="write {text|quoted} after each reply there",
    hurts=_WORSE_REPLIES,
    advice=_MATCH_THE_TEMPLATE,
)
BOS_DOUBLED = Code("modelfile-bos-doubled", WARN, "model", values="text").says(
    meaning="A Modelfile's TEMPLATE writes a second BOS.",
    summary="Ollama's prompts start with BOS twice",
    cause="{place} starts with {text|quoted}, which the tokenizer adds as well",
    fix="take {text|quoted} from its start",
    hurts=_WORSE_REPLIES,
    advice="Take BOS from the start of the Modelfile's TEMPLATE, since the tokenizer adds it.",
)


def template_faults(model: Model, template: Instruction) -> Iterator[Fault]:
    pieces, known = list(go_template.pieces(template.value)), chat_format(model)
    prompt = known.text and conversation(model).render(prompt=True)
    yield from (foreign := list(_foreign_added_tokens(model, template, pieces, prompt)))
    if backslash := next((one for one in pieces if one.is_plain and _BACKSLASH_N.search(one.text)), None):
        yield BACKSLASH.at(_place(template, backslash, "\\n"))
    if go_template.fields(template.value).isdisjoint(("Prompt", "Messages")):
        yield NO_MESSAGE.at(template.place)
    if any(finding.status is FAIL for finding in foreign):
        return  # what it lacks follows from that
    written, end = {part for piece in pieces for part in parts(model, piece.text)}, known_turn_end(model)
    if missing := [part for part in known.needed if part not in written]:
        yield MISSING.at(template.place, texts=Sample.of(missing), prompt=prompt)
    elif end and end.text in parts(model, known.between) and end.text not in written:
        yield TURN_OPEN.at(template.place, text=end.text)
    bos, first = model.release.roles.get("bos"), next((one.text.strip() for one in pieces if one.text.strip()), "")
    if bos and bos.text and first.startswith(bos.text) and bos.id in expected_bos_eos(model).bos:
        yield BOS_DOUBLED.at(template.place, text=bos.text)


def _foreign_added_tokens(model: Model, template: Instruction, pieces: list[TextPiece], prompt: str) -> Iterator[Fault]:
    vocabulary, known = model.vocabulary, chat_format(model).text
    bos = [role.text for name, role in model.release.roles.items() if name == "bos"]
    unknown: dict[str, TextPiece] = {}
    unused: dict[str, TextPiece] = {}
    for piece in sorted(pieces, key=lambda piece: not piece.is_plain):
        for text in added_token_pattern(model).findall(piece.text):
            frames_a_chat = piece.is_plain and not _SPOKEN_OF.search(text)
            if text in known or text in bos:
                continue
            if text not in vocabulary.ids and (frames_a_chat or re.fullmatch(BARRED, text)):
                unknown.setdefault(text, piece)
            elif known and frames_a_chat and text in vocabulary.added_tokens and vocabulary.added_tokens[text].special:
                unused.setdefault(text, piece)
    for code, found in ((FOREIGN, unknown), (UNUSED, unused)):
        if found:
            text, piece = next(iter(found.items()))
            finding = code.at(
                _place(template, piece, text), texts=Sample.of(found), source=vocabulary.file, prompt=prompt
            )
            # With no chat template, nothing says that the model was not trained on the pieces.
            yield finding if piece.is_plain and known else finding.but(status=WARN)


def _place(template: Instruction, piece: TextPiece, text: str) -> Place:
    return template.place_of(max(piece.offset, template.value.find(text, piece.offset)))
