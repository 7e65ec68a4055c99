"""The added tokens as each file of a folder lists them."""

import itertools

from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder, named_tokens, token_text
from tokparity.release.terms import FLAGS, AddedToken, Vocabulary, with_added_tokens

TOKENIZER_LIST = Place(hf.TOKENIZER, ("added_tokens",))
CONFIG_LIST = Place(hf.TOKENIZER_CONFIG, ("added_tokens_decoder",))


@remembered
def listed_tokens(folder: Folder) -> dict[str, list[AddedToken]]:
    """Return the added tokens of tokenizer.json, tokenizer_config.json and added_tokens.json, by file."""
    records = folder.json(hf.TOKENIZER).get(TOKENIZER_LIST.field, [])
    decoder = folder.json(hf.TOKENIZER_CONFIG).get(CONFIG_LIST.field, {})
    real_ids = misnumbered(folder)
    return {
        hf.TOKENIZER: [_added_token(real_ids.get(index, record["id"]), record) for index, record in enumerate(records)],
        hf.TOKENIZER_CONFIG: [_added_token(int(token_id), record) for token_id, record in decoder.items()],
        hf.ADDED_TOKENS: [AddedToken(token_id, text) for text, token_id in folder.json(hf.ADDED_TOKENS).items()],
    }


def added_token_names(folder: Folder) -> list[str]:
    """List the texts that some file of the folder lists as added tokens, or gives a role."""
    listed = [token.text for tokens in listed_tokens(folder).values() for token in tokens]
    return [*listed, *named_tokens(folder.json(hf.TOKENIZER_CONFIG)).values()]


def with_listed_tokens(folder: Folder, file: str, tokens: dict[int, str], added_tokens: list[AddedToken]) -> Vocabulary:
    """Complete a vocabulary other than tokenizer.json's with the added tokens that the config files give it."""
    named = named_tokens(folder.json(hf.SPECIAL_TOKENS_MAP) | folder.json(hf.TOKENIZER_CONFIG)).values()
    with_roles = [AddedToken(token_id, text) for token_id, text in tokens.items() if text in named]
    by_file = listed_tokens(folder)
    listed = [token for token in by_file[hf.ADDED_TOKENS] + by_file[hf.TOKENIZER_CONFIG] if token.text]
    return with_added_tokens(file, tokens, [*added_tokens, *with_roles, *listed])


@remembered
def misnumbered(folder: Folder) -> dict[int, int]:
    """Find the added tokens whose `id` in tokenizer.json is a slip. Returns their real ids, by position in the list.

    `tokenizers` ignores that field and counts on from the vocabulary. It is a slip if tokenizer_config.json does too.
    """
    tokenizer = folder.json(hf.TOKENIZER)
    decoder = folder.json(hf.TOKENIZER_CONFIG).get(CONFIG_LIST.field, {})
    if not tokenizer or not decoder:
        return {}
    vocab = tokenizer["model"]["vocab"]
    new_ids = itertools.count(len(vocab))
    if isinstance(vocab, list):
        vocab = {str(entry[0]): token_id for token_id, entry in enumerate(vocab) if entry}
    real_ids = {}
    for index, record in enumerate(tokenizer.get(TOKENIZER_LIST.field, [])):
        text = record["content"]
        real_id = vocab[text] if text in vocab else next(new_ids)
        if real_id != record["id"] and token_text(decoder.get(str(real_id))) == text:
            real_ids[index] = real_id
    return real_ids


def _added_token(token_id: int, record: hf.Json) -> AddedToken:
    flags = frozenset(flag for flag in FLAGS if record.get(flag))
    return AddedToken(token_id, record.get("content", ""), bool(record.get("special")), flags)
