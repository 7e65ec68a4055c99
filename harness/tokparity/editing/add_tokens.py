"""`tokparity add-tokens`: adding special tokens, by renaming reserved slots or by appending embedding rows."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokparity.core.errors import TokparityError
from tokparity.core.results import Edit, Place, as_ids
from tokparity.core.text import counted, listing, quote
from tokparity.editing import output
from tokparity.editing.weights import Resize, update_index, write_resized
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.hf.folder import Folder
from tokparity.release.hf.matrices import INDEX, Weights, embedding_matrices
from tokparity.release.release import Release
from tokparity.release.terms import FLAGS, RESERVED

_OTHER_WEIGHTS = (".bin", ".pt", ".pth", ".h5", ".msgpack", ".onnx", ".ot", ".tflite", ".safetensors")
_SPECIAL_TOKEN_LISTS = ("additional_special_tokens", "extra_special_tokens")
_FILES_THAT_NAME_TOKENS = (hf.TOKENIZER_CONFIG, hf.SPECIAL_TOKENS_MAP, hf.CONFIG, hf.GENERATION_CONFIG)


@dataclass(frozen=True)
class TokenRequest:
    """The options of `tokparity add-tokens`."""

    tokens: Sequence[str]
    stops: Sequence[str]
    method: str
    multiple_of: int
    out: Path
    dry_run: bool


def add_tokens(
    release: Release, request: TokenRequest, check: output.Checker, fetch_weights: Callable[[], None]
) -> tuple[list[str], bool]:
    """Write and check a copy with the new tokens. Return the lines to print, and whether anything had to change."""
    folder, vocabulary = release.folder, release.vocabulary
    assert folder
    release.require_whole_model("add-tokens")
    output.require_usable_out(request.out, [folder.path])
    messages: list[str] = []
    new, appends = _assign_ids(release, folder, request, messages)
    edits = _token_edits(release, folder, new)
    if request.stops:
        ids = vocabulary.ids | {text: token_id for token_id, text in new.items()}
        edits += _stop_edits(folder, [ids[text] for text in request.stops])
    if not edits:
        return messages, False
    with output.output_folder(request.out, folder.path, {}, dry_run=request.dry_run) as target:
        resize = None
        if appends:
            if not request.dry_run:
                fetch_weights()
            resize = _plan_resize(release, folder, len(new), request)
            if resize.grows:
                if folder.has(hf.CONFIG):
                    edits.append(folder.size_place.set_to(resize.new_rows))
                messages.append(f"the embeddings grow from {resize.rows:,} to {resize.new_rows:,} rows")
            else:
                if release.stated_rows and release.stated_rows < resize.used:
                    edits.append(folder.size_place.set_to(resize.rows))
                messages.append(f"the embeddings have spare rows, and stay at {resize.rows:,}")
        before = output.require_checked(check(folder.path, ()))
        stale = _copy_with_resized_weights(folder, target, resize, request.dry_run)
        if stale:
            messages.append(f"not copied, since they lack the new tokens: {listing(stale)}")
        messages += output.not_copied(folder.path, release.weights)
        output.apply_to_folder(target, edits)
        output.require_no_worse(before, output.require_checked(check(target, ())))
    return [*messages, *output.diff_lines((release, edits))], True


def _assign_ids(
    release: Release, folder: Folder, request: TokenRequest, messages: list[str]
) -> tuple[dict[int, str], bool]:
    """Return the new tokens by id, and whether they are appended. Add an account of the choice to `messages`."""
    vocabulary = release.vocabulary
    texts = []
    for text in dict.fromkeys([*request.tokens, *request.stops]):
        if text in vocabulary.ids:
            messages.append(f"{quote(text)} is already token {vocabulary.ids[text]}, and is left alone")
        else:
            texts.append(text)
    slots = _unused_reserved_slots(release, folder)
    if not texts:
        return {}, False
    supply = f"{counted(len(slots), 'unused reserved slot')} for {counted(len(texts), 'new token')}"
    if request.method == "reserved" and len(slots) < len(texts):
        raise TokparityError(f"the model has {supply}. Use --method resize.")
    appends = request.method == "resize" or len(slots) < len(texts)
    new = dict(enumerate(texts, start=vocabulary.size)) if appends else dict(zip(slots, texts, strict=False))
    messages.append(f"method: {'resize' if appends else 'reserved'} (the model has {supply})")
    messages += [f"{quote(text)} becomes token {token_id}" for token_id, text in new.items()]
    return new, appends


def _plan_resize(release: Release, folder: Folder, count: int, request: TokenRequest) -> Resize:
    """Work out how many rows the embeddings need for `count` more tokens."""
    size = release.vocabulary.size
    used = size + count
    # Only a real run has fetched the weights of a hub model.
    matrices = release.known_matrices if request.dry_run else list(embedding_matrices(Weights(folder.path)).values())
    rows = matrices[0].rows if matrices else folder.model_setting("vocab_size")
    if rows is None or (not matrices and rows < used and not request.dry_run):
        problem = "the embeddings must grow, and there is no safetensors file here that holds them"
        raise TokparityError(f"{folder.path}: {problem}")
    new_rows = rows
    if matrices or rows < used:
        new_rows = math.ceil(max(rows, used) / request.multiple_of) * request.multiple_of
    return Resize(rows, new_rows, trained=min(size, rows), used=used)


def _copy_with_resized_weights(folder: Folder, target: Path, resize: Resize | None, dry_run: bool) -> list[str]:
    """Copy the model, and return the files that are left out because they could not be given the new tokens."""
    if dry_run:
        output.copy_folder(folder, target, leave_out=partial(output.is_unused_by_tokenizer, folder))
        return []
    rewritten = [folder.path / name for name in Weights(folder.path).model_files()] if resize else []
    stale = (".gguf", *_OTHER_WEIGHTS) if resize and resize.grows else (".gguf",)
    left_out = output.copy_folder(folder, target, leave_out=lambda path: path in rewritten or path.suffix in stale)
    if resize and rewritten:
        gains = [write_resized(path, target / path.name, resize) for path in rewritten]
        if (target / INDEX).is_file():
            gained_bytes, gained_parameters = zip(*gains, strict=True)
            update_index(target / INDEX, sum(gained_bytes), sum(gained_parameters))
    return [name for name in left_out if folder.path / name not in rewritten]


def _unused_reserved_slots(release: Release, folder: Folder) -> list[int]:
    """Return the ids of the reserved tokens that no template, config, post-processor or merge uses."""

    def only_lists_tokens(key: str, value: object) -> bool:
        return key == "added_tokens_decoder" or (key in _SPECIAL_TOKEN_LISTS and isinstance(value, list))

    settings = [
        {key: value for key, value in folder.json(name).items() if not only_lists_tokens(key, value)}
        for name in _FILES_THAT_NAME_TOKENS
    ]
    tokenizer = folder.json(hf.TOKENIZER)
    templates = [template.source for template in release.templates]
    used_text = json.dumps([settings, tokenizer.get("post_processor"), templates], ensure_ascii=False)
    used_ids = set(_ids_in(settings))
    merged = {merge.replace(" ", "", 1) for merge in pipeline.merges(tokenizer)}
    return sorted(
        token_id
        for token_id, token in release.vocabulary.tokens.items()
        if RESERVED.fullmatch(token) and token not in used_text and token_id not in used_ids and token not in merged
    )


def _token_edits(release: Release, folder: Folder, new: dict[int, str]) -> list[Edit]:
    """Put the new tokens into every tokenizer file. An id that is in use is renamed, and any other is appended."""
    old = {token_id: release.vocabulary.tokens[token_id] for token_id in new if token_id in release.vocabulary.tokens}
    flags = {**dict.fromkeys(FLAGS, False), "special": True}
    records = {token_id: {"content": text, **flags} for token_id, text in new.items()}
    edits = list(_rename_edits(folder, old, new))
    tokenizer = folder.json(hf.TOKENIZER)
    if tokenizer:
        listed = [record["id"] for record in tokenizer.get("added_tokens", [])]
        for token_id, record in records.items():
            if token_id not in listed:
                listed.append(token_id)
            place = Place(hf.TOKENIZER, ("added_tokens", listed.index(token_id)))
            edits.append(place.set_to({"id": token_id, **record}))
    # Adding this key to a file without it would make transformers ignore the other lists.
    if "added_tokens_decoder" in folder.json(hf.TOKENIZER_CONFIG) or not (tokenizer or folder.has(hf.ADDED_TOKENS)):
        decoder = Place(hf.TOKENIZER_CONFIG, ("added_tokens_decoder",))
        edits += [decoder.child(str(token_id)).set_to(record) for token_id, record in records.items()]
    if folder.has(hf.ADDED_TOKENS):
        for token_id, text in new.items():
            if token_id not in old:
                edits.append(Place(hf.ADDED_TOKENS, (text,)).set_to(token_id))
    return edits


def _stop_edits(folder: Folder, stops: list[int]) -> Iterator[Edit]:
    """Add these ids to every eos_token_id. If there is no config file, they go in generation_config.json."""
    files = filter(folder.has, (hf.GENERATION_CONFIG, hf.CONFIG))
    sections = [(Place(name), folder.json(name)) for name in files]
    text_config = folder.json(hf.CONFIG).get("text_config") or {}
    if "eos_token_id" in text_config:
        sections.append((Place(hf.CONFIG, ("text_config",)), text_config))
    if not sections:
        sections.append((Place(hf.GENERATION_CONFIG), {}))
    for place, section in sections:
        stored = as_ids(section.get("eos_token_id"))
        in_effect = stored or as_ids(folder.model_setting("eos_token_id"))
        wanted = list(dict.fromkeys([*in_effect, *stops]))
        if wanted != stored:
            yield place.child("eos_token_id").set_to(wanted)


def _rename_edits(folder: Folder, old: dict[int, str], new: dict[int, str]) -> Iterator[Edit]:
    """Replace the old text of each of these ids with its new text, in every vocabulary and list of tokens."""
    vocab = folder.json(hf.TOKENIZER).get("model", {}).get("vocab", {})
    tables = [
        (Place(hf.TOKENIZER, ("model", "vocab")), vocab),
        (Place(hf.VOCAB_JSON), folder.json(hf.VOCAB_JSON)),
        (Place(hf.ADDED_TOKENS), folder.json(hf.ADDED_TOKENS)),
    ]
    pieces = folder.sentencepiece.pieces if folder.sentencepiece else []
    piece_ids = {piece.piece: index for index, piece in enumerate(pieces)}
    for token_id, old_text in old.items():
        new_text = new[token_id]
        for place, table in tables:
            if isinstance(table, dict) and old_text in table:
                yield place.child(old_text).removed()
                yield place.child(new_text).set_to(token_id)
        if isinstance(vocab, list) and token_id < len(vocab):  # Unigram stores pairs of piece and score
            yield Place(hf.TOKENIZER, ("model", "vocab", token_id, 0)).set_to(new_text)
        if old_text in piece_ids:
            yield Place(str(folder.sentencepiece_file), ("pieces", piece_ids[old_text], "piece")).set_to(new_text)
        for file, key in itertools.product((hf.TOKENIZER_CONFIG, hf.SPECIAL_TOKENS_MAP), _SPECIAL_TOKEN_LISTS):
            for index, listed in enumerate(folder.json(file).get(key) or []):
                if hf.token_text(listed) == old_text:
                    yield Place(file, (key, index)).set_to(new_text)
    if old and (lines := folder.text(hf.VOCAB_TEXT)):
        renamed = {text: new[token_id] for token_id, text in old.items()}
        yield Place(hf.VOCAB_TEXT).set_to("\n".join(renamed.get(line, line) for line in lines.split("\n")))


def _ids_in(value: object, key: str = "") -> Iterator[int]:
    """Yield every number in a JSON value that stands under a key about tokens, such as eos_token_id."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _ids_in(member, name)
    elif isinstance(value, list):
        for member in value:
            yield from _ids_in(member, key)
    elif type(value) is int and re.search("token_i|_ids|suppress", key):
        yield value
