"""Noisy-or in plain PyTorch, for the references."""

import torch
from torch import Tensor


def noisy_or(product: Tensor, log_product: Tensor) -> Tensor:
    """`1 - product`, for a product of factors `1 - x`, given also the sum of their `log1p(-x)`.

    The product rounds a small mass away, and the logarithms have no gradient at `x = 1` and no
    value beyond. So the value comes from the logarithms where it can, and gradients from the product.
    """
    rounded = 1 - product
    correction = (-log_product.expm1() - rounded).detach()
    return rounded + torch.where(correction.isfinite(), correction, 0)
