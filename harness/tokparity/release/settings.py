"""Where an engine looks for its stop ids, special tokens and flags. A fault names such a place, and a fix edits it."""

from dataclasses import replace
from typing import Any

from tokparity.core.errors import InapplicableError
from tokparity.core.results import Edit, Place, Setting
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader, TokenType
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.hf.added_tokens import CONFIG_LIST, TOKENIZER_LIST, listed_tokens
from tokparity.release.terms import AddedToken, Declaration, Vocabulary

Ids = tuple[int, ...]

EXL2 = "exl2/"  # faults put this before the name of a file in the `exl2:` folder
_NOT_STEERING = ("bos_token_id", "eos_token_id", "pad_token_id", "transformers_version", "_from_model_config")


class Settings:
    """The settings of one format. This base class has none, as for an engine that is given no files."""

    has_stop_list = True  # if not, each of `stop_settings` holds one id

    def stop_settings(self) -> list[Setting]:
        """Return the settings in which engines look for stop ids, the main one first."""
        raise NotImplementedError

    def require_stop_settings(self, engine: str) -> None:
        """Raise InapplicableError if the release has no file that could hold stop ids."""

    def generation_settings(self) -> dict[str, Setting]:
        """Return the other settings that steer generation, by the names that transformers gives them."""
        return {}

    def role_setting(self, expected: Declaration) -> tuple[Place, Any] | None:
        """Return where an engine looks for this role, and the value that it should find there."""
        return None

    def default_role(self, role: str) -> int | None:
        """Return the id that engines take for a role that the file does not name."""
        return None

    def bos_eos_place(self, role: str) -> Place:
        """Return the place that decides whether BOS or EOS is put around text."""
        raise NotImplementedError

    def bos_eos_remedies(
        self, role: str, expected: Ids, actual: Ids, vocabulary: Vocabulary
    ) -> list[tuple[Setting, Any]]:
        """List settings, each with a value that may make an engine add the expected ids in place of the actual ones."""
        return []

    def flag_place(self, token: AddedToken, vocabulary: Vocabulary) -> Place:
        """Return the place that says whether an added token is special."""
        return vocabulary.place

    def flag_edits(self, tokens: list[AddedToken], flag: str, value: bool) -> list[Edit]:
        """Return the edits that set a flag of these added tokens, such as `special` or `lstrip`."""
        return []

    def patterns(self) -> list[tuple[Setting, Edit]]:
        """List the regular expressions that an engine runs on text, each with an edit that takes it out."""
        return []

    def template_setting(self, name: str) -> Setting:
        """Return the setting in which a converted file holds the chat template of this name."""
        raise NotImplementedError

    def infill_setting(self, role: str) -> Setting:
        """Return the setting in which a converted file names the prefix, suffix or middle token of infill."""
        raise NotImplementedError


class FolderSettings(Settings):
    """The settings in the JSON files of a folder, for an engine that runs one of its tokenizer files."""

    def __init__(self, folder: hf.Folder) -> None:
        self._folder = folder

    def setting(self, file: str, key: str) -> Setting:
        return self._folder.setting(file, key)

    def stop_settings(self) -> list[Setting]:
        return [self.setting(file, "eos_token_id") for file in (self._generation_file, hf.CONFIG)]

    def require_stop_settings(self, engine: str) -> None:
        if not self._folder.has(self._generation_file):
            raise InapplicableError(f"the folder has no config.json or generation_config.json for {engine} to stop by")

    def generation_settings(self) -> dict[str, Setting]:
        file = self._generation_file
        return {key: self.setting(file, key) for key in self._folder.json(file) if key not in _NOT_STEERING}

    def role_setting(self, expected: Declaration) -> tuple[Place, Any] | None:
        if expected.role == "pad":
            return None
        return Place(hf.TOKENIZER_CONFIG, (f"{expected.role}_token",)), expected.text

    def bos_eos_place(self, role: str) -> Place:
        return Place(hf.TOKENIZER, ("post_processor",))

    def bos_eos_remedies(
        self, role: str, expected: Ids, actual: Ids, vocabulary: Vocabulary
    ) -> list[tuple[Setting, Any]]:
        values: dict[str, Any] = {f"add_{role}_token": bool(expected)}
        if expected and actual:
            values[f"{role}_token"] = vocabulary.tokens.get(expected[0])
        values["tokenizer_class"] = hf.PLAIN_CLASS
        return [(self.setting(hf.TOKENIZER_CONFIG, key), value) for key, value in values.items()]

    def flag_edits(self, tokens: list[AddedToken], flag: str, value: bool) -> list[Edit]:
        ids = {token.id for token in tokens}
        listed = listed_tokens(self._folder)
        places = [TOKENIZER_LIST.child(index) for index, token in enumerate(listed[hf.TOKENIZER]) if token.id in ids]
        places += [CONFIG_LIST.child(str(token.id)) for token in listed[hf.TOKENIZER_CONFIG] if token.id in ids]
        return [place.child(flag).set_to(value) for place in places]

    def patterns(self) -> list[tuple[Setting, Edit]]:
        patterns = []
        for stage in ("normalizer", "pre_tokenizer"):
            for step in pipeline.steps(self._folder.json(hf.TOKENIZER), stage):
                pattern = step.settings.get("pattern") or {}
                if "Regex" in pattern:
                    place = step.place.child("pattern")
                    patterns.append((Setting(place, pattern["Regex"]), place.set_to({"String": "\0"})))
        return patterns

    @property
    def _generation_file(self) -> str:
        return hf.GENERATION_CONFIG if self._folder.has(hf.GENERATION_CONFIG) else hf.CONFIG


class TransformersSettings(FolderSettings):
    """The settings of a folder as transformers reads them, which goes by tokenizer_config.json."""

    def role_setting(self, expected: Declaration) -> tuple[Place, Any]:
        return Place(hf.TOKENIZER_CONFIG, (f"{expected.role}_token",)), expected.text

    def bos_eos_place(self, role: str) -> Place:
        return Place(hf.TOKENIZER_CONFIG, (f"add_{role}_token",))


class Exl2Settings(FolderSettings):
    """The settings of a folder as ExLlamaV2 reads them, which takes BOS and EOS from config.json."""

    def __init__(self, folder: hf.Folder, prefix: str) -> None:
        super().__init__(folder)
        self._prefix = prefix

    def setting(self, file: str, key: str) -> Setting:
        return replace(super().setting(file, key), place=Place(self._prefix + file, (key,)))

    def role_setting(self, expected: Declaration) -> tuple[Place, Any] | None:
        if expected.role == "pad":
            return None
        return self.setting(hf.CONFIG, f"{expected.role}_token_id").place, expected.id


class GgufSettings(Settings):
    """The settings in the metadata of a GGUF."""

    has_stop_list = False

    def __init__(self, header: GgufHeader) -> None:
        self._header = header

    def stop_settings(self) -> list[Setting]:
        return [self._header.setting(key) for key in gguf.STOP_KEYS]

    def generation_settings(self) -> dict[str, Setting]:
        return {"suppress_tokens": Setting(self._header.place(gguf.SUPPRESSED), self._header.array(gguf.SUPPRESSED))}

    def default_role(self, role: str) -> int | None:
        return gguf.CONVENTIONAL_IDS.get(self._header.kind, {}).get(role)

    def bos_eos_place(self, role: str) -> Place:
        return self._header.place(gguf.add_key(role))

    def bos_eos_remedies(
        self, role: str, expected: Ids, actual: Ids, vocabulary: Vocabulary
    ) -> list[tuple[Setting, Any]]:
        values: dict[str, Any] = {gguf.add_key(role): bool(expected)}
        if role == "eos":
            values[gguf.add_key("sep")] = bool(expected)
        if expected:
            values[gguf.ROLE_KEYS[role]] = expected[0]
            values[gguf.SEPARATOR] = expected[0]
        return [(self._header.setting(key), value) for key, value in values.items()]

    def flag_place(self, token: AddedToken, vocabulary: Vocabulary) -> Place:
        return self._header.place(gguf.TOKEN_TYPES, token.id)

    def flag_edits(self, tokens: list[AddedToken], flag: str, value: bool) -> list[Edit]:
        if flag != "special":
            return []
        token_type = int(TokenType.CONTROL if value else TokenType.USER_DEFINED)
        return [self._header.place(gguf.TOKEN_TYPES, token.id).set_to(token_type) for token in tokens]

    def template_setting(self, name: str) -> Setting:
        return self._header.setting(gguf.TEMPLATE if name == "default" else f"{gguf.TEMPLATE}.{name}")

    def infill_setting(self, role: str) -> Setting:
        older_key = self._header.setting(f"tokenizer.ggml.{role}_token_id")
        if older_key.stored is not None:
            return older_key  # llama.cpp reads it last, so it wins
        return self._header.setting(f"tokenizer.ggml.fim_{role[:3]}_token_id")
