"""How sentence-transformers pools, as modules.json and the Pooling module's config give it."""

from fnmatch import fnmatchcase

from tokparity.codes import Code
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, BlockedError
from tokparity.core.results import Place
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder
from tokparity.release.uses import Pooling

_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}

CONFIG_MISSING = Code("pooling-config-missing", FAIL, "model").says(
    summary="sentence-transformers cannot load the model: the config of its Pooling module is missing",
    cause="modules.json lists a Pooling module, and {place} is absent",
    fix="copy it from the model that this one was made from",
    hurts="Every user of sentence-transformers gets an error when loading the model.",
    advice="Copy the Pooling module's folder, usually 1_Pooling, from the model that this one was made from.",
)


def read_pooling(folder: Folder, *, from_hub: bool) -> Pooling | None:
    if not (file := folder.pooling_file):
        return None
    if not folder.has(file):
        if from_hub and not fnmatchcase(file, hf.POOLING_CONFIGS):
            raise UnavailableError(f"{file} is not among the files that are downloaded: check a copy of the repository")
        raise BlockedError(CONFIG_MISSING.at(Place(file)))
    mode = folder.setting(file, "pooling_mode")
    if mode.stored:
        modes = {name.lower(): mode for name in ([mode.stored] if isinstance(mode.stored, str) else mode.stored)}
    else:
        modes = {name: flag for key, name in _FLAGS.items() if (flag := folder.setting(file, key)).stored}
    return Pooling(modes or {"mean": mode}, _takes_plain_text(folder))


def _takes_plain_text(folder: Folder) -> bool:
    settings = folder.json(hf.SENTENCE_CONFIG)
    options = [*(settings.get("tokenizer_args") or ()), *(settings.get("processor_kwargs") or ())]
    is_own = folder.modules[0]["type"].startswith("sentence_transformers.")
    is_chat = "message" in (settings.get("modality_config") or ())
    return is_own and not is_chat and not {"add_bos_token", "add_eos_token"}.intersection(options)
