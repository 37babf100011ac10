name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The VM is Debian 12 and runs the podward that is built here, so this has to be Debian 12 too.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build earlier releases from the history.
          fetch-depth: 0
      # The checkout belongs to another user than the container's.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup component add rustfmt clippy
      - run: .ci/run

  package:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: scripts/package
      - run: cargo package --locked
      - uses: actions/upload-artifact@v4
        with:
          name: podward-deb
          path: target/package/*.deb

  kind:
    if: github.event_name == 'workflow_dispatch'
    # The Kind node runs the podward that is built here, and needs a C library at least as new.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: scripts/kind-test
