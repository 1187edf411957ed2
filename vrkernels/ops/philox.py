"""Philox-4x32-10 in plain PyTorch. It gives the same bits as the native and Triton kernels."""

import torch
from torch import Tensor

_LOW = 0xFFFFFFFF


def new_seed(device: torch.device | str | None, generator: torch.Generator | None = None) -> Tensor:
    """Drawn on the device, so that a replayed CUDA graph draws anew."""
    if generator is None:
        return torch.randint(2**63 - 1, (1,), device=device)
    return torch.randint(2**63 - 1, (1,), device=generator.device, generator=generator).to(device)


def philox(seed: Tensor, a: Tensor, b: Tensor, wide: Tensor) -> tuple[Tensor, ...]:
    """Four 32-bit words, held in int64, for each counter (a, b, low and high half of `wide`)."""
    key0 = seed.view(()) & _LOW
    key1 = seed.view(()) >> 32 & _LOW
    c = wide & _LOW
    d = wide >> 32
    for _ in range(10):
        first = a * 0xD2511F53  # both products wrap, keeping all 64 bits
        second = c * 0xCD9E8D57
        a = (second >> 32 ^ b ^ key0) & _LOW
        b = second & _LOW
        c = (first >> 32 ^ d ^ key1) & _LOW
        d = first & _LOW
        key0 = key0 + 0x9E3779B9
        key1 = key1 + 0xBB67AE85
    return a, b, c, d
