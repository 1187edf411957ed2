from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from ..dropout import seeded_dropout
from ..masking import keep_rows


def project(hidden: Tensor, weight: Tensor, dropout_p: float) -> Tensor:
    return F.linear(F.dropout(hidden, dropout_p), weight)


def lowrank_gcn(
    x: Tensor,
    factor: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    *,
    layers: int,
    dropout_p: float = 0.0,
    mask: Tensor | None = None,
    seed: Tensor | None = None,
    project: Callable[[Tensor, Tensor, float], Tensor] = project,
) -> Tensor:
    x = keep_rows(x, mask)
    factor = keep_rows(factor, mask)
    for layer in range(layers):
        first, bias, second = (w1, b1, w2) if w1.dim() == 2 else (w1[layer], b1[layer], w2[layer])
        hidden = F.elu(factor @ F.linear(factor.mT @ x, first) + bias)
        if seed is not None and dropout_p:
            x = F.elu(x + project(seeded_dropout(hidden, dropout_p, seed, layer), second, 0.0))
        else:
            x = F.elu(x + project(hidden, second, dropout_p))
    return keep_rows(x, mask)
