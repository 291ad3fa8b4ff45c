name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # .ci/run installs Debian's packages as root, and makes namespaces and TUN devices.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --shm-size=2g
    env:
      OARLOCK_DATA: /tmp/uci
      OARLOCK_PADDLEREC: /tmp/paddlerec.tar
    steps:
      - uses: actions/checkout@v5
      - name: Install what .ci/run starts from
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
          rustup target add aarch64-unknown-linux-gnu
          apt-get update -qq
          apt-get install -y -qq python3-dev python3-venv
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Fetch the UCI data
        run: scripts/fetch-data "$OARLOCK_DATA"
      - name: Fetch PaddleRec
        run: scripts/fetch-paddlerec "$OARLOCK_PADDLEREC"
      - run: .ci/run
