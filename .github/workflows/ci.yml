name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build the released commit.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      # Codex's sandbox and the user units need user namespaces.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # As a step of its own, so that a failed download does not just skip the Nix modules' tests.
      - run: lib=$(scripts/nixpkgs-lib) && echo "NIXPKGS_LIB=$lib" >>"$GITHUB_ENV"
      # Booting systemd needs root.
      - run: sudo env "NIXPKGS_LIB=$NIXPKGS_LIB" "PATH=$PATH" "CARGO_HOME=$HOME/.cargo" "RUSTUP_HOME=$HOME/.rustup" .ci/run

  flake:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: cachix/install-nix-action@v31
      - run: nix flake check --print-build-logs
