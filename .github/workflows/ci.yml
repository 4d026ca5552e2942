name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v10.3.2  # uv installs the Python of .python-version
      # .ci/run installs these only as root. The runner's image already has Chromium.
      - name: Install strace and TeX
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends \
            strace texlive-latex-base texlive-latex-recommended
      - run: .ci/run
