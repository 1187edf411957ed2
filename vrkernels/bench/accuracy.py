"""The one rule for numerical error, used by the benchmark and the tests."""

import math

import torch
from torch import Tensor

from .cases import Case
from .forms import Operator

Results = dict[str, Tensor]


def results(operator: Operator, case: Case) -> Results:
    """The outputs and every gradient, for a cotangent that is exact in every dtype."""
    returned = operator(**case.arguments)
    outputs = returned if isinstance(returned, tuple) else (returned,)
    generator = torch.Generator().manual_seed(0)
    cotangents = [(torch.randint(-64, 65, out.shape, generator=generator) / 32).to(out) for out in outputs]
    leaves = case.leaves
    grads = torch.autograd.grad(outputs, list(leaves.values()), cotangents, materialize_grads=True)
    found = {f"output {i}": out.detach() for i, out in enumerate(outputs)}
    return found | {f"gradient of {name}": grad for name, grad in zip(leaves, grads, strict=True)}


def error_shares(found: Results, plain: Results, truth: Results) -> dict[str, float]:
    """Each result's error against the float64 `truth`, as a share of what is allowed.

    Allowed is 8 times the error of `plain` PyTorch at the same dtype, plus 64 (float32) or
    2 (16-bit) epsilons of the result's norm.
    """
    shares = {}
    for name, exact in truth.items():
        dtype = plain[name].dtype
        if found[name].shape != exact.shape or found[name].dtype != dtype:
            shares[name] = math.inf
            continue
        error, plain_error = (float((r[name].to(exact) - exact).norm()) for r in (found, plain))
        epsilons = (64 if dtype == torch.float32 else 2) * torch.finfo(dtype).eps
        allowed = 8 * plain_error + epsilons * float(exact.norm())
        if not math.isfinite(plain_error):  # plain PyTorch overflowed, so it sets no bound
            shares[name] = 0.0
        elif error <= allowed:
            shares[name] = error / allowed if allowed else 0.0
        else:
            shares[name] = error / allowed if allowed and math.isfinite(error) else math.inf
    return shares
