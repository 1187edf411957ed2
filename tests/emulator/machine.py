"""Runs a decoded kernel on the C++ machine in `machine/`."""

import ctypes
import functools
from typing import NamedTuple

import numpy as np

from . import build
from .ptx import Fault, Program

TENSOR_SHIFT = 56  # as in machine/memory.cpp


class Conditions(NamedTuple):
    """What a GPU leaves open, and a right kernel does not depend on."""

    backwards: bool = False  # the order in which blocks and warps take their turns
    error_sign: int = 0  # the direction in which approximate instructions err; with 0 they round well


class _Launch(ctypes.Structure):
    """As in machine/interface.cpp."""

    _fields_ = (
        ("code", ctypes.c_void_p),
        ("code_size", ctypes.c_int64),
        ("presets", ctypes.c_void_p),
        ("register_count", ctypes.c_int64),
        ("tensors", ctypes.c_void_p),
        ("tensor_count", ctypes.c_int64),
        ("blocks", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        ("shared_bytes", ctypes.c_int64),
        ("backwards", ctypes.c_int64),
        ("error_sign", ctypes.c_int64),
        ("place", ctypes.c_int64),
    )


@functools.cache
def _library():
    library = ctypes.CDLL(str(build.machine_library()))
    library.operation_named.restype = ctypes.c_void_p
    library.run_kernel.restype = ctypes.c_char_p
    return library


def _operation(opcode):
    return _library().operation_named(opcode.encode())


def _encode(instruction):
    _, opcode, *fields, operands = instruction
    return [_operation(opcode), *fields, len(operands), *operands]


def _spanned_bytes(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


def _extent(address, tensors):
    """Of the largest tensor that begins there: its address, its bytes, and those of an element."""
    sizes = [(_spanned_bytes(tensor), tensor.itemsize) for tensor in tensors if tensor.data_ptr() == address]
    return address, *max(sizes, default=(0, 1))


class Kernel:
    def __init__(self, ptx):
        self.program = Program(ptx)
        opcodes = {instruction.opcode for instruction in self.program.instructions}
        if unknown := sorted(opcode for opcode in opcodes if not _operation(opcode)):
            advice = "tests/emulator/machine/operations.h says how to add one"
            raise Fault(f"{self.program.name}: unknown opcode {', '.join(unknown)}; {advice}")
        words = [word for instruction in self.program.instructions for word in _encode(instruction)]
        self._code = np.array(words, np.int64)
        self._first_values = np.array(self.program.first_values(), np.uint64)

    def run(self, blocks, shared_bytes, arguments, tensors, conditions):
        """`arguments` are the bits of each parameter. A pointer may reach only the tensor that it begins."""
        presets = self._first_values.copy()
        numbers = {}  # of the tensors, by address
        for parameter, bits in zip(self.program.parameters, arguments, strict=True):
            if parameter.is_pointer:
                bits |= numbers.setdefault(bits, len(numbers) + 1) << TENSOR_SHIFT
            if parameter.name in self.program.registers:
                presets[self.program.registers[parameter.name]] = bits
        extents = np.array([_extent(address, tensors) for address in numbers], np.uint64)

        arrays = [field for each in (self._code, presets, extents) for field in (each.ctypes.data, len(each))]
        launch = _Launch(*arrays, blocks, self.program.threads, shared_bytes, *conditions)
        if problem := _library().run_kernel(ctypes.byref(launch)):
            statement = self.program.instructions[launch.place].text
            raise Fault(f"{self.program.name}: {problem.decode()}, in `{statement}`")
