"""The operators as the papers write them, batched but with no algebra applied.

The pairwise operators have no entry: their equations are already the eager form.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from vrkernels.bench.forms import Operator
from vrkernels.ops.masking import keep_rows


def conditional_relation(
    x: Tensor, cond: Tensor, subsets: Tensor, weight: Tensor, bias: Tensor,
    gate_weight: Tensor | None = None, gate_bias: Tensor | None = None, *, form: str,
) -> Tensor:  # fmt: skip
    """A clip and a size at a time. `x` is `[B, clips, n, K, d]`, and `subsets` `[clips, S, t, k]`."""
    layers = list(zip(weight.unbind(), bias.unbind(), strict=True))
    gates = [] if gate_weight is None or gate_bias is None else list(zip(gate_weight, gate_bias, strict=True))
    conditions = cond.expand(-1, x.shape[1], -1, -1).unbind(1)
    results = []
    for clip, own, table in zip(x.unbind(1), conditions, subsets.tolist(), strict=True):
        objects = clip.unbind(1)
        for size, rows in enumerate(table):
            g = torch.stack([torch.stack([objects[i] for i in row if i >= 0]).mean(0) for row in rows], 1)
            spread = [c[:, None, None].expand_as(g) for c in own.unbind(1)]
            products = [g * c for c in spread] if form == "multiplicative" else []
            joined = torch.cat([g, *products, *spread], -1)
            h = F.elu(F.linear(joined, *layers[size]))
            results.append((h * F.linear(joined, *gates[size]).sigmoid() if gates else h).mean(1))
    return torch.stack(results, 1).unflatten(1, (x.shape[1], -1))


def lowrank_gcn(
    x: Tensor, factor: Tensor, w1: Tensor, b1: Tensor, w2: Tensor,
    *, layers: int, dropout_p: float, mask: Tensor | None,
) -> Tensor:  # fmt: skip
    """With the `[N, N]` adjacency, and `w1` applied to every node."""
    x = keep_rows(x, mask)
    factor = keep_rows(factor, mask)
    adjacency = factor @ factor.mT
    for first, bias, second in [(w1, b1, w2)] * layers if w1.dim() == 2 else zip(w1, b1, w2, strict=True):
        x = F.elu(x + F.linear(F.dropout(F.elu(adjacency @ F.linear(x, first) + bias), dropout_p), second))
    return keep_rows(x, mask)


LITERAL: dict[str, Operator] = {"conditional_relation": conditional_relation, "lowrank_gcn": lowrank_gcn}
