"""A PEFT adapter: what it takes from its base, and what it puts in place of that."""

import re
from dataclasses import dataclass, replace

from tokparity.core.errors import UnavailableError
from tokparity.core.faults import Fault
from tokparity.core.results import Place
from tokparity.core.text import listing
from tokparity.release.hf import folder as hf
from tokparity.release.hf.matrices import NAMES, Matrix, Weights, embedding_matrices, read_tensor_header

BASE = "base/"  # before the name of a file of the base's weights
SETTINGS = (hf.CONFIG, hf.GENERATION_CONFIG)  # PEFT and transformers read the base's, even if the adapter has its own
_TENSORS, _PICKLE = "adapter_model.safetensors", "adapter_model.bin"
_DIFFERENCE = re.compile(rf"\.({'|'.join(NAMES['input'] + NAMES['output'])})\.(\w+\.)?(lora_|trainable_tokens_)")


def own_embeddings(weights: Weights) -> dict[str, Matrix]:
    """Those that the adapter saved whole, by side."""
    names = weights.names()
    if _TENSORS not in names and _PICKLE in names:
        raise UnavailableError(f"{_PICKLE} is a pickle, which tokparity does not read. Save it as safetensors.")
    return embedding_matrices(weights, [_TENSORS] if _TENSORS in names else [])


def trainable_ids(config: hf.Json, side: str) -> frozenset[int]:
    """Those of `trainable_token_indices`, which is a list for the input matrix or has a list for each matrix."""
    listed = config.get("trainable_token_indices")
    by_matrix = listed if isinstance(listed, dict) else {NAMES["input"][0]: listed}
    lists = [ids for name, ids in by_matrix.items() if name.endswith(NAMES[side]) and isinstance(ids, list)]
    return frozenset(token_id for ids in lists for token_id in ids if isinstance(token_id, int))


@dataclass(frozen=True)
class Adapter:
    weights: Weights
    base: str  # its hub id, or the name of its folder
    base_folder: hf.Folder
    inherited: frozenset[str]  # the tokenizer and config files that are the base's
    trained_ids: frozenset[int]  # the tokens whose input rows it holds without the rest of the matrix
    written_ids: frozenset[int]  # and those whose output rows it holds

    saving_place = Place(hf.ADAPTER_CONFIG, ("modules_to_save",))

    def is_inherited(self, file: str) -> bool:
        return file in self.inherited or file.startswith(BASE)

    def require_whole_rows(self) -> None:
        """Raises if the adapter trained the embeddings as a difference from the stored rows."""
        tensors = read_tensor_header(self.weights, _TENSORS)[0] if _TENSORS in self.weights.names() else {}
        if name := next(filter(_DIFFERENCE.search, tensors), None):
            raise UnavailableError(f"the adapter adds {name} to the stored rows. Merge it, and check the result.")

    def attributed(self, finding: Fault) -> Fault:
        """Says so where the file to change is the base's."""
        named = {finding.place.file, *(edit.file for edit in finding.fix.edits)}
        if not (files := sorted(self.inherited & named)):
            return finding
        whose = f"{listing(files)} {'is' if len(files) == 1 else 'are'} from the base, {self.base}"
        if any(file in SETTINGS for file in files):
            way_out = "and an adapter's copy is not read: make the change in the merged model"
        else:
            way_out = "so make the change in a tokenizer saved with the adapter"
        return finding.with_fix(replace(finding.fix, caveat=f"{whose}, {way_out}"))
