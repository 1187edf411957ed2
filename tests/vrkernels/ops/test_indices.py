"""The check that a GPU and an exported program use. `gpu/test_indices.py` runs it on a device."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vrkernels
from tests.support import fake_cuda
from tests.vrkernels.ops.test_integration import RecordedCalls
from vrkernels.ops import indices

EXTREMES = st.sampled_from([-(2**63), -(2**31), 2**31 - 1, 2**32, 2**63 - 1])


@given(st.lists(st.integers(-2, 6) | EXTREMES, max_size=3), st.sampled_from([-1, 0]), st.booleans())
def test_the_lookup_keeps_valid_indices_and_fails_on_any_other(values, low, narrow):
    tensor = torch.tensor(values, dtype=torch.int64).repeat(2, 1).T
    tensor = tensor.int() if narrow else tensor
    if all(low <= value < 6 for value in tensor.flatten().tolist()):
        found = indices._check_on_device(tensor, "subsets", low, 6)
        assert found.dtype == torch.int32
        assert found.is_contiguous()
        assert found.tolist() == tensor.tolist()
    else:
        with pytest.raises(RuntimeError, match="out of bounds"):
            indices._check_on_device(tensor, "subsets", low, 6)


def test_on_a_gpu_only_the_samplers_unchanged_subsets_go_unchecked():
    def is_checked(subsets, n=6):
        with RecordedCalls() as recorded:
            vrkernels.subset_pool(torch.ones(2, n, 4, device=fake_cuda.DEVICE), subsets)
        return any(op is torch.ops.vrkernels.check_indices.default for op, _ in recorded.calls)

    with fake_cuda.fake_cuda(), fake_cuda.NoHostTraffic():
        drawn = vrkernels.sample_subsets(6, [2, 3], 2, device=fake_cuda.DEVICE)
        assert not is_checked(drawn)
        assert not is_checked(drawn.narrow(1, 0, 1))
        assert is_checked(drawn, n=5)
        assert is_checked(drawn + 1)
        drawn.narrow(1, 0, 1).add_(1)
        assert is_checked(drawn)


@pytest.mark.parametrize("wrong", [-2, 6])
def test_an_exported_program_checks_them_too(wrong):
    class Pool(torch.nn.Module):
        def forward(self, x, subsets):
            return vrkernels.subset_pool(x, subsets)

    x, subsets = torch.randn(2, 6, 4), vrkernels.sample_subsets(6, [2, 3], 2)
    program = torch.export.export(Pool(), (x, subsets)).module()
    torch.testing.assert_close(program(x, subsets), Pool()(x, subsets))
    with pytest.raises(RuntimeError, match="out of bounds"):
        program(x, subsets.masked_fill(subsets == 0, wrong).masked_fill(subsets == -1, wrong))
