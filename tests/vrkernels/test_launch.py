"""The short launch, with a stand-in for the compiled kernel."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

triton = pytest.importorskip("triton")


@pytest.mark.parametrize("hook", [None, "launch_enter_hook", "launch_exit_hook"])
def test_it_hands_over_tritons_hooks_only_while_a_profiler_has_set_one(hook, monkeypatch):
    from vrkernels.ops.gpu import launch
    from vrkernels.ops.subset_pool.triton import pool_forward

    driver = SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 7)
    monkeypatch.setattr(type(triton.runtime.driver), "active", driver)
    knobs = triton.knobs.runtime
    if hook:
        monkeypatch.setattr(getattr(knobs, hook), "calls", [print])
    run = launch.Launch(pool_forward, torch.device("cpu"), torch.float32, "", tf32=False)
    compiled = Mock()
    run.compiled = Mock(get=lambda _: compiled)
    run(3, **dict.fromkeys(pool_forward.kinds))

    described = compiled.launch_metadata.return_value, knobs.launch_enter_hook, knobs.launch_exit_hook
    assert compiled.run.call_args.args[6:9] == (described if hook else (None, None, None))
