"""A GGUF together with its Modelfile, as Ollama is given them."""

import json
from pathlib import Path
from typing import Any

from tokparity.release.formats.gguf import GgufModel
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf import writing
from tokparity.release.modelfile import Modelfile
from tokparity.release.probe import Probe

_ARCHITECTURE = "general.architecture"


class GgufForOllama(GgufModel):
    """Beside each probe are `import.gguf`, with the keys by which Ollama picks a chat format, and `settings.json`."""

    def modelfile(self) -> Modelfile | None:
        found = self.release.modelfiles
        return next((one for one in found if one.is_for(self.header.name)), next(iter(found), None))

    def write_probe(self, probe: Probe, scratch: Path) -> Path:
        header, modelfile = self.header, self.modelfile()
        stand_in = writing.keeping(header, lambda key: key in (_ARCHITECTURE, gguf.TEMPLATE))
        (scratch / "import.gguf").write_bytes(writing.serialize(stand_in))
        settings = {
            "create": create_request(modelfile) if modelfile else {},
            "architecture": header.metadata.get(_ARCHITECTURE),
            "tokenizer": header.kind,
            "eot": header.token(header.metadata.get(gguf.STOP_KEYS[1])),
            "eos": [*header.setting(gguf.ROLE_KEYS["eos"]).ids, *header.array("tokenizer.ggml.eos_token_ids")],
            "markers": {text: marker.id for text, marker in self.vocabulary().added_tokens.items()},
            "special": [marker.id for marker in self.vocabulary().added_tokens.values() if marker.special],
        }
        (scratch / "settings.json").write_text(json.dumps(settings))
        return super().write_probe(probe, scratch)


def create_request(modelfile: Modelfile) -> dict[str, Any]:
    """What `ollama create` sends, less the weights, the licence and the parameters of sampling."""
    texts = filter(None, map(modelfile.last, ("TEMPLATE", "SYSTEM", "RENDERER", "PARSER")))
    request: dict[str, Any] = {one.name.lower(): one.value for one in texts}
    request["messages"] = [{"role": one.key, "content": one.value} for one in modelfile.all("MESSAGE")]
    request["parameters"] = {"stop": [one.value for one in modelfile.stops]} if modelfile.stops else {}
    return request
