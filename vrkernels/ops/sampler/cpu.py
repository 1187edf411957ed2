from torch import Tensor

from ..._native import run_cpu


def sample(seed: Tensor, n: int, sizes: list[int], out: Tensor) -> None:
    run_cpu("sample_subsets", seed=seed, n=n, sizes=sizes, out=out)
