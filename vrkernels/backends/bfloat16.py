"""Whether the CPU's kernels leave their bfloat16 products to PyTorch, and run as stages between them."""

import functools

import torch

from .._torch_state import onednn_takes_bfloat16

STAGED = "cpu_bfloat16"  # an operator's module of stages
LEAST_WIDTH = 33  # narrower products do not repay the calls, so the float32 kernel takes them
_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")  # the last is Arm's


@functools.cache
def chip_multiplies() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in _INSTRUCTIONS) and onednn_takes_bfloat16()


@torch.compiler.assume_constant_result
def has_fast_products() -> bool:
    """Without the instructions, or with oneDNN turned off, our float32 products are the faster."""
    return chip_multiplies() and bool(torch.backends.mkldnn.enabled)


@torch.compiler.assume_constant_result
def has_fast_lstm() -> bool:
    return has_fast_products() and torch.cpu.get_capabilities()["architecture"] == "x86_64"


def kernel_module(backend: str, dtype: torch.dtype, width: int) -> str:
    """Which module of the CRN or the GCN runs a call that `backend` was chosen for."""
    is_staged = backend == "cpu" and dtype == torch.bfloat16 and has_fast_products() and width >= LEAST_WIDTH
    return STAGED if is_staged else backend
