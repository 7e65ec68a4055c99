"""Every place in a release that names a special token, a stop token or a chat template."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.folder import Folder
from tokparity.artifacts.gguf_header import GgufHeader
from tokparity.artifacts.vocabulary import Vocabulary, token_text
from tokparity.results import Edit

ROLES = ("bos", "eos", "unk", "pad")
GGUF = "gguf"  # stands for the GGUF in an Edit
EXL2 = "exl2/"  # before the name of a file in the `exl2:` folder


@dataclass(frozen=True)
class Place:
    file: str
    key: tuple[str | int, ...] = ()
    in_gguf: bool = False

    @property
    def field(self) -> str:
        return ".".join(map(str, self.key))

    def __str__(self) -> str:
        return f"{self.file}: {self.field}" if self.key else self.file

    def in_exl2(self) -> Place:
        return Place(EXL2 + self.file, self.key)

    def set_to(self, value: Any) -> Edit:
        return Edit(file=GGUF if self.in_gguf else self.file, key=self.key, value=value)

    def removed(self) -> Edit:
        return Edit(file=GGUF if self.in_gguf else self.file, key=self.key, action="remove")

    def advice(self, value: Any) -> str:
        return f"set {self.field} to {json.dumps(value, ensure_ascii=False)} in {self.file}"


def gguf_place(header: GgufHeader, *key: str | int) -> Place:
    return Place(header.name, key, in_gguf=True)


@dataclass(frozen=True)
class Declaration:
    """A token given a role. Files store its text or its id; the other is looked up, and None if there is none."""

    role: str
    place: Place
    id: int | None
    text: str | None
    by_text: bool = False

    @property
    def in_sentencepiece(self) -> bool:
        return self.place.key[0] == "trainer_spec"


@dataclass(frozen=True)
class Template:
    place: Place
    name: str
    source: str
    tokens: dict[str, str]  # bos_token and the like, as the engine that reads this copy passes them


def folder_declarations(folder: Folder, vocabulary: Vocabulary) -> list[Declaration]:
    """In order of authority: the first for a role is what the release means."""
    found = [
        Declaration(role, Place(file, (f"{role}_token",)), vocabulary.ids.get(text), text, by_text=True)
        for file in (hf.TOKENIZER_CONFIG, hf.SPECIAL_TOKENS_MAP)
        for role in ROLES
        if (text := token_text(folder.json(file).get(f"{role}_token")))
    ]
    config = folder.json(hf.CONFIG)
    sections = [
        (Place(hf.CONFIG), config),
        (Place(hf.CONFIG, ("text_config",)), config.get("text_config") or {}),
        (Place(hf.GENERATION_CONFIG), folder.json(hf.GENERATION_CONFIG)),
    ]
    for section, values in sections:
        for role in ("bos", "eos", "pad"):
            place = Place(section.file, (*section.key, f"{role}_token_id"))
            ids = [token_id for token_id in as_ids(values.get(f"{role}_token_id")) if token_id >= 0]
            found += [Declaration(role, place, token_id, vocabulary.tokens.get(token_id)) for token_id in ids]
    if text := token_text(folder.json(hf.TOKENIZER).get("model", {}).get("unk_token")):
        place = Place(hf.TOKENIZER, ("model", "unk_token"))
        found.append(Declaration("unk", place, vocabulary.ids.get(text), text, by_text=True))
    if isinstance(unknown := folder.json(hf.TOKENIZER).get("model", {}).get("unk_id"), int):
        found.append(
            Declaration("unk", Place(hf.TOKENIZER, ("model", "unk_id")), unknown, vocabulary.tokens.get(unknown))
        )
    if (model := folder.sentencepiece) is not None:
        for role in ROLES:
            if 0 <= (own_id := getattr(model.trainer_spec, f"{role}_id")) < len(model.pieces):
                place = Place(str(folder.sentencepiece_file), ("trainer_spec", f"{role}_id"))
                text = model.pieces[own_id].piece
                found.append(Declaration(role, place, vocabulary.ids.get(text), text, by_text=True))
    return found


def gguf_declarations(header: GgufHeader) -> list[Declaration]:
    keys = [*gguf.ROLE_KEYS.items(), ("eot", gguf.STOP_KEYS[1]), ("eom", gguf.STOP_KEYS[2])]
    return [
        Declaration(role, gguf_place(header, key), token_id, header.token(token_id))
        for role, key in keys
        if (token_id := header.metadata.get(key)) is not None
    ]


def folder_templates(folder: Folder, tokens: dict[str, str]) -> list[Template]:
    """In the order in which transformers prefers them."""
    files = {hf.TEMPLATE_FILE: "default"}
    files |= {
        f"{path.parent.name}/{path.name}": path.stem
        for path in sorted(folder.path.glob("additional_chat_templates/*.jinja"))
    }
    found = [
        Template(Place(file), name, source, tokens) for file, name in files.items() if (source := folder.text(file))
    ]
    for file in (hf.TOKENIZER_CONFIG, hf.TEMPLATE_JSON):
        stored = folder.json(file).get("chat_template")
        if isinstance(stored, list):
            found += [
                Template(Place(file, ("chat_template", index, "template")), item["name"], item["template"], tokens)
                for index, item in enumerate(stored)
            ]
        elif isinstance(stored, dict):
            found += [
                Template(Place(file, ("chat_template", name)), name, text, tokens) for name, text in stored.items()
            ]
        elif stored:
            found.append(Template(Place(file, ("chat_template",)), "default", stored, tokens))
    return found


def gguf_templates(header: GgufHeader) -> list[Template]:
    tokens = {f"{item.role}_token": item.text for item in gguf_declarations(header) if item.text and item.role in ROLES}
    return [
        Template(
            gguf_place(header, key), key.removeprefix(gguf.TEMPLATE).removeprefix(".") or "default", source, tokens
        )
        for key, source in header.metadata.items()
        if f"{key}.".startswith(f"{gguf.TEMPLATE}.") and isinstance(source, str) and source
    ]


def size_place(folder: Folder | None) -> Place:
    nested = (folder.json(hf.CONFIG).get("text_config") or {}) if folder else {}
    return Place(hf.CONFIG, ("text_config", "vocab_size") if "vocab_size" in nested else ("vocab_size",))


def as_ids(value: int | list[int] | None) -> list[int]:
    return [] if value is None else list(value) if isinstance(value, list) else [value]
