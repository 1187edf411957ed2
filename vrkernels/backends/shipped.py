"""The rules that `auto` follows for calls that `vrkernels tune` has not measured.

A rule that passes over a kernel must gain over 1.25x. docs/backends.md lists them all.
"""

import functools

import torch

from .. import _native
from . import bfloat16
from .rule import Rule, when

# What each operator tells of a call: how many items it has, how wide each is, and what else matters.
SIZES = {
    "sample_subsets": ("subsets", "n"),
    "subset_pool": ("subsets", "d"),
    "conditional_relation": ("rows", "d"),  # a row is one of the K of a subset of a sample
    "lowrank_gcn": ("nodes", "d", "r"),
    "additive_attention": ("pairs", "h", "sample_work"),  # N S (h + d)
    "graph_attention": ("edges", "channels", "F", "row_work"),  # channels are H C
    "pair_scores": ("pairs", "h", "E", "units", "sample_units"),  # hidden units: B N S h, and N S h
    "soft_path": ("pairs", "h", "N", "E"),
    "propagate": ("graph_steps", "N"),
    "propagate_sparse": ("edges", "steps"),
    "propagate_relations": ("edges", "features", "row_work"),  # features are B d
    "word_walk": ("words", "N", "S", "R"),
    "dense": ("multiplications", "outputs", "rows"),
    "modulated": ("multiplications", "outputs", "rows"),
}
CPU_LAYERS = ("dense", "modulated")  # products inside the modules, which only the CPU has kernels for
PUBLIC_OPERATORS = (*(name for name in SIZES if name not in CPU_LAYERS), "subset_gather")

REFERENCE: tuple[str, ...] = ()
CPU = ("cpu",)
TRITON = ("triton",)
CUDA_OR_TRITON = ("cuda", "triton")

GPU_DEFAULT = Rule((), TRITON, "the default on a GPU")
ON_GPU: dict[str, tuple[Rule, ...]] = {
    "sample_subsets": (Rule((), CUDA_OR_TRITON, "the default on a GPU"),),
    "subset_pool": (GPU_DEFAULT,),
    "conditional_relation": (GPU_DEFAULT,),
    "lowrank_gcn": (
        Rule(when("r > 16"), REFERENCE, "the products with a factor of high rank belong to cuBLAS"),
        GPU_DEFAULT,
    ),
    "additive_attention": (GPU_DEFAULT,),
    "graph_attention": (
        Rule(when("F > 64"), REFERENCE, "each launch would project the edges' features without tensor cores"),
        GPU_DEFAULT,
    ),
    "pair_scores": (
        Rule(when("E > 64"), REFERENCE, "backward repeats its work for every 64 edge features"),
        GPU_DEFAULT,
    ),
    "soft_path": (
        Rule(when("E > 64"), REFERENCE, "backward repeats its work for every 64 edge features"),
        GPU_DEFAULT,
    ),
    "propagate": (
        Rule(when("N <= 32"), CUDA_OR_TRITON, "a graph of up to 32 nodes fits one warp"),
        GPU_DEFAULT,
    ),
    "propagate_sparse": (GPU_DEFAULT,),
    "propagate_relations": (GPU_DEFAULT,),
    "word_walk": (
        Rule(when("N > 128"), REFERENCE, "a large graph needs more than the one program that it would get"),
        GPU_DEFAULT,
    ),
}

_CPU_DEFAULT = Rule((), CPU, "the default on a CPU")
_TORCH_PRODUCTS = Rule((), REFERENCE, "PyTorch's products are the faster ones for this CPU and dtype")
_NARROW = "many rows that hardly fill a vector suit PyTorch's products"
_UNTIMED_ON_ARM = "so narrow a call would use our own products, which are untimed on Arm"
_WITH_A_VECTOR = "a product with one vector suits PyTorch"

# The calls that a CPU leaves to the reference: the operator, the chips of which that is true
# (see `_traits`), the condition, and the reason.
_SLOW_ON_CPU = (
    ("conditional_relation", "neon", "d <= 32", _UNTIMED_ON_ARM),
    ("conditional_relation", "avx2", "d <= 4 and rows > 16_384", _NARROW),
    ("conditional_relation", "avx512", "d <= 16 and rows > 2_048", _NARROW),
    ("conditional_relation", "bfloat16", "d <= 32 and rows > 2_048", _NARROW),
    ("lowrank_gcn", "neon", "d <= 32", _UNTIMED_ON_ARM),
    ("lowrank_gcn", "avx2", "d <= 2 and nodes > 16_384", _NARROW),
    ("lowrank_gcn", "avx512", "d <= 16 and nodes > 1_024", _NARROW),
    ("lowrank_gcn", "avx512", "d <= 8 and r > 4 and nodes > 256", _NARROW),
    ("lowrank_gcn", "bfloat16", "d <= 32 and nodes > 1_024", _NARROW),
    ("lowrank_gcn", "bfloat16", "r > 16", "the products with the factor would be in float32"),
    ("lowrank_gcn", "multiplies", "r > 32 and d <= 128 and nodes > 512",
        "the products with the factor dominate, and the kernel takes them a few rows at a time"),
    ("additive_attention", "any", "sample_work <= 24 and pairs > 512",
        "the kernel would take longer to start each sample than to compute it"),
    ("graph_attention", "any", "row_work <= 0",
        "the kernel would spend its time on nodes that have no edge"),
    ("pair_scores", "any", "units <= 32_768", "so few hidden units do not repay the call"),
    ("pair_scores", "any", "sample_units <= 16",
        "the kernel would take longer to start each sample than to compute it"),
    ("pair_scores", "any", "h <= 1", "the kernel's vectors would be mostly padding"),
    ("pair_scores", "multiplies", "sample_units <= 256 and E > 32",
        "the kernel would sum the gradient of the edges' weights for each tiny sample"),
    ("soft_path", "any", "h <= 1 and E > 0 and pairs > 8_192",
        "the kernel would project each edge onto vectors that are mostly padding"),
    ("soft_path", "multiplies", "h <= 4 and E > 32 and pairs > 8_192",
        "the kernel would project each edge onto vectors that are mostly padding"),
    ("soft_path", "multiplies", "N <= 2 and E > 32 and pairs > 1_024",
        "the kernel would sum the gradient of the edges' weights for each tiny graph"),
    ("propagate_relations", "any", "row_work <= 2",
        "the kernel would spend its time on nodes that have hardly a message"),
    ("word_walk", "any", "S <= 11 and N > 48 and R > 16",
        "the kernel would pack each graph's edges for only a few steps"),
    ("word_walk", "any", "R > 48 and N > 96",
        "each step of the kernel would read all kinds of edge from beyond the cache"),
    ("dense", "any", "multiplications <= 4_000_000", "so small a product does not repay the call"),
    ("dense", "any", "outputs <= 1", _WITH_A_VECTOR),
    ("dense", "any", "rows <= 1", _WITH_A_VECTOR),
)  # fmt: skip
_WITH_STAGES = ("conditional_relation", "lowrank_gcn")
_BOUND_BY_PRODUCTS = (*_WITH_STAGES, *CPU_LAYERS)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _traits(dtype: torch.dtype, instruction_set: str, features: frozenset[str]) -> set[str]:
    """In a 16-bit dtype that the chip does not multiply, PyTorch's products are too slow to win."""
    if dtype != torch.float32 and dtype_name(dtype) not in features:
        return {"any"}
    return {"any", "multiplies", instruction_set, dtype_name(dtype)}


def _torch_multiplies_faster(
    operator: str, dtype: torch.dtype, instruction_set: str, features: frozenset[str]
) -> bool:
    """Our CPU products are in float32, need AVX2, and are untimed on Arm. Stages use PyTorch's."""
    if dtype_name(dtype) in features:
        return not (dtype == torch.bfloat16 and operator in _WITH_STAGES and instruction_set != "baseline")
    return instruction_set in ("baseline", "neon")


@functools.cache
def _on_cpu(
    operator: str, dtype: torch.dtype, instruction_set: str, features: frozenset[str]
) -> tuple[Rule, ...]:
    if operator in _BOUND_BY_PRODUCTS and _torch_multiplies_faster(
        operator, dtype, instruction_set, features
    ):
        return (_TORCH_PRODUCTS,)
    # A plain product beats only MKL on AMD, where that runs at about half the chip's rate.
    if operator == "dense" and not ("amd" in features and torch.backends.mkl.is_available()):
        return (_TORCH_PRODUCTS,)
    traits = _traits(dtype, instruction_set, features)
    exceptions = [
        Rule(when(condition), REFERENCE, reason)
        for name, chips, condition, reason in _SLOW_ON_CPU
        if name == operator and chips in traits
    ]
    return (*exceptions, _CPU_DEFAULT)


def rules_for(operator: str, device: torch.device, dtype: torch.dtype) -> tuple[Rule, ...]:
    if device.type == "cpu":
        features = frozenset(_native.features)
        if dtype == torch.bfloat16 and bfloat16.has_fast_products():
            features |= {"bfloat16"}
        return _on_cpu(operator, dtype, _native.instruction_set(), features)
    return ON_GPU[operator]
