"""AdamW, alone or with Muon for the hidden matrices."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from ..core.settings import Settings

_LEAST_SIDE = 32  # thinner matrices score or classify, and have too few directions to equalise
_MOMENTUM = 0.95
_ITERATIONS = 5
_QUINTIC = 3.4445, -4.775, 2.0315  # Jordan et al., 2024
_ADAM_RMS = 0.2  # updates of this size suit AdamW's learning rates (Liu et al., 2025)


def orthogonalize(x: Tensor) -> Tensor:
    """Takes the singular values of each of `[count, rows, columns]` near to one, by Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT).mT
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    a, b, c = _QUINTIC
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
        # Under float16, the gradient scaler leaves a flag on the device when the step must be skipped.
        overflowed = getattr(self, "found_inf", None)
        taken = 1.0 if overflowed is None else overflowed.eq(0).float()
        for group in (group for group in self.param_groups if group["muon"]):
            by_shape = defaultdict(list)
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                gradient = weight.grad if overflowed is None else weight.grad.nan_to_num(0, 0, 0) * taken
                by_shape[weight.shape[-2:]].append((weight, self._momentum(weight, gradient, taken)))
                weight.grad = None  # so AdamW passes it by
            rate = group["lr"] * taken
            shrinking = 1 - rate * group["weight_decay"]
            for shape, pairs in by_shape.items():
                weights, moves = zip(*pairs, strict=True)
                scaled = orthogonalize(torch.cat(moves)).mul_(rate * _ADAM_RMS * max(shape) ** 0.5)
                for weight, move in zip(weights, scaled.split([len(move) for move in moves]), strict=True):
                    weight.mul_(shrinking).sub_(move.view_as(weight))
        super().step(closure)

    def _momentum(self, weight: Tensor, gradient: Tensor, taken: Any) -> Tensor:
        """Nesterov's, as a stack of matrices."""
        state = self.state[weight]
        if not state:  # AdamW expects a step when it loads a state
            state.update(step=weight.new_zeros(()), momentum=torch.zeros_like(weight))
        state["momentum"].lerp_(gradient, (1 - _MOMENTUM) * taken)
        return gradient.lerp(state["momentum"], _MOMENTUM).reshape(-1, *weight.shape[-2:])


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

    groups: list[dict[str, Any]] = [
        {"params": chosen, "share": share, "muon": muon}
        for parameters, share in shares
        for muon in (False, True)
        if (chosen := [p for p in parameters if p.requires_grad and takes_muon(p) == muon])
    ]
    if settings.cuda_graphs:  # a graph would keep a Python number for ever
        for group in groups:
            group["lr"] = group["params"][0].new_zeros(())
    # The fused update reads the gradient scaler's flag on the device, where the others wait for it.
    return (MuonAdamW if settings.optimizer == "muon" else torch.optim.AdamW)(
        groups,
        betas=(0.9, settings.beta2),
        weight_decay=settings.weight_decay,
        fused=True,
        capturable=settings.cuda_graphs,
    )
