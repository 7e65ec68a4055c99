"""Looking keys up in a YAML or JSON config, in whatever case they were typed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tokparity.checks.consumers.common import bad_form
from tokparity.core.documents import Document, Key
from tokparity.core.faults import Fault
from tokparity.core.results import Place, Status


@dataclass(frozen=True)
class Node:
    """A value, which may be absent. Keys in the wrong case are read, and recorded in `slips`."""

    document: Document
    key: Key
    value: Any
    slips: list[Fault]

    @classmethod
    def root(cls, document: Document, slips: list[Fault]) -> Node:
        return cls(document, (), document.data, slips)

    def __getitem__(self, name: str) -> Node:
        mapping = self.value if isinstance(self.value, dict) else {}
        typed = name if name in mapping else next((other for other in mapping if other.lower() == name.lower()), name)
        node = Node(self.document, (*self.key, typed), mapping.get(typed), self.slips)
        if typed != name:
            problem = "the key is read only in lower case"
            self.slips.append(bad_form(node.place, "key-case", problem, f"write it as {name}", Status.WARN))
        return node

    def items(self) -> list[Node]:
        """The items of a list, or else this value alone."""
        if not isinstance(self.value, list):
            return [] if self.value is None else [self]
        return [Node(self.document, (*self.key, at), item, self.slips) for at, item in enumerate(self.value)]

    @property
    def is_true(self) -> bool:
        return str(self.value).lower() in ("true", "yes", "on", "1")

    @property
    def place(self) -> Place:
        return Place(str(self.document.path), self.key, line=self.document.line(self.key))
