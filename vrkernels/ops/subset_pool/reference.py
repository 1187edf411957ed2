import torch
from torch import Tensor


def subset_pool(x: Tensor, subsets: Tensor, reduce: str) -> Tensor:
    """`x [B, n, F]` and `subsets [1 or B, rows, k]` give `[B, rows, F]`."""
    batch, n, features = x.shape
    _, rows, width = subsets.shape
    if width == 0:
        subsets = subsets.new_full((1, rows, 1), -1)
        width = 1
    member = (subsets >= 0) & (subsets < n)
    # Padding reads an extra object that changes no result.
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    neutral = wide.new_full((batch, 1, features), -torch.inf if reduce == "max" else 0)
    first = torch.arange(batch, device=x.device)[:, None, None] * (n + 1)
    index = (first + torch.where(member, subsets, n)).flatten()
    members = torch.cat([wide, neutral], 1).flatten(0, 1).index_select(0, index)
    members = members.view(batch, rows, width, features)
    count = member.sum(-1, keepdim=True)
    if reduce == "max":
        top = members.amax(2)
        # A maximum of -inf ties with the padding, whose share of the gradient goes back to the members.
        top = top * torch.where(top == -torch.inf, width / count.clamp(min=1).to(top.dtype), 1)
        return top.masked_fill(count == 0, 0).to(x.dtype)
    total = members.sum(2) if width > 1 else members.squeeze(2)
    return (total / count.clamp(min=1) if reduce == "mean" else total).to(x.dtype)
