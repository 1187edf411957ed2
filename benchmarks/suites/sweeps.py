"""Each operator from the papers' sizes to ten times as much, and the sampler against enumeration."""

import itertools
import random
from collections.abc import Callable
from functools import partial

from vrkernels import sample_subsets
from vrkernels.bench import cases, forms, measure, runner

from . import Bench, Rows

# A title, the papers' size, and a case of any size. Batches are small so that eager PyTorch fits.
_SWEEPS: list[tuple[str, int, Callable[[int], cases.Case]]] = [
    ("CRN, objects", 16, lambda n: cases.relation_case(8, 8, n, 1, 256, 1)),
    ("CRN, subsets", 2, lambda t: cases.relation_case(8, 8, 16, 1, 256, t)),
    ("GCN, nodes", 100, lambda n: cases.gcn_case(4, n, 512, 1, 4, dropout_p=0.15)),
    ("GCN, layers", 8, lambda layers: cases.gcn_case(16, 14, 512, 1, layers, dropout_p=0.15)),
    ("attention, objects", 100, lambda n: cases.attention_case(4, n, 20, 512)),
    ("attention, words", 30, lambda words: cases.attention_case(16, 14, words, 512)),
    ("soft path, nodes", 100, lambda n: cases.path_case(2, n, 3, 64)),
    ("soft path, steps", 3, lambda steps: cases.path_case(64, 10, steps + 1, 128)),
]
_MOST_LISTED = 20


def sweeps(bench: Bench) -> Rows:
    """Training steps. `work` counts a case's products, or its pairwise activations."""
    for (title, usual, build), times in itertools.product(_SWEEPS, (1, 2, 5, 10)):
        case = build(size := usual * times).to(bench.device, bench.dtype)
        operators = {name: forms.FORMS[name](case.operator) for name in ("ours", "eager", "tuned")}
        about = {"sweep": title, "size": size, "work": case.hidden_units or case.flops}
        yield f"{title} {size}", about | bench.time_and_memory(runner.training_steps(operators, case))


def by_enumeration(n: int, sizes: range, t: int) -> list[list[tuple[int, ...]]]:
    """Lists every subset and then picks, as the released CRN and TRN do."""
    return [random.sample(list(itertools.combinations(range(n), size)), t) for size in sizes]


def sampler(bench: Bench) -> Rows:
    """Two subsets of each size from 2 to n - 1."""
    for n in (8, 12, 16, _MOST_LISTED, 64, 256, 1024):
        steps: dict[str, measure.Step] = {
            "ours": partial(sample_subsets, n, range(2, n), 2, device=bench.device)
        }
        if n <= _MOST_LISTED:
            steps["enumeration"] = partial(by_enumeration, n, range(2, n), 2)
        yield f"n = {n}", {"size": n} | bench.time(steps)
