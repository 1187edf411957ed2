import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import vrkernels
from vrkernels.ops.sampler import subsets_from_seed


def assert_well_formed(table, n, sizes, t):
    assert table.dtype == torch.int32
    assert table.shape[1:] == (len(sizes), t, max(sizes))
    for sample in table.tolist():
        for size, rows in zip(sizes, sample, strict=True):
            drawn = min(t, math.comb(n, size))
            assert len(set(map(tuple, rows[:drawn]))) == drawn
            for row in rows[:drawn]:
                assert row[:size] == sorted(set(row[:size]) & set(range(n)))
                assert set(row[size:]) <= {-1}
            assert all(set(row) == {-1} for row in rows[drawn:])


@st.composite
def draws(draw):
    n = draw(st.integers(1, 12) | st.sampled_from([40, 70]))
    sizes = draw(st.lists(st.integers(1, n), min_size=1, max_size=3))
    return n, sizes, draw(st.integers(1, 12)), draw(st.integers(0, 2))


def test_rows_are_distinct_sorted_and_the_same_on_every_backend(backend):
    @given(draws(), st.integers(0, 2**63 - 1))
    def check(draw, seed):
        found = subsets_from_seed(torch.tensor([seed], device=backend.device), *draw).cpu()
        assert_well_formed(found, *draw[:3])
        with vrkernels.use_backend("reference"):
            assert torch.equal(found, subsets_from_seed(torch.tensor([seed]), *draw))

    check()


def test_more_draws_than_one_tile_list_every_subset(backend):
    assert_well_formed(vrkernels.sample_subsets(7, [3], 40, device=backend.device), 7, [3], 40)


def test_a_thousand_objects():
    sizes = [1, 2, 512, 1023, 1024]
    assert_well_formed(vrkernels.sample_subsets(1024, sizes, 3, batch=2), 1024, sizes, 3)


@pytest.mark.parametrize(("n", "size", "t"), [(6, 3, 1), (4, 2, 3), (4, 3, 4)])
def test_every_ordered_draw_is_equally_likely(n, size, t):
    table = vrkernels.sample_subsets(n, [size], t, batch=20000)
    counts = Counter(map(tuple, table.flatten(1).tolist()))
    assert len(counts) == math.perm(math.comb(n, size), t)
    assert chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("n", [60, 200])  # the second has too many subsets to number
def test_objects_and_their_pairs_are_equally_likely(n):
    rows = vrkernels.sample_subsets(n, [n // 2], 2, batch=3000).flatten(0, 2).long()
    member = torch.zeros(len(rows), n).scatter_(1, rows, 1)
    together = member.T @ member / len(rows)
    expected = torch.full((n, n), (n / 2 - 1) / (n - 1) / 2).fill_diagonal_(0.5)
    assert (together - expected).abs().max() < 5 * 0.5 / len(rows) ** 0.5


def test_seeds_and_generators():
    def draw(**options):
        return vrkernels.sample_subsets(30, [15], 4, **options)

    torch.manual_seed(5)
    first, second = draw(), draw()
    torch.manual_seed(5)
    own = [draw(generator=torch.Generator().manual_seed(1)) for _ in range(2)]
    assert torch.equal(*own)
    assert torch.equal(draw(), first)  # the generator left the global state alone
    assert not torch.equal(first, second)


def test_a_traced_call_draws_anew(backend):
    def draw():
        return vrkernels.sample_subsets(20, [10], 2, device=backend.device)

    torch.compiler.reset()
    traced = torch.compile(draw, fullgraph=True, backend="aot_eager")
    assert not torch.equal(traced(), traced())
