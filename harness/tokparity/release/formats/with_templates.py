"""A folder, staged for template engines that find no template by themselves."""

import json
from collections.abc import Callable
from pathlib import Path

from tokparity.core.errors import InapplicableError
from tokparity.release.formats.hf_folder import HfFolder
from tokparity.release.formats.in_folder import InFolder
from tokparity.release.formats.tokenizer_json import TokenizerJson


class _WithTemplates(InFolder):
    def stage(self, scratch: Callable[[], Path]) -> Path:
        """A JSON file, which `backends.jinja_text.StagedTemplates` reads."""
        templates = {one.name: [one.source, one.tokens] for one in reversed(self.own_templates())}
        staged = {"folder": str(self.folder.path), "templates": templates}
        (path := scratch() / "templates.json").write_text(json.dumps(staged))
        return path


class Templates(_WithTemplates, HfFolder):
    def require(self) -> None:
        if not self.own_templates():
            raise InapplicableError("the folder has no chat template")


class TokenizerAndTemplates(_WithTemplates, TokenizerJson):
    pass
