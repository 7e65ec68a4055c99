"""Possible causes of a difference, in the order in which they are tried: exact ones first, guesses last."""

from __future__ import annotations

from tokparity.analysis.comparison import Diagnosis
from tokparity.analysis.diagnoses import (
    characters,
    decoders,
    gguf,
    llama_cpp,
    pipeline,
    sentencepiece,
    transformers,
    wordpiece,
)

ID_DIAGNOSES: tuple[Diagnosis, ...] = (
    characters.tied_scores,  # a tie is harmless, even where some edit would break it the other way
    gguf.wrong_kind,
    gguf.copied_wrongly,
    pipeline.saved_settings,
    pipeline.added_token_lists,
    transformers.config_overrides,
    transformers.class_overrides,
    sentencepiece.other_pieces,
    sentencepiece.other_normalizer,
    pipeline.marker_flags,
    characters.missing_bytes,
    gguf.wrong_switch,
    pipeline.missing_normalizer_step,
    pipeline.prefix_space,
    pipeline.trailing_whitespace,
    characters.rare_whitespace,
    wordpiece.long_words,
    characters.unicode_age,
    wordpiece.other_normalization,
    characters.normalizers_disagree,
    characters.literal_space_sign,
    llama_cpp.retyped_by_name,
    llama_cpp.name_changes_markers,
    gguf.wrong_split,
    llama_cpp.case_approximated,
    llama_cpp.wide_space_in_a_range,
    gguf.loader_differs,
    pipeline.model_options,
)

DECODING_DIAGNOSES: tuple[Diagnosis, ...] = (
    decoders.cleaned_spaces,
    decoders.stripped_prefix_space,
    gguf.copied_wrongly,
    pipeline.added_token_lists,
    decoders.missing_decoder_step,
    decoders.marker_read_as_bytes,
    pipeline.marker_flags,
    transformers.class_overrides,
    sentencepiece.other_pieces,
)

TEXT_DIAGNOSES: tuple[Diagnosis, ...] = (
    characters.missing_bytes,
    decoders.swallowed_whitespace,
    decoders.discarded_whitespace,
    *DECODING_DIAGNOSES,
    pipeline.saved_settings,
    llama_cpp.name_changes_markers,
    characters.dropped_without_unk,
)
