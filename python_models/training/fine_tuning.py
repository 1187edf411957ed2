"""Starts a model from another's weights, and keeps parts of it from learning."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

from ..core.errors import InputError, tell, warn
from ..core.family import AxisNames, Trained
from ..core.text import PAD, UNKNOWN
from ..data.io.recipes import recipe_differences

_AUTHORS_SPELLING = {PAD: "<NULL>", UNKNOWN: "<UNK>"}
_NORMS_WITH_STATISTICS = nn.BatchNorm1d, nn.BatchNorm2d
Axes = Mapping[int, Sequence[str]]  # a weight's axes of words or answers, with each index's name


def _places_of_shared(own: Sequence[str], earlier: Sequence[str]) -> tuple[list[int], list[int]]:
    """Where the names that both have stand in `own`, and in `earlier`."""
    place = {name: index for index, name in enumerate(earlier)}
    place |= {ours: place[theirs] for ours, theirs in _AUTHORS_SPELLING.items() if theirs in place}
    shared = [index for index, name in enumerate(own) if name in place]
    return shared, [place[own[index]] for index in shared]


def _copy(weight: Tensor, axes: Axes, earlier: Tensor, earlier_axes: Axes) -> int:
    """Copies what the two have in common, and returns how many numbers that was."""
    unnamed = [axis for axis in range(weight.dim()) if axis not in axes]
    if weight.dim() != earlier.dim() or axes.keys() != earlier_axes.keys():
        return 0
    if any(weight.shape[axis] != earlier.shape[axis] for axis in unnamed):
        return 0
    if not axes:
        return weight.copy_(earlier).numel()
    places = [torch.arange(size) for size in weight.shape]
    for axis, names in axes.items():
        own, theirs = _places_of_shared(names, earlier_axes[axis])
        places[axis] = torch.tensor(own, dtype=torch.long)
        earlier = earlier.index_select(axis, torch.tensor(theirs, dtype=torch.long))
    weight[torch.meshgrid(*places, indexing="ij")] = earlier
    return earlier.numel()


def _listed(names: Iterable[str], most: int = 8) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _labels(trained: Trained) -> AxisNames:
    return trained.family.labels(trained.model) if trained.family.labels else {}


@torch.no_grad()
def start_from(trained: Trained, earlier: Trained, name: str) -> None:
    """Matches weights by their key, and words, answers and the like by their name. Both are on the CPU."""
    weights = trained.model.state_dict()
    earlier_weights = earlier.model.state_dict()
    labels = _labels(trained)
    earlier_labels = _labels(earlier)
    copied = {
        key: _copy(weight, labels.get(key, {}), earlier_weights[key], earlier_labels.get(key, {}))
        for key, weight in weights.items()
        if key in earlier_weights
    }
    kept = sum(copied.values())
    if not kept:
        raise InputError(f"no weight of {name} fits this model; leave its sizes as they were")

    total = sum(weight.numel() for weight in weights.values())
    tell(f"Kept {kept:,} of {total:,} weights ({kept / total:.1%}) from {name}.")
    for kind in ("words", "answers"):
        if own := getattr(trained.saved.schema, kind):
            known = {*getattr(earlier.saved.schema, kind), *_AUTHORS_SPELLING}
            added = [item for item in own if item not in known]
            examples = f" ({_listed(added)})" if added else ""
            tell(f"  {kind}: {len(own) - len(added):,} kept, {len(added):,} new{examples}")
    if fresh := [key for key, weight in weights.items() if weight.numel() and not copied.get(key)]:
        tell(f"  started afresh: {_listed(key.rpartition('.')[0] or key for key in fresh)}")
    earlier_recipe = getattr(earlier.saved, "recipe", None)
    recipe = getattr(trained.saved, "recipe", None)
    if earlier_recipe and recipe and (differences := recipe_differences(earlier_recipe, recipe)):
        warn(f"the recipe of these features differs from that of {name}: {'; '.join(differences)}")


def freeze(model: nn.Module, parts: Sequence[str]) -> None:
    """A part is a layer's or a weight's name, such as `text` or `text.embedding`."""

    def is_within(name: str, part: str) -> bool:
        return f"{name}.".startswith(f"{part}.")

    weights = dict(model.named_parameters(remove_duplicate=False))
    for part in parts:
        inside = [weight for name, weight in weights.items() if is_within(name, part)]
        if not inside:
            depth = part.count(".") + 1
            known = (".".join(name.split(".")[:depth]) for name in weights)
            raise InputError(f"the model has no part {part!r} to freeze; it has {_listed(known, most=40)}")
        for weight in inside:
            weight.requires_grad_(False)
    if not any(weight.requires_grad for weight in weights.values()):
        raise InputError(f"freezing {', '.join(parts)} leaves nothing to train")
    for name, layer in model.named_modules():
        if isinstance(layer, _NORMS_WITH_STATISTICS) and any(is_within(name, part) for part in parts):
            layer.eval()  # or its running statistics would still move
    if parts:
        frozen = sum(weight.numel() for weight in model.parameters() if not weight.requires_grad)
        tell(f"Froze {frozen:,} weights, in {', '.join(parts)}.")
