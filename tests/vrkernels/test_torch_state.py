"""A new PyTorch may move the private functions that these rest on."""

import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from vrkernels._torch_state import is_batched, is_transformed, needs_dispatcher


def test_transforms_are_noticed():
    seen = []

    def note(x):
        seen.append((is_transformed(), is_batched(x)))
        return x

    note(torch.ones(2))
    torch.func.vmap(note)(torch.ones(2))
    with forward_ad.dual_level():
        note(torch.ones(2))
    assert seen == [(False, False), (True, True), (True, False)]


def test_modes_and_subclasses_need_the_dispatcher():
    plain = [torch.ones(1), torch.nn.Parameter(torch.ones(1)), None]
    assert not needs_dispatcher(plain)
    assert needs_dispatcher([FakeTensorMode().from_tensor(plain[0])])
    with FlopCounterMode(display=False):
        assert needs_dispatcher(plain)
