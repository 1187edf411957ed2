"""Lets a run of the authors' release resume."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .layout import Layout, Part, ancestors, within
from .released import ReleasedModule

State = dict[str, Any]  # of one parameter


class _Weight(NamedTuple):
    """A parameter as a saved optimiser knew it, and its place in ours."""

    name: str
    parameter: Tensor
    part: Part
    trainable: bool


def _trained_in_release(owner: nn.Module, layout: Layout, key: str) -> bool:
    """We always freeze an unused weight. The release did so only along with the module around it."""
    for path in ancestors(key):
        if used := [part for part in within(layout, path).values() if not part.is_unused]:
            return any(part.holder(owner).requires_grad for part in used)
    return True


def _as_they_are(named: Iterator[tuple[str, nn.Parameter]]) -> list[_Weight]:
    return [_Weight(name, parameter, Part(""), parameter.requires_grad) for name, parameter in named]


def _released_weights(model: nn.Module) -> list[_Weight]:
    """What `named_parameters()` would list if each drop-in within `model` were the release's class."""
    weights: list[_Weight] = []
    listed: set[Tensor] = set()
    for prefix, module in model.named_modules():
        found = _as_they_are(module.named_parameters(prefix, recurse=False))
        if isinstance(module, ReleasedModule):
            layout = module.released_layout
            for key, part in layout.items():
                if isinstance(parameter := part.holder(module), nn.Parameter):
                    trainable = _trained_in_release(module, layout, key)
                    found.append(_Weight(f"{prefix}.{key}".lstrip("."), parameter, part, trainable))
        weights += [weight for weight in found if weight.parameter not in listed]
        listed.update(weight.parameter for weight in found)
    return weights


def _is_elementwise(name: str, value: Any) -> bool:
    """A moment or a momentum, as against a count of steps."""
    return name != "step" and isinstance(value, Tensor) and value.dim() > 0


def _misfit(weights: Sequence[_Weight], states: Sequence[State]) -> str | None:
    """Why those states cannot be those weights', if so."""
    if len(weights) != len(states):
        return f"it has {len(states)} parameters, and the release has {len(weights)}"
    for weight, state in zip(weights, states, strict=True):
        shape = weight.part.view(weight.parameter).shape
        for name, value in state.items():
            if _is_elementwise(name, value) and value.shape != shape:
                return f"its {name} for {weight.name} is {list(value.shape)}, not {list(shape)}"
    return None


def _recognize(model: nn.Module, states: Sequence[State]) -> list[_Weight]:
    """The saved optimiser was over the release's parameters or ours: all, or those not frozen."""
    released = _released_weights(model)
    for weights in (released, _as_they_are(model.named_parameters())):
        for candidate in (weights, [weight for weight in weights if weight.trainable]):
            if _misfit(candidate, states) is None:
                return candidate
    raise ValueError(
        f"the optimiser's state does not fit this model: {_misfit(released, states)}. Build the model "
        "with the checkpoint's arguments, and freeze what was frozen then"
    )


def _stack(slices: Sequence[tuple[_Weight, State]]) -> State:
    """One parameter's state, from those of the released weights that it holds."""
    trained = [(weight, state) for weight, state in slices if state and not weight.part.is_unused]
    if trained and (absent := [weight.name for weight, state in slices if not state]):
        raise ValueError(
            f"{', '.join(absent)} never had a gradient, unlike the rest of the same stack, so the next "
            "step could not be the release's. Load only the weights, and start a new optimiser"
        )
    stacked: State = {}
    for weight, state in trained:
        for name, value in state.items():
            if _is_elementwise(name, value):
                if name not in stacked:
                    stacked[name] = torch.zeros_like(weight.parameter, dtype=value.dtype, device=value.device)
                weight.part.view(stacked[name]).copy_(value)
            elif stacked.setdefault(name, copy.deepcopy(value)) != value:
                raise ValueError(
                    f"{weight.name} has {name} {value} and {trained[0][0].name} has {stacked[name]}, "
                    "but they are stacked in one parameter, which has only one"
                )
    return stacked


def _only_group(groups: Sequence[dict[str, Any]]) -> dict[str, Any]:
    if len(groups) != 1:
        raise ValueError(f"the optimiser must have one group of parameters, not {len(groups)}")
    return groups[0]


def convert_optimizer_state(
    model: nn.Module, state: Mapping[str, Any], *, optimizer: torch.optim.Optimizer | None = None
) -> dict[str, Any]:
    """Turn the Adam or SGD `state_dict()` of a released checkpoint into one for `model.parameters()`.

    A state that was saved with the drop-in passes too, so one line resumes either kind of checkpoint.

    Args:
        model: a drop-in, or any module that holds some, with the same parts frozen as in the saved run.
        state: the checkpoint's `optimizer`. It is not changed.
        optimizer: the one that will load the result, if that has only some of the parameters: those
            that require gradients, say.
    """
    if not isinstance(state, Mapping) or not {"state", "param_groups"} <= state.keys():
        raise ValueError("state must be an optimiser's state_dict(), with `state` and `param_groups`")
    has_stacks = any(isinstance(module, ReleasedModule) for module in model.modules())
    if not has_stacks and len(state["param_groups"]) > 1:
        return copy.deepcopy(dict(state))  # TRN's parameters are the release's own, in whatever groups
    group = _only_group(state["param_groups"])
    # Before PyTorch 1.6, these keys were addresses and not positions.
    states = [state["state"].get(key, {}) for key in group["params"]]
    slices: dict[Tensor, list[tuple[_Weight, State]]] = {parameter: [] for parameter in model.parameters()}
    for weight, saved in zip(_recognize(model, states), states, strict=True):
        slices[weight.parameter].append((weight, saved))

    parameters = list(slices) if optimizer is None else _only_group(optimizer.param_groups)["params"]
    if any(parameter not in slices for parameter in parameters):
        raise ValueError("optimizer has a parameter that is not model's")
    converted = {}
    for index, parameter in enumerate(parameters):
        if stacked := _stack(slices[parameter]):
            converted[index] = stacked
    settings = {name: copy.deepcopy(value) for name, value in group.items() if name != "param_names"}
    return {"state": converted, "param_groups": [settings | {"params": list(range(len(parameters)))}]}
