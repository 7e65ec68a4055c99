import gc

import pytest

from mock_hub import Hub, serving
from running import ROOT, WORKERS, write_models
from tokparity.backends.memory import collect_rarely
from tokparity.backends.registry import kinds
from tokparity.config.manifest import load_manifest
from tokparity.config.plan import Plan
from tokparity.core.storage import cache_dir
from tokparity.facts.model import Model


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Cells are cached, so that planted faults also try the cache's keys. Only what is slow to make is the user's."""
    folder = tmp_path_factory.mktemp("cache")
    for name in ("llama.cpp", "converted", "hypothesis"):
        (folder / name).symlink_to(cache_dir(name))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKPARITY_CACHE", str(folder))
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")  # for the engines that the tests define
        collect_rarely()
        gc.freeze()  # what collection has imported need not be walked again
        patch.setenv("HF_MODULES_CACHE", str(folder / "modules"))
        patch.setenv("TOKENIZERS_PARALLELISM", "false")  # the tests already fill the cores
        yield
    WORKERS.stop()


@pytest.fixture
def hub(tmp_path):
    with serving(Hub(tmp_path)) as server:
        yield server


@pytest.fixture
def open_model(tmp_path):
    """Writes a release and opens it in this process."""
    opened = []

    def open_one(release, **options):
        path = write_models(tmp_path, [release.write(tmp_path / f"model{len(opened)}")])
        plan = Plan(manifest=load_manifest(path, kinds=kinds()), **options)
        opened.append(Model(plan.rows[0], plan, WORKERS))
        return opened[-1]

    yield open_one
    for model in opened:
        model.close()
