#!/usr/bin/env bash
# Runs the native kernels' tests under AddressSanitizer and UBSan, on a copy of the tree.
# Needs GCC, and an environment with the `test` extra, setuptools, pybind11 and ninja.
set -euo pipefail
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cd "$(dirname "$0")/.."
tar -c --exclude='*.so' csrc vrkernels python_models tests setup.py pyproject.toml README.md LICENSE |
    tar -x -C "$copy"
cd "$copy"
VRKERNELS_SANITIZE=1 VRKERNELS_STRICT_BUILD=1 python setup.py --quiet build_ext --inplace

# Python itself is not instrumented, so the runtime comes first, and its leaks are not ours.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 \
VRKERNELS_EXAMPLES=${VRKERNELS_EXAMPLES:-40} \
    python -m pytest -q --capture=sys tests/vrkernels/ops \
    -k "not (triton or reference or gpu or test_integration or opcheck or full_graph)" "$@"
