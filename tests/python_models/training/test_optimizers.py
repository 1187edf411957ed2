import copy

import pytest
import torch
from torch import nn

from python_models.core.settings import Settings
from python_models.training.optimizers import new_optimizer, orthogonalize


@pytest.mark.parametrize("shape", [(3, 32, 80), (2, 80, 32)])
def test_orthogonalizing_keeps_directions_and_levels_their_sizes(shape):
    x = torch.randn(shape) * torch.logspace(-2, 2, shape[0])[:, None, None]
    left, _, right = torch.linalg.svd(x, full_matrices=False)
    sizes = left.mT @ orthogonalize(x) @ right.mT
    torch.testing.assert_close(sizes, torch.eye(32).expand_as(sizes), rtol=0.35, atol=1e-3)
    assert not orthogonalize(torch.zeros(shape)).any()


def test_muon_matches_pytorchs_and_leaves_the_rest_to_adamw():
    ours = nn.Sequential(nn.Embedding(40, 32), nn.Linear(32, 48), nn.Linear(48, 5))
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    hidden, shared = theirs[1].weight, {"lr": 0.001, "weight_decay": 0.01}
    optimizers = [
        new_optimizer(ours, [(list(ours.parameters()), 1.0)], Settings(optimizer="muon")),
        torch.optim.Muon([hidden], adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW([p for p in theirs.parameters() if p is not hidden], betas=(0.9, 0.98), **shared),
    ]
    for _ in range(3):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b, before in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        allowed = 0.05 if b is hidden else 1e-4  # PyTorch's Muon iterates in bfloat16
        assert (a - b).norm() < allowed * (b - before).norm()


def test_muon_skips_all_of_an_overflowing_step():
    model = nn.Linear(32, 32)
    optimizer = new_optimizer(model, [(list(model.parameters()), 1.0)], Settings(optimizer="muon"))
    scaler = torch.amp.GradScaler("cpu")

    def state_after_step(factor):
        optimizer.zero_grad()
        scaler.scale(model(torch.randn(4, 32)).square().mean() * factor).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        return copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])

    first = state_after_step(1)
    torch.testing.assert_close(state_after_step(torch.inf), first, rtol=0, atol=0)
    assert not state_after_step(1)[0]["weight"].equal(first[0]["weight"])
