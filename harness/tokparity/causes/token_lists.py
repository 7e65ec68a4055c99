"""Where the files of one folder disagree on its added and special tokens."""

from collections.abc import Iterator

from tokparity.causes.effects import EITHER_FILE, quote_or_nothing
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Edit, Place
from tokparity.core.text import as_stored, counted, quote
from tokparity.release.hf import folder as hf
from tokparity.release.hf.added_tokens import CONFIG_LIST, TOKENIZER_LIST, listed_tokens, misnumbered
from tokparity.release.hf.folder import Folder
from tokparity.release.native_formats import MistralFile
from tokparity.release.release import Release
from tokparity.release.terms import FLAGS, RESERVED, AddedToken, Vocabulary


class AddedTokensDiffer(Fault, code="added-tokens-differ", grade=FAIL):
    """Two files list different added tokens."""

    hurts = (
        "Users of some engines get other ids or text for these tokens, since each engine reads its own choice of files."
    )
    advice = (
        "Find out which list the model was trained with, and put it in tokenizer.json, "
        "tokenizer_config.json and added_tokens.json alike."
    )

    source: str
    count: int
    listed: AddedToken
    expected: str | None  # what the source has at that id
    corrections: tuple[Edit, ...]

    def summary(self) -> str:
        tokens = counted(self.count, "added token")
        return f"engines can disagree on {tokens}: {self.place.file} and {self.source} list different ones"

    def cause(self) -> str:
        return (
            f"{self.place} has {quote(self.listed.text)} at id {self.listed.id}, "
            f"where {self.source} has {quote_or_nothing(self.expected)}"
        )

    def proposed_fix(self) -> Fix:
        token = quote(self.listed.text)
        text = f"make {self.place.file} follow {self.source}, or if {token} is meant, put it in every file"
        return Fix(text, self.corrections, risk=EITHER_FILE)

    def values(self) -> dict[str, object]:
        return {
            "text": self.listed.text,
            "id": self.listed.id,
            "source": self.source,
            "meant": self.expected,
            "count": self.count,
        }


class AddedTokenFlagsDiffer(Fault, code="added-token-flags-differ", grade=WARN):
    """Two files give an added token different flags."""

    hurts = "Users of some engines get other ids around the token, or see it where others do not."
    advice = (
        "Give the token the flags that the model was trained with in both files. "
        "`tokparity fix` makes tokenizer_config.json follow tokenizer.json."
    )

    source: str
    flag: str
    texts: Sample
    stored: bool
    corrections: tuple[Edit, ...]

    def summary(self) -> str:
        return f"engines can disagree on {self.texts.quoted()}: two files set the {self.flag} flag differently"

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}, and {self.source} has {as_stored(not self.stored)}"

    def proposed_fix(self) -> Fix:
        return Fix(Fix.setting(self.place, not self.stored).text, self.corrections)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "source": self.source}


class AddedTokenIdWrong(Fault, code="marker-id-wrong", grade=WARN):
    """An added token does not get the id that is listed for it."""

    hurts = (
        "Users of an engine that numbers added tokens in the other way: the model is given a wrong id, with no error."
    )
    advice = (
        "List the added tokens of tokenizer.json in the order of the ids that they were trained with, "
        "with no gap after the vocabulary and no id used twice."
    )

    text: str
    listed_id: int


class ListedIdIgnored(AddedTokenIdWrong):
    """Only the `id` field is wrong: the token gets the id that tokenizer_config.json has for it."""

    real_id: int
    corrections: tuple[Edit, ...]

    def summary(self) -> str:
        return (
            f"tools that trust {self.place.file} get a wrong id for {quote(self.text)}; "
            "tokenizers ignores the id that it lists"
        )

    def cause(self) -> str:
        return (
            f"{self.place} is {self.listed_id}, "
            f"and its place in that list and tokenizer_config.json give {self.real_id}"
        )

    def proposed_fix(self) -> Fix:
        return Fix(Fix.setting(self.place, self.real_id).text, self.corrections)

    def values(self) -> dict[str, object]:
        return {"stored": self.listed_id, "to": self.real_id}


class AddedTokensRenumbered(AddedTokenIdWrong, grade=FAIL):
    """An engine was seen to give the token another id."""

    count: int

    def summary(self) -> str:
        tokens = counted(self.count, "added token")
        return f"the model is given the wrong id for {tokens}: not the one that {self.place} lists"

    def cause(self) -> str:
        return (
            f"{self.place} lists {quote(self.text)} as id {self.listed_id}, "
            "and engines number added tokens by the vocabulary, then in the order listed"
        )

    def proposed_fix(self) -> Fix:
        return Fix(
            f"list the added tokens of {self.place} in order, with no gap after the vocabulary and no id used twice"
        )

    def values(self) -> dict[str, object]:
        return {"case": "renumbered", "text": self.text, "id": self.listed_id, "count": self.count}


class TokenNotInVocabulary(Fault, code="token-not-in-vocabulary", grade=FAIL):
    """A config names a special token that is not in the vocabulary."""

    hurts = (
        "Users of transformers get an id that the model may have no embedding for, "
        "and other engines split the token into pieces."
    )
    advice = "Name a token that the vocabulary has, or add this one with `tokparity add-tokens` and train it."

    source: str
    text: str
    all_places: tuple[Place, ...]

    def summary(self) -> str:
        return f"the special token {quote(self.text)} gets an id only in transformers: it is not in the vocabulary"

    def cause(self) -> str:
        return f"{self.place} is {quote(self.text)}, so transformers appends it as a new id that no other engine has"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"name a token that {self.source} has, or add this one there and give it an embedding row",
            tuple(place.removed() for place in self.all_places),
            risk="the token may be meant to be added, not removed",
        )

    def values(self) -> dict[str, object]:
        return {"text": self.text}


class SpecialTokensDiffer(Fault, code="special-tokens-differ", grade=FAIL):
    """tekken.json or a versioned tokenizer.model has other special tokens than the other tokenizer files."""

    hurts = (
        "Users of mistral-common and of transformers get different prompts or replies, "
        "once one of these tokens is used."
    )
    advice = "Give both files the special tokens that the model was trained with, or ship only the one that has them."

    source: str
    count: int
    token_id: int
    stored: str | None
    expected: str | None

    def summary(self) -> str:
        tokens = counted(self.count, "special token")
        return f"engines disagree on {tokens}: {self.place} and {self.source} list different ones"

    def whom_it_affects(self) -> str:
        return "the chat template uses none of them"

    def cause(self) -> str:
        return (
            f"{self.place} has {quote_or_nothing(self.stored)} at id {self.token_id}, "
            f"where {self.source} has {quote_or_nothing(self.expected)}"
        )

    def proposed_fix(self) -> Fix:
        return Fix(
            "make both files have the special tokens that the model was trained with, or ship only the one that does"
        )

    def values(self) -> dict[str, object]:
        return {
            "id": self.token_id,
            "stored": self.stored,
            "source": self.source,
            "meant": self.expected,
            "count": self.count,
        }


class ChatTokenMissing(Fault, code="chat-marker-missing", grade=FAIL):
    """tekken.json or a versioned tokenizer.model lacks a special token that its chats need."""

    hurts = "Users of mistral-common, and of engines that load the tokenizer through it, get an error."
    advice = "Give the file the version that the model was trained with, or restore the missing special tokens."

    def proposed_fix(self) -> Fix:
        return Fix("give the file the version that the model was trained with, or restore those tokens")


def added_token_conflicts(release: Release) -> Iterator[Fault]:
    """Compare every list of added or special tokens with the release's vocabulary, which is taken to be right."""
    for files in release.originals():
        if isinstance(files, MistralFile):
            yield from _mistral_conflicts(release, files)
    yield from config_conflicts(release.require_folder(), release.vocabulary)


def config_conflicts(folder: Folder, vocabulary: Vocabulary) -> Iterator[Fault]:
    """Compare the added tokens of tokenizer_config.json and added_tokens.json with the vocabulary."""
    if vocabulary.tokens:  # if not, the vocabulary is in the code of a tokenizer class
        for file in (hf.TOKENIZER_CONFIG, hf.ADDED_TOKENS):
            yield from _text_conflicts(vocabulary, file, listed_tokens(folder)[file])
    yield from _id_conflicts(folder)
    yield from _flag_conflicts(vocabulary, listed_tokens(folder)[hf.TOKENIZER_CONFIG])


def roles_outside_vocabulary(release: Release) -> Iterator[Fault]:
    """Find the special tokens that a config names and no file has. transformers gives each a new id, after the last."""
    folder = release.folder
    if not folder or not folder.has(hf.TOKENIZER):
        return
    vocabulary = release.vocabulary
    listed = {token.text for tokens in listed_tokens(folder).values() for token in tokens}
    places_by_text: dict[str, list[Place]] = {}
    for file in (hf.TOKENIZER_CONFIG, hf.SPECIAL_TOKENS_MAP):
        for place, text in _named_special_tokens(folder, file):
            if text not in vocabulary.ids and text not in listed:
                places_by_text.setdefault(text, []).append(place)
    for text, places in places_by_text.items():
        yield TokenNotInVocabulary(place=places[0], source=vocabulary.file, text=text, all_places=tuple(places))


def _named_special_tokens(folder: Folder, file: str) -> Iterator[tuple[Place, str]]:
    config = folder.json(file)
    for key, text in hf.named_tokens(config).items():
        yield Place(file, (key,)), text
    additional = config.get("additional_special_tokens") or []
    for index in reversed(range(len(additional))):  # so that removing one does not move the next
        if additional_text := hf.token_text(additional[index]):
            yield Place(file, ("additional_special_tokens", index)), additional_text


def _text_conflicts(vocabulary: Vocabulary, file: str, listed: list[AddedToken]) -> Iterator[Fault]:
    wrong = [token for token in listed if vocabulary.tokens.get(token.id) != token.text]
    if not wrong:
        return
    # Engines go by the text, so an entry with none, or with one that is listed rightly too, may do no harm.
    harmless_texts = {token.text for token in listed if vocabulary.tokens.get(token.id) == token.text} | {""}
    yield AddedTokensDiffer(
        place=Place(file) if file == hf.ADDED_TOKENS else CONFIG_LIST,
        grade=WARN if all(token.text in harmless_texts for token in wrong) else FAIL,
        source=vocabulary.file,
        count=len(wrong),
        listed=wrong[0],
        expected=vocabulary.tokens.get(wrong[0].id),
        corrections=tuple(_correction(vocabulary, file, token) for token in wrong),
    )


def _correction(vocabulary: Vocabulary, file: str, token: AddedToken) -> Edit:
    if file == hf.ADDED_TOKENS:
        place = Place(file, (token.text,))
        return place.set_to(vocabulary.ids[token.text]) if token.text in vocabulary.ids else place.removed()
    place = CONFIG_LIST.child(str(token.id))
    expected = vocabulary.tokens.get(token.id)
    return place.child("content").set_to(expected) if expected else place.removed()


def _id_conflicts(folder: Folder) -> Iterator[Fault]:
    real_ids = misnumbered(folder)
    if not real_ids:
        return
    first = min(real_ids)
    record = folder.json(hf.TOKENIZER)[TOKENIZER_LIST.field][first]
    yield ListedIdIgnored(
        place=TOKENIZER_LIST.child(first, "id"),
        text=record["content"],
        listed_id=record["id"],
        real_id=real_ids[first],
        corrections=tuple(TOKENIZER_LIST.child(index, "id").set_to(real_id) for index, real_id in real_ids.items()),
    )


def _flag_conflicts(vocabulary: Vocabulary, in_config: list[AddedToken]) -> Iterator[Fault]:
    pairs = []
    for token in in_config:
        expected = vocabulary.added_tokens.get(token.text)
        if expected and expected.id == token.id:
            pairs.append((token, expected))
    for flag in (*FLAGS, "special"):
        wrong = [token for token, expected in pairs if _flag_of(token, flag) != _flag_of(expected, flag)]
        if not wrong:
            continue
        places = [CONFIG_LIST.child(str(token.id), flag) for token in wrong]
        yield AddedTokenFlagsDiffer(
            place=places[0],
            source=vocabulary.file,
            flag=flag,
            texts=Sample.of(token.text for token in wrong),
            stored=_flag_of(wrong[0], flag),
            corrections=tuple(
                place.set_to(not _flag_of(token, flag)) for place, token in zip(places, wrong, strict=True)
            ),
        )


def _flag_of(token: AddedToken, flag: str) -> bool:
    return token.special if flag == "special" else flag in token.flags


def _mistral_conflicts(release: Release, files: MistralFile) -> Iterator[Fault]:
    vocabulary = release.vocabulary
    if not files.special_tokens or vocabulary.file == files.file:
        return
    stored = (files.vocabulary or vocabulary).tokens | files.special_tokens
    candidates = sorted({*files.special_tokens, *vocabulary.added_by_id})
    ids = [token_id for token_id in candidates if stored.get(token_id) != vocabulary.tokens.get(token_id)]
    if not ids:
        return
    used_ids = {declaration.id for declaration in release.declarations if declaration.role in ("bos", "eos")}
    for template in release.templates:
        used_ids.update(token.id for token in vocabulary.added_tokens_in(template.source))
    used = [token_id for token_id in ids if token_id in used_ids]
    # Publishers fill reserved slots in one file and not in the other, which harms nothing until one is used.
    renamed = [token_id for token_id in ids if _is_named(stored, token_id) and _is_named(vocabulary.tokens, token_id)]
    if used:
        grade = FAIL
        shown_id = used[0]
    elif renamed and files.lists_special_tokens:
        grade = WARN
        shown_id = renamed[0]
    else:
        grade = NOTE
        shown_id = ids[0]
    yield SpecialTokensDiffer(
        place=Place(files.file),
        grade=grade,
        source=vocabulary.file,
        count=len(ids),
        token_id=shown_id,
        stored=stored.get(shown_id),
        expected=vocabulary.tokens.get(shown_id),
    )


def _is_named(tokens: dict[int, str], token_id: int) -> bool:
    """Tell whether there is a token at this id that is not merely a reserved slot."""
    text = tokens.get(token_id)
    return bool(text and not RESERVED.fullmatch(text))
