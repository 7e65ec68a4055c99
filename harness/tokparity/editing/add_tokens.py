"""`tokparity add-tokens`: by renaming reserved slots, or by appending with new embedding rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokparity.core.errors import TokparityError
from tokparity.core.text import counted, listing, quote
from tokparity.editing import output
from tokparity.editing.changes import diff_lines
from tokparity.editing.vocabulary_edits import reserved_slots, stop_edits, token_edits
from tokparity.editing.weights import Resize, update_index, write_resized
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder
from tokparity.release.hf.matrices import INDEX, Weights, embedding_matrices
from tokparity.release.release import Release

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
    release: Release, request: Request, check: output.Checker, fetch_weights: Callable[[], None]
) -> tuple[list[str], bool]:
    """Returns what to tell the user, and whether there was anything to write."""
    folder, vocabulary = release.folder, release.vocabulary
    assert folder
    release.require_whole_model("add-tokens")
    output.require_usable_out(request.out, [folder.path])
    wanted = list(dict.fromkeys([*request.tokens, *request.stops]))
    present = {text: vocabulary.ids[text] for text in wanted if text in vocabulary.ids}
    said = [f"{quote(text)} is already token {token_id}, and is left alone" for text, token_id in present.items()]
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
    with output.output_folder(request.out, folder.path, {}, dry_run=request.dry_run) as target:
        if appends and not request.dry_run:
            fetch_weights()
        resize = _resize(release, folder, vocabulary.size, len(texts), request) if appends else None
        if resize and resize.new_rows != resize.rows:
            edits += [folder.size_place.set_to(resize.new_rows)] if folder.has(hf.CONFIG) else []
            said.append(f"the embeddings grow from {resize.rows:,} to {resize.new_rows:,} rows")
        elif resize:
            if (release.stated_rows or resize.used) < resize.used:
                edits.append(folder.size_place.set_to(resize.rows))
            said.append(f"the embeddings have spare rows, and stay at {resize.rows:,}")
        before = output.require_checked(check(folder.path, ()))
        if stale := _copy(folder, target, resize, request.dry_run):
            said.append(f"not copied, since they lack the new tokens: {listing(stale)}")
        said += output.not_copied(folder.path, release.weights)
        output.apply_to_folder(target, edits)
        output.require_no_worse(before, output.require_checked(check(target, ())))
    return [*said, *diff_lines((release, edits))], True


def _resize(release: Release, folder: Folder, size: int, count: int, request: Request) -> Resize:
    # Only a real run has fetched the weights of a hub model.
    matrices = release.known_matrices if request.dry_run else list(embedding_matrices(Weights(folder.path)).values())
    rows = matrices[0].rows if matrices else folder.model_setting("vocab_size")
    if rows is None or (not matrices and rows < size + count and not request.dry_run):
        problem = "the embeddings must grow, and there is no safetensors file here that holds them"
        raise TokparityError(f"{folder.path}: {problem}")
    needed = max(rows, size + count)
    new_rows = needed + -needed % request.multiple_of if matrices or rows < needed else rows
    return Resize(rows, new_rows, min(size, rows), size + count)


def _copy(folder: Folder, target: Path, resize: Resize | None, dry_run: bool) -> list[str]:
    """Returns the files that are left out because they could not be changed with the rest."""
    if dry_run:
        output.copy_folder(folder, target, leave_out=partial(output.is_beside_the_tokenizer, folder))
        return []
    grows = resize and resize.new_rows != resize.rows
    rewritten = [folder.path / name for name in Weights(folder.path).model_files()] if resize else []
    stale = (".gguf", *(_OTHER_WEIGHTS if grows else ()))
    left_out = output.copy_folder(folder, target, leave_out=lambda path: path in rewritten or path.suffix in stale)
    gains = [write_resized(path, target / path.name, resize) for path in rewritten if resize]
    if gains and (target / INDEX).is_file():
        update_index(target / INDEX, *map(sum, zip(*gains, strict=True)))
    return [name for name in left_out if folder.path / name not in rewritten]
