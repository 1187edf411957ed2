"""AdamW, alone or with Muon for the hidden matrices."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from .settings import Settings

_LEAST_SIDE = 32  # thinner matrices score or classify, and have too few directions to equalise
_MOMENTUM = 0.95
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5  # Jordan et al., 2024
_ADAM_RMS = 0.2  # updates of this size suit AdamW's learning rates (Liu et al., 2025)


def orthogonalize(x: Tensor) -> Tensor:
    """Takes the singular values of each of `[count, rows, columns]` near to one, by Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT).mT
    x, (a, b, c) = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7), _QUINTIC
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class MuonAdamW(torch.optim.AdamW):
    """Muon on the groups marked `muon`, and AdamW on the others.

    `torch.optim.Muon` takes one matrix at a time in bfloat16, which is slow on most CPUs.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group["muon"]):
            by_shape = defaultdict(list)
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                by_shape[weight.shape[-2:]].append((weight, self._momentum(weight)))
                weight.grad = None  # so AdamW passes it by
            for shape, pairs in by_shape.items():
                weights, moves = zip(*pairs, strict=True)
                moves = orthogonalize(torch.cat(moves)).split([len(move) for move in moves])
                size = group["lr"] * _ADAM_RMS * max(shape) ** 0.5
                for weight, move in zip(weights, moves, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                        move.view_as(weight), alpha=size
                    )
        super().step(closure)

    def _momentum(self, weight: Any) -> Tensor:
        """Nesterov's, as a stack of matrices."""
        state = self.state[weight]
        if not state:  # AdamW expects a step when it loads a state
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        return weight.grad.lerp(state["momentum"], _MOMENTUM).reshape(-1, *weight.shape[-2:])


def new_optimizer(
    model: nn.Module, shares: list[tuple[list[nn.Parameter], float]], settings: Settings
) -> torch.optim.Optimizer:
    """`shares` are parameters with their share of the learning rate."""
    tables = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)}

    def takes_muon(p: nn.Parameter) -> bool:
        return (
            settings.optimizer == "muon"
            and p.dim() > 1
            and min(p.shape[-2:]) >= _LEAST_SIDE
            and p not in tables
        )

    groups = [
        {"params": chosen, "share": share, "muon": muon}
        for parameters, share in shares
        for muon in (False, True)
        if (chosen := [p for p in parameters if takes_muon(p) == muon])
    ]
    options: dict[str, Any] = {"betas": (0.9, settings.beta2), "weight_decay": settings.weight_decay}
    if settings.optimizer == "muon":  # unfused, so that the float16 scaler skips all of an overflowing step
        return MuonAdamW(groups, **options)
    return torch.optim.AdamW(groups, **options, fused=True)
