"""Every use of PyTorch's private functions, for what it offers no public way to do.

`tests/vrkernels/test_torch_state.py` tries each. Those that only exporting or the benchmark needs are
looked up when they are used, so a PyTorch that moves one of them still runs the operators.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.module_tracker import ModuleTracker

_PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter, type(None)])


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is active."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def needs_dispatcher(tensors: Iterable[Any]) -> bool:
    """Whether a tracer, a dispatch mode or a tensor subclass has to see this call as one operator."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
        or not _PLAIN_TYPES.issuperset(map(type, tensors))
    )


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """Asked outside the trace, as in PyTorch 2.11 torch.compile takes the answer to be yes."""
    return torch.compiler.is_exporting()


def onednn_takes_bfloat16() -> bool:
    """Whether PyTorch hands bfloat16 products to oneDNN, which on plain AVX-512 only imitates them."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _reentrant_checkpoints() -> list[tuple[Any, str]]:
    """Each is an `autograd.Function` with `ctx.run_function`, also in DeepSpeed and Megatron."""
    found = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name == "forward" and code.co_varnames[:1] == ("ctx",):
            context = frame.f_locals.get("ctx")
            if hasattr(context, "run_function"):
                found.append((context, "run_function"))
        frame = frame.f_back
    return found


def _hooked_checkpoints() -> list[tuple[Any, str]]:
    """Each has hooks on saved tensors, which hold its record. Only the innermost hooks can be read."""
    autograd = torch._C._autograd
    stack = []
    while hooks := autograd._top_saved_tensors_default_hooks(True):
        stack.append(hooks)
        autograd._pop_saved_tensors_default_hooks()
    for hooks in reversed(stack):
        autograd._push_saved_tensors_default_hooks(*hooks)
    ours = [pack for pack, _ in stack if getattr(pack, "__module__", "") == "torch.utils.checkpoint"]
    held = [cell.cell_contents for pack in ours for cell in pack.__closure__ or ()]
    return [(record, "recompute_fn") for record in held if hasattr(record, "recompute_fn")]


def open_checkpoints() -> list[tuple[Any, str]]:
    """The activation checkpoints around this call: for each, where it keeps the function to repeat."""
    found = []
    # Only `Function.forward` and inference mode turn forward-mode gradients off.
    if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        found += _reentrant_checkpoints()
    if torch._C._autograd._top_saved_tensors_default_hooks(True):
        found += _hooked_checkpoints()
    return found


def has_hooks(layer: torch.nn.Module) -> bool:
    """Whether calling it runs any hook, of its own or for all modules.

    Those of `FlopCounterMode`'s tracker are passed over, as counting must not change what is counted.
    """
    everywhere = torch.nn.modules.module
    around_forward = (
        *everywhere._global_forward_pre_hooks.values(),
        *everywhere._global_forward_hooks.values(),
    )
    return bool(
        layer._forward_pre_hooks
        or layer._forward_hooks
        or layer._backward_pre_hooks
        or layer._backward_hooks
        or any(not isinstance(getattr(hook, "__self__", None), ModuleTracker) for hook in around_forward)
        or everywhere._global_backward_pre_hooks
        or everywhere._global_backward_hooks
    )


def assert_without_waiting(condition: torch.Tensor, message: str) -> None:
    """Raises `RuntimeError` on the CPU, and fails on the device elsewhere."""
    torch._assert_async(condition, message)


def base_and_version(tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
    """The tensor that it is a view of, or itself, and how often their memory was changed in place."""
    return tensor if tensor._base is None else tensor._base, tensor._version


def is_batched(tensor: torch.Tensor) -> bool:
    """Whether `vmap` has wrapped it. The wrapper has no memory that a kernel could read."""
    return not torch._C._has_storage(tensor)


def outside_tracing() -> AbstractContextManager[Any]:
    """Within it, operators compute real values even while an export traces the code around them."""
    from torch.utils._python_dispatch import _disable_current_modes

    return _disable_current_modes()


def watching_results(note: Callable[[torch.Tensor], None]) -> AbstractContextManager[Any]:
    """Within it, `note` sees each tensor that an operator returns, in backward too."""
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_map_only

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **(kwargs or {}))
            tree_map_only(torch.Tensor, note, result)
            return result

    return Watcher()


def name_for_export(named_tuple: type, name: str) -> None:
    """Lets `torch.export.save` store a program that returns such a tuple."""
    try:
        from torch.utils._pytree import _register_namedtuple
    except ImportError:  # this runs on import; saving such a program then raises PyTorch's own error
        return
    _register_namedtuple(named_tuple, serialized_type_name=name)
