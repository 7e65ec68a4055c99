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
  fail-on:
    description: Whose faults fail the job, of `model,conversion,engine`. A fault of unknown blame always does.
    default: model,conversion,engine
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
        "$PYTHON" -m venv "$RUNNER_TEMP/tokparity"
        python="$RUNNER_TEMP/tokparity/bin/python"
        install() {
          # pip's cache would be a second copy of torch, on a small disk.
          "$python" -m pip install --quiet --no-cache-dir \
            --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH${1:+[$1]}"
        }
        install "$EXTRAS"
        [ -n "$MODEL" ] || [ -f models.yaml ] || MODEL=.
        for_ggufs=$("$python" -P -m tokparity.cli.needs "$MODEL" "$GGUF")
        echo "for_ggufs=$for_ggufs" >> "$GITHUB_OUTPUT"
        if [ -n "$for_ggufs" ]; then
          install "$for_ggufs"
          # A build that does not load would only be skipped.
          "$python" -P -c "import llama_cpp"
        fi

    - name: Check and gate
      shell: bash
      env:
        MODEL: ${{ inputs.model }}
        GGUF: ${{ inputs.gguf }}
        AGAINST: ${{ inputs.against }}
        BASELINE: ${{ inputs.baseline }}
        FAIL_ON: ${{ inputs.fail-on }}
        PROFILE: ${{ inputs.profile }}
        OUT: ${{ inputs.out }}
        FOR_GGUFS: ${{ steps.install.outputs.for_ggufs }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
      run: |
        PATH="$RUNNER_TEMP/tokparity/bin:$PATH"
        [ -n "$MODEL" ] || [ -f models.yaml ] || MODEL=.
        code=0
        tokparity check ${GGUF:+--gguf "$GGUF"} ${FOR_GGUFS:+--require gguf} ${FAIL_ON:+--fail-on "$FAIL_ON"} \
          ${AGAINST:+--against "$AGAINST"} --profile "$PROFILE" --out "$OUT" ${MODEL:+-- "$MODEL"} || code=$?
        if [ -n "$BASELINE" ] && [ "$code" -le 1 ]; then
          code=0
          gate=$(mktemp "$RUNNER_TEMP/gate.XXXXXX")
          tokparity gate "$OUT/report.json" --baseline "$BASELINE" ${FAIL_ON:+--fail-on "$FAIL_ON"} \
            --markdown "$gate" || code=$?
          cat "$gate" >> "$GITHUB_STEP_SUMMARY"
        fi
        if grep -qsx "# tokparity report" "$OUT/report.md"; then cat "$OUT/report.md" >> "$GITHUB_STEP_SUMMARY"; fi
        exit "$code"
