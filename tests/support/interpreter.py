"""Runs Triton kernels on the CPU, and repairs the interpreter's bfloat16.

The interpreter holds bfloat16 as bare 16-bit integers: unpatched, it adds and multiplies those,
and truncates where a GPU rounds.
"""

import importlib.util
import os

import numpy as np
import torch


def _patch_once_a_launch():
    """The interpreter patches the language anew on each device call, which takes most of its time."""
    from triton.runtime import interpreter

    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch(function)

    def launch_afresh(*arguments, **keywords):
        patched.clear()
        return launch(*arguments, **keywords)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh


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
    _allow_run_time_loop_bounds()

    def widened(handle):
        if handle.dtype.scalar != tl.bfloat16:
            return handle
        return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    cast, dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot

    def cast_impl(self, handle, kind):
        if kind.scalar != tl.bfloat16:
            return cast(self, widened(handle), kind)
        rounded = torch.tensor(widened(handle).data).bfloat16()
        return TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)

    def create_dot(self, a, b, *rest):
        return dot(self, widened(a), widened(b), *rest)

    # Our kernels do no other arithmetic in 16 bits.
    InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot = cast_impl, create_dot
