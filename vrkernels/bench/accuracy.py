"""The one rule for numerical error, used by the benchmark and the tests."""

import math

import torch
from torch import Tensor

from .cases import Case
from .forms import Operator

Results = dict[str, Tensor]


def with_fixed_dropout(case: Case) -> Case:
    """So that every backend drops the same elements."""
    if not case.arguments.get("dropout_p"):
        return case
    return case.with_arguments(seed=torch.tensor([1], device=case.device))


def results(operator: Operator, case: Case) -> Results:
    """The outputs and every gradient, for a cotangent that is exact in every dtype."""
    if case.operator == "sample_subsets":
        return {"output 0": operator(**case.arguments, generator=torch.Generator().manual_seed(0))}
    returned = operator(**case.arguments)
    outputs = returned if isinstance(returned, tuple) else (returned,)
    generator = torch.Generator().manual_seed(0)
    cotangents = [(torch.randint(-64, 65, out.shape, generator=generator) / 32).to(out) for out in outputs]
    leaves = case.leaves
    grads = torch.autograd.grad(outputs, list(leaves.values()), cotangents, materialize_grads=True)
    found = {f"output {i}": out.detach() for i, out in enumerate(outputs)}
    return found | {f"gradient of {name}": grad for name, grad in zip(leaves, grads, strict=True)}


def _errors(result: Tensor, exact: Tensor, largest: float) -> Tensor:
    """Element by element. Infinity is right for a value beyond `largest`, and NaN for NaN."""
    result = result.to(exact)
    overflows_rightly = result.isinf() & (exact * result.sign() >= largest)
    return (result - exact).masked_fill_(overflows_rightly | (result.isnan() & exact.isnan()), 0)


def _finite_norm(values: Tensor) -> float:
    return float(values.nan_to_num(0, 0, 0).norm())


def _error_share(found: Tensor, plain: Tensor, exact: Tensor) -> float:
    if found.shape != exact.shape or found.dtype != plain.dtype:
        return math.inf
    if not plain.is_floating_point():
        return 0.0 if torch.equal(found, exact) else math.inf
    limits = torch.finfo(plain.dtype)
    epsilons = (64 if plain.dtype == torch.float32 else 2) * limits.eps
    largest = limits.max * (1 - epsilons)
    error = float(_errors(found, exact, largest).norm())
    scale = _finite_norm(exact.masked_fill(exact.abs() > limits.max, 0))
    allowed = 8 * _finite_norm(_errors(plain, exact, largest)) + epsilons * scale
    if error == 0:
        return 0.0
    return error / allowed if allowed and math.isfinite(error) else math.inf


def error_shares(found: Results, plain: Results, truth: Results) -> dict[str, float]:
    """Each result's error against the float64 `truth`, as a share of what is allowed.

    Allowed is 8 times the error of `plain` PyTorch at the same dtype, plus 64 (float32) or
    2 (16-bit) epsilons of the result's norm. An element that PyTorch overflows adds nothing to
    that allowance, and must still be right. Integers must be equal.
    """
    return {name: _error_share(found[name], plain[name], exact) for name, exact in truth.items()}
