"""Bahdanau's attention between a GRU encoder and decoder, which learn to reverse strings."""

import argparse
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vrkernels

SYMBOLS = 20  # after 0, which is the padding and the decoder's first input
LONGEST = 12


class Reverser(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.embedding = nn.Embedding(SYMBOLS + 1, width)
        self.encoder = nn.GRU(width, width, batch_first=True, bidirectional=True)
        self.decoder = nn.GRU(width, width, batch_first=True)
        self.attention = vrkernels.nn.AdditiveAttention(width, key_dim=2 * width, hidden=128)
        self.output = nn.Linear(3 * width, SYMBOLS + 1)

    def forward(self, source: Tensor, written: Tensor) -> Tensor:
        """Logits for each symbol of `written`, given those before it, and for the next."""
        keys, _ = self.encoder(self.embedding(source))
        queries, _ = self.decoder(self.embedding(F.pad(written, (1, 0))))
        context, _ = self.attention(queries, keys, mask=source != 0)  # all decoder steps in one call
        return self.output(torch.cat([queries, context], -1))


def strings(count: int) -> tuple[Tensor, Tensor]:
    """Padded strings, and the same reversed."""
    from_end = torch.randint(4, LONGEST + 1, (count, 1)) - 1 - torch.arange(LONGEST)
    source = torch.randint(1, SYMBOLS + 1, (count, LONGEST)) * (from_end >= 0)
    return source, source.gather(1, from_end.clamp(min=0)) * (from_end >= 0)


def train(steps: int) -> float:
    """Returns the share of new strings that come out wholly right."""
    torch.manual_seed(0)
    model = Reverser()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        source, target = strings(64)
        optimizer.zero_grad()
        F.cross_entropy(model(source, target[:, :-1]).mT, target, ignore_index=0).backward()
        optimizer.step()
    source, target = strings(200)
    written = target[:, :0]
    with torch.no_grad():
        for _ in range(LONGEST):
            written = torch.cat([written, model.eval()(source, written)[:, -1:].argmax(2)], 1)
    return ((written == target) | (target == 0)).all(1).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    for backend in ("auto", "reference"):
        with vrkernels.use_backend(backend):
            train(1)  # warms up
            start = time.perf_counter()
            accuracy = train(steps)
        print(f"{backend:9}  accuracy {accuracy:.1%}  in {time.perf_counter() - start:.2f} s")
