name: test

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
  test:
    runs-on: ubuntu-24.04
    # Debian 12 is what the tests are developed on. Ubuntu's Chromium is a snap.
    container:
      image: python:3.11-bookworm
      options: --init --shm-size=1g
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make test

  versions:
    runs-on: ubuntu-24.04
    container:
      image: python:3.11-bookworm
      options: --init --shm-size=1g
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        tests: ["2.11.2", "3.1.8", "3.2.1", "3.3.1", deployments]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make test-versions PYTEST_ARGS="-k ${{ matrix.tests }}"
