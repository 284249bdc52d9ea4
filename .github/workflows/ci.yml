name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    # Debian, whose chromium is a plain package. Ubuntu's is a snap.
    container: python:3.11-bookworm
    timeout-minutes: 30
    env:
      TORCH_BUILD: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: siglip-base-patch16-224
      - run: bash .ci/run
