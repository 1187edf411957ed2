"""Compiles the Triton kernels for a chip that is not there, and prints what each one needs.

    python -m tests.support.compile_triton ARCHITECTURE PRECISION [CASE ...]

It drives the real launchers, so the tiles and specialisations are those of a real call. It needs
a process of its own, because Triton cannot both interpret and compile in one.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

import vrkernels
from vrkernels import backends
from vrkernels.bench.cases import CASES, build_case
from vrkernels.ops.gpu import launch

from . import cases

_BATCHED = {"x", "cond", "factor", "query", "key", "value", "gate", "mask"}
_BATCHED |= {"start", "source", "target", "edges", "edge_mask", "logits"}


def _two_samples(name):
    case = build_case(name)
    given = {k: v for k, v in case.arguments.items() if k in _BATCHED and v is not None}
    return case.with_arguments(**{k: v[:2] for k, v in given.items()})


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


CALLS = {name: lambda name=name: [_two_samples(name)] for name in CASES} | {
    "pool": lambda: [cases.pool(2, 16, (512,), 1, 14, 2, 15, how) for how in ("mean", "max")],
    "gather": lambda: [cases.gather(2, 16, (512,), 1, 3, 4)],
    "sampler": lambda: [_sampler(16, 2)],
    "edges": lambda: [cases.path(2, 10, 128, cases.NORMS, E=9, masked=True, sparse=True)],
    "propagate": lambda: [cases.walk(2, 100, cases.NORMS, masked=True, sparse=True)],
    "sparse": lambda: [cases.sparse_walk(64, 256, cases.NORMS)],
}
EXTRA_CALLS = {
    "length-one": lambda: _varied(1),
    "other-lengths": lambda: [case for n in (3, 16, 17) for case in _varied(n)],
    "typical": lambda: [build() for build in cases.TYPICAL.values()],
    "awkward": lambda: [build() for build in (cases.LARGE | cases.EMPTY).values()],
}


class _AbsentGpu:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = self.get_current_stream = lambda *_: 0


def _describe(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    gpu_ir, ptx = kernel.asm["ttgir"], kernel.asm["ptx"]
    products = [line for line in gpu_ir.splitlines() if re.search(r"tt\.dot |_group_dot ", line)]
    return {
        "registers": registers,
        "stack": stack,
        "shared": kernel.metadata.shared,
        "products": len(products),
        "on_tensor_cores": sum("#mma" in line.rpartition("->")[2] for line in products),
        "tf32": ".tf32" in ptx,
        "atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
    }


def main(architecture, precision, *names):
    triton.runtime.driver.set_active(_AbsentGpu(int(architecture.removeprefix("sm_"))))
    torch.backends.cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    dtype = torch.float32 if precision == "tf32" else getattr(torch, precision)
    launch.architecture = lambda device: architecture
    problem = backends.backend_problem
    backends.backend_problem = lambda name, *rest: None if name == "triton" else problem(name, *rest)
    found = {}

    def compile_only(self, programs, **arguments):
        if programs:
            kernel = self.kernel.jit.warmup(grid=(programs,), **arguments, **self.settings)
            if kernel.hash not in found:
                found[kernel.hash] = {"kernel": self.kernel.name, "case": name, **_describe(kernel)}

    launch.Launch.__call__ = compile_only
    for name in names or CALLS:
        for case in (CALLS | EXTRA_CALLS)[name]():
            case = case.to(dtype=dtype)
            with vrkernels.use_backend("triton"):
                out = getattr(vrkernels, case.operator)(**case.arguments)
            out = out[0] if isinstance(out, tuple) else out
            if out.requires_grad:
                torch.autograd.grad(out, list(case.leaves.values()), out, allow_unused=True)
    print(json.dumps({"kernels": list(launch.KERNELS), "compiled": list(found.values())}))


if __name__ == "__main__":
    main(*sys.argv[1:])
