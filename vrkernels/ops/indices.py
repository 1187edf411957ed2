"""Holds indices to their range: by an exception on the CPU, and elsewhere on the device, without a wait."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .._torch_state import base_and_version, is_exporting
from .registry import LIBRARY

# The sampler's results on a GPU, each with its `n` and its version. Every training step passes some on.
_DRAWN = WeakIdKeyDictionary()


def _check_on_cpu(indices: Tensor, name: str, low: int, end: int) -> Tensor:
    if indices.numel():
        smallest, largest = (int(bound) for bound in torch.aminmax(indices))
        if smallest < low or largest >= end:
            wrong = smallest if smallest < low else largest
            raise ValueError(f"{name} holds {wrong}, outside the range from {low} to {end - 1}")
    return indices.to(torch.int32, memory_format=torch.contiguous_format, copy=True)


def _check_on_device(indices: Tensor, name: str, low: int, end: int) -> Tensor:
    """Looks each index up in a list of the valid ones, so that `gather`'s own assertion fails."""
    valid = torch.arange(low, end, dtype=torch.int32, device=indices.device)
    places = indices - low if low else indices
    return valid.gather(0, places.reshape(-1)).view(indices.shape)


# An operator of its own, so that torch.compile cannot simplify the check away.
LIBRARY.define("check_indices(Tensor indices, str name, int low, SymInt end) -> Tensor")
LIBRARY.impl("check_indices", _check_on_cpu, "CPU")
LIBRARY.impl("check_indices", _check_on_device, "CompositeExplicitAutograd")
torch.library.register_fake(
    "vrkernels::check_indices",
    lambda indices, name, low, end: indices.new_empty(indices.shape, dtype=torch.int32),
    lib=LIBRARY,
)


def _is_watched(indices: Tensor) -> bool:
    """Whether PyTorch counts its changes, and a check would cost launches."""
    return not (indices.is_cpu or torch.compiler.is_compiling() or indices.is_inference())


def note_drawn(subsets: Tensor, n: int) -> None:
    """They and their views need no check until they are changed."""
    if _is_watched(subsets):
        _DRAWN[subsets] = n, base_and_version(subsets)[1]


def _is_as_drawn(indices: Tensor, end: int) -> bool:
    base, version = base_and_version(indices)
    drawn = _DRAWN.get(base)
    return drawn is not None and drawn[0] <= end and drawn[1] == version


def checked_indices(name: str, indices: Tensor, end: int, *, padded: bool) -> Tensor:
    """`indices` as int32. They must be below `end`, and not negative but for the -1 of padding."""
    low = -1 if padded else 0
    if is_exporting():  # the program must hold no operator of ours, and ONNX lets a negative place wrap
        return _check_on_device(indices.long().masked_fill(indices < low, end), name, low, end)
    if padded and _is_watched(indices) and _is_as_drawn(indices, end):
        return indices
    return torch.ops.vrkernels.check_indices.default(indices, name, low, end)
