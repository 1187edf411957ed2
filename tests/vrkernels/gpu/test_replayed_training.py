"""A whole training step of each module, replayed as a CUDA graph, does what eager steps do."""

import copy

import pytest
import torch

from vrkernels import nn

STEPS = 4
B, N, D = 3, 6, 32


def _mask(*shape):
    return torch.rand(shape) < 0.8


# Each gives a module, and what makes a batch for it. Subsets and dropout are drawn anew at each step.
MODULES = {
    "relation": (
        lambda: nn.ConditionalRelation(D, N, t=2, gated=True),
        lambda: {"x": torch.randn(B, N, 2, D), "cond": torch.randn(B, 1, D)},
    ),
    "gcn": (
        lambda: nn.LowRankGCN(D, 2, dropout=0.25),
        lambda: {"x": torch.randn(B, N, D), "factor": torch.rand(B, N, 1), "mask": _mask(B, N)},
    ),
    "attention": (
        lambda: nn.AdditiveAttention(D, dropout=0.25),
        lambda: {"query": torch.randn(B, N, D), "key": torch.randn(B, 9, D), "mask": _mask(B, 9)},
    ),
    "gat": (
        lambda: nn.DenseGATv2(D, D, heads=2),
        lambda: {"x": torch.randn(B, N, D), "adj": _mask(B, N, N)},
    ),
    "path": (
        lambda: nn.SoftPath(D, 2, norm="sigmoid"),
        lambda: {
            "start": torch.randn(B, N).softmax(1),
            "source": torch.randn(B, 2, N, D),
            "target": torch.randn(B, 2, N, D),
        },
    ),
}


class Training:
    """Its step reads `batch` in place, as a graph must."""

    def __init__(self, module, batch, dtype, device):
        self.module = copy.deepcopy(module).to(device)
        self.batch = {name: value.to(device, copy=True) for name, value in batch.items()}
        self.optimizer = torch.optim.SGD(self.module.parameters(), lr=0.1)
        self.autocast = torch.autocast(device, dtype, enabled=dtype != torch.float32, cache_enabled=False)

    def backward(self):
        self.optimizer.zero_grad()
        with self.autocast:
            out = self.module(**self.batch)
        out = out[0] if isinstance(out, tuple) else out
        loss = (out.float() - 1).square().mean()
        loss.backward()
        return loss.detach()

    def step(self):
        loss = self.backward()
        self.optimizer.step()
        return loss

    def captured_step(self):
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self.backward()  # compiles the kernels, and changes no parameter
        self.optimizer.zero_grad()
        with torch.cuda.graph(graph, stream=stream):
            loss = self.step()

        def replay():
            graph.replay()
            return loss.clone()

        return replay

    def losses(self, step, batches):
        found = []
        for seed, batch in enumerate(batches):
            for name, value in batch.items():
                self.batch[name].copy_(value)
            torch.manual_seed(seed)  # a replay follows the generator, as an eager step does
            found.append(step())
        return torch.stack(found)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", MODULES)
def test_replayed_steps_match_eager_ones(gpu, name, dtype):
    new_module, new_batch = MODULES[name]
    module = new_module()
    eager, replayed = (Training(module, new_batch(), dtype, "cuda") for _ in range(2))
    batches = [new_batch() for _ in range(STEPS)]

    expected = eager.losses(eager.step, batches)
    found = replayed.losses(replayed.captured_step(), batches)

    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(replayed.module.state_dict(), eager.module.state_dict())
    before = module.state_dict()
    after = replayed.module.cpu().state_dict()
    assert [key for key in before if torch.equal(before[key], after[key])] == [], "these were not trained"
