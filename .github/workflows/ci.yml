name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # The tests want Debian's servers and Chromium, and the API snapshot this version of Rust.
    container:
      image: rust:1.95-bookworm
      options: --init --shm-size=1g
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: apt-get update && apt-get install -y rabbitmq-server redis-server postgresql mariadb-server
      - uses: actions/cache@v4
        with:
          path: /var/cache/surehop/target
          key: target-${{ hashFiles('**/Cargo.lock') }}
          restore-keys: target-
      - run: bash .ci/run
