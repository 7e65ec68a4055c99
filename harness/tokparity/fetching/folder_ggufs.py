"""The GGUFs that lie in a model's folder."""

import functools
from collections.abc import Sequence
from pathlib import Path

from tokparity.errors import TokparityError
from tokparity.fetching.sources import first_part
from tokparity.release.gguf.header import read_header
from tokparity.storage import local_path


def ggufs_in(source: str, base: Path, *, but: Sequence[Path] = ()) -> tuple[str, ...]:
    """Those that are models, as paths from `base`. A split model goes by its first part."""
    folder = local_path(source, base)
    # A hidden file is none of the publisher's, like the ._NAME that macOS writes.
    paths = (path for path in folder.glob("[!.]*.[gG][gG][uU][fF]") if not path.is_dir())
    names = sorted({first_part(path.name) for path in paths})
    names = [name for name in names if (folder / name).resolve() not in map(Path.resolve, but)]
    return tuple(str(Path(source, name)) for name in names if _is_a_model(folder / name))


def _is_a_model(path: Path) -> bool:
    """A file that cannot be read counts as one, so that its row says what is wrong."""
    try:
        return _says_so(path, path.stat().st_ctime_ns)
    except (OSError, TokparityError):
        return True


@functools.cache
def _says_so(path: Path, _changed: int) -> bool:
    """A projector, an adapter or an importance matrix does not. A model that has lost its tokenizer does."""
    header = read_header(path)
    if header.metadata.get("general.type", "model") != "model" or header.metadata.get("split.no"):
        return False
    return bool(header.tokens) or (header.embedding_rows is not None and header.kind not in ("none", "no_vocab"))
