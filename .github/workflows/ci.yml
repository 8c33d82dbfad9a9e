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
    timeout-minutes: 60
    # .ci/run installs Debian's servers and browser. The tests kill servers, so the container needs an init to reap them.
    container:
      image: rust:1-bookworm
      options: --init --shm-size 1g
    env:
      # The one that wrote the public API's baselines.
      MESSAGING_NIGHTLY: nightly-2026-05-20
    steps:
      - uses: actions/checkout@v4
        with:
          # The check of the public API may look at the commit that wrote its baselines.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: /opt/messaging-ci/nisshi
          key: nisshi-${{ hashFiles('.ci/steps/kafka.sh') }}
      - name: Install the toolchains
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup toolchain install stable --profile minimal --component clippy,rustfmt
          rustup toolchain install "$MESSAGING_NIGHTLY" --profile minimal
      - run: .ci/run
