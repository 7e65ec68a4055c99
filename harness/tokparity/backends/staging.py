"""Preparing the files of a release for an engine. There is a class for each value that `Kind.reads` can have."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tokparity.backends import weight_files
from tokparity.backends.probe import Probe
from tokparity.backends.weight_files import WeightFiles
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import BrokenFileError
from tokparity.release.formats import (
    Exl2Folder,
    FolderFormat,
    Format,
    Gguf,
    SentencePieceModel,
    TokenizerJson,
)
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf import writing
from tokparity.release.gguf.header import TokenType
from tokparity.release.gguf.rebuild import rebuilt_tokenizer
from tokparity.release.hf import folder as hf
from tokparity.release.modelfile import Modelfile
from tokparity.release.native_formats import RankFile, Tekken, VersionedModel
from tokparity.release.release import Release

F = TypeVar("F", bound=Format)
Scratch = Callable[[], Path]  # makes a new, empty folder


class Staging:
    """What one kind of engine is given of a release. This base class gives nothing, for an engine with its own copy.

    Making one raises if the release has nothing that the engine could load.
    """

    converted = False  # the engine reads a converted file, and not the publisher's own

    def __init__(self, release: Release) -> None:
        self.release = release
        self.format = self.find_format()

    def find_format(self) -> Format:
        """Return the format that the engine reads. Raises InapplicableError if the release lacks it."""
        return Format()

    def stage(self, scratch: Scratch) -> Path:
        """Return the file or folder that the engine is given, writing it first if need be."""
        return scratch()

    def write_probe(self, probe: Probe, folder: Path) -> Path:
        """Write the probe into an empty folder in the format that the engine loads, and return its path."""
        raise NotImplementedError

    def weight_files(self) -> WeightFiles:
        """List the real weights in the engine's format. Raises UnavailableError if the release has none."""
        return weight_files.in_gguf(self.release) if self.converted else weight_files.in_folder(self.release)

    def modelfile(self) -> Modelfile | None:
        """Return the Modelfile that the engine is given as well."""
        return None

    def release_ids(self) -> list[int] | None:
        """Return the release's id for each id of the staged file, if the two number their tokens differently."""
        return None


class StagedFolder(Staging):
    """The folder as it is. Subclasses give the engine one file of it."""

    format: FolderFormat

    def find_format(self) -> FolderFormat:
        self.release.require_folder().require_safe()
        return self._find_in_folder()

    def stage(self, scratch: Scratch) -> Path:
        return self.format.folder.path / (self.format.file or "")

    def write_probe(self, probe: Probe, folder: Path) -> Path:
        probe.write_folder(self.format.folder, folder, dtype="float32", reads_text_config=True)
        return folder

    def release_ids(self) -> list[int] | None:
        # Some releases, such as XLM-R, shift every ordinary piece of their SentencePiece model by the same amount.
        if not isinstance(self.format, SentencePieceModel) or self.format.proto is None:
            return None
        pieces = self.format.proto.pieces
        ids = [self.release.vocabulary.ids.get(piece.piece, -1) for piece in pieces]
        shifts = {ids[piece_id] - piece_id for piece_id, piece in enumerate(pieces) if piece.type == TokenType.NORMAL}
        return ids if len(shifts) == 1 and shifts != {0} and -1 not in ids else None

    def _find_in_folder(self) -> FolderFormat:
        return self.release.whole_folder()


class StagedTokenizerJson(StagedFolder):
    def _find_in_folder(self) -> FolderFormat:
        return _required(self.release, TokenizerJson, "tokenizer.json")


class StagedSentencePiece(StagedFolder):
    """The SentencePiece model. Mistral's is taken as a plain one where the release has no other."""

    def _find_in_folder(self) -> FolderFormat:
        folder = self.release.require_folder()
        if not folder.sentencepiece_file:
            raise InapplicableError("the folder has no SentencePiece model")
        return SentencePieceModel(folder, folder.sentencepiece_file)


class StagedMistralFile(StagedFolder):
    """Whichever of Mistral's two files the release has."""

    def _find_in_folder(self) -> FolderFormat:
        tekken = self.release.format_of(Tekken)
        if not tekken:
            return _required(self.release, VersionedModel, "tekken.json or versioned tokenizer.model")
        if fault := tekken.truncation():
            raise BrokenFileError(fault)
        return tekken


class StagedRanks(StagedFolder):
    """A JSON file with the path of the rank file, its split pattern and its special tokens."""

    format: RankFile

    def stage(self, scratch: Scratch) -> Path:
        encoding = {
            "ranks": str(super().stage(scratch)),
            "pattern": self.format.pattern().text,
            "special_tokens": {token.text: token.id for token in self.format.added_tokens},
            "skipped": [token.id for token in self.format.added_tokens if token.special],
        }
        return _write_json(scratch() / "encoding.json", encoding)

    def _find_in_folder(self) -> FolderFormat:
        rank_file = _required(self.release, RankFile, "tiktoken file")
        if not rank_file.folder.ranks:
            raise rank_file.folder.problems[0]
        rank_file.require_complete()
        return rank_file


class StagedTemplateFile(StagedFolder):
    """A JSON file with the folder's path and its chat templates, for an engine that finds no template by itself."""

    def find_format(self) -> FolderFormat:
        whole_folder = self.release.whole_folder()
        if not self.release.templates_in(whole_folder):
            raise InapplicableError("the folder has no chat template")
        return whole_folder

    def stage(self, scratch: Scratch) -> Path:
        return _stage_templates(self.release, scratch)


class StagedTokenizerAndTemplates(StagedTokenizerJson):
    """The same JSON file, for an engine that also needs tokenizer.json."""

    def stage(self, scratch: Scratch) -> Path:
        return _stage_templates(self.release, scratch)


class StagedExl2(StagedFolder):
    """The folder that `exl2:` names, or else the release's main folder."""

    def find_format(self) -> FolderFormat:
        release = self.release
        if release.exl2_error:
            raise release.exl2_error
        if separate := release.format_of(Exl2Folder):
            separate.folder.require_safe()
            return separate
        folder = release.require_folder()
        folder.require_safe()
        if not folder.has(hf.TOKENIZER):
            raise InapplicableError("the folder has no tokenizer.json")
        if release.architecture != "decoder" or not folder.has(hf.CONFIG):
            raise InapplicableError("ExLlamaV2 needs the config.json of a decoder")
        return Exl2Folder(folder, is_separate=False)

    def write_probe(self, probe: Probe, folder: Path) -> Path:
        probe = replace(probe, head_size=64)  # as ExLlamaV2's kernels need
        probe.write_folder(self.format.folder, folder, dtype="float16", reads_text_config=False)
        return folder


class StagedGguf(Staging):
    """A GGUF without tensors. It is made from the header, as all of the GGUFs here are, so no weights are needed."""

    converted = True
    format: Gguf

    def find_format(self) -> Gguf:
        self.release.require_gguf()
        return _required(self.release, Gguf, "GGUF")

    def stage(self, scratch: Scratch) -> Path:
        # With the split keys, llama.cpp would look for the other parts.
        header = writing.with_only_keys(self.format.header, lambda key: not key.startswith("split."))
        path = scratch() / "header.gguf"
        path.write_bytes(writing.serialize(header))
        return path

    def write_probe(self, probe: Probe, folder: Path) -> Path:
        path = folder / "probe.gguf"
        probe.write_gguf(self.format.header, path)
        return path


class StagedRebuiltGguf(StagedGguf):
    """The GGUF's tokenizer, as a tokenizer.json."""

    def stage(self, scratch: Scratch) -> Path:
        return _write_json(scratch() / "rebuilt.json", rebuilt_tokenizer(self.format.header))


class StagedGgufModel(StagedGguf):
    """A GGUF with tiny weights, for engines that load no tokenizer without a model."""

    def stage(self, scratch: Scratch) -> Path:
        rows = max(1, len(self.format.header.tokens))
        return self.write_probe(Probe(scripts=(), filler=0, rows=rows), scratch())


class StagedGgufWithModelfile(StagedGgufModel):
    """A GGUF with tiny weights and its Modelfile, as Ollama is given them.

    Beside each probe are `import.gguf`, with the keys by which Ollama picks a chat format, and `settings.json`.
    """

    def modelfile(self) -> Modelfile | None:
        modelfiles = self.release.modelfiles
        for modelfile in modelfiles:
            if modelfile.is_for(self.format.header.name):
                return modelfile
        return modelfiles[0] if modelfiles else None

    def write_probe(self, probe: Probe, folder: Path) -> Path:
        header = self.format.header
        for_import = writing.with_only_keys(header, lambda key: key in (gguf.ARCHITECTURE, gguf.TEMPLATE))
        (folder / "import.gguf").write_bytes(writing.serialize(for_import))
        modelfile = self.modelfile()
        added_tokens = self.format.vocabulary.added_tokens.values()
        settings = {
            "create": create_request(modelfile) if modelfile else {},
            "architecture": header.metadata.get(gguf.ARCHITECTURE),
            "tokenizer": header.kind,
            "chat_template": str(header.metadata.get(gguf.TEMPLATE, "")),
            "eot": header.token(header.metadata.get(gguf.STOP_KEYS[1])),
            "eos": [*header.setting(gguf.ROLE_KEYS["eos"]).ids, *header.array("tokenizer.ggml.eos_token_ids")],
            "added_tokens": {token.text: token.id for token in added_tokens},
            "special": [token.id for token in added_tokens if token.special],
        }
        _write_json(folder / "settings.json", settings)
        return super().write_probe(probe, folder)


# By the value of `Kind.reads`. Other packages use these names, so they never change.
READABLE: dict[str, type[Staging]] = {
    "mistral": StagedMistralFile,
    "ranks": StagedRanks,
    "folder": StagedFolder,
    "tokenizer.json": StagedTokenizerJson,
    "sentencepiece": StagedSentencePiece,
    "exl2": StagedExl2,
    "gguf": StagedGguf,
    "gguf-rebuilt": StagedRebuiltGguf,
    "gguf-model": StagedGgufModel,
    "gguf-modelfile": StagedGgufWithModelfile,
    "no-files": Staging,
    "templates": StagedTemplateFile,
    "tokenizer-and-templates": StagedTokenizerAndTemplates,
}


def create_request(modelfile: Modelfile) -> dict[str, Any]:
    """Build what `ollama create` sends, less the weights, the licence and the parameters of sampling."""
    request: dict[str, Any] = {}
    for name in ("TEMPLATE", "SYSTEM", "RENDERER", "PARSER"):
        if instruction := modelfile.last(name):
            request[name.lower()] = instruction.value
    request["messages"] = [{"role": message.key, "content": message.value} for message in modelfile.all("MESSAGE")]
    request["parameters"] = {"stop": [stop.value for stop in modelfile.stops]} if modelfile.stops else {}
    return request


def _required(release: Release, kind: type[F], description: str) -> F:
    files = release.format_of(kind)
    if not files:
        raise InapplicableError(f"the folder has no {description}")
    return files


def _stage_templates(release: Release, scratch: Scratch) -> Path:
    whole_folder = release.whole_folder()
    # Of several copies with one name, the first counts.
    copies = reversed(release.templates_in(whole_folder))
    templates = {template.name: [template.source, template.tokens] for template in copies}
    return _write_json(scratch() / "templates.json", {"folder": str(whole_folder.folder.path), "templates": templates})


def _write_json(path: Path, content: object) -> Path:
    path.write_text(json.dumps(content))
    return path
