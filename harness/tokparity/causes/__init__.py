"""Possible causes of a difference, in the order in which they are tried: exact ones first, guesses last."""

from tokparity.causes import (
    added_tokens,
    characters,
    decoders,
    gguf,
    llama_cpp,
    sentencepiece,
    splits,
    tokenizer_json,
    transformers,
    unicode_tables,
)
from tokparity.search.comparison import Diagnosis

ID_DIAGNOSES: tuple[Diagnosis, ...] = (
    characters.tied_scores,  # a tie is harmless, even where some edit would break it the other way
    gguf.wrong_kind,
    gguf.copied_wrongly,
    tokenizer_json.saved_settings,
    added_tokens.other_lists,
    transformers.config_overrides,
    transformers.class_overrides,
    sentencepiece.other_pieces,
    sentencepiece.other_normalizer,
    added_tokens.marker_flags,
    characters.missing_bytes,
    gguf.wrong_switch,
    tokenizer_json.missing_normalizer_step,
    tokenizer_json.prefix_space,
    tokenizer_json.trailing_whitespace,
    characters.rare_whitespace,
    llama_cpp.long_words,
    unicode_tables.other_age,
    llama_cpp.wordpiece_normalization,
    characters.normalizers_disagree,
    characters.literal_space_sign,
    llama_cpp.retyped_by_name,
    llama_cpp.name_changes_markers,
    splits.lost_from_the_source,
    splits.wrong_name,
    llama_cpp.case_approximated,
    llama_cpp.wide_space_in_a_range,
    gguf.loader_differs,
    tokenizer_json.model_options,
)

DECODING_DIAGNOSES: tuple[Diagnosis, ...] = (
    gguf.cleaned_spaces,
    transformers.cleaned_spaces,
    gguf.stripped_prefix_space,
    gguf.copied_wrongly,
    added_tokens.other_lists,
    decoders.missing_decoder_step,
    decoders.marker_read_as_bytes,
    added_tokens.marker_flags,
    transformers.class_overrides,
    sentencepiece.other_pieces,
)

TEXT_DIAGNOSES: tuple[Diagnosis, ...] = (
    characters.missing_bytes,
    decoders.swallowed_whitespace,
    decoders.discarded_whitespace,
    *DECODING_DIAGNOSES,
    tokenizer_json.saved_settings,
    llama_cpp.name_changes_markers,
    characters.dropped_without_unk,
)
