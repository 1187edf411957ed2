import torch
import torch.nn.functional as F
from torch import Tensor

from ..masking import keep, keep_rows

LEAST_MASS = 1e-6  # added to the sum that a move divides by


def _mixing_matrices(operations: Tensor) -> Tensor:
    """`[B, S, 3, 6]`: each new set's weights on current, held, kept, current held, moved and all."""
    skip, move, hold, merge, recall, keep_one, keep_both, keep_either = operations.unbind(-1)
    zero = torch.zeros_like(skip)
    restart = hold + keep_one + keep_both + keep_either
    stay = skip + move + recall
    current = [skip + merge, merge, recall, -merge, move, restart]
    held = [hold, stay, zero, zero, zero, zero]
    kept = [keep_one + keep_either, keep_either, stay + hold + merge, keep_both - keep_either, zero, zero]
    return torch.stack([*current, *held, *kept], -1).unflatten(-1, (3, 6))


def word_walk(
    operations: Tensor,
    relations: Tensor,
    filters: Tensor,
    edges: Tensor,
    *,
    mask: Tensor | None = None,
    step_mask: Tensor | None = None,
) -> Tensor:
    dtype = operations.dtype
    exact = torch.promote_types(dtype, torch.float32)  # 16-bit rounding would pile up over the steps
    operations, relations, filters, edges = (x.to(exact) for x in (operations, relations, filters, edges))
    if step_mask is not None:  # a padded step skips, and filters nothing
        skip = F.pad((~step_mask[..., None]).to(exact), (0, operations.shape[2] - 1))
        operations = keep_rows(operations, step_mask) + skip
        relations = keep_rows(relations, step_mask)
        filters = filters.masked_fill(~step_mask[..., None], 1)
    if mask is not None:
        filters = keep(filters, mask[:, None])
        edges = keep_rows(edges, mask[:, :, None] & mask[:, None])

    # All that does not depend on the state is computed for every step at once.
    transitions = torch.einsum("bsr,bijr->bsij", relations, edges)
    factors = F.pad(filters[:, :, None], (0, 0, 0, 2), value=1.0)
    everything = keep(filters.new_ones(edges.shape[:2]), mask)[:, None]
    states = [F.pad(everything, (0, 0, 0, 2))]
    steps = zip(_mixing_matrices(operations).unbind(1), transitions.unbind(1), factors.unbind(1), strict=True)
    for mixing, transition, factor in steps:
        current, held, _ = states[-1].split(1, 1)
        moved = (current / (current.sum(-1, keepdim=True) + LEAST_MASS)) @ transition
        terms = torch.cat([states[-1], current * held, moved, everything], 1)
        states.append(mixing @ terms * factor)
    return keep(torch.stack(states, 1), None if mask is None else mask[:, None, None]).to(dtype)
