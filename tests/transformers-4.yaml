# transformers 4 beside the installed 5. `tox -e hf4` builds the interpreter and runs this.
backends:
  hf-4: {kind: hf, python: ../.tox/hf4-engine/bin/python}
models:
  - name: smollm2
    hf: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    backends: [hf, hf-4]
    known:
      - backend: hf
        code: class-overrides-pipeline
        reason: transformers 5 drops the digit split, and 4 does not
