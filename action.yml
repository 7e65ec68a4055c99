name: tokparity
description: Check that every engine reads a model's tokenizer the same way, and gate on the result.

inputs:
  model:
    description: A folder, a GGUF or a hub id. The default is models.yaml where there is one, else the repository's root.
    default: ""
  gguf:
    description: A GGUF of the model, or `convert`. It needs `llama-cpp` among the extras.
    default: ""
  against:
    description: An earlier release, whose ids the model must keep.
    default: ""
  baseline:
    description: With a baseline, only a regression fails. Without one, any failing cell does.
    default: ""
  profile:
    description: quick, standard or deep.
    default: standard
  extras:
    description: The engines to install besides transformers, such as `torch,llama-cpp` or `all`.
    default: torch
  out:
    description: Where the reports go.
    default: reports

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        update-environment: false
    - name: Install tokparity
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/tokparity"
        "$RUNNER_TEMP/tokparity/bin/pip" install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" \
          "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - name: Check and gate
      shell: bash
      env:
        MODEL: ${{ inputs.model }}
        GGUF: ${{ inputs.gguf }}
        AGAINST: ${{ inputs.against }}
        BASELINE: ${{ inputs.baseline }}
        PROFILE: ${{ inputs.profile }}
        OUT: ${{ inputs.out }}
      run: |
        PATH="$RUNNER_TEMP/tokparity/bin:$PATH"
        [ -n "$MODEL" ] || [ -f models.yaml ] || MODEL=.
        rm -f "$OUT/report.md" "$OUT/gate.md"
        code=0
        tokparity check ${GGUF:+--gguf "$GGUF"} ${AGAINST:+--against "$AGAINST"} --profile "$PROFILE" --out "$OUT" \
          ${MODEL:+-- "$MODEL"} || code=$?
        if [ -n "$BASELINE" ] && [ "$code" -le 1 ]; then
          code=0
          tokparity gate "$OUT/report.json" --baseline "$BASELINE" --markdown "$OUT/gate.md" || code=$?
        fi
        for summary in "$OUT/gate.md" "$OUT/report.md"; do
          [ ! -f "$summary" ] || cat "$summary" >> "$GITHUB_STEP_SUMMARY"
        done
        exit "$code"
