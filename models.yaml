models:
  - name: smollm2
    hf: HuggingFaceTB/SmolLM2-135M-Instruct
    gguf: convert
    expect: {bos: <|im_start|>, eos: <|im_end|>, stops: [<|im_end|>]}

  - name: gpt2
    hf: openai-community/gpt2
    gguf: convert

  - name: t5-small
    hf: google-t5/t5-small
    gguf: convert

  - name: bert-base-uncased
    hf: google-bert/bert-base-uncased
    gguf: convert

  # llama.cpp's converter refuses the architectures of the last three.
  - name: roberta-base
    hf: FacebookAI/roberta-base

  - name: bart-large-cnn
    hf: facebook/bart-large-cnn

  - name: whisper-tiny
    hf: openai/whisper-tiny
