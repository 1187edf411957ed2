"""Every use of PyTorch's private functions, for what it offers no public way to do.

`tests/vrkernels/test_torch_state.py` tries each. Those that only exporting or the benchmark needs are
looked up when they are used, so a PyTorch that moves one of them still runs the operators.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.autograd import forward_ad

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
