"""Says where each tensor of the authors' release lives among ours, and translates state dicts."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Part(NamedTuple):
    """Where a released tensor lives: one of our keys, an index into it, and its orientation."""

    key: str
    index: Any = ...
    transposed: bool = False

    @property
    def is_whole(self) -> bool:
        return self.index is ... and not self.transposed

    @property
    def is_unused(self) -> bool:
        return self.key.startswith("unused.")

    def holder(self, owner: nn.Module) -> Tensor:
        """Our tensor, of which this is all or a slice."""
        return operator.attrgetter(self.key)(owner)

    def view(self, tensor: Tensor) -> Tensor:
        part = tensor if self.index is ... else tensor[self.index]
        return part.mT if self.transposed else part


Layout = dict[str, Part]  # by released key, in the release's order, which its optimisers' states follow


def linear_layout(released: str, ours: str, bias: bool = True) -> Layout:
    names = ("weight", "bias") if bias else ("weight",)
    return {f"{released}.{name}": Part(f"{ours}.{name}") for name in names}


def stacked_layout(released: str, weight: str, bias: str, index: int) -> Layout:
    return {f"{released}.weight": Part(weight, index), f"{released}.bias": Part(bias, index)}


def within(layout: Layout, path: str) -> Layout:
    """The entries of one released module or tensor."""
    return {key: part for key, part in layout.items() if f"{key}.".startswith(f"{path}.")}


def ancestors(path: str) -> Iterator[str]:
    """The path itself, then each module around it."""
    while path:
        yield path
        path = path.rpartition(".")[0]


def unused(tensor: Tensor) -> nn.Parameter:
    """A released weight that changes no result. Frozen, it does not stall distributed training."""
    return nn.Parameter(tensor.detach(), requires_grad=False)


class _Translation:
    """The hooks of `state_dict` and `load_state_dict`. A class, as closures could not be pickled.

    A weight that pruning or an adapter has replaced has no released key. Its tensors keep their own.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.our_keys = list(dict.fromkeys(part.key for part in layout.values()))

    def save(self, module: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
        ours = {key: state.pop(prefix + key) for key in self.our_keys if prefix + key in state}
        for released, part in self.layout.items():
            if part.key in ours:
                state[prefix + released] = part.view(ours[part.key])

    @torch.no_grad()
    def load(
        self,
        module: nn.Module,
        state: dict[str, Tensor],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        current = dict(module.named_parameters()) | dict(module.named_buffers())
        ours = {key: current[key].clone() for key in self.our_keys if key in current}
        for released, part in self.layout.items():
            if part.key not in ours:
                continue
            given = state.pop(prefix + released, None)
            if given is None:
                missing.append(prefix + released)
                continue
            if ours[part.key].is_meta:  # it has no memory to copy into, as before `assign=True`
                ours[part.key] = torch.zeros_like(ours[part.key], device=given.device)
            view = part.view(ours[part.key])
            if given.shape == view.shape:
                view.copy_(given)
            else:
                errors.append(
                    f"size mismatch for {prefix + released}: the checkpoint has "
                    f"{list(given.shape)}, and the model {list(view.shape)}."
                )
        state.update({prefix + key: tensor for key, tensor in ours.items()})


def translate_state_dicts(module: nn.Module, layout: Layout) -> None:
    """`state_dict()` then gives views under the released keys, and loading takes those keys."""
    translation = _Translation(layout)
    # PyTorch sets an attribute on this hook, which a bound method would refuse.
    save: Callable[..., None] = functools.partial(translation.save)
    module.register_state_dict_post_hook(save)
    module.register_load_state_dict_pre_hook(translation.load)
