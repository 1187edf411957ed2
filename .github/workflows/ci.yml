name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      gpu:
        description: Also run the checks that need a GPU
        type: boolean
        default: false
permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.10", torch: "torch==2.11.*" }  # the oldest supported
          - { python: "3.13", torch: "torch" }  # the newest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run "${{ matrix.torch }}"

  gpu:
    if: inputs.gpu
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m venv .venv && .venv/bin/pip install -e ".[test]" pybind11 ninja
      - run: .venv/bin/python benchmarks/gpu_check.py --minutes 30
      - if: always()
        run: .venv/bin/vrkernels tune | tee build/gpu-check/tune.txt
        shell: bash
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gpu-check
          path: build/gpu-check
