name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # Optional: an index with torch's CPU build, in place of the far larger CUDA one.
  PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}

jobs:
  test:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
        # A runner's disk has room for one environment with every engine.
        environments: ["lint,types,tests", floors, gate]
        exclude:
          - {os: macos-latest, environments: gate} # the baseline has vLLM, which is for Linux
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: mamba-org/setup-micromamba@v3
      - run: make programs
      - if: runner.os == 'macOS'
        run: echo "CHROMIUM=/Applications/Google Chrome.app/Contents/MacOS/Google Chrome" >> "$GITHUB_ENV"
      - run: python -m pip install tox
      - run: python -m tox run -e "$TOX_ENV"
        env:
          TOX_ENV: ${{ matrix.environments }}

  action:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    steps:
      - uses: actions/checkout@v7
      - uses: ./
        with:
          model: openai-community/gpt2
          profile: quick
