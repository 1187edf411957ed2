"""The native kernels under several OpenMP threads, Python threads and forked workers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch.utils.data import DataLoader

import vrkernels
from tests.support import cases
from tests.support.checks import assert_accurate, assert_same_bits, on_reference, run
from vrkernels import _native
from vrkernels.bench.accuracy import error_shares

# Enough work for every kernel to use its threads.
BUSY = {
    "pool": lambda: cases.pool(9, 12, (700,), 1, 6, 4, 8, "max"),
    "relation": lambda: cases.relation((9, 4), (9, 1), (4,), 8, 2, 96, 80, 4, 2, 1, "additive", True),
    "folded-relation": lambda: cases.relation(
        (5, 3), (5, 1), (3,), 4, 5, 275, 290, 2, 4, 1, "multiplicative", False
    ),
    "long-folded-relation": lambda: cases.relation(
        (3,), (), (), 3, 99, 21, 30, 2, 2, 2, "multiplicative", True
    ),
    "gcn": lambda: cases.gcn(9, 30, 130, 2, 3, 0.2, masked=True),
    "attention": lambda: cases.attention(9, 30, 21, 130, 70, masked=True),
    "one-attention": lambda: cases.attention(1, 200, 100, 130, 70),
    "graph-attention": lambda: cases.graph_attention(3, 200, 190, 20, 70, 3, density=0.3),
    "dense-graph-attention": lambda: cases.graph_attention(3, 200, 190, 20, 70, 3, density=0.8),
    "sparse-attention": lambda: cases.sparse_attention(900, 700, 20000, 3, 20, F=3, p=0.2, hubs=0.3),
    "one-path": lambda: cases.path(1, 40, 135, cases.NORMS, E=3, sparse=True),
    "path": lambda: cases.path(9, 30, 70, cases.NORMS, E=3, masked=True),
    "walk": lambda: cases.walk(9, 90, cases.NORMS, masked=True),
    "sparse": lambda: cases.sparse_walk(20000, 150000, cases.NORMS),
    "typed-edges": lambda: cases.typed_edges(3, 500, 20000, 7, 24, reduce="max", hubs=0.4),
    "typed-mass": lambda: cases.typed_edges(70, 3000, 20000, 7, reduce="mean", hubs=0.4),
}


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def test_the_kernels_find_pytorchs_threads(native):
    assert _native.cpu.threaded == torch.backends.openmp.is_available()


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("name", BUSY)
def test_threads_are_right_and_repeat_exactly(native, name, count):
    case = BUSY[name]()
    truth = on_reference(case.to(dtype=torch.float64))
    with threads(count):
        found = run(case)
        assert_same_bits(run(case), found)
    assert max(error_shares(found, on_reference(case), truth).values()) <= 1


@pytest.mark.parametrize("name", ["relation", "long-folded-relation", "gcn"])
def test_threads_are_right_in_bfloat16(native, name):
    case = BUSY[name]()
    with threads(3):
        assert_accurate(case, native, torch.bfloat16)


def test_python_threads_do_not_disturb_each_other(native):
    calls = [build() for build in cases.TYPICAL.values()] * 4

    def work(case):
        with vrkernels.use_backend("cpu"):
            return run(case)

    with ThreadPoolExecutor(4) as pool:
        for case, found in zip(calls, pool.map(work, calls), strict=True):
            assert_same_bits(found, run(case))


def test_forked_loader_workers_run_kernels(native):
    arguments = BUSY["attention"]().map_tensors(torch.clone).arguments

    @torch.no_grad()
    def attend(_):
        return vrkernels.additive_attention(**arguments)[0]

    with threads(2):
        expected = attend(None)  # the parent's thread pool now exists
        loader = DataLoader(
            range(2), num_workers=1, collate_fn=attend, timeout=60, multiprocessing_context="fork"
        )
        torch.testing.assert_close(list(loader), [expected] * 2)
