"""Runs a few lines of PTX on the machine, for its own tests. It needs no worker."""

import torch

from .machine import Conditions, Kernel

LANES = 32
INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}

# `data` is the tensor's address, and `own` that of the thread's element of 8 bytes.
KERNEL = """
.entry snippet(.param .u64 .ptr snippet_param_0) .reqntid {threads} {{
    .reg .b64 data, own, a, b, c, d, x, y;
    .reg .pred p;
    ld.param.b64 data, [snippet_param_0];
    mad.wide.u32 own, %tid.x, 8, data;
    {body}
    ret;
}}
"""
ON_SOURCES = """
    ld.global.b64 a, [own]; ld.global.b64 b, [own+256];
    ld.global.b64 c, [own+512]; ld.global.b64 d, [own+768];
    {statement};
    st.global.b64 [own], x; st.global.b64 [own+256], y;
"""


def run(body, data, *, warps=1, blocks=1, shared_bytes=0, **conditions):
    kernel = Kernel(KERNEL.format(body=body, threads=warps * LANES))
    kernel.run(blocks, shared_bytes, [data.data_ptr()], [data], Conditions(**conditions))
    return data


def evaluate(statement, *sources, **conditions):
    """The bits of `x` and `y` in each lane, from those of `a`, `b`, `c` and `d`."""
    registers = torch.zeros(4, LANES, dtype=torch.int64)
    for register, source in zip(registers, sources, strict=False):
        register[:] = source
    return run(ON_SOURCES.format(statement=statement), registers, **conditions)[:2]


def bits_of(values):
    return values.view(INTEGERS[values.itemsize]).long() & (2 ** (8 * values.itemsize) - 1)


def values_of(bits, dtype):
    return bits.to(INTEGERS[dtype.itemsize]).view(dtype)
