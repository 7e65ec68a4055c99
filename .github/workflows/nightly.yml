name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

env:
  SEED: ${{ github.run_number }}
  TOKPARITY_CACHE: ${{ github.workspace }}/.cache/tokparity

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        engines: [pinned, latest]
        shard: [1, 2]
    env:
      # Optional: an index with torch's CPU build, in place of the far larger CUDA one.
      PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: mamba-org/setup-micromamba@v3
      - run: make programs
      - name: Keep the counterexamples of earlier nights
        uses: actions/cache@v5
        with:
          path: .cache/tokparity/counterexamples
          key: counterexamples-${{ matrix.engines }}-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: counterexamples-${{ matrix.engines }}-${{ matrix.shard }}-
      - run: pipx run tox run -e "$TOX_ENV" -- --shard "$SHARD/2" --seed "$SEED" --out reports/part
        env:
          TOX_ENV: ${{ matrix.engines == 'latest' && 'shard-latest' || 'shard' }}
          SHARD: ${{ matrix.shard }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - if: matrix.shard == 1
        run: pipx run tox run -e "$TOX_ENV" -- --seed "$SEED" --out reports/part/weights
        env:
          TOX_ENV: ${{ matrix.engines == 'latest' && 'weights-latest' || 'weights' }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: part-${{ matrix.engines }}-${{ matrix.shard }}
          path: reports/part

  gpu:
    # The label of a runner with CUDA and nvcc.
    if: ${{ vars.GPU_RUNNER != '' }}
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      - run: python -m tox run -e shard -- --backend exllamav2 --require exllamav2 --seed "$SEED" --out reports/part
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: part-pinned-gpu
          path: reports/part

  report:
    needs: [shard, gpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    strategy:
      fail-fast: false
      max-parallel: 1 # both push to one branch
      matrix:
        include:
          - {engines: pinned, site: site}
          - {engines: latest, site: site/latest}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        with:
          pattern: part-${{ matrix.engines }}-*
          path: reports/parts
      - name: Fetch the site, which holds the history
        run: |
          if git fetch --depth 1 origin gh-pages; then
            git worktree add -B gh-pages site FETCH_HEAD
          else
            git worktree add --orphan -b gh-pages site
          fi
      - name: Merge, publish and gate
        run: >-
          pipx run tox run -e report -- "$SITE" --project "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          --url "${SITE_URL%/}${SITE#site}"
        env:
          # Set the variable SITE_URL for a domain of your own.
          SITE_URL: ${{ vars.SITE_URL || format('https://{0}.github.io/{1}', github.repository_owner, github.event.repository.name) }}
          SITE: ${{ matrix.site }}
      - name: Write the job summary
        if: ${{ !cancelled() }}
        run: cat reports/nightly/*.md >> "$GITHUB_STEP_SUMMARY"
      - name: Push the site
        if: ${{ !cancelled() }}
        working-directory: site
        run: |
          git add --all
          git -c user.name=tokparity -c user.email=nightly@tokparity.invalid commit --allow-empty -m "Publish the nightly run"
          git push origin gh-pages

  # A push with the workflow's own token starts no Pages build.
  deploy:
    needs: report
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: gh-pages
      - uses: actions/upload-pages-artifact@v5
        with:
          path: .
      - id: pages
        uses: actions/deploy-pages@v5
