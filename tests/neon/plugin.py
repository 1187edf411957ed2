"""A pytest plugin that offers the instruction set `neon`, by sending each call to server.cpp under qemu."""

import ctypes
import os
import struct
import subprocess
from functools import partial

import pytest
import torch

from vrkernels import _native

# In the order of `Kind` in csrc/call.h.
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.bool]
KINDS = [type(None), float, *DTYPES, list]


def _bytes(data):
    return struct.pack("<q", len(data)) + data


def _argument(name, value):
    kind, number, shape, data = type(value), 0, [], b""
    if isinstance(value, torch.Tensor):
        assert value.is_contiguous(), name
        kind, shape, data = value.dtype, value.shape, ctypes.string_at(value.data_ptr(), value.nbytes)
    elif isinstance(value, list):
        shape = value
    elif value is not None:
        kind, number = float, value
    integer = number if isinstance(number, int) else 0
    header = struct.pack(f"<qdqq{len(shape)}q", KINDS.index(kind), number, integer, len(shape), *shape)
    return _bytes(name.encode()) + header + _bytes(data)


class EmulatedKernels:
    def __init__(self, server):
        self.server = server

    def __getattr__(self, kernel):
        return partial(self._call, kernel)

    def _receive(self):
        (size,) = struct.unpack("<q", self.server.stdout.read(8))
        return self.server.stdout.read(size)

    def _call(self, kernel, **arguments):
        sent = {name: _argument(name, value) for name, value in arguments.items()}
        self.server.stdin.writelines([_bytes(kernel.encode()), struct.pack("<q", len(sent)), *sent.values()])
        self.server.stdin.flush()
        problem = self._receive()
        for name, value in arguments.items():
            data = self._receive()
            if not sent[name].endswith(data):  # an unchanged tensor may share memory with a changed one
                ctypes.memmove(value.data_ptr(), data, len(data))
        if problem:
            raise ValueError(problem.decode())


@pytest.fixture(scope="session", autouse=True)
def _emulated_neon():
    command = ["qemu-aarch64", os.environ["VRKERNELS_NEON_SERVER"]]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setitem(_native.instruction_sets, "neon", EmulatedKernels(server))
        patch.setenv("VRKERNELS_ISA", "neon")
        yield
