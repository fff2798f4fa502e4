name: Verify

on:
  pull_request:
  push:
    branches: [main, master]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The diffs need the earlier commit.

      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"

      - name: Install
        run: |
          pip install --constraint requirements.txt --editable ".[pipeline]"

      - name: Summarise what changed
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
        run: |
          # A new branch, or a run started by hand, has no earlier commit.
          base=$(git rev-parse --verify --quiet "$BASE^{commit}" || git rev-parse HEAD)
          {
            echo "## Params"
            dvc params diff --md "$base" HEAD
            echo "## Metrics"
            dvc metrics diff --md "$base" HEAD
          } >> "$GITHUB_STEP_SUMMARY"

      - name: Fetch the data that was added to DVC
        run: git ls-files -z '*.dvc' | xargs -0 --no-run-if-empty dvc pull

      - name: Rebuild, and compare with the recorded run
        run: bridgelib verify | tee --append "$GITHUB_STEP_SUMMARY"
