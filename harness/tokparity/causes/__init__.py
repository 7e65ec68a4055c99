"""The possible causes of a difference between an engine and the reference.

Each function in these lists is a diagnosis. It is given a difference that has been shrunk, and yields explanations: a
fault, with the experiment that would confirm it. The search takes the first whose experiment succeeds, so exact causes
come first and guesses last.
"""

from tokparity.causes import (
    added_tokens,
    characters,
    decoders,
    gguf,
    llama_cpp,
    native_files,
    splits,
    tokenizer_json,
    transformers,
)
from tokparity.search.comparison import Diagnosis

# For text that gets other ids.
ID_DIAGNOSES: tuple[Diagnosis, ...] = (
    characters.tied_scores,  # a tie is harmless, even where some edit would break it the other way
    gguf.wrong_kind,
    added_tokens.not_added,  # before the next, which would blame a GGUF that is right
    gguf.copied_wrongly,
    gguf.wrong_unknown_id,
    tokenizer_json.saved_settings,
    added_tokens.other_lists,
    added_tokens.converted_from_other_lists,
    added_tokens.renumbered,
    added_tokens.default_role,
    transformers.config_overrides,
    transformers.class_overrides,
    native_files.other_pieces,
    native_files.other_normalizer,
    native_files.other_split,
    native_files.other_ranks,
    added_tokens.added_token_flags,
    characters.missing_bytes,
    gguf.wrong_switch,
    tokenizer_json.missing_normalizer_step,
    tokenizer_json.prefix_space,
    tokenizer_json.trailing_whitespace,
    characters.rare_whitespace,
    llama_cpp.long_words,
    characters.unicode_table_age,
    llama_cpp.wordpiece_normalization,
    characters.normalizers_disagree,
    characters.literal_space_sign,
    llama_cpp.retyped_by_name,
    llama_cpp.nul_in_a_token,
    llama_cpp.name_changes_added_tokens,
    splits.lost_from_the_source,
    splits.wrong_name,
    splits.step_without_a_name,
    llama_cpp.case_approximated,
    llama_cpp.wide_space_in_a_range,
    tokenizer_json.ascii_digits,
    gguf.loader_differs,
    tokenizer_json.model_options,
)

# For ids that are decoded to other text.
DECODING_DIAGNOSES: tuple[Diagnosis, ...] = (
    gguf.cleaned_spaces,
    transformers.cleaned_spaces,
    gguf.stripped_prefix_space,
    added_tokens.not_added,
    gguf.copied_wrongly,
    added_tokens.other_lists,
    added_tokens.renumbered,
    decoders.missing_decoder_step,
    decoders.added_token_read_as_bytes,
    added_tokens.added_token_flags,
    transformers.class_overrides,
    native_files.other_pieces,
    llama_cpp.nul_in_a_token,
    llama_cpp.retyped_by_name,
    decoders.dropped_byte_order_mark,
    native_files.other_ranks,
    llama_cpp.printed_as_unknown_bytes,
)

# For text that does not come back from its ids.
TEXT_DIAGNOSES: tuple[Diagnosis, ...] = (
    characters.missing_bytes,
    decoders.swallowed_whitespace,
    decoders.discarded_whitespace,
    *DECODING_DIAGNOSES,
    tokenizer_json.saved_settings,
    llama_cpp.name_changes_added_tokens,
    characters.dropped_without_unk,
    decoders.undecoded_added_tokens,
    decoders.needless_decoder_step,
)
