backends:
  second: {kind: tokenizers}
models:
  - name: sound
    hf: sound
    gguf: sound/model.gguf
    use: [chat]
    reference: tokenizers
    expect: {bos: <|start|doc|>, stops: [<|close|>]}
    golden: sound/golden.jsonl
    tool_call_parser: hermes
  - name: faulty
    hf: faulty
    gguf: faulty/model.gguf
    against: sound
    consumers:
      - {kind: exllama-ini, path: faulty/server.ini, section: chat}
  - name: accepted
    hf: faulty
    gguf: faulty/model.gguf
    backends: [gguf]
    known:
      - {code: gguf-pre-wrong, backend: gguf, check: parity.text, cause: selects another split, reason: it is replaced}
      - {code: reply-runs-on, backend: gguf, grade: fail, reason: the server passes the stop}
