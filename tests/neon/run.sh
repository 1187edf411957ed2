#!/usr/bin/env bash
# Cross-compiles the CPU kernels for aarch64, and runs the operators' tests on them under qemu-user.
# Needs Debian's g++-aarch64-linux-gnu and qemu-user, and the package installed with its `test` extra.
# For Clang, set CROSS_CXX="clang++ --target=aarch64-linux-gnu". Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

read -ra compiler <<<"${CROSS_CXX:-aarch64-linux-gnu-g++}"
flags=(-std=c++17 -O3 -ffp-contract=fast -fno-math-errno -fno-trapping-math -Wno-psabi -Icsrc)
flags+=(-Wall -Wextra -Werror -DVRK_ISA=neon -DVRK_LANES=4 -DVRK_POISON_SCRATCH)
for source in csrc/call.cpp csrc/cpu/*.cpp tests/neon/server.cpp; do
    if [[ $source != csrc/cpu/module.cpp ]]; then
        "${compiler[@]}" "${flags[@]}" -c "$source" -o "$build/$(basename "$source").o"
    fi
done
"${compiler[@]}" "$build"/*.o -o "$build/server" -ldl -pthread

QEMU_LD_PREFIX=${QEMU_LD_PREFIX:-/usr/aarch64-linux-gnu} VRKERNELS_NEON_SERVER=$build/server \
    python -m pytest -q -p tests.neon.plugin tests/vrkernels/ops \
    -k "neon or test_threads_are_right or test_dense" "$@"
