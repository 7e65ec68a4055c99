name: tokparity
description: Check that every engine reads a model's tokenizer the same way, and gate on the result. For Linux and macOS.

inputs:
  model:
    description: A folder, a GGUF or a hub id. The default is models.yaml where there is one, else the repository's root.
    default: ""
  gguf:
    description: A GGUF of the model, or `convert`. The job fails if llama.cpp cannot check it.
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
    description: The engines to install besides transformers, such as `torch,exllamav2` or `all`. Those that a GGUF needs are added.
    default: torch
  out:
    description: Where the reports go.
    default: reports

runs:
  using: composite
  steps:
    - name: Refuse Windows
      if: runner.os == 'Windows'
      shell: bash
      run: |
        echo "::error::tokparity does not run on Windows. Use a Linux or macOS runner."
        exit 2
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.11"
        update-environment: false
    - id: install
      name: Install tokparity
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        MODEL: ${{ inputs.model }}
        GGUF: ${{ inputs.gguf }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        # The job's own environment is left alone, so this Python must be told where its library is.
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        echo "libraries=$LD_LIBRARY_PATH" >> "$GITHUB_OUTPUT"
        lists() { [ -z "$MODEL" ] && grep -Eqs "^[^#]*$1" models.yaml; }
        is_gguf=
        if [[ -f $MODEL || $MODEL == *://* || ($MODEL == *.[gG][gG][uU][fF] && ! -d $MODEL) ]]; then is_gguf=true; fi
        echo "is_gguf=$is_gguf" >> "$GITHUB_OUTPUT"
        needs_llama_cpp=
        if [ -n "$GGUF$is_gguf" ] || lists "gguf[\"' ]*:"; then
          needs_llama_cpp=true
          EXTRAS="${EXTRAS:+$EXTRAS,}llama-cpp"
          if [ "$GGUF" = convert ] || lists convert; then EXTRAS="$EXTRAS,torch"; fi
        fi
        "$PYTHON" -m venv "$RUNNER_TEMP/tokparity"
        # pip's cache would be a second copy of torch, on a small disk.
        "$RUNNER_TEMP/tokparity/bin/python" -m pip install --quiet --no-cache-dir \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
        # A build that does not load would only be skipped.
        [ -z "$needs_llama_cpp" ] || "$RUNNER_TEMP/tokparity/bin/python" -c "import llama_cpp"
    - name: Check and gate
      shell: bash
      env:
        MODEL: ${{ inputs.model }}
        GGUF: ${{ inputs.gguf }}
        AGAINST: ${{ inputs.against }}
        BASELINE: ${{ inputs.baseline }}
        PROFILE: ${{ inputs.profile }}
        OUT: ${{ inputs.out }}
        IS_GGUF: ${{ steps.install.outputs.is_gguf }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
      run: |
        PATH="$RUNNER_TEMP/tokparity/bin:$PATH"
        [ -n "$MODEL" ] || [ -f models.yaml ] || MODEL=.
        rm -f "$OUT/report.md" "$OUT/gate.md"
        code=0
        tokparity check ${GGUF:+--gguf "$GGUF" --require gguf} ${IS_GGUF:+--require gguf} \
          ${AGAINST:+--against "$AGAINST"} --profile "$PROFILE" --out "$OUT" ${MODEL:+-- "$MODEL"} || code=$?
        if [ -n "$BASELINE" ] && [ "$code" -le 1 ]; then
          code=0
          tokparity gate "$OUT/report.json" --baseline "$BASELINE" --markdown "$OUT/gate.md" || code=$?
        fi
        for summary in "$OUT/gate.md" "$OUT/report.md"; do
          [ ! -f "$summary" ] || cat "$summary" >> "$GITHUB_STEP_SUMMARY"
        done
        exit "$code"
