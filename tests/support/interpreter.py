"""Runs Triton kernels on the CPU, speeds the interpreter up, and repairs its bfloat16.

The interpreter holds bfloat16 as bare 16-bit integers: unpatched, it adds and multiplies those,
and truncates where a GPU rounds.
"""

import importlib.util
import operator
import os

import numpy as np
import torch


def _patch_once_a_launch():
    """The interpreter patches the language anew on each device call, which takes most of its time."""
    from triton.runtime import interpreter

    patch = interpreter._patch_lang
    launch = interpreter.GridExecutor.__call__
    patched = set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch(function)

    def launch_afresh(*arguments, **keywords):
        patched.clear()
        return launch(*arguments, **keywords)

    interpreter._patch_lang = patch_once
    interpreter.GridExecutor.__call__ = launch_afresh


def _remember_types():
    """The interpreter works out the same few types anew for every value, which takes a third of its time.

    A type's name spells out its shape and its elements, so it serves as the key.
    """
    import triton.language as tl
    from triton.runtime import interpreter

    find_numpy_dtype = interpreter._get_np_dtype
    build_block_type = tl.block_type.__init__
    build_tensor = tl.tensor.__init__
    numpy_dtypes = {}
    block_types = {}
    tensors = {}

    def numpy_dtype(kind):
        if kind.name not in numpy_dtypes:
            numpy_dtypes[kind.name] = find_numpy_dtype(kind)
        return numpy_dtypes[kind.name]

    def block_type(self, element_ty, shape):
        key = element_ty.name, *map(operator.index, shape)
        if key not in block_types:
            build_block_type(self, element_ty, shape)
            block_types[key] = vars(self).copy()
        vars(self).update(block_types[key])

    def tensor(self, handle, type):
        if type.name not in tensors:
            build_tensor(self, None, type)
            tensors[type.name] = vars(self).copy()
        vars(self).update(tensors[type.name], handle=handle)

    interpreter._get_np_dtype = numpy_dtype
    tl.block_type.__init__ = block_type
    tl.tensor.__init__ = tensor


def _allow_run_time_loop_bounds():
    """Triton 3.6 converts an array of one element with `int`, which NumPy refuses from 2.4 on."""
    from triton.runtime import interpreter

    patch = interpreter._patch_lang_tensor

    def patch_index_too(tensor, scope):
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_index_too


def enable():
    if importlib.util.find_spec("triton") is None:
        return
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    _patch_once_a_launch()
    _remember_types()
    _allow_run_time_loop_bounds()

    def widened(handle):
        if handle.dtype.scalar != tl.bfloat16:
            return handle
        return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    cast = InterpreterBuilder.cast_impl
    dot = InterpreterBuilder.create_dot

    def cast_impl(self, handle, kind):
        if kind.scalar != tl.bfloat16:
            return cast(self, widened(handle), kind)
        rounded = torch.tensor(widened(handle).data).bfloat16()
        return TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)

    def create_dot(self, a, b, *rest):
        return dot(self, widened(a), widened(b), *rest)

    # Our kernels do no other arithmetic in 16 bits.
    InterpreterBuilder.cast_impl = cast_impl
    InterpreterBuilder.create_dot = create_dot
