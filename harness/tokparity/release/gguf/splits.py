"""How text is split before byte-level BPE, for each value of tokenizer.ggml.pre."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Split:
    """What llama.cpp does for one value of tokenizer.ggml.pre."""

    patterns: tuple[str, ...]  # each is applied to the pieces that the one before left
    ignore_merges: bool = False  # a piece that is in the vocabulary is not built up by merges
    adds_bos: bool = False  # BOS is added when the GGUF does not say whether to


_CONTRACTION = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
_BEFORE_WORD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BLOOM = r" ?[^(\s|.,!?…。，、।۔،)]+"
_DEEPSEEK_SCRIPTS = "[\u0800-\u9fa5\uac00-\ud7ff]+"
# DeepSeek's first split lists the letters that have case, and leaves these out.
_NOT_CASED_IN_DEEPSEEK = (
    "\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8a\u2d00-\u2d2d\ua790-\ua7ff\uab30-\uab6f"
    "\U00010570-\U000105bc\U00010d50-\U00010d85\U00016e40-\U0001dfff"
)


def _gpt4(digits: str, letters: str = r"\p{L}") -> str:
    """Build GPT-4's pattern, with this way of grouping digits."""
    return rf"{_CONTRACTION}|{_BEFORE_WORD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(digits: str, ending: str = "") -> str:
    """Build GPT-4o's pattern, which starts a new word at a capital letter."""
    words = f"{_BEFORE_WORD}{_UPPER}*{_LOWER}+{ending}|{_BEFORE_WORD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_GPT4O = _by_case(_THREE_DIGITS, f"{_CONTRACTION}?")
# Each key lists the names that have one split.
_FAMILIES = {
    "gpt-2 phi-2 mpt olmo jais roberta-bpe modern-bert exaone4 gigachat trillion granite-docling mellum a.x-4.0 "
    "jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code": Split((GPT2,)),
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": Split((_DIGIT, GPT2)),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2 midm-2.0 jina-v5-nano": Split(
        (_gpt4(_THREE_DIGITS),), ignore_merges=True, adds_bos=True
    ),
    "dbrx smaug-bpe chatglm-bpe": Split((_gpt4(_THREE_DIGITS),)),
    "glm4 glm5": Split((_gpt4(_THREE_DIGITS),), ignore_merges=True),
    "qwen2 deepseek-r1-qwen stablelm2 hunyuan megrez solar-open grok-2 kormo f2llmv2 domyn-edge": Split(
        (_gpt4(_DIGIT),)
    ),
    "qwen35": Split((_gpt4(_DIGIT, r"\p{L}\p{M}"),)),
    "tekken pixtral": Split((_by_case(_DIGIT),), ignore_merges=True, adds_bos=True),
    "gpt-4o llama4 minimax-m2 kanana2 talkie": Split((_GPT4O,)),
    "inkling2 granite-embed-multi-97m": Split((_GPT4O,), ignore_merges=True),
    "falcon": Split((r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}")),
    "default": Split((r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}")),
    "bloom poro-chat gpt3-finnish": Split((_BLOOM,)),
    "viking": Split((_BLOOM, _DIGIT)),
    "deepseek-coder": Split((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_SCRIPTS, _DIGIT)),
    "deepseek-llm": Split(
        (
            r"[\r\n]",
            rf"\s?[[\p{{Lu}}\p{{Ll}}\p{{Lt}}\u0295]&&[^{_NOT_CASED_IN_DEEPSEEK}]]+",
            r"\s?[!-/:-~！-／：-～‘-‟\u3000-。]+",
            r"\s+\z",
            _DEEPSEEK_SCRIPTS,
            r"\p{N}+",
        )
    ),
    "deepseek-v3 hunyuan-dense hy_v4 joyai-llm": Split(
        (
            _THREE_DIGITS,
            "[\u4e00-\u9fa5\u3040-\u30ff]+",
            rf"[!-/:-@\[-`{{-~][A-Za-z]+|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+"
            rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}",
        )
    ),
}
SPLITS = {name: split for names, split in _FAMILIES.items() for name in names.split()}
