"""Sharing the cells out among xdist's workers, a model at a time."""

from xdist.scheduler import LoadScopeScheduling

from tokparity.plugin.declaring import model_of


class ByModel(LoadScopeScheduling):  # type: ignore[misc]
    # xdist's own schedulers override this too. `--dist loadgroup` would change the test ids, and so break --lf.
    def _split_scope(self, nodeid: str) -> str:
        return model_of(nodeid) or nodeid
