from torch import Tensor

from ... import _native


def sample(seed: Tensor, n: int, sizes: list[int], out: Tensor) -> None:
    _native.run_cuda("sample_subsets", out.device, seed=seed, n=n, sizes=sizes, out=out)
