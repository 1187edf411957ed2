from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def per_size_product(rows: Tensor, weight: Tensor) -> Tensor:
    """`[S, ..., f]` times `[S, e, f]`."""
    return (rows.flatten(1, -2) @ weight.mT).view(*rows.shape[:-1], weight.shape[1])


def conditional_relation(
    x: Tensor,
    cond: Tensor,
    subsets: Tensor,
    weight: Tensor,
    bias: Tensor,
    gate_weight: Tensor | None = None,
    gate_bias: Tensor | None = None,
    *,
    form: str = "additive",
    product: Callable[[Tensor, Tensor], Tensor] = per_size_product,
) -> Tensor:
    n, K, d = x.shape[-3:]
    S, t, _ = subsets.shape[-3:]
    # The means of all subsets are one product of x with a matrix of memberships.
    member = (subsets[..., None] == torch.arange(n, device=x.device)).sum(-2)
    size = member.sum(-1, keepdim=True)
    pooled = (member.to(x.dtype) / size.clamp(min=1)).flatten(-3, -2) @ x.flatten(-2)
    pooled = pooled.unflatten(-1, (K, d)).unflatten(-3, (S, t)).movedim(-4, 0)
    cond = cond.view((1,) * (x.dim() - 1 - cond.dim()) + cond.shape)
    if form == "multiplicative":
        pooled = torch.cat([pooled, *(pooled * c[..., None, None, :] for c in cond.unbind(-2))], -1)
    pooled = pooled.contiguous()
    flat_cond = cond.flatten(-2)[..., None, None, :]
    flat_cond = flat_cond.expand(S, *flat_cond.shape)

    def affine(layer_weight: Tensor, layer_bias: Tensor) -> Tensor:
        """The condition's share is multiplied once, and not for each subset."""
        for_pooled, for_cond = layer_weight.split([pooled.shape[-1], flat_cond.shape[-1]], -1)
        return product(pooled, for_pooled) + (
            product(flat_cond, for_cond) + layer_bias.view(S, *[1] * (pooled.dim() - 2), layer_bias.shape[1])
        )

    activated = F.elu(affine(weight, bias))
    if gate_weight is not None and gate_bias is not None:
        activated = activated * affine(gate_weight, gate_bias).sigmoid()
    drawn = (size > 0).to(x.dtype)[..., None]
    return (activated.movedim(0, -4) * (drawn / drawn.sum(-3, keepdim=True).clamp(min=1))).sum(-3)
