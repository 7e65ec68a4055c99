"""Sharing the cells out among xdist's workers, an entry at a time, since its GGUFs share results."""

from functools import cached_property

from xdist.scheduler import LoadScopeScheduling

from tokparity.plugin.declaring import model_of
from tokparity.plugin.options import plan_of


class ByModel(LoadScopeScheduling):  # type: ignore[misc]
    # xdist's own schedulers override this too. `--dist loadgroup` would change the test ids, and so break --lf.
    def _split_scope(self, nodeid: str) -> str:
        return self._entries.get(name, name) if (name := model_of(nodeid)) else nodeid

    @cached_property
    def _entries(self) -> dict[str, str]:
        return {row.name: row.entry.name for row in plan_of(self.config).rows}
