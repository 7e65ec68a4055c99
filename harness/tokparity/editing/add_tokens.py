"""`tokparity add-tokens`: by renaming reserved slots, or by appending with new embedding rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokparity.artifacts import folder as hf
from tokparity.artifacts.declarations import size_place
from tokparity.artifacts.embeddings import embedding_matrices, weight_files
from tokparity.artifacts.folder import Folder
from tokparity.artifacts.release import Release
from tokparity.editing.changes import diff_lines
from tokparity.editing.output import (
    Checker,
    apply_to_folder,
    copy_folder,
    is_beside_the_tokenizer,
    output_folder,
    require_checked,
    require_no_worse,
    require_usable_out,
)
from tokparity.editing.vocabulary_edits import reserved_slots, stop_edits, token_edits
from tokparity.editing.weights import INDEX, Resize, update_index, write_resized
from tokparity.errors import TokparityError
from tokparity.text import counted, listing, quote

_OTHER_WEIGHTS = (".bin", ".pt", ".pth", ".h5", ".msgpack", ".onnx", ".ot", ".tflite", ".safetensors")


@dataclass(frozen=True)
class Request:
    tokens: Sequence[str]
    stops: Sequence[str]
    method: str
    multiple_of: int
    out: Path
    dry_run: bool


def add_tokens(
    release: Release, request: Request, check: Checker, fetch_weights: Callable[[], None]
) -> tuple[list[str], bool]:
    """Returns what to tell the user, and whether there was anything to write."""
    folder, vocabulary = release.folder, release.vocabulary
    assert folder
    require_usable_out(request.out, [folder.path])
    wanted = list(dict.fromkeys([*request.tokens, *request.stops]))
    said = [
        f"{quote(text)} is already token {vocabulary.ids[text]}, and is left alone"
        for text in wanted
        if text in vocabulary.ids
    ]
    texts, slots = [text for text in wanted if text not in vocabulary.ids], reserved_slots(release, folder)
    supply = f"{counted(len(slots), 'unused reserved slot')} for {counted(len(texts), 'new token')}"
    if request.method == "reserved" and len(slots) < len(texts):
        raise TokparityError(f"the model has {supply}. Use --method resize.")
    appends = bool(texts) and (request.method == "resize" or len(slots) < len(texts))
    new = dict(zip(range(vocabulary.size, vocabulary.size + len(texts)) if appends else slots, texts, strict=False))
    said += [f"method: {'resize' if appends else 'reserved'} (the model has {supply})"] if texts else []
    said += [f"{quote(text)} becomes token {token_id}" for token_id, text in new.items()]
    edits = token_edits(release, folder, new)
    ids = vocabulary.ids | {text: token_id for token_id, text in new.items()}
    edits += stop_edits(folder, [ids[text] for text in request.stops]) if request.stops else []
    if not edits:
        return said, False
    with output_folder(request.out, dry_run=request.dry_run) as target:
        if appends and not request.dry_run:
            fetch_weights()
        resize = _resize(folder, vocabulary.size, len(texts), request) if appends else None
        if resize and resize.new_rows != resize.rows:
            edits += [size_place(folder).set_to(resize.new_rows)] if folder.has(hf.CONFIG) else []
            said.append(f"the embeddings grow from {resize.rows:,} to {resize.new_rows:,} rows")
        elif resize:
            said.append(f"the embeddings have spare rows, and stay at {resize.rows:,}")
        before = require_checked(check(folder.path, None))
        if stale := _copy(folder, target, resize, request.dry_run):
            said.append(f"not copied, since they lack the new tokens: {listing(stale)}")
        apply_to_folder(target, edits)
        require_no_worse(before, require_checked(check(target, None)))
    return [*said, *diff_lines(release, edits)], True


def _resize(folder: Folder, size: int, count: int, request: Request) -> Resize:
    matrices = embedding_matrices(folder.path)
    rows = matrices[0].rows if matrices else folder.setting("vocab_size")
    if rows is None or (not matrices and rows < size + count and not request.dry_run):
        raise TokparityError(
            f"{folder.path}: the embeddings must grow, and there is no safetensors file here that holds them"
        )
    needed = max(rows, size + count)
    return Resize(
        rows,
        needed + -needed % request.multiple_of if matrices or rows < needed else rows,
        min(size, rows),
        size + count,
    )


def _copy(folder: Folder, target: Path, resize: Resize | None, dry_run: bool) -> list[str]:
    """Returns the files that are left out because they could not be changed with the rest."""
    if dry_run:
        copy_folder(folder, target, leave_out=partial(is_beside_the_tokenizer, folder))
        return []
    grows = resize and resize.new_rows != resize.rows
    rewritten = weight_files(folder.path) if resize else []
    stale = (".gguf", *(_OTHER_WEIGHTS if grows else ()))
    left_out = copy_folder(folder, target, leave_out=lambda path: path in rewritten or path.suffix in stale)
    gains = [write_resized(path, target / path.name, resize) for path in rewritten if resize]
    if gains and (target / INDEX).is_file():
        update_index(target / INDEX, *map(sum, zip(*gains, strict=True)))
    return [name for name in left_out if folder.path / name not in rewritten]
