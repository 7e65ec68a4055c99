"""The folder that ExLlamaV2 loads: that of `exl2:`, or else the release's own."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokparity.core.errors import InapplicableError
from tokparity.core.results import Place, Setting
from tokparity.release.formats.base import Rows
from tokparity.release.formats.in_folder import InFolder
from tokparity.release.hf import folder as hf
from tokparity.release.hf.added_tokens import added_token_names
from tokparity.release.probe import Probe
from tokparity.release.terms import Declaration, Template

EXL2 = "exl2/"  # before the name of a file in the `exl2:` folder


class Exl2Folder(InFolder):
    rank = 4
    probe_type = "float16"
    reads_text_config = False

    def find(self) -> str | None:
        return "" if self.release.exl2 else None

    @property
    def folder(self) -> hf.Folder:
        return self.release.exl2 or super().folder

    def setting(self, file: str, key: str) -> Setting:
        setting = super().setting(file, key)
        return replace(setting, place=self._own(setting.place))

    def templates(self) -> list[Template]:
        found = self.own_templates() if self.release.folder else []
        return [replace(item, place=self._own(item.place), has_own_reader=True) for item in found]

    def rows(self) -> Iterator[Rows]:
        if (stated := self.folder.model_setting("vocab_size")) is not None:
            yield Rows(self.setting(hf.CONFIG, "vocab_size").place, stated)

    def added_token_names(self) -> list[str]:
        return added_token_names(self.folder)

    def require(self) -> None:
        if self.release.exl2_error:
            raise self.release.exl2_error
        self.folder.require_safe()
        if not self.release.exl2 and not self.folder.has(hf.TOKENIZER):
            raise InapplicableError("the folder has no tokenizer.json")
        if not self.release.exl2 and (self.release.architecture != "decoder" or not self.folder.has(hf.CONFIG)):
            raise InapplicableError("ExLlamaV2 needs the config.json of a decoder")

    def write_probe(self, probe: Probe, scratch: Path) -> Path:
        return super().write_probe(replace(probe, head_size=64), scratch)  # as ExLlamaV2's kernels need

    def role_setting(self, meant: Declaration) -> tuple[Place, Any] | None:
        return None if meant.role == "pad" else (self.setting(hf.CONFIG, f"{meant.role}_token_id").place, meant.id)

    def _own(self, place: Place) -> Place:
        return replace(place, file=EXL2 + place.file) if self.release.exl2 else place
