"""Shows `apply`, `modules()` and `children()` the release's `nn.Linear` layers that we hold in another form.

These stand-ins own no parameters, so `named_parameters()` and `state_dict()` pass over them. They
can be initialised. They are never run, so whatever would need that is refused.
"""

import weakref
from typing import Any, NoReturn

from torch import Tensor, nn

from ..nn.init import reset_biases, reset_weights
from .layout import Layout
from .slices import assign_weight, released_weight, set_trainable

Shapes = dict[str, tuple[int, ...]]  # of layers' weights, by the layers' released paths


def cannot_replace(path: str) -> AttributeError:
    return AttributeError(
        f"{path} cannot be replaced, as the fused model would not run its replacement; "
        "copy values into its weights instead"
    )


class NeverRun(nn.Module):
    """A module of the release that the fused model does not call."""

    _owner: Any
    _path: str

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise RuntimeError(
            f"{self._path} is fused into {type(self._owner).__name__}, so it cannot be run, hooked, pruned "
            "or moved on its own"
        )

    forward = register_parameter = register_buffer = _refuse
    register_forward_hook = register_forward_pre_hook = _refuse
    register_backward_hook = register_full_backward_hook = register_full_backward_pre_hook = _refuse

    def add_module(self, name: str, module: nn.Module | None) -> NoReturn:
        raise cannot_replace(f"{self._path}.{name}")

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        set_trainable(self._owner, self._owner.released_layout, self._path, requires_grad)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward":
            self._refuse()
        super().__setattr__(name, value)


class _Children(dict[str, Any]):
    """Adapters also write to `_modules` directly. `DataParallel` puts copies of the stand-ins there."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __setitem__(self, name: str, module: Any) -> None:
        if not isinstance(module, Listed):
            raise cannot_replace(f"{self.path}.{name}")
        super().__setitem__(name, module)


class Listed(NeverRun):
    """Holds stand-ins, under their released names."""

    def __init__(self, owner: nn.Module, path: str) -> None:
        nn.Module.__init__(self)
        self._path = path
        self._owner_reference = weakref.ref(owner)  # a cycle would keep a deleted model's memory
        self._modules = _Children(path)
        self.training = owner.training

    @property
    def _owner(self) -> Any:
        return self._owner_reference()

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        self._refuse()


class ListedLinear(Listed, nn.Linear):
    def __init__(self, owner: nn.Module, path: str, shape: tuple[int, ...]) -> None:
        super().__init__(owner, path)
        self.out_features, self.in_features = shape

    def __getattr__(self, name: str) -> Any:
        if name not in ("weight", "bias"):
            return super().__getattr__(name)
        layout = self._owner.released_layout
        path = f"{self._path}.{name}"
        return released_weight(self._owner, layout, path) if path in layout else None

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("weight", "bias"):
            super().__setattr__(name, value)
        elif (path := f"{self._path}.{name}") in self._owner.released_layout:
            assign_weight(self._owner, self._owner.released_layout, path, value)
        else:
            self._refuse()

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        return nn.Linear.forward(self, input)

    def reset_parameters(self) -> None:
        reset_weights(self.weight)
        reset_biases(self.bias)


def fused_layers(owner: nn.Module, layout: Layout) -> Shapes:
    """The release's `nn.Linear` layers that are none in `owner`."""
    found: Shapes = {}
    for key, part in layout.items():
        if key.endswith(".weight") and not part.transposed:
            holder = owner.get_submodule(part.key.rpartition(".")[0])
            shape = tuple(part.view(part.holder(owner)).shape)
            if len(shape) == 2 and not isinstance(holder, (nn.Linear, nn.Embedding)):
                found[key.removesuffix(".weight")] = shape
    return found


def stand_ins(owner: nn.Module, layers: Shapes) -> dict[str, Listed]:
    """By the first name of their paths."""
    roots: dict[str, Any] = {}
    for path, shape in layers.items():
        *outer, name = path.split(".")
        siblings = roots
        for depth, step in enumerate(outer, 1):
            if step not in siblings:
                siblings[step] = Listed(owner, ".".join(outer[:depth]))
            siblings = siblings[step]._modules
        siblings[name] = ListedLinear(owner, path, shape)
    return roots
