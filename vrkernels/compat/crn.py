"""A drop-in for the released Conditional Relation Network (CRN)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from ..nn import ConditionalRelation, SubsetSampler
from ..nn.init import Device, Factory, xavier
from ..ops.arguments import check_int, check_tensor
from ..ops.conditional_relation import conditional_relation
from .layout import Layout, stacked_layout, unused
from .released import ReleasedModule


def layers_in_use(num_objects: int, max_subset_size: int) -> range:
    """Layer i of the release serves subsets of size `num_objects - i`.

    It skips layer 0, the whole set, where it is asked for every size of more than two objects.
    """
    first = int(num_objects > 2 and max_subset_size == num_objects)
    return range(first, min(num_objects - 1, max_subset_size))


def crn_layout(
    prefix: str,
    ours: str,
    spare: nn.ParameterDict,
    layers: range,
    dim: int,
    gated: bool,
    **factory: Unpack[Factory],
) -> Layout:
    """Places a released CRN's layers, whose keys start with `prefix`, in our relation module `ours`.

    Layer 0, where it is stored but never run, is added to `spare`, which must be the owner's `unused`.
    """
    layout: Layout = {}
    for kind in ("", "gate_") if gated else ("",):
        name = f"{prefix}{kind}k_objects_fusion"
        if layers.start:
            key = name.replace(".", "_")
            spare[f"{key}_weight"] = unused(xavier(1, dim, 2 * dim, **factory))
            spare[f"{key}_bias"] = unused(torch.zeros(1, dim, **factory))
            layout |= stacked_layout(f"{name}.0", f"unused.{key}_weight", f"unused.{key}_bias", 0)
        for index, layer in enumerate(layers):
            layout |= stacked_layout(f"{name}.{layer}", f"{ours}.{kind}weight", f"{ours}.{kind}bias", index)
    return layout


def _follow_stack(spare: Tensor, stack: Tensor) -> None:
    """Layer 0 is frozen while it never runs. Once it does, it trains if the other layers do."""
    if not torch.is_grad_enabled() or spare.requires_grad == stack.requires_grad:
        return
    is_shared = torch.distributed.is_available() and torch.distributed.is_initialized()
    if stack.requires_grad and (not stack.is_leaf or (is_shared and torch.distributed.get_world_size() > 1)):
        raise RuntimeError(
            "fewer objects than were configured need a CRN's layer 0, which was frozen when the model was "
            "spread over several devices. Before you wrap the model, call it once on such a batch"
        )
    spare.requires_grad_(stack.requires_grad)


def relate(
    relation: ConditionalRelation,
    x: Tensor,
    cond: Tensor,
    max_subset_size: int,
    spl_resolution: int,
    spare: nn.ParameterDict,
    prefix: str = "",
) -> Tensor:
    """As `relation(x, cond)`, but for any number of objects that the release has layers for.

    `spare` and `prefix` are those that `crn_layout` was given.
    """
    n = x.shape[-3]
    if n == relation.sampler.n:
        return relation(x, cond)
    layers = layers_in_use(n, max_subset_size)
    stacked = layers_in_use(relation.sampler.n, max_subset_size)
    weights = []
    for kind in ("", "gate_") if relation.gate_weight is not None else ("",):
        for part in ("weight", "bias"):
            stack = getattr(relation, f"{kind}{part}")
            rows = stack[max(0, layers.start - stacked.start) : layers.stop - stacked.start]
            if layers.start < stacked.start:
                first = spare[f"{prefix}{kind}k_objects_fusion_{part}".replace(".", "_")]
                _follow_stack(first, stack)
                rows = torch.cat([first, rows])
            weights.append(rows)
    sizes = [n - layer for layer in layers]
    sampler = SubsetSampler(n, sizes, _draws(spl_resolution, n, sizes)).train(relation.training)
    clips = x.shape[1:-3] if relation.training else ()  # each draws its own subsets
    subsets = sampler(x.device, math.prod(clips))
    return conditional_relation(x, cond, subsets.view(*clips, *subsets.shape[1:]), *weights)


def _draws(spl_resolution: int, n: int, sizes: list[int]) -> int:
    return min(spl_resolution, max(math.comb(n, size) for size in sizes))


class CRN(ReleasedModule):
    """The Conditional Relation Network of `thaolmk54/hcrn-videoqa`, with fixed subsets in evaluation.

    Args:
        module_dim: the width of objects, the condition and the results.
        num_objects: the length of `object_list`. As in the release, a shorter list is taken too.
        max_subset_size: despite its name, limits how many sizes are used, counted from the largest.
        gating: multiply each subset's result by a sigmoid gate.
        spl_resolution: subsets drawn for each size.
        device, dtype: of the parameters.
    """

    def __init__(
        self,
        module_dim: int,
        num_objects: int,
        max_subset_size: int,
        gating: bool = False,
        spl_resolution: int = 1,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.module_dim = check_int("module_dim", module_dim, 1)
        self.num_objects = check_int("num_objects", num_objects, 1)
        self.max_subset_size = check_int("max_subset_size", max_subset_size, 0)
        self.gating = gating
        self.spl_resolution = check_int("spl_resolution", spl_resolution, 1)

        layers = layers_in_use(num_objects, max_subset_size)
        sizes = [num_objects - layer for layer in layers]
        self.relation = None
        if sizes:
            t = _draws(spl_resolution, num_objects, sizes)
            self.relation = ConditionalRelation(
                self.module_dim, num_objects, sizes=sizes, t=t, gated=gating, **factory
            )

        self.unused = nn.ParameterDict()
        layout = crn_layout("", "relation", self.unused, layers, self.module_dim, gating, **factory)
        self.use_released_layout(layout)

    def forward(self, object_list: Sequence[Tensor], cond_feat: Tensor) -> list[Tensor]:
        """n tensors `[B, d]` or `[B, K, d]` give a list of such, largest subsets first."""
        layers = layers_in_use(len(object_list), self.max_subset_size)
        if layers.stop > layers_in_use(self.num_objects, self.max_subset_size).stop:
            raise ValueError(
                f"object_list has {len(object_list)} objects, but num_objects is {self.num_objects}"
            )
        check_tensor("cond_feat", cond_feat)
        if self.relation is None or not layers:
            return []
        x = torch.stack(list(object_list), 1)
        if x.dim() not in (3, 4):
            raise ValueError(f"object_list must hold [B, d] or [B, K, d], not {list(x[:, 0].shape)}")
        if cond_feat.dim() != 2 and (cond_feat.dim() != 3 or cond_feat.shape[1] != 1):
            raise ValueError(f"cond_feat must be [B, d] or [B, 1, d], not {list(cond_feat.shape)}")
        cond = cond_feat if cond_feat.dim() == 3 else cond_feat[:, None]
        objects = x if x.dim() == 4 else x[:, :, None]
        out = relate(self.relation, objects, cond, self.max_subset_size, self.spl_resolution, self.unused)
        return list((out if x.dim() == 4 else out[:, :, 0]).unbind(1))
