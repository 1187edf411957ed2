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
    (n, K, d), (S, t, _) = x.shape[-3:], subsets.shape[-3:]
    member = (subsets[..., None] == torch.arange(n, device=x.device)).sum(-2)
    size = member.sum(-1, keepdim=True)
    g = (member.to(x.dtype) / size.clamp(min=1)).flatten(-3, -2) @ x.flatten(-2)
    g = g.unflatten(-1, (K, d)).unflatten(-3, (S, t)).movedim(-4, 0)
    cond = cond.view((1,) * (x.dim() - 1 - cond.dim()) + cond.shape)
    if form == "multiplicative":
        g = torch.cat([g, *(g * c[..., None, None, :] for c in cond.unbind(-2))], -1)
    g, flat = g.contiguous(), cond.flatten(-2)[..., None, None, :]
    flat = flat.expand(S, *flat.shape)

    def affine(w: Tensor, b: Tensor) -> Tensor:
        w_g, w_c = w.split([g.shape[-1], flat.shape[-1]], -1)
        return product(g, w_g) + (product(flat, w_c) + b.view(S, *[1] * (g.dim() - 2), b.shape[1]))

    h = F.elu(affine(weight, bias))
    if gate_weight is not None and gate_bias is not None:
        h = h * affine(gate_weight, gate_bias).sigmoid()
    drawn = (size > 0).to(x.dtype)[..., None]
    return (h.movedim(0, -4) * (drawn / drawn.sum(-3, keepdim=True).clamp(min=1))).sum(-3)
