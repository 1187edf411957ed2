"""A new PyTorch may move the private functions that these rest on."""

import io
import re
from pathlib import Path

import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import vrkernels
from vrkernels._torch_state import (
    is_batched,
    is_exporting,
    is_transformed,
    needs_dispatcher,
    onednn_takes_bfloat16,
    outside_tracing,
    watching_results,
)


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


def test_onednn_takes_bfloat16_on_avx512_and_not_on_plain_avx2():
    chip = torch.cpu.get_capabilities()
    takes = onednn_takes_bfloat16()
    assert isinstance(takes, bool)
    if (
        chip["architecture"] == "x86_64"
        and not chip["avx_ne_convert"]
        and torch.backends.mkldnn.is_available()
    ):
        assert takes == chip["avx512_bw"]


def test_modes_and_subclasses_need_the_dispatcher():
    plain = [torch.ones(1), torch.nn.Parameter(torch.ones(1)), None]
    assert not needs_dispatcher(plain)
    assert needs_dispatcher([FakeTensorMode().from_tensor(plain[0])])
    with FlopCounterMode(display=False):
        assert needs_dispatcher(plain)


def test_compiling_is_not_taken_for_exporting():
    class Tells(torch.nn.Module):
        def forward(self, x):
            return x + is_exporting()

    zero = torch.zeros(())
    assert torch.compile(Tells(), fullgraph=True, backend="eager")(zero) == 0
    assert [torch.export.export(Tells(), (zero,), strict=s).module()(zero) for s in (False, True)] == [1, 1]


def test_values_are_real_outside_tracing():
    with FakeTensorMode(), outside_tracing():
        assert torch.arange(2).tolist() == [0, 1]


def test_every_result_is_seen_in_both_passes():
    x = torch.ones(2, 3, requires_grad=True)
    seen = []
    with watching_results(lambda tensor: seen.append((list(tensor.shape), tensor.dtype))):
        x.max(1).values.sum().backward()
    assert seen[:2] == [([2], torch.float32), ([2], torch.int64)]
    assert ([2, 3], torch.float32) in seen


def test_a_saved_program_returns_our_named_tuple():
    class Concludes(torch.nn.Module):
        def forward(self, x):
            return vrkernels.nn.LOGOutput(x, x, x, None, x)

    saved = io.BytesIO()
    torch.export.save(torch.export.export(Concludes(), (torch.ones(2),)), saved)
    saved.seek(0)
    assert isinstance(torch.export.load(saved).module()(torch.ones(2)), vrkernels.nn.LOGOutput)


def test_no_other_file_of_the_library_uses_pytorchs_private_modules():
    private = re.compile(r"\btorch(\.\w+)*(\.| import )_[a-zA-Z]")
    sources = Path(vrkernels.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text("utf-8"))] == ["_torch_state.py"]
