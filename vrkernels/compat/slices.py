"""Released weights that are slices of our stacked parameters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from .layout import Layout, ancestors, within


def set_trainable(owner: nn.Module, layout: Layout, path: str, trainable: bool) -> None:
    """Freezes or thaws exactly the released module or weight at `path`, or changes nothing and raises.

    Weights that change no result stay frozen.
    """
    chosen = within(layout, path)
    changing = {
        part.key: part.holder(owner)
        for part in chosen.values()
        if not part.is_unused and part.holder(owner).requires_grad != trainable
    }
    others = [key for key, part in layout.items() if part.key in changing and key not in chosen]
    if others:
        holders = (outer for outer in ancestors(path) if within(layout, outer).keys() >= set(others))
        enclosing = next(holders, "the model")
        raise RuntimeError(
            f"{path} cannot be {'unfrozen' if trainable else 'frozen'} alone: it is stacked in one "
            f"parameter with {others[0]}. Call requires_grad_({trainable}) on {enclosing}, "
            "which holds the whole stack"
        )
    for tensor in changing.values():
        if isinstance(tensor, nn.Parameter):
            tensor.requires_grad_(trainable)


class Slice(nn.Parameter):
    """A view of our parameter, in the released shape.

    On a plain view, setting `data`, `grad` or `requires_grad` would change the view alone. Here they
    reach the parameter.
    """

    owner: nn.Module
    layout_of_owner: Layout
    path: str

    @classmethod
    def of(cls, owner: nn.Module, layout: Layout, path: str) -> "Slice":
        part = layout[path]
        with torch.enable_grad():  # a loss may use it later
            view: Any = part.view(part.holder(owner)).as_subclass(cls)
        view.owner = owner
        view.layout_of_owner = layout
        view.path = path
        return view

    @property
    def _stack(self) -> Tensor:
        return self.layout_of_owner[self.path].holder(self.owner)

    @property
    def requires_grad(self) -> bool:
        return self._stack.requires_grad

    @requires_grad.setter
    def requires_grad(self, trainable: bool) -> None:
        set_trainable(self.owner, self.layout_of_owner, self.path, trainable)

    def requires_grad_(self, requires_grad: bool = True) -> "Slice":
        self.requires_grad = requires_grad
        return self

    @property
    def data(self) -> Tensor:
        return super().data

    @data.setter
    def data(self, values: Tensor) -> None:
        self.set_(values)

    def set_(self, source: Tensor) -> "Slice":  # type: ignore[override]
        """Copies, as a slice cannot take over another tensor's memory."""
        if source.shape != self.shape:
            raise ValueError(f"{self.path} must stay {list(self.shape)}, not {list(source.shape)}")
        self.detach().copy_(source.detach())
        return self

    @property
    def grad(self) -> Tensor | None:
        whole = self._stack.grad
        return None if whole is None else self.layout_of_owner[self.path].view(whole)

    @grad.setter
    def grad(self, values: Tensor | None) -> None:
        """None gives zeros, as the rest of the stack keeps its gradient."""
        if values is not None and self._stack.grad is None:
            self._stack.grad = torch.zeros_like(self._stack)
        if self.grad is not None:
            self.grad[...] = 0 if values is None else values

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """The model computes with the stack, so the hook goes there and sees this slice of its gradient."""
        part = self.layout_of_owner[self.path]

        def on_stack(grad: Tensor) -> Tensor | None:
            changed = hook(part.view(grad))
            if changed is None:
                return None
            grad = grad.clone()
            part.view(grad).copy_(changed)
            return grad

        return self._stack.register_hook(on_stack)

    def _independent_copy(self) -> nn.Parameter:
        return nn.Parameter(self.detach().clone(), self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Parameter:
        return self._independent_copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._independent_copy().__reduce_ex__(protocol)


def released_weight(owner: nn.Module, layout: Layout, path: str) -> Tensor:
    part = layout[path]
    return part.holder(owner) if part.is_whole else Slice.of(owner, layout, path)


def assign_weight(owner: nn.Module, layout: Layout, path: str, value: Tensor) -> None:
    part = layout[path]
    if part.is_whole:
        module, _, name = part.key.rpartition(".")
        setattr(owner.get_submodule(module), name, value)
    elif not (isinstance(value, Slice) and value.owner is owner and value.path == path):  # as after +=
        raise AttributeError(f"{path} is a slice of a stacked parameter, so write it with copy_")
