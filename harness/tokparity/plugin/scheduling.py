"""Sharing the cells out among xdist's workers, a model at a time."""

from __future__ import annotations

from typing import Any

from xdist.scheduler import LoadScopeScheduling

from tokparity.plugin.checks import model_of


class _Collection(list[str]):
    """xdist looks every test up with `index`, which for a thousand models' cells would take minutes."""

    def __init__(self, ids: list[str]) -> None:
        super().__init__(ids)
        self._positions = {node_id: position for position, node_id in enumerate(ids)}

    def index(self, value: str, *_: Any) -> int:
        return self._positions[value]


class ByModel(LoadScopeScheduling):  # type: ignore[misc]
    def add_node_collection(self, node: Any, *arguments: Any, **options: Any) -> None:
        super().add_node_collection(node, *arguments, **options)
        if node in self.registered_collections:
            self.registered_collections[node] = _Collection(self.registered_collections[node])

    def mark_test_complete(self, node: Any, *arguments: Any, **options: Any) -> None:
        super().mark_test_complete(node, *arguments, **options)
        # xdist counts through all the work that a node ever had, after each test.
        work = self.assigned_work[node]
        for scope in [scope for scope, tests in work.items() if all(tests.values())]:
            del work[scope]

    def _split_scope(self, nodeid: str) -> str:
        return model_of(nodeid) or nodeid
