"""Holds emulated outputs and gradients to the reference in float64. It runs in a worker."""

import math
from typing import NamedTuple

import torch

import vrkernels
from vrkernels import backends
from vrkernels.bench import accuracy
from vrkernels.bench.cases import build_case

from . import families, worker
from .machine import Conditions

# The second run also takes the short launch, as the first has compiled its kernels.
BOTH_WAYS = (Conditions(backwards=False, error_sign=1), Conditions(backwards=True, error_sign=-1))


class Outcome(NamedTuple):
    call: str
    shares: dict[str, float]  # each result's error, as a share of what is allowed
    fault: str = ""

    @property
    def problem(self):
        wrong = [
            f"{result} has {share:.3g} times the allowed error"
            for result, share in self.shares.items()
            if share > 1
        ]
        return self.fault or "; ".join(wrong)


def problems(outcomes):
    return [f"{outcome.call}: {outcome.problem}" for outcome in outcomes if outcome.problem]


def results(case, backend):
    with vrkernels.use_backend(backend):
        return accuracy.results(getattr(vrkernels, case.operator), case)


def largest_error_share(found, plain, exact):
    """The project's rule with maxima for norms, so that one wrong element among many shows."""
    comparable = exact.isfinite() & plain.isfinite()
    if not found.is_floating_point() or not comparable.any():
        return 0.0

    def largest(values):
        return float(values[comparable].abs().max())

    error = largest(found.double() - exact)
    epsilons = (64 if found.dtype == torch.float32 else 2) * torch.finfo(found.dtype).eps
    allowed = 8 * largest(plain.double() - exact) + epsilons * largest(exact)
    if error == 0:
        return 0.0
    return error / allowed if allowed and math.isfinite(error) else math.inf


def verify(name, case, runs=BOTH_WAYS):
    truth = results(case.to(dtype=torch.float64), "reference")
    plain = results(case, "reference")
    shares = dict.fromkeys(truth, 0.0)
    for conditions in runs:
        worker.device.conditions = conditions
        try:
            found = results(case, "triton")
        except backends.BackendError as error:
            return Outcome(name, shares, str(error))
        for result, by_norm in accuracy.error_shares(found, plain, truth).items():
            by_maximum = largest_error_share(found[result], plain[result], truth[result])
            shares[result] = max(shares[result], by_norm, by_maximum)
    return Outcome(name, shares)


def verify_operator(operator, dtype, thorough=False):
    return [verify(name, case) for name, case in families.calls(operator, dtype, thorough)]


def verify_benchmark_case(name, dtype):
    case = accuracy.with_fixed_dropout(build_case(name).to(dtype=dtype))
    return [verify("real size", case, BOTH_WAYS[:1])]
