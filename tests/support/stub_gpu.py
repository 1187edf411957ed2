"""Runs calls through Triton's real compiler and launcher, on a driver that only logs.

    python -m tests.support.stub_gpu ARCHITECTURE PRECISION [CALL ...]

It prints, as JSON, what each kernel needs and what each call launches. No kernel runs, so results are
garbage. It needs a process of its own, because Triton cannot both interpret and compile in one.
"""

import ctypes
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import torch

import vrkernels
from vrkernels import backends
from vrkernels.bench.cases import CASES, build_case
from vrkernels.bench.custom import operator_case

from . import cases

SHARED_MEMORY = {"sm_80": 163 * 1024, "sm_86": 99 * 1024, "sm_90": 227 * 1024}  # for one block
GAT = {
    "B": 2,
    "H": 4,
    "N": 100,
    "S": 100,
    "h": 64,
    "density": 0.3,
    "activation": "leaky_relu",
    "dropout_p": 0.1,
}
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")


def _sampler(n, t):
    return cases.Case("sample_subsets", {"n": n, "sizes": range(2, n), "t": t, "batch": n})


def _varied(n):
    """The same widths and options, at lengths that change with `n`."""
    return [
        cases.pool(n, n + 2, (32,), 1, n, n, n, "mean"),
        cases.relation((n,), (n,), (n,), n + 2, n, 32, 32, n, n, 1, "additive", False),
        cases.gcn(n, n, 32, 1, n, 0.1 + n / 100, masked=True),
        cases.attention(n, n, n, 32, 32, masked=True),
        cases.path(n, n, 32, ["softmax"] * n, masked=True),
        cases.sparse_walk(n, n, ["softmax"] * n),
        _sampler(n + 2, n),
    ]


CALLS = {name: lambda name=name: [build_case(name)] for name in CASES} | {
    "pool": lambda: [cases.pool(2, 16, (512,), 1, 14, 2, 15, "max")],
    "sampler": lambda: [_sampler(16, 2)],
    "edges": lambda: [cases.path(2, 20, 128, cases.NORMS, E=9, masked=True, sparse=True)],
    "sparse": lambda: [cases.sparse_walk(64, 256, cases.NORMS)],
    "word-walk": lambda: [operator_case("word_walk", {"B": 2, "N": n, "masked": True}) for n in (10, 100)],
    "gat": lambda: [operator_case("additive_attention", GAT)],
    "large-graph": lambda: [cases.gcn_case(1, 5000, 512, 1, 1, dropout_p=0.15)],
    "two-graphs": lambda: [cases.gcn_case(2, 14, 512, 1, 8, dropout_p=0.15)],
}
EXTRA_CALLS = {
    "length-one": lambda: _varied(1),
    "other-lengths": lambda: [case for n in (3, 16) for case in _varied(n)],
    "typical": lambda: [build() for build in cases.TYPICAL.values()],
    "awkward": lambda: [build() for build in (cases.LARGE | cases.EMPTY).values()],
}


def install(architecture, folder):
    """Makes Triton take CPU tensors for those of such a GPU. Returns the stub library."""
    path = Path(folder, "libcuda.so.1")
    source = Path(__file__).with_name("stub_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", path], check=True)
    os.environ["TRITON_LIBCUDA_PATH"] = folder
    library = ctypes.CDLL(str(path))
    ctypes.c_int.in_dll(library, "shared_memory").value = SHARED_MEMORY[architecture]

    import triton
    from triton.backends.nvidia.driver import CudaDriver

    from vrkernels.ops.gpu import launch

    driver = CudaDriver()
    driver.get_current_device = driver.get_current_stream = lambda *_: 0
    driver.get_device_capability = lambda _: divmod(int(architecture.removeprefix("sm_")), 10)
    triton.runtime.driver.set_active(driver)
    launch.architecture = lambda device: architecture
    problem = backends.backend_problem
    backends.backend_problem = lambda name, *rest: None if name == "triton" else problem(name, *rest)
    return library


def describe(kernel):
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    ptx = kernel.asm["ptx"]
    products = [line for line in kernel.asm["ttgir"].splitlines() if re.search(r"tt\.dot |_group_dot ", line)]
    return {
        "registers": registers,
        "stack": stack,
        "shared": kernel.metadata.shared,
        "products": len(products),
        "on_tensor_cores": sum("#mma" in line.rpartition("->")[2] for line in products),
        "warp_group": "wgmma" in ptx,
        "tf32": ".tf32" in ptx,
        "atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
    }


def step(case):
    out = getattr(vrkernels, case.operator)(**case.arguments)
    out = out[0] if isinstance(out, tuple) else out
    if out.requires_grad:
        torch.autograd.grad(out, list(case.leaves.values()), out, allow_unused=True)


class Trace:
    """Sits between our launcher and Triton's. It makes each launch twice, and compares what the first
    (through Triton's own path) and the second (through our short one) hand to the driver."""

    def __init__(self, library):
        from vrkernels.ops.gpu import launch

        self.library = library
        self.launch = launch.Launch.__call__
        self.compiled = {}
        self.begin("")

    def begin(self, name):
        self.name = name
        self.row = {"grids": [], "mismatches": [], "cublas_calls": 0, "cublas_flops": 0}

    def logged(self):
        last = (ctypes.c_long.in_dll(self.library, "launches").value - 1) % 4096
        kernel = (ctypes.c_char_p * 4096).in_dll(self.library, "kernels")[last]
        return kernel.decode(), (ctypes.c_long * 4096).in_dll(self.library, "programs")[last]

    def launch_twice(self, run, programs, **arguments):
        from triton.backends.nvidia.driver import CudaLauncher

        if not programs:
            return
        handed = []
        real = CudaLauncher.__call__

        def note(launcher, *values):
            plain = [value.data_ptr() if torch.is_tensor(value) else value for value in values]
            handed.append(plain[:6] + plain[9:])  # all but the profiler's hooks
            real(launcher, *values)

        with patch.object(CudaLauncher, "__call__", note):
            with patch.object(run, "compiled", {}):
                self.launch(run, programs, **arguments)
                built = run.compiled
            run.compiled = built | run.compiled  # an earlier entry under the same key must suit this call too
            with patch.object(run.kernel, "jit", None):
                self.launch(run, programs, **arguments)
        if handed[0] != handed[1]:
            self.row["mismatches"].append(run.row)
        self.row["grids"].append(self.logged())
        (kernel,) = built.values()
        if kernel.hash not in self.compiled:
            self.compiled[kernel.hash] = {"kernel": run.row, "case": self.name, **describe(kernel)}

    def count_product(self, *operands, out, beta=1):
        self.row["cublas_calls"] += 1
        self.row["cublas_flops"] += 2 * math.prod(out.shape) * operands[-1].shape[-2]
        return out


def trace(library, dtype, names):
    from vrkernels.ops.gpu import launch

    watcher = Trace(library)
    calls = {}
    with (
        patch.object(
            launch.Launch, "__call__", lambda *args, **kwargs: watcher.launch_twice(*args, **kwargs)
        ),
        patch.multiple(torch, **dict.fromkeys(PRODUCTS, watcher.count_product)),
        vrkernels.use_backend("triton"),
    ):
        for name in names or CALLS:
            built = (CALLS | EXTRA_CALLS)[name]()
            watcher.begin(name)
            for case in built:
                step(case.to(dtype=dtype))
            calls[name] = watcher.row | {"flops": sum(case.flops for case in built)}
    return {"kernels": list(launch.TILES), "compiled": list(watcher.compiled.values()), "calls": calls}


def without_shared_memory(library):
    """Triton itself then refuses the kernels. Returns what `auto` and a forced backend do about it."""
    from triton.compiler import compiler

    ctypes.c_int.in_dll(library, "shared_memory").value = 1
    compiler.max_shared_mem.cache_clear()
    case = cases.attention(2, 3, 4, 8, 8, weights=False)
    found = {}
    as_on_a_gpu = patch.object(backends, "rules_for", lambda name, *_: backends.shipped.ON_GPU[name])
    with as_on_a_gpu, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        outputs = [vrkernels.additive_attention(**case.arguments) for _ in range(2)]
    found["warnings"] = [str(w.message) for w in caught if w.category is backends.FallbackWarning]
    with vrkernels.use_backend("reference"):
        found["is_right"] = torch.allclose(outputs[1], vrkernels.additive_attention(**case.arguments))
    try:
        with vrkernels.use_backend("triton"):
            vrkernels.additive_attention(**case.arguments)
    except backends.BackendError as error:
        found["forced"] = str(error)
    return found


def main(architecture, precision, *names):
    torch.backends.cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    dtype = torch.float32 if precision == "tf32" else getattr(torch, precision)
    with tempfile.TemporaryDirectory() as folder:
        library = install(architecture, folder)
        print(json.dumps(trace(library, dtype, names) | {"refused": without_shared_memory(library)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
