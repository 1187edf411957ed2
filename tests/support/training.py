import json

import pytest
import torch
from safetensors.torch import load_file

import vrkernels
from python_models.training.loop import Trainer
from vrkernels import _native


def assert_backends_train_alike(build, loss_of, steps=20):
    """Both backends draw the same subsets and dropout masks from the same seed."""
    if _native.cpu is None:
        pytest.skip(_native.cpu_problem)
    curves = []
    for name in ("reference", "cpu"):
        torch.manual_seed(0)
        model, losses = build(), []
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        with vrkernels.use_backend(name):
            for _ in range(steps):
                losses.append(loss_of(model))
                optimizer.zero_grad()
                losses[-1].backward()
                optimizer.step()
        curves.append(torch.stack(losses).detach())
    assert curves[0].std() > 0.01
    torch.testing.assert_close(*curves, rtol=1e-3, atol=1e-4)


def weights(run):
    return load_file(run / "model.safetensors")


def history(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def at_step(monkeypatch, step, action):
    update = Trainer._update

    def hooked(self, *arguments):
        if self.step == step:
            action(self)
        update(self, *arguments)

    monkeypatch.setattr(Trainer, "_update", hooked)
