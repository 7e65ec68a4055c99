from pathlib import Path

import pytest

from running import write_models
from tokparity.analysis.model import Model
from tokparity.backends.backend import Workers
from tokparity.backends.registry import kinds
from tokparity.manifest import load_manifest
from tokparity.plan import Plan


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
