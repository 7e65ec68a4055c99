"""A GGUF. Engines are given files that are made from its header, so no weights are ever needed."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokparity.core.errors import InapplicableError
from tokparity.core.faults import BlockedError, Fault
from tokparity.core.results import Edit, Place, Setting
from tokparity.release.formats.base import Architecture, Format, Ids, Rows
from tokparity.release.gguf import defects, source, storage, writing
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader, TensorInfo
from tokparity.release.probe import Probe
from tokparity.release.rebuild.tokenizer import CONVENTIONAL_IDS, rebuilt_tokenizer
from tokparity.release.terms import AddedToken, Declaration, Template, Vocabulary
from tokparity.release.uses import Pooling

if TYPE_CHECKING:
    from tokparity.release.release import Release

_GGML_TYPES, _Q8_0 = {"float32": 0, "float16": 1}, 8
_POOLING_TYPES = {"none": 0, "mean": 1, "cls": 2, "lasttoken": 3, "rank": 4}


class Gguf(Format):
    title = "GGUF"
    rank = 3
    readers = ("gguf-native", "gguf")  # the second is enough for the checks that need ids but compare nothing
    converted = True
    has_stop_list = False

    @property
    def header(self) -> GgufHeader:
        if not self.release.gguf:
            raise self.release.gguf_error or InapplicableError("no GGUF was given")
        return self.release.gguf

    def find(self) -> str | None:
        return self.header.name if self.release.gguf else None

    def vocabulary(self) -> Vocabulary:
        return self.header.vocabulary()

    def declarations(self) -> list[Declaration]:
        return self.header.declarations()

    def templates(self) -> list[Template]:
        return self.header.templates()

    def architecture(self) -> Architecture:
        metadata = self.header.metadata
        name = metadata.get("general.architecture")
        if f"{name}.decoder_start_token_id" in metadata:
            return "encoder-decoder"
        embeds = metadata.get(f"{name}.attention.causal") is False or f"{name}.pooling_type" in metadata
        return "encoder" if embeds or self.header.kind in ("bert", "t5") else "decoder"

    def rows(self) -> Iterator[Rows]:
        if (rows := self.header.embedding_rows) == len(self.header.tokens):
            yield Rows(self.header.place(gguf.EMBEDDINGS), rows, is_tensor=True)

    def stop_sets(self) -> dict[str, tuple[Place, set[int]]]:
        settings = self.stop_settings()
        return {"gguf": (settings[0].place, {token_id for item in settings for token_id in item.ids})}

    def added_token_names(self) -> list[str]:
        return list(self.vocabulary().added_tokens)

    def ranking(self) -> list[Any]:
        return self.header.array(gguf.MERGES) or self.header.array(gguf.SCORES)

    def default_role(self, role: str) -> int | None:
        return CONVENTIONAL_IDS.get(self.header.kind, {}).get(role)

    def pooling(self) -> Pooling | None:
        setting = self.header.setting(f"{self.header.metadata.get('general.architecture')}.pooling_type")
        mode = next((mode for mode, value in _POOLING_TYPES.items() if value == setting.stored), "unknown")
        return None if setting.stored is None else Pooling({mode: setting})

    def require_sound(self) -> None:
        if defect := next(defects.unsound(self.release, self.header), None):
            raise BlockedError(defect)

    def defects(self) -> list[Fault]:
        release, header = self.release, self.header
        return [*defects.unsound(release, header), *defects.implausible(release, header), *storage.file_faults(header)]

    def row_faults(self) -> Iterator[Fault]:
        if (rows := self.header.embedding_rows) not in (None, count := len(self.header.tokens)):
            yield defects.ROWS_DIFFER.at(self.header.place(gguf.TOKENS), count=count, rows=rows)

    def copy_faults(self) -> Iterator[Fault]:
        return defects.copy_faults(self.release, self.header)

    def latent_copy_faults(self) -> list[Fault]:
        codes = [defects.MERGES_DIFFER.name, *[defects.SCORES_DIFFER.name] * source.has_exact_scores(self.release)]
        return [finding for finding in self.copy_faults() if finding.code in codes]

    def differing_ids(self) -> list[int]:
        return source.differing_ids(self.release)

    def respelled(self, original: Release) -> dict[int, str]:
        spelled = source.source_value(replace(original, gguf=self.header), gguf.TOKENS)
        return {token_id: spelled[token_id] for token_id in original.vocabulary.tokens}

    def wrong_role(self, role: str, meant: int | None = None) -> Fault:
        return defects.wrong_role(self.release, self.header, role, meant)

    def untyped_added_token(self, text: str) -> Fault:
        place = self.header.place(gguf.TOKEN_TYPES, token_id := self.release.vocabulary.ids[text])
        stored, meant = self.header.token_type(token_id), int(gguf.TokenType.CONTROL)
        finding = defects.MARKER_UNTYPED.at(place, text=text, stored=stored, to=meant)
        return finding if gguf.TOKEN_TYPES in self.header.metadata else finding.but(edits=())

    def template_setting(self, name: str) -> Setting:
        return self.header.setting(gguf.TEMPLATE if name == "default" else f"{gguf.TEMPLATE}.{name}")

    def infill_setting(self, role: str) -> Setting:
        old = self.header.setting(f"tokenizer.ggml.{role}_token_id")  # llama.cpp reads it last, so it wins
        return self.header.setting(f"tokenizer.ggml.fim_{role[:3]}_token_id") if old.stored is None else old

    def pooling_value(self, modes: list[str]) -> int | None:
        return _POOLING_TYPES.get(modes[0]) if len(modes) == 1 else None

    def require(self) -> None:
        _ = self.header

    def stage(self, scratch: Callable[[], Path]) -> Path:
        (path := scratch() / "header.gguf").write_bytes(writing.serialize(writing.without_tensors(self.header)))
        return path

    def write_probe(self, probe: Probe, scratch: Path) -> Path:
        # general.name can change how llama.cpp tokenizes.
        header = writing.keeping(self.header, lambda key: key.startswith("tokenizer.") or key == "general.name")
        architecture = {f"llama.{name}": value for _, name, value in probe.hyperparameters()}
        keys = {"general.architecture": "llama", **architecture}
        infos, data = [], bytearray()
        for _, name, array in probe.tensors("float32", interleaved=True):
            # The output head takes nearly all of a token's time, and a third as much of it in Q8_0.
            kind, stored = (
                (_Q8_0, writing.as_q8_0(array)) if name == "output" else (_GGML_TYPES[array.dtype.name], array)
            )
            infos.append(TensorInfo(f"{name}.weight", array.shape[::-1], kind, len(data)))
            data += stored.tobytes() + bytes(-stored.nbytes % writing.ALIGNMENT)
        header = replace(writing.with_metadata(header, keys), tensors=tuple(infos))
        (path := scratch / "probe.gguf").write_bytes(writing.serialize(header) + data)
        return path

    def stop_settings(self) -> list[Setting]:
        return list(map(self.header.setting, gguf.STOP_KEYS))

    def generation_settings(self) -> dict[str, Setting]:
        return {"suppress_tokens": Setting(self.header.place(gguf.SUPPRESSED), self.header.array(gguf.SUPPRESSED))}

    def bos_eos_place(self, role: str) -> Place:
        return self.header.place(gguf.add_key(role))

    def bos_eos_remedies(self, role: str, meant: Ids, actual: Ids) -> list[tuple[Setting, Any]]:
        changes: dict[str, Any] = {gguf.add_key(name): bool(meant) for name in (role, *["sep"] * (role == "eos"))}
        changes |= dict.fromkeys((gguf.ROLE_KEYS[role], gguf.SEPARATOR), meant[0]) if meant else {}
        return [(self.header.setting(key), value) for key, value in changes.items()]

    def flag_edits(self, markers: list[AddedToken], flag: str, value: bool) -> list[Edit]:
        kind = int(gguf.TokenType.CONTROL if value else gguf.TokenType.USER_DEFINED)
        return [self.flag_place(marker).set_to(kind) for marker in markers if flag == "special"]

    def flag_place(self, marker: AddedToken) -> Place:
        return self.header.place(gguf.TOKEN_TYPES, marker.id)

    def tokenizer_fields(self) -> dict[Place, dict[str, Any]]:
        items = self.header.metadata.items()
        return {self.header.place(): {key: value for key, value in items if key.startswith("tokenizer.ggml.")}}


class RebuiltGguf(Gguf):
    """Its tokenizer, as a tokenizer.json."""

    def stage(self, scratch: Callable[[], Path]) -> Path:
        (path := scratch() / "rebuilt.json").write_text(json.dumps(rebuilt_tokenizer(self.header)))
        return path


class GgufModel(Gguf):
    """With tiny weights, for engines that load no tokenizer without a model."""

    def stage(self, scratch: Callable[[], Path]) -> Path:
        return self.write_probe(Probe((), 0, max(1, len(self.header.tokens))), scratch())
