"""What a call compiles and launches, found without running a kernel or a product. It runs in a worker."""

import functools
import re
import subprocess
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

import torch

from . import worker
from .verification import results

PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "matmul")


class Trace(NamedTuple):
    """Of forward plus backward."""

    launches: list  # of device.Record
    products: list[int]  # the operations of each that cuBLAS would do


class Compiled(NamedTuple):
    """What the compiler made of a kernel."""

    stack_bytes: int  # of spilled registers
    products: int
    products_on_tensor_cores: int
    uses_warp_groups: bool
    uses_tf32: bool
    uses_atomics: bool


@contextmanager
def _counted_products():
    counts = []

    def count(product, *operands, out=None, **options):
        if out is None:
            shaped = product(*(operand.to("meta") for operand in operands), **options)
            out = torch.empty_like(shaped, device="cpu")
        counts.append(2 * out.numel() * operands[-2].shape[-1])
        return out

    counters = {name: functools.partial(count, getattr(torch, name)) for name in PRODUCTS}
    with patch.multiple(torch, **counters):
        yield counts


def trace(case):
    with patch.multiple(worker.device, executes=False, records=[]), _counted_products() as products:
        results(case, "triton")
        return Trace(worker.device.records, products)


@functools.cache
def describe(ptx_file):
    import triton

    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", ptx_file.with_suffix(".cubin")]
    usage = subprocess.check_output(command, text=True)
    ptx = ptx_file.read_text()
    with_layouts = ptx_file.with_suffix(".ttgir").read_text()
    products = re.findall(r"(?:tt\.dot|_group_dot) .*", with_layouts)
    return Compiled(
        stack_bytes=int(re.search(r"STACK:(\d+)", usage)[1]),
        products=len(products),
        products_on_tensor_cores=sum("#mma" in line.rpartition("->")[2] for line in products),
        uses_warp_groups="wgmma" in ptx,
        uses_tf32=".tf32" in ptx,
        uses_atomics=bool(re.search(r"\b(atom|red)\.", ptx)),
    )
