from pathlib import Path

import pytest

from running import write_models
from tokparity.analysis.model import Model
from tokparity.backends.backend import Workers
from tokparity.backends.registry import kinds
from tokparity.manifest import load_manifest
from tokparity.plan import Plan
from tokparity.storage import cache_dir


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Cells are cached, so that planted faults also try the cache's keys. Only the converter's files are the user's."""
    folder = tmp_path_factory.mktemp("cache")
    for name in ("llama.cpp", "converted"):
        (folder / name).symlink_to(cache_dir(name))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKPARITY_CACHE", str(folder))
        yield


@pytest.fixture(scope="module")
def workers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")  # for the misbehaving engine
        shared = Workers()
        yield shared
        shared.stop()


@pytest.fixture
def open_model(tmp_path, workers):
    """Writes a release and opens it in this process."""
    opened = []

    def open_one(release, **options):
        path = write_models(tmp_path, [release.write(tmp_path / f"model{len(opened)}")])
        plan = Plan(manifest=load_manifest(path, kinds=kinds()), **options)
        opened.append(Model(plan.rows[0], plan, workers))
        return opened[-1]

    yield open_one
    for model in opened:
        model.close()
