"""tokenizer.json and the chat template through the packages that transformers.js runs in a browser."""

from __future__ import annotations

from pathlib import Path

from tokparity.backends.jinja_text import MAX_OUTPUT, StagedTemplates
from tokparity.backends.kind import TOKENIZES, Capability, Kind
from tokparity.backends.node import Node, Script
from tokparity.backends.protocol import CLOCK, Chat, Engine, Ids, Source

_NODE = Node(str(Path(__file__).with_suffix(".cjs")))
KIND = Kind(
    name="huggingface-js",
    title="huggingface.js",
    target=f"{__name__}:HuggingFaceJs",
    reads="tokenizer-and-templates",
    can=TOKENIZES | Capability.CHAT | Capability.RENDER,
    runtime=_NODE,
    distribution="@huggingface/jinja and @huggingface/tokenizers",
    install="npm install @huggingface/jinja @huggingface/tokenizers, and put that node_modules in NODE_PATH",
    limits="runs only when named",
    description="The JavaScript tokenizer and Jinja that run in browsers.",
    order=160,
)


class HuggingFaceJs(Engine):
    def __init__(self, source: Source) -> None:
        self.templates, self.script = StagedTemplates(source["path"]), Script(_NODE)
        self.script.call("open", self.templates.folder, CLOCK.isoformat())

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return list(map(tuple, self.script.call("encode", texts, wrap)))

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return list(self.script.call("decode", sequences, skip_special))

    def render(self, chat: Chat) -> str:
        return str(self.script.call("render", *self.templates.for_chat(chat), MAX_OUTPUT))

    def close(self) -> None:
        self.script.close()
