"""Replays the figures in `tests/records`, which were measured from the authors' releases.

A record keeps eight random projections of the output and of each gradient. Weights, inputs and
projections are Gaussian noise from NumPy's legacy generator, seeded by a checksum of their name.
"""

import json
import pkgutil
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

FOLDER = Path(__file__).parent.parent / "records"


def as_tensor(out):
    """LOGNet's logits without its attention, or a CRN's list stacked."""
    if isinstance(out, tuple):
        return out[0]
    return torch.stack(out, 1) if isinstance(out, list) else out


class Record:
    def __init__(self, name):
        self.data = json.loads((FOLDER / f"{name}.json").read_text())
        self.floats = {}

    def gaussian(self, label, shape):
        checksum = zlib.crc32(f"{self.data['seed']}/{label}".encode())
        return torch.tensor(np.random.RandomState(checksum).standard_normal(tuple(shape)))

    def state(self):
        state = {}
        for key, shape in self.data["state"].items():
            drawn = self.gaussian(key, shape)
            special = {"num_batches_tracked": torch.tensor(0), "running_var": drawn.abs() + 0.5}
            usual = drawn * 0.3 if len(shape) < 2 else drawn / shape[-1] ** 0.5
            state[key] = special.get(key.rpartition(".")[2], usual)
        return state

    def values(self, described, device="cpu"):
        return {label: self._value(label, item, device) for label, item in described.items()}

    def _value(self, label, item, device):
        if not isinstance(item, dict):
            return item
        ((kind, content),) = item.items()
        if kind == "namespace":
            return SimpleNamespace(**self.values(content))
        if kind == "vocab":
            return {table: {f"w{i}": i for i in range(size)} for table, size in content.items()}
        if kind == "integers":
            return torch.tensor(content, device=device)
        if kind == "unbind":
            return list(self._value(label, content, device).unbind(1))
        self.floats[label] = self.gaussian(label, content).float().to(device).requires_grad_()
        return self.floats[label]

    def build(self, **changes):
        """With fresh weights."""
        return pkgutil.resolve_name(self.data["class"])(**self.values(self.data["init"]) | changes)

    def inputs(self, device="cpu"):
        return list(self.values(self.data["inputs"], device).values())

    def module(self):
        module = self.build()
        module.load_state_dict(self.state(), strict=True)
        return module.eval()

    def assert_reproduced(self, device):
        module = self.module().to(device)
        saved = {key: list(value.shape) for key, value in module.state_dict().items()}
        assert list(saved.items()) == list(self.data["state"].items())
        out = as_tensor(module(*self.inputs(device)))
        expected = dict(self.data["expected"])
        assert list(out.shape) == expected.pop("shape")

        (out * self.gaussian("cotangent", out.shape).to(out)).sum().backward()
        for parameter in module.parameters():  # the released keys then name the gradients
            parameter.data = parameter.data * 0 if parameter.grad is None else parameter.grad
        found = {f"weight {key}": value for key, value in module.state_dict().items()}
        found |= {f"input {label}": value.grad for label, value in self.floats.items()}
        found["output"] = out.detach()
        assert found.keys() == expected.keys()
        negligible = 1e-4 * max(map(np.linalg.norm, expected.values()))
        for label, value in found.items():
            probes = self.gaussian(f"probe/{label}", (8, value.numel()))
            error = (probes @ value.cpu().double().flatten()).numpy() - expected[label]
            scale = max(np.linalg.norm(expected[label]), negligible)
            assert np.linalg.norm(error) < 2e-3 * scale, label
