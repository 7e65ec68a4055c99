# Chat models also go through the servers, which `make engines` installs.
for-chat: &for-chat [tokenizers, hf, gguf, gguf-native, exllamav2, llama-server, ollama, vllm, sglang, mlx]

models:
  - name: smollm2
    hf: HuggingFaceTB/SmolLM2-135M-Instruct
    gguf: convert
    backends: *for-chat
    expect: {bos: <|im_start|>, eos: <|im_end|>, stops: [<|im_end|>]}
    known:
      - backend: [hf, vllm, mlx]
        code: class-overrides-pipeline
        reason: transformers 5 drops the digit split, because tokenizer_class is GPT2Tokenizer
      - backend: ollama
        code: template-renders-otherwise
        reason: Ollama 0.24 puts its own ChatML template in place of the Jinja one, which loses the default system prompt
      - code: byte-tokens-missing
        grade: warn
        reason: the published vocabulary has no token for six control characters or for the lead bytes F1 and F2

  - name: smollm3
    hf: HuggingFaceTB/SmolLM3-3B
    gguf: convert
    backends: *for-chat
    expect: {eos: <|im_end|>, stops: [<|im_end|>]}
    known:
      - backend: ollama
        code: chat-sent-bare
        reason: the release has no Modelfile, and Ollama 0.24 runs no Jinja
      - backend: llama-server
        code: call-not-parsed
        values: {case: unwritten, engine: llama-server}
        reason: the template never writes a call, so llama-server cannot derive a parser from it
      - backend: mlx
        code: call-not-parsed
        values: {case: setting, engine: mlx-lm, to: json_tools}
        reason: mlx-lm does not choose its parser unless tokenizer_config.json names it
      - backend: [gguf, gguf-native, llama-server]
        code: gguf-pre-wrong
        cause: lacks ignore_merges
        reason: the converter names the split smaug-bpe, which builds words such as " Việt" from smaller tokens
      - backend: [files, gguf]
        code: decoding-removes-spaces
        grade: warn
        reason: the release sets clean_up_tokenization_spaces, and the converter carries it over
      - code: turn-left-open
        reason: the template closes the system turn only when there are tools
      - code: part-dropped
        grade: warn
        reason: the template reads a system message only at the start
      - code: part-dropped
        reason: the template shows tools and results, and writes an empty turn for tool_calls
      - code: role-differs
        cause: <|finetune_right_pad_id|>
        grade: warn
        reason: the tokenizer pads with its EOS, while the configs name the dedicated pad token

  - name: granite-4.0-350m
    hf: ibm-granite/granite-4.0-350m
    gguf: convert
    backends: *for-chat
    expect: {eos: <|end_of_text|>, stops: [<|end_of_text|>]}
    known:
      - backend: ollama
        code: chat-sent-bare
        reason: the release has no Modelfile, and Ollama 0.24 runs no Jinja

  - name: smolvlm
    hf: HuggingFaceTB/SmolVLM-256M-Instruct
    gguf: convert
    backends: *for-chat
    expect: {eos: <end_of_utterance>, stops: [<end_of_utterance>]}
    known:
      - backend: ollama
        code: chat-sent-bare
        reason: the release has no Modelfile, and Ollama 0.24 runs no Jinja
      - backend: [hf, vllm, mlx]
        code: class-overrides-pipeline
        reason: transformers 5 drops the digit split, because tokenizer_class is GPT2Tokenizer
      - code: byte-tokens-missing
        grade: warn
        reason: it has SmolLM2's vocabulary, which lacks eight bytes

  - name: gpt2
    hf: openai-community/gpt2
    gguf: convert
    known:
      - backend: gguf
        code: decoding-removes-spaces
        grade: warn
        reason: llama_detokenize cleans up spaces for the gpt-2 split, and the converter does not switch that off

  - name: t5-small
    hf: google-t5/t5-small
    gguf: convert
    known:
      - backend: [gguf, gguf-native]
        code: gguf-tokens-differ
        cause: <extra_id_0>
        reason: the converter reads spiece.model, which lacks the 100 sentinel tokens, and stores padding in their place
      - backend: [sentencepiece, gguf]
        code: normalizers-disagree
        grade: warn
        reason: tokenizers applies the character map by grapheme, which differs on stacked combining marks
      - backend: [sentencepiece, gguf, gguf-native]
        code: rare-whitespace
        grade: warn
        reason: tokenizer.json takes U+0085 for whitespace, and SentencePiece for an unknown character
      - backend: [hf, gguf]
        code: decoding-removes-spaces
        grade: warn
        reason: the release sets clean_up_tokenization_spaces, and the converter carries it over

  - name: bert-base-uncased
    hf: google-bert/bert-base-uncased
    gguf: convert
    known: &wordpiece-in-llama-cpp
      - backend: gguf
        code: wordpiece-truncates-decomposition
        reason: llama.cpp's NFD keeps one code point of each character, so Korean loses its vowels
      - backend: gguf
        code: wordpiece-drops-marks
        reason: llama.cpp strips spacing marks along with accents, so Hindi loses vowel signs
      - backend: gguf
        code: long-word-limit
        grade: warn
        reason: llama.cpp has no limit of 100 characters on a word
      - backend: gguf
        code: rare-whitespace
        grade: warn
        reason: llama.cpp parts words at U+000B, U+000C and U+0085, which BertNormalizer deletes
      - backend: gguf
        code: space-sign-in-text
        grade: warn
        reason: llama.cpp marks the start of a word with U+2581, and reads one in the text as that mark

  - name: all-minilm
    hf: sentence-transformers/all-MiniLM-L6-v2
    gguf: convert
    known: *wordpiece-in-llama-cpp

  # llama.cpp's converter refuses the architectures of these three.
  - name: roberta-base
    hf: FacebookAI/roberta-base

  - name: bart-large-cnn
    hf: facebook/bart-large-cnn
    known:
      - backend: files
        code: no-embedding-row
        reason: the checkpoint has 50,264 rows, and its tokenizer still lists <mask> as id 50,264

  - name: whisper-tiny
    hf: openai/whisper-tiny
    known:
      - backend: hf
        code: class-removes-markers
        grade: warn
        reason: WhisperTokenizer.decode removes timestamps unless decode_with_timestamps is passed
      - backend: hf
        check: parity.decode
        code: class-overrides-pipeline
        reason: WhisperTokenizer.decode drops the prompt after <|startofprev|> when special tokens are skipped
      - backend: files
        code: decoding-removes-spaces
        grade: warn
        reason: the release sets clean_up_tokenization_spaces, which transformers 4 obeys
