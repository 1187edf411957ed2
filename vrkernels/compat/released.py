"""Makes each key of a released state dict an attribute path.

The paths are resolved at each access and hold nothing of their own. So they survive moving, copying
and pickling, and `named_parameters()` lists only the parameters that really compute.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from torch import Tensor, nn

from ..nn.init import reset_biases, reset_children, reset_weights
from .layout import Layout, translate_state_dicts, within
from .listed import Listed, NeverRun, cannot_replace, fused_layers, stand_ins
from .slices import assign_weight, released_weight

Self = TypeVar("Self", bound=nn.Module)


def _tensor_keys(module: nn.Module) -> set[str]:
    return {key for key, _ in (*module.named_parameters(), *module.named_buffers())}


class ReleasedModule(nn.Module):
    """A drop-in whose parameters are not laid out as the release's are."""

    def use_released_layout(self, layout: Layout) -> None:
        self._released_layout = layout
        translate_state_dicts(self, layout)
        self._fused_layers = fused_layers(self, layout)
        self._modules.update(stand_ins(self, self._fused_layers))

    def __getstate__(self) -> dict[str, Any]:
        """The stand-ins refer to this very model, so a copy makes its own."""
        real = {name: child for name, child in self._modules.items() if not isinstance(child, Listed)}
        return super().__getstate__() | {"_modules": real}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fused_layers" not in state:  # a pickle of release 0.1.0
            self._fused_layers = fused_layers(self, self.released_layout)
        self._modules.update(stand_ins(self, self._fused_layers))

    def reset_parameters(self) -> None:
        reset_children(self)
        for name, weight in self.unused.items():
            (reset_weights if name.endswith("weight") else reset_biases)(weight)

    @property
    def released_layout(self) -> Layout:
        return self.__dict__.get("_released_layout", {})

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        """Weights that change no result stay frozen, so that they never stall distributed training."""
        for key, parameter in self.named_parameters():
            parameter.requires_grad_(requires_grad and not key.startswith("unused."))
        return self

    def __getattr__(self, name: str) -> Any:
        try:
            found = super().__getattr__(name)
            if not isinstance(found, Listed):  # that has only some of the released part's layers
                return found
        except AttributeError:
            if not within(self.released_layout, name):
                raise
        layout = self.released_layout
        return released_weight(self, layout, name) if name in layout else _module(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.released_layout:
            assign_weight(self, self.released_layout, name, value)
        elif within(self.released_layout, name) and not isinstance(value, Listed):
            raise cannot_replace(name)
        else:
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(key.partition(".")[0] for key in self.released_layout)})


def _our_own_module(owner: ReleasedModule, path: str) -> nn.Module | None:
    """The module of ours that has just the released one's tensors, under the same names."""
    parts = {key.removeprefix(f"{path}."): part for key, part in within(owner.released_layout, path).items()}
    if not all(part.is_whole and part.key.endswith(f".{key}") for key, part in parts.items()):
        return None
    ours, *others = {part.key.removesuffix(f".{key}") for key, part in parts.items()}
    module = owner.get_submodule(ours)
    keys = _tensor_keys(module)
    if isinstance(module, nn.Linear):  # pruning renames its tensors
        keys = {"weight"} if module.bias is None else {"weight", "bias"}
    return module if not others and keys == parts.keys() else None


def _module(owner: ReleasedModule, path: str) -> nn.Module:
    """What stands for the released module at `path`: one of ours, or else a handle on its weights."""
    if path not in owner._fused_layers and (module := _our_own_module(owner, path)) is not None:
        return module
    weight = owner.released_layout.get(f"{path}.weight")
    is_linear = weight is not None and not weight.transposed
    return (ReleasedLinear if is_linear else ReleasedPart)(owner, path)


class _Weights(Mapping[str, Tensor]):
    """Takes the place of a module's own parameters."""

    def __init__(self, owner: ReleasedModule, paths: dict[str, str]) -> None:
        self.owner = owner
        self.paths = paths

    def __getitem__(self, name: str) -> Tensor:
        return released_weight(self.owner, self.owner.released_layout, self.paths[name])

    def __setitem__(self, name: str, value: Tensor) -> None:
        assign_weight(self.owner, self.owner.released_layout, self.paths[name], value)

    def __delitem__(self, name: str) -> NoReturn:
        raise cannot_replace(self.paths[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)


class ReleasedPart(NeverRun):
    """A module of the release that the fused model has no counterpart for: a handle on its weights."""

    _owner: ReleasedModule

    def __init__(self, owner: ReleasedModule, path: str) -> None:
        nn.Module.__init__(self)
        self.__dict__["_owner"] = owner  # not as a submodule
        self._path = path
        layout = owner.released_layout
        names = [key.removeprefix(f"{path}.").partition(".")[0] for key in within(layout, path)]
        paths = {name: f"{path}.{name}" for name in names}
        weights = {name: child for name, child in paths.items() if child in layout}
        self.__dict__["_parameters"] = _Weights(owner, weights)
        self._modules.update({name: _module(owner, paths[name]) for name in paths if name not in weights})
        self.training = owner.training

    @property
    def _layout(self) -> Layout:
        return within(self._owner.released_layout, self._path)

    def _whole_tensors(self) -> set[str]:
        """Our keys whose every slice lies within this part."""
        own = self._layout
        elsewhere = {part.key for key, part in self._owner.released_layout.items() if key not in own}
        return {part.key for part in own.values()} - elsewhere

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """Stacks that lie within this part come whole, so that they can be optimised and frozen."""
        whole = self._whole_tensors()
        found: dict[str, Any] = {}
        for name, weight in self.named_parameters(recurse=recurse):
            part = self._owner.released_layout[f"{self._path}.{name}"]
            if part.key in whole:
                found[part.key] = part.holder(self._owner)
            else:
                found[name] = weight
        return iter(found.values())

    def train(self, mode: bool = True) -> "ReleasedPart":
        """Sets the mode of each module of ours whose weights all lie within this part."""
        whole = self._whole_tensors()
        for prefix, module in self._owner.named_modules():
            keys = {f"{prefix}.{key}" for key in _tensor_keys(module)}
            if keys and keys <= whole:
                module.train(mode)
        self.training = mode
        return self

    _apply = NeverRun._refuse

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._modules:
            raise cannot_replace(f"{self._path}.{name}")
        if name in self._parameters:
            self._parameters[name] = value
        else:
            super().__setattr__(name, value)

    def __getitem__(self, index: int | slice) -> Any:
        """As in a `ModuleList`."""
        return list(self.children())[index]

    def __setitem__(self, index: int, module: nn.Module) -> None:
        raise cannot_replace(f"{self._path}.{index}")

    def __len__(self) -> int:
        return len(self._modules)

    def __bool__(self) -> bool:
        return True


class ReleasedLinear(ReleasedPart, nn.Linear):
    """So that code which initialises every `nn.Linear` of a part finds this one."""

    def __init__(self, owner: ReleasedModule, path: str) -> None:
        super().__init__(owner, path)
        self.out_features, self.in_features = self.weight.shape
        if "bias" not in self._parameters:
            self.bias = None  # type: ignore[assignment]

    forward = nn.Linear.forward  # type: ignore[assignment]
